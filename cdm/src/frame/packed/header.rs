//! Codes the header of a packed message: its version, kind, slice, watermark and ledger.
//!
//! The *slice* is the range of records in the gateway's message log (its *journal*) that a frame covers, within
//! one *run*, or start of the gateway. The *generation* identifies the catalogue of names that its ids refer
//! to, and usually equals the run's number. The *watermark* is the time up to which the frame accounts for
//! readings, and the *ledger* counts messages by what became of them. `source` is the value to write when
//! encoding, and `None` when decoding.

use super::numbers::{bits, checked_cast};
use super::predictor::{Channel, Coder, Field};
use crate::frame::catalogue::CatalogueView;
use crate::frame::error::{FrameError, VERSION, check_version, ensure};
use crate::frame::model::{Header, Slice};
use crate::ledger::Ledger;
use crate::time::SECOND;

/// The start of a message, which says what it is.
#[derive(Clone, Copy)]
pub(super) enum Preamble {
    Frame { slice: Slice, generation: u32 },
    Catalogue { generation: u32 },
}

impl<C: Channel> Coder<C> {
    /// Codes the version, the catalogue's generation, the kind of message and a frame's slice.
    pub fn preamble(&mut self, source: Option<Preamble>) -> Result<Preamble, FrameError> {
        self.channel.enter(Field::Identity);
        // The version is the first three bits of the first byte, whatever else a later version changes.
        let version = self.uniform(8, Some(VERSION.into()));
        check_version(version as u64)?;
        // A message of version 2 has been unwrapped by now, and what it wraps is of version 1.
        ensure(version == VERSION.into(), "it has two versions")?;
        let (slice, generation) = match source {
            Some(Preamble::Frame { slice, generation }) => (Some(slice), Some(generation)),
            Some(Preamble::Catalogue { generation }) => (None, Some(generation)),
            None => (None, None),
        };
        let generation = self.uniform(1 << 32, generation.map(u128::from)) as u32;
        if !self.flag(Field::Unusual.context_free(0), source.map(|_| slice.is_some())) {
            return Ok(Preamble::Catalogue { generation });
        }
        let run = if self.flag(Field::Unusual.context_free(1), slice.map(|slice| slice.run == generation)) {
            generation
        } else {
            self.uniform(1 << 32, slice.map(|slice| slice.run.into())) as u32
        };
        let last = self.flag(Field::Unusual.context_free(2), slice.map(|slice| slice.last));
        let length = self.number(Field::Length.context_free(0), 6, slice.map(|slice| slice.length.into()));
        let start = self.position(bits(length), slice.map(|slice| slice.start.into()));
        Ok(Preamble::Frame {
            slice: Slice { run, start: checked_cast(start)?, length: checked_cast(length)?, last },
            generation,
        })
    }

    /// Codes a journal position, which grows by a number of about `step_bits` bits with each frame. Its
    /// probabilities are not trained, since real runs last far longer than the training data.
    fn position(&mut self, step_bits: u32, source: Option<u128>) -> u128 {
        const USUAL_LENGTHS: u32 = 15;
        let first = step_bits + 3;
        self.channel.enter(Field::Start);
        let place = source.map(|position| bits(position).saturating_sub(first).min(USUAL_LENGTHS));
        match self.uniform(u128::from(USUAL_LENGTHS) + 1, place.map(u128::from)) as u32 {
            0 => self.uniform(1 << first, source),
            USUAL_LENGTHS => self.uniform(1 << 64, source),
            place => {
                let least = 1 << (first + place - 1).min(64);
                least + self.uniform(least, source.map(|position| position - least))
            }
        }
    }

    /// Codes the watermark, the revision flag, the coarseness and the ledger into `header`, which must
    /// have its slice already.
    pub fn rest_of_header(
        &mut self,
        view: CatalogueView<'_>,
        header: &mut Header,
        source: Option<&Header>,
    ) -> Result<(), FrameError> {
        let (origin, period) = view.period_hint().map_or((0, SECOND), |hint| (hint.origin, hint.period));
        let slices = header.slice.start / header.slice.length.max(1);
        header.watermark = self.instant(origin, period, slices, source.map(|header| header.watermark))?;
        header.revision = self.flag(Field::Unusual.context_free(3), source.map(|header| header.revision));
        if self.flag(Field::Unusual.context_free(4), source.map(|header| header.coarseness.is_some())) {
            header.coarseness = Some(self.decimal(5, source.and_then(|header| header.coarseness))?);
        }
        header.ledger = self.ledger(header.slice.length, source.map(|header| &header.ledger))?;
        Ok(())
    }

    /// Codes the message counts of a slice of `records` journal records. The first count, `counted`, is
    /// predicted from the others.
    fn ledger(&mut self, records: u64, source: Option<&Ledger>) -> Result<Ledger, FrameError> {
        let source = source.map(Ledger::counts);
        let mut counts = [0; Ledger::FIELDS];
        if self.flag(
            Field::Ledger.context_free(0),
            source.map(|counts| counts[1..].iter().any(|&count| count > 0)),
        ) {
            for index in 1..Ledger::FIELDS {
                counts[index] =
                    self.delta(Field::Ledger.context_free(1), 0, source.map(|counts| counts[index]))?;
            }
        }
        // One record is the mark that asked for the cut.
        let guess = records.saturating_sub(1).saturating_sub(Ledger::from_counts(counts).messages());
        counts[0] = self.delta(Field::Ledger.context_free(2), guess, source.map(|counts| counts[0]))?;
        Ok(Ledger::from_counts(counts))
    }
}

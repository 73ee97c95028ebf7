//! Codes the header of a packed message: its version, kind, slice, watermark and ledger.
//!
//! The *slice* is the range of records in the gateway's message log (its *journal*) that a frame covers, within
//! one *run*, or start of the gateway. The *generation* identifies the catalogue of names that its ids refer
//! to, and usually equals the run's number. The *watermark* is the time up to which the frame accounts for
//! readings, and the *ledger* counts messages by what became of them. `source` is the value to write when
//! encoding, and `None` when decoding.

use super::memory::LastHeader;
use super::numbers::{bits, checked_cast};
use super::predictor::{Channel, Coder, Field};
use crate::frame::catalogue::CatalogueView;
use crate::frame::error::{FrameError, damaged};
use crate::frame::model::{Header, Slice};
use crate::ledger::Ledger;
use crate::time::SECOND;

/// The start of a message, which says what it is.
#[derive(Clone, Copy)]
pub(super) enum Preamble {
    Frame { slice: Slice, generation: u32 },
    Catalogue { generation: u32 },
}

impl Preamble {
    /// Returns the slice and the generation, or fails unless the message is a frame.
    pub fn of_frame(self) -> Result<(Slice, u32), FrameError> {
        match self {
            Self::Frame { slice, generation } => Ok((slice, generation)),
            Self::Catalogue { .. } => Err(damaged("it is a catalogue message")),
        }
    }
}

impl<C: Channel> Coder<C> {
    /// Codes the catalogue's generation, the kind of message and a frame's slice.
    pub fn preamble(&mut self, source: Option<Preamble>) -> Result<Preamble, FrameError> {
        self.channel.enter(Field::Identity);
        let (slice, generation) = match source {
            Some(Preamble::Frame { slice, generation }) => (Some(slice), Some(generation)),
            Some(Preamble::Catalogue { generation }) => (None, Some(generation)),
            None => (None, None),
        };
        if let Some(last) = self.memory.header {
            let follows = slice.map(|slice| {
                generation == Some(last.generation)
                    && slice.run == last.slice.run
                    && slice.start == last.slice.start + last.slice.length
            });
            if self.flag(Field::Start.context_free(0), follows) {
                let slice = Slice {
                    run: last.slice.run,
                    start: last.slice.start + last.slice.length,
                    last: self.flag(Field::Unusual.context_free(2), slice.map(|slice| slice.last)),
                    length: self.delta(
                        Field::Length.context_free(1),
                        last.slice.length,
                        slice.map(|slice| slice.length),
                    )?,
                };
                return Ok(Preamble::Frame { slice, generation: last.generation });
            }
        }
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
        let (origin, slices) = match self.memory.header {
            Some(last) => (last.watermark, 1),
            None => (origin, header.slice.start / header.slice.length.max(1)),
        };
        header.watermark = self.instant(origin, period, slices, source.map(|header| header.watermark))?;
        header.revision = self.flag(Field::Unusual.context_free(3), source.map(|header| header.revision));
        if self.flag(Field::Unusual.context_free(4), source.map(|header| header.coarseness.is_some())) {
            header.coarseness = Some(self.decimal(5, source.and_then(|header| header.coarseness))?);
        }
        header.ledger = self.ledger(header.slice.length, source.map(|header| &header.ledger))?;
        let Header { slice, generation, watermark, .. } = *header;
        self.memory.header =
            Some(LastHeader { slice, generation, entries: header.additions.end(), watermark });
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

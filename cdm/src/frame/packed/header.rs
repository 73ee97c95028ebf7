//! What comes before a packed frame's groups.

use super::numbers::{bits, fit};
use super::predictor::{Channel, Coder, Field};
use crate::frame::catalogue::Edition;
use crate::frame::error::{FrameError, VERSION, check_version};
use crate::frame::model::{Header, Slice};
use crate::ledger::Ledger;
use crate::time::SECOND;

/// The start of a message, which says what it is.
#[derive(Clone, Copy)]
pub(super) enum Preface {
    Frame { slice: Slice, generation: u32 },
    Catalogue { generation: u32 },
}

impl<C: Channel> Coder<C> {
    pub fn preface(&mut self, source: Option<Preface>) -> Result<Preface, FrameError> {
        self.channel.enter(Field::Identity);
        // The first three bits of the first byte, whatever else a later version changes.
        check_version(self.uniform(8, Some(VERSION.into())) as u64)?;
        let (slice, generation) = match source {
            Some(Preface::Frame { slice, generation }) => (Some(slice), Some(generation)),
            Some(Preface::Catalogue { generation }) => (None, Some(generation)),
            None => (None, None),
        };
        let generation = self.uniform(1 << 32, generation.map(u128::from)) as u32;
        if !self.flag(Field::Unusual.plain(0), source.map(|_| slice.is_some())) {
            return Ok(Preface::Catalogue { generation });
        }
        let run = if self.flag(Field::Unusual.plain(1), slice.map(|slice| slice.run == generation)) {
            generation
        } else {
            self.uniform(1 << 32, slice.map(|slice| slice.run.into())) as u32
        };
        let last = self.flag(Field::Unusual.plain(2), slice.map(|slice| slice.last));
        let length = self.number(Field::Length.plain(0), 6, slice.map(|slice| slice.length.into()));
        let start = self.age(bits(length), slice.map(|slice| slice.start.into()));
        Ok(Preface::Frame {
            slice: Slice { run, start: fit(start)?, length: fit(length)?, last },
            generation,
        })
    }

    /// A number that grows with a run's age, by about `step_bits` a frame. Its odds are not trained,
    /// since runs last far longer than the data at hand.
    fn age(&mut self, step_bits: u32, source: Option<u128>) -> u128 {
        const USUAL_LENGTHS: u32 = 15;
        let first = step_bits + 3;
        self.channel.enter(Field::Start);
        let place = source.map(|age| bits(age).saturating_sub(first).min(USUAL_LENGTHS));
        match self.uniform(u128::from(USUAL_LENGTHS) + 1, place.map(u128::from)) as u32 {
            0 => self.uniform(1 << first, source),
            USUAL_LENGTHS => self.uniform(1 << 64, source),
            place => {
                let least = 1 << (first + place - 1).min(64);
                least + self.uniform(least, source.map(|age| age - least))
            }
        }
    }

    /// The watermark, the ledger and how the frame was made. `header` has its slice already.
    pub fn summary(
        &mut self,
        edition: Edition<'_>,
        header: &mut Header,
        source: Option<&Header>,
    ) -> Result<(), FrameError> {
        let (origin, period) = edition.timing().map_or((0, SECOND), |timing| (timing.origin, timing.period));
        let slices = header.slice.start / header.slice.length.max(1);
        header.watermark = self.instant(origin, period, slices, source.map(|header| header.watermark))?;
        header.revision = self.flag(Field::Unusual.plain(3), source.map(|header| header.revision));
        if self.flag(Field::Unusual.plain(4), source.map(|header| header.coarseness.is_some())) {
            header.coarseness = Some(self.decimal(5, source.and_then(|header| header.coarseness))?);
        }
        header.ledger = self.ledger(header.slice.length, source.map(|header| &header.ledger))?;
        Ok(())
    }

    fn ledger(&mut self, records: u64, source: Option<&Ledger>) -> Result<Ledger, FrameError> {
        let (source, mut counts) = (source.map(Ledger::counts), [0; Ledger::FIELDS]);
        if self.flag(Field::Ledger.plain(0), source.map(|counts| counts[1..].iter().any(|&count| count > 0)))
        {
            for index in 1..Ledger::FIELDS {
                counts[index] = self.near(Field::Ledger.plain(1), 0, source.map(|counts| counts[index]))?;
            }
        }
        // One record is the mark that asked for the cut.
        let guess = records.saturating_sub(1).saturating_sub(Ledger::from_counts(counts).messages());
        counts[0] = self.near(Field::Ledger.plain(2), guess, source.map(|counts| counts[0]))?;
        Ok(Ledger::from_counts(counts))
    }
}

//! Codes the header of a packed message: its version, kind, slice, watermark and ledger.
//!
//! The *slice* is the range of records in the gateway's message log (its *journal*) that a frame covers, within
//! one *run*, or start of the gateway. The *generation* identifies the catalogue of names that its ids refer
//! to, and usually equals the run's number. The *watermark* is the time up to which the frame accounts for
//! readings, and the *ledger* counts messages by what became of them. `source` is the value to write when
//! encoding, and `None` when decoding.

use super::memory::{LastFrame, UsualLength};
use super::numbers::{bits, bucket, checked_cast};
use super::predictor::{Channel, Coder, Field};
use crate::frame::catalogue::CatalogueView;
use crate::frame::error::{FrameError, damaged};
use crate::frame::model::{Header, Slice};
use crate::ledger::Ledger;
use crate::policy::Detail;
use crate::time::{SECOND, Time};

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
        if !self.memory.is_chained() {
            return self.code_preamble(source);
        }
        let swap =
            |coder: &mut Self| std::mem::swap(&mut coder.memory.weights, &mut coder.memory.preamble_weights);
        swap(self);
        let preamble = self.code_preamble(source);
        swap(self);
        // Only a frame is chained.
        preamble.and_then(|preamble| preamble.of_frame().and(Ok(preamble)))
    }

    fn code_preamble(&mut self, source: Option<Preamble>) -> Result<Preamble, FrameError> {
        self.channel.enter(Field::Identity);
        let (slice, generation) = match source {
            Some(Preamble::Frame { slice, generation }) => (Some(slice), Some(generation)),
            Some(Preamble::Catalogue { generation }) => (None, Some(generation)),
            None => (None, None),
        };
        if let Some(last) = self.memory.last
            && let Some(slice) = self.slice_after(&last, slice.zip(generation))?
        {
            return Ok(Preamble::Frame { slice, generation: last.generation });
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

    /// Codes whether a chained frame has the run and the generation of the frame before, and its slice if so.
    fn slice_after(
        &mut self,
        last: &LastFrame,
        source: Option<(Slice, u32)>,
    ) -> Result<Option<Slice>, FrameError> {
        let same =
            source.map(|(slice, generation)| (slice.run, generation) == (last.slice.run, last.generation));
        if !self.flag(Field::Identity.model(0, [last.slice.last.into()], [0]), same) {
            return Ok(None);
        }
        let slice = source.map(|(slice, _)| slice);
        let next = last.slice.start + last.slice.length;
        let start = self.delta(Field::Start.context_free(0), next, slice.map(|slice| slice.start))?;
        let is_last = self.flag(Field::Unusual.context_free(2), slice.map(|slice| slice.last));
        let guess = i128::from(last.length.mean.round() as u64);
        let expected = bits(last.length.error as u64);
        let before = bucket((i128::from(last.slice.length) - guess).clamp(-2, 2) as i32, 2);
        let model = Field::Length.model(1, [expected.min(4), before], [0]);
        let miss = self.signed(model, expected, slice.map(|slice| i128::from(slice.length) - guess));
        Ok(Some(Slice { run: last.slice.run, start, length: checked_cast(guess + miss)?, last: is_last }))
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
        let last = self.memory.last;
        let (origin, slices) = match last {
            Some(last) => (period_start(last.watermark, origin, period), 1),
            None => (origin, header.slice.start / header.slice.length.max(1)),
        };
        header.watermark = self.instant(origin, period, slices, source.map(|header| header.watermark))?;
        header.revision = self.flag(Field::Unusual.context_free(3), source.map(|header| header.revision));
        let coarseness = source.map(|header| header.coarseness);
        if let Some(last) = last
            && self.flag(Field::Unusual.context_free(7), coarseness.map(|factor| factor == last.coarseness))
        {
            header.coarseness = last.coarseness;
        } else if self.flag(Field::Unusual.context_free(4), coarseness.map(|factor| factor.is_some())) {
            header.coarseness = Some(self.decimal(5, coarseness.flatten())?);
        }
        header.ledger = self.ledger(header.slice.length, source.map(|header| &header.ledger))?;
        if self.memory.is_chained() {
            self.memory.last = Some(LastFrame::new(header, last));
        }
        Ok(())
    }

    /// Codes the message counts of a slice of `records` journal records. The first count, `counted`, is
    /// predicted from the others.
    fn ledger(&mut self, records: u64, source: Option<&Ledger>) -> Result<Ledger, FrameError> {
        let source = source.map(Ledger::counts);
        let before = self.memory.last.map(|last| last.ledger).unwrap_or_default().counts();
        let mut counts = [0; Ledger::FIELDS];
        if self.flag(
            Field::Ledger.context_free(0).with_history(before[1..].iter().any(|&count| count > 0).into()),
            source.map(|counts| counts[1..].iter().any(|&count| count > 0)),
        ) {
            for index in 1..Ledger::FIELDS {
                counts[index] = self.delta(
                    Field::Ledger.context_free(1).with_subject(index as u32),
                    before[index],
                    source.map(|counts| counts[index]),
                )?;
            }
        }
        // One record is the mark that asked for the cut.
        let guess = records.saturating_sub(1).saturating_sub(Ledger::from_counts(counts).messages());
        counts[0] = self.delta(Field::Ledger.context_free(2), guess, source.map(|counts| counts[0]))?;
        Ok(Ledger::from_counts(counts))
    }
}

/// Returns the start of the period that holds `time`, where periods are counted from `origin`.
fn period_start(time: Time, origin: Time, period: i64) -> Time {
    time.saturating_sub((i128::from(time) - i128::from(origin)).rem_euclid(period.into()) as i64)
}

impl LastFrame {
    /// Returns the record of a frame whose groups are still to come.
    fn new(header: &Header, before: Option<Self>) -> Self {
        let Header { slice, generation, watermark, coarseness, ledger, .. } = *header;
        let length = slice.length as f64;
        let usual = before.map_or(UsualLength { mean: length, error: length / 8.0 }, |before| before.length);
        let miss = length - usual.mean;
        // A length far from the usual one is mostly the start of a new level.
        let rate = if miss.abs() > 4.0 * usual.error + 1.0 { 0.8 } else { 0.4 };
        Self {
            number: before.map_or(0, |before| before.number.wrapping_add(1)),
            slice,
            length: UsualLength {
                mean: usual.mean + miss * rate,
                error: usual.error + (miss.abs().min(4.0 * usual.error + 2.0) - usual.error) * 0.2,
            },
            generation,
            entries: header.additions.end(),
            watermark,
            coarseness,
            ledger,
            groups: before.map_or(0, |before| before.groups / 2),
            detail: before.map_or(Detail::Bounded, |before| before.detail),
        }
    }
}

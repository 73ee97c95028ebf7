//! Codes a group's jitter, which bounds how far its rows without a timestamp are from even spacing.
//!
//! A *group* is one device's rows in one period. Its timestamps have been coded, and their own distances from even
//! spacing predict those of the other rows. `source` is the value to write when encoding, and `None` when decoding.

use super::numbers::{bits, bucket, out_of_range};
use super::predictor::{Channel, Field, hash};
use super::state::GroupCoder;
use crate::frame::error::FrameError;
use crate::frame::hints::TICKS;
use crate::frame::jitter::Jitter;
use crate::frame::model::Group;

/// What a group's timestamps show of its regularity.
#[derive(Default)]
struct Regularity {
    /// The most rows from one timestamp to the next.
    longest: u32,
    /// The least and the greatest mean gap between two timestamps that have other rows between them.
    gaps: Option<(i64, i64)>,
    /// Whether those gaps are all whole ticks.
    is_whole: bool,
    /// The most by which the time between two such timestamps differs from what the usual spacing gives.
    excess: u64,
}

impl Regularity {
    fn of(group: &Group, tick: i64, spacing: i64) -> Self {
        let mut found = Self { is_whole: true, ..Self::default() };
        for pair in group.clock.windows(2).filter(|pair| pair[1].row - pair[0].row > 1) {
            let rows = pair[1].row - pair[0].row;
            let span = pair[1].time - pair[0].time;
            let gap = span / i64::from(rows);
            found.longest = found.longest.max(rows);
            found.gaps = Some(found.gaps.map_or((gap, gap), |(least, most)| (least.min(gap), most.max(gap))));
            found.is_whole &= gap % tick == 0 && span % i64::from(rows) == 0;
            found.excess = found.excess.max(span.abs_diff(spacing.saturating_mul(rows.into())));
        }
        found
    }
}

impl<C: Channel> GroupCoder<'_, C> {
    /// Codes whether the jitter is unknown or none, and otherwise its size beside the gaps between rows.
    pub fn code_jitter(&mut self, group: &Group, source: Option<Jitter>) -> Result<Jitter, FrameError> {
        let tick = TICKS[usize::from(self.last_timing.tick)];
        let hint = self.view.timing_hint(group.device).unwrap_or(&self.last_timing);
        let spacing = (hint.spacing as i64).saturating_mul(TICKS[usize::from(hint.tick)]);
        let Regularity { longest, gaps, is_whole, excess } = Regularity::of(group, tick, spacing);
        let all_stamped = u32::from(gaps.is_none());
        let model = Field::Jitter.model(0, [all_stamped], [all_stamped]);
        if self.coder.flag(model, source.map(|jitter| jitter == Jitter::UNKNOWN)) {
            return Ok(Jitter::UNKNOWN);
        }
        let (least, most) = gaps.unwrap_or_default();
        let last = self.coder.memory.devices.get(&group.device).map(|history| history.jitter);
        let shape = hash([is_whole.into(), (least == most).into(), (excess == 0).into()]);
        let contexts = [shape, hash([shape, last.map_or(2, |last| u32::from(last == 0))])];
        let model = Field::Jitter.model(1, contexts, [hash([self.subject, shape])]);
        if self.coder.flag(model, source.map(|jitter| jitter == Jitter::NONE)) {
            return Ok(Jitter::NONE);
        }
        let observed = Jitter::at_least((excess / 2).max(tick as u64 / 2)).number();
        let beside = |number: u8| bucket(i32::from(number) - i32::from(observed), 3);
        let contexts = [
            hash([beside(Jitter::at_least(most as u64 / 2).number()), bits(longest).min(6)]),
            last.map_or(9, beside),
            hash([
                beside(Jitter::at_least(excess).number()),
                beside(Jitter::at_least(excess / 3).number()),
                longest.min(4),
            ]),
        ];
        let model = Field::Jitter.model(2, contexts, [hash([self.subject, observed.into()])]);
        Jitter::from_number(self.coder.delta(model, observed, source.map(Jitter::number))?)
            .ok_or_else(out_of_range)
    }
}

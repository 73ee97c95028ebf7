//! Describes successive readings of a counter, a *segment*, as far as their lossy summary shows them.
//!
//! That summary is a *block*. It has a *total* (count, sum, minimum and maximum), *items* (successive readings
//! merged into a count and a range of values) and a *tally* (the increase and the falls that the gateway saw).
//! A fall is a *small step* if it is slight beside the lower reading, and otherwise *deep*; the parent module
//! sets the limit.

use weir_cdm::frame::{Counter, Presence, Total};
use weir_cdm::time::Time;

use super::is_near;
use crate::number::Number;
use crate::source::StoredBlock;
use crate::time_bounds::TimeBounds;

/// A reading's place among those of its series. The fields are compared in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadingOrder {
    pub time: Time,
    pub slice: i64,
    pub row: u32,
}

/// The least and the most falls that some readings can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FallCount {
    pub min: u64,
    pub max: u64,
}

impl FallCount {
    const NONE: Self = Self { min: 0, max: 0 };
}

/// Successive readings of one counter.
#[derive(Clone, Debug)]
pub struct Segment {
    pub first: Number,
    pub last: Number,
    pub min: Number,
    pub max: Number,
    /// An upper bound on the number of readings.
    pub readings: u64,
    pub times: TimeBounds,
    /// False if the order is unknown, so that `first` and `last` may be other readings of the segment.
    pub ends_known: bool,
    /// How far rounding may have moved each value.
    pub error: Number,
    pub shape: Shape,
    /// The falls after the first reading.
    pub falls: FallCount,
    pub tally: GatewayTally,
}

/// What is known of the falls between a segment's readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// There are no falls.
    Rising,
    /// No reading is more than a small step below an earlier one.
    Steady,
    /// Each fall is to zero, and the next reading that is not zero is as high as those before.
    Dropouts,
    Unknown,
}

/// What the gateway recorded about the block that a segment comes from.
#[derive(Clone, Debug, Default)]
pub struct GatewayTally {
    pub increase: Number,
    /// The gateway saw each of the segment's falls, and counted each as a reset or a wrap.
    pub is_upper_bound: bool,
    /// The gateway took a fall for a reset, and none for a wrap.
    pub reset: bool,
    /// The gateway saw zeros end at the level before them, and saw no other fall.
    pub recovered: bool,
    /// The growth from the reading before the block to its first, where the block shows it.
    pub step_before: Option<Number>,
    /// If the block's only fall was a wrap, the counter's range less the reading before the block.
    pub headroom: Option<Number>,
}

/// Successive readings that lie between two values.
pub struct Band {
    pub start: ReadingOrder,
    pub end: ReadingOrder,
    pub low: Number,
    pub high: Number,
}

fn recorded_falls(counter: &Counter) -> u64 {
    [counter.resets, counter.rollovers, counter.glitches].into_iter().map(u64::from).sum()
}

/// Returns whether the tally shows that the gateway followed the block's readings. It skips those that
/// come late.
fn was_followed(counter: &Counter, total: &Total) -> bool {
    recorded_falls(counter) > 0 || counter.increase >= (total.max - counter.first).max(1)
}

/// Returns whether the gateway's tally leaves no room for a fall after the block's first reading.
/// A reset there would have added more than the block's greatest value.
fn rises_by_tally(counter: &Counter, total: &Total) -> bool {
    counter.first == total.min
        && (counter.rollovers, counter.glitches) == (0, 0)
        && counter.increase >= total.max - counter.first
        && if counter.first < 0 { counter.resets == 0 } else { counter.increase <= total.max }
}

/// Returns the least and the most falls after a block's first reading.
pub fn falls_within(block: &StoredBlock, counter: &Counter) -> FallCount {
    let total = &block.summary.total;
    let ends_are_extremes = (counter.first, counter.last) == (total.min, total.max);
    if total.min == total.max || ends_are_extremes && (total.count == 2 || rises_by_tally(counter, total)) {
        return FallCount::NONE;
    }
    let steps = u64::from(total.count.saturating_sub(1));
    let least = if !ends_are_extremes && block.placed { 1 } else { 0 };
    let recorded = recorded_falls(counter);
    // A fall to zero is recorded only when it ends, and the first one recorded may precede the block.
    let most = if counter.last == 0 { recorded + 1 } else { recorded };
    if !was_followed(counter, total) || most == 0 {
        FallCount { min: least, max: steps }
    } else if block.placed {
        FallCount { min: least.max(recorded.saturating_sub(1)).min(steps), max: most.min(steps) }
    } else {
        FallCount { min: 0, max: most.min(steps) }
    }
}

/// Returns a block's tally, changed if need be so that it bounds the block's falls.
///
/// A roll-up that keeps no times has only the sum of its blocks' tallies, which lacks any fall at a change of
/// gateway. Unless that sum fits a simple course of the counter, any reading may be a fall.
pub fn bounding_tally(block: &StoredBlock, counter: Counter) -> Counter {
    if block.placed || block.rows != Presence::All {
        return counter;
    }
    let total = &block.summary.total;
    let is_simple = match Segment::of_block(block, &counter, TimeBounds::at(0), || false)[..] {
        [Segment { shape: Shape::Unknown, .. }] => false,
        // A reset in the tally must be the one at the first reading.
        [Segment { shape: Shape::Rising, .. }] => counter.resets == 0 || counter.increase == total.max,
        _ => true,
    };
    if is_simple { counter } else { Counter { resets: total.count, glitches: 1, ..counter } }
}

/// Returns whether no reading can be more than a small step below an earlier one.
pub fn are_steady(mut bands: Vec<Band>) -> bool {
    bands.sort_by_key(|band| band.start);
    let mut highest: Vec<&Number> = Vec::with_capacity(bands.len());
    for band in &bands {
        highest.push(highest.last().map_or(&band.high, |&before| before.max(&band.high)));
    }
    bands.iter().all(|band| {
        let begun = bands.partition_point(|other| other.start <= band.end);
        highest[..begun].last().is_none_or(|highest| is_near(&band.low, highest))
    })
}

impl GatewayTally {
    pub fn of(block: &StoredBlock, counter: &Counter) -> Self {
        let number = |units| Number::new(units, block.summary.exponent);
        let Counter { first, last, increase, resets, rollovers, glitches } = *counter;
        let total = &block.summary.total;
        let falls = recorded_falls(counter);
        let step_before = increase - (total.max - first);
        Self {
            increase: number(increase),
            is_upper_bound: block.placed && glitches == 0 && was_followed(counter, total),
            reset: resets > 0 && rollovers == 0,
            recovered: glitches > 0 && falls == u64::from(glitches),
            step_before: (falls == 0 && step_before > 0).then(|| number(step_before)),
            headroom: (rollovers == 1 && falls == 1 && (last > 0 || total.max == 0))
                .then(|| number(increase - last)),
        }
    }
}

impl Segment {
    /// Describes readings of a block that all have the value `units`.
    pub fn flat(
        block: &StoredBlock,
        units: i128,
        readings: u32,
        times: TimeBounds,
        tally: GatewayTally,
    ) -> Self {
        let value = Number::new(units, block.summary.exponent);
        Self {
            first: value.clone(),
            last: value.clone(),
            min: value.clone(),
            max: value,
            readings: readings.into(),
            times,
            ends_known: true,
            error: block.scale().widen(0, 0, 1).high,
            shape: Shape::Rising,
            falls: FallCount::NONE,
            tally,
        }
    }

    /// Describes a whole block, as two segments if it is known to have a single fall. That fall has to be deep
    /// if the block is unplaced. `is_steady` is called only if the totals do not settle the block's shape.
    pub fn of_block(
        block: &StoredBlock,
        counter: &Counter,
        times: TimeBounds,
        is_steady: impl FnOnce() -> bool,
    ) -> Vec<Self> {
        let total = &block.summary.total;
        let tally = GatewayTally::of(block, counter);
        let number = |units| Number::new(units, block.summary.exponent);
        let mut segment = Self {
            first: number(counter.first),
            last: number(counter.last),
            max: number(total.max),
            falls: falls_within(block, counter),
            ..Self::flat(block, total.min, total.count, times, tally)
        };
        let recorded = recorded_falls(counter);
        let falls_once = counter.last < counter.first
            && counter.glitches == 0
            && was_followed(counter, total)
            && if counter.last == 0 { recorded == 0 } else { recorded == 1 };
        segment.shape = if segment.falls.max == 0 {
            Shape::Rising
        } else if falls_once && (block.placed || !is_near(&segment.min, &segment.max)) {
            let before = Self {
                last: segment.max.clone(),
                min: segment.first.clone(),
                falls: FallCount::NONE,
                ..segment.clone()
            };
            let tally = GatewayTally { step_before: None, headroom: None, ..segment.tally };
            let after = Self {
                first: segment.min.clone(),
                max: segment.last.clone(),
                falls: FallCount::NONE,
                tally,
                ..segment
            };
            return vec![before, after];
        } else if is_steady() {
            Shape::Steady
        } else if recorded == 0 && rises_by_tally(counter, total) && is_near(&segment.last, &segment.max) {
            // A roll-up that keeps no times may end with a late reading.
            Shape::Steady
        } else if segment.tally.recovered && counter.last == total.max && total.min == 0 {
            Shape::Dropouts
        } else {
            Shape::Unknown
        };
        vec![segment]
    }

    /// Describes the readings of segments that overlap in time. `last` is the segment that ends last. Panics
    /// if there are no segments.
    pub fn interleaved(segments: &[&Self], last: &Self, is_steady: bool, ends_known: bool) -> Self {
        let mut all = Self { last: last.last.clone(), ends_known, ..segments[0].clone() };
        all.times.last = last.times.last;
        for segment in &segments[1..] {
            all.min = (&all.min).min(&segment.min).clone();
            all.max = (&all.max).max(&segment.max).clone();
            all.error = (&all.error).max(&segment.error).clone();
            all.readings += segment.readings;
            all.tally.increase += &segment.tally.increase;
            all.tally.reset |= segment.tally.reset;
        }
        all.tally.is_upper_bound = false;
        all.tally.recovered = false;
        // Each reading that is put among those of one segment adds at most one fall.
        let most_falls =
            segments.iter().map(|segment| segment.falls.max + (all.readings - segment.readings)).min();
        match most_falls {
            Some(most) if all.min < all.max => {
                all.shape = if is_steady { Shape::Steady } else { Shape::Unknown };
                all.falls = FallCount { min: 0, max: most };
            }
            _ => {
                all.shape = Shape::Rising;
                all.falls = FallCount::NONE;
            }
        }
        all
    }
}

//! Successive readings of a counter, described by what totals and items show of them.

use weir_cdm::frame::{Counter, Presence, Total};
use weir_cdm::time::Time;

use super::is_near;
use crate::number::Number;
use crate::source::Block;

/// Orders the readings of one series: by time, and then by slice and row.
pub type Order = (Time, i64, u32);

/// Successive readings of one counter.
#[derive(Clone, Debug)]
pub struct Span {
    pub first: Number,
    pub last: Number,
    pub min: Number,
    pub max: Number,
    /// At least as many as it has.
    pub readings: u64,
    pub times: (Time, Time),
    /// False if `first` and `last` may be other readings of the span.
    pub ends_known: bool,
    /// How far rounding may have moved each value.
    pub error: Number,
    pub shape: Shape,
    /// The least and the most falls after its first reading.
    pub falls: (u64, u64),
    pub tally: Tally,
}

/// What is known of the falls between a span's readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// There are none.
    Rising,
    /// No reading is more than a small step below an earlier one.
    Steady,
    /// Each is to zero, and the next other reading is as high as those before.
    Dropouts,
    Unknown,
}

/// What the gateway made of the block that a span comes from.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub increase: Number,
    /// The gateway saw each of the span's falls, and counted each as a reset or a wrap.
    pub is_upper_bound: bool,
    /// It took a fall for a reset, and none for a wrap.
    pub reset: bool,
    /// It saw zeros end at the level before them, and no other fall.
    pub recovered: bool,
    /// The growth from the reading before the block to its first, where the block shows it.
    pub step_before: Option<Number>,
    /// If the block's only fall was a wrap, the counter's range less the reading before the block.
    pub headroom: Option<Number>,
}

/// Successive readings that lie between two values.
pub struct Band {
    pub start: Order,
    pub end: Order,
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
pub fn falls_within(block: &Block, counter: &Counter) -> (u64, u64) {
    let total = &block.summary.total;
    let ends_are_extremes = (counter.first, counter.last) == (total.min, total.max);
    if total.min == total.max || ends_are_extremes && (total.count == 2 || rises_by_tally(counter, total)) {
        return (0, 0);
    }
    let steps = u64::from(total.count.saturating_sub(1));
    let least = u64::from(!ends_are_extremes && block.placed);
    let recorded = recorded_falls(counter);
    // A fall to zero is recorded only when it ends, and the first one recorded may precede the block.
    let most = recorded + u64::from(counter.last == 0);
    if !was_followed(counter, total) || most == 0 {
        (least, steps)
    } else if block.placed {
        (least.max(recorded.saturating_sub(1)).min(steps), most.min(steps))
    } else {
        (0, most.min(steps))
    }
}

/// Returns a block's tally, as far as it bounds the block's falls.
///
/// A roll-up that keeps no times has only the sum of its blocks' tallies, which lacks the falls between two
/// boxes. Unless that sum fits a simple course of the counter, any reading may be a fall.
pub fn bounding_tally(block: &Block, counter: Counter) -> Counter {
    if block.placed || block.rows != Presence::All {
        return counter;
    }
    let total = &block.summary.total;
    let is_simple = match Span::of_block(block, &counter, (0, 0), || false)[..] {
        [Span { shape: Shape::Unknown, .. }] => false,
        // A reset in the tally must be the one at the first reading.
        [Span { shape: Shape::Rising, .. }] => counter.resets == 0 || counter.increase == total.max,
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

impl Tally {
    pub fn of(block: &Block, counter: &Counter) -> Self {
        let number = |units| Number::new(units, block.summary.exponent);
        let Counter { first, last, increase, resets, rollovers, glitches } = *counter;
        let (total, falls) = (&block.summary.total, recorded_falls(counter));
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

impl Span {
    /// Readings of a block that all have one value.
    pub fn flat(block: &Block, units: i128, readings: u32, times: (Time, Time), tally: Tally) -> Self {
        let value = Number::new(units, block.summary.exponent);
        Self {
            first: value.clone(),
            last: value.clone(),
            min: value.clone(),
            max: value,
            readings: readings.into(),
            times,
            ends_known: true,
            error: block.scale().widen(0, 0, 1).1,
            shape: Shape::Rising,
            falls: (0, 0),
            tally,
        }
    }

    /// Describes a whole block, as two spans if it is known to have a single deep fall.
    /// `is_steady` is asked only if the totals do not settle the block's shape.
    pub fn of_block(
        block: &Block,
        counter: &Counter,
        times: (Time, Time),
        is_steady: impl FnOnce() -> bool,
    ) -> Vec<Self> {
        let (total, tally) = (&block.summary.total, Tally::of(block, counter));
        let number = |units| Number::new(units, block.summary.exponent);
        let mut span = Self {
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
        span.shape = if span.falls.1 == 0 {
            Shape::Rising
        } else if falls_once && (block.placed || !is_near(&span.min, &span.max)) {
            let before =
                Self { last: span.max.clone(), min: span.first.clone(), falls: (0, 0), ..span.clone() };
            let tally = Tally { step_before: None, headroom: None, ..span.tally };
            let after =
                Self { first: span.min.clone(), max: span.last.clone(), falls: (0, 0), tally, ..span };
            return vec![before, after];
        } else if is_steady() {
            Shape::Steady
        } else if recorded == 0 && rises_by_tally(counter, total) && is_near(&span.last, &span.max) {
            // A roll-up that keeps no times may end with a late reading.
            Shape::Steady
        } else if span.tally.recovered && counter.last == total.max && total.min == 0 {
            Shape::Dropouts
        } else {
            Shape::Unknown
        };
        vec![span]
    }

    /// Describes the readings of spans that overlap in time. `last` is the span that ends last.
    /// Panics if there are no spans.
    pub fn interleaved(spans: &[&Self], last: &Self, is_steady: bool, ends_known: bool) -> Self {
        let mut all = Self { last: last.last.clone(), ends_known, ..spans[0].clone() };
        all.times.1 = last.times.1;
        for span in &spans[1..] {
            all.min = (&all.min).min(&span.min).clone();
            all.max = (&all.max).max(&span.max).clone();
            all.error = (&all.error).max(&span.error).clone();
            all.readings += span.readings;
            all.tally.increase += &span.tally.increase;
            all.tally.reset |= span.tally.reset;
        }
        (all.tally.is_upper_bound, all.tally.recovered) = (false, false);
        // Each reading that is put among those of one span adds at most one fall.
        let most_falls = spans.iter().map(|span| span.falls.1 + (all.readings - span.readings)).min();
        (all.shape, all.falls) = match most_falls {
            Some(most) if all.min < all.max => {
                (if is_steady { Shape::Steady } else { Shape::Unknown }, (0, most))
            }
            _ => (Shape::Rising, (0, 0)),
        };
        all
    }
}

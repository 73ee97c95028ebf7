//! Merges a counter's old *blocks*, each the summary of one period's readings, into a longer period to save
//! space. Blocks between which the counter may have been reset stay apart, so that its increase can still be
//! worked out.
//!
//! A block's *tally* is the increase and the falls that its gateway saw. The blocks here are *unplaced*: they no
//! longer say which rows their readings were in.

use std::cmp::Ordering;

use weir_cdm::frame::{Counter, Kind, Period, Presence};
use weir_cdm::time::{MILLISECOND, Time};

use super::is_near;
use super::segment::falls_within;
use crate::number::Number;
use crate::source::StoredBlock;
use crate::time_bounds::TimeBounds;

/// An unplaced block of a counter, with the times of its first and last reading.
pub struct TimedBlock {
    pub block: StoredBlock,
    pub times: TimeBounds,
}

/// Merges the blocks of one series, and returns them in the order of time. Each holds in `rows` the
/// milliseconds from the period's start to its first and last reading. `merge_totals` returns one block for
/// two, with the tally of the second following the first.
pub fn roll_up(
    mut blocks: Vec<TimedBlock>,
    period: Period,
    merge_totals: impl Fn(&StoredBlock, &StoredBlock) -> Option<StoredBlock>,
) -> Vec<StoredBlock> {
    blocks.sort_by_key(|timed| timed.times.first);
    let mut merged: Vec<TimedBlock> = Vec::new();
    for later in blocks {
        let follows_rise = merged.last_chunk().is_some_and(|[before, earlier]| rises_into(before, earlier));
        let both = merged.last().and_then(|earlier| merge(earlier, &later, follows_rise, &merge_totals));
        if both.is_some() {
            merged.pop();
        }
        merged.push(both.unwrap_or(later));
    }
    let offset = |time: Time| u32::try_from(time.abs_diff(period.start) / MILLISECOND as u64).ok();
    let with_times = |TimedBlock { block, times }| {
        let offsets = offset(times.first).zip(offset(times.last));
        StoredBlock {
            rows: offsets.map_or(Presence::All, |(first, last)| Presence::Rows(vec![first, last])),
            ..block
        }
    };
    merged.into_iter().map(with_times).collect()
}

/// Converts an integer in the block's unit to a number.
fn value(block: &StoredBlock, units: i128) -> Number {
    Number::new(units, block.summary.exponent)
}

/// Returns whether the counter's last change, up to the first reading of `next`, is a rise.
fn rises_into(before: &TimedBlock, next: &TimedBlock) -> bool {
    let (Kind::Counter(left), Kind::Counter(right)) = (&before.block.kind, &next.block.kind) else {
        return false;
    };
    match value(&before.block, left.last).cmp(&value(&next.block, right.first)) {
        Ordering::Less => true,
        Ordering::Equal => left.first < left.last && falls_within(&before.block, left).max == 0,
        Ordering::Greater => false,
    }
}

/// Returns one block for both if it lies within a small step, or if it only rises and `follows_rise`.
/// The first rise after a fall decides what the fall was, so a merged block must not hide it.
fn merge(
    earlier: &TimedBlock,
    later: &TimedBlock,
    follows_rise: bool,
    merge_totals: impl Fn(&StoredBlock, &StoredBlock) -> Option<StoredBlock>,
) -> Option<TimedBlock> {
    let (Kind::Counter(left), Kind::Counter(right)) = (&earlier.block.kind, &later.block.kind) else {
        return None;
    };
    // The record of a wrap shows the counter's range only while it stands alone.
    if left.rollovers > 0 || right.rollovers > 0 {
        return None;
    }
    let overlap = later.times.first < earlier.times.last;
    let earlier_falls = falls_within(&earlier.block, left).max;
    let later_falls = falls_within(&later.block, right).max;
    let falls = if overlap {
        earlier_falls + u64::from(later.block.summary.total.count)
    } else {
        let falls_between = value(&later.block, right.first) < value(&earlier.block, left.last);
        earlier_falls + later_falls + if falls_between { 1 } else { 0 }
    };

    let mut block = merge_totals(&earlier.block, &later.block)?;
    let Kind::Counter(mut counter) = block.kind else { return None };
    let total = block.summary.total;
    if later.times.last < earlier.times.last {
        let Kind::Counter(reversed) = merge_totals(&later.block, &earlier.block)?.kind else { return None };
        counter.last = reversed.last;
    }
    let is_narrow = is_near(&value(&block, total.min), &value(&block, total.max));
    if !(is_narrow || falls == 0 && follows_rise) {
        return None;
    }
    // Rewrite the tally so that `falls_within` finds at least the falls that the two blocks may have had.
    let rise = total.max - counter.first;
    let counter = if falls == 0 {
        Counter { increase: counter.increase.min(total.max).max(rise), glitches: 0, ..counter }
    } else {
        Counter { increase: counter.increase.max(rise), glitches: falls.try_into().ok()?, ..counter }
    };
    block.kind = Kind::Counter(counter);
    let keeps_shape = falls > 0 || falls_within(&block, &counter).max == 0;
    let times = TimeBounds { first: earlier.times.first, last: earlier.times.last.max(later.times.last) };
    keeps_shape.then_some(TimedBlock { block, times })
}

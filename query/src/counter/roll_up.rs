//! Merges a counter's old blocks, but keeps those apart between which it may have been reset.

use std::cmp::Ordering;

use weir_cdm::frame::{Counter, Kind, Period, Presence};
use weir_cdm::time::{MILLISECOND, Time};

use super::is_near;
use super::span::falls_within;
use crate::number::Number;
use crate::source::Block;

/// An unplaced block of a counter, with the times of its first and last reading.
pub struct TimedBlock {
    pub block: Block,
    pub times: (Time, Time),
}

/// Returns the blocks of one series in the order of time, each with its times in `rows`.
/// `merge_totals` gives one block for two, whose record is that of the second following the first.
pub fn roll_up(
    mut blocks: Vec<TimedBlock>,
    period: Period,
    merge_totals: impl Fn(&Block, &Block) -> Option<Block>,
) -> Vec<Block> {
    blocks.sort_by_key(|timed| timed.times.0);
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
        let offsets = offset(times.0).zip(offset(times.1));
        Block {
            rows: offsets.map_or(Presence::All, |(first, last)| Presence::Rows(vec![first, last])),
            ..block
        }
    };
    merged.into_iter().map(with_times).collect()
}

fn value(block: &Block, units: i128) -> Number {
    Number::new(units, block.summary.exponent)
}

/// Returns whether the counter's last change, up to the first reading of `next`, is a rise.
fn rises_into(before: &TimedBlock, next: &TimedBlock) -> bool {
    let (Kind::Counter(left), Kind::Counter(right)) = (&before.block.kind, &next.block.kind) else {
        return false;
    };
    match value(&before.block, left.last).cmp(&value(&next.block, right.first)) {
        Ordering::Less => true,
        Ordering::Equal => left.first < left.last && falls_within(&before.block, left).1 == 0,
        Ordering::Greater => false,
    }
}

/// Returns one block for both if it lies within a small step, or if it only rises and `follows_rise`.
/// The first rise after a fall decides what the fall was, so a merged block must not hide it.
fn merge(
    earlier: &TimedBlock,
    later: &TimedBlock,
    follows_rise: bool,
    merge_totals: impl Fn(&Block, &Block) -> Option<Block>,
) -> Option<TimedBlock> {
    let (Kind::Counter(left), Kind::Counter(right)) = (&earlier.block.kind, &later.block.kind) else {
        return None;
    };
    // The record of a wrap shows the counter's range only while it stands alone.
    if left.rollovers > 0 || right.rollovers > 0 {
        return None;
    }
    let overlap = later.times.0 < earlier.times.1;
    let (earlier_falls, later_falls) =
        (falls_within(&earlier.block, left).1, falls_within(&later.block, right).1);
    let falls = if overlap {
        earlier_falls + u64::from(later.block.summary.total.count)
    } else {
        let between = value(&later.block, right.first) < value(&earlier.block, left.last);
        earlier_falls + later_falls + u64::from(between)
    };

    let mut block = merge_totals(&earlier.block, &later.block)?;
    let Kind::Counter(mut counter) = block.kind else { return None };
    let total = block.summary.total;
    if later.times.1 < earlier.times.1 {
        let Kind::Counter(reversed) = merge_totals(&later.block, &earlier.block)?.kind else { return None };
        counter.last = reversed.last;
    }
    let is_narrow = is_near(&value(&block, total.min), &value(&block, total.max));
    if !(is_narrow || falls == 0 && follows_rise) {
        return None;
    }
    let rise = total.max - counter.first;
    let counter = if falls == 0 {
        Counter { increase: counter.increase.min(total.max).max(rise), glitches: 0, ..counter }
    } else {
        Counter { increase: counter.increase.max(rise), glitches: falls.try_into().ok()?, ..counter }
    };
    block.kind = Kind::Counter(counter);
    let keeps_shape = falls > 0 || falls_within(&block, &counter).1 == 0;
    keeps_shape.then(|| TimedBlock { block, times: (earlier.times.0, earlier.times.1.max(later.times.1)) })
}

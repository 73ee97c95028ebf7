//! Merges a counter's old blocks, but keeps those apart between which it may have been reset.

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
        let both = merged.last().and_then(|earlier| merge(earlier, &later, &merge_totals));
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

fn merge(
    earlier: &TimedBlock,
    later: &TimedBlock,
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
    let value = |block: &Block, units| Number::new(units, block.summary.exponent);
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
    // The first rise after a fall decides what the fall was, so a merged block must not hide it.
    let has_risen = earlier.block.summary.total.min < earlier.block.summary.total.max;
    let is_narrow = is_near(&value(&block, total.min), &value(&block, total.max));
    if !(is_narrow || falls == 0 && has_risen) {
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

//! Shrinks old data in two steps: [`age`] replaces items with totals, and [`roll_up`] merges totals into
//! longer periods.
//!
//! A *group* holds one device's rows for one period, with *blocks* for each measure. A block has a *total*
//! (count, sum, minimum and maximum) and *items* (successive readings merged into a range of values). It is
//! *placed* while it still says which rows its readings are in.
//!
//! Counts, sums, extremes, counters' increases and the count of each state stay exact for whole periods.

use std::collections::{BTreeMap, BTreeSet};

use weir_cdm::decimal::power_of_ten;
use weir_cdm::frame::{Counter, Item, Kind, MAX_VALUE, Period, Presence, Stamp, Total};
use weir_cdm::policy::Detail;
use weir_cdm::time::Time;

use crate::counter::roll_up::TimedBlock;
use crate::counter::segment::bounding_tally;
use crate::counter::{self, time_range};
use crate::source::{BlockSummary, StoredBlock, StoredGroup};

/// Replaces a group's items with totals, and drops the times that only the items needed. The group must have
/// all its blocks. A state or flag that changes becomes one unplaced block for each of its values.
///
/// A jitter does not hold for the new clock. [`TimedGroup::age`](crate::source::TimedGroup::age) restates it.
pub fn age(group: &mut StoredGroup) {
    group.blocks = group.blocks.iter().flat_map(totals_by_value).collect();
    let ends = group.blocks.iter().filter(|block| block.placed).flat_map(|block| match &block.rows {
        Presence::All => [None, None],
        Presence::Rows(rows) => [rows.first().copied(), rows.last().copied()],
    });
    let needed: BTreeSet<_> = ends.flatten().chain([0, group.rows.saturating_sub(1)]).collect();
    group.clock.retain(|stamp| needed.contains(&stamp.row));
}

/// Merges one device's groups, each with all its blocks, into one group of unplaced totals, which takes the
/// first group's slice. Returns `None` if there are no groups, if one is not wholly in `period`, or if they
/// have 2^32 rows or more.
pub fn roll_up(groups: &[StoredGroup], period: Period) -> Option<StoredGroup> {
    roll_up_borrowed(groups.iter().collect(), period)
}

/// Does the work of [`roll_up`] for groups that need not lie side by side in memory.
pub(crate) fn roll_up_borrowed(groups: Vec<&StoredGroup>, period: Period) -> Option<StoredGroup> {
    let end = |period: Period| period.start.saturating_add(period.length);
    if groups.iter().any(|group| group.period.start < period.start || end(group.period) > end(period)) {
        return None;
    }
    let rows = groups.iter().try_fold(0_u32, |rows, group| rows.checked_add(group.rows))?;
    let times = || groups.iter().flat_map(|group| &group.clock).map(|stamp| stamp.time);
    let mut clock = vec![
        Stamp { row: 0, time: times().min()? },
        Stamp { row: rows.checked_sub(1)?, time: times().max()? },
    ];
    clock.dedup_by_key(|stamp| stamp.row);

    let mut in_order = groups.clone();
    in_order.sort_by_key(|group| group.clock.first().map_or(Time::MIN, |stamp| stamp.time));
    let mut by_series: BTreeMap<i64, Vec<StoredBlock>> = BTreeMap::new();
    let mut counters: BTreeMap<i64, Vec<TimedBlock>> = BTreeMap::new();
    for group in in_order {
        for mut block in group.blocks.iter().flat_map(totals_by_value) {
            let mut times = None;
            if let Kind::Counter(counter) = block.kind {
                times = Some(time_range(group, &block));
                block.kind = Kind::Counter(bounding_tally(&block, counter));
            }
            block.summary.period = period;
            block.placed = false;
            block.rows = Presence::All;
            if let Some(times) = times {
                counters.entry(block.series).or_default().push(TimedBlock { block, times });
                continue;
            }
            let merged = by_series.entry(block.series).or_default();
            match merged.iter_mut().rev().find_map(|earlier| Some((merge(earlier, &block)?, earlier))) {
                Some((both, earlier)) => *earlier = both,
                None => merged.push(block),
            }
        }
    }
    for (series, blocks) in counters {
        by_series.entry(series).or_default().extend(counter::roll_up::roll_up(blocks, period, merge));
    }
    Some(StoredGroup {
        slice: groups.first()?.slice,
        period,
        rows,
        clock,
        blocks: by_series.into_values().flatten().collect(),
    })
}

/// Returns a block of the same series whose only item is the total in `summary`.
fn of_total(block: &StoredBlock, summary: BlockSummary, kind: Kind, placed: bool) -> StoredBlock {
    let Total { count, min, max, .. } = summary.total;
    StoredBlock {
        series: block.series,
        summary,
        kind,
        rows: if placed { block.rows.clone() } else { Presence::All },
        placed,
        detail: Detail::Totals,
        items: vec![Item { count, low: min, high: max }],
        item_sums: Vec::new(),
        thresholds: Vec::new(),
    }
}

/// Reduces a block to totals: one block for each value of a flag or state, and otherwise a single block.
fn totals_by_value(block: &StoredBlock) -> Vec<StoredBlock> {
    let total = &block.summary.total;
    let mut counts: BTreeMap<i128, u32> = BTreeMap::new();
    match block.kind {
        Kind::Flag => {
            let set = total.sum.clamp(0, total.count.into()) as u32;
            counts.extend([(0, total.count - set), (1, set)].into_iter().filter(|(_, count)| *count > 0));
        }
        Kind::State(_) if block.items.iter().all(|item| item.low == item.high) => {
            for item in &block.items {
                *counts.entry(item.low).or_default() += item.count;
            }
        }
        _ => {
            let total = of_total(block, block.summary, block.kind.clone(), block.placed);
            return vec![StoredBlock { rows: block.rows.clone(), ..total }];
        }
    }
    let placed = block.placed && counts.len() == 1;
    let of_value = |(value, count): (i128, u32)| {
        let (kind, value) = match &block.kind {
            Kind::State(words) => (Kind::State(words.get(value as usize).into_iter().cloned().collect()), 0),
            other => (other.clone(), value),
        };
        let total = Total { count, sum: value * i128::from(count), min: value, max: value };
        of_total(block, BlockSummary { total, ..block.summary }, kind, placed)
    };
    counts.into_iter().map(of_value).collect()
}

/// Merges two blocks of totals into an unplaced one. Returns `None` if that would overflow or lose
/// information.
fn merge(earlier: &StoredBlock, later: &StoredBlock) -> Option<StoredBlock> {
    let one = &earlier.summary;
    let other = &later.summary;
    // Rounding is by half a unit, so a rounded block must keep its unit.
    if one.rounded != other.rounded || (one.rounded && one.exponent != other.exponent) {
        return None;
    }
    let exponent = one.exponent.min(other.exponent);
    let first = power_of_ten(one.exponent.abs_diff(exponent))?;
    let second = power_of_ten(other.exponent.abs_diff(exponent))?;
    let value = |units: i128, factor: i128| {
        units.checked_mul(factor).filter(|units| units.unsigned_abs() < MAX_VALUE as u128)
    };
    let add = |left: i128, right: i128| left.checked_mul(first)?.checked_add(right.checked_mul(second)?);
    let kind = match (&earlier.kind, &later.kind) {
        (Kind::Gauge, Kind::Gauge) => Kind::Gauge,
        (Kind::Counter(left), Kind::Counter(right)) => Kind::Counter(Counter {
            first: value(left.first, first)?,
            last: value(right.last, second)?,
            increase: add(left.increase, right.increase)?,
            resets: left.resets.checked_add(right.resets)?,
            rollovers: left.rollovers.checked_add(right.rollovers)?,
            glitches: left.glitches.checked_add(right.glitches)?,
        }),
        (Kind::Flag | Kind::State(_), kind)
            if *kind == earlier.kind
                && (one.total.min, one.total.max) == (other.total.min, other.total.max) =>
        {
            kind.clone()
        }
        _ => return None,
    };
    let total = Total {
        count: one.total.count.checked_add(other.total.count)?,
        sum: add(one.total.sum, other.total.sum)?,
        min: value(one.total.min, first)?.min(value(other.total.min, second)?),
        max: value(one.total.max, first)?.max(value(other.total.max, second)?),
    };
    Some(of_total(earlier, BlockSummary { exponent, total, ..*one }, kind, false))
}

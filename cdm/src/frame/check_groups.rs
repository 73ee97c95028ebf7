//! Validates each decoded group against the invariants of the frame model, whatever its encoding.
//!
//! A *group* holds one device's rows (its readings at one time) in one period. Each of its *blocks* holds one
//! measure, as an exact total and a list of *items*, which keep only the count and the bounds of successive
//! readings. Queries derive guaranteed intervals from those, so they must agree with each other, and with the
//! block's *lattice*, a step that divides every difference between its values. The order matters: each check
//! makes the arithmetic and the indexing of the later checks safe.

use super::catalogue::CatalogueView;
use super::check::{self, are_thresholds, is_exponent, is_tolerance, is_value};
use super::error::*;
use super::grid::{Grid, WidthLimit, zones};
use super::model::*;
use crate::policy::Detail;
use crate::time::{MILLISECOND, Time};

/// Checks the groups of one frame in their order.
pub(super) struct GroupChecker<'a> {
    view: CatalogueView<'a>,
    /// The device and period start of the last group.
    previous: Option<(u32, Time)>,
    rows: Quota,
    readings: Quota,
    blocks: Quota,
    /// The longest state that the frame's version allows.
    max_word_bytes: usize,
}

impl<'a> GroupChecker<'a> {
    pub fn new(view: CatalogueView<'a>, version: u32) -> Self {
        Self {
            view,
            previous: None,
            rows: Quota::new("rows", MAX_READINGS),
            readings: Quota::new("readings", MAX_READINGS),
            blocks: Quota::new("blocks", MAX_BLOCKS),
            max_word_bytes: if version == VERSION { MAX_TEXT_BYTES } else { MAX_PAYLOAD_TEXT_BYTES },
        }
    }

    pub fn check(&mut self, group: &Group) -> Result<(), FrameError> {
        let key = Some((group.device, group.period.start));
        let previous = std::mem::replace(&mut self.previous, key);
        ensure(previous != key, "two of its groups have the same device and start")?;
        ensure(previous < key, "its groups are out of order")?;
        ensure(group.device < self.view.devices, "a group names an unknown device")?;
        check::period(group.period)?;
        ensure(group.period.length % MILLISECOND == 0, "a period is not whole milliseconds")?;
        ensure(self.rows.take(group.rows)? > 0 && !group.blocks.is_empty(), "a group is empty")?;
        let mut previous = None;
        for block in &group.blocks {
            self.blocks.take(1_u32)?;
            self.readings.take(block.total.count)?;
            ensure(block.series < self.view.series, "a block names an unknown series")?;
            let series = self.view.catalogue.series(block.series);
            ensure(series.device == group.device, "a block belongs to another device")?;
            ensure(series.text == matches!(block.kind, Kind::State(_)), "a block mixes text and numbers")?;
            check_presence(block, group.rows)?;
            ensure(previous < Some((block.series, block.rows.row(0))), "its blocks are out of order")?;
            previous = Some((block.series, block.rows.row(block.total.count - 1)));
            check_items(block)?;
            check_detail(block)?;
            check_kind(block, self.max_word_bytes)?;
        }
        check_clock(group)
    }
}

/// Checks that a block's rows and its items both agree with its count of readings.
pub(super) fn check_presence(block: &Block, group_rows: u32) -> Result<(), FrameError> {
    let count = block.total.count;
    let valid = match &block.rows {
        Presence::All => count == group_rows,
        Presence::Rows(rows) => {
            rows.len() == count as usize
                && count < group_rows
                && rows.is_sorted_by(|left, right| left < right)
                && rows.last().is_some_and(|&last| last < group_rows)
        }
    };
    ensure(valid, "a block's rows do not match its count")?;
    let counted: u64 = block.items.iter().map(|item| u64::from(item.count)).sum();
    ensure(
        counted == u64::from(count) && block.items.iter().all(|item| item.count > 0),
        "a block's items do not add up to its count",
    )
}

/// Checks that the items agree with the block's extremes, sum and lattice.
fn check_items(block: &Block) -> Result<(), FrameError> {
    let Total { count, sum, min, max } = block.total;
    ensure(
        is_exponent(block.exponent) && is_value(min) && is_value(max),
        "a block's values are out of range",
    )?;
    ensure(
        block.items.iter().all(|item| min <= item.low && item.low <= item.high && item.high <= max)
            && block.items.iter().any(|item| item.low == min)
            && block.items.iter().any(|item| item.high == max),
        "a block's items do not match its extremes",
    )?;
    let (least, greatest) = block.sum_bounds();
    ensure((least..=greatest).contains(&sum), "a block's sum is not one that its items allow")?;
    let fits = |value: i128| (value - min) % block.lattice == 0;
    ensure(
        block.lattice == 1
            || (2..=max - min).contains(&block.lattice)
                && fits(sum - min * i128::from(count - 1))
                && block.items.iter().all(|item| fits(item.low) && fits(item.high)),
        "a block's values are off its lattice",
    )
}

/// Checks that the items have the form that the block's detail promises, and straddle no threshold.
fn check_detail(block: &Block) -> Result<(), FrameError> {
    ensure(
        is_tolerance(&block.tolerance) && are_thresholds(&block.thresholds),
        "a block's tolerance or thresholds are out of range",
    )?;
    let valid = match block.detail {
        Detail::Totals => block.items.len() == 1 && block.thresholds.is_empty(),
        Detail::Bounded => {
            let width_limit = WidthLimit::new(&block.tolerance, block.exponent, block.rounded);
            block.items.iter().all(|item| width_limit.admits(item.low, item.high))
        }
        Detail::Exact => {
            block.item_sums.len() == block.items.len()
                && block.items.iter().zip(&block.item_sums).all(|(item, sum)| {
                    let (least, greatest) = item.sum_bounds();
                    (least..=greatest).contains(sum)
                        && (block.lattice == 1 || (sum - least) % block.lattice == 0)
                })
                && block.item_sums.iter().sum::<i128>() == block.total.sum
        }
        Detail::Raw => block.items.iter().all(|item| item.count == 1 && item.low == item.high),
    };
    let banded = block.detail == Detail::Bounded && block.items.len() > 1;
    ensure(
        valid
            && (block.detail == Detail::Exact || block.item_sums.is_empty())
            && block.overlap <= if banded { Grid::MAX_OVERLAP } else { 0 },
        "a block's items do not match its detail",
    )?;
    if block.thresholds.is_empty() {
        return Ok(());
    }
    let zones: Vec<_> = zones(block).collect();
    ensure(
        block.items.iter().all(|item| zones.iter().any(|&(low, high)| low <= item.low && item.high <= high)),
        "an item straddles a threshold",
    )
}

/// Checks what is particular to flags, states and counters.
fn check_kind(block: &Block, max_word_bytes: usize) -> Result<(), FrameError> {
    let Total { count, min, max, .. } = block.total;
    let indexes = |length: usize| {
        block.exponent == 0
            && !block.rounded
            && 0 <= min
            && max < length as i128
            && (block.detail == Detail::Totals || block.items.iter().all(|item| item.low == item.high))
    };
    let valid = match &block.kind {
        Kind::Gauge => true,
        Kind::Flag => indexes(2),
        Kind::State(words) => {
            indexes(words.len())
                && words.len() <= count as usize
                && words.iter().all(|word| word.len() <= max_word_bytes)
        }
        Kind::Counter(counter) => {
            let holds =
                |item: Option<&Item>, value| item.is_some_and(|item| (item.low..=item.high).contains(&value));
            holds(block.items.first(), counter.first)
                && holds(block.items.last(), counter.last)
                && (0..MAX_INCREASE).contains(&counter.increase)
                // A fall in the block before may be classified only in this block, hence the extra one.
                && [counter.resets, counter.rollovers, counter.glitches].map(u64::from).iter().sum::<u64>()
                    <= u64::from(count) + 1
        }
    };
    ensure(valid, "a block's values do not match its kind")
}

/// Checks that the timestamps are in order and in the period, and that every item has its own.
fn check_clock(group: &Group) -> Result<(), FrameError> {
    let Period { start, length } = group.period;
    ensure(
        group.clock.is_sorted_by(|left, right| left.row < right.row && left.time <= right.time)
            && group
                .clock
                .iter()
                .all(|stamp| stamp.row < group.rows && (start..start + length).contains(&stamp.time)),
        "a group's times are out of order or outside its period",
    )?;
    let mut missing = group.required_stamps();
    for stamp in &group.clock {
        missing[stamp.row as usize] = false;
    }
    ensure(!missing.contains(&true), "an item has no time")
}

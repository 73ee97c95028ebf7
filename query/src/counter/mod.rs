//! Works out the increase, falls and resets of a counter, such as an energy meter, from its stored *blocks*. A
//! block is a lossy summary of the readings in one period, so the results are intervals.
//!
//! Each block carries a *tally*: the increase and the falls that the gateway which sent it saw. A tally depends
//! on what that gateway remembered, so it serves only as evidence about the inside of the block. [`segment`]
//! describes successive readings by their ends and extremes, and [`walk`] goes through the segments in the
//! order of time and judges each fall. [`roll_up`] merges old blocks where that hides no fall.
//!
//! A fall is a *small step* if it is at most [`small_step`] times the lower reading, and otherwise *deep*.

pub mod roll_up;
pub mod segment;
pub mod walk;

use weir_cdm::frame::Presence;
use weir_cdm::policy::small_step;
use weir_cdm::time::{MILLISECOND, Time};

use crate::number::Number;
use crate::source::{StoredBlock, StoredGroup};
use crate::time_bounds::TimeBounds;

/// The aggregates over a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CounterMetric {
    /// How much the counter grew, across resets and wraps.
    Increase,
    /// Readings that are lower than the one before.
    Falls,
    /// Falls that are taken for a new start or a wrap.
    Resets,
}

impl CounterMetric {
    /// Each metric with the name of its SQL function.
    pub const NAMES: [(&str, Self); 3] =
        [("increase", Self::Increase), ("falls", Self::Falls), ("resets", Self::Resets)];

    pub fn named(function: &str) -> Option<Self> {
        Self::NAMES.into_iter().find(|(name, _)| *name == function).map(|(_, metric)| metric)
    }
}

/// Returns the highest level from which a fall to `value` is only a small step back.
fn highest_level_near(value: &Number) -> Number {
    value + &(&value.abs() * &small_step().into())
}

/// Returns whether `value` is above `level`, or at most a small step below it.
pub fn is_near(value: &Number, level: &Number) -> bool {
    value >= level || highest_level_near(value) >= *level
}

/// Returns the time of a row that begins or ends an item.
pub fn time_of_row(group: &StoredGroup, row: u32) -> Time {
    let index = group.clock.partition_point(|stamp| stamp.row < row);
    group.clock.get(index).map_or(group.period.start, |stamp| stamp.time)
}

/// Returns the times of a counter block's first and last reading, or bounds on them if those were
/// not kept.
pub fn time_range(group: &StoredGroup, block: &StoredBlock) -> TimeBounds {
    let (first_row, last_row) = match &block.rows {
        rows if block.placed => (rows.row(0), rows.row(block.summary.total.count.saturating_sub(1))),
        Presence::Rows(offsets) if offsets.len() == 2 => {
            let time = |offset: u32| group.period.start.saturating_add(i64::from(offset) * MILLISECOND);
            return TimeBounds { first: time(offsets[0]), last: time(offsets[1]) };
        }
        _ => (0, group.rows.saturating_sub(1)),
    };
    TimeBounds { first: time_of_row(group, first_row), last: time_of_row(group, last_row) }
}

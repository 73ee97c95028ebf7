//! How the tables of readings express times and subjects, and the size of a group.

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use weir_cdm::frame::{Kind, Period, Presence};
use weir_cdm::time::{DAY, HOUR, MILLISECOND, Time};
use weir_query::source::{StoredBlock, StoredGroup, Subject};

use crate::database::{Reader, Row};
use crate::model::StoredSlice;

pub(super) const HOUR_MILLIS: i64 = HOUR / MILLISECOND;
pub(crate) const DAY_MILLIS: i64 = DAY / MILLISECOND;
/// The [`weight`] of a group before its stamps and blocks.
pub(super) const MIN_GROUP_WEIGHT: u64 = 200;

/// Returns the start of the UTC day that holds a time, both in milliseconds.
pub(crate) fn day_of(millis: i64) -> i64 {
    millis - millis.rem_euclid(DAY_MILLIS)
}

pub(super) fn start_millis(period: Period) -> i64 {
    period.start / MILLISECOND
}

pub(super) fn stop_millis(period: Period) -> i64 {
    start_millis(period) + period.length / MILLISECOND
}

/// Returns the first and the last millisecond that a window touches.
pub(super) fn millis_of(window: &Range<Time>) -> RangeInclusive<i64> {
    window.start.div_euclid(MILLISECOND)..=window.end.saturating_sub(1).div_euclid(MILLISECOND)
}

pub(super) fn overlaps(period: Period, window: &Range<Time>) -> bool {
    period.start < window.end && window.start < period.start.saturating_add(period.length)
}

/// Reads a row that begins with the columns `period, length`.
pub(super) fn read_period(row: &Row<'_>) -> Result<Period> {
    Ok(Period {
        start: row.get::<i64>(0)?.saturating_mul(MILLISECOND),
        length: row.get::<i64>(1)?.saturating_mul(MILLISECOND),
    })
}

/// Returns the value of the column `subject`.
pub(super) fn subject_key(subject: Subject) -> i64 {
    match subject {
        Subject::Series(series) => series,
        Subject::Device(device) => -device,
    }
}

pub(super) fn subject_of(key: i64) -> Subject {
    if key < 0 { Subject::Device(-key) } else { Subject::Series(key) }
}

/// Returns roughly how many bytes of memory a group takes. This is what limits the size of a segment. Text counts
/// eightfold, because it hardly compresses, and a query for one payload reads its whole chunk.
pub(crate) fn weight(group: &StoredGroup) -> u64 {
    let of_block = |block: &StoredBlock| {
        let text: usize = match &block.kind {
            Kind::State(words) => words.iter().map(|word| size_of::<String>() + 8 * word.len()).sum(),
            _ => 0,
        };
        let rows = match &block.rows {
            Presence::All => 0,
            Presence::Rows(rows) => size_of_val(&rows[..]),
        };
        size_of::<StoredBlock>()
            + size_of_val(&block.items[..])
            + size_of_val(&block.item_sums[..])
            + rows
            + text
    };
    let blocks: usize = group.blocks.iter().map(of_block).sum();
    MIN_GROUP_WEIGHT + (size_of_val(&group.clock[..]) + blocks) as u64
}

/// A source's groups whose period starts in one range and whose slice's id is in another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Selection {
    pub source: i64,
    pub starts_millis: RangeInclusive<i64>,
    pub slices: RangeInclusive<i64>,
}

impl Selection {
    /// The condition on a table with these columns. [`Selection::values`] gives its parameters.
    pub(super) const CONDITION: &str = "source = ?1 AND period BETWEEN ?2 AND ?3 AND slice BETWEEN ?4 AND ?5";

    /// Returns a selection that holds all the groups of some slices of one source, and perhaps those of others.
    /// Returns `None` if the slices have no readings.
    pub(crate) fn of_slices(db: &Reader, slices: &[StoredSlice]) -> Result<Option<Self>> {
        let mut with_readings = slices.iter().filter_map(|stored| Some((stored, stored.times?)));
        let Some((first, (mut earliest, mut latest))) = with_readings.next() else { return Ok(None) };
        let mut ids = first.id..=first.id;
        for (stored, times) in with_readings {
            (earliest, latest) = (earliest.min(times.0), latest.max(times.1));
            ids = stored.id.min(*ids.start())..=stored.id.max(*ids.end());
        }
        let sql = "SELECT longest_period FROM source WHERE id = ?";
        let longest_period_millis: i64 = db.first(sql, [first.source])?.unwrap_or(0);
        let from = earliest.div_euclid(MILLISECOND) - longest_period_millis;
        Ok(Some(Self {
            source: first.source,
            starts_millis: from..=latest.div_euclid(MILLISECOND),
            slices: ids,
        }))
    }

    pub(super) fn values(&self) -> [i64; 5] {
        let Self { source, starts_millis, slices } = self;
        [*source, *starts_millis.start(), *starts_millis.end(), *slices.start(), *slices.end()]
    }
}

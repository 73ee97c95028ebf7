//! Compaction, which moves recent groups into segments, and merges the segments of a day that is over.
//!
//! It works in steps of bounded size. Each is one transaction, which takes the lock of one gateway and needs no other,
//! so any number of centrals and commands may compact a store at once.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use weir_cdm::time::{DAY, HOUR, MILLISECOND, Time, rfc3339};

use super::keys::{DAY_MILLIS, MIN_GROUP_WEIGHT, Selection};
use super::recent::{self, RecentRow};
use super::roll_up;
use super::segments::{self, MAX_PERIODS, MAX_WEIGHT, NewSegment, Segment};
use super::unsettled;
pub use super::unsettled::SourceDay;
use crate::database::{FromRow, Reader, Row, Transaction, is_retryable, params};
use crate::repository::sources;

/// A day's segments are merged this long after its end, when its last frames have come.
const MERGE_DELAY: i64 = HOUR;
/// Beyond this number they are merged at once, because the day of a wrong clock may never be over.
const MAX_UNMERGED_SEGMENTS: usize = 48;
/// A step passes over this many days whose gateways are locked before it waits for one.
const CANDIDATES: i64 = 16;

/// Returns whether [`run_step`] has work.
pub fn is_due(db: &Reader, now: Time) -> Result<bool> {
    Ok(!unsettled::due(db, now, 1)?.is_empty())
}

/// Does one step of the work that is due, and returns whether there was any. A day whose readings cannot be compacted
/// is named in the log and put off, so that it holds up no other.
pub fn run_step(tx: &Transaction<'_>, now: Time) -> Result<bool> {
    let Some(day) = lock_one(tx, &unsettled::due(tx, now, CANDIDATES)?)? else { return Ok(false) };
    let merge_time = (day.day + DAY_MILLIS).saturating_mul(MILLISECOND).saturating_add(MERGE_DELAY);
    let is_over = merge_time <= now;
    match tx.attempt(|| advance(tx, day, is_over)) {
        Ok(Progress::Unfinished) => {}
        Ok(Progress::Finished) if is_over => unsettled::remove(tx, day)?,
        Ok(Progress::Finished) => unsettled::postpone(tx, day, merge_time)?,
        Err(error) if is_retryable(&error) => return Err(error),
        Err(error) => {
            tracing::error!("compaction passes over {}: {error:#}", describe(tx, day)?);
            unsettled::postpone(tx, day, now.saturating_add(DAY))?;
        }
    }
    Ok(true)
}

/// Returns every day that has anything to compact or merge, whether or not that is due.
pub fn unsettled_days(db: &Reader) -> Result<Vec<SourceDay>> {
    unsettled::all(db)
}

/// Does one step towards compacting a day as far as it can be, and returns whether more remain.
pub fn settle_step(tx: &Transaction<'_>, day: SourceDay) -> Result<bool> {
    sources::lock(tx, day.source)?;
    let name = describe(tx, day)?;
    let progress = advance(tx, day, true).with_context(|| format!("cannot compact {name}"))?;
    if progress == Progress::Finished {
        unsettled::remove(tx, day)?;
    }
    Ok(progress == Progress::Unfinished)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    Unfinished,
    Finished,
}

/// Locks the gateway of one of the days, and returns that day.
fn lock_one(tx: &Transaction<'_>, days: &[SourceDay]) -> Result<Option<SourceDay>> {
    for day in days {
        if sources::try_lock(tx, day.source)? {
            return Ok(Some(*day));
        }
    }
    days.first().map(|day| sources::lock(tx, day.source).map(|()| *day)).transpose()
}

fn describe(db: &Reader, day: SourceDay) -> Result<String> {
    let source = sources::find(db, day.source)?.context("the store is damaged: readings have no source")?;
    let start = rfc3339(day.day.saturating_mul(MILLISECOND));
    Ok(format!("the readings of {} from {} in the day from {start}", source.stream, source.gateway))
}

/// Makes at most one segment of recent groups, and merges at most once.
fn advance(tx: &Transaction<'_>, day: SourceDay, is_over: bool) -> Result<Progress> {
    if compact_recent(tx, day)? == Progress::Unfinished {
        return Ok(Progress::Unfinished);
    }
    let segments = segments::of_day(tx, day)?;
    if !is_over && segments.len() <= MAX_UNMERGED_SEGMENTS {
        return Ok(Progress::Finished);
    }
    let Some(run) = first_mergeable_run(&segments) else { return Ok(Progress::Finished) };
    let aged = run.iter().map(|segment| segment.aged).min().unwrap_or(0);
    segments::rewrite(tx, run, aged, |_, groups| Ok(roll_up::merge_alike(groups)))?;
    // Merging retention's hours makes a segment smaller, so it may now fit with any of the others.
    Ok(if run.len() == segments.len() { Progress::Finished } else { Progress::Unfinished })
}

/// Returns the first run of two or more successive segments that fit in one.
fn first_mergeable_run(segments: &[Segment]) -> Option<&[Segment]> {
    (0..segments.len()).find_map(|start| {
        let rest = &segments[start..];
        let fitting = count_that_fit(rest.iter().map(|segment| (segment.weight, segment.periods)));
        (fitting > 1).then(|| &rest[..fitting])
    })
}

/// Returns how many of the first parts fit in a segment, given the weight and the periods of each. The first part always
/// does.
fn count_that_fit(sizes: impl Iterator<Item = (u64, u64)>) -> usize {
    let (mut all_weight, mut all_periods) = (0, 0);
    let fitting = sizes.take_while(|(weight, periods)| {
        all_weight += weight;
        all_periods += periods;
        all_weight <= MAX_WEIGHT && all_periods <= MAX_PERIODS
    });
    fitting.count().max(1)
}

/// A source's recent groups of one period and slice, which go into a segment together.
struct Part {
    start_millis: i64,
    slice: i64,
    weight: u64,
}

impl FromRow for Part {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { start_millis: row.get(0)?, slice: row.get(1)?, weight: row.get(2)? })
    }
}

/// Moves a day's earliest recent groups into a new segment. The transaction must have locked the gateway.
pub(crate) fn compact_recent(tx: &Transaction<'_>, day: SourceDay) -> Result<Progress> {
    // So many groups weigh more than a segment, so the part that the limit cuts short is never among those that fit.
    let enough_groups = MAX_WEIGHT / MIN_GROUP_WEIGHT + 1;
    let sql = "SELECT period, slice, sum(weight) FROM (
                   SELECT period, slice, weight FROM recent WHERE source = ? AND period >= ? AND period < ?
                   ORDER BY period, slice LIMIT ?
               ) AS earliest GROUP BY period, slice ORDER BY period, slice LIMIT ?";
    let values = params![day.source, day.day, day.day + DAY_MILLIS, enough_groups, MAX_PERIODS + 1];
    let parts: Vec<Part> = tx.all(sql, values)?;
    let Some(first) = parts.first() else { return Ok(Progress::Finished) };
    let fitting = count_that_fit(parts.iter().map(|part| (part.weight, 1)));
    let every_slice = i64::MIN..=i64::MAX;
    let (last_start, slices) = match parts.get(fitting) {
        None => (parts[fitting - 1].start_millis, every_slice),
        // A clock that has stopped puts any number of slices in one period.
        Some(next) if next.start_millis == first.start_millis => {
            (first.start_millis, i64::MIN..=next.slice - 1)
        }
        Some(next) => (next.start_millis - 1, every_slice),
    };
    let selection = Selection { source: day.source, starts_millis: first.start_millis..=last_start, slices };

    let mut by_device = BTreeMap::<i64, Vec<RecentRow>>::new();
    for row in recent::take(tx, &selection)? {
        by_device.entry(row.device).or_default().push(row);
    }
    let mut segment = NewSegment::new(tx, day);
    for (device, rows) in by_device {
        segment.add_device(device, rows.iter().map(RecentRow::decode).collect::<Result<_>>()?)?;
    }
    segment.store(tx, 0)?;
    let is_all = fitting == parts.len() && first.weight <= MAX_WEIGHT;
    Ok(if is_all { Progress::Finished } else { Progress::Unfinished })
}

//! The schedule of compaction: the days of each source that have recent groups, or segments that could be merged.
//!
//! Groups that arrive on time are gathered for sixty periods. A backlog is compacted as soon as it has stopped
//! coming. Both go by the time of arrival, so a wrong clock at a site cannot hold compaction up.

use std::collections::BTreeMap;

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::time::{DAY, MINUTE, SECOND, Time};

use super::keys::{day_of, start_millis};
use crate::database::{FromRow, Given, Reader, Row, Transaction};

const PERIODS_GATHERED: i64 = 60;
const MIN_GATHERING: i64 = 10 * MINUTE;
/// A backlog has stopped coming after this long without a frame. It is longer than the usual period, so that a site
/// whose clock is far behind does not get a segment for each frame.
const BACKLOG_PAUSE: i64 = 90 * SECOND;

/// A UTC day of one source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceDay {
    pub source: i64,
    /// The day's start, in milliseconds.
    pub day: i64,
}

impl FromRow for SourceDay {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { source: row.get(0)?, day: row.get(1)? })
    }
}

#[derive(Clone, Copy)]
struct Schedule {
    due: Time,
    /// How far later arrivals can put `due` off.
    deadline: Time,
}

impl Schedule {
    fn of_arrival(period: Period, now: Time) -> Self {
        let gathering = period.length.saturating_mul(PERIODS_GATHERED).clamp(MIN_GATHERING, DAY);
        let deadline = now.saturating_add(gathering);
        let is_backlog = period.start.saturating_add(period.length) < now.saturating_sub(gathering);
        Self { due: if is_backlog { now.saturating_add(BACKLOG_PAUSE) } else { deadline }, deadline }
    }
}

/// Schedules the compaction of groups that have arrived, given the source and the period of each.
pub(super) fn note_arrivals(
    tx: &Transaction<'_>,
    groups: impl Iterator<Item = (i64, Period)>,
    now: Time,
) -> Result<()> {
    let mut schedules = BTreeMap::<SourceDay, Schedule>::new();
    for (source, period) in groups {
        let new = Schedule::of_arrival(period, now);
        let schedule =
            schedules.entry(SourceDay { source, day: day_of(start_millis(period)) }).or_insert(new);
        // This is what `add` does with a day that is stored already.
        *schedule =
            Schedule { due: new.due.min(schedule.deadline), deadline: new.deadline.min(schedule.deadline) };
    }
    add(tx, schedules)
}

/// Has a day looked at again by `time` at the latest.
pub(crate) fn note(tx: &Transaction<'_>, day: SourceDay, time: Time) -> Result<()> {
    add(tx, BTreeMap::from([(day, Schedule { due: time, deadline: time })]))
}

fn add(tx: &Transaction<'_>, schedules: BTreeMap<SourceDay, Schedule>) -> Result<()> {
    let mut given = Given::new("source, day, due, deadline");
    for (day, schedule) in schedules {
        given.push([day.source, day.day, schedule.due, schedule.deadline])?;
    }
    // The condition spares the usual frame a write.
    let sql = "INSERT INTO unsettled SELECT source, day, due, deadline FROM given WHERE true
               ON CONFLICT (source, day) DO UPDATE SET
                 due = CASE WHEN excluded.due < unsettled.deadline THEN excluded.due ELSE unsettled.deadline END,
                 deadline = CASE WHEN excluded.deadline < unsettled.deadline THEN excluded.deadline ELSE unsettled.deadline END
               WHERE excluded.due < unsettled.deadline OR unsettled.due < unsettled.deadline";
    tx.run_for(&given, sql)
}

/// Puts the work on a day off until `time`, unless more groups arrive.
pub(super) fn postpone(tx: &Transaction<'_>, day: SourceDay, time: Time) -> Result<()> {
    let sql = "UPDATE unsettled SET due = ?3, deadline = ?3 WHERE source = ?1 AND day = ?2";
    tx.run(sql, [day.source, day.day, time])
}

pub(super) fn remove(tx: &Transaction<'_>, day: SourceDay) -> Result<()> {
    tx.run("DELETE FROM unsettled WHERE source = ? AND day = ?", [day.source, day.day])
}

/// Returns the days that are due, beginning with the one that has waited longest.
pub(super) fn due(db: &Reader, now: Time, limit: i64) -> Result<Vec<SourceDay>> {
    db.all("SELECT source, day FROM unsettled WHERE due <= ? ORDER BY due LIMIT ?", [now, limit])
}

/// Returns every day that is not settled, whether or not it is due.
pub(super) fn all(db: &Reader) -> Result<Vec<SourceDay>> {
    db.all("SELECT source, day FROM unsettled ORDER BY source, day", [])
}

//! Retention, which makes old readings coarser so that the store stays small.
//!
//! Readings are stored in *groups*: one device's readings in one period of time of one *slice*, the range of a
//! stream's messages that a gateway sent together. A group has exact *totals* (count, sum, minimum and maximum)
//! and *items*, which approximate the single readings. As readings age their items are dropped, and later the
//! totals are *rolled up* into hours, and the hours into days. Last, `compaction` merges the rows that record the
//! slices. The work is done in small steps, each in its own transaction, so that ingest never waits for long.
//!
//! The payloads of a verbatim stream have no useful totals, so their groups stay as they are.

use std::ops::{ControlFlow, RangeInclusive};

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::policy::Detail;
use weir_cdm::time::{self, DAY, HOUR, MILLISECOND, Time};
use weir_cdm::units::Span;
use weir_query::source::{Measure, StoredBlock, TimedGroup};

use super::scans::Scan;
use super::slices::{FULL_DETAIL, ROLLED_UP, TOTALS_ONLY};
use super::{compaction, readings, slices, sources};
use crate::database::{FromRow, Reader, Row, Transaction, is_retryable, params};
use crate::model::{Retention, SourceRow, StoredSlice};

/// A length of period that groups are rolled up into.
struct RollUp {
    length_nanos: i64,
    /// A rolled-up group belongs to no slice, and has this negative number in place of a slice's id.
    slice_id: i64,
}

const HOURLY: RollUp = RollUp { length_nanos: HOUR, slice_id: -1 };
const DAILY: RollUp = RollUp { length_nanos: DAY, slice_id: -2 };

/// The key of a device's rolled-up hour.
struct Hour {
    source: i64,
    device: i64,
    start_millis: i64,
}

impl FromRow for Hour {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { source: row.get(0)?, device: row.get(1)?, start_millis: row.get(2)? })
    }
}

/// Does one small step of the work that is due, and returns whether there was any.
pub fn run_step(tx: &Transaction<'_>, retention: &Retention, now: Time) -> Result<bool> {
    let cutoff = |age: Option<Span>| age.map_or(Time::MIN, |age| now.saturating_sub(age.nanos()));
    if age_next_slice(tx, ROLLED_UP, cutoff(retention.totals))?
        || age_next_slice(tx, TOTALS_ONLY, cutoff(retention.items))?
        || roll_up_next_hour(tx, cutoff(retention.hourly))?
    {
        return Ok(true);
    }
    if retention.totals.is_none() {
        return Ok(false);
    }
    compaction::run_step(tx, cutoff(retention.totals), now)
}

/// Takes one slice whose readings are all before `cutoff` to `level`. Returns whether one was due.
fn age_next_slice(tx: &Transaction<'_>, level: u8, cutoff: Time) -> Result<bool> {
    for current in FULL_DETAIL..level {
        let due = slices::select(tx, "aged = ? AND latest < ? LIMIT 1", params![current, cutoff])?.pop();
        let Some(stored) = due else { continue };
        // Ingest may have replaced the slice before the lock was taken.
        if sources::try_lock(tx, stored.source)? && slices::find(tx, stored.id)?.is_some() {
            attempt_or_skip(tx, stored.source, || age_slice(tx, &stored, level))?;
            tx.run("UPDATE slice SET aged = ? WHERE id = ?", params![level, stored.id])?;
        }
        return Ok(true);
    }
    Ok(false)
}

/// Merges one hour that ended before `cutoff` into its day. Returns whether one was due.
fn roll_up_next_hour(tx: &Transaction<'_>, cutoff: Time) -> Result<bool> {
    // The id of `HOURLY` is written out, so that the partial index on it is used.
    let due = "SELECT source, device, period FROM sequence WHERE slice = -1 AND period < ? LIMIT 1";
    let Some(hour) = tx.first::<Hour>(due, [cutoff.saturating_sub(HOUR) / MILLISECOND])? else {
        return Ok(false);
    };
    let start = hour.start_millis * MILLISECOND;
    attempt_or_skip(tx, hour.source, || {
        for group in groups_of(tx, hour.source, hour.device, HOURLY.slice_id, start..=start)? {
            merge_into(tx, hour.source, hour.device, &group, &[DAILY])?;
        }
        Ok(())
    })?;
    // This changes nothing if the merge succeeded, as the hour's rows are then gone.
    set_hour_aside(tx, &hour)?;
    Ok(true)
}

/// Runs a step under a savepoint. If the step fails on the readings themselves, they stay as they are
/// and the failure is logged, so that they hold up no others.
fn attempt_or_skip(tx: &Transaction<'_>, source: i64, step: impl FnOnce() -> Result<()>) -> Result<()> {
    match tx.attempt(step) {
        Err(error) if !is_retryable(&error) => {
            if let Some(SourceRow { gateway, stream, .. }) = sources::find(tx, source)? {
                tracing::error!("retention passes over some readings of {stream} from {gateway}: {error:#}");
            }
            Ok(())
        }
        outcome => outcome,
    }
}

/// Gives an hour that could not be merged into its day another slice id, so that it is not due again.
/// The id is lower than any other of that period, because late readings may make the same hour anew.
fn set_hour_aside(tx: &Transaction<'_>, hour: &Hour) -> Result<()> {
    let sql = "SELECT min(slice) FROM sequence WHERE source = ? AND device = ? AND period = ?";
    let lowest = tx.first::<Option<i64>>(sql, [hour.source, hour.device, hour.start_millis])?.flatten();
    let Some(lowest) = lowest else { return Ok(()) };
    let new_id = lowest.min(DAILY.slice_id) - 1;
    let values = [new_id, hour.source, hour.device, hour.start_millis, HOURLY.slice_id];
    tx.run(
        "UPDATE total SET slice = ?
         WHERE source = ? AND series IN (SELECT id FROM series WHERE device = ?) AND period = ? AND slice = ?",
        values,
    )?;
    tx.run(
        "UPDATE sequence SET slice = ? WHERE source = ? AND device = ? AND period = ? AND slice = ?",
        values,
    )
}

/// Drops the items of a slice's groups and, if `level` is `ROLLED_UP`, merges them into longer periods.
fn age_slice(tx: &Transaction<'_>, stored: &StoredSlice, level: u8) -> Result<()> {
    let (earliest, latest) = stored.times.unwrap_or_default();
    let targets: &[RollUp] = if level == ROLLED_UP { &[HOURLY, DAILY] } else { &[] };
    for device in tx.all::<i64>("SELECT id FROM device WHERE source = ?", [stored.source])? {
        let groups = groups_of(tx, stored.source, device, stored.id, earliest..=latest)?;
        let is_raw = |block: &StoredBlock| block.detail == Detail::Raw;
        let has_raw_block = groups.iter().any(|timed| timed.group.blocks.iter().any(is_raw));
        let payloads = if has_raw_block { payload_series(tx, device)? } else { Vec::new() };
        for mut timed in groups {
            if timed.group.blocks.iter().all(|block| is_raw(block) && payloads.contains(&block.series)) {
                continue;
            }
            timed.age();
            merge_into(tx, stored.source, device, &timed, targets)?;
        }
    }
    Ok(())
}

/// Returns the ids of a device's series that have the name and type of a verbatim stream's payloads.
fn payload_series(db: &Reader, device: i64) -> Result<Vec<i64>> {
    let sql = "SELECT series.id FROM series JOIN measure ON measure.id = series.measure
               WHERE series.device = ? AND measure.text = 1 AND measure.name IN (?, ?)";
    let [as_text, as_hex] = Measure::PAYLOAD_NAMES;
    db.all(sql, params![device, as_text, as_hex])
}

/// Moves a group into the first of the `targets` whose period holds it whole. If none does, the group
/// replaces its stored version.
fn merge_into(
    tx: &Transaction<'_>,
    source: i64,
    device: i64,
    timed: &TimedGroup,
    targets: &[RollUp],
) -> Result<()> {
    let group = &timed.group;
    readings::remove_group(tx, source, device, group)?;
    for target in targets {
        let length = target.length_nanos;
        let period = Period { start: time::floor(group.period.start, length), length };
        // At either end of the range of `Time`, a whole hour or day cannot be represented.
        if period.start % length != 0 || period.start.checked_add(length).is_none() {
            continue;
        }
        let mut groups = groups_of(tx, source, device, target.slice_id, period.start..=period.start)?;
        groups.push(timed.clone());
        if let Some(mut merged) = TimedGroup::roll_up(&groups, period) {
            merged.group.slice = target.slice_id;
            readings::remove_group(tx, source, device, &merged.group)?;
            readings::note_period(tx, source, length)?;
            return readings::add_group(tx, source, device, &merged.group, merged.timing);
        }
    }
    readings::add_group(tx, source, device, group, timed.timing.clone())
}

/// Returns a device's groups of one slice whose periods overlap `times`, with all their blocks.
fn groups_of(
    db: &Reader,
    source: i64,
    device: i64,
    slice_id: i64,
    times: RangeInclusive<Time>,
) -> Result<Vec<TimedGroup>> {
    let series: Vec<i64> = db.all("SELECT id FROM series WHERE device = ? ORDER BY id", [device])?;
    let longest_period_millis =
        db.first("SELECT longest_period FROM source WHERE id = ?", [source])?.unwrap_or(0);
    let window = *times.start()..times.end().saturating_add(1);
    let mut groups = Vec::new();
    Scan { db, source, longest_period_millis, window }.groups(
        device,
        &series,
        Some(slice_id),
        &mut |group| {
            groups.push(group);
            ControlFlow::Continue(())
        },
    )?;
    Ok(groups)
}

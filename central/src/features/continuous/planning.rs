//! Finds the windows of continuous queries that are due to be answered.
//!
//! A window, known by its end, comes due when it ends, and again when its readings change. Ingest
//! notes each *change* in the store, as a stream and a range of times. An empty range means that no
//! reading has changed, but that a waiting window may have become complete.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::time::{self, Time};

use crate::database::{Reader, Transaction};
use crate::model::continuous::StoredContinuousQuery;
use crate::repository::{changes, continuous, static_tables, windows};

/// How many windows a query catches up on after central was down, and how many one change may touch.
const MAX_WINDOWS_MARKED: i64 = 10_000;
/// For each query in one plan, so that none starves the others.
const MAX_JOBS_PER_QUERY: usize = 32;
/// The time from which a window is due if it is due at once.
const AT_ONCE: Time = 0;

/// A window to be answered.
#[derive(Clone, Debug)]
pub struct Job {
    pub query: StoredContinuousQuery,
    pub window: Range<Time>,
}

/// Returns when [`plan_except`] next has work, which is `now` or earlier if it has some already.
/// `None` if only a write can give it any. A query's window is sized just when one ends, so this covers sizing too.
pub fn next_deadline(db: &Reader, busy: &HashSet<String>, now: Time) -> Result<Option<Time>> {
    if changes::any(db)? {
        return Ok(Some(now));
    }
    let deferred = changes::queries_with_deferred(db)?;
    let mut deadlines = Vec::new();
    for query in continuous::all(db)? {
        if query.definition.alarm || busy.contains(&query.name) {
            continue;
        }
        if deferred.contains(&query.name) || is_ahead_of_clock(&query, now) {
            return Ok(Some(now));
        }
        deadlines.push(query.next_end);
        deadlines.extend(windows::next_due_time(db, &query.name)?);
    }
    Ok(deadlines.into_iter().min())
}

/// Returns the windows that have ended or whose readings have changed. Each query's jobs are together.
pub fn plan(tx: &Transaction<'_>, now: Time) -> Result<Vec<Job>> {
    plan_except(tx, &HashSet::new(), now)
}

/// As [`plan`], while the `busy` queries are still being answered. Their changes are deferred, because
/// an answer that is under way may not have seen them.
pub fn plan_except(tx: &Transaction<'_>, busy: &HashSet<String>, now: Time) -> Result<Vec<Job>> {
    let new_changes = changes::take(tx)?;
    let deferred = changes::queries_with_deferred(tx)?;
    let static_names = static_tables::names(tx)?;
    let mut jobs = Vec::new();
    for mut query in continuous::all(tx)?.into_iter().filter(|query| !query.definition.alarm) {
        let has_deferred = deferred.contains(&query.name);
        // Parsing the SQL is saved where nothing has changed.
        let tables = if new_changes.is_empty() && !has_deferred {
            Vec::new()
        } else {
            weir_query::tables_of(&query.definition.sql).unwrap_or_default()
        };
        let own_changes = new_changes.iter().filter(|change| contains_ignoring_case(&tables, &change.stream));
        let mut changed: Vec<_> = own_changes.map(|change| change.times.clone()).collect();
        if busy.contains(&query.name) {
            for times in &changed {
                changes::defer(tx, &query.name, times)?;
            }
            continue;
        }
        if has_deferred {
            changed.extend(changes::take_deferred(tx, &query.name)?);
        }
        let streams = tables.iter().filter(|table| !contains_ignoring_case(&static_names, table));
        let joins_streams = streams.count() > 1;
        mark_changed_windows(tx, &query, changed, joins_streams)?;
        mark_ended_windows(tx, &mut query, now)?;
        for end in windows::due(tx, &query.name, now, MAX_JOBS_PER_QUERY)? {
            jobs.push(Job { query: query.clone(), window: end.saturating_sub(query.window_nanos(end))..end });
        }
    }
    Ok(jobs)
}

fn contains_ignoring_case(names: &[String], wanted: &str) -> bool {
    names.iter().any(|name| name.to_lowercase() == wanted.to_lowercase())
}

/// Makes the windows that have ended due again if they hold any of the `changed` times.
/// Those come from devices' clocks, so they may lie anywhere in the range of [`Time`].
fn mark_changed_windows(
    tx: &Transaction<'_>,
    query: &StoredContinuousQuery,
    mut changed: Vec<Range<Time>>,
    joins_streams: bool,
) -> Result<()> {
    let name = &query.name;
    let length = query.max_window_nanos();
    let step = query.definition.step_nanos();
    if !changed.is_empty() {
        windows::wake_oldest(tx, name)?;
    }
    changed.retain(|times| !times.is_empty());
    changed.sort_by_key(|times| times.start);
    let Some(earliest) = changed.first().map(|times| times.start) else { return Ok(()) };
    // In a join, a reading pairs with later ones, which belong to later windows.
    if joins_streams {
        windows::set_answered_due(tx, name, earliest)?;
    }
    // A counter's reading may decide whether a fall in the window before was a reset, and later growth is reckoned from it.
    if weir_query::uses_counters(&query.definition.sql) {
        windows::set_answered_due(tx, name, earliest.saturating_sub(length))?;
    }
    let mut marked = 0;
    let mut first_unmarked_end = Time::MIN;
    for times in &changed {
        // Ingest waits for this transaction, so readings that are scattered over the centuries take several plans.
        if marked >= MAX_WINDOWS_MARKED {
            changes::defer(tx, name, times)?;
            continue;
        }
        let Some(first_end) = time::next_multiple(times.start, step) else { continue };
        let ends = first_end.max(first_unmarked_end)..times.end.saturating_add(length).min(query.next_end);
        for end in ends.step_by(step as usize).take(MAX_WINDOWS_MARKED as usize) {
            windows::set_due(tx, name, end, AT_ONCE)?;
            marked += 1;
            first_unmarked_end = end.saturating_add(step);
        }
    }
    Ok(())
}

/// Makes the windows that have ended since the last plan due, and moves the query on to the open window.
fn mark_ended_windows(tx: &Transaction<'_>, query: &mut StoredContinuousQuery, now: Time) -> Result<()> {
    if query.next_end > now && !is_ahead_of_clock(query, now) {
        return Ok(());
    }
    let step = query.definition.step_nanos();
    let oldest_end = time::floor(now, step).saturating_sub(step.saturating_mul(MAX_WINDOWS_MARKED));
    for end in (query.next_end.max(oldest_end)..=now).step_by(step as usize) {
        windows::set_due(tx, &query.name, end, AT_ONCE)?;
    }
    query.next_end = open_window_end(step, now);
    continuous::set_next_end(tx, &query.name, query.next_end)
}

/// Returns whether the query waits for a window in the far future, because the clock was ahead and has been set right.
fn is_ahead_of_clock(query: &StoredContinuousQuery, now: Time) -> bool {
    let step = query.definition.step_nanos();
    query.next_end > open_window_end(step, now).saturating_add(step)
}

fn open_window_end(step_nanos: i64, now: Time) -> Time {
    time::next_multiple(now, step_nanos).unwrap_or(Time::MAX)
}

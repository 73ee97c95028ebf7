//! Takes deleted readings out of the stored results of continuous queries.
//!
//! Only the windows that are answered or scheduled are answered again, so the work is bounded by the number of results
//! that a query keeps, however long the range is.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::time::Time;

use crate::api::AlarmEvent;
use crate::database::Transaction;
use crate::model::continuous::StoredContinuousQuery;
use crate::repository::{changes, continuous, deletion, results};

/// The planner marks only so many windows for one change, and this is well below that.
const MAX_WINDOWS_PER_CHANGE: usize = 1_000;
const RESULTS_PER_READ: usize = 1_000;

/// What has been deleted from one stream.
pub(super) struct Deleted<'a> {
    pub stream: &'a str,
    pub gateways: BTreeSet<&'a str>,
    pub times: &'a Range<Time>,
}

pub(super) fn revise(tx: &Transaction<'_>, deleted: &Deleted<'_>) -> Result<()> {
    let is_stream = |name: &str| name.to_lowercase() == deleted.stream.to_lowercase();
    let has_table = deletion::has_table(tx, deleted.stream)?;
    for query in continuous::all(tx)? {
        let tables = weir_query::tables_of(&query.definition.sql).unwrap_or_default();
        if !tables.iter().any(|table| is_stream(table)) {
            continue;
        }
        if !has_table {
            // The windows cannot be answered again.
            deletion::remove_windows(tx, &query.name)?;
        } else if query.definition.alarm {
            remove_alarm_results(tx, &query.name, deleted)?;
        } else {
            let reads_across_windows = tables.len() > 1 || weir_query::uses_counters(&query.definition.sql);
            answer_again(tx, &query, deleted.times, reads_across_windows)?;
        }
    }
    Ok(())
}

/// Leaves changes for the planner, rather than making the windows due, because an answer that is under way may still
/// have seen the readings.
fn answer_again(
    tx: &Transaction<'_>,
    query: &StoredContinuousQuery,
    times: &Range<Time>,
    reads_across_windows: bool,
) -> Result<()> {
    let length = query.max_window_nanos();
    let ends = if reads_across_windows {
        times.start.saturating_sub(length)..Time::MAX
    } else {
        times.start.saturating_add(1)..times.end.saturating_add(length)
    };
    let ends = deletion::window_ends(tx, &query.name, ends)?;
    let step = query.definition.step_nanos();
    let successive = ends.chunk_by(|earlier, later| later.saturating_sub(*earlier) <= step);
    for ends in successive.flat_map(|ends| ends.chunks(MAX_WINDOWS_PER_CHANGE)) {
        changes::defer(tx, &query.name, &(ends[0].saturating_sub(1)..ends[ends.len() - 1]))?;
    }
    Ok(())
}

/// Each result of an alarm's query quotes the reading that raised or cleared it.
fn remove_alarm_results(tx: &Transaction<'_>, query: &str, deleted: &Deleted<'_>) -> Result<()> {
    let is_deleted = |event: AlarmEvent| {
        let time = weir_query::parse_timestamp(&event.time).and_then(|nanos| Time::try_from(nanos).ok());
        event.stream == deleted.stream
            && deleted.gateways.contains(event.gateway.as_str())
            && time.is_some_and(|time| deleted.times.contains(&time))
    };
    let mut after = 0;
    loop {
        let page = results::after(tx, query, after, RESULTS_PER_READ)?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.id;
        let found = page.iter().filter(|result| serde_json::from_str(&result.text).is_ok_and(is_deleted));
        deletion::remove_results(tx, &found.map(|result| result.id).collect::<Vec<_>>())?;
    }
}

//! The schedule of continuous queries: the windows that are to be answered, or answered again.
//!
//! A window is known by its query's name and the time at which it ends. Its row in the table `due` has
//! the earliest time to answer it. A dormant window has no such time: it has been answered while it was
//! incomplete, and waits to be woken when the stream's completeness changes.

use anyhow::Result;
use weir_cdm::time::Time;

use crate::database::{Reader, Transaction, params};

/// The value of the column `not_before` for a dormant window.
const DORMANT: Time = Time::MAX;
const OR_REPLACE: &str =
    "ON CONFLICT (query, stop) DO UPDATE SET not_before = excluded.not_before, failed = excluded.failed";

/// Schedules a window to be answered from `not_before` on.
pub(crate) fn set_due(tx: &Transaction<'_>, query: &str, end: Time, not_before: Time) -> Result<()> {
    tx.run(&format!("INSERT INTO due VALUES (?, ?, ?, 0) {OR_REPLACE}"), params![query, end, not_before])
}

/// Keeps a window on the schedule, but due at no time until it is woken.
pub(crate) fn set_dormant(tx: &Transaction<'_>, query: &str, end: Time) -> Result<()> {
    set_due(tx, query, end, DORMANT)
}

/// Schedules a window whose query failed for another try at `retry`. It holds up no later window.
pub(crate) fn set_failed(tx: &Transaction<'_>, query: &str, end: Time, retry: Time) -> Result<()> {
    tx.run(&format!("INSERT INTO due VALUES (?, ?, ?, 1) {OR_REPLACE}"), params![query, end, retry])
}

/// Makes every window that has a result and ends after the given time due at once.
pub(crate) fn set_answered_due(tx: &Transaction<'_>, query: &str, ending_after: Time) -> Result<()> {
    let sql = format!(
        "INSERT INTO due SELECT query, stop, 0, 0 FROM result WHERE query = ? AND stop > ? {OR_REPLACE}"
    );
    tx.run(&sql, params![query, ending_after])
}

/// Makes the query's oldest window that has not failed due at once. Windows become complete in their
/// order, so no later one can be complete before it is.
pub(crate) fn wake_oldest(tx: &Transaction<'_>, query: &str) -> Result<()> {
    let sql = "UPDATE due SET not_before = 0 WHERE query = ?1
               AND stop = (SELECT min(stop) FROM due WHERE query = ?1 AND failed = 0) AND not_before > 0";
    tx.run(sql, [query])
}

/// Takes a window off the schedule.
pub(crate) fn clear_due(tx: &Transaction<'_>, query: &str, end: Time) -> Result<()> {
    tx.run("DELETE FROM due WHERE query = ? AND stop = ?", params![query, end])
}

/// Returns the ends of up to `limit` windows that are due, oldest first.
pub(crate) fn due(db: &Reader, query: &str, now: Time, limit: usize) -> Result<Vec<Time>> {
    db.all(
        "SELECT stop FROM due WHERE query = ? AND not_before <= ? ORDER BY stop LIMIT ?",
        params![query, now, limit],
    )
}

/// Returns the earliest time at which a window of the query is due, or `None` if all are dormant.
pub(crate) fn next_due_time(db: &Reader, query: &str) -> Result<Option<Time>> {
    let sql = "SELECT min(not_before) FROM due WHERE query = ? AND not_before < ?";
    Ok(db.first::<Option<Time>>(sql, params![query, DORMANT])?.flatten())
}

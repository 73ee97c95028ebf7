//! The queue through which ingest tells continuous queries which readings have changed.
//!
//! A continuous query is answered for one window of time after another, and again when a window's readings change.
//! Ingest notes a change for a stream, and the planner takes it and marks the affected windows as due.
//! A query that is busy at that moment gets a deferred copy of the change, which it takes later.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::time::Time;

use crate::database::{FromRow, Given, Reader, Row, Transaction, params};
use crate::model::StreamChange;

/// The value of the column `writer` in a deferred change. Otherwise that column tells concurrent transactions
/// apart.
const DEFERRED: i64 = -1;

/// Returns the value of the column `stream` in a query's deferred changes. No stream's name has a `/`.
fn deferred_key(query: &str) -> String {
    format!("/{query}")
}

impl FromRow for StreamChange {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { stream: row.get(0)?, times: row.get(1)?..row.get(2)? })
    }
}

/// Notes that the readings of some streams have changed, each in a range of times. An empty range says that none has, but
/// that fewer may still be on their way. Nothing is stored while there is no continuous query.
pub(crate) fn note_all<'a>(
    tx: &Transaction<'_>,
    changes: impl IntoIterator<Item = (&'a str, Range<Time>)>,
) -> Result<()> {
    let mut given = Given::new("stream, start, stop");
    for (stream, times) in changes {
        given.push(params![stream, times.start, times.end])?;
    }
    // Each transaction writes rows of its own. If it relied on an equal row that another has committed,
    // the planner could take that row before this transaction's readings were visible.
    let writer = tx.id_sql();
    let sql = format!(
        "INSERT INTO change SELECT stream, start, stop, {writer} FROM given
         WHERE EXISTS (SELECT 1 FROM continuous) ON CONFLICT DO NOTHING"
    );
    tx.run_for(&given, &sql)
}

/// Returns whether [`take`] would return any change.
pub(crate) fn any(db: &Reader) -> Result<bool> {
    db.exists("SELECT writer FROM change WHERE writer != ? LIMIT 1", [DEFERRED])
}

/// Removes and returns the changes that are not deferred, sorted and without duplicates.
pub(crate) fn take(tx: &Transaction<'_>) -> Result<Vec<StreamChange>> {
    let sql = "DELETE FROM change WHERE writer != ? RETURNING stream, start, stop";
    let mut changes = tx.run_returning::<StreamChange>(sql, [DEFERRED])?;
    changes.sort_by(|a, b| {
        (&a.stream, a.times.start, a.times.end).cmp(&(&b.stream, b.times.start, b.times.end))
    });
    changes.dedup();
    Ok(changes)
}

/// Keeps a change for a query that cannot deal with it now.
pub(crate) fn defer(tx: &Transaction<'_>, query: &str, times: &Range<Time>) -> Result<()> {
    let values = params![deferred_key(query), times.start, times.end, DEFERRED];
    tx.run("INSERT INTO change VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", values)
}

/// Returns the names of the queries that have deferred changes.
pub(crate) fn queries_with_deferred(db: &Reader) -> Result<HashSet<String>> {
    let names =
        db.all::<String>("SELECT DISTINCT substr(stream, 2) FROM change WHERE writer = ?", [DEFERRED])?;
    Ok(names.into_iter().collect())
}

/// Removes a query's deferred changes, and returns their times.
pub(crate) fn take_deferred(tx: &Transaction<'_>, query: &str) -> Result<Vec<Range<Time>>> {
    let sql = "DELETE FROM change WHERE stream = ? AND writer = ? RETURNING start, stop";
    let rows = tx.run_returning::<(Time, Time)>(sql, params![deferred_key(query), DEFERRED])?;
    Ok(rows.into_iter().map(|(start, end)| start..end).collect())
}

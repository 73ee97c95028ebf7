//! The results of continuous queries: for each window, the latest revision.
//!
//! A continuous query is answered for one window of time after another. Readings can arrive late or be refined, so
//! a window may be answered again, and the changed answer is a new *revision* of its result.
//!
//! A window is known by its query's name and the time at which it ends. Every new result, and every new
//! revision, gets a higher id than all before it, so a client follows a query by the last id it has seen.

use anyhow::Result;
use weir_cdm::time::Time;

use crate::database::{FromRow, Reader, Row, Transaction, params};
use crate::model::{ResultRevision, StoredResult};

const MAX_RESULTS_PER_QUERY: u32 = 10_000;

impl FromRow for ResultRevision {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { revision: row.get(0)?, digest: row.get(1)?, has_rows: row.get(2)? })
    }
}

impl FromRow for StoredResult {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { id: row.get(0)?, text: row.get(1)? })
    }
}

/// Returns the revision of a window's result, or `None` if the window has no result.
pub(crate) fn last_revision(db: &Reader, query: &str, end: Time) -> Result<Option<ResultRevision>> {
    db.first("SELECT revision, gist, has_rows FROM result WHERE query = ? AND stop = ?", params![query, end])
}

/// Stores a window's result in place of any earlier one, and deletes the query's oldest results beyond
/// the limit. `render` is given the new result's id, and returns its text.
pub(crate) fn add(
    tx: &Transaction<'_>,
    query: &str,
    end: Time,
    revision: &ResultRevision,
    render: impl FnOnce(i64) -> Result<String>,
) -> Result<StoredResult> {
    tx.run("DELETE FROM result WHERE query = ? AND stop = ?", params![query, end])?;
    let id = tx.insert(
        "INSERT INTO result (query, stop, revision, gist, has_rows, text) VALUES (?, ?, ?, ?, ?, '')",
        params![query, end, revision.revision, revision.digest, revision.has_rows],
    )?;
    let text = render(id)?;
    tx.run("UPDATE result SET text = ? WHERE id = ?", params![text, id])?;
    let delete_oldest = "DELETE FROM result WHERE query = ?1
        AND id <= (SELECT id FROM result WHERE query = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
    tx.run(delete_oldest, params![query, MAX_RESULTS_PER_QUERY])?;
    Ok(StoredResult { id, text })
}

/// Returns whether a window that ends after `end` has a result.
pub(crate) fn has_later(db: &Reader, query: &str, end: Time) -> Result<bool> {
    db.exists("SELECT 1 FROM result WHERE query = ? AND stop > ? LIMIT 1", params![query, end])
}

/// Returns up to `limit` of a query's results whose ids are above `id`, oldest first.
pub fn after(db: &Reader, query: &str, id: i64, limit: usize) -> Result<Vec<StoredResult>> {
    db.all(
        "SELECT id, text FROM result WHERE query = ? AND id > ? ORDER BY id LIMIT ?",
        params![query, id, limit],
    )
}

/// Returns the id of the newest result of any query.
pub(crate) fn newest_id(db: &Reader) -> Result<Option<i64>> {
    Ok(db.first::<Option<i64>>("SELECT max(id) FROM result", [])?.flatten())
}

/// Returns the id to give [`after`] so that it starts with the query's newest result, or 0 if it has none.
pub(crate) fn id_before_newest(db: &Reader, query: &str) -> Result<i64> {
    Ok(db.first("SELECT coalesce(max(id) - 1, 0) FROM result WHERE query = ?", [query])?.unwrap_or(0))
}

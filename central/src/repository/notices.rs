//! The latest notices of each source, which is one stream at one gateway.
//!
//! A notice is a gateway's note of a problem, such as a device's message that it had to reject. Notices are there
//! for an operator to read in the fleet's status, so only the latest are kept, and a repeat replaces the earlier one.

use anyhow::Result;
use weir_cdm::control::Notice;
use weir_cdm::time::Time;

use crate::database::{FromRow, Reader, Row, Transaction, params};
use crate::model::StoredNotice;

const MAX_NOTICES_PER_SOURCE: u32 = 100;

impl FromRow for StoredNotice {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let sample: Option<Vec<u8>> = row.get(3)?;
        Ok(Self {
            time: row.get(0)?,
            topic: row.get(1)?,
            cause: row.get(2)?,
            sample: sample.map(|bytes| String::from_utf8_lossy(&bytes).into()),
        })
    }
}

/// Stores a notice in place of any with the same topic and cause, and deletes the oldest beyond the limit.
pub(crate) fn add(tx: &Transaction<'_>, source: i64, notice: &Notice, now: Time) -> Result<()> {
    tx.run(
        "DELETE FROM notice WHERE source = ? AND topic = ? AND cause = ?",
        params![source, notice.topic, notice.cause],
    )?;
    tx.run(
        "INSERT INTO notice (source, time, topic, cause, sample) VALUES (?, ?, ?, ?, ?)",
        params![source, now, notice.topic, notice.cause, notice.sample.as_deref().map(str::as_bytes)],
    )?;
    let delete_oldest = "DELETE FROM notice WHERE source = ?1
        AND id <= (SELECT id FROM notice WHERE source = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
    tx.run(delete_oldest, params![source, MAX_NOTICES_PER_SOURCE])
}

/// Returns a source's notices, newest first.
pub(crate) fn of_source(db: &Reader, source: i64) -> Result<Vec<StoredNotice>> {
    db.all("SELECT time, topic, cause, sample FROM notice WHERE source = ? ORDER BY id DESC", [source])
}

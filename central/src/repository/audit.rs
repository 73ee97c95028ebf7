//! The audit log, which has each change that an admin has made or tried.

use anyhow::Result;

use crate::database::{Reader, Transaction, params};
use crate::model::AuditRecord;

/// Older records are deleted.
const MAX_RECORDS: i64 = 1_000_000;

/// Stores a record, and returns its id.
pub fn add(tx: &Transaction<'_>, record: &AuditRecord) -> Result<i64> {
    let id = tx.insert("INSERT INTO audit (content) VALUES (?)", params![serde_json::to_string(record)?])?;
    tx.run("DELETE FROM audit WHERE id <= ?", [id - MAX_RECORDS])?;
    Ok(id)
}

pub(crate) fn update(tx: &Transaction<'_>, id: i64, record: &AuditRecord) -> Result<()> {
    tx.run("UPDATE audit SET content = ? WHERE id = ?", params![serde_json::to_string(record)?, id])
}

/// Returns up to `limit` records whose ids are below `before`, newest first, each with its id.
pub(crate) fn latest(db: &Reader, before: i64, limit: u32) -> Result<Vec<(i64, AuditRecord)>> {
    let rows = db.all::<(i64, String)>(
        "SELECT id, content FROM audit WHERE id < ? ORDER BY id DESC LIMIT ?",
        params![before, limit],
    )?;
    rows.into_iter().map(|(id, content)| Ok((id, serde_json::from_str(&content)?))).collect()
}

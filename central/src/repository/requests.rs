//! Commands to devices and questions to gateways. A request is *open* while its gateway may still be asked about it.

use anyhow::Result;
use weir_cdm::control;

use crate::database::{FromRow, Params, Reader, Row, Transaction, params};
use crate::model::StoredRequest;

/// Older requests are deleted, unless they are open.
const MAX_REQUESTS: i64 = 100_000;

impl FromRow for StoredRequest {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { id: row.get(0)?, ..control::decode(&row.get::<Vec<u8>>(1)?)? })
    }
}

fn select(db: &Reader, condition: &str, values: impl Params) -> Result<Vec<StoredRequest>> {
    db.all(&format!("SELECT id, content FROM request WHERE {condition}"), values)
}

/// Stores a new request, and returns it with its id. `is_owed` says that its outcome is to be published.
pub(crate) fn add(tx: &Transaction<'_>, request: StoredRequest, is_owed: bool) -> Result<StoredRequest> {
    let id = tx.insert(
        "INSERT INTO request (gateway, key, is_open, is_owed, content) VALUES (?, ?, 1, ?, ?)",
        params![request.gateway, request.key, is_owed, control::encode(&request)],
    )?;
    tx.run("DELETE FROM request WHERE id <= ? AND is_open = 0", [id - MAX_REQUESTS])?;
    Ok(StoredRequest { id, ..request })
}

/// Stores a request's release and outcome. One with an outcome is no longer open.
pub(crate) fn update(tx: &Transaction<'_>, request: &StoredRequest) -> Result<()> {
    let values = params![request.outcome.is_none(), control::encode(request), request.id];
    tx.run("UPDATE request SET is_open = ?, content = ? WHERE id = ?", values)
}

pub(crate) fn find(db: &Reader, id: i64) -> Result<Option<StoredRequest>> {
    Ok(select(db, "id = ?", [id])?.pop())
}

pub(crate) fn find_by_key(db: &Reader, gateway: &str, key: &str) -> Result<Option<StoredRequest>> {
    Ok(select(db, "gateway = ? AND key = ?", [gateway, key])?.pop())
}

/// Returns a gateway's open requests, oldest first.
pub(crate) fn open(db: &Reader, gateway: &str) -> Result<Vec<StoredRequest>> {
    select(db, "gateway = ? AND is_open = 1 ORDER BY id", [gateway])
}

/// Returns the open requests of every gateway.
fn all_open(db: &Reader) -> Result<Vec<StoredRequest>> {
    select(db, "is_open = 1", [])
}

/// Returns the latest requests, newest first.
pub(crate) fn latest(db: &Reader, count: usize) -> Result<Vec<StoredRequest>> {
    select(db, "true ORDER BY id DESC LIMIT ?", [count])
}

/// Returns the requests whose outcome is yet to be published.
pub(crate) fn owed(db: &Reader) -> Result<Vec<StoredRequest>> {
    select(db, "is_owed = 1 ORDER BY id", [])
}

pub(crate) fn settle(tx: &Transaction<'_>, id: i64) -> Result<()> {
    tx.run("UPDATE request SET is_owed = 0 WHERE id = ?", [id])
}

/// Closes the open requests of a store that was filled from a backup. They may have been carried out since it was taken.
pub(super) fn close_after_restore(tx: &Transaction<'_>) -> Result<()> {
    for request in all_open(tx)? {
        update(tx, &StoredRequest { outcome: Some(control::site::Outcome::Unknown), ..request })?;
    }
    Ok(())
}

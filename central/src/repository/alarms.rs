//! The alarms that gateways have sent. Each is stored once, however often it is sent.
//!
//! An alarm's subject is its name, series and limit. The latest alarm on a subject is active if it
//! raises the alarm, and not if it clears it. An alarm is unpublished until central has passed it on.

use anyhow::Result;
use ring::digest::{SHA256, digest};
use weir_cdm::alarm::Alarm;
use weir_cdm::control;
use weir_cdm::time::Time;

use crate::database::{FromRow, Integers, Reader, Row, Transaction, params};
use crate::model::StoredAlarm;

/// Older alarms of a source are deleted, unless they are active or unpublished.
const MAX_ALARMS_PER_SOURCE: u32 = 1_000;

impl FromRow for StoredAlarm {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            gateway: row.get(1)?,
            stream: row.get(2)?,
            alarm: control::decode(&row.get::<Vec<u8>>(3)?)?,
            received: row.get(4)?,
        })
    }
}

fn select(db: &Reader, condition: &str) -> Result<Vec<StoredAlarm>> {
    let sql = format!(
        "SELECT alarm.id, gateway, stream, content, received
         FROM alarm JOIN source ON source.id = alarm.source WHERE length(content) > 0 AND {condition}"
    );
    db.all(&sql, [])
}

fn sha256(bytes: &[u8]) -> Vec<u8> {
    digest(&SHA256, bytes).as_ref().to_vec()
}

/// Stores an alarm unless it is stored already. It supersedes earlier alarms on its subject.
pub(crate) fn add(tx: &Transaction<'_>, source: i64, alarm: &Alarm, now: Time) -> Result<()> {
    let content = control::encode(alarm);
    let content_digest = sha256(&content);
    if tx.exists("SELECT id FROM alarm WHERE source = ? AND digest = ?", params![source, content_digest])? {
        return Ok(());
    }
    let subject = sha256(&control::encode(&(&alarm.name, &alarm.measure, &alarm.dimensions, alarm.limit)));
    tx.run(
        "UPDATE alarm SET active = 0 WHERE source = ? AND subject = ? AND active = 1",
        params![source, subject],
    )?;
    tx.run(
        "INSERT INTO alarm (source, digest, subject, content, received, active, published)
         VALUES (?, ?, ?, ?, ?, ?, 0)",
        params![source, content_digest, subject, content, now, alarm.raised],
    )?;
    let delete_oldest = "DELETE FROM alarm WHERE source = ?1 AND active = 0 AND published = 1
        AND id <= (SELECT id FROM alarm WHERE source = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
    tx.run(delete_oldest, params![source, MAX_ALARMS_PER_SOURCE])
}

/// Returns the active alarms, newest first.
pub fn raised(db: &Reader) -> Result<Vec<StoredAlarm>> {
    select(db, "active = 1 ORDER BY alarm.id DESC")
}

/// Returns the latest hundred alarms, active or not, newest first.
pub fn latest(db: &Reader) -> Result<Vec<StoredAlarm>> {
    select(db, "true ORDER BY alarm.id DESC LIMIT 100")
}

/// Returns a source's inactive alarms, and with `includes_active` the active ones too.
pub(super) fn of_source(db: &Reader, source: i64, includes_active: bool) -> Result<Vec<StoredAlarm>> {
    select(db, &format!("alarm.source = {source} AND (active = 0 OR {includes_active})"))
}

/// Empties alarms, so that they are neither listed nor published. Their digests stay, because an alarm that was sent again
/// would otherwise be stored as new, and supersede later ones on its subject.
pub(super) fn erase(tx: &Transaction<'_>, ids: &[i64]) -> Result<()> {
    let sql =
        format!("UPDATE alarm SET content = ?1, active = 0, published = 1 WHERE id {}", tx.in_list("?2"));
    tx.run(&sql, params![Vec::<u8>::new(), Integers(ids)])
}

pub fn has_unpublished(db: &Reader) -> Result<bool> {
    db.exists("SELECT id FROM alarm WHERE published = 0 LIMIT 1", [])
}

/// Returns the oldest unpublished alarms, 500 at most, and marks them as published.
pub(crate) fn take_unpublished(tx: &Transaction<'_>) -> Result<Vec<StoredAlarm>> {
    let alarms = select(tx, "published = 0 ORDER BY alarm.id LIMIT 500")?;
    for alarm in &alarms {
        tx.run("UPDATE alarm SET published = 1 WHERE id = ?", [alarm.id])?;
    }
    Ok(alarms)
}

/// Makes an alarm inactive, although its gateway has not cleared it.
pub(crate) fn retire(tx: &Transaction<'_>, id: i64) -> Result<()> {
    tx.run("UPDATE alarm SET active = 0 WHERE id = ?", [id])
}

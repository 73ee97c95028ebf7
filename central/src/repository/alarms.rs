//! The alarms that gateways have sent, and central's own. Each is stored once, however often it is sent.
//!
//! An alarm's subject is its name, series and limit. The latest alarm on a subject is active if it
//! raises the alarm, and not if it clears it. An alarm is unpublished until central has passed it on.

use anyhow::Result;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use weir_cdm::alarm::{Alarm, AlarmMessage, Details};
use weir_cdm::control;
use weir_cdm::time::Time;

use crate::database::{FromRow, Integers, Reader, Row, Transaction, params};
use crate::model::{Finding, StoredAlarm};

/// Older alarms of a source are deleted, unless they are active or unpublished.
const MAX_ALARMS_PER_SOURCE: u32 = 1_000;
/// The source of the alarms that central raises.
const OWN_SOURCE: i64 = 0;

/// The column `content`. The first release stored only the keys of an [`Alarm`].
#[derive(Serialize, Deserialize)]
struct Content {
    #[serde(flatten)]
    message: AlarmMessage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    finding: Option<Finding>,
}

impl FromRow for StoredAlarm {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let Content { message: AlarmMessage { alarm, details }, finding } =
            control::decode(&row.get::<Vec<u8>>(3)?)?;
        let (gateway, stream) = match &finding {
            Some(finding) => (finding.gateway.clone(), finding.stream.clone()),
            None => (row.get(1)?, row.get(2)?),
        };
        let key = key(row.get(5)?, &row.get::<Vec<u8>>(6)?);
        Ok(Self {
            id: row.get(0)?,
            key,
            gateway,
            stream,
            received: row.get(4)?,
            alarm,
            details: details.unwrap_or_default(),
            finding,
        })
    }
}

fn select(db: &Reader, condition: &str) -> Result<Vec<StoredAlarm>> {
    let sql = format!(
        "SELECT alarm.id, gateway, stream, content, received, alarm.source, subject
         FROM alarm LEFT JOIN source ON source.id = alarm.source WHERE length(content) > 0 AND {condition}"
    );
    db.all(&sql, [])
}

fn sha256(value: &impl Serialize) -> Vec<u8> {
    digest(&SHA256, &control::encode(value)).as_ref().to_vec()
}

fn subject(alarm: &Alarm) -> Vec<u8> {
    sha256(&(&alarm.name, &alarm.measure, &alarm.dimensions, alarm.limit))
}

fn own_subject(alarm: &Alarm, gateway: &str, stream: &str) -> Vec<u8> {
    sha256(&(subject(alarm), gateway, stream))
}

fn key(source: i64, subject: &[u8]) -> String {
    format!("{source}-{}", hex::encode(&subject[..subject.len().min(12)]))
}

/// Returns the [`StoredAlarm::key`] that one of central's own alarms has.
pub(crate) fn own_key(alarm: &Alarm, gateway: &str, stream: &str) -> String {
    key(OWN_SOURCE, &own_subject(alarm, gateway, stream))
}

/// Returns when central last raised or cleared an alarm on the subject of this one.
pub(crate) fn last_own_change(
    db: &Reader,
    alarm: &Alarm,
    gateway: &str,
    stream: &str,
) -> Result<Option<Time>> {
    let sql = "SELECT received FROM alarm WHERE source = ? AND subject = ? ORDER BY id DESC LIMIT 1";
    db.first(sql, params![OWN_SOURCE, own_subject(alarm, gateway, stream)])
}

/// Stores a gateway's alarm unless it is stored already. It supersedes earlier alarms on its subject.
pub(crate) fn add(
    tx: &Transaction<'_>,
    source: i64,
    alarm: &Alarm,
    details: Details,
    now: Time,
) -> Result<()> {
    let content =
        Content { message: AlarmMessage { alarm: alarm.clone(), details: Some(details) }, finding: None };
    insert(tx, source, &sha256(alarm), &subject(alarm), &content, now)
}

/// The same for one of central's own.
pub(crate) fn add_own(tx: &Transaction<'_>, alarm: &Alarm, finding: &Finding) -> Result<()> {
    let content = Content { message: alarm.clone().into(), finding: Some(finding.clone()) };
    let subject = own_subject(alarm, &finding.gateway, &finding.stream);
    insert(tx, OWN_SOURCE, &sha256(&content), &subject, &content, alarm.time)
}

fn insert(
    tx: &Transaction<'_>,
    source: i64,
    digest: &[u8],
    subject: &[u8],
    content: &Content,
    now: Time,
) -> Result<()> {
    if tx.exists("SELECT id FROM alarm WHERE source = ? AND digest = ?", params![source, digest])? {
        return Ok(());
    }
    tx.run(
        "UPDATE alarm SET active = 0 WHERE source = ? AND subject = ? AND active = 1",
        params![source, subject],
    )?;
    tx.run(
        "INSERT INTO alarm (source, digest, subject, content, received, active, published)
         VALUES (?, ?, ?, ?, ?, ?, 0)",
        params![source, digest, subject, control::encode(content), now, content.message.alarm.raised],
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

/// Makes every alarm that a gateway has raised inactive.
pub(crate) fn retire_of_gateway(tx: &Transaction<'_>, gateway: &str) -> Result<()> {
    tx.run("UPDATE alarm SET active = 0 WHERE active = 1 AND source IN (SELECT id FROM source WHERE gateway = ?)", [gateway])
}

//! Who has been told of each raised alarm. An incident has the key of its alarm's subject.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::database::{Reader, Transaction, params};
use crate::model::Incident;

fn select(db: &Reader, condition: &str) -> Result<BTreeMap<String, Incident>> {
    let rows =
        db.all::<(String, String)>(&format!("SELECT key, content FROM incident WHERE {condition}"), [])?;
    rows.into_iter().map(|(key, content)| Ok((key, serde_json::from_str(&content)?))).collect()
}

/// Returns every incident, by key.
pub(crate) fn all(db: &Reader) -> Result<BTreeMap<String, Incident>> {
    select(db, "true")
}

/// Returns the incidents whose alarms have ended without a message, as when a rule is dropped. While any alarm waits to
/// be published, that may be the message, so there are none.
pub(crate) fn abandoned(db: &Reader) -> Result<BTreeMap<String, Incident>> {
    select(
        db,
        "NOT EXISTS (SELECT 1 FROM alarm WHERE alarm.id = incident.alarm AND active = 1)
         AND NOT EXISTS (SELECT 1 FROM alarm WHERE published = 0)",
    )
}

pub(crate) fn find(db: &Reader, key: &str) -> Result<Option<Incident>> {
    let content = db.first::<String>("SELECT content FROM incident WHERE key = ?", [key])?;
    Ok(content.map(|content| serde_json::from_str(&content)).transpose()?)
}

/// Stores the incident of the raised alarm with the id `alarm`.
pub(crate) fn set(tx: &Transaction<'_>, key: &str, alarm: i64, incident: &Incident) -> Result<()> {
    let sql =
        "INSERT INTO incident VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET alarm = ?2, content = ?3";
    tx.run(sql, params![key, alarm, serde_json::to_string(incident)?])
}

pub(crate) fn remove(tx: &Transaction<'_>, key: &str) -> Result<()> {
    tx.run("DELETE FROM incident WHERE key = ?", [key])
}

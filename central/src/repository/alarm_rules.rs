//! The alarm rules that admins have added, and the mutes.

use anyhow::Result;
use weir_cdm::time::Time;

use crate::database::{FromRow, Reader, Row, Transaction, params};
use crate::model::{Mute, NamedRule};

impl FromRow for NamedRule {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            name: row.get(0)?,
            is_of_query: row.get(1)?,
            rule: serde_json::from_str(&row.get::<String>(2)?)?,
        })
    }
}

impl FromRow for Mute {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { alarm: row.get(0)?, target: row.get(1)?, until: row.get(2)? })
    }
}

/// Returns every rule, sorted by name.
pub(crate) fn all(db: &Reader) -> Result<Vec<NamedRule>> {
    db.all("SELECT name, is_of_query, content FROM alarm_rule ORDER BY name", [])
}

/// Stores a rule in place of any with its name.
pub(crate) fn add(tx: &Transaction<'_>, NamedRule { name, is_of_query, rule }: &NamedRule) -> Result<()> {
    let sql = "INSERT INTO alarm_rule VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET is_of_query = ?2, content = ?3";
    tx.run(sql, params![name, is_of_query, serde_json::to_string(rule)?])
}

/// Deletes a query's rule or another, and returns whether there was one.
pub(crate) fn remove(tx: &Transaction<'_>, name: &str, is_of_query: bool) -> Result<bool> {
    Ok(tx.run_counted(
        "DELETE FROM alarm_rule WHERE name = ? AND is_of_query = ?",
        params![name, is_of_query],
    )? > 0)
}

/// Returns the mutes that are in force at `now`.
pub(crate) fn mutes(db: &Reader, now: Time) -> Result<Vec<Mute>> {
    db.all("SELECT alarm, target, stop FROM mute WHERE stop > ? ORDER BY alarm, target", [now])
}

/// Stores a mute in place of any with its alarm and target, and deletes those that have ended.
pub(crate) fn set_mute(tx: &Transaction<'_>, Mute { alarm, target, until }: &Mute, now: Time) -> Result<()> {
    let sql = "INSERT INTO mute VALUES (?1, ?2, ?3) ON CONFLICT (alarm, target) DO UPDATE SET stop = ?3";
    tx.run(sql, params![alarm, target, until])?;
    tx.run("DELETE FROM mute WHERE stop <= ?", [now])
}

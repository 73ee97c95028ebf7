//! Gateways' profiles, the assignments, and the plan that those last came to for each gateway.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use weir_cdm::control;

use crate::database::{FromRow, Reader, Row, Transaction, params};
use crate::model::{Assignment, AssignmentKind, Profile, SitePlan};

impl FromRow for Assignment {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let word: String = row.get(1)?;
        let kind = AssignmentKind::ALL.into_iter().find(|kind| kind.as_str() == word);
        Ok(Self {
            id: row.get(0)?,
            kind: kind.with_context(|| format!("the store is damaged: an assignment's kind is {word:?}"))?,
            name: row.get(2)?,
            target: row.get(3)?,
            content: row.get(4)?,
        })
    }
}

/// Returns the profiles by gateway. A gateway without one has the default.
pub(crate) fn profiles(db: &Reader) -> Result<BTreeMap<String, Profile>> {
    let rows = db.all::<(String, String)>(
        &format!("SELECT gateway, content FROM {}", db.table_or_empty("profile")),
        [],
    )?;
    rows.into_iter().map(|(gateway, content)| Ok((gateway, serde_json::from_str(&content)?))).collect()
}

pub(crate) fn profile(db: &Reader, gateway: &str) -> Result<Profile> {
    let sql = format!("SELECT content FROM {} WHERE gateway = ?", db.table_or_empty("profile"));
    Ok(db
        .first::<String>(&sql, [gateway])?
        .map(|content| serde_json::from_str(&content))
        .transpose()?
        .unwrap_or_default())
}

pub(crate) fn set_profile(tx: &Transaction<'_>, gateway: &str, profile: &Profile) -> Result<()> {
    let sql = "INSERT INTO profile VALUES (?1, ?2) ON CONFLICT (gateway) DO UPDATE SET content = ?2";
    tx.run(sql, params![gateway, serde_json::to_string(profile)?])
}

/// Returns every assignment, oldest first.
pub(crate) fn assignments(db: &Reader) -> Result<Vec<Assignment>> {
    db.all("SELECT id, kind, name, target, content FROM assignment ORDER BY id", [])
}

/// Stores an assignment in place of any of the same kind, name and target. A `content` of `None` only removes that.
pub(crate) fn set_assignment(
    tx: &Transaction<'_>,
    kind: AssignmentKind,
    name: &str,
    target: &str,
    content: Option<&str>,
) -> Result<()> {
    tx.run(
        "DELETE FROM assignment WHERE kind = ? AND name = ? AND target = ?",
        [kind.as_str(), name, target],
    )?;
    let Some(content) = content else { return Ok(()) };
    let sql = "INSERT INTO assignment (kind, name, target, content) VALUES (?, ?, ?, ?)";
    tx.run(sql, params![kind.as_str(), name, target, content])
}

pub(crate) fn plan(db: &Reader, gateway: &str) -> Result<SitePlan> {
    let sql = format!("SELECT content FROM {} WHERE gateway = ?", db.table_or_empty("site_plan"));
    Ok(db
        .first::<Vec<u8>>(&sql, [gateway])?
        .map(|content| control::decode(&content))
        .transpose()?
        .unwrap_or_default())
}

pub(crate) fn set_plan(tx: &Transaction<'_>, gateway: &str, plan: &SitePlan) -> Result<()> {
    let sql = "INSERT INTO site_plan VALUES (?1, ?2) ON CONFLICT (gateway) DO UPDATE SET content = ?2";
    tx.run(sql, params![gateway, control::encode(plan)])
}

//! What the controller works from and what it has decided: budgets, requests for a round, its state
//! for each gateway, and its log of decisions and conflicts.
//!
//! The controller steers gateways so that they keep to their byte budgets. It runs in rounds.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use weir_cdm::control;
use weir_cdm::time::Time;
use weir_cdm::units::Budget;

use crate::database::{Reader, Transaction, params};
use crate::model::controller::{ControllerState, Pool, StoredConflict, StoredDecision};

/// The key of the pool, the budget that gateways share, in the table `budget`. No gateway has this id.
const POOL_KEY: &str = "";
const MAX_DECISIONS_PER_GATEWAY: u32 = 200;

/// Asks for a round ahead of the controller's schedule. A request is a new row, so concurrent writers
/// never wait for each other.
pub(crate) fn request_round(tx: &Transaction<'_>) -> Result<()> {
    tx.run("INSERT INTO nudge VALUES (1)", [])
}

pub fn is_round_requested(db: &Reader) -> Result<bool> {
    db.exists("SELECT mark FROM nudge LIMIT 1", [])
}

pub(crate) fn count_round_requests(db: &Reader) -> Result<u64> {
    Ok(db.first("SELECT count(*) FROM nudge", [])?.unwrap_or(0))
}

/// Deletes the requests that a round has served. `seen` is how many there were when the round read its
/// input. If more have been made since, one request is left, so that another round follows.
pub(crate) fn settle_round_requests(tx: &Transaction<'_>, seen: u64) -> Result<()> {
    let deleted = tx.run_counted("DELETE FROM nudge", [])? as u64;
    if deleted > seen {
        request_round(tx)?;
    }
    Ok(())
}

/// Sets a gateway's budget, or the pool's if `gateway` is `None`, and requests a round. `None` for
/// `budget` removes it.
pub(crate) fn set_budget(
    tx: &Transaction<'_>,
    gateway: Option<&str>,
    budget: Option<Budget>,
    now: Time,
) -> Result<()> {
    // A pool that only changes its size goes on counting from the time that it was first set.
    let since = match (pool(tx)?, budget) {
        (Some(pool), Some(budget)) if budget.renewal == pool.budget.renewal => pool.since,
        _ => now,
    };
    let key = gateway.unwrap_or(POOL_KEY);
    tx.run("DELETE FROM budget WHERE gateway = ?", [key])?;
    if let Some(budget) = budget {
        tx.run("INSERT INTO budget VALUES (?, ?, ?)", params![key, budget.to_string(), since])?;
    }
    request_round(tx)
}

fn parse_budget(text: &str) -> Result<Budget> {
    text.parse().map_err(|error: String| anyhow!(error))
}

/// Returns the budget that gateways share, if one is set.
pub(crate) fn pool(db: &Reader) -> Result<Option<Pool>> {
    let sql = "SELECT budget, since FROM budget WHERE gateway = ?";
    let Some((text, since)) = db.first::<(String, Time)>(sql, [POOL_KEY])? else { return Ok(None) };
    Ok(Some(Pool { budget: parse_budget(&text)?, since }))
}

/// Returns the budgets that were set at central for single gateways, by gateway.
pub(crate) fn gateway_budgets(db: &Reader) -> Result<BTreeMap<String, Budget>> {
    let rows =
        db.all::<(String, String)>("SELECT gateway, budget FROM budget WHERE gateway != ?", [POOL_KEY])?;
    rows.into_iter().map(|(gateway, text)| Ok((gateway, parse_budget(&text)?))).collect()
}

/// Returns the controller's state for each gateway that has one.
pub(crate) fn states(db: &Reader) -> Result<BTreeMap<String, ControllerState>> {
    let rows = db.all::<(String, Vec<u8>)>("SELECT gateway, record FROM steering", [])?;
    rows.into_iter().map(|(gateway, bytes)| Ok((gateway, control::decode(&bytes)?))).collect()
}

/// Returns the controller's state for a gateway, or the default if it has none yet.
pub(crate) fn state(db: &Reader, gateway: &str) -> Result<ControllerState> {
    match db.first::<Vec<u8>>("SELECT record FROM steering WHERE gateway = ?", [gateway])? {
        Some(bytes) => Ok(control::decode(&bytes)?),
        None => Ok(ControllerState::default()),
    }
}

pub(crate) fn set_state(tx: &Transaction<'_>, gateway: &str, state: &ControllerState) -> Result<()> {
    let sql =
        "INSERT INTO steering VALUES (?, ?) ON CONFLICT (gateway) DO UPDATE SET record = excluded.record";
    tx.run(sql, params![gateway, control::encode(state)])
}

/// Logs a decision, and deletes the gateway's oldest beyond the limit.
pub(crate) fn add_decision(tx: &Transaction<'_>, decision: &StoredDecision) -> Result<()> {
    tx.run(
        "INSERT INTO decision (gateway, content) VALUES (?, ?)",
        params![decision.gateway, serde_json::to_string(decision)?],
    )?;
    let delete_oldest = "DELETE FROM decision WHERE gateway = ?1
        AND id <= (SELECT id FROM decision WHERE gateway = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
    tx.run(delete_oldest, params![decision.gateway, MAX_DECISIONS_PER_GATEWAY])
}

/// Returns the latest decisions, newest first. `None` selects every gateway.
pub fn decisions(db: &Reader, gateway: Option<&str>) -> Result<Vec<StoredDecision>> {
    let sql = "SELECT content FROM decision WHERE ?1 IS NULL OR gateway = ?1 ORDER BY id DESC LIMIT ?2";
    let rows = db.all::<String>(sql, params![gateway, MAX_DECISIONS_PER_GATEWAY])?;
    rows.iter().map(|json| Ok(serde_json::from_str(json)?)).collect()
}

/// Returns the demands that the controller's last round could not all meet.
pub fn conflicts(db: &Reader) -> Result<Vec<StoredConflict>> {
    let rows = db.all::<String>("SELECT content FROM clash ORDER BY place", [])?;
    rows.iter().map(|json| Ok(serde_json::from_str(json)?)).collect()
}

/// Replaces the stored conflicts.
pub(crate) fn set_conflicts(tx: &Transaction<'_>, conflicts: &[StoredConflict]) -> Result<()> {
    tx.run("DELETE FROM clash", [])?;
    for (place, conflict) in conflicts.iter().enumerate() {
        tx.run("INSERT INTO clash VALUES (?, ?)", params![place, serde_json::to_string(conflict)?])?;
    }
    Ok(())
}

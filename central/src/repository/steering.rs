//! What the controller goes by, and what it has decided.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use weir_cdm::control;
use weir_cdm::time::Time;
use weir_cdm::units::Budget;

use super::Tables;
use super::sql::params;
use crate::api::{Conflict, Decision};
use crate::controller::{Pool, Record};

/// No gateway has this id.
const POOL: &str = "";
/// For each gateway.
const DECISIONS_KEPT: u32 = 200;

impl Tables {
    /// Asks for a round of the controller without waiting for its turn. Rows are only added, so writers never clash.
    pub fn nudge(&self) -> Result<()> {
        self.run("INSERT INTO nudge VALUES (1)", []).map(drop)
    }

    pub fn is_nudged(&self) -> Result<bool> {
        Ok(self.first::<(i64,)>("SELECT mark FROM nudge LIMIT 1", [])?.is_some())
    }

    pub fn clear_nudges(&self) -> Result<()> {
        self.run("DELETE FROM nudge", []).map(drop)
    }

    /// Without a gateway it is the pool.
    pub fn set_budget(&self, gateway: Option<&str>, budget: Option<Budget>, now: Time) -> Result<()> {
        let renews_alike = |pool: &Pool| budget.is_some_and(|budget| budget.renewal == pool.budget.renewal);
        let since = self.pool()?.filter(renews_alike).map_or(now, |pool| pool.since);
        let gateway = gateway.unwrap_or(POOL);
        self.run("DELETE FROM budget WHERE gateway = ?", [gateway])?;
        if let Some(budget) = budget {
            self.run("INSERT INTO budget VALUES (?, ?, ?)", params![gateway, budget.to_string(), since])?;
        }
        self.nudge()
    }

    fn budgets(&self, condition: &str) -> Result<Vec<(String, Pool)>> {
        let rows = self.all::<(_, String, _)>(
            &format!("SELECT gateway, budget, since FROM budget WHERE {condition}"),
            [POOL],
        )?;
        let parsed = |(gateway, text, since): (_, String, _)| {
            Ok((gateway, Pool { budget: text.parse().map_err(|error: String| anyhow!(error))?, since }))
        };
        rows.into_iter().map(parsed).collect()
    }

    pub fn pool(&self) -> Result<Option<Pool>> {
        Ok(self.budgets("gateway = ?")?.pop().map(|(_, pool)| pool))
    }

    pub fn gateway_budgets(&self) -> Result<BTreeMap<String, Budget>> {
        Ok(self.budgets("gateway != ?")?.into_iter().map(|(gateway, set)| (gateway, set.budget)).collect())
    }

    pub fn set_pinned(&self, source: i64, pinned: bool) -> Result<()> {
        self.run("UPDATE source SET pinned = ? WHERE id = ?", params![pinned, source])?;
        self.nudge()
    }

    pub fn records(&self) -> Result<BTreeMap<String, Record>> {
        let rows = self.all::<(String, Vec<u8>)>("SELECT gateway, record FROM steering", [])?;
        rows.into_iter().map(|(gateway, bytes)| Ok((gateway, control::decode(&bytes)?))).collect()
    }

    pub fn record(&self, gateway: &str) -> Result<Record> {
        let row = self.first::<(Vec<u8>,)>("SELECT record FROM steering WHERE gateway = ?", [gateway])?;
        Ok(row.map(|(bytes,)| control::decode(&bytes)).transpose()?.unwrap_or_default())
    }

    pub fn set_record(&self, gateway: &str, record: &Record) -> Result<()> {
        let sql =
            "INSERT INTO steering VALUES (?, ?) ON CONFLICT (gateway) DO UPDATE SET record = excluded.record";
        self.run(sql, params![gateway, control::encode(record)]).map(drop)
    }

    pub fn add_decision(&self, decision: &Decision) -> Result<()> {
        self.run(
            "INSERT INTO decision (gateway, content) VALUES (?, ?)",
            params![decision.gateway, serde_json::to_string(decision)?],
        )?;
        let old = "DELETE FROM decision WHERE gateway = ?1
                   AND id <= (SELECT id FROM decision WHERE gateway = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
        self.run(old, params![decision.gateway, DECISIONS_KEPT]).map(drop)
    }

    /// The latest, newest first, for one gateway or for all.
    pub fn decisions(&self, gateway: Option<&str>) -> Result<Vec<Decision>> {
        let sql = "SELECT content FROM decision WHERE ?1 IS NULL OR gateway = ?1 ORDER BY id DESC LIMIT ?2";
        let rows = self.all::<(String,)>(sql, params![gateway, DECISIONS_KEPT])?;
        rows.into_iter().map(|(text,)| Ok(serde_json::from_str(&text)?)).collect()
    }

    pub fn conflicts(&self) -> Result<Vec<Conflict>> {
        let rows = self.all::<(String,)>("SELECT content FROM clash ORDER BY place", [])?;
        rows.into_iter().map(|(text,)| Ok(serde_json::from_str(&text)?)).collect()
    }

    pub fn set_conflicts(&self, conflicts: &[Conflict]) -> Result<()> {
        self.run("DELETE FROM clash", [])?;
        for (place, conflict) in conflicts.iter().enumerate() {
            self.run("INSERT INTO clash VALUES (?, ?)", params![place, serde_json::to_string(conflict)?])?;
        }
        Ok(())
    }
}

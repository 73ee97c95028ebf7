//! Webhooks, and for each the queue of calls that deliver alarms and results to it.
//!
//! A webhook is a named URL, and a *call* is one HTTP POST to it. The column `result` numbers the calls that wait.
//! A call stays in the store until it succeeds or is given up, so it survives a restart.

use anyhow::Result;
use weir_cdm::time::Time;

use crate::database::{FromRow, Reader, Row, Transaction, params};
use crate::model::{WebhookCall, WebhookRow, WebhookSettings};

/// Beyond this, a webhook's oldest calls are given up. It is over a day of results at one a second.
const MAX_WAITING_CALLS: u32 = 100_000;

fn read_settings(content: Option<String>) -> Result<WebhookSettings> {
    Ok(content.map(|content| serde_json::from_str(&content)).transpose()?.unwrap_or_default())
}

impl FromRow for WebhookRow {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            name: row.get(0)?,
            waiting: row.get(1)?,
            error: row.get(2)?,
            format: read_settings(row.get(3)?)?.format,
        })
    }
}

impl FromRow for WebhookCall {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            number: row.get(0)?,
            webhook: row.get(1)?,
            url: row.get(2)?,
            key: row.get(3)?,
            body: row.get(4)?,
            attempts: row.get(5)?,
            not_before: row.get(6)?,
            settings: read_settings(row.get(7)?)?,
        })
    }
}

/// Returns every webhook, sorted by name.
pub fn all(db: &Reader) -> Result<Vec<WebhookRow>> {
    let sql = format!(
        "SELECT name, (SELECT count(*) FROM call WHERE call.webhook = name), error, content
         FROM webhook LEFT JOIN {} ON webhook_settings.webhook = name ORDER BY name",
        db.table_or_empty("webhook_settings")
    );
    db.all(&sql, [])
}

/// Returns a webhook's URL and settings.
pub(crate) fn find(db: &Reader, name: &str) -> Result<Option<(String, WebhookSettings)>> {
    let sql = "SELECT url, content FROM webhook LEFT JOIN webhook_settings ON webhook_settings.webhook = name WHERE name = ?";
    db.first::<(String, Option<String>)>(sql, [name])?
        .map(|(url, content)| Ok((url, read_settings(content)?)))
        .transpose()
}

pub(crate) fn set_settings(tx: &Transaction<'_>, name: &str, settings: &WebhookSettings) -> Result<()> {
    let sql = "INSERT INTO webhook_settings VALUES (?1, ?2) ON CONFLICT (webhook) DO UPDATE SET content = ?2";
    tx.run(sql, params![name, serde_json::to_string(settings)?])?;
    // The new settings may be what mends the calls that have failed.
    tx.run("UPDATE call SET not_before = 0 WHERE webhook = ? AND not_before > 0", [name])
}

/// Stores a webhook. One that exists gets the new URL, and keeps its waiting calls.
pub fn add(tx: &Transaction<'_>, name: &str, url: &str) -> Result<()> {
    let sql =
        "INSERT INTO webhook VALUES (?1, ?2, NULL) ON CONFLICT (name) DO UPDATE SET url = ?2, error = NULL";
    tx.run(sql, [name, url])
}

/// Deletes a webhook and its waiting calls, and returns whether there was one of that name.
pub(crate) fn remove(tx: &Transaction<'_>, name: &str) -> Result<bool> {
    tx.run("DELETE FROM call WHERE webhook = ?", [name])?;
    tx.run("DELETE FROM webhook_settings WHERE webhook = ?", [name])?;
    Ok(tx.run_counted("DELETE FROM webhook WHERE name = ?", [name])? > 0)
}

/// Queues a call after all others. `key` is its idempotency key.
pub(crate) fn add_call(tx: &Transaction<'_>, webhook: &str, key: &str, body: &str) -> Result<()> {
    let number: i64 = tx.first("SELECT coalesce(max(result), 0) + 1 FROM call", [])?.unwrap_or(1);
    tx.run("INSERT INTO call VALUES (?, ?, ?, ?, 0, 0)", params![number, webhook, key, body])?;
    let delete_oldest = "DELETE FROM call WHERE webhook = ?1
        AND result <= (SELECT result FROM call WHERE webhook = ?1 ORDER BY result DESC LIMIT 1 OFFSET ?2)";
    if tx.run_counted(delete_oldest, params![webhook, MAX_WAITING_CALLS])? > 0 {
        tracing::warn!("webhook {webhook} has {MAX_WAITING_CALLS} calls waiting, so the oldest is given up");
    }
    Ok(())
}

/// Returns each webhook's oldest call, if it is due. Calls are made in order, so later ones wait for it.
pub(crate) fn due_calls(db: &Reader, now: Time) -> Result<Vec<WebhookCall>> {
    let sql = "SELECT result, name, url, key, body, attempts, not_before, content
               FROM webhook JOIN call ON result = (SELECT min(result) FROM call WHERE call.webhook = name)
               LEFT JOIN webhook_settings ON webhook_settings.webhook = name
               WHERE not_before <= ?";
    db.all(sql, [now])
}

/// Records the outcome of an attempt. The call is tried again at `retry`, or deleted if that is `None`.
pub(crate) fn settle_call(
    tx: &Transaction<'_>,
    call: &WebhookCall,
    error: Option<&str>,
    retry: Option<Time>,
) -> Result<()> {
    tx.run("UPDATE webhook SET error = ? WHERE name = ?", params![error, call.webhook])?;
    match retry {
        Some(time) => tx.run(
            "UPDATE call SET attempts = attempts + 1, not_before = ? WHERE result = ? AND key = ?",
            params![time, call.number, call.key],
        ),
        None => tx.run("DELETE FROM call WHERE result = ? AND key = ?", params![call.number, call.key]),
    }
}

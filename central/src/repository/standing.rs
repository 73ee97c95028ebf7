//! Continuous queries: their definitions, the windows that are due, results and webhook calls.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::time::Time;

use super::Tables;
use super::sql::params;
use crate::api::ContinuousQuery;
use crate::controller::sharpening::Sharpening;
use crate::window_sizes::Sizes;

const RESULTS_KEPT: u32 = 10_000;
/// More than a day of results at one a second. Past this, a webhook's oldest calls are given up.
const MAX_WAITING_CALLS: u32 = 100_000;
/// The `writer` of a change that is kept for one query. Its `stream` is then `/` and the query's name.
const DEFERRED: i64 = -1;
/// A window that has been answered, and waits only to become complete.
const DORMANT: Time = Time::MAX;
const REPLACING_DUE: &str =
    "ON CONFLICT (query, stop) DO UPDATE SET not_before = excluded.not_before, failed = excluded.failed";

#[derive(Clone, Debug)]
pub struct Standing {
    pub name: String,
    pub definition: ContinuousQuery,
    /// The end of the first window that has not yet come due.
    pub next_end: Time,
    /// Why its last window could not be answered.
    pub error: Option<String>,
    pub sizes: Sizes,
    pub(crate) sharpening: Sharpening,
}

/// A webhook call that has not succeeded yet.
#[derive(Clone, Debug)]
pub struct Call {
    pub result: i64,
    pub webhook: String,
    pub url: String,
    pub key: String,
    pub body: String,
    pub attempts: u32,
}

impl Tables {
    pub fn standing(&self) -> Result<Vec<Standing>> {
        let rows = self.all::<(_, String, _, _, Option<String>, String)>(
            "SELECT name, definition, next_end, error, sizes, sharpening FROM continuous ORDER BY name",
            [],
        )?;
        rows.into_iter()
            .map(|(name, definition, next_end, error, sizes, sharpening)| {
                let sizes = sizes.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default();
                let (definition, sharpening) =
                    (serde_json::from_str(&definition)?, serde_json::from_str(&sharpening)?);
                Ok(Standing { name, definition, next_end, error, sizes, sharpening })
            })
            .collect()
    }

    pub fn add_standing(&self, name: &str, definition: &ContinuousQuery, next_end: Time) -> Result<()> {
        self.remove_standing(name)?;
        self.run(
            "INSERT INTO continuous (name, definition, next_end, sharpening) VALUES (?, ?, ?, '{}')",
            params![name, serde_json::to_string(definition)?, next_end],
        )
        .map(drop)
    }

    /// Says whether there was such a query. Calls that it has caused are still made.
    pub fn remove_standing(&self, name: &str) -> Result<bool> {
        self.nudge()?;
        self.take_deferred_changes(name)?;
        self.run("DELETE FROM due WHERE query = ?", [name])?;
        self.run("DELETE FROM result WHERE query = ?", [name])?;
        Ok(self.run("DELETE FROM continuous WHERE name = ?", [name])? > 0)
    }

    pub fn set_next_end(&self, name: &str, next_end: Time) -> Result<()> {
        self.run("UPDATE continuous SET next_end = ? WHERE name = ?", params![next_end, name]).map(drop)
    }

    pub fn set_sizes(&self, name: &str, sizes: &Sizes) -> Result<()> {
        self.run(
            "UPDATE continuous SET sizes = ? WHERE name = ?",
            params![serde_json::to_string(sizes)?, name],
        )
        .map(drop)
    }

    pub(crate) fn set_sharpening(&self, name: &str, sharpening: Sharpening) -> Result<()> {
        let text = serde_json::to_string(&sharpening)?;
        self.run("UPDATE continuous SET sharpening = ? WHERE name = ?", params![text, name])?;
        self.nudge()
    }

    pub fn set_standing_error(&self, name: &str, error: Option<&str>) -> Result<()> {
        self.run(
            "UPDATE continuous SET error = ?1 WHERE name = ?2 AND error IS DISTINCT FROM ?1",
            params![error, name],
        )
        .map(drop)
    }

    /// Notes for continuous queries that readings have changed, or with an empty range that only
    /// what is outstanding has.
    pub fn note_change(&self, stream: &str, times: Range<Time>) -> Result<()> {
        // Were a row shared with a transaction that has committed, it could be taken before this one does.
        let writer = if self.is_shared() { "txid_current()" } else { "0" };
        let sql = format!(
            "INSERT INTO change SELECT ?, ?, ?, {writer} WHERE EXISTS (SELECT 1 FROM continuous) ON CONFLICT DO NOTHING"
        );
        self.run(&sql, params![stream, times.start, times.end]).map(drop)
    }

    pub fn take_changes(&self) -> Result<Vec<(String, Range<Time>)>> {
        let sql = "DELETE FROM change WHERE writer != ? RETURNING stream, start, stop";
        let mut rows = self.all::<(_, Time, Time)>(sql, [DEFERRED])?;
        rows.sort();
        rows.dedup();
        Ok(rows.into_iter().map(|(stream, start, end)| (stream, start..end)).collect())
    }

    /// Keeps a change for a query that cannot deal with it now.
    pub fn defer_change(&self, name: &str, times: &Range<Time>) -> Result<()> {
        let values = params![format!("/{name}"), times.start, times.end, DEFERRED];
        self.run("INSERT INTO change VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", values).map(drop)
    }

    pub fn queries_with_deferred_changes(&self) -> Result<HashSet<String>> {
        let names = self.all("SELECT DISTINCT substr(stream, 2) FROM change WHERE writer = ?", [DEFERRED])?;
        Ok(names.into_iter().map(|(name,)| name).collect())
    }

    pub fn take_deferred_changes(&self, name: &str) -> Result<Vec<Range<Time>>> {
        let sql = "DELETE FROM change WHERE stream = ? AND writer = ? RETURNING start, stop";
        let rows = self.all::<(Time, Time)>(sql, params![format!("/{name}"), DEFERRED])?;
        Ok(rows.into_iter().map(|(start, end)| start..end).collect())
    }

    /// Has a window looked at from this time on or, with none given, only when it is woken.
    pub fn set_due(&self, name: &str, end: Time, from: Option<Time>) -> Result<()> {
        self.run(
            &format!("INSERT INTO due VALUES (?, ?, ?, 0) {REPLACING_DUE}"),
            params![name, end, from.unwrap_or(DORMANT)],
        )
        .map(drop)
    }

    /// Has a window that could not be answered tried again, without its holding up later ones.
    pub fn set_failed(&self, name: &str, end: Time, retry: Time) -> Result<()> {
        self.run(&format!("INSERT INTO due VALUES (?, ?, ?, 1) {REPLACING_DUE}"), params![name, end, retry])
            .map(drop)
    }

    pub fn set_answered_due(&self, name: &str, ending_after: Time) -> Result<()> {
        self.run(
            &format!("INSERT INTO due SELECT query, stop, 0, 0 FROM result WHERE query = ? AND stop > ? {REPLACING_DUE}"),
            params![name, ending_after],
        )
        .map(drop)
    }

    /// Windows become complete in their order, so only the oldest that waits is worth a look.
    pub fn wake_oldest(&self, name: &str) -> Result<()> {
        self.run("UPDATE due SET not_before = 0 WHERE query = ?1 AND stop = (SELECT min(stop) FROM due WHERE query = ?1 AND failed = 0) AND not_before > 0", [name]).map(drop)
    }

    pub fn clear_due(&self, name: &str, end: Time) -> Result<()> {
        self.run("DELETE FROM due WHERE query = ? AND stop = ?", params![name, end]).map(drop)
    }

    pub fn due(&self, name: &str, now: Time, most: usize) -> Result<Vec<Time>> {
        let ends = self.all(
            "SELECT stop FROM due WHERE query = ? AND not_before <= ? ORDER BY stop LIMIT ?",
            params![name, now, most],
        )?;
        Ok(ends.into_iter().map(|(end,)| end).collect())
    }

    /// The window's latest result: its revision, the gist that revisions differ in, and whether it had rows.
    pub fn last_result(&self, name: &str, end: Time) -> Result<Option<(u32, Vec<u8>, bool)>> {
        self.first(
            "SELECT revision, gist, has_rows FROM result WHERE query = ? AND stop = ?",
            params![name, end],
        )
    }

    /// Replaces the window's result, and gives its number and text. `text` is given that number.
    pub fn add_result(
        &self,
        name: &str,
        end: Time,
        (revision, gist, has_rows): (u32, &[u8], bool),
        text: impl FnOnce(i64) -> Result<String>,
    ) -> Result<(i64, String)> {
        let values = params![name, end, revision, gist, has_rows];
        self.run("DELETE FROM result WHERE query = ? AND stop = ?", params![name, end])?;
        let sql =
            "INSERT INTO result (query, stop, revision, gist, has_rows, text) VALUES (?, ?, ?, ?, ?, '')";
        let id = self.insert(sql, values)?;
        let text = text(id)?;
        self.run("UPDATE result SET text = ? WHERE id = ?", params![text, id])?;
        self.run("DELETE FROM result WHERE query = ?1 AND id <= (SELECT id FROM result WHERE query = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)", params![name, RESULTS_KEPT])?;
        Ok((id, text))
    }

    pub fn results_after(&self, name: &str, id: i64, most: usize) -> Result<Vec<(i64, String)>> {
        self.all(
            "SELECT id, text FROM result WHERE query = ? AND id > ? ORDER BY id LIMIT ?",
            params![name, id, most],
        )
    }

    pub fn newest_result(&self) -> Result<Option<i64>> {
        Ok(self.first("SELECT max(id) FROM result", [])?.and_then(|(id,)| id))
    }

    /// The number just before the query's newest result.
    pub fn before_newest_result(&self, name: &str) -> Result<i64> {
        Ok(self
            .first("SELECT coalesce(max(id) - 1, 0) FROM result WHERE query = ?", [name])?
            .map_or(0, |(id,)| id))
    }

    /// Each with how many calls wait, and why the last one failed.
    pub fn webhooks(&self) -> Result<Vec<(String, u64, Option<String>)>> {
        self.all(
            "SELECT name, (SELECT count(*) FROM call WHERE webhook = name), error FROM webhook ORDER BY name",
            [],
        )
    }

    pub fn add_webhook(&self, name: &str, url: &str) -> Result<()> {
        self.run("INSERT INTO webhook VALUES (?1, ?2, NULL) ON CONFLICT (name) DO UPDATE SET url = ?2, error = NULL", [name, url]).map(drop)
    }

    pub fn remove_webhook(&self, name: &str) -> Result<bool> {
        self.run("DELETE FROM call WHERE webhook = ?", [name])?;
        Ok(self.run("DELETE FROM webhook WHERE name = ?", [name])? > 0)
    }

    pub fn add_call(&self, result: i64, webhook: &str, key: &str, body: &str) -> Result<()> {
        self.run("INSERT INTO call VALUES (?, ?, ?, ?, 0, 0)", params![result, webhook, key, body])?;
        let oldest = "DELETE FROM call WHERE webhook = ?1
                      AND result <= (SELECT result FROM call WHERE webhook = ?1 ORDER BY result DESC LIMIT 1 OFFSET ?2)";
        if self.run(oldest, params![webhook, MAX_WAITING_CALLS])? > 0 {
            tracing::warn!(
                "webhook {webhook} has {MAX_WAITING_CALLS} calls waiting, so the oldest is given up"
            );
        }
        Ok(())
    }

    /// Each webhook's oldest call, if it is due: calls are made in order.
    pub fn due_calls(&self, now: Time) -> Result<Vec<Call>> {
        let sql = "SELECT result, name, url, key, body, attempts FROM webhook JOIN call ON result = (SELECT min(result) FROM call WHERE webhook = name) WHERE not_before <= ?";
        Ok(self
            .all(sql, [now])?
            .into_iter()
            .map(|(result, webhook, url, key, body, attempts)| Call {
                result,
                webhook,
                url,
                key,
                body,
                attempts,
            })
            .collect())
    }

    /// Ends a call, unless it is to be made again at `retry`.
    pub fn settle_call(&self, call: &Call, error: Option<&str>, retry: Option<Time>) -> Result<()> {
        self.run("UPDATE webhook SET error = ? WHERE name = ?", params![error, call.webhook])?;
        match retry {
            Some(time) => self.run(
                "UPDATE call SET attempts = attempts + 1, not_before = ? WHERE result = ?",
                [time, call.result],
            ),
            None => self.run("DELETE FROM call WHERE result = ?", [call.result]),
        }
        .map(drop)
    }
}

//! Continuous queries: their definitions, and the state that each keeps between windows.
//!
//! A continuous query is SQL that central answers for one window of time after another. The *controller* tunes
//! what gateways send to suit these queries, so a change in their needs requests a *round*, one pass of its work.
//!
//! What they work through is in [`changes`] and [`windows`](super::windows), and what they produce is
//! in [`results`](super::results) and [`webhooks`](super::webhooks).

use anyhow::Result;
use weir_cdm::time::Time;

use super::{changes, controller};
use crate::database::{FromRow, Reader, Row, Transaction, params};
use crate::model::continuous::{QueryDefinition, Sharpening, StoredContinuousQuery, WindowSizes};

impl FromRow for StoredContinuousQuery {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let sizes = match row.get::<Option<String>>(4)? {
            Some(json) => serde_json::from_str(&json)?,
            None => WindowSizes::default(),
        };
        Ok(Self {
            name: row.get(0)?,
            definition: serde_json::from_str(&row.get::<String>(1)?)?,
            next_end: row.get(2)?,
            error: row.get(3)?,
            sizes,
            sharpening: serde_json::from_str(&row.get::<String>(5)?)?,
        })
    }
}

/// Returns every continuous query, sorted by name.
pub fn all(db: &Reader) -> Result<Vec<StoredContinuousQuery>> {
    db.all("SELECT name, definition, next_end, error, sizes, sharpening FROM continuous ORDER BY name", [])
}

/// Stores a query whose first window ends at `next_end`, after removing any query of that name.
pub(crate) fn add(
    tx: &Transaction<'_>,
    name: &str,
    definition: &QueryDefinition,
    next_end: Time,
) -> Result<()> {
    remove(tx, name)?;
    tx.run(
        "INSERT INTO continuous (name, definition, next_end, sharpening) VALUES (?, ?, ?, '{}')",
        params![name, serde_json::to_string(definition)?, next_end],
    )
}

/// Deletes a query with its windows and results, and requests a round of the controller. Returns whether
/// there was such a query. The webhook calls that it has caused are still made.
pub fn remove(tx: &Transaction<'_>, name: &str) -> Result<bool> {
    controller::request_round(tx)?;
    changes::take_deferred(tx, name)?;
    super::alarm_rules::remove(tx, name, true)?;
    tx.run("DELETE FROM due WHERE query = ?", [name])?;
    tx.run("DELETE FROM result WHERE query = ?", [name])?;
    Ok(tx.run_counted("DELETE FROM continuous WHERE name = ?", [name])? > 0)
}

/// Stores the end of the query's first window that has not yet come due.
pub(crate) fn set_next_end(tx: &Transaction<'_>, name: &str, next_end: Time) -> Result<()> {
    tx.run("UPDATE continuous SET next_end = ? WHERE name = ?", params![next_end, name])
}

/// Stores the lengths that have been chosen for the query's automatic window.
pub(crate) fn set_sizes(tx: &Transaction<'_>, name: &str, sizes: &WindowSizes) -> Result<()> {
    tx.run("UPDATE continuous SET sizes = ? WHERE name = ?", params![serde_json::to_string(sizes)?, name])
}

/// Stores how much finer than usual the query needs its readings, and requests a round of the controller.
pub(crate) fn set_sharpening(tx: &Transaction<'_>, name: &str, sharpening: Sharpening) -> Result<()> {
    let json = serde_json::to_string(&sharpening)?;
    tx.run("UPDATE continuous SET sharpening = ? WHERE name = ?", params![json, name])?;
    controller::request_round(tx)
}

/// Stores why the query's last window could not be answered. `None` records that it was answered.
pub(crate) fn set_error(tx: &Transaction<'_>, name: &str, error: Option<&str>) -> Result<()> {
    tx.run(
        "UPDATE continuous SET error = ?1 WHERE name = ?2 AND error IS DISTINCT FROM ?1",
        params![error, name],
    )
}

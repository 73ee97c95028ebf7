//! Published pages, which are queries whose answers anyone may see. Each is stored as JSON under its name.

use anyhow::Result;

use crate::database::{Reader, Transaction};
use crate::model::StoredPage;

/// Stores a page, in place of any of that name.
pub(crate) fn put(tx: &Transaction<'_>, name: &str, page: &StoredPage) -> Result<()> {
    let sql = "INSERT INTO page VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET definition = ?2";
    tx.run(sql, [name, &serde_json::to_string(page)?])
}

/// Deletes a page, and returns whether there was one of that name.
pub(crate) fn remove(tx: &Transaction<'_>, name: &str) -> Result<bool> {
    Ok(tx.run_counted("DELETE FROM page WHERE name = ?", [name])? > 0)
}

pub(crate) fn find(db: &Reader, name: &str) -> Result<Option<StoredPage>> {
    // The name may come from anyone, and PostgreSQL takes no NUL in text.
    if name.contains('\0') {
        return Ok(None);
    }
    let json = db.first::<String>("SELECT definition FROM page WHERE name = ?", [name])?;
    Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
}

/// Returns every page with its name, sorted by name.
pub(crate) fn all(db: &Reader) -> Result<Vec<(String, StoredPage)>> {
    let rows = db.all::<(String, String)>("SELECT name, definition FROM page ORDER BY name", [])?;
    rows.into_iter().map(|(name, json)| Ok((name, serde_json::from_str(&json)?))).collect()
}

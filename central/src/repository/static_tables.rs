//! Static tables: data that a user imports, such as limits or locations, for queries to join to streams.
//!
//! Each table is stored whole, as one JSON text.

use anyhow::Result;
use serde::Deserialize;
use weir_query::{StaticColumn, StaticTable};

use crate::database::{Reader, Transaction};

/// A table in the form in which it is stored.
pub(crate) struct EncodedTable {
    json: String,
}

/// Encodes a table for [`put`]. That is slow for a large table, so it is done before the transaction.
pub(crate) fn encode(table: &StaticTable) -> Result<EncodedTable> {
    Ok(EncodedTable { json: serde_json::to_string(table)? })
}

/// Stores a table, in place of any of that name.
pub(crate) fn put(tx: &Transaction<'_>, name: &str, table: &EncodedTable) -> Result<()> {
    let sql = "INSERT INTO static_table VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET content = ?2";
    tx.run(sql, [name, &table.json])
}

/// Deletes a table, and returns whether there was one of that name.
pub(crate) fn remove(tx: &Transaction<'_>, name: &str) -> Result<bool> {
    Ok(tx.run_counted("DELETE FROM static_table WHERE name = ?", [name])? > 0)
}

pub(crate) fn names(db: &Reader) -> Result<Vec<String>> {
    db.all("SELECT name FROM static_table ORDER BY name", [])
}

/// Returns a table, or an error if `name` is not among [`names`].
pub(crate) fn content(db: &Reader, name: &str) -> Result<StaticTable> {
    Ok(serde_json::from_str(&stored_json(db, name)?)?)
}

/// As [`content`], without building the rows.
pub(crate) fn columns(db: &Reader, name: &str) -> Result<Vec<StaticColumn>> {
    #[derive(Deserialize)]
    struct Header {
        columns: Vec<StaticColumn>,
    }
    Ok(serde_json::from_str::<Header>(&stored_json(db, name)?)?.columns)
}

fn stored_json(db: &Reader, name: &str) -> Result<String> {
    Ok(db.first("SELECT content FROM static_table WHERE name = ?", [name])?.unwrap_or_default())
}

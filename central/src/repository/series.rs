//! The store's own ids for devices, measures and series, and the columns that they give each stream.
//!
//! A device is a set of values for its stream's dimensions, such as `pump = 3`. A measure is a quantity
//! that devices report, and a series is one measure of one device. Unlike the numbers in a gateway's
//! catalogue, these ids never change. Each `_id` function adds the row if it is new.

use std::collections::BTreeMap;

use anyhow::Result;
use ring::digest::{SHA256, digest};
use weir_query::source::{Measure, Table};

use crate::database::{FromRow, Reader, Row, Transaction, params};

/// The bytes of a SHA-256 digest by which a device is indexed. Its dimensions may be too long to index.
const DEVICE_DIGEST_BYTES: usize = 16;

impl FromRow for Measure {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { name: row.get(0)?, text: row.get(1)?, unit: row.get(2)? })
    }
}

/// Adds a dimension to a stream, unless the stream has it.
pub(crate) fn add_dimension(tx: &Transaction<'_>, stream: &str, name: &str) -> Result<()> {
    tx.run("INSERT INTO dimension (stream, name) VALUES (?, ?) ON CONFLICT DO NOTHING", [stream, name])
}

/// Returns the id of a source's device, given the names and values of its dimensions in any order.
pub(crate) fn device_id(
    tx: &Transaction<'_>,
    source: i64,
    stream: &str,
    dimensions: &[(String, String)],
) -> Result<i64> {
    for (name, _) in dimensions {
        add_dimension(tx, stream, name)?;
    }
    let json = serde_json::to_string(&dimensions.iter().cloned().collect::<BTreeMap<_, _>>())?;
    let json_digest = digest(&SHA256, json.as_bytes());
    tx.find_or_insert(
        "SELECT id FROM device WHERE source = ? AND dimensions = ? AND digest = ?",
        "INSERT INTO device (source, dimensions, digest) VALUES (?, ?, ?)",
        params![source, json, &json_digest.as_ref()[..DEVICE_DIGEST_BYTES]],
    )
}

/// Returns the id of a stream's measure, and stores its unit if one is given. A name with numbers and the
/// same name with text are two measures.
pub(crate) fn measure_id(
    tx: &Transaction<'_>,
    stream: &str,
    name: &str,
    is_text: bool,
    unit: Option<&str>,
) -> Result<i64> {
    let id = tx.find_or_insert(
        "SELECT id FROM measure WHERE stream = ? AND name = ? AND text = ?",
        "INSERT INTO measure (stream, name, text) VALUES (?, ?, ?)",
        params![stream, name, is_text],
    )?;
    tx.run(
        "UPDATE measure SET unit = ?2 WHERE id = ?1 AND ?2 IS NOT NULL AND unit IS DISTINCT FROM ?2",
        params![id, unit],
    )?;
    Ok(id)
}

pub(crate) fn series_id(tx: &Transaction<'_>, device: i64, measure: i64) -> Result<i64> {
    tx.find_or_insert(
        "SELECT id FROM series WHERE device = ? AND measure = ?",
        "INSERT INTO series (device, measure) VALUES (?, ?)",
        params![device, measure],
    )
}

/// Returns every stream as a table for queries, sorted by name. Columns are in the order first seen.
pub(crate) fn streams(db: &Reader) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for name in db.all::<String>("SELECT DISTINCT stream FROM source ORDER BY stream", [])? {
        let dimensions = db.all("SELECT name FROM dimension WHERE stream = ? ORDER BY id", [&name])?;
        let measures =
            db.all("SELECT name, text, unit FROM measure WHERE stream = ? ORDER BY id", [&name])?;
        tables.push(Table { name, dimensions, measures });
    }
    Ok(tables)
}

//! The store's own ids for devices, measures and series, and the columns that they give each stream.
//!
//! A device is a set of values for its stream's dimensions, such as `pump = 3`. A measure is a quantity
//! that devices report, and a series is one measure of one device. Unlike the numbers in a gateway's
//! catalogue, these ids last until their source is deleted. Each `_ids` function adds the rows that are new, and takes a
//! few statements however many it is given.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use ring::digest::{SHA256, digest};
use weir_query::source::{Measure, Table};

use crate::database::{FromRow, Given, Lock, Reader, Row, Transaction, params};

/// The bytes of a SHA-256 digest by which a device is indexed. Its dimensions may be too long to index.
const DEVICE_DIGEST_BYTES: usize = 16;

impl FromRow for Measure {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { name: row.get(0)?, text: row.get(1)?, unit: row.get(2)? })
    }
}

/// A stream's measure. A name with numbers and the same name with text are two measures.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct NamedMeasure<'a> {
    pub name: &'a str,
    pub is_text: bool,
    pub unit: Option<&'a str>,
}

/// Adds to a stream those of the dimensions that it lacks.
pub(crate) fn add_dimensions<'a>(
    tx: &Transaction<'_>,
    stream: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<()> {
    let mut given = Given::new("stream, name");
    let mut seen = HashSet::new();
    names.into_iter().filter(|name| seen.insert(*name)).try_for_each(|name| given.push([stream, name]))?;
    let find = "SELECT id FROM dimension WHERE stream = given.stream AND name = given.name";
    tx.find_or_insert_for(&given, find, "dimension", Some(Lock::Columns)).map(drop)
}

/// Returns the ids of a source's devices, given for each the names and values of its dimensions in any order.
pub(crate) fn device_ids(
    tx: &Transaction<'_>,
    source: i64,
    stream: &str,
    devices: &[&[(String, String)]],
) -> Result<Vec<i64>> {
    add_dimensions(tx, stream, devices.iter().copied().flatten().map(|(name, _)| name.as_str()))?;
    let mut given = Given::new("source, dimensions, digest");
    for dimensions in devices {
        let json = serde_json::to_string(&dimensions.iter().cloned().collect::<BTreeMap<_, _>>())?;
        let json_digest = digest(&SHA256, json.as_bytes());
        given.push(params![source, json, &json_digest.as_ref()[..DEVICE_DIGEST_BYTES]])?;
    }
    let find = "SELECT id FROM device WHERE source = given.source AND digest = given.digest AND dimensions = given.dimensions";
    tx.find_or_insert_for(&given, find, "device", None)
}

/// Returns the ids of a stream's measures, and stores the units that are given. A measure may be listed several times,
/// with the same unit.
pub(crate) fn measure_ids(
    tx: &Transaction<'_>,
    stream: &str,
    measures: &[NamedMeasure<'_>],
) -> Result<Vec<i64>> {
    let mut seen = HashSet::new();
    let distinct: Vec<_> = measures.iter().filter(|measure| seen.insert(*measure)).collect();
    let mut given = Given::new("stream, name, text, unit");
    for measure in &distinct {
        given.push(params![stream, measure.name, measure.is_text, measure.unit])?;
    }
    let find =
        "SELECT id FROM measure WHERE stream = given.stream AND name = given.name AND text = given.text";
    let ids = tx.find_or_insert_for(&given, find, "measure", Some(Lock::Columns))?;
    set_units(tx, ids.iter().zip(&distinct).filter_map(|(&id, measure)| Some((id, measure.unit?))))?;
    let ids: HashMap<_, _> = distinct.into_iter().zip(ids).collect();
    Ok(measures.iter().map(|measure| ids[&measure]).collect())
}

fn set_units<'a>(tx: &Transaction<'_>, units: impl Iterator<Item = (i64, &'a str)>) -> Result<()> {
    let mut given = Given::new("id, unit");
    for (id, unit) in units {
        given.push(params![id, unit])?;
    }
    let differs = "measure.id = given.id AND measure.unit IS DISTINCT FROM given.unit";
    if tx.find_for(&given, &format!("SELECT id FROM measure WHERE {differs}"))?.iter().any(Option::is_some) {
        tx.lock(Lock::Columns)?;
        tx.run_for(&given, &format!("UPDATE measure SET unit = given.unit FROM given WHERE {differs}"))?;
    }
    Ok(())
}

/// Returns the ids of series, given for each the ids of its device and its measure.
pub(crate) fn series_ids(tx: &Transaction<'_>, series: impl Iterator<Item = (i64, i64)>) -> Result<Vec<i64>> {
    let mut given = Given::new("device, measure");
    for (device, measure) in series {
        given.push([device, measure])?;
    }
    let find = "SELECT id FROM series WHERE device = given.device AND measure = given.measure";
    tx.find_or_insert_for(&given, find, "series", None)
}

/// Returns every stream as a table for queries, sorted by name. Columns are in the order first seen.
pub(crate) fn streams(db: &Reader) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    let is_deleted = super::deletion::is_empty_sql(db);
    let sql = format!("SELECT DISTINCT stream FROM source WHERE NOT {is_deleted} ORDER BY stream");
    for name in db.all::<String>(&sql, [])? {
        let dimensions = db.all("SELECT name FROM dimension WHERE stream = ? ORDER BY id", [&name])?;
        let measures =
            db.all("SELECT name, text, unit FROM measure WHERE stream = ? ORDER BY id", [&name])?;
        tables.push(Table { name, dimensions, measures });
    }
    Ok(tables)
}

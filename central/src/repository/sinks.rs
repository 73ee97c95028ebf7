//! Sinks: their definitions and counts, a cursor for each source, and the newest values sent of each device.
//!
//! A *sink* passes stored readings on to another system, and a *source* is one stream at one gateway.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::Result;
use weir_cdm::time::Time;
use weir_query::source::Series;

use super::slices::{self, ROLLED_UP};
use crate::database::{FromRow, Given, Integers, Reader, Row, Transaction, params};
use crate::model::{CurrentValues, SinkCursor, SinkDefinition, SinkProgress, StoredSink, StoredSlice};

impl FromRow for StoredSink {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            name: row.get(0)?,
            definition: serde_json::from_str(&row.get::<String>(1)?)?,
            progress: serde_json::from_str(&row.get::<String>(2)?)?,
        })
    }
}

/// Returns every sink, sorted by name.
pub(crate) fn all(db: &Reader) -> Result<Vec<StoredSink>> {
    db.all(&format!("SELECT name, definition, progress FROM {} ORDER BY name", db.table_or_empty("sink")), [])
}

pub(crate) fn find(db: &Reader, name: &str) -> Result<Option<StoredSink>> {
    db.first("SELECT name, definition, progress FROM sink WHERE name = ?", [name])
}

/// Adds a sink, or gives one a new definition.
pub(crate) fn define(tx: &Transaction<'_>, name: &str, definition: &SinkDefinition) -> Result<()> {
    tx.run(
        "INSERT INTO sink VALUES (?, ?, '{}') ON CONFLICT (name) DO UPDATE SET definition = excluded.definition",
        params![name, serde_json::to_string(definition)?],
    )
}

pub(crate) fn set_progress(tx: &Transaction<'_>, name: &str, progress: &SinkProgress) -> Result<()> {
    tx.run("UPDATE sink SET progress = ? WHERE name = ?", params![serde_json::to_string(progress)?, name])
}

/// Deletes all that is stored of a sink.
pub(crate) fn remove(tx: &Transaction<'_>, name: &str) -> Result<()> {
    remove_current_values(tx, name)?;
    tx.run("DELETE FROM sink_cursor WHERE sink = ?", [name])?;
    tx.run("DELETE FROM sink WHERE name = ?", [name])
}

/// Deletes what is stored of one of a sink's streams.
pub(crate) fn remove_stream(tx: &Transaction<'_>, name: &str, stream: &str) -> Result<()> {
    tx.run("DELETE FROM sink_device WHERE sink = ? AND stream = ?", [name, stream])?;
    tx.run(
        "DELETE FROM sink_cursor WHERE sink = ? AND source IN (SELECT id FROM source WHERE stream = ?)",
        [name, stream],
    )
}

pub(crate) fn remove_current_values(tx: &Transaction<'_>, name: &str) -> Result<()> {
    tx.run("DELETE FROM sink_device WHERE sink = ?", [name])
}

/// Has every sink forget the values of a source's devices whose newest is in `times`, as those readings are deleted.
pub(super) fn forget_values(tx: &Transaction<'_>, source: i64, times: &Range<Time>) -> Result<()> {
    let sql = "DELETE FROM sink_device WHERE source = ? AND latest >= ? AND latest < ?";
    tx.run(sql, [source, times.start, times.end])
}

/// Returns the sources of a stream that have frames which a sink has not sent, each with about how many.
pub(crate) fn sources_behind(db: &Reader, sink: &str, stream: &str) -> Result<Vec<(i64, u64)>> {
    let sql = "SELECT source.id, source.frames - coalesce(sink_cursor.frames, 0) FROM source
               LEFT JOIN sink_cursor ON sink_cursor.sink = ? AND sink_cursor.source = source.id
               WHERE stream = ? AND source.frames > coalesce(sink_cursor.frames, 0) ORDER BY source.id";
    db.all(sql, [sink, stream])
}

/// Returns a sink's cursor in a source, and how many of the source's frames it has passed.
pub(crate) fn cursor(db: &Reader, sink: &str, source: i64) -> Result<(SinkCursor, u64)> {
    let sql = "SELECT content, frames FROM sink_cursor WHERE sink = ? AND source = ?";
    let Some((content, frames)) = db.first::<(String, u64)>(sql, params![sink, source])? else {
        return Ok(Default::default());
    };
    Ok((serde_json::from_str(&content)?, frames))
}

pub(crate) fn set_cursor(
    tx: &Transaction<'_>,
    sink: &str,
    source: i64,
    cursor: &SinkCursor,
    frames: u64,
) -> Result<()> {
    tx.run(
        "INSERT INTO sink_cursor VALUES (?, ?, ?, ?)
         ON CONFLICT (sink, source) DO UPDATE SET frames = excluded.frames, content = excluded.content",
        params![sink, source, frames, serde_json::to_string(cursor)?],
    )
}

/// Positions of a run.
pub(crate) struct RunPositions {
    pub run: u32,
    pub positions: Range<u64>,
}

impl FromRow for RunPositions {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { run: row.get(0)?, positions: row.get(1)?..row.get(2)? })
    }
}

/// Returns the positions of a source's tombstones of which no slice has arrived after all.
pub(crate) fn lost_positions(db: &Reader, source: i64) -> Result<Vec<RunPositions>> {
    db.all("SELECT run, start, stop FROM loss WHERE source = ? AND positions = stop - start", [source])
}

/// Returns the slices that start at some positions, and the one before them, which may reach into them. It returns at
/// most `limit`, counted from the first or else from the last.
pub(crate) fn slices_at(
    db: &Reader,
    source: i64,
    RunPositions { run, positions }: &RunPositions,
    is_newest_first: bool,
    limit: usize,
) -> Result<Vec<StoredSlice>> {
    let from = "coalesce((SELECT max(start) FROM slice WHERE source = ?1 AND run = ?2 AND start <= ?3), 0)";
    let direction = if is_newest_first { "DESC" } else { "ASC" };
    slices::select(
        db,
        &format!(
            "source = ?1 AND run = ?2 AND start >= {from} AND start < ?4 ORDER BY start {direction} LIMIT ?5"
        ),
        params![source, run, positions.start, positions.end, limit],
    )
}

/// Returns whether retention may have rolled some of a source's readings in these times up into hours.
pub(crate) fn has_rolled_up(db: &Reader, source: i64, times: Range<Time>) -> Result<bool> {
    let sql = "SELECT id FROM slice WHERE aged IN (?1, ?2) AND latest >= ?3 AND earliest < ?4 AND source = ?5 LIMIT 1";
    db.exists(sql, params![ROLLED_UP, slices::COMPACTED, times.start, times.end, source])
}

/// Returns the policy of any of a stream's sources that has one.
pub(crate) fn any_policy(db: &Reader, stream: &str) -> Result<Option<String>> {
    let sql = "SELECT running_policy FROM source WHERE stream = ? AND running_policy IS NOT NULL ORDER BY id LIMIT 1";
    db.first(sql, [stream])
}

/// Returns the ids of a stream's sources, but no more than `limit`.
pub(crate) fn source_ids(db: &Reader, stream: &str, limit: i64) -> Result<Vec<i64>> {
    db.all("SELECT id FROM source WHERE stream = ? ORDER BY gateway LIMIT ?", params![stream, limit])
}

/// Returns whether a stream has had readings, and none with this dimension.
pub(crate) fn lacks_dimension(db: &Reader, stream: &str, name: &str) -> Result<bool> {
    let sql = "SELECT id FROM measure WHERE stream = ?1
               AND NOT EXISTS (SELECT 1 FROM dimension WHERE dimension.stream = ?1 AND dimension.name = ?2) LIMIT 1";
    db.exists(sql, [stream, name])
}

/// Returns the names that a stream has both for numbers and for text, each with whether text came first.
pub(crate) fn mixed_measures(db: &Reader, stream: &str) -> Result<HashMap<String, bool>> {
    let sql = "SELECT earlier.name, earlier.text FROM measure AS earlier JOIN measure AS later
               ON later.stream = earlier.stream AND later.name = earlier.name AND later.id > earlier.id
               WHERE earlier.stream = ?";
    Ok(db.all::<(String, bool)>(sql, [stream])?.into_iter().collect())
}

/// Returns the dimensions of devices, by their ids.
pub(crate) fn dimensions(db: &Reader, devices: &[i64]) -> Result<HashMap<i64, BTreeMap<String, String>>> {
    let sql = format!("SELECT id, dimensions FROM device WHERE id {}", db.in_list("?1"));
    let rows = db.all::<(i64, String)>(&sql, params![Integers(devices)])?;
    rows.into_iter().map(|(id, json)| Ok((id, serde_json::from_str(&json)?))).collect()
}

struct SeriesRow(Series);

impl FromRow for SeriesRow {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self(Series { id: row.get(0)?, measure: row.get(1)?, text: row.get(2)? }))
    }
}

/// Returns the series of devices, by the series' ids.
pub(crate) fn series(db: &Reader, devices: &[i64]) -> Result<HashMap<i64, Series>> {
    let sql = format!(
        "SELECT series.id, name, text FROM series JOIN measure ON measure.id = series.measure WHERE device {}",
        db.in_list("?1")
    );
    let rows = db.all::<SeriesRow>(&sql, params![Integers(devices)])?;
    Ok(rows.into_iter().map(|SeriesRow(series)| (series.id, series)).collect())
}

/// Returns the devices of a source of which a sink has sent values, from the one after `after`, up to `limit` of them.
pub(crate) fn devices_sent(
    db: &Reader,
    sink: &str,
    source: i64,
    after: i64,
    limit: usize,
) -> Result<Vec<i64>> {
    let sql =
        "SELECT device FROM sink_device WHERE source = ? AND sink = ? AND device > ? ORDER BY device LIMIT ?";
    db.all(sql, params![source, sink, after, limit])
}

/// Returns the newest values that a sink has sent of devices, by their ids.
pub(crate) fn current_values(
    db: &Reader,
    sink: &str,
    devices: &[i64],
) -> Result<BTreeMap<i64, CurrentValues>> {
    let sql =
        format!("SELECT device, content FROM sink_device WHERE sink = ?1 AND device {}", db.in_list("?2"));
    let rows = db.all::<(i64, String)>(&sql, params![sink, Integers(devices)])?;
    rows.into_iter().map(|(id, json)| Ok((id, serde_json::from_str(&json)?))).collect()
}

/// Stores the newest values of a stream's devices. A device that has been deleted meanwhile is left out.
pub(crate) fn set_current_values(
    tx: &Transaction<'_>,
    sink: &str,
    stream: &str,
    by_device: &BTreeMap<i64, CurrentValues>,
) -> Result<()> {
    let mut given = Given::new("sink, device, stream, latest, content");
    for (device, values) in by_device {
        let Some(latest) = values.values().map(|current| current.moment.time).max() else { continue };
        given.push(params![sink, device, stream, latest, serde_json::to_string(values)?])?;
    }
    tx.run_for(
        &given,
        "INSERT INTO sink_device
         SELECT given.sink, device.id, device.source, given.stream, device.digest, given.latest, given.content
         FROM given JOIN device ON device.id = given.device WHERE true
         ON CONFLICT (sink, device) DO UPDATE SET latest = excluded.latest, content = excluded.content",
    )
}

/// A device at another gateway that has the same stream and dimensions as a given one.
pub(crate) struct Namesake {
    /// The id of the given device.
    pub of_device: i64,
    pub gateway: String,
    pub values: CurrentValues,
}

impl FromRow for Namesake {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            of_device: row.get(0)?,
            gateway: row.get(1)?,
            values: serde_json::from_str(&row.get::<String>(2)?)?,
        })
    }
}

/// Returns for each device the namesake of which a sink has sent the newest value, if it has sent any.
pub(crate) fn newest_namesakes(
    db: &Reader,
    sink: &str,
    stream: &str,
    devices: &[i64],
) -> Result<Vec<Namesake>> {
    let mut given = Given::new("sink, stream, device");
    devices.iter().try_for_each(|device| given.push(params![sink, stream, device]))?;
    let sql = "SELECT given.device, source.gateway, namesake.content FROM given
               JOIN device AS own ON own.id = given.device
               JOIN sink_device AS namesake ON namesake.sink = given.sink AND namesake.device = (
                   SELECT other.device FROM sink_device AS other
                   WHERE other.sink = given.sink AND other.stream = given.stream AND other.digest = own.digest
                   AND other.device <> own.id ORDER BY other.latest DESC LIMIT 1)
               JOIN source ON source.id = namesake.source";
    db.all_for(&given, sql)
}

/// Returns the id and the source of each namesake of a device of which a sink has sent nothing.
pub(crate) fn unsent_namesakes(
    db: &Reader,
    sink: &str,
    stream: &str,
    device: i64,
) -> Result<Vec<(i64, i64)>> {
    let sql = "SELECT other.id, other.source FROM device AS own
               JOIN source ON source.stream = ?2 AND source.id <> own.source
               JOIN device AS other ON other.source = source.id AND other.digest = own.digest
               WHERE own.id = ?3 AND NOT EXISTS (SELECT 1 FROM sink_device WHERE sink = ?1 AND device = other.id)";
    db.all(sql, params![sink, stream, device])
}

//! The record of deletions, and the removal of what is stored beside the deleted readings.
//!
//! A *source* is one stream at one gateway, and a *slice* is a range of its messages that was sent as one frame. The
//! records of slices outlive their readings, so a frame that is sent again is recognised and adds nothing. A source is
//! *cleared* once a deletion of all its readings has finished. The readings themselves are deleted by
//! `readings::removal`.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::frame::Slice;
use weir_cdm::time::Time;

use super::{alarms, sinks, slices, sources};
use crate::database::{FromRow, Integers, Params, Reader, Row, Transaction, params};
use crate::model::{Cleared, StoredDeletion, StoredSlice, Tally};

/// The condition for a row of `deletion` that has cleared its source.
const HAS_CLEARED: &str = "finished = 1 AND deletion.start IS NULL AND deletion.stop IS NULL";

impl FromRow for StoredDeletion {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let time = |column| row.get::<Option<Time>>(column);
        Ok(Self {
            id: row.get(0)?,
            source: row.get(1)?,
            times: time(2)?.unwrap_or(Time::MIN)..time(3)?.unwrap_or(Time::MAX),
            last_slice: row.get(4)?,
            began: row.get(5)?,
            periods: time(6)?.zip(time(7)?).map(|(start, end)| start..end),
            is_finished: row.get(8)?,
            readings: row.get(9)?,
        })
    }
}

fn select(db: &Reader, condition: &str, values: impl Params) -> Result<Vec<StoredDeletion>> {
    let sql = format!(
        "SELECT id, source, start, stop, last_slice, began, earliest, latest, finished, readings
         FROM {} WHERE {condition} ORDER BY id",
        db.table_or_empty("deletion")
    );
    db.all(&sql, values)
}

/// Returns the deletions from one stream at one gateway.
pub fn of_stream_at(db: &Reader, gateway: &str, stream: &str) -> Result<Vec<StoredDeletion>> {
    sources::find_id(db, gateway, stream)?.map_or(Ok(Vec::new()), |source| select(db, "source = ?", [source]))
}

/// Returns the deletions from a stream at every gateway.
pub fn of_stream(db: &Reader, stream: &str) -> Result<Vec<StoredDeletion>> {
    select(db, "source IN (SELECT id FROM source WHERE stream = ?)", [stream])
}

/// Returns the deletions that have left a gap in a window of a stream. One whose range has no start leaves no gap.
pub(crate) fn gaps(db: &Reader, stream: &str, window: &Range<Time>) -> Result<Vec<StoredDeletion>> {
    let condition = "source IN (SELECT id FROM source WHERE stream = ?)
                     AND start IS NOT NULL AND latest > ? AND earliest < ?";
    select(db, condition, params![stream, window.start, window.end])
}

/// Returns whether a deletion may have taken readings of a slice.
pub(crate) fn affects(db: &Reader, stored: &StoredSlice) -> Result<bool> {
    let later = select(db, "source = ? AND last_slice >= ?", [stored.source, stored.id])?;
    Ok(later.iter().any(|deletion| deletion.affects(stored)))
}

/// Returns whether a slice's source has been cleared since the slice was stored.
pub(crate) fn has_cleared_slice(db: &Reader, stored: &StoredSlice) -> Result<bool> {
    let sql =
        format!("SELECT id FROM deletion WHERE source = ? AND last_slice >= ? AND {HAS_CLEARED} LIMIT 1");
    db.exists(&sql, [stored.source, stored.id])
}

/// Returns whether any of a source's `deletions` may have taken readings at the positions of a slice.
pub fn affects_slice(db: &Reader, deletions: &[StoredDeletion], slice: Slice) -> Result<bool> {
    let Some(first) = deletions.first() else { return Ok(false) };
    let stored = slices::touching(db, first.source, slice)?;
    Ok(stored.iter().any(|stored| deletions.iter().any(|deletion| deletion.affects(stored))))
}

/// Records that a deletion begins. The transaction must have locked the source's gateway.
pub(crate) fn begin(
    tx: &Transaction<'_>,
    source: i64,
    times: Range<Time>,
    now: Time,
) -> Result<StoredDeletion> {
    // A segment may have groups of a slice whose record retention has merged into another's.
    let sql = "SELECT max(id) FROM slice UNION ALL SELECT max(last_slice) FROM segment WHERE source = ?";
    let last_slice = tx.all::<Option<i64>>(sql, [source])?.into_iter().flatten().max().unwrap_or(0);
    let start = Some(times.start).filter(|start| *start != Time::MIN);
    let stop = Some(times.end).filter(|stop| *stop != Time::MAX);
    let id = tx.insert(
        "INSERT INTO deletion (source, start, stop, last_slice, began, readings, finished) VALUES (?, ?, ?, ?, ?, 0, 0)",
        params![source, start, stop, last_slice, now],
    )?;
    Ok(StoredDeletion {
        id,
        source,
        times,
        last_slice,
        began: now,
        periods: None,
        is_finished: false,
        readings: 0,
    })
}

/// Records what a deletion has removed so far.
pub(crate) fn set_removed(tx: &Transaction<'_>, deletion: &StoredDeletion, removed: &Tally) -> Result<()> {
    let (earliest, latest) = removed.periods.as_ref().map(|periods| (periods.start, periods.end)).unzip();
    tx.run(
        "UPDATE deletion SET earliest = ?, latest = ?, readings = ? WHERE id = ?",
        params![earliest, latest, removed.readings, deletion.id],
    )
}

/// A row of the table `loss`, by its run and its first position.
pub(crate) type LossKey = (u32, u64);

pub(crate) fn loss_keys(db: &Reader, source: i64) -> Result<Vec<LossKey>> {
    db.all("SELECT run, start FROM loss WHERE source = ?", [source])
}

/// Ends a deletion whose readings are gone, and removes what goes with them. `losses` are those that the source had when
/// the deletion began. The transaction must hold the writer's lock and that of the source's gateway.
pub(crate) fn finish(tx: &Transaction<'_>, deletion: &StoredDeletion, losses: &[LossKey]) -> Result<()> {
    let StoredDeletion { id, source, times, last_slice, began, .. } = deletion;
    erase_alarms(tx, deletion)?;
    sinks::forget_values(tx, *source, times)?;
    let sql = "DELETE FROM notice WHERE source = ? AND time >= ? AND time < ? AND time <= ?";
    tx.run(sql, params![source, times.start, times.end, began])?;
    if deletion.is_whole() {
        for table in ["parked", "piece", "import_chain"] {
            tx.run(&format!("DELETE FROM {table} WHERE source = ?"), params![source])?;
        }
        tx.run("DELETE FROM thinning WHERE source = ? AND slice <= ?", params![source, last_slice])?;
        for (run, start) in losses {
            tx.run(
                "DELETE FROM loss WHERE source = ? AND run = ? AND start = ?",
                params![source, run, start],
            )?;
        }
        remove_unused_devices(tx, *source)?;
    }
    tx.run("UPDATE deletion SET finished = 1 WHERE id = ?", params![id])
}

/// Erases the alarms of readings in the range. One that is still raised tells of the present, so it goes only with
/// the whole source.
fn erase_alarms(tx: &Transaction<'_>, deletion: &StoredDeletion) -> Result<()> {
    let mut stored = alarms::of_source(tx, deletion.source, deletion.is_whole())?;
    stored.retain(|stored| stored.received <= deletion.began && deletion.times.contains(&stored.alarm.time));
    alarms::erase(tx, &stored.iter().map(|stored| stored.id).collect::<Vec<_>>())
}

/// Deletes a source's devices and series, except those that readings have come for since the deletion began.
fn remove_unused_devices(tx: &Transaction<'_>, source: i64) -> Result<()> {
    let series = "DELETE FROM series WHERE device IN (SELECT id FROM device WHERE source = ?)
                  AND NOT EXISTS (SELECT 1 FROM recent WHERE recent.device = series.device)
                  AND NOT EXISTS (SELECT 1 FROM day_total WHERE subject = series.id)";
    let devices = "DELETE FROM device WHERE source = ?
                   AND NOT EXISTS (SELECT 1 FROM recent WHERE recent.device = device.id)
                   AND NOT EXISTS (SELECT 1 FROM day_total WHERE subject = -device.id)";
    if tx.run_counted(series, [source])? + tx.run_counted(devices, [source])? > 0 {
        note_id_removal(tx)?;
    }
    Ok(())
}

/// Returns whether each of a stream's sources has been cleared at some time.
pub(crate) fn is_stream_cleared(db: &Reader, stream: &str) -> Result<bool> {
    let sql = format!("SELECT id FROM source WHERE stream = ? AND NOT {} LIMIT 1", is_cleared_sql(db));
    Ok(!db.exists(&sql, [stream])?)
}

/// Deletes a stream's measures that have no series, and its dimensions if it has no device. Gateways share these, so
/// the transaction must keep out all ingest.
pub(crate) fn remove_unused_columns(tx: &Transaction<'_>, stream: &str) -> Result<()> {
    let devices =
        "SELECT device.id FROM device JOIN source ON source.id = device.source WHERE source.stream = ?1";
    tx.run(&format!("DELETE FROM dimension WHERE stream = ?1 AND NOT EXISTS ({devices})"), [stream])?;
    let measures = format!(
        "DELETE FROM measure WHERE stream = ?1 AND id NOT IN (SELECT measure FROM series WHERE device IN ({devices}))"
    );
    tx.run(&measures, [stream])?;
    note_id_removal(tx)
}

fn note_id_removal(tx: &Transaction<'_>) -> Result<()> {
    tx.run(
        "INSERT INTO id_removal VALUES (0, 1) ON CONFLICT (id) DO UPDATE SET count = id_removal.count + 1",
        [],
    )
}

/// Returns a number that rises whenever devices, series, dimensions or measures are deleted. Whoever keeps their ids in
/// memory must compare it in each transaction, after taking the locks.
pub(crate) fn id_removals(db: &Reader) -> Result<u64> {
    Ok(db.first("SELECT count FROM id_removal", [])?.unwrap_or(0))
}

fn is_cleared_sql(db: &Reader) -> String {
    let deletion = db.table_or_empty("deletion");
    format!("EXISTS (SELECT 1 FROM {deletion} WHERE deletion.source = source.id AND {HAS_CLEARED})")
}

/// Returns the SQL condition that a row of `source` has been cleared, and has had no reading since.
pub(super) fn is_empty_sql(db: &Reader) -> String {
    format!("({} AND NOT EXISTS (SELECT 1 FROM device WHERE device.source = source.id))", is_cleared_sql(db))
}

/// Returns whether queries can still name a stream, which they do without regard to case.
pub(crate) fn has_table(db: &Reader, stream: &str) -> Result<bool> {
    let sql =
        format!("SELECT id FROM source WHERE lower(stream) = lower(?) AND NOT {} LIMIT 1", is_empty_sql(db));
    db.exists(&sql, [stream])
}

struct ClearedRow {
    source: i64,
    cleared: Cleared,
}

impl FromRow for ClearedRow {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let is_empty = row.get::<Option<i64>>(3)?.is_none();
        Ok(Self {
            source: row.get(0)?,
            cleared: Cleared { time: row.get(1)?, last_slice: row.get(2)?, is_empty },
        })
    }
}

/// Returns the cleared sources of a stream by their ids. `None` selects every stream.
pub(crate) fn cleared_sources(db: &Reader, stream: Option<&str>) -> Result<HashMap<i64, Cleared>> {
    let sql = format!(
        "SELECT source.id, max(began), max(last_slice), (SELECT id FROM device WHERE device.source = source.id LIMIT 1)
         FROM {} JOIN source ON source.id = deletion.source
         WHERE {HAS_CLEARED} AND (?1 IS NULL OR stream = ?1) GROUP BY source.id",
        db.table_or_empty("deletion")
    );
    let rows = db.all::<ClearedRow>(&sql, params![stream])?;
    Ok(rows.into_iter().map(|row| (row.source, row.cleared)).collect())
}

/// Returns the runs of a cleared source that have not gone on since.
pub(crate) fn deleted_runs(db: &Reader, source: i64, cleared: &Cleared) -> Result<Vec<u32>> {
    let sql = "SELECT known.run FROM run AS known WHERE source = ?1 AND first_seen <= ?2 AND coalesce(
                   (SELECT id FROM slice WHERE source = ?1 AND slice.run = known.run ORDER BY start DESC LIMIT 1), 0
               ) <= ?3";
    db.all(sql, [source, cleared.time, cleared.last_slice])
}

/// Returns the sorted ends of a continuous query's windows that end within `ends`, and are answered or scheduled.
pub(crate) fn window_ends(db: &Reader, query: &str, ends: Range<Time>) -> Result<Vec<Time>> {
    let condition = "query = ?1 AND stop >= ?2 AND stop < ?3";
    let sql = format!(
        "SELECT stop FROM result WHERE {condition} UNION SELECT stop FROM due WHERE {condition} ORDER BY 1"
    );
    db.all(&sql, params![query, ends.start, ends.end])
}

/// Deletes all of a continuous query's results and scheduled windows.
pub(crate) fn remove_windows(tx: &Transaction<'_>, query: &str) -> Result<()> {
    tx.run("DELETE FROM due WHERE query = ?", [query])?;
    tx.run("DELETE FROM result WHERE query = ?", [query])
}

pub(crate) fn remove_results(tx: &Transaction<'_>, ids: &[i64]) -> Result<()> {
    tx.run(&format!("DELETE FROM result WHERE id {}", tx.in_list("?1")), params![Integers(ids)])
}

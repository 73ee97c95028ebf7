//! Keeps the spool within its size, giving up the least that will do.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};
use weir_cdm::frame::{self, Catalogue, Envelope, Frame, Slice, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::Encoding;
use weir_cdm::time::rfc3339;

use super::commit::catalogue;

const AS_MADE: u8 = 0;
const COARSENED: u8 = 1;
pub const TOMBSTONE: u8 = 2;
pub const TOMBSTONE_COLUMNS: &str = "stream, run, start, length, last, earliest, latest, messages";

pub fn usage(database: &Connection) -> Result<u64> {
    Ok(database.prepare_cached("SELECT bytes FROM usage")?.query_row([], |row| row.get(0))?)
}

pub fn make_room(database: &Connection, capacity: u64) -> Result<()> {
    let mut catalogues = None;
    while usage(database)? > capacity {
        if !(forget_delivered(database)?
            || coarsen_oldest(database, &mut catalogues, "the spool is full")?
            || drop_oldest(database)?)
        {
            break;
        }
    }
    Ok(())
}

pub fn forget_delivered(database: &Connection) -> Result<bool> {
    let oldest = "DELETE FROM frame WHERE id = (SELECT min(id) FROM frame WHERE delivered = 1)";
    Ok(database.prepare_cached(oldest)?.execute([])? > 0)
}

pub fn has_items_waiting(database: &Connection) -> Result<bool> {
    Ok(database.prepare_cached("SELECT 1 FROM frame WHERE delivered = 0 AND form = ?")?.exists([AS_MADE])?)
}

/// `known` spares reading the same catalogue for frame after frame.
pub fn coarsen_oldest(
    database: &Connection,
    known: &mut Option<((String, u32), Catalogue)>,
    why: &str,
) -> Result<bool> {
    let mut oldest = database.prepare_cached("SELECT id, stream, generation, bytes FROM frame WHERE delivered = 0 AND form = ? ORDER BY id LIMIT 1")?;
    let found = oldest.query_row([AS_MADE], |row| <(i64, String, u32, Vec<u8>)>::try_from(row)).optional()?;
    let Some((id, stream, generation, bytes)) = found else { return Ok(false) };
    let key = (stream, generation);
    let entries = match known.take() {
        Some((known, entries)) if known == key => entries,
        _ => catalogue(database, &key.0, generation)?,
    };
    let ((stream, _), entries) = known.insert((key, entries));
    let coarse = Frame::decode(&bytes, entries).map(|mut frame| {
        frame.coarsen_to_totals();
        frame.encode(entries, Encoding::Packed)
    });
    let bytes = coarse.ok().filter(|coarse| coarse.len() < bytes.len()).unwrap_or(bytes);
    database
        .prepare_cached("UPDATE frame SET form = ?, bytes = ? WHERE id = ?")?
        .execute(params![COARSENED, bytes, id])?;
    tracing::warn!("{why}: the oldest frame of {stream} now holds totals only");
    Ok(true)
}

fn drop_oldest(database: &Connection) -> Result<bool> {
    let sql = format!(
        "DELETE FROM frame WHERE id = (SELECT min(id) FROM frame WHERE delivered = 0 AND form = ?)
         RETURNING {TOMBSTONE_COLUMNS}"
    );
    let Some((stream, mut tombstone)) =
        database.prepare_cached(&sql)?.query_row([COARSENED], tombstone_for).optional()?
    else {
        return Ok(false);
    };
    let Slice { run, start, length, .. } = tombstone.slice;
    let (from, to) = (tombstone.from, tombstone.to);
    tracing::error!(
        "the spool is full: {} messages of {stream} from {} to {} are dropped",
        tombstone.ledger.dropped,
        rfc3339(from),
        rfc3339(to)
    );
    // One tombstone for a whole stretch, or they would fill the spool in their turn.
    let mut before = database.prepare_cached(
        "DELETE FROM frame WHERE stream = ? AND run = ? AND form = ? AND start + length = ? AND NOT last AND delivered = 0 RETURNING bytes",
    )?;
    if let Some(bytes) =
        before.query_row(params![stream, run, TOMBSTONE, start], |row| row.get::<_, Vec<u8>>(0)).optional()?
        && let Envelope::Tombstone(earlier) = frame::open(&bytes)?
    {
        tombstone.slice =
            Slice { start: earlier.slice.start, length: earlier.slice.length + length, ..tombstone.slice };
        (tombstone.from, tombstone.to) = (earlier.from.min(from), earlier.to.max(to));
        tombstone.ledger += earlier.ledger;
    }
    insert_tombstone(database, &stream, &tombstone)?;
    Ok(true)
}

/// Reads a frame's [`TOMBSTONE_COLUMNS`], and returns its stream and the tombstone that stands for it.
pub fn tombstone_for(row: &Row) -> rusqlite::Result<(String, Tombstone)> {
    let (stream, run, start, length, last, from, to, dropped) = row.try_into()?;
    let ledger = Ledger { dropped, ..Ledger::default() };
    Ok((stream, Tombstone { slice: Slice { run, start, length, last }, from, to, ledger }))
}

pub fn insert_tombstone(database: &Connection, stream: &str, tombstone: &Tombstone) -> Result<()> {
    let Tombstone { slice, from, to, ledger } = tombstone;
    database
        .prepare_cached(
            "INSERT INTO frame (stream, run, start, length, last, delivered, form, earliest, latest, messages, bytes)
             VALUES (?, ?, ?, ?, ?, 0, ?, ?, ?, ?, ?)",
        )?
        .execute(params![
            stream,
            slice.run,
            slice.start,
            slice.length,
            slice.last,
            TOMBSTONE,
            from,
            to,
            ledger.messages(),
            tombstone.encode()
        ])?;
    Ok(())
}

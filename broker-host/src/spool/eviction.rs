//! Keeps the spool within its capacity, losing as little as it can.
//!
//! Frames that central has are deleted first. Then frames that wait are reduced to their totals, and only
//! then replaced by tombstones. Each step takes the oldest frame first. A frame of verbatim payloads has no
//! useful totals, so it stays whole until it is replaced.
//!
//! The *spool* is the database where *frames* of merged readings wait for central, the server. *Totals* are each
//! series' count, sum, minimum and maximum in a period, and a *tombstone* says how many messages were lost.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};
use weir_cdm::frame::{self, Catalogue, Envelope, TimedFrame, Tombstone};
use weir_cdm::policy::Encoding;
use weir_cdm::time::rfc3339;

use super::frames::{Form, SETTLED, WAITING};
use super::{Spool, catalogues, tombstones};

/// The catalogue last used for coarsening, which the next frame usually shares.
struct CachedCatalogue {
    stream: String,
    generation: u32,
    catalogue: Catalogue,
}

impl Spool {
    /// Reduces the oldest frames that wait to totals, for a budget that cannot pay for their items.
    pub(crate) fn coarsen_backlog(&self, max_frames: usize) -> Result<()> {
        let sql = format!("SELECT 1 FROM frame WHERE delivered = {WAITING} AND form = {}", Form::Original);
        if !self.database().prepare_cached(&sql)?.exists([])? {
            return Ok(());
        }
        self.write(|database| {
            let mut cache = None;
            for _ in 0..max_frames {
                if !coarsen_oldest(database, &mut cache, "the budget is short")? {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Deletes the oldest frames that central has acknowledged or refused. Returns whether there were any.
    pub fn forget_delivered(&self, max_frames: usize) -> Result<bool> {
        self.write(|database| {
            let mut deleted = 0;
            while deleted < max_frames && delete_oldest_settled(database)? {
                deleted += 1;
            }
            Ok(deleted > 0)
        })
    }
}

/// Returns the bytes that count toward the spool's capacity. Triggers keep the sum.
pub(super) fn used_bytes(database: &Connection) -> Result<u64> {
    Ok(database.prepare_cached("SELECT bytes FROM usage")?.query_row([], |row| row.get(0))?)
}

/// Evicts until the spool holds at most `capacity` bytes, or nothing but tombstones.
pub(super) fn shrink_to(database: &Connection, capacity: u64) -> Result<()> {
    let mut cache = None;
    while used_bytes(database)? > capacity {
        let has_evicted = delete_oldest_settled(database)?
            || coarsen_oldest(database, &mut cache, "the spool is full")?
            || drop_oldest(database)?;
        if !has_evicted {
            break;
        }
    }
    Ok(())
}

/// Returns whether there was a frame to delete.
fn delete_oldest_settled(database: &Connection) -> Result<bool> {
    let sql = format!("DELETE FROM frame WHERE id = (SELECT min(id) FROM frame WHERE delivered = {SETTLED})");
    Ok(database.prepare_cached(&sql)?.execute([])? > 0)
}

/// Reduces the oldest waiting frame that still has its items to totals, and logs that with `reason`.
/// Returns whether there was such a frame.
fn coarsen_oldest(database: &Connection, cache: &mut Option<CachedCatalogue>, reason: &str) -> Result<bool> {
    let sql = format!(
        "SELECT id, stream, generation, bytes FROM frame WHERE delivered = {WAITING} AND form = {} ORDER BY id LIMIT 1",
        Form::Original
    );
    let oldest: Option<(i64, String, u32, Vec<u8>)> =
        database.prepare_cached(&sql)?.query_row([], |row| row.try_into()).optional()?;
    let Some((id, stream, generation, mut bytes)) = oldest else { return Ok(false) };
    let mut catalogue = match cache.take() {
        Some(cached) if cached.stream == stream && cached.generation == generation => cached.catalogue,
        _ => catalogues::read(database, &stream, generation)?,
    };
    // A frame that cannot be made smaller is marked all the same, so that eviction moves on.
    if let Ok(mut timed) = TimedFrame::decode(&bytes, &mut catalogue) {
        timed.coarsen_to_totals();
        let totals = if frame::version(&bytes) == Some(frame::VERSION) {
            timed.frame.encode(&catalogue, Encoding::Packed)
        } else {
            timed.encode(&catalogue, Encoding::Packed)
        };
        if totals.len() < bytes.len() {
            bytes = totals;
        }
    }
    let sql = format!("UPDATE frame SET form = {}, bytes = ? WHERE id = ?", Form::Irreducible);
    database.prepare_cached(&sql)?.execute(params![bytes, id])?;
    tracing::warn!("{reason}: the oldest frame of {stream} now holds totals only");
    *cache = Some(CachedCatalogue { stream, generation, catalogue });
    Ok(true)
}

/// Replaces the oldest waiting frame that cannot be made smaller by a tombstone. Returns whether there was one.
fn drop_oldest(database: &Connection) -> Result<bool> {
    let sql = format!(
        "DELETE FROM frame WHERE id = (SELECT min(id) FROM frame WHERE delivered = {WAITING} AND form = {})
         RETURNING {}",
        Form::Irreducible,
        tombstones::COLUMNS
    );
    let dropped = database.prepare_cached(&sql)?.query_row([], tombstones::for_frame).optional()?;
    let Some((stream, mut tombstone)) = dropped else { return Ok(false) };
    tracing::error!(
        "the spool is full: {} messages of {stream} from {} to {} are dropped",
        tombstone.ledger.dropped,
        rfc3339(tombstone.from),
        rfc3339(tombstone.to)
    );
    absorb_preceding(database, &stream, &mut tombstone)?;
    tombstones::insert(database, &stream, &tombstone)?;
    Ok(true)
}

/// Merges into `tombstone` the waiting one that ends where it starts. Otherwise tombstones would fill the
/// spool in their turn.
fn absorb_preceding(database: &Connection, stream: &str, tombstone: &mut Tombstone) -> Result<()> {
    let sql = format!(
        "DELETE FROM frame WHERE stream = ? AND run = ? AND form = ? AND start + length = ?
         AND NOT last AND delivered = {WAITING} RETURNING bytes"
    );
    let values = params![stream, tombstone.slice.run, Form::Tombstone as u8, tombstone.slice.start];
    let bytes: Option<Vec<u8>> =
        database.prepare_cached(&sql)?.query_row(values, |row| row.get(0)).optional()?;
    if let Some(bytes) = bytes
        && let Envelope::Tombstone(preceding) = frame::open(&bytes)?
    {
        tombstone.slice.start = preceding.slice.start;
        tombstone.slice.length += preceding.slice.length;
        tombstone.from = tombstone.from.min(preceding.from);
        tombstone.to = tombstone.to.max(preceding.to);
        tombstone.ledger += preceding.ledger;
    }
    Ok(())
}

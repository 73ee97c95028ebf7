//! Reassembly of the messages that a gateway splits into pieces to get them over its link.
//!
//! The pieces wait in the store, and not in memory, because each may reach a different central.

use std::time::Duration;

use anyhow::{Result, ensure};
use weir_cdm::control::link::{Piece, message_id};
use weir_cdm::frame::MAX_FRAME_BYTES;
use weir_cdm::ranges::Ranges;
use weir_cdm::time::{Time, TimeExt};

use crate::database::{Transaction, params};
use crate::model::Assembly;

/// Once a source's waiting pieces exceed this, they are all deleted, and its gateway sends them again.
const MAX_PIECE_BYTES_PER_SOURCE: u64 = 4 * MAX_FRAME_BYTES as u64;
const MAX_PIECE_AGE: Duration = Duration::from_secs(30 * 86_400);

/// Stores a piece. If that completes its message, returns the message and deletes its pieces.
pub(crate) fn add(tx: &Transaction<'_>, source: i64, piece: &Piece, now: Time) -> Result<Assembly> {
    let size = piece.size as usize;
    let end = piece.offset as usize + piece.bytes.len();
    ensure!(
        size <= MAX_FRAME_BYTES && !piece.bytes.is_empty() && end <= size,
        "a piece must lie within its message, which may have {MAX_FRAME_BYTES} bytes"
    );
    evict(tx, source, now)?;
    tx.run(
        "INSERT INTO piece VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT (source, message, start) DO UPDATE SET received = ?4, bytes = ?5",
        params![source, piece.id, piece.offset, now, piece.bytes.as_slice()],
    )?;
    let sql = "SELECT start, start + length(bytes) FROM piece WHERE source = ? AND message = ?";
    let held = Ranges::from(tx.all::<(u64, u64)>(sql, [source, piece.id])?);
    if let Some(gap) = held.gaps(0..size as u64).first() {
        return Ok(Assembly::Partial(gap.start as u32));
    }
    let sql = "DELETE FROM piece WHERE source = ? AND message = ? RETURNING start, bytes";
    let mut message = vec![0; size];
    for (start, bytes) in tx.run_returning::<(usize, Vec<u8>)>(sql, [source, piece.id])? {
        if let Some(place) = message.get_mut(start..start + bytes.len()) {
            place.copy_from_slice(&bytes);
        }
    }
    // The id is a hash of the message. If a piece was damaged on its way, the gateway starts again.
    Ok(if message_id(&message) == piece.id { Assembly::Whole(message) } else { Assembly::Partial(0) })
}

/// Deletes a source's pieces that are too old, or all of them if they take too much room.
fn evict(tx: &Transaction<'_>, source: i64, now: Time) -> Result<()> {
    let sql = "DELETE FROM piece WHERE source = ?1
               AND (received < ?2 OR (SELECT sum(length(bytes)) FROM piece WHERE source = ?1) > ?3)";
    tx.run(sql, params![source, now.minus(MAX_PIECE_AGE), MAX_PIECE_BYTES_PER_SOURCE])
}

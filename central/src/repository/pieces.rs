//! Messages that come in pieces. The pieces wait in the store, because each may reach another central.

use anyhow::{Result, ensure};
use weir_cdm::control::link::{Piece, message_id};
use weir_cdm::frame::MAX_FRAME_BYTES;
use weir_cdm::ranges::Ranges;
use weir_cdm::time::{DAY, Time};

use super::Tables;
use super::sql::params;

/// For each source. Beyond it, the pieces of its other messages are forgotten and sent again.
const MAX_PIECE_BYTES: u64 = 4 * MAX_FRAME_BYTES as u64;
const MAX_PIECE_AGE: i64 = 30 * DAY;

/// What has arrived of a message.
pub enum Assembly {
    /// This many bytes from its start.
    Partial(u32),
    Whole(Vec<u8>),
}

impl Tables {
    /// Stores a piece. With the last one it returns the message, and forgets the pieces.
    pub fn add_piece(&self, source: i64, piece: &Piece, now: Time) -> Result<Assembly> {
        let (size, start) = (piece.size as usize, piece.offset as usize);
        ensure!(
            size <= MAX_FRAME_BYTES && !piece.bytes.is_empty() && start + piece.bytes.len() <= size,
            "a piece must lie within its message, which may have {MAX_FRAME_BYTES} bytes"
        );
        self.forget_stale_pieces(source, now)?;
        self.run(
            "INSERT INTO piece VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (source, message, start) DO UPDATE SET received = ?4, bytes = ?5",
            params![source, piece.id, piece.offset, now, piece.bytes.as_slice()],
        )?;
        let sql = "SELECT start, start + length(bytes) FROM piece WHERE source = ? AND message = ?";
        let held = Ranges::from(self.all::<(u64, u64)>(sql, [source, piece.id])?);
        if let Some(gap) = held.gaps(0..size as u64).first() {
            return Ok(Assembly::Partial(gap.start as u32));
        }
        let sql = "DELETE FROM piece WHERE source = ? AND message = ? RETURNING start, bytes";
        let mut message = vec![0; size];
        for (start, bytes) in self.all::<(usize, Vec<u8>)>(sql, [source, piece.id])? {
            if let Some(place) = message.get_mut(start..start + bytes.len()) {
                place.copy_from_slice(&bytes);
            }
        }
        // A piece that was damaged on its way costs a resend, and not the message.
        Ok(if message_id(&message) == piece.id { Assembly::Whole(message) } else { Assembly::Partial(0) })
    }

    fn forget_stale_pieces(&self, source: i64, now: Time) -> Result<()> {
        let sql = "DELETE FROM piece WHERE source = ?1
                   AND (received < ?2 OR (SELECT sum(length(bytes)) FROM piece WHERE source = ?1) > ?3)";
        self.run(sql, params![source, now.saturating_sub(MAX_PIECE_AGE), MAX_PIECE_BYTES]).map(drop)
    }
}

//! Makes and stores tombstones. A tombstone is sent in place of a frame that central will never get, so
//! that central counts its messages as dropped and stops waiting for its positions.

use std::ops::Range;

use anyhow::Result;
use rusqlite::{Connection, Row, params};
use weir_cdm::frame::{Slice, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::Time;

use super::frames::{Form, WAITING};

/// The columns of `frame` that [`for_frame`] reads.
pub(super) const COLUMNS: &str = "stream, run, start, length, last, earliest, latest, messages";

/// Reads a frame's [`COLUMNS`], and returns its stream and the tombstone that stands for it.
pub(super) fn for_frame(row: &Row) -> rusqlite::Result<(String, Tombstone)> {
    let tombstone = Tombstone {
        slice: Slice {
            run: row.get("run")?,
            start: row.get("start")?,
            length: row.get("length")?,
            last: row.get("last")?,
        },
        from: row.get("earliest")?,
        to: row.get("latest")?,
        ledger: Ledger { dropped: row.get("messages")?, ..Ledger::default() },
    };
    Ok((row.get("stream")?, tombstone))
}

/// Returns a tombstone, counting no messages, for positions of which the spool has no frames. Their times
/// are unknown, so it reaches from the start of the run to the next frame, or else to the run's watermark.
pub(super) fn for_gap(database: &Connection, stream: &str, run: u32, gap: Range<u64>) -> Result<Tombstone> {
    let (from, to, last): (Time, Time, bool) = database.query_row(
        "SELECT began,
                coalesce((SELECT latest FROM frame WHERE stream = ?1 AND run = ?2 AND start >= ?3 ORDER BY start LIMIT 1), watermark),
                closed AND position = ?3
         FROM run WHERE stream = ?1 AND run = ?2",
        params![stream, run, gap.end],
        |row| row.try_into(),
    )?;
    let mut length = gap.end - gap.start;
    if last {
        // The end of a run takes a position of its own, which holds no message.
        length -= 1;
    }
    Ok(Tombstone {
        slice: Slice { run, start: gap.start, length, last },
        from: from.min(to),
        to: to.max(from),
        ledger: Ledger::default(),
    })
}

/// Adds a tombstone that waits to be sent.
pub(super) fn insert(database: &Connection, stream: &str, tombstone: &Tombstone) -> Result<()> {
    let Tombstone { slice, from, to, ledger } = tombstone;
    let sql = format!(
        "INSERT INTO frame (stream, run, start, length, last, delivered, form, earliest, latest, messages, bytes)
         VALUES (?, ?, ?, ?, ?, {WAITING}, {}, ?, ?, ?, ?)",
        Form::Tombstone
    );
    database.prepare_cached(&sql)?.execute(params![
        stream,
        slice.run,
        slice.start,
        slice.length,
        slice.last,
        from,
        to,
        ledger.messages(),
        tombstone.encode()
    ])?;
    Ok(())
}

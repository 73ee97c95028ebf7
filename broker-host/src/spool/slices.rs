//! Keeps what is needed to replay each committed slice, for as long as the journal holds its messages.
//!
//! The *journal* is the log of a stream's raw messages, a *run* is the part of it written since one start of the
//! gateway, and a *slice* is the part of a run that was merged into one frame for central. Merging loses detail,
//! so a user's request for the raw readings (a *drill-down*) is answered by replaying the slice. The trial of a
//! new module, the WebAssembly code that merges, replays slices too. A replay starts from a *checkpoint*: the
//! module, its settings and its state when the slice began.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};
use weir_cdm::control::Digest;
use weir_cdm::frame::Slice;
use weir_cdm::time::Time;

use super::Spool;
use super::checkpoints::{self, Checkpoint};
use super::frames::EncodedFrame;

/// All that is needed, beside the journal, to make a committed slice's frame again.
#[derive(Default)]
pub(crate) struct SliceRecord {
    pub slice: Slice,
    /// The generation of the catalogue that the frame used.
    pub generation: u32,
    pub watermark: Time,
    /// Whether the slice ended with a period.
    pub periodic: bool,
    /// What the slice started from.
    pub checkpoint: Checkpoint,
    /// The positions of the messages that the module was not given.
    pub quarantined: BTreeSet<u64>,
}

impl Spool {
    /// Returns the slice that starts at a position of a run.
    pub(crate) fn slice(&self, stream: &str, run: u32, start: u64) -> Result<Option<SliceRecord>> {
        let database = self.database();
        let sql = "SELECT * FROM slice WHERE stream = ? AND run = ? AND start = ?";
        let found = database.query_row(sql, params![stream, run, start], read).optional()?;
        let Some((record, checkpoint_id)) = found else { return Ok(None) };
        Ok(Some(SliceRecord { checkpoint: checkpoints::read(&database, checkpoint_id)?, ..record }))
    }

    /// Returns the stream's newest slice with any messages, and its frame, if the spool still has both.
    pub(crate) fn newest_slice(&self, stream: &str) -> Result<Option<(SliceRecord, Vec<u8>)>> {
        let sql = "SELECT run, start, bytes FROM frame
                   WHERE +stream = ? AND messages > 0 AND generation IS NOT NULL ORDER BY id DESC LIMIT 1";
        let newest = self.database().query_row(sql, [stream], |row| row.try_into()).optional()?;
        let Some((run, start, frame)) = newest else { return Ok(None) };
        Ok(self.slice(stream, run, start)?.map(|record| (record, frame)))
    }

    /// Returns the bytes that a stream's slices and checkpoints take. They count toward the journal's size.
    pub fn slice_bytes(&self, stream: &str) -> Result<u64> {
        let database = self.database();
        let mut bytes = database.prepare_cached("SELECT bytes FROM stream WHERE name = ?")?;
        Ok(bytes.query_row([stream], |row| row.get(0)).optional()?.unwrap_or(0))
    }

    /// Forgets the slices that the journal no longer holds. `held` has each of its runs, with the
    /// position of the first record that it still has.
    pub(crate) fn forget_slices(&self, stream: &str, held: &[(u32, u64)]) -> Result<()> {
        self.write(|database| {
            let mut runs = database.prepare_cached("SELECT DISTINCT run FROM slice WHERE stream = ?")?;
            let runs: Vec<u32> = runs.query_map([stream], |row| row.get(0))?.collect::<Result<_, _>>()?;
            let mut forget =
                database.prepare_cached("DELETE FROM slice WHERE stream = ? AND run = ? AND start < ?")?;
            for run in runs {
                let first =
                    held.iter().find(|(held, _)| *held == run).map_or(i64::MAX as u64, |&(_, first)| first);
                forget.execute(params![stream, run, first])?;
            }
            checkpoints::forget_unused(database, stream)
        })
    }

    /// Returns the modules that the stored checkpoints name.
    pub(crate) fn modules_in_use(&self) -> Result<Vec<Digest>> {
        let database = self.database();
        let mut modules = database.prepare(
            "SELECT module FROM recipe UNION SELECT decoder FROM recipe WHERE decoder IS NOT NULL",
        )?;
        Ok(modules.query_map([], |row| row.get(0).map(Digest::new))?.collect::<Result<_, _>>()?)
    }
}

pub(super) fn insert(
    database: &Connection,
    stream: &str,
    frame: &EncodedFrame,
    checkpoint_id: i64,
    quarantined: &BTreeSet<u64>,
) -> Result<()> {
    let Slice { run, start, length, last } = frame.header.slice;
    let quarantined: Vec<_> = quarantined.iter().map(u64::to_string).collect();
    // An empty slice has the same start as the next, which replaces it.
    database
        .prepare_cached("DELETE FROM slice WHERE stream = ? AND run = ? AND start = ?")?
        .execute(params![stream, run, start])?;
    database.prepare_cached("INSERT INTO slice VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
        stream,
        run,
        start,
        length,
        last,
        frame.header.generation,
        checkpoint_id,
        frame.header.watermark,
        frame.periodic,
        quarantined.join(" ")
    ])?;
    Ok(())
}

/// Returns a slice's record without its checkpoint, and the checkpoint's id.
fn read(row: &Row) -> rusqlite::Result<(SliceRecord, i64)> {
    let quarantined: String = row.get("quarantined")?;
    let record = SliceRecord {
        slice: Slice {
            run: row.get("run")?,
            start: row.get("start")?,
            length: row.get("length")?,
            last: row.get("last")?,
        },
        generation: row.get("generation")?,
        watermark: row.get("watermark")?,
        periodic: row.get("periodic")?,
        checkpoint: Checkpoint::default(),
        quarantined: quarantined.split(' ').filter_map(|position| position.parse().ok()).collect(),
    };
    Ok((record, row.get("recipe")?))
}

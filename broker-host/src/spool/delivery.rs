//! The uplink's side of the spool: what is still to be sent, and what central has.

use std::ops::Range;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};
use weir_cdm::frame::{Slice, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_cdm::ranges::Ranges;
use weir_cdm::time::Time;

use super::{Spool, room};

/// A frame or tombstone that central has not acknowledged.
pub struct Waiting {
    pub id: i64,
    pub stream: String,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub frames: u64,
    pub bytes: u64,
    pub from: Option<Time>,
    pub runs: Vec<u32>,
}

impl Spool {
    /// The first frame that waits with an id above `after`.
    pub fn next_waiting(&self, after: i64) -> Result<Option<Waiting>> {
        let database = self.database();
        let mut next = database.prepare_cached(
            "SELECT id, stream, bytes FROM frame WHERE delivered = 0 AND id > ? ORDER BY id LIMIT 1",
        )?;
        Ok(next
            .query_row([after], |row| {
                Ok(Waiting { id: row.get(0)?, stream: row.get(1)?, bytes: row.get(2)? })
            })
            .optional()?)
    }

    /// Returns the id of the first frame above `after` that waits, leaving out those of some streams.
    pub fn next_waiting_id(&self, after: i64, except: &[&str]) -> Result<Option<i64>> {
        // A stream's name cannot hold a slash.
        let except = format!("/{}/", except.join("/"));
        let sql = "SELECT id FROM frame WHERE delivered = 0 AND id > ? AND instr(?, '/' || stream || '/') = 0
                   ORDER BY id LIMIT 1";
        Ok(self
            .database()
            .prepare_cached(sql)?
            .query_row(params![after, except], |row| row.get(0))
            .optional()?)
    }

    pub fn waiting_of_generation(&self, stream: &str, generation: u32) -> Result<Vec<i64>> {
        let database = self.database();
        let mut waiting = database
            .prepare("SELECT id FROM frame WHERE delivered = 0 AND +stream = ? AND generation = ?")?;
        Ok(waiting.query_map(params![stream, generation], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// Stops sending a frame that central has refused, and sends a tombstone for it. The frame is kept
    /// as if it had been delivered. Returns its stream and generation, or `None` if it is no frame that waits.
    pub fn give_up(&self, id: i64) -> Result<Option<(String, u32)>> {
        let sql = format!(
            "UPDATE frame SET delivered = 1, refusals = refusals + 1 WHERE id = ? AND delivered = 0 AND form != ?
             RETURNING {}",
            room::TOMBSTONE_COLUMNS
        );
        self.write(|database| {
            let refused =
                database.query_row(&sql, params![id, room::TOMBSTONE], room::tombstone_for).optional()?;
            let Some((stream, tombstone)) = refused else { return Ok(None) };
            room::insert_tombstone(database, &stream, &tombstone)?;
            let generation =
                database.query_row("SELECT generation FROM frame WHERE id = ?", [id], |row| row.get(0))?;
            Ok(Some((stream, generation)))
        })
    }

    /// Lets the frames that were refused once wait again, as a central that has started anew may take them.
    pub fn offer_refused_again(&self) -> Result<()> {
        self.write(|database| {
            database.execute("UPDATE frame SET delivered = 0, refusals = 2 WHERE refusals = 1", [])?;
            Ok(())
        })
    }

    pub fn waiting(&self, id: i64) -> Result<Option<Waiting>> {
        Ok(self.next_waiting(id - 1)?.filter(|frame| frame.id == id))
    }

    pub fn last_frame_id(&self) -> Result<i64> {
        Ok(self.database().query_row("SELECT coalesce(max(id), 0) FROM frame", [], |row| row.get(0))?)
    }

    /// The id of each stream's newest frame that waits.
    pub fn newest_waiting(&self) -> Result<Vec<i64>> {
        let database = self.database();
        let mut newest =
            database.prepare_cached("SELECT max(id) FROM frame WHERE delivered = 0 GROUP BY +stream")?;
        Ok(newest.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn backlog(&self, stream: &str) -> Result<Backlog> {
        let database = self.database();
        let mut runs = database.prepare_cached("SELECT run, count(*), sum(length(bytes)), min(earliest) FROM frame WHERE delivered = 0 AND +stream = ? GROUP BY run")?;
        let mut backlog = Backlog::default();
        for run in runs.query_map([stream], |row| <(u32, u64, u64, Time)>::try_from(row))? {
            let (run, frames, bytes, from) = run?;
            backlog.runs.push(run);
            backlog.frames += frames;
            backlog.bytes += bytes;
            backlog.from = Some(backlog.from.map_or(from, |other| other.min(from)));
        }
        Ok(backlog)
    }

    /// Marks the frames within ranges as delivered, and gives their ids.
    pub fn acknowledge(&self, ranges: &[(String, u32, u64, u64)]) -> Result<Vec<i64>> {
        self.write(|database| {
            let mut ids = Vec::new();
            for (stream, run, start, end) in ranges {
                ids.extend(mark_delivered(database, stream, *run, *start..*end)?);
            }
            Ok(ids)
        })
    }

    /// Takes central's word for what it has of a run up to `end`. Frames that it lacks wait again,
    /// and what the spool lacks too becomes a tombstone. Gives the ids that are newly delivered,
    /// and whether anything has to be sent again.
    pub fn reconcile(&self, stream: &str, run: u32, end: u64, held: &Ranges) -> Result<(Vec<i64>, bool)> {
        self.write(|database| {
            let (mut delivered, mut revived) = (Vec::new(), false);
            for range in held.iter() {
                delivered.extend(mark_delivered(database, stream, run, range)?);
            }
            for gap in held.gaps(0..end) {
                let overlapping = "stream = ?1 AND run = ?2 AND start < ?4 AND start + length + last > ?3";
                let values = params![stream, run, gap.start, gap.end];
                revived |= database
                    .prepare_cached(&format!(
                        "UPDATE frame SET delivered = 0 WHERE +delivered = 1 AND refusals IN (0, 2) AND {overlapping}"
                    ))?
                    .execute(values)?
                    > 0;
                let mut kept = database.prepare_cached(&format!(
                    "SELECT start, start + length + last FROM frame WHERE {overlapping}"
                ))?;
                let kept: Vec<(u64, u64)> =
                    kept.query_map(values, |row| row.try_into())?.collect::<Result<_, _>>()?;
                for lost in Ranges::from(kept).gaps(gap) {
                    bury(database, stream, run, lost)?;
                    revived = true;
                }
            }
            Ok((delivered, revived))
        })
    }

    /// Reduces the oldest frames that wait to totals, for a budget that cannot pay for their items.
    pub fn coarsen_backlog(&self, at_most: usize) -> Result<()> {
        if !room::has_items_waiting(&self.database())? {
            return Ok(());
        }
        self.write(|database| {
            let (mut catalogues, mut coarsened) = (None, 0);
            while coarsened < at_most
                && room::coarsen_oldest(database, &mut catalogues, "the budget is short")?
            {
                coarsened += 1;
            }
            Ok(())
        })
    }

    /// Frees the room of frames that were delivered. Says whether there were any.
    pub fn forget_delivered(&self, at_most: usize) -> Result<bool> {
        self.write(|database| {
            let mut forgotten = 0;
            while forgotten < at_most && room::forget_delivered(database)? {
                forgotten += 1;
            }
            Ok(forgotten > 0)
        })
    }
}

fn mark_delivered(database: &Connection, stream: &str, run: u32, range: Range<u64>) -> Result<Vec<i64>> {
    let mut within = database.prepare_cached(
        "UPDATE frame SET delivered = 1
         WHERE stream = ?1 AND run = ?2 AND start >= ?3 AND start < ?4 AND start + length + last <= ?4 AND +delivered = 0 RETURNING id",
    )?;
    let clamp = |position: u64| position.min(i64::MAX as u64);
    Ok(within
        .query_map(params![stream, run, clamp(range.start), clamp(range.end)], |row| row.get(0))?
        .collect::<Result<_, _>>()?)
}

/// Writes a tombstone for delivered positions that both the spool and central have lost.
fn bury(database: &Connection, stream: &str, run: u32, lost: Range<u64>) -> Result<()> {
    let mut tombstone = empty_tombstone(database, stream, run, lost)?;
    let length = tombstone.slice.length;
    tracing::error!(
        "central has lost up to {length} messages of {stream}, and the spool no longer has their frames"
    );
    tombstone.ledger.dropped = length;
    room::insert_tombstone(database, stream, &tombstone)
}

/// Returns a tombstone that covers positions for which the spool has no frames, and counts no messages.
pub(super) fn empty_tombstone(
    database: &Connection,
    stream: &str,
    run: u32,
    gap: Range<u64>,
) -> Result<Tombstone> {
    let (from, to, last): (Time, Time, bool) = database.query_row(
        "SELECT began, coalesce((SELECT latest FROM frame WHERE stream = ?1 AND run = ?2 AND start >= ?3 ORDER BY start LIMIT 1), watermark), closed AND position = ?3
         FROM run WHERE stream = ?1 AND run = ?2",
        params![stream, run, gap.end],
        |row| row.try_into(),
    )?;
    Ok(Tombstone {
        slice: Slice { run, start: gap.start, length: gap.end - gap.start - u64::from(last), last },
        from: from.min(to),
        to: to.max(from),
        ledger: Ledger::default(),
    })
}

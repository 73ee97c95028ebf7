//! The uplink's side of the spool: which frames wait to be sent, and which central has.
//!
//! Frames have ids that rise in the order of their commits. Central acknowledges ranges of a run's
//! positions. A row covers `start .. start + length + last`, because the end of a run takes a position.
//! In the SQL, a `+` before a column keeps SQLite from choosing that column's index.

use std::ops::Range;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};
use weir_cdm::ranges::Ranges;
use weir_cdm::time::Time;

use super::frames::{Form, Refusal, SETTLED, WAITING};
use super::{Spool, tombstones};

/// A frame or tombstone that waits to be sent or acknowledged.
pub struct PendingFrame {
    pub(crate) id: i64,
    pub(crate) stream: String,
    pub(crate) bytes: Vec<u8>,
}

/// A summary of one stream's waiting frames.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Backlog {
    pub frames: u64,
    pub bytes: u64,
    /// The time of their earliest reading.
    pub from: Option<Time>,
    /// The runs that they belong to.
    pub runs: Vec<u32>,
}

/// Positions that central has stored.
pub(crate) struct AckedRange {
    pub stream: String,
    pub run: u32,
    pub positions: Range<u64>,
}

/// What a comparison with central has changed in the spool.
#[derive(Default)]
pub(crate) struct Reconciled {
    /// The ids of waiting frames that central turned out to have.
    pub delivered: Vec<i64>,
    /// Whether central lacks positions that it once had, so that there is more to send.
    pub has_backlog_grown: bool,
}

/// Where a frame that central has refused came from.
pub(crate) struct RefusedFrame {
    pub stream: String,
    /// The generation of its catalogue.
    pub generation: u32,
}

impl Spool {
    /// Returns the first waiting frame whose id is above `after`.
    pub fn next_waiting(&self, after: i64) -> Result<Option<PendingFrame>> {
        let sql = format!(
            "SELECT id, stream, bytes FROM frame WHERE delivered = {WAITING} AND id > ? ORDER BY id LIMIT 1"
        );
        let read = |row: &Row| Ok(PendingFrame { id: row.get(0)?, stream: row.get(1)?, bytes: row.get(2)? });
        Ok(self.database().prepare_cached(&sql)?.query_row([after], read).optional()?)
    }

    /// Returns the first id above `after` of a waiting frame that is not of one of the streams `except`.
    pub(crate) fn next_waiting_id(&self, after: i64, except: &[&str]) -> Result<Option<i64>> {
        // A stream's name cannot hold a slash, so slashes can delimit the names.
        let except = format!("/{}/", except.join("/"));
        let sql = format!(
            "SELECT id FROM frame WHERE delivered = {WAITING} AND id > ? AND instr(?, '/' || stream || '/') = 0
             ORDER BY id LIMIT 1"
        );
        Ok(self
            .database()
            .prepare_cached(&sql)?
            .query_row(params![after, except], |row| row.get(0))
            .optional()?)
    }

    /// Returns whether any frame waits.
    pub(crate) fn has_waiting(&self) -> Result<bool> {
        Ok(self.next_waiting_id(0, &[])?.is_some())
    }

    /// Returns the frame with this id, if it waits.
    pub(crate) fn waiting(&self, id: i64) -> Result<Option<PendingFrame>> {
        Ok(self.next_waiting(id - 1)?.filter(|frame| frame.id == id))
    }

    /// Returns the ids of a stream's waiting frames that use this generation of its catalogue.
    pub(crate) fn waiting_of_generation(&self, stream: &str, generation: u32) -> Result<Vec<i64>> {
        let database = self.database();
        let sql =
            format!("SELECT id FROM frame WHERE delivered = {WAITING} AND +stream = ? AND generation = ?");
        let mut waiting = database.prepare(&sql)?;
        Ok(waiting.query_map(params![stream, generation], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// Returns the id of each stream's newest waiting frame.
    pub(crate) fn newest_waiting(&self) -> Result<Vec<i64>> {
        let database = self.database();
        let sql = format!("SELECT max(id) FROM frame WHERE delivered = {WAITING} GROUP BY +stream");
        let mut newest = database.prepare_cached(&sql)?;
        Ok(newest.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// Returns the highest id of any frame in the spool, or 0 if there is none.
    pub(crate) fn last_frame_id(&self) -> Result<i64> {
        Ok(self.database().query_row("SELECT coalesce(max(id), 0) FROM frame", [], |row| row.get(0))?)
    }

    pub(crate) fn backlog(&self, stream: &str) -> Result<Backlog> {
        let database = self.database();
        let mut by_run = database.prepare_cached(&format!(
            "SELECT run, count(*) AS frames, sum(length(bytes)) AS size, min(earliest) AS oldest
             FROM frame WHERE delivered = {WAITING} AND +stream = ? GROUP BY run"
        ))?;
        let mut rows = by_run.query([stream])?;
        let mut backlog = Backlog::default();
        while let Some(row) = rows.next()? {
            let oldest: Time = row.get("oldest")?;
            backlog.runs.push(row.get("run")?);
            backlog.frames += row.get::<_, u64>("frames")?;
            backlog.bytes += row.get::<_, u64>("size")?;
            backlog.from = Some(backlog.from.map_or(oldest, |other| other.min(oldest)));
        }
        Ok(backlog)
    }

    /// Marks the waiting frames that lie wholly within one of the ranges as delivered. Returns their ids.
    pub(crate) fn acknowledge(&self, ranges: &[AckedRange]) -> Result<Vec<i64>> {
        self.write(|database| {
            let mut ids = Vec::new();
            for range in ranges {
                ids.extend(mark_delivered(database, &range.stream, range.run, range.positions.clone())?);
            }
            Ok(ids)
        })
    }

    /// Brings the spool into line with `held`, the positions below `end` that central has of a run. Frames
    /// that central lacks wait again, and positions that the spool lacks too get a tombstone.
    pub(crate) fn reconcile(&self, stream: &str, run: u32, end: u64, held: &Ranges) -> Result<Reconciled> {
        const OVERLAPS_GAP: &str = "stream = ?1 AND run = ?2 AND start < ?4 AND start + length + last > ?3";
        // A frame that stands refused is not sent again: its tombstone is.
        let resend = format!(
            "UPDATE frame SET delivered = {WAITING}
             WHERE +delivered = {SETTLED} AND refusals IN ({}, {}) AND {OVERLAPS_GAP}",
            Refusal::Never,
            Refusal::OfferedAgain
        );
        let select_kept = format!("SELECT start, start + length + last FROM frame WHERE {OVERLAPS_GAP}");
        self.write(|database| {
            let mut outcome = Reconciled::default();
            for range in held.iter() {
                outcome.delivered.extend(mark_delivered(database, stream, run, range)?);
            }
            for gap in held.gaps(0..end) {
                let values = params![stream, run, gap.start, gap.end];
                if database.prepare_cached(&resend)?.execute(values)? > 0 {
                    outcome.has_backlog_grown = true;
                }
                let mut kept = database.prepare_cached(&select_kept)?;
                let kept: Vec<(u64, u64)> =
                    kept.query_map(values, |row| row.try_into())?.collect::<Result<_, _>>()?;
                for lost in Ranges::from(kept).gaps(gap) {
                    tombstone_range(database, stream, run, lost)?;
                    outcome.has_backlog_grown = true;
                }
            }
            Ok(outcome)
        })
    }

    /// Stops sending a frame that central has refused, and queues a tombstone for it. The frame is kept like
    /// a delivered one. Returns `None`, and does nothing, if `id` is a tombstone's or does not wait.
    pub(crate) fn mark_refused(&self, id: i64) -> Result<Option<RefusedFrame>> {
        let sql = format!(
            "UPDATE frame SET delivered = {SETTLED}, refusals = CASE refusals WHEN {never} THEN {once} ELSE {twice} END
             WHERE id = ? AND delivered = {WAITING} AND form != {tombstone} RETURNING {columns}",
            never = Refusal::Never,
            once = Refusal::Once,
            twice = Refusal::Twice,
            tombstone = Form::Tombstone,
            columns = tombstones::COLUMNS
        );
        self.write(|database| {
            let refused = database.query_row(&sql, [id], tombstones::for_frame).optional()?;
            let Some((stream, tombstone)) = refused else { return Ok(None) };
            tombstones::insert(database, &stream, &tombstone)?;
            let generation =
                database.query_row("SELECT generation FROM frame WHERE id = ?", [id], |row| row.get(0))?;
            Ok(Some(RefusedFrame { stream, generation }))
        })
    }

    /// Lets the frames that were refused once wait again, as a central that has restarted may accept them.
    pub(crate) fn offer_refused_again(&self) -> Result<()> {
        let sql = format!(
            "UPDATE frame SET delivered = {WAITING}, refusals = {} WHERE refusals = {}",
            Refusal::OfferedAgain,
            Refusal::Once
        );
        self.write(|database| {
            database.execute(&sql, [])?;
            Ok(())
        })
    }
}

/// Returns the ids of the waiting frames within `range`, which it marks as delivered.
fn mark_delivered(database: &Connection, stream: &str, run: u32, range: Range<u64>) -> Result<Vec<i64>> {
    let mut within = database.prepare_cached(&format!(
        "UPDATE frame SET delivered = {SETTLED}
         WHERE stream = ?1 AND run = ?2 AND start >= ?3 AND start < ?4 AND start + length + last <= ?4
         AND +delivered = {WAITING} RETURNING id"
    ))?;
    // SQLite's integers are signed.
    let clamp = |position: u64| position.min(i64::MAX as u64);
    Ok(within
        .query_map(params![stream, run, clamp(range.start), clamp(range.end)], |row| row.get(0))?
        .collect::<Result<_, _>>()?)
}

/// Writes a tombstone for delivered positions that both the spool and central have lost.
fn tombstone_range(database: &Connection, stream: &str, run: u32, lost: Range<u64>) -> Result<()> {
    let mut tombstone = tombstones::for_gap(database, stream, run, lost)?;
    let length = tombstone.slice.length;
    tracing::error!(
        "central has lost up to {length} messages of {stream}, and the spool no longer has their frames"
    );
    tombstone.ledger.dropped = length;
    tombstones::insert(database, stream, &tombstone)
}

//! The uplink's side of the spool: which frames wait to be sent, and which central has.
//!
//! Frames have ids that rise in the order of their commits. Central acknowledges ranges of a run's
//! positions. A row covers `start .. start + length + last`, because the end of a run takes a position.
//! In the SQL, a `+` before a column keeps SQLite from choosing that column's index.
//!
//! The *spool* is the gateway's database, a *frame* is a message of merged readings, and *positions* number a
//! stream's raw messages within a *run*, which lasts from one start of the gateway until it stops.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};
use weir_cdm::ranges::Ranges;
use weir_cdm::time::Time;

use super::frames::{Form, Refusal, SETTLED, WAITING};
use super::{Spool, tombstones};
use crate::lock;

/// What a frame counts toward the spool's capacity besides its bytes, as in the schema's triggers.
pub(crate) const ROW_BYTES: u64 = 100;

/// A frame or tombstone that waits to be sent or acknowledged.
pub struct PendingFrame {
    pub(crate) id: i64,
    pub(crate) stream: String,
    pub(crate) run: u32,
    pub(crate) ends_run: bool,
    pub(crate) bytes: Vec<u8>,
}

/// Some of one stream's waiting frames.
pub(crate) struct WaitingFrames {
    pub stream: String,
    /// What they count toward the spool's capacity.
    pub spool_bytes: u64,
    pub last_id: i64,
}

/// A summary of one stream's waiting frames.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Backlog {
    /// How many are still to be paid for. That leaves out the *unconfirmed* ones, which were sent without asking
    /// for an answer.
    pub frames: u64,
    pub bytes: u64,
    /// The time of the earliest reading of all that wait, as an unconfirmed frame may have been lost.
    pub from: Option<Time>,
    /// The runs of all that wait.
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
    /// Returns the bytes that the frames which central has not had count toward the capacity.
    pub(crate) fn waiting_bytes(&self) -> Result<u64> {
        let sql = format!(
            "SELECT coalesce(sum({ROW_BYTES} + length(bytes)), 0) FROM frame WHERE delivered = {WAITING}"
        );
        Ok(self.database().query_row(&sql, [], |row| row.get(0))?)
    }

    /// Returns the first waiting frame whose id is above `after`.
    pub fn next_waiting(&self, after: i64) -> Result<Option<PendingFrame>> {
        let sql = format!(
            "SELECT id, stream, run, last, bytes FROM frame WHERE delivered = {WAITING} AND id > ? ORDER BY id LIMIT 1"
        );
        let read = |row: &Row| {
            Ok(PendingFrame {
                id: row.get(0)?,
                stream: row.get(1)?,
                run: row.get(2)?,
                ends_run: row.get(3)?,
                bytes: row.get(4)?,
            })
        };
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

    /// Returns whether a waiting frame with an id up to `last_id` passes a test of its id. A `stream` of `None`
    /// selects every stream.
    pub(crate) fn any_waiting(
        &self,
        stream: Option<&str>,
        last_id: i64,
        test: impl Fn(i64) -> bool,
    ) -> Result<bool> {
        let database = self.database();
        let mut ids = database.prepare_cached(&format!(
            "SELECT id FROM frame WHERE delivered = {WAITING} AND id <= ?2 AND (?1 IS NULL OR +stream = ?1) ORDER BY id"
        ))?;
        for id in ids.query_map(params![stream, last_id], |row| row.get(0))? {
            if test(id?) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether more frames wait than this many, or more bytes.
    pub(crate) fn has_more_waiting_than(&self, frames: usize, bytes: usize) -> Result<bool> {
        let sql = format!(
            "SELECT count(*) > ?1 OR coalesce(sum(size), 0) > ?2
             FROM (SELECT length(bytes) AS size FROM frame WHERE delivered = {WAITING} LIMIT ?1 + 1)"
        );
        Ok(self.database().query_row(&sql, [frames, bytes], |row| row.get(0))?)
    }

    /// Sums up the waiting frames whose ids are above `after`, by stream.
    pub(crate) fn waiting_after(&self, after: i64) -> Result<Vec<WaitingFrames>> {
        let database = self.database();
        let mut by_stream = database.prepare_cached(&format!(
            "SELECT stream, sum({ROW_BYTES} + length(bytes)), max(id) FROM frame
             WHERE delivered = {WAITING} AND id > ? GROUP BY +stream"
        ))?;
        let read = |row: &Row| {
            Ok(WaitingFrames { stream: row.get(0)?, spool_bytes: row.get(1)?, last_id: row.get(2)? })
        };
        Ok(by_stream.query_map([after], read)?.collect::<Result<_, _>>()?)
    }

    /// Returns the bytes of frames beyond which a commit evicts some.
    pub(crate) fn capacity(&self) -> u64 {
        self.capacity.load(Relaxed)
    }

    /// Says which waiting frames were sent without asking for an answer, and are not known to be lost. This is
    /// not written to the disk, so after a crash they count as a backlog until central has answered a report.
    pub(crate) fn set_unconfirmed(&self, ids: BTreeSet<i64>) {
        let mut unconfirmed = lock(&self.unconfirmed);
        if *unconfirmed != ids {
            *unconfirmed = ids;
            self.changes.fetch_add(1, Relaxed);
        }
    }

    /// Returns whether any frame with an id up to `last_id` waits and is not merely unconfirmed.
    pub(crate) fn has_backlog(&self, last_id: i64) -> Result<bool> {
        let unconfirmed = lock(&self.unconfirmed).clone();
        self.any_waiting(None, last_id, |id| !unconfirmed.contains(&id))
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
        self.backlog_up_to(stream, i64::MAX)
    }

    /// As [`Spool::backlog`], but frames with ids above `last_id` are left out as the unconfirmed ones are.
    pub(crate) fn backlog_up_to(&self, stream: &str, last_id: i64) -> Result<Backlog> {
        let unconfirmed = lock(&self.unconfirmed).clone();
        let database = self.database();
        let mut waiting = database.prepare_cached(&format!(
            "SELECT id, run, length(bytes), earliest FROM frame WHERE delivered = {WAITING} AND +stream = ?"
        ))?;
        let mut backlog = Backlog::default();
        let mut runs = BTreeSet::new();
        for row in waiting.query_map([stream], |row| row.try_into())? {
            let (id, run, bytes, earliest): (i64, u32, u64, Time) = row?;
            runs.insert(run);
            backlog.from = Some(backlog.from.map_or(earliest, |other| other.min(earliest)));
            if id <= last_id && !unconfirmed.contains(&id) {
                backlog.frames += 1;
                backlog.bytes += bytes;
            }
        }
        backlog.runs.extend(runs);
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

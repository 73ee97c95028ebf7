//! Retention for the store's own records: slices whose readings are rolled up become one row.
//!
//! The row covers the same positions and has the sum of their ledgers, so a frame that is sent again
//! is still recognised, and nothing that central reports changes.

use std::ops::Range;

use anyhow::Result;
use weir_cdm::time::Time;

use super::ageing::{COMPACTED, ROLLED_UP};
use super::sql::params;
use super::{StoredSlice, Tables};

/// This many slices stay apart beside a gap in a run, and at its open end. A gateway that missed
/// their acknowledgements may send a tombstone for them and the gap together, and the loss is then
/// found from their own ledgers. This is a gateway's window of frames in flight. A longer tombstone
/// may overcount the loss, up to the number of positions in the gap.
const EDGE_SLICES: usize = 64;
/// A step begins this far back, to take in the slices that the last one left at the edge.
const SLICES_BEHIND: usize = 2 * EDGE_SLICES + 1;
const MAX_STEP_SLICES: usize = 8 * EDGE_SLICES;
const MAX_STEP_ROWS: usize = 1_000;

/// The span of stored or lost positions that holds a slice.
struct Extent {
    positions: Range<u64>,
    /// The run ends with it.
    closed: bool,
}

struct Thinning {
    slice: i64,
    earliest: Time,
    latest: Time,
    messages: u64,
}

impl Tables {
    /// Does one small piece of what is due for things older than `before`. Says whether there was any.
    pub(super) fn compact_some(&self, before: Time, now: Time) -> Result<bool> {
        if let Some(next) = self.slices("aged = ? LIMIT 1", [ROLLED_UP])?.pop() {
            if self.try_lock_source(next.source)? {
                self.compact_around(&next)?;
            }
            return Ok(true);
        }
        Ok(self.age_empty_slices(before)? || self.forget_old_windows(before, now)?)
    }

    /// A slice without readings has no age. It counts as rolled up once another follows it, as no
    /// longer one can replace it then, or once the run that it ends is old.
    fn age_empty_slices(&self, before: Time) -> Result<bool> {
        let sql = "UPDATE slice SET aged = ?1 WHERE id IN (
            SELECT id FROM slice AS own WHERE aged = 0 AND latest IS NULL AND (
                last = 0 AND length > 0 AND EXISTS (SELECT 1 FROM slice AS later
                    WHERE later.source = own.source AND later.run = own.run AND later.start = own.start + own.length)
                OR last = 1 AND EXISTS (SELECT 1 FROM span
                    WHERE span.source = own.source AND span.run = own.run AND closed = 1 AND watermark < ?2)
            ) LIMIT ?3)";
        Ok(self.run(sql, params![ROLLED_UP, before, MAX_STEP_ROWS])? > 0)
    }

    /// Windows wait for as long as a gateway is away or their query fails. A change to its readings
    /// makes a forgotten one due again.
    fn forget_old_windows(&self, before: Time, now: Time) -> Result<bool> {
        let sql = "DELETE FROM due WHERE (query, stop) IN
                   (SELECT query, stop FROM due WHERE stop < ? AND not_before > ? LIMIT ?)";
        Ok(self.run(sql, params![before, now, MAX_STEP_ROWS])? > 0)
    }

    /// Merges what can be merged near a rolled-up slice, and marks at least that one as compacted.
    fn compact_around(&self, next: &StoredSlice) -> Result<()> {
        let (source, run, start) = (next.source, next.slice.run, next.slice.start);
        let span = self.extent_of(next)?;
        let behind = "SELECT start FROM slice WHERE source = ? AND run = ? AND start >= ? AND start < ?
                      ORDER BY start DESC LIMIT 1 OFFSET ?";
        let first = self.first(behind, params![source, run, span.positions.start, start, SLICES_BEHIND])?;
        let first: u64 = first.map_or(span.positions.start, |(start,)| start);
        let near = "source = ? AND run = ? AND start >= ? AND start < ? ORDER BY start LIMIT ?";
        let values = params![source, run, first, span.positions.end, MAX_STEP_SLICES];
        let slices = self.slices(near, values)?;
        let levels = self.all::<(u8,)>(&format!("SELECT aged FROM slice WHERE {near}"), values)?;

        let is_cut_short = slices.len() == MAX_STEP_SLICES;
        let from = if span.positions.start == 0 { 0 } else { EDGE_SLICES };
        let to = slices.len().saturating_sub(if span.closed && !is_cut_short { 0 } else { EDGE_SLICES });
        // What is left out only because the step is full is for a later step.
        let done = if is_cut_short { slices[to].slice.start } else { span.positions.end };
        self.run(
            "UPDATE slice SET aged = ? WHERE source = ? AND run = ? AND start >= ? AND start < ? AND aged = ?",
            params![COMPACTED, source, run, first, done, ROLLED_UP],
        )?;

        let inner = slices.iter().zip(levels).take(to).skip(from);
        let rolled_up: Vec<_> =
            inner.filter(|(_, (level,))| *level >= ROLLED_UP).map(|(stored, _)| stored).collect();
        for chain in rolled_up.chunk_by(|earlier, later| is_continued_by(earlier, later)) {
            if chain.len() > 1 {
                self.merge_slices(chain)?;
            }
        }
        let is_whole_run = span.closed && span.positions.start == 0 && first == 0 && !is_cut_short;
        if is_whole_run && rolled_up.len() == slices.len() {
            slices.iter().try_for_each(|stored| self.forget_catalogue(source, stored.generation))?;
        }
        Ok(())
    }

    fn extent_of(&self, stored: &StoredSlice) -> Result<Extent> {
        let sql = "SELECT start, stop, closed FROM span WHERE source = ?1 AND run = ?2 AND start <= ?3 AND stop > ?3";
        let start = stored.slice.start;
        Ok(match self.first(sql, params![stored.source, stored.slice.run, start])? {
            Some((start, stop, closed)) => Extent { positions: start..stop, closed },
            // A slice of no length has no position.
            None => Extent { positions: start..start + 1, closed: false },
        })
    }

    /// Gives the first of successive slices the positions, times and ledgers of them all.
    fn merge_slices(&self, chain: &[&StoredSlice]) -> Result<()> {
        let mut merged = chain[0].clone();
        for later in &chain[1..] {
            merged.slice.length += later.slice.length;
            merged.ledger += later.ledger;
            merged.times = match (merged.times, later.times) {
                (Some(one), Some(other)) => Some((one.0.min(other.0), one.1.max(other.1))),
                (one, other) => one.or(other),
            };
        }
        let StoredSlice { id, source, slice, times, ledger, .. } = merged;
        let (earliest, latest) = times.unzip();
        let range = params![source, slice.run, slice.start, slice.start + slice.length];
        self.run("DELETE FROM slice WHERE source = ? AND run = ? AND start > ? AND start < ?", range)?;
        self.run("DELETE FROM parked WHERE source = ? AND run = ? AND start >= ? AND start < ?", range)?;
        self.run(
            "UPDATE slice SET length = ?, earliest = ?, latest = ?, ledger = ? WHERE id = ?",
            params![slice.length, earliest, latest, serde_json::to_string(&ledger)?, id],
        )?;
        let thinned = chain.iter().filter(|stored| stored.ledger.shed > 0);
        self.merge_thinning(source, id, &thinned.map(|stored| stored.id).collect::<Vec<_>>())
    }

    /// Joins the slices' stretches of thinning where they touch, as answers show them anyway. The latest
    /// goes under the id `kept`, where the next merge finds it.
    fn merge_thinning(&self, source: i64, kept: i64, slices: &[i64]) -> Result<()> {
        let mut stretches = Vec::new();
        for &slice in slices {
            let sql =
                "DELETE FROM thinning WHERE source = ? AND slice = ? RETURNING earliest, latest, messages";
            if let Some((earliest, latest, messages)) = self.first(sql, [source, slice])? {
                stretches.push(Thinning { slice, earliest, latest, messages });
            }
        }
        stretches.sort_by_key(|stretch| stretch.earliest);
        stretches.dedup_by(|later, earlier| {
            let touches = later.earliest <= earlier.latest;
            if touches {
                earlier.latest = earlier.latest.max(later.latest);
                earlier.messages = earlier.messages.saturating_add(later.messages);
            }
            touches
        });
        let Some(freed) = stretches.last_mut().map(|last| std::mem::replace(&mut last.slice, kept)) else {
            return Ok(());
        };
        for (index, stretch) in stretches.iter().enumerate() {
            let is_displaced = stretch.slice == kept && index + 1 < stretches.len();
            let slice = if is_displaced { freed } else { stretch.slice };
            let row = params![source, slice, stretch.earliest, stretch.latest, stretch.messages];
            self.run("INSERT INTO thinning VALUES (?, ?, ?, ?, ?)", row)?;
        }
        Ok(())
    }

    /// Deletes a catalogue that no slice needs for a drill-down. Should a frame need it after all,
    /// central asks the gateway for it.
    fn forget_catalogue(&self, source: i64, generation: u32) -> Result<()> {
        let sql = "DELETE FROM catalogue WHERE source = ?1 AND generation = ?2
                   AND NOT EXISTS (SELECT 1 FROM slice WHERE source = ?1 AND generation = ?2 AND aged = 0)
                   AND NOT EXISTS (SELECT 1 FROM parked WHERE source = ?1 AND generation = ?2)";
        self.run(sql, params![source, generation]).map(drop)
    }
}

/// A run's last slice stays apart, because its end takes a position of its own.
fn is_continued_by(earlier: &StoredSlice, later: &StoredSlice) -> bool {
    !earlier.slice.last
        && !later.slice.last
        && later.slice.length > 0
        && earlier.generation == later.generation
        && earlier.slice.start + earlier.slice.length == later.slice.start
}

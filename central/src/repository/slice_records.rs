//! The last stage of retention, which shrinks the store's bookkeeping once old readings are rolled up into hours.
//!
//! A gateway numbers a stream's messages by *position* within a *run* (from one of its starts to its end). It
//! sends each *slice*, a range of positions, as a frame, or else a *tombstone* to say that the slice is lost. The
//! table `slice` has a row for each frame, with a *ledger* that counts its messages by what became of them.
//! Successive rolled-up slices become one row here, with the same positions and the sum of their ledgers, so a
//! frame that is sent again is still recognised, and nothing that central reports changes. Continuous queries'
//! scheduled windows and *catalogues* (the names for the numbers in frames) are deleted too, once they are no
//! longer needed.

use anyhow::Result;
use weir_cdm::time::Time;

use super::slices::{COMPACTED, ROLLED_UP};
use super::{coverage, slices, sources};
use crate::database::{FromRow, Row, Transaction, params};
use crate::model::StoredSlice;

/// This many slices stay unmerged beside a gap in a run, and at its open end. A gateway that missed
/// their acknowledgements may send one tombstone for them and the gap together, and the loss is then
/// worked out from their own ledgers. The number is the most frames that a gateway has in flight. A
/// longer tombstone may overcount the loss, by up to the number of positions in the gap.
const EDGE_SLICES: usize = 64;
/// A step begins this many slices back, to take in those that the step before left unmerged at its edge.
const LOOKBACK_SLICES: usize = 2 * EDGE_SLICES + 1;
const MAX_STEP_SLICES: usize = 8 * EDGE_SLICES;
const MAX_STEP_ROWS: usize = 1_000;

/// A row of the table `thinning`: the times in which an overloaded gateway discarded some of a slice's messages.
struct Thinning {
    slice_id: i64,
    earliest: Time,
    latest: Time,
    messages: u64,
}

impl FromRow for Thinning {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { slice_id: row.get(0)?, earliest: row.get(1)?, latest: row.get(2)?, messages: row.get(3)? })
    }
}

/// Does one small step of the work on what is older than `cutoff`, and returns whether there was any.
pub(super) fn run_step(tx: &Transaction<'_>, cutoff: Time, now: Time) -> Result<bool> {
    if let Some(next) = slices::select(tx, "aged = ? LIMIT 1", [ROLLED_UP])?.pop() {
        if sources::try_lock(tx, next.source)? {
            compact_around(tx, &next)?;
        }
        return Ok(true);
    }
    Ok(age_empty_slices(tx, cutoff)? || delete_old_windows(tx, cutoff, now)?)
}

/// Marks slices without readings as rolled up, and returns whether there were any to mark.
///
/// Such a slice has no age. It is marked once another slice follows it, as it can then no longer be replaced by
/// a longer slice with the same start, or once the run that it ends is old.
fn age_empty_slices(tx: &Transaction<'_>, cutoff: Time) -> Result<bool> {
    let sql = "UPDATE slice SET aged = ?1 WHERE id IN (
        SELECT id FROM slice AS own WHERE aged = 0 AND latest IS NULL AND (
            last = 0 AND length > 0 AND EXISTS (SELECT 1 FROM slice AS later
                WHERE later.source = own.source AND later.run = own.run AND later.start = own.start + own.length)
            OR last = 1 AND EXISTS (SELECT 1 FROM span
                WHERE span.source = own.source AND span.run = own.run AND closed = 1 AND watermark < ?2)
        ) LIMIT ?3)";
    Ok(tx.run_counted(sql, params![ROLLED_UP, cutoff, MAX_STEP_ROWS])? > 0)
}

/// Takes old windows of continuous queries off the schedule, and returns whether there were any.
///
/// They would otherwise wait for as long as a gateway is away or their query fails. A change to its
/// readings makes a deleted window due again.
fn delete_old_windows(tx: &Transaction<'_>, cutoff: Time, now: Time) -> Result<bool> {
    let sql = "DELETE FROM due WHERE (query, stop) IN
               (SELECT query, stop FROM due WHERE stop < ? AND not_before > ? LIMIT ?)";
    Ok(tx.run_counted(sql, params![cutoff, now, MAX_STEP_ROWS])? > 0)
}

/// Merges what can be merged near a rolled-up slice, and marks at least that slice as compacted.
fn compact_around(tx: &Transaction<'_>, next: &StoredSlice) -> Result<()> {
    let source = next.source;
    let run = next.slice.run;
    let start = next.slice.start;
    // Only slices within one span of covered positions are merged.
    let (span, ends_run) = match coverage::span_at(tx, source, run, start)? {
        Some(span) => (span.positions, span.closed),
        // A slice of no length has no position, and so may be in no span.
        None => (start..start + 1, false),
    };
    let lookback = "SELECT start FROM slice WHERE source = ? AND run = ? AND start >= ? AND start < ?
                    ORDER BY start DESC LIMIT 1 OFFSET ?";
    let step_start: u64 =
        tx.first(lookback, params![source, run, span.start, start, LOOKBACK_SLICES])?.unwrap_or(span.start);
    let in_step = "source = ? AND run = ? AND start >= ? AND start < ? ORDER BY start LIMIT ?";
    let values = params![source, run, step_start, span.end, MAX_STEP_SLICES];
    let slices = slices::select(tx, in_step, values)?;
    let levels = tx.all::<u8>(&format!("SELECT aged FROM slice WHERE {in_step}"), values)?;

    // The slices with the indexes `from..to` are far enough from the edges to be merged.
    let is_step_full = slices.len() == MAX_STEP_SLICES;
    let from = if span.start == 0 { 0 } else { EDGE_SLICES };
    let to = slices.len().saturating_sub(if ends_run && !is_step_full { 0 } else { EDGE_SLICES });
    // Slices that are left out only because the step is full stay unmarked, for a later step.
    let step_end = if is_step_full { slices[to].slice.start } else { span.end };
    tx.run(
        "UPDATE slice SET aged = ? WHERE source = ? AND run = ? AND start >= ? AND start < ? AND aged = ?",
        params![COMPACTED, source, run, step_start, step_end, ROLLED_UP],
    )?;

    let inner = slices.iter().zip(levels).take(to).skip(from);
    let rolled_up: Vec<_> =
        inner.filter(|(_, level)| *level >= ROLLED_UP).map(|(stored, _)| stored).collect();
    for chain in rolled_up.chunk_by(|earlier, later| can_merge(earlier, later)) {
        if chain.len() > 1 {
            merge_slices(tx, chain)?;
        }
    }
    let is_whole_run = ends_run && span.start == 0 && step_start == 0 && !is_step_full;
    if is_whole_run && rolled_up.len() == slices.len() {
        for stored in &slices {
            delete_unused_catalogue(tx, source, stored.generation)?;
        }
    }
    Ok(())
}

/// Returns whether `later` follows on from `earlier` under the same catalogue. A run's last slice is
/// never merged, because the end of the run takes a position of its own.
fn can_merge(earlier: &StoredSlice, later: &StoredSlice) -> bool {
    !earlier.slice.last
        && !later.slice.last
        && later.slice.length > 0
        && earlier.generation == later.generation
        && earlier.slice.start + earlier.slice.length == later.slice.start
}

/// Gives the first of successive slices the positions, times and ledgers of them all, and deletes the rest.
fn merge_slices(tx: &Transaction<'_>, chain: &[&StoredSlice]) -> Result<()> {
    let mut merged = chain[0].clone();
    for later in &chain[1..] {
        merged.slice.length += later.slice.length;
        merged.ledger += later.ledger;
        merged.times = match (merged.times, later.times) {
            (Some((first, last)), Some((later_first, later_last))) => {
                Some((first.min(later_first), last.max(later_last)))
            }
            (times, later_times) => times.or(later_times),
        };
    }
    let StoredSlice { id, source, slice, times, ledger, .. } = merged;
    let (earliest, latest) = times.unzip();
    let range = params![source, slice.run, slice.start, slice.start + slice.length];
    tx.run("DELETE FROM slice WHERE source = ? AND run = ? AND start > ? AND start < ?", range)?;
    tx.run("DELETE FROM parked WHERE source = ? AND run = ? AND start >= ? AND start < ?", range)?;
    tx.run(
        "UPDATE slice SET length = ?, earliest = ?, latest = ?, ledger = ? WHERE id = ?",
        params![slice.length, earliest, latest, serde_json::to_string(&ledger)?, id],
    )?;
    let thinned: Vec<i64> =
        chain.iter().filter(|stored| stored.ledger.shed > 0).map(|stored| stored.id).collect();
    merge_thinning(tx, source, id, &thinned)
}

/// Joins the slices' times of thinning where they touch, which is how answers show them anyway. The
/// latest is stored under `merged_id`, the id of the merged slice, where the next merge finds it.
fn merge_thinning(tx: &Transaction<'_>, source: i64, merged_id: i64, slice_ids: &[i64]) -> Result<()> {
    let mut rows = Vec::<Thinning>::new();
    for &slice_id in slice_ids {
        let sql =
            "DELETE FROM thinning WHERE source = ? AND slice = ? RETURNING slice, earliest, latest, messages";
        rows.extend(tx.run_returning::<Thinning>(sql, [source, slice_id])?);
    }
    rows.sort_by_key(|row| row.earliest);
    rows.dedup_by(|later, earlier| {
        let touches = later.earliest <= earlier.latest;
        if touches {
            earlier.latest = earlier.latest.max(later.latest);
            earlier.messages = earlier.messages.saturating_add(later.messages);
        }
        touches
    });
    let Some((latest, earlier)) = rows.split_last_mut() else { return Ok(()) };
    // The slice's id is the key, so a row that has `merged_id` swaps ids with the latest.
    if let Some(displaced) = earlier.iter_mut().find(|row| row.slice_id == merged_id) {
        displaced.slice_id = latest.slice_id;
    }
    latest.slice_id = merged_id;
    for row in &rows {
        let values = params![source, row.slice_id, row.earliest, row.latest, row.messages];
        tx.run("INSERT INTO thinning VALUES (?, ?, ?, ?, ?)", values)?;
    }
    Ok(())
}

/// Deletes a catalogue unless a frame that waits to be stored needs it, or a slice that could still be sent again
/// in finer detail.
/// Should a frame need it after all, central asks the gateway for it.
fn delete_unused_catalogue(tx: &Transaction<'_>, source: i64, generation: u32) -> Result<()> {
    let sql = "DELETE FROM catalogue WHERE source = ?1 AND generation = ?2
               AND NOT EXISTS (SELECT 1 FROM slice WHERE source = ?1 AND generation = ?2 AND aged = 0)
               AND NOT EXISTS (SELECT 1 FROM parked WHERE source = ?1 AND generation = ?2)";
    tx.run(sql, params![source, generation])
}

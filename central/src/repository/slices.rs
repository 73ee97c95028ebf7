//! The record of each slice that has arrived, as a frame or as a tombstone.
//!
//! The messages of a *source* (one stream at one gateway) are numbered by *position* within a *run*, which lasts
//! from one start of the gateway to its end. A *slice* is a range of positions. A *frame* carries a slice's merged
//! readings, a *ledger* that counts its messages by what became of them, and a *watermark*, the time that the
//! gateway had reached. A *tombstone* stands for a slice whose messages the gateway has lost. Recording either
//! keeps the source's losses and its [`coverage`] in step. A frame's readings are stored apart, by [`readings`].
//! Ingest records slices through a [`write_buffer`](super::write_buffer), which also keeps the source's sums.

use std::ops::Range;

use anyhow::Result;
use weir_cdm::frame::{Slice, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_cdm::ranges::Ranges;
use weir_cdm::time::Time;

use super::{coverage, readings, runs};
use crate::database::{FromRow, Params, Reader, Row, Transaction, params};
use crate::model::StoredSlice;

// The values of the column `slice.aged`, which says how far retention has taken a slice.
/// The slice is as its frame had it.
pub(super) const FULL_DETAIL: u8 = 0;
/// Only each period's count, sum, minimum and maximum remain, and nothing of the single readings.
pub(super) const TOTALS_ONLY: u8 = 1;
/// The slice's totals are merged into hours or days.
pub(super) const ROLLED_UP: u8 = 2;
/// The slice is rolled up, and its row is merged with its neighbours' as far as it can be.
pub(super) const COMPACTED: u8 = 3;

/// A frame's slice that is to be recorded.
pub(super) struct NewSlice {
    pub source: i64,
    pub slice: Slice,
    pub generation: u32,
    /// The times of the first and the last reading, or `None` if there are no readings.
    pub times: Option<(Time, Time)>,
    pub ledger: Ledger,
    /// The result of [`shed_times`], if the ledger counts any shed messages.
    pub shed_times: Option<(Time, Time)>,
}

impl FromRow for StoredSlice {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let earliest: Option<Time> = row.get(7)?;
        let latest: Option<Time> = row.get(8)?;
        Ok(Self {
            id: row.get(0)?,
            source: row.get(1)?,
            slice: Slice { run: row.get(2)?, start: row.get(3)?, length: row.get(4)?, last: row.get(5)? },
            generation: row.get(6)?,
            times: earliest.zip(latest),
            ledger: serde_json::from_str(&row.get::<String>(9)?)?,
            aged: row.get::<u8>(10)? != FULL_DETAIL,
        })
    }
}

/// Returns the slices that meet an SQL condition, which may end with ORDER BY and LIMIT.
pub(super) fn select(db: &Reader, condition: &str, values: impl Params) -> Result<Vec<StoredSlice>> {
    let columns = "id, source, run, start, length, last, generation, earliest, latest, ledger, aged";
    db.all(&format!("SELECT {columns} FROM slice WHERE {condition}"), values)
}

pub(crate) fn find(db: &Reader, id: i64) -> Result<Option<StoredSlice>> {
    Ok(select(db, "id = ?", [id])?.pop())
}

/// Returns the stored slices that share a position with `slice`, or that start where it starts.
pub(crate) fn touching(db: &Reader, source: i64, slice: Slice) -> Result<Vec<StoredSlice>> {
    let values = params![source, slice.run, slice.start, slice.start + slice.length.max(1)];
    // Stored slices do not overlap, so of those that start earlier only the last can reach into this one.
    let from = "coalesce((SELECT max(start) FROM slice WHERE source = ?1 AND run = ?2 AND start <= ?3), 0)";
    let mut near =
        select(db, &format!("source = ?1 AND run = ?2 AND start >= {from} AND start < ?4"), values)?;
    near.retain(|other| {
        other.slice.start >= slice.start || other.slice.start + other.slice.length > slice.start
    });
    Ok(near)
}

/// Records slices, and returns their ids, which rise in the same order.
pub(super) fn add_all(tx: &Transaction<'_>, slices: &[NewSlice]) -> Result<Vec<i64>> {
    let ids = tx.next_ids("slice", slices.len())?;
    for (id, new) in ids.iter().zip(slices) {
        let NewSlice { source, slice, generation, times, ledger, shed_times } = *new;
        let Slice { run, start, length, last } = slice;
        let (earliest, latest) = times.unzip();
        let counts = serde_json::to_string(&ledger)?;
        let row =
            params![id, source, run, start, length, last, generation, earliest, latest, counts, FULL_DETAIL];
        tx.append("slice", row.values()?)?;
        if let Some((from, to)) = shed_times {
            tx.append("thinning", params![source, id, from, to, ledger.shed].values()?)?;
        }
    }
    Ok(ids)
}

/// Takes a slice that has arrived after all out of the tombstones that overlap it.
pub(super) fn reduce_losses(tx: &Transaction<'_>, source: i64, slice: Slice, messages: u64) -> Result<()> {
    let reduce = "UPDATE loss SET messages = CASE WHEN messages > ?5 THEN messages - ?5 ELSE 0 END,
        positions = positions - (CASE WHEN stop < ?4 THEN stop ELSE ?4 END - CASE WHEN start > ?3 THEN start ELSE ?3 END)
        WHERE source = ?1 AND run = ?2 AND start < ?4 AND stop > ?3";
    if tx.run_counted(reduce, params![source, slice.run, slice.start, slice.positions().end, messages])? > 0 {
        tx.run("DELETE FROM loss WHERE source = ? AND positions <= 0", [source])?;
    }
    Ok(())
}

/// Returns the first and last time that a slice's *shed* messages may have had: those that an overloaded gateway discarded.
///
/// A shed message is never parsed, so its time is unknown. It arrived after the slice before, and within
/// a period of this slice's watermark or of its readings.
pub(super) fn shed_times(
    readings: Option<(Time, Time)>,
    watermark: Time,
    previous_watermark: Option<Time>,
    period_nanos: i64,
) -> (Time, Time) {
    let (first, last) = readings.unwrap_or((watermark, watermark));
    let from = first.min(watermark).min(previous_watermark.unwrap_or(watermark)).saturating_sub(period_nanos);
    let to = last.max(watermark.saturating_add(period_nanos)).saturating_add(period_nanos);
    (from, to)
}

/// Deletes a slice and its readings. The caller takes its ledger out of the source's sums.
pub(super) fn remove(tx: &Transaction<'_>, stored: &StoredSlice) -> Result<()> {
    readings::revisions::remove_of_slice(tx, stored)?;
    tx.run("DELETE FROM thinning WHERE source = ? AND slice = ?", [stored.source, stored.id])?;
    // The slice may have been its run's last, and the longer one may not be.
    if stored.slice.last {
        coverage::reopen_run(tx, stored.source, stored.slice)?;
    }
    tx.run("DELETE FROM slice WHERE id = ?", [stored.id])
}

/// Records as lost the part of a tombstone's slice that is not stored.
pub fn add_tombstone(tx: &Transaction<'_>, source: i64, tombstone: &Tombstone, now: Time) -> Result<()> {
    let slice = tombstone.slice;
    let range = slice.positions();
    if coverage::covered_positions(tx, source, slice.run)?.covers(range.clone()) {
        return Ok(());
    }
    let stored = touching(tx, source, slice)?;
    let stored_ranges: Vec<_> =
        stored.iter().map(|stored| (stored.slice.start, stored.slice.positions().end)).collect();
    let gaps = Ranges::from(stored_ranges).gaps(range.clone());
    let lost_positions: u64 = gaps.iter().map(|gap| gap.end - gap.start).sum();
    let stored_messages =
        stored.iter().map(|stored| messages_within(stored, &range)).fold(0, u64::saturating_add);
    let lost_messages = tombstone.ledger.messages().saturating_sub(stored_messages).min(lost_positions);
    // This tombstone replaces any that starts where it does, or that lies within it.
    tx.run(
        "DELETE FROM loss WHERE source = ?1 AND run = ?2 AND (start = ?3 OR start > ?3 AND stop <= ?4)",
        params![source, slice.run, range.start, range.end],
    )?;
    tx.run(
        "INSERT INTO loss VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            source,
            slice.run,
            range.start,
            range.end,
            tombstone.from,
            tombstone.to,
            lost_positions,
            lost_messages
        ],
    )?;
    let mut run = runs::load(tx, &[(source, slice.run)])?.remove(0);
    run.extend(tx, slice, tombstone.from, now)?;
    runs::store(tx, [&mut run])
}

/// Returns how many of a stored slice's messages a tombstone for `positions` need not count as lost.
/// Retention merges slices, so an aged one may reach far beyond those positions.
fn messages_within(stored: &StoredSlice, positions: &Range<u64>) -> u64 {
    if !stored.aged {
        return stored.ledger.messages();
    }
    let own = stored.slice.positions();
    let outside = positions.start.saturating_sub(own.start) + own.end.saturating_sub(positions.end);
    stored.ledger.messages().saturating_sub(outside)
}

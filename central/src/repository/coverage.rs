//! Which positions of each run central has dealt with, and in which times readings are lost.
//!
//! The messages of a *source* (one stream at one gateway) are numbered by *position* within a *run*, which lasts
//! from one start of the gateway to its end. For each *slice*, a range of positions, the gateway sends a frame
//! with the readings or a tombstone that says they are lost, and either makes the positions *covered*. Covered
//! positions that touch are kept as one *span*, whose *watermark* is the time that the gateway had reached at its
//! end. Acknowledgements, and whether an answer may still lack readings, are worked out from the spans.

use std::ops::Range;

use anyhow::Result;
use weir_cdm::frame::{Period, Slice};
use weir_cdm::ranges::Ranges;
use weir_cdm::time::Time;

use crate::database::{FromRow, Reader, Row, Transaction, params};
use crate::model::{CoveredSpan, Loss, LossKind};

/// The columns `start, stop, watermark, closed` of the table `span`.
pub(super) struct SpanRow {
    pub positions: Range<u64>,
    pub watermark: Time,
    /// Whether the run ends with this span.
    pub closed: bool,
}

impl FromRow for SpanRow {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { positions: row.get(0)?..row.get(1)?, watermark: row.get(2)?, closed: row.get(3)? })
    }
}

impl FromRow for CoveredSpan {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let SpanRow { positions, watermark, closed } = SpanRow::from_row(row)?;
        Ok(Self { positions, watermark, closed, run: row.get(4)?, next_run_seen_at: row.get(5)? })
    }
}

/// The columns `run, start, stop` of the table `span`.
struct RunRange {
    run: u32,
    start: u64,
    stop: u64,
}

impl FromRow for RunRange {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { run: row.get(0)?, start: row.get(1)?, stop: row.get(2)? })
    }
}

impl FromRow for Loss {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        // The query in `losses` numbers the kinds in this order.
        let kinds = [LossKind::Dropped, LossKind::Thinned, LossKind::Unobserved, LossKind::Damaged];
        let kind = kinds[row.get::<usize>(0)?];
        Ok(Self { kind, from: row.get(1)?, to: row.get(2)?, messages: row.get(3)? })
    }
}

/// Undoes the ending of a run by its `last` slice. The end of a run takes one position of its own.
pub(super) fn reopen_run(tx: &Transaction<'_>, source: i64, last: Slice) -> Result<()> {
    tx.run(
        "UPDATE span SET closed = 0, stop = stop - 1 WHERE source = ? AND run = ? AND stop = ?",
        params![source, last.run, last.positions().end],
    )
}

/// Returns the span that holds a position.
pub(super) fn span_at(db: &Reader, source: i64, run: u32, position: u64) -> Result<Option<SpanRow>> {
    let sql = "SELECT start, stop, watermark, closed FROM span
               WHERE source = ?1 AND run = ?2 AND start <= ?3 AND stop > ?3";
    db.first(sql, params![source, run, position])
}

/// Returns the run, start and end of a source's last few spans, beginning with the last span of its newest run.
pub(crate) fn latest_ranges(db: &Reader, source: i64) -> Result<Vec<(u32, u64, u64)>> {
    let sql = "SELECT run, start, stop FROM span
               JOIN (SELECT id, run FROM run WHERE source = ?1 ORDER BY id DESC LIMIT 2) AS newest USING (run)
               WHERE source = ?1 ORDER BY newest.id DESC, start DESC LIMIT 8";
    let ranges = db.all::<RunRange>(sql, [source])?;
    Ok(ranges.into_iter().map(|RunRange { run, start, stop }| (run, start, stop)).collect())
}

/// Records when a run was first heard of. Runs have random numbers, so this is what puts them in order.
pub(crate) fn note_run(tx: &Transaction<'_>, source: i64, run: u32, now: Time) -> Result<()> {
    let sql = "INSERT INTO run (source, run, first_seen) VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
    tx.run(sql, params![source, run, now])
}

/// Returns the positions of a run that are stored or known to be lost.
pub(crate) fn covered_positions(db: &Reader, source: i64, run: u32) -> Result<Ranges> {
    let sql = "SELECT start, stop FROM span WHERE source = ? AND run = ? ORDER BY start";
    Ok(db.all::<(u64, u64)>(sql, params![source, run])?.into())
}

/// Returns a source's spans, sorted by run and position.
pub fn spans(db: &Reader, source: i64) -> Result<Vec<CoveredSpan>> {
    let sql = "WITH runs AS (SELECT run, lead(first_seen) OVER (ORDER BY id) AS next_run_seen_at FROM run WHERE source = ?1)
               SELECT start, stop, watermark, closed, run, next_run_seen_at FROM span JOIN runs USING (run)
               WHERE source = ?1 ORDER BY run, start";
    db.all(sql, [source])
}

/// Returns the latest watermark of the gateway's stored frames.
pub(crate) fn latest_watermark(db: &Reader, gateway: &str) -> Result<Option<Time>> {
    let sql = "SELECT max(watermark) FROM span JOIN source ON source.id = span.source WHERE gateway = ?";
    Ok(db.first::<Option<Time>>(sql, [gateway])?.flatten())
}

/// Records that some of a source's readings in a period are damaged, of which `lost_readings` could not be kept at all.
/// Such a row of `thinning` belongs to no slice, and has a negative number in place of a slice's id.
pub(super) fn add_damage(
    tx: &Transaction<'_>,
    source: i64,
    period: Period,
    lost_readings: u64,
) -> Result<()> {
    let lowest = "SELECT slice FROM thinning WHERE source = ? AND slice < 0 ORDER BY slice LIMIT 1";
    let key = tx.first::<i64>(lowest, [source])?.unwrap_or(0) - 1;
    let latest = period.start.saturating_add(period.length - 1);
    tx.run(
        "INSERT INTO thinning VALUES (?, ?, ?, ?, ?)",
        params![source, key, period.start, latest, lost_readings],
    )
}

/// Deletes all that [`add_damage`] has recorded.
pub(super) fn remove_damage(tx: &Transaction<'_>) -> Result<()> {
    tx.run("DELETE FROM thinning WHERE slice < 0", [])
}

/// Returns a source's losses, sorted by kind and time. Times of thinning, in which an overloaded gateway discarded
/// a share of the messages, are joined into one where they touch, and so are damaged periods.
pub(crate) fn losses(db: &Reader, source: i64) -> Result<Vec<Loss>> {
    let unobserved = db.table_or_empty("unobserved");
    let sql = format!(
        "SELECT CAST(0 AS BIGINT), earliest, latest, messages FROM loss WHERE source = ?1
         UNION ALL SELECT CASE WHEN slice < 0 THEN 3 ELSE 1 END, earliest, latest, messages FROM thinning WHERE source = ?1
         UNION ALL SELECT 2, earliest, latest, 0 FROM {unobserved} JOIN source USING (gateway) WHERE id = ?1
         ORDER BY 1, 2"
    );
    let mut losses = Vec::<Loss>::new();
    for loss in db.all::<Loss>(&sql, [source])? {
        let continues = |last: &Loss| match loss.kind {
            LossKind::Thinned => last.to >= loss.from,
            LossKind::Damaged => last.to.saturating_add(1) >= loss.from,
            LossKind::Dropped | LossKind::Unobserved => false,
        };
        match losses.last_mut() {
            Some(last) if last.kind == loss.kind && continues(last) => {
                last.to = last.to.max(loss.to);
                last.messages = last.messages.saturating_add(loss.messages);
            }
            _ => losses.push(loss),
        }
    }
    Ok(losses)
}

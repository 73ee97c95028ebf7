//! Reading the tables in which version 1 of the store has its readings.
//!
//! The table `sequence` has a row for each group, and the table `total` one for each block. A migration gives both
//! names a suffix, and drops the tables when it has copied them.

mod tables;

use std::ops::{ControlFlow, Range};

use anyhow::Result;
use weir_cdm::frame::{Period, Total};
use weir_cdm::time::{MILLISECOND, Time};
use weir_query::source::{BlockSummary, StoredGroup, Subject, Subtotal, TimedGroup, Visitor};

pub(crate) use self::tables::{Counts, Device, GroupKey, Tables};
use super::keys::read_period;
use crate::database::{FromRow, Reader, Row};
use crate::repository::encoding::blob;

/// The eight columns of the table `total` that [`read_summary`] reads.
const SUMMARY_COLUMNS: &str = "period, length, exponent, rounded, count, sum, min, max";
/// Selects a source's rows whose period overlaps a window. [`Scan::rows`] gives the parameters.
const OVERLAPS_WINDOW: &str = "source = ?1 AND period >= ?3 AND period <= ?4 AND period + length > ?5";
/// A scan that has to read in pages starts with a small one, because scans often end early.
const MIN_PAGE_ROWS: i64 = 256;
const MAX_PAGE_ROWS: i64 = 16_384;
/// The blocks of this many groups are read with one statement for each series.
const GROUPS_PER_BATCH: usize = 64;

/// One scan over the rows of a source whose period overlaps a window.
pub(crate) struct Scan<'a> {
    pub db: &'a Reader,
    /// What the tables' names end with.
    pub suffix: &'static str,
    pub source: i64,
    /// How far before the window a period that reaches into it may start.
    pub longest_period_millis: i64,
    pub window: Range<Time>,
}

/// A group whose blobs are not decoded yet.
pub(crate) struct EncodedGroup {
    pub period: Period,
    pub slice: i64,
    pub rows: u32,
    pub clock: Vec<u8>,
    pub blocks: Vec<EncodedBlock>,
}

/// Reads the columns `period, length, slice, rows, clock`, and leaves the group without blocks.
impl FromRow for EncodedGroup {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let period = read_period(row)?;
        Ok(Self { period, slice: row.get(2)?, rows: row.get(3)?, clock: row.get(4)?, blocks: Vec::new() })
    }
}

pub(crate) struct EncodedBlock {
    pub series: i64,
    pub summary: BlockSummary,
    pub items: Vec<u8>,
}

/// Reads a row that begins with [`SUMMARY_COLUMNS`].
fn read_summary(row: &Row<'_>) -> Result<BlockSummary> {
    let total = Total { count: row.get(4)?, sum: row.get(5)?, min: row.get(6)?, max: row.get(7)? };
    Ok(BlockSummary { period: read_period(row)?, exponent: row.get(2)?, rounded: row.get(3)?, total })
}

impl Scan<'_> {
    pub(super) fn totals(&self, series: i64, visit: Visitor<'_, BlockSummary>) -> Result<()> {
        let sql = format!(
            "SELECT {SUMMARY_COLUMNS} FROM total{} WHERE series = ?2 AND {OVERLAPS_WINDOW} ORDER BY period, slice, part",
            self.suffix
        );
        self.rows(&sql, series, |row| Ok(visit(read_summary(row)?)))
    }

    pub(super) fn row_counts(&self, device: i64, visit: Visitor<'_, (Period, u32)>) -> Result<()> {
        let sql = format!(
            "SELECT period, length, rows FROM sequence{} WHERE device = ?2 AND {OVERLAPS_WINDOW} ORDER BY period, slice",
            self.suffix
        );
        self.rows(&sql, device, |row| Ok(visit((read_period(row)?, row.get(2)?))))
    }

    /// Visits a subtotal for each block or group, and returns whether the visitor has ended the scan.
    pub(super) fn subtotals(
        &self,
        subject: Subject,
        visit: Visitor<'_, Subtotal>,
    ) -> Result<ControlFlow<()>> {
        let mut flow = ControlFlow::Continue(());
        let mut pass_on = |subtotal| {
            flow = visit(subtotal);
            flow
        };
        match subject {
            Subject::Series(series) => {
                self.totals(series, &mut |total| pass_on(Subtotal::of_block(series, total)))?
            }
            Subject::Device(device) => {
                self.row_counts(device, &mut |(period, rows)| {
                    pass_on(Subtotal::of_rows(device, period, rows.into()))
                })?;
            }
        }
        Ok(flow)
    }

    /// Visits a device's groups with the blocks of the given series.
    pub(crate) fn groups(&self, device: i64, series: &[i64], visit: Visitor<'_, TimedGroup>) -> Result<()> {
        let sql = format!(
            "SELECT period, length, slice, rows, clock FROM sequence{}
             WHERE device = ?2 AND {OVERLAPS_WINDOW} ORDER BY period, slice",
            self.suffix
        );
        let mut batch = Vec::new();
        self.rows(&sql, device, |row| {
            batch.push(EncodedGroup::from_row(row)?);
            if batch.len() < GROUPS_PER_BATCH {
                return Ok(ControlFlow::Continue(()));
            }
            self.visit_batch(std::mem::take(&mut batch), series, visit)
        })?;
        self.visit_batch(batch, series, visit).map(drop)
    }

    /// Reads the blocks of some groups, which are sorted by period and slice, and visits each group.
    fn visit_batch(
        &self,
        mut groups: Vec<EncodedGroup>,
        series: &[i64],
        visit: Visitor<'_, TimedGroup>,
    ) -> Result<ControlFlow<()>> {
        let Some((first, last)) = groups.first().zip(groups.last()) else {
            return Ok(ControlFlow::Continue(()));
        };
        let first_millis = first.period.start / MILLISECOND;
        let last_millis = last.period.start / MILLISECOND;
        let sql = format!(
            "SELECT {SUMMARY_COLUMNS}, slice, items FROM total{}
             WHERE source = ? AND series = ? AND period BETWEEN ? AND ? ORDER BY period, slice, part",
            self.suffix
        );
        for &series in series {
            self.db.each(&sql, [self.source, series, first_millis, last_millis], |row| {
                let summary = read_summary(row)?;
                let key = (summary.period.start, row.get(8)?);
                // The range of periods may also hold blocks of groups outside this batch, which are skipped.
                if let Ok(index) =
                    groups.binary_search_by_key(&key, |group| (group.period.start, group.slice))
                {
                    groups[index].blocks.push(EncodedBlock { series, summary, items: row.get(9)? });
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        for EncodedGroup { period, slice, rows, clock, blocks } in groups {
            let (clock, timing) = blob::decode_clock(period, &clock)?;
            let blocks = blocks
                .into_iter()
                .map(|block| blob::decode_items(block.series, block.summary, &block.items))
                .collect::<Result<_>>()?;
            if visit(TimedGroup::new(StoredGroup { slice, period, rows, clock, blocks }, timing)).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Visits the rows of `select`. That query must contain [`OVERLAPS_WINDOW`], take `id` as its second
    /// parameter, and have the period as its first column and first sort key.
    fn rows(
        &self,
        select: &str,
        id: i64,
        mut visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if self.window.is_empty() {
            return Ok(());
        }
        let first_millis = self.window.start.div_euclid(MILLISECOND);
        let last_millis = (self.window.end - 1).div_euclid(MILLISECOND);
        let mut from_millis = first_millis - self.longest_period_millis + 1;
        if self.db.streams_rows() {
            return self.db.each(select, [self.source, id, from_millis, last_millis, first_millis], visit);
        }
        // Each page starts at the last period seen, and skips the rows of that period that were visited.
        let sql = format!("{select} LIMIT ?6 OFFSET ?7");
        let mut page_rows = MIN_PAGE_ROWS;
        let mut visited_in_period = 0;
        loop {
            let mut rows_read = 0;
            let mut flow = ControlFlow::Continue(());
            let values =
                [self.source, id, from_millis, last_millis, first_millis, page_rows, visited_in_period];
            self.db.each(&sql, values, |row| {
                let period_millis: i64 = row.get(0)?;
                if period_millis != from_millis {
                    from_millis = period_millis;
                    visited_in_period = 0;
                }
                visited_in_period += 1;
                rows_read += 1;
                flow = visit(row)?;
                Ok(flow)
            })?;
            if rows_read < page_rows || flow.is_break() {
                return Ok(());
            }
            page_rows = MAX_PAGE_ROWS.min(page_rows * 4);
        }
    }
}

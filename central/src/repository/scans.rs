//! Reading stored readings in the order of time, for the query engine and for retention.
//!
//! Readings are stored merged, by *source* (one stream at one gateway) and *slice* (the range of its messages that
//! was sent together). The table `sequence` has a row for each *group*, which is one device's readings in one
//! period of time of one slice. Its `rows` counts the instants at which the device reported, and its `clock` has
//! the times of some. The table `total` has a row for each of a group's *blocks*: the exact totals of one *series*
//! (a measure of that device), and its *items*, each of which stands for successive readings by their count and
//! range of values. Both tables give periods in milliseconds.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::{ControlFlow, Range};

use anyhow::{Context, Result};
use weir_cdm::frame::{Period, Total};
use weir_cdm::time::{MILLISECOND, Time};
use weir_query::source::{BlockSummary, Device, Series, StoredGroup, TimedGroup, Visitor};

use super::blob;
use crate::database::{FromRow, Reader, Row};

/// The eight columns of the table `total` that [`read_summary`] reads.
pub(super) const SUMMARY_COLUMNS: &str = "period, length, exponent, rounded, count, sum, min, max";
/// Selects a source's rows whose period overlaps a window. [`Scan::rows`] gives the parameters.
const OVERLAPS_WINDOW: &str = "source = ?1 AND period >= ?3 AND period <= ?4 AND period + length > ?5";
/// A scan that has to read in pages starts with a small one, because scans often end early.
const MIN_PAGE_ROWS: i64 = 256;
const MAX_PAGE_ROWS: i64 = 16_384;
/// The blocks of this many groups are read with one statement for each series.
const GROUPS_PER_BATCH: usize = 64;

/// Scans readings by the id of a device or a series, which must come from [`Scanner::devices`].
///
/// It should be used within one transaction, because it keeps what it has learnt of the store.
pub(crate) struct Scanner<'a> {
    db: &'a Reader,
    /// The longest period of any source.
    longest_period_millis: i64,
    source_by_device: RefCell<HashMap<i64, i64>>,
    source_by_series: RefCell<HashMap<i64, i64>>,
}

/// A series with its device and source.
struct SeriesRow {
    source: i64,
    device: i64,
    gateway: String,
    dimensions_json: String,
    series: Series,
}

impl FromRow for SeriesRow {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            source: row.get(0)?,
            device: row.get(1)?,
            gateway: row.get(2)?,
            dimensions_json: row.get(3)?,
            series: Series { id: row.get(4)?, measure: row.get(5)?, text: row.get(6)? },
        })
    }
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(db: &'a Reader) -> Result<Self> {
        let longest = db.first("SELECT coalesce(max(longest_period), 0) FROM source", [])?;
        Ok(Self {
            db,
            longest_period_millis: longest.unwrap_or(0),
            source_by_device: RefCell::default(),
            source_by_series: RefCell::default(),
        })
    }

    /// Returns a stream's devices at every gateway, with their series.
    pub(crate) fn devices(&self, stream: &str) -> Result<Vec<Device>> {
        let sql = "SELECT source, device.id, gateway, dimensions, series.id, name, text
                   FROM source JOIN device ON source = source.id JOIN series ON device = device.id
                   JOIN measure ON measure.id = measure WHERE source.stream = ? ORDER BY device.id, series.id";
        let mut devices = Vec::<Device>::new();
        for row in self.db.all::<SeriesRow>(sql, [stream])? {
            self.source_by_device.borrow_mut().insert(row.device, row.source);
            self.source_by_series.borrow_mut().insert(row.series.id, row.source);
            match devices.last_mut() {
                Some(device) if device.id == row.device => device.series.push(row.series),
                _ => {
                    let dimensions: BTreeMap<String, String> = serde_json::from_str(&row.dimensions_json)?;
                    devices.push(Device {
                        id: row.device,
                        gateway: row.gateway,
                        dimensions: dimensions.into_iter().collect(),
                        series: vec![row.series],
                    });
                }
            }
        }
        Ok(devices)
    }

    /// Returns the id of the source that a device belongs to.
    pub(crate) fn source_of_device(&self, device: i64) -> Result<i64> {
        self.source_by_device.borrow().get(&device).copied().context("no table has that device")
    }

    /// Visits the totals of a series in each period that overlaps `window`.
    pub(crate) fn totals(
        &self,
        series: i64,
        window: Range<Time>,
        visit: Visitor<'_, BlockSummary>,
    ) -> Result<()> {
        let sql = format!(
            "SELECT {SUMMARY_COLUMNS} FROM total WHERE series = ?2 AND {OVERLAPS_WINDOW} ORDER BY period, slice, part"
        );
        let scan = self.scan(&self.source_by_series, series, window)?;
        scan.rows(&sql, series, |row| Ok(visit(read_summary(row)?)))
    }

    /// Visits the period and the number of rows of each group of a device that overlaps `window`.
    pub(crate) fn row_counts(
        &self,
        device: i64,
        window: Range<Time>,
        visit: Visitor<'_, (Period, u32)>,
    ) -> Result<()> {
        let sql = format!(
            "SELECT period, length, rows FROM sequence WHERE device = ?2 AND {OVERLAPS_WINDOW} ORDER BY period, slice"
        );
        let scan = self.scan(&self.source_by_device, device, window)?;
        scan.rows(&sql, device, |row| Ok(visit((read_period(row)?, row.get(2)?))))
    }

    /// Visits each group of a device that overlaps `window`, with the blocks of the given series.
    pub(crate) fn groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, TimedGroup>,
    ) -> Result<()> {
        self.scan(&self.source_by_device, device, window)?.groups(device, series, None, visit)
    }

    fn scan(&self, sources: &RefCell<HashMap<i64, i64>>, id: i64, window: Range<Time>) -> Result<Scan<'a>> {
        let source = *sources.borrow().get(&id).context("no table has that device or series")?;
        Ok(Scan { db: self.db, source, longest_period_millis: self.longest_period_millis, window })
    }
}

/// One scan over the rows of a source whose period overlaps a window.
pub(super) struct Scan<'a> {
    pub db: &'a Reader,
    pub source: i64,
    /// How far before the window a period that reaches into it may start.
    pub longest_period_millis: i64,
    pub window: Range<Time>,
}

/// A group whose blobs are not decoded yet, because the visitor may stop before it.
struct EncodedGroup {
    period: Period,
    slice: i64,
    rows: u32,
    clock: Vec<u8>,
    blocks: Vec<EncodedBlock>,
}

struct EncodedBlock {
    series: i64,
    summary: BlockSummary,
    items: Vec<u8>,
}

/// Reads a row that begins with the columns `period, length`.
fn read_period(row: &Row<'_>) -> Result<Period> {
    Ok(Period {
        start: row.get::<i64>(0)?.saturating_mul(MILLISECOND),
        length: row.get::<i64>(1)?.saturating_mul(MILLISECOND),
    })
}

/// Reads a row that begins with [`SUMMARY_COLUMNS`].
pub(super) fn read_summary(row: &Row<'_>) -> Result<BlockSummary> {
    let total = Total { count: row.get(4)?, sum: row.get(5)?, min: row.get(6)?, max: row.get(7)? };
    Ok(BlockSummary { period: read_period(row)?, exponent: row.get(2)?, rounded: row.get(3)?, total })
}

impl Scan<'_> {
    /// Visits a device's groups with the blocks of the given series. `None` for `only_slice` selects the
    /// groups of every slice.
    pub(super) fn groups(
        &self,
        device: i64,
        series: &[i64],
        only_slice: Option<i64>,
        visit: Visitor<'_, TimedGroup>,
    ) -> Result<()> {
        let sql = format!(
            "SELECT period, length, slice, rows, clock FROM sequence
             WHERE device = ?2 AND {OVERLAPS_WINDOW} ORDER BY period, slice"
        );
        let mut batch = Vec::new();
        self.rows(&sql, device, |row| {
            let period = read_period(row)?;
            let slice = row.get(2)?;
            if only_slice.is_none_or(|only| only == slice) {
                batch.push(EncodedGroup {
                    period,
                    slice,
                    rows: row.get(3)?,
                    clock: row.get(4)?,
                    blocks: Vec::new(),
                });
            }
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
            "SELECT {SUMMARY_COLUMNS}, slice, items FROM total
             WHERE source = ? AND series = ? AND period BETWEEN ? AND ? ORDER BY period, slice, part"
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

//! Reading totals and groups in the order of time.

use std::ops::{ControlFlow, Range};

use anyhow::Result;
use weir_cdm::frame::{Period, Total};
use weir_cdm::time::{MILLISECOND, Time};
use weir_query::source::{Group, Summary, Visitor};

use super::sql::Row;
use super::{Tables, blob};

pub const SUMMARY: &str = "period, length, exponent, rounded, count, sum, min, max";
const OVERLAPPING: &str = "source = ?1 AND period >= ?3 AND period <= ?4 AND period + length > ?5";
/// What PostgreSQL is asked for at once. A scan often ends early, so it starts small.
const PAGES: Range<i64> = 256..16_384;
/// The blocks of this many groups are read together.
const GROUPS_AT_ONCE: usize = 64;

/// The rows of one source whose period overlaps a window.
pub struct Scan<'a> {
    pub tables: &'a Tables,
    pub source: i64,
    /// In milliseconds.
    pub longest_period: i64,
    pub window: Range<Time>,
}

/// A group whose blobs are not decoded yet, as its visitor may never come to it.
struct Packed {
    period: Period,
    slice: i64,
    rows: u32,
    clock: Vec<u8>,
    blocks: Vec<(i64, Summary, Vec<u8>)>,
}

fn read_period(row: &Row<'_>) -> Result<Period> {
    Ok(Period {
        start: row.get::<i64>(0)?.saturating_mul(MILLISECOND),
        length: row.get::<i64>(1)?.saturating_mul(MILLISECOND),
    })
}

/// From a row that begins with [`SUMMARY`].
pub fn read_summary(row: &Row<'_>) -> Result<Summary> {
    let total = Total { count: row.get(4)?, sum: row.get(5)?, min: row.get(6)?, max: row.get(7)? };
    Ok(Summary { period: read_period(row)?, exponent: row.get(2)?, rounded: row.get(3)?, total })
}

impl Scan<'_> {
    pub fn totals(&self, series: i64, visit: Visitor<'_, Summary>) -> Result<()> {
        let sql = format!(
            "SELECT {SUMMARY} FROM total WHERE series = ?2 AND {OVERLAPPING} ORDER BY period, slice, part"
        );
        self.rows(&sql, series, |row| Ok(visit(read_summary(row)?)))
    }

    pub fn row_counts(&self, device: i64, visit: Visitor<'_, (Period, u32)>) -> Result<()> {
        let sql = format!(
            "SELECT period, length, rows FROM sequence WHERE device = ?2 AND {OVERLAPPING} ORDER BY period, slice"
        );
        self.rows(&sql, device, |row| Ok(visit((read_period(row)?, row.get(2)?))))
    }

    pub fn groups(
        &self,
        device: i64,
        series: &[i64],
        only_slice: Option<i64>,
        visit: Visitor<'_, Group>,
    ) -> Result<()> {
        let sql = format!(
            "SELECT period, length, slice, rows, clock FROM sequence WHERE device = ?2 AND {OVERLAPPING} ORDER BY period, slice"
        );
        let mut waiting = Vec::new();
        self.rows(&sql, device, |row| {
            let (period, slice) = (read_period(row)?, row.get(2)?);
            if only_slice.is_none_or(|only| only == slice) {
                waiting.push(Packed {
                    period,
                    slice,
                    rows: row.get(3)?,
                    clock: row.get(4)?,
                    blocks: Vec::new(),
                });
            }
            if waiting.len() < GROUPS_AT_ONCE {
                return Ok(ControlFlow::Continue(()));
            }
            self.unpack(std::mem::take(&mut waiting), series, visit)
        })?;
        self.unpack(waiting, series, visit).map(drop)
    }

    fn unpack(
        &self,
        mut groups: Vec<Packed>,
        series: &[i64],
        visit: Visitor<'_, Group>,
    ) -> Result<ControlFlow<()>> {
        let Some((first, last)) = groups.first().zip(groups.last()) else {
            return Ok(ControlFlow::Continue(()));
        };
        let (first, last) = (first.period.start / MILLISECOND, last.period.start / MILLISECOND);
        let sql = format!(
            "SELECT {SUMMARY}, slice, items FROM total WHERE source = ? AND series = ? AND period BETWEEN ? AND ? ORDER BY period, slice, part"
        );
        for &series in series {
            self.tables.each(&sql, [self.source, series, first, last], |row| {
                let summary = read_summary(row)?;
                let key = (summary.period.start, row.get(8)?);
                if let Ok(index) =
                    groups.binary_search_by_key(&key, |group| (group.period.start, group.slice))
                {
                    groups[index].blocks.push((series, summary, row.get(9)?));
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        for Packed { period, slice, rows, clock, blocks } in groups {
            let blocks = blocks
                .into_iter()
                .map(|(series, summary, items)| blob::decode_items(series, summary, &items));
            let (clock, blocks) = (blob::decode_clock(period, &clock)?, blocks.collect::<Result<_>>()?);
            if visit(Group { slice, period, rows, clock, blocks }).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// `select` has [`OVERLAPPING`], takes `id` as its second parameter and begins with the period.
    fn rows(
        &self,
        select: &str,
        id: i64,
        mut visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let Self { tables, source, longest_period, window } = self;
        if window.is_empty() {
            return Ok(());
        }
        let (first, last) = (window.start.div_euclid(MILLISECOND), (window.end - 1).div_euclid(MILLISECOND));
        let mut from = first - longest_period + 1;
        if !tables.is_shared() {
            return tables.each(select, [*source, id, from, last, first], visit);
        }
        // Each page starts at the last period seen, past the rows of it that were visited.
        let (sql, mut page, mut visited) = (format!("{select} LIMIT ?6 OFFSET ?7"), PAGES.start, 0);
        loop {
            let (mut count, mut flow) = (0, ControlFlow::Continue(()));
            tables.each(&sql, [*source, id, from, last, first, page, visited], |row| {
                let period = row.get(0)?;
                visited = if period == from { visited + 1 } else { 1 };
                (from, count, flow) = (period, count + 1, visit(row)?);
                Ok(flow)
            })?;
            if count < page || flow.is_break() {
                return Ok(());
            }
            page = PAGES.end.min(page * 4);
        }
    }
}

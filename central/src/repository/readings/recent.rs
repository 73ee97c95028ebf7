//! The groups that are not compacted yet, each of which is a row of the table `recent`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::time::{MILLISECOND, Time};
use weir_query::source::TimedGroup;

use super::keys::{Selection, read_period, start_millis, weight};
use super::pages::Pages;
use super::period_totals::{self, PeriodTotals};
use super::unsettled;
use crate::database::{FromRow, Params, Reader, Row, Transaction, params};
use crate::repository::encoding::group;

const COLUMNS: &str = "period, length, slice, device, content";
const KEY: &str = "device = ?1 AND period = ?2 AND slice = ?3";

/// A group that has just arrived.
pub(crate) struct NewGroup {
    pub source: i64,
    pub device: i64,
    pub timed: TimedGroup,
}

/// A group that is not decoded yet.
pub(super) struct RecentRow {
    pub period: Period,
    pub slice: i64,
    pub device: i64,
    pub content: Vec<u8>,
}

impl FromRow for RecentRow {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { period: read_period(row)?, slice: row.get(2)?, device: row.get(3)?, content: row.get(4)? })
    }
}

impl RecentRow {
    /// Decodes the group with all its blocks.
    pub fn decode(&self) -> Result<TimedGroup> {
        group::decode(self.period, self.slice, &self.content, |_| true)
    }
}

/// Stores the groups of whole slices, and schedules their compaction. The caller has to see to it that each source's
/// `longest_period` is at least as long as theirs, because scans look back by that much.
pub(crate) fn add(tx: &Transaction<'_>, groups: &[NewGroup], now: Time) -> Result<()> {
    let mut totals_by_source = BTreeMap::new();
    for NewGroup { source, device, timed } in groups {
        let period = timed.group.period;
        let row = params![
            source,
            device,
            start_millis(period),
            timed.group.slice,
            period.length / MILLISECOND,
            weight(&timed.group),
            group::encode(timed)
        ];
        tx.append("recent", row.values()?)?;
        totals_by_source.entry(*source).or_insert_with(|| PeriodTotals::new(tx)).add(*device, &timed.group);
    }
    for (source, totals) in totals_by_source {
        totals.store_as_recent(tx, source)?;
    }
    unsettled::note_arrivals(tx, groups.iter().map(|new| (new.source, new.timed.group.period)), now)
}

/// Returns the selected groups in no fixed order.
pub(super) fn select(db: &Reader, selection: &Selection) -> Result<Vec<RecentRow>> {
    db.all(&format!("SELECT {COLUMNS} FROM recent WHERE {}", Selection::CONDITION), selection.values())
}

/// Replaces a group with a version that has the same totals.
pub(super) fn replace(tx: &Transaction<'_>, device: i64, timed: &TimedGroup) -> Result<()> {
    tx.run(
        &format!("UPDATE recent SET weight = ?4, content = ?5 WHERE {KEY}"),
        params![
            device,
            start_millis(timed.group.period),
            timed.group.slice,
            weight(&timed.group),
            group::encode(timed)
        ],
    )
}

/// Returns the start of the period of some selected group, or `None` if there is none.
pub(crate) fn any_start_millis(db: &Reader, selection: &Selection) -> Result<Option<i64>> {
    db.first(&format!("SELECT period FROM recent WHERE {} LIMIT 1", Selection::CONDITION), selection.values())
}

/// Deletes the selected groups, and returns them in no fixed order.
pub(super) fn take(tx: &Transaction<'_>, selection: &Selection) -> Result<Vec<RecentRow>> {
    period_totals::remove_recent(tx, selection)?;
    let sql = format!("DELETE FROM recent WHERE {} RETURNING {COLUMNS}", Selection::CONDITION);
    tx.run_returning(&sql, selection.values())
}

/// Reads a device's groups that overlap a window, by period and slice, a page at a time.
pub(super) struct Cursor<'a> {
    db: &'a Reader,
    device: i64,
    window_millis: RangeInclusive<i64>,
    /// The period and the slice of the last row read.
    after: (i64, i64),
    pages: Pages<RecentRow>,
}

impl<'a> Cursor<'a> {
    pub fn new(
        db: &'a Reader,
        device: i64,
        window_millis: RangeInclusive<i64>,
        longest_period_millis: i64,
    ) -> Self {
        let after = (window_millis.start() - longest_period_millis, i64::MAX);
        Self { db, device, window_millis, after, pages: Pages::new(16) }
    }

    pub fn next(&mut self) -> Result<Option<RecentRow>> {
        let row = self.pages.next(|limit| {
            let sql = format!(
                "SELECT {COLUMNS} FROM recent
                 WHERE device = ? AND (period, slice) > (?, ?) AND period <= ? AND period + length > ?
                 ORDER BY period, slice LIMIT ?"
            );
            let (first, last) = self.window_millis.clone().into_inner();
            self.db.all(&sql, [self.device, self.after.0, self.after.1, last, first, limit])
        })?;
        if let Some(row) = &row {
            self.after = (start_millis(row.period), row.slice);
        }
        Ok(row)
    }
}

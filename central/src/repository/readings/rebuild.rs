//! Makes the data that is derived from the readings, and that a backup therefore lacks.

use std::collections::BTreeMap;

use anyhow::Result;

use super::keys::start_millis;
use super::period_totals::PeriodTotals;
use super::recent::RecentRow;
use super::segments;
use crate::database::{FromRow, Row, Transaction};

const SEGMENTS_PER_READ: i64 = 256;
const GROUPS_PER_READ: i64 = 1_000;

/// Fills PostgreSQL's copy of the periods' totals anew, from all recent groups and segments.
pub(crate) fn rebuild_period_totals(tx: &Transaction<'_>) -> Result<()> {
    if !tx.is_on_postgres() {
        return Ok(());
    }
    tx.batch("DELETE FROM recent_period_total; DELETE FROM period_total")?;
    copy_recent(tx)?;
    copy_segments(tx)
}

struct SourceRow {
    source: i64,
    group: RecentRow,
}

impl FromRow for SourceRow {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { source: row.get(5)?, group: RecentRow::from_row(row)? })
    }
}

/// A frame whose groups fall on two pages gets two rows, which add up to the same.
fn copy_recent(tx: &Transaction<'_>) -> Result<()> {
    let sql = "SELECT period, length, slice, device, content, source FROM recent
               WHERE (source, period, slice) >= (?1, ?2, ?3) AND (source, period, slice, device) > (?1, ?2, ?3, ?4)
               ORDER BY source, period, slice, device LIMIT ?5";
    let mut values = [i64::MIN, 0, 0, 0, GROUPS_PER_READ];
    loop {
        let page: Vec<SourceRow> = tx.all(sql, values)?;
        let Some(SourceRow { source, group }) = page.last() else { return Ok(()) };
        values = [*source, start_millis(group.period), group.slice, group.device, GROUPS_PER_READ];
        let mut by_source = BTreeMap::new();
        for SourceRow { source, group } in &page {
            let totals = by_source.entry(*source).or_insert_with(|| PeriodTotals::new(tx));
            totals.add(group.device, &group.decode()?.group);
        }
        by_source.into_iter().try_for_each(|(source, totals)| totals.store_as_recent(tx, source))?;
    }
}

fn copy_segments(tx: &Transaction<'_>) -> Result<()> {
    let mut after = 0;
    loop {
        let page = segments::select(tx, "id > ? ORDER BY id LIMIT ?", [after, SEGMENTS_PER_READ])?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.id;
        for segment in &page {
            let mut totals = PeriodTotals::new(tx);
            segments::each_device(tx, segment, |device, groups| {
                groups.iter().for_each(|timed| totals.add(device, &timed.group));
                Ok(())
            })?;
            totals.store_in_segment(tx, segment.source, segment.id, segment.aged)?;
        }
    }
}

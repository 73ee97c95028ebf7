//! PostgreSQL's copy of each period's totals, for its views and for aggregates that run in the database.
//!
//! SQL cannot read chunks or recent groups. So their totals are also kept in the tables `period_total` and
//! `recent_period_total`, and are added and removed in the same transactions. The copy is kept by period and not by
//! series, so that a short range of time is quick to find. On SQLite, nothing here does anything.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::time::MILLISECOND;
use weir_query::source::StoredGroup;

use super::keys::{Selection, start_millis};
use super::packing::{self, BlockTotal, RowCount};
use crate::database::{Bind, Reader, Transaction};

/// Gathers the totals of one source's groups.
pub(crate) struct PeriodTotals {
    is_kept: bool,
    by_period_and_slice: BTreeMap<(Period, i64), Totals>,
}

#[derive(Default)]
struct Totals {
    blocks: Vec<BlockTotal>,
    groups: Vec<RowCount>,
}

impl PeriodTotals {
    pub(crate) fn new(db: &Reader) -> Self {
        Self { is_kept: db.is_on_postgres(), by_period_and_slice: BTreeMap::new() }
    }

    pub(crate) fn add(&mut self, device: i64, group: &StoredGroup) {
        if self.is_kept {
            let totals = self.by_period_and_slice.entry((group.period, group.slice)).or_default();
            totals
                .blocks
                .extend(group.blocks.iter().map(|block| BlockTotal::new(block.series, &block.summary)));
            totals.groups.push(RowCount { device, rows: group.rows });
        }
    }

    pub(crate) fn store_as_recent(self, tx: &Transaction<'_>, source: i64) -> Result<()> {
        self.by_period_and_slice.into_iter().try_for_each(|((period, slice), totals)| {
            let key = [source, start_millis(period), slice, period.length / MILLISECOND];
            totals.append(tx, "recent_period_total", &key)
        })
    }

    pub(crate) fn store_in_segment(
        self,
        tx: &Transaction<'_>,
        source: i64,
        segment: i64,
        aged: u8,
    ) -> Result<()> {
        self.by_period_and_slice.into_iter().try_for_each(|((period, _), totals)| {
            let key = [source, start_millis(period), segment, aged.into(), period.length / MILLISECOND];
            totals.append(tx, "period_total", &key)
        })
    }
}

impl Totals {
    /// `key` has the table's columns up to `length`.
    fn append(self, tx: &Transaction<'_>, table: &str, key: &[i64]) -> Result<()> {
        for packed in packing::pack(self.blocks, self.groups) {
            let integers = key.iter().chain(&packed.integers).map(i64::value);
            tx.append(table, integers.chain([packed.bits.value()]).collect::<Result<_>>()?)?;
        }
        Ok(())
    }
}

pub(super) fn remove_recent(tx: &Transaction<'_>, selection: &Selection) -> Result<()> {
    if !tx.is_on_postgres() {
        return Ok(());
    }
    tx.run(&format!("DELETE FROM recent_period_total WHERE {}", Selection::CONDITION), selection.values())
}

/// The segment's source, and a range that holds the starts of its periods, let the index find its rows.
pub(super) fn remove_segment(
    tx: &Transaction<'_>,
    source: i64,
    segment: i64,
    starts_millis: Range<i64>,
) -> Result<()> {
    if !tx.is_on_postgres() {
        return Ok(());
    }
    let sql = "DELETE FROM period_total WHERE source = ? AND segment = ? AND period >= ? AND period < ?";
    tx.run(sql, [source, segment, starts_millis.start, starts_millis.end])
}

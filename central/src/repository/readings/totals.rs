//! A segment's totals by hour and by day, in the tables `hour_total` and `day_total`.
//!
//! Blocks and groups whose periods lie in the same hour or day are added up, as far as their units allow. A period that
//! crosses the edge of one is added up only with those that are equal to it. The days cover all of a segment. The hours
//! leave out its *long periods*, of an hour or more, whose rows would only repeat the chunks at several times their size.

use std::collections::BTreeMap;

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::time::{HOUR, MILLISECOND};
use weir_query::source::{StoredGroup, Subject, Subtotal};

use super::keys::{DAY_MILLIS, HOUR_MILLIS, read_period, start_millis, stop_millis, subject_key, subject_of};
use crate::database::{FromRow, Integers, Params, Row, Transaction, params};

/// The columns that a [`Subtotal`] is read from.
pub(super) const SUBTOTAL_COLUMNS: &str = "period, length, subject, exponent, rounded, count, sum, min, max";

/// A length of time by which totals are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Hour,
    Day,
}

impl Unit {
    pub const ALL: [Self; 2] = [Self::Hour, Self::Day];

    pub fn table(self) -> &'static str {
        match self {
            Self::Hour => "hour_total",
            Self::Day => "day_total",
        }
    }

    pub fn millis(self) -> i64 {
        match self {
            Self::Hour => HOUR_MILLIS,
            Self::Day => DAY_MILLIS,
        }
    }
}

pub(super) fn is_long(period: Period) -> bool {
    period.length >= HOUR
}

impl FromRow for Subtotal {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            period: read_period(row)?,
            subject: subject_of(row.get(2)?),
            exponent: row.get(3)?,
            rounded: row.get(4)?,
            count: row.get(5)?,
            sum: row.get(6)?,
            min: row.get(7)?,
            max: row.get(8)?,
        })
    }
}

/// Adds up a new segment's totals by one unit.
pub(super) struct NewTotals {
    unit: Unit,
    /// By subject and by the times that they may be added up over: an hour or a day, or else their own period.
    rows: BTreeMap<(Subject, i64, i64), Vec<Subtotal>>,
}

impl NewTotals {
    pub fn new(unit: Unit) -> Self {
        Self { unit, rows: BTreeMap::new() }
    }

    pub fn add(&mut self, device: i64, group: &StoredGroup) {
        if self.unit == Unit::Hour && is_long(group.period) {
            return;
        }
        let (own_start, own_stop) = (start_millis(group.period), stop_millis(group.period));
        let unit_start = own_start - own_start.rem_euclid(self.unit.millis());
        let unit_stop = unit_start + self.unit.millis();
        let (start, stop) =
            if own_stop <= unit_stop { (unit_start, unit_stop) } else { (own_start, own_stop) };
        let blocks = group.blocks.iter().map(|block| Subtotal::of_block(block.series, block.summary));
        for next in blocks.chain([Subtotal::of_rows(device, group.period, group.rows.into())]) {
            let rows = self.rows.entry((next.subject, start, stop)).or_default();
            match rows.iter_mut().find_map(|row| Some((row.plus(&next)?, row))) {
                Some((both, row)) => *row = both,
                None => rows.push(next),
            }
        }
    }

    pub fn store(self, tx: &Transaction<'_>, segment: i64, aged: u8) -> Result<()> {
        let mut rows: Vec<Subtotal> = self.rows.into_values().flatten().collect();
        let key = |row: &Subtotal| (subject_key(row.subject), start_millis(row.period));
        rows.sort_by_key(key);
        for with_same_key in rows.chunk_by(|one, other| key(one) == key(other)) {
            for (part, row) in with_same_key.iter().enumerate() {
                let (subject, start) = key(row);
                let Subtotal { period, exponent, rounded, count, sum, min, max, .. } = *row;
                let length = period.length / MILLISECOND;
                let values = params![
                    subject, start, segment, part, aged, length, exponent, rounded, count, sum, min, max
                ];
                tx.append(self.unit.table(), values.values()?)?;
            }
        }
        Ok(())
    }
}

/// Deletes a segment's totals. Its day and the keys of its subjects let the primary keys find them.
pub(super) fn remove(tx: &Transaction<'_>, segment: i64, day: i64, subject_keys: &[i64]) -> Result<()> {
    for unit in Unit::ALL {
        let sql = format!(
            "DELETE FROM {} WHERE subject {} AND period >= ?2 AND period < ?3 AND segment = ?4",
            unit.table(),
            tx.in_list("?1")
        );
        tx.run(&sql, params![Integers(subject_keys), day, day + DAY_MILLIS, segment])?;
    }
    Ok(())
}

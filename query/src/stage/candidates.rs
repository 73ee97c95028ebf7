//! Finds the rows that are the first in some order, which may be in doubt. This is LIMIT inside a subquery, and DISTINCT ON.

use std::ops::Range;

use weir_cdm::decimal::Rounding;
use weir_cdm::time::Time;

use super::ranking::{Entry, Ranking};
use super::row::Row;
use crate::error::Result;
use crate::options::ResourceMeter;
use crate::plan::SortKey;
use crate::value::Scalar;

/// How many rows are gathered beyond twice those that are needed, before some are dropped.
const SPARE_ROWS: usize = 16;

pub struct Candidates<'a> {
    order: &'a [SortKey],
    meter: &'a ResourceMeter<'a>,
    /// The positions, from 0, of the rows that are wanted.
    wanted: Range<usize>,
    entries: Vec<Entry<Row>>,
    /// How many entries were left when some were last dropped.
    kept: usize,
    /// The number of certain rows that have come.
    certain: usize,
}

impl<'a> Candidates<'a> {
    pub fn new(order: &'a [SortKey], wanted: Range<usize>, meter: &'a ResourceMeter<'a>) -> Self {
        Self { order, meter, wanted, entries: Vec::new(), kept: 0, certain: 0 }
    }

    pub fn push(&mut self, entry: Entry<Row>) -> Result<()> {
        self.meter.hold(bytes(&entry))?;
        self.certain += usize::from(entry.certain);
        self.entries.push(entry);
        if self.entries.len() > self.kept.max(self.wanted.end).saturating_mul(2).saturating_add(SPARE_ROWS) {
            self.drop_late_rows();
        }
        Ok(())
    }

    /// Returns whether further rows could not be wanted.
    pub fn is_full(&self) -> bool {
        self.wanted.is_empty() || (self.order.is_empty() && self.certain >= self.wanted.end)
    }

    /// If the term at this index is a time and those before it are equal in all rows, returns a time such that no row
    /// which certainly sorts after it is wanted.
    pub fn horizon(&mut self, term: usize) -> Option<Time> {
        if self.certain < self.wanted.end {
            return None;
        }
        if self.entries.len() > self.kept + self.kept / 8 {
            self.drop_late_rows();
        }
        let certain = self.entries.iter().filter(|entry| entry.certain).take(self.wanted.end);
        let latest = certain.map(|entry| entry.key[term].latest());
        match latest.max_by(|left, right| self.order[term].compare(left, right))? {
            Scalar::Number(time) => Some(time.to_time(Rounding::Down)),
            _ => None,
        }
    }

    /// Drops the rows that certainly come too late. Those that are left have the same bounds on whether they are
    /// wanted, since a row that may follow a dropped one may also follow all that certainly precede that.
    fn drop_late_rows(&mut self) {
        let ranking = Ranking::new(self.order, std::mem::take(&mut self.entries));
        let least: Vec<_> =
            (0..ranking.entries.len()).map(|index| *ranking.position(index).start()).collect();
        for (entry, least) in ranking.entries.into_iter().zip(least) {
            if least < self.wanted.end {
                self.entries.push(entry);
            } else {
                self.meter.release(bytes(&entry));
            }
        }
        self.kept = self.entries.len();
    }

    /// Returns a row for each wanted position that may be taken, in order. A row that is certainly wanted stands for itself.
    /// If more rows compete for the other positions than there are, each of those positions covers them all.
    pub fn into_rows(self) -> Vec<Row> {
        let Self { order, meter, wanted, entries, certain, .. } = self;
        meter.release(entries.iter().map(bytes).sum());
        let ranking = Ranking::new(order, entries);
        let positions: Vec<_> = (0..ranking.entries.len()).map(|index| ranking.position(index)).collect();
        let mut rows = Vec::new();
        let mut any_doubtful: Option<Row> = None;
        let mut has_rivals = false;
        for (index, (entry, position)) in ranking.entries.into_iter().zip(positions).enumerate() {
            let (least, most) = position.into_inner();
            if least >= wanted.end || most < wanted.start {
                continue;
            }
            let certain = entry.certain && wanted.contains(&least) && wanted.contains(&most);
            let row = Row { certain, ..entry.row };
            if !certain {
                any_doubtful.get_or_insert_with(|| row.clone()).absorb(&row);
            }
            if wanted.contains(&index) {
                rows.push(row);
            } else {
                has_rivals = true;
            }
        }
        if let Some(any_doubtful) = any_doubtful.filter(|_| has_rivals) {
            let taken = certain.min(wanted.end).saturating_sub(wanted.start);
            let taken_by_doubtful = taken.saturating_sub(rows.iter().filter(|row| row.certain).count());
            for (number, row) in rows.iter_mut().filter(|row| !row.certain).enumerate() {
                row.absorb(&any_doubtful);
                row.certain = number < taken_by_doubtful;
            }
        }
        rows
    }
}

fn bytes(entry: &Entry<Row>) -> usize {
    entry.key_bytes() + entry.row.bytes() + Ranking::<Row>::BYTES_PER_ROW
}

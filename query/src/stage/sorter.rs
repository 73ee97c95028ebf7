//! ORDER BY, LIMIT and OFFSET of the rows that the user gets.
//!
//! Rows are sorted by their estimates. Where intervals overlap, the true order may differ, so a row that LIMIT or
//! OFFSET might truly have excluded is marked as only possible.

use weir_cdm::decimal::Rounding;
use weir_cdm::time::Time;

use super::ranking::Entry;
use super::row::Row;
use crate::error::Result;
use crate::options::ResourceMeter;
use crate::plan::{Plan, SortKey, compare_by};
use crate::scan::Origin;
use crate::value::Scalar;

pub struct Sorter<'a> {
    plan: &'a Plan,
    meter: &'a ResourceMeter<'a>,
    rows: Vec<(Entry<Row>, Origin)>,
    /// The earliest value of the first ORDER BY term that any row dropped by LIMIT could have.
    earliest_dropped: Option<Scalar>,
    /// The same, of the dropped rows that have an inexact value of some term.
    earliest_inexact_dropped: Option<Scalar>,
    /// The latest value of the first term that a row within the limit could have, as of the last sort that had
    /// enough rows.
    latest_kept: Option<Scalar>,
}

/// Replaces `earliest` with `value` if that sorts before it.
fn keep_earlier(sort: &SortKey, earliest: &mut Option<Scalar>, value: &Scalar) {
    if earliest.as_ref().is_none_or(|known| sort.compare(value, known).is_lt()) {
        *earliest = Some(value.clone());
    }
}

fn bytes(entry: &Entry<Row>) -> usize {
    entry.key_bytes() + entry.row.bytes()
}

impl<'a> Sorter<'a> {
    /// How many rows are gathered beyond twice the limit before those that sort last are dropped.
    const SORT_BATCH: usize = 1024;

    pub fn new(plan: &'a Plan, meter: &'a ResourceMeter<'a>) -> Self {
        Self {
            plan,
            meter,
            rows: Vec::new(),
            earliest_dropped: None,
            earliest_inexact_dropped: None,
            latest_kept: None,
        }
    }

    /// Returns how many rows LIMIT and OFFSET need together.
    fn needed(&self) -> usize {
        self.plan.wanted_rows().end
    }

    /// Returns whether further rows could not change the answer.
    pub fn is_full(&self) -> bool {
        self.needed() == 0 || (self.plan.order.is_empty() && self.rows.len() >= self.needed())
    }

    /// For rows that are ordered by a time first, returns a time such that a row which certainly sorts after it
    /// cannot change the answer. Returns `None` until there are enough rows for the limit.
    ///
    /// The time stays valid as more rows come. A later row may take a place with a wider interval, but the row
    /// that it displaces then makes it only possible, as any row after this time would have.
    pub fn horizon(&mut self) -> Option<Time> {
        let surplus = self.rows.len().checked_sub(self.needed())?;
        // Sorting for every few rows would make a large limit slow.
        if self.latest_kept.is_none() || surplus > self.needed() / 8 {
            self.sort_and_truncate();
        }
        let Some(Scalar::Number(time)) = &self.latest_kept else { return None };
        Some(time.to_time(Rounding::Down))
    }

    pub fn push(&mut self, entry: Entry<Row>, origin: Origin) -> Result<()> {
        self.meter.hold(bytes(&entry))?;
        self.rows.push((entry, origin));
        if self.rows.len() > self.needed().saturating_mul(2).saturating_add(Self::SORT_BATCH) {
            self.sort_and_truncate();
        }
        Ok(())
    }

    /// Sorts the rows by their estimates, and drops those beyond the limit.
    fn sort_and_truncate(&mut self) {
        let order = &self.plan.order;
        self.rows.sort_by(|(left, left_origin), (right, right_origin)| {
            compare_by(order, left.estimate(), right.estimate()).then_with(|| left_origin.cmp(right_origin))
        });
        for (entry, _) in self.rows.split_off(self.needed().min(self.rows.len())) {
            self.meter.release(bytes(&entry));
            if let Some((sort, value)) = order.first().zip(entry.key.first()) {
                keep_earlier(sort, &mut self.earliest_dropped, value.earliest());
                if !entry.is_exact() {
                    keep_earlier(sort, &mut self.earliest_inexact_dropped, value.earliest());
                }
            }
        }
        if let Some(sort) = order.first().filter(|_| self.rows.len() == self.needed()) {
            let latest = self.rows.iter().map(|(entry, _)| entry.key[0].latest());
            self.latest_kept = latest.max_by(|left, right| sort.compare(left, right)).cloned();
        }
    }

    /// Returns whether the true order of the sorted rows may differ, or a dropped row may belong among them.
    fn is_order_in_doubt(&self) -> bool {
        let may_belong = match (self.plan.order.first(), &self.earliest_inexact_dropped, &self.latest_kept) {
            (Some(sort), Some(dropped), Some(kept)) => sort.compare(dropped, kept).is_le(),
            _ => false,
        };
        may_belong || self.rows.iter().any(|(entry, _)| !entry.is_exact())
    }

    /// Marks a row as only possible if a row that was dropped or skipped might truly have its place.
    fn mark_uncertain_rows(&mut self) {
        let order_in_doubt = self.is_order_in_doubt();
        if self.plan.offset > 0 && (order_in_doubt || self.rows.iter().any(|(entry, _)| !entry.row.certain)) {
            for (entry, _) in &mut self.rows {
                entry.row.certain = false;
            }
        }
        if let Some((sort, earliest_dropped)) =
            self.plan.order.first().zip(self.earliest_dropped.as_ref()).filter(|_| order_in_doubt)
        {
            for (entry, _) in &mut self.rows {
                let lead = sort.compare(entry.key[0].latest(), earliest_dropped);
                entry.row.certain &= lead.is_lt() || (lead.is_eq() && self.plan.order.len() == 1);
            }
        }
    }

    /// Takes out the rows whose estimate of the term at this index sorts before `until`. The earlier terms must be equal
    /// in all rows, and there must be no limit.
    pub fn take_before(&mut self, term: usize, until: Time) -> impl Iterator<Item = Row> {
        self.sort_and_truncate();
        let (sort, until) = (&self.plan.order[term], Scalar::Number(until.into()));
        let count =
            self.rows.partition_point(|(entry, _)| sort.compare(&entry.key[term].estimate, &until).is_lt());
        self.take(count)
    }

    /// Takes out all the rows that LIMIT and OFFSET leave.
    pub fn take_all(&mut self) -> impl Iterator<Item = Row> {
        self.sort_and_truncate();
        self.mark_uncertain_rows();
        let offset = self.plan.offset;
        self.take(self.rows.len()).skip(offset)
    }

    fn take(&mut self, count: usize) -> impl Iterator<Item = Row> {
        let meter = self.meter;
        self.rows.drain(..count).map(move |(entry, _)| {
            meter.release(bytes(&entry));
            entry.row
        })
    }
}

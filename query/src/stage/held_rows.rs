//! The side of a join that is held in memory: its rows by the values of the equal columns, and in the order of one more
//! column, so that the partners of a row are found without trying them all.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::from::{EachRow, Multiplicity};
use super::ranking::{Entry, Ranking, SortValue};
use crate::aggregate::Existence;
use crate::error::Result;
use crate::expr::Expr;
use crate::options::ResourceMeter;
use crate::plan::SortKey;
use crate::value::{Scalar, Value};

pub struct HeldRows<'a> {
    meter: &'a ResourceMeter<'a>,
    /// The slots that the rows have values for.
    pub slots: &'a [usize],
    /// The rows whose equal columns are not known exactly are under `None`.
    buckets: BTreeMap<Option<Vec<Scalar>>, Bucket<'a>>,
    bytes: usize,
}

pub type Bucket<'a> = Ranking<'a, HeldRow>;

pub struct HeldRow {
    pub values: Box<[Value]>,
    pub rows: Multiplicity,
    /// Whether the row has had a partner.
    pub partner: Cell<Existence>,
}

/// Returns the values of the equal columns, or `None` unless each is known exactly.
fn key(columns: &[&Expr], slots: &[Value]) -> Option<Vec<Scalar>> {
    columns.iter().map(|column| column.eval(slots).only_scalar()).collect()
}

impl<'a> HeldRows<'a> {
    /// Holds the rows that `read` visits.
    pub fn new(
        slots: &'a [usize],
        equal: &[&Expr],
        order: &'a [SortKey],
        meter: &'a ResourceMeter<'a>,
        read: impl FnOnce(EachRow<'_>) -> Result<bool>,
    ) -> Result<Self> {
        let mut entries = BTreeMap::<_, Vec<_>>::new();
        let mut bytes = 0;
        read(&mut |all, rows| {
            let values: Box<[_]> = slots.iter().map(|slot| all[*slot].clone()).collect();
            let row = HeldRow { values, rows, partner: Cell::default() };
            let entry = Entry { key: SortValue::of_slots(order, all)?, certain: rows.volume.sure > 0, row };
            let bucket = entries.entry(key(equal, all)).or_default();
            let own = entry.key_bytes()
                + entry.row.values.iter().map(Value::bytes).sum::<usize>()
                + Bucket::BYTES_PER_ROW
                + if bucket.is_empty() { 2 * size_of::<Bucket<'_>>() } else { 0 };
            bytes += own;
            meter.hold(own)?;
            bucket.push(entry);
            Ok(true)
        })?;
        let buckets = entries.into_iter().map(|(key, entries)| (key, Ranking::new(order, entries))).collect();
        Ok(Self { meter, slots, buckets, bytes })
    }

    /// Returns the buckets in which the row in the slots may have partners. `equal` has that row's side of the equalities.
    pub fn buckets_for(&self, equal: &[&Expr], slots: &[Value]) -> Vec<&Bucket<'a>> {
        match key(equal, slots) {
            None => self.buckets.values().collect(),
            Some(key) if key.contains(&Scalar::Null) => Vec::new(),
            key => [&key, &None].into_iter().filter_map(|key| self.buckets.get(key)).collect(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &HeldRow> {
        self.buckets.values().flat_map(|bucket| &bucket.entries).map(|entry| &entry.row)
    }

    pub fn load(&self, values: &[Value], slots: &mut [Value]) {
        for (slot, value) in self.slots.iter().zip(values) {
            slots[*slot] = value.clone();
        }
    }
}

impl Drop for HeldRows<'_> {
    fn drop(&mut self) {
        self.meter.release(self.bytes);
    }
}

//! Finds the ranges of a join's held rows in which a row may have partners, without trying each.

use std::ops::Range;

use super::held_rows::Bucket;
use crate::expr::{Expr, all_hold};
use crate::plan::Input;
use crate::value::{Truth, Value};

/// A range with no more rows than this is tried row by row.
const MAX_UNDIVIDED_ROWS: usize = 4;

/// A column of the held rows, with the join's conditions that read no other of their columns. These can be tested on a
/// whole range of rows at once, such as those of an hour.
pub struct RangeSearch<'a> {
    pub slot: usize,
    /// The slot's place among a held row's values.
    column: usize,
    conditions: Vec<&'a Expr>,
}

impl<'a> RangeSearch<'a> {
    /// Returns the search of one of the held slots, or `None` if it has no such conditions. Those that the buckets already
    /// meet do not count.
    pub fn of_slot(input: &'a Input, held_slots: &[usize], slot: usize) -> Option<Self> {
        let is_equality_of_buckets = |condition: &Expr| {
            let Expr::Call(_, pair) = condition else { return false };
            input.equal.iter().any(|equal| equal.iter().all(|side| pair.contains(side)))
        };
        let reads_only_this = |condition: &&Expr| {
            condition.slots().iter().filter(|read| held_slots.contains(read)).eq([&slot])
                && !condition.reads_bounds()
                && !is_equality_of_buckets(condition)
        };
        let column = held_slots.iter().position(|held| *held == slot)?;
        let conditions: Vec<_> = input.link.on.iter().filter(reads_only_this).collect();
        (!conditions.is_empty()).then_some(Self { slot, column, conditions })
    }

    /// Returns the search of the held slot that has the most conditions.
    pub fn best(input: &'a Input, held_slots: &[usize]) -> Option<Self> {
        let searches = held_slots.iter().filter_map(|slot| Self::of_slot(input, held_slots, *slot));
        searches.max_by_key(|search| search.conditions.len())
    }

    /// Returns the outcomes that the conditions may have for the row in the slots and any row of a range. The bucket must
    /// be in the order of the searched slot.
    pub fn test(&self, bucket: &Bucket<'_>, range: &Range<usize>, slots: &mut [Value]) -> Truth {
        let ends = [bucket.earliest_from(range.start), bucket.latest_up_to(range.end - 1)];
        let [first, last] = ends.map(|entry| &entry.row.values[self.column]);
        let has_bounds = [first, last].iter().all(|end| end.interval().is_some() && !end.nullable);
        slots[self.slot] = if has_bounds { first.either(last) } else { Value::ANY };
        all_hold(self.conditions.iter().copied(), slots)
    }

    /// Adds the parts of a range in which the row in the slots may have partners.
    pub fn narrow(
        &self,
        bucket: &Bucket<'_>,
        range: Range<usize>,
        slots: &mut [Value],
        found: &mut Vec<Range<usize>>,
    ) {
        let truth = self.test(bucket, &range, slots);
        if truth.is_certain() || (truth.yes && range.len() <= MAX_UNDIVIDED_ROWS) {
            found.push(range);
        } else if truth.yes {
            let middle = range.start.midpoint(range.end);
            self.narrow(bucket, range.start..middle, slots, found);
            self.narrow(bucket, middle..range.end, slots, found);
        }
    }
}

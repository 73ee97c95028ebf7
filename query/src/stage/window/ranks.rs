//! `row_number`, `rank` and `dense_rank`, as intervals over every order that the rows may truly have.

use std::cmp::Ordering;

use super::Partition;
use crate::error::Result;
use crate::interval::Interval;
use crate::number::Number;
use crate::plan::compare_by;
use crate::value::Value;

/// Returns the number from 1 of a place that has this many others before it.
fn numbered(least: usize, estimate: usize, most: usize) -> Value {
    let number = |before: usize| Number::from(before as i128 + 1);
    Interval::new(number(least), number(estimate), number(most)).into()
}

impl Partition<'_> {
    pub(super) fn row_numbers(&self) -> Result<Vec<Value>> {
        self.map(|index| {
            let position = self.ranking.position(index);
            Ok(numbered(*position.start(), index, *position.end()))
        })
    }

    pub(super) fn ranks(&self) -> Result<Vec<Value>> {
        let by_ends = self.ranking.by_ends();
        self.count_lower(&by_ends.certain_by_latest, &by_ends.by_earliest, |index, _| index)
    }

    pub(super) fn dense_ranks(&self) -> Result<Vec<Value>> {
        let (order, entries) = (self.ranking.order, &self.ranking.entries);
        let by_ends = self.ranking.by_ends();
        // Rows whose keys certainly differ from one another, and rows among which no two certainly have the same key.
        let mut certainly_distinct = by_ends.certain_by_latest.clone();
        certainly_distinct.dedup_by(|next, kept| {
            compare_by(order, entries[*next].earliest(), entries[*kept].latest()).is_le()
        });
        let mut possibly_distinct = by_ends.by_earliest.clone();
        possibly_distinct.dedup_by(|next, kept| {
            entries[*next].is_exact()
                && entries[*kept].is_exact()
                && entries[*next].estimate().eq(entries[*kept].estimate())
        });
        self.count_lower(&certainly_distinct, &possibly_distinct, |_, estimate| estimate + 1)
    }

    /// Numbers each row by how many keys are lower than its own: at least those of `certain` that certainly are, and at
    /// most those of `possible` that may be. `next_estimate` takes the index of a row whose estimated key differs from the
    /// one before, and that one's estimate.
    fn count_lower(
        &self,
        certain: &[usize],
        possible: &[usize],
        next_estimate: fn(usize, usize) -> usize,
    ) -> Result<Vec<Value>> {
        let entries = &self.ranking.entries;
        let mut estimate = 0;
        self.map(|index| {
            if index > 0 && entries[index].estimate().ne(entries[index - 1].estimate()) {
                estimate = next_estimate(index, estimate);
            }
            // An inexact key may be lower than its own latest value, but is not lower than itself.
            let most = self.ranking.possibly(possible, index, Ordering::is_lt)
                - usize::from(!entries[index].is_exact());
            Ok(numbered(self.ranking.certainly_lower(certain, index), estimate, most))
        })
    }
}

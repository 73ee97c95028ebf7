//! `locf` and `interpolate`. Their partition is one series of buckets, whose order is exact.

use super::Partition;
use crate::error::Result;
use crate::expr::Expr;
use crate::interval::Interval;
use crate::value::{Scalar, Value};

/// The nearest value that is not NULL on one side of a row.
#[derive(Clone)]
struct Neighbour {
    /// It is nullable if there may be none.
    value: Value,
    /// The row that has it, if that is certain.
    index: Option<usize>,
}

/// Returns `value`, with `fallback` in the place of its NULL.
fn or_else(value: &Value, fallback: &Value) -> Value {
    if value.nullable {
        Value { nullable: fallback.nullable, ..value.either(fallback) }
    } else {
        value.clone()
    }
}

impl Partition<'_> {
    /// Returns the nearest value at or before each row, going through the rows in the given order.
    fn neighbours(&self, expr: &Expr, indices: impl Iterator<Item = usize>) -> Result<Vec<Neighbour>> {
        let mut nearest = Neighbour { value: Value::NULL, index: None };
        let mut all = Vec::new();
        for index in indices {
            self.meter.step()?;
            let own = self.value(expr, index);
            if !own.is_null() {
                nearest = Neighbour {
                    value: or_else(&own, &nearest.value),
                    index: (!own.nullable).then_some(index),
                };
            }
            all.push(nearest.clone());
        }
        Ok(all)
    }

    pub(super) fn carried_forward(&self, expr: &Expr) -> Result<Vec<Value>> {
        Ok(self.neighbours(expr, 0..self.len())?.into_iter().map(|nearest| nearest.value).collect())
    }

    pub(super) fn interpolated(&self, expr: &Expr) -> Result<Vec<Value>> {
        let before = self.neighbours(expr, 0..self.len())?;
        let mut after = self.neighbours(expr, (0..self.len()).rev())?;
        after.reverse();
        self.map(|index| {
            let neighbours = index.checked_sub(1).map(|previous| &before[previous]).zip(after.get(index + 1));
            let between = neighbours.and_then(|(before, after)| self.between(before, index, after));
            Ok(or_else(&self.value(expr, index), &between.unwrap_or(Value::NULL)))
        })
    }

    /// Returns the value at a row on the line between its neighbours, or `None` if it lacks one of them.
    fn between(&self, before: &Neighbour, index: usize, after: &Neighbour) -> Option<Value> {
        let (from, to) = (before.value.interval()?, after.value.interval()?);
        let time = |index: usize| match &self.ranking.entries[index].key[0].estimate {
            Scalar::Number(time) => Some(time),
            _ => None,
        };
        let interval = match before.index.zip(after.index) {
            Some((start, end)) => {
                let (start, now, end) = (time(start)?, time(index)?, time(end)?);
                let weighted =
                    from.times(&Interval::point(end - now)).plus(&to.times(&Interval::point(now - start)));
                weighted.over(&Interval::point(end - start))
            }
            // Wherever the neighbours are, the line stays between their values.
            None => from.hull(to),
        };
        Some(Value::from(interval).or_null(before.value.nullable || after.value.nullable))
    }
}

//! Window functions over rows of intervals.
//!
//! Three things may be in doubt: whether a row exists, which partition it is in, and its place in the order. A row that
//! may be in several partitions is a possible row of each, and its result covers them all. The [`frame`] of a row then
//! has the rows that are certainly in it, and around those the rows that may be.

mod aggregates;
mod fill;
mod frame;
mod picks;
mod range_tree;
mod ranks;
mod totals;

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::ranking::{Entry, Ranking, SortValue};
use super::row::Row;
use crate::error::Result;
use crate::expr::Expr;
use crate::options::ResourceMeter;
use crate::plan::{Field, Plan, Window, WindowCall, WindowFunction};
use crate::scan::possible_keys;
use crate::value::{Truth, Value};

/// The rows of one partition. An index is a place in the ranking.
struct Partition<'a> {
    /// Each entry has the row's index in `rows`.
    ranking: &'a Ranking<'a, usize>,
    rows: &'a [Row],
    meter: &'a ResourceMeter<'a>,
}

/// Writes the result of each of the plan's window functions into its slot in every row.
pub fn apply_all(plan: &Plan, rows: &mut [Row], meter: &ResourceMeter<'_>) -> Result<()> {
    let calls: Vec<_> = plan.windows.iter().enumerate().collect();
    let is_same =
        |left: &Window, right: &Window| left.partition == right.partition && left.order == right.order;
    for calls in calls.chunk_by(|(_, left), (_, right)| is_same(&left.window, &right.window)) {
        meter.with_scratch_memory(|| {
            let rankings = rank(plan, &calls[0].1.window, rows, meter)?;
            meter.hold(rows.len() * 2 * size_of::<Value>())?;
            calls.iter().try_for_each(|(number, call)| apply(plan, *number, call, &rankings, rows, meter))
        })?;
    }
    Ok(())
}

/// Returns a ranking of each partition.
fn rank<'a>(
    plan: &Plan,
    window: &'a Window,
    rows: &[Row],
    meter: &ResourceMeter<'_>,
) -> Result<Vec<Ranking<'a, usize>>> {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for (index, row) in rows.iter().enumerate() {
        meter.step()?;
        let keys = possible_keys(plan, &window.partition, &row.values, meter)?;
        let certain = row.certain && keys.len() == 1;
        for key in keys {
            let entry = Entry { key: SortValue::of_slots(&window.order, &row.values)?, certain, row: index };
            let entries = partitions.entry(key).or_default();
            let overhead = if entries.is_empty() { 2 * size_of::<Ranking<'_, usize>>() } else { 0 };
            meter.hold(entry.key_bytes() + Ranking::<usize>::BYTES_PER_ROW + overhead)?;
            entries.push(entry);
        }
    }
    Ok(partitions.into_values().map(|entries| Ranking::new(&window.order, entries)).collect())
}

fn apply(
    plan: &Plan,
    number: usize,
    call: &WindowCall,
    rankings: &[Ranking<'_, usize>],
    rows: &mut [Row],
    meter: &ResourceMeter<'_>,
) -> Result<()> {
    let mut results: Vec<Option<Value>> = vec![None; rows.len()];
    for ranking in rankings {
        let values = Partition { ranking, rows, meter }.results(call)?;
        for (entry, value) in ranking.entries.iter().zip(values) {
            let result = &mut results[entry.row];
            *result = Some(result.as_ref().map(|other| other.either(&value)).unwrap_or(value));
        }
    }
    let slot =
        plan.slots.iter().position(|slot| slot.field == Field::Window(number)).expect("each call has a slot");
    for (row, result) in rows.iter_mut().zip(results) {
        row.values[slot] = result.expect("each row is in a partition");
        if let WindowFunction::CarriedForward(own) | WindowFunction::Interpolated(own) = &call.function
            && let Some(gap_fill) = &plan.gap_fill
        {
            let (own, result) = (own.eval(&row.values), &row.values[slot]);
            let is_own = Truth {
                yes: !own.is_null() || result.nullable,
                no: own.nullable && !result.is_null(),
                null: false,
            };
            let filled = row.values[gap_fill.filled].truth().not().and(is_own).not();
            row.filled |= filled.yes;
            row.values[gap_fill.filled] = filled.into();
        }
    }
    Ok(())
}

impl Partition<'_> {
    fn len(&self) -> usize {
        self.ranking.entries.len()
    }

    fn is_certain(&self, index: usize) -> bool {
        self.ranking.entries[index].certain
    }

    fn slots(&self, index: usize) -> &[Value] {
        &self.rows[self.ranking.entries[index].row].values
    }

    fn value<'v>(&'v self, expr: &'v Expr, index: usize) -> Cow<'v, Value> {
        expr.eval(self.slots(index))
    }

    /// Returns the result of `each` for every row.
    fn map(&self, mut each: impl FnMut(usize) -> Result<Value>) -> Result<Vec<Value>> {
        (0..self.len()).map(|index| self.meter.step().and_then(|()| each(index))).collect()
    }

    fn results(&self, call: &WindowCall) -> Result<Vec<Value>> {
        let frame = &call.window.frame;
        match &call.function {
            WindowFunction::RowNumber => self.row_numbers(),
            WindowFunction::Rank => self.ranks(),
            WindowFunction::DenseRank => self.dense_ranks(),
            WindowFunction::Shifted { value, rows, default } => self.shifted(value, *rows, default),
            WindowFunction::FirstValue(value) => self.first_values(value, frame),
            WindowFunction::LastValue(value) => self.last_values(value, frame),
            WindowFunction::Aggregate(aggregate) => self.aggregates(aggregate, frame),
            WindowFunction::CarriedForward(value) => self.carried_forward(value),
            WindowFunction::Interpolated(value) => self.interpolated(value),
        }
    }
}

//! The last steps of a query: HAVING, the select list, ORDER BY and LIMIT.
//!
//! Readings are stored merged, so a value is an interval with an estimate, and a row may be only *possible*:
//! not certain to be in the true answer. Rows are sorted by their estimates. Where intervals overlap, the true
//! order may differ, so a row that LIMIT or OFFSET might truly have excluded is marked as only possible.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use crate::answer::{Answer, Cell, WantedBlock};
use crate::error::Result;
use crate::expr::all_hold;
use crate::number::Number;
use crate::options::{Options, ResourceMeter};
use crate::plan::{Plan, SortKey};
use crate::source::Missing;
use crate::value::{Scalar, Value, ValueSet};

/// Takes each row as the values of the plan's slots.
pub type Sink<'a> = &'a dyn Fn(&[Value]) -> Result<()>;

/// Collects the rows of a query into its answer.
pub struct RowCollector<'a> {
    plan: &'a Plan,
    meter: &'a ResourceMeter<'a>,
    /// If set, it takes each row, and the answer stays empty.
    pub sink: Option<Sink<'a>>,
    /// The widest interval that the caller wants in a cell, if it set a limit.
    within: Option<Number>,
    /// Whether each output's digits may never end.
    divides: Vec<bool>,
    rows: Vec<ResultRow>,
    /// The earliest value of the first ORDER BY term that any row dropped by LIMIT could have.
    earliest_dropped: Option<Scalar>,
    /// Whether some row's place in the order is in doubt.
    order_in_doubt: bool,
}

struct ResultRow {
    cells: Vec<Cell>,
    ranks: Vec<SortValue>,
    /// Whether the row is certainly in the true answer.
    certain: bool,
    /// The stored blocks whose raw readings could narrow the cells that are wider than `within`, or decide HAVING.
    too_wide: Vec<WantedBlock>,
}

/// A row's value of one ORDER BY term.
struct SortValue {
    estimate: Scalar,
    /// The possible values that sort first and last, or `None` if the estimate is the only one.
    range: Option<Box<[Scalar; 2]>>,
}

impl SortKey {
    fn compare(&self, left: &Scalar, right: &Scalar) -> Ordering {
        let reversed =
            if *left == Scalar::Null || *right == Scalar::Null { self.nulls_first } else { self.descending };
        if reversed { right.cmp(left) } else { left.cmp(right) }
    }

    fn rank(&self, value: &Value) -> SortValue {
        let mut scalars = match &value.known {
            ValueSet::Number(interval) => [&interval.estimate, &interval.low, &interval.high]
                .map(|number| Scalar::Number(number.clone()))
                .into_iter()
                .chain(value.nullable.then_some(Scalar::Null))
                .collect(),
            _ => value.scalars().unwrap_or_else(|| vec![Scalar::Null]),
        };
        let estimate = scalars[0].clone();
        scalars.sort_by(|left, right| self.compare(left, right));
        SortValue {
            estimate,
            range: (!value.is_settled())
                .then(|| Box::new([scalars[0].clone(), scalars[scalars.len() - 1].clone()])),
        }
    }
}

impl SortValue {
    fn earliest(&self) -> &Scalar {
        self.range.as_deref().map_or(&self.estimate, |[earliest, _]| earliest)
    }

    fn latest(&self) -> &Scalar {
        self.range.as_deref().map_or(&self.estimate, |[_, latest]| latest)
    }
}

impl ResultRow {
    fn bytes(&self) -> usize {
        let cells: usize = self.cells.iter().map(Cell::bytes).sum();
        size_of::<Self>() + cells + size_of_val(&self.ranks[..]) + size_of_val(&self.too_wide[..])
    }
}

impl<'a> RowCollector<'a> {
    /// How many rows are gathered beyond twice the limit before those that sort last are dropped.
    const SORT_BATCH: usize = 1024;

    pub fn new(plan: &'a Plan, options: &Options<'_>, meter: &'a ResourceMeter<'a>) -> Self {
        let divides = plan.outputs.iter().map(|output| plan.divides(&output.expr)).collect();
        let within = options.within.map(Number::from);
        Self {
            plan,
            meter,
            sink: None,
            within,
            divides,
            rows: Vec::new(),
            earliest_dropped: None,
            order_in_doubt: false,
        }
    }

    /// Returns how many rows LIMIT and OFFSET need together.
    fn needed(&self) -> usize {
        self.plan.limit.map_or(usize::MAX, |limit| limit.saturating_add(self.plan.offset))
    }

    /// Returns whether further rows could not change the answer.
    pub fn is_full(&self) -> bool {
        self.plan.order.is_empty() && self.rows.len() >= self.needed()
    }

    /// Adds a row unless HAVING certainly rejects it. `exists` is false for a row that is only possible.
    /// `blocks_behind` returns the blocks whose raw detail could narrow a slot.
    pub fn push(
        &mut self,
        slots: &[Value],
        exists: bool,
        blocks_behind: impl Fn(usize) -> Vec<WantedBlock>,
    ) -> Result<()> {
        if let Some(sink) = self.sink {
            return sink(slots);
        }
        let plan = self.plan;
        let having = all_hold(&plan.having, slots);
        if !having.yes {
            return Ok(());
        }
        let outputs = plan.outputs.iter().zip(&self.divides);
        let cells: Vec<_> = outputs
            .map(|(output, divides)| Cell::new(&output.expr.eval(slots), output.kind, *divides))
            .collect();
        let mut too_wide = Vec::new();
        if let Some(within) = &self.within {
            let wide = plan
                .outputs
                .iter()
                .zip(&cells)
                .filter(|(_, cell)| cell.width().is_none_or(|width| width > *within));
            let undecided = plan.having.iter().filter(|_| !having.is_certain());
            too_wide.extend(
                wide.map(|(output, _)| &output.expr)
                    .chain(undecided)
                    .flat_map(|expr| expr.slots())
                    .flat_map(blocks_behind),
            );
        }
        let ranks: Vec<_> = plan.order.iter().map(|sort| sort.rank(&sort.expr.eval(slots))).collect();
        self.order_in_doubt |= ranks.iter().any(|rank| rank.range.is_some());
        let row = ResultRow { cells, ranks, certain: exists && having.is_certain(), too_wide };
        self.meter.hold(row.bytes())?;
        self.rows.push(row);
        if self.rows.len() > self.needed().saturating_mul(2).saturating_add(Self::SORT_BATCH) {
            self.sort_and_truncate();
        }
        self.meter.check_rows(self.rows.len().min(self.needed()))
    }

    /// Sorts the rows by their estimates, and drops those beyond the limit.
    fn sort_and_truncate(&mut self) {
        let order = &self.plan.order;
        self.rows.sort_by(|left, right| {
            let mut terms = order.iter().zip(left.ranks.iter().zip(&right.ranks));
            let differing = terms.find_map(|(sort, (left, right))| {
                Some(sort.compare(&left.estimate, &right.estimate)).filter(|ordering| ordering.is_ne())
            });
            differing.unwrap_or(Ordering::Equal)
        });
        for row in self.rows.split_off(self.needed().min(self.rows.len())) {
            self.meter.release(row.bytes());
            if let Some((sort, rank)) = order.first().zip(row.ranks.first())
                && self
                    .earliest_dropped
                    .as_ref()
                    .is_none_or(|earliest_dropped| sort.compare(rank.earliest(), earliest_dropped).is_lt())
            {
                self.earliest_dropped = Some(rank.earliest().clone());
            }
        }
    }

    /// Marks a row as only possible if a row that was dropped or skipped might truly have its place.
    fn mark_uncertain_rows(&mut self) {
        if self.plan.offset > 0 && (self.order_in_doubt || self.rows.iter().any(|row| !row.certain)) {
            for row in &mut self.rows {
                row.certain = false;
            }
        }
        if let Some((sort, earliest_dropped)) =
            self.plan.order.first().zip(self.earliest_dropped.as_ref()).filter(|_| self.order_in_doubt)
        {
            for row in &mut self.rows {
                let lead = sort.compare(row.ranks[0].latest(), earliest_dropped);
                row.certain &= lead.is_lt() || (lead.is_eq() && self.plan.order.len() == 1);
            }
        }
    }

    pub fn into_answer(mut self, missing: Vec<Missing>) -> Answer {
        self.sort_and_truncate();
        self.mark_uncertain_rows();
        let columns = self.plan.outputs.iter().map(|output| output.name.clone()).collect();
        let mut answer = Answer::new(columns, Vec::new(), missing);
        let mut too_wide = BTreeSet::new();
        for (index, row) in self.rows.into_iter().skip(self.plan.offset).enumerate() {
            answer.rows.push(row.cells);
            if !row.certain {
                answer.possible.push(index);
            }
            too_wide.extend(row.too_wide);
        }
        Answer { too_wide: too_wide.into_iter().collect(), ..answer }
    }
}

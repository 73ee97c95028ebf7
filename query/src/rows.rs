//! The last steps of a query: HAVING, the select list, ORDER BY and LIMIT.
//!
//! Readings are stored merged, so a value is an interval with an estimate, and a row may be only *possible*:
//! not certain to be in the true answer. Rows are sorted by their estimates. Where intervals overlap, the true
//! order may differ, so a row that LIMIT or OFFSET might truly have excluded is marked as only possible.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use weir_cdm::decimal::Rounding;
use weir_cdm::time::Time;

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
    /// Where the rows that are pushed next come from.
    pub origin: Origin,
    /// The widest interval that the caller wants in a cell, if it set a limit.
    within: Option<Number>,
    /// Whether each output's digits may never end.
    divides: Vec<bool>,
    rows: Vec<ResultRow>,
    /// The earliest value of the first ORDER BY term that any row dropped by LIMIT could have.
    earliest_dropped: Option<Scalar>,
    /// The same, of the dropped rows that have an inexact value of some term.
    earliest_inexact_dropped: Option<Scalar>,
    /// The latest value of the first term that a row within the limit could have, as of the last sort that had
    /// enough rows.
    latest_kept: Option<Scalar>,
}

/// The stored group of a listed row. Rows that ORDER BY does not tell apart are sorted by this, so the answer is
/// the same in whichever order the groups are read.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// The device's place in the order of gateways and dimensions.
    pub member: usize,
    /// The start of the group's period.
    pub start: Time,
    pub slice: i64,
}

struct ResultRow {
    cells: Vec<Cell>,
    ranks: Vec<SortValue>,
    origin: Origin,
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

    /// Replaces `earliest` with `value` if that sorts before it.
    fn keep_earlier(&self, earliest: &mut Option<Scalar>, value: &Scalar) {
        if earliest.as_ref().is_none_or(|known| self.compare(value, known).is_lt()) {
            *earliest = Some(value.clone());
        }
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
    /// Returns whether the row's value of some ORDER BY term is not known exactly.
    fn is_inexact(&self) -> bool {
        self.ranks.iter().any(|rank| rank.range.is_some())
    }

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
            origin: Origin::default(),
            within,
            divides,
            rows: Vec::new(),
            earliest_dropped: None,
            earliest_inexact_dropped: None,
            latest_kept: None,
        }
    }

    /// Returns how many rows LIMIT and OFFSET need together.
    fn needed(&self) -> usize {
        self.plan.limit.map_or(usize::MAX, |limit| limit.saturating_add(self.plan.offset))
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
        let row =
            ResultRow { cells, ranks, origin: self.origin, certain: exists && having.is_certain(), too_wide };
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
            differing.unwrap_or_else(|| left.origin.cmp(&right.origin))
        });
        for row in self.rows.split_off(self.needed().min(self.rows.len())) {
            self.meter.release(row.bytes());
            if let Some((sort, rank)) = order.first().zip(row.ranks.first()) {
                sort.keep_earlier(&mut self.earliest_dropped, rank.earliest());
                if row.is_inexact() {
                    sort.keep_earlier(&mut self.earliest_inexact_dropped, rank.earliest());
                }
            }
        }
        if let Some(sort) = order.first().filter(|_| self.rows.len() == self.needed()) {
            let latest = self.rows.iter().map(|row| row.ranks[0].latest());
            self.latest_kept = latest.max_by(|left, right| sort.compare(left, right)).cloned();
        }
    }

    /// Returns whether the true order of the sorted rows may differ, or a dropped row may belong among them.
    fn is_order_in_doubt(&self) -> bool {
        let may_belong = match (self.plan.order.first(), &self.earliest_inexact_dropped, &self.latest_kept) {
            (Some(sort), Some(dropped), Some(kept)) => sort.compare(dropped, kept).is_le(),
            _ => false,
        };
        may_belong || self.rows.iter().any(ResultRow::is_inexact)
    }

    /// Marks a row as only possible if a row that was dropped or skipped might truly have its place.
    fn mark_uncertain_rows(&mut self) {
        let order_in_doubt = self.is_order_in_doubt();
        if self.plan.offset > 0 && (order_in_doubt || self.rows.iter().any(|row| !row.certain)) {
            for row in &mut self.rows {
                row.certain = false;
            }
        }
        if let Some((sort, earliest_dropped)) =
            self.plan.order.first().zip(self.earliest_dropped.as_ref()).filter(|_| order_in_doubt)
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

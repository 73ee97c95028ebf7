//! The steps that follow grouping, in their order: HAVING, gap filling, window functions, the select list, DISTINCT,
//! ORDER BY and LIMIT. A row goes straight through the steps that do not have to wait for others.

use std::collections::BTreeMap;

use weir_cdm::time::Time;

use super::candidates::Candidates;
use super::ranking::{Entry, SortValue};
use super::row::{Emit, Row};
use super::sorter::Sorter;
use super::subqueries::Lookups;
use super::{Consumer, Executor, gap_fill, window};
use crate::answer::{Cell, WantedBlock};
use crate::error::Result;
use crate::expr::{Expr, all_hold};
use crate::number::Number;
use crate::plan::Plan;
use crate::scan::{Origin, RowSink, ScannedRow, possible_keys};
use crate::value::{Scalar, Value};

pub struct Pipeline<'a, 'e> {
    executor: &'a Executor<'a>,
    plan: &'a Plan,
    consumer: Consumer,
    lookups: Lookups<'a>,
    /// The slots of the rows that wait for gap filling or window functions.
    waiting: Vec<Row>,
    /// For each key of DISTINCT ON, the rows that may be its first.
    distinct: BTreeMap<Vec<Scalar>, Candidates<'a>>,
    last_step: LastStep<'a>,
    emit: Emit<'e>,
    /// Whether `emit` wants more rows.
    is_wanted: bool,
}

/// How ORDER BY, LIMIT and OFFSET are applied.
enum LastStep<'a> {
    /// Rows go on as they come, and this many more are within the limit.
    Count(usize),
    Sort(Sorter<'a>),
    Candidates(Candidates<'a>),
}

impl<'a, 'e> Pipeline<'a, 'e> {
    pub(super) fn new(
        executor: &'a Executor<'a>,
        plan: &'a Plan,
        consumer: Consumer,
        emit: Emit<'e>,
    ) -> Self {
        let wanted = plan.wanted_rows();
        let last_step = if consumer == Consumer::Plan && wanted != (0..usize::MAX) {
            LastStep::Candidates(Candidates::new(&plan.order, wanted, executor.meter))
        } else if plan.order.is_empty() && wanted.start == 0 {
            LastStep::Count(wanted.end)
        } else {
            LastStep::Sort(Sorter::new(plan, executor.meter))
        };
        Self {
            executor,
            plan,
            consumer,
            lookups: Lookups::new(executor, &plan.result_lookups),
            waiting: Vec::new(),
            distinct: BTreeMap::new(),
            last_step,
            emit,
            is_wanted: true,
        }
    }

    /// Takes a row or a group. `filled` says whether it comes from one that gap filling made.
    pub fn take(&mut self, row: ScannedRow<'_>, filled: bool) -> Result<()> {
        let plan = self.plan;
        let mut with_lookups = Vec::new();
        let mut row = row;
        if !plan.result_lookups.is_empty() {
            with_lookups.extend_from_slice(row.slots);
            self.lookups.fill(&mut with_lookups)?;
            row.slots = &with_lookups;
        }
        let having = all_hold(&plan.having, row.slots);
        if !having.yes {
            return Ok(());
        }
        let too_wide = self.blocks_to_fetch(&row, having.is_certain());
        let result =
            Row { values: Vec::new(), certain: row.certain && having.is_certain(), filled, too_wide };
        if self.has_to_wait() {
            let row = Row { values: row.slots.to_vec(), ..result };
            self.executor.meter.hold(row.bytes())?;
            self.waiting.push(row);
            return Ok(());
        }
        self.select(row.slots, result, row.origin)
    }

    fn has_to_wait(&self) -> bool {
        self.plan.gap_fill.is_some() || !self.plan.windows.is_empty()
    }

    /// If the caller has limited the width of cells, returns the blocks that could narrow this row's. If the row may
    /// affect others, they are recorded for the whole statement instead.
    fn blocks_to_fetch(&self, row: &ScannedRow<'_>, passes_having: bool) -> Vec<WantedBlock> {
        let Some(within) = self.executor.options.within.map(Number::from) else { return Vec::new() };
        let plan = self.plan;
        if self.consumer == Consumer::Plan || self.has_to_wait() || !plan.distinct_on.is_empty() {
            let is_inexact = |value: &Value| value.interval().is_some() && !value.is_settled();
            let is_in_doubt = !row.certain || row.slots.iter().any(is_inexact);
            let slots = (0..row.slots.len()).filter(|_| is_in_doubt);
            self.executor.blocks_in_doubt.borrow_mut().extend(slots.flat_map(row.blocks_behind));
            return Vec::new();
        }
        let wide = plan.outputs.iter().filter(|output| {
            let cell = Cell::new(&output.expr.eval(row.slots), output.kind, plan.divides(&output.expr));
            cell.width().is_none_or(|width| width > within)
        });
        let undecided = plan.having.iter().filter(|_| !passes_having);
        wide.map(|output| &output.expr)
            .chain(undecided)
            .flat_map(Expr::slots)
            .flat_map(row.blocks_behind)
            .collect()
    }

    /// Fills the gaps among the waiting rows, applies the window functions, and passes the rows on.
    fn release_waiting(&mut self) -> Result<()> {
        let meter = self.executor.meter;
        let mut rows = std::mem::take(&mut self.waiting);
        if let Some(gap_fill) = &self.plan.gap_fill {
            let lookups = &mut self.lookups;
            rows = gap_fill::fill(self.plan, gap_fill, rows, meter, |slots| lookups.fill(slots))?;
        }
        let held: usize = rows.iter().map(Row::bytes).sum();
        window::apply_all(self.plan, &mut rows, meter)?;
        meter.release(held);
        for mut row in rows {
            if self.is_full() {
                break;
            }
            meter.step()?;
            let slots = std::mem::take(&mut row.values);
            self.select(&slots, row, Origin::default())?;
        }
        Ok(())
    }

    /// Gives the row the values of the select list, followed by those of ORDER BY.
    fn select(&mut self, slots: &[Value], mut row: Row, origin: Origin) -> Result<()> {
        let plan = self.plan;
        let exprs =
            || plan.outputs.iter().map(|output| &output.expr).chain(plan.order.iter().map(|sort| &sort.expr));
        row.values = exprs().map(|expr| expr.eval(slots).into_owned()).collect();
        if plan.distinct_on.is_empty() {
            return self.order(row, origin);
        }
        let meter = self.executor.meter;
        let keys = possible_keys(plan, &plan.distinct_on, slots, meter)?;
        row.certain &= keys.len() == 1;
        for key in keys {
            let mut row = row.clone();
            for (value, expr) in row.values.iter_mut().zip(exprs()) {
                if let Some(part) = plan.distinct_on.iter().position(|own| own == expr) {
                    *value = (&key[part]).into();
                }
            }
            if !self.distinct.contains_key(&key) {
                meter.check_rows(self.distinct.len() + 1)?;
                meter.hold(size_of::<Candidates<'_>>() + size_of_val(&key[..]))?;
            }
            let entry = self.entry(row)?;
            self.distinct
                .entry(key)
                .or_insert_with(|| Candidates::new(&plan.order, 0..1, meter))
                .push(entry)?;
        }
        Ok(())
    }

    fn entry(&self, row: Row) -> Result<Entry<Row>> {
        let terms = self.plan.order.iter().zip(&row.values[self.plan.outputs.len()..]);
        let key = terms.map(|(sort, value)| SortValue::new(sort, value)).collect::<Result<_>>()?;
        Ok(Entry { key, certain: row.certain, row })
    }

    fn order(&mut self, row: Row, origin: Origin) -> Result<()> {
        let mut entry = self.entry(row)?;
        entry.row.values.truncate(self.plan.outputs.len());
        match &mut self.last_step {
            LastStep::Count(0) => Ok(()),
            LastStep::Count(left) => {
                *left -= 1;
                send([entry.row], self.emit, &mut self.is_wanted)
            }
            LastStep::Sort(sorter) => sorter.push(entry, origin),
            LastStep::Candidates(candidates) => candidates.push(entry),
        }
    }

    /// Sends the rows that are left. Returns false if the consumer has asked to stop.
    pub fn finish(mut self) -> Result<bool> {
        if self.has_to_wait() {
            self.release_waiting()?;
        }
        for candidates in std::mem::take(&mut self.distinct).into_values() {
            self.executor.meter.step()?;
            if let Some(row) = candidates.into_rows().pop() {
                self.order(row, Origin::default())?;
            }
        }
        match self.last_step {
            LastStep::Count(_) => {}
            LastStep::Sort(mut sorter) => send(sorter.take_all(), self.emit, &mut self.is_wanted)?,
            LastStep::Candidates(candidates) => send(candidates.into_rows(), self.emit, &mut self.is_wanted)?,
        }
        Ok(self.is_wanted)
    }
}

fn send(rows: impl IntoIterator<Item = Row>, emit: Emit<'_>, is_wanted: &mut bool) -> Result<()> {
    for row in rows {
        *is_wanted = *is_wanted && emit(row)?;
    }
    Ok(())
}

impl RowSink for Pipeline<'_, '_> {
    fn push(&mut self, row: ScannedRow<'_>) -> Result<()> {
        let filled = false;
        self.take(row, filled)
    }

    fn is_full(&self) -> bool {
        !self.is_wanted
            || match &self.last_step {
                LastStep::Count(left) => *left == 0,
                LastStep::Sort(sorter) => sorter.is_full(),
                LastStep::Candidates(candidates) => candidates.is_full(),
            }
    }

    fn horizon(&mut self, slots: &[Value]) -> Option<Time> {
        let plan = self.plan;
        let term = plan.deciding_term()?;
        if !plan.distinct_on.is_empty() {
            let keys = possible_keys(plan, &plan.distinct_on, slots, self.executor.meter).ok()?;
            return self.distinct.get_mut(keys.first()?)?.horizon(term);
        }
        match &mut self.last_step {
            LastStep::Count(_) => None,
            LastStep::Sort(sorter) => sorter.horizon(),
            LastStep::Candidates(candidates) => candidates.horizon(term),
        }
    }

    fn end_batch(&mut self, until: Option<Time>) -> Result<()> {
        if self.has_to_wait() {
            return self.release_waiting();
        }
        let LastStep::Sort(sorter) = &mut self.last_step else { return Ok(()) };
        match until.zip(self.plan.batches().and_then(|batches| batches.time_term)) {
            Some((until, term)) => send(sorter.take_before(term, until), self.emit, &mut self.is_wanted),
            None => send(sorter.take_all(), self.emit, &mut self.is_wanted),
        }
    }
}

//! Feeds one device's selected rows to the aggregates, for queries that the periods' totals cannot answer.
//!
//! Readings are stored merged into *items*, each a count and a *band* that holds the values; a *block* has a
//! measure's items for one period, and their total. An aggregate therefore gets bounds on a value, with a
//! [`Volume`] that says how many rows certainly count and how many more may. If the caller limits the width of
//! the answer (`Options::within`), each *doubt* is recorded too: the blocks whose raw readings could narrow it.

use std::ops::Range;

use weir_cdm::frame::Period;
use weir_cdm::time::Time;

use super::Scan;
use super::group_view::{GroupView, MeasureColumn};
use super::members::Member;
use super::selector::{RowRun, Selector, by_group};
use super::shares::{BandSummary, portions};
use crate::aggregate::Extent;
use crate::aggregate::portion::Volume;
use crate::error::Result;
use crate::expr::Expr;
use crate::interval::Interval;
use crate::plan::{Function, Plan, Side};
use crate::value::Value;

/// An input of aggregates, which is worked out once for all that share it.
pub enum Input {
    /// A measure with no arithmetic on it, so that its blocks' totals apply.
    Measure { slot: usize, aggregates: Vec<usize> },
    /// The argument of one aggregate, which is evaluated for each run of rows.
    Expression { aggregate: usize },
    /// The two arguments of one aggregate.
    Pair { aggregate: usize },
}

/// The rows that one group of GROUP BY (`group`) selects from a device's stored rows of one period (`view`).
pub struct Selection<'a> {
    pub side: &'a Side,
    pub view: &'a GroupView<'a>,
    pub group: usize,
    pub runs: &'a [RowRun],
}

/// Returns the inputs of the aggregates at these indices.
pub fn inputs(plan: &Plan, aggregates: impl IntoIterator<Item = usize>) -> Vec<Input> {
    let mut inputs = Vec::new();
    for index in aggregates {
        let aggregate = &plan.aggregates[index];
        match (&aggregate.function, plan.bare_measure(&aggregate.argument)) {
            (function, _) if function.has_own_scan() => {}
            (Function::Pair(_), _) => inputs.push(Input::Pair { aggregate: index }),
            (function, Some(measure)) if !function.takes_any_type() => {
                let shared = inputs.iter_mut().find_map(|input| match input {
                    Input::Measure { slot, aggregates } if *slot == measure => Some(aggregates),
                    _ => None,
                });
                match shared {
                    Some(aggregates) => aggregates.push(index),
                    None => inputs.push(Input::Measure { slot: measure, aggregates: vec![index] }),
                }
            }
            _ => inputs.push(Input::Expression { aggregate: index }),
        }
    }
    inputs
}

/// Returns whether rows with this value and volume leave the aggregate inexact.
pub fn is_doubtful(function: &Function, value: &Value, volume: Volume) -> bool {
    !value.is_null()
        && (volume.maybe > 0 || value.nullable || (*function != Function::Count && !value.is_settled()))
}

impl Scan<'_> {
    /// Aggregates the member's stored groups that overlap the window and whose periods are `wanted`.
    pub(super) fn fold_items(
        &mut self,
        side: &Side,
        member: &Member,
        window: Range<Time>,
        inputs: &[Input],
        mut wanted: impl FnMut(Period) -> bool,
    ) -> Result<()> {
        let context = self.context;
        let mut selector = Selector::new(context, side);
        context.visit_groups(side, member, window, |view| {
            if wanted(view.group.period) {
                self.fold_view(side, view, &mut selector, inputs)?;
            }
            Ok(true)
        })
    }

    /// Aggregates one stored group. Returns whether one of its rows is certainly selected.
    pub(super) fn fold_view(
        &mut self,
        side: &Side,
        view: &GroupView<'_>,
        selector: &mut Selector<'_>,
        inputs: &[Input],
    ) -> Result<bool> {
        let band_summaries: Vec<Vec<_>> = view
            .columns
            .iter()
            .map(|column| column.blocks.iter().map(|block| BandSummary::new(block)).collect())
            .collect();
        let mut has_row = false;
        let mut runs = selector.runs(view, &mut self.slots, &mut self.keys)?;
        for (group, runs) in by_group(&mut runs) {
            self.context.meter.step()?;
            let sure = runs.iter().any(|run| run.volume.sure > 0);
            has_row |= sure;
            self.accumulators.note_rows(group, sure);
            let selection = Selection { side, view, group, runs };
            let column = |slot: usize| {
                view.columns.iter().zip(&band_summaries).find(|(column, _)| column.slot == slot)
            };
            for input in inputs {
                match input {
                    Input::Expression { aggregate } => self.fold_expression(&selection, *aggregate)?,
                    Input::Pair { aggregate } => self.fold_pairs(&selection, *aggregate)?,
                    Input::Measure { slot, aggregates } => {
                        let Some((column, band_summaries)) = column(*slot) else { continue };
                        self.fold_measure(&selection, column, band_summaries, aggregates)?;
                    }
                }
            }
        }
        Ok(has_row)
    }

    fn fold_measure(
        &mut self,
        selection: &Selection<'_>,
        column: &MeasureColumn<'_>,
        band_summaries: &[BandSummary],
        aggregates: &[usize],
    ) -> Result<()> {
        let Selection { side, view, group, runs } = *selection;
        for (mut portion, whole) in portions(column, band_summaries, view.group.rows, runs) {
            for bounds in side.bounds.iter().filter(|bounds| bounds.slot == column.slot) {
                for piece in &mut portion.pieces {
                    piece.value = piece.value.confined(&bounds.low, &bounds.high);
                }
            }
            for &aggregate in aggregates {
                self.accumulators.add(group, aggregate, &portion)?;
                let function = &self.context.plan.aggregates[aggregate].function;
                if self.context.options.within.is_none() || (whole && function.is_totalled()) {
                    continue;
                }
                for piece in &portion.pieces {
                    let extent = Extent::anytime(piece.value.clone().into());
                    if is_doubtful(function, &extent.value, piece.volume) {
                        self.record_doubt(selection, aggregate, &extent, piece.volume)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn fold_expression(&mut self, selection: &Selection<'_>, index: usize) -> Result<()> {
        let Selection { side, view, group, runs } = *selection;
        let plan = self.context.plan;
        let aggregate = &plan.aggregates[index];
        let varies = plan.varies(&aggregate.argument);
        let is_time = matches!(aggregate.argument, Expr::Slot(slot) if Some(slot) == side.time);
        // An argument that is the same in every row is fed once for all the runs, unless their order matters.
        let at_once = !varies && !matches!(aggregate.function, Function::First | Function::Last);
        for runs in runs.chunks(if at_once { runs.len() } else { 1 }) {
            self.context.meter.step()?;
            let run = &runs[0];
            let volume: Volume = runs.iter().map(|run| run.volume).sum();
            if varies {
                let for_comparison = !matches!(aggregate.argument, Expr::Slot(_));
                view.load_selected(side, run.rows.start, run.times, for_comparison, &mut self.slots);
            }
            let mut value = aggregate.argument.eval(&self.slots).into_owned();
            // Of rows that all count, only the one at an end can be the first or last in time.
            let all_count = volume.maybe == 0 && !value.nullable && run.spacing.is_some();
            let timed = match aggregate.function {
                Function::First if all_count => run.timed().first_row(),
                Function::Last if all_count => run.timed().last_row(),
                Function::Min if all_count && is_time => run.timed().first_row(),
                Function::Max if all_count && is_time => run.timed().last_row(),
                _ => run.timed(),
            };
            if is_time {
                value = Interval::of_times(timed.times).into();
            }
            let (earliest, latest) = view.positions(&timed.rows, timed.times);
            let extent = Extent { value, earliest, latest };
            self.accumulators.feed(group, index, &extent, volume)?;
            let unordered = matches!(aggregate.function, Function::First | Function::Last)
                && !extent.value.is_null()
                && timed.times.first < timed.times.last;
            if unordered || is_doubtful(&aggregate.function, &extent.value, volume) {
                self.record_doubt(selection, index, &extent, volume)?;
            }
        }
        Ok(())
    }

    /// Feeds an aggregate of two arguments. If one reads the time, rows with times of their own are fed singly.
    fn fold_pairs(&mut self, selection: &Selection<'_>, index: usize) -> Result<()> {
        let Selection { side, view, group, runs } = *selection;
        let aggregate = &self.context.plan.aggregates[index];
        let reads_time = aggregate.arguments().any(|expr| expr.reads(&mut |slot| Some(slot) == side.time));
        for run in runs {
            let is_divided = reads_time && run.spacing.is_some();
            let size = if is_divided { 1 } else { run.rows.len() };
            for row in run.rows.clone().step_by(size) {
                self.context.meter.step()?;
                let (times, volume) = if is_divided {
                    (run.timed().times_of(row), Volume::exactly(1).doubted_if(run.volume.sure == 0))
                } else {
                    (run.times, run.volume)
                };
                let for_comparison = true;
                view.load_selected(side, row, times, for_comparison, &mut self.slots);
                let (earliest, latest) = view.positions(&run.rows, times);
                self.accumulators.feed_row(group, index, &self.slots, volume, earliest, latest)?;
                let is_inexact =
                    |expr: &Expr| is_doubtful(&aggregate.function, &expr.eval(&self.slots), volume);
                if self.context.options.within.is_some() && aggregate.arguments().any(is_inexact) {
                    self.record_doubt(selection, index, &Extent::anytime(Value::ANY), volume)?;
                }
            }
        }
        Ok(())
    }

    /// Notes the blocks whose raw detail would settle some readings of an aggregate.
    fn record_doubt(
        &mut self,
        selection: &Selection<'_>,
        aggregate: usize,
        extent: &Extent,
        volume: Volume,
    ) -> Result<()> {
        if self.context.options.within.is_none() {
            return Ok(());
        }
        let plan = self.context.plan;
        let argument = &plan.aggregates[aggregate].argument;
        let mut slots: Vec<_> = plan.aggregates[aggregate].arguments().flat_map(Expr::slots).collect();
        let reads_time = selection.side.time.is_some_and(|time| slots.contains(&time));
        if volume.maybe > 0 {
            slots.extend(&selection.side.deciding);
        }
        // A measure's own raw items give the times of all the rows that matter to it.
        let may_be_at_edge = volume.maybe > 0 && !selection.view.has_exact_times();
        let times = plan.bare_measure(argument).is_none() && (may_be_at_edge || reads_time);
        self.accumulators.record_doubt(
            selection.group,
            aggregate,
            &selection.view.wanted(&slots, times),
            extent,
        )
    }
}

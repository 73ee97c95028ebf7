//! Folds the selected items of one device into aggregates.

use std::ops::Range;

use weir_cdm::frame::Period;
use weir_cdm::time::Time;

use super::Scan;
use super::members::Member;
use super::selector::{Run, Selector, by_group};
use super::shares::{Outline, portions};
use super::sheet::{Column, Sheet};
use crate::aggregate::Reach;
use crate::aggregate::portion::Volume;
use crate::error::Result;
use crate::expr::Expr;
use crate::plan::{Function, Plan, Side};
use crate::value::Value;

/// Aggregates that are fed alike.
enum Input {
    /// A measure as it stands, so that totals apply.
    Measure {
        slot: usize,
        aggregates: Vec<usize>,
    },
    Expression {
        aggregate: usize,
    },
}

/// One group's runs in one sheet.
pub struct Selection<'a> {
    pub side: &'a Side,
    pub sheet: &'a Sheet<'a>,
    pub group: usize,
    pub runs: &'a [Run],
}

fn inputs(plan: &Plan) -> Vec<Input> {
    let mut inputs = Vec::new();
    for (index, aggregate) in plan.aggregates.iter().enumerate() {
        match (&aggregate.function, plan.bare_measure(&aggregate.argument)) {
            (Function::OverTime { .. } | Function::Counter(_), _) => {}
            (Function::First | Function::Last | Function::Distinct, _) | (_, None) => {
                inputs.push(Input::Expression { aggregate: index });
            }
            (_, Some(measure)) => {
                let shared = inputs.iter_mut().find_map(|input| match input {
                    Input::Measure { slot, aggregates } if *slot == measure => Some(aggregates),
                    _ => None,
                });
                match shared {
                    Some(aggregates) => aggregates.push(index),
                    None => inputs.push(Input::Measure { slot: measure, aggregates: vec![index] }),
                }
            }
        }
    }
    inputs
}

/// Whether such rows leave the aggregate less than exact.
pub fn is_doubtful(function: &Function, value: &Value, volume: Volume) -> bool {
    !value.is_null()
        && (volume.maybe > 0 || value.nullable || (*function != Function::Count && !value.is_settled()))
}

impl Scan<'_> {
    /// Takes the groups that overlap the window and whose periods are `wanted`.
    pub(super) fn fold_items(
        &mut self,
        side: &Side,
        member: &Member,
        window: Range<Time>,
        mut wanted: impl FnMut(Period) -> bool,
    ) -> Result<()> {
        let context = self.context;
        let (inputs, mut selector) = (inputs(context.plan), Selector::new(context, side));
        context.sheets(side, member, window, |sheet| {
            if !wanted(sheet.group.period) {
                return Ok(true);
            }
            let outlines: Vec<Vec<_>> = sheet
                .columns
                .iter()
                .map(|column| column.blocks.iter().map(|block| Outline::new(block)).collect())
                .collect();
            let mut runs = selector.runs(sheet, &mut self.slots, &mut self.keys)?;
            for (group, runs) in by_group(&mut runs) {
                context.meter.step()?;
                self.folds.note_rows(group, runs.iter().any(|run| run.volume.sure > 0));
                let selection = Selection { side, sheet, group, runs };
                let column =
                    |slot: usize| sheet.columns.iter().zip(&outlines).find(|(column, _)| column.slot == slot);
                for input in &inputs {
                    match input {
                        Input::Expression { aggregate } => self.fold_expression(&selection, *aggregate)?,
                        Input::Measure { slot, aggregates } => {
                            let Some((column, outlines)) = column(*slot) else { continue };
                            self.fold_measure(&selection, column, outlines, aggregates)?;
                        }
                    }
                }
            }
            Ok(true)
        })
    }

    fn fold_measure(
        &mut self,
        selection: &Selection<'_>,
        column: &Column<'_>,
        outlines: &[Outline],
        aggregates: &[usize],
    ) -> Result<()> {
        let Selection { side, sheet, group, runs } = *selection;
        for (mut portion, whole) in portions(column, outlines, sheet.group.rows, runs) {
            for (_, low, high) in side.bounds.iter().filter(|(slot, ..)| *slot == column.slot) {
                portion.pieces.iter_mut().for_each(|piece| piece.value = piece.value.confined(low, high));
            }
            for &aggregate in aggregates {
                self.folds.add(group, aggregate, &portion)?;
                let function = &self.context.plan.aggregates[aggregate].function;
                if self.context.options.within.is_none() || (whole && function.is_totalled()) {
                    continue;
                }
                for piece in &portion.pieces {
                    let reach = Reach::anytime(piece.value.clone().into());
                    if is_doubtful(function, &reach.value, piece.volume) {
                        self.doubt(selection, aggregate, &reach, piece.volume)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn fold_expression(&mut self, selection: &Selection<'_>, index: usize) -> Result<()> {
        let Selection { side, sheet, group, runs } = *selection;
        let plan = self.context.plan;
        let aggregate = &plan.aggregates[index];
        let varies = plan.varies(&aggregate.argument);
        let at_once = !varies && !matches!(aggregate.function, Function::First | Function::Last);
        for runs in runs.chunks(if at_once { runs.len() } else { 1 }) {
            self.context.meter.step()?;
            let (run, volume) = (&runs[0], runs.iter().map(|run| run.volume).sum());
            if varies {
                let sharp = !matches!(aggregate.argument, Expr::Slot(_));
                sheet.load_selected(side, run.rows.start, run.times, sharp, &mut self.slots);
            }
            let (earliest, latest) = sheet.positions(&run.rows, run.times);
            let reach = Reach { value: aggregate.argument.eval(&self.slots).into_owned(), earliest, latest };
            self.folds.feed(group, index, &reach, volume)?;
            let unordered =
                matches!(aggregate.function, Function::First | Function::Last) && run.times.0 < run.times.1;
            if unordered || is_doubtful(&aggregate.function, &reach.value, volume) {
                self.doubt(selection, index, &reach, volume)?;
            }
        }
        Ok(())
    }

    /// Notes the blocks whose raw detail would settle some readings of an aggregate.
    fn doubt(
        &mut self,
        selection: &Selection<'_>,
        aggregate: usize,
        reach: &Reach,
        volume: Volume,
    ) -> Result<()> {
        if self.context.options.within.is_none() {
            return Ok(());
        }
        let plan = self.context.plan;
        let argument = &plan.aggregates[aggregate].argument;
        let mut slots = argument.slots();
        let reads_time = selection.side.time.is_some_and(|time| slots.contains(&time));
        if volume.maybe > 0 {
            slots.extend(&selection.side.deciding);
        }
        // A measure's own raw items give the times of all the rows that matter to it.
        let times = plan.bare_measure(argument).is_none() && (volume.maybe > 0 || reads_time);
        self.folds.doubt(selection.group, aggregate, &selection.sheet.wanted(&slots, times), reach)
    }
}

//! Produces the rows of FROM and WHERE for a plan that the first stage cannot read.
//!
//! Each table is an [`Input`], which writes its columns into the plan's slots. The tables are joined from left to right.

use weir_cdm::decimal::Rounding;

use super::pipeline::Pipeline;
use super::row::Row;
use super::subqueries::Lookups;
use super::{Consumer, Executor};
use crate::aggregate::portion::Volume;
use crate::error::{QueryError, Result, invalid};
use crate::expr::{Expr, all_hold};
use crate::number::Number;
use crate::plan::{DerivedRows, Input, JoinKind, Plan};
use crate::scan::{Origin, RowSink, ScannedRow};
use crate::value::{Truth, Value};

/// How many rows the values in the slots stand for, and where they come from.
#[derive(Clone, Copy)]
pub struct Multiplicity {
    pub volume: Volume,
    /// Whether gap filling may have had a part in them.
    pub filled: bool,
}

/// Takes the slots of some equal rows, and returns whether it wants more. It leaves the slots that it is given values
/// in as they are.
pub type EachRow<'a> = &'a mut dyn FnMut(&mut [Value], Multiplicity) -> Result<bool>;

impl Multiplicity {
    /// Returns the rows that pass a condition.
    pub fn passing(self, truth: Truth) -> Self {
        Self { volume: self.volume.doubted_if(!truth.is_certain()), ..self }
    }

    /// Returns the rows that pass `conditions`, whose outcome for `slots` is `truth`. If that is undecided, the rows
    /// count towards an estimate as far as their own estimates pass, so that a count agrees with a listing.
    fn filtered(self, truth: Truth, conditions: &[Expr], slots: &[Value]) -> Self {
        if truth.is_certain() {
            return self;
        }
        let estimates: Vec<_> = slots.iter().map(Value::at_estimate).collect();
        let at_estimates = all_hold(conditions, &estimates);
        let expected = if at_estimates.yes { self.passing(at_estimates).volume.mean() } else { 0.0 };
        Self { volume: Volume { sure: 0, maybe: self.volume.most(), expected }, ..self }
    }

    /// Returns the pairs of these rows and others.
    pub fn paired_with(self, other: Self) -> Result<Self> {
        const MAX_PAIRS: i128 = i64::MAX as i128;
        let volume = self.volume.times(other.volume);
        if volume.most() > MAX_PAIRS {
            let remedy = "give each join a condition on time";
            return Err(QueryError::Limit { limit: usize::MAX / 2, unit: "joined rows", remedy });
        }
        Ok(Self { volume, filled: self.filled || other.filled })
    }
}

impl Executor<'_> {
    /// Sends each selected row of a plan that does not group down the pipeline.
    pub(super) fn list_rows(&self, plan: &Plan, pipeline: &mut Pipeline<'_, '_>) -> Result<()> {
        self.selected_rows(plan, &mut |slots, Multiplicity { volume, filled }| {
            for copy in 0..volume.most() {
                if pipeline.is_full() {
                    break;
                }
                self.meter.step()?;
                let (certain, origin) = (copy < volume.sure, Origin::default());
                pipeline
                    .take(ScannedRow { slots, certain, origin, blocks_behind: &|_| Vec::new() }, filled)?;
            }
            Ok(!pipeline.is_full())
        })
    }

    /// Visits the rows of FROM that may pass WHERE.
    pub(super) fn selected_rows(&self, plan: &Plan, each: EachRow<'_>) -> Result<()> {
        let mut lookups = Lookups::new(self, &plan.row_lookups);
        let (costly, cheap): (Vec<_>, Vec<_>) =
            plan.conditions.iter().partition(|term| plan.reads_lookup(term));
        let mut slots = vec![Value::ANY; plan.slots.len()];
        // Clients ask for no rows with a condition such as 1 = 0, to learn the columns.
        if !all_hold(
            plan.conditions.iter().chain(&plan.inputs[0].link.on).filter(|term| term.slots().is_empty()),
            &slots,
        )
        .yes
        {
            return Ok(());
        }
        let mut select = |slots: &mut [Value], rows: Multiplicity| {
            let mut truth = all_hold(cheap.iter().copied(), slots);
            if truth.yes {
                lookups.fill(slots)?;
                truth = truth.and(all_hold(costly.iter().copied(), slots));
            }
            if truth.yes { each(slots, rows.filtered(truth, &plan.conditions, slots)) } else { Ok(true) }
        };
        self.joined_rows(&plan.inputs, &mut slots, &mut select).map(drop)
    }

    /// Visits the join of these inputs. Returns false if `each` has asked to stop.
    pub(super) fn joined_rows(
        &self,
        inputs: &[Input],
        slots: &mut [Value],
        each: EachRow<'_>,
    ) -> Result<bool> {
        match inputs {
            [] => each(slots, Multiplicity { volume: Volume::exactly(1), filled: false }),
            [only] => self.input_rows(only, slots, &mut |slots, rows| {
                let truth = all_hold(&only.link.on, slots);
                if truth.yes { each(slots, rows.filtered(truth, &only.link.on, slots)) } else { Ok(true) }
            }),
            [earlier @ .., last] => match &last.link.kind {
                JoinKind::AsOf(nearest) => self.as_of_join(earlier, last, nearest, slots, each),
                _ if last.lateral.is_empty() => self.join(earlier, last, slots, each),
                _ => self.lateral_join(earlier, last, slots, each),
            },
        }
    }

    /// Visits the rows of one table. Returns false if `each` has asked to stop.
    pub(super) fn input_rows(&self, input: &Input, slots: &mut [Value], each: EachRow<'_>) -> Result<bool> {
        let plans = match &input.rows {
            DerivedRows::Plans(plans) => plans,
            DerivedRows::Series(arguments) => {
                return self.series(arguments, &mut |row| load(input, row, slots, each));
            }
        };
        let outer: Vec<_> =
            input.lateral.iter().map(|(number, expr)| (*number, expr.eval(slots).into_owned())).collect();
        for plan in plans {
            let goes_on = if outer.is_empty() {
                self.run(plan.clone(), Consumer::Plan, &mut |row| load(input, row, slots, each))?
            } else {
                let mut rows = self.collect(plan.with_outer_values(&outer))?.into_iter();
                rows.try_fold(true, |goes_on, row| {
                    Ok::<_, QueryError>(goes_on && load(input, row, slots, each)?)
                })?
            };
            if !goes_on {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn series(&self, arguments: &[Expr; 3], emit: super::Emit<'_>) -> Result<bool> {
        let exact = |argument: &Expr| match argument {
            Expr::Constant(value) if value.is_settled() => {
                Ok(value.interval().map(|interval| interval.low.clone()))
            }
            _ => invalid(
                "generate_series needs arguments that are known exactly; use low() and high() of an interval",
            ),
        };
        let [start, stop, step] = arguments.each_ref().map(exact);
        let (Some(mut next), Some(stop), Some(step)) = (start?, stop?, step?) else { return Ok(true) };
        if step == Number::ZERO {
            return invalid("the step of generate_series must not be zero");
        }
        while next.cmp(&stop) != step.sign() {
            self.meter.step()?;
            let (certain, filled) = (true, false);
            if !emit(Row::new(vec![Value::number(next.clone())], certain, filled))? {
                return Ok(false);
            }
            next += &step;
        }
        Ok(true)
    }
}

/// Writes a row of an input into the slots, and passes them on.
fn load(input: &Input, row: Row, slots: &mut [Value], each: EachRow<'_>) -> Result<bool> {
    let volume = match row.values.last().and_then(Value::interval).filter(|_| input.is_counted) {
        Some(count) => {
            let [sure, most] = [&count.low, &count.high].map(|end| end.to_integer(Rounding::Nearest));
            Volume { sure, maybe: most - sure, expected: (&count.estimate - &count.low).to_f64() }
        }
        None => Volume::exactly(1).doubted_if(!row.certain),
    };
    for (slot, value) in input.slots.iter().zip(row.values) {
        slots[*slot] = value;
    }
    if volume.most() == 0 { Ok(true) } else { each(slots, Multiplicity { volume, filled: row.filled }) }
}

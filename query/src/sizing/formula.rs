//! Evaluates a query's columns in floating point, from statistics that can be merged. *Sizing*, the search for
//! the shortest window or sparsest sample that still answers a query, can then try many candidates without
//! running the query again.

use crate::error::{Result, unsupported};
use crate::expr::{Expr, Op};
use crate::plan::{Aggregate, Field, Function, Plan};
use crate::rounding::Direction;
use crate::value::Value;

/// The statistics of some readings, from which every supported aggregate follows.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunningStats {
    pub count: f64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
    /// The sum of squared deviations from the mean, which unlike a sum of squares keeps its digits.
    pub deviations: f64,
}

impl RunningStats {
    pub fn of(reading: f64) -> Self {
        Self { count: 1.0, sum: reading, min: reading, max: reading, deviations: 0.0 }
    }

    /// Merges in the statistics of further readings.
    pub fn add(&mut self, other: &Self) {
        if self.count == 0.0 {
            *self = *other;
        } else if other.count > 0.0 {
            let count = self.count + other.count;
            let apart = self.sum / self.count - other.sum / other.count;
            self.deviations += other.deviations + apart * apart * self.count * other.count / count;
            self.count = count;
            self.sum += other.sum;
            self.min = self.min.min(other.min);
            self.max = self.max.max(other.max);
        }
    }

    /// Merges each of `others` into the statistics at the same index.
    pub fn add_each(stats: &mut [Self], others: &[Self]) {
        for (entry, other) in stats.iter_mut().zip(others) {
            entry.add(other);
        }
    }

    fn result(&self, function: &Function) -> Option<f64> {
        match function {
            Function::Count => Some(self.count),
            _ if self.count == 0.0 => None,
            Function::Sum => Some(self.sum),
            Function::Min => Some(self.min),
            Function::Max => Some(self.max),
            Function::Variance { sample, root } => {
                let divisor = if *sample { self.count - 1.0 } else { self.count };
                let variance = self.deviations / divisor;
                Some(if *root { variance.sqrt() } else { variance })
            }
            _ => Some(self.sum / self.count),
        }
    }
}

/// Returns a value's estimate, or `None` for NULL. Text is only ever counted, and stands as 0.
pub fn number(value: &Value) -> Option<f64> {
    (!value.is_null()).then(|| value.interval().map_or(0.0, |interval| interval.estimate.to_f64()))
}

/// A column of the select list, evaluated over one [`RunningStats`] for each distinct argument of an
/// aggregate.
pub enum Formula {
    Constant(Option<f64>),
    /// A function, and the index of its argument.
    Aggregate(Function, usize),
    Call(Op, Vec<Formula>),
}

impl Formula {
    /// Translates an output of the plan, and appends to `arguments` the aggregates' arguments that are new.
    pub fn new(plan: &Plan, expr: &Expr, arguments: &mut Vec<Expr>) -> Result<Self> {
        const PLAIN: &str = "use + - * /, abs, sqrt and round on aggregates and numbers";
        match expr {
            Expr::Constant(value) => Ok(Self::Constant(number(value))),
            Expr::Slot(slot) => {
                let Field::Aggregate(index) = plan.slots[*slot].field else {
                    return unsupported("sizing a column that mixes keys and aggregates", PLAIN);
                };
                let Aggregate { name, function, .. } = &plan.aggregates[index];
                let argument = &plan.aggregates[index].filtered_argument();
                if !function.is_totalled() && !matches!(function, Function::Variance { .. }) {
                    let what = if *function == Function::Distinct { "count(DISTINCT)" } else { name };
                    return unsupported(
                        format!("sizing {what}"),
                        "use count, sum, avg, min, max, stddev or variance",
                    );
                }
                let place = arguments.iter().position(|known| known == argument).unwrap_or_else(|| {
                    arguments.push(argument.clone());
                    arguments.len() - 1
                });
                Ok(Self::Aggregate(function.clone(), place))
            }
            Expr::Call(
                op @ (Op::Add
                | Op::Subtract
                | Op::Multiply
                | Op::Divide
                | Op::Abs
                | Op::Root
                | Op::Round(_, Direction::Nearest)),
                terms,
            ) => {
                let terms = terms.iter().map(|term| Self::new(plan, term, arguments));
                Ok(Self::Call(op.clone(), terms.collect::<Result<_>>()?))
            }
            Expr::Call(Op::Declare(_), terms) => Self::new(plan, &terms[0], arguments),
            Expr::Call(..) => unsupported("sizing a column with this function of aggregates", PLAIN),
        }
    }

    /// Returns the column's value, or `None` if it is NULL or not finite.
    pub fn eval(&self, stats: &[RunningStats]) -> Option<f64> {
        let result = match self {
            Self::Constant(number) => (*number)?,
            Self::Aggregate(function, place) => stats[*place].result(function)?,
            Self::Call(op, terms) => {
                let left = terms[0].eval(stats)?;
                let right = || terms[1].eval(stats);
                match op {
                    Op::Add => left + right()?,
                    Op::Subtract => left - right()?,
                    Op::Multiply => left * right()?,
                    Op::Divide => left / right()?,
                    Op::Root => left.sqrt(),
                    Op::Round(place, _) => (left * 10_f64.powi(-place)).round() / 10_f64.powi(-place),
                    _ => left.abs(),
                }
            }
        };
        result.is_finite().then_some(result)
    }

    /// Returns whether any aggregate in the formula has readings in these statistics.
    pub fn has_readings(&self, stats: &[RunningStats]) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Aggregate(_, place) => stats[*place].count > 0.0,
            Self::Call(_, terms) => terms.iter().any(|term| term.has_readings(stats)),
        }
    }

    /// Visits each aggregate in the formula, with the index of its argument.
    pub fn functions(&self, visit: &mut impl FnMut(&Function, usize)) {
        match self {
            Self::Constant(_) => {}
            Self::Aggregate(function, place) => visit(function, *place),
            Self::Call(_, terms) => terms.iter().for_each(|term| term.functions(visit)),
        }
    }
}

//! Aggregates that can be added up, and arithmetic on them.

use crate::error::{Result, unsupported};
use crate::expr::{Expr, Op};
use crate::plan::{Aggregate, Field, Function, Plan};
use crate::value::Value;

/// What every supported aggregate needs to know of some readings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub count: f64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
    /// The sum of squared deviations from the mean, which unlike a sum of squares keeps its digits.
    pub deviations: f64,
}

impl Tally {
    pub fn of(reading: f64) -> Self {
        Self { count: 1.0, sum: reading, min: reading, max: reading, deviations: 0.0 }
    }

    pub fn add(&mut self, other: &Self) {
        if self.count == 0.0 {
            *self = *other;
        } else if other.count > 0.0 {
            let (count, apart) = (self.count + other.count, self.sum / self.count - other.sum / other.count);
            self.deviations += other.deviations + apart * apart * self.count * other.count / count;
            (self.count, self.sum) = (count, self.sum + other.sum);
            (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        }
    }

    pub fn add_each(tallies: &mut [Self], others: &[Self]) {
        tallies.iter_mut().zip(others).for_each(|(tally, other)| tally.add(other));
    }

    fn result(&self, function: &Function) -> Option<f64> {
        match function {
            Function::Count => Some(self.count),
            _ if self.count == 0.0 => None,
            Function::Sum => Some(self.sum),
            Function::Min => Some(self.min),
            Function::Max => Some(self.max),
            Function::Spread { sample, root } => {
                let variance = self.deviations / (self.count - f64::from(*sample));
                Some(if *root { variance.sqrt() } else { variance })
            }
            _ => Some(self.sum / self.count),
        }
    }
}

/// A value's estimate. Text is only ever counted, and stands as 0.
pub fn number(value: &Value) -> Option<f64> {
    (!value.is_null()).then(|| value.interval().map_or(0.0, |interval| interval.estimate.to_f64()))
}

/// A column of the select list, over one tally for each distinct argument of an aggregate.
pub enum Formula {
    Constant(Option<f64>),
    Aggregate(Function, usize),
    Call(Op, Vec<Formula>),
}

impl Formula {
    /// Adds to `arguments` those that it is the first to use.
    pub fn new(plan: &Plan, expr: &Expr, arguments: &mut Vec<Expr>) -> Result<Self> {
        const PLAIN: &str = "use + - * /, abs, sqrt and round on aggregates and numbers";
        match expr {
            Expr::Constant(value) => Ok(Self::Constant(number(value))),
            Expr::Slot(slot) => {
                let Field::Aggregate(index) = plan.slots[*slot].field else {
                    return unsupported("sizing a column that mixes keys and aggregates", PLAIN);
                };
                let Aggregate { name, function, argument } = &plan.aggregates[index];
                if !function.is_totalled() && !matches!(function, Function::Spread { .. }) {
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
                op @ (Op::Add | Op::Subtract | Op::Multiply | Op::Divide | Op::Abs | Op::Root | Op::Round(_)),
                terms,
            ) => {
                let terms = terms.iter().map(|term| Self::new(plan, term, arguments));
                Ok(Self::Call(op.clone(), terms.collect::<Result<_>>()?))
            }
            Expr::Call(..) => unsupported("sizing a column with this function of aggregates", PLAIN),
        }
    }

    /// Nothing stands for NULL.
    pub fn eval(&self, tallies: &[Tally]) -> Option<f64> {
        let result = match self {
            Self::Constant(number) => (*number)?,
            Self::Aggregate(function, place) => tallies[*place].result(function)?,
            Self::Call(op, terms) => {
                let (left, right) = (terms[0].eval(tallies)?, || terms[1].eval(tallies));
                match op {
                    Op::Add => left + right()?,
                    Op::Subtract => left - right()?,
                    Op::Multiply => left * right()?,
                    Op::Divide => left / right()?,
                    Op::Root => left.sqrt(),
                    Op::Round(place) => (left * 10_f64.powi(-place)).round() / 10_f64.powi(-place),
                    _ => left.abs(),
                }
            }
        };
        result.is_finite().then_some(result)
    }

    /// Whether any of its aggregates has readings among these.
    pub fn has_readings(&self, tallies: &[Tally]) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Aggregate(_, place) => tallies[*place].count > 0.0,
            Self::Call(_, terms) => terms.iter().any(|term| term.has_readings(tallies)),
        }
    }

    pub fn functions(&self, visit: &mut impl FnMut(&Function, usize)) {
        match self {
            Self::Constant(_) => {}
            Self::Aggregate(function, place) => visit(function, *place),
            Self::Call(_, terms) => terms.iter().for_each(|term| term.functions(visit)),
        }
    }
}

//! Lists the values that an expression may have. An interval says only that `round(flow / 5) * 5` is from 10 to
//! 20, while its list of outcomes says that it is 10, 15 or 20. Groups and texts are made from such lists.

use weir_cdm::decimal::Rounding;

use super::{Expr, Op, all_hold};
use crate::bucket::Bucketing;
use crate::civil::nanos;
use crate::interval::Interval;
use crate::number::Number;
use crate::value::{Scalar, Value};

/// The most values that are listed for one expression and row.
pub const MAX_OUTCOMES: usize = 1000;

impl Expr {
    /// Returns every value that the expression may have, sorted and distinct. Returns `None` if they include a
    /// range of numbers, or are more than [`MAX_OUTCOMES`].
    pub fn possible_values(&self, slots: &[Value]) -> Option<Vec<Scalar>> {
        let lists: Vec<_> = self.outcomes(slots).iter().map(Value::scalars).collect::<Option<_>>()?;
        let mut scalars = lists.concat();
        scalars.sort();
        scalars.dedup();
        Some(scalars)
    }

    /// Returns at least one set of values, such that together they hold every possible result. Each node of the
    /// expression is visited once.
    pub(super) fn outcomes(&self, slots: &[Value]) -> Vec<Value> {
        let Self::Call(op, arguments) = self else { return vec![self.eval(slots).into_owned()] };
        let mut outcomes = Vec::new();
        match op {
            Op::Case => {
                for branch in arguments.chunks(2) {
                    let (conditions, result) = branch.split_at(branch.len() - 1);
                    let condition = all_hold(conditions, slots);
                    if condition.yes {
                        outcomes.extend(result[0].outcomes(slots));
                    }
                    if condition.is_certain() {
                        break;
                    }
                }
            }
            // These give a set of conditions or texts anyway, or depend on their operand's set as a whole.
            Op::And | Op::Or | Op::Not | Op::IsNull | Op::Compare(_) | Op::Like(_) | Op::Low | Op::High => {
                outcomes.push(op.apply(arguments, slots));
            }
            Op::Text(function) => outcomes = function.outcomes(arguments, slots),
            _ => {
                let lists = arguments.iter().map(|argument| argument.outcomes(slots)).collect();
                for operands in combinations(within_limit(lists)) {
                    let times = operands.first().and_then(Value::interval).cloned();
                    let result = op.apply(&operands.into_iter().map(Expr::Constant).collect::<Vec<_>>(), &[]);
                    // Beyond the limit only the union is kept, so listing more steps would be wasted.
                    if outcomes.len() > MAX_OUTCOMES {
                        outcomes.push(result);
                    } else {
                        outcomes.extend(op.steps(result, times));
                    }
                }
            }
        }
        if outcomes.is_empty() || outcomes.len() > MAX_OUTCOMES { vec![union(&outcomes)] } else { outcomes }
    }
}

impl Op {
    /// Returns whether the result stays the same over ranges of its operand, and jumps between them.
    pub fn is_step(&self) -> bool {
        match self {
            Self::Round(..) | Self::Sign | Self::WidthBucket | Self::Bucket(_) => true,
            Self::Extract(field) => field.step().is_some(),
            _ => false,
        }
    }

    /// Divides a result into single values if the operation is a step function. `times` is its first operand.
    fn steps(&self, result: Value, times: Option<Interval>) -> Vec<Value> {
        let Some(range) = result.interval().filter(|range| !range.is_point()) else { return vec![result] };
        let steps = match self {
            Self::Round(place, _) => multiples(range, *place),
            Self::Sign | Self::WidthBucket => multiples(range, 0),
            Self::Bucket(bucketing) => times.and_then(|times| bucket_starts(bucketing, &times)),
            Self::Extract(field) => field.step().and_then(|width| {
                let starts = times.and_then(|times| bucket_starts(&Bucketing { width, zone: None }, &times));
                let fields = starts.and_then(|starts| {
                    starts.iter().map(|start| Some(field.of(start.interval()?))).collect::<Option<Vec<_>>>()
                });
                fields.or_else(|| multiples(range, 0))
            }),
            _ => None,
        };
        match steps {
            Some(steps) => steps.into_iter().chain(result.nullable.then_some(Value::NULL)).collect(),
            None => vec![result],
        }
    }
}

/// Lists the multiples of `10^place` in a range whose ends are such multiples.
fn multiples(range: &Interval, place: i32) -> Option<Vec<Value>> {
    let steps = (&(&range.high - &range.low) * &Number::new(1, -place)).to_integer(Rounding::Down);
    let multiple = |step| Value::number(&range.low + &Number::new(step, place));
    (0..MAX_OUTCOMES as i128).contains(&steps).then(|| (0..=steps).map(multiple).collect())
}

fn bucket_starts(bucketing: &Bucketing, times: &Interval) -> Option<Vec<Value>> {
    let (mut time, last) = (nanos(&times.low)?, nanos(&times.high)?);
    let mut starts = Vec::new();
    while time <= last {
        let bucket = bucketing.around_any(time).filter(|_| starts.len() < MAX_OUTCOMES)?;
        starts.push(Value::number(bucket.start));
        time = bucket.end;
    }
    Some(starts)
}

pub(super) fn union(values: &[Value]) -> Value {
    values.iter().cloned().reduce(|all, value| all.either(&value)).unwrap_or(Value::NULL)
}

/// Returns how many ways there are to take one entry from each list.
pub(super) fn count_combinations<T>(lists: &[Vec<T>]) -> usize {
    lists.iter().fold(1, |count, list| count.saturating_mul(list.len()))
}

/// Replaces each list by its union if they have too many combinations.
fn within_limit(lists: Vec<Vec<Value>>) -> Vec<Vec<Value>> {
    if count_combinations(&lists) <= MAX_OUTCOMES {
        return lists;
    }
    lists.iter().map(|list| vec![union(list)]).collect()
}

/// Returns each way to take one entry from each list.
pub fn combinations<T: Clone>(lists: Vec<Vec<T>>) -> impl Iterator<Item = Vec<T>> {
    (0..count_combinations(&lists)).map(move |mut number| {
        let take = |list: &Vec<T>| {
            let entry = list[number % list.len()].clone();
            number /= list.len();
            entry
        };
        lists.iter().map(take).collect()
    })
}

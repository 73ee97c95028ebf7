//! Expressions with their names resolved, and their evaluation.
//!
//! Readings are stored merged, and are known only within bounds. An operand is therefore a set of possible
//! values, and a result holds every value that the operands could produce. Expressions read their inputs from
//! *slots*, a list with one value for each column, group key and aggregate of the query.

mod arithmetic;
pub mod calendar;
mod outcomes;
mod powers;
mod text;

use std::borrow::Cow;
use std::cmp::Ordering;

use calendar::TimeField;
use jiff::tz::TimeZone;
pub use outcomes::{MAX_OUTCOMES, combinations};
pub use text::{MAX_TEXT_BYTES, TextFunction, parse as parse_text};
use weir_cdm::decimal::Rounding;

use crate::bucket::Bucketing;
use crate::column_type::ColumnType;
use crate::interval::Interval;
use crate::like::Pattern;
use crate::rounding::Direction;
use crate::value::{Truth, Value, ValueSet};

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Constant(Value),
    /// A column, group key or aggregate, by its index among the plan's slots. [`Expr::eval`] takes a value
    /// for each slot.
    Slot(usize),
    Call(Op, Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    And,
    Or,
    Not,
    IsNull,
    Compare(Comparison),
    Like(Pattern),
    Add,
    Subtract,
    Multiply,
    Divide,
    Abs,
    Root,
    Remainder,
    Sign,
    Power,
    Exp,
    Ln,
    /// Takes the base, and then the number.
    Log,
    /// Rounds to a multiple of this power of ten.
    Round(i32, Direction),
    WidthBucket,
    Greatest,
    Least,
    /// Returns the lower end of its operand's interval as an exact value.
    Low,
    /// Returns the upper end of its operand's interval as an exact value.
    High,
    /// Returns its operand, and gives a column of it this type.
    Declare(ColumnType),
    Extract(TimeField),
    /// Returns what the zone's clock shows at an instant.
    ToLocal(TimeZone),
    /// Returns the instant at which the zone's clock shows a local time.
    FromLocal(TimeZone),
    /// Takes a time and a number of months.
    AddMonths,
    Text(TextFunction),
    /// Returns the start of the bucket that holds a time.
    Bucket(Bucketing),
    Coalesce,
    /// Takes pairs of a condition and a result, followed by the ELSE result.
    Case,
    /// Calls the statement's subquery at this index. It takes the `operands` that stand before IN or ANY, and then the values of
    /// the subquery's outer references. It may have any value until it is replaced by its result.
    Subquery {
        index: usize,
        operands: usize,
    },
    /// The column of an enclosing query that has this number in the statement. It takes nothing, and may have any value
    /// until it is replaced by the one that it has in a row.
    Outer(usize),
}

/// The orderings of its left side against its right for which a comparison holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    pub less: bool,
    pub equal: bool,
    pub greater: bool,
}

impl Comparison {
    pub const EQUAL: Self = Self { less: false, equal: true, greater: false };
    pub const UNEQUAL: Self = Self { less: true, equal: false, greater: true };
    pub const LESS: Self = Self { less: true, equal: false, greater: false };
    pub const AT_MOST: Self = Self { less: true, equal: true, greater: false };
    pub const GREATER: Self = Self::LESS.flipped();
    pub const AT_LEAST: Self = Self::AT_MOST.flipped();

    pub const fn flipped(self) -> Self {
        Self { less: self.greater, equal: self.equal, greater: self.less }
    }

    /// Returns the comparison that holds where this one does not.
    pub const fn negated(self) -> Self {
        Self { less: !self.less, equal: !self.equal, greater: !self.greater }
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::EQUAL => "=",
            Self::LESS => "<",
            Self::AT_MOST => "<=",
            Self::GREATER => ">",
            Self::AT_LEAST => ">=",
            _ => "<>",
        }
    }

    fn apply(self, left: &Value, right: &Value) -> Truth {
        // Find which orderings the two sides may have.
        let (less, equal, greater) = match (&left.known, &right.known) {
            (ValueSet::Null, _) | (_, ValueSet::Null) => (false, false, false),
            // The same quotient of exact numbers may come twice, as a mean and as the greatest of some means.
            (ValueSet::Number(a), ValueSet::Number(b))
                if !a.is_point() && a.low == b.low && a.high == b.high && a.printed_point().is_some() =>
            {
                (false, true, false)
            }
            (ValueSet::Number(a), ValueSet::Number(b)) => {
                let lowest = a.low.cmp(&b.high);
                let highest = a.high.cmp(&b.low);
                (lowest.is_lt(), lowest.is_le() && highest.is_ge(), highest.is_gt())
            }
            (ValueSet::Text(a), ValueSet::Text(b)) => (
                a.first() < b.last(),
                a.iter().any(|word| b.binary_search(word).is_ok()),
                a.last() > b.first(),
            ),
            (&ValueSet::Truth { yes, no }, &ValueSet::Truth { yes: other_yes, no: other_no }) => {
                (no && other_yes, (yes && other_yes) || (no && other_no), yes && other_no)
            }
            // Nothing is known of how these compare, so any ordering is possible.
            _ => (true, true, true),
        };
        // For each ordering: whether it is possible, and whether the comparison holds for it.
        let outcomes = [(less, self.less), (equal, self.equal), (greater, self.greater)];
        Truth {
            yes: outcomes.contains(&(true, true)),
            no: outcomes.contains(&(true, false)),
            null: left.nullable || right.nullable,
        }
    }
}

impl Expr {
    /// Builds a call, and folds it into a constant if all its arguments are constants.
    pub fn call(op: Op, arguments: Vec<Self>) -> Self {
        let is_pending = matches!(op, Op::Subquery { .. } | Op::Outer(_));
        if !is_pending && arguments.iter().all(|argument| matches!(argument, Self::Constant(_))) {
            Self::Constant(op.apply(&arguments, &[]))
        } else {
            Self::Call(op, arguments)
        }
    }

    pub fn eval<'a>(&'a self, slots: &'a [Value]) -> Cow<'a, Value> {
        match self {
            Self::Constant(value) => Cow::Borrowed(value),
            Self::Slot(slot) => Cow::Borrowed(&slots[*slot]),
            Self::Call(op, arguments) => Cow::Owned(op.apply(arguments, slots)),
        }
    }

    /// Returns the expression without the mark of a column's type, which does not change its value.
    pub fn undeclared(&self) -> &Self {
        if let Self::Call(Op::Declare(_), inner) = self { inner[0].undeclared() } else { self }
    }

    /// Returns whether the expression reads any slot that passes the test.
    pub fn reads(&self, test: &mut impl FnMut(usize) -> bool) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Slot(slot) => test(*slot),
            Self::Call(_, arguments) => arguments.iter().any(|argument| argument.reads(test)),
        }
    }

    /// Returns the slots that the expression reads, sorted and distinct.
    pub fn slots(&self) -> Vec<usize> {
        let mut slots = Vec::new();
        self.reads(&mut |slot| {
            slots.push(slot);
            false
        });
        slots.sort_unstable();
        slots.dedup();
        slots
    }

    /// Returns the number of nodes in the expression, each counted by its [`Op::weight`].
    pub fn size(&self) -> usize {
        match self {
            Self::Call(op, arguments) => op.weight() + arguments.iter().map(Self::size).sum::<usize>(),
            _ => 1,
        }
    }

    /// Returns whether the expression uses `low` or `high`. If so, its result for wider operands need not hold its
    /// result for narrower ones, so a test with wider operands rules nothing out.
    pub fn reads_bounds(&self) -> bool {
        match self {
            Self::Call(op, arguments) => {
                matches!(op, Op::Low | Op::High) || arguments.iter().any(Self::reads_bounds)
            }
            _ => false,
        }
    }

    /// Returns whether the result may be inexact even for exact operands, because its digits may never end or its
    /// text may grow too long.
    pub fn divides(&self) -> bool {
        match self {
            Self::Constant(value) => !value.is_settled(),
            Self::Slot(_) => false,
            Self::Call(op, arguments) => {
                matches!(
                    op,
                    Op::Divide
                        | Op::Root
                        | Op::Power
                        | Op::Exp
                        | Op::Ln
                        | Op::Log
                        | Op::Subquery { .. }
                        | Op::Outer(_)
                        | Op::Text(
                            TextFunction::Replace
                                | TextFunction::Pad { .. }
                                | TextFunction::Matches { is_computed: true, .. }
                        )
                ) || arguments.iter().any(Self::divides)
            }
        }
    }
}

/// Returns the possible outcomes of the conditions joined by AND.
pub fn all_hold<'a>(conditions: impl IntoIterator<Item = &'a Expr>, slots: &[Value]) -> Truth {
    conjunction(conditions.into_iter().map(|condition| condition.eval(slots).truth()))
}

fn conjunction(terms: impl Iterator<Item = Truth>) -> Truth {
    let mut all = Truth::of(true);
    for term in terms {
        all = all.and(term);
        if all == Truth::of(false) {
            break;
        }
    }
    all
}

impl Op {
    /// Returns how many nodes the operation counts as, towards the limit on the size of a query. A power or a
    /// logarithm takes about a hundred multiplications, and a regular expression may have thousands of states.
    pub fn weight(&self) -> usize {
        match self {
            Self::Power | Self::Exp | Self::Ln | Self::Log => 100,
            Self::Text(TextFunction::Matches { .. }) => 2000,
            _ => 1,
        }
    }

    fn apply(&self, arguments: &[Expr], slots: &[Value]) -> Value {
        let argument = |index: usize| arguments[index].eval(slots);
        match self {
            Self::And => all_hold(arguments, slots).into(),
            Self::Or => conjunction(arguments.iter().map(|term| term.eval(slots).truth().not())).not().into(),
            Self::Not => argument(0).truth().not().into(),
            Self::IsNull => {
                let value = argument(0);
                Truth { yes: value.nullable, no: !value.is_null(), null: false }.into()
            }
            Self::Compare(comparison) => compare(*comparison, &arguments[0], &argument(1), slots),
            Self::Like(pattern) => like(pattern, &argument(0)).into(),
            Self::Add => binary(&argument(0), &argument(1), |a, b| a.plus(b).into()),
            Self::Subtract => binary(&argument(0), &argument(1), |a, b| a.plus(&b.negated()).into()),
            Self::Multiply => binary(&argument(0), &argument(1), |a, b| a.times(b).into()),
            Self::Divide => binary(&argument(0), &argument(1), arithmetic::divide),
            Self::Remainder => binary(&argument(0), &argument(1), arithmetic::remainder),
            Self::Sign => unary(&argument(0), |a| a.map(arithmetic::sign).into()),
            Self::Power => binary(&argument(0), &argument(1), powers::power),
            Self::Exp => unary(&argument(0), |a| powers::exp(a).into()),
            Self::Ln => unary(&argument(0), powers::ln),
            Self::Log => binary(&argument(0), &argument(1), powers::log),
            Self::Abs => unary(&argument(0), |a| a.abs().into()),
            Self::Root => unary(&argument(0), |a| match a.high.sign() {
                Ordering::Less => Value::NULL,
                _ => Value::from(a.root()).or_null(a.low.sign().is_lt()),
            }),
            Self::Round(place, direction) => {
                unary(&argument(0), |a| a.map(|end| direction.round(end, *place)).into())
            }
            Self::WidthBucket => {
                let [number, start, end, count] = [0, 1, 2, 3].map(argument);
                binary(&number, &count, |number, count| {
                    binary(&start, &end, |start, end| arithmetic::width_bucket(number, start, end, count))
                })
            }
            Self::Greatest | Self::Least => {
                let wanted = if *self == Self::Greatest { Ordering::Greater } else { Ordering::Less };
                (0..arguments.len())
                    .fold(Value::NULL, |best, index| arithmetic::extreme(&best, &argument(index), wanted))
            }
            // While a column is still unknown, so are the ends of whatever is computed from it.
            Self::Low | Self::High if arguments[0].reads(&mut |slot| slots[slot].known == ValueSet::Any) => {
                Value::ANY
            }
            Self::Low => arithmetic::end_of(&argument(0), Rounding::Down),
            Self::High => arithmetic::end_of(&argument(0), Rounding::Up),
            Self::Declare(_) => argument(0).into_owned(),
            Self::Bucket(bucketing) => unary(&argument(0), |a| calendar::bucket_start(bucketing, a)),
            Self::Extract(field) => unary(&argument(0), |a| field.of(a)),
            Self::ToLocal(zone) | Self::FromLocal(zone) => {
                unary(&argument(0), |a| calendar::convert(zone, a, matches!(self, Self::ToLocal(_))))
            }
            Self::AddMonths => binary(&argument(0), &argument(1), calendar::add_months),
            Self::Text(function) => function.apply(arguments, slots),
            Self::Subquery { .. } | Self::Outer(_) => Value::ANY,
            Self::Coalesce => coalesce(arguments, slots),
            Self::Case => case(arguments, slots),
        }
    }
}

/// Compares two values. A field of a time is compared value by value, since around midnight the hour is 23 or 0, and
/// nothing between.
fn compare(comparison: Comparison, left: &Expr, right: &Value, slots: &[Value]) -> Value {
    if !matches!(left, Expr::Call(Op::Extract(_), _)) {
        return comparison.apply(&left.eval(slots), right).into();
    }
    let results: Vec<_> =
        left.outcomes(slots).iter().map(|left| comparison.apply(left, right).into()).collect();
    outcomes::union(&results)
}

fn like(pattern: &Pattern, value: &Value) -> Truth {
    let ValueSet::Text(words) = &value.known else { return value.truth() };
    let matching = words.iter().filter(|word| pattern.matches(word)).count();
    Truth { yes: matching > 0, no: matching < words.len(), null: value.nullable }
}

fn unary(value: &Value, apply: impl Fn(&Interval) -> Value) -> Value {
    value.interval().map_or_else(|| value.clone(), |interval| apply(interval).or_null(value.nullable))
}

fn binary(left: &Value, right: &Value, apply: impl Fn(&Interval, &Interval) -> Value) -> Value {
    match (&left.known, &right.known) {
        (ValueSet::Number(a), ValueSet::Number(b)) => apply(a, b).or_null(left.nullable || right.nullable),
        (ValueSet::Null, _) | (_, ValueSet::Null) => Value::NULL,
        _ => Value::ANY,
    }
}

fn coalesce(arguments: &[Expr], slots: &[Value]) -> Value {
    let mut result = Value::NULL;
    for argument in arguments {
        let value = argument.eval(slots);
        result = Value { nullable: value.nullable, ..result.either(&value) };
        if !result.nullable {
            break;
        }
    }
    result
}

/// Returns the union of the results of every branch that may be taken.
fn case(arguments: &[Expr], slots: &[Value]) -> Value {
    let mut result: Option<Value> = None;
    for branch in arguments.chunks(2) {
        let last = branch.len() - 1;
        let condition = all_hold(&branch[..branch.len() - 1], slots);
        if condition.yes {
            let value = branch[last].eval(slots);
            result = Some(result.map_or_else(|| (*value).clone(), |earlier| earlier.either(&value)));
        }
        if condition.is_certain() {
            break;
        }
    }
    result.unwrap_or(Value::NULL)
}

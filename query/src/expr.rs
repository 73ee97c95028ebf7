//! Expressions with their names resolved, and their evaluation.
//!
//! Readings are stored merged, and are known only within bounds. An operand is therefore a set of possible
//! values, and a result holds every value that the operands could produce. Expressions read their inputs from
//! *slots*, a list with one value for each column, group key and aggregate of the query.

use std::borrow::Cow;
use std::cmp::Ordering;

use weir_cdm::decimal::Rounding;

use crate::bucket::Bucketing;
use crate::interval::Interval;
use crate::like::Pattern;
use crate::number::Number;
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
    /// Rounds to a multiple of this power of ten, with halves away from zero.
    Round(i32),
    /// Returns the start of the bucket that holds a time.
    Bucket(Bucketing),
    Coalesce,
    /// Takes pairs of a condition and a result, followed by the ELSE result.
    Case,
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
        if arguments.iter().all(|argument| matches!(argument, Self::Constant(_))) {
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

    /// Returns the number of nodes in the expression.
    pub fn size(&self) -> usize {
        match self {
            Self::Call(_, arguments) => 1 + arguments.iter().map(Self::size).sum::<usize>(),
            _ => 1,
        }
    }

    /// Returns whether the result's digits may never end, so that it has two bounds even for exact operands.
    pub fn divides(&self) -> bool {
        match self {
            Self::Constant(value) => !value.is_settled(),
            Self::Slot(_) => false,
            Self::Call(op, arguments) => {
                matches!(op, Op::Divide | Op::Root) || arguments.iter().any(Self::divides)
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
            Self::Compare(comparison) => comparison.apply(&argument(0), &argument(1)).into(),
            Self::Like(pattern) => like(pattern, &argument(0)).into(),
            Self::Add => binary(&argument(0), &argument(1), |a, b| a.plus(b).into()),
            Self::Subtract => binary(&argument(0), &argument(1), |a, b| a.plus(&b.negated()).into()),
            Self::Multiply => binary(&argument(0), &argument(1), |a, b| a.times(b).into()),
            Self::Divide => binary(&argument(0), &argument(1), |a, b| match (b.holds_zero(), b.is_point()) {
                (true, true) => Value::NULL,
                (zero, _) => Value::from(a.over(b)).or_null(zero),
            }),
            Self::Abs => unary(&argument(0), |a| a.abs().into()),
            Self::Root => unary(&argument(0), |a| match a.high.sign() {
                Ordering::Less => Value::NULL,
                _ => Value::from(a.root()).or_null(a.low.sign().is_lt()),
            }),
            Self::Round(place) => unary(&argument(0), |a| a.map(|end| round(end, *place)).into()),
            Self::Bucket(bucketing) => unary(&argument(0), |a| {
                a.map(|end| bucketing.around(end.to_time(Rounding::Down)).start.into()).into()
            }),
            Self::Coalesce => coalesce(arguments, slots),
            Self::Case => case(arguments, slots),
        }
    }
}

/// Rounds to a multiple of `10^place`, with halves away from zero.
fn round(number: &Number, place: i32) -> Number {
    let size = number.abs().round(place, Rounding::Nearest);
    if number.sign().is_lt() { -&size } else { size }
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

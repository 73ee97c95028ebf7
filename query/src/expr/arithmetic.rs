//! Rounding, remainders, extremes and the ends of intervals. Each function returns an interval that holds its
//! result for every number in its operands.

use std::cmp::Ordering;

use weir_cdm::decimal::Rounding;

use crate::interval::Interval;
use crate::number::Number;
use crate::rounding::Direction;
use crate::value::{Truth, Value, ValueSet};

pub fn sign(number: &Number) -> Number {
    (number.sign() as i64).into()
}

pub fn divide(dividend: &Interval, divisor: &Interval) -> Value {
    match (divisor.holds_zero(), divisor.is_point()) {
        (true, true) => Value::NULL,
        (zero, _) => Value::from(dividend.over(divisor)).or_null(zero),
    }
}

/// Returns the remainder, which has the sign of the dividend. It is NULL where the divisor is zero.
pub fn remainder(dividend: &Interval, divisor: &Interval) -> Value {
    if divisor.is_point() && divisor.holds_zero() {
        return Value::NULL;
    }
    let quotient = dividend.over(divisor).map(|end| Direction::TowardsZero.round(end, 0));
    if !quotient.is_point() && dividend.is_point() && divisor.is_point() {
        // The quotient has more whole digits than a division works out.
        return Value::number(dividend.low.remainder(&divisor.low));
    }
    let size = divisor.abs().high;
    let low = dividend.low.clone().clamp(-&size, Number::ZERO);
    let high = dividend.high.clone().clamp(Number::ZERO, size);
    let rest = dividend.plus(&quotient.times(divisor).negated());
    Value::from(rest.confined(&low, &high)).or_null(divisor.holds_zero())
}

/// Returns the number of the bucket that holds `number`, of `count` equal buckets from `start` to `end`. Numbers
/// before the first are in bucket 0, and those after the last in `count + 1`.
pub fn width_bucket(number: &Interval, start: &Interval, end: &Interval, count: &Interval) -> Value {
    let count = count.map(|end| Direction::Nearest.round(end, 0));
    let width = end.plus(&start.negated());
    if count.high < Number::ONE || (width.is_point() && width.holds_zero()) {
        return Value::NULL;
    }
    let position = number.plus(&start.negated()).times(&count).over(&width);
    let bucket = |position: &Number, count: &Number| {
        &position.round(0, Rounding::Down).min(count.clone()).max((-1_i64).into()) + &Number::ONE
    };
    let buckets = Interval::new(
        bucket(&position.low, &count.low),
        bucket(&position.estimate, &count.estimate),
        bucket(&position.high, &count.high),
    );
    Value::from(buckets).or_null(width.holds_zero() || count.low < Number::ONE)
}

/// Returns the greater of two values if `wanted` is `Greater`, and else the lesser. A NULL is ignored.
pub fn extreme(left: &Value, right: &Value, wanted: Ordering) -> Value {
    fn pick<T: Ord + Clone>(left: &T, right: &T, wanted: Ordering) -> T {
        if left.cmp(right) == wanted { left.clone() } else { right.clone() }
    }
    let mut result = match (&left.known, &right.known) {
        (ValueSet::Null, _) => return right.clone(),
        (_, ValueSet::Null) => return left.clone(),
        (ValueSet::Number(a), ValueSet::Number(b)) => Value::from(Interval::new(
            pick(&a.low, &b.low, wanted),
            pick(&a.estimate, &b.estimate, wanted),
            pick(&a.high, &b.high, wanted),
        )),
        (ValueSet::Text(a), ValueSet::Text(b)) => {
            // A text can be the result unless every text of the other side beats it.
            let weakest =
                |words: &[std::rc::Rc<str>]| pick(&words[0], &words[words.len() - 1], wanted.reverse());
            let limit = pick(&weakest(a), &weakest(b), wanted);
            Value::one_of(a.iter().chain(b.iter()).map(|word| pick(word, &limit, wanted)).collect())
        }
        (ValueSet::Truth { .. }, ValueSet::Truth { .. }) => {
            let [a, b] = [left, right].map(|value| Truth { null: false, ..value.truth() });
            Value::from(if wanted.is_gt() { a.not().and(b.not()).not() } else { a.and(b) })
        }
        _ => Value::ANY,
    };
    for (one, other) in [(left, right), (right, left)] {
        if one.nullable {
            result = result.either(other);
        }
    }
    Value { nullable: left.nullable && right.nullable, ..result }
}

/// Returns the lower end of a value if `way` is `Down`, and else the upper, rounded outwards to the digits that
/// are printed. An unbounded end is NULL.
pub fn end_of(value: &Value, way: Rounding) -> Value {
    let is_low = matches!(way, Rounding::Down);
    let end = match &value.known {
        ValueSet::Number(interval) if !interval.is_point() => {
            let end = if is_low { &interval.low } else { &interval.high };
            if !end.is_finite() {
                return Value::NULL;
            }
            Value::number(end.round(Number::last_printed_place(end.magnitude().unwrap_or(0)), way))
        }
        ValueSet::Truth { yes: true, no: true } => Truth::of(!is_low).into(),
        _ => value.clone(),
    };
    // An interval applies provided that there is a value, and so do its ends.
    Value { nullable: value.is_null() || value.known == ValueSet::Any, ..end }
}

//! Powers and logarithms of intervals. They are worked out in decimal, with far more digits than are printed, and
//! then widened by more than the error of the method. Where a result is not defined, it is NULL.

use weir_cdm::decimal::Rounding;

use super::arithmetic::divide;
use crate::interval::Interval;
use crate::number::Number;
use crate::value::Value;

/// Intermediate results keep this many digits. Squaring multiplies their relative error by at most 2^21.
const WORKING_DIGITS: i32 = 48;
/// Results are widened by this much, which is relative for `exp` and absolute for `ln`.
const MARGIN: Number = Number::new(1, -34);
/// Beyond this size of its argument, `exp` is only known to be beyond 10^2000 or its inverse.
const MAX_EXP_ARGUMENT: i64 = 5000;
/// Whole powers up to this are exact.
const MAX_WHOLE_EXPONENT: i128 = 1024;

pub fn exp(power: &Interval) -> Interval {
    rising(power, |power| {
        if power.sign().is_eq() {
            Interval::point(Number::ONE)
        } else if *power > MAX_EXP_ARGUMENT.into() {
            Interval::new(Number::new(1, 2000), Number::ZERO, Number::INFINITY)
        } else if *power < (-MAX_EXP_ARGUMENT).into() {
            Interval::new(Number::ZERO, Number::ZERO, Number::new(1, -2000))
        } else {
            let result = approximate_exp(power);
            widened(&result, &(&result * &MARGIN))
        }
    })
}

pub fn ln(number: &Interval) -> Value {
    if number.high.sign().is_le() {
        return Value::NULL;
    }
    let logarithm = rising(number, |number| match number.magnitude().filter(|_| number.sign().is_gt()) {
        _ if *number == Number::ONE => Interval::default(),
        Some(magnitude) => widened(&approximate_ln(number, magnitude), &MARGIN),
        None => Interval::new(Number::NEG_INFINITY, Number::ZERO, Number::INFINITY),
    });
    Value::from(logarithm).or_null(number.low.sign().is_le())
}

/// Returns the logarithm of `number` to `base`, which is exact if `number` is a whole power of it.
pub fn log(base: &Interval, number: &Interval) -> Value {
    let result = super::binary(&ln(number), &ln(base), divide);
    let Some(bounds) = result.interval().filter(|_| base.is_point()) else { return result };
    let exact_at = |end: &Number| {
        let whole = end.round(0, Rounding::Nearest);
        let power = power(base, &Interval::point(whole.clone()));
        let power = power.interval().filter(|power| power.is_point())?;
        let is_near = (end - &whole).abs() < Number::new(1, -25);
        // Logarithms rise with the number if the base is above 1, and otherwise fall.
        let is_low = (*end == bounds.low) == (base.low > Number::ONE);
        (is_near && power.low == *if is_low { &number.low } else { &number.high }).then_some(whole)
    };
    let [low, high] = [&bounds.low, &bounds.high]
        .map(|end| Some(end).filter(|end| end.is_finite()).and_then(exact_at).unwrap_or_else(|| end.clone()));
    Value::from(Interval::new(low, bounds.estimate.clone(), high)).or_null(result.nullable)
}

pub fn power(base: &Interval, exponent: &Interval) -> Value {
    let whole = exponent.low.to_integer(Rounding::Down);
    let is_whole = exponent.is_point() && exponent.low == exponent.low.round(0, Rounding::Down);
    if is_whole && (-MAX_WHOLE_EXPONENT..=MAX_WHOLE_EXPONENT).contains(&whole) {
        let base = if whole % 2 == 0 { base.abs() } else { base.clone() };
        let result = rising(&base, |end| whole_power(end, whole.unsigned_abs()));
        return if whole < 0 { divide(&Interval::point(Number::ONE), &result) } else { result.into() };
    }
    // A negative base has a power only where the exponent is whole.
    let may_be_whole = exponent.low.round(0, Rounding::Up) <= exponent.high;
    let signed = base.low.sign().is_lt() && may_be_whole;
    if base.high.sign().is_lt() && !signed {
        return Value::NULL;
    }
    let size = if signed { base.abs() } else { base.confined(&Number::ZERO, &Number::INFINITY) };
    let undefined =
        (base.low.sign().is_lt() && !is_whole) || (size.holds_zero() && exponent.low.sign().is_lt());
    let result = match ln(&size).interval() {
        _ if exponent.is_point() && exponent.low == Number::HALF => size.root(),
        Some(logarithm) => exp(&logarithm.times(exponent)),
        None if exponent.high.sign().is_lt() => return Value::NULL,
        None => Interval::new(Number::ZERO, Number::ZERO, i64::from(exponent.holds_zero()).into()),
    };
    let is_even = is_whole && exponent.low.remainder(&2_i64.into()).sign().is_eq();
    let result = if !signed || is_even {
        result
    } else if is_whole && base.high.sign().is_le() {
        result.negated()
    } else {
        result.hull(&result.negated())
    };
    Value::from(result).or_null(undefined)
}

/// Applies a function that never decreases, and that returns bounds on its result.
fn rising(interval: &Interval, bounds: impl Fn(&Number) -> Interval) -> Interval {
    if interval.is_point() {
        return bounds(&interval.low);
    }
    Interval::new(bounds(&interval.low).low, bounds(&interval.estimate).estimate, bounds(&interval.high).high)
}

fn whole_power(base: &Number, exponent: u128) -> Interval {
    if exponent == 0 {
        return Interval::point(Number::ONE);
    }
    if !base.is_finite() {
        return Interval::new(Number::NEG_INFINITY, Number::ZERO, Number::INFINITY);
    }
    let half = whole_power(base, exponent / 2);
    let square = half.times(&half);
    if exponent % 2 == 1 { square.times(&Interval::point(base.clone())) } else { square }
}

fn widened(number: &Number, margin: &Number) -> Interval {
    Interval::new(number - margin, number.clone(), number + margin)
}

fn shortened(number: &Number) -> Number {
    number.round(number.magnitude().unwrap_or(0) - WORKING_DIGITS, Rounding::Down)
}

/// Halves the power until it is below 0.01, sums the Taylor series, and squares the sum once for each halving.
fn approximate_exp(power: &Number) -> Number {
    // The first term that is left out is below 10^-53.
    const TERMS: i64 = 18;
    let mut small = power.round(-WORKING_DIGITS, Rounding::Down);
    let mut halvings = 0;
    while small.abs() > Number::new(1, -2) {
        small = &small * &Number::HALF;
        halvings += 1;
    }
    // Horner's rule on whole coefficients leaves a single division, by the factorial of `TERMS`.
    let mut sum = Number::ONE;
    let mut coefficient = 1_i64;
    for term in (1..=TERMS).rev() {
        coefficient *= term;
        sum = shortened(&(&(&sum * &small) + &coefficient.into()));
    }
    // A dividend of more than 38 digits makes the quotient keep all the working digits.
    let sum = (&sum + &Number::new(1, -WORKING_DIGITS)).divide(&coefficient.into()).low;
    (0..halvings).fold(sum, |result, _| shortened(&(&result * &result)))
}

/// Refines a guess of 11 decimals by Newton's method, each step of which doubles the correct decimals.
fn approximate_ln(number: &Number, magnitude: i32) -> Number {
    let fraction = shortened(&(number * &Number::new(1, -magnitude)));
    let guess = fraction.to_f64().ln() + f64::from(magnitude) * std::f64::consts::LN_10;
    let mut logarithm = Number::new((guess * 1e15) as i128, -15);
    for _ in 0..2 {
        let correction = &(&shortened(number) * &approximate_exp(&-&logarithm)) - &Number::ONE;
        logarithm = (&logarithm + &correction).round(-WORKING_DIGITS, Rounding::Down);
    }
    logarithm
}

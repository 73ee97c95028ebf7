//! Exact decimal arithmetic. A number has a 128-bit mantissa while that suffices, and any length beyond.
//! Quotients and roots, whose digits may never end, are returned as a lower and an upper bound.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, AddAssign, Mul, Neg, Sub};
use std::str::FromStr;

use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};
use weir_cdm::decimal::{Decimal, DecimalError, Rounding, power_of_ten};
use weir_cdm::time::Time;

/// A decimal number of any length. Inside the engine it may also be infinite, as an interval's open end.
#[derive(Clone, Debug)]
pub struct Number(Repr);

#[derive(Clone, Debug)]
enum Repr {
    /// A mantissa and its power of ten.
    Small(Mantissa, i32),
    Big(Box<BigDecimal>),
    Infinite {
        negative: bool,
    },
}

/// An `i128` that is packed, because its usual alignment would make every number a third larger.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(4))]
struct Mantissa(i128);

/// Two numbers between which a result lies. They are equal if the result is known exactly.
pub(crate) struct Enclosure {
    pub low: Number,
    pub high: Number,
}

impl Enclosure {
    pub fn exactly(number: Number) -> Self {
        Self { low: number.clone(), high: number }
    }
}

/// Digits that a quotient or a root has beyond those printed, to survive further arithmetic.
const GUARD_DIGITS: i32 = 7;
/// A precision that always covers the printed digits and the guard digits.
const LONG_DIGITS: i32 = 48;

impl Number {
    /// The number 0.
    pub const ZERO: Self = Self::new(0, 0);
    pub(crate) const ONE: Self = Self::new(1, 0);
    pub(crate) const HALF: Self = Self::new(5, -1);
    pub(crate) const INFINITY: Self = Self(Repr::Infinite { negative: false });
    pub(crate) const NEG_INFINITY: Self = Self(Repr::Infinite { negative: true });

    /// Returns `mantissa × 10^exponent`.
    pub const fn new(mantissa: i128, exponent: i32) -> Self {
        Self(Repr::Small(Mantissa(mantissa), exponent))
    }

    /// Rounds an estimated count to a millionth, but never down to zero. It must not be used for a bound.
    pub(crate) fn estimated(count: f64) -> Self {
        if count == 0.0 { Self::ZERO } else { Self::new(((count * 1e6).round() as i128).max(1), -6) }
    }

    fn from_big(big: BigDecimal) -> Self {
        let (digits, scale) = big.as_bigint_and_scale();
        match digits.to_i128() {
            Some(mantissa) => Self::new(mantissa, -scale as i32),
            None => Self(Repr::Big(Box::new(big))),
        }
    }

    /// Returns the number as a `BigDecimal`. Infinity becomes zero, so callers must handle it first.
    fn big(&self) -> Cow<'_, BigDecimal> {
        match &self.0 {
            Repr::Small(mantissa, exponent) => {
                Cow::Owned(BigDecimal::new(BigInt::from(mantissa.0), -i64::from(*exponent)))
            }
            Repr::Big(big) => Cow::Borrowed(big),
            Repr::Infinite { .. } => Cow::Owned(BigDecimal::zero()),
        }
    }

    /// Returns the mantissa and the exponent, if the number is held in 128 bits.
    fn small(&self) -> Option<(i128, i32)> {
        if let Repr::Small(mantissa, exponent) = self.0 { Some((mantissa.0, exponent)) } else { None }
    }

    pub(crate) fn is_finite(&self) -> bool {
        !matches!(self.0, Repr::Infinite { .. })
    }

    /// Returns how the number compares with zero.
    pub(crate) fn sign(&self) -> Ordering {
        match &self.0 {
            Repr::Small(mantissa, _) => { mantissa.0 }.cmp(&0),
            Repr::Big(big) => big.sign().cmp(&Sign::NoSign),
            Repr::Infinite { negative: true } => Ordering::Less,
            Repr::Infinite { negative: false } => Ordering::Greater,
        }
    }

    pub(crate) fn abs(&self) -> Self {
        if self.sign().is_lt() { -self } else { self.clone() }
    }

    /// Returns the least `m` with `abs(self) < 10^m`, or `None` for zero and infinity.
    pub(crate) fn magnitude(&self) -> Option<i32> {
        match &self.0 {
            Repr::Small(mantissa, exponent) => Some(digits(mantissa.0)? + exponent),
            Repr::Big(big) => Some((big.digits() as i64 - big.fractional_digit_count()) as i32),
            Repr::Infinite { .. } => None,
        }
    }

    /// Returns the power of ten of the last digit that is printed of a number whose digits never end. 17
    /// digits are printed, and more where a long integer part needs them.
    pub(crate) fn last_printed_place(magnitude: i32) -> i32 {
        magnitude - (magnitude + 3).clamp(17, 31)
    }

    /// Rounds to a multiple of `10^place`.
    pub(crate) fn round(&self, place: i32, rounding: Rounding) -> Self {
        match &self.0 {
            Repr::Small(mantissa, exponent) if *exponent < place => {
                let units = Decimal::new(mantissa.0, *exponent).to_units(place, rounding);
                Self::new(units.expect("a coarser unit needs fewer digits"), place)
            }
            Repr::Big(big) if big.fractional_digit_count() > -i64::from(place) => {
                let mode = match rounding {
                    Rounding::Down => RoundingMode::Floor,
                    Rounding::Nearest => RoundingMode::HalfUp,
                    Rounding::Up => RoundingMode::Ceiling,
                };
                Self::from_big(big.with_scale_round(-i64::from(place), mode))
            }
            _ => self.clone(),
        }
    }

    /// Rounds to a whole number, saturating at the limits of `i128`.
    pub(crate) fn to_integer(&self, rounding: Rounding) -> i128 {
        let whole = self.round(0, rounding);
        let exact = match whole.small() {
            Some((mantissa, exponent)) => Decimal::new(mantissa, exponent).to_units(0, rounding),
            None if whole.is_finite() => whole.big().to_i128(),
            None => None,
        };
        exact.unwrap_or(if self.sign().is_lt() { i128::MIN } else { i128::MAX })
    }

    /// Rounds a number of nanoseconds to a [`Time`], saturating at its limits.
    pub(crate) fn to_time(&self, rounding: Rounding) -> Time {
        self.to_integer(rounding).clamp(Time::MIN.into(), Time::MAX.into()) as Time
    }

    /// Rounds to the number of digits that a [`Decimal`] holds.
    pub fn to_decimal(&self, rounding: Rounding) -> Decimal {
        let place = self.magnitude().unwrap_or(0) - weir_cdm::decimal::DIGITS as i32;
        let (mantissa, exponent) = self.round(place, rounding).small().unwrap_or_default();
        Decimal::new(mantissa, exponent)
    }

    /// Returns the digits of a whole number, with no exponent.
    pub(crate) fn whole_digits(&self) -> String {
        self.big().with_scale(0).as_bigint_and_scale().0.to_string()
    }

    /// Returns the nearest double.
    pub fn to_f64(&self) -> f64 {
        self.to_string().parse().expect("a printed number is a float")
    }

    /// Returns a lower and an upper bound of the quotient, which are equal if its digits end soon enough. The
    /// divisor must not be zero.
    pub(crate) fn divide(&self, divisor: &Self) -> Enclosure {
        if !self.is_finite() {
            return Enclosure::exactly(self * divisor);
        }
        if !divisor.is_finite() || self.sign().is_eq() {
            return Enclosure::exactly(Self::ZERO);
        }
        if divisor.sign().is_lt() {
            return (-self).divide(&-divisor);
        }
        if let Some(bounds) = self.small().zip(divisor.small()).and_then(|(a, b)| divide_small(a, b)) {
            return bounds;
        }
        let top = self.big();
        let bottom = divisor.big();
        let shift = (i64::from(LONG_DIGITS) + bottom.digits() as i64 - top.digits() as i64).max(0);
        let (top, top_scale) = top.as_bigint_and_scale();
        let (bottom, bottom_scale) = bottom.as_bigint_and_scale();
        let top = &*top * BigInt::from(10).pow(shift as u32);
        let quotient = &top / &*bottom;
        let rest = &top % &*bottom;
        let scale = top_scale + shift - bottom_scale;
        let at = |digits: BigInt| Self::from_big(BigDecimal::new(digits, scale).normalized());
        match rest.sign() {
            Sign::NoSign => Enclosure::exactly(at(quotient)),
            Sign::Plus => Enclosure { low: at(quotient.clone()), high: at(quotient + 1) },
            Sign::Minus => Enclosure { low: at(&quotient - 1), high: at(quotient) },
        }
    }

    /// Returns the remainder, which has the sign of `self`. Both must be finite, and the divisor must not be zero.
    pub(crate) fn remainder(&self, divisor: &Self) -> Self {
        Self::from_big(&*self.big() % &*divisor.big())
    }

    /// Returns a lower and an upper bound of the square root. A negative number counts as zero.
    pub(crate) fn root(&self) -> Enclosure {
        if self.sign().is_le() {
            return Enclosure::exactly(Self::ZERO);
        }
        if !self.is_finite() {
            return Enclosure::exactly(Self::INFINITY);
        }
        let big = self.big();
        let (digits, scale) = big.as_bigint_and_scale();
        let shift = (2 * i64::from(LONG_DIGITS) - big.digits() as i64).max(0);
        let shift = shift + (scale + shift).rem_euclid(2);
        let square = &*digits * BigInt::from(10).pow(shift as u32);
        let root = square.sqrt();
        let above = if &root * &root == square { root.clone() } else { &root + 1 };
        let at = |digits: BigInt| Self::from_big(BigDecimal::new(digits, (scale + shift) / 2).normalized());
        Enclosure { low: at(root), high: at(above) }
    }
}

/// Multiplies, and returns `None` on overflow. A checked 128-bit product is slow, so it is avoided for
/// factors that fit 64 bits.
#[inline]
fn product(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left).wrapping_mul(right.into())),
        _ => left.checked_mul(right),
    }
}

/// Returns the number of decimal digits, or `None` for zero.
fn digits(mantissa: i128) -> Option<i32> {
    Some(mantissa.unsigned_abs().checked_ilog10()? as i32 + 1)
}

/// The fast path of [`Number::divide`], on pairs of a mantissa and an exponent. Returns `None` if 128 bits
/// leave too few digits. The divisor must be positive.
fn divide_small((top, top_place): (i128, i32), (bottom, bottom_place): (i128, i32)) -> Option<Enclosure> {
    let shift = if bottom == 1 { 0 } else { (38 - digits(top)?).max(0) };
    let top = top * power_of_ten(shift as u32)?;
    let mut quotient = top.div_euclid(bottom);
    let mut place = top_place - shift - bottom_place;
    if quotient.checked_mul(bottom)? == top {
        // Without its trailing zeros the quotient stays on the fast path.
        for zeros in [16, 16, 8, 4, 2, 1] {
            let power = power_of_ten(zeros)?;
            if quotient % power == 0 {
                quotient /= power;
                place += zeros as i32;
            }
        }
        return Some(Enclosure::exactly(Number::new(quotient, place)));
    }
    if place + GUARD_DIGITS > Number::last_printed_place(digits(quotient)? + place) {
        return None;
    }
    Some(Enclosure { low: Number::new(quotient, place), high: Number::new(quotient + 1, place) })
}

/// Two mantissas that share the exponent `place`.
struct Aligned {
    left: i128,
    right: i128,
    place: i32,
}

/// Brings two numbers to the finer of their units. Returns `None` if either then needs more than 128 bits.
#[inline]
fn align(left: &Number, right: &Number) -> Option<Aligned> {
    let (left, left_place) = left.small()?;
    let (right, right_place) = right.small()?;
    if left_place == right_place || right == 0 {
        return Some(Aligned { left, right, place: left_place });
    }
    if left == 0 {
        return Some(Aligned { left, right, place: right_place });
    }
    let factor = power_of_ten(left_place.abs_diff(right_place))?;
    if left_place > right_place {
        Some(Aligned { left: product(left, factor)?, right, place: right_place })
    } else {
        Some(Aligned { left, right: product(right, factor)?, place: left_place })
    }
}

impl Add for &Number {
    type Output = Number;

    fn add(self, other: Self) -> Number {
        match align(self, other)
            .and_then(|Aligned { left, right, place }| Some((left.checked_add(right)?, place)))
        {
            Some((sum, place)) => Number::new(sum, place),
            None if !self.is_finite() => self.clone(),
            None if !other.is_finite() => other.clone(),
            None => Number::from_big(&*self.big() + &*other.big()),
        }
    }
}

impl AddAssign<&Number> for Number {
    fn add_assign(&mut self, other: &Number) {
        *self = &*self + other;
    }
}

impl Sub for &Number {
    type Output = Number;

    fn sub(self, other: Self) -> Number {
        self + &-other
    }
}

impl Neg for &Number {
    type Output = Number;

    fn neg(self) -> Number {
        match &self.0 {
            Repr::Small(mantissa, exponent) if { mantissa.0 } != i128::MIN => {
                Number::new(-mantissa.0, *exponent)
            }
            Repr::Infinite { negative } => Number(Repr::Infinite { negative: !negative }),
            _ => Number::from_big(-&*self.big()),
        }
    }
}

/// Zero times an open end is zero, as the end stands for a finite number.
impl Mul for &Number {
    type Output = Number;

    fn mul(self, other: Self) -> Number {
        if let Some(((left, left_place), (right, right_place))) = self.small().zip(other.small())
            && let Some(product) = product(left, right)
        {
            return if product == 0 { Number::ZERO } else { Number::new(product, left_place + right_place) };
        }
        if self.sign().is_eq() || other.sign().is_eq() {
            Number::ZERO
        } else if self.is_finite() && other.is_finite() {
            Number::from_big(&*self.big() * &*other.big())
        } else {
            Number(Repr::Infinite { negative: self.sign() != other.sign() })
        }
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        if let Some(Aligned { left, right, .. }) = align(self, other) {
            return left.cmp(&right);
        }
        self.sign().cmp(&other.sign()).then_with(|| {
            let size = |number: &Self| (!number.is_finite(), number.magnitude());
            let by_size = size(self).cmp(&size(other));
            if self.sign().is_lt() { by_size.reverse() } else { by_size }
                .then_with(|| self.big().cmp(&other.big()))
        })
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}

impl Default for Number {
    fn default() -> Self {
        Self::ZERO
    }
}

impl From<i128> for Number {
    fn from(value: i128) -> Self {
        Self::new(value, 0)
    }
}

impl From<i64> for Number {
    fn from(value: i64) -> Self {
        Self::new(value.into(), 0)
    }
}

impl From<Decimal> for Number {
    fn from(value: Decimal) -> Self {
        Self::new(value.mantissa(), value.exponent())
    }
}

impl FromStr for Number {
    type Err = DecimalError;

    fn from_str(text: &str) -> Result<Self, DecimalError> {
        /// Far beyond any answer, and small enough to keep arithmetic quick.
        const MAX_DIGITS: u64 = 20_000;
        if text.len() as u64 > MAX_DIGITS {
            return Err(DecimalError::OutOfRange);
        }
        let big = BigDecimal::from_str(text).map_err(|_| DecimalError::NotANumber)?;
        let in_range = big.fractional_digit_count().unsigned_abs() <= MAX_DIGITS;
        if in_range { Ok(Self::from_big(big)) } else { Err(DecimalError::OutOfRange) }
    }
}

/// Prints every digit. A finite number prints as valid JSON.
impl fmt::Display for Number {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Small(mantissa, exponent) => Decimal::new(mantissa.0, *exponent).fmt(out),
            Repr::Big(big) => match Self::from_big(big.normalized()).0 {
                Repr::Big(big) => big.write_plain_string(out),
                small => Self(small).fmt(out),
            },
            Repr::Infinite { negative } => out.write_str(if *negative { "-inf" } else { "inf" }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_agrees_with_long_decimals() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = || {
            let spread = [0, 3, 40, 300][random.usize(..4)];
            let mantissa = [random.i128(..) >> random.u32(..128), i128::MIN, i128::MAX]
                [random.usize(..20).saturating_sub(17)];
            Number::new(mantissa, random.i32(-spread..=spread))
        };
        for _ in 0..3000 {
            let a = draw();
            let b = draw();
            let x = a.big().into_owned();
            let y = b.big().into_owned();
            assert_eq!(*(&a - &b).big(), &x - &y);
            assert_eq!(*(&a * &b).big(), &x * &y);
            assert_eq!(a.cmp(&b), x.cmp(&y));
            assert_eq!((&a + &b).to_string().parse(), Ok(&a + &b));
            if b.sign().is_gt() {
                let Enclosure { low, high } = a.divide(&b);
                assert!(&low * &b <= a && a <= &high * &b, "{a} / {b}");
                assert!(&(&high - &low) * &Number::new(1, 22) <= high.abs(), "{a} / {b}");
                let Enclosure { low, high } = b.root();
                assert!(&low * &low <= b && b <= &high * &high, "root of {b}");
            }
        }
    }
}

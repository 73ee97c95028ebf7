//! Readings as decimal numbers, so that `0.1` and 64-bit integers stay what the device wrote.

use std::cmp::Ordering;
use std::fmt::{self, Write};
use std::str::FromStr;

/// The significant digits that are kept. A longer number is cut to end in a digit that is never 0 or 5,
/// so that rounding it to fewer digits gives what rounding the whole number would.
pub const DIGITS: u32 = 30;
/// Numbers lie between `10^-MAX_MAGNITUDE` and `10^MAX_MAGNITUDE`, which covers every double.
pub const MAX_MAGNITUDE: i32 = 400;

/// `mantissa × 10^exponent`, with no trailing zeros in the mantissa.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Decimal {
    mantissa: i128,
    exponent: i32,
}

/// Why text cannot be parsed as a [`Decimal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecimalError {
    /// The text does not have the form of a number.
    #[error("not a number")]
    NotANumber,
    /// The number is beyond [`MAX_MAGNITUDE`].
    #[error("outside the range 1e-{MAX_MAGNITUDE} to 1e{MAX_MAGNITUDE}")]
    OutOfRange,
}

/// The direction in which to round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// Toward negative infinity.
    Down,
    /// To the nearest unit. Halves go up.
    Nearest,
    /// Toward positive infinity.
    Up,
}

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// Returns `10^power`, or `None` if that overflows.
pub fn power_of_ten(power: u32) -> Option<i128> {
    POWERS_OF_TEN.get(power as usize).copied()
}

impl Decimal {
    /// The number 0.
    pub const ZERO: Self = Self { mantissa: 0, exponent: 0 };
    /// The number 1.
    pub const ONE: Self = Self { mantissa: 1, exponent: 0 };

    /// Returns `mantissa × 10^exponent`. The range is not checked; see [`Decimal::is_valid`].
    pub fn new(mut mantissa: i128, mut exponent: i32) -> Self {
        if mantissa == 0 {
            return Self::ZERO;
        }
        // 128-bit division is slow, above all in WebAssembly.
        if let Ok(mut small) = i64::try_from(mantissa) {
            while small % 10 == 0 {
                small /= 10;
                exponent += 1;
            }
            mantissa = small.into();
        } else {
            while mantissa % 10 == 0 {
                mantissa /= 10;
                exponent += 1;
            }
        }
        Self { mantissa, exponent }
    }

    /// Returns the signed digits, with no trailing zeros.
    pub fn mantissa(self) -> i128 {
        self.mantissa
    }

    /// Returns the power of ten of the last non-zero digit, or 0 for zero.
    pub fn exponent(self) -> i32 {
        self.exponent
    }

    /// Returns whether the number is 0.
    pub fn is_zero(self) -> bool {
        self.mantissa == 0
    }

    /// Returns the least `m` with `abs(self) < 10^m`, or `None` for zero.
    pub fn magnitude(self) -> Option<i32> {
        let size = self.mantissa.unsigned_abs();
        let log = match u64::try_from(size) {
            Ok(small) => small.checked_ilog10()?,
            Err(_) => size.ilog10(),
        };
        Some(log as i32 + 1 + self.exponent)
    }

    /// Returns the number as a count of `10^exponent`, or `None` if that overflows.
    pub fn to_units(self, exponent: i32, rounding: Rounding) -> Option<i128> {
        if self.exponent == exponent || self.is_zero() {
            return Some(self.mantissa);
        }
        let factor = power_of_ten(self.exponent.abs_diff(exponent));
        if self.exponent > exponent {
            // A checked 128-bit product is slow, and that of two 64-bit numbers needs no check.
            return match (i64::try_from(self.mantissa), i64::try_from(factor?)) {
                (Ok(mantissa), Ok(factor)) => Some(i128::from(mantissa).wrapping_mul(factor.into())),
                _ => self.mantissa.checked_mul(factor?),
            };
        }
        let Some(divisor) = factor else {
            // The unit is so large that the number is far less than half of it.
            return Some(match rounding {
                Rounding::Down if self.mantissa < 0 => -1,
                Rounding::Up if self.mantissa > 0 => 1,
                _ => 0,
            });
        };
        let (whole, rest) = match (i64::try_from(self.mantissa), i64::try_from(divisor)) {
            (Ok(small), Ok(divisor)) => (small.div_euclid(divisor).into(), small.rem_euclid(divisor).into()),
            _ => (self.mantissa.div_euclid(divisor), self.mantissa.rem_euclid(divisor)),
        };
        let up = match rounding {
            Rounding::Down => false,
            Rounding::Nearest => rest >= divisor / 2,
            Rounding::Up => rest > 0,
        };
        Some(if up { whole + 1 } else { whole })
    }

    /// Returns the absolute value.
    pub fn abs(self) -> Self {
        Self { mantissa: self.mantissa.abs(), ..self }
    }

    /// Returns the product, rounded toward zero: each factor is truncated to 15 digits first.
    pub fn times(self, other: Self) -> Self {
        let cut = |number: Self| {
            let excess =
                number.magnitude().map_or(0, |size| (size - number.exponent - DIGITS as i32 / 2).max(0));
            (number.mantissa / POWERS_OF_TEN[excess as usize], number.exponent + excess)
        };
        let (left, left_exponent) = cut(self);
        let (right, right_exponent) = cut(other);
        Self::new(left * right, left_exponent + right_exponent)
    }

    /// Returns whether the number could have been parsed: in range, and of at most [`DIGITS`] digits.
    pub fn is_valid(self) -> bool {
        self.mantissa.unsigned_abs() < POWERS_OF_TEN[DIGITS as usize].unsigned_abs()
            && self.exponent.unsigned_abs() <= 2 * MAX_MAGNITUDE.unsigned_abs()
            && self.is_in_range()
    }

    /// Returns the shortest decimal that reads back as `value`, or `None` for NaN and infinity.
    pub fn from_f64(value: f64) -> Option<Self> {
        Self::from_float(value)
    }

    /// As [`Decimal::from_f64`], so that a 32-bit 0.1 is 0.1.
    pub fn from_f32(value: f32) -> Option<Self> {
        Self::from_float(value)
    }

    fn from_float(value: impl fmt::LowerExp) -> Option<Self> {
        use std::io::Write;
        let mut text = std::io::Cursor::new([0; 32]);
        write!(text, "{value:e}").ok()?;
        Self::parse(&text.get_ref()[..text.position() as usize]).ok()
    }

    /// Returns the nearest double.
    pub fn to_f64(self) -> f64 {
        format!("{}e{}", self.mantissa, self.exponent).parse().expect("digits and an exponent are a float")
    }

    /// Reads an optional sign, digits with an optional point, and an optional exponent.
    pub fn parse(text: &[u8]) -> Result<Self, DecimalError> {
        let (negative, text) = split_sign(text);
        let mut digits = Digits::default();
        let mut point = false;
        let mut any = false;
        let mut power = 0;
        for (index, &byte) in text.iter().enumerate() {
            match byte {
                b'0'..=b'9' => {
                    any = true;
                    digits.push(byte - b'0');
                    if point {
                        digits.exponent -= 1;
                    }
                }
                b'.' if !point => point = true,
                b'e' | b'E' => {
                    power = parse_power(&text[index + 1..])?;
                    break;
                }
                _ => return Err(DecimalError::NotANumber),
            }
        }
        if !any {
            return Err(DecimalError::NotANumber);
        }
        let size = digits.mantissa();
        let exponent = (digits.exponent + power).clamp(-100_000, 100_000) as i32;
        let number = Self::new(if negative { -size } else { size }, exponent);
        let surely_in_range = exponent.abs() < MAX_MAGNITUDE - DIGITS as i32;
        if surely_in_range || number.is_in_range() { Ok(number) } else { Err(DecimalError::OutOfRange) }
    }

    /// Returns whether the number is zero or within [`MAX_MAGNITUDE`].
    pub fn is_in_range(self) -> bool {
        self.magnitude().is_none_or(|size| -MAX_MAGNITUDE < size && size <= MAX_MAGNITUDE)
    }
}

/// The digits of a number that is being parsed. The first 18 are in `head` and the rest in `tail`, so
/// that most numbers need no 128-bit arithmetic.
#[derive(Default)]
struct Digits {
    head: u64,
    tail: u64,
    tail_length: u32,
    dropped_non_zero: bool,
    exponent: i64,
}

impl Digits {
    const HEAD: u32 = 18;

    fn push(&mut self, digit: u8) {
        if self.head < 10_u64.pow(Self::HEAD - 1) {
            self.head = self.head * 10 + u64::from(digit);
        } else if Self::HEAD + self.tail_length < DIGITS {
            self.tail = self.tail * 10 + u64::from(digit);
            self.tail_length += 1;
        } else {
            self.dropped_non_zero |= digit != 0;
            self.exponent += 1;
        }
    }

    fn mantissa(&self) -> i128 {
        if self.tail_length == 0 {
            return self.head.into();
        }
        let kept = i128::from(self.head) * POWERS_OF_TEN[self.tail_length as usize] + i128::from(self.tail);
        // A last digit of 0 or 5 would pass for an exact value or an exact half in later rounding.
        if self.dropped_non_zero && self.tail.is_multiple_of(5) { kept + 1 } else { kept }
    }
}

/// Returns whether the text begins with a minus, and the text after any sign.
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// Parses the exponent after an `e`, saturating far beyond the valid range.
fn parse_power(text: &[u8]) -> Result<i64, DecimalError> {
    let (negative, digits) = split_sign(text);
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return Err(DecimalError::NotANumber);
    }
    let size = digits.iter().fold(0, |size: i64, digit| (size * 10 + i64::from(digit - b'0')).min(1 << 40));
    Ok(if negative { -size } else { size })
}

impl FromStr for Decimal {
    type Err = DecimalError;

    fn from_str(text: &str) -> Result<Self, DecimalError> {
        Self::parse(text.as_bytes())
    }
}

impl From<i64> for Decimal {
    fn from(value: i64) -> Self {
        Self::new(value.into(), 0)
    }
}

impl From<u64> for Decimal {
    fn from(value: u64) -> Self {
        Self::new(value.into(), 0)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let exponent = self.exponent.min(other.exponent);
        match (self.to_units(exponent, Rounding::Down), other.to_units(exponent, Rounding::Down)) {
            (Some(left), Some(right)) => left.cmp(&right),
            // The number that overflows has the larger magnitude, so its sign decides.
            (None, _) => self.mantissa.cmp(&0),
            (_, None) => 0.cmp(&other.mantissa),
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Writes a valid JSON number that loses no digit.
impl fmt::Display for Decimal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_digits(out, self.mantissa < 0, &self.mantissa.unsigned_abs().to_string(), self.exponent.into())
    }
}

/// Writes `digits × 10^exponent`, with an exponent only where the zeros would run long.
pub(crate) fn write_digits(
    out: &mut fmt::Formatter<'_>,
    negative: bool,
    digits: &str,
    exponent: i64,
) -> fmt::Result {
    const MAX_ZEROS: i64 = 40;
    if negative {
        out.write_char('-')?;
    }
    let whole = digits.len() as i64 + exponent;
    if exponent > MAX_ZEROS || whole < -MAX_ZEROS {
        write!(out, "{digits}e{exponent}")
    } else if exponent >= 0 {
        write!(out, "{digits}{}", "0".repeat(exponent as usize))
    } else if whole > 0 {
        let (integer, fraction) = digits.split_at(whole as usize);
        write!(out, "{integer}.{fraction}")
    } else {
        write!(out, "0.{}{digits}", "0".repeat(-whole as usize))
    }
}

/// Serialises as text, which every format carries without loss.
impl serde::Serialize for Decimal {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Decimal {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::serde_util::from_text_or_number(deserializer, "a number", |text| {
            text.trim().parse().map_err(|cause| format!("\"{text}\" is {cause}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Decimal {
        text.parse().unwrap()
    }

    #[test]
    fn text_comes_back_with_every_digit() {
        for text in ["0", "-7.25", "18446744073709551615", "0.00003", "1200", "1e300", "-5e-324"] {
            assert_eq!(number(text).to_string(), text);
        }
        assert_eq!(number("+083.50"), number("8.35E1"));
        assert_eq!(number("-0.0e999999"), Decimal::ZERO);
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "-", ".", "1.2.3", "1e", "e5", "0x10", "nan", "1,5", " 1"] {
            assert_eq!(text.parse::<Decimal>(), Err(DecimalError::NotANumber), "{text}");
        }
        for text in ["1e400", "1e-401", "1e99999999999999999999"] {
            assert_eq!(text.parse::<Decimal>(), Err(DecimalError::OutOfRange), "{text}");
        }
    }

    #[test]
    fn a_long_number_still_rounds_to_the_right_side() {
        let just_over = number(&format!("1.{}1", "0".repeat(50)));
        assert_eq!(just_over.to_units(0, Rounding::Up), Some(2));
        assert_eq!(just_over.to_units(0, Rounding::Down), Some(1));
    }

    #[test]
    fn rounding_goes_the_way_asked() {
        let all = |text| {
            [Rounding::Down, Rounding::Nearest, Rounding::Up]
                .map(|way| number(text).to_units(-1, way).unwrap())
        };
        assert_eq!(all("-1.26"), [-13, -13, -12]);
        assert_eq!(all("1.24"), [12, 12, 13]);
        assert_eq!(all("-1e-300"), [-1, 0, 0]);
        assert_eq!(number("1e300").to_units(0, Rounding::Down), None);
    }

    #[test]
    fn doubles_keep_their_value_and_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut finite =
            || std::iter::repeat_with(|| f64::from_bits(random.u64(..))).find(|x| x.is_finite()).unwrap();
        for _ in 0..20_000 {
            let a = finite();
            let b = finite();
            let x = Decimal::from_f64(a).unwrap();
            let y = Decimal::from_f64(b).unwrap();
            assert_eq!(x.to_f64(), a);
            assert_eq!(Some(x.cmp(&y)), a.partial_cmp(&b));
        }
        assert_eq!(Decimal::from_f32(0.1), Some(number("0.1")));
        assert_eq!(Decimal::from_f64(f64::NAN), None);
    }
}

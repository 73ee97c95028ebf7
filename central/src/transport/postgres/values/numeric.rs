//! Decimal numbers, and the binary form of PostgreSQL's `numeric`.
//!
//! That form has four fields of 16 bits: the number of digits, the power of the first digit, the sign, and the number
//! of decimal places to show. The digits follow, in base 10,000.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use bytes::{Buf, BufMut, BytesMut};

const DECIMALS_PER_DIGIT: usize = 4;
const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
/// The most decimal places that `numeric` has. It also keeps an exponent from being written out at any length.
const MAX_PLACES: u64 = 16_383;

fn parse(text: &str) -> Option<BigDecimal> {
    text.parse()
        .ok()
        .filter(|number: &BigDecimal| number.fractional_digit_count().unsigned_abs() <= MAX_PLACES)
}

/// Returns the number times 10 to the power of `places`, rounded half away from zero.
pub fn round(text: &str, places: i64) -> Option<i64> {
    if let (0, Ok(whole)) = (places, text.parse()) {
        return Some(whole);
    }
    parse(text)?.with_scale_round(places, RoundingMode::HalfUp).into_bigint_and_exponent().0.to_i64()
}

/// Returns the number without an exponent.
pub fn plain(text: &str) -> Option<String> {
    Some(parse(text)?.to_plain_string())
}

pub fn put_binary(text: &str, out: &mut BytesMut) -> Option<()> {
    let plain = plain(text)?;
    let unsigned = plain.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let whole_digits = whole.len().div_ceil(DECIMALS_PER_DIGIT);
    let whole_width = whole_digits * DECIMALS_PER_DIGIT;
    let fraction_width = fraction.len().next_multiple_of(DECIMALS_PER_DIGIT);
    let padded = "0".repeat(whole_width - whole.len())
        + whole
        + fraction
        + &"0".repeat(fraction_width - fraction.len());
    let digits: Vec<u16> = (padded.as_bytes().chunks(DECIMALS_PER_DIGIT))
        .map(|decimals| decimals.iter().fold(0, |digit, decimal| digit * 10 + u16::from(decimal - b'0')))
        .collect();
    // Zeros at either end are left out, so zero itself has no digits.
    let (significant, power) = match digits.iter().position(|digit| *digit != 0) {
        Some(first) => {
            let last = digits.iter().rposition(|digit| *digit != 0)?;
            (&digits[first..=last], i16::try_from(whole_digits).ok()? - 1 - i16::try_from(first).ok()?)
        }
        None => (&[][..], 0),
    };
    out.put_i16(significant.len().try_into().ok()?);
    out.put_i16(power);
    out.put_u16(if plain.starts_with('-') { NEGATIVE } else { POSITIVE });
    out.put_u16(fraction.len().try_into().ok()?);
    for digit in significant {
        out.put_u16(*digit);
    }
    Some(())
}

/// Returns the number in decimal digits. Returns `None` for NaN, infinity and damaged input.
pub fn from_binary(mut bytes: &[u8]) -> Option<String> {
    /// A number that would need more zeros than this keeps its exponent.
    const MAX_ZEROS: u64 = 40;
    /// This is far more than the engine keeps, and bounds the time that the conversion takes.
    const MAX_DIGITS: usize = 256;
    let count = usize::from(bytes.try_get_u16().ok()?);
    let power = i64::from(bytes.try_get_i16().ok()?);
    let mut decimals = String::from(match bytes.try_get_u16().ok()? {
        POSITIVE => "0",
        NEGATIVE => "-0",
        _ => return None,
    });
    let _places = bytes.try_get_u16().ok()?;
    if bytes.len() != 2 * count || count > MAX_DIGITS {
        return None;
    }
    while let Ok(digit) = bytes.try_get_u16() {
        decimals += &format!("{:04}", Some(digit).filter(|digit| *digit < 10_000)?);
    }
    let exponent = (power + 1 - count as i64) * DECIMALS_PER_DIGIT as i64;
    let number = BigDecimal::new(decimals.parse().ok()?, -exponent).normalized();
    let is_short = number.fractional_digit_count().unsigned_abs() <= MAX_ZEROS;
    Some(if is_short { number.to_plain_string() } else { number.to_scientific_notation() })
}

//! Conversions between [`Value`] and PostgreSQL's binary wire format.

use std::borrow::Cow;
use std::error::Error;

use bytes::{BufMut, BytesMut};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::database::value::{Value, ValueType};

type BoxedError = Box<dyn Error + Sync + Send>;

/// A NUMERIC is a sequence of 16-bit words: the number of digits, the power of the base that the first
/// digit stands for (its weight), the sign, the scale, and then the digits in this base.
const BASE: u128 = 10_000;
/// The sign word of a negative NUMERIC.
const NEGATIVE: u16 = 0x4000;

impl ValueType {
    pub(super) fn in_postgres(self) -> Type {
        match self {
            Self::Integer => Type::INT8,
            Self::Wide => Type::NUMERIC,
            Self::Real => Type::FLOAT8,
            Self::Text => Type::TEXT,
            Self::Blob => Type::BYTEA,
            Self::Integers => Type::INT8_ARRAY,
        }
    }
}

fn write_numeric(number: i128, out: &mut BytesMut) {
    let mut digits = Vec::new();
    let mut rest = number.unsigned_abs();
    while rest > 0 {
        digits.push((rest % BASE) as u16);
        rest /= BASE;
    }
    let count = digits.len() as u16;
    let weight = count.saturating_sub(1);
    let sign = if number < 0 { NEGATIVE } else { 0 };
    let scale = 0;
    for word in [count, weight, sign, scale].into_iter().chain(digits.into_iter().rev()) {
        out.put_u16(word);
    }
}

/// Returns `None` unless the NUMERIC is a whole number that fits in 128 bits.
fn read_numeric(bytes: &[u8]) -> Option<i128> {
    let mut words = bytes.as_chunks().0.iter().map(|word| u16::from_be_bytes(*word));
    let _count = words.next()?;
    let weight = words.next()? as i16;
    let sign = words.next()?;
    let _scale = words.next()?;
    let mut magnitude = 0_u128;
    for _ in 0..=weight {
        let digit = words.next().unwrap_or(0);
        magnitude = magnitude.checked_mul(BASE)?.checked_add(digit.into())?;
    }
    let has_fraction = words.any(|digit| digit > 0);
    if has_fraction {
        return None;
    }
    match sign {
        0 => magnitude.try_into().ok(),
        NEGATIVE => 0_i128.checked_sub_unsigned(magnitude),
        _ => None,
    }
}

/// Escapes NUL, which a device's text may hold and PostgreSQL's cannot. Escaped texts sort as before.
fn escape(text: &str) -> Cow<'_, str> {
    if text.contains(['\0', '\x01']) {
        text.replace('\x01', "\x011").replace('\0', "\x010").into()
    } else {
        text.into()
    }
}

fn unescape(text: &str) -> Cow<'_, str> {
    if text.contains('\x01') {
        text.replace("\x010", "\0").replace("\x011", "\x01").into()
    } else {
        text.into()
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Result<IsNull, BoxedError> {
        match (self, wanted) {
            (Self::Null(_), _) => return Ok(IsNull::Yes),
            (Self::Wide(number), &Type::NUMERIC) => write_numeric(*number, out),
            // A wide number that is copied from an SQLite store arrives as an integer or as text.
            (Self::Integer(number), &Type::NUMERIC) => write_numeric((*number).into(), out),
            (Self::Text(text), &Type::NUMERIC) => write_numeric(text.parse()?, out),
            (Self::Integer(number), &Type::INT8) => out.put_i64(*number),
            (Self::Integer(number), &Type::INT4) => out.put_i32((*number).try_into()?),
            (Self::Integer(number), &Type::INT2) => out.put_i16((*number).try_into()?),
            (Self::Real(number), &Type::FLOAT8) => out.put_f64(*number),
            (Self::Text(text), &Type::TEXT) => out.put_slice(escape(text).as_bytes()),
            (Self::Blob(bytes), &Type::BYTEA) => out.put_slice(bytes),
            (Self::Blob(bytes), &Type::VARBIT) => {
                out.put_i32((bytes.len() * 8).try_into()?);
                out.put_slice(bytes);
            }
            (Self::Integers(list), &Type::INT8_ARRAY) => return (&list[..]).to_sql(wanted, out),
            _ => return Err(format!("{:?} cannot be stored as {wanted}", self.value_type()).into()),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Value<'a> {
    fn from_sql(given: &Type, bytes: &'a [u8]) -> Result<Self, BoxedError> {
        Ok(match *given {
            Type::BOOL => Self::Integer(bool::from_sql(given, bytes)?.into()),
            Type::INT4 => Self::Integer(i32::from_sql(given, bytes)?.into()),
            Type::INT8 => Self::Integer(i64::from_sql(given, bytes)?),
            Type::NUMERIC => Self::Wide(read_numeric(bytes).ok_or("it is not a whole number of 128 bits")?),
            Type::FLOAT8 => Self::Real(f64::from_sql(given, bytes)?),
            Type::TEXT | Type::NAME => Self::Text(unescape(str::from_utf8(bytes)?)),
            Type::BYTEA => Self::Blob(bytes.into()),
            _ => return Err(format!("the store reads no {given}").into()),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, BoxedError> {
        Ok(Self::Null(ValueType::Integer))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_numbers_come_back() {
        for number in [0, 1, -1, 9_999, 10_000, -100_000_000, i128::MAX, i128::MIN] {
            let mut bytes = BytesMut::new();
            write_numeric(number, &mut bytes);
            assert_eq!(read_numeric(&bytes), Some(number));
        }
        // The server leaves out trailing zeros.
        assert_eq!(read_numeric(&[0, 1, 0, 2, 0, 0, 0, 0, 0, 7]), Some(700_000_000));
        assert_eq!(read_numeric(&[0, 1, 255, 255, 0, 0, 0, 1, 19, 136]), None);
    }

    #[test]
    fn any_text_comes_back() {
        for text in ["", "a\0b", "\x010", "\x011", "\0\x01\x001", "\x01\x01\x000"] {
            assert!(!escape(text).contains('\0'));
            assert_eq!(unescape(&escape(text)), text);
        }
    }
}

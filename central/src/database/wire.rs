//! Values in PostgreSQL's binary format.

use std::borrow::Cow;
use std::error::Error;

use bytes::{BufMut, BytesMut};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::value::{Kind, Value};

type Failure = Box<dyn Error + Sync + Send>;

/// NUMERIC is a count of digits, the first one's weight, a sign and a scale, then digits of this base.
const BASE: u128 = 10_000;
const NEGATIVE: u16 = 0x4000;

impl Kind {
    pub fn in_postgres(self) -> Type {
        match self {
            Self::Integer => Type::INT8,
            Self::Wide => Type::NUMERIC,
            Self::Real => Type::FLOAT8,
            Self::Text => Type::TEXT,
            Self::Blob => Type::BYTEA,
        }
    }
}

fn write_numeric(number: i128, out: &mut BytesMut) {
    let rests = std::iter::successors(Some(number.unsigned_abs()), |rest| Some(rest / BASE));
    let digits: Vec<_> = rests.take_while(|rest| *rest > 0).map(|rest| (rest % BASE) as u16).collect();
    let count = digits.len() as u16;
    let header = [count, count.saturating_sub(1), if number < 0 { NEGATIVE } else { 0 }, 0];
    header.into_iter().chain(digits.into_iter().rev()).for_each(|word| out.put_u16(word));
}

/// Nothing unless it is a whole number of 128 bits.
fn read_numeric(bytes: &[u8]) -> Option<i128> {
    let mut words = bytes.as_chunks().0.iter().map(|word| u16::from_be_bytes(*word));
    let (_, weight, sign, _) = (words.next()?, words.next()? as i16, words.next()?, words.next()?);
    let size = (0..=weight)
        .try_fold(0_u128, |size, _| size.checked_mul(BASE)?.checked_add(words.next().unwrap_or(0).into()))?;
    match sign {
        _ if words.any(|fraction| fraction > 0) => None,
        0 => size.try_into().ok(),
        NEGATIVE => 0_i128.checked_sub_unsigned(size),
        _ => None,
    }
}

/// PostgreSQL's text cannot hold NUL, and a device's may. This keeps the order of texts.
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
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        match (self, wanted) {
            (Self::Null(_), _) => return Ok(IsNull::Yes),
            (Self::Wide(number), &Type::NUMERIC) => write_numeric(*number, out),
            // These two are how a wide number comes out of SQLite.
            (Self::Integer(number), &Type::NUMERIC) => write_numeric((*number).into(), out),
            (Self::Text(text), &Type::NUMERIC) => write_numeric(text.parse()?, out),
            (Self::Integer(number), &Type::INT8) => out.put_i64(*number),
            (Self::Real(number), &Type::FLOAT8) => out.put_f64(*number),
            (Self::Text(text), &Type::TEXT) => out.put_slice(escape(text).as_bytes()),
            (Self::Blob(bytes), &Type::BYTEA) => out.put_slice(bytes),
            _ => return Err(format!("{:?} cannot be stored as {wanted}", self.kind()).into()),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Value<'a> {
    fn from_sql(given: &Type, bytes: &'a [u8]) -> Result<Self, Failure> {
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

    fn from_sql_null(_: &Type) -> Result<Self, Failure> {
        Ok(Self::Null(Kind::Integer))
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

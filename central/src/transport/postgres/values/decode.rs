//! Reads the parameters of a Bind message.

use bytes::Buf;
use pgwire::api::Type;
use tokio_postgres::types::Kind;
use weir_query::Parameter;

use super::{array, is_number, is_text, numeric, parse_boolean, time};
use crate::transport::postgres::diagnostic::{Diagnostic, Result, SqlState, refuse};

/// Returns the value of a parameter of this type. `None` is NULL.
pub fn parameter(bytes: Option<&[u8]>, kind: &Type, is_binary: bool) -> Result<Parameter> {
    let Some(bytes) = bytes else { return Ok(Parameter::Null) };
    if is_binary && !is_text(kind) {
        return from_binary(bytes, kind).ok_or_else(|| {
            let message =
                format!("its bytes are not a finite value of type {kind} that Weir reads; send it as text");
            Diagnostic::error(SqlState::INVALID_BINARY_REPRESENTATION, message)
        });
    }
    let Ok(text) = str::from_utf8(bytes) else { refuse!(CHARACTER_NOT_IN_REPERTOIRE, "it is not UTF-8") };
    from_text(text, kind).ok_or_else(|| {
        Diagnostic::error(
            SqlState::INVALID_TEXT_REPRESENTATION,
            format!("\"{text}\" is not a finite value of type {kind}"),
        )
    })
}

/// Returns about how much memory a parameter takes.
pub fn parameter_bytes(parameter: &Parameter) -> usize {
    size_of::<Parameter>()
        + match parameter {
            Parameter::Text(text)
            | Parameter::Number(text)
            | Parameter::Time(text)
            | Parameter::LocalTime(text)
            | Parameter::Date(text)
            | Parameter::Interval(text) => text.len(),
            Parameter::List(elements) => elements.iter().map(parameter_bytes).sum(),
            _ => 0,
        }
}

fn from_text(text: &str, kind: &Type) -> Option<Parameter> {
    if let Kind::Array(element_kind) = kind.kind() {
        let elements = array::parse(text)?.into_iter();
        let elements = elements
            .map(|element| element.map_or(Some(Parameter::Null), |text| from_text(&text, element_kind)));
        return elements.collect::<Option<_>>().map(Parameter::List);
    }
    Some(match *kind {
        Type::BOOL => Parameter::Boolean(parse_boolean(text)?),
        Type::TIMESTAMPTZ => Parameter::Time(text.into()),
        Type::TIMESTAMP => Parameter::LocalTime(text.into()),
        Type::DATE => Parameter::Date(text.into()),
        Type::INTERVAL => Parameter::Interval(text.into()),
        _ if is_number(kind) => {
            // The syntax of a float is that of a number, apart from the words for infinity and NaN.
            let text = text.trim();
            let is_valid =
                text.parse::<f64>().is_ok() && text.contains(|character: char| character.is_ascii_digit());
            Parameter::Number(is_valid.then(|| text.into())?)
        }
        _ => Parameter::Text(text.into()),
    })
}

fn from_binary(bytes: &[u8], kind: &Type) -> Option<Parameter> {
    // A whole float keeps its point, because the engine tells integers from other numbers by their spelling.
    let float = |text: String, is_finite: bool| is_finite.then_some(Parameter::Number(text));
    Some(match *kind {
        Type::BOOL => Parameter::Boolean(u8::from_be_bytes(bytes.try_into().ok()?) != 0),
        Type::INT2 => Parameter::Number(i16::from_be_bytes(bytes.try_into().ok()?).to_string()),
        Type::INT4 => Parameter::Number(i32::from_be_bytes(bytes.try_into().ok()?).to_string()),
        Type::INT8 => Parameter::Number(i64::from_be_bytes(bytes.try_into().ok()?).to_string()),
        Type::OID | Type::REGCLASS | Type::REGTYPE => {
            Parameter::Number(u32::from_be_bytes(bytes.try_into().ok()?).to_string())
        }
        Type::FLOAT4 => {
            let number = f32::from_be_bytes(bytes.try_into().ok()?);
            float(format!("{number:?}"), number.is_finite())?
        }
        Type::FLOAT8 => {
            let number = f64::from_be_bytes(bytes.try_into().ok()?);
            float(format!("{number:?}"), number.is_finite())?
        }
        Type::NUMERIC => Parameter::Number(numeric::from_binary(bytes)?),
        Type::TIMESTAMP => {
            Parameter::LocalTime(time::from_micros(i64::from_be_bytes(bytes.try_into().ok()?))?.to_string())
        }
        Type::TIMESTAMPTZ => {
            Parameter::Time(format!("{}Z", time::from_micros(i64::from_be_bytes(bytes.try_into().ok()?))?))
        }
        Type::DATE => {
            Parameter::Date(time::from_days(i32::from_be_bytes(bytes.try_into().ok()?))?.to_string())
        }
        Type::TIME => Parameter::Text(time::clock_text(u64::from_be_bytes(bytes.try_into().ok()?))),
        Type::INTERVAL => {
            let mut parts = Some(bytes).filter(|bytes| bytes.len() == 16)?;
            let (micros, days, months) = (parts.get_i64(), parts.get_i32(), parts.get_i32());
            Parameter::Interval(time::interval_literal(months, days, micros))
        }
        Type::UUID => {
            let digits = hex::encode(<[u8; 16]>::try_from(bytes).ok()?);
            Parameter::Text([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
        }
        _ if is_text(kind) => Parameter::Text(str::from_utf8(bytes).ok()?.into()),
        _ if matches!(kind.kind(), Kind::Array(_)) => Parameter::List(array_from_binary(bytes)?),
        _ => return None,
    })
}

/// Reads an array of at most one dimension. `postgres-types` would reserve room for any length that the client claims.
fn array_from_binary(mut bytes: &[u8]) -> Option<Vec<Parameter>> {
    let dimensions = bytes.try_get_i32().ok()?;
    let _has_nulls = bytes.try_get_i32().ok()?;
    // Arrays as elements would let a client choose the depth of the recursion.
    let kind =
        Type::from_oid(bytes.try_get_u32().ok()?).filter(|kind| !matches!(kind.kind(), Kind::Array(_)))?;
    if dimensions != 1 {
        return (dimensions == 0).then(Vec::new);
    }
    let count = bytes.try_get_u32().ok()?;
    let _first_index = bytes.try_get_i32().ok()?;
    let mut elements = Vec::new();
    for _ in 0..count {
        elements.push(match usize::try_from(bytes.try_get_i32().ok()?) {
            Ok(length) => from_binary(bytes.split_off(..length)?, &kind)?,
            Err(_) => Parameter::Null,
        });
    }
    bytes.is_empty().then_some(elements)
}

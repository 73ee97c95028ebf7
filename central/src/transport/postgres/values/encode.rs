//! Writes the cells of a result.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};
use pgwire::api::Type;
use pgwire::messages::data::DataRow;
use tokio_postgres::types::Kind;

use super::{Field, Formats, Value, array, is_text, numeric, parse_boolean, time};
use crate::transport::postgres::diagnostic::{Diagnostic, Result, SqlState};

pub fn data_row(row: &[Value], fields: &[Field], formats: &Formats) -> Result<DataRow> {
    let mut data = BytesMut::with_capacity(row.iter().map(Value::bytes).sum());
    for (index, (value, Field { kind, .. })) in row.iter().zip(fields).enumerate() {
        match source_text(value) {
            None => data.put_i32(-1),
            Some(source) => with_length(&mut data, |data| match formats.is_binary(index) {
                true => put_binary(source, kind, data),
                false => format(source, kind).map(|text| data.put_slice(text.as_bytes())),
            })
            .ok_or_else(|| out_of_range(source, kind))?,
        }
    }
    Ok(DataRow::new(data, fields.len() as i16))
}

/// Returns a value in the text format, or `None` for NULL.
pub fn text<'a>(value: &'a Value, kind: &Type) -> Result<Option<Cow<'a, str>>> {
    source_text(value)
        .map(|source| format(source, kind).ok_or_else(|| out_of_range(source, kind)))
        .transpose()
}

/// PostgreSQL's text never has a NUL, and clients in C would take one for its end.
pub fn without_nul(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}

fn source_text(value: &Value) -> Option<&str> {
    match value {
        Value::Null => None,
        Value::Boolean(truth) => Some(if *truth { "true" } else { "false" }),
        Value::Text(text) => Some(text),
    }
}

fn out_of_range(source: &str, kind: &Type) -> Diagnostic {
    let message = format!("{source} cannot be sent as {kind}; cast it to numeric or text");
    Diagnostic::error(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
}

/// Writes what `write` does, after its length.
fn with_length(out: &mut BytesMut, write: impl FnOnce(&mut BytesMut) -> Option<()>) -> Option<()> {
    out.put_i32(0);
    let start = out.len();
    write(out)?;
    let length = i32::try_from(out.len() - start).ok()?;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Some(())
}

/// Returns `None` if the type cannot hold the value.
fn format<'a>(source: &'a str, kind: &Type) -> Option<Cow<'a, str>> {
    Some(match *kind {
        Type::BOOL => if parse_boolean(source)? { "t" } else { "f" }.into(),
        Type::INT2 | Type::INT4 | Type::INT8 => numeric::round(source, 0)?.to_string().into(),
        Type::FLOAT4 | Type::FLOAT8 => float_text(source.parse().ok()?).into(),
        Type::NUMERIC => numeric::plain(source)?.into(),
        Type::TIMESTAMPTZ => time::timestamp_text(time::parse(source)?, "+00").into(),
        Type::TIMESTAMP => time::timestamp_text(time::parse(source)?, "").into(),
        Type::DATE => time::date_text(time::parse(source)?.date()).into(),
        Type::INTERVAL => time::interval_text(numeric::round(source, 6)?).into(),
        _ => without_nul(source),
    })
}

/// Returns `None` if the type cannot hold the value, or has no binary form here.
fn put_binary(source: &str, kind: &Type, out: &mut BytesMut) -> Option<()> {
    match *kind {
        Type::BOOL => out.put_u8(parse_boolean(source)?.into()),
        Type::INT2 => out.put_i16(numeric::round(source, 0)?.try_into().ok()?),
        Type::INT4 => out.put_i32(numeric::round(source, 0)?.try_into().ok()?),
        Type::INT8 => out.put_i64(numeric::round(source, 0)?),
        Type::OID | Type::XID | Type::REGCLASS | Type::REGTYPE | Type::REGPROC => {
            out.put_u32(source.parse().ok()?)
        }
        Type::FLOAT4 => out.put_f32(source.parse().ok()?),
        Type::FLOAT8 => out.put_f64(source.parse().ok()?),
        Type::NUMERIC => numeric::put_binary(source, out)?,
        Type::TIMESTAMPTZ | Type::TIMESTAMP => out.put_i64(time::to_micros(time::parse(source)?)),
        Type::DATE => out.put_i32(time::to_days(time::parse(source)?)),
        Type::INTERVAL => {
            let (days, micros) = time::split_days(numeric::round(source, 6)?);
            out.put_i64(micros);
            out.put_i32(days);
            out.put_i32(0);
        }
        // This type is exactly one byte, which is NUL for the empty text.
        Type::CHAR => out.put_u8(source.bytes().next().unwrap_or(0)),
        _ if is_text(kind) || *kind == Type::PG_NODE_TREE => out.put_slice(without_nul(source).as_bytes()),
        _ => {
            let Kind::Array(element) = kind.kind() else { return None };
            put_array(&array::parse(source)?, element, out)?;
        }
    }
    Some(())
}

fn put_array(elements: &[Option<String>], kind: &Type, out: &mut BytesMut) -> Option<()> {
    let dimensions = i32::from(!elements.is_empty());
    out.put_i32(dimensions);
    out.put_i32(elements.contains(&None).into());
    out.put_u32(kind.oid());
    if dimensions > 0 {
        let first_index = 1;
        out.put_i32(elements.len().try_into().ok()?);
        out.put_i32(first_index);
    }
    for element in elements {
        match element {
            None => out.put_i32(-1),
            Some(source) => with_length(out, |out| put_binary(source, kind, out))?,
        }
    }
    Some(())
}

/// Returns the shortest digits that give the same double, with an exponent where PostgreSQL has one.
fn float_text(number: f64) -> String {
    if number.is_infinite() {
        return if number > 0.0 { "Infinity" } else { "-Infinity" }.into();
    }
    if number == 0.0 || number.is_nan() || (1e-4..1e15).contains(&number.abs()) {
        return number.to_string();
    }
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or_default())
}

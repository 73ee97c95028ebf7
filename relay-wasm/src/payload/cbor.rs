//! Reads a CBOR payload (RFC 8949) into a [`Document`], so that it can be treated as JSON is.

use std::ops::Range;

use ciborium::Value;
use ciborium::de::Error;
use weir_cdm::decimal::Decimal;

use super::document::{Document, NodeKind};
use super::{MAX_CBOR_BYTES, MAX_DEPTH, too_deep};
use crate::Rejection;

// The CBOR tags of numbers that are written as `[exponent, mantissa]`, in base 10 and in base 2.
const DECIMAL_FRACTION: u64 = 4;
const BIGFLOAT: u64 = 5;

/// Replaces the document's contents with the payload, which must be exactly one CBOR item.
pub fn scan(mut payload: &[u8], document: &mut Document) -> Result<(), Rejection> {
    if payload.len() > MAX_CBOR_BYTES {
        return Err(Rejection(format!("the CBOR payload is longer than {MAX_CBOR_BYTES} bytes")));
    }
    let value =
        ciborium::de::from_reader_with_recursion_limit(&mut payload, MAX_DEPTH).map_err(
            |error| match error {
                Error::Io(_) => Rejection("truncated CBOR: the payload ends in the middle".into()),
                Error::RecursionLimitExceeded => too_deep(MAX_DEPTH),
                Error::Syntax(_) | Error::Semantic(..) => Rejection("invalid CBOR".into()),
            },
        )?;
    if !payload.is_empty() {
        return Err(Rejection("invalid CBOR: more bytes follow the first item".into()));
    }
    document.clear();
    add(0..0, &value, document)
}

/// Adds `value` and all that it contains. `key` is a range of the document's text, empty if there is no key.
fn add(key: Range<usize>, value: &Value, document: &mut Document) -> Result<(), Rejection> {
    let (kind, spelling) = match value {
        Value::Map(members) => {
            let index = document.push(key, NodeKind::Object, 0..0)?;
            for (key, member) in members {
                let key = match key {
                    Value::Text(text) => document.keep(text),
                    Value::Integer(number) => document.keep(i128::from(*number)),
                    _ => return Err(Rejection("a key in the CBOR is neither text nor an integer".into())),
                };
                add(key, member, document)?;
            }
            document.close(index);
            return Ok(());
        }
        Value::Array(elements) => {
            let index = document.push(key, NodeKind::Array, 0..0)?;
            elements.iter().try_for_each(|element| add(0..0, element, document))?;
            document.close(index);
            return Ok(());
        }
        Value::Tag(DECIMAL_FRACTION, parts) => number(decimal_fraction(parts), NodeKind::Refused, document),
        Value::Tag(BIGFLOAT, _) => (NodeKind::Refused, 0..0),
        Value::Tag(_, tagged) => return add(key, tagged, document),
        Value::Integer(whole) => number(Some(Decimal::new((*whole).into(), 0)), NodeKind::Refused, document),
        Value::Float(float) => number(Decimal::from_f64(*float), NodeKind::Absent, document),
        Value::Text(text) => (NodeKind::Text, document.keep(text)),
        Value::Bool(flag) => (NodeKind::Flag(*flag), document.keep(flag)),
        Value::Null => (NodeKind::Absent, 0..0),
        _ => (NodeKind::Refused, 0..0),
    };
    document.push(key, kind, spelling).map(drop)
}

/// Returns the kind and spelling of a number, or the kind `otherwise` if there is no number.
fn number(number: Option<Decimal>, otherwise: NodeKind, document: &mut Document) -> (NodeKind, Range<usize>) {
    number.map_or((otherwise, 0..0), |number| (NodeKind::Number(number), document.keep(number)))
}

/// Reads `[exponent, mantissa]`. Returns `None` if it is malformed or out of range.
fn decimal_fraction(parts: &Value) -> Option<Decimal> {
    let [exponent, mantissa] = parts.as_array()?.as_slice() else { return None };
    let exponent = i16::try_from(exponent.as_integer()?).ok().map(i32::from)?;
    let number = Decimal::new(mantissa.as_integer()?.into(), exponent);
    number.is_in_range().then_some(number)
}

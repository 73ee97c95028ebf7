//! Writes a decoded or rejected message as the JSON that `weir decode` prints, so that a user can see how a
//! payload is read. A decoded message is rows, each with a time, dimensions (which say what device it is from)
//! and fields (its named values).

use weir_cdm::time::rfc3339;

use crate::decoded::{Decoded, Row, Value};

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Returns a JSON object of names and encoded values. If a name comes twice the first counts, as in the relay.
fn object<'a>(members: impl Iterator<Item = (&'a str, String)>) -> String {
    let mut seen = std::collections::BTreeSet::new();
    let members = members.filter(|(name, _)| seen.insert(*name));
    let members: Vec<_> = members.map(|(name, value)| format!("{}:{value}", quoted(name))).collect();
    format!("{{{}}}", members.join(","))
}

/// Returns one row as JSON, with numbers and flags under `values` and texts under `states`.
fn reading(row: Row<'_>) -> String {
    let dimensions = object(row.dimensions().map(|(name, value)| (name, quoted(value))));
    let values = object(row.fields().filter_map(|(name, value)| match value {
        Value::Number(number) => Some((name, number.to_string())),
        Value::Flag(flag) => Some((name, u8::from(flag).to_string())),
        Value::Text(_) => None,
    }));
    let states = object(row.fields().filter_map(|(name, value)| match value {
        Value::Text(text) => Some((name, quoted(text))),
        _ => None,
    }));
    let time = rfc3339(row.time);
    format!(r#"{{"time":"{time}","dimensions":{dimensions},"values":{values},"states":{states}}}"#)
}

pub(super) fn readings(decoded: &Decoded) -> String {
    let rows: Vec<_> = decoded.rows().filter(|row| row.fields().len() > 0).map(reading).collect();
    format!(r#"{{"readings":[{}]}}"#, rows.join(","))
}

pub(super) fn rejection(cause: &str) -> String {
    format!(r#"{{"rejected":{}}}"#, quoted(cause))
}

//! Reads the rows that a decoder module has found in a payload, and writes them to the sink, which applies the
//! stream's policy to them as it does to those of any format.

use weir_cdm::decimal::Decimal;
use weir_cdm::decoder::{Envelope, Value};

use super::clock::RowTime;
use super::sink::Sink;
use super::text::Raw;
use crate::Rejection;

/// Each dimension's name is checked against the others, which takes quadratic time.
const MAX_DIMENSIONS: usize = 64;

/// `envelope` is what a gateway gives the relay in place of the payload.
pub fn read(envelope: &[u8], sink: &mut Sink<'_>) -> Result<(), Rejection> {
    let envelope = Envelope::open(envelope).ok_or_else(|| {
        Rejection("the policy names a decoder, and only a gateway and the `weir` command run decoders".into())
    })?;
    let output = envelope.outcome().map_err(Rejection)?;
    sink.set_id(output.id.as_deref().unwrap_or_default());
    let of_topic = sink.dimensions().len();
    for row in &output.rows {
        if row.dimensions.len() > MAX_DIMENSIONS {
            return Err(Rejection(format!("the decoder gave a row more than {MAX_DIMENSIONS} dimensions")));
        }
        for (name, value) in &row.dimensions {
            sink.dimensions().push(name, value);
        }
        sink.begin(row.time.map_or(RowTime::Missing, RowTime::At));
        for (name, value) in &row.fields {
            sink.field(name, raw(value))?;
        }
        sink.end()?;
        sink.dimensions().truncate(of_topic);
    }
    Ok(())
}

fn raw(value: &Value) -> Raw<'_> {
    match *value {
        Value::Decimal(mantissa, exponent) => {
            let number = Decimal::new(mantissa.into(), exponent.into());
            if number.is_valid() { Raw::Number(number) } else { Raw::Refused }
        }
        Value::Single(number) => Decimal::from_f32(number).map_or(Raw::Absent, Raw::Number),
        Value::Double(number) => Decimal::from_f64(number).map_or(Raw::Absent, Raw::Number),
        Value::Flag(flag) => Raw::Flag(flag),
        Value::Text(ref text) => Raw::State(text),
        Value::Absent => Raw::Absent,
        _ => Raw::Refused,
    }
}

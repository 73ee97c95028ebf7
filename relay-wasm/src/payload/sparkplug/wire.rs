//! The parts of the protobuf schema of Sparkplug B, an industrial MQTT format, that hold readings. A payload is
//! a list of metrics, each a value with a name or a numeric alias. This also interprets a value by its metric's
//! data type, since the schema alone does not say, for example, whether an integer is signed.

use weir_cdm::decimal::Decimal;

use crate::payload::text::Raw;

/// Metrics stay encoded until they are read, one at a time, which bounds memory and recursion.
#[derive(prost::Message)]
pub struct Payload {
    /// Milliseconds since the Unix epoch.
    #[prost(uint64, optional, tag = "1")]
    pub timestamp: Option<u64>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub metrics: Vec<Vec<u8>>,
}

/// One value, identified by its name, its alias or both.
#[derive(prost::Message)]
pub struct Metric {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, optional, tag = "2")]
    pub alias: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "4")]
    pub datatype: u32,
    #[prost(bool, tag = "7")]
    pub is_null: bool,
    #[prost(oneof = "MetricValue", tags = "10, 11, 12, 13, 14, 15, 16, 17, 18")]
    pub content: Option<MetricValue>,
}

/// A metric's value. What its bits or bytes mean depends on the metric's data type.
#[derive(prost::Oneof)]
pub enum MetricValue {
    /// 32 bits by the schema, but some encoders extend the sign to 64.
    #[prost(uint64, tag = "10")]
    Int(u64),
    #[prost(uint64, tag = "11")]
    Long(u64),
    #[prost(float, tag = "12")]
    Float(f32),
    #[prost(double, tag = "13")]
    Double(f64),
    #[prost(bool, tag = "14")]
    Boolean(bool),
    #[prost(string, tag = "15")]
    Text(String),
    #[prost(bytes, tag = "16")]
    Bytes(Vec<u8>),
    #[prost(bytes, tag = "17")]
    DataSet(Vec<u8>),
    #[prost(message, tag = "18")]
    Template(Template),
}

/// A structured value whose members are metrics, or the definition of such a type.
#[derive(prost::Message)]
pub struct Template {
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub metrics: Vec<Vec<u8>>,
    #[prost(bool, tag = "5")]
    pub is_definition: bool,
}

// Sparkplug's codes of data types. Codes 1 to 4 are signed integers of 1, 2, 4 and 8 bytes, and 5 to 8
// are the unsigned ones.
pub const UNKNOWN: u32 = 0;
pub const BOOLEAN: u32 = 11;
const FLOAT: u32 = 9;
const DOUBLE: u32 = 10;
const DATE_TIME: u32 = 13;
/// The codes of arrays of the types 1 to 12 follow in the same order from here.
const INT8_ARRAY: u32 = 22;
const BOOLEAN_ARRAY: u32 = 32;
const STRING_ARRAY: u32 = 33;
const DATE_TIME_ARRAY: u32 = 34;

/// Returns the width of an integer type in bytes, and whether it is signed. `None` for any other type.
fn integer_type(datatype: u32) -> Option<(usize, bool)> {
    match datatype {
        1..=4 => Some((1 << (datatype - 1), true)),
        5..=8 => Some((1 << (datatype - 5), false)),
        DATE_TIME => Some((8, false)),
        _ => None,
    }
}

/// Reads an integer of the given type. Masking to its width and then applying the sign reads both narrow
/// and sign-extended encodings.
pub fn integer(bits: u64, datatype: u32) -> Raw<'static> {
    match integer_type(datatype) {
        Some((bytes, true)) => {
            Raw::Number(((bits << (64 - 8 * bytes)).cast_signed() >> (64 - 8 * bytes)).into())
        }
        Some((bytes, false)) => Raw::Number((bits & (u64::MAX >> (64 - 8 * bytes))).into()),
        None if datatype == BOOLEAN => Raw::Flag(bits != 0),
        // With no type, a number that has its top bit set may be large or negative.
        None if (1 << 31..1 << 32).contains(&bits) || bits >= 1 << 63 => Raw::Refused,
        None => Raw::Number(bits.into()),
    }
}

/// Returns a converted float as a value. A NaN or an infinity, which has no decimal, is absent.
pub fn float(number: Option<Decimal>) -> Raw<'static> {
    number.map_or(Raw::Absent, Raw::Number)
}

/// Returns the elements of a packed little-endian array, or `None` if the type or the bytes are not an
/// array's.
pub fn array(bytes: &[u8], datatype: u32) -> Option<Box<dyn Iterator<Item = Raw<'_>> + '_>> {
    let element = match datatype {
        INT8_ARRAY..BOOLEAN_ARRAY => datatype - INT8_ARRAY + 1,
        DATE_TIME_ARRAY => DATE_TIME,
        BOOLEAN_ARRAY => {
            let (count, packed) = bytes.split_first_chunk()?;
            let bits =
                packed.iter().flat_map(|byte| (0..8).rev().map(move |bit| Raw::Flag(byte >> bit & 1 == 1)));
            return Some(Box::new(bits.take(u32::from_le_bytes(*count) as usize)));
        }
        STRING_ARRAY => {
            return Some(Box::new(str::from_utf8(bytes).ok()?.split_terminator('\0').map(Raw::Text)));
        }
        _ => return None,
    };
    let width = integer_type(element).map_or(if element == FLOAT { 4 } else { 8 }, |(bytes, _)| bytes);
    let elements = bytes.chunks_exact(width).map(move |chunk| {
        let bits = chunk.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match element {
            FLOAT => float(Decimal::from_f32(f32::from_bits(bits as u32))),
            DOUBLE => float(Decimal::from_f64(f64::from_bits(bits))),
            _ => integer(bits, element),
        }
    });
    bytes.len().is_multiple_of(width).then(|| Box::new(elements) as _)
}

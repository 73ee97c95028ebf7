//! The parts of the protobuf schema of Sparkplug B, an industrial MQTT format, that hold readings. A payload is
//! a list of metrics, each a value with a name or a numeric alias. This also interprets a value by its metric's
//! data type, since the schema alone does not say, for example, whether an integer is signed.

use prost::Message as _;
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{MILLISECOND, Time};

use crate::Rejection;
use crate::payload::clock::RowTime;
use crate::payload::text::Raw;

/// The metric that numbers a node's connections to its broker.
pub const BD_SEQ: &str = "bdSeq";
/// The metric that asks a node to send its births again.
const REBIRTH: &str = "Node Control/Rebirth";

/// Metrics stay encoded until they are read, one at a time, which bounds memory and recursion.
#[derive(prost::Message)]
pub struct Payload {
    /// Milliseconds since the Unix epoch.
    #[prost(uint64, optional, tag = "1")]
    pub timestamp: Option<u64>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub metrics: Vec<Vec<u8>>,
    #[prost(uint64, optional, tag = "3")]
    pub seq: Option<u64>,
    /// Says what `body` is.
    #[prost(bytes = "vec", tag = "4")]
    pub uuid: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    pub body: Vec<u8>,
}

impl Payload {
    /// Returns the first readable metric with this name.
    pub fn find(&self, name: &str) -> Option<Metric> {
        self.metrics
            .iter()
            .filter_map(|bytes| decode::<Metric>(bytes).ok())
            .find(|metric| metric.name == name)
    }

    pub fn bd_seq(&self) -> Option<u64> {
        match self.find(BD_SEQ)?.content? {
            MetricValue::Int(number) | MetricValue::Long(number) => Some(number),
            _ => None,
        }
    }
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
    /// An encoded [`PropertySet`].
    #[prost(bytes = "vec", tag = "9")]
    pub properties: Vec<u8>,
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

/// A metric's properties, as two lists of the same length. Each value is an encoded [`PropertyValue`].
#[derive(prost::Message)]
pub struct PropertySet {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub keys: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub values: Vec<Vec<u8>>,
}

#[derive(prost::Message)]
pub struct PropertyValue {
    #[prost(uint32, tag = "1")]
    pub datatype: u32,
    #[prost(bool, tag = "2")]
    pub is_null: bool,
    #[prost(oneof = "PropertyContent", tags = "3, 4, 5, 6, 7, 8")]
    pub content: Option<PropertyContent>,
}

/// The value of a property, unless that is a further set of properties.
#[derive(prost::Oneof)]
pub enum PropertyContent {
    #[prost(uint64, tag = "3")]
    Int(u64),
    #[prost(uint64, tag = "4")]
    Long(u64),
    #[prost(float, tag = "5")]
    Float(f32),
    #[prost(double, tag = "6")]
    Double(f64),
    #[prost(bool, tag = "7")]
    Boolean(bool),
    #[prost(bytes, tag = "8")]
    Text(Vec<u8>),
}

/// Decodes any of the messages above.
pub fn decode<M: prost::Message + Default>(bytes: &[u8]) -> Result<M, Rejection> {
    M::decode(bytes)
        .map_err(|_| Rejection("invalid Sparkplug B: the payload is cut off, or is not its protobuf".into()))
}

/// Converts milliseconds since the epoch. Encoders write 0 for a time that they do not have.
pub fn stamp(millis: Option<u64>) -> RowTime {
    match millis {
        None | Some(0) => RowTime::Missing,
        Some(millis) => Time::try_from(millis).ok().and_then(|millis| millis.checked_mul(MILLISECOND)).into(),
    }
}

/// Returns the payload of a command that asks a node to send its births again.
pub fn rebirth_request(now: Time) -> Vec<u8> {
    let timestamp = u64::try_from(now / MILLISECOND).ok();
    let content = Some(MetricValue::Boolean(true));
    let metric = Metric { name: REBIRTH.into(), timestamp, datatype: BOOLEAN, content, ..Metric::default() };
    Payload { timestamp, metrics: vec![metric.encode_to_vec()], ..Payload::default() }.encode_to_vec()
}

// Sparkplug's codes of data types. Codes 1 to 4 are signed integers of 1, 2, 4 and 8 bytes, and 5 to 8
// are the unsigned ones.
pub const UNKNOWN: u32 = 0;
pub const INT8: u32 = 1;
pub const UINT8: u32 = 5;
const BOOLEAN: u32 = 11;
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

/// Reads an integer of the given type, or returns `None` for a type that is no integer or boolean. Masking to its
/// width and then applying the sign reads both narrow and sign-extended encodings.
fn integer(bits: u64, datatype: u32) -> Option<Raw<'static>> {
    if datatype == BOOLEAN {
        return Some(Raw::Flag(bits != 0));
    }
    let (bytes, is_signed) = integer_type(datatype)?;
    let spare_bits = 64 - 8 * bytes;
    Some(Raw::Number(if is_signed {
        ((bits << spare_bits).cast_signed() >> spare_bits).into()
    } else {
        (bits << spare_bits >> spare_bits).into()
    }))
}

/// Reads an `int_value`. Without a type it returns `None` if the types disagree on the number, which they do if its
/// highest set bit is the sign of an Int8, an Int16 or an Int32: 244 may be -12, but 100 and 300 are certain.
pub fn int(bits: u64, datatype: u32) -> Option<Raw<'static>> {
    let may_be_negative = matches!(bits, 0x80..=0xff | 0x8000..=0xffff | 0x8000_0000..);
    integer(bits, datatype).or((!may_be_negative).then(|| Raw::Number(bits.into())))
}

/// Reads a `long_value`. Without a type it returns `None` if the top bit is set, as Int64 and UInt64 then disagree.
pub fn long(bits: u64, datatype: u32) -> Option<Raw<'static>> {
    integer(bits, datatype).or((bits.cast_signed() >= 0).then(|| Raw::Number(bits.into())))
}

/// Returns whether an encoder could have written `bits` for an integer of this type: in the type's own width, or
/// with its sign extended to 32 or 64 bits. This is `true` for any other type.
pub fn fits(bits: u64, datatype: u32) -> bool {
    let Some((bytes @ ..8, _)) = integer_type(datatype) else { return true };
    let sign_and_above = |number: u64| number >> (8 * bytes - 1);
    let extended = [u32::MAX.into(), u64::MAX].map(sign_and_above);
    sign_and_above(bits) <= 1 || extended.contains(&sign_and_above(bits))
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
            return Some(Box::new(str::from_utf8(bytes).ok()?.split_terminator('\0').map(Raw::State)));
        }
        _ => return None,
    };
    let width = integer_type(element).map_or(if element == FLOAT { 4 } else { 8 }, |(bytes, _)| bytes);
    let elements = bytes.chunks_exact(width).map(move |chunk| {
        let bits = chunk.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match element {
            FLOAT => float(Decimal::from_f32(f32::from_bits(bits as u32))),
            DOUBLE => float(Decimal::from_f64(f64::from_bits(bits))),
            _ => integer(bits, element).unwrap_or(Raw::Refused),
        }
    });
    bytes.len().is_multiple_of(width).then(|| Box::new(elements) as _)
}

//! Reads integers and floats at fixed offsets into a [`Document`], as an array of one object.

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{BinaryField, BinaryKind};

use super::document::{Document, NodeKind};
use crate::Rejection;

/// Adds the record to the document, and returns the index of its array. Bytes that no field covers are ignored. A
/// record that is too short is an error, since it may be cut off or be another kind of message.
pub fn scan(bytes: &[u8], fields: &[BinaryField], document: &mut Document) -> Result<usize, Rejection> {
    let array = document.push(0..0, NodeKind::Array, 0..0)?;
    let object = document.push(0..0, NodeKind::Object, 0..0)?;
    for field in fields {
        let size = field.number_type.bytes;
        let Some(own) = bytes.get(field.at as usize..).and_then(|rest| rest.get(..size)) else {
            return Err(Rejection(format!(
                "there are {} bytes, but the field \"{}\" needs {}",
                bytes.len(),
                field.name,
                u64::from(field.at) + size as u64
            )));
        };
        let key = document.keep(&field.name);
        let kind = read(own, field);
        let spelling = match kind {
            NodeKind::Number(number) => document.keep(number),
            NodeKind::Flag(flag) => document.keep(flag),
            _ => document.keep("NaN or infinite"),
        };
        document.push(key, kind, spelling)?;
    }
    document.close(object);
    document.close(array);
    Ok(array)
}

/// Reads a field from exactly its own bytes. A float becomes the shortest decimal that identifies it, which is the
/// number that the device's own code would print.
fn read(bytes: &[u8], field: &BinaryField) -> NodeKind {
    let append = |bits: u64, byte: &u8| (bits << 8) | u64::from(*byte);
    let bits = if field.number_type.is_big_endian {
        bytes.iter().fold(0, append)
    } else {
        bytes.iter().rfold(0, append)
    };
    if let Some(bit) = field.bit {
        return NodeKind::Flag(bits.unbounded_shr(bit) & 1 == 1);
    }
    let number = match field.number_type.kind {
        BinaryKind::Unsigned => Some(Decimal::from(bits)),
        BinaryKind::Signed => {
            let unused = 64 - 8 * bytes.len();
            Some(Decimal::from((bits << unused).cast_signed() >> unused))
        }
        BinaryKind::Float if bytes.len() == 4 => Decimal::from_f32(f32::from_bits(bits as u32)),
        BinaryKind::Float => Decimal::from_f64(f64::from_bits(bits)),
    };
    number.map_or(NodeKind::Absent, NodeKind::Number)
}

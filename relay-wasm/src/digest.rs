//! The digests by which ids and values are remembered in the carried state.

use crate::decoded::{Row, Value};

/// FNV-1a with a final mix. It is part of the state's format, so it cannot be a library's choice.
#[derive(Clone, Copy)]
pub(crate) struct Digest(pub u64);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(0xCBF2_9CE4_8422_2325).and(bytes)
    }

    /// Returns the digest of what this one covers, followed by `bytes`.
    pub fn and(self, bytes: &[u8]) -> Self {
        let hash =
            bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3));
        Self((hash ^ (hash >> 32) ^ bytes.len() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29))
    }

    /// Returns the digest of a sequence of texts.
    pub fn of_texts<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        texts.into_iter().fold(Self::of(&[]), |digest, text| digest.and(text.as_bytes()))
    }

    /// Returns the digest of a field's name and value.
    pub fn of_field(name: &str, value: Value<'_>) -> Self {
        let name = Self::of(name.as_bytes());
        match value {
            Value::Number(number) => {
                name.and(&number.mantissa().to_le_bytes()).and(&number.exponent().to_le_bytes())
            }
            Value::Flag(flag) => name.and(&[0xFF, flag.into()]),
            Value::Text(text) => name.and(text.as_bytes()),
        }
    }

    /// Returns a digest of the row's fields that does not depend on their order.
    pub fn of_fields(row: Row<'_>) -> Self {
        Self(row.fields().fold(0, |sum: u64, (name, value)| sum.wrapping_add(Self::of_field(name, value).0)))
    }
}

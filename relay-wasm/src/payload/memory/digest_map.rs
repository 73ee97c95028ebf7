//! A map from digests to values of a fixed size. It is stored as one string of bytes with no framing, because the
//! decoder's state is written at every cut.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

/// Values of `N` bytes, by digest.
#[derive(Default)]
pub struct DigestMap<const N: usize>(pub BTreeMap<u64, [u8; N]>);

impl<const N: usize> Serialize for DigestMap<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(self.0.len() * (8 + N));
        for (key, value) in &self.0 {
            bytes.extend(key.to_le_bytes());
            bytes.extend(value);
        }
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de, const N: usize> Deserialize<'de> for DigestMap<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = ByteBuf::deserialize(deserializer)?;
        let entries = bytes.chunks(8 + N).map(|entry| {
            let (key, value) = entry.split_first_chunk()?;
            Some((u64::from_le_bytes(*key), value.try_into().ok()?))
        });
        entries.collect::<Option<_>>().map(Self).ok_or_else(|| D::Error::custom("an entry is cut off"))
    }
}

//! The policy key `format`.

use serde::{Deserialize, Deserializer};

use super::Policy;

/// The format of a stream's payloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PayloadFormat {
    /// JSON, or a bare value.
    Json,
    /// CBOR, read like JSON.
    Cbor,
    /// RFC 8428, in JSON or CBOR.
    Senml,
    /// InfluxDB's line protocol.
    Influx,
    /// OPC UA PubSub, in JSON.
    Opcua,
    /// Sparkplug B.
    Sparkplug,
    /// Lines of values with a delimiter between them.
    Delimited,
    /// Integers and floats at fixed offsets.
    Binary,
    /// Any payload, carried whole as the measure `payload`.
    Verbatim,
}

/// The formats that [`Policy::format`] can hold. Programs may match this enum exhaustively, so it cannot grow;
/// [`PayloadFormat`] has every format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// JSON, or a bare value.
    Json,
    /// CBOR, read like JSON.
    Cbor,
    /// RFC 8428, in JSON or CBOR.
    Senml,
    /// InfluxDB's line protocol.
    Influx,
    /// OPC UA PubSub, in JSON.
    Opcua,
    /// Sparkplug B.
    Sparkplug,
}

/// Each [`Format`], with the [`PayloadFormat`] that means the same.
const EQUIVALENTS: [(Format, PayloadFormat); 6] = [
    (Format::Json, PayloadFormat::Json),
    (Format::Cbor, PayloadFormat::Cbor),
    (Format::Senml, PayloadFormat::Senml),
    (Format::Influx, PayloadFormat::Influx),
    (Format::Opcua, PayloadFormat::Opcua),
    (Format::Sparkplug, PayloadFormat::Sparkplug),
];

impl Policy {
    /// Returns the payloads' format. With `None`, Sparkplug's topics are Sparkplug and the rest are JSON or bare
    /// values.
    pub fn payload_format(&self) -> Option<PayloadFormat> {
        let equivalent = EQUIVALENTS.iter().find(|(format, _)| Some(*format) == self.format);
        equivalent.map(|(_, format)| *format).or(self.other_format)
    }

    /// Returns whether the stream carries whole payloads rather than readings.
    pub fn is_verbatim(&self) -> bool {
        self.payload_format() == Some(PayloadFormat::Verbatim)
    }
}

/// Reads the key `format` for the field [`Policy::format`], which is `None` for a format that it cannot hold.
pub(super) fn read_released<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Format>, D::Error> {
    let named = Option::<PayloadFormat>::deserialize(deserializer)?;
    Ok(EQUIVALENTS.iter().find(|(_, format)| Some(*format) == named).map(|(format, _)| *format))
}

//! Reads the two properties of a Sparkplug metric that bear on its readings: its quality and its unit.

use weir_cdm::cause::Cause;

use super::wire::{self, PropertyContent, PropertySet, PropertyValue};
use crate::Rejection;
use crate::decoded::MAX_NAME_BYTES;

const GOOD: &str = "192";
const STALE: &str = "500";

/// What a metric's properties say. A property that is missing or null is `None`.
#[derive(Default)]
pub struct Properties {
    pub quality: Option<Quality>,
    pub unit: Option<String>,
}

/// A quality code, as text.
pub struct Quality(pub String);

impl Quality {
    /// Returns why a value of this quality is left out, or `None` if it is good. Sparkplug defines only 0, 192 and
    /// 500, but products send further codes for their own kinds of failure.
    pub fn cause(&self) -> Option<Cause> {
        match self.0.as_str() {
            GOOD => None,
            STALE => Some(Cause::StaleQuality),
            word if word.eq_ignore_ascii_case("good") => None,
            word if word.eq_ignore_ascii_case("stale") => Some(Cause::StaleQuality),
            _ => Some(Cause::BadQuality),
        }
    }
}

impl Properties {
    /// Reads an encoded property set. Letter case is ignored in its keys.
    pub fn decode(bytes: &[u8]) -> Result<Self, Rejection> {
        let set: PropertySet = wire::decode(bytes)?;
        let mut properties = Self::default();
        for (key, value) in set.keys.iter().zip(&set.values) {
            if key.eq_ignore_ascii_case(b"Quality") {
                properties.quality = quality(wire::decode(value)?);
            } else if key.eq_ignore_ascii_case(b"engUnit")
                && let PropertyValue { content: Some(PropertyContent::Text(unit)), is_null: false, .. } =
                    wire::decode(value)?
            {
                // A unit in another encoding than UTF-8 is no reason to lose the readings.
                properties.unit =
                    String::from_utf8(unit).ok().filter(|unit| (1..=MAX_NAME_BYTES).contains(&unit.len()));
            }
        }
        Ok(properties)
    }
}

/// Sparkplug asks for an Int32, but any type that can hold a code is read.
fn quality(value: PropertyValue) -> Option<Quality> {
    let code = match value.content.filter(|_| !value.is_null)? {
        // An encoder with signed bytes extends the top bit of 192.
        PropertyContent::Int(bits) if matches!(value.datatype, wire::INT8 | wire::UINT8) => {
            (bits as u8).to_string()
        }
        PropertyContent::Int(bits) => (bits as i32).to_string(),
        PropertyContent::Long(bits) => bits.cast_signed().to_string(),
        PropertyContent::Float(number) => number.to_string(),
        PropertyContent::Double(number) => number.to_string(),
        PropertyContent::Boolean(is_good) => if is_good { GOOD } else { "false" }.into(),
        PropertyContent::Text(text) => format!("{:.40}", String::from_utf8_lossy(&text)),
    };
    Some(Quality(code))
}

//! The policy keys `quality_field` and `good_quality`, which keep values that a device marks as bad from becoming
//! readings.

use serde::{Deserialize, Deserializer};

use super::{Literal, PayloadFormat, Policy};

/// The value of `good_quality`: one quality or a list of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct GoodQuality(Vec<Literal>);

impl<'de> Deserialize<'de> for GoodQuality {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(values) => values,
            value => vec![value],
        };
        let literals = values.into_iter().map(Literal::deserialize).collect::<Result<_, _>>();
        literals.map(Self).map_err(|error| serde::de::Error::custom(error.message()))
    }
}

impl Policy {
    /// Returns the paths at which a row's quality may be.
    pub fn quality_fields(&self) -> &[String] {
        self.quality_field.as_ref().map_or(&[], |paths| &paths.0)
    }

    /// Returns the qualities that mean good. With `None`, those are `true`, 192 and `"good"`.
    pub fn good_qualities(&self) -> Option<&[Literal]> {
        self.good_quality.as_ref().map(|good| good.0.as_slice())
    }

    pub(super) fn check_quality(&self) -> Result<(), String> {
        if self.quality_fields().is_empty() {
            return match self.good_quality {
                Some(_) => Err("good_quality needs quality_field, the path to the quality".into()),
                None => Ok(()),
            };
        }
        if self.quality_fields().iter().any(String::is_empty) {
            return Err("quality_field has an empty path; name the key that holds the quality".into());
        }
        if self.good_qualities().is_some_and(<[Literal]>::is_empty) {
            return Err("good_quality is empty, so no value would be read; list the good qualities".into());
        }
        match self.payload_format() {
            None | Some(PayloadFormat::Json | PayloadFormat::Cbor) => Ok(()),
            Some(_) => {
                Err("quality_field applies to the formats json and cbor; remove it or the format".into())
            }
        }
    }
}

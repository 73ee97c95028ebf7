//! A policy value that may be typed as one string or as a list of strings.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;

/// A list of strings. In TOML, a list of one may be written as the string alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(transparent)]
pub struct Texts(pub Vec<String>);

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_texts(Value::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

pub(crate) fn parse_texts(value: Value) -> Result<Vec<String>, String> {
    match value {
        Value::String(text) => Ok(vec![text]),
        list => list.try_into().map_err(|_| "expected a text in quotes, or a list of them".into()),
    }
}

//! Writes and reads cells as JSON. Numbers pass as their text, so that no digit is lost in either direction.

use serde::de::Error as _;
use serde::ser::{Error as _, SerializeStruct};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Bounds, Cell};
use crate::number::Number;

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(self.to_string()).map_err(S::Error::custom)?.serialize(serializer)
    }
}

impl<T: Serialize> Serialize for Bounds<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Bounds", 3)?;
        object.serialize_field("value", &self.value)?;
        object.serialize_field("low", &self.low)?;
        object.serialize_field("high", &self.high)?;
        object.end()
    }
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_none(),
            Self::Bool(holds) => holds.serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::Number(bounds) => bounds.serialize(serializer),
            Self::Time(bounds) => bounds.serialize(serializer),
            Self::OneOf(words) => serializer.collect_map([("one_of", words)]),
        }
    }
}

/// A cell that is a JSON object, with its bounds still unparsed.
#[derive(Deserialize)]
struct RawCell<'a> {
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    #[serde(borrow)]
    low: Option<&'a RawValue>,
    #[serde(borrow)]
    high: Option<&'a RawValue>,
    one_of: Option<Vec<String>>,
}

impl RawCell<'_> {
    fn bounds<T>(&self, read: impl Fn(&str) -> serde_json::Result<T>) -> serde_json::Result<Bounds<T>> {
        let [value, low, high] =
            [self.value, self.low, self.high].map(|raw| raw.map(|raw| read(raw.get())).transpose());
        Ok(Bounds {
            value: value?.ok_or_else(|| serde_json::Error::missing_field("value"))?,
            low: low?,
            high: high?,
        })
    }
}

fn read_cell(text: &str) -> serde_json::Result<Cell> {
    Ok(match text.as_bytes().first() {
        Some(b'n') => Cell::Null,
        Some(b't' | b'f') => Cell::Bool(serde_json::from_str(text)?),
        Some(b'"') => Cell::Text(serde_json::from_str(text)?),
        _ => match serde_json::from_str(text)? {
            RawCell { one_of: Some(words), .. } => Cell::OneOf(words),
            object if object.value.is_some_and(|value| value.get().starts_with('"')) => {
                Cell::Time(object.bounds(|text| serde_json::from_str(text))?)
            }
            object => Cell::Number(object.bounds(|text| text.parse().map_err(serde::de::Error::custom))?),
        },
    })
}

impl<'de> Deserialize<'de> for Cell {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read_cell(Box::<RawValue>::deserialize(deserializer)?.get()).map_err(D::Error::custom)
    }
}

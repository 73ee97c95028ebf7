//! The JSON that a relay module's `describe` function returns for one message, as far as a host needs it.

use std::collections::BTreeMap;

use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};

use crate::time::Time;

/// How a relay module would read one message.
#[derive(Debug, Deserialize)]
pub struct Description {
    /// The message's rows. It is empty for a message that is rejected.
    #[serde(default)]
    pub readings: Vec<Row>,
}

/// The readings of one device at one time.
#[derive(Debug, Deserialize)]
pub struct Row {
    /// The row's time, not yet floored to the policy's `time_step`.
    #[serde(deserialize_with = "from_rfc3339")]
    pub time: Time,
    /// The device's dimension values, by name.
    pub dimensions: BTreeMap<String, String>,
    values: BTreeMap<String, IgnoredAny>,
    states: BTreeMap<String, IgnoredAny>,
}

impl Row {
    /// Returns the names of the measures that the row has a reading of.
    pub fn measures(&self) -> impl Iterator<Item = &str> {
        self.values.keys().chain(self.states.keys()).map(String::as_str)
    }
}

fn from_rfc3339<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    let stamp: jiff::Timestamp = String::deserialize(deserializer)?.parse().map_err(D::Error::custom)?;
    stamp.as_nanosecond().try_into().map_err(D::Error::custom)
}

//! The JSON that a relay module's `describe` function returns for one message, as far as a host needs it.

use std::collections::BTreeMap;

use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};

use crate::cause::CauseCounts;
use crate::time::Time;

/// How a relay module would read one message.
#[derive(Debug, Deserialize)]
pub struct Description {
    /// The message's rows. It is empty for a message that the decoder rejects.
    #[serde(default)]
    pub readings: Vec<Row>,
}

/// What a relay module says that it would do with one message, apart from its rows. An older module gives only
/// `rejected`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Outcome {
    /// Why the message is rejected, if it is.
    pub rejected: Option<String>,
    /// Why the message is a duplicate, if it is one.
    pub duplicate: Option<String>,
    /// The message's values that are left out and its rows that are retimed, as a gateway would count them.
    pub causes: CauseCounts,
    /// Advice for the operator.
    pub warnings: Vec<String>,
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

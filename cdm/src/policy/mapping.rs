//! The policy keys that say how payloads become readings: the types of their values, and their
//! validation.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::{ByMeasure, Policy, RESERVED_COLUMNS};
use crate::decimal::Decimal;
use crate::text_list::parse_texts;
use crate::time::{MINUTE, SECOND, Time};
use crate::units::Span;

/// The keys that hold a row's time unless the policy names another, best first. Letter case is ignored.
pub const TIME_KEYS: [&str; 3] = ["time", "timestamp", "ts"];

/// The character that separates a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum DecimalMark {
    /// As in `1.5`.
    #[serde(rename = ".", alias = "point")]
    Point,
    /// As in `1,5`.
    #[serde(rename = ",", alias = "comma")]
    Comma,
}

/// Where a reading's time comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TimeSource {
    /// The payload's time where it has a usable one.
    #[default]
    Payload,
    /// The time at which the message reached the gateway.
    Arrival,
}

/// The unit of a time that a payload writes as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum TimeUnit {
    /// Seconds since the Unix epoch.
    #[serde(rename = "s", alias = "seconds")]
    Seconds,
    /// Milliseconds since the Unix epoch.
    #[serde(rename = "ms", alias = "milliseconds")]
    Milliseconds,
    /// Microseconds since the Unix epoch.
    #[serde(rename = "us", alias = "microseconds")]
    Microseconds,
    /// Nanoseconds since the Unix epoch.
    #[serde(rename = "ns", alias = "nanoseconds")]
    Nanoseconds,
    /// Days since 1899-12-30 on the local calendar.
    #[serde(rename = "spreadsheet")]
    SpreadsheetDays,
}

/// Names, each with a path in the payload: a table, or a list of paths that are their own names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamedPaths(pub Vec<(String, String)>);

impl<'de> Deserialize<'de> for NamedPaths {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pairs = match Value::deserialize(deserializer)? {
            Value::Table(table) => ByMeasure::<String>::from_table(table)
                .map(|paths| paths.iter().map(|(name, path)| (name.into(), path.clone())).collect()),
            list => {
                parse_texts(list).map(|paths| paths.into_iter().map(|path| (path.clone(), path)).collect())
            }
        };
        pairs.map(Self).map_err(D::Error::custom)
    }
}

/// A field's value, as typed in a policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Literal {
    /// An integer or a float.
    Number(Decimal),
    /// `true` or `false`.
    Flag(bool),
    /// A string.
    Text(String),
}

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let literal = match Value::deserialize(deserializer)? {
            Value::Integer(number) => Some(Self::Number(number.into())),
            Value::Float(number) => Decimal::from_f64(number).map(Self::Number),
            Value::Boolean(flag) => Some(Self::Flag(flag)),
            Value::String(text) => Some(Self::Text(text)),
            _ => None,
        };
        literal.ok_or_else(|| D::Error::custom("expected a number, true, false or a text in quotes"))
    }
}

/// A date, meaning its start in UTC, or an RFC 3339 time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instant(pub Time);

impl<'de> Deserialize<'de> for Instant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        let stamp = text.parse::<jiff::Timestamp>().or_else(|_| format!("{text}T00:00Z").parse());
        let time = stamp.ok().and_then(|stamp| stamp.as_nanosecond().try_into().ok());
        time.map(Self)
            .ok_or_else(|| D::Error::custom("expected a date from 1678 to 2261, such as \"2000-01-01\""))
    }
}

pub(super) fn default_earliest_time() -> Instant {
    const START_OF_2000: Time = 946_684_800 * SECOND;
    Instant(START_OF_2000)
}

pub(super) fn default_max_time_ahead() -> Span {
    Span::from_nanos(10 * MINUTE)
}

impl Policy {
    /// Returns each step of the path `rows`, with its name if the step is written `{name}`.
    pub fn row_steps(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let steps = self.rows.iter().flat_map(|path| path.split('.')).filter(|step| !step.is_empty());
        steps.map(|step| (step, step.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'))))
    }

    /// Returns the dimensions that the policy names: in the topic, in `rows` and in `dimensions`.
    pub fn dimension_names(&self) -> impl Iterator<Item = &str> {
        let in_payload = self.dimensions.0.iter().map(|(name, _)| name.as_str());
        let in_rows = self.row_steps().filter_map(|(_, name)| name).filter(|name| !self.names_time(name));
        self.topic.names().chain(in_rows).chain(in_payload)
    }

    /// Returns whether a column, or a step `{name}` of `rows`, gives the time: whether `time_field` or
    /// [`TIME_KEYS`] has its name.
    pub fn names_time(&self, name: &str) -> bool {
        self.time_field.iter().flat_map(|paths| &paths.0).any(|path| path == name)
            || TIME_KEYS.iter().any(|key| key.eq_ignore_ascii_case(name))
    }

    /// Returns whether every row should have a time, because the policy itself says where it is. The paths that a
    /// preset supplies are optional.
    pub fn expects_times(&self) -> bool {
        self.time_source == TimeSource::Payload
            && !self.time_field_is_preset
            && self.time_field.as_ref().is_some_and(|paths| !paths.0.is_empty())
    }

    pub(super) fn check_mapping(&self) -> Result<(), String> {
        self.check_dimensions()?;
        self.check_format()?;
        self.check_names()?;
        if let Some((measure, _)) = self.scale.iter().find(|(_, factor)| factor.is_zero()) {
            return Err(format!("the scale of \"{measure}\" is 0, which would erase every reading"));
        }
        if self.rebirth_interval.is_some_and(|interval| interval.nanos() < SECOND) {
            return Err("rebirth_interval must be at least 1s".into());
        }
        match self.csv.delimiter {
            Some(mark) if !mark.is_ascii() || matches!(mark, '"' | '\n' | '\r') => Err(format!(
                "{mark:?} cannot be csv.delimiter; use an ASCII character such as \";\" or \"\\t\""
            )),
            _ => Ok(()),
        }
    }

    fn check_dimensions(&self) -> Result<(), String> {
        let mut seen = Vec::new();
        for name in self.dimension_names() {
            let folded = name.to_lowercase();
            if RESERVED_COLUMNS.contains(&folded.as_str()) {
                return Err(format!(
                    "every table has a column \"{name}\" already; give the dimension another name"
                ));
            }
            if name.is_empty() || seen.contains(&folded) {
                return Err(format!("each dimension needs a name of its own, unlike \"{name}\""));
            }
            seen.push(folded);
        }
        Ok(())
    }

    /// Checks the globs in `rename` and `defaults`.
    fn check_names(&self) -> Result<(), String> {
        for (old, new) in self.rename.iter() {
            if new.is_empty() {
                return Err(format!("\"{old}\" is renamed to nothing; to leave it out, list it in exclude"));
            }
            if new.contains('*') && old.matches('*').count() != 1 {
                return Err(format!("to be renamed to \"{new}\", \"{old}\" needs exactly one *"));
            }
        }
        match self.defaults.iter().find(|(name, _)| name.contains(['*', '?'])) {
            Some((glob, _)) => Err(format!("a default needs a whole name, not the glob \"{glob}\"")),
            None => Ok(()),
        }
    }
}

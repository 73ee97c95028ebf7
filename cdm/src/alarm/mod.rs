//! Alarms: what a policy has a gateway watch, and the message that the gateway sends when that changes.
//!
//! An alarm is sent at once, without waiting for the period's frame. A [`Definition`] describes any alarm, and an
//! [`AlarmRule`] only one with limits on a measure.

mod condition;
mod definition;
mod message;
mod parser;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

pub use condition::{Condition, Scalar};
pub use definition::Definition;
pub(crate) use definition::read_limit_rules;
pub use message::{AlarmMessage, Details, ScheduledAlarm};

use crate::decimal::Decimal;
use crate::text_list::Texts;
use crate::time::{MINUTE, Time};
use crate::units::Span;

/// The limits of an `[[alarm]]` on a measure. It is raised while a reading is past any of its limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlarmRule {
    /// The alarm's name. Central publishes the alarm on `results/<name>`.
    pub name: String,
    /// The measure to watch, as a name or a glob.
    pub measure: String,
    /// Raises the alarm for a reading greater than this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub above: Option<Decimal>,
    /// Raises the alarm for a reading greater than or equal to this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_least: Option<Decimal>,
    /// Raises the alarm for a reading less than this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub below: Option<Decimal>,
    /// Raises the alarm for a reading less than or equal to this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_most: Option<Decimal>,
    /// How far back from the limit a reading must be to clear the alarm. `None` means the measure's
    /// tolerance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hysteresis: Option<Decimal>,
    /// The least time for which the alarm stays raised. `None` means a minute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Span>,
    /// The values that a device's dimensions must have for it to be watched. If empty, all devices are.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub only: BTreeMap<String, Texts>,
}

/// How a reading is compared with a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    /// `reading > limit`.
    Above,
    /// `reading >= limit`.
    AtLeast,
    /// `reading < limit`.
    Below,
    /// `reading <= limit`.
    AtMost,
}

/// One condition that raises an alarm: a comparison, and the value that readings are compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit(pub Comparison, pub Decimal);

/// The message that a series has passed a limit, or is back within it. It counts toward no total.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alarm {
    /// The name of the rule.
    #[serde(rename = "n")]
    pub name: String,
    /// The series' measure.
    #[serde(rename = "m")]
    pub measure: String,
    /// The series' device, as the names and values of its dimensions.
    #[serde(rename = "d")]
    pub dimensions: Vec<(String, String)>,
    /// The limit that was crossed.
    #[serde(rename = "l")]
    pub limit: Limit,
    /// Whether the alarm is raised rather than cleared.
    #[serde(rename = "r")]
    pub raised: bool,
    /// The time of the reading that crossed the limit.
    #[serde(rename = "t")]
    pub time: Time,
    /// The value of that reading.
    #[serde(rename = "v")]
    pub value: Decimal,
    /// Readings since the stream's last alarm that would have raised one, but for the rate limit.
    #[serde(rename = "s")]
    pub suppressed: u64,
}

impl Limit {
    /// Returns whether a reading of `value` raises the alarm.
    pub fn is_passed_by(self, value: Decimal) -> bool {
        match self.0 {
            Comparison::Above => value > self.1,
            Comparison::AtLeast => value >= self.1,
            Comparison::Below => value < self.1,
            Comparison::AtMost => value <= self.1,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operator = match self.0 {
            Comparison::Above => ">",
            Comparison::AtLeast => ">=",
            Comparison::Below => "<",
            Comparison::AtMost => "<=",
        };
        write!(out, "{operator} {}", self.1)
    }
}

impl AlarmRule {
    /// Returns a rule with one limit, for every device.
    pub fn on(name: &str, measure: &str, Limit(comparison, value): Limit) -> Self {
        let mut rule = Self { name: name.into(), measure: measure.into(), ..Self::default() };
        match comparison {
            Comparison::Above => rule.above = Some(value),
            Comparison::AtLeast => rule.at_least = Some(value),
            Comparison::Below => rule.below = Some(value),
            Comparison::AtMost => rule.at_most = Some(value),
        }
        rule
    }

    /// Returns the limits that are set.
    pub fn limits(&self) -> impl Iterator<Item = Limit> + use<> {
        use Comparison::{Above, AtLeast, AtMost, Below};
        [(Above, self.above), (AtLeast, self.at_least), (Below, self.below), (AtMost, self.at_most)]
            .into_iter()
            .filter_map(|(comparison, value)| Some(Limit(comparison, value?)))
    }

    /// Returns the least time for which the alarm stays raised, in nanoseconds.
    pub fn hold(&self) -> i64 {
        self.hold.map_or(MINUTE, Span::nanos)
    }

    /// Returns whether the rule's name or glob matches `measure`.
    pub fn watches_measure(&self, measure: &str) -> bool {
        self.measure == measure || WildMatch::new(&self.measure).matches(measure)
    }

    /// Returns whether a device's dimensions satisfy [`AlarmRule::only`].
    pub fn watches_device(&self, dimensions: &[(String, String)]) -> bool {
        has_dimensions(dimensions, &self.only)
    }
}

fn has_dimensions(dimensions: &[(String, String)], wanted: &BTreeMap<String, Texts>) -> bool {
    wanted.iter().all(|(wanted, values)| {
        dimensions.iter().any(|(name, value)| name == wanted && values.0.contains(value))
    })
}

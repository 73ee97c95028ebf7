//! Limits whose crossing is told at once, and the message that tells it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::decimal::Decimal;
use crate::policy::Texts;
use crate::time::{MINUTE, Time};
use crate::topic::check_name;
use crate::units::Span;

/// An `[[alarm]]` of a policy. It is raised while a reading is past any of its limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlarmRule {
    /// Central publishes it on `results/<name>`.
    pub name: String,
    /// A name or a glob.
    pub measure: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub above: Option<Decimal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_least: Option<Decimal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub below: Option<Decimal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_most: Option<Decimal>,
    /// How far back from the limit a reading has to be to clear it. The measure's tolerance unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hysteresis: Option<Decimal>,
    /// It stays raised this long at least.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Span>,
    /// The devices that it watches, by dimension.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub only: BTreeMap<String, Texts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Above,
    AtLeast,
    Below,
    AtMost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit(pub Comparison, pub Decimal);

/// A series has passed a limit, or is back. It counts toward no total.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alarm {
    #[serde(rename = "n")]
    pub name: String,
    #[serde(rename = "m")]
    pub measure: String,
    #[serde(rename = "d")]
    pub dimensions: Vec<(String, String)>,
    #[serde(rename = "l")]
    pub limit: Limit,
    #[serde(rename = "r")]
    pub raised: bool,
    /// Those of the reading.
    #[serde(rename = "t")]
    pub time: Time,
    #[serde(rename = "v")]
    pub value: Decimal,
    /// Readings since the stream's last alarm that would have raised one, but for the rate limit.
    #[serde(rename = "s")]
    pub suppressed: u64,
}

impl Limit {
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
        write!(out, "{} {}", [">", ">=", "<", "<="][self.0 as usize], self.1)
    }
}

impl AlarmRule {
    pub fn on(name: &str, measure: &str, Limit(comparison, value): Limit) -> Self {
        let mut rule = Self { name: name.into(), measure: measure.into(), ..Self::default() };
        *[&mut rule.above, &mut rule.at_least, &mut rule.below, &mut rule.at_most][comparison as usize] =
            Some(value);
        rule
    }

    pub fn limits(&self) -> impl Iterator<Item = Limit> + use<> {
        use Comparison::{Above, AtLeast, AtMost, Below};
        [(Above, self.above), (AtLeast, self.at_least), (Below, self.below), (AtMost, self.at_most)]
            .into_iter()
            .filter_map(|(comparison, value)| Some(Limit(comparison, value?)))
    }

    pub fn hold(&self) -> i64 {
        self.hold.map_or(MINUTE, Span::nanos)
    }

    pub fn watches_measure(&self, measure: &str) -> bool {
        self.measure == measure || WildMatch::new(&self.measure).matches(measure)
    }

    pub fn watches_device(&self, dimensions: &[(String, String)]) -> bool {
        self.only.iter().all(|(wanted, values)| {
            dimensions.iter().any(|(name, value)| name == wanted && values.0.contains(value))
        })
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let name = &self.name;
        check_name("an alarm's name", name)?;
        if self.limits().next().is_none() {
            return Err(format!("the alarm {name} needs a limit: above, at_least, below or at_most"));
        }
        if self.hysteresis.is_some_and(|hysteresis| hysteresis < Decimal::ZERO) {
            return Err(format!("the hysteresis of the alarm {name} cannot be negative"));
        }
        Ok(())
    }
}

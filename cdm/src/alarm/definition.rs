//! The definition of an alarm that a gateway watches, wherever it comes from.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::{Alarm, AlarmRule, Comparison, Condition, Limit};
use crate::decimal::Decimal;
use crate::serde_util::is_default;
use crate::text_list::Texts;
use crate::time::{DAY, MINUTE};
use crate::topic::check_name;
use crate::units::Span;

/// An `[[alarm]]` of a policy, with all of its keys. It has either `when`, or `measure` and limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Definition {
    /// The alarm's name. Central publishes the alarm on `results/<name>`.
    pub name: String,
    /// The condition, which is judged for each device.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: Option<Condition>,
    #[serde(default, skip_serializing_if = "is_default")]
    measure: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    above: Option<Decimal>,
    #[serde(default, skip_serializing_if = "is_default")]
    at_least: Option<Decimal>,
    #[serde(default, skip_serializing_if = "is_default")]
    below: Option<Decimal>,
    #[serde(default, skip_serializing_if = "is_default")]
    at_most: Option<Decimal>,
    /// How long the condition must hold before the alarm is raised.
    #[serde(default, rename = "for", skip_serializing_if = "is_default")]
    pub duration: Option<Span>,
    /// As in [`AlarmRule`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub hysteresis: Option<Decimal>,
    /// As in [`AlarmRule`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: Option<Span>,
    /// As in [`AlarmRule`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub only: BTreeMap<String, Texts>,
    /// The names of central's webhooks that receive the alarm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub webhooks: Vec<String>,
    /// A reading that is older than this when it arrives is late. `None` means [`Definition::DEFAULT_LATE_AFTER`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub late_after: Option<Span>,
    /// Whether the webhooks also receive alarms of late readings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub send_late: bool,
}

impl Definition {
    /// The default of `late_after`.
    pub const DEFAULT_LATE_AFTER: Span = Span::from_nanos(15 * MINUTE);
    /// The most webhooks of one alarm.
    pub const MAX_WEBHOOKS: usize = 32;
    const MAX_DURATION: Span = Span::from_nanos(31 * DAY);

    /// Returns the definition of an alarm on a condition, with the other keys at their defaults.
    pub fn new(name: &str, when: Condition) -> Self {
        Self { name: name.into(), when: Some(when), ..Self::default() }
    }

    /// Returns the measure and its limits, unless the alarm has a condition instead.
    pub fn limit_rule(&self) -> Option<AlarmRule> {
        let Self { above, at_least, below, at_most, hysteresis, hold, .. } = *self;
        let (name, measure, only) = (self.name.clone(), self.measure.clone()?, self.only.clone());
        Some(AlarmRule { name, measure, above, at_least, below, at_most, hysteresis, hold, only })
    }

    /// Returns what the alarm's messages have as their measure and limit, if it has a condition. Unless that is one
    /// limit, the measure is the condition's text, and the value is 1 while it holds and otherwise 0.
    pub fn subject(&self) -> Option<(&str, Limit)> {
        let when = self.when.as_ref()?;
        Some(when.as_limit().unwrap_or((when.text(), Limit(Comparison::Above, Decimal::ZERO))))
    }

    /// Returns whether this definition raises and clears such an alarm.
    pub fn covers(&self, alarm: &Alarm) -> bool {
        let has_subject = match self.limit_rule() {
            Some(rule) => {
                rule.watches_measure(&alarm.measure) && rule.limits().any(|limit| limit == alarm.limit)
            }
            None => self.subject() == Some((&alarm.measure, alarm.limit)),
        };
        has_subject && self.name == alarm.name && self.watches_device(&alarm.dimensions)
    }

    /// Returns whether a device's dimensions satisfy `only`.
    pub fn watches_device(&self, dimensions: &[(String, String)]) -> bool {
        super::has_dimensions(dimensions, &self.only)
    }

    /// Returns the least time for which the alarm stays raised, in nanoseconds.
    pub fn hold_nanos(&self) -> i64 {
        self.hold.map_or(MINUTE, Span::nanos)
    }

    /// Returns an error that names the first mistake, if there is one.
    pub fn check(&self) -> Result<(), String> {
        let name = &self.name;
        check_name("an alarm's name", name)?;
        let has_limit = [self.above, self.at_least, self.below, self.at_most].iter().any(Option::is_some);
        match (&self.when, &self.measure, has_limit) {
            (Some(_), None, false) | (None, Some(_), true) => {}
            (Some(_), ..) => {
                return Err(format!("the alarm {name} has when, so it takes no measure or limit"));
            }
            (None, Some(_), false) => {
                return Err(format!("the alarm {name} needs a limit: above, at_least, below or at_most"));
            }
            (None, None, _) => return Err(format!("the alarm {name} needs when, or a measure and a limit")),
        }
        if self.hysteresis.is_some_and(|hysteresis| hysteresis < Decimal::ZERO) {
            return Err(format!("the hysteresis of the alarm {name} cannot be negative"));
        }
        if self.duration > Some(Self::MAX_DURATION) {
            return Err(format!("the alarm {name} can wait for {} at most", Self::MAX_DURATION));
        }
        if self.webhooks.len() > Self::MAX_WEBHOOKS {
            return Err(format!("the alarm {name} may have {} webhooks", Self::MAX_WEBHOOKS));
        }
        self.webhooks.iter().try_for_each(|webhook| check_name("a webhook's name", webhook))
    }
}

impl From<AlarmRule> for Definition {
    fn from(rule: AlarmRule) -> Self {
        let AlarmRule { name, measure, above, at_least, below, at_most, hysteresis, hold, only } = rule;
        Self {
            name,
            measure: Some(measure),
            above,
            at_least,
            below,
            at_most,
            hysteresis,
            hold,
            only,
            ..Self::default()
        }
    }
}

/// Reads a policy's alarms, and keeps those that an [`AlarmRule`] can describe.
pub(crate) fn read_limit_rules<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<AlarmRule>, D::Error> {
    Ok(Vec::<Definition>::deserialize(source)?.iter().filter_map(Definition::limit_rule).collect())
}

//! Steering: overrides that central's controller or a budget lays over a stream's policy.
//!
//! The user's own text is kept as it is, and the policy that runs is derived from the two.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::{Detail, Policy, Tolerance};
use crate::alarm::{AlarmRule, Definition};
use crate::decimal::Decimal;
use crate::serde_util::is_default;
use crate::settings::{self, SettingsError};
use crate::units::Span;

/// The overrides for one stream. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steering {
    /// A factor on every tolerance, which multiplies the policy's own `coarseness`.
    #[serde(rename = "c", skip_serializing_if = "is_default")]
    pub coarseness: Option<Decimal>,
    /// Whether to send totals and no items.
    #[serde(rename = "o", skip_serializing_if = "is_default")]
    pub totals_only: bool,
    /// Replaces the policy's period.
    #[serde(rename = "p", skip_serializing_if = "is_default")]
    pub period: Option<Span>,
    /// Tolerance ceilings by measure, which replace the policy's own for those measures.
    #[serde(rename = "l", skip_serializing_if = "is_default")]
    pub ceilings: BTreeMap<String, Tolerance>,
    /// Thresholds by measure, which are added to the policy's own.
    #[serde(rename = "t", skip_serializing_if = "is_default")]
    pub thresholds: BTreeMap<String, Vec<Decimal>>,
    /// Alarms that are added to the policy's own.
    #[serde(rename = "a", skip_serializing_if = "is_default")]
    pub alarms: Vec<AlarmRule>,
}

impl Steering {
    /// Returns the TOML of the policy `text` with the overrides applied. A verbatim stream takes only the
    /// period, because its payloads cannot be made coarser and it has no numbers.
    pub fn apply(&self, text: &str) -> Result<String, SettingsError> {
        if *self == Self::default() {
            return Ok(text.into());
        }
        let own = Policy::from_toml(text)?;
        let only_period = Self { period: self.period, ..Self::default() };
        if own.is_verbatim() && *self != only_period {
            return only_period.apply(text);
        }
        let mut table = settings::parse::<Table>(text)?;
        let mut set = |key: &str, value: Result<Value, toml::ser::Error>| {
            table.insert(key.into(), value.expect("settings are texts, tables and lists"));
        };
        if let Some(factor) = self.coarseness {
            set("coarseness", Value::try_from(factor.times(own.coarseness.unwrap_or(Decimal::ONE))));
        }
        if self.totals_only {
            set("detail", Value::try_from(Detail::Totals));
        } else if own.detail == Detail::Raw && self.coarseness > Some(Decimal::ONE) {
            set("detail", Value::try_from(Detail::Bounded));
        }
        if let Some(period) = self.period {
            set("period", Value::try_from(period));
            set("grace", Value::try_from(own.grace_under(period)));
            if let Some(heartbeat) = own.heartbeat {
                set("heartbeat", Value::try_from(heartbeat.max(period)));
            }
        }
        if !self.ceilings.is_empty() {
            let mut ceilings: BTreeMap<_, _> = own.tolerance_ceiling.iter().collect();
            ceilings.extend(self.ceilings.iter().map(|(measure, ceiling)| (measure.as_str(), ceiling)));
            set("tolerance_ceiling", Value::try_from(ceilings));
        }
        if !self.thresholds.is_empty() {
            let mut all: BTreeMap<_, _> =
                own.thresholds.iter().map(|(name, values)| (name, values.clone())).collect();
            for (measure, added) in &self.thresholds {
                let mut values = [own.thresholds.get(measure).map_or(&[][..], Vec::as_slice), added].concat();
                values.sort_unstable();
                values.dedup();
                all.insert(measure, values);
            }
            set("thresholds", Value::try_from(all));
        }
        if !self.alarms.is_empty() {
            let added = self.alarms.iter().cloned().map(Definition::from);
            set(
                "alarm",
                Value::try_from(Vec::from_iter(own.alarm_definitions().iter().cloned().chain(added))),
            );
        }
        Ok(table.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alarm::{Comparison, Limit};

    #[test]
    fn steering_may_lengthen_the_period_of_a_verbatim_stream_and_never_coarsens_it() {
        let period = "1h".parse().unwrap();
        for totals_only in [false, true] {
            let coarseness = Some(Decimal::new(8, 0));
            let steering = Steering { coarseness, totals_only, period: Some(period), ..Steering::default() };
            let text = steering.apply("name = 's'\ntopic = 's'\nformat = 'verbatim'").unwrap();
            let policy = Policy::from_toml(&text).unwrap();
            assert_eq!((policy.detail, policy.coarseness, policy.period), (Detail::Raw, None, period));
        }
    }

    #[test]
    fn steering_keeps_what_it_does_not_name() {
        let text = "name = 's'\ntopic = 's'\nperiod = '1h'\ngrace = '5m'\ncoarseness = 2\n\
                    thresholds.'a*' = [1]\ntolerance_ceiling.E.Power = 9\ntolerance.ab = 1";
        let number = |text: &str| text.parse::<Decimal>().unwrap();
        let steering = Steering {
            coarseness: Some(number("1.5")),
            period: Some("1m".parse().unwrap()),
            ceilings: [("E.Power".into(), "0.1".parse().unwrap())].into(),
            thresholds: [("ab".into(), vec![number("0.5")])].into(),
            alarms: vec![AlarmRule::on("high", "ab", Limit(Comparison::AtLeast, number("7")))],
            totals_only: false,
        };
        let policy = Policy::from_toml(&steering.apply(text).unwrap()).unwrap();
        assert_eq!((policy.coarseness, policy.grace().to_string()), (Some(number("3")), "10s".into()));
        assert_eq!(policy.tolerance_ceiling.get("E.Power").unwrap().to_string(), "0.1");
        assert_eq!(policy.thresholds_of("ab"), ["0.5", "1", "7"].map(number));
        assert_eq!(policy.thresholds_of("ac"), [number("1")]);
        assert_eq!(Steering::default().apply(text).unwrap(), text);
    }
}

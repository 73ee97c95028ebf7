//! An alarm as it travels from a relay module to central.

use serde::{Deserialize, Serialize};

use super::{Alarm, Scalar};
use crate::serde_util::is_default;
use crate::time::Time;

/// An [`Alarm`] with one more key, which the first release ignores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AlarmMessage {
    /// What every release understands.
    #[serde(flatten)]
    pub alarm: Alarm,
    /// `None` if a module or a gateway of the first release has had a part in the alarm.
    #[serde(rename = "x", default, skip_serializing_if = "is_default")]
    pub details: Option<Details>,
}

/// What later releases say of an alarm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Details {
    /// Whether the reading was old when it reached the gateway, as in a backfill.
    #[serde(rename = "l", skip_serializing_if = "is_default")]
    pub is_late: bool,
    /// The values that a condition has read. If there are any, the alarm's measure is the condition's text.
    #[serde(rename = "v", skip_serializing_if = "is_default")]
    pub values: Vec<(String, Scalar)>,
    /// The webhooks that the policy names.
    #[serde(rename = "w", skip_serializing_if = "is_default")]
    pub webhooks: Vec<String>,
    /// Whether those receive late alarms too.
    #[serde(rename = "s", skip_serializing_if = "is_default")]
    pub send_late: bool,
}

/// A raising that waits for its condition to last, or a clearing that waits for the hold time. A module has no clock, so
/// its host sends the message if no further reading comes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduledAlarm {
    /// When to send it, by the gateway's clock.
    pub due: Time,
    /// The same message that the module sends if a reading confirms the alarm, so that central stores it once.
    pub message: AlarmMessage,
}

impl From<Alarm> for AlarmMessage {
    fn from(alarm: Alarm) -> Self {
        Self { alarm, details: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alarm::{Comparison, Limit};
    use crate::control::{decode, encode};
    use crate::decimal::Decimal;

    #[test]
    fn each_release_reads_the_alarms_of_the_other() {
        let alarm = Alarm {
            name: "high".into(),
            measure: "flow".into(),
            dimensions: vec![("device".into(), "p1".into())],
            limit: Limit(Comparison::Above, "1.50".parse().unwrap()),
            raised: true,
            time: -5,
            value: "123456789.123456789123456789".parse().unwrap(),
            suppressed: u64::MAX,
        };
        let values = vec![("a".into(), Scalar::Text("1".into())), ("b".into(), Scalar::Number(Decimal::ONE))];
        let message =
            AlarmMessage { alarm: alarm.clone(), details: Some(Details { values, ..Details::default() }) };
        assert_eq!(decode::<AlarmMessage>(&encode(&message)).unwrap(), message);
        assert_eq!(decode::<Alarm>(&encode(&message)).unwrap(), alarm);
        assert_eq!(decode::<AlarmMessage>(&encode(&alarm)).unwrap(), alarm.into());
    }
}

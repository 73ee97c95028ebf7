//! What the relay remembers of alarms, in its carried state, so that a restart neither raises them again nor forgets to
//! clear them. An alarm on a limit is kept with its series, and one on a condition with its device.

use serde::{Deserialize, Serialize};
use weir_cdm::alarm::{Definition, Limit, Scalar, ScheduledAlarm};
use weir_cdm::time::Time;

/// An alarm whose limit is passed or whose condition holds. It is raised, unless it is still `scheduled`.
#[derive(Serialize, Deserialize)]
pub(super) struct TrackedAlarm {
    /// The name in the alarm's definition.
    pub name: String,
    pub limit: Limit,
    /// The time of the latest reading for which it held.
    pub latest: Time,
    /// When the alarm was raised, by the arrival of messages.
    pub arrival: Time,
    /// The text of its condition, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// Late readings are tracked apart from the others, so that a backfill never hides what happens now.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_late: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled: Option<Box<ScheduledAlarm>>,
    /// The clearing of an alarm whose condition has ended within its hold time. It is due at the end of that time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clearing: Option<Box<ScheduledAlarm>>,
}

/// A device's latest value of a measure that a condition reads.
#[derive(Serialize, Deserialize)]
pub(super) struct LatestValue {
    pub measure: String,
    pub time: Time,
    pub value: Scalar,
}

/// Forgets the alarms that none of these definitions has for this device.
pub(super) fn keep_current<'a>(
    tracked: &mut Vec<TrackedAlarm>,
    definitions: impl Iterator<Item = &'a Definition> + Clone,
    dimensions: &[(String, String)],
) {
    tracked.retain(|tracked| {
        definitions.clone().any(|definition| {
            let has_subject = match &definition.when {
                Some(when) => tracked.condition.as_deref() == Some(when.text()),
                None => {
                    let mut limits = definition.limit_rule().into_iter().flat_map(|rule| rule.limits());
                    tracked.condition.is_none() && limits.any(|limit| limit == tracked.limit)
                }
            };
            has_subject && definition.name == tracked.name && definition.watches_device(dimensions)
        })
    });
}

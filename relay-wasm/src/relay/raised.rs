//! The alarms that are currently raised on a series, which is one measure of one device. The relay saves them
//! with its state, so that a restart neither raises them again nor forgets to clear them.

use serde::{Deserialize, Serialize};
use weir_cdm::alarm::{AlarmRule, Limit};
use weir_cdm::time::Time;

/// A limit that a series is past, as the server was last told.
#[derive(Serialize, Deserialize)]
pub(super) struct RaisedAlarm {
    /// The name of the alarm's rule.
    pub name: String,
    pub limit: Limit,
    /// The time of the latest reading that was past the limit.
    pub latest: Time,
    /// When the reading that raised the alarm arrived.
    pub arrival: Time,
}

/// Forgets the limits that the policy no longer has for this device.
pub(super) fn keep_current(
    raised: &mut Vec<RaisedAlarm>,
    rules: &[AlarmRule],
    dimensions: &[(String, String)],
) {
    raised.retain(|raised| {
        rules.iter().any(|rule| {
            rule.name == raised.name
                && rule.watches_device(dimensions)
                && rule.limits().any(|limit| limit == raised.limit)
        })
    });
}

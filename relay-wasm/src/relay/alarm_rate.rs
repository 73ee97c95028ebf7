//! Limits how many alarms a stream raises in an hour.

use serde::{Deserialize, Serialize};
use weir_cdm::policy::Policy;
use weir_cdm::time::{HOUR, Time};

/// A token bucket, kept as a single time.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct AlarmRateLimiter {
    /// Each alarm raised advances this by its share of an hour, to at most an hour ahead.
    busy_until: Time,
    /// How many alarms were refused since the last one that was sent, which the next one reports.
    suppressed: u64,
    /// Late readings have a bucket of their own, so that a backfill cannot use up that of the present.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    late: Option<Box<Self>>,
}

impl AlarmRateLimiter {
    /// Returns whether an alarm may be raised, and counts it as raised or as suppressed.
    pub fn admit(&mut self, policy: &Policy, arrival: Time, is_late: bool) -> bool {
        let bucket = self.bucket(is_late);
        let horizon = arrival.saturating_add(HOUR);
        let share = HOUR / i64::from(policy.max_alarms_per_hour);
        let next = bucket.busy_until.clamp(arrival, horizon).saturating_add(share);
        let is_admitted = next <= horizon;
        if is_admitted {
            bucket.busy_until = next;
        } else {
            bucket.busy_until = bucket.busy_until.min(horizon);
            bucket.suppressed = bucket.suppressed.saturating_add(1);
        }
        is_admitted
    }

    /// Returns how many alarms were suppressed since the last call.
    pub fn take_suppressed(&mut self, is_late: bool) -> u64 {
        std::mem::take(&mut self.bucket(is_late).suppressed)
    }

    fn bucket(&mut self, is_late: bool) -> &mut Self {
        if is_late { self.late.get_or_insert_default() } else { self }
    }
}

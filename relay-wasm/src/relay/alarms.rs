//! Checks each reading against the limits of the policy's alarms, and raises and clears those alarms.
//!
//! An alarm belongs to a series, which is one measure of one device. It is raised at once, and cleared only
//! after a hold time and with hysteresis, so a series that flaps stays raised and the server errs toward
//! alarm. The hold time and the rate limit go by the messages' arrival times, so processing the same messages
//! again raises the same alarms.

use serde::{Deserialize, Serialize};
use weir_cdm::alarm::{Alarm, AlarmRule};
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{Policy, Tolerance};
use weir_cdm::time::{HOUR, Time};

use super::raised::RaisedAlarm;
use super::registry::Registry;

/// Limits how many alarms the stream raises in an hour. It is a token bucket, kept as a single time.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct AlarmRateLimiter {
    /// Each alarm raised advances this by its share of an hour, to at most an hour ahead.
    busy_until: Time,
    /// How many alarms were refused since the last one that was sent, which the next one reports.
    suppressed: u64,
}

impl AlarmRateLimiter {
    /// Returns whether an alarm may be raised, and counts it as raised or as suppressed.
    fn admit(&mut self, policy: &Policy, arrival: Time) -> bool {
        let horizon = arrival.saturating_add(HOUR);
        let next = self
            .busy_until
            .clamp(arrival, horizon)
            .saturating_add(HOUR / i64::from(policy.max_alarms_per_hour));
        let admitted = next <= horizon;
        if admitted {
            self.busy_until = next;
        } else {
            self.busy_until = self.busy_until.min(horizon);
            self.suppressed = self.suppressed.saturating_add(1);
        }
        admitted
    }
}

/// Checks the readings of one message, and collects the alarms that they raise or clear.
pub(super) struct AlarmChecker<'a> {
    pub alarm_limiter: &'a mut AlarmRateLimiter,
    pub arrival: Time,
    pub alarms: Vec<Alarm>,
}

impl AlarmChecker<'_> {
    /// Checks one reading of `series` against every limit that applies to it.
    pub fn observe(
        &mut self,
        policy: &Policy,
        registry: &mut Registry,
        series: u32,
        time: Time,
        value: Decimal,
    ) {
        let series = &mut registry.series[series as usize];
        let measure = &registry.measures[series.measure as usize];
        let device = &registry.devices[series.device as usize];
        let rules = measure.settings.alarms.iter().filter(|rule| rule.watches_device(&device.dimensions));
        for (rule, limit) in rules.flat_map(|rule| rule.limits().map(move |limit| (rule, limit))) {
            let known =
                series.raised.iter().position(|raised| (&raised.name, raised.limit) == (&rule.name, limit));
            let raised = limit.is_passed_by(value);
            // The arms that raise or clear the alarm go on to report that.
            match known {
                Some(index) if raised => {
                    series.raised[index].latest = series.raised[index].latest.max(time);
                    continue;
                }
                Some(index)
                    if self.clears(rule, &series.raised[index], measure.settings.configured, time, value) =>
                {
                    series.raised.remove(index);
                }
                None if raised && self.alarm_limiter.admit(policy, self.arrival) => {
                    series.raised.push(RaisedAlarm {
                        name: rule.name.clone(),
                        limit,
                        latest: time,
                        arrival: self.arrival,
                    });
                }
                // Nothing to report: the reading is within a limit whose alarm is not raised or may not clear
                // yet, or the rate limit refused the alarm.
                _ => continue,
            }
            self.alarms.push(Alarm {
                name: rule.name.clone(),
                measure: measure.name.clone(),
                dimensions: device.dimensions.clone(),
                limit,
                raised,
                time,
                value,
                suppressed: std::mem::take(&mut self.alarm_limiter.suppressed),
            });
        }
    }

    /// Returns whether a reading within the limit clears the alarm. The hold time must have passed, and the
    /// value must be the hysteresis away. A late reading says nothing of the present, and clears nothing.
    fn clears(
        &self,
        rule: &AlarmRule,
        raised: &RaisedAlarm,
        tolerance: Tolerance,
        time: Time,
        value: Decimal,
    ) -> bool {
        let threshold = raised.limit.1;
        let hysteresis =
            rule.hysteresis.unwrap_or(tolerance.absolute.max(tolerance.relative.times(threshold.abs())));
        time >= raised.latest
            && self.arrival.abs_diff(raised.arrival) >= rule.hold().unsigned_abs()
            && is_apart(value, threshold, hysteresis)
    }
}

/// Returns whether two numbers differ by at least `by`. This is exact unless their digits span too many
/// places.
fn is_apart(left: Decimal, right: Decimal, by: Decimal) -> bool {
    let exponent = left.exponent().min(right.exponent()).min(by.exponent());
    let units = |number: Decimal| number.to_units(exponent, weir_cdm::decimal::Rounding::Nearest);
    let exactly = || Some(units(left)?.abs_diff(units(right)?) >= units(by)?.unsigned_abs());
    exactly().unwrap_or_else(|| (left.to_f64() - right.to_f64()).abs() >= by.to_f64())
}

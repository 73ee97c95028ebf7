//! Watching readings for the limits of alarms.
//!
//! Raising is at once and clearing is reluctant, so a series that flaps stays raised: what central
//! believes errs toward alarm. Times of arrival drive the limits, so a slice always raises the same.

use serde::{Deserialize, Serialize};
use weir_cdm::alarm::{Alarm, AlarmRule, Limit};
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{Policy, Tolerance};
use weir_cdm::time::{HOUR, Time};

use super::registry::Registry;

/// A limit that a series is past, as central was last told.
#[derive(Serialize, Deserialize)]
pub(super) struct Raised {
    name: String,
    limit: Limit,
    /// The latest reading that was past it.
    latest: Time,
    /// When the first one arrived.
    arrival: Time,
}

/// The stream's rate limit.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Throttle {
    /// Each alarm raised moves this on by its share of an hour, to at most an hour ahead.
    busy_until: Time,
    suppressed: u64,
}

impl Throttle {
    fn admit(&mut self, policy: &Policy, arrival: Time) -> bool {
        let horizon = arrival.saturating_add(HOUR);
        let next = self
            .busy_until
            .clamp(arrival, horizon)
            .saturating_add(HOUR / i64::from(policy.max_alarms_per_hour));
        let admitted = next <= horizon;
        self.busy_until = if admitted { next } else { self.busy_until.min(horizon) };
        self.suppressed = self.suppressed.saturating_add((!admitted).into());
        admitted
    }
}

/// What watching one message's readings needs, and what comes of it.
pub(super) struct Watch<'a> {
    pub throttle: &'a mut Throttle,
    pub arrival: Time,
    pub alarms: Vec<Alarm>,
}

impl Watch<'_> {
    pub fn observe(
        &mut self,
        policy: &Policy,
        registry: &mut Registry,
        series: u32,
        time: Time,
        value: Decimal,
    ) {
        let series = &mut registry.series[series as usize];
        let (measure, device) =
            (&registry.measures[series.measure as usize], &registry.devices[series.device as usize]);
        let rules = measure.treatment.alarms.iter().filter(|rule| rule.watches_device(&device.dimensions));
        for (rule, limit) in rules.flat_map(|rule| rule.limits().map(move |limit| (rule, limit))) {
            let known =
                series.raised.iter().position(|raised| (&raised.name, raised.limit) == (&rule.name, limit));
            let raised = limit.is_passed_by(value);
            match known {
                Some(index) if raised => {
                    series.raised[index].latest = series.raised[index].latest.max(time);
                    continue;
                }
                Some(index)
                    if self.clears(
                        rule,
                        &series.raised[index],
                        measure.treatment.configured,
                        time,
                        value,
                    ) =>
                {
                    series.raised.remove(index);
                }
                None if raised && self.throttle.admit(policy, self.arrival) => {
                    series.raised.push(Raised {
                        name: rule.name.clone(),
                        limit,
                        latest: time,
                        arrival: self.arrival,
                    });
                }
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
                suppressed: std::mem::take(&mut self.throttle.suppressed),
            });
        }
    }

    /// A late reading says nothing of the present, and clears nothing.
    fn clears(
        &self,
        rule: &AlarmRule,
        raised: &Raised,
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

fn is_apart(left: Decimal, right: Decimal, by: Decimal) -> bool {
    let exponent = left.exponent().min(right.exponent()).min(by.exponent());
    let units = |number: Decimal| number.to_units(exponent, weir_cdm::decimal::Rounding::Nearest);
    let exactly = || Some(units(left)?.abs_diff(units(right)?) >= units(by)?.unsigned_abs());
    exactly().unwrap_or_else(|| (left.to_f64() - right.to_f64()).abs() >= by.to_f64())
}

/// Forgets the limits that the policy no longer has for this device.
pub(super) fn keep_current(raised: &mut Vec<Raised>, rules: &[AlarmRule], dimensions: &[(String, String)]) {
    raised.retain(|raised| {
        rules.iter().any(|rule| {
            rule.name == raised.name
                && rule.watches_device(dimensions)
                && rule.limits().any(|limit| limit == raised.limit)
        })
    });
}

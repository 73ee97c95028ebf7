//! Checks readings against the policy's alarms, and raises and clears those.
//!
//! A limit is judged for each series, which is one measure of one device, and a condition for each device. Both then go
//! through the same steps. An alarm is raised once it has held for its duration. It is cleared only after a hold time
//! and with hysteresis, so a series that flaps stays raised. The hold time and the rate limit go by the messages'
//! arrival times, so processing the same messages again raises the same alarms.

use weir_cdm::alarm::{Alarm, AlarmMessage, Condition, Definition, Details, Limit, Scalar, ScheduledAlarm};
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{Policy, Tolerance};
use weir_cdm::time::Time;

use super::alarm_rate::AlarmRateLimiter;
use super::raised::{LatestValue, TrackedAlarm};
use super::registry::{Device, Registry};
use crate::decoded::Value;
use crate::merge::number_of;

/// A state is cut to this length in an alarm's message.
const MAX_QUOTED_TEXT_BYTES: usize = 64;

/// Checks the readings of one message, and collects the alarms that they raise or clear.
pub(super) struct AlarmChecker<'a> {
    policy: &'a Policy,
    limiter: &'a mut AlarmRateLimiter,
    arrival: Time,
    /// The current row's values of the measures that conditions read.
    row: Vec<LatestValue>,
    pub messages: Vec<AlarmMessage>,
    /// Whether an alarm has been scheduled, or has stopped being so.
    pub has_rescheduled: bool,
}

/// What one reading or row says about one alarm.
struct Judgement<'a> {
    definition: &'a Definition,
    dimensions: &'a [(String, String)],
    measure: &'a str,
    limit: Limit,
    time: Time,
    holds: bool,
    /// Whether it holds, or misses by less than the hysteresis.
    nearly_holds: bool,
    value: Decimal,
    values: &'a dyn Fn() -> Vec<(String, Scalar)>,
}

impl Judgement<'_> {
    fn condition(&self) -> Option<&str> {
        self.definition.when.as_ref().map(Condition::text)
    }

    fn find(&self, tracked: &[TrackedAlarm], is_late: bool) -> Option<usize> {
        tracked.iter().position(|alarm| {
            (alarm.is_late, &alarm.name, alarm.limit) == (is_late, &self.definition.name, self.limit)
                && alarm.condition.as_deref() == self.condition()
        })
    }

    fn message(&self, is_late: bool, suppressed: u64) -> AlarmMessage {
        let mut details = Details::default();
        details.is_late = is_late;
        details.values = (self.values)();
        details.webhooks.clone_from(&self.definition.webhooks);
        details.send_late = self.definition.send_late;
        let alarm = Alarm {
            name: self.definition.name.clone(),
            measure: self.measure.into(),
            dimensions: self.dimensions.into(),
            limit: self.limit,
            raised: self.holds,
            time: self.time,
            value: self.value,
            suppressed,
        };
        AlarmMessage { alarm, details: Some(details) }
    }
}

impl<'a> AlarmChecker<'a> {
    pub fn new(policy: &'a Policy, limiter: &'a mut AlarmRateLimiter, arrival: Time) -> Self {
        Self { policy, limiter, arrival, row: Vec::new(), messages: Vec::new(), has_rescheduled: false }
    }

    /// Checks one reading of `series` against every limit that applies to it, and keeps it for the row's conditions.
    pub fn observe(&mut self, registry: &mut Registry, series: u32, time: Time, value: Value<'_>) {
        let series = &mut registry.series[series as usize];
        let measure = &registry.measures[series.measure as usize];
        let dimensions = &registry.devices[series.device as usize].dimensions;
        let number = number_of(value);
        if measure.settings.is_in_condition {
            let value = if let Value::Text(text) = value {
                Scalar::Text(text.into())
            } else {
                Scalar::Number(number)
            };
            self.row.push(LatestValue { measure: measure.name.clone(), time, value });
        }
        for (definition, limit) in &measure.settings.alarm_limits {
            let holds = limit.is_passed_by(number);
            if (holds || !series.raised.is_empty()) && definition.watches_device(dimensions) {
                let margin = margin(definition, measure.settings.configured, limit.1);
                let judgement = Judgement {
                    definition,
                    dimensions,
                    measure: &measure.name,
                    limit: *limit,
                    time,
                    holds,
                    nearly_holds: limit.is_passed_or_within(number, margin),
                    value: number,
                    values: &Vec::new,
                };
                self.step(&mut series.raised, &judgement);
            }
        }
    }

    /// Judges the conditions that read any of the row's measures. A measure that the row lacks has the device's latest
    /// value, unless that is newer than the row.
    pub fn end_row(&mut self, device: &mut Device, time: Time) {
        if self.row.is_empty() {
            return;
        }
        let row = std::mem::take(&mut self.row);
        let Device { dimensions, latest_values, raised, .. } = device;
        let value_of = |name: &str| {
            let known = row.iter().chain(latest_values.iter().filter(|latest| latest.time <= time));
            let measure =
                find_named(known, name, |latest| &latest.measure).map(|latest| latest.value.clone());
            measure.or_else(|| {
                let (_, value) = find_named(dimensions.iter(), name, |(dimension, _)| dimension)?;
                Some(Scalar::Text(value.clone()))
            })
        };
        let policy = self.policy;
        for definition in policy.alarm_definitions() {
            let Some((when, (measure, limit))) = definition.when.as_ref().zip(definition.subject()) else {
                continue;
            };
            if !definition.watches_device(dimensions) || !row.iter().any(|value| when.reads(&value.measure)) {
                continue;
            }
            let margin = |name: &str, limit| {
                let known =
                    find_named(row.iter().chain(latest_values.iter()), name, |latest| &latest.measure);
                let tolerance = known.and_then(|latest| policy.tolerance.get(&latest.measure));
                margin(definition, tolerance.copied().unwrap_or_default(), limit)
            };
            let holds = when.holds(&value_of, &|_, _| Decimal::ZERO);
            let is_one_limit = when.as_limit().is_some();
            let value = match value_of(measure) {
                Some(Scalar::Number(number)) if is_one_limit => number,
                _ => Decimal::from(u64::from(holds)),
            };
            let judgement = Judgement {
                definition,
                dimensions,
                measure,
                limit,
                time,
                holds,
                nearly_holds: holds || (!raised.is_empty() && when.holds(&value_of, &margin)),
                value,
                values: &|| if is_one_limit { Vec::new() } else { quoted_values(when, &value_of) },
            };
            self.step(raised, &judgement);
        }
        for value in row {
            match latest_values.iter_mut().find(|latest| latest.measure == value.measure) {
                Some(latest) if latest.time > time => {}
                Some(latest) => *latest = value,
                None => latest_values.push(value),
            }
        }
    }

    /// Moves one alarm on by one judgement.
    fn step(&mut self, tracked: &mut Vec<TrackedAlarm>, judgement: &Judgement<'_>) {
        // The host has raised or cleared an alarm whose time has come, whatever this reading says.
        if let Some(index) = judgement.find(tracked, false)
            && let Some(due) = tracked[index].scheduled.as_ref().map(|scheduled| scheduled.due)
            && due <= self.arrival
        {
            self.raise_scheduled(tracked, index, judgement, due);
        }
        if let Some(index) = judgement.find(tracked, false)
            && let Some(clearing) = tracked[index].clearing.take_if(|clearing| clearing.due <= self.arrival)
        {
            self.messages.push(clearing.message);
            self.has_rescheduled = true;
            tracked.remove(index);
        }
        let is_raised =
            judgement.find(tracked, false).is_some_and(|index| tracked[index].scheduled.is_none());
        let late_after = judgement.definition.late_after.unwrap_or(Definition::DEFAULT_LATE_AFTER);
        let is_late = !is_raised && self.arrival.saturating_sub(judgement.time) > late_after.nanos();
        match judgement.find(tracked, is_late) {
            Some(index) if judgement.holds => self.continue_alarm(tracked, index, judgement),
            Some(index) => self.end_alarm(tracked, index, judgement),
            None if judgement.holds => self.begin_alarm(tracked, is_late, judgement),
            // A present reading also ends what a backfill has left raised.
            None if !is_late => {
                if let Some(index) = judgement.find(tracked, true) {
                    self.end_alarm(tracked, index, judgement);
                }
            }
            None => {}
        }
    }

    fn begin_alarm(&mut self, tracked: &mut Vec<TrackedAlarm>, is_late: bool, judgement: &Judgement<'_>) {
        let duration = judgement.definition.duration.map_or(0, |duration| duration.nanos());
        let mut scheduled = None;
        if duration > 0 {
            let mut message = judgement.message(is_late, 0);
            message.alarm.time = judgement.time.saturating_add(duration);
            scheduled =
                Some(Box::new(ScheduledAlarm { due: self.arrival.saturating_add(duration), message }));
            self.has_rescheduled |= !is_late;
        } else if self.limiter.admit(self.policy, self.arrival, is_late) {
            self.messages.push(judgement.message(is_late, self.limiter.take_suppressed(is_late)));
            forget_late_alarm(tracked, judgement);
        } else {
            return;
        }
        tracked.push(TrackedAlarm {
            name: judgement.definition.name.clone(),
            limit: judgement.limit,
            latest: judgement.time,
            arrival: self.arrival,
            condition: judgement.condition().map(String::from),
            is_late,
            scheduled,
            clearing: None,
        });
    }

    fn continue_alarm(&mut self, tracked: &mut Vec<TrackedAlarm>, index: usize, judgement: &Judgement<'_>) {
        let alarm = &mut tracked[index];
        alarm.latest = alarm.latest.max(judgement.time);
        self.cancel_clearing(alarm, judgement);
        let has_lasted =
            alarm.scheduled.as_ref().is_some_and(|scheduled| judgement.time >= scheduled.message.alarm.time);
        if has_lasted && self.limiter.admit(self.policy, self.arrival, alarm.is_late) {
            self.raise_scheduled(tracked, index, judgement, self.arrival);
        }
    }

    fn cancel_clearing(&mut self, alarm: &mut TrackedAlarm, judgement: &Judgement<'_>) {
        let cancelled = alarm.clearing.take_if(|clearing| judgement.time >= clearing.message.alarm.time);
        self.has_rescheduled |= cancelled.is_some();
    }

    fn raise_scheduled(
        &mut self,
        tracked: &mut Vec<TrackedAlarm>,
        index: usize,
        judgement: &Judgement<'_>,
        at: Time,
    ) {
        let alarm = &mut tracked[index];
        alarm.arrival = at;
        self.messages.extend(alarm.scheduled.take().map(|scheduled| scheduled.message));
        if !alarm.is_late {
            self.has_rescheduled = true;
            forget_late_alarm(tracked, judgement);
        }
    }

    /// Drops a scheduled alarm, or clears a raised one if its hold time and hysteresis allow. A reading that is older
    /// than one for which the alarm held says nothing of the present, and does neither.
    fn end_alarm(&mut self, tracked: &mut Vec<TrackedAlarm>, index: usize, judgement: &Judgement<'_>) {
        let alarm = &mut tracked[index];
        if judgement.time < alarm.latest {
            return;
        }
        if alarm.scheduled.is_some() {
            self.has_rescheduled |= !alarm.is_late;
        } else {
            if judgement.nearly_holds {
                return self.cancel_clearing(alarm, judgement);
            }
            let hold = judgement.definition.hold_nanos();
            if self.arrival.abs_diff(alarm.arrival) < hold.unsigned_abs() {
                // A device that reports only changes sends no further reading that could clear the alarm. An alarm
                // with `measure` waits for a reading all the same, as it does in the first release.
                if judgement.condition().is_some() && !alarm.is_late && alarm.clearing.is_none() {
                    let (due, message) = (alarm.arrival.saturating_add(hold), judgement.message(false, 0));
                    alarm.clearing = Some(Box::new(ScheduledAlarm { due, message }));
                    self.has_rescheduled = true;
                }
                return;
            }
            self.has_rescheduled |= alarm.clearing.is_some();
            self.messages.push(judgement.message(alarm.is_late, self.limiter.take_suppressed(alarm.is_late)));
        }
        tracked.remove(index);
    }
}

/// Central lets a new alarm supersede a late one on the same subject, so that one is never cleared.
fn forget_late_alarm(tracked: &mut Vec<TrackedAlarm>, judgement: &Judgement<'_>) {
    if let Some(index) = judgement.find(tracked, true) {
        tracked.remove(index);
    }
}

/// Returns the first item with exactly this name, or else the first whose name differs only in case.
fn find_named<'a, T>(
    mut items: impl Iterator<Item = &'a T> + Clone,
    name: &str,
    name_of: impl Fn(&T) -> &String,
) -> Option<&'a T> {
    let exact = items.clone().find(|item| name_of(item) == name);
    exact.or_else(|| items.find(|item| name_of(item).eq_ignore_ascii_case(name)))
}

fn quoted_values(when: &Condition, value_of: &dyn Fn(&str) -> Option<Scalar>) -> Vec<(String, Scalar)> {
    let quote = |name: &str| {
        let mut value = value_of(name)?;
        if let Scalar::Text(text) = &mut value {
            text.truncate(text.floor_char_boundary(MAX_QUOTED_TEXT_BYTES));
        }
        Some((name.to_owned(), value))
    };
    when.names().into_iter().filter_map(quote).collect()
}

/// Returns the alarms that the host is to raise or clear if no further reading comes. A late reading schedules none.
pub(super) fn scheduled(registry: &Registry) -> Vec<ScheduledAlarm> {
    let of_series = registry.series.iter().flat_map(|series| &series.raised);
    let of_devices = registry.devices.iter().flat_map(|device| &device.raised);
    let current = of_series.chain(of_devices).filter(|alarm| !alarm.is_late);
    current.filter_map(|alarm| alarm.scheduled.as_deref().or(alarm.clearing.as_deref()).cloned()).collect()
}

/// Returns how far back from `limit` a measure with this tolerance must be to clear the alarm.
fn margin(definition: &Definition, tolerance: Tolerance, limit: Decimal) -> Decimal {
    definition.hysteresis.unwrap_or(tolerance.absolute.max(tolerance.relative.times(limit.abs())))
}

//! Takes in one MQTT message: decodes it into rows (a device's readings at one time), drops it if it is a
//! duplicate, and appends the rows to the devices' in-memory logs. There they wait to be merged into a frame,
//! the message that goes to the server. The registry holds those logs, and admits each new series (one measure
//! of one device). Every message is counted under exactly one outcome in the ledger, which the frame carries.

use std::time::Duration;

use weir_cdm::frame::{MAX_DIMENSIONS, MAX_TEXT_BYTES};
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, DAY, Time};

use super::Relay;
use super::alarms::AlarmChecker;
use super::registry::{Refusal, Registry, write_key};
use super::retained::Delivery;
use crate::decoded::{Decoder, Event, MAX_NAME_BYTES, Message, Row, Value};
use crate::merge::number_of;

/// The most events of each kind that one push returns. Alarms have their own rate limit.
pub const MAX_EVENTS: usize = 64;
/// How much of a rejected payload goes into its event.
const SAMPLE_BYTES: usize = 120;
/// The least time, by arrival, between two warnings about refused values.
const WARNING_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// How far from the epoch a reading may be. Any period that holds such a time has both its ends in range.
const MAX_TIME_NANOS: u64 = (i64::MAX - 2 * Policy::MAX_PERIOD.nanos()) as u64;

/// The events of one push. Those beyond [`MAX_EVENTS`] of a kind are dropped.
#[derive(Default)]
pub(super) struct Events {
    list: Vec<Event>,
    rejections: usize,
    warnings: usize,
    publishes: usize,
}

impl Events {
    fn add(&mut self, event: Event) {
        let count = match event {
            Event::Rejected { .. } => &mut self.rejections,
            Event::Warning { .. } => &mut self.warnings,
            Event::Publish { .. } => &mut self.publishes,
            Event::Alarm(_) => return self.list.push(event),
        };
        if *count < MAX_EVENTS {
            *count += 1;
            self.list.push(event);
        }
    }

    pub fn into_list(self) -> Vec<Event> {
        self.list
    }
}

/// What became of a message's rows.
#[derive(Default)]
struct RowOutcomes {
    /// Rows of which at least one field was logged.
    kept: u64,
    /// Rows dropped as repeats of recent ones.
    repeated: u64,
    /// Fields, not rows, that were left out.
    refused: u64,
    /// The first refusal, in words.
    complaint: Option<String>,
}

impl<D: Decoder> Relay<D> {
    /// Adds one message to those that the next frame covers.
    pub(super) fn take_message(&mut self, message: &Message<'_>, events: &mut Events) {
        self.decoded.clear();
        let outcome = self.decoder.decode(message, &mut self.decoded);
        self.decoded.events.drain(..).for_each(|event| events.add(event));
        self.registry.today = message.arrival.div_euclid(DAY) as i32;
        let topic = || message.topic.to_owned();
        let rejected = |cause| {
            let sample = message.payload[..message.payload.len().min(SAMPLE_BYTES)].to_vec();
            Event::Rejected { topic: topic(), cause, sample }
        };
        if let Err(rejection) = outcome {
            self.ledger.rejected += 1;
            return events.add(rejected(rejection.0));
        }
        if self.is_repeated_replay(message) || self.duplicates.is_resend(&self.policy, message, &self.decoded)
        {
            self.ledger.duplicate += 1;
            return;
        }
        let outcomes = self.log_rows(message.arrival, events);
        let refused = outcomes.refused.saturating_add(self.decoded.refused_values);
        if outcomes.kept == 0 && outcomes.repeated > 0 {
            self.ledger.duplicate += 1;
            return;
        }
        let ledger = &mut self.ledger;
        ledger.absent_values = ledger.absent_values.saturating_add(self.decoded.absent_values);
        ledger.refused_values = ledger.refused_values.saturating_add(refused);
        if outcomes.kept == 0 && refused > 0 {
            ledger.rejected += 1;
            let cause =
                outcomes.complaint.clone().unwrap_or_else(|| "none of its values could be used".into());
            events.add(rejected(cause));
        } else {
            if outcomes.kept == 0 {
                ledger.empty += 1;
            } else {
                ledger.counted += 1;
            }
            ledger.retimed_rows = ledger.retimed_rows.saturating_add(self.decoded.retimed_rows);
            self.duplicates.note_id(&self.policy, message, &self.decoded);
        }
        let due = self
            .last_warning
            .is_none_or(|last| Duration::from_nanos(last.abs_diff(message.arrival)) >= WARNING_INTERVAL);
        if let Some(advice) = outcomes.complaint.filter(|_| due) {
            self.last_warning = Some(message.arrival);
            events.add(Event::Warning { topic: topic(), advice });
        }
    }

    /// Remembers the decoded message, and returns whether it is a retained one that was seen before.
    fn is_repeated_replay(&mut self, message: &Message<'_>) -> bool {
        if self.decoded.rows().all(|row| row.fields().len() == 0) {
            return false;
        }
        match self.duplicates.topics.observe(message, self.policy.max_series as usize) {
            Delivery::First => false,
            Delivery::Repeated => true,
            // Had the message been counted, its series would be known.
            Delivery::Unknown => self.has_known_series(),
        }
    }

    /// Returns whether any reading of the decoded message belongs to a series that has been admitted.
    fn has_known_series(&mut self) -> bool {
        self.decoded.rows().any(|row| {
            write_key(&mut self.key, row.dimensions());
            let Some(device) = self.registry.device(&self.key) else { return false };
            let first_slot = 0;
            row.fields().any(|(name, value)| {
                self.registry.find(device, first_slot, name, matches!(value, Value::Text(_))).is_some()
            })
        })
    }

    /// Appends the decoded rows to their devices' logs, except repeats, and checks them for alarms.
    fn log_rows(&mut self, arrival: Time, events: &mut Events) -> RowOutcomes {
        let mut alarm_checker =
            AlarmChecker { alarm_limiter: &mut self.alarm_limiter, arrival, alarms: Vec::new() };
        let mut outcomes = RowOutcomes::default();
        let mut key = std::mem::take(&mut self.key);
        for row in self.decoded.rows().filter(|row| row.fields().len() > 0) {
            write_key(&mut key, row.dimensions());
            if self.duplicates.is_repeat(&self.policy, &key, row, arrival) {
                outcomes.repeated += 1;
            } else if log_row(&mut self.registry, &self.policy, &key, row, &mut outcomes, &mut alarm_checker)
            {
                outcomes.kept += 1;
                self.duplicates.note_row(&self.policy, &key, row);
            }
        }
        alarm_checker.alarms.into_iter().for_each(|alarm| events.add(Event::Alarm(alarm.into())));
        self.duplicates.end_message(arrival);
        self.key = key;
        outcomes
    }
}

/// Checks that a frame can hold this time and value.
pub(super) fn check_storable(time: Time, value: Value<'_>) -> Result<(), Refusal> {
    match value {
        _ if time.unsigned_abs() > MAX_TIME_NANOS => Err(Refusal::Time),
        Value::Number(number) if !number.is_valid() => Err(Refusal::Value),
        Value::Text(text) if text.len() > MAX_TEXT_BYTES => Err(Refusal::Value),
        _ => Ok(()),
    }
}

/// Appends a row to the log of the device with this `key`, and returns whether any of its fields was kept.
fn log_row(
    registry: &mut Registry,
    policy: &Policy,
    key: &[u8],
    row: Row<'_>,
    outcomes: &mut RowOutcomes,
    alarm_checker: &mut AlarmChecker<'_>,
) -> bool {
    let mut open = registry.open_row(policy, time::floor(row.time, policy.time_step.nanos()));
    let mut device = registry.device(key);
    // A slot is an index into the device's list of series. Fields usually come in the same order each time, so
    // the series in the next slot is tried first.
    let mut slot = 0;
    for (name, value) in row.fields() {
        let text = matches!(value, Value::Text(_));
        let mut log_field = || {
            check_storable(row.time, value)?;
            if !registry.frame_budget.has_space() {
                return Err(Refusal::NoRoom);
            }
            let id = match device.and_then(|device| registry.find(device, slot, name, text)) {
                Some(id) => id,
                None => registry.admit(policy, device, row, name, text)?,
            };
            let series = &mut registry.series[id as usize];
            series.day = registry.today;
            device = Some(series.device);
            slot = series.slot + 1;
            registry.add_field(&mut open, id, value)?;
            if !policy.alarms.is_empty() {
                alarm_checker.observe(policy, registry, id, row.time, number_of(value));
            }
            Ok(())
        };
        if let Err(refusal) = log_field() {
            outcomes.refused += 1;
            outcomes.complaint.get_or_insert_with(|| complaint(refusal, policy, row, name));
        }
    }
    registry.close_row(open)
}

/// Returns a sentence for the operator on why the field `name` of `row` was left out.
fn complaint(refusal: Refusal, policy: &Policy, row: Row<'_>, name: &str) -> String {
    let cause = match refusal {
        Refusal::TooManySeries => format!(
            "the stream has its {} series already; raise max_series, or use fewer dimensions",
            policy.max_series
        ),
        Refusal::Name => format!("a measure's name has 1 to {MAX_NAME_BYTES} bytes; shorten it"),
        Refusal::Dimensions => format!(
            "a device has at most {MAX_DIMENSIONS} dimensions, each named once, with names and values of at \
             most {MAX_NAME_BYTES} bytes"
        ),
        Refusal::ReservedDimension => "no dimension may be called time or gateway; rename it".into(),
        Refusal::Value => format!("a state has at most {MAX_TEXT_BYTES} bytes, and a number is below 1e400"),
        Refusal::Time => "its time is outside the years 1678 to 2261; check the device's clock".into(),
        Refusal::Twice => "the row has it twice, and only the first counts".into(),
        Refusal::NoRoom => "the message has more readings than a frame holds; send smaller messages".into(),
    };
    let dimensions: Vec<_> =
        row.dimensions().take(8).map(|(name, value)| format!("{name:.40}={value:.40}")).collect();
    format!("\"{name:.80}\" of {{{}}} is left out: {cause}", dimensions.join(", "))
}

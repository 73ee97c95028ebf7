//! One message's way into the logs and the ledger.

use weir_cdm::frame::{MAX_DIMENSIONS, MAX_TEXT_BYTES};
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, DAY, MINUTE, Time};

use super::Relay;
use super::alarms::Watch;
use super::registry::{MAX_NAME_BYTES, Refusal, Registry, write_key};
use super::retained::Delivery;
use crate::decoded::{Decoder, Event, Message, Row, Value};
use crate::merge::number_of;

/// The most events of each kind that one push gives. Alarms have their own rate limit.
pub const MAX_EVENTS: usize = 64;
const SAMPLE_BYTES: usize = 120;
/// By arrival time.
const WARNING_INTERVAL: i64 = 10 * MINUTE;
/// Any period that holds a time up to this size has both its ends in range.
const LARGEST_TIME: u64 = (i64::MAX - 2 * Policy::LONGEST_PERIOD.nanos()) as u64;

#[derive(Default)]
pub(super) struct Events {
    list: Vec<Event>,
    counts: [usize; 3],
}

impl Events {
    fn add(&mut self, event: Event) {
        let count = &mut self.counts[match event {
            Event::Rejected { .. } => 0,
            Event::Warning { .. } => 1,
            Event::Publish { .. } => 2,
            Event::Alarm(_) => return self.list.push(event),
        }];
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
struct Tally {
    kept: u64,
    repeated: u64,
    refused: u64,
    /// The first refusal, in words.
    complaint: Option<String>,
}

impl<D: Decoder> Relay<D> {
    pub(super) fn take(&mut self, message: &Message<'_>, events: &mut Events) {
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
        if self.is_repeated_replay(message) || self.repeats.is_resend(&self.policy, message, &self.decoded) {
            self.ledger.duplicate += 1;
            return;
        }
        let tally = self.file_rows(message.arrival, events);
        let refused = tally.refused.saturating_add(self.decoded.refused_values);
        if tally.kept == 0 && tally.repeated > 0 {
            self.ledger.duplicate += 1;
            return;
        }
        let ledger = &mut self.ledger;
        ledger.absent_values = ledger.absent_values.saturating_add(self.decoded.absent_values);
        ledger.refused_values = ledger.refused_values.saturating_add(refused);
        if tally.kept == 0 && refused > 0 {
            ledger.rejected += 1;
            let cause = tally.complaint.clone().unwrap_or_else(|| "none of its values could be used".into());
            events.add(rejected(cause));
        } else {
            *if tally.kept == 0 { &mut ledger.empty } else { &mut ledger.counted } += 1;
            ledger.retimed_rows = ledger.retimed_rows.saturating_add(self.decoded.retimed_rows);
            self.repeats.note_id(&self.policy, message, &self.decoded);
        }
        let due =
            self.last_warning.is_none_or(|last| last.abs_diff(message.arrival) >= WARNING_INTERVAL as u64);
        if let Some(advice) = tally.complaint.filter(|_| due) {
            self.last_warning = Some(message.arrival);
            events.add(Event::Warning { topic: topic(), advice });
        }
    }

    /// Remembers the decoded message, and returns whether it is a retained one that was seen before.
    fn is_repeated_replay(&mut self, message: &Message<'_>) -> bool {
        if self.decoded.rows().all(|row| row.fields().len() == 0) {
            return false;
        }
        match self.repeats.topics.observe(message, self.policy.max_series as usize) {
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
            row.fields().any(|(name, value)| {
                self.registry.find(device, 0, name, matches!(value, Value::Text(_))).is_some()
            })
        })
    }

    fn file_rows(&mut self, arrival: Time, events: &mut Events) -> Tally {
        let mut watch = Watch { throttle: &mut self.throttle, arrival, alarms: Vec::new() };
        let (mut tally, mut key) = (Tally::default(), std::mem::take(&mut self.key));
        for row in self.decoded.rows().filter(|row| row.fields().len() > 0) {
            write_key(&mut key, row.dimensions());
            if self.repeats.is_repeat(&self.policy, &key, row, arrival) {
                tally.repeated += 1;
            } else if file_row(&mut self.registry, &self.policy, &key, row, &mut tally, &mut watch) {
                tally.kept += 1;
                self.repeats.note_row(&self.policy, &key, row);
            }
        }
        watch.alarms.into_iter().for_each(|alarm| events.add(Event::Alarm(alarm.into())));
        self.repeats.end_message(arrival);
        self.key = key;
        tally
    }
}

pub(super) fn is_storable(time: Time, value: Value<'_>) -> Result<(), Refusal> {
    match value {
        _ if time.unsigned_abs() > LARGEST_TIME => Err(Refusal::Time),
        Value::Number(number) if !number.is_valid() => Err(Refusal::Value),
        Value::Text(text) if text.len() > MAX_TEXT_BYTES => Err(Refusal::Value),
        _ => Ok(()),
    }
}

/// Says whether any of the row's fields was kept.
fn file_row(
    registry: &mut Registry,
    policy: &Policy,
    key: &[u8],
    row: Row<'_>,
    tally: &mut Tally,
    watch: &mut Watch<'_>,
) -> bool {
    let mut open = registry.open_row(policy, time::floor(row.time, policy.time_step.nanos()));
    let (mut device, mut slot) = (registry.device(key), 0);
    for (name, value) in row.fields() {
        let text = matches!(value, Value::Text(_));
        let mut file = || {
            is_storable(row.time, value)?;
            if !registry.room.has_space() {
                return Err(Refusal::NoRoom);
            }
            let id = match device.and_then(|device| registry.find(device, slot, name, text)) {
                Some(id) => id,
                None => registry.admit(policy, device, row, name, text)?,
            };
            let series = &mut registry.series[id as usize];
            (device, slot, series.day) = (Some(series.device), series.slot + 1, registry.today);
            registry.add_field(&mut open, id, value)?;
            if !policy.alarms.is_empty() {
                watch.observe(policy, registry, id, row.time, number_of(value));
            }
            Ok(())
        };
        if let Err(refusal) = file() {
            tally.refused += 1;
            tally.complaint.get_or_insert_with(|| complaint(refusal, policy, row, name));
        }
    }
    registry.close_row(open)
}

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

//! Implements the setting `dedupe_by_time`, for publishers that repeat a device's values under the time at which
//! the device was last heard. When a field comes again under the same time:
//!
//! - a value that is unchanged is no new sample, and is left out;
//! - any other value did not arise at that time, so the row takes its message's arrival time.
//!
//! Each field is compared with its own past, since a device may spread its fields over several messages.
//!
//! A message that repeats the previous one whole keeps its rows and is given that message's id, so that the relay
//! drops it as a resend. The ids made here are `sender:number` with consecutive numbers, which the relay remembers
//! as one range for each device.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_cdm::cause::Cause;
use weir_cdm::policy::{Policy, Preset};
use weir_cdm::time::{Time, rfc3339};

use crate::decoded::{Decoded, Message, Row, Value};
use crate::digest::Digest;

/// When one more device comes, all are forgotten.
const MAX_DEVICES: usize = 10_000;
/// The most values that are remembered over all devices. Past this, all devices are forgotten.
const MAX_VALUES: usize = 200_000;
/// The most that is remembered of a device's key and its message's own id together.
const MAX_KEY_BYTES: usize = 512;

/// What the time in a payload says about a field that comes under it for the first time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeMeaning {
    /// The field was measured at that time.
    Measured,
    /// The device was last heard then. All that it said came in the first message with that time, so a field that
    /// only a later message has is a change. Zigbee2MQTT's timers send such fields if its cache is off.
    LastHeard,
}

impl TimeMeaning {
    pub fn of(policy: &Policy) -> Self {
        if policy.preset == Some(Preset::Zigbee2mqtt) { Self::LastHeard } else { Self::Measured }
    }
}

/// What each device sent last. It is saved with the decoder's state, so the field names below must not change.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LastTimes {
    devices: BTreeMap<String, Device>,
    /// The number of values over all devices, or `None` until they have been counted.
    #[serde(skip)]
    value_count: Option<usize>,
}

#[derive(Default, Serialize, Deserialize)]
struct Device {
    /// The time of the device's previous row.
    time: Time,
    /// Each field's value with the latest time, under a digest of its name. Under the complement of that is its last
    /// value with an earlier time, which is the current one if the clock has stepped back. If two names collide, a
    /// repeat may be counted, but no reading is lost.
    #[serde(default)]
    values: BTreeMap<u32, TimedValue>,
    /// The digest of the message that had the previous row. `None` in a state of the first release, which has no
    /// values either.
    #[serde(default)]
    message: Option<u64>,
    /// The id of the last message that ended with a row of this device. It is empty if there is none.
    id: String,
    /// Part of the device's ids, so that if it is forgotten, its new numbers cannot be taken for the old.
    #[serde(rename = "since")]
    salt: i64,
    /// The number in the device's last id.
    count: u64,
}

/// A time, and the digest of a field's name and value. It is a tuple so that its stored form has no keys.
#[derive(Serialize, Deserialize)]
struct TimedValue(Time, u64);

/// A row that has a time of its own.
struct TimedRow<'a> {
    /// Its index among all the message's rows.
    index: usize,
    /// The key of its device: the topic and the dimension values.
    key: String,
    row: Row<'a>,
}

/// What has to be changed in a message's rows.
#[derive(Default)]
struct Corrections {
    /// The index in the message of each unchanged field, rising.
    repeated_fields: Vec<usize>,
    retimed_rows: Vec<RetimedRow>,
}

struct RetimedRow {
    index: usize,
    own_time: Time,
    /// The name of the first field that changed.
    field: String,
}

impl LastTimes {
    pub fn is_empty(&self) -> bool {
        self.devices.is_empty()
    }

    /// Compares a decoded message with what its devices sent before, corrects its rows, and sets its id. Rows
    /// without a time of their own are left as they are, and rows of one message are never repeats of each other.
    pub fn identify(&mut self, meaning: TimeMeaning, message: &Message<'_>, out: &mut Decoded) {
        self.forget_emptied_fields(message.topic, out);
        let rows = timed_rows(message.topic, out);
        let Some(last) = rows.last() else { return };
        let digest = message_digest(out);
        let resent_id = self.id_if_resent(&rows, digest);
        let corrections =
            if resent_id.is_some() { Corrections::default() } else { self.compare(meaning, &rows) };
        for row in &rows {
            self.remember(row, digest, message.arrival);
        }
        if let Some(id) = resent_id.or_else(|| self.assign_id(&last.key, out.id())) {
            out.set_id(&id);
        }
        out.remove_fields(&corrections.repeated_fields, Cause::RepeatedSample);
        for RetimedRow { index, own_time, field } in corrections.retimed_rows {
            // If the publisher's clock is ahead, the arrival would put the change before the value that it replaces.
            out.set_time(index, message.arrival.max(own_time));
            out.note(Cause::UnchangedTime, &field, &rfc3339(own_time).to_string());
        }
    }

    /// Forgets the value of each field that the message has empty, so that the same value is a change when it comes
    /// again, as with a button's second press. An empty field is in no row, so its device is known only if the topic
    /// has just one.
    fn forget_emptied_fields(&mut self, topic: &str, decoded: &Decoded) {
        if decoded.count_of(Cause::NoValue) == 0 {
            return;
        }
        // A key is its topic, alone or followed by a NUL.
        let mut devices = self.devices.range_mut(topic.to_owned()..format!("{topic}\u{1}"));
        let (Some((_, device)), None) = (devices.next(), devices.next()) else { return };
        for note in decoded.notes().filter(|note| note.cause == Cause::NoValue) {
            if device.values.remove(&device.key_for(note.field, device.time)).is_some() {
                // The next message is then no resend, whatever it holds.
                device.message = Some(0);
                self.value_count = self.value_count.map(|count| count - 1);
            }
        }
    }

    /// Returns the previous message's id, if the message with this digest is the last that all its devices sent.
    fn id_if_resent(&self, rows: &[TimedRow<'_>], digest: u64) -> Option<String> {
        let last = rows.last()?;
        let device = self.devices.get(&last.key).filter(|device| !device.id.is_empty())?;
        let is_resent = match device.message {
            Some(_) => {
                rows.iter().all(|row| self.devices.get(&row.key).is_some_and(|it| it.message == Some(digest)))
            }
            // Only the time is known. Taking the message for a change would count every cached value again.
            None => device.time == last.row.time,
        };
        is_resent.then(|| device.id.clone())
    }

    /// Finds the unchanged and the changed values in rows whose time has come before.
    fn compare(&self, meaning: TimeMeaning, rows: &[TimedRow<'_>]) -> Corrections {
        let mut corrections = Corrections::default();
        for TimedRow { index, key, row } in rows {
            let Some(device) = self.devices.get(key) else { continue };
            let new_fields_are_changes =
                meaning == TimeMeaning::LastHeard && device.time == row.time && device.message.is_some();
            let mut first_change = None;
            for (position, (name, value)) in (row.first_field()..).zip(row.fields()) {
                let known = device.value_at(name, row.time);
                if known == Some(Digest::of_field(name, value).0) {
                    corrections.repeated_fields.push(position);
                } else if known.is_some() || new_fields_are_changes {
                    first_change.get_or_insert(name);
                }
            }
            if let Some(name) = first_change {
                corrections.retimed_rows.push(RetimedRow {
                    index: *index,
                    own_time: row.time,
                    field: name.into(),
                });
            }
        }
        corrections
    }

    /// Records the row as its device's latest. `digest` is that of the row's message.
    fn remember(&mut self, TimedRow { key, row, .. }: &TimedRow<'_>, digest: u64, arrival: Time) {
        let mut value_count =
            self.value_count.unwrap_or_else(|| self.devices.values().map(|device| device.values.len()).sum());
        let lacks_room = self.devices.len() >= MAX_DEVICES && !self.devices.contains_key(key);
        if lacks_room || value_count + row.fields().len() > MAX_VALUES {
            self.devices.clear();
            value_count = 0;
        }
        let device = self.devices.entry(key.clone()).or_insert_with(|| Device {
            // Messages of one batch share an arrival time, so that alone might come again.
            salt: arrival.wrapping_add_unsigned(digest),
            ..Device::default()
        });
        value_count -= device.values.len();
        device.time = row.time;
        device.message = Some(digest);
        row.fields().for_each(|(name, value)| device.set_value(name, row.time, value));
        self.value_count = Some(value_count + device.values.len());
    }

    /// Returns the id of a new message whose last timed row has this `key`, which is `own` if that is given.
    /// Returns `None` if `own` is too long to remember.
    fn assign_id(&mut self, key: &str, own: Option<&str>) -> Option<String> {
        let device = self.devices.get_mut(key)?;
        device.id = match own {
            Some(own) if key.len() + own.len() > MAX_KEY_BYTES => String::new(),
            Some(own) => own.into(),
            None => {
                device.count = device.count.wrapping_add(1);
                format!("{key}@{}:{}", device.salt, device.count)
            }
        };
        Some(device.id.clone()).filter(|id| !id.is_empty())
    }
}

impl Device {
    /// Returns the digest of the field's last value under `time`, or `None` if none is known.
    fn value_at(&self, name: &str, time: Time) -> Option<u64> {
        let TimedValue(known_time, digest) = self.values.get(&self.key_for(name, time))?;
        (*known_time == time).then_some(*digest)
    }

    fn set_value(&mut self, name: &str, time: Time, value: Value<'_>) {
        self.values.insert(self.key_for(name, time), TimedValue(time, Digest::of_field(name, value).0));
    }

    /// Returns the key in `values` for the field's value at `time`. An older value leaves the latest in place, since
    /// a publisher goes on repeating that after a resend or a backlog.
    fn key_for(&self, name: &str, time: Time) -> u32 {
        let key = Digest::of(name.as_bytes()).0 as u32;
        let is_older = self.values.get(&key).is_some_and(|TimedValue(latest, _)| time < *latest);
        if is_older { !key } else { key }
    }
}

/// Returns the rows that have their own time, except those whose key is too long to remember.
fn timed_rows<'a>(topic: &str, decoded: &'a Decoded) -> Vec<TimedRow<'a>> {
    let timed = decoded.rows().enumerate().filter(|(_, row)| row.has_own_time());
    let keyed = timed.filter_map(|(index, row)| {
        let length = topic.len() + row.dimensions().map(|(_, value)| 1 + value.len()).sum::<usize>();
        (length <= MAX_KEY_BYTES).then(|| {
            let mut key = topic.to_owned();
            row.dimensions().for_each(|(_, value)| key.extend(["\0", value]));
            TimedRow { index, key, row }
        })
    });
    keyed.collect()
}

/// Returns a digest of the rows' own times, dimensions and fields.
fn message_digest(decoded: &Decoded) -> u64 {
    let mut digest = Digest::of(&[]);
    for row in decoded.rows() {
        if row.has_own_time() {
            digest = digest.and(&row.time.to_le_bytes());
        }
        digest = row.dimensions().fold(digest, |digest, (_, value)| digest.and(value.as_bytes()));
        digest = digest.and(&Digest::of_fields(row).0.to_le_bytes());
    }
    digest.0
}

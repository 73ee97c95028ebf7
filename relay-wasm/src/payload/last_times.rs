//! Implements the setting `dedupe_by_time`, for publishers that repeat a device's values under the time at which
//! the device was last heard. When a row has the same time as its device's previous one:
//!
//! - a value that is unchanged is no new sample, and is left out;
//! - any other value did not arise at that time, so the row takes its message's arrival time.
//!
//! A message that repeats the previous one whole keeps its rows and is given that message's id, so that the relay
//! drops it as a resend. The ids made here are `sender:number` with consecutive numbers, which the relay remembers
//! as one range for each device.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_cdm::cause::Cause;
use weir_cdm::time::{Time, rfc3339};

use crate::decoded::{Decoded, Message, Row, Value};
use crate::digest::Digest;

/// When one more device comes, all are forgotten.
const MAX_DEVICES: usize = 10_000;
/// The most values that are remembered over all devices. Past this, all devices are forgotten.
const MAX_VALUES: usize = 200_000;
/// The most that is remembered of a device's key and its message's own id together.
const MAX_KEY_BYTES: usize = 512;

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
    /// The latest value of each field that came under that time.
    #[serde(default)]
    values: Values,
    /// The device's newest time and its values, while rows with older times are coming.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    newest: Option<(Time, Values)>,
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

/// The digest of each field's name and value, by a digest of its name. If two names collide, a repeat may be
/// counted, but no reading is lost.
type Values = BTreeMap<u32, u64>;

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
    pub fn identify(&mut self, message: &Message<'_>, out: &mut Decoded) {
        let rows = timed_rows(message.topic, out);
        let Some(last) = rows.last() else { return };
        let digest = message_digest(out);
        let resent_id = self.id_if_resent(&rows, digest);
        let corrections = if resent_id.is_some() { Corrections::default() } else { self.compare(&rows) };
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
    fn compare(&self, rows: &[TimedRow<'_>]) -> Corrections {
        let mut corrections = Corrections::default();
        for TimedRow { index, key, row } in rows {
            let Some(known) = self.devices.get(key).and_then(|device| device.values_at(row.time)) else {
                continue;
            };
            let mut first_change = None;
            for (position, (name, value)) in (row.first_field()..).zip(row.fields()) {
                let (name_digest, value_digest) = digests(name, value);
                if known.get(&name_digest) == Some(&value_digest) {
                    corrections.repeated_fields.push(position);
                } else {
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
            self.value_count.unwrap_or_else(|| self.devices.values().map(Device::value_count).sum());
        let lacks_room = self.devices.len() >= MAX_DEVICES && !self.devices.contains_key(key);
        if lacks_room || value_count + row.fields().len() > MAX_VALUES {
            self.devices.clear();
            value_count = 0;
        }
        let device = self.devices.entry(key.clone()).or_insert_with(|| Device {
            time: row.time,
            // Messages of one batch share an arrival time, so that alone might come again.
            salt: arrival.wrapping_add_unsigned(digest),
            ..Device::default()
        });
        value_count -= device.value_count();
        device.move_to(row.time);
        device.values.extend(row.fields().map(|(name, value)| digests(name, value)));
        device.message = Some(digest);
        self.value_count = Some(value_count + device.value_count());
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
    /// Returns the values that came under `time`, or `None` if they are not known.
    fn values_at(&self, time: Time) -> Option<&Values> {
        match &self.newest {
            _ if time == self.time && self.message.is_some() => Some(&self.values),
            Some((newest, values)) if time == *newest => Some(values),
            _ => None,
        }
    }

    /// Makes `time` the device's current one. The newest time's values are kept while older rows come, since a
    /// publisher goes on repeating those after a resend or a backlog.
    fn move_to(&mut self, time: Time) {
        if time == self.time {
            return;
        }
        let previous = (self.time, std::mem::take(&mut self.values));
        let (newest, values) = self.newest.take().unwrap_or(previous);
        self.time = time;
        if time == newest {
            self.values = values;
        } else if time < newest && !values.is_empty() {
            self.newest = Some((newest, values));
        }
    }

    fn value_count(&self) -> usize {
        self.values.len() + self.newest.as_ref().map_or(0, |(_, values)| values.len())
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

/// Returns a field's key and value in [`Values`].
fn digests(name: &str, value: Value<'_>) -> (u32, u64) {
    (Digest::of(name.as_bytes()).0 as u32, Digest::of_field(name, value).0)
}

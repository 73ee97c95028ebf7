//! Recognising what has been counted before: by a message's id, or by a row's content if asked to.
//!
//! All memory here is bounded, and what is forgotten counts again. So a limit can let a duplicate
//! through, and can never lose a reading.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use weir_cdm::policy::Policy;
use weir_cdm::time::{DAY, MINUTE, Time};

use super::retained::Topics;
use crate::decoded::{Decoded, Message, Row, Value};

/// How long an id other than `sender:number` is known. A device may use it again after that.
const ID_WINDOW: i64 = 10 * MINUTE;
const MOST_PER_DEVICE: usize = 1024;
const MOST_RECENT: usize = 1 << 17;
/// How long a silent sender is known.
const SENDER_WINDOW: i64 = 30 * DAY;
const MOST_SENDERS: usize = 1 << 14;
const MOST_RANGES_PER_SENDER: usize = 4096;
const MOST_RANGES: usize = 1 << 17;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Repeats {
    senders: Senders,
    ids: Recent,
    rows: Recent,
    /// The arrival of the last message that was noted.
    now: Time,
    /// The present message's rows. They are no repeats of each other.
    #[serde(skip)]
    fresh_rows: Vec<(u64, u64)>,
    /// The state keeps this under a key of its own.
    #[serde(skip)]
    pub topics: Topics,
}

/// FNV-1a with a final mix. It is part of the state's format, so it cannot be a library's choice.
#[derive(Clone, Copy)]
struct Digest(u64);

impl Digest {
    fn of(bytes: &[u8]) -> Self {
        Self(0xCBF2_9CE4_8422_2325).and(bytes)
    }

    fn and(self, bytes: &[u8]) -> Self {
        let hash =
            bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3));
        Self((hash ^ (hash >> 32) ^ bytes.len() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29))
    }
}

enum Id {
    Numbered { sender: u64, number: u64 },
    Other { device: u64, id: u64 },
}

fn id_of(policy: &Policy, message: &Message<'_>, decoded: &Decoded) -> Option<Id> {
    let id = decoded.id()?;
    if let Some((sender, number)) = id.rsplit_once(':').filter(|_| policy.dedupe.is_none())
        && let Ok(number) = number.parse()
    {
        return Some(Id::Numbered { sender: Digest::of(sender.as_bytes()).0, number });
    }
    let dimensions = decoded.rows().take(1).flat_map(Row::dimensions);
    let digests = dimensions.map(|(name, value)| Digest::of(name.as_bytes()).and(value.as_bytes()).0);
    let device = digests.fold(Digest::of(message.topic.as_bytes()).0, u64::wrapping_add);
    Some(Id::Other { device, id: Digest::of(id.as_bytes()).0 })
}

/// The same for the same fields in any order.
fn content(row: Row<'_>) -> u64 {
    let digests = row.fields().map(|(name, value)| {
        let name = Digest::of(name.as_bytes());
        match value {
            Value::Number(number) => {
                name.and(&number.mantissa().to_le_bytes()).and(&number.exponent().to_le_bytes())
            }
            Value::Flag(flag) => name.and(&[0xFF, flag.into()]),
            Value::Text(text) => name.and(text.as_bytes()),
        }
    });
    digests.fold(0, |sum, digest| sum.wrapping_add(digest.0))
}

impl Repeats {
    pub fn is_resend(&self, policy: &Policy, message: &Message<'_>, decoded: &Decoded) -> bool {
        match id_of(policy, message, decoded) {
            Some(Id::Numbered { sender, number }) => self.senders.contains(sender, number),
            Some(Id::Other { device, id }) => self.ids.contains(device, id, message.arrival, ID_WINDOW),
            None => false,
        }
    }

    pub fn note_id(&mut self, policy: &Policy, message: &Message<'_>, decoded: &Decoded) {
        match id_of(policy, message, decoded) {
            Some(Id::Numbered { sender, number }) => self.senders.insert(sender, number, message.arrival),
            Some(Id::Other { device, id }) => self.ids.insert(device, id, message.arrival),
            None => return,
        }
        self.now = message.arrival;
    }

    pub fn is_repeat(&self, policy: &Policy, device: &[u8], row: Row<'_>, arrival: Time) -> bool {
        policy.repeat_window.is_some_and(|window| {
            self.rows.contains(Digest::of(device).0, content(row), arrival, window.nanos())
        })
    }

    pub fn note_row(&mut self, policy: &Policy, device: &[u8], row: Row<'_>) {
        if policy.repeat_window.is_some() {
            self.fresh_rows.push((Digest::of(device).0, content(row)));
        }
    }

    pub fn end_message(&mut self, arrival: Time) {
        for (device, content) in self.fresh_rows.drain(..) {
            self.rows.insert(device, content, arrival);
            self.now = arrival;
        }
    }

    /// Drops what is too old to match, to keep the state small.
    pub fn expire(&mut self, policy: &Policy) {
        let (now, row_window) = (self.now, policy.repeat_window.map_or(-1, |window| window.nanos()));
        self.ids.retain(|arrival| is_within(arrival, now, ID_WINDOW));
        self.rows.retain(|arrival| is_within(arrival, now, row_window));
        self.senders.retain(|sender| is_within(sender.heard, now, SENDER_WINDOW));
    }
}

/// The clock may have been set back, so the window reaches both ways.
fn is_within(then: Time, now: Time, window: i64) -> bool {
    i128::from(then.abs_diff(now)) <= window.into()
}

/// Each device's latest digests with their arrival times, oldest first.
#[derive(Default, Serialize, Deserialize)]
struct Recent {
    devices: BTreeMap<u64, VecDeque<(u64, Time)>>,
    count: u32,
}

impl Recent {
    fn contains(&self, device: u64, digest: u64, now: Time, window: i64) -> bool {
        let Some(entries) = self.devices.get(&device) else { return false };
        let mut recent = entries.iter().rev().take_while(|entry| is_within(entry.1, now, window));
        recent.any(|entry| entry.0 == digest)
    }

    fn insert(&mut self, device: u64, digest: u64, now: Time) {
        if self.count as usize >= MOST_RECENT {
            self.halve();
        }
        let entries = self.devices.entry(device).or_default();
        if entries.len() >= MOST_PER_DEVICE {
            entries.pop_front();
        } else {
            self.count += 1;
        }
        entries.push_back((digest, now));
    }

    /// Takes from the devices that have most, and from the others only if there are too many of them.
    fn halve(&mut self) {
        let share = MOST_RECENT / 2 / self.devices.len().max(1);
        for entries in self.devices.values_mut() {
            entries.drain(..entries.len().saturating_sub(share));
            entries.shrink_to_fit();
        }
        self.retain(|_| true);
    }

    fn retain(&mut self, keep: impl Fn(Time) -> bool) {
        self.devices.retain(|_, entries| {
            entries.retain(|entry| keep(entry.1));
            !entries.is_empty()
        });
        self.count = self.devices.values().map(VecDeque::len).sum::<usize>() as u32;
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Senders {
    senders: BTreeMap<u64, Sender>,
    ranges: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct Sender {
    /// Inclusive, rising, and with gaps between them.
    ranges: VecDeque<(u64, u64)>,
    heard: Time,
}

impl Senders {
    fn contains(&self, sender: u64, number: u64) -> bool {
        self.senders.get(&sender).is_some_and(|Sender { ranges, .. }| {
            ranges
                .get(ranges.partition_point(|range| range.1 < number))
                .is_some_and(|range| range.0 <= number)
        })
    }

    /// The number must be new.
    fn insert(&mut self, sender: u64, number: u64, now: Time) {
        if self.senders.len() >= MOST_SENDERS || self.ranges as usize >= MOST_RANGES {
            self.forget_older_half();
        }
        let Sender { ranges, heard } = self.senders.entry(sender).or_default();
        let (before, next) = (ranges.len() as u32, ranges.partition_point(|range| range.1 < number));
        let joins_previous = next > 0 && ranges[next - 1].1.checked_add(1) == Some(number);
        let joins_next = ranges.get(next).is_some_and(|range| range.0.checked_sub(1) == Some(number));
        match (joins_previous, joins_next) {
            (true, true) => {
                ranges[next - 1].1 = ranges[next].1;
                ranges.remove(next);
            }
            (true, false) => ranges[next - 1].1 = number,
            (false, true) => ranges[next].0 = number,
            (false, false) => ranges.insert(next, (number, number)),
        }
        if ranges.len() > MOST_RANGES_PER_SENDER {
            ranges.pop_front();
        }
        *heard = now;
        self.ranges = (self.ranges + ranges.len() as u32).saturating_sub(before);
    }

    fn forget_older_half(&mut self) {
        let mut by_age: Vec<_> = self.senders.iter().map(|(&key, sender)| (sender.heard, key)).collect();
        by_age.sort_unstable();
        for (_, key) in &by_age[..by_age.len() / 2] {
            self.senders.remove(key);
        }
        self.retain(|_| true);
    }

    fn retain(&mut self, keep: impl Fn(&Sender) -> bool) {
        self.senders.retain(|_, sender| keep(sender));
        self.ranges = self.senders.values().map(|sender| sender.ranges.len() as u32).sum();
    }
}

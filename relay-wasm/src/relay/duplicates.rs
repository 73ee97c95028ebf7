//! Keeps readings from being counted twice. It recognises a resent message by the id that the decoder gave
//! it, and, if the stream's policy has a `repeat_window`, a repeated row (a device's readings at one time) by
//! its content.
//!
//! All memory here is bounded, and what is forgotten counts again. So a limit can let a duplicate
//! through, and can never lose a reading. The field names are those of the carried state, which the relay
//! saves across restarts.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_cdm::policy::Policy;
use weir_cdm::time::{Time, from_nanos};

use super::retained::RetainedFilter;
use crate::decoded::{Decoded, Message, Row};
use crate::digest::Digest;

/// How long an id other than `sender:number` is remembered. A device may use it again after that.
const ID_WINDOW: Duration = Duration::from_secs(10 * 60);
const MAX_DIGESTS_PER_DEVICE: usize = 1024;
/// The most digests of ids, and likewise of rows, over all devices.
const MAX_DIGESTS: usize = 1 << 17;
/// How long a silent sender is remembered.
const SENDER_WINDOW: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const MAX_SENDERS: usize = 1 << 14;
const MAX_RANGES_PER_SENDER: usize = 4096;
/// The most ranges of numbers over all senders.
const MAX_RANGES: usize = 1 << 17;

/// What the relay remembers in order to recognise duplicates.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct DuplicateFilter {
    /// The ids of the form `sender:number`.
    senders: Senders,
    /// All other ids.
    ids: RecentDigests,
    /// The contents of rows.
    rows: RecentDigests,
    /// The arrival of the last message that was noted.
    now: Time,
    /// The digests of the device and content of the current message's rows. They join `rows` only when
    /// the message ends, because the rows of one message are never repeats of each other.
    #[serde(skip)]
    fresh_rows: Vec<(u64, u64)>,
    /// Recognises replays of retained messages. The carried state keeps this under a key of its own.
    #[serde(skip)]
    pub topics: RetainedFilter,
}

/// A message's id. Every field but `number` is a digest.
enum Id {
    /// An id of the form `sender:number`, under a policy that names no `dedupe` field.
    Numbered { sender: u64, number: u64 },
    /// Any other id. It is unique only for its topic and the dimensions of its first row.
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

impl DuplicateFilter {
    /// Returns whether a message with this id has been counted.
    pub fn is_resend(&self, policy: &Policy, message: &Message<'_>, decoded: &Decoded) -> bool {
        match id_of(policy, message, decoded) {
            Some(Id::Numbered { sender, number }) => self.senders.contains(sender, number),
            Some(Id::Other { device, id }) => self.ids.contains(device, id, message.arrival, ID_WINDOW),
            None => false,
        }
    }

    /// Remembers the id of a message that has been counted.
    pub fn note_id(&mut self, policy: &Policy, message: &Message<'_>, decoded: &Decoded) {
        match id_of(policy, message, decoded) {
            Some(Id::Numbered { sender, number }) => self.senders.insert(sender, number, message.arrival),
            Some(Id::Other { device, id }) => self.ids.insert(device, id, message.arrival),
            None => return,
        }
        self.now = message.arrival;
    }

    /// Returns whether the device with this key sent the same fields within the policy's `repeat_window`.
    pub fn is_repeat(&self, policy: &Policy, device: &[u8], row: Row<'_>, arrival: Time) -> bool {
        policy.repeat_window.is_some_and(|window| {
            self.rows.contains(
                Digest::of(device).0,
                Digest::of_fields(row).0,
                arrival,
                from_nanos(window.nanos()),
            )
        })
    }

    /// Remembers a row that has been counted. This takes effect at [`DuplicateFilter::end_message`].
    pub fn note_row(&mut self, policy: &Policy, device: &[u8], row: Row<'_>) {
        if policy.repeat_window.is_some() {
            self.fresh_rows.push((Digest::of(device).0, Digest::of_fields(row).0));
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
        let now = self.now;
        let row_window = policy.repeat_window.map(|window| from_nanos(window.nanos()));
        self.ids.retain(|arrival| is_within(arrival, now, ID_WINDOW));
        self.rows.retain(|arrival| row_window.is_some_and(|window| is_within(arrival, now, window)));
        self.senders.retain(|sender| is_within(sender.heard, now, SENDER_WINDOW));
    }
}

/// Returns whether two times are at most `window` apart, either way, since the clock may have been set back.
fn is_within(then: Time, now: Time, window: Duration) -> bool {
    Duration::from_nanos(then.abs_diff(now)) <= window
}

/// Each device's latest digests with their arrival times, oldest first.
#[derive(Default, Serialize, Deserialize)]
struct RecentDigests {
    devices: BTreeMap<u64, VecDeque<(u64, Time)>>,
    /// The number of digests over all devices.
    count: u32,
}

impl RecentDigests {
    fn contains(&self, device: u64, digest: u64, now: Time, window: Duration) -> bool {
        let Some(entries) = self.devices.get(&device) else { return false };
        let mut recent = entries.iter().rev().take_while(|&&(_, arrival)| is_within(arrival, now, window));
        recent.any(|&(known, _)| known == digest)
    }

    fn insert(&mut self, device: u64, digest: u64, now: Time) {
        if self.count as usize >= MAX_DIGESTS {
            self.halve();
        }
        let entries = self.devices.entry(device).or_default();
        if entries.len() >= MAX_DIGESTS_PER_DEVICE {
            entries.pop_front();
        } else {
            self.count += 1;
        }
        entries.push_back((digest, now));
    }

    /// Evicts at least half the digests, by trimming every device to an equal share of its newest.
    fn halve(&mut self) {
        let share = MAX_DIGESTS / 2 / self.devices.len().max(1);
        for entries in self.devices.values_mut() {
            entries.drain(..entries.len().saturating_sub(share));
            entries.shrink_to_fit();
        }
        self.retain(|_| true);
    }

    /// Keeps the digests whose arrival times pass `keep`, drops devices that have none, and counts again.
    fn retain(&mut self, keep: impl Fn(Time) -> bool) {
        self.devices.retain(|_, entries| {
            entries.retain(|&(_, arrival)| keep(arrival));
            !entries.is_empty()
        });
        self.count = self.devices.values().map(VecDeque::len).sum::<usize>() as u32;
    }
}

/// The message numbers that have been counted, by the digest of their sender.
#[derive(Default, Serialize, Deserialize)]
struct Senders {
    senders: BTreeMap<u64, Sender>,
    /// The number of ranges over all senders.
    ranges: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct Sender {
    /// The first and last number of each range. The ranges ascend, and have gaps between them.
    ranges: VecDeque<(u64, u64)>,
    /// When the sender's last message arrived.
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

    /// Adds a number, which must be new, and joins the ranges that it touches.
    fn insert(&mut self, sender: u64, number: u64, now: Time) {
        if self.senders.len() >= MAX_SENDERS || self.ranges as usize >= MAX_RANGES {
            self.forget_older_half();
        }
        let Sender { ranges, heard } = self.senders.entry(sender).or_default();
        let before = ranges.len() as u32;
        let next = ranges.partition_point(|&(_, last)| last < number);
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
        if ranges.len() > MAX_RANGES_PER_SENDER {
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

    /// Keeps the senders that pass `keep`, and counts their ranges again.
    fn retain(&mut self, keep: impl Fn(&Sender) -> bool) {
        self.senders.retain(|_, sender| keep(sender));
        self.ranges = self.senders.values().map(|sender| sender.ranges.len() as u32).sum();
    }
}

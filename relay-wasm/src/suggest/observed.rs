//! Figures about one topic and its fields.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use weir_cdm::time::Time;

use super::is_identity_name;
use super::recognise::Recognised;
use crate::payload::names::BARE_FIELD;
use crate::{Decoded, Message, Value};

pub struct Topic {
    pub recognised: Recognised,
    /// Those that held readings.
    pub messages: u64,
    pub fields: BTreeMap<String, Field>,
    /// Why the latest message that was rejected was.
    pub fault: Option<String>,
    /// The first and last arrival, and how many came after the first. Retained messages show no pace.
    live: Option<(Time, Time, u64)>,
}

#[derive(Default)]
pub struct Field {
    pub count: u64,
    pub numbers: Option<Numbers>,
    /// Hashes of the first few values, if the field's name suggests a device's id.
    identities: BTreeSet<u64>,
}

#[derive(Clone, Copy)]
pub struct Numbers {
    pub low: f64,
    pub high: f64,
    /// The sum of the sizes of the changes from one reading to the next, and their number.
    pub travel: f64,
    pub steps: u64,
    pub ever_fell: bool,
    last: f64,
}

impl Topic {
    pub fn new(recognised: Recognised) -> Self {
        Self { recognised, messages: 0, fields: BTreeMap::new(), fault: None, live: None }
    }

    /// Gives the number of new fields, which is at most `room`.
    pub fn observe(&mut self, message: &Message<'_>, decoded: &Decoded, room: usize) -> usize {
        if decoded.rows().next().is_none() {
            return 0;
        }
        self.messages += 1;
        if !message.retain {
            let now = message.arrival;
            self.live = Some(self.live.map_or((now, now, 0), |(first, _, later)| (first, now, later + 1)));
        }
        let before = self.fields.len();
        for (name, value) in decoded.rows().flat_map(|row| row.fields()) {
            if self.fields.len() - before < room || self.fields.contains_key(name) {
                self.fields.entry(name.into()).or_default().observe(name, value);
            }
        }
        self.fields.len() - before
    }

    /// False where the topic carries bare values, so that only it can say what they are.
    pub fn has_fields_by_name(&self) -> bool {
        self.fields.keys().any(|name| name != BARE_FIELD)
    }

    /// The mean time between messages.
    pub fn interval(&self) -> Option<u64> {
        self.live.and_then(|(first, last, later)| last.abs_diff(first).checked_div(later))
    }
}

impl Field {
    const MOST_IDENTITIES: usize = 64;

    fn observe(&mut self, name: &str, value: Value<'_>) {
        self.count += 1;
        if self.identities.len() < Self::MOST_IDENTITIES && is_identity_name(name) {
            self.identities.insert(FixedState::default().hash_one(format!("{value:?}")));
        }
        let Value::Number(number) = value else { return };
        let last = number.to_f64();
        let first = Numbers { low: last, high: last, travel: 0.0, steps: 0, ever_fell: false, last };
        self.numbers = Some(self.numbers.map_or(first, |before| Numbers {
            travel: before.travel + (last - before.last).abs(),
            steps: before.steps + 1,
            ever_fell: before.ever_fell || last < before.last,
            ..first.merged(before)
        }));
    }

    /// Whether several devices take turns on the topic. An id that seldom repeats is a message's.
    pub fn tells_devices_apart(&self) -> bool {
        let distinct = self.identities.len();
        (2..Self::MOST_IDENTITIES).contains(&distinct) && distinct as u64 * 2 <= self.count
    }
}

impl Numbers {
    pub fn merged(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
            travel: self.travel + other.travel,
            steps: self.steps + other.steps,
            ever_fell: self.ever_fell || other.ever_fell,
            last: self.last,
        }
    }
}

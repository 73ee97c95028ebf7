//! Gathers statistics about one MQTT topic and the fields of its payloads, from which settings are suggested.
//! Those are the period (how long readings are collected before they are sent), the dimensions (fields that
//! say which device a reading is from) and the tolerances (the error that lossy merging may add).

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::fast::FixedState;
use weir_cdm::time::Time;

use super::is_identity_name;
use super::recognise::Recognised;
use crate::payload::names::BARE_FIELD;
use crate::{Decoded, Message, Value};

pub struct TopicStats {
    pub recognised: Recognised,
    /// The number of messages that held readings.
    pub messages: u64,
    pub fields: BTreeMap<String, FieldStats>,
    /// Why the last rejected message was rejected.
    pub last_rejection: Option<String>,
    /// The arrivals of live messages. Retained ones say nothing about how often a device publishes.
    live: Option<Arrivals>,
}

struct Arrivals {
    first: Time,
    last: Time,
    /// The number of messages after the first.
    gaps: u64,
}

#[derive(Default)]
pub struct FieldStats {
    /// The number of values seen.
    pub count: u64,
    /// `None` if no value was a number.
    pub numbers: Option<NumberStats>,
    /// Hashes of the first few values, if the field's name suggests a device's id.
    identities: BTreeSet<u64>,
}

/// The range of a field's numbers, and how they change.
#[derive(Clone, Copy)]
pub struct NumberStats {
    pub low: f64,
    pub high: f64,
    /// The sum of the absolute changes from one reading to the next.
    pub total_change: f64,
    /// The number of those changes.
    pub steps: u64,
    pub ever_fell: bool,
    last: f64,
}

impl TopicStats {
    pub fn new(recognised: Recognised) -> Self {
        Self { recognised, messages: 0, fields: BTreeMap::new(), last_rejection: None, live: None }
    }

    /// Adds a decoded message, and returns the number of new fields, which is at most `room`.
    pub fn observe(&mut self, message: &Message<'_>, decoded: &Decoded, room: usize) -> usize {
        if decoded.rows().next().is_none() {
            return 0;
        }
        self.messages += 1;
        if !message.retain {
            match &mut self.live {
                Some(arrivals) => {
                    arrivals.last = message.arrival;
                    arrivals.gaps += 1;
                }
                None => self.live = Some(Arrivals { first: message.arrival, last: message.arrival, gaps: 0 }),
            }
        }
        let before = self.fields.len();
        for (name, value) in decoded.rows().flat_map(|row| row.fields()) {
            if self.fields.len() - before < room || self.fields.contains_key(name) {
                self.fields.entry(name.into()).or_default().observe(name, value);
            }
        }
        self.fields.len() - before
    }

    /// Returns whether any payload named its fields. If all were bare values, only the topic says what they
    /// are.
    pub fn has_fields_by_name(&self) -> bool {
        self.fields.keys().any(|name| name != BARE_FIELD)
    }

    /// Returns the mean time between live messages, or `None` if there were fewer than two.
    pub fn interval(&self) -> Option<Duration> {
        let Arrivals { first, last, gaps } = self.live.as_ref()?;
        last.abs_diff(*first).checked_div(*gaps).map(Duration::from_nanos)
    }
}

impl FieldStats {
    const MAX_IDENTITIES: usize = 64;

    fn observe(&mut self, name: &str, value: Value<'_>) {
        self.count += 1;
        if self.identities.len() < Self::MAX_IDENTITIES && is_identity_name(name) {
            self.identities.insert(FixedState::default().hash_one(format!("{value:?}")));
        }
        let Value::Number(number) = value else { return };
        let last = number.to_f64();
        let first =
            NumberStats { low: last, high: last, total_change: 0.0, steps: 0, ever_fell: false, last };
        self.numbers = Some(self.numbers.map_or(first, |before| NumberStats {
            total_change: before.total_change + (last - before.last).abs(),
            steps: before.steps + 1,
            ever_fell: before.ever_fell || last < before.last,
            ..first.merged(before)
        }));
    }

    /// Returns whether the field seems to identify several devices that share the topic. An id that seldom
    /// repeats identifies messages instead.
    pub fn tells_devices_apart(&self) -> bool {
        let distinct = self.identities.len();
        (2..Self::MAX_IDENTITIES).contains(&distinct) && distinct as u64 * 2 <= self.count
    }
}

impl NumberStats {
    /// Returns the statistics of both sets of numbers together.
    pub fn merged(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
            total_change: self.total_change + other.total_change,
            steps: self.steps + other.steps,
            ever_fell: self.ever_fell || other.ever_fell,
            last: self.last,
        }
    }
}

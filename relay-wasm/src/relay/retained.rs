//! Tells a retained MQTT message that is new from one that the broker has delivered before. A broker replays
//! a topic's retained message at each new subscription, and its readings must not be counted twice.
//!
//! A broker does not say which live messages it retains, so the relay keeps a digest of the last
//! message on every topic. The digests are part of the carried state, which the relay saves across restarts.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use crate::decoded::Message;

/// The size of a [`TopicDigests`] in the carried state.
const ENTRY_BYTES: usize = 16;

/// What the relay has seen on each topic.
#[derive(Default)]
pub(super) struct RetainedFilter {
    /// In the order in which the topics came, so that an entry keeps its place in the carried state.
    entries: Vec<TopicDigests>,
    positions: HashMap<u64, usize, FixedState>,
    /// Whether readings were counted on topics that have no entry.
    incomplete: bool,
}

/// Digests of a topic and of two of its payloads.
struct TopicDigests {
    topic: u64,
    /// The last message that was taken as new.
    latest: u32,
    /// The last replay, or the first message if there was none. The broker goes on replaying it for
    /// as long as later messages are published without the retain flag.
    retained: u32,
}

/// Whether a message has been delivered before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    First,
    Repeated,
    /// It is a replay on a topic whose earlier messages may not have been remembered.
    Unknown,
}

impl RetainedFilter {
    /// Returns the memory for a carried state that lists no topics, such as an older module's.
    pub fn incomplete() -> Self {
        Self { incomplete: true, ..Self::default() }
    }

    /// Reads what [`RetainedFilter::to_bytes`] wrote. `None` if the bytes are malformed.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&incomplete, mut rest) = bytes.split_first()?;
        let mut topics = Self { incomplete: incomplete != 0, ..Self::default() };
        while !rest.is_empty() {
            topics.insert(TopicDigests {
                topic: u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?),
                latest: u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?),
                retained: u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?),
            });
        }
        Some(topics)
    }

    /// Returns the form for the carried state. Entries have a fixed size, so a live message on a known
    /// topic changes at most four of these bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(1 + ENTRY_BYTES * self.entries.len());
        bytes.push(self.incomplete.into());
        for entry in &self.entries {
            bytes.extend(entry.topic.to_le_bytes());
            bytes.extend(entry.latest.to_le_bytes());
            bytes.extend(entry.retained.to_le_bytes());
        }
        bytes
    }

    /// Returns whether the message has been delivered before. Also remembers it, unless its topic is new
    /// and `max_topics` are known already.
    pub fn observe(&mut self, message: &Message<'_>, max_topics: usize) -> Delivery {
        let topic = digest(message.topic.as_bytes());
        let payload = digest(message.payload) as u32;
        let Some(&position) = self.positions.get(&topic) else {
            let is_unknown = message.retain && self.incomplete;
            if self.entries.len() < max_topics {
                self.insert(TopicDigests { topic, latest: payload, retained: payload });
            } else {
                self.incomplete = true;
            }
            return if is_unknown { Delivery::Unknown } else { Delivery::First };
        };
        let entry = &mut self.entries[position];
        if message.retain {
            let is_repeated = payload == entry.latest || payload == entry.retained;
            entry.retained = payload;
            if is_repeated {
                return Delivery::Repeated;
            }
        }
        entry.latest = payload;
        Delivery::First
    }

    fn insert(&mut self, entry: TopicDigests) {
        self.positions.insert(entry.topic, self.entries.len());
        self.entries.push(entry);
    }
}

/// A multiply-and-shift hash. It is part of the state's format, so it cannot be a library's choice,
/// and it takes eight bytes a step because every payload passes through it.
fn digest(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, word: u64| {
        let product = (hash ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        product ^ (product >> 32)
    };
    let (words, rest) = bytes.as_chunks::<8>();
    let last_word = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let hash = words.iter().fold(0, |hash, word| mix(hash, u64::from_le_bytes(*word)));
    mix(mix(hash, last_word), bytes.len() as u64)
}

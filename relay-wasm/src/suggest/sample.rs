//! What a survey keeps of one MQTT topic: its first messages, and how many there were and how far apart.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use weir_cdm::policy::Policy;
use weir_cdm::time::Time;

use super::opaque::PayloadKind;
use super::recognise::{self, Recognised};
use super::{columns, opaque, words};
use crate::payload::BuiltIn;
use crate::payload::document::Document;
use crate::payload::names::BARE_FIELD;
use crate::{Decoded, Decoder, Message};

/// The most field names that are kept for one topic.
const MAX_FIELDS: usize = 200;

#[derive(Default)]
pub struct TopicSample {
    /// The number of messages, including those that were not kept.
    pub messages: u64,
    pub kept: Vec<KeptMessage>,
    /// The arrivals of live messages. Retained ones say nothing about how often a device publishes.
    live: Option<Arrivals>,
}

pub struct KeptMessage {
    /// The message's place among those of all topics.
    pub number: u64,
    pub payload: Vec<u8>,
    /// `None` for a retained message, and for one from a capture that has no arrivals.
    pub arrival: Option<Time>,
}

struct Arrivals {
    first: Time,
    last: Time,
    /// The number of messages after the first.
    gaps: u64,
}

impl KeptMessage {
    /// Returns the message for a decoder. Without an arrival, it is dated so that no real time is ahead of it.
    pub fn on<'a>(&'a self, topic: &'a str) -> Message<'a> {
        let arrival = self.arrival.unwrap_or(columns::PLAUSIBLE_TIMES.end);
        Message { topic, payload: &self.payload, arrival, retain: self.arrival.is_none() }
    }
}

impl TopicSample {
    pub fn count(&mut self, arrival: Option<Time>) {
        self.messages += 1;
        let Some(arrival) = arrival else { return };
        match &mut self.live {
            Some(arrivals) => {
                arrivals.last = arrival;
                arrivals.gaps += 1;
            }
            None => self.live = Some(Arrivals { first: arrival, last: arrival, gaps: 0 }),
        }
    }

    pub fn payloads(&self) -> impl Iterator<Item = &[u8]> {
        self.kept.iter().map(|message| message.payload.as_slice())
    }

    /// Returns the mean time between live messages, or `None` if there were fewer than two.
    pub fn interval(&self) -> Option<Duration> {
        let Arrivals { first, last, gaps } = self.live.as_ref()?;
        last.abs_diff(*first).checked_div(*gaps).map(Duration::from_nanos)
    }
}

/// A topic, with what is needed to tell which other topics carry the same kind of data.
pub struct Topic<'a> {
    pub name: &'a str,
    pub sample: &'a TopicSample,
    pub recognised: Recognised,
    /// The names of its fields. Those of plain JSON and CBOR have no array positions and no devices' addresses.
    pub fields: BTreeSet<String>,
    /// The unit that its payloads state beside a value, if any.
    pub unit: Option<String>,
    pub has_readings: bool,
    /// Why the last rejected message was rejected.
    pub last_rejection: Option<String>,
}

impl<'a> Topic<'a> {
    /// Returns `None` if no message was kept. `decoders` holds a decoder for each of the settings met so far.
    pub fn new(
        name: &'a str,
        sample: &'a TopicSample,
        decoders: &mut BTreeMap<&'static str, BuiltIn>,
    ) -> Option<Self> {
        let recognised = usual_format(name, sample)?;
        let mut topic = Self {
            name,
            sample,
            recognised,
            fields: BTreeSet::new(),
            unit: None,
            has_readings: false,
            last_rejection: None,
        };
        if topic.recognised.settings == Recognised::VERBATIM {
            topic.has_readings = true;
            topic.fields.insert(opaque::kind(sample.payloads()).name().into());
            return Some(topic);
        }
        let decoder = decoders.entry(topic.recognised.settings).or_insert_with_key(|settings| {
            let policy = Policy::from_toml(&format!("name = 'survey'\ntopic = '#'\n{settings}"));
            let no_state = &[];
            BuiltIn::open(&policy.expect("the keys are our own"), no_state).expect("the keys are our own")
        });
        let mut decoded = Decoded::default();
        let mut document = Document::default();
        for message in &sample.kept {
            decoded.clear();
            if let Err(cause) = decoder.decode(&message.on(name), &mut decoded) {
                topic.last_rejection = Some(cause.0);
                continue;
            }
            topic.has_readings |= decoded.rows().next().is_some();
            if !topic.recognised.is_generic() {
                decoded.rows().flat_map(|row| row.fields()).for_each(|(field, _)| topic.add_field(field));
            } else if let Some(top) = topic.recognised.scan(&message.payload, &mut document) {
                columns::visit_outline(top, &mut String::new(), &mut |field, node| {
                    if topic.unit.is_none() && words::is_unit_key(field) {
                        topic.unit = node.spelling().map(String::from);
                    }
                    topic.add_field(if field.is_empty() { BARE_FIELD } else { field });
                });
            }
        }
        Some(topic)
    }

    fn add_field(&mut self, field: &str) {
        if self.fields.len() < MAX_FIELDS && !self.fields.contains(field) {
            self.fields.insert(field.into());
        }
    }

    /// Returns whether any payload named its fields. If all were bare values, only the topic says what they
    /// are.
    pub fn has_fields_by_name(&self) -> bool {
        self.fields.iter().any(|name| name != BARE_FIELD)
    }

    /// Returns whether the payloads have a field such as `value`, whose name does not say what it measures.
    pub fn has_unnamed_value(&self) -> bool {
        self.recognised.is_generic()
            && self.fields.iter().any(|name| !name.contains("[]") && words::is_value_key(name))
    }
}

/// Returns how to read the topic. Some of a device's messages may be a plain word, as a last will is, or damaged,
/// so a format needs only a quarter of them.
fn usual_format(name: &str, sample: &TopicSample) -> Option<Recognised> {
    let mut votes = BTreeMap::<Recognised, usize>::new();
    for message in &sample.kept {
        *votes.entry(recognise::recognise(&message.on(name))?).or_default() += 1;
    }
    let weight = |(format, count): &(Recognised, usize)| {
        if format.settings == Recognised::PLAIN { *count } else { count * 3 }
    };
    let usual = votes.into_iter().max_by_key(weight)?.0;
    if usual.settings == Recognised::PLAIN && opaque::kind(sample.payloads()) != PayloadKind::Readings {
        return Some(Recognised { settings: Recognised::VERBATIM, pattern: None });
    }
    Some(usual)
}

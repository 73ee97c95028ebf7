//! Suggests streams for the messages that an MQTT broker carries. A stream is the messages that match one topic
//! pattern, and its policy says how to read them and how much error compressing their readings may add.
//!
//! Each message's publisher or format is recognised, and the message is decoded. Only statistics about its
//! topic and fields are kept. Topics that carry the same kind of data are then grouped into topic patterns,
//! and each group is written as a `[[stream]]` table for a gateway's configuration.

mod observed;
mod patterns;
mod recognise;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use weir_cdm::policy::Policy;
use weir_cdm::settings::quoted;
use weir_cdm::time::{HOUR, MINUTE, from_nanos};
use weir_cdm::units::Span;

use self::observed::TopicStats;
use self::recognise::Recognised;
use crate::payload::BuiltIn;
use crate::{Decoded, Decoder, Message};

/// Statistics of the messages seen on a broker, in bounded memory, from which streams are suggested.
#[derive(Default)]
pub struct Survey {
    topics: BTreeMap<String, TopicStats>,
    /// A decoder for each of the policy settings that messages were recognised as needing.
    decoders: BTreeMap<&'static str, BuiltIn>,
    decoded: Decoded,
    /// The number of fields over all topics.
    fields: usize,
    /// The number of messages that were ignored because there were too many topics, or theirs was too long.
    messages_passed_over: u64,
}

impl Survey {
    const MAX_TOPICS: usize = 5_000;
    const MAX_TOPIC_BYTES: usize = 512;
    const MAX_FIELDS: usize = 50_000;
    const MAX_STREAMS: usize = 50;

    /// Adds a message to the statistics, unless it is of a kind that holds no readings.
    pub fn observe(&mut self, message: &Message<'_>) {
        let Some(recognised) = recognise::recognise(message) else { return };
        let is_full = self.topics.len() == Self::MAX_TOPICS && !self.topics.contains_key(message.topic);
        if is_full || message.topic.len() > Self::MAX_TOPIC_BYTES {
            self.messages_passed_over += 1;
            return;
        }
        let topic =
            self.topics.entry(message.topic.into()).or_insert_with(|| TopicStats::new(recognised.clone()));
        // A device's first message may be a plain word, as a last will is, or damaged.
        if !topic.has_fields_by_name() && recognised.settings != Recognised::PLAIN {
            topic.recognised = recognised;
        }
        let decoder = self.decoders.entry(topic.recognised.settings).or_insert_with_key(|settings| {
            let policy = Policy::from_toml(&format!("name = 'survey'\ntopic = '#'\n{settings}"));
            let no_state = &[];
            BuiltIn::open(&policy.expect("the keys are our own"), no_state).expect("the keys are our own")
        });
        self.decoded.clear();
        match decoder.decode(message, &mut self.decoded) {
            Ok(()) => self.fields += topic.observe(message, &self.decoded, Self::MAX_FIELDS - self.fields),
            Err(cause) => topic.last_rejection = Some(cause.0),
        }
    }

    /// Returns commented `[[stream]]` tables in TOML, the busiest first, and comments on what they leave out.
    pub fn streams_toml(&self) -> String {
        let topics = self.topics.iter().map(|(name, topic)| (name.as_str(), topic));
        // Sparkplug's data cannot be read before a birth, and its stream is wanted all the same.
        let (usable, others): (Vec<_>, Vec<_>) =
            topics.partition(|(_, topic)| topic.messages > 0 || topic.recognised.pattern.is_some());
        let mut groups = patterns::group(usable);
        groups.sort_by_key(|group| std::cmp::Reverse(group.messages()));

        let mut names = Vec::new();
        let mut parts: Vec<_> =
            groups.iter().take(Self::MAX_STREAMS).map(|group| table::write(group, &mut names)).collect();
        let quieter = groups
            .iter()
            .skip(Self::MAX_STREAMS)
            .map(|group| format!("{}: too many streams", quoted(&group.pattern)));
        let unread = others.iter().filter_map(|(name, topic)| {
            Some(format!("{}: {}", quoted(name), quoted(topic.last_rejection.as_ref()?)))
        });
        let mut left_out: Vec<_> = quieter.chain(unread).collect();
        if left_out.len() > Self::MAX_STREAMS {
            let more = left_out.drain(Self::MAX_STREAMS..).count();
            left_out.push(format!("{more} more"));
        }
        if self.messages_passed_over > 0 {
            left_out.push(format!("{} messages on too many or too long topics", self.messages_passed_over));
        }
        if !left_out.is_empty() {
            parts.push(left_out.iter().map(|line| format!("# Left out: {line}\n")).collect());
        }
        parts.join("\n")
    }
}

/// Returns a period that holds fifty readings `interval` apart, or an hour if that is shorter. A frame's
/// overhead is paid once in each period.
pub(crate) fn period_for(interval: Option<Duration>) -> Span {
    let wanted = interval.unwrap_or_default().saturating_mul(50);
    let period = [MINUTE, 5 * MINUTE, 15 * MINUTE].into_iter().find(|&period| from_nanos(period) >= wanted);
    Span::from_nanos(period.unwrap_or(HOUR))
}

/// Returns whether a field's name suggests that it says which device a reading is from.
pub(crate) fn is_identity_name(name: &str) -> bool {
    const NAMES: [&str; 18] = [
        "device", "sensor", "node", "station", "site", "location", "machine", "asset", "meter", "host",
        "mote", "serial", "mac", "deveui", "model", "channel", "name", "tag",
    ];
    let lower = name.to_lowercase();
    let last_word = lower.rsplit(['_', '-', '.', ' ']).next().unwrap_or_default();
    let is_known = |name: &str| NAMES.contains(&name);
    is_known(&lower)
        || ["id", "name"].contains(&last_word)
        || ["id", "name"].iter().any(|end| lower.strip_suffix(end).is_some_and(is_known))
}

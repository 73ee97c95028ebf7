//! Suggests streams for the messages that an MQTT broker carries. A stream is the messages that match one topic
//! pattern, and its policy says how to read them and how much error compressing their readings may add.
//!
//! A [`Survey`] keeps a sample of each topic. Each topic's publisher or format is recognised, and topics that
//! carry the same kind of data are grouped into patterns. For each group, `layout` finds the rows in the payloads,
//! the sample is decoded under those keys, and `tolerance` judges each measure from the readings that come out.

mod columns;
mod comments;
mod layout;
mod observed;
mod opaque;
mod patterns;
mod period;
mod quality;
mod recognise;
mod roles;
mod sample;
mod sites;
mod table;
mod tolerance;
mod words;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use weir_cdm::settings::quoted;
use weir_cdm::time::Time;

pub(crate) use self::period::period_for;
use self::sample::{KeptMessage, Topic, TopicSample};
pub use self::table::SuggestedStream;
pub(crate) use self::words::is_identity_name;
use crate::Message;

/// A sample of the messages seen on a broker, in bounded memory, from which streams are suggested.
#[derive(Default)]
pub struct Survey {
    topics: BTreeMap<String, TopicSample>,
    /// Names that the site may go by.
    site_names: Vec<String>,
    kept_messages: u64,
    kept_bytes: usize,
    /// The number of messages that were ignored because there were too many topics, or theirs was too long.
    messages_passed_over: u64,
}

/// The streams that suit the messages of a [`Survey`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Suggestion {
    /// The streams, the busiest first.
    pub streams: Vec<SuggestedStream>,
    /// The site's name, if the topics name exactly one.
    pub site: Option<String>,
    /// Each thing that no stream covers, with the reason.
    pub left_out: Vec<String>,
}

impl Survey {
    const MAX_TOPICS: usize = 5_000;
    const MAX_TOPIC_BYTES: usize = 512;
    const MAX_STREAMS: usize = 50;
    const MAX_SAMPLE_BYTES: usize = 32 << 20;
    /// Half of the sample's room is reserved for this many first messages of each topic, so that busy topics do not
    /// crowd out slow ones.
    const RESERVED_MESSAGES: usize = 10;
    /// Roughly the memory that a kept message takes besides its payload.
    const MESSAGE_OVERHEAD_BYTES: usize = 64;

    /// Gives a name that the site may go by. A topic level with this text becomes the dimension `site`.
    pub fn add_site_name(&mut self, name: &str) {
        self.site_names.push(name.into());
    }

    /// Adds a message to the sample, unless it is of a kind that holds no readings.
    pub fn observe(&mut self, message: &Message<'_>) {
        self.observe_at(message.topic, message.payload, Some(message.arrival).filter(|_| !message.retain));
    }

    /// As [`Survey::observe`]. `arrival` is `None` if it is unknown, or if the message is a retained one.
    pub fn observe_at(&mut self, topic: &str, payload: &[u8], arrival: Option<Time>) {
        if recognise::recognise(&Message { topic, payload, arrival: 0, retain: false }).is_none() {
            return;
        }
        let is_new = !self.topics.contains_key(topic);
        let kept = self.topics.get(topic).map_or(0, |sample| sample.kept.len());
        let room =
            if kept < Self::RESERVED_MESSAGES { Self::MAX_SAMPLE_BYTES } else { Self::MAX_SAMPLE_BYTES / 2 };
        let size = payload.len() + Self::MESSAGE_OVERHEAD_BYTES;
        let fits = self.kept_bytes + size <= room;
        if is_new && (!fits || self.topics.len() == Self::MAX_TOPICS || topic.len() > Self::MAX_TOPIC_BYTES) {
            self.messages_passed_over += 1;
            return;
        }
        let sample = self.topics.entry(topic.into()).or_default();
        sample.count(arrival);
        if fits {
            sample.kept.push(KeptMessage { number: self.kept_messages, payload: payload.into(), arrival });
            self.kept_messages += 1;
            self.kept_bytes += size;
        }
    }

    /// Works out the streams from the sample so far.
    pub fn suggest(&self) -> Suggestion {
        let mut decoders = BTreeMap::new();
        let topics: Vec<_> =
            self.topics.iter().filter_map(|(name, sample)| Topic::new(name, sample, &mut decoders)).collect();
        // Sparkplug's data cannot be read before a birth, and its stream is wanted all the same.
        let (usable, others): (Vec<_>, Vec<_>) =
            topics.iter().partition(|topic| topic.has_readings || topic.recognised.pattern.is_some());
        let site_names: Vec<_> = self.site_names.iter().map(String::as_str).collect();
        let mut groups = patterns::group(usable, &site_names);
        groups.sort_by_key(|group| Reverse(group.messages()));

        let mut names = Vec::new();
        let mut streams = Vec::new();
        let mut left_out = Vec::new();
        for group in &groups {
            let pattern = quoted(&group.pattern());
            if streams.len() == Self::MAX_STREAMS {
                left_out.push(format!("{pattern}: too many streams"));
                continue;
            }
            match SuggestedStream::new(group, &mut names) {
                Ok(stream) => streams.push(stream),
                Err(cause) => left_out.push(format!("{pattern}: {}", quoted(&cause))),
            }
        }
        left_out.extend(others.iter().filter_map(|topic| {
            Some(format!("{}: {}", quoted(topic.name), quoted(topic.last_rejection.as_ref()?)))
        }));
        if left_out.len() > Self::MAX_STREAMS {
            let more = left_out.drain(Self::MAX_STREAMS..).count();
            left_out.push(format!("{more} more"));
        }
        if self.messages_passed_over > 0 {
            left_out.push(format!("{} messages on too many or too long topics", self.messages_passed_over));
        }
        let mut sites: BTreeSet<_> = groups.iter().filter_map(|group| group.site).collect();
        let site = sites.pop_first().filter(|_| sites.is_empty()).map(String::from);
        Suggestion { streams, site, left_out }
    }

    /// Returns [`Suggestion::streams_toml`] for the sample so far.
    pub fn streams_toml(&self) -> String {
        self.suggest().streams_toml()
    }
}

impl Suggestion {
    /// Returns commented `[[stream]]` tables in TOML, the busiest first, and comments on what they leave out.
    pub fn streams_toml(&self) -> String {
        let mut parts: Vec<_> = self.streams.iter().map(SuggestedStream::stream_toml).collect();
        if !self.left_out.is_empty() {
            parts.push(self.left_out.iter().map(|line| format!("# Left out: {line}\n")).collect());
        }
        parts.join("\n")
    }
}

//! Reads Sparkplug B. An edge node or one of its devices first sends a birth message, which names its
//! metrics and gives their types. Its data messages may then refer to a metric by a numeric alias alone.
//!
//! [`compression`] unpacks a payload, [`session`] decides whether the last birth still applies to it, and
//! [`metrics`] reads its values. They go to the sink, which applies the stream's settings, as one row of readings
//! for each time. The topic supplies the rows' dimensions, the names and values that identify their device.

mod compression;
mod metrics;
mod properties;
mod session;
mod wire;

use weir_cdm::policy::Policy;
use weir_cdm::sparkplug::{MessageKind, NAMESPACE, SparkplugTopic};
use weir_cdm::time::from_nanos;
use weir_cdm::topic::{Level, TopicPattern};
use weir_cdm::units::Span;

use self::metrics::{Counts, MetricReader, Repeats};
use self::session::Source;
use super::batch::Batch;
use super::memory::{Births, DecoderState, MetricTable, Samples};
use super::names::Globs;
use super::sink::Sink;
use crate::digest::Digest;
use crate::{Event, Rejection};

pub struct Sparkplug {
    pattern: TopicPattern,
    excluded_topics: Globs,
    /// Device ids that stand for all devices: an arbitrary one, and one that each excluded glob would match.
    sample_devices: Vec<String>,
    /// The least time between two requests for a node's births. If `None`, no request is ever sent.
    rebirth_interval: Option<Span>,
}

impl Sparkplug {
    pub fn new(policy: &Policy) -> Self {
        let globs = policy.exclude_topics.iter().flat_map(|globs| &globs.0);
        let last_levels = globs.filter_map(|glob| glob.rsplit('/').next());
        Self {
            pattern: policy.topic.clone(),
            excluded_topics: Globs::new(policy.exclude_topics.as_ref()),
            // No real id has a `+`, so only wildcards match it.
            sample_devices: last_levels.chain(["*"]).map(|level| level.replace(['*', '?'], "+")).collect(),
            rebirth_interval: policy.rebirth_interval,
        }
    }

    /// Writes the metrics of the sink's message as rows, and updates what is remembered of its node. An empty
    /// payload stands for a message that the gateway has withheld.
    pub fn read(
        &self,
        memory: &mut DecoderState,
        batch: &mut Batch,
        sink: &mut Sink<'_>,
    ) -> Result<(), Rejection> {
        let message = sink.message;
        let Some(topic) = SparkplugTopic::parse(message.topic) else {
            return if message.payload.is_empty() { Ok(()) } else { check_other_topic(message.topic) };
        };
        if topic.kind == MessageKind::Command {
            return Ok(());
        }
        let source = Source::new(topic);
        if message.payload.is_empty() {
            source.handle_unread(&mut memory.births);
            return Ok(());
        }
        let outcome = self.read_payload(&source, memory, batch, sink);
        if memory.samples.end_message(outcome.is_ok()) {
            sink.advise_once(Samples::TOO_MANY);
        }
        outcome
    }

    fn read_payload(
        &self,
        source: &Source<'_>,
        memory: &mut DecoderState,
        batch: &mut Batch,
        sink: &mut Sink<'_>,
    ) -> Result<(), Rejection> {
        let DecoderState { births, samples, first_units, .. } = memory;
        let message = sink.message;
        let payload = compression::decode(message.payload).inspect_err(|_| source.handle_unread(births))?;
        let verdict = source.handle_message(births, message, &payload, || self.sees_all(&source.topic));
        if verdict.has_voided_aliases && !verdict.is_repeat {
            self.ask_for_birth(source, births, sink);
        }
        if source.topic.kind == MessageKind::Death {
            return Ok(());
        }

        self.dimensions(&source.topic, sink);
        let is_birth = source.topic.kind == MessageKind::Birth;
        let mut reader = MetricReader {
            known: births.get(&source.key).filter(|_| verdict.is_current && !is_birth),
            born: (verdict.is_current && is_birth).then(MetricTable::default),
            samples,
            first_units,
            device: Digest::of(source.key.as_bytes()),
            repeats: match (verdict.is_repeat, is_birth || message.retain) {
                (true, _) => Repeats::Always,
                (false, true) => Repeats::IfKnown,
                (false, false) => Repeats::Never,
            },
            batch,
            sink,
            counts: Counts::default(),
        };
        reader.read(&payload.metrics, wire::stamp(payload.timestamp))?;
        let MetricReader { born, counts, .. } = reader;

        if let Some(table) = born
            && !source.define(births, table, &payload)
        {
            sink.advise_once(
                "there are too many Sparkplug aliases to remember; split the nodes over several streams",
            );
        }
        if counts.undefined > 0 && !is_birth {
            if verdict.is_current {
                self.ask_for_birth(source, births, sink);
            }
            if counts.named == 0 {
                return Err(self.unknown_aliases());
            }
        }
        batch.flush(sink)
    }

    /// Returns whether the stream gets every numbered message of the topic's node, whatever devices it has.
    fn sees_all(&self, topic: &SparkplugTopic<'_>) -> bool {
        let is_seen = |topic: String| self.pattern.matches(&topic) && !self.excluded_topics.matches(&topic);
        let sees_device = |device| {
            ["DBIRTH", "DDATA", "DDEATH"]
                .iter()
                .all(|kind| is_seen(format!("{}/{device}", topic.of_type(kind))))
        };
        ["NBIRTH", "NDATA"].iter().all(|kind| is_seen(topic.of_type(kind)))
            && self.sample_devices.iter().all(sees_device)
    }

    /// Asks the node to send its births again if the policy allows that, and otherwise warns.
    fn ask_for_birth(&self, source: &Source<'_>, births: &mut Births, sink: &mut Sink<'_>) {
        let Some(interval) = self.rebirth_interval else {
            return sink.advise_once(
                "a Sparkplug birth may have been missed, so values that depend on it are left out until the next one; set rebirth_interval, and the gateway will ask for it",
            );
        };
        let now = sink.message.arrival;
        if births.claim_rebirth_request(&source.node, now, from_nanos(interval.nanos())) {
            sink.event(Event::Publish {
                topic: source.topic.of_type("NCMD"),
                payload: wire::rebirth_request(now),
            });
        }
    }

    fn unknown_aliases(&self) -> Rejection {
        let remedy = match self.rebirth_interval {
            Some(_) => "the node is asked for a new one, which has to be within max_payload",
            None => "restart the node, or set rebirth_interval",
        };
        Rejection(format!("unknown Sparkplug alias: no current birth defines it; {remedy}"))
    }

    /// Adds the topic's dimensions. The whole topic, which differs between a birth and its data, cannot be a
    /// dimension, so unnamed levels get Sparkplug's own names.
    fn dimensions(&self, topic: &SparkplugTopic<'_>, sink: &mut Sink<'_>) {
        let has_names = self.pattern.names().next().is_some();
        self.pattern
            .dimensions(sink.message.topic)
            .for_each(|(name, value)| sink.dimensions().push(name, value));
        if let Some(prefix) = topic.prefix.strip_suffix('/').filter(|_| !has_names) {
            sink.dimensions().push("prefix", prefix);
        }
        let start = topic.prefix.matches('/').count();
        for (name, offset, value) in
            [("group", 1, Some(topic.group)), ("node", 3, Some(topic.node)), ("device", 4, topic.device)]
        {
            match (self.pattern.levels().get(start + offset), value) {
                // The pattern has made this level a dimension already, or the topic has no such level.
                (Some(Level::Named(_)), _) | (_, None) => {}
                // If the pattern names some levels, its unnamed wildcards are not dimensions.
                (Some(Level::Any), _) if has_names => {}
                (_, Some(value)) => sink.dimensions().push(name, value),
            }
        }
    }
}

/// Accepts a host's state, and a death or command whose topic has the wrong number of levels, as none of them holds
/// a reading.
fn check_other_topic(topic: &str) -> Result<(), Rejection> {
    let levels: Vec<&str> = topic.split('/').collect();
    let start = levels.iter().position(|&level| level == NAMESPACE).unwrap_or(0);
    match levels[start..] {
        [_, "STATE", _] | ["STATE", _] | [_, _, "NDEATH" | "DDEATH" | "NCMD" | "DCMD", ..] => Ok(()),
        _ => Err(Rejection("the topic is not spBv1.0/group/type/node, or that and /device".into())),
    }
}

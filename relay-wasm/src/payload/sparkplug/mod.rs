//! Reads Sparkplug B. An edge node or one of its devices first sends a birth message, which names its
//! metrics and gives their types. Its data messages may then refer to a metric by a numeric alias alone.
//!
//! Metrics are written to the sink, which applies the stream's settings, as one row of readings for each time.
//! The topic supplies the rows' dimensions, the names and values that identify their device.

mod births;
mod wire;

use prost::Message as _;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::Policy;
use weir_cdm::time::{MILLISECOND, Time, from_nanos};
use weir_cdm::topic::{Level, TopicPattern};
use weir_cdm::units::Span;

pub use self::births::Births;
use self::births::MetricTable;
use self::wire::{Metric, MetricValue, Payload};
use super::batch::Batch;
use super::clock::RowTime;
use super::sink::Sink;
use super::text::Raw;
use super::{MAX_FIELD_NAME_BYTES, too_deep};
use crate::{Event, Rejection};

/// How deep templates may nest. Decoding each level copies all that is below it.
const MAX_TEMPLATE_DEPTH: usize = 8;
/// The metric that asks a node to send its births again.
const REBIRTH: &str = "Node Control/Rebirth";

pub struct Sparkplug {
    pattern: TopicPattern,
    /// The least time between two requests for a node's births. If `None`, no request is ever sent.
    rebirth_interval: Option<Span>,
}

impl Sparkplug {
    pub fn new(policy: &Policy) -> Self {
        Self { pattern: policy.topic.clone(), rebirth_interval: policy.rebirth_interval }
    }

    /// Writes the metrics of the sink's message as rows. A birth also updates `births`. Data with unknown
    /// aliases may cause a request for a new birth, and is rejected if none of its metrics is known.
    pub fn read(&self, births: &mut Births, batch: &mut Batch, sink: &mut Sink<'_>) -> Result<(), Rejection> {
        let levels: Vec<&str> = sink.message.topic.split('/').collect();
        // A bridge may have put levels of its own in front.
        let start = levels.iter().position(|&level| level == "spBv1.0").unwrap_or(0);
        let (group, kind, node, device) = match levels[start..] {
            [_, "STATE", _] | ["STATE", _] | [_, _, "NDEATH" | "DDEATH" | "NCMD" | "DCMD", ..] => {
                return Ok(());
            }
            [_, group, kind @ ("NBIRTH" | "NDATA"), node] => (group, kind, node, None),
            [_, group, kind @ ("DBIRTH" | "DDATA"), node, device] => (group, kind, node, Some(device)),
            _ => {
                return Err(Rejection(
                    "the topic is not spBv1.0/group/type/node, or that and /device".into(),
                ));
            }
        };
        self.dimensions(&levels, start, sink);
        let node_key = [&levels[..start], &[group, node]].concat().join("/");
        let key = device.map_or(node_key.clone(), |device| format!("{node_key}/{device}"));

        let is_birth = kind.ends_with("BIRTH");
        // Even a birth that cannot be read may have given the old aliases new meanings.
        if is_birth {
            births.record(&key, MetricTable::default());
            if device.is_none() {
                births.forget_devices(&node_key);
            }
        }
        let payload = Payload::decode(sink.message.payload).map_err(invalid)?;
        let known = births.get(&key);
        let mut reader = MetricReader {
            known,
            born: is_birth.then(MetricTable::default),
            batch,
            named: 0,
            unknown: 0,
            sink,
        };
        reader.metrics(&payload.metrics, "", stamp(payload.timestamp), 0)?;
        let MetricReader { born, named, unknown, .. } = reader;

        if let Some(source) = born {
            if !births.record(&key, source) {
                sink.advise_once(
                    "there are too many Sparkplug aliases to remember; split the nodes over several streams",
                );
            }
        } else if unknown > 0 {
            let now = sink.message.arrival;
            if self.rebirth_interval.is_some_and(|interval| {
                births.claim_rebirth_request(&node_key, now, from_nanos(interval.nanos()))
            }) {
                let topic = [&levels[..=start], &[group, "NCMD", node]].concat().join("/");
                sink.event(Event::Publish { topic, payload: rebirth_request(now) });
            }
            if named == 0 {
                return Err(Rejection(
                    "unknown Sparkplug alias: no birth that defines it was seen; restart the node, or set rebirth_interval".into(),
                ));
            }
        }
        batch.flush(sink)
    }

    /// Adds the topic's dimensions. `start` is the index of the level `spBv1.0`. The whole topic, which
    /// differs between a birth and its data, cannot be a dimension, so unnamed levels get Sparkplug's own
    /// names.
    fn dimensions(&self, levels: &[&str], start: usize, sink: &mut Sink<'_>) {
        let has_names = self.pattern.names().next().is_some();
        self.pattern
            .dimensions(sink.message.topic)
            .for_each(|(name, value)| sink.dimensions().push(name, value));
        if start > 0 && !has_names {
            sink.dimensions().push("prefix", &levels[..start].join("/"));
        }
        for (name, index) in [("group", start + 1), ("node", start + 3), ("device", start + 4)] {
            match (self.pattern.levels().get(index), levels.get(index)) {
                // The pattern has made this level a dimension already, or the topic has no such level.
                (Some(Level::Named(_)), _) | (_, None) => {}
                // If the pattern names some levels, its unnamed wildcards are not dimensions.
                (Some(Level::Any), _) if has_names => {}
                (_, Some(value)) => sink.dimensions().push(name, value),
            }
        }
    }
}

/// Reads the metrics of one message into a batch.
struct MetricReader<'a, 'b> {
    /// The table from the sender's last birth.
    known: Option<&'a MetricTable>,
    /// The table that a birth is building.
    born: Option<MetricTable>,
    batch: &'a mut Batch,
    sink: &'a mut Sink<'b>,
    /// The number of metrics whose names are known.
    named: usize,
    /// The number of values that cannot be read without a birth.
    unknown: usize,
}

impl MetricReader<'_, '_> {
    /// Reads the metrics of the payload, or of the template named `parent`. Those with no time take `outer`.
    fn metrics(
        &mut self,
        encoded: &[Vec<u8>],
        parent: &str,
        outer: RowTime,
        depth: usize,
    ) -> Result<(), Rejection> {
        for bytes in encoded {
            let metric = Metric::decode(bytes.as_slice()).map_err(invalid)?;
            let by_alias = || self.known?.names.get(&metric.alias?).cloned();
            let name = match metric.name.as_str() {
                "" => by_alias(),
                name if parent.is_empty() => Some(name.into()),
                name => Some(format!("{parent}/{name}")),
            };
            let Some(name) = name else {
                self.unknown += 1;
                self.sink.count(Raw::Refused);
                continue;
            };
            self.named += 1;
            if name.len() > MAX_FIELD_NAME_BYTES {
                self.sink.count(Raw::Refused);
                continue;
            }
            self.learn(&name, &metric);
            let is_housekeeping =
                name == "bdSeq" || name.starts_with("Node Control/") || name.starts_with("Device Control/");
            if !is_housekeeping {
                let own = stamp(metric.timestamp);
                self.value(&name, &metric, if own == RowTime::Missing { outer } else { own }, depth)?;
            }
        }
        Ok(())
    }

    /// If the message is a birth, records the metric's alias and type.
    fn learn(&mut self, name: &str, metric: &Metric) {
        let Some(source) = &mut self.born else { return };
        source.names.extend(metric.alias.map(|alias| (alias, name.into())));
        if !matches!(
            metric.content,
            Some(
                MetricValue::Float(_)
                    | MetricValue::Double(_)
                    | MetricValue::Boolean(_)
                    | MetricValue::Text(_)
            )
        ) {
            source.datatypes.insert(name.into(), metric.datatype);
        }
    }

    /// Adds the metric's value to the batch, or each element of an array, or each member of a template.
    fn value(&mut self, name: &str, metric: &Metric, stamp: RowTime, depth: usize) -> Result<(), Rejection> {
        let datatype = match metric.datatype {
            wire::UNKNOWN => {
                self.known.and_then(|known| known.datatypes.get(name)).copied().unwrap_or(wire::UNKNOWN)
            }
            declared => declared,
        };
        let raw = match metric.content.as_ref().filter(|_| !metric.is_null) {
            None => Raw::Absent,
            Some(MetricValue::Int(bits) | MetricValue::Long(bits)) => wire::integer(*bits, datatype),
            Some(MetricValue::Float(number)) => wire::float(Decimal::from_f32(*number)),
            Some(MetricValue::Double(number)) => wire::float(Decimal::from_f64(*number)),
            Some(MetricValue::Boolean(flag)) => Raw::Flag(*flag),
            Some(MetricValue::Text(text)) => Raw::Text(text),
            Some(MetricValue::DataSet(_)) => Raw::Refused,
            Some(MetricValue::Bytes(bytes)) => match wire::array(bytes, datatype) {
                Some(elements) => {
                    let mut elements = elements.enumerate();
                    return elements
                        .try_for_each(|(index, raw)| self.batch.add(stamp, &format!("{name}.{index}"), raw));
                }
                None => Raw::Refused,
            },
            Some(MetricValue::Template(template)) if template.is_definition => return Ok(()),
            Some(MetricValue::Template(_)) if depth == MAX_TEMPLATE_DEPTH => {
                return Err(too_deep(MAX_TEMPLATE_DEPTH));
            }
            Some(MetricValue::Template(template)) => {
                return self.metrics(&template.metrics, name, stamp, depth + 1);
            }
        };
        if raw == Raw::Refused && datatype == wire::UNKNOWN {
            self.unknown += 1;
        }
        self.batch.add(stamp, name, raw)
    }
}

/// Converts milliseconds since the epoch. Encoders write 0 for a time that they do not have.
fn stamp(millis: Option<u64>) -> RowTime {
    match millis {
        None | Some(0) => RowTime::Missing,
        Some(millis) => Time::try_from(millis).ok().and_then(|millis| millis.checked_mul(MILLISECOND)).into(),
    }
}

/// Returns the payload of a command that asks a node to send its births again.
fn rebirth_request(now: Time) -> Vec<u8> {
    let timestamp = u64::try_from(now / MILLISECOND).ok();
    let content = Some(MetricValue::Boolean(true));
    let metric =
        Metric { name: REBIRTH.into(), timestamp, datatype: wire::BOOLEAN, content, ..Metric::default() };
    Payload { timestamp, metrics: vec![metric.encode_to_vec()] }.encode_to_vec()
}

fn invalid(_: prost::DecodeError) -> Rejection {
    Rejection("invalid Sparkplug B: the payload is cut off, or is not its protobuf".into())
}

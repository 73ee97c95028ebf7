//! Sparkplug B. A birth names and types the metrics, and data may then give only their aliases.

mod births;
mod wire;

use prost::Message as _;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::Policy;
use weir_cdm::time::{MILLISECOND, Time};
use weir_cdm::topic::{Level, TopicPattern};
use weir_cdm::units::Span;

pub use self::births::Births;
use self::births::Source;
use self::wire::{Content, Metric, Payload};
use super::batch::Batch;
use super::clock::Stamp;
use super::sink::Sink;
use super::text::Raw;
use super::{MOST_NAME_BYTES, too_deep};
use crate::{Event, Rejection};

/// Each level of a template holds a copy of all below it.
const MOST_TEMPLATE_DEPTH: usize = 8;
const REBIRTH: &str = "Node Control/Rebirth";

pub struct Sparkplug {
    pattern: TopicPattern,
    rebirth_interval: Option<Span>,
}

impl Sparkplug {
    pub fn new(policy: &Policy) -> Self {
        Self { pattern: policy.topic.clone(), rebirth_interval: policy.rebirth_interval }
    }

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
            births.record(&key, Source::default());
            if device.is_none() {
                births.forget_devices(&node_key);
            }
        }
        let payload = Payload::decode(sink.message.payload).map_err(invalid)?;
        let known = births.get(&key);
        let mut reader =
            Reader { known, born: is_birth.then(Source::default), batch, read: 0, unknown: 0, sink };
        reader.metrics(&payload.metrics, "", stamp(payload.timestamp), 0)?;
        let Reader { born, read, unknown, .. } = reader;

        if let Some(source) = born {
            if !births.record(&key, source) {
                sink.advise_once(
                    "there are too many Sparkplug aliases to remember; split the nodes over several streams",
                );
            }
        } else if unknown > 0 {
            let now = sink.message.arrival;
            if self.rebirth_interval.is_some_and(|interval| births.may_ask(&node_key, now, interval.nanos()))
            {
                let topic = [&levels[..=start], &[group, "NCMD", node]].concat().join("/");
                sink.event(Event::Publish { topic, payload: rebirth_request(now) });
            }
            if read == 0 {
                return Err(Rejection(
                    "unknown Sparkplug alias: no birth that defines it was seen; restart the node, or set rebirth_interval".into(),
                ));
            }
        }
        batch.flush(sink)
    }

    /// The whole topic would part a birth from its data, so unnamed levels get Sparkplug's own names.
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
                (Some(Level::Named(_)), _) | (_, None) => {}
                (Some(Level::Any), _) if has_names => {}
                (_, Some(value)) => sink.dimensions().push(name, value),
            }
        }
    }
}

struct Reader<'a, 'b> {
    known: Option<&'a Source>,
    /// The table that a birth is building.
    born: Option<Source>,
    batch: &'a mut Batch,
    sink: &'a mut Sink<'b>,
    read: usize,
    /// Values that only a birth could explain.
    unknown: usize,
}

impl Reader<'_, '_> {
    fn metrics(
        &mut self,
        encoded: &[Vec<u8>],
        parent: &str,
        outer: Stamp,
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
            self.read += 1;
            if name.len() > MOST_NAME_BYTES {
                self.sink.count(Raw::Refused);
                continue;
            }
            self.learn(&name, &metric);
            let is_housekeeping =
                name == "bdSeq" || name.starts_with("Node Control/") || name.starts_with("Device Control/");
            if !is_housekeeping {
                let own = stamp(metric.timestamp);
                self.value(&name, &metric, if own == Stamp::Missing { outer } else { own }, depth)?;
            }
        }
        Ok(())
    }

    fn learn(&mut self, name: &str, metric: &Metric) {
        let Some(source) = &mut self.born else { return };
        source.names.extend(metric.alias.map(|alias| (alias, name.into())));
        if !matches!(
            metric.content,
            Some(Content::Float(_) | Content::Double(_) | Content::Boolean(_) | Content::Text(_))
        ) {
            source.datatypes.insert(name.into(), metric.datatype);
        }
    }

    fn value(&mut self, name: &str, metric: &Metric, stamp: Stamp, depth: usize) -> Result<(), Rejection> {
        let datatype = match metric.datatype {
            wire::UNKNOWN => {
                self.known.and_then(|known| known.datatypes.get(name)).copied().unwrap_or(wire::UNKNOWN)
            }
            declared => declared,
        };
        let raw = match metric.content.as_ref().filter(|_| !metric.is_null) {
            None => Raw::Absent,
            Some(Content::Int(bits) | Content::Long(bits)) => wire::integer(*bits, datatype),
            Some(Content::Float(number)) => wire::float(Decimal::from_f32(*number)),
            Some(Content::Double(number)) => wire::float(Decimal::from_f64(*number)),
            Some(Content::Boolean(flag)) => Raw::Flag(*flag),
            Some(Content::Text(text)) => Raw::Text(text),
            Some(Content::DataSet(_)) => Raw::Refused,
            Some(Content::Bytes(bytes)) => match wire::array(bytes, datatype) {
                Some(elements) => {
                    let mut elements = elements.enumerate();
                    return elements
                        .try_for_each(|(index, raw)| self.batch.add(stamp, &format!("{name}.{index}"), raw));
                }
                None => Raw::Refused,
            },
            Some(Content::Template(template)) if template.is_definition => return Ok(()),
            Some(Content::Template(_)) if depth == MOST_TEMPLATE_DEPTH => {
                return Err(too_deep(MOST_TEMPLATE_DEPTH));
            }
            Some(Content::Template(template)) => {
                return self.metrics(&template.metrics, name, stamp, depth + 1);
            }
        };
        self.unknown += usize::from(raw == Raw::Refused && datatype == wire::UNKNOWN);
        self.batch.add(stamp, name, raw)
    }
}

/// Encoders write 0 for a time that they do not have.
fn stamp(millis: Option<u64>) -> Stamp {
    match millis {
        None | Some(0) => Stamp::Missing,
        Some(millis) => Time::try_from(millis).ok().and_then(|millis| millis.checked_mul(MILLISECOND)).into(),
    }
}

fn rebirth_request(now: Time) -> Vec<u8> {
    let timestamp = u64::try_from(now / MILLISECOND).ok();
    let content = Some(Content::Boolean(true));
    let metric =
        Metric { name: REBIRTH.into(), timestamp, datatype: wire::BOOLEAN, content, ..Metric::default() };
    Payload { timestamp, metrics: vec![metric.encode_to_vec()] }.encode_to_vec()
}

fn invalid(_: prost::DecodeError) -> Rejection {
    Rejection("invalid Sparkplug B: the payload is cut off, or is not its protobuf".into())
}

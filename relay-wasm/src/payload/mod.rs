//! The built-in decoder, which reads an MQTT payload into rows: a time, dimensions (values that identify a
//! device) and fields (its readings). It handles every format that a policy, a stream's settings, can name.
//!
//! JSON and CBOR are scanned into a flat `Document`, in which `layout`, `senml` or `opcua` finds the
//! rows. `influx` and `sparkplug` read their payloads directly. All of them write to a `Sink`, which
//! applies the parts of the policy that every format shares: dimensions, names, sentinels (values that
//! stand for no reading), defaults and the checks on devices' clocks.

mod batch;
pub(crate) mod cbor;
mod clock;
mod dimensions;
pub(crate) mod document;
mod influx;
pub(crate) mod json;
mod last_times;
mod layout;
mod memory;
pub(crate) mod names;
mod opcua;
mod senml;
mod sink;
mod sparkplug;
pub(crate) mod text;
pub(crate) mod timestamp;

use weir_cdm::policy::{Format, MESSAGE_ID_FIELD, Policy};

use self::batch::Batch;
use self::document::{Document, Node};
use self::layout::Layout;
use self::memory::DecoderState;
use self::names::Globs;
use self::sink::{Mapping, Sink};
use self::sparkplug::Sparkplug;
use crate::{Decoded, Decoder, Message, Rejection};

#[expect(deprecated, reason = "released names stay available at their old paths")]
pub use crate::deprecated::{MOST_CBOR_BYTES, MOST_DEPTH, MOST_NAME_BYTES, MOST_PAYLOAD_BYTES, MOST_VALUES};
pub use crate::limits::{MAX_CBOR_BYTES, MAX_DEPTH, MAX_FIELD_NAME_BYTES, MAX_PAYLOAD_BYTES, MAX_VALUES};

/// The [`Decoder`] for JSON, bare values, CBOR, SenML, InfluxDB line protocol, OPC UA and Sparkplug B.
pub struct BuiltIn {
    /// `None` reads Sparkplug on Sparkplug's topics, and JSON on all others.
    format: Option<Format>,
    excluded_topics: Globs,
    /// The path of the field that holds a message's id, if the policy names one.
    id_field: Option<String>,
    /// The dimension name and the key of each tag to keep. If this is empty, all tags are kept.
    influx_tags: Vec<(String, String)>,
    mapping: Mapping,
    layout: Layout,
    sparkplug: Sparkplug,
    memory: DecoderState,
    document: Document,
    batch: Batch,
}

impl Decoder for BuiltIn {
    fn open(policy: &Policy, state: &[u8]) -> Result<Self, String> {
        Ok(Self {
            format: policy.format,
            excluded_topics: Globs::new(policy.exclude_topics.as_ref()),
            id_field: policy.dedupe.clone(),
            influx_tags: policy.dimensions.0.clone(),
            mapping: Mapping::new(policy)?,
            layout: Layout::new(policy),
            sparkplug: Sparkplug::new(policy),
            memory: DecoderState::from_state(state),
            document: Document::default(),
            batch: Batch::default(),
        })
    }

    fn decode(&mut self, message: &Message<'_>, out: &mut Decoded) -> Result<(), Rejection> {
        // An empty payload clears a retained message or says that a device has gone.
        if message.payload.is_empty() || self.excluded_topics.matches(message.topic) {
            return Ok(());
        }
        if message.payload.len() > MAX_PAYLOAD_BYTES {
            return Err(Rejection(format!("the payload is longer than {MAX_PAYLOAD_BYTES} bytes")));
        }
        let by_topic = || if is_sparkplug(message.topic) { Format::Sparkplug } else { Format::Json };
        let format = self.format.unwrap_or_else(by_topic);
        let sink = &mut Sink::new(&mut self.mapping, message, out);
        self.batch.clear();
        if format != Format::Sparkplug {
            sink.topic_dimensions();
        }
        let payload = message.payload;
        let batch = &mut self.batch;
        match format {
            Format::Sparkplug => self.sparkplug.read(&mut self.memory.births, batch, sink)?,
            Format::Influx => influx::read(&text::payload_text(payload)?, &self.influx_tags, sink)?,
            Format::Json | Format::Cbor | Format::Senml | Format::Opcua => {
                let top = scan(format, payload, &mut self.document)?;
                let own_id = self.id_field.as_deref().and_then(|path| top.find(path));
                if let Some(id) =
                    own_id.and_then(Node::spelling).or_else(|| top.get(MESSAGE_ID_FIELD)?.spelling())
                {
                    sink.set_id(id);
                }
                match format {
                    Format::Senml => senml::read(top, batch, sink)?,
                    Format::Opcua => opcua::read(top, batch, sink)?,
                    _ => self.layout.read(top, own_id, sink)?,
                }
            }
        }
        sink.identify_by_time(&mut self.memory.last_times);
        Ok(())
    }

    fn state(&self) -> Vec<u8> {
        self.memory.state()
    }
}

/// Scans a JSON or CBOR payload into `document`, and returns its outermost value.
fn scan<'a>(format: Format, payload: &[u8], document: &'a mut Document) -> Result<Node<'a>, Rejection> {
    // CBOR's arrays and tags begin with bytes that no JSON does.
    if format == Format::Cbor || (format == Format::Senml && matches!(payload, [0x80..=0xdb, ..])) {
        cbor::scan(payload, document)?;
    } else {
        json::scan(&text::payload_text(payload)?, document)?;
    }
    Ok(document.top())
}

fn is_sparkplug(topic: &str) -> bool {
    topic.starts_with("spBv1.0/")
}

fn too_deep(limit: usize) -> Rejection {
    Rejection(format!("the payload nests more than {limit} levels deep"))
}

fn too_many_values() -> Rejection {
    Rejection(format!("the payload holds more than {MAX_VALUES} values; send it in parts"))
}

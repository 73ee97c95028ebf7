//! The built-in decoder: what devices send, read as the policy's mapping keys say.
//!
//! JSON and CBOR are scanned into a flat `Document`, in which `layout`, `senml` or `opcua` finds the
//! rows. `influx` and `sparkplug` read their payloads directly. All of them write to a `Sink`, which
//! applies what every format shares: dimensions, names, sentinels, defaults and the checks on clocks.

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
use self::memory::Memory;
use self::names::Globs;
use self::sink::{Mapping, Sink};
use self::sparkplug::Sparkplug;
use crate::{Decoded, Decoder, Message, Rejection};

/// The longest payload that is read. With the limits below, it bounds the module's memory.
pub const MOST_PAYLOAD_BYTES: usize = 2 << 20;
/// CBOR is unpacked before it is read, which can take 35 times its size.
pub const MOST_CBOR_BYTES: usize = 256 << 10;
/// How deep objects and arrays may nest.
pub const MOST_DEPTH: usize = 32;
/// The most values in one message, objects and arrays included.
pub const MOST_VALUES: usize = 100_000;
/// A field with a longer name is refused.
pub const MOST_NAME_BYTES: usize = 255;

/// Reads every format that a policy can name.
pub struct BuiltIn {
    format: Option<Format>,
    excluded_topics: Globs,
    id_field: Option<String>,
    influx_tags: Vec<(String, String)>,
    mapping: Mapping,
    layout: Layout,
    sparkplug: Sparkplug,
    memory: Memory,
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
            memory: Memory::from_state(state),
            document: Document::default(),
            batch: Batch::default(),
        })
    }

    fn decode(&mut self, message: &Message<'_>, out: &mut Decoded) -> Result<(), Rejection> {
        // An empty payload clears a retained message or says that a device has gone.
        if message.payload.is_empty() || self.excluded_topics.matches(message.topic) {
            return Ok(());
        }
        if message.payload.len() > MOST_PAYLOAD_BYTES {
            return Err(Rejection(format!("the payload is longer than {MOST_PAYLOAD_BYTES} bytes")));
        }
        let by_topic = || if is_sparkplug(message.topic) { Format::Sparkplug } else { Format::Json };
        let format = self.format.unwrap_or_else(by_topic);
        let sink = &mut Sink::new(&mut self.mapping, message, out);
        self.batch.clear();
        if format != Format::Sparkplug {
            sink.topic_dimensions();
        }
        let (payload, batch) = (message.payload, &mut self.batch);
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
    Rejection(format!("the payload holds more than {MOST_VALUES} values; send it in parts"))
}

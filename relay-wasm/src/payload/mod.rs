//! The built-in decoder: what devices send, read as the policy's mapping keys say.
//!
//! JSON and CBOR are scanned into a flat `Document`, in which `layout`, `senml` or `opcua` finds the
//! rows. `influx` and `sparkplug` read their payloads directly. All of them write to a `Sink`, which
//! applies what every format shares: dimensions, names, sentinels, defaults and the checks on clocks.

mod batch;
mod cbor;
mod clock;
mod dimensions;
pub(crate) mod document;
mod influx;
pub(crate) mod json;
mod layout;
pub(crate) mod names;
mod opcua;
mod senml;
mod sink;
mod sparkplug;
pub(crate) mod text;
pub(crate) mod timestamp;

use weir_cdm::policy::{Format, MESSAGE_ID_FIELD, Policy};

use self::batch::Batch;
use self::document::Document;
use self::layout::Layout;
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
            sparkplug: Sparkplug::open(policy, state),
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
        if format == Format::Sparkplug {
            return self.sparkplug.read(&mut self.batch, sink);
        }
        sink.topic_dimensions();
        if format == Format::Influx {
            return influx::read(&text::payload_text(message.payload)?, &self.influx_tags, sink);
        }
        // A CBOR array begins with a byte that no text does.
        if format == Format::Cbor || (format == Format::Senml && matches!(message.payload[0], 0x80..=0xdb)) {
            cbor::scan(message.payload, &mut self.document)?;
        } else {
            json::scan(&text::payload_text(message.payload)?, &mut self.document)?;
        }
        let top = self.document.top();
        let own_id = self.id_field.as_deref().and_then(|path| top.find(path));
        match (own_id.and_then(|id| id.spelling()), top.get(MESSAGE_ID_FIELD).and_then(|id| id.spelling())) {
            (Some(id), _) | (None, Some(id)) => sink.set_id(id),
            (None, None) => {}
        }
        match format {
            Format::Senml => senml::read(top, &mut self.batch, sink),
            Format::Opcua => opcua::read(top, &mut self.batch, sink),
            _ => self.layout.read(top, own_id, sink),
        }
    }

    fn state(&self) -> Vec<u8> {
        self.sparkplug.state()
    }
}

pub(crate) fn is_sparkplug(topic: &str) -> bool {
    topic.starts_with("spBv1.0/")
}

fn too_deep(limit: usize) -> Rejection {
    Rejection(format!("the payload nests more than {limit} levels deep"))
}

fn too_many_values() -> Rejection {
    Rejection(format!("the payload holds more than {MOST_VALUES} values; send it in parts"))
}

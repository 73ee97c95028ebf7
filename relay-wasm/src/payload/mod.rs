//! The built-in decoder, which reads an MQTT payload into rows: a time, dimensions (values that identify a
//! device) and fields (its readings). It handles every format that a policy, a stream's settings, can name.
//!
//! JSON, CBOR, delimited text and binary records are scanned into a flat `Document`, in which `layout`, `senml` or
//! `opcua` finds the rows. `influx`, `sparkplug` and `verbatim` read their payloads directly, and `decoder_rows`
//! takes what a decoder module has found. All of them write to
//! a `Sink`, which applies the parts of the policy that every format shares: dimensions, names, sentinels (values
//! that stand for no reading), units, scaling, defaults and the checks on devices' clocks.

mod batch;
mod binary;
pub(crate) mod cbor;
mod clock;
mod decoder_rows;
mod delimited;
mod dimensions;
pub(crate) mod document;
mod expectations;
mod influx;
pub(crate) mod json;
mod last_times;
mod layout;
mod learned_units;
mod memory;
mod name_watch;
pub(crate) mod names;
mod opcua;
pub(crate) mod quality;
mod row_writer;
mod scaling;
mod senml;
mod sink;
mod sparkplug;
pub(crate) mod text;
pub(crate) mod timestamp;
mod values;
mod verbatim;

use weir_cdm::policy::{BinaryField, MESSAGE_ID_FIELD, PayloadFormat, Policy};

use self::batch::Batch;
use self::delimited::DelimitedRecord;
use self::document::{Document, Node};
use self::last_times::TimeMeaning;
use self::layout::Layout;
use self::memory::DecoderState;
use self::names::Globs;
use self::sink::{Mapping, Sink};
use self::sparkplug::Sparkplug;
use crate::{Decoded, Decoder, Message, Rejection};

#[expect(deprecated, reason = "released names stay available at their old paths")]
pub use crate::deprecated::{MOST_CBOR_BYTES, MOST_DEPTH, MOST_NAME_BYTES, MOST_PAYLOAD_BYTES, MOST_VALUES};
pub use crate::limits::{MAX_CBOR_BYTES, MAX_DEPTH, MAX_FIELD_NAME_BYTES, MAX_PAYLOAD_BYTES, MAX_VALUES};

/// The [`Decoder`] for every [`PayloadFormat`].
pub struct BuiltIn {
    /// `None` reads Sparkplug on Sparkplug's topics, and JSON on all others.
    format: Option<PayloadFormat>,
    /// Whether the policy names a decoder module, whose rows then come in place of each payload.
    has_decoder_module: bool,
    excluded_topics: Globs,
    /// The path of the field that holds a message's id, if the policy names one.
    id_field: Option<String>,
    /// The dimension name and the key of each tag to keep. If this is empty, all tags are kept.
    influx_tags: Vec<(String, String)>,
    delimited: DelimitedRecord,
    binary_fields: Vec<BinaryField>,
    /// `None` unless the policy sets `dedupe_by_time`.
    dedupe_by_time: Option<TimeMeaning>,
    mapping: Mapping,
    layout: Layout,
    sparkplug: Sparkplug,
    memory: DecoderState,
    document: Document,
    batch: Batch,
}

impl Decoder for BuiltIn {
    fn open(policy: &Policy, state: &[u8]) -> Result<Self, String> {
        let mut memory = DecoderState::from_state(state);
        Ok(Self {
            format: policy.payload_format(),
            has_decoder_module: policy.decoder.is_some(),
            excluded_topics: Globs::new(policy.exclude_topics.as_ref()),
            id_field: policy.dedupe.clone(),
            influx_tags: policy.dimensions.0.clone(),
            delimited: DelimitedRecord::new(
                policy.delimiter.as_deref(),
                policy.columns.as_ref().map_or(&[], |columns| &columns.0),
            ),
            binary_fields: policy.fields.clone().unwrap_or_default(),
            dedupe_by_time: (policy.dedupe_by_time == Some(true)).then(|| TimeMeaning::of(policy)),
            mapping: Mapping::new(policy, memory.take_learned_units())?,
            layout: Layout::new(policy),
            sparkplug: Sparkplug::new(policy),
            memory,
            document: Document::default(),
            batch: Batch::default(),
        })
    }

    fn decode(&mut self, message: &Message<'_>, out: &mut Decoded) -> Result<(), Rejection> {
        let by_topic =
            || if is_sparkplug(message.topic) { PayloadFormat::Sparkplug } else { PayloadFormat::Json };
        let format = self.format.unwrap_or_else(by_topic);
        let payload = message.payload;
        // In other formats, an empty payload clears a retained message or says that a device has gone.
        let reads_empty = matches!(format, PayloadFormat::Sparkplug | PayloadFormat::Verbatim);
        if (payload.is_empty() && !reads_empty) || self.excluded_topics.matches(message.topic) {
            return Ok(());
        }
        if self.has_decoder_module {
            let mut sink = Sink::new(&mut self.mapping, message, out);
            sink.topic_dimensions();
            decoder_rows::read(payload, &mut sink)?;
            sink.finish();
        } else {
            // The Sparkplug reader checks the length itself, since it has to know that it has missed a birth.
            if payload.len() > MAX_PAYLOAD_BYTES && format != PayloadFormat::Sparkplug {
                return Err(Rejection(format!("the payload is longer than {MAX_PAYLOAD_BYTES} bytes")));
            }
            self.read(format, message, out)?;
        }
        if let Some(meaning) = self.dedupe_by_time {
            self.memory.last_times.identify(meaning, message, out);
        }
        Ok(())
    }

    fn state(&self) -> Vec<u8> {
        self.memory.state(self.mapping.learned_units())
    }
}

impl BuiltIn {
    /// Writes the rows of a message in this format to `out`.
    fn read(
        &mut self,
        format: PayloadFormat,
        message: &Message<'_>,
        out: &mut Decoded,
    ) -> Result<(), Rejection> {
        let Self { id_field, layout, memory, document, batch, .. } = self;
        let id_field = id_field.as_deref();
        let payload = message.payload;
        let mut sink = Sink::new(&mut self.mapping, message, out);
        batch.clear();
        if format != PayloadFormat::Sparkplug {
            sink.topic_dimensions();
        }
        match format {
            PayloadFormat::Sparkplug => self.sparkplug.read(memory, batch, &mut sink)?,
            PayloadFormat::Influx => {
                influx::read(&text::payload_text(payload)?, &self.influx_tags, &mut sink)?
            }
            PayloadFormat::Verbatim => verbatim::read(payload, &mut sink)?,
            PayloadFormat::Senml | PayloadFormat::Opcua => {
                scan(format, payload, document)?;
                let top = document.top();
                take_id(top, id_field, &mut sink);
                if format == PayloadFormat::Senml {
                    senml::read(top, memory, batch, &mut sink)?;
                } else {
                    opcua::read(top, memory, batch, &mut sink)?;
                }
            }
            PayloadFormat::Delimited | PayloadFormat::Binary => {
                document.clear();
                let scanned = if format == PayloadFormat::Binary {
                    binary::scan(payload, &self.binary_fields, document)
                } else {
                    self.delimited.scan(&text::delimited_text(payload)?, document)
                };
                let records = document.node(scanned?);
                // A single record is the whole message, so it may hold the message's id.
                let top = records.children().next().filter(|_| records.has_length(1)).unwrap_or(records);
                layout.read(top, take_id(top, id_field, &mut sink), &mut sink)?;
            }
            _ => {
                scan(format, payload, document)?;
                if layout.has_paths() {
                    json::scan_embedded(document);
                }
                let top = document.top();
                layout.read(top, take_id(top, id_field, &mut sink), &mut sink)?;
            }
        }
        sink.finish();
        Ok(())
    }
}

/// Scans a JSON or CBOR payload into `document`.
fn scan(format: PayloadFormat, payload: &[u8], document: &mut Document) -> Result<(), Rejection> {
    // CBOR's arrays and tags begin with bytes that no JSON does.
    if format == PayloadFormat::Cbor
        || (format == PayloadFormat::Senml && matches!(payload, [0x80..=0xdb, ..]))
    {
        cbor::scan(payload, document)
    } else {
        json::scan(&text::payload_text(payload)?, document)
    }
}

/// Gives the sink the message's id, if it has one. Returns the value at `id_field`, the policy's path to the id.
fn take_id<'a>(top: Node<'a>, id_field: Option<&str>, sink: &mut Sink<'_>) -> Option<Node<'a>> {
    let own_id = id_field.and_then(|path| top.find(path));
    if let Some(id) = own_id.and_then(Node::spelling).or_else(|| top.get(MESSAGE_ID_FIELD)?.spelling()) {
        sink.set_id(id);
    }
    own_id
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

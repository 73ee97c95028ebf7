//! Reads the fields of one OPC UA data set. A value may be bare, or inside wrappers: a Variant, which adds its type,
//! and a DataValue, which adds a status and times. Either may hold the other, and version 1.05 merges the two. A
//! publisher that has no value sends a bad status in its place.

use std::fmt::Write;

use weir_cdm::cause::Cause;
use weir_cdm::policy::MESSAGE_ID_FIELD;
use weir_cdm::time::rfc3339;

use super::status::Status;
use crate::Rejection;
use crate::digest::Digest;
use crate::payload::MAX_FIELD_NAME_BYTES;
use crate::payload::batch::Batch;
use crate::payload::clock::RowTime;
use crate::payload::document::Node;
use crate::payload::memory::Samples;
use crate::payload::sink::Sink;
use crate::payload::text::Raw;

/// The members of a DataValue and of a Variant, in versions 1.04 and 1.05.
const WRAPPER_KEYS: [&str; 13] = [
    "Value",
    "Body",
    "Type",
    "UaType",
    "Dimensions",
    "Status",
    "StatusCode",
    "SourceTimestamp",
    "SourcePicoseconds",
    "SourcePicoSeconds",
    "ServerTimestamp",
    "ServerPicoseconds",
    "ServerPicoSeconds",
];

/// What a data set message says about all its fields.
#[derive(Clone, Copy)]
pub struct Header<'a> {
    /// When the message was made.
    pub sent: RowTime,
    pub bad_status: Option<Status<'a>>,
    /// Each event happens once, so its fields are never repeats.
    pub is_event: bool,
}

/// The types of a Variant that change how its value is read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum VariantType {
    String,
    StatusCode,
    Other,
}

/// What the wrappers around a value have said.
#[derive(Clone, Copy)]
struct Wrappers {
    source_time: RowTime,
    server_time: RowTime,
    variant_type: VariantType,
}

pub struct DataSetReader<'a, 'b> {
    header: Header<'a>,
    samples: &'a mut Samples,
    /// The digest that stands for the data set's writer in `samples`.
    device: Digest,
    batch: &'a mut Batch,
    sink: &'a mut Sink<'b>,
    /// The path of the value being read.
    name: String,
}

impl<'a, 'b> DataSetReader<'a, 'b> {
    /// The sink must have the data set's dimensions.
    pub fn new(
        header: Header<'a>,
        samples: &'a mut Samples,
        batch: &'a mut Batch,
        sink: &'a mut Sink<'b>,
    ) -> Self {
        let topic = sink.message.topic;
        let dimensions = sink.dimensions().iter().flat_map(|(name, value)| [name, value]);
        let device = Digest::of_texts(dimensions.chain([topic]));
        Self { header, samples, device, batch, sink, name: String::new() }
    }

    /// Writes the data set's fields as rows.
    pub fn read(mut self, payload: Node<'_>) -> Result<(), Rejection> {
        let bare = Wrappers {
            source_time: RowTime::Missing,
            server_time: RowTime::Missing,
            variant_type: VariantType::Other,
        };
        for field in payload.children().filter(|field| field.key() != MESSAGE_ID_FIELD) {
            self.name.clear();
            self.name.push_str(field.key());
            self.unwrap(field, bare)?;
        }
        self.batch.flush(self.sink)
    }

    /// Reads a value that may be inside wrappers.
    fn unwrap(&mut self, node: Node<'_>, mut wrappers: Wrappers) -> Result<(), Rejection> {
        if wrappers.variant_type == VariantType::StatusCode || !is_wrapper(node) {
            return self.value(node, wrappers);
        }
        let time = |key, outer| node.get(key).map_or(outer, |time| self.sink.stamp(time.raw()));
        wrappers.source_time = time("SourceTimestamp", wrappers.source_time);
        wrappers.server_time = time("ServerTimestamp", wrappers.server_time);
        wrappers.variant_type = match type_of(node).and_then(Node::spelling) {
            Some("12" | "String") => VariantType::String,
            Some("19" | "StatusCode") => VariantType::StatusCode,
            _ => VariantType::Other,
        };
        if let Some(status) = Status::of(node).filter(|status| status.is_bad()) {
            return self.leave_out(status, wrappers);
        }
        match node.get("Value").or(node.get("Body")) {
            Some(inner) => self.unwrap(inner, wrappers),
            None => self.scalar(Raw::Absent, wrappers),
        }
    }

    /// Reads a scalar or a status, or each part of an array or a structure.
    fn value(&mut self, node: Node<'_>, wrappers: Wrappers) -> Result<(), Rejection> {
        let is_status = wrappers.variant_type == VariantType::StatusCode && !node.is_array();
        let status = if is_status { Some(Status::read(node)) } else { status_in_place_of_value(node) };
        if let Some(status) = status.or(self.header.bad_status) {
            return self.leave_out(status, wrappers);
        }
        if node.is_scalar() {
            return match node.raw() {
                Raw::Text(text) if wrappers.variant_type == VariantType::String => {
                    self.scalar(Raw::State(text), wrappers)
                }
                raw => self.scalar(raw, wrappers),
            };
        }
        let length = self.name.len();
        for (position, child) in node.children().enumerate() {
            // A name that is already too long will be refused, so no time is spent on extending it.
            if length <= MAX_FIELD_NAME_BYTES {
                if length > 0 {
                    self.name.push('.');
                }
                if node.is_array() {
                    write!(self.name, "{position}").expect("a String takes any text");
                } else {
                    self.name.push_str(child.key());
                }
            }
            // A structure's member may well be called `Value`, so here a wrapper has to show more than that.
            if has_type_or_time(child) {
                self.unwrap(child, wrappers)?;
            } else {
                self.value(child, wrappers)?;
            }
            self.name.truncate(length);
        }
        Ok(())
    }

    /// Adds one value, unless its own time shows that it is a repeat.
    fn scalar(&mut self, raw: Raw<'_>, wrappers: Wrappers) -> Result<(), Rejection> {
        if let Some(status) = self.header.bad_status {
            return self.leave_out(status, wrappers);
        }
        if let Some(RowTime::At(time)) = self.own_time(wrappers)
            && !self.header.is_event
            && self.name.len() <= MAX_FIELD_NAME_BYTES
            && self.samples.observe(self.device, &self.name, time, raw)
        {
            return self.batch.add(
                RowTime::At(time),
                &self.name,
                Raw::LeftOut(Cause::RepeatedSample, &rfc3339(time)),
            );
        }
        self.batch.add(self.stamp(wrappers), &self.name, raw)
    }

    /// Counts a status that stands for a value. Even one that is not bad is no reading.
    fn leave_out(&mut self, status: Status<'_>, wrappers: Wrappers) -> Result<(), Rejection> {
        let cause = if status.is_bad() { Cause::BadQuality } else { Cause::NoValue };
        self.batch.add(self.stamp(wrappers), &self.name, Raw::LeftOut(cause, &status.to_string()))
    }

    /// Returns the value's source time or else its server time, or `None` if neither is believable.
    fn own_time(&self, wrappers: Wrappers) -> Option<RowTime> {
        [wrappers.source_time, wrappers.server_time].into_iter().find(|&time| self.sink.is_believable(time))
    }

    /// Returns the first believable time of the value's own and the message's, or else the first that is there.
    fn stamp(&self, wrappers: Wrappers) -> RowTime {
        let times = [wrappers.source_time, wrappers.server_time, self.header.sent];
        let believable = times.into_iter().find(|&time| self.sink.is_believable(time));
        believable.or(times.into_iter().find(|&time| time != RowTime::Missing)).unwrap_or(RowTime::Missing)
    }
}

fn is_wrapper(node: Node<'_>) -> bool {
    node.is_object() && node.children().all(|member| WRAPPER_KEYS.contains(&member.key()))
}

fn type_of(wrapper: Node<'_>) -> Option<Node<'_>> {
    wrapper.get("UaType").or(wrapper.get("Type"))
}

/// Returns whether an object has members that are found only in a Variant or a DataValue.
fn has_type_or_time(node: Node<'_>) -> bool {
    let has = |key| node.get(key).is_some();
    node.is_object()
        && (has("UaType") || has("SourceTimestamp") || has("ServerTimestamp") || (has("Type") && has("Body")))
}

/// Returns the status of an object that is either a status itself, or a value with a bad status. The second may be
/// a DataValue to which a publisher has added members of its own.
fn status_in_place_of_value(node: Node<'_>) -> Option<Status<'_>> {
    if !node.is_object() {
        return None;
    }
    Status::recognise(node).or_else(|| {
        let is_value = node.get("Value").is_some() || is_wrapper(node);
        Status::of(node).filter(|status| is_value && status.is_bad() && status.is_unmistakable())
    })
}

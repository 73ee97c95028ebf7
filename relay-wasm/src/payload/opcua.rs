//! Reads OPC UA PubSub messages in JSON (OPC 10000-14), with or without their optional headers. The publisher
//! and the writer become dimensions, which identify a device, and each field of a data set becomes a measure,
//! a named quantity. The values are sorted into one row for each time and written to the sink, which applies
//! the stream's settings to them. A member here is a key of a JSON object, with its value.

use weir_cdm::decimal::Rounding;
use weir_cdm::policy::MESSAGE_ID_FIELD;

use super::batch::Batch;
use super::clock::RowTime;
use super::document::Node;
use super::sink::Sink;
use super::text::Raw;
use crate::Rejection;

/// The members of a DataValue and of a Variant, in versions 1.04 and 1.05.
const WRAPPER_KEYS: [&str; 11] = [
    "Value",
    "Body",
    "Type",
    "UaType",
    "Dimensions",
    "Status",
    "StatusCode",
    "SourceTimestamp",
    "SourcePicoseconds",
    "ServerTimestamp",
    "ServerPicoseconds",
];

/// The members of the headers of network messages and data set messages.
const HEADER_KEYS: [&str; 11] = [
    "MessageId",
    "MessageType",
    "PublisherId",
    "WriterGroupName",
    "DataSetWriterId",
    "DataSetWriterName",
    "SequenceNumber",
    "MetaDataVersion",
    "MinorVersion",
    "Timestamp",
    "Status",
];

/// Writes the rows of a network message, a data set message, a bare data set, or an array of these.
pub fn read(message: Node<'_>, batch: &mut Batch, sink: &mut Sink<'_>) -> Result<(), Rejection> {
    if message.is_array() {
        return message.children().try_for_each(|element| read(element, batch, sink));
    }
    if !message.is_object() {
        return Err(Rejection("invalid OPC UA: a message is a JSON object".into()));
    }
    let text = |key| message.get(key).and_then(Node::spelling);
    // Metadata, status and keep-alive messages hold no readings.
    if text("MessageType").is_some_and(|kind| {
        kind.starts_with("ua-") && !["ua-data", "ua-keyframe", "ua-deltaframe", "ua-event"].contains(&kind)
    }) {
        return Ok(());
    }
    let outer = sink.dimensions().len();
    if let Some(publisher) = text("PublisherId") {
        sink.dimensions().push("publisher", publisher);
    }
    if let Some(writer) = text("DataSetWriterId").or(text("DataSetWriterName")) {
        sink.dimensions().push("writer", writer);
    }
    match (message.get("Messages"), message.get("Payload")) {
        (Some(messages), _) => read(messages, batch, sink)?,
        (None, Some(payload)) => {
            let stamp = message.get("Timestamp").map_or(RowTime::Missing, |time| sink.stamp(time.raw()));
            data_set(payload, stamp, has_bad_status(message), batch, sink)?;
        }
        // A header with no payload keeps the connection alive.
        (None, None) if is_header(message) => {}
        (None, None) => {
            let all_bad = false;
            data_set(message, RowTime::Missing, all_bad, batch, sink)?;
        }
    }
    sink.dimensions().truncate(outer);
    Ok(())
}

/// Returns whether the object has only a header's members. `Status` alone is taken for a data set's field.
fn is_header(message: Node<'_>) -> bool {
    let keys = || message.children().map(Node::key);
    keys().all(|key| HEADER_KEYS.contains(&key)) && keys().any(|key| key != "Status")
}

/// Writes a data set's fields. Each takes the first believable time of its source's, its server's and the
/// message's, which is `sent`. If `all_bad` is set, every field counts as absent.
fn data_set(
    payload: Node<'_>,
    sent: RowTime,
    all_bad: bool,
    batch: &mut Batch,
    sink: &mut Sink<'_>,
) -> Result<(), Rejection> {
    let mut name = String::new();
    for field in payload.children().filter(|field| field.key() != MESSAGE_ID_FIELD) {
        let own = |key| Some(sink.stamp(field.get(key)?.raw()));
        let stamps = [own("SourceTimestamp"), own("ServerTimestamp"), Some(sent)].into_iter().flatten();
        let best = stamps.clone().find(|&stamp| sink.is_believable(stamp));
        let stamp = best.or(stamps.clone().find(|&stamp| stamp != RowTime::Missing)).unwrap_or(sent);
        name.clear();
        name.push_str(field.key());
        match unwrapped(field).filter(|_| !all_bad) {
            Some(value) => value.flatten(&mut name, &[], &mut |name, raw| batch.add(stamp, name, raw))?,
            None => batch.add(stamp, &name, Raw::Absent)?,
        }
    }
    batch.flush(sink)
}

/// Returns the value inside any DataValue and Variant, or `None` if it is missing or has a bad status.
fn unwrapped(node: Node<'_>) -> Option<Node<'_>> {
    if !node.is_object() || !node.children().all(|member| WRAPPER_KEYS.contains(&member.key())) {
        return Some(node);
    }
    unwrapped(node.get("Value").or(node.get("Body")).filter(|_| !has_bad_status(node))?)
}

/// Returns whether the node's status is bad, which an uncertain one is not. A status is a code, a symbol,
/// or an object with either.
fn has_bad_status(node: Node<'_>) -> bool {
    const FIRST_BAD_CODE: i128 = 0x8000_0000;
    let is_bad = |part: Node<'_>| match part.number().and_then(|code| code.to_units(0, Rounding::Down)) {
        Some(code) => !(0..FIRST_BAD_CODE).contains(&code),
        None => part.spelling().is_some_and(|symbol| symbol.starts_with("Bad")),
    };
    node.get("Status")
        .or(node.get("StatusCode"))
        .is_some_and(|status| is_bad(status) || status.children().any(is_bad))
}

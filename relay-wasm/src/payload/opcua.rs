//! OPC UA PubSub in JSON (OPC 10000-14), with or without its optional headers.

use weir_cdm::decimal::Rounding;
use weir_cdm::policy::MESSAGE_ID_FIELD;

use super::batch::Batch;
use super::clock::Stamp;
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

pub fn read(message: Node<'_>, batch: &mut Batch, sink: &mut Sink<'_>) -> Result<(), Rejection> {
    if message.is_array() {
        return message.children().try_for_each(|element| read(element, batch, sink));
    }
    if !message.is_object() {
        return Err(Rejection("invalid OPC UA: a message is a JSON object".into()));
    }
    let text = |key| message.get(key).and_then(Node::spelling);
    // Metadata, status and keep-alive messages.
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
            let stamp = message.get("Timestamp").map_or(Stamp::Missing, |time| sink.stamp(time.raw()));
            data_set(payload, stamp, has_bad_status(message), batch, sink)?;
        }
        // A header with no payload keeps the connection alive.
        (None, None) if is_header(message) => {}
        (None, None) => data_set(message, Stamp::Missing, false, batch, sink)?,
    }
    sink.dimensions().truncate(outer);
    Ok(())
}

/// A data set with no header may itself have a field `Status`.
fn is_header(message: Node<'_>) -> bool {
    let keys = || message.children().map(Node::key);
    keys().all(|key| HEADER_KEYS.contains(&key)) && keys().any(|key| key != "Status")
}

fn data_set(
    payload: Node<'_>,
    sent: Stamp,
    all_bad: bool,
    batch: &mut Batch,
    sink: &mut Sink<'_>,
) -> Result<(), Rejection> {
    let mut name = String::new();
    for field in payload.children().filter(|field| field.key() != MESSAGE_ID_FIELD) {
        let own = |key| Some(sink.stamp(field.get(key)?.raw()));
        let stamps = [own("SourceTimestamp"), own("ServerTimestamp"), Some(sent)].into_iter().flatten();
        let best = stamps.clone().find(|&stamp| sink.is_believable(stamp));
        let stamp = best.or(stamps.clone().find(|&stamp| stamp != Stamp::Missing)).unwrap_or(sent);
        name.clear();
        name.push_str(field.key());
        match unwrapped(field).filter(|_| !all_bad) {
            Some(value) => value.flatten(&mut name, &[], &mut |name, raw| batch.add(stamp, name, raw))?,
            None => batch.add(stamp, &name, Raw::Absent)?,
        }
    }
    batch.flush(sink)
}

/// The value inside any DataValue and Variant, unless it is missing or bad.
fn unwrapped(node: Node<'_>) -> Option<Node<'_>> {
    if !node.is_object() || !node.children().all(|member| WRAPPER_KEYS.contains(&member.key())) {
        return Some(node);
    }
    unwrapped(node.get("Value").or(node.get("Body")).filter(|_| !has_bad_status(node))?)
}

/// A status is a code, a symbol, or an object with either. Uncertain values are kept.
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

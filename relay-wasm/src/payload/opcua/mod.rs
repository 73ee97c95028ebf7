//! Reads OPC UA PubSub messages in JSON (OPC 10000-14), with or without their optional headers. The publisher
//! and the writer become dimensions, which identify a device, and each field of a data set becomes a measure,
//! a named quantity. The values are sorted into one row for each time and written to the sink, which applies
//! the stream's settings to them. A member here is a key of a JSON object, with its value.

mod data_set;
mod status;

use self::data_set::{DataSetReader, Header};
use super::batch::Batch;
use super::clock::RowTime;
use super::document::{Node, NodeKind};
use super::memory::{DecoderState, Samples};
use super::sink::Sink;
use crate::Rejection;

/// The members of the headers of network messages and data set messages.
const HEADER_KEYS: [&str; 12] = [
    "MessageId",
    "MessageType",
    "PublisherId",
    "WriterGroupName",
    "DataSetClassId",
    "DataSetWriterId",
    "DataSetWriterName",
    "SequenceNumber",
    "MetaDataVersion",
    "MinorVersion",
    "Timestamp",
    "Status",
];

/// Writes the rows of a network message, a data set message, a bare data set, or an array of these.
pub fn read(
    top: Node<'_>,
    memory: &mut DecoderState,
    batch: &mut Batch,
    sink: &mut Sink<'_>,
) -> Result<(), Rejection> {
    let outcome = read_message(top, &mut memory.samples, batch, sink);
    if memory.samples.end_message(outcome.is_ok()) {
        sink.advise_once(Samples::TOO_MANY);
    }
    outcome
}

fn read_message(
    message: Node<'_>,
    samples: &mut Samples,
    batch: &mut Batch,
    sink: &mut Sink<'_>,
) -> Result<(), Rejection> {
    if message.is_array() {
        return message.children().try_for_each(|element| read_message(element, samples, batch, sink));
    }
    if !message.is_object() {
        return Err(Rejection("invalid OPC UA: a message is a JSON object".into()));
    }
    let text = |key| message.get(key).and_then(Node::spelling);
    let message_type = text("MessageType").unwrap_or_default();
    // Metadata, status and keep-alive messages hold no readings.
    if message_type.starts_with("ua-")
        && !["ua-data", "ua-keyframe", "ua-deltaframe", "ua-event"].contains(&message_type)
    {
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
        (Some(messages), _) if messages.kind() == NodeKind::Absent => {}
        (Some(messages), _) => read_message(messages, samples, batch, sink)?,
        (None, Some(payload)) => {
            let header = Header {
                sent: message.get("Timestamp").map_or(RowTime::Missing, |time| sink.stamp(time.raw())),
                bad_status: status::bad_of_message(message),
                is_event: message_type == "ua-event",
            };
            DataSetReader::new(header, samples, batch, sink).read(payload)?;
        }
        // A header with no payload keeps the connection alive.
        (None, None) if is_header(message) => {}
        (None, None) => {
            let header = Header { sent: RowTime::Missing, bad_status: None, is_event: false };
            DataSetReader::new(header, samples, batch, sink).read(message)?;
        }
    }
    sink.dimensions().truncate(outer);
    Ok(())
}

/// Returns whether the object has only a header's members, and perhaps the metadata of a data set. `Status` or
/// `MetaData` alone is taken for a data set's field.
fn is_header(message: Node<'_>) -> bool {
    let keys = || message.children().map(Node::key);
    let is_metadata = message.get("MetaData").is_some_and(|metadata| metadata.get("Fields").is_some());
    keys().all(|key| HEADER_KEYS.contains(&key) || (is_metadata && key == "MetaData"))
        && keys().any(|key| key != "Status" && key != "MetaData")
}

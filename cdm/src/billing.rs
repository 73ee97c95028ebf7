//! Predicts the bytes that a carrier bills for a message: its MQTT packet, plus TLS and TCP/IP overhead.

use crate::control::{self, Control};
pub use crate::deprecated::billing::*;

/// The IP bytes of making a TLS connection and exchanging a report on it.
pub const CONNECTION_BYTES: u64 = 6_000;

/// Returns the size of an MQTT 3.1.1 PUBLISH at QoS 1 with a payload of `payload` bytes.
pub fn packet_size(topic: &str, payload: usize) -> u64 {
    let body = (4 + topic.len() + payload) as u64;
    2 + u64::from(body.ilog2() / 7) + body
}

/// Returns the IP bytes of an MQTT packet of `packet` bytes, with its TLS 1.3 records, its TCP/IP headers
/// and the bare acknowledgements that answer it.
pub fn billed(packet: u64) -> u64 {
    const RECORD_OVERHEAD: u64 = 22;
    const HEADERS: u64 = 52;
    let records = packet + packet.div_ceil(16_384) * RECORD_OVERHEAD;
    let segments = records.div_ceil(1_400);
    records + (segments + segments.div_ceil(2)) * HEADERS
}

/// Returns the IP bytes of an MQTT ping and its answer.
pub fn ping() -> u64 {
    2 * billed(2)
}

/// Returns the IP bytes of an MQTT packet and the packet that answers it, over TLS.
///
/// The answer carries TCP's acknowledgement of the request, which saves one bare acknowledgement. A
/// gateway's meter cannot see that, so it counts [`METER_MARGIN`] more.
pub fn exchange(request: u64, answer: u64) -> u64 {
    billed(request) + billed(answer) - METER_MARGIN
}

/// The bytes by which a gateway's meter, and so a budget, overstates each [`exchange`].
pub const METER_MARGIN: u64 = 52;

/// The size of an MQTT 3.1.1 PUBACK.
pub const PUBACK: u64 = 4;

/// Returns the IP bytes of messages that are each published at QoS 1 over TLS. `packet_bytes` is the
/// sum of their [`packet_size`].
pub fn raw_messages(messages: u64, packet_bytes: u64) -> u64 {
    let Some(mean) = packet_bytes.checked_div(messages) else { return 0 };
    packet_bytes.saturating_add(messages.saturating_mul(exchange(mean, PUBACK) - mean))
}

/// Prices one stream's frames in bytes, given its topic and the size of central's acknowledgement.
#[derive(Clone, Debug, Default)]
pub struct Tariff {
    topic: String,
    /// The size of an acknowledgement's MQTT packet.
    ack: u64,
}

impl Tariff {
    /// Returns the tariff of a stream. The names matter because they are in every topic.
    pub fn new(gateway: &str, stream: &str) -> Self {
        let ack = Control::Ack(vec![(stream.into(), u32::MAX, 100_000, 100_100)]);
        Self {
            topic: control::frame_topic(gateway, stream),
            ack: packet_size(&ack.topic(gateway), control::encode(&ack).len()),
        }
    }

    /// Returns the size of the MQTT packet for a frame of `frame` bytes.
    pub fn packet(&self, frame: usize) -> u64 {
        packet_size(&self.topic, frame)
    }

    /// Returns the IP bytes of a frame of `frame` bytes and of central's acknowledgement.
    pub fn billed(&self, frame: usize) -> u64 {
        billed(self.packet(frame)) + billed(self.ack)
    }

    /// Returns the IP bytes of frames that are each sent and acknowledged on their own. `frame_bytes`
    /// is the sum of their sizes.
    pub fn frames(&self, frames: u64, frame_bytes: u64) -> u64 {
        let Some(mean) = frame_bytes.checked_div(frames) else { return 0 };
        let overhead = exchange(self.packet(mean as usize), self.ack) - mean;
        frame_bytes.saturating_add(frames.saturating_mul(overhead))
    }
}

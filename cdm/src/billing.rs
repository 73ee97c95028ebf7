//! What messages come to on a link, before they are sent.

use crate::control::{self, Control};

/// Making a TLS connection and exchanging a report on it.
pub const CONNECTION: u64 = 6_000;

/// The size of a message as an MQTT 3.1.1 PUBLISH at QoS 1.
pub fn packet_size(topic: &str, payload: usize) -> u64 {
    let body = (4 + topic.len() + payload) as u64;
    2 + u64::from(body.ilog2() / 7) + body
}

/// A packet with its TLS 1.3 records, its TCP/IP headers and the bare acknowledgements that answer it.
pub fn billed(packet: u64) -> u64 {
    const RECORD_OVERHEAD: u64 = 22;
    const HEADERS: u64 = 52;
    let records = packet + packet.div_ceil(16_384) * RECORD_OVERHEAD;
    let segments = records.div_ceil(1_400);
    records + (segments + segments.div_ceil(2)) * HEADERS
}

/// An MQTT ping and its answer.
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

/// The cost of one stream's frames.
#[derive(Clone, Debug, Default)]
pub struct Tariff {
    topic: String,
    ack: u64,
}

impl Tariff {
    pub fn new(gateway: &str, stream: &str) -> Self {
        let ack = Control::Ack(vec![(stream.into(), u32::MAX, 100_000, 100_100)]);
        Self {
            topic: control::frame_topic(gateway, stream),
            ack: packet_size(&ack.topic(gateway), control::encode(&ack).len()),
        }
    }

    pub fn packet(&self, frame: usize) -> u64 {
        packet_size(&self.topic, frame)
    }

    /// With central's acknowledgement, TLS and TCP/IP.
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

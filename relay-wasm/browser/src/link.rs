//! What messages and frames cost on a link, as `weir simulate` reckons it.

use weir_cdm::control::{self, Control};

/// The gateway that `weir simulate` names in its topics and its store.
pub const GATEWAY: &str = "local";

/// An MQTT 3.1.1 PUBLISH at QoS 1.
pub fn packet(topic: &str, payload: usize) -> u64 {
    let body = (4 + topic.len() + payload) as u64;
    2 + u64::from(body.ilog2() / 7) + body
}

/// A stream's frames as packets, and as billed: with acknowledgements, TLS and TCP/IP.
pub fn frames(stream: &str, frames: &[Vec<u8>]) -> (u64, u64) {
    let topic = control::frame_topic(GATEWAY, stream);
    let ack = Control::Ack(vec![(stream.into(), u32::MAX, 100_000, 100_100)]);
    let ack = billed(packet(&ack.topic(GATEWAY), control::encode(&ack).len()));
    let packets = frames.iter().map(|frame| packet(&topic, frame.len()));
    (packets.clone().sum(), packets.map(|packet| billed(packet) + ack).sum())
}

/// TLS records in TCP segments, of which every second one is acknowledged.
fn billed(packet: u64) -> u64 {
    let records = packet + packet.div_ceil(16_384) * 22;
    let segments = records.div_ceil(1_400);
    records + (segments + segments.div_ceil(2)) * 52
}

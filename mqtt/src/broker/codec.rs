//! rumqttd's codecs for MQTT 3.1.1 and 5 behind one type, guarded against the inputs that make them panic.

use std::io;

use bytes::{Bytes, BytesMut};
use rumqttd::protocol::v4::V4;
use rumqttd::protocol::v5::V5;
use rumqttd::protocol::{Packet, Protocol, Publish, PublishProperties};

use super::router::{Delivery, ReceiveLimits, packet_size};
use crate::alias::{ALIAS_PROPERTY_BYTES, OutgoingAliases};
use crate::sink_mark;
use crate::wire::{ProtocolVersion, malformed, sizes};

/// Mosquitto sets this bit of the protocol level for a bridge with `try_private`.
const BRIDGE_FLAG: u8 = 0x80;

/// The protocol that a CONNECT asks for.
pub struct Requested {
    pub version: ProtocolVersion,
    pub has_bridge_flag: bool,
}

/// Returns `None` for a version that we do not speak. Clears the bridge flag, which the codecs refuse.
pub fn requested_protocol(connect: &mut [u8]) -> io::Result<Option<Requested>> {
    let Some((header, _)) = sizes(connect)?.filter(|_| connect[0] == 0x10) else {
        return Err(malformed("the first packet is not an MQTT CONNECT"));
    };
    let [0, 4, b'M', b'Q', b'T', b'T', level, ..] = &mut connect[header..] else { return Ok(None) };
    let has_bridge_flag = *level & BRIDGE_FLAG != 0;
    *level &= !BRIDGE_FLAG;
    Ok(match level {
        4 => Some(Requested { version: ProtocolVersion::V311, has_bridge_flag }),
        5 => Some(Requested { version: ProtocolVersion::V5, has_bridge_flag }),
        _ => None,
    })
}

/// Builds a PUBLISH. It has QoS 1 if it has an id, and QoS 0 otherwise.
pub fn publish_packet(delivery: Delivery, aliases: &mut OutgoingAliases, limits: ReceiveLimits) -> Packet {
    // The packet's length may take one more byte as well.
    let may_grow =
        limits.max_packet.is_none_or(|max| packet_size(&delivery) + ALIAS_PROPERTY_BYTES < max as usize);
    let Delivery { message, id, retain, is_resend } = delivery;
    let name = aliases.name(&message.topic, may_grow);
    // Only `deserialize` can set the QoS and the id. It reads the first byte, the id and the topic's length.
    let mut first_byte = 0x30;
    if is_resend {
        first_byte |= 0x08;
    }
    if id.is_some() {
        first_byte |= 0x02;
    }
    if retain {
        first_byte |= 0x01;
    }
    let [high, low] = id.unwrap_or(0).to_be_bytes();
    let mut publish = Publish::deserialize(vec![first_byte, high, low, 0, 0].into());
    publish.topic = Bytes::copy_from_slice(name.topic.as_bytes());
    publish.payload = message.payload.clone();
    let properties = (name.alias.is_some() || message.is_from_sink).then(|| PublishProperties {
        topic_alias: name.alias,
        user_properties: sink_mark::properties(message.is_from_sink),
        ..Default::default()
    });
    Packet::Publish(publish, properties)
}

impl ProtocolVersion {
    /// Decodes one whole packet from a client.
    pub fn read(self, mut packet: BytesMut) -> io::Result<Packet> {
        // CONNACK, SUBACK, UNSUBACK and AUTH are not a client's to send here.
        if matches!(packet[0] >> 4, 2 | 9 | 11 | 15) {
            return Err(malformed("a client sent a packet that only a server may send"));
        }
        // A DISCONNECT may end after its reason, but the codec needs the length of its properties too.
        if let (Self::V5, &[0xe0, 1, reason]) = (self, &packet[..]) {
            packet = BytesMut::from(&[0xe0, 2, reason, 0][..]);
        }
        match self {
            Self::V311 => V4.read_mut(&mut packet, usize::MAX),
            Self::V5 => V5.read_mut(&mut packet, usize::MAX),
        }
        .map_err(malformed)
    }

    /// Appends a packet for a client to `out`.
    pub fn write(self, packet: Packet, out: &mut BytesMut) -> io::Result<()> {
        match (self, packet) {
            // MQTT 3.1.1 has no properties, and its codec panics if it is given any.
            (Self::V311, Packet::Publish(publish, _)) => V4.write(Packet::Publish(publish, None), out),
            (Self::V311, packet) => V4.write(packet, out),
            (Self::V5, packet) => V5.write(packet, out),
        }
        .map(drop)
        .map_err(malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A panic in a codec would end the process, and so every client's connection.
    #[test]
    fn no_packet_makes_a_codec_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..200_000 {
            let (first_byte, version) =
                (random.u8(..), random.choice([ProtocolVersion::V311, ProtocolVersion::V5]).unwrap());
            let mut packet = vec![first_byte, 0];
            if first_byte >> 4 == 1 {
                packet.extend(b"\0\x04MQTT");
                packet.push(if version == ProtocolVersion::V5 { 5 } else { 4 });
            }
            // Small numbers are lengths that fit, and the identifiers of properties.
            packet.extend((0..random.usize(..20)).map(|_| {
                let max = random.choice([0, 3, 42, 255]).unwrap();
                random.u8(..=max)
            }));
            packet[1] = (packet.len() - 2) as u8;
            accepted += usize::from(version.read(packet[..].into()).is_ok());
        }
        assert!(accepted > 10_000, "only {accepted} packets got through the codecs");
    }
}

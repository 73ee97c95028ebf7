//! rumqttd's two packet codecs behind one type, kept from the inputs on which they panic.

use std::io;

use bytes::BytesMut;
use rumqttd::protocol::v4::V4;
use rumqttd::protocol::v5::V5;
use rumqttd::protocol::{Packet, Protocol};

use crate::wire::{malformed, sizes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V311,
    V5,
}

impl Version {
    /// The version that a CONNECT packet asks for, if it is one that we speak.
    pub fn of_connect(packet: &[u8]) -> io::Result<Option<Self>> {
        let body = sizes(packet)?.filter(|_| packet[0] == 0x10).map(|(header, _)| &packet[header..]);
        match body.ok_or_else(|| malformed("the first packet is not an MQTT CONNECT"))? {
            [0, 4, b'M', b'Q', b'T', b'T', 4, ..] => Ok(Some(Self::V311)),
            [0, 4, b'M', b'Q', b'T', b'T', 5, ..] => Ok(Some(Self::V5)),
            _ => Ok(None),
        }
    }

    pub fn read(self, mut packet: BytesMut) -> io::Result<Packet> {
        // CONNACK, SUBACK, UNSUBACK and AUTH are not a client's to send here.
        if matches!(packet[0] >> 4, 2 | 9 | 11 | 15) {
            return Err(malformed("a client sent a packet that only a server may send"));
        }
        match self {
            Self::V311 => V4.read_mut(&mut packet, usize::MAX),
            Self::V5 => V5.read_mut(&mut packet, usize::MAX),
        }
        .map_err(malformed)
    }

    pub fn write(self, packet: Packet, out: &mut BytesMut) -> io::Result<()> {
        match self {
            Self::V311 => V4.write(packet, out),
            Self::V5 => V5.write(packet, out),
        }
        .map(drop)
        .map_err(malformed)
    }
}

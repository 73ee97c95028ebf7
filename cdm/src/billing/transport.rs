//! The two kinds of link between a gateway and central, and what a packet costs on each.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::{CONNECTION_BYTES, PING_PACKET, TCP_HEADERS, billed, exchange, with_fixed_header};
pub use crate::control::link::Transport;

/// What an MQTT 5 PUBLISH at QoS 0 has in place of a topic: an empty name, and an alias as its only property.
const ALIAS_BYTES: u64 = 6;

/// The headers of IPv4 and UDP.
const UDP_HEADERS: u64 = 28;
/// What a datagram has besides its messages: its header and its authentication tag.
const DATAGRAM_OVERHEAD: u64 = 22;
/// What an acknowledgement adds to a datagram.
const DATAGRAM_ACK: u64 = 2;
/// The bytes of messages that fit in a datagram of the default size.
const DATAGRAM_CAPACITY: u64 = 1_200 - DATAGRAM_OVERHEAD;
/// The IP bytes of a Noise handshake, and of exchanging a report after it.
const SESSION_BYTES: u64 = 700;

impl Transport {
    /// Every transport, the default first.
    pub const ALL: [Self; 2] = [Self::Mqtt, Self::Udp];

    /// Returns the word that names the transport in a config file.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Mqtt => "mqtt",
            Self::Udp => "udp",
        }
    }

    /// Returns the silence after which a gateway pings central, unless `uplink.keep_alive` is set.
    pub const fn default_keep_alive(self) -> Duration {
        match self {
            Self::Mqtt => Duration::from_secs(15 * 60),
            Self::Udp => Duration::from_secs(3_600),
        }
    }

    /// Returns the IP bytes of a ping and its answer.
    pub fn ping(self) -> u64 {
        match self {
            Self::Mqtt => exchange(PING_PACKET, PING_PACKET),
            Self::Udp => 2 * (UDP_HEADERS + DATAGRAM_OVERHEAD) + DATAGRAM_ACK,
        }
    }

    /// Returns the IP bytes of connecting and exchanging a report.
    pub const fn connection(self) -> u64 {
        match self {
            Self::Mqtt => CONNECTION_BYTES,
            Self::Udp => SESSION_BYTES,
        }
    }

    /// Returns the bytes that a message with this payload takes in a packet, once its topic has an alias.
    pub fn message(self, payload: usize) -> u64 {
        match self {
            Self::Mqtt => with_fixed_header(ALIAS_BYTES + payload as u64),
            // Its channel and its length come first, which is as long as MQTT's fixed header.
            Self::Udp => with_fixed_header(payload.max(1) as u64),
        }
    }

    /// Returns the IP bytes of sending messages together, if central does not answer them. `message_bytes`
    /// is the sum of their [`Self::message`] sizes.
    pub fn send(self, message_bytes: u64) -> u64 {
        match self {
            Self::Mqtt => billed(message_bytes),
            Self::Udp => {
                // A message that is split is acknowledged, so that only its lost pieces are sent again.
                let datagrams = message_bytes.div_ceil(DATAGRAM_CAPACITY).max(1);
                message_bytes + (datagrams + datagrams / 2) * (UDP_HEADERS + DATAGRAM_OVERHEAD)
            }
        }
    }

    /// Returns the IP bytes of the frames of one cut, which share packets, given their sizes.
    pub fn cut(self, frames: impl IntoIterator<Item = usize>) -> u64 {
        self.send(frames.into_iter().map(|frame| self.message(frame)).sum())
    }

    /// Returns the IP bytes that an answer of `payload` bytes adds, where central answers every packet.
    pub fn answer(self, payload: usize) -> u64 {
        match self {
            // The answer carries TCP's acknowledgement of the request.
            Self::Mqtt => self.rare_answer(payload) - TCP_HEADERS,
            Self::Udp => self.rare_answer(payload),
        }
    }

    /// As [`Self::answer`], after packets that had no answer. TCP has then stopped holding its acknowledgement
    /// back for one.
    pub fn rare_answer(self, payload: usize) -> u64 {
        self.send(self.message(payload))
    }

    /// Returns the IP bytes of a report and of central's answer, given their sizes.
    pub fn report(self, report: usize, answer: usize) -> u64 {
        self.send(self.message(report)) + self.answer(answer)
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl FromStr for Transport {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL.into_iter().find(|transport| transport.name() == text).ok_or("it must be mqtt or udp")
    }
}

//! Predicts the bytes that a carrier bills: the IP bytes in both directions, with every header.
//!
//! A [`Transport`] prices what a gateway sends on its link to central, and a [`Tariff`] prices one stream's
//! frames on it. The free functions price plain MQTT over TLS, which is what Weir is compared with.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::control::{self, Control};
pub use crate::deprecated::billing::*;

/// The IP bytes of making a TLS connection and exchanging a report on it.
pub const CONNECTION_BYTES: u64 = 6_000;
/// The size of an MQTT 3.1.1 PUBACK.
pub const PUBACK: u64 = 4;
/// The most cuts that a gateway sends before it asks central for an acknowledgement.
pub const MAX_CUTS_PER_ANSWER: u32 = 32;

/// The headers of IPv4 and of TCP with timestamps, which is all that a bare acknowledgement has.
const TCP_HEADERS: u64 = 52;
/// The size of an MQTT PINGREQ, and of a PINGRESP.
const PING_PACKET: u64 = 2;
/// What an MQTT 5 PUBLISH at QoS 0 has in place of a topic: an empty name, and an alias as its only property.
const ALIAS_BYTES: u64 = 6;

/// The headers of IPv4 and UDP.
const UDP_HEADERS: u64 = 28;
/// What a datagram has besides its messages: its header and its authentication tag.
const DATAGRAM_OVERHEAD: u64 = 23;
/// What precedes each message in a datagram.
const DATAGRAM_MESSAGE_HEADER: u64 = 2;
/// The bytes of messages that fit in a datagram of the default size.
const DATAGRAM_CAPACITY: u64 = 1_200 - DATAGRAM_OVERHEAD;
/// The IP bytes of a Noise handshake, and of exchanging a report after it.
const SESSION_BYTES: u64 = 700;

/// The kind of link between a gateway and central.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// MQTT over TLS.
    #[default]
    Mqtt,
    /// Encrypted UDP datagrams.
    Udp,
}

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
            Self::Udp => 2 * (UDP_HEADERS + DATAGRAM_OVERHEAD),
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
            Self::Udp => DATAGRAM_MESSAGE_HEADER + payload as u64,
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

    /// Returns the IP bytes that an answer of `payload` bytes adds to the message that it answers.
    pub fn answer(self, payload: usize) -> u64 {
        let sent = self.send(self.message(payload));
        match self {
            // The answer carries TCP's acknowledgement of the request.
            Self::Mqtt => sent - TCP_HEADERS,
            Self::Udp => sent,
        }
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

/// Returns the size of an MQTT packet whose fixed header is followed by `body` bytes.
fn with_fixed_header(body: u64) -> u64 {
    2 + u64::from(body.ilog2() / 7) + body
}

/// Returns the size of an MQTT 3.1.1 PUBLISH at QoS 1 with a payload of `payload` bytes.
pub fn packet_size(topic: &str, payload: usize) -> u64 {
    with_fixed_header((4 + topic.len() + payload) as u64)
}

/// Returns the IP bytes of an MQTT packet of `packet` bytes, with its TLS 1.3 records, its TCP/IP headers
/// and the bare acknowledgements that answer it.
pub fn billed(packet: u64) -> u64 {
    const RECORD_OVERHEAD: u64 = 22;
    let records = packet + packet.div_ceil(16_384) * RECORD_OVERHEAD;
    let segments = records.div_ceil(1_400);
    records + (segments + segments.div_ceil(2)) * TCP_HEADERS
}

/// Returns the most IP bytes that an MQTT ping and its answer take, which is when TCP acknowledges each on
/// its own. [`Transport::ping`] gives what they usually take.
pub fn ping() -> u64 {
    2 * billed(PING_PACKET)
}

/// Returns the IP bytes of an MQTT packet and the packet that answers it, over TLS. The answer carries TCP's
/// acknowledgement of the request, which saves one bare acknowledgement.
pub fn exchange(request: u64, answer: u64) -> u64 {
    billed(request) + billed(answer) - TCP_HEADERS
}

/// Returns the IP bytes of messages that are each published at QoS 1 over TLS. `packet_bytes` is the
/// sum of their [`packet_size`].
pub fn raw_messages(messages: u64, packet_bytes: u64) -> u64 {
    let Some(mean) = packet_bytes.checked_div(messages) else { return 0 };
    packet_bytes.saturating_add(messages.saturating_mul(exchange(mean, PUBACK) - mean))
}

/// Prices one stream's frames in bytes.
#[derive(Clone, Debug, Default)]
pub struct Tariff {
    topic: String,
    /// The size of an acknowledgement's MQTT packet, with its topic in full.
    ack_packet: u64,
    /// The size of an acknowledgement's payload.
    ack_payload: usize,
    /// `None` for the link of the first release.
    link: Option<SharedLink>,
}

/// A link on which frames share packets and acknowledgements.
#[derive(Clone, Copy, Debug)]
struct SharedLink {
    transport: Transport,
    frames_per_cut: f64,
    cuts_per_answer: f64,
}

impl Tariff {
    /// Returns the tariff of a stream on the link of the first release, which sends each frame on its own with
    /// its topic in full, and acknowledges it at once. The names matter because they are in every topic.
    pub fn new(gateway: &str, stream: &str) -> Self {
        let ack = Control::Ack(vec![(stream.into(), u32::MAX, 100_000, 100_100)]);
        let ack_payload = control::encode(&ack).len();
        Self {
            topic: control::frame_topic(gateway, stream),
            ack_packet: packet_size(&ack.topic(gateway), ack_payload),
            ack_payload,
            link: None,
        }
    }

    /// Returns the tariff of a gateway's only stream, of which central acknowledges one cut in
    /// [`MAX_CUTS_PER_ANSWER`].
    pub fn over(transport: Transport, gateway: &str, stream: &str) -> Self {
        let link = SharedLink { transport, frames_per_cut: 1.0, cuts_per_answer: MAX_CUTS_PER_ANSWER.into() };
        Self { link: Some(link), ..Self::new(gateway, stream) }
    }

    /// Returns the tariff if, on average, this many frames are sent together and share the headers.
    pub fn shared_by(mut self, frames_per_cut: f64) -> Self {
        if let Some(link) = &mut self.link {
            link.frames_per_cut = frames_per_cut.max(1.0);
        }
        self
    }

    /// Returns the tariff if, on average, central acknowledges one cut in this many.
    pub fn answered_every(mut self, cuts: f64) -> Self {
        if let Some(link) = &mut self.link {
            link.cuts_per_answer = cuts.max(1.0);
        }
        self
    }

    /// Returns the size of the MQTT 3.1.1 packet for a frame of `frame` bytes, with its topic in full.
    pub fn packet(&self, frame: usize) -> u64 {
        packet_size(&self.topic, frame)
    }

    /// Returns the IP bytes of a frame of `frame` bytes, with its share of the headers and of central's
    /// acknowledgements.
    pub fn billed(&self, frame: usize) -> u64 {
        match self.link {
            Some(link) => self.billed_on(link, frame).round() as u64,
            None => billed(self.packet(frame)) + billed(self.ack_packet),
        }
    }

    /// Returns the IP bytes of so many frames. `frame_bytes` is the sum of their sizes.
    pub fn frames(&self, frames: u64, frame_bytes: u64) -> u64 {
        let Some(mean) = frame_bytes.checked_div(frames) else { return 0 };
        let each = match self.link {
            Some(link) => self.billed_on(link, mean as usize),
            None => exchange(self.packet(mean as usize), self.ack_packet) as f64,
        };
        frame_bytes.saturating_add((frames as f64 * (each - mean as f64)).round() as u64)
    }

    /// The frames that share a cut are taken to be as large as this one, and their streams' names as long.
    fn billed_on(&self, link: SharedLink, frame: usize) -> f64 {
        /// The part of an acknowledgement that is there however many streams it lists.
        const ACK_ENVELOPE: usize = 6;
        let SharedLink { transport, frames_per_cut, cuts_per_answer } = link;
        let times_frames = |bytes: u64| (bytes as f64 * frames_per_cut).round() as u64;
        let cut = transport.send(times_frames(transport.message(frame)));
        let ranges = times_frames(self.ack_payload.saturating_sub(ACK_ENVELOPE) as u64);
        let answer = transport.answer(ACK_ENVELOPE + ranges as usize);
        (cut as f64 + answer as f64 / cuts_per_answer) / frames_per_cut
    }
}

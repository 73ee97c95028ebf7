//! The control messages about the uplink itself: pieces of large messages, cumulative acknowledgements, gaps,
//! refusals, and conditions that an operator should know of.
//!
//! The *uplink* is the connection from a gateway to central. It carries *frames* of merged readings on the
//! `cdm/` topics, and the gateway's status message, its *report*.
//!
//! A gateway shows that it knows these messages by adding a [`LinkReport`] to its report, and central by
//! adding a [`LinkAnswer`] to its answer. Both go under the key `l`, which the first release ignores.
//! Neither side sends a [`Piece`] or [`Feedback`] to a peer that has not added its key.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::modules::ModulesReport;
use super::site::{Health, Remote, SetupReport};
use super::{ControlError, Holds, Report, decode, encode, is_default};
use crate::time::Time;

/// The most that a piece's encoding adds to the bytes that it carries.
pub const MAX_PIECE_OVERHEAD: usize = 112;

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

/// What a gateway adds to its report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkReport {
    /// The keep-alive in the gateway's config file, or else its transport's default, in seconds.
    #[serde(rename = "k")]
    pub keep_alive: u32,
    /// The keep-alive of this connection in seconds, if a budget or the network has made it differ.
    #[serde(rename = "w", skip_serializing_if = "is_default")]
    pub actual_keep_alive: Option<u32>,
    /// Whether the devices publish to an existing broker, which may keep their messages while the gateway
    /// is away.
    #[serde(rename = "q", skip_serializing_if = "is_default")]
    pub has_local_queue: bool,
    /// The conditions that hold at present.
    #[serde(rename = "c", skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// Times in which the gateway was not listening, unless central has been told of them.
    #[serde(rename = "u", skip_serializing_if = "is_default")]
    pub unobserved: Vec<Unobserved>,
    /// The transport of this connection.
    #[serde(rename = "t", skip_serializing_if = "is_default")]
    pub transport: Transport,
    /// The `uplink.send_every` in the gateway's config file, in seconds.
    #[serde(rename = "e", skip_serializing_if = "is_default")]
    pub send_every: Option<u32>,
    /// The frame version in the gateway's config file, if that is not the latest.
    #[serde(rename = "v", skip_serializing_if = "is_default")]
    pub frame_version: Option<u32>,
    /// Catalogues that begin with the entries of earlier ones, unless central has been told of them.
    #[serde(rename = "i", skip_serializing_if = "is_default")]
    pub inheritances: Vec<Inheritance>,
    /// The pause between connections in seconds, if the config file or a budget sets one.
    #[serde(rename = "n", skip_serializing_if = "is_default")]
    pub connect_every: Option<u32>,
    /// How far central's setup is carried out.
    #[serde(rename = "s", skip_serializing_if = "is_default")]
    pub setup: SetupReport,
    /// What the config file lets central do.
    #[serde(rename = "r", skip_serializing_if = "is_default")]
    pub remote: Remote,
    /// The machine's state. It causes no report of its own, apart from two a day.
    #[serde(rename = "h", skip_serializing_if = "is_default")]
    pub health: Option<Health>,
    /// The gateway's decoders, and the code that it loads.
    #[serde(rename = "m", skip_serializing_if = "is_default")]
    pub modules: ModulesReport,
}

/// Says that a catalogue begins with the entries of an earlier generation, so that central can copy them and
/// they need not be sent again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inheritance {
    /// The stream's name.
    #[serde(rename = "s")]
    pub stream: String,
    /// The generation that inherits the entries.
    #[serde(rename = "g")]
    pub generation: u32,
    /// The generation whose first entries they are.
    #[serde(rename = "f")]
    pub from: u32,
    /// How many entries are inherited.
    #[serde(rename = "n")]
    pub entries: u32,
    /// The CRC-32 of those entries, by which central checks that its own are the same.
    #[serde(rename = "c")]
    pub checksum: u32,
}

/// A time in which a gateway was not listening to its devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unobserved {
    /// The start. `None` at the first start on an empty data folder, when only central knows what came
    /// before.
    #[serde(rename = "f", default, skip_serializing_if = "is_default")]
    pub from: Option<Time>,
    /// The end, or `None` while it lasts.
    #[serde(rename = "t", default, skip_serializing_if = "is_default")]
    pub to: Option<Time>,
}

/// Something about a gateway that its operator should know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Condition {
    /// One of the constants of this type, or a word that a later release adds.
    #[cfg_attr(feature = "schema", schemars(extend("examples" = [Self::DUPLICATE_ID, Self::PACKET_LIMIT, Self::FRAME_STUCK, Self::NOT_LISTENING])))]
    pub kind: String,
    /// A description for people, whose wording may change.
    pub message: String,
}

impl Condition {
    /// Two gateways have the same id.
    pub const DUPLICATE_ID: &str = "duplicate_id";
    /// Large messages did not arrive, so frames go in smaller pieces.
    pub const PACKET_LIMIT: &str = "packet_limit";
    /// The broker does not take the keep-alive that the budget calls for.
    pub const KEEP_ALIVE_REFUSED: &str = "keep_alive_refused";
    /// Datagrams do not get through, so the gateway uses MQTT for now.
    pub const UDP_BLOCKED: &str = "udp_blocked";
    /// The broker does not take a stream's topic, so its frames go on another.
    pub const TOPIC_REFUSED: &str = "topic_refused";
    /// Central has refused a frame, whose messages are booked as dropped.
    pub const FRAME_REFUSED: &str = "frame_refused";
    /// A frame has been sent several times without arriving.
    pub const FRAME_STUCK: &str = "frame_stuck";
    /// Connections keep ending before anything is delivered, so they are spaced out.
    pub const BACKING_OFF: &str = "backing_off";
    /// The broker takes the connection, but no report is answered.
    pub const UNANSWERED: &str = "unanswered";
    /// A stream cannot read its journal or write its frames.
    pub const STREAM_FAILED: &str = "stream_failed";
    /// A deployed module has failed on a message, which is quarantined.
    pub const MODULE_TRAPPED: &str = "module_trapped";
    /// A decoder has failed on a message, which is quarantined.
    pub const DECODER_TRAPPED: &str = "decoder_trapped";
    /// The gateway is not subscribed at the devices' broker.
    pub const NOT_LISTENING: &str = "not_listening";

    /// Returns a condition of a `kind` that is one of this type's constants.
    pub fn new(kind: &str, message: impl Into<String>) -> Self {
        Self { kind: kind.into(), message: message.into() }
    }

    /// Returns the condition of a gateway whose id another one has too.
    pub fn duplicate_id() -> Self {
        let message = "two gateways have the same id and take turns on the link; give one another id";
        Self::new(Self::DUPLICATE_ID, message)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.kind.replace('_', " "), self.message)
    }
}

/// What central adds to its answer to a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkAnswer {
    /// Set if another gateway has the same id: the seconds for which central will go on believing so.
    #[serde(rename = "d", skip_serializing_if = "is_default")]
    pub duplicate_for: Option<u32>,
    /// The highest frame version that central reads. `None` stands for version 1.
    #[serde(rename = "v", skip_serializing_if = "is_default")]
    pub frame_version: Option<u32>,
    /// Whether central keeps this gateway's chains. If not, it reads only a chain's first frame.
    #[serde(rename = "c", skip_serializing_if = "is_default")]
    pub keeps_chains: bool,
}

/// Part of a message of a `cdm/` topic that is too large to be sent whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    /// The stream, whose name the topic may spell differently.
    #[serde(rename = "s")]
    pub stream: String,
    /// The [`message_id`] of the whole message.
    #[serde(rename = "i")]
    pub id: i64,
    /// The size of the whole message in bytes.
    #[serde(rename = "n")]
    pub size: u32,
    /// The position of `bytes` in the whole message.
    #[serde(rename = "o")]
    pub offset: u32,
    /// This piece of the message.
    #[serde(rename = "b")]
    pub bytes: ByteBuf,
}

impl Piece {
    /// Decodes a piece. Returns `None` for any other message of a `cdm/` topic, none of which is a CBOR
    /// array.
    pub fn decode(payload: &[u8]) -> Option<Result<Self, ControlError>> {
        const ARRAY_OF_TWO: u8 = 0x82;
        (payload.first() == Some(&ARRAY_OF_TWO)).then(|| decode(payload))
    }
}

/// What central says of a message in place of a plain acknowledgement. It goes on the topic of acknowledgements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Feedback {
    /// The piece at `offset` is stored, and central has the first `length` bytes of its message.
    Received {
        /// The [`message_id`] of the whole message.
        #[serde(rename = "i")]
        id: i64,
        /// The offset of the piece that is answered.
        #[serde(rename = "o")]
        offset: u32,
        /// How many bytes central has from the start of the message, with no gap.
        #[serde(rename = "n")]
        length: u32,
    },
    /// Central cannot store the message, however often it is sent.
    Refused {
        /// The [`message_id`] of the message.
        #[serde(rename = "i")]
        id: i64,
        /// The reason, for people.
        #[serde(rename = "c")]
        cause: String,
    },
    /// Answers chained frames that ask for it, each with the whole stored range around it: stream, run, start
    /// and end. Unlike `Control::Ack`, it says nothing of a revision within the range.
    #[serde(rename = "s")]
    Stored(Vec<(String, u32, u64, u64)>),
    /// A chained frame shows that an earlier one has not arrived.
    Gap(Gap),
}

/// Asks for the frames of a stream that were sent up to a chained one, and that central does not hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// The stream's name.
    #[serde(rename = "s")]
    pub stream: String,
    /// The [`message_id`] of the chained frame.
    #[serde(rename = "i")]
    pub id: i64,
    /// Whether central could not read that frame, and so cannot read the rest of its chain either.
    #[serde(rename = "b", default, skip_serializing_if = "is_default")]
    pub is_chain_broken: bool,
    /// The latest ranges of positions that central holds of the stream: run, start and end.
    #[serde(rename = "r")]
    pub held: Vec<(u32, u64, u64)>,
    /// As in [`LinkAnswer`].
    #[serde(rename = "c", default, skip_serializing_if = "is_default")]
    pub keeps_chains: bool,
}

/// Returns a message's 64-bit FNV-1a hash, which names it even if central cannot decode it.
pub fn message_id(bytes: &[u8]) -> i64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    bytes.iter().fold(0xCBF2_9CE4_8422_2325, step).cast_signed()
}

/// Returns a name without the dots and spaces that NATS refuses in a topic.
pub fn portable_level(name: &str) -> String {
    name.replace(['.', ' '], "_")
}

/// A report or its answer, with the link's part as one more key.
#[derive(Serialize)]
struct WithLink<'a, Body, Link> {
    #[serde(flatten)]
    body: &'a Body,
    #[serde(rename = "l")]
    link: &'a Link,
}

/// Returns the message `Status::Report` with the link's part added.
pub fn encode_report(report: &Report, link: &LinkReport) -> Vec<u8> {
    encode(&BTreeMap::from([("r", WithLink { body: report, link })]))
}

/// Returns the message `Control::Holds` with the link's part added.
pub fn encode_holds(holds: &Holds, link: &LinkAnswer) -> Vec<u8> {
    encode(&BTreeMap::from([("holds", WithLink { body: holds, link })]))
}

/// Returns the link's part of a report or of its answer, or `None` if the sender added none.
pub fn decode_link<Link: DeserializeOwned>(message: &[u8]) -> Result<Option<Link>, ControlError> {
    #[derive(Deserialize)]
    struct OnlyLink<Link> {
        l: Option<Link>,
    }

    let bodies: BTreeMap<String, OnlyLink<Link>> = decode(message)?;
    Ok(bodies.into_values().next().and_then(|body| body.l))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::{Control, Status};

    #[test]
    fn the_links_part_changes_nothing_for_a_reader_that_ignores_it() {
        let report = Report { boot: 7, software: "0.1.0".into(), ..Report::default() };
        let link = LinkReport { keep_alive: 120, ..LinkReport::default() };
        let bytes = encode_report(&report, &link);
        assert_eq!(decode_link(&bytes).unwrap(), Some(link));
        let status = Status::Report(report);
        assert_eq!(decode::<Status>(&bytes).unwrap(), status);
        assert_eq!(decode_link::<LinkReport>(&encode(&status)).unwrap(), None);

        let holds = Holds { boot: 7, number: 1, epoch: 2, runs: Vec::new() };
        let bytes = encode_holds(&holds, &LinkAnswer::default());
        assert_eq!(decode_link(&bytes).unwrap(), Some(LinkAnswer::default()));
        assert_eq!(decode::<Control>(&bytes).unwrap(), Control::Holds(holds));
    }

    #[test]
    fn a_piece_stays_within_its_overhead() {
        let bytes = ByteBuf::from(vec![0; 70_000]);
        let piece = Piece { stream: "s".repeat(64), id: i64::MIN, size: u32::MAX, offset: u32::MAX, bytes };
        let payload = encode(&piece);
        assert!(payload.len() <= 70_000 + MAX_PIECE_OVERHEAD, "{}", payload.len());
        assert_eq!(Piece::decode(&payload).unwrap().unwrap(), piece);
    }

    #[test]
    fn a_messages_id_is_its_fnv_1a_hash() {
        assert_eq!(message_id(b"a").cast_unsigned(), 0xAF63_DC4C_8601_EC8C);
    }
}

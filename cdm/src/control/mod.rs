//! The control protocol: every message between a gateway and central other than frames.
//!
//! Every message is the CBOR array `[version, body]`, sent at QoS 0. None has to arrive: a gateway
//! repeats its [`Report`] until it is answered, and central derives what to send from the report. Keys
//! are short to save bytes on metered links. Readers ignore keys that they do not know.
//!
//! A gateway logs each stream's raw messages in a *journal*, whose *positions* count records within one *run*,
//! from a start of the gateway to its end. A *frame* carries the merged readings of one *slice*, a range of
//! positions, under ids that a *catalogue* maps to names. A *module* is the WebAssembly program that does the
//! merging.

pub mod enrollment;
pub mod link;
pub mod modules;
mod report;
pub mod site;
mod steer;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteArray, ByteBuf};

pub use report::{Notice, Report, RunReport, StreamReport};
pub use steer::{Grant, Spending, Steer};

use crate::alarm::Alarm;
use crate::ranges::Ranges;
use crate::serde_util::is_default;

/// The version of the control protocol, which begins every message.
pub const VERSION: u32 = 1;
/// The largest relay module, before compression.
pub const MAX_MODULE_BYTES: usize = 16 << 20;
/// The most bytes of a module in one [`Control::Chunk`].
pub const MODULE_CHUNK_BYTES: usize = 32 << 10;
/// The longest text of a policy.
pub const MAX_POLICY_BYTES: usize = 64 << 10;

/// The SHA-256 of a module.
pub type Digest = ByteArray<32>;

/// Returns the topic on which a gateway publishes a stream's frames.
pub fn frame_topic(gateway: &str, stream: &str) -> String {
    format!("cdm/{gateway}/{stream}")
}

/// Returns the topic on which a gateway publishes [`Status`] messages.
pub fn status_topic(gateway: &str) -> String {
    format!("status/{gateway}")
}

/// Returns the root of a gateway's control topics.
pub fn control_topic(gateway: &str) -> String {
    format!("control/{gateway}")
}

/// Returns the topic of acknowledgements, and of all else that central says about delivery.
pub fn ack_topic(gateway: &str) -> String {
    format!("{}/ack", control_topic(gateway))
}

/// Returns the bytes that a module's signature is made over.
pub fn signed_text(digest: &Digest) -> Vec<u8> {
    [b"weir module 1\0", digest.as_slice()].concat()
}

/// Why a control message cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    /// The message has this other version.
    #[error("the message has version {0} and this program reads version {VERSION}; upgrade it")]
    Version(u32),
    /// The message cannot be decoded, for the reason given.
    #[error("the message is damaged, or of a kind that this version does not know: {0}")]
    Unreadable(String),
}

/// A message from central to a gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Control {
    /// Acknowledges ranges of journal positions that central has committed: stream, run, start and end.
    #[serde(rename = "a")]
    Ack(Vec<(String, u32, u64, u64)>),
    /// Asks for a report.
    Hello,
    /// Answers a report with what central has stored.
    Holds(Holds),
    /// Asks for a stream's catalogue entries: the stream, the generation and the first index wanted.
    Catalogue(String, u32, u32),
    /// Asks for the text of a stream's policy.
    Describe(String),
    /// Sets a stream's policy.
    Policy {
        /// The stream's name.
        stream: String,
        /// The version that the gateway reports once it runs the policy.
        version: u64,
        /// The policy's TOML. With `None`, the stream goes back to the gateway's config file.
        text: Option<String>,
    },
    /// Sets the gateway's relay module.
    Deploy {
        /// The version that the gateway reports once it has dealt with the deployment.
        version: u64,
        /// With `None`, the gateway goes back to the module in its watched file, or to the built-in one.
        module: Option<ModuleOffer>,
    },
    /// Part of a deflated module.
    Chunk {
        /// The module that the bytes belong to.
        digest: Digest,
        /// The position of `bytes` in the deflated module.
        offset: u64,
        /// At most [`MODULE_CHUNK_BYTES`].
        bytes: ByteBuf,
    },
    /// Asks for a slice to be encoded again from the journal, with nothing merged.
    Fetch(Fetch),
    /// Sets the gateway's budget and the overrides of its policies.
    Steer(Steer),
    /// Acknowledges alarms that central has committed, by their numbers.
    Heard(Vec<u64>),
    /// Central is busy, and wants no frames for up to this many milliseconds.
    Pause(u32),
}

/// Central's answer to a report: the journal positions that it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holds {
    /// The `boot` of the report that is answered.
    #[serde(rename = "b")]
    pub boot: u32,
    /// The `number` of the report that is answered.
    #[serde(rename = "n")]
    pub number: u32,
    /// A random number, drawn at each start of central, whose store may then have come from a backup.
    #[serde(rename = "e")]
    pub epoch: u32,
    /// For each run that the report lists: its stream, its id, and all the positions that central has.
    #[serde(rename = "r")]
    pub runs: Vec<(String, u32, Ranges)>,
}

/// Describes a relay module, which the gateway then downloads in chunks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModuleOffer {
    /// The SHA-256 of the module.
    pub digest: Digest,
    /// The size in bytes when deflated.
    pub size: u64,
    /// An Ed25519 signature over [`signed_text`].
    pub signature: ByteBuf,
}

/// A request for the raw readings of some series in one slice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fetch {
    /// The stream's name.
    #[serde(rename = "s")]
    pub stream: String,
    /// The slice's run.
    #[serde(rename = "r")]
    pub run: u32,
    /// The slice's first journal position.
    #[serde(rename = "p")]
    pub start: u64,
    /// Identifies the catalogue, or list of names, that the ids in `series` refer to.
    #[serde(rename = "g")]
    pub generation: u32,
    /// The catalogue ids of the series that are wanted.
    #[serde(rename = "i")]
    pub series: Vec<u32>,
}

/// A message from a gateway to central.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The gateway's state, which central answers with [`Control::Holds`].
    #[serde(rename = "r")]
    Report(Report),
    /// The link is down. This is the gateway's last will.
    Offline,
    /// The gateway has shut down with every frame acknowledged.
    Stopped,
    /// Answers [`Control::Describe`].
    Policy {
        /// The stream's name.
        stream: String,
        /// The policy's TOML.
        text: String,
    },
    /// Asks for the next chunk of a module.
    Want {
        /// The module that is being downloaded.
        digest: Digest,
        /// The position in the deflated module at which the chunk should start.
        offset: u64,
    },
    /// A fetch that cannot be served, and the reason.
    Unavailable(Fetch, String),
    /// Alarms, each with its number and its stream. They are sent until [`Control::Heard`] names them.
    Alarms(Vec<(u64, String, Alarm)>),
}

impl Control {
    /// Returns the topic on which the message is sent to `gateway`.
    pub fn topic(&self, gateway: &str) -> String {
        let root = control_topic(gateway);
        match self {
            Self::Ack(..)
            | Self::Hello
            | Self::Holds(..)
            | Self::Catalogue(..)
            | Self::Heard(..)
            | Self::Pause(..) => ack_topic(gateway),
            Self::Steer(..) => format!("{root}/policy"),
            // A broker that refused the topic would drop central's link, and with it every gateway's.
            Self::Describe(stream) | Self::Policy { stream, .. } => {
                format!("{root}/policy/{}", link::portable_level(stream))
            }
            Self::Deploy { .. } | Self::Chunk { .. } => format!("{root}/module"),
            Self::Fetch(..) => format!("{root}/fetch"),
        }
    }
}

/// Returns a message as CBOR, with the protocol's version before it.
pub fn encode(body: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(&(VERSION, body), &mut bytes).expect("writing to memory cannot fail");
    bytes
}

/// Decodes a message that [`encode`] made. The version is checked before the body is interpreted.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ControlError> {
    let unreadable = |error: ciborium::de::Error<_>| ControlError::Unreadable(error.to_string());
    match ciborium::from_reader(bytes).map_err(unreadable)? {
        (VERSION, IgnoredAny) => {
            ciborium::from_reader(bytes).map(|(_, body): (u32, T)| body).map_err(unreadable)
        }
        (version, _) => Err(ControlError::Version(version)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acknowledgement_is_small_and_versioned() {
        let ack = Control::Ack(vec![("pump".into(), 0xdead_beef, 100_000, 100_061)]);
        let mut bytes = encode(&ack);
        assert_eq!(bytes.len(), 27);
        assert_eq!(decode::<Control>(&bytes).unwrap(), ack);
        bytes[1] = 2;
        assert!(matches!(decode::<Control>(&bytes), Err(ControlError::Version(2))));
        assert!(matches!(decode::<Control>(&bytes[..9]), Err(ControlError::Unreadable(_))));
    }
}

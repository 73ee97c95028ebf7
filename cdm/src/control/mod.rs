//! What gateways and central tell each other, beside frames.
//!
//! Every message is the CBOR array `[version, body]`, sent at QoS 0. None has to arrive: a gateway
//! repeats its [`Report`] until it is answered, and central derives what to send from the report.
//! Keys are short because they are paid for. Readers ignore keys that they do not know.

pub mod link;
mod report;
mod steer;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteArray, ByteBuf};

pub use report::{Notice, Report, RunReport, StreamReport};
pub use steer::{Grant, Spending, Steer};

use crate::alarm::Alarm;
use crate::ranges::Ranges;

pub const VERSION: u32 = 1;
/// The largest relay module, before compression.
pub const MAX_MODULE_BYTES: usize = 16 << 20;
pub const MODULE_CHUNK_BYTES: usize = 32 << 10;
pub const MAX_POLICY_BYTES: usize = 64 << 10;

/// The SHA-256 of a module.
pub type Digest = ByteArray<32>;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn frame_topic(gateway: &str, stream: &str) -> String {
    format!("cdm/{gateway}/{stream}")
}

pub fn status_topic(gateway: &str) -> String {
    format!("status/{gateway}")
}

/// The root of a gateway's control topics.
pub fn control_topic(gateway: &str) -> String {
    format!("control/{gateway}")
}

/// The topic of acknowledgements, and of all else that central says about delivery.
pub fn ack_topic(gateway: &str) -> String {
    format!("{}/ack", control_topic(gateway))
}

/// What a module's signature is made over.
pub fn signed_text(digest: &Digest) -> Vec<u8> {
    [b"weir module 1\0", digest.as_slice()].concat()
}

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("the message has version {0} and this program reads version {VERSION}; upgrade it")]
    Version(u32),
    #[error("the message is damaged, or of a kind that this version does not know: {0}")]
    Unreadable(String),
}

/// From central to a gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Control {
    /// Stream, run, start and end of ranges that central has committed.
    #[serde(rename = "a")]
    Ack(Vec<(String, u32, u64, u64)>),
    /// Asks for a report.
    Hello,
    Holds(Holds),
    /// Asks for a stream's catalogue of a generation, from an entry on.
    Catalogue(String, u32, u32),
    /// Asks for the text of a stream's policy.
    Describe(String),
    /// Without text, the stream goes back to the gateway's config file.
    Policy {
        stream: String,
        version: u64,
        text: Option<String>,
    },
    /// Without a module, the gateway goes back to its watched file's or the built-in one.
    Deploy {
        version: u64,
        module: Option<ModuleOffer>,
    },
    /// Part of a deflated module.
    Chunk {
        digest: Digest,
        offset: u64,
        bytes: ByteBuf,
    },
    /// Asks for slices to be made again with nothing merged.
    Fetch(Fetch),
    Steer(Steer),
    /// The numbers of alarms that central has committed.
    Heard(Vec<u64>),
    /// Central is busy, and wants no frames for up to this many milliseconds.
    Pause(u32),
}

/// Central's answer to a report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holds {
    /// Those of the report.
    #[serde(rename = "b")]
    pub boot: u32,
    #[serde(rename = "n")]
    pub number: u32,
    /// Drawn at each start of central, whose store may then have come from a backup.
    #[serde(rename = "e")]
    pub epoch: u32,
    /// All that central has of each run that the report lists, by stream and run.
    #[serde(rename = "r")]
    pub runs: Vec<(String, u32, Ranges)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModuleOffer {
    pub digest: Digest,
    /// The size when deflated.
    pub size: u64,
    /// Ed25519, over [`signed_text`].
    pub signature: ByteBuf,
}

/// One slice to be made again, for some of its series.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fetch {
    #[serde(rename = "s")]
    pub stream: String,
    #[serde(rename = "r")]
    pub run: u32,
    #[serde(rename = "p")]
    pub start: u64,
    /// The catalogue that `series` belong to.
    #[serde(rename = "g")]
    pub generation: u32,
    #[serde(rename = "i")]
    pub series: Vec<u32>,
}

/// From a gateway to central.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[serde(rename = "r")]
    Report(Report),
    /// The link is down. This is the gateway's last will.
    Offline,
    /// The gateway has shut down with every frame acknowledged.
    Stopped,
    Policy {
        stream: String,
        text: String,
    },
    /// Asks for the next chunk of a module.
    Want {
        digest: Digest,
        offset: u64,
    },
    /// The slice cannot be made again, and why.
    Unavailable(Fetch, String),
    /// Each with a number and its stream. They are sent until they are heard.
    Alarms(Vec<(u64, String, Alarm)>),
}

impl Control {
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

pub fn encode(body: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(&(VERSION, body), &mut bytes).expect("writing to memory cannot fail");
    bytes
}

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

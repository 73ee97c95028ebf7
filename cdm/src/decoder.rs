//! What a gateway passes from a *decoder* to its relay.
//!
//! A decoder is a small WebAssembly module that turns one vendor's payload into rows. If a stream's policy names one,
//! the gateway runs it on each message, and gives the relay an [`Envelope`] in place of the payload.

use serde::{Deserialize, Serialize};

/// The most decoders that central may deploy to one gateway, and also the most that its config file may name.
pub const MAX_DECODERS: usize = 32;
const MAX_NAME_BYTES: usize = 64;
/// Begins every envelope, and ends in the format's version.
const MAGIC: &[u8] = b"\xffweir rows 1";

/// Checks the name by which policies and deployments refer to a decoder.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(format!(
        "{name:?} cannot be a decoder's name; use 1 to {MAX_NAME_BYTES} ASCII letters, digits, - and _, as in \
         \"level-logger\""
    ))
}

/// What a decoder has found in one message. It mirrors `output` in `decoder.wit`, without the state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// The message's rows.
    pub rows: Vec<Row>,
    /// The id by which a message that is sent again is recognised.
    pub id: Option<String>,
}

/// The readings of one device at one time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// In nanoseconds since the Unix epoch. `None` takes the message's arrival.
    pub time: Option<i64>,
    /// The name and the value of each dimension.
    pub dimensions: Vec<(String, String)>,
    /// The measure and the value of each reading.
    pub fields: Vec<(String, Value)>,
}

/// A reading's value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Value {
    /// A mantissa, and the power of ten that it is multiplied by.
    Decimal(i64, i8),
    /// A 32-bit float.
    Single(f32),
    /// A 64-bit float.
    Double(f64),
    /// True or false.
    Flag(bool),
    /// A state.
    Text(String),
    /// The device had no reading.
    Absent,
}

/// A device's payload, together with the decoder's output or its reason for rejecting the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// The payload as the device sent it.
    pub payload: &'a [u8],
    /// The CBOR of a `Result<Output, String>`.
    outcome: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Returns the bytes of an envelope: a fixed prefix, the payload after its length, and the outcome.
    pub fn encode(payload: &[u8], outcome: &Result<Output, String>) -> Vec<u8> {
        let mut bytes = [MAGIC, &(payload.len() as u32).to_le_bytes(), payload].concat();
        ciborium::into_writer(outcome, &mut bytes).expect("writing to memory cannot fail");
        bytes
    }

    /// Returns `None` if the bytes are no envelope.
    pub fn open(bytes: &'a [u8]) -> Option<Self> {
        let (length, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (payload, outcome) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(Self { payload, outcome })
    }

    /// Returns the decoder's output, or the reason why the message is rejected.
    pub fn outcome(self) -> Result<Output, String> {
        ciborium::from_reader(self.outcome)
            .map_err(|error| format!("the decoder's rows are damaged: {error}"))?
    }
}

//! The two messages of the Noise IK handshake, and what they carry.

use std::ops::RangeInclusive;
use std::time::Duration;

use snow::resolvers::{DefaultResolver, FallbackResolver, RingResolver};
use snow::{Builder, HandshakeState, StatelessTransportState};

use crate::keys::{PrivateKey, PublicKey, RandomError};
use crate::wire::{MAX_DATAGRAM_BYTES, MIN_DATAGRAM_BYTES, WireId};

const PATTERN: &str = "Noise_IK_25519_ChaChaPoly_SHA256";
const PROLOGUE: &[u8] = b"weir datagram";
const VERSION: u8 = 1;
/// The ephemeral key, the encrypted static key, and the payload's tag.
const MIN_INITIATION_BYTES: usize = 32 + 48 + 16;

pub const KEEP_ALIVE_SECONDS: RangeInclusive<u64> = 1..=7 * 86_400;
pub const DATAGRAM_BYTES: RangeInclusive<usize> = MIN_DATAGRAM_BYTES..=MAX_DATAGRAM_BYTES;

/// What the gateway chooses for a session.
#[derive(Clone, Copy)]
pub struct Parameters {
    pub keep_alive: Duration,
    pub datagram_bytes: usize,
}

/// Why central turns a handshake down.
#[derive(Clone, Copy)]
pub enum Refusal {
    Key = 0,
    Version = 1,
}

/// The gateway's side, after it has written the initiation.
pub struct Initiator {
    state: Box<HandshakeState>,
    pub initiation: Vec<u8>,
}

/// An authentic response.
pub enum Response {
    Accepted(WireId),
    Refused(Refusal),
}

/// Central's side, after it has read an authentic initiation.
pub struct Responder {
    state: Box<HandshakeState>,
    pub key: PublicKey,
    /// `None` if the gateway speaks another version.
    pub parameters: Option<Parameters>,
}

fn builder(key: &PrivateKey) -> Result<Builder<'_>, snow::Error> {
    let resolver = FallbackResolver::new(Box::new(RingResolver), Box::new(DefaultResolver));
    Builder::with_resolver(PATTERN.parse()?, Box::new(resolver))
        .prologue(PROLOGUE)?
        .local_private_key(key.as_bytes())
}

fn write(state: &mut HandshakeState, payload: &[u8]) -> Result<Vec<u8>, RandomError> {
    let mut message = [0; MIN_DATAGRAM_BYTES];
    // The buffer is large enough and it is this side's turn, so only drawing the ephemeral key can fail.
    let length = state.write_message(payload, &mut message).map_err(|_| RandomError)?;
    Ok(message[..length].to_vec())
}

fn read(state: &mut HandshakeState, message: &[u8]) -> Option<Vec<u8>> {
    let mut payload = [0; MIN_DATAGRAM_BYTES];
    let length = state.read_message(message, &mut payload).ok()?;
    Some(payload[..length].to_vec())
}

impl Parameters {
    fn encode(self) -> Vec<u8> {
        let size = (self.datagram_bytes as u16).to_be_bytes();
        [&[VERSION][..], &size, &self.keep_alive.as_secs().to_be_bytes()[5..]].concat()
    }

    /// Reads what follows the version. Further bytes are left for later releases.
    fn decode(bytes: &[u8]) -> Option<Self> {
        let &[size_high, size_low, high, middle, low] = bytes.first_chunk()?;
        let datagram_bytes = usize::from(u16::from_be_bytes([size_high, size_low]));
        let seconds = u64::from(u32::from_be_bytes([0, high, middle, low]));
        (DATAGRAM_BYTES.contains(&datagram_bytes) && KEEP_ALIVE_SECONDS.contains(&seconds))
            .then_some(Self { keep_alive: Duration::from_secs(seconds), datagram_bytes })
    }
}

impl Initiator {
    pub fn new(
        key: &PrivateKey,
        server_key: &PublicKey,
        parameters: Parameters,
    ) -> Result<Self, RandomError> {
        let mut state = builder(key)
            .and_then(|builder| builder.remote_public_key(server_key.as_bytes())?.build_initiator())
            .expect("snow is built with the pattern's algorithms");
        let initiation = write(&mut state, &parameters.encode())?;
        Ok(Self { state: Box::new(state), initiation })
    }

    /// `None` if the message is not authentic. The true response can then still be read.
    pub fn read_response(&mut self, noise: &[u8]) -> Option<Response> {
        let payload = read(&mut self.state, noise)?;
        Some(match payload.first_chunk().copied().and_then(WireId::new) {
            Some(id) => Response::Accepted(id),
            None if payload == [Refusal::Key as u8] => Response::Refused(Refusal::Key),
            None => Response::Refused(Refusal::Version),
        })
    }

    /// Returns the session's keys. A response must have been read.
    pub fn into_keys(self) -> StatelessTransportState {
        self.state.into_stateless_transport_mode().expect("the response ends the handshake")
    }
}

impl Responder {
    /// Returns whether a message is long enough to be worth the work of `new`.
    pub fn is_plausible(noise: &[u8]) -> bool {
        noise.len() > MIN_INITIATION_BYTES
    }

    /// `None` if the initiation is not authentic, or its parameters are out of range.
    pub fn new(key: &PrivateKey, noise: &[u8]) -> Option<Self> {
        let mut state = builder(key)
            .and_then(Builder::build_responder)
            .expect("snow is built with the pattern's algorithms");
        let parameters = match read(&mut state, noise)?.split_first()? {
            (&VERSION, rest) => Some(Parameters::decode(rest)?),
            _ => None,
        };
        let key = PublicKey::from_bytes(state.get_remote_static()?.try_into().ok()?);
        Some(Self { state: Box::new(state), key, parameters })
    }

    /// Returns the response and the session's keys.
    pub fn accept(mut self, id: WireId) -> Result<(Vec<u8>, StatelessTransportState), RandomError> {
        let response = write(&mut self.state, &id.0)?;
        Ok((response, self.state.into_stateless_transport_mode().expect("the response ends the handshake")))
    }

    /// Returns the response.
    pub fn refuse(mut self, refusal: Refusal) -> Result<Vec<u8>, RandomError> {
        write(&mut self.state, &[refusal as u8])
    }
}

//! A client's settings, and what it tells its host.

use std::time::Duration;

use crate::handshake::{DATAGRAM_BYTES, KEEP_ALIVE_SECONDS};
use crate::keys::{PrivateKey, PublicKey, RandomError};
use crate::wire::DEFAULT_DATAGRAM_BYTES;

/// What a [`Client`](crate::Client) needs to know. Make it with `new`, and then set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientConfig {
    /// The gateway's own key.
    pub key: PrivateKey,
    /// Central's key.
    pub server_key: PublicKey,
    /// The silence after which the gateway checks in: 1 s to 7 days, in whole seconds, and an hour by default.
    pub keep_alive: Duration,
    /// The largest UDP payload in either direction.
    pub datagram_bytes: usize,
    /// How long the handshake is repeated before the client ends with `Unanswered`. The default is 90 s.
    pub handshake_timeout: Duration,
    /// The `round_trip` of an earlier client. With it, the handshake is not repeated too soon on a slow link.
    pub round_trip: Option<Duration>,
}

/// Why a client could not be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The datagram size is out of range.
    #[error("a datagram size of {0} bytes is out of range; choose 256 to 1452")]
    DatagramBytes(usize),
    /// The keep-alive is out of range.
    #[error("a keep-alive of {0:?} is out of range for the datagram link; choose 1 second to 7 days")]
    KeepAlive(Duration),
    /// The handshake's key could not be drawn.
    #[error(transparent)]
    Random(#[from] RandomError),
}

/// What a client tells its host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClientEvent {
    /// Central has answered the handshake.
    Connected,
    /// A message from central.
    Message(Vec<u8>),
    /// The session is over, and this is the last event. Messages that were not acknowledged may be lost.
    Ended(ClientEnd),
}

/// Why a client's session ended. It prints as a cause with its remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClientEnd {
    /// The host called `close`.
    #[error("the gateway closed the datagram session")]
    Closed {
        /// Whether central acknowledged everything. If not, it may still have received everything.
        confirmed: bool,
    },
    /// The handshake was never answered: UDP does not get through, central is down, or its key is another.
    #[error(
        "central did not answer over UDP; check that it listens, that UDP gets through, and central's key"
    )]
    Unanswered,
    /// Central does not know the gateway's key, or has revoked it.
    #[error("central does not accept this gateway's key; issue a new one with `weir gateway add`")]
    Refused,
    /// Central does not speak this version of the protocol.
    #[error("central does not speak this version of the datagram protocol; upgrade central")]
    Version,
    /// Central stopped answering.
    #[error("central stopped answering over UDP")]
    Lost,
    /// Central answers small datagrams, but data does not get through.
    #[error(
        "small datagrams reach central and return, but data does not; the path may need a smaller datagram size"
    )]
    Stalled,
    /// Central no longer knows the session, as after its restart. A new session can be opened at once.
    #[error("central no longer knows the datagram session, as after a restart")]
    Reset,
    /// Central sent something authentic that breaks the protocol.
    #[error("central broke the datagram protocol; check that both ends run a released version")]
    Violation,
}

impl ClientConfig {
    /// Returns the defaults for these keys.
    pub fn new(key: PrivateKey, server_key: PublicKey) -> Self {
        Self {
            key,
            server_key,
            keep_alive: Duration::from_secs(3_600),
            datagram_bytes: DEFAULT_DATAGRAM_BYTES,
            handshake_timeout: Duration::from_secs(90),
            round_trip: None,
        }
    }

    /// Checks the limits that `Client::new` checks.
    pub fn validate(&self) -> Result<(), ConfigError> {
        if !DATAGRAM_BYTES.contains(&self.datagram_bytes) {
            return Err(ConfigError::DatagramBytes(self.datagram_bytes));
        }
        if !KEEP_ALIVE_SECONDS.contains(&self.keep_alive.as_secs()) {
            return Err(ConfigError::KeepAlive(self.keep_alive));
        }
        Ok(())
    }
}

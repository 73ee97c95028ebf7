//! A server's settings, and what it tells its host.

use std::net::SocketAddr;
use std::time::Duration;

use crate::keys::{PrivateKey, PublicKey};
use crate::message::Channel;

/// What a [`Server`](crate::Server) needs to know. Make it with `new`, and then set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerConfig {
    /// Central's own key.
    pub key: PrivateKey,
    /// The most sessions, 100,000 by default and never over 4 million. A gateway has one.
    pub max_sessions: usize,
    /// The silence after which a session is forgotten: 7 days by default, and at least three keep-alives.
    pub forget_after: Duration,
    /// The most handshakes that are read in a second, 500 by default. One host can cause a fifth of them.
    pub max_handshakes_per_second: u32,
    /// The most bytes of messages that all sessions hold together, 256 MiB by default. Beyond it, the session
    /// that holds the most is ended.
    pub max_buffered_bytes: usize,
}

impl ServerConfig {
    /// Returns the defaults for this key.
    pub fn new(key: PrivateKey) -> Self {
        Self {
            key,
            max_sessions: 100_000,
            forget_after: Duration::from_secs(7 * 86_400),
            max_handshakes_per_second: 500,
            max_buffered_bytes: 256 << 20,
        }
    }
}

/// Names a handshake and the session that it becomes. One server never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub(super) u64);

/// A datagram to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transmit {
    /// Where it goes.
    pub to: SocketAddr,
    /// The UDP payload.
    pub bytes: Vec<u8>,
}

/// What a server tells its host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerEvent {
    /// A handshake names this key. The host answers with `admit` or `refuse`, at once or later, or not at all if
    /// it cannot tell, and is then asked again when the gateway repeats itself. The handshake may be a replay, so
    /// nothing else should be done until `Opened`.
    Identify { session: SessionId, key: PublicKey, address: SocketAddr },
    /// An admitted gateway has proved the session. Its earlier session, if any, has just `Ended` as `Replaced`.
    Opened { session: SessionId, gateway: String, key: PublicKey, keep_alive: Duration, address: SocketAddr },
    /// A message from the gateway.
    Message { session: SessionId, channel: Channel, message: Vec<u8> },
    /// For 1.5 keep-alives nothing has come, or nothing but what lies behind a gap. The session remains.
    Silent { session: SessionId },
    /// A silent gateway is back. This comes before its messages.
    Resumed { session: SessionId },
    /// A session that was `Opened` is over, and this is its last event.
    Ended { session: SessionId, reason: SessionEnd },
}

/// Why a session ended at central.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SessionEnd {
    /// The gateway said goodbye, and all its messages were delivered.
    Closed,
    /// The same gateway has opened another session.
    Replaced,
    /// The host called `revoke` or `end`.
    Dropped,
    /// The gateway was silent for `forget_after`.
    Forgotten,
    /// The gateway broke the protocol, or passed a limit.
    Violation,
    /// The sessions held more than `max_buffered_bytes`, and this one held the most.
    Overloaded,
}

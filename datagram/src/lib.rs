//! An encrypted link over UDP that carries messages reliably and in order, and spends few bytes on it.
//!
//! A gateway's [`Client`] holds one session, and central's [`Server`] holds many. Neither has a socket or reads a
//! clock. A host drives each in the same way:
//!
//! 1. It passes on what has happened, with `handle_datagram`, `send` and the other commands.
//! 2. It calls `poll_transmit` until that returns `None`, and sends each result as one datagram. This also runs
//!    the timers. Messages that were queued since the last call share datagrams.
//! 3. It calls `poll_event` until that returns `None`. If it gave a command in return, it goes back to step 2.
//! 4. It waits for a datagram, for something to send, or until `next_deadline`.
//!
//! `docs/datagrams.md` specifies the protocol.

mod client;
mod connection;
mod handshake;
mod keys;
mod message;
pub mod overhead;
mod server;
mod time;
mod traffic;
mod wire;

pub use client::{Client, ClientConfig, ClientEnd, ClientEvent, ConfigError};
pub use keys::{KeyError, PrivateKey, PublicKey, RandomError};
pub use message::{Channel, Delivery, MAX_MESSAGE_BYTES, MAX_NAME_BYTES, SendError};
pub use server::{Server, ServerConfig, ServerEvent, SessionEnd, SessionId, Transmit};
pub use time::Time;
pub use traffic::Traffic;
pub use wire::{DEFAULT_DATAGRAM_BYTES, MAX_DATAGRAM_BYTES, MIN_DATAGRAM_BYTES};

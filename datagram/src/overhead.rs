//! What the link adds to messages, in bytes of UDP payload unless a name says otherwise.
//!
//! A datagram with one whole message has [`DATAGRAM_BYTES`] more than the message. Each further message in it adds
//! [`further_message_bytes`]. An acknowledgement is part of every datagram, and adds nothing.

/// The IPv4 and UDP headers of each datagram.
pub const IPV4_UDP_BYTES: usize = 28;
/// The IPv6 and UDP headers of each datagram.
pub const IPV6_UDP_BYTES: usize = 48;
/// A datagram with no message, such as a check-in or an acknowledgement that no answer came in time for.
pub const EMPTY_DATAGRAM_BYTES: usize = 23;
/// What a datagram adds to one message, or to one piece of a message that is split.
pub const DATAGRAM_BYTES: usize = EMPTY_DATAGRAM_BYTES + 1;
/// The most that each further message in a datagram adds.
pub const MESSAGE_BYTES: usize = 3;
/// What a stream's name costs besides its own bytes, once in a session. A name of over 127 bytes costs one more.
pub const NAME_BYTES: usize = 2;
/// What closing adds to the datagram of a last message of under 128 bytes. An empty datagram confirms it.
pub const CLOSE_BYTES: usize = 2;
/// A check-in and its answer, which are two datagrams.
pub const CHECK_IN_BYTES: usize = 2 * EMPTY_DATAGRAM_BYTES;
/// The gateway's half of the handshake.
pub const INITIATION_BYTES: usize = 103;
/// Central's half of the handshake.
pub const RESPONSE_BYTES: usize = 52;
/// The handshake, which is two datagrams.
pub const HANDSHAKE_BYTES: usize = INITIATION_BYTES + RESPONSE_BYTES;
/// Central's answer to a datagram of a session that it does not know.
pub const RESET_BYTES: usize = 12;
/// The most lazy datagrams in a row. The next one asks for an acknowledgement, whatever it holds.
pub const MAX_LAZY_DATAGRAMS: usize = 47;

/// Returns what a message of `length` bytes adds when another follows it in the same datagram.
pub const fn further_message_bytes(length: usize) -> usize {
    if length < 128 { MESSAGE_BYTES - 1 } else { MESSAGE_BYTES }
}

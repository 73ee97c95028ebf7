//! The part of a datagram that is not encrypted.

use crate::keys::{RandomError, random_bytes};
use crate::overhead::{EMPTY_DATAGRAM_BYTES, RESET_BYTES};

/// The smallest datagram size that a gateway can choose, as UDP payload.
pub const MIN_DATAGRAM_BYTES: usize = 256;
/// The default datagram size, which fits any IPv6 path.
pub const DEFAULT_DATAGRAM_BYTES: usize = 1_200;
/// The largest datagram size, which fills an Ethernet frame over IPv6. Longer datagrams are dropped.
pub const MAX_DATAGRAM_BYTES: usize = 1_452;

/// The session id and the low bits of the packet number.
pub(crate) const HEADER_BYTES: usize = 5;
pub(crate) const TAG_BYTES: usize = 16;
/// The attempts at a handshake from this one on have the same number.
pub(crate) const MAX_ATTEMPT: u8 = 7;

/// The first byte of each kind of datagram. A lower one begins a session id.
const INITIATION: u8 = 0xe0;
const RESPONSE: u8 = 0xe8;
const RESET: u8 = 0xf0;

/// The session id in a transport datagram, which central draws at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WireId(pub [u8; 3]);

/// The end of a datagram's tag, by which a reset shows that its maker saw that datagram.
pub(crate) type Echo = [u8; 8];

/// A datagram of which nothing has been authenticated yet.
pub(crate) enum Datagram<'a> {
    Initiation { attempt: u8, noise: &'a [u8] },
    Response { attempt: u8, noise: &'a [u8] },
    Reset { id: WireId, echo: Echo },
    Transport(Transport<'a>),
}

/// A datagram of a session.
pub(crate) struct Transport<'a> {
    pub id: WireId,
    /// The low bits of the packet number.
    pub packet: u16,
    /// The encrypted content and its tag.
    pub sealed: &'a [u8],
}

impl WireId {
    pub fn random() -> Result<Self, RandomError> {
        loop {
            if let Some(id) = Self::new(random_bytes()?) {
                return Ok(id);
            }
        }
    }

    /// `None` if a datagram that began with these bytes would be of another kind.
    pub fn new(bytes: [u8; 3]) -> Option<Self> {
        (bytes[0] < INITIATION).then_some(Self(bytes))
    }

    pub fn header(self, packet: u16) -> [u8; HEADER_BYTES] {
        let [high, low] = packet.to_be_bytes();
        [self.0[0], self.0[1], self.0[2], high, low]
    }
}

impl<'a> Datagram<'a> {
    /// `None` if the kind is unknown, or the length is impossible for it.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&first, rest) = bytes.split_first()?;
        let attempt = first & MAX_ATTEMPT;
        match first {
            ..INITIATION if (EMPTY_DATAGRAM_BYTES..=MAX_DATAGRAM_BYTES).contains(&bytes.len()) => {
                let (&[a, b, c, high, low], sealed) = bytes.split_first_chunk()?;
                let packet = u16::from_be_bytes([high, low]);
                Some(Self::Transport(Transport { id: WireId([a, b, c]), packet, sealed }))
            }
            _ if bytes.len() > MIN_DATAGRAM_BYTES => None,
            INITIATION..RESPONSE => Some(Self::Initiation { attempt, noise: rest }),
            RESPONSE..RESET => Some(Self::Response { attempt, noise: rest }),
            RESET if bytes.len() == RESET_BYTES => {
                Some(Self::Reset { id: WireId(*rest.first_chunk()?), echo: echo(rest) })
            }
            _ => None,
        }
    }
}

pub(crate) fn initiation(attempt: u8, noise: &[u8]) -> Vec<u8> {
    [&[INITIATION | attempt], noise].concat()
}

pub(crate) fn response(attempt: u8, noise: &[u8]) -> Vec<u8> {
    [&[RESPONSE | attempt], noise].concat()
}

pub(crate) fn reset(unknown: &Transport<'_>) -> Vec<u8> {
    [&[RESET][..], &unknown.id.0, &echo(unknown.sealed)].concat()
}

/// Returns the echo of bytes that end in a tag.
pub(crate) fn echo(sealed: &[u8]) -> Echo {
    *sealed.last_chunk().expect("a tag is longer than an echo")
}

//! The outside of a packed message: its CBOR head, the first byte that tells its form, and its checksum.
//!
//! The first three bits of the content are the version. Version 2 divides the values of the other five among its
//! forms. The common forms have several values each, and the range coder goes on within those, so that they
//! spend less than a byte on saying what they are.

use std::ops::Range;

use crate::frame::checksum;
use crate::frame::error::{FrameError, check_version, damaged, ensure};
use crate::frame::model::Ack;

/// What a packed message is, as far as its first byte says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::frame) enum Form {
    /// A frame or a catalogue message of version 1.
    Version1,
    /// A frame of version 1 with its texts held apart. See [`payloads`](super::payloads).
    Payloads,
    /// A frame of version 2 that is part of no chain.
    Alone,
    /// The first frame of a chain, which needs no earlier frame.
    First(Ack),
    /// A later frame of a chain.
    Following(Ack),
}

impl Form {
    const ALL: [Self; 7] = [
        Self::Version1,
        Self::Payloads,
        Self::Alone,
        Self::First(Ack::AtOnce),
        Self::First(Ack::Lazy),
        Self::Following(Ack::AtOnce),
        Self::Following(Ack::Lazy),
    ];

    /// Returns the values that the first byte of the content has in this form.
    pub fn first_bytes(self) -> Range<u8> {
        match self {
            Self::Version1 => 0x20..0x40,
            Self::Payloads => 0x40..0x41,
            Self::Alone => 0x41..0x42,
            Self::First(Ack::AtOnce) => 0x42..0x43,
            Self::First(Ack::Lazy) => 0x43..0x44,
            Self::Following(Ack::AtOnce) => 0x44..0x46,
            Self::Following(Ack::Lazy) => 0x46..0x60,
        }
    }
}

/// The content of a packed message with its checksum, which has not been checked yet.
#[derive(Clone, Copy)]
pub(in crate::frame) struct Sealed<'a>(&'a [u8]);

impl<'a> Sealed<'a> {
    /// Takes the content out of a CBOR byte string. `bytes` must begin with the head of one.
    pub fn from_cbor(bytes: &'a [u8]) -> Result<Self, FrameError> {
        // CBOR puts a length below 24 in the first byte, and a longer one in the next 1, 2, 4 or 8 bytes.
        let head = bytes[0] & 31;
        let rest = &bytes[1..];
        let digits = if (24..28).contains(&head) { 1 << (head - 24) } else { 0 };
        let (digits, sealed) = rest.split_at_checked(digits).ok_or_else(|| damaged("it is cut short"))?;
        let stated = digits.iter().fold(0, |length, &digit| (length << 8) | u64::from(digit));
        let length = if head < 24 { head.into() } else { stated };
        ensure(length == sealed.len() as u64 && length >= 2, "its length is not the one that it states")?;
        Ok(Self(sealed))
    }

    /// Returns the version that the message states.
    pub fn version(self) -> u32 {
        u32::from(self.0[0] >> 5)
    }

    /// Returns the message's form, or `None` if its version is not one that this program reads.
    pub fn form(self) -> Option<Form> {
        Form::ALL.into_iter().find(|form| form.first_bytes().contains(&self.0[0]))
    }

    /// Returns the content if the checksum agrees, given the value that the checksum starts from.
    pub fn content(self, seed: u16) -> Result<&'a [u8], FrameError> {
        checksum::verify(self.0, seed)?;
        Ok(&self.0[..self.0.len() - 2])
    }

    /// Returns the form and the content of a message that needs no earlier frame.
    pub fn standing_alone(self) -> Result<(Form, &'a [u8]), FrameError> {
        ensure(
            !matches!(self.form(), Some(Form::Following(_))),
            "it continues a chain, and can be read only after the chain's earlier frames",
        )?;
        let content = self.content(checksum::SEED)?;
        check_version(self.version().into())?;
        Ok((self.form().ok_or_else(|| damaged("it has no version"))?, content))
    }
}

/// Returns a message's content and its checksum as one CBOR byte string.
pub(super) fn to_cbor(content: Vec<u8>, seed: u16) -> Vec<u8> {
    let sealed = checksum::seal(content, seed);
    let mut out = Vec::with_capacity(sealed.len() + 5);
    ciborium::into_writer(serde_bytes::Bytes::new(&sealed), &mut out)
        .expect("writing to memory does not fail");
    out
}

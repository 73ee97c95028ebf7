//! Chains: frames of one stream that are each coded against all the frames before them.
//!
//! The sender and the receiver each keep a [`Chain`], as the two ends of a link with header compression do. It
//! holds what the packed encoding has learned, such as each series' last values. A frame's checksum is seeded from
//! the frames before it, so a receiver that has missed a frame refuses the next one instead of decoding it against
//! the wrong state. A chain's first frame needs nothing earlier, so the way back is always to begin a new chain.

use serde::{Deserialize, Serialize};

use super::catalogue::Catalogue;
use super::error::{FrameError, damaged};
use super::jitter::TimedFrame;
use super::message::{encoding, form, open, sealed};
use super::model::{Ack, Envelope};
use super::packed::{self, Form, Memory, Mode};
use super::{check, checksum};
use crate::policy::Encoding;

/// The largest frame that is worth chaining. A larger one teaches the coder enough by itself.
pub const MAX_CHAINED_BYTES: usize = 32 << 10;
/// The most by which a frame advances the seed of the checksum, which wraps around at 64 times this.
const MAX_SEED_STEP: u16 = 1 << 10;
/// The first byte of a saved chain. It changes whenever the layout of a [`Memory`] does.
const SAVED_LAYOUT: u8 = 3;

/// How a frame belongs to its chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChainLink {
    /// Whether it begins a chain, and so can be read without any earlier frame.
    pub is_first: bool,
    /// Whether the receiver is asked to answer it.
    pub ack: Ack,
}

/// Why a frame of a chain cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChainError {
    /// The frame does not follow the chain's last frame, or is damaged.
    #[error(
        "the frame does not follow the frame before it, or is damaged; \
         read a stream's frames in the order sent, or have this one sent again"
    )]
    Broken,
    /// The frame is where it belongs, and cannot be read for another reason.
    #[error(transparent)]
    Frame(#[from] FrameError),
}

/// Returns how a frame belongs to its chain, or `None` unless it is chained. Only its first bytes are read.
pub fn chain_link(bytes: &[u8]) -> Option<ChainLink> {
    match form(bytes)? {
        Form::First(ack) => Some(ChainLink { is_first: true, ack }),
        Form::Following(ack) => Some(ChainLink { is_first: false, ack }),
        Form::Version1 | Form::Payloads | Form::Alone => None,
    }
}

/// Returns whether a message is a frame that a sender should chain: one that is packed, stands alone, has no
/// compressed payloads and has at most [`MAX_CHAINED_BYTES`].
pub fn is_chainable(bytes: &[u8]) -> bool {
    bytes.len() <= MAX_CHAINED_BYTES
        && encoding(bytes) == Encoding::Packed
        && form(bytes) != Some(Form::Payloads)
        && matches!(open(bytes), Ok(Envelope::Frame { .. }))
}

/// One end of a chain. A new one holds nothing on the heap.
#[derive(Clone, Default)]
pub struct Chain(Option<Box<Begun>>);

/// A chain that has at least one frame.
#[derive(Clone, Serialize, Deserialize)]
struct Begun {
    position: Position,
    memory: Memory,
}

/// Identifies the frames of a chain so far.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Position {
    /// The CRC-32 of their bytes.
    digest: u32,
    /// The seed of the next frame's checksum. Two different seeds never give one content the same checksum.
    seed: u16,
}

impl Position {
    /// Returns the position after a frame. `before` is `None` for a chain's first frame.
    ///
    /// The first frame chooses the whole seed, so that two chains seldom agree even at the same place. Each later
    /// frame moves it forward by a step that is too small for 63 of them to bring it back.
    fn after(before: Option<Self>, frame: &[u8]) -> Self {
        let digest = checksum::crc32(before.map_or(0, |before| before.digest), frame);
        let low_bits = digest as u16;
        let seed = before.map_or(low_bits, |before| before.seed.wrapping_add(1 + low_bits % MAX_SEED_STEP));
        Self { digest, seed }
    }
}

impl Chain {
    /// Returns a frame as the chain's next message. The catalogue must hold the frame's additions. Slices may come
    /// in any order. Panics if the frame breaks the model's rules, or has a state of more than
    /// [`MAX_TEXT_BYTES`](super::MAX_TEXT_BYTES), which no frame that [`is_chainable`] has.
    pub fn encode(&mut self, timed: &TimedFrame, catalogue: &Catalogue, ack: Ack) -> Vec<u8> {
        let (form, position, memory) = match self.0.take() {
            Some(begun) => (Form::Following(ack), Some(begun.position), begun.memory),
            None => (Form::First(ack), None, Memory::new(Mode::Chained)),
        };
        let seed = position.map_or(checksum::SEED, |position| position.seed);
        let mut writer = packed::Writer::in_form(form, memory, &timed.frame.header, catalogue);
        for (group, &jitter) in timed.frame.groups.iter().zip(&timed.jitters) {
            writer.group(group, jitter);
        }
        let (bytes, memory) = writer.finish_with_seed(seed);
        self.0 = Some(Box::new(Begun { position: Position::after(position, &bytes), memory }));
        bytes
    }

    /// Checks that a chained frame begins a chain or follows this one, and returns its slice and generation.
    ///
    /// About one in 65,536 frames of other chains passes too. So a caller must not try many frames against a chain
    /// that has refused one, nor rely on this alone to choose among chains.
    pub fn open(&self, bytes: &[u8]) -> Result<Envelope, ChainError> {
        let (form, content) = self.check(bytes)?;
        let memory = match (form, &self.0) {
            (Form::Following(_), Some(begun)) => begun.memory.for_preamble(),
            _ => Memory::new(Mode::Chained),
        };
        let (slice, generation) = packed::identify(form, content, memory)?;
        check::slice(&slice)?;
        Ok(Envelope::Frame { slice, generation })
    }

    /// Reads a chained frame, and extends the catalogue with its additions. A first frame starts the chain anew.
    ///
    /// After an error the catalogue is unchanged and the chain is empty, so that only a first frame can follow.
    pub fn decode(&mut self, bytes: &[u8], catalogue: &mut Catalogue) -> Result<TimedFrame, ChainError> {
        let checked = self.check(bytes);
        let earlier = self.0.take();
        let (form, content) = checked?;
        let (position, memory) = match (form, earlier) {
            (Form::Following(_), Some(begun)) => (Some(begun.position), begun.memory),
            _ => (None, Memory::new(Mode::Chained)),
        };
        let mut timed = TimedFrame::default();
        let (header, memory) = catalogue.undo_on_error(|catalogue| {
            let reader = packed::Reader::begin(form, content, memory, catalogue)?;
            catalogue.extend(reader.additions())?;
            reader.finish(catalogue, &mut |group, jitter| timed.push(group, jitter))
        })?;
        timed.frame.header = header;
        self.0 = Some(Box::new(Begun { position: Position::after(position, bytes), memory }));
        Ok(timed)
    }

    /// Returns the form and the content of a frame that may come next.
    fn check<'a>(&self, bytes: &'a [u8]) -> Result<(Form, &'a [u8]), ChainError> {
        let sealed = sealed(bytes).ok_or(ChainError::Broken)?;
        let (form, seed) = match (sealed.form(), &self.0) {
            (Some(form @ Form::First(_)), _) => (form, checksum::SEED),
            (Some(form @ Form::Following(_)), Some(begun)) => (form, begun.position.seed),
            (Some(Form::Following(_)), None) => return Err(ChainError::Broken),
            _ => return Err(damaged("it is not part of a chain").into()),
        };
        Ok((form, sealed.content(seed).map_err(|_| ChainError::Broken)?))
    }

    /// Returns whether the chain has no frame yet, so that its next frame is a first one.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Returns the chain in a form that [`Chain::from_bytes`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![SAVED_LAYOUT];
        ciborium::into_writer(&self.0, &mut bytes).expect("writing to memory does not fail");
        bytes.extend(checksum::crc32(0, &bytes).to_be_bytes());
        bytes
    }

    /// Returns a saved chain, or `None` if the bytes are damaged or of another layout. The sender then begins a
    /// new chain.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (covered, stated) = bytes.split_last_chunk()?;
        let mut saved = covered.strip_prefix(&[SAVED_LAYOUT])?;
        if checksum::crc32(0, covered) != u32::from_be_bytes(*stated) {
            return None;
        }
        let begun: Option<Box<Begun>> = ciborium::from_reader(&mut saved).ok()?;
        let is_valid = saved.is_empty() && begun.as_ref().is_none_or(|begun| begun.memory.is_valid());
        is_valid.then_some(Self(begun))
    }

    /// Returns about how many bytes of memory the chain takes.
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.0.as_ref().map_or(0, |begun| size_of::<Begun>() + begun.memory.heap_bytes())
    }
}

impl std::fmt::Debug for Chain {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Chain").field(&self.0.as_ref().map(|begun| begun.position)).finish()
    }
}

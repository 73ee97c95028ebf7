//! The limits of a frame, and the ways in which reading one fails.
//!
//! A frame is a gateway's message of merged readings. A *block* is its readings of one measure of one device in
//! one period, as integers times a power of ten. Frames use ids from a *catalogue* of names that earlier frames
//! have built up, so a sound frame may be unreadable until those arrive.

/// The first version of both encodings, and the version of tombstones and catalogue messages.
pub const VERSION: u32 = 1;
/// The version of the frames that carry a verbatim stream's payloads in a way that [`VERSION`] cannot: in texts
/// longer than [`MAX_TEXT_BYTES`], or compressed together. It is the newest version that can be read.
pub const PAYLOAD_VERSION: u32 = 2;
/// The version of the frames that have each group's [`Jitter`](super::Jitter), and of chained frames.
pub const TIMED_VERSION: u32 = 2;
/// The largest encoded frame.
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// The most readings in one frame. It also limits a frame's rows and items, and a message's entries.
pub const MAX_READINGS: u32 = 1 << 20;
/// The most blocks in one frame.
pub const MAX_BLOCKS: u32 = 1 << 17;
/// The absolute value of each of a block's values is below this.
pub const MAX_VALUE: i128 = 10_i128.pow(28);
/// A counter's increase over one block is below this.
pub const MAX_INCREASE: i128 = 10_i128.pow(35);
/// The largest absolute value of a block's exponent.
pub const MAX_EXPONENT: i32 = 430;
/// The longest name, unit, dimension value or state.
pub const MAX_TEXT_BYTES: usize = 1024;
/// The longest state in a frame of [`PAYLOAD_VERSION`]. It holds a payload of 2 MiB even in hexadecimal.
pub const MAX_PAYLOAD_TEXT_BYTES: usize = 4 << 20;
/// The most dimensions of one device.
pub const MAX_DIMENSIONS: usize = 32;

/// Why a message of a `cdm/` topic cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The bytes are malformed or break an invariant, for the reason given.
    #[error("the frame is damaged, or is not a Weir frame: {0}; have it sent or written again")]
    Damaged(String),
    /// The message is of a later format version.
    #[error(
        "the frame has format version {version}, and this program reads up to version {PAYLOAD_VERSION}; upgrade it"
    )]
    NewerVersion {
        /// The message's version.
        version: u64,
    },
    /// The message exceeds a limit.
    #[error("the frame holds more than {limit} {what}, which no relay sends; check the module that made it")]
    TooLarge {
        /// What there is too much of, as a plural noun.
        what: &'static str,
        /// How many are allowed.
        limit: u64,
    },
    /// The frame builds on catalogue entries that the reader lacks. It can be read once they arrive.
    #[error(
        "the frame needs the first {needed} entries of its catalogue, and {held} are known; \
         read the earlier frames or the catalogue first"
    )]
    MissingCatalogue {
        /// How many entries the reader has.
        held: u32,
        /// How many entries come before the frame's own.
        needed: u32,
    },
    /// The frame's entries contradict those that the reader has at the same indices.
    #[error(
        "the frame's catalogue entries differ from those known under its generation; \
         check that no two gateways share an id"
    )]
    CatalogueConflict,
}

pub(super) fn damaged(cause: &str) -> FrameError {
    FrameError::Damaged(cause.into())
}

/// Fails with [`FrameError::Damaged`] unless the condition holds.
pub(super) fn ensure(holds: bool, cause: &str) -> Result<(), FrameError> {
    if holds { Ok(()) } else { Err(damaged(cause)) }
}

/// Counts toward a limit while decoding, so that a few bytes cannot demand much memory or time.
#[derive(Debug)]
pub(super) struct Quota {
    what: &'static str,
    limit: u64,
    used: u64,
}

impl Quota {
    pub fn new(what: &'static str, limit: u32) -> Self {
        Self { what, limit: limit.into(), used: 0 }
    }

    /// Counts `amount` and returns it, or fails if that would exceed the limit.
    pub fn take(&mut self, amount: impl Into<u128>) -> Result<u32, FrameError> {
        let amount = amount.into();
        if amount > (self.limit - self.used).into() {
            return Err(FrameError::TooLarge { what: self.what, limit: self.limit });
        }
        self.used += amount as u64;
        Ok(amount as u32)
    }

    pub fn used(&self) -> u64 {
        self.used
    }
}

pub(super) fn check_version(version: u64) -> Result<(), FrameError> {
    if version > PAYLOAD_VERSION.into() {
        return Err(FrameError::NewerVersion { version });
    }
    ensure(version > 0, "it has no version")
}

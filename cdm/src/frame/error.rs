//! The limits of a frame, and the ways in which reading one fails.

/// The version of both encodings, and of tombstones and catalogue messages.
pub const VERSION: u32 = 1;
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// In one frame. It also limits the frame's rows, its items, and the entries of one message.
pub const MAX_READINGS: u32 = 1 << 20;
/// In one frame.
pub const MAX_BLOCKS: u32 = 1 << 17;
/// A block's values are below this in size.
pub const MAX_VALUE: i128 = 10_i128.pow(28);
/// A counter's increase over one block is below this.
pub const MAX_INCREASE: i128 = 10_i128.pow(35);
/// A block's exponent is at most this in size.
pub const MAX_EXPONENT: i32 = 430;
/// Of a name, a unit, a dimension's value or a state.
pub const MAX_TEXT_BYTES: usize = 1024;
/// Of one device.
pub const MAX_DIMENSIONS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("the frame is damaged, or is not a Weir frame: {0}; have it sent or written again")]
    Damaged(String),
    #[error("the frame has format version {version}, and this program reads version {VERSION}; upgrade it")]
    NewerVersion { version: u64 },
    #[error("the frame holds more than {limit} {what}, which no relay sends; check the module that made it")]
    TooLarge { what: &'static str, limit: u64 },
    #[error(
        "the frame needs the first {needed} entries of its catalogue, and {held} are known; \
         read the earlier frames or the catalogue first"
    )]
    MissingCatalogue { held: u32, needed: u32 },
    #[error(
        "the frame's catalogue entries differ from those known under its generation; \
         check that no two gateways share an id"
    )]
    CatalogueConflict,
}

pub(super) fn damaged(cause: &str) -> FrameError {
    FrameError::Damaged(cause.into())
}

pub(super) fn ensure(holds: bool, cause: &str) -> Result<(), FrameError> {
    if holds { Ok(()) } else { Err(damaged(cause)) }
}

/// What is left of a limit, so that a few bytes cannot ask for much memory or time.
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
    if version > VERSION.into() {
        return Err(FrameError::NewerVersion { version });
    }
    ensure(version > 0, "it has no version")
}

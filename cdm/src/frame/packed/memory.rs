//! What the coder has learned, which a chain carries from one frame to the next.
//!
//! A frame that stands alone starts with an empty memory. Everything here only predicts, so a memory that is
//! stale or wrong costs bytes and nothing else, provided that both ends have the same one.

use serde::{Deserialize, Serialize};

use super::weights::AdaptiveWeights;
use crate::frame::check;
use crate::frame::model::Slice;
use crate::time::Time;

/// The version of the range-coded part of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::frame) enum Version {
    One,
    Two,
}

/// The state that the encoder and the decoder keep alike.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::frame) struct Memory {
    pub(super) version: Version,
    pub(super) weights: AdaptiveWeights,
    /// The header of the chain's last frame.
    pub(super) header: Option<LastHeader>,
}

/// What predicts the next frame's header.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct LastHeader {
    pub slice: Slice,
    pub generation: u32,
    /// The length of the catalogue with the frame's additions.
    pub entries: u32,
    pub watermark: Time,
}

impl Memory {
    pub fn new(version: Version) -> Self {
        Self { version, weights: AdaptiveWeights::new(), header: None }
    }

    /// Returns a copy of as much as a frame's preamble is coded with.
    pub fn for_preamble(&self) -> Self {
        self.clone()
    }

    /// Returns whether a memory that was read from outside is safe for a chain to go on with.
    pub fn is_valid(&self) -> bool {
        self.version == Version::Two
            && self.weights.is_valid()
            && self.header.is_some_and(|header| check::slice(&header.slice).is_ok())
    }

    /// Returns about how many bytes it holds on the heap.
    pub fn heap_bytes(&self) -> usize {
        self.weights.heap_bytes()
    }
}

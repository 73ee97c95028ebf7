//! What the coder has learned, which a chain carries from one frame to the next.
//!
//! Everything here only predicts, so a memory that is stale or wrong costs bytes and nothing else, provided that
//! both ends have the same one. Outside a chain it holds only the adaptive weights of one message.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::history::{DeviceHistory, MeasureHistory, SeriesHistory};
use super::statistics::{SeenValue, SeenValues};
use super::weights::{AdaptiveWeight, AdaptiveWeights};
use crate::decimal::Decimal;
use crate::frame::check;
use crate::frame::model::Slice;
use crate::ledger::Ledger;
use crate::policy::Detail;
use crate::time::Time;

/// The number of adaptive weights of a message that is part of no chain.
const WEIGHTS: usize = 1 << 12;
/// The number of a chain's adaptive weights.
const CHAIN_WEIGHTS: usize = 1 << 12;
/// The number of a chain's adaptive weights for preambles.
const PREAMBLE_WEIGHTS: usize = 1 << 7;
/// A chain remembers at most so many series, and so many devices. Others are coded as in a frame that stands alone.
pub(super) const MAX_REMEMBERED: usize = 1 << 14;
/// The measures with lower ids have a history each, and all others share one.
pub(super) const OWN_MEASURES: u32 = 32;

/// How the range-coded part of a message is modelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::frame) enum Mode {
    Version1,
    /// As version 1, with each group's jitter.
    Timed,
    /// With jitters, trained weights of its own, and histories.
    Chained,
}

/// The state that the encoder and the decoder keep alike.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::frame) struct Memory {
    pub(super) mode: Mode,
    pub(super) weights: AdaptiveWeights,
    /// A chain's preambles have a small table of their own, so that one can be read with a cheap copy.
    pub(super) preamble_weights: AdaptiveWeights,
    /// The chain's last frame.
    pub(super) last: Option<LastFrame>,
    pub(super) series: BTreeMap<u32, Box<SeriesHistory>>,
    pub(super) measures: BTreeMap<u32, Box<MeasureHistory>>,
    pub(super) devices: BTreeMap<u32, DeviceHistory>,
}

/// What predicts the next frame's header and outline.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct LastFrame {
    /// Counts the chain's frames, and wraps around.
    pub number: u32,
    pub slice: Slice,
    pub length: UsualLength,
    pub generation: u32,
    /// The length of the catalogue with the frame's additions.
    pub entries: u32,
    pub watermark: Time,
    pub coarseness: Option<Decimal>,
    pub ledger: Ledger,
    /// The number of its groups plus half that count for the frame before, and the detail of its last block.
    pub groups: u32,
    pub detail: Detail,
}

/// The mean length of recent slices, and their mean distance from it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct UsualLength {
    pub mean: f64,
    pub error: f64,
}

impl Memory {
    pub fn new(mode: Mode) -> Self {
        let (weights, preamble_weights) =
            if mode == Mode::Chained { (CHAIN_WEIGHTS, PREAMBLE_WEIGHTS) } else { (WEIGHTS, 0) };
        Self::with_weights(mode, AdaptiveWeights::new(weights), AdaptiveWeights::new(preamble_weights))
    }

    fn with_weights(mode: Mode, weights: AdaptiveWeights, preamble_weights: AdaptiveWeights) -> Self {
        let (series, measures, devices) = Default::default();
        Self { mode, weights, preamble_weights, last: None, series, measures, devices }
    }

    /// Returns a copy of as much as the preamble of a chain's next frame is coded with.
    pub fn for_preamble(&self) -> Self {
        let weights = AdaptiveWeights::default();
        Self { last: self.last, ..Self::with_weights(self.mode, weights, self.preamble_weights.clone()) }
    }

    pub(super) fn is_chained(&self) -> bool {
        self.mode == Mode::Chained
    }

    /// Forgets all that goes by the ids of a catalogue.
    pub(super) fn forget_ids(&mut self) {
        self.series.clear();
        self.measures.clear();
        self.devices.clear();
    }

    /// Returns whether a memory that was read from outside is safe for a chain to go on with.
    pub fn is_valid(&self) -> bool {
        self.is_chained()
            && self.weights.slots() == CHAIN_WEIGHTS
            && self.preamble_weights.slots() == PREAMBLE_WEIGHTS
            && self.last.is_some_and(|last| check::slice(&last.slice).is_ok())
            && self.series.len().max(self.devices.len()) <= MAX_REMEMBERED
            && self
                .measures
                .iter()
                .all(|(&id, measure)| id <= OWN_MEASURES && measure.seen.len() <= SeenValues::MAX)
    }

    /// Returns about how many bytes it holds on the heap.
    pub fn heap_bytes(&self) -> usize {
        let measure = |history: &MeasureHistory| {
            size_of::<MeasureHistory>() + history.seen.len().next_power_of_two() * size_of::<SeenValue>()
        };
        // The nodes of a B-tree that is filled in order are about half full.
        (self.weights.slots() + self.preamble_weights.slots()) * size_of::<AdaptiveWeight>()
            + self.series.len() * (size_of::<SeriesHistory>() + 2 * size_of::<(u32, usize)>())
            + 2 * self.devices.len() * size_of::<DeviceHistory>()
            + self.measures.values().map(|history| measure(history)).sum::<usize>()
    }
}

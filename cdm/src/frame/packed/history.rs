//! What a chain remembers of each series, measure and device.
//!
//! A *series* is one measure of one device, and a *block* is its readings in one period. Fields of type `f64` are
//! plain numbers, so that they hold for blocks of any unit. Any value of any field is safe to predict from.

use serde::{Deserialize, Serialize};

use super::statistics::{BestRule, Regression, SeenValues};
use crate::time::Time;

/// The number of forecasts that are mixed for one number.
pub(super) const FORECASTS: usize = 4;

/// The past of one series.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct SeriesHistory {
    /// The number of its blocks, up to 255.
    pub blocks: u8,
    /// The last block's kind, rounding and activity, as in a series hint.
    pub kind: u8,
    pub rounded: bool,
    pub activity: u8,
    /// The unit in which the last extremes were coded, which is also that of `lattice`.
    pub exponent: i16,
    /// The usual exponent of blocks that are not rounded, and of those that are.
    pub usual_exponents: [Option<i16>; 2],
    /// How many blocks in a row had a coarser unit than the usual one.
    pub coarser_blocks: u8,
    /// A step that divides the differences between recent values, and for how many blocks it has.
    pub lattice: u64,
    pub lattice_blocks: u8,
    /// One bit for each recent block, set if its values were all equal. The latest block has the lowest bit.
    pub flat_blocks: u8,
    /// The minimum and the maximum.
    pub extremes: [ExtremeHistory; 2],
    /// The last reading, as nearly as the items tell, and how far it was from the last of the block before.
    pub last: f64,
    pub trend: f64,
    /// The mean of the last block's readings, and the usual distance of a block's mean from `last`.
    pub mean: f64,
    pub usual_move: f64,
    /// The usual distance between the extremes where they differ, or 0.
    pub spread: f64,
    /// The usual error in predicting a reading from those before it, or 0.
    pub reading_error: f64,
    /// The share of recent readings that changed level, out of 256.
    pub changes: Option<u8>,
}

/// The past of a series' minimum or maximum.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct ExtremeHistory {
    /// The last one, in the units of [`SeriesHistory::exponent`].
    pub units: i128,
    pub mean: f64,
    /// The usual error of each forecast, and how many errors there have been, up to 255.
    pub errors: [f64; FORECASTS],
    pub count: u8,
    /// One bit for each recent block, set if it repeated the extreme of the block before.
    pub repeats: u8,
}

/// The adaptive weights with which the forecasts of one number are mixed, for each stage of its search.
pub(super) type SearchWeights = [[f32; FORECASTS + 1]; 3];

/// What the series of one measure have in common.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct MeasureHistory {
    /// The series of its last block.
    pub series: Option<u32>,
    /// How far the mean of that block was from its series' reading before.
    pub last_move: f64,
    /// The models of the minimum and of the maximum.
    pub extremes: [ExtremeModel; 2],
    pub seen: SeenValues,
    /// The share of recent extremes that ended in a zero.
    pub round_share: f32,
    pub levels: LevelWeights,
}

/// How a measure's minimum or maximum is predicted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ExtremeModel {
    pub regression: Regression,
    pub weights: SearchWeights,
    /// The mixer's weights for whether the extreme is that of the block before.
    pub repeat_weights: [f32; FORECASTS + 1],
    /// The usual error of each forecast, with which a new series starts. They are 0 until there is one.
    pub errors: [f64; FORECASTS],
}

/// What the level predictor has learned of a measure.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct LevelWeights {
    pub mixer: [[f32; 2]; 3],
    /// The three sums of each of its regressions.
    pub slopes: [[f64; 3]; 4],
}

/// The past of one device. Lengths of time are in nanoseconds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct DeviceHistory {
    /// The number of the last frame that it was in.
    pub frame: u32,
    /// One bit for that frame and for each before it, set if the device was in it.
    pub presence: u8,
    /// The time of its last row.
    pub last: Time,
    /// The usual time from one row to the next, or 0, and whether the last group was far from that.
    pub gap: i64,
    pub missed_gap: bool,
    /// The last group's mean time between rows, its number of rows, its unit of time and its jitter.
    pub spacing: i64,
    pub rows: u32,
    pub tick: u8,
    pub jitter: u8,
    /// One bit for each recent group, set if it began a whole number of usual spacings after the group before.
    pub on_beat: u8,
    pub rows_rule: BestRule,
    pub offset_rule: BestRule,
    pub spacing_rule: BestRule,
}

//! What the coder of a frame's groups remembers, to predict each group and block from those before.
//!
//! A *group* is one device's rows in one period, and a *block* is one measure of it, merged into *items* that
//! each bound successive readings. A *hint* gives the typical values of a device or a measure, and a *residual*
//! is how far a value was from its prediction. The encoder and the decoder update this state alike, from what
//! has been coded so far. The methods that code each part are in the sibling modules, starting from `group`.

use std::collections::BTreeMap;

use super::history::{MeasureHistory, SeriesHistory};
use super::predictor::{Channel, Coder, hash};
use super::series_forecast::NeighbourMoves;
use crate::decimal::{Decimal, Rounding};
use crate::frame::catalogue::CatalogueView;
use crate::frame::check;
use crate::frame::error::{MAX_BLOCKS, MAX_READINGS, Quota};
use crate::frame::hints::{SeriesHint, TimingHint};
use crate::frame::model::{Header, Period};
use crate::math::digits_to_bits;
use crate::policy::{Detail, Tolerance};
use crate::time::Time;

/// Codes the groups of one frame, and remembers what helps to predict the next.
pub(super) struct GroupCoder<'a, C> {
    pub coder: Coder<C>,
    pub view: CatalogueView<'a>,
    pub coarseness: Option<Decimal>,
    pub watermark: Time,
    /// The messages that the frame's ledger counts, which predict its number of rows.
    pub messages: u64,
    /// The device and period of the last group.
    pub previous: Option<(u32, Period)>,
    /// How many periods before the watermark the last device's first group was.
    pub lead: i64,
    /// The last group's timing, which stands in for a device that has no timing hint.
    pub last_timing: TimingHint,
    /// The last block's detail, which predicts the next block's.
    pub detail: Detail,
    /// The residuals of the current group's last block.
    pub residuals: Residuals,
    /// Whether the last block that was tested for twelfths had them. See `Quantizer::twelfths`.
    pub had_twelfths: Option<bool>,
    /// The last block of each measure, by the measure's id.
    pub recent: BTreeMap<u32, RecentBlock>,
    /// One entry for each row of the current group.
    pub row_contexts: Vec<RowContext>,
    /// The prediction of the current group's timing.
    pub timing: TimingPrediction,
    /// The current series or device, as a context.
    pub subject: u32,
    /// In a chain, the histories of the current block's series and measure, which go back after the block.
    pub past: Option<Past>,
    pub neighbours: NeighbourMoves,
    pub rows: Quota,
    pub readings: Quota,
    pub blocks: Quota,
}

impl<'a, C: Channel> GroupCoder<'a, C> {
    pub fn new(coder: Coder<C>, view: CatalogueView<'a>, header: &Header) -> Self {
        Self {
            detail: coder.memory.last.map_or(Detail::Bounded, |last| last.detail),
            coder,
            view,
            coarseness: header.coarseness,
            watermark: header.watermark,
            messages: header.ledger.counted,
            previous: None,
            lead: 1,
            last_timing: TimingHint::default(),
            residuals: Residuals::default(),
            had_twelfths: None,
            recent: BTreeMap::new(),
            row_contexts: Vec::new(),
            timing: TimingPrediction::default(),
            subject: 0,
            past: None,
            neighbours: NeighbourMoves::default(),
            rows: Quota::new("rows", MAX_READINGS),
            readings: Quota::new("readings", MAX_READINGS),
            blocks: Quota::new("blocks", MAX_BLOCKS),
        }
    }

    /// Returns the context for what is particular to a device, or to its series of a measure. Among many devices
    /// it is the same for all, since the table of weights has no room for each.
    pub fn subject_of(&self, device: u32, measure: u32) -> u32 {
        const MAX_SERIES: u32 = 64;
        hash([if self.view.series <= MAX_SERIES { device } else { 0 }, measure])
    }
}

/// What a chain knows of a block's series and measure.
pub(super) struct Past {
    /// It has no blocks if the series is new.
    pub series: SeriesHistory,
    pub measure: Box<MeasureHistory>,
}

/// When a group's rows are expected.
#[derive(Clone, Copy, Default)]
pub(super) struct TimingPrediction {
    pub hint: TimingHint,
    /// Where it comes from, as a context: 0 for another device, 1 for the device's hint, 2 for one earlier group in
    /// the chain, and 3 for several.
    pub known: u32,
    /// Whether rows usually come a whole number of spacings apart, even after a silence.
    pub on_beat: bool,
}

/// The last block of a measure in this frame.
#[derive(Clone)]
pub(super) struct RecentBlock {
    pub hint: SeriesHint,
    pub residuals: Residuals,
    pub tolerance: Tolerance,
    pub thresholds: Vec<Decimal>,
}

/// What a block is expected to look like.
#[derive(Clone, Copy)]
pub(super) struct BlockPrediction {
    pub measure: u32,
    pub hint: SeriesHint,
    pub source: PredictionSource,
    /// The residuals of the measure's last block.
    pub sibling: Residuals,
}

/// Where a prediction comes from, from the least to the most reliable. The numbers are contexts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PredictionSource {
    Nowhere,
    /// The last block of the same measure on another device.
    OtherDevice,
    /// A series hint that does not yet know how far the minimum drifts.
    ProvisionalHint,
    Hint,
    /// The series' own last block in this frame.
    PreviousBlock,
    /// The series' earlier blocks in a chain.
    History,
}

impl BlockPrediction {
    /// Converts a bit length in the hint's units to one in units of `10^exponent`.
    pub fn rescale(&self, bits: u8, exponent: i32) -> u32 {
        (i32::from(bits) + digits_to_bits(self.hint.exponent - exponent)).clamp(0, 100) as u32
    }

    /// Returns the predicted minimum in units of `10^exponent`, or 0 if that is out of range.
    pub fn base(&self, exponent: i32) -> i128 {
        self.hint
            .base
            .to_units(exponent, Rounding::Nearest)
            .filter(|&base| check::is_value(base))
            .unwrap_or(0)
    }
}

/// How a block's extremes differed from their prediction. These are contexts for neighbouring blocks,
/// which tend to differ alike. Zero means that there was no such block.
#[derive(Clone, Copy, Default)]
pub(super) struct Residuals {
    /// 1, 2 or 3 for a minimum below, at or above the predicted one.
    pub side: u32,
    /// The bucketed size of the minimum's residual.
    pub drift: u32,
    /// The bucketed residual of the distance between the extremes.
    pub spread: u32,
}

/// What the group's earlier blocks did in a row, since a device's measures tend to move together.
#[derive(Clone, Copy, Default)]
pub(super) struct RowContext {
    /// Whether a block that covers only some rows has a reading in this row.
    pub taken: bool,
    /// Whether an item begins or ends here, so that the row's time is sent anyway.
    pub stamped: bool,
    /// One bit for each earlier block with several items, set if an item began here. The latest block has
    /// the lowest bit.
    pub cuts: u8,
    /// By how many levels the last two such blocks moved here, the latest first.
    pub moves: [f32; 2],
}

impl RowContext {
    /// Records whether a block began an item in this row, and by how many levels it moved.
    pub fn note(&mut self, cut: bool, moved: f32) {
        self.cuts = (self.cuts << 1) | u8::from(cut);
        self.moves = [moved, self.moves[0]];
    }
}

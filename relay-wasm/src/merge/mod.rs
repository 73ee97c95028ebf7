//! Compresses readings for a frame, the message that a gateway sends to the server. Merging is lossy: it may
//! misstate a reading by up to the tolerance that the stream's policy allows. It works on one group at a
//! time, which is one device's rows (its readings at one instant) in one period.
//!
//! A series is all the readings of one measure of the device. Those in a group make one block, or several if
//! they cannot share a scale or are a counter's that falls. A block holds them as integers, in units of a power
//! of ten, with a total (their exact count, sum, minimum and maximum) and items (successive readings merged
//! into a count and a range).
//!
//! [`scale`] makes the blocks and their totals, which do not depend on the policy's `detail`. The readings
//! are then split into items, by [`bands`] for each series or by [`exact`] for all series together. An item
//! ends at a [`silence`]. Last, [`clock`] chooses the rows whose times are sent.

mod bands;
mod cadence;
pub(crate) mod clock;
mod counter;
mod exact;
mod rounding;
mod scale;
mod settings;
mod silence;

use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Block, Item, Kind, Presence, zone};
use weir_cdm::policy::{Detail, Policy};
use weir_cdm::time::Time;

use crate::decoded::Value;
use bands::BandPlanner;
pub(crate) use cadence::Cadence;
pub(crate) use counter::CounterMemory;
pub(crate) use scale::Extent;
pub(crate) use settings::MeasureSettings;
use silence::SilenceFinder;
pub(crate) use silence::UsualGaps;

/// A counter's readings in one group are split at its falls into at most this many blocks.
const MAX_COUNTER_BLOCKS: usize = 64;

/// One value of a series.
#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    /// The index of the reading's row in the group, and so of its time.
    pub row: u32,
    pub value: Value<'a>,
}

/// The readings of one series in a group, of which there is at least one.
pub(crate) struct Column<'a> {
    /// The id by which frames refer to the series.
    pub series: u32,
    pub readings: &'a [Reading<'a>],
    pub settings: &'a MeasureSettings,
    /// Where the series stood after its last block, if it is a counter. Merging updates it.
    pub counter: &'a mut Option<Box<CounterMemory>>,
}

/// A reading in its block's units.
#[derive(Clone, Copy)]
struct Point {
    /// The value, as a multiple of ten to the power of the block's exponent.
    units: i128,
    /// The index of the reading's row in the group.
    row: u32,
    /// Where the reading lies among the measure's thresholds, the values that no item may straddle: `2i` just
    /// below threshold `i` (or above the last, if there are `i`), and `2i + 1` on it.
    zone: u8,
    /// Whether this point must begin a new item, because of a gap in time or a crossed threshold.
    begins_item: bool,
}

/// A block that has its total, together with the readings from which its items are yet to be made.
struct DraftBlock {
    block: Block,
    points: Vec<Point>,
}

/// A finished block, with how active its readings were. Later frames compress better for knowing that.
pub(crate) struct MergedBlock {
    pub block: Block,
    /// How often the readings strayed further than the configured tolerance lets one item reach.
    /// See [`bands::count_moves`].
    pub moves: u32,
}

/// Returns a value as a number, with a flag as 1 or 0. Text, which has no numeric value, counts as 0.
pub(crate) fn number_of(value: Value<'_>) -> Decimal {
    match value {
        Value::Number(number) => number,
        Value::Flag(true) => Decimal::ONE,
        Value::Flag(false) | Value::Text(_) => Decimal::ZERO,
    }
}

/// Merges the groups of one frame, and reuses its buffers from one to the next.
pub(crate) struct Merger {
    detail: Detail,
    /// The longest gap between readings that an item may span, if the policy sets one.
    max_gap_nanos: Option<i64>,
    silences: SilenceFinder,
    planner: BandPlanner,
    /// The bytes that the frame has left for the extra blocks of counters that fall.
    spare_bytes: u32,
}

impl Merger {
    pub fn new(policy: &Policy, spare_bytes: u32) -> Self {
        Self {
            detail: policy.detail,
            max_gap_nanos: policy.max_gap.map(|gap| gap.nanos()),
            silences: SilenceFinder::new(policy.period.nanos()),
            planner: BandPlanner::default(),
            spare_bytes,
        }
    }

    /// Returns the blocks of one group, in the order of `columns`. `times` holds the time of each row, and
    /// `cadence` tells how evenly they are spaced. `earlier_gaps` are those between the device's rows in earlier
    /// periods, if they are known.
    pub fn merge<'a>(
        &mut self,
        times: &[Time],
        cadence: &Cadence,
        earlier_gaps: Option<UsualGaps>,
        columns: impl Iterator<Item = Column<'a>>,
    ) -> Vec<MergedBlock> {
        let mut drafts = Vec::new();
        let mut moves = Vec::new();
        let max_row_gap_nanos = self.max_gap_nanos(times.iter().copied(), earlier_gaps);
        for column in columns {
            let mut rest = column.readings;
            let first_draft = drafts.len();
            while !rest.is_empty() {
                let length = self.block_length(&column, rest, times, drafts.len() - first_draft);
                let mut draft =
                    scale::next_block(column.series, &rest[..length], times.len() as u32, column.settings);
                let readings = rest.split_off(..draft.points.len()).expect("a block is part of its column");
                let max_gap_nanos = match &draft.block.rows {
                    Presence::All => max_row_gap_nanos,
                    // A series that is not in every row has a spacing of its own.
                    Presence::Rows(rows) => {
                        self.max_gap_nanos(rows.iter().map(|&row| times[row as usize]), None)
                    }
                };
                mark_item_boundaries(&mut draft, readings, times, max_gap_nanos);
                // A gauge is a block of plain numbers. Blocks of flags or text are never treated as counters.
                if let (Some(rule), Kind::Gauge) = (&column.settings.counter, &draft.block.kind) {
                    counter::record(&mut draft, times, rule, column.counter);
                }
                moves.push(bands::count_moves(&draft, &column.settings.configured));
                drafts.push(draft);
            }
        }
        drafts.iter_mut().for_each(|draft| draft.block.detail = self.detail);
        match self.detail {
            Detail::Totals => drafts.iter_mut().for_each(|draft| draft.block.coarsen_to_totals()),
            Detail::Bounded => self.planner.make_items(&mut drafts, times.len(), cadence),
            Detail::Exact => exact::make_items(&mut drafts, times.len() as u32),
            Detail::Raw => {
                for DraftBlock { block, points } in &mut drafts {
                    block.items = points
                        .iter()
                        .map(|point| Item { count: 1, low: point.units, high: point.units })
                        .collect();
                }
            }
        }
        drafts
            .into_iter()
            .zip(moves)
            .map(|(draft, moves)| MergedBlock { block: draft.block, moves })
            .collect()
    }

    /// Returns the most readings that the column's next block may take, when it has `blocks` already. That is
    /// all the rest, unless it is a counter's, whose split is then charged to `spare_bytes`.
    fn block_length(
        &mut self,
        column: &Column<'_>,
        rest: &[Reading<'_>],
        times: &[Time],
        blocks: usize,
    ) -> usize {
        let settings = column.settings;
        let cost = settings.max_block_bytes();
        // Flags (booleans) would become a block of another kind if split from the numbers beside them.
        let is_counter = || {
            settings.counter.is_some() && rest.iter().all(|reading| matches!(reading.value, Value::Number(_)))
        };
        if blocks + 1 >= MAX_COUNTER_BLOCKS || cost > self.spare_bytes || !is_counter() {
            return rest.len();
        }
        let length = counter::block_length(rest, times, settings.resets, column.counter.as_deref());
        if length < rest.len() {
            self.spare_bytes -= cost;
        }
        length
    }

    /// Returns the longest gap that an item of readings at these times may span, or `None` if it may span all.
    fn max_gap_nanos(
        &mut self,
        times: impl Iterator<Item = Time> + Clone,
        earlier_gaps: Option<UsualGaps>,
    ) -> Option<i64> {
        self.max_gap_nanos.or_else(|| self.silences.limit_nanos(times, earlier_gaps))
    }
}

/// Marks the points that must begin an item: those after a long gap, or across a threshold.
fn mark_item_boundaries(
    draft: &mut DraftBlock,
    readings: &[Reading<'_>],
    times: &[Time],
    max_gap_nanos: Option<i64>,
) {
    let DraftBlock { block, points } = draft;
    if !block.thresholds.is_empty() {
        for (point, reading) in points.iter_mut().zip(readings) {
            point.zone = zone(&block.thresholds, number_of(reading.value));
        }
    } else if max_gap_nanos.is_none() {
        // With neither thresholds nor a limit on gaps, nothing forces a boundary.
        return;
    }
    for index in 1..points.len() {
        let before = points[index - 1];
        let point = &mut points[index];
        let gap = times[point.row as usize] - times[before.row as usize];
        point.begins_item = point.zone != before.zone || max_gap_nanos.is_some_and(|max| gap > max);
    }
}

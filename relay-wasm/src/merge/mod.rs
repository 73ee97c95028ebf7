//! Merging one device's readings of one period into totals and items.
//!
//! [`scale`] turns each series into blocks of integers, with their totals. Those do not depend on
//! the detail. Items are then cut by [`bands`] for each series, or by [`exact`] for all together.

mod bands;
mod cadence;
mod counter;
mod exact;
mod scale;
mod treatment;

use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Block, Item, Kind, zone};
use weir_cdm::policy::{Detail, Policy};
use weir_cdm::time::Time;

use crate::decoded::Value;
use crate::relay::block_bytes;
use bands::Planner;
pub(crate) use cadence::Cadence;
pub(crate) use counter::CounterMemory;
pub(crate) use scale::Extent;
pub(crate) use treatment::Treatment;

/// A counter's readings in one group are parted at its falls into at most this many blocks.
const MAX_COUNTER_BLOCKS: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    pub row: u32,
    pub value: Value<'a>,
}

/// The readings of one series in a group, of which there is at least one.
pub(crate) struct Column<'a> {
    pub series: u32,
    pub readings: &'a [Reading<'a>],
    pub treatment: &'a Treatment,
    pub counter: &'a mut Option<Box<CounterMemory>>,
}

/// A reading in its block's units.
#[derive(Clone, Copy)]
struct Point {
    units: i128,
    row: u32,
    /// Its side of the thresholds.
    zone: u8,
    /// No item holds both it and the point before.
    apart: bool,
}

/// A block that has its total and no items yet.
struct Draft {
    block: Block,
    points: Vec<Point>,
}

/// A flag as 1 or 0. Text is never asked about.
pub(crate) fn number_of(value: Value<'_>) -> Decimal {
    match value {
        Value::Number(number) => number,
        Value::Flag(true) => Decimal::ONE,
        Value::Flag(false) | Value::Text(_) => Decimal::ZERO,
    }
}

pub(crate) struct Merger {
    detail: Detail,
    max_gap: i64,
    planner: Planner,
    /// What the frame has left for the further blocks of counters that fall.
    spare_bytes: u32,
}

impl Merger {
    pub fn new(policy: &Policy, spare_bytes: u32) -> Self {
        let max_gap = policy.max_gap.map_or(i64::MAX, |gap| gap.nanos());
        Self { detail: policy.detail, max_gap, planner: Planner::default(), spare_bytes }
    }

    /// The blocks of the columns in their order, each with how often its readings leave the
    /// configured tolerance.
    pub fn merge<'a>(
        &mut self,
        times: &[Time],
        cadence: &Cadence,
        columns: impl Iterator<Item = Column<'a>>,
    ) -> Vec<(Block, u32)> {
        let (mut drafts, mut moves) = (Vec::new(), Vec::new());
        for column in columns {
            let (mut rest, first_draft) = (column.readings, drafts.len());
            while !rest.is_empty() {
                let length = self.block_length(&column, rest, times, drafts.len() - first_draft);
                let mut draft =
                    scale::next_block(column.series, &rest[..length], times.len() as u32, column.treatment);
                let readings = rest.split_off(..draft.points.len()).expect("a block is part of its column");
                self.separate(&mut draft, readings, times);
                if let (Some(rule), Kind::Gauge) = (&column.treatment.counter, &draft.block.kind) {
                    counter::record(&mut draft, times, rule, column.counter);
                }
                moves.push(bands::count_moves(&draft, &column.treatment.configured));
                drafts.push(draft);
            }
        }
        drafts.iter_mut().for_each(|draft| draft.block.detail = self.detail);
        match self.detail {
            Detail::Totals => drafts.iter_mut().for_each(|draft| draft.block.coarsen_to_totals()),
            Detail::Bounded => self.planner.cut(&mut drafts, times.len(), cadence),
            Detail::Exact => exact::cut(&mut drafts, times.len() as u32),
            Detail::Raw => {
                for Draft { block, points } in &mut drafts {
                    block.items = points
                        .iter()
                        .map(|point| Item { count: 1, low: point.units, high: point.units })
                        .collect();
                }
            }
        }
        drafts.into_iter().map(|draft| draft.block).zip(moves).collect()
    }

    /// Returns the most readings that the column's next block may take, when it has `blocks` already.
    fn block_length(
        &mut self,
        column: &Column<'_>,
        rest: &[Reading<'_>],
        times: &[Time],
        blocks: usize,
    ) -> usize {
        let (treatment, cost) = (column.treatment, block_bytes(column.treatment));
        // Flags would become a block of another kind if they were parted from the numbers beside them.
        let is_counter = || {
            treatment.counter.is_some()
                && rest.iter().all(|reading| matches!(reading.value, Value::Number(_)))
        };
        if blocks + 1 >= MAX_COUNTER_BLOCKS || cost > self.spare_bytes || !is_counter() {
            return rest.len();
        }
        let length = counter::block_length(rest, times, treatment.resets, column.counter.as_deref());
        if length < rest.len() {
            self.spare_bytes -= cost;
        }
        length
    }

    /// Marks where items have to end: at silences and at thresholds.
    fn separate(&self, draft: &mut Draft, readings: &[Reading<'_>], times: &[Time]) {
        let Draft { block, points } = draft;
        if !block.thresholds.is_empty() {
            for (point, reading) in points.iter_mut().zip(readings) {
                point.zone = zone(&block.thresholds, number_of(reading.value));
            }
        } else if self.max_gap == i64::MAX {
            return;
        }
        for index in 1..points.len() {
            let (before, point) = (points[index - 1], &mut points[index]);
            let gap = times[point.row as usize] - times[before.row as usize];
            point.apart = point.zone != before.zone || gap > self.max_gap;
        }
    }
}

//! Presents one *stored group*, a device's rows in one period, as a table of bounds on each row's values and time.
//!
//! Readings are not stored singly: a measure has *blocks* of *items*, and an item stands for successive readings
//! by their count and their *band*, the range of their values. Only the *stamped* rows keep their time, in the
//! group's `clock`. The others lie between the stamps around them, and within the group's *jitter* of even spacing
//! if that is known. A block is *placed* if it says which rows its readings are in. Shrinking old data may forget
//! that, and the view then knows only that a reading is somewhere in an unplaced block.

use std::ops::Range;

use weir_cdm::decimal::{DIGITS, MAX_MAGNITUDE, Rounding};
use weir_cdm::frame::{Jitter, Kind, Presence, Stamp, Total};
use weir_cdm::policy::Detail;
use weir_cdm::time::Time;

use super::timed_rows::{Spacing, TimedRows};
use crate::aggregate::portion::Position;
use crate::answer::WantedBlock;
use crate::interval::Interval;
use crate::number::Number;
use crate::plan::{MeasureBounds, Side};
use crate::source::{StoredBlock, StoredGroup, TimedGroup};
use crate::time_bounds::TimeBounds;
use crate::value::Value;

/// A stored group, with the measures that a query reads laid out by row.
pub struct GroupView<'a> {
    pub group: &'a StoredGroup,
    jitter: Jitter,
    /// The stamps that the jitter refers to.
    reference: &'a [Stamp],
    /// One column for each of the side's measures.
    pub columns: Vec<MeasureColumn<'a>>,
    /// Whether rows are numbered by the blocks of one unplaced series rather than by time, so that the clock
    /// does not apply.
    shuffled: bool,
    /// Whether every block of every column is placed.
    pub placed: bool,
    /// The device's place in the order of gateways and dimensions, which breaks ties in time.
    rank: usize,
}

/// The blocks of one measure, and where each row's reading is in them.
pub struct MeasureColumn<'a> {
    /// The measure's index among the values that expressions read.
    pub slot: usize,
    pub blocks: Vec<&'a StoredBlock>,
    /// Consecutive ranges of rows, each as its exclusive end and the place of its readings. The last is open.
    stretches: Vec<(u32, Place)>,
}

/// Where a row's reading of a measure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The row has no reading.
    Absent,
    /// In this item of the block, or anywhere in the block if `item` is `None`.
    In { block: usize, item: Option<usize> },
    /// In any of the column's blocks, or in none.
    Scattered,
}

/// Successive rows that lie in one item of every column: one stamped row, or rows between two stamps.
pub struct Stretch {
    pub timed: TimedRows,
    /// How many rows lie between the two stamps. Zero for a stamped row.
    pub unstamped: u32,
}

impl<'a> GroupView<'a> {
    /// `series` has the id, if the device has one, of each of the side's measures.
    pub fn new(timed: &'a TimedGroup, side: &Side, series: &[Option<i64>], rank: usize) -> Self {
        let group = &timed.group;
        let mut columns: Vec<_> = (side.measures.iter().zip(series))
            .map(|(&slot, id)| {
                let blocks = group.blocks.iter().filter(|block| Some(block.series) == *id).collect();
                MeasureColumn { slot, blocks, stretches: Vec::new() }
            })
            .collect();
        let placed = columns.iter().all(MeasureColumn::is_placed);
        // Numbering the rows by the series that selects them keeps counts by state exact.
        let pivot =
            columns.iter().position(|column| !column.is_placed() && side.deciding.contains(&column.slot));
        for (index, column) in columns.iter_mut().enumerate() {
            column.stretches = match pivot {
                Some(pivot) if pivot == index => column.block_by_block(),
                None if column.is_placed() => column.item_by_item(),
                _ if column.blocks.is_empty() => Vec::new(),
                _ => vec![(group.rows, Place::Scattered)],
            };
            column.stretches.push((u32::MAX, Place::Absent));
        }
        let (jitter, reference) = (timed.timing.jitter, timed.reference());
        Self { group, jitter, reference, columns, shuffled: pivot.is_some(), placed, rank }
    }

    pub fn column(&self, slot: usize) -> Option<&MeasureColumn<'a>> {
        self.columns.iter().find(|column| column.slot == slot)
    }

    /// Returns whether the rows' times never fall from one number to the next.
    pub fn is_in_order_of_time(&self) -> bool {
        !self.shuffled
    }

    /// Returns whether some measure of a row, whose values are in `slots`, is inexact for want of an item.
    pub fn has_only_total(&self, row: u32, slots: &[Value]) -> bool {
        self.columns.iter().any(|column| {
            matches!(column.place(row), Place::In { item: None, .. } | Place::Scattered)
                && !slots[column.slot].is_settled()
        })
    }

    /// Returns whether the time of every row is known, from a stamp or from even spacing.
    pub fn has_exact_times(&self) -> bool {
        !self.shuffled && (self.jitter == Jitter::NONE || self.group.clock.len() == self.group.rows as usize)
    }

    /// Returns the rows from `row` up to the next that has a stamp, follows one, or begins another item.
    pub fn stretch(&self, row: u32) -> Stretch {
        let clock = &self.group.clock;
        let period = self.group.period;
        let next = clock.partition_point(|stamp| stamp.row < row);
        let between = |before: Option<&Stamp>, after: Option<&Stamp>| TimeBounds {
            first: before.map_or(period.start, |stamp| stamp.time),
            last: after.map_or(period.start.saturating_add(period.length - 1), |stamp| stamp.time),
        };
        let mut end = self.columns.iter().fold(self.group.rows, |end, column| end.min(column.stretch(row).0));
        let mut spacing = None;
        let (times, unstamped) = match (next.checked_sub(1).map(|index| &clock[index]), clock.get(next)) {
            _ if self.shuffled => (between(clock.first(), clock.last()), self.group.rows),
            (_, Some(stamp)) if stamp.row == row => {
                end = row + 1;
                (TimeBounds::at(stamp.time), 0)
            }
            (before, after) => {
                let next_stamped = after.map_or(self.group.rows, |stamp| stamp.row);
                spacing = Spacing::around(row, self.reference, self.jitter);
                end = end.min(next_stamped).min(spacing.map_or(end, |spacing| spacing.end()));
                (between(before, after), next_stamped - before.map_or(0, |stamp| stamp.row + 1))
            }
        };
        let mut timed = TimedRows { rows: row..end.max(row + 1), times, spacing };
        if spacing.is_some() {
            timed = timed.part(timed.rows.clone());
        }
        Stretch { timed, unstamped }
    }

    /// Returns the time that even spacing between the stamps around a row gives it, kept within its `bounds`.
    pub fn estimated_time(&self, row: u32, bounds: TimeBounds) -> Time {
        let Self { group: StoredGroup { clock, period, rows, .. }, .. } = self;
        let next = clock.partition_point(|stamp| stamp.row <= row);
        let before = next.checked_sub(1).map_or(Stamp { row: 0, time: period.start }, |index| clock[index]);
        let after = clock.get(next).copied().unwrap_or(Stamp { row: *rows, time: super::end_of(*period) });
        let span = i128::from(after.time) - i128::from(before.time);
        let elapsed = span * i128::from(row - before.row) / i128::from(after.row - before.row);
        before.time.saturating_add(elapsed as Time).clamp(bounds.first, bounds.last)
    }

    /// Returns the earliest and the latest position that these rows may have among all readings.
    pub fn positions(&self, rows: &Range<u32>, times: TimeBounds) -> (Position, Position) {
        let position = |time, slice, row| Position { time, device: self.rank, slice, row };
        if self.placed {
            (
                position(times.first, self.group.slice, rows.start),
                position(times.last, self.group.slice, rows.end - 1),
            )
        } else {
            (position(times.first, i64::MIN, 0), position(times.last, i64::MAX, u32::MAX))
        }
    }

    /// Writes a row's measures into their slots. `for_comparison` keeps bands off the thresholds that their
    /// readings do not reach, which matters only for values that will be compared.
    pub fn load(&self, row: u32, for_comparison: bool, slots: &mut [Value]) {
        for column in &self.columns {
            slots[column.slot] = column.value(column.place(row), self.group.rows, for_comparison);
        }
    }

    /// Like [`Self::load`], for a row that is taken to pass the filter: its measures are narrowed to what the
    /// filter allows, and its time is set.
    pub fn load_selected(
        &self,
        side: &Side,
        row: u32,
        times: TimeBounds,
        for_comparison: bool,
        slots: &mut [Value],
    ) {
        self.load(row, for_comparison, slots);
        for MeasureBounds { slot, low, high } in &side.bounds {
            if let Some(interval) = slots[*slot].interval() {
                slots[*slot] = interval.confined(low, high).into();
            }
        }
        if let Some(time) = side.time {
            slots[time] = Interval::of_times(times).into();
        }
    }

    /// Returns the blocks of these slots that a drill-down (a request for the gateway's raw readings) could
    /// refine. If `times` is set, it adds enough other blocks that every row would then have its time.
    pub fn wanted(&self, slots: &[usize], times: bool) -> Vec<WantedBlock> {
        let named = self.columns.iter().filter(|column| slots.contains(&column.slot));
        let mut blocks: Vec<&StoredBlock> = named.flat_map(|column| column.blocks.iter().copied()).collect();
        let dense = |block: &&StoredBlock| block.summary.total.count == self.group.rows;
        if times && self.group.clock.len() < self.group.rows as usize && !blocks.iter().any(dense) {
            match self.group.blocks.iter().filter(dense).find(|block| block.placed) {
                Some(block) => blocks.push(block),
                None => blocks.extend(&self.group.blocks),
            }
        }
        blocks.retain(|block| block.placed && block.detail != Detail::Raw);
        blocks.iter().map(|block| WantedBlock { slice: self.group.slice, series: block.series }).collect()
    }
}

impl MeasureColumn<'_> {
    fn is_placed(&self) -> bool {
        self.blocks.iter().all(|block| block.placed)
    }

    /// Lays unplaced blocks out one after another, as if each filled consecutive rows.
    fn block_by_block(&self) -> Vec<(u32, Place)> {
        let ends = self.blocks.iter().scan(0_u32, |end, block| {
            *end = end.saturating_add(block.summary.total.count);
            Some(*end)
        });
        ends.enumerate().map(|(block, end)| (end, Place::In { block, item: None })).collect()
    }

    /// Lays out the items of placed blocks in their true rows.
    fn item_by_item(&self) -> Vec<(u32, Place)> {
        let mut stretches: Vec<(u32, Place)> = Vec::new();
        let mut cover = |rows: Range<u32>, place| match stretches.last_mut() {
            Some((end, last)) if *end == rows.start && *last == place => *end = rows.end,
            last => {
                let covered = last.map_or(0, |(end, _)| *end);
                if covered < rows.start {
                    stretches.push((rows.start, Place::Absent));
                }
                stretches.push((rows.end, place));
            }
        };
        for (index, block) in self.blocks.iter().enumerate() {
            let mut first = 0;
            for (item, count) in block.items.iter().map(|item| item.count).enumerate() {
                let place =
                    Place::In { block: index, item: (block.detail != Detail::Totals).then_some(item) };
                match &block.rows {
                    Presence::All => cover(first..first + count, place),
                    Presence::Rows(rows) => {
                        let rows = rows.get(first as usize..(first + count) as usize).unwrap_or_default();
                        for row in rows {
                            cover(*row..row + 1, place);
                        }
                    }
                }
                first += count;
            }
        }
        stretches
    }

    fn stretch(&self, row: u32) -> (u32, Place) {
        self.stretches[self.stretches.partition_point(|(end, _)| *end <= row).min(self.stretches.len() - 1)]
    }

    pub fn place(&self, row: u32) -> Place {
        self.stretch(row).1
    }

    fn value(&self, place: Place, rows: u32, for_comparison: bool) -> Value {
        match place {
            Place::Absent => Value::NULL,
            Place::In { block, item } => self.blocks[block].value(item, for_comparison),
            Place::Scattered => {
                let any = self
                    .blocks
                    .iter()
                    .fold(Value::NULL, |any, block| any.either(&block.value(None, for_comparison)));
                let readings: u64 =
                    self.blocks.iter().map(|block| u64::from(block.summary.total.count)).sum();
                Value { nullable: readings < rows.into(), ..any }
            }
        }
    }
}

impl StoredBlock {
    /// Returns the total of an item, or of the whole block for `None`. Returns `None` if the item's sum is
    /// not stored.
    pub(crate) fn total_of(&self, item: Option<usize>) -> Option<Total> {
        let Some(index) = item else { return Some(self.summary.total) };
        let item = self.items[index];
        Some(Total { count: item.count, sum: *self.item_sums.get(index)?, min: item.low, max: item.high })
    }

    /// Returns the lowest and the highest value of an item or of the whole block, in the block's unit.
    fn units(&self, item: Option<usize>) -> (i128, i128) {
        let total = &self.summary.total;
        item.map_or((total.min, total.max), |item| (self.items[item].low, self.items[item].high))
    }

    /// Returns an interval that holds every reading of an item, or of the whole block for `None`.
    pub(crate) fn band(&self, item: Option<usize>) -> Interval {
        let (low, high) = self.units(item);
        self.total_of(item)
            .map_or_else(|| self.scale().band(low, high), |total| self.scale().band_of_total(total.into()))
    }

    pub(super) fn value(&self, item: Option<usize>, for_comparison: bool) -> Value {
        if let Kind::State(words) = &self.kind {
            let (low, high) = self.units(item);
            let words = words.get(low as usize..=high as usize).unwrap_or_default();
            return Value::one_of(words.iter().map(|word| word.as_str().into()).collect());
        }
        let band = self.band(item);
        match item {
            Some(item) if for_comparison && self.summary.rounded => {
                self.off_thresholds(band, self.units(Some(item))).into()
            }
            _ => band.into(),
        }
    }

    /// Moves a band's ends off the thresholds. Rounding can make a band touch a threshold that none of its
    /// readings reaches. Readings have a limited number of digits, so they keep a minimum distance from it.
    fn off_thresholds(&self, mut band: Interval, (low, high): (i128, i128)) -> Interval {
        for threshold in self.thresholds.iter().filter(|_| low < high) {
            let step = Number::new(1, threshold.magnitude().unwrap_or(-MAX_MAGNITUDE) - DIGITS as i32 - 1);
            let units = threshold.to_units(self.summary.exponent, Rounding::Nearest);
            if units == Some(low) {
                band = band.confined(&(&Number::from(*threshold) + &step), &Number::INFINITY);
            } else if units == Some(high) {
                band = band.confined(&Number::NEG_INFINITY, &(&Number::from(*threshold) - &step));
            }
        }
        band
    }
}

//! One stored group as a table: for each row and measure, the item that holds the reading.

use std::ops::Range;

use weir_cdm::decimal::{DIGITS, MAX_MAGNITUDE, Rounding};
use weir_cdm::frame::{Kind, Presence, Total};
use weir_cdm::policy::Detail;
use weir_cdm::time::Time;

use crate::aggregate::portion::{Position, Scale};
use crate::answer::Wanted;
use crate::interval::Interval;
use crate::number::Number;
use crate::plan::Side;
use crate::source::{Block, Group};
use crate::value::Value;

pub struct Sheet<'a> {
    pub group: &'a Group,
    /// One for each of the side's measures.
    pub columns: Vec<Column<'a>>,
    /// Rows are numbered by the blocks of one unplaced series, not by time, so the clock does not apply.
    shuffled: bool,
    /// No column has unplaced blocks.
    pub placed: bool,
    rank: usize,
}

pub struct Column<'a> {
    pub slot: usize,
    pub blocks: Vec<&'a Block>,
    /// Rising ends of stretches of rows, the last of them the group's.
    stretches: Vec<(u32, Place)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Absent,
    /// In an item, or without one anywhere in the block.
    In {
        block: usize,
        item: Option<usize>,
    },
    /// In any of the column's blocks, or in none.
    Scattered,
}

/// Successive rows of which the same is known about their time.
pub struct Stretch {
    pub end: u32,
    pub times: (Time, Time),
    /// How many rows lie between the two stamps that give `times`. Zero for a stamped row.
    pub unstamped: u32,
}

impl<'a> Sheet<'a> {
    /// `series` has the id, if the device has one, of each of the side's measures.
    pub fn new(group: &'a Group, side: &Side, series: &[Option<i64>], rank: usize) -> Self {
        let mut columns: Vec<_> = (side.measures.iter().zip(series))
            .map(|(&slot, id)| {
                let blocks = group.blocks.iter().filter(|block| Some(block.series) == *id).collect();
                Column { slot, blocks, stretches: Vec::new() }
            })
            .collect();
        let placed = columns.iter().all(Column::is_placed);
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
        Self { group, columns, shuffled: pivot.is_some(), placed, rank }
    }

    pub fn column(&self, slot: usize) -> Option<&Column<'a>> {
        self.columns.iter().find(|column| column.slot == slot)
    }

    /// From `row` up to the next row at which an item or the knowledge of time changes.
    pub fn stretch(&self, row: u32) -> Stretch {
        let (clock, period) = (&self.group.clock, self.group.period);
        let next = clock.partition_point(|stamp| stamp.row < row);
        let last_instant = period.start.saturating_add(period.length - 1);
        let mut stretch = match (next.checked_sub(1).map(|index| clock[index]), clock.get(next)) {
            _ if self.shuffled => {
                let first = clock.first().map_or(period.start, |stamp| stamp.time);
                let times = (first, clock.last().map_or(last_instant, |stamp| stamp.time));
                Stretch { end: self.group.rows, times, unstamped: self.group.rows }
            }
            (_, Some(stamp)) if stamp.row == row => {
                Stretch { end: row + 1, times: (stamp.time, stamp.time), unstamped: 0 }
            }
            (before, after) => {
                let end = after.map_or(self.group.rows, |stamp| stamp.row);
                let times = (
                    before.map_or(period.start, |stamp| stamp.time),
                    after.map_or(last_instant, |stamp| stamp.time),
                );
                Stretch { end, times, unstamped: end - before.map_or(0, |stamp| stamp.row + 1) }
            }
        };
        stretch.end = self.columns.iter().fold(stretch.end, |end, column| end.min(column.stretch(row).0));
        stretch
    }

    /// Bounds on where some rows stand among all readings.
    pub fn positions(&self, rows: &Range<u32>, times: (Time, Time)) -> (Position, Position) {
        match self.placed {
            true => (
                (times.0, self.rank, self.group.slice, rows.start),
                (times.1, self.rank, self.group.slice, rows.end - 1),
            ),
            false => ((times.0, self.rank, i64::MIN, 0), (times.1, self.rank, i64::MAX, u32::MAX)),
        }
    }

    /// Gives the measures' slots their values in a row. `sharp` is for values that will be compared.
    pub fn load(&self, row: u32, sharp: bool, slots: &mut [Value]) {
        for column in &self.columns {
            slots[column.slot] = column.value(column.place(row), self.group.rows, sharp);
        }
    }

    /// The same for a row that is taken to pass the filter, which says more about it.
    pub fn load_selected(
        &self,
        side: &Side,
        row: u32,
        times: (Time, Time),
        sharp: bool,
        slots: &mut [Value],
    ) {
        self.load(row, sharp, slots);
        for (slot, low, high) in &side.bounds {
            if let Some(interval) = slots[*slot].interval() {
                slots[*slot] = interval.confined(low, high).into();
            }
        }
        if let Some(time) = side.time {
            slots[time] = Interval::of_times(times.0, times.1).into();
        }
    }

    /// The blocks of these slots that could be had in finer detail. With `times`, enough further ones
    /// that every row would have its time.
    pub fn wanted(&self, slots: &[usize], times: bool) -> Vec<Wanted> {
        let named = self.columns.iter().filter(|column| slots.contains(&column.slot));
        let mut blocks: Vec<&Block> = named.flat_map(|column| column.blocks.iter().copied()).collect();
        let dense = |block: &&Block| block.summary.total.count == self.group.rows;
        if times && self.group.clock.len() < self.group.rows as usize && !blocks.iter().any(dense) {
            match self.group.blocks.iter().filter(dense).find(|block| block.placed) {
                Some(block) => blocks.push(block),
                None => blocks.extend(&self.group.blocks),
            }
        }
        blocks.retain(|block| block.placed && block.detail != Detail::Raw);
        blocks.iter().map(|block| Wanted { slice: self.group.slice, series: block.series }).collect()
    }
}

impl Column<'_> {
    fn is_placed(&self) -> bool {
        self.blocks.iter().all(|block| block.placed)
    }

    fn block_by_block(&self) -> Vec<(u32, Place)> {
        let ends = self.blocks.iter().scan(0_u32, |end, block| {
            *end = end.saturating_add(block.summary.total.count);
            Some(*end)
        });
        ends.enumerate().map(|(block, end)| (end, Place::In { block, item: None })).collect()
    }

    fn item_by_item(&self) -> Vec<(u32, Place)> {
        let mut stretches: Vec<(u32, Place)> = Vec::new();
        let mut cover = |rows: Range<u32>, place| match stretches.last_mut() {
            Some((end, last)) if *end == rows.start && *last == place => *end = rows.end,
            last => {
                let covered = last.map_or(0, |(end, _)| *end);
                stretches.extend((covered < rows.start).then_some((rows.start, Place::Absent)));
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
                        rows.iter().for_each(|row| cover(*row..row + 1, place));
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

    fn value(&self, place: Place, rows: u32, sharp: bool) -> Value {
        match place {
            Place::Absent => Value::NULL,
            Place::In { block, item } => self.blocks[block].value(item, sharp),
            Place::Scattered => {
                let any =
                    self.blocks.iter().fold(Value::NULL, |any, block| any.either(&block.value(None, sharp)));
                let readings: u64 =
                    self.blocks.iter().map(|block| u64::from(block.summary.total.count)).sum();
                Value { nullable: readings < rows.into(), ..any }
            }
        }
    }
}

impl Block {
    pub(crate) fn scale(&self) -> Scale {
        Scale { exponent: self.summary.exponent, rounded: self.summary.rounded }
    }

    /// The total of an item whose sum is known, or of the block.
    pub(crate) fn total_of(&self, item: Option<usize>) -> Option<Total> {
        let Some(index) = item else { return Some(self.summary.total) };
        let item = self.items[index];
        Some(Total { count: item.count, sum: *self.item_sums.get(index)?, min: item.low, max: item.high })
    }

    fn units(&self, item: Option<usize>) -> (i128, i128) {
        let total = &self.summary.total;
        item.map_or((total.min, total.max), |item| (self.items[item].low, self.items[item].high))
    }

    pub(crate) fn band(&self, item: Option<usize>) -> Interval {
        let (low, high) = self.units(item);
        self.total_of(item)
            .map_or_else(|| self.scale().band(low, high), |total| self.scale().band_of_total(&total))
    }

    fn value(&self, item: Option<usize>, sharp: bool) -> Value {
        if let Kind::State(words) = &self.kind {
            let (low, high) = self.units(item);
            let words = words.get(low as usize..=high as usize).unwrap_or_default();
            return Value::one_of(words.iter().map(|word| word.as_str().into()).collect());
        }
        let band = self.band(item);
        match item {
            Some(item) if sharp && self.summary.rounded => {
                self.off_thresholds(band, self.units(Some(item))).into()
            }
            _ => band.into(),
        }
    }

    /// Rounding can make a band touch a threshold that none of its readings reaches. Readings have
    /// only so many digits, so they keep a least distance from it.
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

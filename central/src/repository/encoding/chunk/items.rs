//! The columns of a series' items, which share the second section of its chunk with those of
//! [`super::blocks`].
//!
//! An item is a count and a band. A block's bands are numbered upward as *levels*, and each item is stored as
//! its change of level. The block's *layout* says which band each level stands for.

use anyhow::{Context, Result, bail};
use weir_cdm::frame::{Item, Total, gcd};

use super::super::block::spanning_item;
use super::super::leb128::DAMAGED;
use super::section::{Column, Reader, Writer};

const LAYOUT: Column = Column(2);
const ITEM_COUNT: Column = Column(3);
/// The number of readings in each item but a block's last.
const READINGS: Column = Column(4);
/// The readings of a block's last item, less those that the total leaves for it. This is 0 in a valid block.
const LAST_READINGS: Column = Column(5);
const FIRST_LEVEL: Column = Column(6);
const LEVEL_CHANGE: Column = Column(7);
const GRID_WIDTH: Column = Column(8);
const GRID_STEP: Column = Column(9);
const TABLE_LENGTH: Column = Column(10);
/// The change in the distance between the low ends of a table's successive bands.
const TABLE_STEP_CHANGE: Column = Column(11);
const TABLE_WIDTH_CHANGE: Column = Column(12);

/// The layout of a block whose one item follows from its total. Nothing else is stored.
const SPANNING: i128 = 0;
/// The layout of a block whose bands are on a [`Grid`].
const GRID: i128 = 1;
/// The layout of a block whose bands are listed in order. Thresholds and relative tolerances make uneven
/// bands.
const TABLE: i128 = 2;
/// The layout of a block without items. Nothing else is stored.
const EMPTY: i128 = 3;

/// Equally wide bands at even steps from a block's minimum. The highest is moved down to end at the maximum.
struct Grid {
    width: i128,
    /// 0 if there are no bands but the lowest and the highest.
    step: u64,
    /// The distance from the minimum to the low end of the highest band.
    top: u64,
}

impl Grid {
    /// Returns `None` if the bands are wider than the block, or too far apart.
    fn new(total: &Total, width: i128, step: u64) -> Option<Self> {
        Some(Self {
            width,
            step,
            top: total.max.wrapping_sub(total.min).wrapping_sub(width).try_into().ok()?,
        })
    }

    /// Returns the coarsest grid that has the band of every item, if there is one.
    fn fitting(total: &Total, items: &[Item]) -> Option<Self> {
        let width = |item: &Item| item.high.wrapping_sub(item.low);
        let mut grid = Self::new(total, width(items.first()?), 0)?;
        for item in items {
            let offset = u64::try_from(item.low.wrapping_sub(total.min)).ok()?;
            if width(item) != grid.width || offset > grid.top {
                return None;
            }
            if offset < grid.top && grid.step != 1 {
                grid.step = gcd(grid.step, offset);
            }
        }
        Some(grid)
    }

    fn spacing(&self) -> u64 {
        if self.step == 0 { self.top.max(1) } else { self.step }
    }

    fn level(&self, total: &Total, item: &Item) -> u64 {
        (item.low.wrapping_sub(total.min) as u64).div_ceil(self.spacing())
    }

    fn band(&self, total: &Total, level: u64) -> (i128, i128) {
        let low = total.min.wrapping_add(level.saturating_mul(self.spacing()).min(self.top).into());
        (low, low.wrapping_add(self.width))
    }
}

pub fn write(total: &Total, items: &[Item], out: &mut Writer) {
    let Some((last, others)) = items.split_last() else { return out.push(LAYOUT, EMPTY) };
    if items == [spanning_item(total)] {
        return out.push(LAYOUT, SPANNING);
    }
    out.push(ITEM_COUNT, items.len() as u64);
    let mut remaining = total.count;
    for item in others {
        out.push(READINGS, item.count);
        remaining = remaining.wrapping_sub(item.count);
    }
    out.push(LAST_READINGS, last.count.wrapping_sub(remaining));

    if let Some(grid) = Grid::fitting(total, items) {
        out.push(LAYOUT, GRID);
        out.push(GRID_WIDTH, grid.width);
        out.push(GRID_STEP, grid.step);
        write_levels(items.iter().map(|item| grid.level(total, item)), out);
    } else {
        let mut bands: Vec<_> = items.iter().map(|item| (item.low, item.high)).collect();
        bands.sort_unstable();
        bands.dedup();
        out.push(LAYOUT, TABLE);
        write_table(total, &bands, out);
        let level = |item: &Item| bands.partition_point(|band| *band < (item.low, item.high)) as u64;
        write_levels(items.iter().map(level), out);
    }
}

fn write_levels(mut levels: impl Iterator<Item = u64>, out: &mut Writer) {
    let Some(mut previous) = levels.next() else { return };
    out.push(FIRST_LEVEL, previous);
    for level in levels {
        out.push(LEVEL_CHANGE, level.wrapping_sub(previous) as i64);
        previous = level;
    }
}

fn write_table(total: &Total, bands: &[(i128, i128)], out: &mut Writer) {
    out.push(TABLE_LENGTH, bands.len() as u64);
    let mut previous_low = total.min;
    let mut previous_step = 0;
    let mut previous_width = 0;
    for &(low, high) in bands {
        let step = low.wrapping_sub(previous_low);
        let width = high.wrapping_sub(low);
        out.push(TABLE_STEP_CHANGE, step.wrapping_sub(previous_step));
        out.push(TABLE_WIDTH_CHANGE, width.wrapping_sub(previous_width));
        previous_low = low;
        previous_step = step;
        previous_width = width;
    }
}

/// One block's share of the columns. Taking it is cheap, so blocks that are not wanted cost little.
pub enum PackedItems<'a> {
    Empty,
    Spanning,
    Grid { sequence: Sequence<'a>, width: i128, step: u64 },
    Table { sequence: Sequence<'a>, step_changes: &'a [i128], width_changes: &'a [i128] },
}

/// The counts and the levels of a block's items.
pub struct Sequence<'a> {
    readings: &'a [i128],
    last_readings: u32,
    first_level: u64,
    level_changes: &'a [i128],
}

impl<'a> PackedItems<'a> {
    pub fn take(reader: &mut Reader<'a>) -> Result<Self> {
        Ok(match reader.next(LAYOUT)? {
            EMPTY => Self::Empty,
            SPANNING => Self::Spanning,
            GRID => Self::Grid {
                sequence: Sequence::take(reader)?,
                width: reader.next(GRID_WIDTH)?,
                step: reader.next(GRID_STEP)? as u64,
            },
            TABLE => {
                let length = reader.next(TABLE_LENGTH)?;
                Self::Table {
                    sequence: Sequence::take(reader)?,
                    step_changes: reader.take(TABLE_STEP_CHANGE, length)?,
                    width_changes: reader.take(TABLE_WIDTH_CHANGE, length)?,
                }
            }
            _ => bail!(DAMAGED),
        })
    }

    pub fn build(&self, total: &Total) -> Result<Vec<Item>> {
        match self {
            Self::Empty => Ok(Vec::new()),
            Self::Spanning => Ok(vec![spanning_item(total)]),
            Self::Grid { sequence, width, step } => {
                let grid = Grid::new(total, *width, *step).context(DAMAGED)?;
                sequence.build(total, |level| Some(grid.band(total, level)))
            }
            Self::Table { sequence, step_changes, width_changes } => {
                let bands = read_table(total, step_changes, width_changes);
                sequence.build(total, |level| bands.get(usize::try_from(level).ok()?).copied())
            }
        }
    }
}

fn read_table(total: &Total, step_changes: &[i128], width_changes: &[i128]) -> Vec<(i128, i128)> {
    let mut low = total.min;
    let mut step = 0_i128;
    let mut width = 0_i128;
    let band = |(step_change, width_change): (&i128, &i128)| {
        step = step.wrapping_add(*step_change);
        width = width.wrapping_add(*width_change);
        low = low.wrapping_add(step);
        (low, low.wrapping_add(width))
    };
    step_changes.iter().zip(width_changes).map(band).collect()
}

impl<'a> Sequence<'a> {
    fn take(reader: &mut Reader<'a>) -> Result<Self> {
        let others = reader.next(ITEM_COUNT)?.wrapping_sub(1);
        Ok(Self {
            readings: reader.take(READINGS, others)?,
            last_readings: reader.next(LAST_READINGS)? as u32,
            first_level: reader.next(FIRST_LEVEL)? as u64,
            level_changes: reader.take(LEVEL_CHANGE, others)?,
        })
    }

    fn build(&self, total: &Total, band: impl Fn(u64) -> Option<(i128, i128)>) -> Result<Vec<Item>> {
        let item = |count, level| band(level).map(|(low, high)| Item { count, low, high }).context(DAMAGED);
        let mut items = Vec::with_capacity(self.readings.len() + 1);
        let mut remaining = total.count;
        let mut level = self.first_level;
        for (&count, &change) in self.readings.iter().zip(self.level_changes) {
            items.push(item(count as u32, level)?);
            remaining = remaining.wrapping_sub(count as u32);
            level = level.wrapping_add(change as u64);
        }
        items.push(item(remaining.wrapping_add(self.last_readings), level)?);
        Ok(items)
    }
}

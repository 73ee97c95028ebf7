//! A packed block's items: a level of its grid for each reading, or else bounds spelled out.

use super::block::Expected;
use super::forecast::Forecast;
use super::group::Groups;
use super::numbers::bits;
use super::predictor::{Channel, Field, key};
use crate::frame::error::{FrameError, ensure};
use crate::frame::grid::Grid;
use crate::frame::model::{Block, Item};
use crate::policy::Detail;

/// What the group's earlier blocks did in a row, since a device's measures tend to move together.
#[derive(Clone, Copy, Default)]
pub(super) struct RowNotes {
    /// A block that is not in every row is in this one.
    pub taken: bool,
    /// An item begins or ends here, so the row's time is sent anyway.
    stamped: bool,
    /// Whether an item began here, for each block with several, the latest in the lowest bit.
    pub cuts: u8,
    /// By how many levels the last two such blocks moved.
    moves: [f32; 2],
}

impl RowNotes {
    fn note(&mut self, cut: bool, moved: f32) {
        self.cuts = (self.cuts << 1) | u8::from(cut);
        self.moves = [moved, self.moves[0]];
    }
}

/// The level of each item, if all are bands of the grid.
fn levels_of(block: &Block, grid: &Grid) -> Option<Vec<u64>> {
    let place = |value: i128| match block.lattice {
        1 => (value - block.total.min) as u64,
        lattice => ((value - block.total.min) / lattice) as u64,
    };
    block.items.iter().map(|item| grid.level((place(item.low), place(item.high)))).collect()
}

impl<C: Channel> Groups<'_, C> {
    pub fn items(
        &mut self,
        expected: &Expected,
        block: &mut Block,
        source: Option<&Block>,
    ) -> Result<(), FrameError> {
        let whole = Item { count: block.total.count, low: block.total.min, high: block.total.max };
        let raw = block.detail == Detail::Raw;
        let grid = Grid::new(block, 0, raw).filter(|_| raw || block.detail == Detail::Bounded);
        let levels = grid.as_ref().map_or(0, Grid::levels);
        let single = source.map(|source| source.items.len() == 1);
        let question = Field::Grid.ask(0, [levels.min(2) as u32], [levels.min(2) as u32]);
        if block.detail == Detail::Totals || whole.count == 1 || (!raw && self.coder.flag(question, single)) {
            block.items.push(whole);
        } else {
            let grid = if block.detail == Detail::Bounded {
                self.overlap(expected, block, grid, source)
            } else {
                grid
            };
            let path = source.zip(grid.as_ref()).map(|(source, grid)| levels_of(source, grid));
            let on_grid = path.as_ref().map(Option::is_some);
            match grid.filter(|_| self.coder.flag(Field::Grid.plain(2), on_grid)) {
                Some(grid) => self.levels(expected, block, &grid, source.zip(path.flatten().as_deref())),
                None => self.bounds(expected, block, source)?,
            }
        }
        if block.detail == Detail::Exact {
            self.item_sums(block, source);
        }
        for (first, last) in block.item_rows() {
            self.notes[first as usize].stamped = true;
            self.notes[last as usize].stamped = true;
        }
        Ok(())
    }

    /// Sets the block's overlap, and gives the grid that has it.
    fn overlap(
        &mut self,
        expected: &Expected,
        block: &mut Block,
        plain: Option<Grid>,
        source: Option<&Block>,
    ) -> Option<Grid> {
        let (levels, width) = plain.as_ref().map_or((0, 0), |grid| (grid.levels(), grid.band(0).1));
        let contexts = [
            bits(levels).min(7),
            bits(width).min(4),
            expected.habit.activity.into(),
            bits(block.total.count).min(7),
        ];
        let question = Field::Grid.ask(1, contexts, [expected.measure]);
        let choices = u128::from(Grid::MOST_OVERLAP) + 1;
        block.overlap =
            self.coder.below(question, choices, 2, source.map(|source| source.overlap.into())) as u8;
        if block.overlap == 0 { plain } else { Grid::new(block, block.overlap, false) }
    }

    fn levels(
        &mut self,
        expected: &Expected,
        block: &mut Block,
        grid: &Grid,
        source: Option<(&Block, &[u64])>,
    ) {
        let (count, raw) = (block.total.count, block.detail == Detail::Raw);
        // Only a silence or a threshold ends an item that its band could have gone on holding.
        let repeats = source.map(|(_, path)| path.windows(2).any(|pair| pair[0] == pair[1]));
        let repeats =
            !raw && self.coder.flag(Field::Grid.ask(3, [grid.levels().min(2) as u32], [0]), repeats);
        let mut readings = source.map(|(source, path)| {
            let items = source.items.iter().zip(path);
            items.flat_map(|(item, &level)| (0..item.count).map(move |index| (level, index == 0)))
        });
        let mut forecast = Forecast::new(grid.levels(), count, block.overlap, expected);
        for reading in 0..count {
            let row = block.rows.row(reading) as usize;
            let (level, begins) = readings.as_mut().and_then(Iterator::next).unzip();
            let notes = self.notes[row];
            forecast.pull(notes.moves);
            let changed = reading == 0 || {
                let stamps = u32::from(notes.stamped)
                    + u32::from(self.notes[block.rows.row(reading - 1) as usize].stamped);
                grid.levels() > 1 && self.coder.change(&mut forecast, notes, stamps, level)
            };
            let level = if changed { self.coder.level(&mut forecast, level) } else { forecast.level };
            let begins = changed
                || raw
                || (repeats && self.coder.flag(Field::Cut.ask(0, [], [(notes.cuts & 3).into()]), begins));
            self.notes[row].note(if raw { changed } else { begins }, forecast.advance(level));
            match block.items.last_mut().filter(|_| !begins) {
                Some(item) => item.count += 1,
                None => {
                    let (low, high) = grid.band(level);
                    let value = |place: u64| block.total.min + i128::from(place).wrapping_mul(block.lattice);
                    block.items.push(Item { count: 1, low: value(low), high: value(high) });
                }
            }
        }
    }

    /// Items that are on no grid: where each ends, and its bounds in lattice steps.
    fn bounds(
        &mut self,
        expected: &Expected,
        block: &mut Block,
        source: Option<&Block>,
    ) -> Result<(), FrameError> {
        let (min, lattice, count) = (block.total.min, block.lattice, block.total.count);
        let span = (block.total.max - min) / lattice;
        let (mut reading, mut previous) = (0, span / 2);
        let (mut move_bits, mut width_bits) = (bits(span as u128 / 4), bits(span as u128 / 4));
        while reading < count {
            let source = source.map(|source| source.items[block.items.len()]);
            self.notes[block.rows.row(reading) as usize].note(true, 0.0);
            let mut length = 1;
            while block.detail != Detail::Raw && reading + length < count {
                let notes = &mut self.notes[block.rows.row(reading + length) as usize];
                let others =
                    key([(notes.cuts & 1).into(), notes.stamped.into(), notes.cuts.count_ones().min(2)]);
                let question = Field::Cut.ask(1, [others], [others, key([expected.measure, bits(length)])]);
                if self.coder.flag(question, source.map(|item| item.count == length)) {
                    break;
                }
                notes.note(false, 0.0);
                length += 1;
            }
            let question = Field::Bounds.ask(0, [move_bits.min(6)], [expected.measure]);
            let moved = self.coder.signed(
                question,
                move_bits,
                source.map(|item| (item.low - min) / lattice - previous),
            );
            let pointed = length == 1 && block.detail != Detail::Bounded;
            let question = Field::Bounds.ask(1, [width_bits.min(6), bits(length).min(4)], [expected.measure]);
            let width = match pointed {
                true => 0,
                false => self.coder.signed(
                    question,
                    width_bits,
                    source.map(|item| (item.high - item.low) / lattice),
                ),
            };
            previous += moved;
            ensure(
                0 <= previous && 0 <= width && previous + width <= span,
                "an item is outside its extremes",
            )?;
            let follow = |usual: u32, now: i128| {
                if now == 0 { usual } else { (usual + bits(now.unsigned_abs() - 1)).div_ceil(2) }
            };
            (move_bits, width_bits) = (follow(move_bits, moved), follow(width_bits, width));
            let low = min + previous * lattice;
            block.items.push(Item { count: length, low, high: low + width * lattice });
            reading += length;
        }
        Ok(())
    }

    fn item_sums(&mut self, block: &mut Block, source: Option<&Block>) {
        for (index, item) in block.items.iter().enumerate() {
            let (least, greatest) = item.sum_bounds();
            let place = source.map(|source| ((source.item_sums[index] - least) / block.lattice) as u128);
            let choices = ((greatest - least).max(0) / block.lattice) as u128 + 1;
            let question = Field::Sum.ask(1, [bits(item.count).min(6)], [0]);
            block
                .item_sums
                .push(least + self.coder.below(question, choices, 3, place) as i128 * block.lattice);
        }
    }
}

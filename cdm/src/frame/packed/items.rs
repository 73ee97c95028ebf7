//! Codes a block's items, each of which is a run of readings within one band of values.
//!
//! A *block* is one measure's readings from one device in one period, and an item keeps only the count and the
//! bounds (the *band*) of successive ones. Where every band is on the block's [`Grid`] of possible bands, each
//! reading is coded as a *level*, which is the number of its band. Otherwise each item's length and bounds are
//! coded explicitly. `source` is the value to write when encoding, and `None` when decoding.

use super::level_predictor::LevelPredictor;
use super::numbers::bits;
use super::predictor::{Channel, Field, hash};
use super::state::{BlockPrediction, GroupCoder};
use super::statistics::{Unit, to_float};
use crate::frame::error::{FrameError, ensure};
use crate::frame::grid::Grid;
use crate::frame::model::{Block, Item};
use crate::policy::Detail;

/// Returns the level of each item, or `None` unless all items are bands of the grid.
fn levels_of(block: &Block, grid: &Grid) -> Option<Vec<u64>> {
    let place = |value: i128| match block.lattice {
        1 => (value - block.total.min) as u64,
        lattice => ((value - block.total.min) / lattice) as u64,
    };
    block.items.iter().map(|item| grid.level((place(item.low), place(item.high)))).collect()
}

/// Returns the plain numbers that a block's levels cover, which reach half a lattice step past its extremes.
fn covered_numbers(block: &Block) -> [f64; 2] {
    let unit = Unit::new(block.exponent);
    let ends = [block.total.min, block.total.max + block.lattice];
    ends.map(|end| unit.number(to_float(end) - to_float(block.lattice) / 2.0))
}

impl<C: Channel> GroupCoder<'_, C> {
    /// Codes the items of a block whose extremes have been coded.
    pub fn code_items(
        &mut self,
        expected: &BlockPrediction,
        block: &mut Block,
        source: Option<&Block>,
    ) -> Result<(), FrameError> {
        let whole = Item { count: block.total.count, low: block.total.min, high: block.total.max };
        let raw = block.detail == Detail::Raw;
        let overlap = 0;
        let grid = Grid::new(block, overlap, raw).filter(|_| raw || block.detail == Detail::Bounded);
        let levels = grid.as_ref().map_or(0, Grid::levels);
        let single = source.map(|source| source.items.len() == 1);
        let model = Field::Grid.model(0, [levels.min(2) as u32], [levels.min(2) as u32]);
        if block.detail == Detail::Totals || whole.count == 1 || (!raw && self.coder.flag(model, single)) {
            block.items.push(whole);
        } else {
            let grid = if block.detail == Detail::Bounded {
                self.code_overlap(expected, block, grid, source)
            } else {
                grid
            };
            let item_levels = source.zip(grid.as_ref()).map(|(source, grid)| levels_of(source, grid));
            let on_grid = item_levels.as_ref().map(Option::is_some);
            if let Some(grid) = grid
                && self.coder.flag(Field::Grid.context_free(2), on_grid)
            {
                self.code_levels(expected, block, &grid, source.zip(item_levels.flatten().as_deref()));
            } else {
                self.code_explicit_items(expected, block, source)?;
            }
        }
        if block.detail == Detail::Exact {
            self.code_item_sums(block, source);
        }
        for (first, last) in block.item_rows() {
            self.row_contexts[first as usize].stamped = true;
            self.row_contexts[last as usize].stamped = true;
        }
        Ok(())
    }

    /// Codes the block's overlap, and returns the grid that has it. `without_overlap` is the grid for 0.
    fn code_overlap(
        &mut self,
        expected: &BlockPrediction,
        block: &mut Block,
        without_overlap: Option<Grid>,
        source: Option<&Block>,
    ) -> Option<Grid> {
        let (levels, width) = without_overlap.as_ref().map_or((0, 0), |grid| (grid.levels(), grid.band(0).1));
        let contexts = [
            bits(levels).min(7),
            bits(width).min(4),
            expected.hint.activity.into(),
            bits(block.total.count).min(7),
        ];
        let model = Field::Grid
            .model(1, contexts, [expected.measure])
            .with_subject(hash([self.subject, bits(levels).min(4)]));
        let choices = u128::from(Grid::MAX_OVERLAP) + 1;
        block.overlap =
            self.coder.bounded(model, choices, 2, source.map(|source| source.overlap.into())) as u8;
        let single_valued = false;
        if block.overlap == 0 { without_overlap } else { Grid::new(block, block.overlap, single_valued) }
    }

    /// Codes a level for each reading, and builds the items from them. `source` has each item's level.
    fn code_levels(
        &mut self,
        expected: &BlockPrediction,
        block: &mut Block,
        grid: &Grid,
        source: Option<(&Block, &[u64])>,
    ) {
        let count = block.total.count;
        let raw = block.detail == Detail::Raw;
        // Two successive items share a level only where a silence or a threshold ended the first.
        let repeats = source.map(|(_, item_levels)| item_levels.windows(2).any(|pair| pair[0] == pair[1]));
        let repeats = !raw
            && self.coder.flag(
                Field::Grid.model(3, [grid.levels().min(2) as u32], [0]).with_subject(self.subject),
                repeats,
            );
        let mut readings = source.map(|(source, item_levels)| {
            let items = source.items.iter().zip(item_levels);
            items.flat_map(|(item, &level)| (0..item.count).map(move |index| (level, index == 0)))
        });
        let mut predictor = LevelPredictor::new(grid.levels(), count, block.overlap, expected);
        if let Some(past) = &self.past {
            predictor.resume(past, covered_numbers(block));
        }
        for reading in 0..count {
            let row = block.rows.row(reading) as usize;
            let (level, begins) = readings.as_mut().and_then(Iterator::next).unzip();
            let context = self.row_contexts[row];
            predictor.add_neighbour_moves(context.moves);
            let changed = if reading == 0 {
                true
            } else {
                let stamps = u32::from(context.stamped)
                    + u32::from(self.row_contexts[block.rows.row(reading - 1) as usize].stamped);
                grid.levels() > 1 && self.coder.code_level_change(&mut predictor, context, stamps, level)
            };
            let level = if changed { self.coder.code_level(&mut predictor, level) } else { predictor.level };
            let begins = changed
                || raw
                || (repeats && self.coder.flag(Field::Cut.model(0, [], [(context.cuts & 3).into()]), begins));
            self.row_contexts[row].note(if raw { changed } else { begins }, predictor.advance(level));
            if !begins && let Some(item) = block.items.last_mut() {
                item.count += 1;
            } else {
                let (low, high) = grid.band(level);
                let value = |place: u64| block.total.min + i128::from(place).wrapping_mul(block.lattice);
                block.items.push(Item { count: 1, low: value(low), high: value(high) });
            }
        }
        if let Some(past) = &mut self.past {
            predictor.suspend(past, covered_numbers(block));
        }
    }

    /// Codes items that are on no grid: where each ends, and its bounds in lattice steps.
    fn code_explicit_items(
        &mut self,
        expected: &BlockPrediction,
        block: &mut Block,
        source: Option<&Block>,
    ) -> Result<(), FrameError> {
        let min = block.total.min;
        let lattice = block.lattice;
        let count = block.total.count;
        let span = (block.total.max - min) / lattice;
        let mut reading = 0;
        let mut previous = span / 2;
        let mut move_bits = bits(span as u128 / 4);
        let mut width_bits = bits(span as u128 / 4);
        while reading < count {
            let source = source.map(|source| source.items[block.items.len()]);
            self.row_contexts[block.rows.row(reading) as usize].note(true, 0.0);
            let mut length = 1;
            while block.detail != Detail::Raw && reading + length < count {
                let context = &mut self.row_contexts[block.rows.row(reading + length) as usize];
                let others = hash([
                    (context.cuts & 1).into(),
                    context.stamped.into(),
                    context.cuts.count_ones().min(2),
                ]);
                let model = Field::Cut.model(1, [others], [others, hash([expected.measure, bits(length)])]);
                if self.coder.flag(model, source.map(|item| item.count == length)) {
                    break;
                }
                context.note(false, 0.0);
                length += 1;
            }
            let model = Field::Bounds.model(0, [move_bits.min(6)], [expected.measure]);
            let moved =
                self.coder.signed(model, move_bits, source.map(|item| (item.low - min) / lattice - previous));
            let single_valued = length == 1 && block.detail != Detail::Bounded;
            let model = Field::Bounds.model(1, [width_bits.min(6), bits(length).min(4)], [expected.measure]);
            let width = if single_valued {
                0
            } else {
                self.coder.signed(model, width_bits, source.map(|item| (item.high - item.low) / lattice))
            };
            previous += moved;
            ensure(
                0 <= previous && 0 <= width && previous + width <= span,
                "an item is outside its extremes",
            )?;
            // Each expected bit length moves halfway to the length that was just seen.
            let follow = |usual: u32, now: i128| {
                if now == 0 { usual } else { (usual + bits(now.unsigned_abs() - 1)).div_ceil(2) }
            };
            move_bits = follow(move_bits, moved);
            width_bits = follow(width_bits, width);
            let low = min + previous * lattice;
            block.items.push(Item { count: length, low, high: low + width * lattice });
            reading += length;
        }
        Ok(())
    }

    /// Codes each item's exact sum, as its place among the sums that its bounds allow.
    fn code_item_sums(&mut self, block: &mut Block, source: Option<&Block>) {
        for (index, item) in block.items.iter().enumerate() {
            let (least, greatest) = item.sum_bounds();
            let place = source.map(|source| ((source.item_sums[index] - least) / block.lattice) as u128);
            let choices = ((greatest - least).max(0) / block.lattice) as u128 + 1;
            let model = Field::Sum.model(1, [bits(item.count).min(6)], [0]);
            block
                .item_sums
                .push(least + self.coder.bounded(model, choices, 3, place) as i128 * block.lattice);
        }
    }
}

//! Merges readings for `detail = "exact"`. A block (one measure's readings from one device in one period) is
//! split into items, which keep only the count, range and sum of successive readings. Those figures are exact,
//! but the single readings are lost. An item takes in row after row (the device's readings at one instant),
//! until one would put any measure's deviation from its mean beyond the tolerance. Then all the device's
//! items end together.
//!
//! This is the algorithm Generating_Compound_Stream of Zhang, Li, Wang, Li and Guo, "Processing
//! Distributed Compound-Data Streams", section 3.1.

use weir_cdm::decimal::Rounding;
use weir_cdm::frame::{Block, Item};

use super::{DraftBlock, Point};

/// Tolerances are compared to this many decimals: an absolute one of the block's unit (the power of ten in
/// which its readings are counted), and a relative one of the mean.
const DECIMALS: i32 = 9;
const SCALE: i128 = 10_i128.pow(DECIMALS as u32);

/// The item that is being built for one block.
struct ItemBuilder {
    /// The index of the block's next point (reading).
    next: usize,
    item: Item,
    /// The sum of the item's readings.
    sum: i128,
    /// The absolute tolerance in the block's units, times [`SCALE`].
    absolute: i128,
    /// The relative tolerance, times [`SCALE`].
    relative: i128,
}

impl ItemBuilder {
    fn new(block: &Block) -> Self {
        let absolute = block.tolerance.absolute.to_units(block.exponent - DECIMALS, Rounding::Down);
        Self {
            next: 0,
            item: Item { count: 0, low: 0, high: 0 },
            sum: 0,
            absolute: absolute.unwrap_or(i128::MAX),
            relative: block.tolerance.relative.to_units(-DECIMALS, Rounding::Down).unwrap_or(0),
        }
    }

    /// Returns the item as it would be with one more reading.
    fn with(&self, value: i128) -> Item {
        match self.item {
            Item { count: 0, .. } => Item { count: 1, low: value, high: value },
            Item { count, low, high } => {
                Item { count: count + 1, low: low.min(value), high: high.max(value) }
            }
        }
    }

    /// Returns whether the item can take `point`, which it can if no reading is then further from the mean
    /// than `max(absolute, relative * |mean|)`. Both sides are multiplied by the count, to avoid division.
    /// `rounded` says that the block's readings were rounded to its unit. A point marked `begins_item`, which
    /// follows a long gap in time or crosses a threshold, joins only an empty item.
    fn absorbs(&self, point: &Point, rounded: bool) -> bool {
        let item = self.with(point.units);
        let sum = self.sum + point.units;
        if item.count == 1 || (item.low == item.high && !point.begins_item) {
            return true;
        }
        let count = i128::from(item.count);
        // Rounding may have moved a reading and the mean by half a unit each.
        let rounding_error = if rounded { count } else { 0 };
        let deviation = (item.high * count - sum).max(sum - item.low * count) + rounding_error;
        let allowed =
            self.absolute.saturating_mul(count).max(self.relative.saturating_mul(sum.abs() - rounding_error));
        !point.begins_item && deviation.checked_mul(SCALE).is_some_and(|deviation| deviation <= allowed)
    }

    /// Adds the item to the block, unless it is empty, and starts another.
    fn close(&mut self, block: &mut Block) {
        if self.item.count > 0 {
            block.items.push(self.item);
            block.item_sums.push(self.sum);
            self.item.count = 0;
            self.sum = 0;
        }
    }
}

/// Gives items to all of one device's blocks of a period, in which it has `rows` rows.
pub(super) fn make_items(drafts: &mut [DraftBlock], rows: u32) {
    let mut builders: Vec<_> = drafts.iter().map(|draft| ItemBuilder::new(&draft.block)).collect();
    // For each row, the blocks that have a reading in it. With this index, a device with many sparse
    // series takes time in proportion to its readings.
    let mut blocks_by_row: Vec<Vec<u32>> = vec![Vec::new(); rows as usize];
    for (index, draft) in (0..).zip(drafts.iter()) {
        draft.points.iter().for_each(|point| blocks_by_row[point.row as usize].push(index));
    }
    // The blocks that have an unfinished item.
    let mut open: Vec<usize> = Vec::new();
    for indexes in &blocks_by_row {
        let blocks_in_row = || indexes.iter().map(|&index| index as usize);
        let fits = blocks_in_row().all(|index| {
            let builder = &builders[index];
            let draft = &drafts[index];
            // A measure may have several blocks in a period. Where a later one begins, all items end.
            let begins_later_block =
                builder.next == 0 && index > 0 && drafts[index - 1].block.series == draft.block.series;
            !begins_later_block && builder.absorbs(&draft.points[builder.next], draft.block.rounded)
        });
        if !fits {
            open.drain(..).for_each(|index| builders[index].close(&mut drafts[index].block));
        }
        for index in blocks_in_row() {
            let builder = &mut builders[index];
            let value = drafts[index].points[builder.next].units;
            if builder.item.count == 0 {
                open.push(index);
            }
            builder.item = builder.with(value);
            builder.sum += value;
            builder.next += 1;
        }
    }
    open.into_iter().for_each(|index| builders[index].close(&mut drafts[index].block));
}

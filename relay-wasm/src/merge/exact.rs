//! The algorithm Generating_Compound_Stream of Zhang, Li, Wang, Li and Guo, "Processing Distributed
//! Compound-Data Streams", section 3.1: an item takes in row after row, until one would put any
//! measure's deviation from its mean beyond the tolerance.

use weir_cdm::decimal::Rounding;
use weir_cdm::frame::{Block, Item};

use super::{Draft, Point};

/// Tolerances are compared to this many decimals of a unit, or of the mean.
const DECIMALS: i32 = 9;
const SCALE: i128 = 10_i128.pow(DECIMALS as u32);

/// A block's item so far.
struct Branch {
    /// The next of its points.
    next: usize,
    item: Item,
    sum: i128,
    absolute: i128,
    relative: i128,
}

impl Branch {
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

    fn with(&self, value: i128) -> Item {
        match self.item {
            Item { count: 0, .. } => Item { count: 1, low: value, high: value },
            Item { count, low, high } => {
                Item { count: count + 1, low: low.min(value), high: high.max(value) }
            }
        }
    }

    /// Definition 2, multiplied through by the volume so that nothing is divided.
    fn absorbs(&self, point: &Point, rounded: bool) -> bool {
        let (item, sum) = (self.with(point.units), self.sum + point.units);
        if item.count == 1 || (item.low == item.high && !point.apart) {
            return true;
        }
        let volume = i128::from(item.count);
        // Rounding may have moved a reading and the mean by half a unit each.
        let hidden = if rounded { volume } else { 0 };
        let deviation = (item.high * volume - sum).max(sum - item.low * volume) + hidden;
        let allowed =
            self.absolute.saturating_mul(volume).max(self.relative.saturating_mul(sum.abs() - hidden));
        !point.apart && deviation.checked_mul(SCALE).is_some_and(|deviation| deviation <= allowed)
    }

    fn close(&mut self, block: &mut Block) {
        if self.item.count > 0 {
            block.items.push(self.item);
            block.item_sums.push(self.sum);
            (self.item.count, self.sum) = (0, 0);
        }
    }
}

pub(super) fn cut(drafts: &mut [Draft], rows: u32) {
    let mut branches: Vec<_> = drafts.iter().map(|draft| Branch::new(&draft.block)).collect();
    // Each row's blocks, so that a device with many sparse series costs no more than its readings.
    let mut members: Vec<Vec<u32>> = vec![Vec::new(); rows as usize];
    for (index, draft) in (0..).zip(drafts.iter()) {
        draft.points.iter().for_each(|point| members[point.row as usize].push(index));
    }
    let mut open: Vec<usize> = Vec::new();
    for members in &members {
        let members = || members.iter().map(|&index| index as usize);
        let fits = members().all(|index| {
            let (branch, draft) = (&branches[index], &drafts[index]);
            let begins_later_block =
                branch.next == 0 && index > 0 && drafts[index - 1].block.series == draft.block.series;
            !begins_later_block && branch.absorbs(&draft.points[branch.next], draft.block.rounded)
        });
        if !fits {
            open.drain(..).for_each(|index| branches[index].close(&mut drafts[index].block));
        }
        for index in members() {
            let branch = &mut branches[index];
            let value = drafts[index].points[branch.next].units;
            if branch.item.count == 0 {
                open.push(index);
            }
            (branch.item, branch.sum, branch.next) =
                (branch.with(value), branch.sum + value, branch.next + 1);
        }
    }
    open.into_iter().for_each(|index| branches[index].close(&mut drafts[index].block));
}

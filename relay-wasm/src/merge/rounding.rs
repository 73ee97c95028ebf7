//! Chooses a block's unit where the policy lets readings be rounded by a share of their tolerance.
//!
//! A block is one series' readings in one period, as integers in a unit that is a power of ten. A coarser unit takes
//! digits off its minimum, maximum and sum. But it narrows the bands that readings are merged in, and it hides a
//! lattice, the common step between a sensor's values. So a block is rounded only if that is expected to save bits.
//! And no reading is rounded onto a threshold, since a query could then not tell on which side of it the reading is.
//!
//! The choice does not depend on the policy's `detail`, nor on a `coarseness` above 1, so a slice that is merged
//! again has the same totals.

use weir_cdm::decimal::Rounding;
use weir_cdm::frame::{Total, WidthLimit};
use weir_cdm::policy::Tolerance;

use super::DraftBlock;
use super::bands::{count_moves, log2};

/// The bits that rounding has to save. A frame pays for each block that differs in form from those before it.
const MIN_SAVED_BITS: f32 = 2.0;
/// What halving the width of the bands costs for each move of the readings, if every reading is a move.
const BUSY_MOVE_BITS: f32 = 1.0;
/// The same if moves are rare, when narrower bands add more items rather than more bits to each.
const RARE_MOVE_BITS: f32 = 3.0;

/// Returns the exponent, up to `coarsest`, under which the block is expected to take the fewest bits.
/// Returns `None` if that is the one that it has.
pub(super) fn cheaper_exponent(draft: &DraftBlock, tolerance: &Tolerance, coarsest: i32) -> Option<i32> {
    let block = &draft.block;
    let Total { count, min, max, .. } = block.total;
    if coarsest <= block.exponent || (min == 0 && max == 0) {
        return None;
    }
    // The maximum and the sum of equal readings are implied, and so is the sum of two.
    let figures = if min == max { 1.0 } else { count.min(3) as f32 };
    let moves = count_moves(draft, tolerance) as f32;
    let move_bits = RARE_MOVE_BITS + (BUSY_MOVE_BITS - RARE_MOVE_BITS) * moves / count as f32;
    let width = WidthLimit::new(tolerance, block.exponent, block.rounded).width(min, max);
    // The range of values that one band covers, in the block's present units.
    let reach = (width / block.lattice + 1) * block.lattice;

    let clearance = distance_to_thresholds(draft);
    let mut best = None;
    let mut best_saved_bits = MIN_SAVED_BITS;
    for exponent in block.exponent + 1..=coarsest {
        let unit = 10_i128.checked_pow((exponent - block.exponent) as u32)?;
        if unit.unsigned_abs() >= clearance {
            break;
        }
        let rounded_width = WidthLimit::new(tolerance, exponent, true).width(min / unit, max / unit);
        let rounded_reach = (rounded_width + 1) as f32 * unit as f32;
        let total_bits = figures * (log2(unit as f32) - log2(block.lattice as f32));
        let item_bits = moves * move_bits * (log2(reach as f32) - log2(rounded_reach));
        if total_bits - item_bits > best_saved_bits {
            best_saved_bits = total_bits - item_bits;
            best = Some(exponent);
        }
    }
    best
}

/// Returns the least distance of any reading from any threshold, in the block's units.
fn distance_to_thresholds(draft: &DraftBlock) -> u128 {
    let DraftBlock { block, points } = draft;
    let thresholds =
        block.thresholds.iter().filter_map(|threshold| threshold.to_units(block.exponent, Rounding::Nearest));
    let distances =
        thresholds.flat_map(|threshold| points.iter().map(move |point| point.units.abs_diff(threshold)));
    distances.min().unwrap_or(u128::MAX)
}

//! A series as the marks that a chart draws, at most a few for each of its columns.

use std::ops::Range;

use weir_cdm::policy::Detail;
use weir_cdm::time::Time;
use weir_query::source::Block;

use crate::milliseconds;
use crate::store::Store;

/// Five numbers for each mark: its first and last time, its least and greatest value, and the value
/// that stands for it. Items within one column share a mark.
pub fn marks(store: &Store, series: u32, window: Range<Time>, columns: u32) -> Vec<f64> {
    let column = (milliseconds(window.end) - milliseconds(window.start)) / f64::from(columns.max(1));
    let mut marks = Vec::<[f64; 5]>::new();
    for (group, block) in store.blocks(series, window.clone()) {
        let time = |reading| {
            let place = group.clock.partition_point(|stamp| stamp.row < block.rows.row(reading));
            group.clock[place].time
        };
        let (unit, mut readings) = (unit(block), 0);
        for (index, item) in block.items.iter().enumerate() {
            let (first, last) = (time(readings), time(readings + item.count - 1));
            readings += item.count;
            if last < window.start || first >= window.end {
                continue;
            }
            let (first, last) = (milliseconds(first), milliseconds(last));
            let (low, high) = (item.low as f64 * unit, item.high as f64 * unit);
            match marks.last_mut() {
                Some(mark) if mark[0] <= first && last - mark[0] < column => {
                    let (low, high) = (mark[2].min(low), mark[3].max(high));
                    *mark = [mark[0], mark[1].max(last), low, high, low.midpoint(high)];
                }
                _ => marks.push([first, last, low, high, low + above_low(block, index) * unit]),
            }
        }
    }
    marks.into_flattened()
}

/// What one of a block's units is worth.
pub fn unit(block: &Block) -> f64 {
    10_f64.powi(block.summary.exponent)
}

/// How many units above its low end an item's readings are taken to be.
pub fn above_low(block: &Block, index: usize) -> f64 {
    let item = block.items[index];
    match block.detail {
        Detail::Exact => {
            (block.item_sums[index] - item.low * i128::from(item.count)) as f64 / f64::from(item.count)
        }
        _ => (item.high - item.low) as f64 / 2.0,
    }
}

//! Reduces a series to the marks that a chart draws, at most a few for each column of pixels.

use std::ops::Range;

use weir_analysis::accuracy::BlockItems;
use weir_analysis::memory_store::{MemoryStore, unit_size};
use weir_cdm::time::Time;

use crate::to_milliseconds;

/// A box that holds one item of merged readings, or several items that fall within one column.
struct Mark {
    first_ms: f64,
    last_ms: f64,
    low: f64,
    high: f64,
    /// The value that stands for the readings in the box.
    estimate: f64,
}

/// Returns the marks of a series in a window, each as the five numbers of a [`Mark`] in their order.
pub fn marks(store: &MemoryStore, series: u32, window: Range<Time>, columns: u32) -> Vec<f64> {
    let column_ms = (to_milliseconds(window.end) - to_milliseconds(window.start)) / f64::from(columns.max(1));
    let mut marks = Vec::<Mark>::new();
    for (group, block) in store.blocks(series, window.clone()) {
        let time_of = |reading| {
            let stamp = group.clock.partition_point(|stamp| stamp.row < block.rows.row(reading));
            group.clock[stamp].time
        };
        let unit = unit_size(block);
        let mut readings_before = 0;
        for (index, item) in block.items.iter().enumerate() {
            let first = time_of(readings_before);
            let last = time_of(readings_before + item.count - 1);
            readings_before += item.count;
            if last < window.start || first >= window.end {
                continue;
            }
            let low = item.low as f64 * unit;
            let mark = Mark {
                first_ms: to_milliseconds(first),
                last_ms: to_milliseconds(last),
                low,
                high: item.high as f64 * unit,
                estimate: low + BlockItems::from(block).estimate_above_low(index) * unit,
            };
            match marks.last_mut() {
                Some(previous)
                    if previous.first_ms <= mark.first_ms && mark.last_ms - previous.first_ms < column_ms =>
                {
                    previous.absorb(&mark);
                }
                _ => marks.push(mark),
            }
        }
    }
    marks.iter().flat_map(|mark| [mark.first_ms, mark.last_ms, mark.low, mark.high, mark.estimate]).collect()
}

impl Mark {
    /// Widens the box to hold a later mark too.
    fn absorb(&mut self, later: &Mark) {
        self.last_ms = self.last_ms.max(later.last_ms);
        self.low = self.low.min(later.low);
        self.high = self.high.max(later.high);
        self.estimate = self.low.midpoint(self.high);
    }
}

//! Sums up any range of a partition's rows in logarithmic time, so that a frame costs about the same at any length.

use std::ops::Range;

/// How many summaries of one level make one of the next.
const FAN_OUT: usize = 8;

/// Summaries of successive rows. The default `T` is that of no rows.
pub struct RangeTree<T, F> {
    of_row: F,
    /// Adds its second summary to its first. The order of the rows must not matter.
    add: fn(&mut T, &T),
    /// The first level has a summary for each [`FAN_OUT`] rows, the next for each `FAN_OUT` of those, and so on.
    levels: Vec<Vec<T>>,
}

impl<T: Default, F: Fn(usize) -> T> RangeTree<T, F> {
    pub fn new(rows: usize, of_row: F, add: fn(&mut T, &T)) -> Self {
        let mut tree = Self { of_row, add, levels: Vec::new() };
        let mut count = rows / FAN_OUT;
        while count > 0 {
            let level = (0..count).map(|index| {
                let mut summary = T::default();
                tree.add_to(&mut summary, tree.levels.len(), index * FAN_OUT..(index + 1) * FAN_OUT);
                summary
            });
            let level = level.collect();
            tree.levels.push(level);
            count /= FAN_OUT;
        }
        tree
    }

    /// Adds the summaries at these indices. `height` is 0 for single rows, 1 for the first level and so on.
    fn add_to(&self, summary: &mut T, height: usize, indices: Range<usize>) {
        for index in indices {
            match height.checked_sub(1) {
                Some(level) => (self.add)(summary, &self.levels[level][index]),
                None => (self.add)(summary, &(self.of_row)(index)),
            }
        }
    }

    pub fn of(&self, mut rows: Range<usize>) -> T {
        let mut summary = T::default();
        for height in 0.. {
            let whole = rows.start.div_ceil(FAN_OUT)..rows.end / FAN_OUT;
            if whole.is_empty() {
                self.add_to(&mut summary, height, rows);
                break;
            }
            self.add_to(&mut summary, height, rows.start..whole.start * FAN_OUT);
            self.add_to(&mut summary, height, whole.end * FAN_OUT..rows.end);
            rows = whole;
        }
        summary
    }
}

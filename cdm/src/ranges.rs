//! Sets of journal positions, kept as ranges. They record which parts of a run central has stored.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A set of positions, as half-open ranges that rise and neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>")]
pub struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    /// Adds a range, merging it with those that it overlaps or touches.
    pub fn insert(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        let from = self.0.partition_point(|&(_, end)| end < range.start);
        let to = self.0.partition_point(|&(start, _)| start <= range.end);
        let merged = self.0[from..to]
            .iter()
            .fold((range.start, range.end), |(start, end), other| (start.min(other.0), end.max(other.1)));
        self.0.splice(from..to, [merged]);
    }

    /// Returns the parts of `range` that are not in the set.
    pub fn gaps(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let starts = std::iter::once(0).chain(self.0.iter().map(|held| held.1));
        let ends = self.0.iter().map(|held| held.0).chain([u64::MAX]);
        starts
            .zip(ends)
            .map(|(start, end)| start.max(range.start)..end.min(range.end))
            .filter(|gap| !gap.is_empty())
            .collect()
    }

    /// Returns whether every position of `range` is in the set.
    pub fn covers(&self, range: Range<u64>) -> bool {
        self.gaps(range).is_empty()
    }

    /// Returns the position after the last one in the set, or 0 if the set is empty.
    pub fn end(&self) -> u64 {
        self.0.last().map_or(0, |last| last.1)
    }

    /// Returns the ranges in rising order.
    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|&(start, end)| start..end)
    }
}

impl From<Vec<(u64, u64)>> for Ranges {
    fn from(mut pairs: Vec<(u64, u64)>) -> Self {
        pairs.sort_unstable();
        let mut ranges = Self::default();
        for (start, end) in pairs {
            ranges.insert(start..end);
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_agree_with_a_set_of_positions() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let mut ranges = Ranges::default();
            let mut held = [false; 50];
            for _ in 0..8 {
                let start = random.usize(..40);
                let end = start + random.usize(..8);
                ranges.insert(start as u64..end as u64);
                held[start..end].fill(true);
                let missing: Vec<u64> = (5..45).filter(|&position| !held[position as usize]).collect();
                assert_eq!(ranges.gaps(5..45).into_iter().flatten().collect::<Vec<_>>(), missing);
                assert!(ranges.0.windows(2).all(|pair| pair[0].1 < pair[1].0));
            }
        }
    }
}

//! Curves of how far a query's answers are from the ideal, as its window grows or its sieve gets coarser.
//!
//! A *sieve* of `k` keeps one row in every `k`, and the ideal is the answer over all rows. A query has one
//! curve for each numeric column in each group of its `GROUP BY`. A curve's points are the window sizes or
//! sieves 1, 2, 3 and so on. Each point holds the average absolute distance from the ideal answer.

use serde::Serialize;
use weir_query::sizing::{Curve, max_distances};

use crate::{AnalysisError, Result};

/// All of a query's curves. In JSON an infinite distance is null.
#[derive(Serialize)]
pub struct DistanceCurves {
    /// The limit that the user set.
    pub max_distance: f64,
    /// At each point, the greatest distance of any curve.
    pub distances: Vec<f64>,
    /// The curve that needs the most readings comes first.
    pub curves: Vec<ColumnCurve>,
}

/// The curve of one column in one group.
#[derive(Serialize)]
pub struct ColumnCurve {
    group: Vec<String>,
    column: String,
    /// The window size or the sieve that would be chosen if this were the only curve.
    pub best: usize,
    pub distances: Vec<f64>,
}

impl ColumnCurve {
    /// Returns the group's keys and the column's name, separated by spaces.
    pub fn name(&self) -> String {
        self.group.iter().chain([&self.column]).map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}

impl DistanceCurves {
    /// `choose` returns the best point of one curve. The caller sorts the curves afterwards.
    pub(super) fn new(
        curves: Vec<Curve>,
        max_distance: f64,
        choose: impl Fn(&[f64]) -> usize,
    ) -> Result<Self> {
        if curves.is_empty() {
            return Err(AnalysisError::NoNumbers);
        }
        let distances = max_distances(&curves);
        let curves = curves
            .into_iter()
            .map(|Curve { group, column, distances }| ColumnCurve {
                best: choose(&distances),
                group,
                column,
                distances,
            })
            .collect();
        Ok(Self { max_distance, distances, curves })
    }
}

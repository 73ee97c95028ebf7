//! Finds how little of a stream a query needs, for `weir tune` and for continuous queries. The methods are
//! the sizing-window effect and the kSiEved windows of "Query optimization in data stream processing",
//! sections 4.1 and 4.2.
//!
//! [`History`] compares the query's results over ever longer windows with those over the whole history.
//! [`RawReadings`] compares its results over ever coarser *sieves*, which keep every k-th row, with those
//! over all rows. Both return [`Curve`]s of the average *distance*, the absolute difference of two results.
//!
//! Distances are statistics, not answers: they are floating-point numbers, and have no intervals.

mod formula;
mod sieve;
mod sizing_query;
mod window;

pub use sieve::{RawReadings, SieveResults, Windows};
pub use window::History;

#[allow(deprecated, reason = "keeps the earlier paths")]
pub use crate::deprecated::{Readings, Sieved, worst};

/// The average distances for one column of one group of the query.
#[derive(Clone, Debug, PartialEq)]
pub struct Curve {
    /// The values of the query's keys.
    pub group: Vec<String>,
    /// The column's name in the select list.
    pub column: String,
    /// The distance for a window of 1, 2, 3... steps, or for k = 1, 2, 3... It is infinite where some result
    /// is NULL although the result that it stands for is not.
    pub distances: Vec<f64>,
}

/// A recommended window size in steps, or a recommended k. Both count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// The cheapest setting whose distance is small enough.
    pub best: usize,
    /// The cheapest setting for which every costlier one is also good enough. It may differ from `best`,
    /// because curves need not be monotonic.
    pub safe: usize,
}

/// Returns the greatest distance of any curve at each point. The curves must have the same length.
pub fn max_distances(curves: &[Curve]) -> Vec<f64> {
    let points = 0..curves.first().map_or(0, |curve| curve.distances.len());
    points.map(|point| curves.iter().map(|curve| curve.distances[point]).fold(0.0, f64::max)).collect()
}

/// Returns the smallest window whose distance is less than `epsilon`. The curve must end at 0.
pub fn smallest_window(distances: &[f64], epsilon: f64) -> Choice {
    let too_far = |distance: &&f64| **distance >= epsilon;
    Choice {
        best: distances.iter().take_while(too_far).count() + 1,
        safe: distances.iter().rposition(|distance| too_far(&distance)).map_or(1, |index| index + 2),
    }
}

/// Returns the largest k whose distance is at most `delta`. The curve must begin at 0.
pub fn largest_sieve(distances: &[f64], delta: f64) -> Choice {
    Choice {
        best: distances.iter().rposition(|distance| *distance <= delta).map_or(1, |index| index + 1),
        safe: distances.iter().take_while(|distance| **distance <= delta).count().max(1),
    }
}

/// Returns `|ideal - approximated|`, or infinity if the approximation is NULL.
fn distance(ideal: f64, approximated: Option<f64>) -> f64 {
    approximated.map_or(f64::INFINITY, |approximated| (ideal - approximated).abs())
}

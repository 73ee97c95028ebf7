//! How little of a stream a query needs: the sizing-window effect and the kSiEved windows of
//! "Query optimization in data stream processing", sections 4.1 and 4.2.
//!
//! A query is taken apart (`study`) into groups and into formulas over its aggregates (`formula`).
//! [`History`] holds ever longer windows against the whole history, and [`Readings`] holds ever
//! coarser sieves against the whole window. Both give a [`Curve`] of average distances.
//!
//! Distances are statistics, not answers: they are floating-point numbers, and have no intervals.

mod formula;
mod sieve;
mod study;
mod window;

pub use sieve::{Readings, Sieved, Windows};
pub use window::History;

/// One column of one group.
#[derive(Clone, Debug, PartialEq)]
pub struct Curve {
    /// The values of the query's keys.
    pub group: Vec<String>,
    pub column: String,
    /// For a window of 1, 2, 3... steps, or for k = 1, 2, 3... Infinite where some result is NULL
    /// although the result that it stands for is not.
    pub distances: Vec<f64>,
}

/// A size or a k, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// The cheapest that is near enough.
    pub best: usize,
    /// The cheapest that is near enough along with every dearer one. Curves need not be monotonic.
    pub safe: usize,
}

/// At each point, the greatest distance of any curve.
pub fn worst(curves: &[Curve]) -> Vec<f64> {
    let points = 0..curves.first().map_or(0, |curve| curve.distances.len());
    points.map(|point| curves.iter().map(|curve| curve.distances[point]).fold(0.0, f64::max)).collect()
}

/// The smallest window whose distance is less than `epsilon`, given a curve that ends at 0.
pub fn smallest_window(distances: &[f64], epsilon: f64) -> Choice {
    let too_far = |distance: &&f64| **distance >= epsilon;
    Choice {
        best: distances.iter().take_while(too_far).count() + 1,
        safe: distances.iter().rposition(|distance| too_far(&distance)).map_or(1, |index| index + 2),
    }
}

/// The largest k whose distance is at most `delta`, given a curve that begins at 0.
pub fn largest_sieve(distances: &[f64], delta: f64) -> Choice {
    Choice {
        best: distances.iter().rposition(|distance| *distance <= delta).map_or(1, |index| index + 1),
        safe: distances.iter().take_while(|distance| **distance <= delta).count().max(1),
    }
}

/// Equation 1.3.
fn distance(ideal: f64, approximated: Option<f64>) -> f64 {
    approximated.map_or(f64::INFINITY, |approximated| (ideal - approximated).abs())
}

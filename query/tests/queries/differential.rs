//! Checks that every interval holds the true answer, for random queries over random streams. SQLite works out
//! the truth from the raw readings.

use fastrand::Rng;

use crate::support::check::{Report, check};
use crate::support::streams;

const STREAMS: u64 = if cfg!(debug_assertions) { 6 } else { 30 };
const QUERIES_PER_STREAM: usize = 100;

#[test]
fn the_truth_is_inside_every_interval() {
    let mut report = Report::default();
    // Set `WEIR_SEED` to try other streams.
    let first = std::env::var("WEIR_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first..first + STREAMS {
        let mut random = Rng::with_seed(seed);
        check(&streams::generate(&mut random), QUERIES_PER_STREAM, &mut random, &mut report);
    }
    println!("{}", report.summary());
    assert!(report.faults.is_empty(), "{}", report.faults[..report.faults.len().min(20)].join("\n"));
    assert!(report.inexact > 1000 && report.widths_shrink());
}

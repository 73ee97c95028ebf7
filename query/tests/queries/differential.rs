//! Checks that every interval holds the true answer, for random queries over random streams. SQLite works out
//! the truth from the raw readings.

use fastrand::Rng;

use crate::support::check::{Report, check};
use crate::support::streams::{self, Pace};

const STREAMS: u64 = if cfg!(debug_assertions) { 6 } else { 30 };
const STREAMS_PER_PACE: u64 = if cfg!(debug_assertions) { 1 } else { 5 };
const QUERIES_PER_STREAM: usize = 100;

/// Set `WEIR_SEED` to try other streams.
pub fn first_seed() -> u64 {
    std::env::var("WEIR_SEED").map_or(0, |seed| seed.parse().unwrap())
}

#[test]
fn the_truth_is_inside_every_interval() {
    let mut report = Report::default();
    let first = first_seed();
    for seed in first..first + STREAMS {
        let mut random = Rng::with_seed(seed);
        check(&streams::generate(&mut random), QUERIES_PER_STREAM, &mut random, &mut report);
    }
    println!("{}", report.summary());
    assert!(report.faults.is_empty(), "{}", report.faults[..report.faults.len().min(20)].join("\n"));
    assert!(report.inexact > 1000 && report.widths_shrink());
}

#[test]
fn the_truth_is_inside_every_interval_however_rows_are_spaced() {
    let mut report = Report::default();
    for seed in first_seed()..first_seed() + STREAMS_PER_PACE {
        let mut random = Rng::with_seed(seed);
        for pace in Pace::ALL {
            let stream = streams::calm(pace, &mut random);
            assert_eq!(stream.is_regular(), pace == Pace::Regular);
            check(&stream, QUERIES_PER_STREAM, &mut random, &mut report);
        }
    }
    println!("{}", report.summary());
    assert!(report.faults.is_empty(), "{}", report.faults[..report.faults.len().min(20)].join("\n"));
    assert!(report.inexact > 100);
}

//! Known answers of the SQL that works on rows of intervals. Generated queries are compared with PostgreSQL by central's
//! tests.

mod costs;
mod gap_filling;
mod joins;
mod listings;
mod statements;
mod subqueries;
mod windows;

use crate::fixture::{gauge, stream};
use crate::support::memory::MemoryStore;
use crate::support::stream::{MeasureKind, TestMeasure};

/// Returns a store with the stream `s`, whose readings of `v` are exact, and the stream `t` with `w`.
fn exact() -> MemoryStore {
    let measures = vec![gauge("v", "0"), TestMeasure::new("mode", MeasureKind::State, None)];
    let rows = [
        "0 a 1 halt",
        "5 b 50 run",
        "10 a 2 run",
        "20 a 4 run",
        "30 a 4 halt",
        "40 a 16 run",
        "200 a 32 run",
    ];
    let mut store = stream("s", measures, &rows).store("detail = \"raw\"");
    let other = stream("t", vec![gauge("w", "0")], &["10 a 100", "25 a 200", "7 c 300"]);
    other.send(&other.policy("detail = \"raw\"", true), &mut store);
    store
}

/// Returns a store with the stream `s`, in which each device reports `v` every second, within a tolerance of 1.
fn regular(devices: &[&str], seconds: usize) -> MemoryStore {
    let row =
        |second: usize, device: &str| format!("{second} {device} {}.{}", second / 25 % 4 * 10, second % 10);
    let rows: Vec<_> =
        (0..seconds).flat_map(|second| devices.iter().map(move |device| row(second, device))).collect();
    stream("s", vec![gauge("v", "1")], &rows.iter().map(String::as_str).collect::<Vec<_>>()).store("")
}

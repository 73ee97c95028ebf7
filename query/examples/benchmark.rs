//! Times the engine over a store in memory.
//!
//! First come joins, for several mean numbers V of readings in an item. "Processing Distributed Compound-Data
//! Streams" predicts a cost of 1/V², which is printed beside the measured one. Then come a query that totals
//! answer, one with buckets narrower than a period, and some over long items with and without their jitter.

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::Instant;

use support::memory::MemoryStore;
use support::stream::{MeasureKind, Row, TestMeasure, TestStream};
use support::streams::START;
use weir_cdm::time::{HOUR, MINUTE, SECOND, Time};
use weir_query::{Answer, Cell, Options};

const BASICS: &str = "count(level), sum(level), avg(level), min(level), max(level)";

/// Returns a stream of one device whose level steps out of its tolerance every `volume` readings.
fn steps(name: &str, period: i64, readings: i64, spacing: i64, volume: i64) -> TestStream {
    let mut random = fastrand::Rng::with_seed(1);
    let row = |index: i64| {
        let time = START + index * spacing;
        let level = index / volume % 7 * 1000 + random.i64(0..20);
        Row {
            gateway: "site".into(),
            device: "one".into(),
            time,
            arrival: time,
            cells: vec![Some(format!("{level}e-2"))],
        }
    };
    let measures = vec![TestMeasure::new("level", MeasureKind::Gauge, Some("1"))];
    TestStream { name: name.into(), period, measures, rows: (0..readings).map(row).collect() }
}

/// Returns the shortest time of three runs, in milliseconds, and the answer.
#[allow(clippy::disallowed_methods, reason = "a benchmark reads the clock")]
fn timed(sql: &str, store: &MemoryStore) -> (f64, Answer) {
    let run = |_| {
        let start = Instant::now();
        let answer = weir_query::run(sql, store, &Options::new(Time::MAX)).unwrap();
        (start.elapsed().as_secs_f64() * 1e3, answer)
    };
    (0..3).map(run).min_by(|left, right| left.0.total_cmp(&right.0)).unwrap()
}

fn main() {
    const READINGS: i64 = 7200;
    let join = "SELECT count(*), avg(a.level - b.level) FROM one a JOIN other b ON a.device = b.device \
                AND b.time BETWEEN a.time - INTERVAL '5m' AND a.time + INTERVAL '5m'";
    println!("{:>6} {:>10} {:>10} {:>10}  pairs", "V", "join ms", "relative", "1/V²");
    let mut unmerged = None;
    for volume in [1, 2, 4, 8, 16, 30, 60] {
        let mut store = MemoryStore::default();
        for stream in ["one", "other"].map(|name| steps(name, HOUR, READINGS, SECOND, volume)) {
            stream.send(&stream.policy("", true), &mut store);
        }
        let blocks =
            store.devices.iter().flat_map(|device| &device.groups).flat_map(|timed| &timed.group.blocks);
        let volume = 2.0 * READINGS as f64 / blocks.map(|block| block.items.len()).sum::<usize>() as f64;
        let (time, answer) = timed(join, &store);
        let Cell::Number(pairs) = &answer.rows[0][0] else { panic!("a count is a number") };
        let relative = time / *unmerged.get_or_insert(time);
        let [low, high] = [&pairs.low, &pairs.high].map(|end| end.clone().unwrap());
        println!("{volume:>6.1} {time:>10.2} {relative:>10.5} {:>10.5}  {low} to {high}", volume.powi(-2));
    }

    let (time, _) = timed(
        &format!("SELECT {BASICS} FROM long"),
        &steps("long", MINUTE, 60_000, 20 * SECOND, 2).store(""),
    );
    println!("five aggregates over 20,000 totals: {time:.2} ms");
    let store = steps("fine", MINUTE, 450_000, 2270 * SECOND / 1000, 2).store("");
    let (time, answer) =
        timed(&format!("SELECT device, time_bucket('6s', time), {BASICS} FROM fine GROUP BY 1, 2"), &store);
    println!("five aggregates over 450,000 readings in {} buckets: {time:.0} ms", answer.rows.len());

    let with_jitter = steps("calm", 15 * MINUTE, 360_000, SECOND, 20).store("");
    let without = with_jitter.clone().without_jitter();
    println!("{:>14} {:>10}  over 360,000 readings in items of 20", "with jitter ms", "without");
    for sql in [
        "SELECT avg(level) FROM calm WHERE level > 15",
        "SELECT first(level), last(level) FROM calm",
        "SELECT time_weighted_avg(level) FROM calm",
        "SELECT time, level FROM calm",
        "SELECT count(*), avg(level) FROM calm GROUP BY time_bucket('45s', time)",
        "SELECT count(*) FROM calm a JOIN calm b ON abs(a.time - b.time) < INTERVAL '1m'",
    ] {
        println!("{:>14.2} {:>10.2}  {sql}", timed(sql, &with_jitter).0, timed(sql, &without).0);
    }
}

//! Checks that intervals are narrow enough to be of use, on readings that are regular or nearly so.

use fastrand::Rng;
use weir_cdm::frame::{Group, Jitter};
use weir_cdm::time::{HOUR, MILLISECOND, MINUTE, SECOND};
use weir_query::Cell;

use crate::fixture::{answer, gauge};
use crate::support::stream::{Row, TestStream};
use crate::support::streams::START;

const TOLERANCE: f64 = 8.0;
/// More than a width gains when its bounds are rounded for printing.
const OUTWARD_ROUNDING: f64 = 1e-9;

/// Returns three hours of a reading every 10 s, each up to `jitter_millis` late. `co2` swings slowly by 50 tolerances,
/// and `heat` follows it.
fn room(jitter_millis: i64) -> TestStream {
    let mut random = Rng::with_seed(1);
    let row = |index: i64| {
        let time = START + index * 10 * SECOND + random.i64(0..=jitter_millis) * MILLISECOND;
        let co2 = 600 + (200.0 * (index as f64 / 120.0).sin()) as i64 + random.i64(-3..=3);
        let cells = [co2, 2 * co2 + random.i64(-20..=20)].map(|value| Some(value.to_string())).into();
        Row { gateway: "north".into(), device: "d".into(), time, arrival: time, cells }
    };
    let measures = vec![gauge("co2", "8"), gauge("heat", "16")];
    TestStream { name: "room".into(), period: 15 * MINUTE, measures, rows: (0..1080).map(row).collect() }
}

/// Checks that each number of the answer holds the lossless one, and is at most as wide as its column's limit.
fn assert_narrow(stream: &TestStream, sql: &str, limits: &[f64]) {
    let (merged, exact) = (answer(&stream.store(""), sql), answer(&stream.lossless_store(), sql));
    assert_eq!(merged.rows.len(), exact.rows.len(), "{sql}");
    for (row, truths) in merged.rows.iter().zip(&exact.rows) {
        for ((cell, truth), limit) in row.iter().zip(truths).zip(limits) {
            let (Cell::Number(bounds), Cell::Number(truth)) = (cell, truth) else {
                panic!("{sql}: {cell:?}")
            };
            assert!(bounds.low <= truth.low && truth.high <= bounds.high, "{sql}: {cell:?} misses {truth:?}");
            assert!(
                cell.width().unwrap().to_f64() <= limit + OUTWARD_ROUNDING,
                "{sql}: {} is wider than {limit}",
                cell.width().unwrap()
            );
        }
    }
}

fn window_join(from: &str, to: &str) -> String {
    format!(
        "SELECT avg(b.co2) FROM room a JOIN room b ON a.device = b.device
         AND b.time BETWEEN a.time + INTERVAL '{from}' AND a.time + INTERVAL '{to}'"
    )
}

#[test]
fn a_window_join_is_within_a_few_tolerances() {
    for (from, to) in [("-60s", "60s"), ("0s", "60s"), ("-60s", "0s"), ("0s", "5s"), ("-65s", "65s")] {
        assert_narrow(&room(0), &window_join(from, to), &[2.0 * TOLERANCE]);
        for jitter_millis in [5, 1000] {
            // Pairs at the very edge of the window may or may not count.
            assert_narrow(&room(jitter_millis), &window_join(from, to), &[5.0 * TOLERANCE]);
        }
    }
}

/// Returns all that the stream's frames say of its readings. Their headers have only counts, and hints for the codec.
fn sent_groups(stream: &TestStream) -> Vec<(Group, Jitter)> {
    let mut groups = Vec::new();
    stream.cut_frames(&stream.policy("", true), |_, _, timed| {
        groups.extend(timed.frame.groups.into_iter().zip(timed.jitters))
    });
    groups
}

/// Moves the rows whose times are not sent, as far as their jitter stays the same. Each then follows the one before it
/// by a minute if `is_near` holds for its first measure, and otherwise by a millisecond more.
fn retimed(stream: &TestStream, is_near: impl Fn(f64) -> bool) -> TestStream {
    let mut rows = Vec::new();
    for (group, jitter) in sent_groups(stream) {
        let original = &stream.rows[rows.len()..][..group.rows as usize];
        let mut moved = original.to_vec();
        for row in (1..group.rows).filter(|row| group.clock.iter().all(|stamp| stamp.row != *row)) {
            let row = row as usize;
            let value = moved[row].cells[0].as_ref().unwrap().parse().unwrap();
            let time = moved[row - 1].time + MINUTE + if is_near(value) { 0 } else { MILLISECOND };
            (moved[row].time, moved[row].arrival) = (time, time);
        }
        let times: Vec<_> = moved.iter().map(|row| row.time).collect();
        rows.extend_from_slice(if Jitter::of(&times, &group.clock) == jitter { &moved } else { original });
    }
    TestStream { name: stream.name.clone(), period: stream.period, measures: stream.measures.clone(), rows }
}

#[test]
fn the_frames_cannot_decide_a_window_that_ends_at_the_spacing_of_jittered_readings() {
    // A reading a minute, of which every fifth is a second late. `co2` is low by night and high by day.
    let row = |index: i64| {
        let time = START + index * MINUTE + if index % 5 == 1 { SECOND } else { 0 };
        let co2 = if index < 720 { 450 } else { 1000 } + index / 12 % 2 * 20;
        let cells = vec![Some(co2.to_string())];
        Row { gateway: "north".into(), device: "d".into(), time, arrival: time, cells }
    };
    let rows = (0..1440).map(row).collect();
    let stream = TestStream { name: "room".into(), period: HOUR, measures: vec![gauge("co2", "8")], rows };
    let twins = [retimed(&stream, |co2| co2 < 700.0), retimed(&stream, |co2| co2 > 700.0)];
    let sql = window_join("0s", "60s");
    let [low, high] = twins.each_ref().map(|twin| {
        assert!(sent_groups(twin) == sent_groups(&stream));
        assert_narrow(twin, &sql, &[30.0 * TOLERANCE]);
        assert_narrow(twin, &window_join("0s", "90s"), &[2.0 * TOLERANCE]);
        let Cell::Number(truth) = &answer(&twin.lossless_store(), &sql).rows[0][0] else { panic!() };
        truth.value.to_f64()
    });
    assert!(high - low > 15.0 * TOLERANCE, "{low} {high}");
}

#[test]
fn buckets_shorter_than_the_period_are_within_the_tolerance() {
    let sql = "SELECT count(*), avg(co2), sum(co2) FROM room GROUP BY time_bucket('5m', time)";
    assert_narrow(&room(0), sql, &[0.0, 2.0 * TOLERANCE, 30.0 * 2.0 * TOLERANCE]);
    for jitter_millis in [5, 1000] {
        assert_narrow(
            &room(jitter_millis),
            sql,
            &[2.0, 2.5 * TOLERANCE, 30.0 * 2.0 * TOLERANCE + 2.0 * 810.0],
        );
    }
}

#[test]
fn totals_narrow_the_aggregates_over_time() {
    let sql = "SELECT time_weighted_avg(co2), integral(co2, '3h') FROM room WHERE time < '2024-05-01 03:00'";
    for jitter_millis in [0, 5] {
        assert_narrow(&room(jitter_millis), sql, &[TOLERANCE / 10.0; 2]);
    }
    assert_narrow(&room(1000), sql, &[2.0 * TOLERANCE; 2]);
}

#[test]
fn totals_narrow_the_aggregates_over_time_although_readings_are_missing() {
    let sql = "SELECT time_weighted_avg(co2), integral(co2, '3h') FROM room WHERE time < '2024-05-01 03:00'";
    let mut stream = room(0);
    stream.rows.iter_mut().skip(7).step_by(25).for_each(|row| row.cells[0] = None);
    assert_narrow(&stream, sql, &[TOLERANCE / 5.0; 2]);
}

#[test]
fn signals_that_swing_by_many_tolerances_have_a_narrow_correlation() {
    let sql = "SELECT corr(heat, co2), regr_r2(heat, co2), regr_slope(heat, co2) FROM room";
    assert_narrow(&room(0), sql, &[0.02, 0.04, 0.6]);
    assert_narrow(&room(0), &format!("{sql} WHERE co2 > 450"), &[0.03, 0.06, 1.0]);
    let trend = "SELECT regr_slope(co2, (time - TIMESTAMP '2024-05-01') / INTERVAL '1 minute') FROM room
                 WHERE time < '2024-05-01 00:20'";
    assert_narrow(&room(5), trend, &[3.0]);
}

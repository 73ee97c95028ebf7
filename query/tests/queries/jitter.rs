//! Tests what queries gain from a group's jitter, the bound on how far its rows are from even spacing.

use std::sync::atomic::{AtomicUsize, Ordering};

use weir_cdm::decimal::Decimal;
use weir_cdm::time::{MILLISECOND, MINUTE, SECOND, Time};
use weir_query::{Options, run};

use crate::fixture::{NOW, gauge, lines, rows};
use crate::support::memory::MemoryStore;
use crate::support::stream::{MeasureKind, Row, TestMeasure, TestStream};
use crate::support::streams::START;

const BUCKETS: &str = "SELECT count(*), count(v), sum(v) FROM s GROUP BY time_bucket('5m', time)";
const WINDOW: &str = "time >= '2024-05-01T00:02:05Z' AND time < '2024-05-01T00:07:05Z'";

/// Returns a stream with periods of 15 minutes, in which a device reads `value` at each of these times.
fn steady(device: &str, value: &str, times: impl Iterator<Item = Time>) -> TestStream {
    let row = |time| Row {
        gateway: "north".into(),
        device: device.into(),
        time: START + time,
        arrival: START + time,
        cells: vec![Some(value.into())],
    };
    TestStream {
        name: "s".into(),
        period: 15 * MINUTE,
        measures: vec![gauge("v", "1")],
        rows: times.map(row).collect(),
    }
}

/// Returns one period of readings that are ten seconds apart.
fn regular() -> TestStream {
    steady("a", "2", (0..90).map(|row| row * 10 * SECOND))
}

/// Returns the same readings, but each at an odd row is 50 ms late.
fn jittered() -> TestStream {
    steady("a", "2", (0..89).map(|row| row * 10 * SECOND + row % 2 * 50 * MILLISECOND))
}

#[test]
fn regular_rows_are_counted_exactly_in_any_bucket() {
    let store = regular().store("");
    assert_eq!(rows(&store, BUCKETS), ["30 30 60"; 3]);
    let counts = "SELECT count(*) FROM s GROUP BY time_bucket('5m', time)";
    assert!(rows(&store.clone().without_jitter(), counts)[0].ends_with("<89"));
    // The buckets between two rows are certainly empty.
    assert_eq!(rows(&store, "SELECT count(*) FROM s GROUP BY time_bucket('1ms', time)"), ["1"; 90]);
}

#[test]
fn only_rows_near_an_edge_are_in_doubt() {
    let store = jittered().store("");
    assert_eq!(
        rows(&store, BUCKETS),
        ["30<30<31 30<30<31 60<60<62", "29<30<31 29<30<31 58<60<62", "28<29<29 28<29<29 56<58<58"]
    );
    assert_eq!(rows(&store, &format!("SELECT count(*) FROM s WHERE {WINDOW}")), ["30"]);
}

#[test]
fn any_condition_or_bucket_on_time_has_its_edges_found() {
    let store = regular().store("");
    assert_eq!(rows(&store, &format!("SELECT count(*) FROM s WHERE NOT ({WINDOW}) OR v > 7")), ["60"]);
    assert_eq!(rows(&store, &format!("SELECT count(*) FROM s GROUP BY {WINDOW}")), ["60", "30"]);
    let shifted = "SELECT count(*) FROM s GROUP BY time_bucket('10m', time + INTERVAL '2m')";
    assert_eq!(rows(&store, shifted), ["48", "42"]);
}

#[test]
fn the_ends_of_a_window_have_their_rows() {
    let mut store = regular().store("");
    let listed = rows(&store, &format!("SELECT time, last_time, readings, v FROM s WHERE {WINDOW}"));
    assert_eq!(listed, ["02:10Z 07:00Z 30 2"]);
    let other = steady("b", "9", (0..90).map(|row| (row * 10 + 1) * SECOND));
    other.send(&other.policy("", true), &mut store);
    let sql = format!("SELECT min(time), max(time), first(v), last(v) FROM s WHERE {WINDOW}");
    assert_eq!(rows(&store, &sql), ["02:10Z 07:01Z 2 9"]);
}

#[test]
fn a_hold_shorter_than_an_item_is_followed_from_row_to_row() {
    let held = |stream: TestStream, hold: &str| {
        rows(&stream.store(""), &format!("SELECT time_in_state(v, 2, '{hold}') FROM s WHERE {WINDOW}"))
    };
    assert_eq!(held(regular(), "10s"), ["300"]);
    assert_eq!(held(regular(), "4s"), ["120"]);
    assert_eq!(held(jittered(), "11s"), ["300"]);
    // The jitter is rounded up to 64 ms, by which each of 30 readings may be early or late.
    assert_eq!(held(jittered(), "4s"), ["116.16<120<123.84"]);
}

#[test]
fn a_late_reading_with_a_short_hold_cuts_a_longer_one_short() {
    let mut store = steady("a", "2", (0..10).map(|row| row * MINUTE)).store("");
    let late = TestStream { period: 10 * SECOND, ..steady("a", "2", [70 * SECOND].into_iter()) };
    late.send(&late.policy("", true), &mut store);
    // Nothing is in force from 80 s to 120 s.
    let answer =
        rows(&store, "SELECT time_in_state(v, 2) FROM s WHERE time < '2024-05-01T00:02:00Z'").remove(0);
    let ends: Vec<f64> = answer.split('<').map(|number| number.parse().unwrap()).collect();
    assert!((ends[0]..=ends[ends.len() - 1]).contains(&80.0), "{answer}");
}

#[test]
fn pairs_in_a_window_are_counted_exactly() {
    let sql = "SELECT count(*) FROM s a JOIN s b ON abs(a.time - b.time) < INTERVAL '25s'";
    assert_eq!(rows(&regular().store(""), sql), [(90 + 2 * 89 + 2 * 88).to_string()]);
    assert_eq!(rows(&jittered().store(""), sql), [(89 + 2 * 88 + 2 * 87).to_string()]);
}

#[test]
fn a_counter_grows_in_the_bucket_of_its_readings() {
    let mut stream = regular();
    stream.measures = vec![TestMeasure::new("v", MeasureKind::Counter, Some("5"))];
    let sql = "SELECT increase(v) FROM s GROUP BY time_bucket('5s', time)";
    for (index, row) in stream.rows.iter_mut().enumerate() {
        row.cells = vec![Some(if index < 45 { "100" } else { "200" }.into())];
    }
    let mut expected = ["0"; 90];
    expected[45] = "100";
    assert_eq!(rows(&stream.store(""), sql), expected);
}

#[test]
fn a_drill_down_fetches_nothing_for_times_that_are_known() {
    let ask = |stream: TestStream| {
        let sql = "SELECT count(*) FROM s WHERE time < '2024-05-01T00:05:00Z'";
        let options = Options { within: Some(Decimal::ZERO), ..Options::new(NOW) };
        let answer = run(sql, &stream.store(""), &options).unwrap();
        (lines(&answer).remove(0), answer.too_wide.len())
    };
    assert_eq!(ask(regular()), ("30".into(), 0));
    assert_eq!(ask(jittered()), ("30<30<31".into(), 1));
}

#[test]
fn rounded_readings_are_fetched_once_and_never_called_exact() {
    let mut stream = regular();
    for (index, row) in stream.rows.iter_mut().enumerate() {
        row.cells = vec![Some(format!("2.{}", 1001 + index * index))];
    }
    let rounded = stream.store("resolution = '10%'");
    let raw = stream.store("resolution = '10%'\ndetail = 'raw'");
    let ask = |store: &MemoryStore, filter: &str| {
        let options = Options { within: Some(Decimal::ZERO), ..Options::new(NOW) };
        run(&format!("SELECT sum(v) FROM s WHERE {filter}"), store, &options).unwrap()
    };
    let before = ask(&rounded, WINDOW);
    assert_eq!(before.too_wide.len(), 1);
    let after = ask(&rounded.drilled_down(&before.too_wide, &raw), WINDOW);
    // Each of the 30 readings is known to a unit of 0.1.
    assert_eq!((after.widest(), after.too_wide.len()), (Some(Decimal::new(3, 0)), 0));

    // Raw readings would not narrow a whole period's total.
    let whole = ask(&rounded, "time >= '2024-05-01T00:00:00Z'");
    assert_eq!((whole.widest(), whole.too_wide.len()), (Some(Decimal::new(9, 0)), 0));
}

#[test]
fn the_work_does_not_grow_with_the_rows_of_an_item() {
    // The engine polls for cancellation after every so many steps of work.
    let polls = |store: &MemoryStore, sql: &str| {
        let polls = AtomicUsize::new(0);
        let cancelled = || polls.fetch_add(1, Ordering::Relaxed) == usize::MAX;
        run(sql, store, &Options { cancelled: &cancelled, ..Options::new(NOW) }).unwrap();
        polls.into_inner()
    };
    let store = steady("a", "2", (0..9_000).map(|row| row * 100 * MILLISECOND)).store("");
    for sql in [
        BUCKETS,
        "SELECT first(v), median(v), time_weighted_avg(v), time_in_state(v, 2, '1s') FROM s",
        "SELECT count(*) FROM s a JOIN s b ON abs(a.time - b.time) < INTERVAL '25s'",
        &format!("SELECT count(*) FROM s WHERE NOT ({WINDOW})"),
    ] {
        assert_eq!(polls(&store, sql), 1, "{sql}");
    }
}

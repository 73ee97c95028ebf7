//! Aggregates over small streams, with estimates and bounds that the comments derive. The estimates follow
//! section 3.4 of "Processing Distributed Compound-Data Streams".

use weir_cdm::time::{HOUR, Time};

use crate::fixture::{gauge, plant, refusal, rows, stream};
use crate::support::stream::{MeasureKind, TestMeasure};

const BASICS: &str = "count(v), sum(v), avg(v), min(v), max(v)";

/// Three items of five readings, with means 10, 20 and 30, over the seconds 0-8, 10-18 and 20-28.
/// The window from 4 to 24 covers the second, and half of each of the others. So by section 3.4,
/// COUNT = 2.5 + 5 + 2.5, SUM = 25 + 100 + 75, and MIN and MAX are the cut items' means.
///
/// Each cut item has one reading surely inside and three that may be. The least sum is 9 + 100 + 29.
/// The greatest leaves out one least reading of each: (50 - 9) + 100 + (150 - 29).
#[test]
fn section_3_4_of_the_paper() {
    let readings = [10, 20, 30].iter().flat_map(|mean| [-1, 1, 0, 0, 0].map(|deviation| mean + deviation));
    let lines: Vec<_> =
        readings.enumerate().map(|(index, value)| format!("{} d {value}", 2 * index)).collect();
    let lines: Vec<_> = lines.iter().map(String::as_str).collect();
    let spaced = stream("s", vec![gauge("v", "1")], &lines).store("detail = \"exact\"");
    let store = spaced.clone().without_jitter();
    let window = "time >= '2024-05-01T00:00:04Z' AND time < '2024-05-01T00:00:24Z'";
    assert_eq!(
        rows(&store, &format!("SELECT count(*), count(v), sum(v), min(v), max(v) FROM s WHERE {window}")),
        ["7<10<13 7<10<13 138<200<262 9<10<11 29<30<31"]
    );
    // The paper's items have no jitter. With one, the cut items have three and two readings inside.
    assert_eq!(rows(&spaced, &format!("SELECT count(v), sum(v) FROM s WHERE {window}")), ["10 186<190<194"]);
    // The mean is least with three more readings of 9 and none more of the third item: 165 / 10.
    assert_eq!(rows(&store, &format!("SELECT avg(v) FROM s WHERE {window}")), ["16.5<20<23.5"]);
    assert_eq!(
        rows(&store, "SELECT time, last_time, readings, v FROM s"),
        ["00:00Z 00:08Z 5 9<10<11", "00:10Z 00:18Z 5 19<20<21", "00:20Z 00:28Z 5 29<30<31"]
    );
}

#[test]
fn whole_periods_are_exact_and_read_no_items() {
    let store = plant();
    let sql = "SELECT device, count(*), count(flow), sum(flow), avg(flow), min(flow), max(flow) FROM pump GROUP BY 1";
    assert_eq!(rows(&store, sql), ["p1 8 7 142.5 20.357142857142857 10 40", "p2 1 1 50 50 50 50"]);
    assert_eq!(store.groups_read.get(), 0);
    rows(&store, "SELECT sum(flow) FROM pump WHERE device = 'p1' AND time > '2024-05-01T00:00:15Z'");
    assert_eq!(store.groups_read.get(), 1);
}

#[test]
fn the_total_narrows_a_cut_period() {
    let store = stream("s", vec![gauge("v", "5")], &["0 d 0", "1 d 1", "2 d 2", "3 d 1", "50 d 0"])
        .store("max_gap = \"1m\"");
    // From one to four readings of 0 to 2 could add up to 8, but the whole period has only 4.
    let sum = rows(&store.without_jitter(), "SELECT sum(v) FROM s WHERE time < '2024-05-01T00:00:40Z'");
    assert!(sum[0].starts_with("0<") && sum[0].ends_with("<4"), "{sum:?}");
}

#[test]
fn no_digit_is_lost() {
    let lossless =
        |lines| stream("s", vec![TestMeasure::new("v", MeasureKind::Gauge, None)], lines).store("");
    let store =
        lossless(&["0 d 18446744073709551615", "1 d 18446744073709551614", "2 d 18446744073709551614"]);
    assert_eq!(
        rows(&store, &format!("SELECT {BASICS} FROM s")),
        ["3 55340232221128654843 18446744073709551614.333 18446744073709551614 18446744073709551615"]
    );
    let store = lossless(&["0 d 1e300", "1 d 1e-300", "61 d -1e300"]);
    assert_eq!(rows(&store, "SELECT sum(v), min(v), max(v) FROM s"), ["1e-300 -1e300 1e300"]);
}

#[test]
fn over_no_readings_count_is_zero_and_the_rest_null() {
    let store = plant();
    assert_eq!(
        rows(
            &store,
            "SELECT count(*), count(flow), avg(flow), last(mode) FROM pump WHERE time < '2020-01-01'"
        ),
        ["0 0 NULL NULL"]
    );
    assert!(
        rows(&store, "SELECT device, count(*) FROM pump WHERE device = 'none' GROUP BY device").is_empty()
    );
}

#[test]
fn a_threshold_makes_a_predicate_certain() {
    assert_eq!(rows(&plant(), "SELECT count(*) FROM pump WHERE voltage > 230"), ["4"]);
    // Rounded to the resolution, the first two readings both equal the threshold.
    let lines = ["0 d 229.99999999", "1 d 229", "2 d 230.00000001", "3 d 231"];
    let measure = TestMeasure { threshold: Some("230".into()), ..gauge("v", "5") };
    assert_eq!(
        rows(&stream("s", vec![measure], &lines).store(""), "SELECT count(*) FROM s WHERE v > 230"),
        ["2"]
    );
}

#[test]
fn a_gap_is_not_a_zero() {
    let store = plant();
    let in_state = |rest: &str| rows(&store, &format!("SELECT time_in_state(mode, 'fault'{rest}"));
    // From 60 s to the reading at 70 s, which then stands for one period or for the given hold.
    assert_eq!(in_state(") FROM pump WHERE device = 'p1'"), ["70"]);
    assert_eq!(in_state(", '1h') FROM pump WHERE device = 'p1'"), ["540"]);
    assert_eq!(
        in_state(") FROM pump WHERE time BETWEEN '2024-05-01T00:05Z' AND '2024-05-01T00:06Z'"),
        ["NULL"]
    );
    let store = stream("s", vec![gauge("v", "0.1")], &["0 d 10", "30 d 40", "3600 d 10"]).store("");
    assert_eq!(rows(&store, "SELECT time_weighted_avg(v) FROM s"), ["22"]);
}

#[test]
fn a_counter_grows_through_a_reset() {
    let store = plant();
    assert_eq!(rows(&store, "SELECT increase(energy) FROM pump WHERE device = 'p1'"), ["29"]);
    assert!(refusal(&store, "SELECT increase(flow) FROM pump").contains("[counters]"));
}

#[test]
fn retention_keeps_whole_buckets_exact() {
    let queries = [
        "SELECT date_trunc('hour', time), device, count(*), sum(flow), min(flow), increase(energy) FROM pump GROUP BY 1, 2",
        "SELECT mode, count(*) FROM pump GROUP BY mode",
        "SELECT count(*) FROM pump WHERE mode <> 'running'",
    ];
    let rolled_up = plant().aged(Time::MAX).rolled_up(HOUR, Time::MAX);
    assert!(rolled_up.devices.iter().all(|device| device.groups.len() == 1));
    for sql in queries {
        assert_eq!(rows(&plant().aged(Time::MAX), sql), rows(&plant(), sql));
        assert_eq!(rows(&rolled_up, sql), rows(&plant(), sql));
    }
}

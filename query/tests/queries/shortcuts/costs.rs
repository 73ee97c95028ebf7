//! Counts what queries read, which for many must not depend on the length of history.

use weir_cdm::time::{HOUR, MINUTE, rfc3339};
use weir_query::source::DataSource;
use weir_query::{Limits, Options};

use crate::fixture::{NOW, gauge, lines, stream};
use crate::support::memory::MemoryStore;
use crate::support::stream::{MeasureKind, TestMeasure};
use crate::support::streams::START;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Cost {
    calls: usize,
    groups: usize,
    totals: usize,
}

/// Returns a store with two rows a minute for each of three devices. The device `dead` and the measure `old` stop
/// halfway, and `v` is 100 only in the last rows of `q`.
fn history(minutes: i64) -> MemoryStore {
    let mut rows = Vec::new();
    for second in (0..minutes * 60).step_by(30) {
        let is_early = second < minutes * 30;
        for device in ["dead", "p", "q"].into_iter().filter(|device| is_early || *device != "dead") {
            let v = if device == "q" && second >= (minutes - 3) * 60 { 100 } else { second % 60 };
            rows.push(format!("{second} {device} {v} {}", if is_early { "7" } else { "-" }));
        }
    }
    let rows: Vec<_> = rows.iter().map(String::as_str).collect();
    stream("s", vec![gauge("v", "1"), gauge("old", "1")], &rows).store("")
}

fn measure(store: &MemoryStore, source: &dyn DataSource, sql: &str) -> (Vec<String>, Cost) {
    let counters = [&store.calls, &store.groups_read, &store.totals_read];
    counters.iter().for_each(|counter| counter.set(0));
    let answer = weir_query::run(sql, source, &Options::new(NOW)).unwrap();
    let [calls, groups, totals] = counters.map(|counter| counter.get());
    (lines(&answer), Cost { calls, groups, totals })
}

fn cost(store: &MemoryStore, sql: &str) -> Cost {
    measure(store, store, sql).1
}

const SEARCHES: [&str; 19] = [
    "SELECT last(v) FROM s",
    "SELECT last(old) FROM s",
    "SELECT max(time) FROM s",
    "SELECT device, last(v), last(old), max(time) FROM s GROUP BY device",
    "SELECT device, last(v) FROM s WHERE old > 0 GROUP BY device",
    "SELECT device, last(v) FROM s WHERE v < 10 GROUP BY device",
    "SELECT last(device) FROM s WHERE v > 90",
    "SELECT device, last(v) FROM s WHERE time < '2024-05-01T00:20:10Z' GROUP BY device",
    "SELECT device, first(v), min(time), last(v) FROM s GROUP BY device",
    "SELECT * FROM s ORDER BY time DESC LIMIT 5",
    "SELECT * FROM s ORDER BY last_time DESC, device LIMIT 5 OFFSET 10",
    "SELECT time, old FROM s WHERE old IS NOT NULL ORDER BY time DESC LIMIT 5",
    "SELECT time, v FROM s WHERE v > 90 ORDER BY time DESC LIMIT 2",
    "SELECT * FROM s ORDER BY time LIMIT 5",
    "SELECT DISTINCT device FROM s",
    "SELECT device FROM s GROUP BY device",
    "SELECT DISTINCT device FROM s WHERE time > '2024-05-01T00:10:40Z'",
    "SELECT count(DISTINCT device) FROM s",
    "SELECT count(DISTINCT device) FROM s WHERE time > '2024-05-01T00:10:40Z'",
];

#[test]
fn searches_cost_the_same_at_ten_times_the_history() {
    let [short, long] = [60, 600].map(history);
    for sql in SEARCHES {
        let found = cost(&long, sql);
        assert_eq!(cost(&short, sql), found, "{sql}");
        assert!(found.groups <= 25 && found.calls <= 16 && found.totals == 0, "{sql}: {found:?}");
    }
}

#[test]
fn a_latest_value_takes_two_calls_and_one_group_for_each_device() {
    let store = history(60);
    let (rows, cost) = measure(&store, &store, "SELECT device, last(v), max(time) FROM s GROUP BY device");
    assert_eq!(rows, ["dead 30 29:30Z", "p 30 59:30Z", "q 100 59:30Z"]);
    assert_eq!(cost, Cost { calls: 6, groups: 3, totals: 0 });
    let (rows, cost) = measure(&store, &store, "SELECT last(v), avg(old) FROM s WHERE device = 'q'");
    assert_eq!(rows, ["100 7"]);
    assert_eq!((cost.calls, cost.groups), (3, 1));
}

#[test]
fn a_source_with_the_defaults_is_read_no_more_than_once() {
    let store = history(60);
    let groups: usize = store.devices.iter().map(|device| device.groups.len()).sum();
    for sql in SEARCHES.into_iter().chain(["SELECT first(v), last(v) FROM s WHERE v < 0"]) {
        let (rows, cost) = measure(&store, &store.with_defaults(), sql);
        assert_eq!(rows, measure(&store, &store, sql).0, "{sql}");
        // A forward scan looks at one group that it leaves to the backward scan.
        assert!(cost.groups <= groups + 3 && cost.calls <= 6, "{sql}: {cost:?}");
    }
}

#[test]
fn the_totals_of_a_fleet_take_few_calls() {
    let rows: Vec<_> = (0..2500).map(|device| format!("0 d{device} 2")).collect();
    let store =
        stream("s", vec![gauge("v", "1")], &Vec::from_iter(rows.iter().map(String::as_str))).store("");
    let (rows, cost) = measure(&store, &store, "SELECT sum(v) FROM s");
    assert_eq!((rows, cost), (vec!["5000".into()], Cost { calls: 2, groups: 0, totals: 2500 }));
    let (rows, cost) = measure(&store, &store, "SELECT count(*), sum(v) FROM s");
    assert_eq!((rows, cost), (vec!["2500 5000".into()], Cost { calls: 2, groups: 0, totals: 5000 }));
}

#[test]
fn rows_are_counted_only_for_groups_without_readings() {
    let store = history(60);
    let sql = |measure| {
        format!("SELECT device, max({measure}) FROM s WHERE time >= '2024-05-01T00:40Z' GROUP BY 1")
    };
    let (rows, found) = measure(&store, &store, &sql("old"));
    assert_eq!((rows, found.calls), (vec!["p NULL".into(), "q NULL".into()], 2));
    assert_eq!(cost(&store, "SELECT device, max(v) FROM s GROUP BY 1").calls, 1);
}

#[test]
fn subtotals_are_used_before_they_fill_the_memory() {
    let store = history(600);
    let sql = "SELECT time_bucket('1m', time), count(*), sum(v), sum(old) FROM s GROUP BY 1";
    let limits = Limits { memory: 700_000, ..Limits::default() };
    let tight = weir_query::run(sql, &store, &Options { limits, ..Options::new(NOW) }).unwrap();
    assert_eq!(lines(&tight), measure(&store, &store, sql).0);
}

#[test]
fn a_counter_at_its_highest_reads_little_of_its_past() {
    // One meter rises and is never reset, and the other stands still.
    for (settings, rise) in [("resets.n = 'never'", 1), ("", 0)] {
        let [short, long] = [300, 3000].map(|hours: i64| {
            let rows: Vec<_> =
                (0..hours).map(|hour| format!("{} d {}", hour * 3600, 5 + hour * rise)).collect();
            let counter = TestMeasure::new("n", MeasureKind::Counter, None);
            let mut meter = stream("s", vec![counter], &Vec::from_iter(rows.iter().map(String::as_str)));
            meter.period = 60 * MINUTE;
            let store = meter.store(settings);
            let sql =
                format!("SELECT increase(n) FROM s WHERE time >= '{}'", rfc3339(START + (hours - 3) * HOUR));
            measure(&store, &store, &sql)
        });
        assert_eq!(short.0, [(3 * rise).to_string()]);
        assert_eq!(short, long);
    }
}

#[test]
fn a_measure_that_stopped_before_its_hold_is_not_looked_for() {
    let store = history(600);
    let sql = "SELECT time_weighted_avg(old, '2h') FROM s WHERE device = 'p' AND time >= '2024-05-01T09:58Z'";
    let (rows, cost) = measure(&store, &store, sql);
    assert_eq!((rows, cost.groups), (vec!["NULL".into()], 2));
}

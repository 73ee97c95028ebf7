//! Checks FILTER, and the aggregates of conditions and of text.

use fastrand::Rng;
use weir_cdm::time::{SECOND, Time, rfc3339};
use weir_query::{Options, needs};

use crate::fixture::{NOW, answer, plant, refusal, rows};
use crate::support::streams::{self, Pace, START};

#[test]
fn a_filter_gives_the_same_interval_as_where() {
    let at = |seconds: i64| rfc3339(START + seconds * SECOND);
    let conditions = [
        format!("time >= '{}'", at(40)),
        format!("time >= '{}' AND time < '{}' AND device = 'a'", at(13), at(57)),
        "level > 0".into(),
        "mode = 'idle' AND gateway = 'north'".into(),
        "extract(minute FROM time) = 1".into(),
        "(time::time < '00:00:25' OR time::time >= '00:00:52') AND level > 0".into(),
    ];
    let aggregates = [
        "count(*)",
        "avg(level)",
        "sum(sparse)",
        "max(level)",
        "median(level)",
        "last(level)",
        "increase(energy)",
        "changes(mode)",
        "integral(level)",
        "time_in_state(mode, 'idle')",
        "corr(level, energy)",
    ];
    for pace in Pace::ALL {
        let store = streams::calm(pace, &mut Rng::with_seed(1)).store("");
        for store in [store.clone().aged(Time::MAX), store] {
            for condition in &conditions {
                for aggregate in aggregates {
                    let filtered =
                        format!("SELECT {aggregate} FILTER (WHERE {condition}), stddev(sparse) FROM plant");
                    let plain = format!("SELECT {aggregate} FROM plant WHERE {condition}");
                    assert_eq!(
                        answer(&store, &filtered).rows[0][0],
                        answer(&store, &plain).rows[0][0],
                        "{filtered}"
                    );
                }
                let case = format!("SELECT avg(CASE WHEN {condition} THEN level END) FROM plant");
                assert_eq!(
                    rows(&store, &case),
                    rows(&store, &format!("SELECT avg(level) FROM plant WHERE {condition}"))
                );
            }
        }
    }
}

#[test]
fn a_filter_on_a_join_gives_the_same_interval_as_where() {
    let store = streams::calm(Pace::Regular, &mut Rng::with_seed(1)).store("");
    let join = "FROM plant a JOIN plant b ON a.device = b.device AND abs(a.time - b.time) < INTERVAL '3s'";
    for condition in ["b.time > a.time", "a.time >= '2024-05-01 00:00:33' AND b.level > 0"] {
        assert_eq!(
            rows(&store, &format!("SELECT avg(b.level) FILTER (WHERE {condition}) {join}")),
            rows(&store, &format!("SELECT avg(b.level) {join} WHERE {condition}"))
        );
    }
}

#[test]
fn filters_on_time_and_devices_read_only_totals_and_keep_every_group() {
    let store = plant();
    let sql = "SELECT device, avg(flow) FILTER (WHERE time >= '2024-05-01 00:01'),
                      sum(flow) FILTER (WHERE time < '2024-05-01 00:01'), count(*) FILTER (WHERE device = 'p2')
               FROM pump GROUP BY device";
    assert_eq!(rows(&store, sql), ["p1 35 72.5 0", "p2 NULL 50 1"]);
    assert_eq!(store.groups_read.get(), 0);
    assert!(needs(sql, &store, &Options::new(NOW)).unwrap()[0].measures.is_empty());
}

#[test]
fn a_filter_on_a_measure_needs_items_and_is_no_alarm() {
    let sql = "SELECT device FROM pump GROUP BY device HAVING max(flow) FILTER (WHERE voltage > 230) > 5";
    let needs = &needs(sql, &plant(), &Options::new(NOW)).unwrap()[0];
    assert_eq!(needs.measures.len(), 2);
    assert_eq!(needs.thresholds, [("voltage".into(), "230".parse().unwrap())]);
    assert!(needs.alarm_rules("high").is_err());
}

#[test]
fn a_sum_of_a_value_or_zero_is_as_exact_as_a_filter() {
    let sum = "sum(CASE WHEN time >= '2024-05-01 00:01' THEN flow ELSE 0 END)";
    assert_eq!(rows(&plant(), &format!("SELECT device, {sum} FROM pump GROUP BY 1")), ["p1 70", "p2 0"]);
    assert_eq!(
        rows(&plant(), &format!("SELECT {sum} FROM pump WHERE time = '2024-05-01 00:01:10'")),
        ["NULL"]
    );
}

#[test]
fn a_filter_applies_to_static_tables() {
    assert_eq!(
        rows(&plant(), "SELECT count(*), sum(code) FILTER (WHERE town <> 'York') FROM sites"),
        ["3 16"]
    );
}

#[test]
fn an_aggregate_over_time_takes_only_a_window_of_time() {
    let sql = "SELECT integral(flow) FILTER (WHERE time <> '2024-05-01') FROM pump";
    assert!(refusal(&plant(), sql).contains("one range of time"));
}

#[test]
fn conditions_and_text_are_aggregated() {
    let sql = "SELECT device, bool_or(mode = 'fault'), bool_and(voltage > 230), every(flow > 5), min(mode), max(mode),
                      bool_or(flow > 5) FILTER (WHERE mode = 'idle'), max(gateway)
               FROM pump GROUP BY device";
    let expected =
        ["p1 true false true fault running true north", "p2 false true true running running NULL north"];
    assert_eq!(rows(&plant(), sql), expected);
    let sql = "SELECT min(mode), max(mode), bool_or(mode = 'fault') FROM pump WHERE device = 'p1'";
    assert_eq!(rows(&plant().aged(Time::MAX), sql), ["fault running true"]);
    assert!(refusal(&plant(), "SELECT sum(DISTINCT flow) FROM pump").contains("only count"));
}

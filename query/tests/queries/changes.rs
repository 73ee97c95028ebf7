//! Checks `changes` and `integral` against answers that are easy to work out.

use weir_cdm::time::{SECOND, Time};
use weir_query::source::{Missing, MissingKind, MissingState};
use weir_query::uses_counters;

use crate::fixture::{answer, gauge, plant, refusal, rows, stream};
use crate::support::stream::{MeasureKind, TestMeasure};

#[test]
fn the_changes_of_buckets_add_up() {
    let store = plant();
    assert_eq!(rows(&store, "SELECT device, changes(mode) FROM pump GROUP BY 1"), ["p1 3", "p2 0"]);
    assert_eq!(
        rows(
            &store,
            "SELECT time_bucket('1m', time), changes(mode) FROM pump WHERE device = 'p1' GROUP BY 1"
        ),
        ["00:00Z 1", "01:00Z 1", "10:00Z 1"]
    );
    assert_eq!(rows(&store, "SELECT changes(mode) FROM pump WHERE time >= '2024-05-01 00:09'"), ["1"]);
    assert_eq!(rows(&store, "SELECT changes(mode) FILTER (WHERE mode = 'running') FROM pump"), ["1"]);
    assert!(uses_counters("SELECT CHANGES(mode) FROM pump"));
    assert!(refusal(&store, "SELECT changes(flow + 1) FROM pump").contains("on a measure"));
}

#[test]
fn changes_depend_on_the_gap_since_the_reading_before_the_window() {
    let mut store = plant();
    store.missing.push(Missing {
        gateway: "north".into(),
        stream: "pump".into(),
        state: MissingState::Outstanding,
        kind: MissingKind::Backlog,
        from: Some("2024-05-01T00:03:00Z".into()),
        to: Some("2024-05-01T00:04:00Z".into()),
        cause: "not sent yet".into(),
    });
    let gaps = |aggregate: &str| {
        answer(&store, &format!("SELECT {aggregate} FROM pump WHERE time >= '2024-05-01 00:09'"))
            .missing
            .len()
    };
    assert_eq!([gaps("count(mode)"), gaps("changes(mode)")], [0, 1]);
}

#[test]
fn merged_numbers_may_have_changed_with_every_reading() {
    let level = stream("s", vec![gauge("v", "1")], &["0 d 5", "10 d 5.5", "20 d 5.5", "30 d 20", "40 d 20"]);
    assert_eq!(rows(&level.store(""), "SELECT changes(v) FROM s"), ["1<2.5<4"]);
    assert_eq!(rows(&level.lossless_store(), "SELECT changes(v) FROM s"), ["2"]);
}

#[test]
fn a_late_reading_takes_its_place_among_the_others() {
    let lines = ["0 d 0", "10 d 0", "20 d 0", "30 d 0", "40 d 1", "130 d 1", "15 d 1"];
    let mut valve = stream("s", vec![TestMeasure::new("open", MeasureKind::Flag, None)], &lines);
    valve.rows[6].arrival += 200 * SECOND;
    let store = valve.store("");
    assert_eq!(rows(&store, "SELECT changes(open) FROM s"), ["3"]);
    // Retention keeps only that the first minute had four readings of 0 and two of 1.
    assert_eq!(rows(&store.aged(Time::MAX), "SELECT changes(open) FROM s"), ["1<3<5"]);
}

#[test]
fn an_integral_holds_each_value_until_the_next() {
    let store = stream("s", vec![gauge("v", "1")], &["0 d 10", "30 d 20", "60 d 60"]).store("");
    let sql = "SELECT integral(v), integral(v, '1m'), integral(v, '1s', '10s'), integral(v, INTERVAL '1 hour') FROM s";
    assert_eq!(rows(&store, sql), ["4500 75 900 1.25"]);
    let sql =
        "SELECT integral(v / 10 + 1), integral(CASE WHEN v > 15 THEN v END), integral(1 / (v - 10)) FROM s";
    assert_eq!(rows(&store, sql), ["570 4200 4.2"]);
    assert!(refusal(&store, "SELECT integral(5) FROM s").contains("one measure"));
    assert!(refusal(&store, "SELECT integral(v, '0s') FROM s").contains("longer than zero"));
}

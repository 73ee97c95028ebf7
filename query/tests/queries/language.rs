//! Tests the SQL that the engine accepts: names, literals, expressions and clauses.

use crate::fixture::{answer, gauge, plant, refusal, rows, stream};
use crate::support::stream::{MeasureKind, TestMeasure};

#[test]
fn names_may_be_anything_that_a_device_sends() {
    let names = [
        "a.b.c",
        "rate/s",
        "water level",
        "Température",
        "Flow",
        "FLOW",
        "current",
        "value",
        "position",
        "user",
        "date",
    ];
    let store =
        stream("s", names.map(|name| gauge(name, "1")).into(), &["0 d 1 2 3 4 5 6 7 8 9 10 11"]).store("");
    let sql = r#"SELECT a.b.c, s.a.b.c, "rate/s", "water level", température, Flow, "FLOW", current, value, position, user, date FROM S"#;
    assert_eq!(rows(&store, sql), ["1 1 2 3 4 5 6 7 8 9 10 11"]);
    assert_eq!(
        rows(&store, "SELECT max(current), max(date) FROM s WHERE current > 1 AND value < 9"),
        ["7 11"]
    );
    assert!(refusal(&store, "SELECT flow FROM s").contains("could be"));
    assert!(refusal(&store, r#"SELECT "température" FROM s"#).contains("did you mean \"Température\""));
}

#[test]
fn a_measure_may_have_numbers_and_text() {
    let mut store = stream("s", vec![gauge("v", "1")], &["0 d 1", "1 d 5"]).store("");
    let words = stream("s", vec![TestMeasure::new("v", MeasureKind::State, None)], &["61 d broken"]);
    words.send(&words.policy("", true), &mut store);
    assert_eq!(
        rows(&store, "SELECT count(v), sum(v), last(v::text), count(*) FILTER (WHERE v = 'broken') FROM s"),
        ["3 6 broken 1"]
    );
    assert_eq!(rows(&store, "SELECT count(*) FROM s WHERE v IS NULL"), ["0"]);
}

#[test]
fn times_take_the_usual_spellings() {
    let store = plant();
    for filter in [
        "time >= '2024-05-01T00:01:00Z'",
        "time > TIMESTAMP '2024-05-01 00:00:59.999'",
        "'2024-05-01 02:01+02' <= time",
        "time >= '2024-05-01T02:01[Europe/Berlin]'::timestamptz",
        "time BETWEEN DATE '2024-05-01' + INTERVAL '1' MINUTE AND '9999-01-01'",
        "time >= now() - INTERVAL '23 hours 59 minutes'",
        "now() - time <= '1439m'",
        "NOT time < current_date - INTERVAL '1 day' + INTERVAL '60s'",
    ] {
        assert_eq!(rows(&store, &format!("SELECT count(*) FROM pump WHERE {filter}")), ["3"], "{filter}");
    }
    assert_eq!(rows(&store, "SELECT count(*) FROM pump WHERE time = '2024-05-01T00:10:00Z'"), ["1"]);
    assert_eq!(
        rows(&store, "SELECT min(time), max(time), max(time) - min(time) FROM pump"),
        ["00:00Z 10:00Z 600"]
    );
}

#[test]
fn groups_go_by_expression_alias_or_position() {
    let store = plant();
    for key in ["time_bucket('5m', time)", "bucket", "1", "time_bucket(INTERVAL '300 seconds', pump.time)"] {
        let sql = format!("SELECT time_bucket('5m', time) AS bucket, count(*) FROM pump GROUP BY {key}");
        assert_eq!(rows(&store, &sql), ["00:00Z 8", "10:00Z 1"], "{key}");
    }
    let sql =
        "SELECT time_bucket('1 month', time, 'America/New_York') AS time, count(*) FROM pump GROUP BY time";
    assert_eq!(rows(&store, sql), ["2024-04-01T04:00:00Z 9"]);
    assert_eq!(
        rows(&store, "SELECT DISTINCT gateway, mode FROM pump ORDER BY mode DESC"),
        ["north running", "north idle", "north fault"]
    );
}

#[test]
fn arithmetic_keeps_the_truth_inside() {
    let store = plant();
    assert_eq!(
        rows(&store, "SELECT max(flow) - min(flow), round(avg(flow) * 2, 1), sum(flow) / 0 FROM pump"),
        ["40 48.1 NULL"]
    );
    assert_eq!(
        rows(&store, "SELECT 1 / 3, sqrt(2), -abs(-2), CASE WHEN 1 > 2 THEN 'a' ELSE 'b' END"),
        ["0.33333333333333333 1.414213562373095 -2 b"]
    );
    let store = stream("s", vec![gauge("v", "5")], &["0 d -1", "1 d 3", "2 d 2"]).store("");
    assert!(rows(&store, "SELECT 1 / first(v) FROM s")[0].starts_with('<'));
    assert_eq!(rows(&store, "SELECT first(v) > 0 FROM s"), ["false|true"]);
}

#[test]
fn rows_say_whether_they_are_certain() {
    let lines = ["0 a 1", "0 b 2", "0 c 9", "1 a 3", "1 b 4", "1 c 9"];
    let store = stream("s", vec![gauge("v", "5")], &lines).store("");
    let devices = |rest: &str| rows(&store, &format!("SELECT device FROM s GROUP BY device {rest}"));
    assert_eq!(devices("HAVING first(v) > 3.5"), ["b ?", "c"]);
    assert_eq!(devices("ORDER BY first(v) DESC LIMIT 2"), ["c", "b ?"]);
    assert_eq!(devices("ORDER BY max(v) DESC LIMIT 1 OFFSET 1"), ["b"]);
    assert_eq!(rows(&store, "SELECT device, readings FROM s WHERE v > 3.5"), ["b 0<1<2 ?", "c 2"]);
}

#[test]
fn a_limit_keeps_the_best_of_many_rows() {
    let lines: Vec<_> = (0..3000).map(|second| format!("{second} d {}", second * 7919 % 3001)).collect();
    let lines: Vec<_> = lines.iter().map(String::as_str).collect();
    let store = stream("s", vec![gauge("v", "0.1")], &lines).store("");
    assert_eq!(rows(&store, "SELECT v FROM s ORDER BY v LIMIT 3"), ["0", "1", "2"]);
    store.groups_read.set(0);
    assert_eq!(rows(&store, "SELECT time FROM s WHERE v >= 0 LIMIT 2"), ["00:00Z", "00:01Z"]);
    assert_eq!(store.groups_read.get(), 1);
}

#[test]
fn the_catalogue_and_the_plan_can_be_read() {
    let store = plant();
    assert_eq!(rows(&store, "show tables;"), ["pump stream", "sites static", "tank stream"]);
    assert_eq!(
        rows(&store, "DESCRIBE tank")[2..],
        ["device text dimension NULL", "level number measure NULL"]
    );
    assert_eq!(
        answer(&store, "SELECT * FROM tank").columns,
        ["time", "gateway", "device", "level", "last_time", "readings"]
    );
    assert_eq!(
        rows(
            &store,
            "EXPLAIN SELECT avg(flow) FROM pump WHERE device = 'p1' AND voltage > 230 AND time >= '2024-05-01'"
        ),
        [
            "tables pump",
            "filter devices (device = 'p1')",
            "window from 00:00Z",
            "read items of voltage, flow",
            "filter items (voltage > 230)",
            "aggregate avg(flow)"
        ]
    );
}

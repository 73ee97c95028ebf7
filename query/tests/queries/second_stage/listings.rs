use weir_query::{Options, Statement};

use super::{exact, regular};
use crate::fixture::{NOW, answer, plant, refusal, rows};

#[test]
fn readings_have_a_row_each_and_items_say_that_they_are_merged() {
    let store = regular(&["a"], 100);
    let report = |sql| Statement::new(sql).report(&store, &Options::new(NOW)).unwrap();
    let readings = report("SELECT time, v FROM readings(s)");
    assert_eq!((readings.answer.rows.len(), readings.notices.len()), (100, 0));
    assert_eq!(rows(&store, "SELECT time FROM readings(s) LIMIT 2 OFFSET 7"), ["00:07Z", "00:08Z"]);
    for sql in ["SELECT time, v FROM s", "SELECT time, v FROM items(s)"] {
        let items = report(sql);
        assert_eq!(items.answer.rows.len(), 5);
        assert!(items.notices[0].ends_with("select FROM readings(s)."), "{:?}", items.notices);
    }
    assert_eq!(rows(&store, "SELECT count(*), sum(readings) FROM items(s)"), ["5 100"]);
    assert_eq!(
        rows(&store, "SELECT time, readings FROM items(s) WHERE readings < 20"),
        ["00:50Z 10", "01:00Z 15"]
    );
    assert_eq!(answer(&store, "SELECT * FROM readings(s)").columns, ["time", "gateway", "device", "v"]);
}

#[test]
fn a_stream_inside_other_sql_is_its_readings() {
    let store = regular(&["a"], 100);
    assert_eq!(rows(&store, "SELECT count(*) FROM (SELECT v FROM s UNION ALL SELECT v FROM s) u"), ["200"]);
    assert_eq!(
        rows(&store, "SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY time) AS n FROM s) u"),
        ["100"]
    );
    assert!(refusal(&plant(), "SELECT * FROM readings(sites)").contains("is a static table"));
}

#[test]
fn readings_that_are_known_only_by_totals_say_so() {
    let store = crate::fixture::stream("s", vec![crate::fixture::gauge("v", "1")], &["0 a 1", "1 a 9"])
        .store("detail = \"totals\"");
    let report = Statement::new("SELECT v FROM readings(s)").report(&store, &Options::new(NOW)).unwrap();
    assert_eq!(crate::fixture::lines(&report.answer), ["1<5<9", "1<5<9"]);
    assert!(report.notices[0].contains("only by the totals"));
}

#[test]
fn distinct_on_keeps_the_first_row_of_each_key() {
    let store = exact();
    let latest = "SELECT DISTINCT ON (device) device, time, v FROM s ORDER BY device, time DESC";
    assert_eq!(rows(&store, latest), ["a 03:20Z 32", "b 00:05Z 50"]);
    assert_eq!(
        rows(&store, "SELECT DISTINCT ON (mode) mode, v FROM s ORDER BY mode, v DESC"),
        ["halt 4", "run 50"]
    );
    assert_eq!(rows(&store, "SELECT DISTINCT count(*) > 0 FROM s GROUP BY device"), ["true"]);
    assert!(
        refusal(&store, "SELECT DISTINCT ON (device) v FROM s ORDER BY time").contains("must begin with")
    );
}

#[test]
fn distinct_on_covers_every_row_that_may_be_first() {
    // The highest readings lie in one band, from second 75 on.
    let found =
        rows(&regular(&["a"], 100), "SELECT DISTINCT ON (device) time FROM s ORDER BY device, v DESC");
    assert_eq!(found, ["01:15Z<01:39Z"]);
}

#[test]
fn unions_and_values_make_tables() {
    let store = exact();
    assert_eq!(
        rows(&store, "SELECT device FROM s UNION SELECT device FROM t ORDER BY 1 DESC"),
        ["c", "b", "a"]
    );
    assert_eq!(
        rows(&store, "SELECT NULL UNION ALL SELECT 'x' UNION ALL (SELECT mode FROM s LIMIT 1)"),
        ["NULL", "x", "halt"]
    );
    assert_eq!(rows(&store, "SELECT b, a FROM (VALUES (1, 'x'), (2, 'y')) v (a, b) WHERE a > 1"), ["y 2"]);
    assert_eq!(rows(&store, "SELECT sum(n) FROM generate_series(10, 1, -3) n"), ["22"]);
    assert!(refusal(&store, "SELECT 1 UNION ALL SELECT 1, 2").contains("1 and 2 columns"));
    assert!(
        refusal(&store, "SELECT v FROM s UNION ALL SELECT mode FROM s")
            .contains("number in one row and text")
    );
}

#[test]
fn evenly_spaced_readings_can_be_grouped_by_their_time() {
    let store = regular(&["a", "b"], 100);
    let sql = "SELECT time, count(*) FROM s WHERE time < '2024-05-01 00:00:03' GROUP BY 1";
    assert_eq!(rows(&store, sql), ["00:00Z 2", "00:01Z 2", "00:02Z 2"]);
    assert!(refusal(&store.without_jitter(), sql).contains("time_bucket"));
}

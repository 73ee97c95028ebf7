use weir_query::{Options, tables_of};

use super::{exact, regular};
use crate::fixture::{NOW, plant, refusal, rows};

#[test]
fn with_names_queries_for_those_that_follow() {
    let store = exact();
    let sql = "WITH s AS (SELECT device, sum(v) AS total FROM s GROUP BY 1), top (most) AS (SELECT max(total) FROM s)
               SELECT device FROM s, top WHERE total = most";
    assert_eq!(rows(&store, sql), ["a"]);
    assert_eq!(tables_of(sql).unwrap(), ["s"]);
    assert_eq!(tables_of("SELECT (SELECT 1 FROM b) FROM readings(a), public.c").unwrap(), ["b", "a", "c"]);
}

#[test]
fn a_subquery_that_only_filters_keeps_totals_exact() {
    let store = regular(&["a", "b"], 100);
    let direct = rows(&store, "SELECT avg(v) FROM s WHERE device = 'a'");
    assert_eq!(direct, ["15.45"]);
    assert_eq!(
        rows(&store, "WITH a AS (SELECT v AS x FROM s WHERE device = 'a') SELECT avg(x) FROM a"),
        direct
    );
    let counter = "SELECT increase(energy) FROM";
    assert_eq!(
        rows(&plant(), &format!("{counter} (SELECT * FROM pump) p")),
        rows(&plant(), &format!("{counter} pump"))
    );
}

#[test]
fn subqueries_stand_in_expressions() {
    let store = exact();
    assert_eq!(rows(&store, "SELECT v FROM s WHERE time = (SELECT max(time) FROM s)"), ["32"]);
    assert_eq!(
        rows(&store, "SELECT DISTINCT device FROM s WHERE device NOT IN (SELECT device FROM t)"),
        ["b"]
    );
    assert_eq!(rows(&store, "SELECT 1 NOT IN (SELECT NULL), (SELECT v FROM s WHERE v < 0)"), ["NULL NULL"]);
    assert!(refusal(&store, "SELECT (SELECT v FROM s)").contains("has several rows"));
    assert!(refusal(&store, "SELECT (SELECT v, mode FROM s)").contains("must select one column"));
}

#[test]
fn correlated_subqueries_see_the_row_around_them() {
    let store = exact();
    let latest = "SELECT device, v FROM s WHERE time = (SELECT max(time) FROM s q WHERE q.device = s.device)";
    assert_eq!(rows(&store, latest), ["a 32", "b 50"]);
    assert_eq!(
        rows(&store, "SELECT w FROM t WHERE NOT EXISTS (SELECT 1 FROM s WHERE s.device = t.device)"),
        ["300"]
    );
    let counts = "SELECT device, (SELECT count(*) FROM t WHERE t.device = s.device) FROM s GROUP BY device";
    assert_eq!(rows(&store, counts), ["a 2", "b 0"]);
    let twice_removed =
        "SELECT w FROM t WHERE EXISTS (SELECT 1 FROM s WHERE v = (SELECT w / 100 WHERE t.device = 'a'))";
    assert_eq!(rows(&store, twice_removed), ["100", "200"]);
}

#[test]
fn a_limit_inside_a_query_keeps_every_row_that_may_be_within_it() {
    // Any of the 25 readings of the highest band may be the highest.
    let found = rows(
        &regular(&["a"], 100),
        "SELECT max(time) FROM (SELECT time FROM s ORDER BY v DESC LIMIT 1) best",
    );
    assert_eq!(found, ["01:15Z<01:39Z"]);
    assert_eq!(
        rows(&exact(), "SELECT sum(v) FROM (SELECT v FROM s ORDER BY v DESC LIMIT 2 OFFSET 1) best"),
        ["48"]
    );
}

#[test]
fn equal_quotients_of_exact_numbers_are_equal() {
    let sql = "WITH m AS (SELECT device, avg(v) / 7 AS mean FROM s GROUP BY 1) SELECT device FROM m WHERE mean = (SELECT min(mean) FROM m)";
    assert_eq!(rows(&exact(), sql), ["a"]);
}

#[test]
fn every_stream_of_a_statement_keeps_to_the_callers_window_and_is_needed() {
    let store = exact();
    let sql = "SELECT count(*), (SELECT count(*) FROM t) FROM (SELECT v FROM s LIMIT 100) u";
    let start = crate::support::streams::START;
    let options = Options { window: Some(start..start + 15_000_000_000), ..Options::new(NOW) };
    assert_eq!(crate::fixture::lines(&weir_query::run(sql, &store, &options).unwrap()), ["3 2"]);
    let needs = weir_query::needs(sql, &store, &options).unwrap();
    assert_eq!(needs.iter().map(|needs| needs.stream.as_str()).collect::<Vec<_>>(), ["s", "t"]);
    let alarm =
        weir_query::needs("SELECT * FROM (SELECT v FROM s WHERE v > 1 LIMIT 1) u", &store, &options).unwrap();
    assert!(alarm[0].alarm_rules("high").is_err());
}

#[test]
fn a_drill_down_finds_the_blocks_behind_a_window_function() {
    let store = regular(&["a"], 100);
    let wanted = |within: &str| {
        let options = Options { within: Some(within.parse().unwrap()), ..Options::new(NOW) };
        let sql = "SELECT max(step) FROM (SELECT v - lag(v) OVER (ORDER BY time) AS step FROM s) u";
        weir_query::run(sql, &store, &options).unwrap().too_wide.len()
    };
    assert_eq!((wanted("0"), wanted("10")), (2, 0));
}

#[test]
fn a_limit_inside_a_query_keeps_the_number_of_rows() {
    let store = regular(&["a"], 100);
    assert_eq!(rows(&store, "SELECT count(*) FROM (SELECT v FROM s ORDER BY v DESC LIMIT 10) best"), ["10"]);
    assert_eq!(rows(&store, "SELECT EXISTS (SELECT 1 FROM s WHERE v > 0.45)"), ["true"]);
}

#[test]
fn a_lateral_subquery_keeps_its_own_outer_row() {
    let sql = "WITH c AS (SELECT v FROM t, LATERAL (SELECT v FROM s WHERE s.device = t.device AND v < 3) x),
               d AS (SELECT mode FROM s WHERE v IN (SELECT v FROM c)) SELECT * FROM d";
    assert_eq!(rows(&exact(), sql), ["halt", "run"]);
}

#[test]
fn the_steps_that_a_subquery_computes_can_be_grouped_by() {
    let store = regular(&["a"], 100).without_jitter();
    for key in
        ["time_bucket('10s', time)", "round(v / 0.5) * 0.5", "floor(extract(epoch FROM time) / 30) * 30"]
    {
        let direct = rows(&store, &format!("SELECT {key} FROM s GROUP BY 1"));
        let nested = format!("SELECT step FROM (SELECT {key} AS step, lag(v) OVER () FROM s) u GROUP BY 1");
        let keys = |rows: Vec<String>| -> Vec<_> { rows.iter().map(|row| row.replace(" ?", "")).collect() };
        assert_eq!(keys(rows(&store, &nested)), keys(direct), "{key}");
    }
}

#[test]
fn many_values_after_in_are_searched() {
    let among = "(SELECT n * 4 FROM generate_series(1, 500) n)";
    assert_eq!(rows(&exact(), &format!("SELECT v FROM s WHERE v IN {among}")), ["4", "4", "16", "32"]);
    let others = format!("SELECT 3 IN {among}, 2000 IN {among}, NULL IN {among}, 2004 NOT IN {among}");
    assert_eq!(rows(&exact(), &others), ["false true NULL true"]);
}

#[test]
fn a_stream_whose_times_the_query_chooses_reaches_back_before_the_callers_window() {
    let second = |second: i64| crate::support::streams::START + second * 1_000_000_000;
    let options = Options { window: Some(second(28)..second(35)), ..Options::new(NOW) };
    let run = |sql: &str| crate::fixture::lines(&weir_query::run(sql, &exact(), &options).unwrap());
    assert_eq!(
        run("SELECT v, w FROM s ASOF JOIN t MATCH_CONDITION (s.time >= t.time) USING (device)"),
        ["4 200"]
    );
    assert_eq!(
        run("SELECT v, w FROM s LEFT JOIN t ON t.time BETWEEN s.time - INTERVAL '6s' AND s.time"),
        ["4 200"]
    );
    assert_eq!(run("SELECT v, (SELECT sum(v) FROM s WHERE time > '2024-05-01 00:00:08') FROM s"), ["4 10"]);
}

#[test]
fn a_subquery_is_compared_with_several_values_or_with_all() {
    let store = exact();
    let latest = "SELECT v FROM s WHERE (device, time) IN (SELECT device, max(time) FROM s GROUP BY 1)";
    assert_eq!(rows(&store, latest), ["32", "50"]);
    let many = "(SELECT n FROM generate_series(1, 30) n)";
    assert_eq!(rows(&store, &format!("SELECT v FROM s WHERE v > ALL {many}")), ["32", "50"]);
    assert_eq!(rows(&store, &format!("SELECT count(*) FROM s WHERE v < ANY {many}")), ["5"]);
    let empty = "(SELECT v FROM s WHERE v < 0)";
    assert_eq!(rows(&store, &format!("SELECT 1 > ALL {empty}, 1 > ALL (SELECT NULL)")), ["true NULL"]);
    let hinted = "WITH a AS MATERIALIZED (SELECT 1 value), b AS NOT MATERIALIZED (SELECT * FROM a top) SELECT * FROM b";
    assert_eq!(rows(&store, hinted), ["1"]);
}

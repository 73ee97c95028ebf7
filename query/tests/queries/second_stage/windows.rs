use super::{exact, regular};
use crate::fixture::{answer, refusal, rows};

fn of_device_a(function: &str) -> String {
    rows(&exact(), &format!("SELECT {function} FROM s WHERE device = 'a' WINDOW w AS (ORDER BY time)"))
        .join(" ")
}

#[test]
fn window_functions_give_what_postgresql_does() {
    for (function, expected) in [
        ("lag(v) OVER w", "NULL 1 2 4 4 16"),
        ("lead(v, 2, -1) OVER w", "4 4 16 32 -1 -1"),
        ("row_number() OVER (ORDER BY time DESC)", "6 5 4 3 2 1"),
        ("rank() OVER (ORDER BY v)", "1 2 3 3 5 6"),
        ("dense_rank() OVER (ORDER BY v)", "1 2 3 3 4 5"),
        ("sum(v) OVER (ORDER BY v)", "1 3 11 11 27 59"),
        ("sum(v) OVER (PARTITION BY mode)", "5 54 54 5 54 54"),
        ("avg(v) OVER (w ROWS 1 PRECEDING)", "1 1.5 3 4 10 24"),
        ("max(v) OVER (w ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING)", "NULL 1 2 4 4 16"),
        ("count(*) OVER (w RANGE BETWEEN INTERVAL '20s' PRECEDING AND CURRENT ROW)", "1 2 3 3 3 1"),
        ("count(*) FILTER (WHERE mode = 'run') OVER w", "0 1 2 2 3 4"),
        ("median(v) OVER (w ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)", "1.5 2 4 4 16 24"),
        ("first_value(v) OVER (w ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)", "2 4 4 16 32 NULL"),
        ("last_value(mode) OVER w", "halt run run halt run run"),
    ] {
        assert_eq!(of_device_a(function), expected, "{function}");
    }
}

#[test]
fn a_window_function_takes_the_aggregates_of_groups() {
    let sql = "SELECT device, sum(sum(v)) OVER (ORDER BY device), rank() OVER (ORDER BY avg(v) DESC) FROM s GROUP BY 1";
    assert_eq!(rows(&exact(), sql), ["a 59 2", "b 109 1"]);
}

#[test]
fn readings_keep_their_order_although_their_times_overlap() {
    let store = regular(&["a", "b"], 100).without_jitter();
    let sql = "SELECT count(*) FROM (SELECT v - lag(v) OVER (PARTITION BY device ORDER BY time) AS step FROM s) u WHERE step > 5";
    assert_eq!(rows(&store, sql), ["6"]);
    // Between devices the order is in doubt, but no row is far from its place.
    let numbers = answer(&store, "SELECT row_number() OVER (ORDER BY time) FROM s");
    assert!(!numbers.is_within("0".parse().unwrap()) && numbers.is_within("50".parse().unwrap()));
}

#[test]
fn a_moving_mean_is_as_narrow_as_its_readings() {
    let store = regular(&["a"], 500);
    let means = answer(&store, "SELECT avg(v) OVER (ORDER BY time ROWS 99 PRECEDING) FROM s");
    assert!(means.possible.is_empty());
    assert_eq!(answer(&store, "SELECT v FROM readings(s)").widest().unwrap().to_string(), "2");
    // The ends of a quotient are rounded outward in their last printed digit.
    assert!(means.is_within("2.0000000000001".parse().unwrap()), "{:?}", means.widest());
}

#[test]
fn a_window_function_is_refused_where_sql_has_none() {
    for (sql, cause) in [
        ("SELECT 1 FROM s WHERE lag(v) OVER () > 1", "cannot stand in WHERE"),
        ("SELECT sum(lag(v) OVER ()) FROM s", "another aggregate"),
        ("SELECT rank() OVER () AS r FROM s GROUP BY device HAVING r = 1", "HAVING comes before"),
        ("SELECT lag(v) FROM s", "lag(flow) OVER"),
        ("SELECT lag(v) OVER w FROM s", "there is no window w"),
        ("SELECT sum(v) OVER (ORDER BY mode RANGE 1 PRECEDING) FROM s", "one time or number"),
        ("SELECT device, lag(v) OVER () FROM s GROUP BY device", "add it to GROUP BY"),
    ] {
        let message = refusal(&exact(), sql);
        assert!(message.contains(cause), "{sql}: {message}");
    }
}

#[test]
fn a_value_from_a_group_that_may_be_empty_leaves_its_row_in_doubt() {
    let sql = "SELECT device, lag(device) OVER (ORDER BY device) FROM s
               WHERE time < '2024-05-01 00:00:10' AND (device = 'b' OR v > 0.45) GROUP BY 1";
    assert_eq!(rows(&regular(&["a", "b"], 100), sql), ["a NULL ?", "b a ?"]);
}

#[test]
fn a_null_key_is_in_its_own_range() {
    let sql = "SELECT x, count(*) OVER (ORDER BY x RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING) FROM (VALUES (1), (NULL)) v (x)";
    assert_eq!(rows(&exact(), sql), ["1 0", "NULL 1"]);
}

#[test]
fn a_count_is_estimated_from_the_rows_whose_estimates_pass() {
    let sql =
        "SELECT count(*) FROM (SELECT v - lag(v) OVER (ORDER BY time) AS step FROM s) u WHERE step < -0.01";
    let weir_query::Cell::Number(count) = &answer(&regular(&["a"], 20), sql).rows[0][0] else { panic!() };
    assert_eq!(count.value.to_string(), "0");
    assert!(!count.is_exact());
}

#[test]
fn distinct_times_are_counted_reading_by_reading() {
    let sql = "SELECT count(DISTINCT time), count(DISTINCT time_bucket('5s', time)), count(*) FROM s";
    assert_eq!(rows(&regular(&["a", "b"], 100), sql), ["100 20 200"]);
}

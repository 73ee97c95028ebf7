use weir_query::{Options, Statement};

use super::exact;
use crate::fixture::{NOW, lines, refusal, rows};

#[test]
fn missing_buckets_are_added_and_marked() {
    let sql =
        "SELECT time_bucket_gapfill('1m', time), count(*), locf(max(v)), interpolate(max(v)), filled() FROM s
               WHERE device = 'a' AND time >= '2024-05-01' AND time < '2024-05-01 00:05' GROUP BY 1";
    let report = Statement::new(sql).report(&exact(), &Options::new(NOW)).unwrap();
    let expected = [
        "00:00Z 5 16 16 false",
        "01:00Z NULL 16 21.333333333333333 true",
        "02:00Z NULL 16 26.666666666666667 true",
        "03:00Z 1 32 32 false",
        "04:00Z NULL 32 NULL true",
    ];
    assert_eq!(lines(&report.answer), expected);
    assert_eq!(report.filled, [1, 2, 4]);
    assert!(report.to_table().contains(" (filled)\n") && report.to_csv().contains(",filled\n"));
    assert_eq!(weir_query::Report::from_json(&serde_json::to_string(&report).unwrap()).unwrap(), report);
}

#[test]
fn each_series_is_filled_over_the_times_that_any_has() {
    let sql = "SELECT device, time_bucket_gapfill('2m', time), locf(max(v)) FROM s GROUP BY 1, 2";
    assert_eq!(rows(&exact(), sql), ["a 00:00Z 16", "a 02:00Z 32", "b 00:00Z 50", "b 02:00Z 50"]);
}

#[test]
fn a_window_without_readings_still_has_its_buckets() {
    let sql = "SELECT time_bucket_gapfill('1m', time, '2024-05-01 00:10', '2024-05-01 00:12'), avg(v) FROM s WHERE v < 0 GROUP BY 1";
    assert_eq!(rows(&exact(), sql), ["10:00Z NULL", "11:00Z NULL"]);
}

#[test]
fn filling_needs_its_bucket_and_has_a_limit() {
    assert!(refusal(&exact(), "SELECT locf(avg(v)) FROM s").contains("time_bucket_gapfill"));
    assert!(refusal(&exact(), "SELECT time_bucket_gapfill('1m', time) FROM s").contains("key of GROUP BY"));
    let endless =
        "SELECT time_bucket_gapfill('1ms', time), count(*) FROM s WHERE time > '2000-01-01' GROUP BY 1";
    assert!(refusal(&exact(), endless).contains("limit of 1000000 rows"));
}

#[test]
fn filling_up_to_a_group_that_may_be_empty_is_only_possible() {
    // The readings of the first 25 seconds lie in one band, which 0.45 divides.
    let sql = "SELECT time_bucket_gapfill('10s', time) FROM s
               WHERE (extract(second FROM time) = 5 AND v > 0.45) OR extract(second FROM time) = 30 GROUP BY 1";
    assert_eq!(rows(&super::regular(&["a"], 60), sql), ["00:00Z ?", "00:10Z ?", "00:20Z ?", "00:30Z"]);
}

#[test]
fn only_the_call_and_its_own_where_choose_the_range() {
    let late = "time >= '2024-05-01 00:02'";
    let given = format!(
        "SELECT time_bucket_gapfill('1m', time, '2024-05-01', '2024-05-01 00:04'), max(v) FROM s WHERE {late} GROUP BY 1"
    );
    let merged = format!(
        "SELECT time_bucket_gapfill('1m', time), max(v) FROM (SELECT * FROM s WHERE {late}) u
         WHERE time >= '2024-05-01' AND time < '2024-05-01 00:04' GROUP BY 1"
    );
    for sql in [given, merged] {
        assert_eq!(rows(&exact(), &sql), ["00:00Z NULL", "01:00Z NULL", "02:00Z NULL", "03:00Z 32"], "{sql}");
    }
}

#[test]
fn the_gaps_of_a_computed_time_are_filled() {
    let sql =
        "SELECT time_bucket_gapfill('2m', t), max(v) FROM (SELECT time + INTERVAL '2m' AS t, v FROM s) u
               WHERE t >= '2024-05-01' AND t < '2024-05-01 00:06' GROUP BY 1";
    assert_eq!(rows(&exact(), sql), ["00:00Z NULL", "02:00Z 50", "04:00Z 32"]);
}

#[test]
fn a_bucket_that_may_be_empty_is_only_possible() {
    let sql = "SELECT time_bucket_gapfill('1m', time), max(v) FROM s WHERE v > 0.85 AND v < 0.95 GROUP BY 1";
    let store = super::regular(&["a"], 20);
    assert_eq!(crate::fixture::answer(&store, sql).possible, [0]);
}

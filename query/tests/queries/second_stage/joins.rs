use super::{exact, regular};
use crate::fixture::{plant, refusal, rows};

#[test]
fn outer_joins_keep_rows_without_a_partner() {
    let store = plant();
    let silent = "SELECT s.town FROM sites s LEFT JOIN pump p ON p.device = s.device WHERE p.device IS NULL";
    assert_eq!(rows(&store, silent), ["Hull"]);
    let counts =
        "SELECT town, count(p.time), count(*) FROM pump p RIGHT JOIN sites USING (device) GROUP BY 1";
    assert_eq!(rows(&store, counts), ["Hull 0 1", "Leeds 8 8", "York 1 1"]);
    let both = "SELECT device, n, m FROM (SELECT device, count(*) n FROM s GROUP BY 1) a
                FULL JOIN (SELECT device, count(*) m FROM t GROUP BY 1) b USING (device) ORDER BY device";
    assert_eq!(rows(&exact(), both), ["a 6 2", "b 1 NULL", "c NULL 1"]);
}

#[test]
fn a_condition_in_on_keeps_the_row_and_one_in_where_does_not() {
    let store = exact();
    let join = "SELECT w, v FROM t LEFT JOIN s ON s.device = t.device AND s.time BETWEEN t.time AND t.time + INTERVAL '5s'";
    assert_eq!(rows(&store, &format!("{join} AND v > 2")), ["100 NULL", "200 4", "300 NULL"]);
    assert_eq!(rows(&store, &format!("{join} WHERE v > 2")), ["200 4"]);
    assert_eq!(rows(&store, &format!("{join} AND w = 100")), ["100 2", "200 NULL", "300 NULL"]);
}

#[test]
fn a_partner_in_doubt_gives_two_possible_rows() {
    let sql = "SELECT n, s.time FROM generate_series(1, 1) n LEFT JOIN s ON v > 0.45 AND time = '2024-05-01 00:00:05'";
    assert_eq!(rows(&regular(&["a"], 100), sql), ["1 00:05Z ?", "1 NULL ?"]);
}

#[test]
fn an_as_of_join_takes_the_nearest_row_in_its_direction() {
    let store = exact();
    let nearest = |comparison: &str, filter: &str| {
        let sql = format!(
            "SELECT w FROM s ASOF JOIN t MATCH_CONDITION ({comparison}) ON s.device = t.device {filter}"
        );
        rows(&store, &sql).join(" ")
    };
    assert_eq!(nearest("s.time >= t.time", ""), "NULL 100 100 200 200 200 NULL");
    assert_eq!(nearest("t.time < s.time", ""), "NULL NULL 100 200 200 200 NULL");
    assert_eq!(nearest("s.time <= t.time", ""), "100 100 200 NULL NULL NULL NULL");
    assert_eq!(nearest("s.time < t.time", ""), "100 200 200 NULL NULL NULL NULL");
    assert_eq!(nearest("s.time >= t.time", "WHERE s.time > '2024-05-01 00:03'"), "200");
    assert_eq!(nearest("s.time <= t.time", "WHERE s.time < '2024-05-01 00:00:01'"), "100");
    assert_eq!(nearest("s.time >= t.time", "WHERE w < 200"), "100 100");
    assert!(
        refusal(&store, "SELECT 1 FROM s ASOF JOIN t MATCH_CONDITION (s.time = t.time)")
            .contains("as in a.time >= b.time")
    );
}

#[test]
fn a_lateral_subquery_runs_for_each_row() {
    let sql = "SELECT w, v FROM t LEFT JOIN LATERAL
               (SELECT v FROM s WHERE s.device = t.device AND s.time <= t.time ORDER BY s.time DESC LIMIT 1) last ON true";
    assert_eq!(rows(&exact(), sql), ["100 2", "200 4", "300 NULL"]);
}

#[test]
fn first_and_last_of_a_join_pick_by_the_time_that_they_name() {
    let join = "FROM t LEFT JOIN s ON s.device = t.device AND s.time < t.time";
    assert_eq!(
        rows(&exact(), &format!("SELECT w, last(v, s.time) {join} GROUP BY 1")),
        ["100 1", "200 4", "300 NULL"]
    );
    assert!(refusal(&exact(), &format!("SELECT last(v) {join}")).contains("the time to pick by"));
    assert!(
        refusal(&plant(), "SELECT increase(energy) FROM sites LEFT JOIN pump USING (device)")
            .contains("subquery of its own")
    );
}

#[test]
fn a_time_that_is_null_can_have_a_partner() {
    let tariffs = "(VALUES (1, TIMESTAMPTZ '2024-01-01'), (2, NULL)) tariff (price, until)";
    let current = format!(
        "SELECT v, price FROM s LEFT JOIN {tariffs} ON until IS NULL OR time < until WHERE time > '2024-05-01 00:03'"
    );
    assert_eq!(rows(&exact(), &current), ["32 2"]);
    let counts = format!(
        "SELECT price, count(v) FROM {tariffs} LEFT JOIN s ON until IS NULL OR time < until
         WHERE until IS NULL OR until < '2024-02-01' GROUP BY 1"
    );
    assert_eq!(rows(&exact(), &counts), ["1 0", "2 7"]);
}

#[test]
fn a_left_join_of_a_static_table_keeps_totals_and_counters() {
    let store = plant();
    let join = "FROM pump p LEFT JOIN sites s ON s.device = p.device AND town <> 'York'";
    let of_devices = rows(&store, "SELECT sum(flow), increase(energy) FROM pump GROUP BY device");
    assert_eq!(
        rows(&store, &format!("SELECT town, sum(flow), increase(energy) {join} GROUP BY 1")),
        [format!("Leeds {}", of_devices[0]), format!("NULL {}", of_devices[1])]
    );
    assert_eq!(rows(&store, &format!("SELECT DISTINCT p.device {join} WHERE town IS NULL")), ["p2"]);
    let twice = format!("SELECT DISTINCT p.device, o.town {join} LEFT JOIN sites o ON o.code > s.code");
    assert_eq!(rows(&store, &twice), ["p1 Hull", "p1 York", "p2 NULL"]);
}

#[test]
fn an_as_of_join_may_limit_the_age_of_a_partner() {
    let sql = "SELECT w FROM s ASOF JOIN t MATCH_CONDITION (s.time >= t.time)
               ON s.device = t.device AND t.time > s.time - INTERVAL '12s'";
    assert_eq!(rows(&exact(), sql).join(" "), "NULL 100 100 200 NULL NULL NULL");
}

#[test]
fn a_quotient_is_its_own_partner() {
    let sql = "WITH m AS (SELECT n, n / 3.0 AS third FROM generate_series(2, 2) n)
               SELECT count(b.n) FROM m a LEFT JOIN m b ON a.third >= b.third";
    assert_eq!(rows(&exact(), sql), ["1"]);
}

#[test]
fn equal_buckets_are_a_window_for_a_join() {
    let sql = "SELECT w, sum(v) FROM s JOIN t ON s.device = t.device AND time_bucket('20s', s.time) = time_bucket('20s', t.time)
               GROUP BY 1";
    assert_eq!(rows(&exact(), sql), ["100 3", "200 8"]);
}

//! Tests that long results stream, and that what needs few rows holds and reads few.

use std::ops::ControlFlow;

use weir_query::{Cell, Column, Limits, Options, Row, RowReceiver, Statement};

use super::regular;
use crate::fixture::{NOW, answer};
use crate::support::memory::MemoryStore;

#[derive(Default)]
struct Rows(Vec<Vec<Cell>>);

impl RowReceiver for Rows {
    fn columns(&mut self, _: &[Column]) {}

    fn row(&mut self, row: Row) -> ControlFlow<()> {
        self.0.push(row.cells);
        ControlFlow::Continue(())
    }
}

/// Streams a query with memory for only a small part of the store's readings.
fn in_little_memory(store: &MemoryStore, sql: &str) -> Vec<Vec<Cell>> {
    let options =
        Options { limits: Limits { memory: 1_500_000, rows: 100, ..Limits::default() }, ..Options::new(NOW) };
    let mut rows = Rows::default();
    Statement::postgres(sql, &[])
        .stream(store, &options, &mut rows)
        .unwrap_or_else(|error| panic!("{sql}: {error}"));
    rows.0
}

fn fleet() -> MemoryStore {
    regular(&["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"], 1200)
}

#[test]
fn a_listing_streams_in_any_order_of_devices_and_time() {
    let store = fleet();
    for order in ["time, device", "time DESC, device", "device DESC, time"] {
        let sql = format!(
            "SELECT time, device, v FROM readings(s) WHERE time > '2024-05-01 00:00:10' ORDER BY {order}"
        );
        // A limit makes the rows be sorted all at once.
        assert!(
            in_little_memory(&store, &sql) == answer(&store, &format!("{sql} LIMIT 99999")).rows,
            "{sql}"
        );
    }
    let sql = "SELECT lag(v) OVER (PARTITION BY device ORDER BY time) FROM s";
    assert_eq!(in_little_memory(&store, sql).len(), 14_400);
}

#[test]
fn joins_hold_only_the_rows_that_can_have_a_partner() {
    let store = fleet();
    for (sql, rows) in [
        (
            "SELECT b.v FROM s a ASOF JOIN s b MATCH_CONDITION (a.time > b.time) USING (device) WHERE a.time >= '2024-05-01 00:19:50'",
            120,
        ),
        (
            "SELECT b.v FROM s a LEFT JOIN s b ON a.device = b.device AND a.time = b.time WHERE a.device = 'c'",
            1200,
        ),
        (
            "SELECT b.v FROM s a LEFT JOIN s b ON abs(a.time - b.time) < INTERVAL '1s' WHERE a.time = '2024-05-01 00:10'",
            144,
        ),
        (
            "SELECT name, max(v) FROM (VALUES ('a'), ('z')) names (name) LEFT JOIN s ON device = name GROUP BY 1",
            2,
        ),
    ] {
        assert_eq!(in_little_memory(&store, sql).len(), rows, "{sql}");
    }
}

#[test]
fn the_latest_rows_and_the_devices_of_a_join_need_no_scan() {
    let store = regular(&["a"], 10);
    let plan = |sql: &str| answer(&store, &format!("EXPLAIN {sql}")).to_table();
    let latest = plan("SELECT DISTINCT ON (device) device, v FROM s ORDER BY device, time DESC");
    assert!(latest.contains("backwards from the latest"), "{latest}");
    let silent = plan(
        "SELECT name FROM (VALUES ('z')) names (name) LEFT JOIN s ON device = name WHERE device IS NULL",
    );
    assert!(silent.contains("totals of rows"), "{silent}");
}

#[test]
fn a_condition_on_keys_moves_into_a_subquery() {
    let store = regular(&["a", "b"], 100);
    for inner in [
        "SELECT device, sum(v) AS x FROM s GROUP BY 1",
        "SELECT device, lag(v) OVER (PARTITION BY device ORDER BY time) AS x FROM s",
    ] {
        let sql = format!("SELECT x FROM ({inner}) u WHERE device = 'b'");
        assert!(answer(&store, &format!("EXPLAIN {sql}")).to_table().contains("filter devices"), "{sql}");
        let unmoved = format!("SELECT x FROM ({inner} LIMIT 999) u WHERE device = 'b'");
        assert_eq!(answer(&store, &sql), answer(&store, &unmoved));
    }
    let shared = "SELECT n FROM (SELECT device, count(*) OVER () AS n FROM s) u WHERE device = 'b' LIMIT 1";
    assert_eq!(crate::fixture::rows(&store, shared), ["200"]);
}

#[test]
fn a_condition_does_not_grow_along_a_chain_of_subqueries() {
    let chain: Vec<_> =
        (1..=25).map(|n| format!("c{n} AS (SELECT x + x + x + x AS x FROM c{})", n - 1)).collect();
    let sql = format!(
        "WITH c0 AS (SELECT v AS x FROM s), {} SELECT count(*) FROM c25 WHERE x > 0",
        chain.join(", ")
    );
    assert_eq!(crate::fixture::rows(&super::exact(), &sql), ["7"]);
}

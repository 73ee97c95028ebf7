//! Queries that run too long, clients that stop reading, and the limits on what a session may hold.

use std::net::TcpStream;
use std::thread;

use postgres::NoTls;
use postgres::error::SqlState;
use weir_testkit::until;

use super::{Port, assert_refused, lines, message, site_with};

const COUNT: &str = "SELECT count(*) FROM pump";
const ENDLESS: &str = "SELECT avg(a.flow * b.flow) FROM pump a JOIN pump b ON abs(a.time - b.time) < INTERVAL '1h' WHERE a.flow > b.flow";
const ROWS: i64 = 30_000;

/// Returns a query whose 30 MB of rows fit neither in the server's queue nor in the buffers of a socket.
fn large_listing() -> String {
    format!("SELECT flow, '{}' AS padding FROM pump", "x".repeat(1_000))
}

/// Logs in and sends a simple query, and reads nothing.
fn send_and_ignore(port: &Port, sql: &str) -> TcpStream {
    port.send(&message("Q", format!("{sql}\0").as_bytes()))
}

#[test]
fn a_query_ends_when_it_is_cancelled_or_times_out_or_its_client_leaves() {
    let port = Port::start(site_with(ROWS), "query = { max_time = '1h', max_concurrent = 1 }");
    let mut client = port.client();
    let token = client.cancel_token();
    thread::scope(|scope| {
        let query = scope.spawn(|| client.simple_query(ENDLESS));
        until("the query is cancelled", || token.cancel_query(NoTls).is_ok() && query.is_finished());
        assert_refused(query.join().unwrap(), &SqlState::QUERY_CANCELED, "user request");
    });

    let mut client = port.client();
    client.batch_execute("SET statement_timeout = '500ms'").unwrap();
    assert_refused(client.simple_query(ENDLESS), &SqlState::QUERY_CANCELED, "statement_timeout");

    let socket = send_and_ignore(&port, ENDLESS);
    until("it has the only turn", || client.simple_query(COUNT).is_err());
    drop(socket);
    port.site.await_value(COUNT, ROWS as u32);
}

#[test]
fn statement_timeout_cannot_raise_the_limit() {
    let port = Port::start(site_with(ROWS), "query.max_time = '500ms'");
    let outcome = port.client().simple_query(&format!("SET statement_timeout = '1h'; {ENDLESS}"));
    assert_refused(outcome, &SqlState::QUERY_CANCELED, "query.max_time");
}

#[test]
fn stalled_clients_hold_up_no_other() {
    let port = Port::start(site_with(ROWS), "query.max_concurrent = 1\nsql.max_waiting_queries = 1");
    let mut idle = port.client();
    idle.batch_execute(&format!("BEGIN; DECLARE c CURSOR FOR {}", large_listing())).unwrap();
    until("the cursor waits", || port.metric("sql_waiting_queries") == 1);
    let _deaf = send_and_ignore(&port, &large_listing());
    until("both wait", || port.metric("sql_waiting_queries") == 2);

    port.site.await_value(COUNT, ROWS as u32);
    assert_eq!(lines(&mut port.client(), COUNT), [ROWS.to_string()]);
    assert_refused(idle.simple_query("FETCH ALL FROM c"), &SqlState::QUERY_CANCELED, "to make room");
}

#[test]
fn a_client_that_takes_a_few_rows_now_and_then_holds_up_no_other() {
    let port = Port::start(site_with(ROWS), "query.max_concurrent = 1\nsql.max_waiting_queries = 1");
    let mut slow = port.client();
    let listing = large_listing();
    slow.batch_execute(&format!("BEGIN; DECLARE a CURSOR FOR {listing}; DECLARE b CURSOR FOR {listing}"))
        .unwrap();
    thread::scope(|scope| {
        let other = scope.spawn(|| lines(&mut port.client(), COUNT));
        // Each step is about one batch, so neither query waits long at a time.
        let outcome = (0..ROWS / 150).try_for_each(|_| {
            thread::sleep(std::time::Duration::from_millis(100));
            slow.batch_execute("MOVE 150 FROM a; MOVE 150 FROM b")
        });
        assert_refused(outcome, &SqlState::QUERY_CANCELED, "to make room");
        assert_eq!(other.join().unwrap(), [ROWS.to_string()]);
    });
}

#[test]
fn a_large_catalog_result_waits_like_any_other() {
    let port = Port::start(site_with(3), "");
    let mut client = port.client();
    client
        .batch_execute("BEGIN; DECLARE c CURSOR FOR SELECT version() FROM generate_series(1, 30000)")
        .unwrap();
    until("the cursor waits", || port.metric("sql_waiting_queries") == 1);
    assert_eq!(lines(&mut client, "FETCH ALL FROM c").len(), 30_000);
}

#[test]
fn no_statement_is_too_deep_for_the_stack() {
    let port = Port::start(site_with(3), "");
    let mut client = port.client();
    let shapes = [
        ("(", ")"),
        ("abs(", ")"),
        ("NOT ", ""),
        ("CASE WHEN flow > 0 THEN ", " END"),
        ("(SELECT ", ")"),
        ("1 UNION SELECT ", ""),
        ("", " + 1"),
        ("", "::text"),
    ];
    for (before, after) in shapes {
        for depth in [11, 23, 49, 148, 330, 495, 990, 3_990] {
            for (column, table) in [("flow", "pump"), ("relnatts", "pg_class")] {
                let sql =
                    format!("SELECT {}{column}{} FROM {table}", before.repeat(depth), after.repeat(depth));
                if let Err(error) = client.query(&sql, &[]) {
                    let is_clients_fault = error.code().is_some_and(|code| *code != SqlState::INTERNAL_ERROR);
                    assert!(is_clients_fault, "{before}{after} at depth {depth} in {table}: {error:?}");
                }
            }
        }
    }
    let deepest = format!("SELECT {}max(flow){} FROM pump", "abs(".repeat(23), ")".repeat(23));
    assert_eq!(lines(&mut client, &deepest), ["919.5"]);
    port.site.await_value(&deepest, 919.5);
}

#[test]
fn a_query_waits_for_its_client_only_so_long() {
    let port = Port::start(site_with(ROWS), "sql.max_client_wait = '2s'");
    let mut idle = port.client();
    idle.batch_execute(&format!("BEGIN; DECLARE c CURSOR FOR {}", large_listing())).unwrap();
    until("the cursor waits", || port.metric("sql_waiting_queries") == 1);
    let _deaf = send_and_ignore(&port, &large_listing());
    until("the second client has logged in", || port.metric("sql_logins_total{outcome=\"accepted\"}") == 2);
    until("both are given up", || {
        port.metric("sql_waiting_queries") == 0 && port.metric("sql_connections") == 1
    });
    assert_refused(idle.simple_query("MOVE ALL FROM c"), &SqlState::QUERY_CANCELED, "sql.max_client_wait");
}

#[test]
fn open_portals_take_turns_and_waiting_is_not_query_time() {
    let port = Port::start(site_with(ROWS), "query.max_concurrent = 1\nsql.max_waiting_queries = 2");
    let mut client = port.client();
    let mut transaction = client.transaction().unwrap();
    transaction.batch_execute("SET statement_timeout = '4s'").unwrap();
    let statement = transaction.prepare(&large_listing()).unwrap();
    let portals = [(); 3].map(|()| transaction.bind(&statement, &[]).unwrap());
    for round in 0..3 {
        for portal in &portals {
            assert_eq!(transaction.query_portal(portal, 10_000).unwrap().len(), 10_000);
        }
        if round == 0 {
            thread::sleep(std::time::Duration::from_secs(4));
        }
    }
    assert!(portals.iter().all(|portal| transaction.query_portal(portal, 0).unwrap().is_empty()));

    let declare = |index| format!("DECLARE c{index} CURSOR FOR {};", large_listing());
    let outcome = transaction.batch_execute(&(0..4).map(declare).collect::<String>());
    assert_refused(outcome, &SqlState::CONFIGURATION_LIMIT_EXCEEDED, "unfinished results");
    transaction.rollback().unwrap();
    until("the rollback has ended the queries", || port.metric("sql_waiting_queries") == 0);
}

#[test]
fn what_a_session_holds_is_limited() {
    let port = Port::start(site_with(3), "");
    let mut client = port.client();
    let huge = format!("SELECT '{}'", "x".repeat(3 << 20));
    assert_refused(client.simple_query(&huge), &SqlState::PROGRAM_LIMIT_EXCEEDED, "a message of");
    assert_refused(client.query(&huge, &[]), &SqlState::PROGRAM_LIMIT_EXCEEDED, "a message of");

    let devices = vec![""; 100_000];
    let outcome = client.query("SELECT flow FROM pump WHERE device = ANY($1)", &[&devices]);
    assert_refused(outcome, &SqlState::PROGRAM_LIMIT_EXCEEDED, "the parameters take");
    let wide = format!("SELECT {}1", "1, ".repeat(1_664));
    assert_refused(client.prepare(&wide), &SqlState::TOO_MANY_COLUMNS, "1664");
    assert_refused(client.simple_query(&wide), &SqlState::TOO_MANY_COLUMNS, "1664");

    let statements: Vec<_> = (0..1_000).map(|_| client.prepare("SHOW TimeZone").unwrap()).collect();
    assert_refused(
        client.prepare("SHOW TimeZone"),
        &SqlState::CONFIGURATION_LIMIT_EXCEEDED,
        "prepared statements",
    );
    let mut transaction = client.transaction().unwrap();
    let portals: Vec<_> = (0..64).map(|_| transaction.bind(&statements[0], &[]).unwrap()).collect();
    assert_refused(transaction.bind(&statements[0], &[]), &SqlState::CONFIGURATION_LIMIT_EXCEEDED, "portals");
    drop((portals, transaction, statements));
    assert_eq!(client.query_one("SHOW TimeZone", &[]).unwrap().get::<_, &str>(0), "UTC");
}

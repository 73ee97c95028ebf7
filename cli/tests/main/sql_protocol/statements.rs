//! Queries, cursors, transactions and notices.

use std::io::Read;
use std::time::SystemTime;

use postgres::error::SqlState;
use postgres::types::{FromSql, Type};
use weir_mqtt::Publication;
use weir_testkit::mqtt::publish;

use super::{POLICY, Port, assert_refused, instant, lines, site_with};
use crate::support::Site;

const FLOWS: &str = "SELECT flow FROM pump ORDER BY time";

/// A cell's bytes in hexadecimal, for the types that the client cannot decode.
struct Hex(String);

impl FromSql<'_> for Hex {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(hex::encode(raw)))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

#[test]
fn every_type_arrives_as_text_and_in_binary() {
    const SQL: &str = "SELECT device, max(flow), count(*), min(time), max(flow) > 1, max(time) - min(time), \
                       max(flow)::numeric, min(time)::date, min(time) AT TIME ZONE 'UTC' FROM pump GROUP BY device";
    let port = Port::start(site_with(3), "");
    let mut client = port.client();
    assert_eq!(
        lines(&mut client, SQL),
        ["p 919.5 3 2024-05-01 00:00:00+00 t 00:00:00.02 919.5 2024-05-01 2024-05-01 00:00:00"]
    );
    let row = client.query_one(SQL, &[]).unwrap();
    let types: Vec<_> = row.columns().iter().map(|column| column.type_().name()).collect();
    assert_eq!(
        types,
        ["text", "float8", "int8", "timestamptz", "bool", "interval", "numeric", "date", "timestamp"]
    );
    assert_eq!((row.get(0), row.get(1), row.get(2), row.get(4)), ("p", 919.5, 3_i64, true));
    assert_eq!([row.get::<_, SystemTime>(3), row.get(8)], [instant(0); 2]);
    let raw = [5, 6, 7].map(|index| row.get::<_, Hex>(index).0);
    assert_eq!(raw, ["0000000000004e200000000000000000", "000200000000000103971388", "000022b7"]);
}

#[test]
fn errors_have_their_codes_and_leave_the_session_usable() {
    let port = Port::start(site_with(3), "");
    let mut client = port.client();
    for (sql, code, words) in [
        ("SELECT flw FROM pump", SqlState::UNDEFINED_COLUMN, "did you mean \"flow\""),
        ("SELECT flow FROM pumps", SqlState::UNDEFINED_TABLE, "pumps"),
        ("SELECT nope(flow) FROM pump", SqlState::UNDEFINED_FUNCTION, "nope"),
        ("SELECT flow FROM pump WHERE", SqlState::SYNTAX_ERROR, ""),
        ("DELETE FROM pump", SqlState::READ_ONLY_SQL_TRANSACTION, "read-only"),
        ("CREATE TABLE t (a int)", SqlState::READ_ONLY_SQL_TRANSACTION, "read-only"),
        ("SET client_encoding = 'LATIN1'", SqlState::FEATURE_NOT_SUPPORTED, "UTF8"),
        ("FETCH c", SqlState::INVALID_CURSOR_NAME, "\"c\""),
    ] {
        assert_refused(client.simple_query(sql), &code, words);
        assert_refused(client.query(sql, &[]), &code, words);
    }
    assert_eq!(
        lines(&mut client, "-- ping\n; SELECT count(*) FROM pump; /* ; */ SHOW TimeZone;"),
        ["3", "UTC"]
    );
    client.batch_execute("SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL").unwrap();
    assert!(client.query("", &[]).unwrap().is_empty());
    for sql in
        ["SHOW TABLES", "DESCRIBE pump", "EXPLAIN SELECT count(*) FROM pump", "SHOW ALL", "SELECT version()"]
    {
        assert!(!client.query(sql, &[]).unwrap().is_empty(), "{sql}");
    }

    assert!(client.batch_execute("BEGIN; SAVEPOINT a; DROP TABLE pump").is_err());
    assert_refused(client.query(FLOWS, &[]), &SqlState::IN_FAILED_SQL_TRANSACTION, "ROLLBACK");
    assert_eq!(
        lines(&mut client, "ROLLBACK TO a; SHOW TRANSACTION ISOLATION LEVEL; COMMIT"),
        ["read committed"]
    );
    assert_eq!(port.metric("sql_errors_total"), 18);
}

#[test]
fn portals_and_cursors_resume_where_they_stopped() {
    let port = Port::start(site_with(5), "");
    let mut client = port.client();
    let mut transaction = client.transaction().unwrap();
    let portal = transaction.bind(FLOWS, &[]).unwrap();
    for expected in [&[0.5, 919.5][..], &[838.5, 757.5], &[676.5], &[]] {
        let rows = transaction.query_portal(&portal, 2).unwrap();
        assert_eq!(rows.iter().map(|row| row.get(0)).collect::<Vec<f64>>(), expected);
    }
    transaction.commit().unwrap();

    let declare = format!("BEGIN; DECLARE c CURSOR FOR {FLOWS}; DECLARE held CURSOR WITH HOLD FOR {FLOWS}");
    client.batch_execute(&declare).unwrap();
    assert_eq!(lines(&mut client, "FETCH 2 FROM c; MOVE c"), ["0.5", "919.5"]);
    assert_eq!(client.query_one("FETCH NEXT FROM c", &[]).unwrap().get::<_, f64>(0), 757.5);
    assert_refused(client.simple_query("COMMIT; FETCH c"), &SqlState::INVALID_CURSOR_NAME, "");
    assert_eq!(lines(&mut client, "FETCH ALL FROM held").len(), 5);
    assert_eq!(lines(&mut client, "BEGIN; ROLLBACK; FETCH held").len(), 0);
    client.batch_execute("DISCARD ALL").unwrap();
    assert_refused(client.simple_query("CLOSE held"), &SqlState::INVALID_CURSOR_NAME, "");

    let outcome = client.simple_query(&format!("{declare}; ROLLBACK; FETCH held"));
    assert_refused(outcome, &SqlState::INVALID_CURSOR_NAME, "held");

    let mut csv = String::new();
    let copy = "COPY (SELECT device, flow FROM pump ORDER BY time LIMIT 2) TO STDOUT (FORMAT csv, HEADER)";
    client.copy_out(copy).unwrap().read_to_string(&mut csv).unwrap();
    assert_eq!(csv, "device,flow\np,0.5\np,919.5\n");
}

#[test]
fn notices_say_what_plain_values_cannot() {
    let port = Port::start(site_with(100), "");
    let (mut client, notices) = port.client_with_notices();
    let mut notices_of = |sql| {
        client.batch_execute(sql).unwrap();
        notices
            .try_iter()
            .map(|notice| format!("{}: {}\n", notice.severity(), notice.message()))
            .collect::<String>()
    };
    assert_eq!(notices_of("SELECT count(*) FROM pump"), "");
    assert!(notices_of("SELECT level FROM pump WHERE level > 2").contains("rows are only possible"));
    assert!(notices_of("SELECT level > 2 FROM pump").contains("one of several"));
    assert!(notices_of("SET TIME ZONE 'Asia/Tokyo'").starts_with("NOTICE: TimeZone stays UTC"));
    assert!(
        notices_of("BEGIN; DECLARE c CURSOR FOR SELECT level > 2 FROM pump; FETCH c; END")
            .contains("one of several")
    );
    assert_eq!(notices_of("SET client_min_messages = warning; SELECT level > 2 FROM pump"), "");
}

#[test]
fn an_incomplete_answer_has_a_warning_and_a_nul_breaks_nothing() {
    let port = Port::start(Site::new(&POLICY.replace("1m", "1s")), "");
    let gateway = port.site.gateway();
    publish(port.site.local, &[Publication::new("sdm/pump/p", r#"{"flow":1,"state":"a\u0000b"}"#)]);
    port.site.await_value("SELECT count(flow) FROM pump", 1);
    drop(gateway);
    weir_testkit::until("the gateway is offline", || port.site.status()["state"] == "offline");

    let (mut client, notices) = port.client_with_notices();
    assert_eq!(lines(&mut client, "SELECT state, flow FROM pump"), ["a\u{fffd}b 1"]);
    let warning = notices.try_recv().unwrap();
    assert_eq!(warning.severity(), "WARNING");
    assert!(warning.message().contains("incomplete") && warning.message().contains("pump of gateway site-1"));
}

//! What is PostgreSQL's own, and what lies between the two engines. `make test-all` also runs the
//! whole of the `main` suite on PostgreSQL.

use std::collections::BTreeMap;
use std::fmt::Write;

use rusqlite::Connection;
use rusqlite::types::Value;
use weir_testkit::http::http;
use weir_testkit::postgres::{PASSWORD, Server, sql};
use weir_testkit::until;

use crate::support::Site;
use crate::support::readings::{POLICY, assert_exact, csv, replay_and_check, row_count};

#[test]
fn a_replay_is_exact_through_crashes_of_the_database() {
    let (site, mut server, data) = (Site::new(POLICY), Server::start(&[]), csv(1_500));
    let url = server.database().replace(&format!(":{PASSWORD}"), "");
    site.edit(
        "central.toml",
        "data_dir",
        &format!("store = '{url}'\nstore_password.file = 'password'\ndata_dir"),
    );
    site.write("password", "not-the-one");
    let refusal = site.refusal("central --config central.toml");
    assert!(
        refusal.contains("password authentication failed") && !refusal.contains("not-the-one"),
        "{refusal}"
    );
    site.write("password", PASSWORD);
    site.write("data.csv", &data);
    let (central, _gateway) = (site.central(), site.gateway());
    let mut replay = site.replay("data.csv", "1");
    for _ in 0..2 {
        let before = site.ledger("counted");
        until("frames are stored", || site.ledger("counted") > before);
        server.crash();
        until("central says that it is unwell", || http(site.http, "GET /healthz", "", "").0 == 503);
        assert_eq!(site.try_query("SELECT count(*) FROM pump"), None);
        server.restart();
        until("central is well", || http(site.http, "GET /healthz", "", "").0 == 200);
    }
    replay.finish();
    site.await_value("SELECT count(*) FROM pump", row_count(&data));
    site.await_complete("pump");
    assert_exact(&site, &[], "pump", &data);
    assert!(!central.log().contains(PASSWORD));
}

#[test]
fn tls_checks_the_servers_certificate() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "[broker]", "[broker]\ncertificates = true");
    site.weir("gateway add site-1");
    let file = |name| site.read(&format!("central/authority/{name}"));
    let server = Server::start(&[("server.crt", file("central.pem")), ("server.key", file("central.key"))]);
    let url = server.database() + "?sslmode=verify-full";
    site.write("limits.csv", "device,most\na,1\n");
    let import = |url: &str| site.attempt("weir", &["table", "import", "limits.csv", "--db", url]);
    import(&format!("{url}&sslrootcert=central/authority/ca.pem")).unwrap();
    let refusal = import(&url).unwrap_err();
    assert!(refusal.contains("certificate") && !refusal.contains(PASSWORD), "{refusal}");
    let plain = Server::shared().database() + "?sslmode=require&sslrootcert=central/authority/ca.pem";
    assert!(import(&plain).unwrap_err().contains("TLS"));
}

#[test]
fn both_engines_give_the_same_answers_and_the_views_have_the_totals() {
    let (site, url) = (Site::new(POLICY), Server::shared().database());
    // Many pages of periods that span months, with late readings and sums beyond 64 bits.
    let mut data = "time,device,flow,starts\n".to_owned();
    for row in 0..1_500_i64 {
        let time = 1_714_521_300 + if row % 3 == 2 { row / 3 - 20 } else { row / 3 };
        writeln!(data, "{time},p0,{}.5,{}", row * 37 % 101 - 50, i64::MAX - row).unwrap();
    }
    site.write("data.csv", &data);
    site.weir("simulate data.csv --policy policy.toml --frames frames.cbor --db direct.db");
    site.weir(&format!("ingest frames.cbor --db {url}"));
    assert_exact(&site, &["--db", &url], "pump", &data);
    for question in [
        "SELECT time_bucket('7s', time), count(*), sum(starts), avg(flow) FROM pump GROUP BY 1",
        "SELECT count(*), max(starts) FROM pump WHERE flow > 10 AND time > '2024-04-30T23:56:01.5Z'",
        "SELECT time, flow FROM pump ORDER BY time LIMIT 70",
    ] {
        let ask = |db| site.attempt("weir", &["query", "--db", db, question]).unwrap();
        assert_eq!(ask(&url), ask("direct.db"));
    }
    let starts: i128 = (0..1_500).map(|row| i128::from(i64::MAX - row)).sum();
    assert_eq!(
        sql(&url, "SELECT measure, sum(count), min(min), max(max) FROM weir.totals WHERE dimensions->>'device' = 'p0' GROUP BY 1 ORDER BY 1;
                   SELECT sum(sum), extract(epoch FROM min(time))::bigint, max(length) FROM weir.totals WHERE measure = 'starts';
                   SELECT gateway, stream, state, ledger->>'counted' FROM weir.streams"),
        [
            "flow 1500 -50.5 50.5".into(),
            format!("starts 1500 {} {}", i64::MAX - 1_499, i64::MAX),
            format!("{starts} 1714521280 00:00:01"),
            "local pump imported 1500".into()
        ]
    );
}

#[test]
fn any_time_and_any_text_can_be_stored() {
    let (site, url) =
        (Site::new("name = 'odd'\ntopic = 's/{device}'\nperiod = '1s'\n"), Server::shared().database());
    let lines =
        ["1999-12-31T23:59:59Z", "2024-01-31T23:59:59Z", "2024-02-01T00:00:00Z", "2100-01-01T00:00:00Z"].map(
            |time| {
                let payload = serde_json::json!({"time": time, "v": 1, "a\u{0}'?": 2}).to_string();
                serde_json::json!({"topic": "s/'; --?", "payload": payload, "arrival": time}).to_string()
            },
        );
    site.write("capture.jsonl", lines.join("\n"));
    let answers = ["odd.db", &url].map(|db| {
        site.weir(&format!("simulate capture.jsonl --policy policy.toml --db {db}"));
        site.attempt("weir", &["query", "--format", "json", "--db", db, "SELECT * FROM odd"]).unwrap()
    });
    assert_eq!(answers[0], answers[1]);
    site.weir(&format!("compact --db {url}"));
    let compacted = site.attempt("weir", &["query", "--format", "json", "--db", &url, "SELECT * FROM odd"]);
    assert_eq!(compacted.unwrap(), answers[0]);
    assert_eq!(
        sql(&url, "SELECT tablename FROM pg_tables WHERE tablename LIKE 'chunk\\_%\\_%' ORDER BY 1"),
        ["chunk_aged0_2024_01", "chunk_aged0_2024_02", "chunk_aged0_early", "chunk_aged0_late"]
    );
    let odd = r#"UPDATE weir.device SET dimensions = '{"a":"\u0000\\u0000"}'; SELECT DISTINCT dimensions->>'a' FROM weir.totals"#;
    assert_eq!(sql(&url, odd), ["\u{fffd}\\u0000"]);
}

fn tables(database: &Connection) -> Vec<String> {
    let mut names = database
        .prepare("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY 1")
        .unwrap();
    names.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

fn content(database: &Connection) -> BTreeMap<String, Vec<Vec<Value>>> {
    let rows = |table: &str| {
        let mut select = database.prepare(&format!("SELECT * FROM {table} ORDER BY 1")).unwrap();
        let columns = select.column_count();
        select
            .query_map([], |row| (0..columns).map(|column| row.get(column)).collect())
            .unwrap()
            .map(Result::unwrap)
            .collect()
    };
    tables(database).into_iter().map(|table| (table.clone(), rows(&table))).collect()
}

#[test]
fn every_table_survives_a_move_to_postgresql_a_backup_and_a_restore() {
    let (site, url) = (Site::new(POLICY), Server::shared().database());
    site.write("data.csv", csv(300));
    site.weir("simulate data.csv --policy policy.toml --db first.db");
    site.weir("compact --db first.db");
    site.write("data.csv", csv(200).replace("2024-", "2025-"));
    site.weir("simulate data.csv --policy policy.toml --db first.db");
    let first = Connection::open(site.path("first.db")).unwrap();
    for (table, rows) in content(&first) {
        // A restore decodes these to rebuild PostgreSQL's copy of the totals, so they keep their real rows.
        if ["recent", "segment", "chunk"].contains(&table.as_str()) {
            assert!(!rows.is_empty(), "{table}");
            continue;
        }
        first.execute_batch(&format!("DELETE FROM {table}")).unwrap();
        let mut columns = first.prepare("SELECT name, type FROM pragma_table_info(?)").unwrap();
        let cells =
            columns.query_map([&table], |row| <(String, String)>::try_from(row)).unwrap().map(|column| {
                let (name, kind) = column.unwrap();
                let is_wide = table.ends_with("_total") && ["sum", "min", "max"].contains(&name.as_str());
                match kind.as_str() {
                    _ if is_wide => "CASE n % 2 WHEN 0 THEN -n ELSE n || '00000000000000000000' END",
                    _ if name == "aged" => "n % 4",
                    // A restore closes the open requests, so that no command is published again.
                    _ if name == "is_open" => "0",
                    "INTEGER" => "n",
                    "REAL" => "n / 3.0",
                    "TEXT" => "'é' || char(0, 1) || n",
                    _ => "CAST(n AS BLOB)",
                }
            });
        let cells = cells.collect::<Vec<_>>().join(", ");
        let numbers =
            "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION SELECT n + 1 FROM numbers WHERE n < 1001)";
        first.execute_batch(&format!("{numbers} INSERT INTO {table} SELECT {cells} FROM numbers")).unwrap();
    }
    first.execute_batch("DELETE FROM result WHERE id > 900").unwrap();

    site.weir(&format!("restore first.db --db {url}"));
    site.weir(&format!("backup backup.db --db {url}"));
    site.weir("restore backup.db --config central.toml");
    let last = Connection::open(site.path("central/weir.db")).unwrap();
    assert!(content(&last) == content(&first));
    let counter = "SELECT seq FROM sqlite_sequence WHERE name = 'result'";
    assert_eq!(last.query_row(counter, [], |row| row.get(0)), Ok(1_001));
    let rebuilt = "SELECT EXISTS (TABLE weir.period_total), EXISTS (TABLE weir.recent_period_total)";
    assert_eq!(sql(&url, rebuilt), ["t t"]);
    let others = "SELECT relname FROM pg_class WHERE relnamespace = 'weir'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition
                  AND relname NOT IN ('central', 'weir_store', 'period_total', 'recent_period_total') ORDER BY 1";
    assert_eq!(sql(&url, others), tables(&first), "a table that only PostgreSQL has would be in no backup");

    assert!(site.refusal(&format!("restore backup.db --db {url}")).contains("holds data already"));
    assert!(site.refusal("backup backup.db --config central.toml").contains("there already"));
    assert!(site.refusal("restore policy.toml --db new.db").contains("not a database"));
    site.write("empty.db", "");
    assert!(site.refusal("restore empty.db --db new.db").contains("stored nothing"));
}

#[test]
fn a_central_that_moves_to_an_older_backup_on_postgresql_is_refilled() {
    let (site, url, data) = (Site::new(POLICY), Server::shared().database(), csv(1_000));
    site.write("data.csv", &data);
    let (central, _gateway) = (site.central(), site.gateway());
    replay_and_check(&site, "pump");
    site.await_complete("pump");
    site.weir("backup backup.db --config central.toml");
    assert_exact(&site, &["--db", "backup.db"], "pump", &data);
    let count = ["query", "--format", "json", "--db", "backup.db", "SELECT count(*) FROM pump"];
    assert!(site.attempt("weir", &count).unwrap().contains("\"complete\":false"));
    site.replay("data.csv", "max").finish();
    site.await_value("SELECT count(*) FROM pump", 2 * row_count(&data));
    central.stop();

    site.edit("central.toml", "data_dir", &format!("store = '{url}'\ndata_dir"));
    site.weir("restore backup.db --config central.toml");
    let _central = site.central();
    site.await_complete("pump");
    assert_exact(&site, &[], "pump", &format!("{data}{}", data.split_once('\n').unwrap().1));
}

//! A PostgreSQL that is slow, hung, full, out of connections or read-only.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use postgres::{Client, NoTls};
use weir_mqtt::Publication;
use weir_testkit::http::{http, metric};
use weir_testkit::mqtt::publish;
use weir_testkit::postgres::{PASSWORD, Server, sql};
use weir_testkit::{PATIENCE, until};

use crate::support::Site;
use crate::support::readings::{POLICY, row_count};

const COUNT: &str = "SELECT count(flow) FROM pump";
const CENTRALS_BACKENDS: &str =
    "FROM pg_stat_activity WHERE application_name = 'weir' AND datname = current_database()";

/// Returns a site whose central has these options in the URL of its store, and the URL without them.
fn site_on(server: &Server, options: &str) -> (Site, String) {
    let (site, url) = (Site::new(POLICY), server.database());
    site.edit("central.toml", "data_dir", &format!("store = '{url}{options}'\ndata_dir"));
    (site, url)
}

fn send_reading(site: &Site) {
    publish(site.local, &[Publication::new("sdm/pump/a", "{\"flow\":1}")]);
}

#[track_caller]
fn await_health(site: &Site, status: u16) {
    until(&format!("/healthz answers {status}"), || http(site.http, "GET /healthz", "", "").0 == status);
}

/// Processes of the test's own server, which are stopped until this is dropped.
struct Frozen(Vec<String>);

impl Frozen {
    fn new(processes: Vec<String>) -> Self {
        let frozen = Self(processes);
        frozen.signal("STOP");
        frozen
    }

    fn signal(&self, signal: &str) {
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", self.0.join(" "))]).status().unwrap();
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.signal("CONT");
    }
}

#[test]
fn central_answers_while_the_server_is_frozen_keeps_its_gateways_and_recovers() {
    let server = Server::start(&[]);
    let (site, url) = site_on(&server, "?reply_timeout=2&connect_timeout=2");
    site.edit("central.toml", "[broker]", "[broker]\ncertificates = true");
    let printed = site.weir("gateway add site-1");
    let (settings, _) = printed.split_once("[[stream]]").unwrap();
    let settings = settings.replace(":1883", &format!(":{}", site.local)).replace("gateway-data", "gateway");
    let stream = POLICY.replace("[tolerance]", "[stream.tolerance]");
    site.write("gateway.toml", format!("{settings}[[stream]]\n{stream}"));
    let (_central, gateway) = (site.central(), site.gateway());
    send_reading(&site);
    site.await_value(COUNT, 1);

    let mut processes = sql(&url, &format!("SELECT pid {CENTRALS_BACKENDS}"));
    processes.extend(sql(&url, "SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)"));
    let frozen = Frozen::new(processes);
    send_reading(&site);
    await_health(&site, 503);
    for request in ["GET /metrics", "GET /api/v1/query?sql=SHOW+TABLES"] {
        assert_eq!(http(site.http, request, "", "").0, 503, "{request}");
    }
    // A gateway that central knows gets in without the store.
    drop(gateway);
    let gateway = site.gateway();
    gateway.await_log("is up");

    drop(frozen);
    await_health(&site, 200);
    site.await_value(COUNT, 2);
    site.await_complete("pump");
}

#[test]
fn no_answer_is_complete_while_ingest_waits_for_a_lock() {
    let (site, url) = site_on(Server::shared(), "?reply_timeout=600");
    let (_central, _gateway) = (site.central(), site.gateway());
    send_reading(&site);
    site.await_value(COUNT, 1);
    site.await_complete("pump");

    let mut other = Client::connect(&url, NoTls).unwrap();
    other.batch_execute("BEGIN; LOCK weir.gateway IN EXCLUSIVE MODE").unwrap();
    send_reading(&site);
    await_health(&site, 503);
    assert_eq!(site.try_query(COUNT).unwrap()["complete"], false);
    assert_eq!(http(site.http, "GET /metrics", "", "").0, 200);
    drop(other);
    site.await_value(COUNT, 2);
    site.await_complete("pump");
}

#[test]
fn a_wait_for_a_lock_ends_at_the_server_too_and_is_no_internal_error() {
    let (site, url) = site_on(Server::shared(), "?reply_timeout=1");
    let (_central, _gateway) = (site.central(), site.gateway());
    send_reading(&site);
    site.await_value(COUNT, 1);
    let mut other = Client::connect(&url, NoTls).unwrap();
    other.batch_execute("BEGIN; LOCK weir.recent").unwrap();
    assert_eq!(http(site.http, "GET /api/v1/query?sql=SELECT+sum(flow)+FROM+pump", "", "").0, 503);
    until("nothing waits", || {
        sql(&url, &format!("SELECT count(*) {CENTRALS_BACKENDS} AND wait_event_type = 'Lock'")) == ["0"]
    });
}

#[test]
fn visitors_of_a_slow_page_take_two_connections_and_hold_up_nobody_else() {
    let (site, url) = site_on(Server::shared(), "");
    let _central = site.central();
    let mut other = Client::connect(&url, NoTls).unwrap();
    other.batch_execute("BEGIN; LOCK weir.page").unwrap();
    let visit = |_| {
        let mut socket = TcpStream::connect(("127.0.0.1", site.http)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
            .write_all(b"GET /api/v1/pages/none HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n")
            .unwrap();
        socket
    };
    let visitors: Vec<_> = (0..30).map(visit).collect();
    let waiting = || {
        sql(&url, &format!("SELECT count(*) {CENTRALS_BACKENDS} AND wait_event_type = 'Lock'"))[0]
            .parse::<u32>()
            .unwrap()
    };
    until("visitors wait for the lock", || waiting() >= 2);
    assert_eq!(http(site.http, "GET /api/v1/status", "", "").0, 200);
    assert_eq!(waiting(), 2);
    drop(other);
    for mut visitor in visitors {
        let mut response = String::new();
        visitor.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.1 404"), "{response}");
    }
}

#[test]
fn a_connection_that_was_made_while_the_database_was_read_only_is_made_again() {
    let (site, url) = site_on(Server::shared(), "");
    let (central, _gateway) = (site.central(), site.gateway());
    let (mut admin, name) = (Client::connect(&url, NoTls).unwrap(), url.rsplit('/').next().unwrap());
    let mut run = |statement: String| admin.batch_execute(&statement).unwrap();
    run(format!("ALTER DATABASE {name} SET default_transaction_read_only = on"));
    run(format!("SELECT pg_terminate_backend(pid) {CENTRALS_BACKENDS}"));
    central.await_log("read-only transaction");
    await_health(&site, 503);
    assert_eq!(http(site.http, "PUT /api/v1/webhooks/w", "", r#"{"url": "http://127.0.0.1:1"}"#).0, 503);
    send_reading(&site);

    run(format!("ALTER DATABASE {name} RESET default_transaction_read_only"));
    await_health(&site, 200);
    site.await_value(COUNT, 1);
    site.await_complete("pump");
}

#[test]
fn a_server_that_is_out_of_connections_fails_queries_for_a_while_and_not_ingest() {
    let (site, url) = (Site::new(POLICY), Server::shared().database());
    let name = url.rsplit('/').next().unwrap();
    // The limit does not apply to a superuser.
    sql(&url, &format!("CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT 1"));
    sql(&url, &format!("GRANT CREATE ON DATABASE {name} TO {name}"));
    let limited = url.replace("//weir:", &format!("//{name}:"));
    site.edit("central.toml", "data_dir", &format!("store = '{limited}'\ndata_dir"));
    let (_central, _gateway) = (site.central(), site.gateway());
    send_reading(&site);
    until("the reading is stored", || sql(&url, "SELECT sum(count) FROM weir.totals") == ["1"]);
    let (status, response) = http(site.http, "GET /api/v1/query?sql=SHOW+TABLES", "", "");
    assert!(status == 503 && response.contains("too many connections"), "{response}");
    await_health(&site, 200);

    sql(&url, &format!("ALTER ROLE {name} CONNECTION LIMIT -1"));
    site.await_value(COUNT, 1);
}

#[test]
fn a_full_database_is_named_and_refuses_no_frame() {
    let (site, url) = site_on(Server::shared(), "");
    let (central, _gateway) = (site.central(), site.gateway());
    sql(
        &url,
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
         CREATE TRIGGER fail BEFORE INSERT ON weir.slice EXECUTE FUNCTION fail();
         CREATE TRIGGER fail BEFORE INSERT ON weir.webhook EXECUTE FUNCTION fail()",
    );
    send_reading(&site);
    central.await_log("cannot store frames");
    until("/healthz says so", || http(site.http, "GET /healthz", "", "").1.contains("its store is full"));
    assert_eq!(http(site.http, "PUT /api/v1/webhooks/w", "", r#"{"url": "http://127.0.0.1:1"}"#).0, 507);

    sql(&url, "DROP FUNCTION fail CASCADE");
    site.await_value(COUNT, 1);
    await_health(&site, 200);
    assert_eq!(metric(site.http, "weir_central_refused_messages_total"), 0);
}

#[test]
fn central_stops_reading_its_broker_while_ingest_waits_and_then_catches_up() {
    let (site, url) = site_on(Server::shared(), "?reply_timeout=600");
    let _brokers = site.use_mosquitto();
    let (central, _gateway) = (site.central(), site.gateway());
    site.await_online();
    let mut other = Client::connect(&url, NoTls).unwrap();
    other.batch_execute("BEGIN; LOCK weir.gateway IN EXCLUSIVE MODE").unwrap();
    send_reading(&site);
    await_health(&site, 503);
    // Together these are twice what the inbox holds, and each is within its sender's share.
    let large = |index| Publication::new(format!("cdm/g{index}/s"), vec![0; 2 << 20]);
    publish(site.broker, &(0..32).map(large).collect::<Vec<_>>());
    until("the inbox is full", || central.log().contains("central's inbox is full"));

    drop(other);
    central.await_log("fell behind its broker");
    until("all are read", || metric(site.http, "weir_central_refused_messages_total") == 32);
    site.await_value(COUNT, 1);
    site.await_complete("pump");
    assert!(!central.log().contains("lost the broker"));
}

#[test]
fn a_store_of_version_1_is_read_and_backed_up_as_it_is() {
    let (site, url) = (Site::new(POLICY), Server::shared().database());
    sql(&url, include_str!("../golden/v1/postgres.sql"));
    site.write("golden.db", include_bytes!("../golden/v1/weir.db"));
    // As a replica does, this connection refuses even temporary tables.
    let read_only = format!("{url}?options=-c%20default_transaction_read_only%3Don");
    site.weir(&format!("backup backup.db --db {url}"));
    site.weir(&format!("backup second.db --db {read_only}"));
    let ask = |db| {
        let question = "SELECT count(*), sum(flow), max(voltage) FROM pump";
        site.attempt("weir", &["query", "--format=csv", "--db", db, question]).unwrap()
    };
    let rows = row_count(include_str!("../golden/v1/data.csv")).div_ceil(3);
    assert!(ask(&url).contains(&format!("\n{rows},")), "{}", ask(&url));
    for db in [&*url, &read_only, "backup.db", "second.db"] {
        assert_eq!(ask(db), ask("golden.db"));
        assert!(site.weir(&format!("status --db {db}")).contains("site-1"));
    }
    assert_eq!(sql(&url, "SELECT version, to_regclass('weir.link') FROM weir.weir_store"), ["1 null"]);

    // Central migrates it before its pools open their connections.
    site.edit("central.toml", "data_dir", &format!("store = '{url}'\ndata_dir"));
    let _central = site.central();
    site.await_value("SELECT count(*) FROM pump", rows);
    assert_eq!(sql(&url, "SELECT version, to_regclass('weir.link') FROM weir.weir_store"), ["2 link"]);
}

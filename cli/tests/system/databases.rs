//! A PostgreSQL that is slow, hung or read-only.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use postgres::{Client, NoTls};
use weir_mqtt::Publication;

use crate::support::postgres::{Server, sql};
use crate::support::readings::POLICY;
use crate::support::{PATIENCE, Site, http, publish, until};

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
    site.write("gateway.toml", printed.replace("1883", &site.local.to_string()).replace("\"1m\"", "'1s'"));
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
    other.batch_execute("BEGIN; LOCK weir.total").unwrap();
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

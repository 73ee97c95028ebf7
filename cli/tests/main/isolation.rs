//! One client's or query's fault holds up no other.

use axum::Router;
use weir_cdm::time::{self, MILLISECOND, MINUTE, Time, rfc3339};
use weir_mqtt::tls::TlsFiles;
use weir_service::now;
use weir_testkit::frames::{frame, message};
use weir_testkit::http::{ONE_CLIENT, await_hang_up, begin_request, serve};
use weir_testkit::http::{http, metric};
use weir_testkit::mqtt::{publish, subscribe};
use weir_testkit::{PATIENCE, until};

use crate::support::Site;
use crate::support::readings::POLICY;

#[test]
fn a_frame_that_the_database_refuses_keeps_no_other_out() {
    let site = Site::new(POLICY);
    let _central = site.central();
    let start = time::floor(now(), MINUTE);
    let frames = [("before", &["a"][..]), ("bad", &["a", "a"]), ("after", &["a", "b"])];
    publish(site.broker, &frames.map(|(gateway, devices)| message(gateway, &frame(devices, 0, start))));
    site.await_value("SELECT count(v) FROM s", 3);
    until("the frame is counted", || metric(site.http, "weir_central_refused_messages_total") == 1);
    assert_eq!(http(site.http, "GET /healthz", "", "").0, 200);
}

#[test]
fn the_first_and_last_times_stop_neither_continuous_queries_nor_retention() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "[broker]", "[retention]\ntotals = '1d'\nhourly = '1d'\n[broker]");
    let central = site.central();
    publish(site.broker, &[message("g", &frame(&["a"], 0, time::floor(now(), MINUTE)))]);
    site.await_value("SELECT count(v) FROM s", 1);
    for (name, options) in [
        ("yearly", "--window 365d --delay 1d --precision 1"),
        ("longest", "--window 36500d --slide 365d"),
        ("sized", "--window auto --slide 1s --max-distance 1 --delay 0s"),
    ] {
        let command = ["continuous", "add", name, "SELECT count(v) FROM s"];
        site.attempt("weir", &[&command[..], &options.split(' ').collect::<Vec<_>>()].concat()).unwrap();
    }
    site.weir("budget set 10MB/day --pool");
    let (first, last) = (time::floor(Time::MIN + MINUTE, MINUTE), time::floor(Time::MAX - MINUTE, MINUTE));
    let frames = [frame(&["a"], 1, last), frame(&["a"], 2, first), frame(&["a"], 3, first + 90 * MINUTE)];
    publish(site.broker, &frames.map(|frame| message("g", &frame)));
    site.await_value("SELECT count(v) FROM s", 4);

    // Retention has its first pass when central starts.
    drop(central);
    let mut central = site.central();
    let results = subscribe(site.broker, "results/sized");
    for _ in 0..3 {
        results.recv_timeout(PATIENCE).unwrap();
    }
    site.await_value("SELECT count(v) FROM s WHERE time < '1700-01-01'", 2);
    let earliest = site.try_query("SELECT min(time) FROM s").unwrap()["rows"][0][0].to_string();
    assert!(earliest.contains(&rfc3339(first)), "{earliest}");
    assert!(!central.has_ended() && !central.log().contains("held up"));
}

#[test]
fn slow_continuous_queries_hold_up_neither_a_quick_one_nor_a_client() {
    const ENDLESS: &str = "SELECT avg(a.flow * b.flow) FROM pump a JOIN pump b \
                           ON abs(a.time - b.time) < INTERVAL '1h' WHERE a.flow > b.flow";
    let site = Site::new(POLICY);
    let start = time::floor(now(), MINUTE) - 10 * MINUTE;
    let rows = (0..30_000)
        .map(|row| format!("{},p,{}\n", rfc3339(start + row * 10 * MILLISECOND), row * 7_919 % 1_000));
    site.write("data.csv", format!("time,device,flow\n{}", rows.collect::<String>()));
    std::fs::create_dir(site.path("central")).unwrap();
    site.weir(&format!("simulate data.csv --policy policy.toml --db {}", site.db));
    site.edit("central.toml", "[broker]", "[query]\nmax_time = '1h'\nmax_concurrent = 1\n[broker]");
    let _central = site.central();

    let add = |name, sql, window| {
        site.attempt("weir", &["continuous", "add", name, sql, "--window", window, "--slide", "1s"]).unwrap()
    };
    let follower = site.spawn("weir", &["query", "--follow", ENDLESS, "--window", "15m", "--slide", "1s"]);
    follower.await_log("Following");
    for name in ["slow-1", "slow-2", "slow-3"] {
        add(name, ENDLESS, "15m");
    }
    let results = subscribe(site.broker, "results/+");
    add("quick", "SELECT count(*) FROM pump", "1s");
    for _ in 0..6 {
        assert_eq!(results.recv_timeout(PATIENCE).unwrap().1["query"], "quick");
    }
    site.await_value("SELECT count(*) FROM pump", 30_000);
    assert!(!site.weir("continuous list").contains("limit"), "the slow queries are still at work");
}

#[test]
fn a_tls_handshake_has_a_time_limit() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "[broker]", "[broker]\ncertificates = true");
    site.weir("gateway add site-1");
    let files =
        TlsFiles { cert: Some("central.pem".into()), key: Some("central.key".into()), ..TlsFiles::default() };
    let tls = files.server(&site.path("central/authority")).unwrap();
    let (_server, port) = serve(Some(tls), Router::new(), ONE_CLIENT);
    await_hang_up(begin_request(port, "\x16\x03\x01"));
}

#[test]
fn half_sent_requests_leave_central_files_for_its_gateways_and_are_dropped() {
    let site = Site::new(POLICY);
    let command = format!("ulimit -n 128; exec '{}' central --config central.toml", crate::support::WEIR);
    let central = site.spawn("sh", &["-c", &command]);
    central.await_log("serving http");
    let mut clients: Vec<_> =
        (0..125).map(|_| begin_request(site.http, "GET /healthz HTTP/1.1\r\nHo")).collect();
    publish(site.broker, &[message("g", &frame(&["a"], 0, time::floor(now(), MINUTE)))]);
    await_hang_up(clients.swap_remove(0));
    site.await_value("SELECT count(v) FROM s", 1);
}

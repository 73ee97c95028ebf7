//! One client's or query's fault holds up no other.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use axum::Router;
use axum::routing::{get, post};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use weir_cdm::time::{self, MILLISECOND, MINUTE, Time, rfc3339};
use weir_central::hub;
use weir_central::store::is_retryable;
use weir_mqtt::Publication;
use weir_mqtt::tls::{TlsFiles, TlsServer};
use weir_service::http::Limits;
use weir_service::now;

use crate::retention::age_into_days;
use crate::standing::{answer_due, register};
use crate::support::readings::POLICY;
use crate::support::{PATIENCE, Site, http, metric, publish, subscribe, until};
use crate::world::{START, World, totals_of};

/// A plain frame of the stream `s` with one reading from each device, at the start of a minute.
pub fn frame(devices: &[&str], position: u64, start: Time) -> Value {
    let mut entries = vec![
        json!({"stream": {"name": "s"}}),
        json!({"measure": {"name": "v", "text": false, "unit": null}}),
    ];
    entries.extend(devices.iter().map(|name| json!({"device": {"dimensions": [["device", name]]}})));
    entries.extend((0..devices.len()).map(|index| json!({"series": {"device": index, "measure": 0}})));
    let group = |index| {
        let total = json!({"count": 1, "sum": 5, "min": 5, "max": 5});
        let block = json!({"series": index, "kind": "gauge", "exponent": 0, "tolerance": "0",
            "total": total, "detail": "raw", "items": [[start, 5]]});
        json!({"device": index, "start": start, "length": MINUTE, "rows": 1, "blocks": [block]})
    };
    json!({
        "version": 1,
        "slice": {"run": 1, "start": position, "length": devices.len(), "last": false},
        "generation": 1,
        "watermark": start + MINUTE,
        "revision": false,
        "coarseness": null,
        "ledger": {"counted": devices.len()},
        "catalogue": {"first": 0, "entries": entries},
        "groups": (0..devices.len()).map(group).collect::<Vec<_>>(),
    })
}

pub fn message(gateway: &str, frame: &Value) -> Publication {
    let mut bytes = Vec::new();
    ciborium::into_writer(frame, &mut bytes).unwrap();
    Publication::new(format!("cdm/{gateway}/s"), bytes)
}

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

/// Returns the JSON pointers of all the numbers in a value.
fn numbers(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Number(_) => vec![path.into()],
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| numbers(item, &format!("{path}/{index}")))
            .collect(),
        Value::Object(fields) => {
            fields.iter().flat_map(|(name, field)| numbers(field, &format!("{path}/{name}"))).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn no_number_in_a_frame_holds_up_another_gateway_status_the_controller_or_retention() {
    let mut world = World::new(1);
    register(&world, json!({"sql": "SELECT count(v) FROM s", "window": "1h"}));
    let start = time::floor(START, MINUTE);
    let last_millisecond = time::floor(Time::MAX, MILLISECOND);
    let extremes = [
        json!(0),
        json!(u32::MAX),
        json!((1_u64 << 62) - 1),
        json!(last_millisecond),
        json!(-last_millisecond),
        json!(u64::MAX),
    ];
    let sound = |devices, position| {
        let mut frame = frame(devices, position, start);
        frame["ledger"]["shed"] = 0.into();
        frame
    };
    let mut faults = vec![[sound(&["a", "a"], 0), sound(&["a", "a"], 2)]];
    for path in numbers(&sound(&["a"], 0), "") {
        for extreme in &extremes {
            // The second frame adds to whatever the first has left in the store.
            faults.push([0, 1].map(|position| {
                let mut frame = sound(&["a"], position);
                *frame.pointer_mut(&path).unwrap() = extreme.clone();
                frame
            }));
        }
    }
    for (index, [first, second]) in faults.iter().enumerate() {
        let bad = format!("bad-{index}");
        let batch =
            [message(&bad, first), message("good", &sound(&["a"], index as u64)), message(&bad, second)];
        world.hub.handle_messages(&batch, world.now).unwrap_or_else(|error| panic!("{first}: {error:#}"));
    }
    let expected = totals_of(vec![5; faults.len()]);
    assert_eq!(world.totals(" WHERE gateway = 'good'"), expected);
    assert!(!world.query("SELECT count(v) FROM s").is_null());
    assert!(hub::fleet(world.hub.store(), world.now).unwrap().gateways.len() > faults.len() / 3);
    world.hub.steer(world.hub.term().unwrap(), world.now).unwrap();
    answer_due(&world);
    age_into_days(&mut world);
    assert_eq!(world.totals(" WHERE gateway = 'good'"), expected);
    let items = world.query("SELECT time FROM s WHERE gateway = 'good'")["rows"].as_array().unwrap().len();
    assert!(items <= 3, "a day's total is at most its first reading, its last, and those between");
}

#[test]
fn a_panic_undoes_its_own_change_and_no_other() {
    let world = World::new(1);
    let written = world.hub.store().write(|tables| {
        tables.add_webhook("before", "")?;
        let failure = tables.attempt::<()>(|| tables.add_webhook("bad", "").map(|()| panic!("on purpose")));
        assert!(!is_retryable(&failure.unwrap_err()));
        tables.add_webhook("later", "")
    });
    written.unwrap();
    let names: Vec<_> = world.hub.store().webhooks().unwrap().into_iter().map(|(name, ..)| name).collect();
    assert_eq!(names, ["before", "later"]);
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

/// Returns the runtime, which ends the server when it is dropped, and the port.
pub fn serve(tls: Option<TlsServer>, routes: Router, limits: Limits) -> (Runtime, u16) {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(weir_service::http::serve(listener, tls, routes, limits));
    (runtime, port)
}

fn begin_request(port: u16, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(text.as_bytes()).unwrap();
    socket
}

/// Waits for the server to hang up, and returns how many bytes it had sent.
#[track_caller]
fn await_hang_up(mut socket: TcpStream) -> usize {
    let mut received = Vec::new();
    if let Err(error) = socket.read_to_end(&mut received) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    received.len()
}

const BRIEF: Duration = Duration::from_millis(500);
const ONE_CLIENT: Limits =
    Limits { max_connections: 1, head_timeout: BRIEF, stall_timeout: BRIEF, body_timeout: PATIENCE };

#[test]
fn a_client_that_stalls_at_any_point_gives_up_its_connection_to_the_next() {
    const LARGE: usize = 64 << 20;
    let routes = Router::new()
        .route("/", post(|body: String| async { body }))
        .route("/large", get(|| async { vec![0_u8; LARGE] }));
    let (_server, port) = serve(None, routes, ONE_CLIENT);
    for stalled in [
        "",
        "POST / HTTP/1.1\r\nHo",
        "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf",
        "POST / HTTP/1.1\r\nContent-Length: 0\r\n\r\n",
        "GET /large HTTP/1.1\r\n\r\n",
    ] {
        let socket = begin_request(port, stalled);
        let next = begin_request(port, "POST / HTTP/1.1\r\nConnection: close\r\n\r\n");
        assert!(await_hang_up(next) > 0, "{stalled}");
        assert!(await_hang_up(socket) < LARGE, "{stalled}");
    }
}

#[test]
fn a_full_server_closes_connections_that_wait_and_finishes_the_requests_that_it_has() {
    let routes = Router::new().route("/", post(|body: String| async { body }));
    let endless = 2 * PATIENCE;
    let limits =
        Limits { max_connections: 2, head_timeout: endless, stall_timeout: endless, body_timeout: endless };
    let (_server, port) = serve(None, routes, limits);
    let mut uploading = begin_request(port, "POST / HTTP/1.1\r\nContent-Length: 8\r\n\r\nhalf");
    for waiting in ["POST / HTTP/1.1\r\nHo", "POST / HTTP/1.1\r\n\r\nPOST / HTTP/1.1\r\nHo"] {
        let socket = begin_request(port, waiting);
        assert!(await_hang_up(begin_request(port, "POST / HTTP/1.1\r\nConnection: close\r\n\r\n")) > 0);
        await_hang_up(socket);
    }
    let mut response = String::new();
    uploading.write_all(b"done").unwrap();
    uploading.read_to_string(&mut response).unwrap();
    assert!(response.ends_with("halfdone"), "{response}");
}

#[test]
fn a_body_that_trickles_in_has_a_deadline() {
    let routes = Router::new().route("/", post(|body: String| async { body }));
    let (_server, port) = serve(None, routes, Limits { body_timeout: BRIEF, ..Limits::default() });
    let mut socket = begin_request(port, "POST / HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n");
    until("the server hangs up", || socket.write_all(b"x").is_err());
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

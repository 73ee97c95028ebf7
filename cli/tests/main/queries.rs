//! Drill-down, continuous queries, static tables and webhooks.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};
use weir_cdm::time::SECOND;
use weir_mqtt::Publication;
use weir_mqtt::link::Received;
use weir_mqtt::tls::TlsFiles;
use weir_service::http::Limits;
use weir_testkit::http::http;
use weir_testkit::mqtt::{dialer, publish};
use weir_testkit::{PATIENCE, block_on, until};

use crate::support::readings::{POLICY, csv};
use crate::support::{Site, WEIR};

fn ask(site: &Site, within: &str, sql: &str) -> Value {
    serde_json::from_str(
        &site.attempt("weir", &["query", "--format", "json", "--within", within, sql]).unwrap(),
    )
    .unwrap()
}

#[test]
fn within_zero_is_the_raw_answer_and_moves_only_the_edge_slices() {
    let site = Site::new(&POLICY.replace("flow = 1", "flow = 20"));
    let (_central, gateway) = (site.central(), site.gateway());
    let data = csv(1_000);
    let (header, rows) = data.split_once('\n').unwrap();
    let rows: Vec<_> = rows.lines().collect();
    // Five slices, each of two whole periods.
    for (index, part) in rows.chunks(204).enumerate() {
        site.write("part.csv", format!("{header}\n{}", part.join("\n")));
        until("a period begins", || weir_service::now() % SECOND / 100_000_000 == 2);
        site.replay("part.csv", "max").finish();
        site.await_value("SELECT count(*) FROM pump", (index as u32 + 1) * 204);
    }
    let window = |from: &str, to: &str| {
        format!(
            "SELECT count(flow), sum(flow), min(flow), max(flow) FROM pump WHERE time >= '2024-05-01T00:00:{from}Z' AND time < '2024-05-01T00:00:{to}Z'"
        )
    };
    let hundredths: Vec<i64> = rows[138..867]
        .iter()
        .map(|row| (row.split(',').nth(2).unwrap().parse::<f64>().unwrap() * 100.0).round() as i64)
        .collect();
    assert!(rows[138].contains(":01.35Z") && rows[867].contains(":08.5Z"));
    let sql = window("01.345", "08.495");
    let before = site.try_query(&sql).unwrap();
    assert_ne!(before["rows"][0][1]["low"], before["rows"][0][1]["high"]);

    let exact = ask(&site, "0", &sql);
    let truth = weir_testkit::totals_of(hundredths);
    for (index, cell) in exact["rows"][0].as_array().unwrap().iter().enumerate() {
        let expected = truth[index] as f64 / if index == 0 { 1.0 } else { 100.0 };
        assert_eq!([cell["low"].as_f64(), cell["high"].as_f64()], [Some(expected); 2], "{exact}");
    }
    let cost = &exact["drill_down"];
    assert!(
        cost["met"] == true && cost["slices"] == 2 && (100..3_000).contains(&cost["bytes"].as_u64().unwrap()),
        "{cost}"
    );
    assert_eq!(
        ask(&site, "0", &sql)["drill_down"],
        json!({"met": true, "slices": 0, "bytes": 0, "notes": []})
    );
    assert_eq!(ask(&site, "1e9", &window("03.345", "05.495"))["drill_down"]["slices"], 0);

    gateway.stop();
    until("central hears the farewell", || site.status()["state"] == "stopped");
    let sql = window("03.345", "05.495");
    assert_eq!(ask(&site, "0", &sql)["drill_down"]["notes"], json!(["site-1 is offline"]));
    std::fs::remove_dir_all(site.path("gateway/journal")).unwrap();
    let _gateway = site.gateway();
    site.await_online();
    let best = ask(&site, "0", &sql);
    assert_eq!(
        (&best["drill_down"]["met"], &best["drill_down"]["notes"]),
        (&json!(false), &json!(["site-1: the journal has moved on"]))
    );
    assert_eq!(best["rows"], site.try_query(&sql).unwrap()["rows"]);
}

/// Takes one request, answers it with `status`, and gives its idempotency key and body.
fn serve_one(listener: &TcpListener, status: u16) -> (String, Value) {
    listener.set_nonblocking(true).unwrap();
    let (socket, _) = weir_testkit::eventually("the webhook is called", || listener.accept().ok());
    socket.set_nonblocking(false).unwrap();
    let mut reader = BufReader::new(&socket);
    let headers: Vec<_> =
        reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| headers.iter().find_map(|line| line.strip_prefix(name)).unwrap().to_owned();
    let mut body = vec![0; header("content-length: ").parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    write!(&socket, "HTTP/1.1 {status} X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
    (header("idempotency-key: "), serde_json::from_slice(&body).unwrap())
}

#[test]
fn one_query_joins_a_table_to_a_stream_and_acts_through_restarts() {
    let site = Site::new(POLICY);
    let (central, _gateway) = (site.central(), site.gateway());
    let flow = |device: &str, value: u32| {
        publish(
            site.local,
            &[Publication::new(format!("sdm/pump/{device}"), format!(r#"{{"flow": {value}}}"#))],
        )
    };
    flow("a", 1);
    site.await_value("SELECT count(flow) FROM pump", 1);
    site.write("limits.csv", "device;most\r\na;10,5\r\nb;100\r\n");
    assert_eq!(site.weir("table import limits.csv"), "limits has 2 rows of device, most\n");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    site.weir(&format!("webhook add pager http://{}/page", listener.local_addr().unwrap()));
    let sql = "SELECT pump.device, max(flow) FROM pump JOIN limits ON pump.device = limits.device WHERE flow > most GROUP BY 1";
    let add = |sql| {
        site.attempt(
            "weir",
            &[
                "continuous",
                "add",
                "excess",
                sql,
                "--window",
                "1s",
                "--webhook",
                "pager",
                "--topic",
                "alerts",
                "--precision",
                "2",
            ],
        )
    };
    assert!(add("SELECT max(flw) FROM pump").unwrap_err().contains("flw"));
    add(sql).unwrap();
    assert!(site.refusal("webhook drop pager").contains("excess"));
    let followers = [
        site.spawn("weir", &["query", "--follow", "excess"]),
        site.spawn("weir", &["query", "--follow", "--window", "1s", "SELECT sum(flow) FROM pump"]),
    ];
    followers.iter().for_each(|follower| follower.await_log("Following"));

    let published: Vec<_> = block_on(async {
        let mut subscriber = dialer(site.broker);
        subscriber.filters = vec!["results/excess".into(), "alerts".into()];
        let mut link = subscriber.connect().await.unwrap();
        std::thread::scope(|scope| {
            drop(scope.spawn(|| [("b", 5), ("a", 4_321)].map(|(device, value)| flow(device, value))))
        });
        let mut topics = Vec::new();
        while topics.len() < 2 {
            let messages = link.receive().await.unwrap().into_iter().filter_map(Received::into_message);
            topics.extend(
                messages
                    .filter(|(message, _)| String::from_utf8_lossy(&message.payload).contains("4321"))
                    .map(|(message, _)| message.topic),
            );
        }
        topics
    });
    assert!(published.contains(&"alerts".into()) && published.contains(&"results/excess".into()));
    followers[0].await_log("4321");
    followers[1].await_log("432");

    let first = serve_one(&listener, 503);
    drop(central);
    let _central = site.central();
    assert_eq!(serve_one(&listener, 200), first);
    assert_eq!(
        (&first.1["rows"], &first.1["precise"]),
        (&json!([["a", {"value": 4321, "low": 4321, "high": 4321}]]), &json!(true))
    );
    assert_eq!(site.weir("continuous list").lines().count(), 1);
    flow("b", 101);
    while serve_one(&listener, 200).1["rows"][0][0] != "b" {}
}

#[test]
fn a_webhook_is_trusted_by_the_roots_that_the_system_names() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "[broker]", "[broker]\ncertificates = true");
    site.weir("gateway add site-1");
    site.write("data.csv", csv(10));
    site.weir(&format!("simulate data.csv --policy policy.toml --db {}", site.db));
    let files =
        TlsFiles { cert: Some("central.pem".into()), key: Some("central.key".into()), ..TlsFiles::default() };
    let (called, calls) = std::sync::mpsc::channel();
    let routes = axum::Router::new().fallback(move |body: String| async move { called.send(body).unwrap() });
    let tls = files.server(&site.path("central/authority")).unwrap();
    let (_server, port) = weir_testkit::http::serve(Some(tls), routes, Limits::default());

    let central = site.central();
    site.weir(&format!("webhook add pager https://127.0.0.1:{port}/"));
    let add = [
        "continuous",
        "add",
        "q",
        "SELECT count(*) FROM pump",
        "--window",
        "1s",
        "--delay",
        "0s",
        "--webhook",
        "pager",
    ];
    site.attempt("weir", &add).unwrap();
    central.await_log("UnknownIssuer");
    drop(central);
    let _central = site.spawn(
        "env",
        &["SSL_CERT_FILE=central/authority/ca.pem", WEIR, "central", "--config", "central.toml"],
    );
    assert!(calls.recv_timeout(PATIENCE).unwrap().contains(r#""query":"q""#));
}

#[test]
fn every_documented_route_exists_and_csv_is_exported() {
    let site = Site::new(POLICY);
    let _central = site.central();
    let document: Value = serde_json::from_str(include_str!("../../../central/openapi.json")).unwrap();
    let paths = document["paths"].as_object().unwrap();
    for (path, methods) in paths {
        for method in methods.as_object().unwrap().keys().filter(|key| *key != "parameters") {
            // The body of this one never ends.
            let method = if path == "/api/v1/live" { "head" } else { method };
            let (status, response) = http(
                site.http,
                &format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], "")),
                "",
                "",
            );
            // These two routes exist, and say that the thing which the path names does not.
            let is_absent =
                ["no page is published", "there is no request"].iter().any(|text| response.contains(text));
            assert!([200, 204, 400].contains(&status) || is_absent, "{method} {path}: {response}");
        }
    }
    // Central generates what it serves from its table of routes, so no route is missing from the document.
    let (_, response) = http(site.http, "GET /api/v1/openapi.json", "", "");
    let (_, served) = response.split_once("\r\n\r\n").unwrap();
    assert!(serde_json::from_str::<Value>(served).unwrap() == document, "run `make api`");
    let (_, response) =
        http(site.http, "POST /api/v1/query", "", r#"{"sql": "SHOW TABLES", "format": "csv"}"#);
    assert!(response.contains("text/csv") && response.contains("weir-complete: true"), "{response}");
}

#[test]
fn a_query_past_the_time_limit_is_refused_with_the_remedy() {
    let site = Site::new(POLICY);
    site.write("data.csv", csv(20_000));
    std::fs::create_dir(site.path("central")).unwrap();
    site.weir(&format!("simulate data.csv --policy policy.toml --db {}", site.db));
    site.edit("central.toml", "[broker]", "[query]\nmax_time = '1ms'\n[broker]");
    let _central = site.central();
    assert!(
        site.attempt("weir", &["query", "SELECT median(flow) FROM pump WHERE voltage > 230"])
            .unwrap_err()
            .contains("query.max_time")
    );
}

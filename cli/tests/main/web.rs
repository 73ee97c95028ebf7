//! The routes that the dashboard uses, and the Grafana dashboard. The browser's tests are in `dashboards/tests`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};
use weir_mqtt::Publication;
use weir_testkit::http::http;
use weir_testkit::mqtt::publish;
use weir_testkit::until;

use crate::support::Site;
use crate::support::readings::POLICY;

const ADMIN: &str = "Authorization: Bearer admin-0123456789abcdef\r\n";
const READER: &str = "Authorization: Bearer read-0123456789abcdef\r\n";

fn body((status, response): (u16, String)) -> Value {
    assert_eq!(status, 200, "{response}");
    serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
}

fn send_flows(site: &Site, devices: &[&str]) {
    let message = |device| Publication::new(format!("sdm/pump/{device}"), r#"{"flow": 7}"#);
    publish(site.local, &devices.iter().map(message).collect::<Vec<_>>());
    site.await_value("SELECT count(*) FROM pump", devices.len() as u32);
}

#[test]
fn the_apps_are_served_under_a_strict_policy() {
    let site = Site::new(POLICY);
    let _central = site.central();
    for page in ["/", "/playground"] {
        let (status, response) = http(site.http, &format!("GET {page}"), "", "");
        assert!(
            status == 200 && response.contains("content-security-policy: default-src 'none'"),
            "{response}"
        );
        assert!(!response.contains("'unsafe-"), "{response}");
        let script = response.split('"').find(|link| link.ends_with(".js")).unwrap().trim_start_matches('.');
        let (_, headers) = http(site.http, &format!("HEAD {script}"), "Accept-Encoding: br, gzip\r\n", "");
        assert!(["text/javascript", "immutable", "encoding: gzip"].iter().all(|text| headers.contains(text)));
    }
    assert_eq!(http(site.http, "GET /assets/none.js", "", "").0, 404);
}

#[test]
fn a_published_page_shows_anyone_its_answer_and_nothing_else() {
    let site = Site::new(POLICY);
    site.write("admin.token", "admin-0123456789abcdef");
    site.write("read.token", "read-0123456789abcdef");
    let open = (site.central(), site.gateway());
    send_flows(&site, &["a", "b"]);
    drop(open);
    site.edit(
        "central.toml",
        "[broker]",
        "[tokens]\nadmin.file = 'admin.token'\nread.file = 'read.token'\n[broker]",
    );
    let _central = site.central();
    let call = |request: &str, token, body: &str| http(site.http, request, token, body);
    let roles = ["", READER, ADMIN].map(|token| body(call("GET /api/v1/session", token, ""))["role"].clone());
    assert_eq!(roles, ["anyone", "reader", "admin"]);

    let put = |token, sql: &str| {
        call("PUT /api/v1/pages/flow", token, &json!({"title": "Flow", "sql": sql}).to_string())
    };
    assert_eq!(
        ["", READER, ADMIN].map(|token| put(token, "SELECT sum(flow) AS total FROM pump").0),
        [401, 403, 204]
    );
    assert!(put(ADMIN, "SELECT sum(flwo) FROM pump").1.contains("flwo"));
    let page = body(call("GET /api/v1/pages/flow", "", ""));
    assert_eq!(
        (&page["answer"]["rows"][0][0]["low"], &page["answer"]["complete"]),
        (&json!(14), &json!(false))
    );
    assert!(!["pump", "site-1"].iter().any(|name| page.to_string().contains(name)), "{page}");
    for private in ["pages", "live", "catalogue", "catalogue/pump"] {
        assert_eq!(call(&format!("GET /api/v1/{private}"), "", "").0, 401, "{private}");
    }

    put(ADMIN, "SELECT count(*) FROM pump");
    assert_eq!(body(call("GET /api/v1/pages/flow", "", ""))["answer"]["rows"][0][0]["low"], 2);
    assert_eq!(body(call("GET /api/v1/pages", READER, ""))[0]["sql"], "SELECT count(*) FROM pump");
    assert_eq!(
        [READER, ADMIN, ADMIN].map(|token| call("DELETE /api/v1/pages/flow", token, "").0),
        [403, 204, 400]
    );
    assert_eq!(call("GET /api/v1/pages/flow", "", "").0, 404);
}

#[test]
fn news_of_the_fleet_is_pushed_and_its_devices_can_be_searched() {
    let site = Site::new(POLICY);
    let _central = site.central();
    let mut socket = TcpStream::connect(("127.0.0.1", site.http)).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket.write_all(b"GET /api/v1/live HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
    let mut events = BufReader::new(socket).lines().map(Result::unwrap).filter(|line| !line.is_empty());
    assert_eq!(events.find(|line| line.starts_with("data:")).unwrap(), r#"data: {"gateways":[]}"#);
    let _gateway = site.gateway();
    send_flows(&site, &["North-1", "north-2", "south-1"]);
    assert!(events.take(30).any(|line| line.contains(r#""counted":3"#)));

    let get = |path: &str| http(site.http, &format!("GET /api/v1/catalogue{path}"), "", "");
    assert_eq!(body(get(""))["streams"][0]["dimensions"], json!(["device"]));
    for (filter, total) in [
        ("", 3),
        ("search=NORTH+site", 2),
        ("gateway=site-2", 0),
        ("dimensions=%7B%22device%22:%22north-2%22%7D", 1),
    ] {
        assert_eq!(body(get(&format!("/pump?{filter}")))["total"], total, "{filter}");
    }
    assert_eq!(body(get("/pump"))["devices"][0]["measures"][0]["name"], "flow");
    assert_eq!(["/tank", "/pump?dimensions=north", "/pump?device=a"].map(|path| get(path).0), [400; 3]);
}

#[test]
fn every_metric_in_the_grafana_dashboard_exists() {
    let site = Site::new(POLICY);
    let _services = [site.central(), site.gateway()];
    site.weir("budget set 1GB/day --pool");
    send_flows(&site, &["a"]);
    until("the gateway has its budget", || site.status()["steering_version"] != 0);
    let scraped = [site.http, site.gateway_http].map(|port| http(port, "GET /metrics", "", "").1).concat();
    let dashboard: Value =
        serde_json::from_str(include_str!("../../../dashboards/grafana/weir.json")).unwrap();
    let text = format!("{} {}", dashboard["panels"], dashboard["templating"]);
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let named: Vec<_> = words.filter(|word| word.starts_with("weir_")).collect();
    assert!(named.len() > 10, "{named:?}");
    for name in named {
        assert!(scraped.contains(&format!("# TYPE {name} ")), "neither program has {name}");
    }
}

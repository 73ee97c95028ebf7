//! `weir decode`, `weir simulate` and a gateway's metrics say why values were left out.

use serde_json::{Value, json};
use weir_mqtt::Publication;
use weir_testkit::http::{http, metric};
use weir_testkit::mqtt::publish;
use weir_testkit::until;

use crate::support::Site;

const POLICY: &str = "name = 's'\ntopic = 's'\nperiod = '1s'\ngrace = '0s'\nmax_series = 1\n";
const PAYLOADS: [&str; 4] =
    [r#"{"weir_id":"a:1","v":1,"w":null}"#, r#"{"weir_id":"a:1","v":1,"w":null}"#, r#"{"v":2,"x":1}"#, "{"];

fn site_with_capture() -> Site {
    let site = Site::new(POLICY);
    let lines = PAYLOADS.map(|payload| {
        json!({"topic": "s", "payload": payload, "arrival": "2026-03-10T09:00:00Z"}).to_string()
    });
    site.write("capture.jsonl", lines.join("\n"));
    site
}

#[test]
fn decode_explains_each_message_and_ends_with_a_summary() {
    let site = site_with_capture();
    let output =
        site.command("weir", &["decode", "capture.jsonl", "--policy", "policy.toml"]).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.len(), 4);
    assert_eq!(lines[0]["notes"][0]["field"], "w");
    assert!(lines[1]["duplicate"].is_string() && lines[3]["rejected"].is_string(), "{printed}");
    assert_eq!(lines[2]["causes"], json!({"too_many_series": 1}));
    let summary = String::from_utf8(output.stderr).unwrap();
    for part in
        ["2 read, 1 duplicate, 1 rejected", "1 value absent (no_value)", "1 value refused (too_many_series)"]
    {
        assert!(summary.contains(part), "{part} in {summary}");
    }
}

#[test]
fn simulate_reports_the_causes_and_the_warnings() {
    let site = site_with_capture();
    let command = "simulate capture.jsonl --policy policy.toml";
    let report: Value = serde_json::from_str(&site.weir(&format!("{command} --format json"))).unwrap();
    assert_eq!(report["causes"], json!({"no_value": 1, "too_many_series": 1}));
    assert_eq!([&report["ledger"]["absent_values"], &report["ledger"]["refused_values"]], [1, 1]);
    assert!(report["warnings"][0]["advice"].as_str().unwrap().contains("max_series"), "{report}");
    let text = site.weir(command);
    assert!(text.contains("1 value absent (no_value)") && text.contains("warning on s: "), "{text}");
}

#[test]
fn a_gateway_counts_the_causes_in_its_metrics() {
    let site = Site::new(POLICY);
    let _gateway = site.gateway();
    publish(site.local, &PAYLOADS.map(|payload| Publication::new("s", payload)));
    until("the frame is made", || {
        http(site.gateway_http, "GET /metrics", "", "").1.contains("too_many_series")
    });
    for labels in [r#"effect="absent",cause="no_value""#, r#"effect="refused",cause="too_many_series""#] {
        assert_eq!(
            metric(site.gateway_http, &format!(r#"weir_gateway_causes_total{{stream="s",{labels}}}"#)),
            1
        );
    }
}

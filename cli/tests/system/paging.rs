//! Alarms on their way to Alertmanager, and to stand-ins for Slack, Teams and PagerDuty.

use std::sync::{Arc, Mutex};

use axum::http::Uri;
use serde_json::{Value, json};
use weir_cdm::time::{HOUR, rfc3339};
use weir_mqtt::Publication;
use weir_service::http::Limits;
use weir_testkit::mqtt::publish;
use weir_testkit::{await_port, free_port, until};

use crate::support::{Process, Site};

const POLICY: &str = "name = 'pump'\ntopic = 'sdm/pump/{device}'\nperiod = '1s'\ntolerance.flow = 1\n";
const WEBHOOKS: &str = "--webhook alertmanager --webhook slack --webhook teams --webhook pagerduty";
const ROUTING_KEY: &str = "0123456789abcdef0123456789abcdef";

/// The path and the body of each call that the stand-ins have had.
type Calls = Arc<Mutex<Vec<(String, Value)>>>;

/// Starts an Alertmanager that passes each change on to `/pager` at this port.
fn start_alertmanager(site: &Site, pager_port: u16) -> (Process, u16) {
    let config = json!({
        "route": { "receiver": "pager", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s" },
        "receivers": [{
            "name": "pager",
            "webhook_configs": [{ "url": format!("http://127.0.0.1:{pager_port}/pager"), "send_resolved": true }],
        }],
    });
    site.write("alertmanager.yml", config.to_string());
    let port = free_port();
    let listen = format!("--web.listen-address=127.0.0.1:{port}");
    let options = [
        "--config.file=alertmanager.yml",
        "--storage.path=alertmanager",
        "--cluster.listen-address=",
        &listen,
    ];
    let process = site.spawn("prometheus-alertmanager", &options);
    await_port(port);
    (process, port)
}

/// Checks a call's required fields, and returns the alarm's name and whether the call raises it.
fn read_call(path: &str, body: &Value) -> (String, bool) {
    let text = |value: &Value| {
        value.as_str().filter(|text| !text.is_empty()).unwrap_or_else(|| panic!("{body}")).to_owned()
    };
    let read_summary =
        |summary: String| (summary.split(' ').next().unwrap().to_owned(), summary.contains(" raised "));
    match path {
        "/pager" => (text(&body["commonLabels"]["alertname"]), body["status"] == "firing"),
        "/slack" => {
            assert!(!text(&body["text"]).contains(['<', '>']), "{body}");
            read_summary(text(&body["text"]))
        }
        "/teams" => {
            let attachment = &body["attachments"][0];
            assert_eq!(body["type"], "message");
            assert_eq!(attachment["contentType"], "application/vnd.microsoft.card.adaptive");
            assert_eq!(attachment["content"]["type"], "AdaptiveCard");
            read_summary(text(&attachment["content"]["body"][1]["inlines"][0]["text"]))
        }
        _ => {
            assert_eq!([&body["routing_key"], &body["payload"]["severity"]], [ROUTING_KEY, "critical"]);
            assert_eq!(body["payload"]["source"], "site-1");
            assert!(
                text(&body["dedup_key"]).len() <= 255 && text(&body["payload"]["summary"]).len() <= 1_024
            );
            assert!(["trigger", "resolve"].contains(&text(&body["event_action"]).as_str()));
            (text(&body["payload"]["class"]), body["event_action"] == "trigger")
        }
    }
}

/// Waits until each receiver has had as many calls as `expected` has, and requires that they are those.
#[track_caller]
fn await_pages(calls: &Calls, expected: &[(String, bool)]) {
    for receiver in ["/pager", "/slack", "/teams", "/pagerduty"] {
        let pages = || -> Vec<_> {
            let calls = calls.lock().unwrap();
            calls
                .iter()
                .filter(|(path, _)| path == receiver)
                .map(|(path, body)| read_call(path, body))
                .collect()
        };
        until(&format!("{receiver} is told {:?}", expected.last()), || pages().len() >= expected.len());
        assert_eq!(pages(), expected, "{receiver}");
    }
}

#[test]
fn each_fault_pages_once_and_clears_once_and_a_replay_pages_nobody() {
    let site = Site::new(POLICY);
    let calls = Calls::default();
    let recorded = calls.clone();
    let routes = axum::Router::new().fallback(move |uri: Uri, body: String| async move {
        recorded.lock().unwrap().push((uri.path().into(), serde_json::from_str(&body).unwrap()));
    });
    let (_stand_ins, port) = weir_testkit::http::serve(None, routes, Limits::default());
    let (_alertmanager, alertmanager_port) = start_alertmanager(&site, port);
    let (_central, gateway) = (site.central(), site.gateway());
    site.await_online();
    site.write("headers.txt", format!("X-Routing-Key: {ROUTING_KEY}\n"));
    site.weir(&format!(
        "webhook add alertmanager http://127.0.0.1:{alertmanager_port} --format alertmanager"
    ));
    for format in ["slack", "teams", "pagerduty"] {
        site.weir(&format!("webhook add {format} http://127.0.0.1:{port}/{format} --format {format} --header-file headers.txt"));
    }
    let add_alarm = |line: &str| {
        let words = shlex::split(&format!("alarm add {line} {WEBHOOKS}")).unwrap();
        site.attempt("weir", &words.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
    };
    add_alarm(r#"dry --stream pump --when "flow < 5 AND state = 'running'" --for 2s --hold 1s"#);
    add_alarm(r#"trip --stream pump --when "state = 'fault'" --hold 1s"#);
    let message = |payload: Value| Publication::new("sdm/pump/<p1>", payload.to_string());

    let start = weir_service::now() - 15 * 24 * HOUR;
    let old_row = |hour: i64| {
        let state = if hour % 5 == 4 { "fault" } else { "running" };
        message(json!({ "time": rfc3339(start + hour * HOUR), "flow": hour % 5, "state": state }))
    };
    publish(site.local, &(0..14 * 24).map(old_row).collect::<Vec<_>>());
    site.await_value("SELECT count(flow) FROM pump", 14 * 24);
    until("the replay's alarms are listed as late", || {
        site.weir("alarms --format json").contains(r#""late":true"#)
    });

    let mut expected = Vec::new();
    let mut expect = |name: &str, is_raised: bool| {
        expected.push((name.to_owned(), is_raised));
        await_pages(&calls, &expected);
    };
    for (name, state) in [("dry", "running"), ("trip", "fault")] {
        publish(site.local, &[(); 3].map(|()| message(json!({ "flow": 0, "state": state }))));
        expect(name, true);
        publish(site.local, &[message(json!({ "flow": 40, "state": "running" }))]);
        expect(name, false);
    }

    add_alarm("dead --silent 20s");
    drop(gateway);
    expect("dead", true);
    assert!(site.weir("alarms").starts_with("Raised now:"));
    let _gateway = site.gateway();
    expect("dead", false);
}

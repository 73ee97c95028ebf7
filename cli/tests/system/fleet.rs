//! Sites that are enrolled, given streams and alarms, replaced and removed from central.

use std::fs;

use serde_json::{Value, json};
use weir_mqtt::Publication;
use weir_testkit::http::http;
use weir_testkit::mqtt::{publish, subscribe};
use weir_testkit::{PATIENCE, compiled_modules, eventually, free_port, until};

use crate::support::readings::POLICY;
use crate::support::{Process, Site};

const TANK_POLICY: &str = "name = 'tank'\ntopic = 'sdm/tank/{device}'\nperiod = '1s'\ntolerance.level = 2\n";
const REMOTE: &str = "--remote-streams sdm/# --remote-commands cmd/#";

/// An enrolled box that is running.
struct Station {
    process: Process,
    port: u16,
}

impl Station {
    /// Runs an invitation's line with the box's files in `folder`, and returns the port for its devices.
    fn enroll(site: &Site, line: &str, folder: &str) -> Result<u16, String> {
        let port = free_port();
        let options = format!("--config {folder}/gateway.toml --listen 127.0.0.1:{port}");
        let words = shlex::split(&format!("{line} {options}")).unwrap();
        let arguments: Vec<_> = words[1..].iter().map(String::as_str).collect();
        site.attempt(&words[0], &arguments).map(|_| port)
    }

    fn start(site: &Site, line: &str, folder: &str) -> Self {
        let port = Self::enroll(site, line, folder).unwrap();
        fs::create_dir_all(compiled_modules()).unwrap();
        std::os::unix::fs::symlink(compiled_modules(), site.path(&format!("{folder}/gateway-data/compiled")))
            .unwrap();
        let process = site.spawn("weir-gateway", &["--config", &format!("{folder}/gateway.toml")]);
        process.await_log("devices can publish");
        Self { process, port }
    }

    fn send(&self, topic: &str, payload: &Value) {
        publish(self.port, &[Publication::new(topic, payload.to_string())]);
    }
}

fn site_with_certificates() -> Site {
    let site = Site::new(POLICY);
    site.edit("central.toml", "[broker]", "[broker]\ncertificates = true");
    site.write("tank.toml", TANK_POLICY);
    site
}

fn gateways(site: &Site, filters: &str) -> Vec<Value> {
    serde_json::from_str(&site.weir(format!("gateway list --format json {filters}").trim_end())).unwrap()
}

#[track_caller]
fn await_stream(site: &Site, id: &str, name: &str) {
    until("the gateway runs the stream", || {
        let gateway = gateways(site, id).remove(0);
        gateway["state"] == "online"
            && gateway["setup_version"] == gateway["wanted_setup_version"]
            && gateway["streams"].as_array().unwrap().iter().any(|stream| stream["name"] == name)
    });
}

#[track_caller]
fn await_totals(site: &Site, levels: &[u32]) {
    site.await_value("SELECT count(level) FROM tank", levels.len() as u32);
    site.await_value("SELECT sum(level) FROM tank", levels.iter().sum::<u32>());
}

#[test]
fn forty_sites_are_enrolled_steered_replaced_and_removed_with_exact_totals() {
    let site = site_with_certificates();
    let _central = site.central();
    let ids: Vec<_> = (0..40).map(|number| format!("site-{number:02}")).collect();
    let north = site.weir(&format!("gateway invite {} --label zone=north {REMOTE}", ids[..39].join(" ")));
    let south = site.weir(&format!("gateway invite site-39 --label zone=south {REMOTE}"));
    let lines = north.lines().chain(south.lines());
    let mut stations: Vec<_> = lines.zip(&ids).map(|(line, id)| Station::start(&site, line, id)).collect();
    until("all are online", || gateways(&site, "--state online").len() == 40);
    assert_eq!(site.weir("gateway list").lines().count(), 41);

    site.weir("stream add tank.toml --to zone=north");
    site.weir("alarm add overflow --stream tank --when level>900 --to zone=north");
    assert_eq!(gateways(&site, "site-39")[0]["streams"], json!([]));
    site.weir("gateway label site-39 zone=north");
    await_stream(&site, "site-39", "tank");
    let mut levels: Vec<u32> = (0..39).map(|number| 100 + number).chain([950]).collect();
    for (station, level) in stations.iter().zip(&levels) {
        station.send("sdm/tank/t1", &json!({ "level": level }));
    }
    await_totals(&site, &levels);
    until("the alarm has reached the gateway that got its label later", || {
        site.weir("alarms").contains("overflow raised at site-39")
    });

    let line = site.weir("gateway invite site-07");
    let old_box = std::mem::replace(&mut stations[7], Station::start(&site, &line, "spare"));
    old_box.process.await_log("NotAuthorized");
    // Once the new box has answered a question, the status is its own and not the old one's.
    site.weir("gateway logs site-07 --wait 2m");
    await_stream(&site, "site-07", "tank");
    old_box.send("sdm/tank/t1", &json!({ "level": 500 }));
    stations[7].send("sdm/tank/t1", &json!({ "level": 7 }));
    levels.push(7);
    await_totals(&site, &levels);

    site.weir("gateway remove site-08");
    stations[8].send("sdm/tank/t1", &json!({ "level": 600 }));
    stations[9].send("sdm/tank/t1", &json!({ "level": 9 }));
    levels.push(9);
    await_totals(&site, &levels);
    assert_eq!(gateways(&site, "").len(), 39);
    let (_, metrics) = http(site.http, "GET /metrics", "", "");
    assert!(metrics.contains("site-09") && !metrics.contains("site-08"));
    site.await_complete("tank");
    await_totals(&site, &levels);
}

#[test]
fn a_used_or_expired_invitation_is_refused() {
    let site = site_with_certificates();
    let _central = site.central();
    assert!(site.refusal("gateway invite all").contains("--to"));
    let line = site.weir("gateway invite a");
    Station::enroll(&site, &line, "first").unwrap();
    let refusal = Station::enroll(&site, &line, "second").unwrap_err();
    assert!(refusal.contains("has been used"), "{refusal}");
    assert!(!site.path("second/gateway.toml").exists());

    let line = site.weir("gateway invite b --expires 1s");
    std::thread::sleep(std::time::Duration::from_millis(1_100));
    let refusal = Station::enroll(&site, &line, "third").unwrap_err();
    assert!(refusal.contains("expired"), "{refusal}");
}

#[test]
fn central_acts_only_within_the_gateways_remote_table() {
    let site = site_with_certificates();
    let _central = site.central();
    let station = Station::start(&site, &site.weir(&format!("gateway invite a {REMOTE}")), "a");
    site.await_online();
    let devices = subscribe(station.port, "#");

    let refusal = site.refusal("send other/valve 1 --to a");
    assert!(refusal.contains("remote.commands"), "{refusal}");
    for _ in 0..2 {
        assert_eq!(site.weir("send cmd/valve 2 --to a --id open"), "a: published\n");
    }
    site.weir("send cmd/valve 3 --to a");
    let received = [(); 2].map(|()| devices.recv_timeout(PATIENCE).unwrap().1);
    assert_eq!(received, [json!(2), json!(3)]);
    assert!(site.weir("audit").contains("cmd/valve"));

    site.weir("stream add tank.toml --to a");
    site.write("other.toml", TANK_POLICY.replace("sdm/", "other/"));
    let refusal = site.refusal("stream add other.toml --to a");
    assert!(refusal.contains("remote.streams"), "{refusal}");
    station.send("sdm/tank/t1", &json!({ "level": 5 }));
    await_totals(&site, &[5]);
    site.weir("stream remove tank --to a");

    station.send("other/secret", &json!({ "level": 1 }));
    station.send("sdm/tank/t1", &json!({ "level": 1 }));
    let topics = eventually("the topic is seen", || {
        Some(site.weir("gateway topics a")).filter(|text| text.contains("sdm/tank/t1"))
    });
    assert!(!topics.contains("secret"), "{topics}");
}

#[test]
fn a_read_token_changes_nothing_and_sends_no_command() {
    let site = Site::new(POLICY);
    site.write("admin.token", "admin-0123456789abcdef");
    site.write("read.token", "read-0123456789abcdef");
    site.edit(
        "central.toml",
        "[broker]",
        "tokens.admin.file = 'admin.token'\ntokens.read.file = 'read.token'\n[broker]",
    );
    let _central = site.central();
    let headers = "Authorization: Bearer read-0123456789abcdef\r\n";
    assert_eq!(http(site.http, "GET /api/v1/status", headers, "").0, 200);
    for request in [
        "POST /api/v1/commands",
        "POST /api/v1/invitations",
        "POST /api/v1/assignments",
        "POST /api/v1/mutes",
        "POST /api/v1/acknowledgements",
        "POST /api/v1/gateways/a/logs",
        "POST /api/v1/gateways/a/topics",
        "POST /api/v1/gateways/a/profile",
        "POST /api/v1/webhooks/a/test",
        "PUT /api/v1/alarm-rules/a",
        "DELETE /api/v1/gateways/a",
        "GET /api/v1/audit",
    ] {
        assert_eq!(http(site.http, request, headers, "{}").0, 403, "{request}");
    }
}

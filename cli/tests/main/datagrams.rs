//! The datagram link between the real programs.

use serde_json::Value;
use weir_mqtt::Publication;
use weir_testkit::http::{http, metric};
use weir_testkit::mqtt::publish;
use weir_testkit::{free_port, module, until};

use crate::live::flows;
use crate::support::readings::{POLICY, assert_exact, csv, replay_and_check};
use crate::support::{DatagramProxy, Site};

const COUNT: &str = "SELECT count(flow) FROM pump";
const KEY_FILE: &str = "site-1-credentials/datagram.key";

fn datagram_site(policy: &str) -> Site {
    let site = Site::new(policy);
    site.edit("central.toml", "[broker]", "[broker]\ncertificates = true");
    site.listen_for_datagrams();
    site.enrol_for_datagrams();
    site
}

fn metered_bytes(site: &Site) -> u64 {
    let bytes =
        |way| metric(site.gateway_http, &format!("weir_gateway_uplink_bytes_total{{direction=\"{way}\"}}"));
    bytes("sent") + bytes("received")
}

fn state_of(site: &Site, gateway: &str) -> Value {
    let fleet: Value = serde_json::from_str(&site.weir("status --format json")).unwrap();
    fleet["gateways"].as_array().unwrap().iter().find(|each| each["id"] == gateway).unwrap()["state"].clone()
}

#[test]
fn totals_are_exact_through_loss_and_changes_of_address_and_the_meter_counts_every_datagram() {
    let site = datagram_site(POLICY);
    let proxy = site.interpose_for_datagrams();
    let _services = [site.central(), site.gateway()];
    site.await_online();
    flows(&site, 1);
    site.await_value(COUNT, 1);
    until("the meter agrees with the proxy", || {
        metered_bytes(&site) == proxy.seen().bytes + 28 * proxy.seen().datagrams
    });

    site.write("data.csv", csv(20_000).replace("flow", "rate"));
    proxy.lose(20);
    proxy.change_port_every(7);
    site.replay("data.csv", "max").finish();
    site.await_value("SELECT count(rate) FROM pump", 20_400);
    assert_exact(&site, &[], "pump", &site.read("data.csv"));
    site.await_complete("pump");
    let seen = proxy.seen();
    assert!(seen.lost > 0 && seen.changes_of_port > 0, "{seen:?}");
    assert_eq!(site.datagram_metric("sessions_total"), 1);
}

#[test]
fn either_end_may_be_stopped_or_killed() {
    let site = datagram_site(POLICY);
    let _proxy = site.interpose_for_datagrams();
    let (central, gateway) = (site.central(), site.gateway());
    let mut total = 0;
    let mut deliver = || {
        flows(&site, 3);
        total += 3;
        site.await_value(COUNT, total);
    };
    deliver();
    gateway.stop();
    until("central has the goodbye", || {
        site.status()["state"] == "stopped" && site.datagram_metric("sessions") == 0
    });
    let gateway = site.gateway();
    deliver();
    drop(gateway);
    let _gateway = site.gateway();
    deliver();
    central.stop();
    let central = site.central();
    deliver();
    drop(central);
    let _central = site.central();
    deliver();
    site.await_complete("pump");
    assert_eq!(["counted", "dropped"].map(|cause| site.ledger(cause)), [15, 0]);
}

#[test]
fn alarms_orders_drill_downs_and_deployments_fit_the_smallest_datagrams() {
    let site = datagram_site(&POLICY.replace("flow = 1", "flow = 20"));
    let settings = format!("[uplink.datagram]\nmax_size = '256B'\n{}[[stream]]", site.weir("keygen"));
    site.edit("gateway.toml", "[[stream]]", &settings);
    let proxy = site.interpose_for_datagrams();
    let _services = [site.central(), site.gateway()];
    site.write("data.csv", csv(1_000));
    replay_and_check(&site, "pump");

    let ask = |within: &str| -> Value {
        let sql = "SELECT sum(flow) FROM pump WHERE time < '2024-05-01T00:00:01.345Z'";
        let answer = site.attempt("weir", &["query", "--format", "json", "--within", within, sql]).unwrap();
        serde_json::from_str::<Value>(&answer).unwrap()["rows"][0][0].clone()
    };
    let rough = ask("1000000");
    assert_ne!(rough["low"], rough["high"]);
    let hundredths = |row: &str| (row.split(',').nth(2).unwrap().parse::<f64>().unwrap() * 100.0).round();
    let truth = site.read("data.csv").lines().skip(1).take(138).map(hundredths).sum::<f64>() / 100.0;
    let exact = ask("0");
    assert_eq!([exact["low"].as_f64(), exact["high"].as_f64()], [Some(truth); 2]);

    site.write("new.toml", format!("{POLICY}[[alarm]]\nname = 'high'\nmeasure = 'flow'\nabove = 1000\n"));
    assert_eq!(site.weir("policy set new.toml --to all"), "site-1 runs version 1 of pump\n");
    publish(site.local, &[Publication::new("sdm/pump/a", r#"{"flow": 1000.5}"#)]);
    until("the alarm is listed", || site.weir("alarms").contains("high raised at site-1 pump device=a"));

    std::fs::copy(module("custom_relay"), site.path("custom_relay.wasm")).unwrap();
    let built_in = site.status()["streams"][0]["module"].clone();
    site.weir("deploy custom_relay.wasm --to site-1 --wait 2m");
    until("the module runs", || site.status()["streams"][0]["module"] != built_in);
    assert_eq!(proxy.seen().largest_bytes, 256);
    assert_eq!(site.datagram_metric("sessions_total"), 1);
}

#[test]
fn a_silent_gateway_goes_offline_and_comes_back_in_the_same_session() {
    let site = datagram_site(POLICY);
    site.edit("gateway.toml", "max_backoff", "keep_alive = '5s'\nmax_backoff");
    let (_central, gateway) = (site.central(), site.gateway());
    flows(&site, 3);
    site.await_value(COUNT, 3);
    site.await_complete("pump");
    gateway.signal("STOP");
    until("its will is published", || site.status()["state"] == "offline");
    gateway.signal("CONT");
    site.await_online();
    assert_eq!(site.datagram_metric("sessions_total"), 1);
}

#[test]
fn revoking_a_gateway_ends_its_session_and_its_key() {
    let site = datagram_site(POLICY);
    let _proxy = site.interpose_for_datagrams();
    let (_central, gateway) = (site.central(), site.gateway());
    flows(&site, 3);
    site.await_value(COUNT, 3);
    site.weir("gateway revoke site-1");
    until("the session ends", || site.datagram_metric("sessions") == 0);
    flows(&site, 2);
    until("its key is refused", || site.datagram_metric("refused_keys_total") > 0);
    gateway.await_log("does not accept this gateway's key");
    site.await_value(COUNT, 3);
    assert_eq!(site.datagram_metric("sessions_total"), 1);

    site.weir("gateway add site-1 --datagram-only --out new");
    site.write(KEY_FILE, site.read("new/datagram.key"));
    gateway.signal("HUP");
    site.await_value(COUNT, 5);
}

#[test]
fn a_key_speaks_only_as_its_own_gateway() {
    let site = datagram_site(POLICY);
    let _proxy = site.interpose_for_datagrams();
    site.weir("gateway add site-2");
    site.write(KEY_FILE, site.read("site-2-credentials/datagram.key"));
    let refusal = site.attempt("weir-gateway", &["--config", "gateway.toml"]).unwrap_err();
    assert!(refusal.contains("issued to \"site-2\""), "{refusal}");

    // Central goes by the key, whatever the file says.
    site.edit(KEY_FILE, "site-2", "site-1");
    let _services = [site.central(), site.gateway()];
    until("the key's own gateway is online", || state_of(&site, "site-2") == "online");
    assert_eq!(state_of(&site, "site-1"), "offline");
}

#[test]
fn where_udp_is_blocked_the_gateway_falls_back_to_mqtt_and_says_so() {
    let site = datagram_site(POLICY);
    let proxy = DatagramProxy::start(site.broker);
    proxy.lose(100);
    let settings = format!("[uplink.datagram]\nurl = 'udp://127.0.0.1:{}'\n[[stream]]", proxy.port);
    site.edit("gateway.toml", "[[stream]]", &settings);
    let _services = [site.central(), site.gateway()];
    flows(&site, 3);
    site.await_value(COUNT, 3);
    assert!(proxy.seen().lost > 0 && site.datagram_metric("sessions_total") == 0);
    until("central is told", || site.status()["conditions"][0]["kind"] == "udp_blocked");
    let (code, health) = http(site.gateway_http, "GET /healthz", "", "");
    assert!(code == 200 && health.contains("udp blocked"), "{health}");
}

#[test]
fn a_gateway_tries_each_url_and_is_answered_from_the_address_that_it_sent_to() {
    let site = datagram_site(POLICY);
    site.edit("central.toml", "datagram.listen = '127.0.0.1", "datagram.listen = '0.0.0.0");
    let closed = free_port();
    let urls = format!("['udp://127.0.0.1:{closed}', 'udp://127.0.0.2:{}']", site.broker);
    site.edit("gateway.toml", "[[stream]]", &format!("[uplink.datagram]\nurl = {urls}\n[[stream]]"));
    let _services = [site.central(), site.gateway()];
    flows(&site, 3);
    site.await_value(COUNT, 3);
    assert_eq!(site.datagram_metric("sessions"), 1);
}

#[test]
fn frames_that_only_await_their_confirmation_are_no_backlog() {
    let site = datagram_site(POLICY);
    let _services = [site.central(), site.gateway()];
    site.await_online();
    let backlog = || metric(site.gateway_http, r#"weir_gateway_backlog_frames{stream="pump"}"#);
    let sent = || metric(site.http, r#"weir_central_datagrams_total{direction="sent"}"#);
    until("a frame is stored without an answer, and is no backlog", || {
        let before = (sent(), metric(site.http, "weir_central_frames_total"));
        until("a frame is stored", || {
            flows(&site, 1);
            metric(site.http, "weir_central_frames_total") > before.1
        });
        backlog() == 0 && sent() == before.0
    });
    assert!(http(site.gateway_http, "GET /healthz", "", "").1.ends_with("\r\nok\n"));
}

#[test]
fn the_printed_config_has_no_new_keys_where_the_defaults_do() {
    let site = Site::new(POLICY);
    assert!(site.refusal("gateway add site-1").contains("datagram.listen"));
    site.edit("central.toml", "[broker]", "[broker]\ncertificates = true");
    assert!(!site.weir("gateway add site-1").contains("datagram") && site.path(KEY_FILE).exists());
    site.listen_for_datagrams();
    assert!(!site.weir("gateway add site-2").contains("datagram"));
    site.edit("central.toml", "data_dir", "datagram.public_url = 'udp://weir.example.org:7'\ndata_dir");
    assert_eq!(
        site.weir("gateway add site-3 --datagram-only"),
        "[uplink.datagram]\nurl = \"udp://weir.example.org:7\"\nkey = \"site-3-credentials/datagram.key\"\n"
    );
    assert!(site.refusal("gateway add site-3 --datagram-only").contains("--out"));
}

#[test]
fn each_mistake_in_the_links_settings_is_named_with_its_remedy() {
    let site = datagram_site(POLICY);
    let check = || site.attempt("weir-gateway", &["--config", "gateway.toml", "--check"]);
    check().unwrap();
    let secret = site.read(KEY_FILE).split('"').nth(3).unwrap().to_owned();
    let table = |setting: &str| format!("[uplink.datagram]\n{setting}\n[[stream]]");
    for (file, from, to, expected) in [
        ("gateway.toml", "'udp'", "'quic'".into(), "`mqtt` or `udp`"),
        ("gateway.toml", "max_backoff", "frame_version = 3\nmax_backoff".into(), "must be 1 or 2"),
        ("gateway.toml", "max_backoff", "send_every = '2d'\nmax_backoff".into(), "from 1s to 24h"),
        ("gateway.toml", "[[stream]]", table("max_size = '255B'"), "from 256 to 1452 bytes"),
        ("gateway.toml", "[[stream]]", table("url = 'mqtt://a:1'"), "udp://HOST:PORT"),
        ("gateway.toml", "[[stream]]", table("key = 'missing'"), "--datagram-only"),
        ("gateway.toml", "[[stream]]", table("key = 'site-1-credentials/gateway.key'"), "not a datagram key"),
        ("gateway.toml", "\nkey = ", "\n# key = ".into(), "give both cert and key"),
        (KEY_FILE, "private_key = \"", "private_key = \"x".into(), "not a datagram key"),
    ] {
        let before = site.read(file);
        site.edit(file, from, &to);
        let refusal = check().unwrap_err();
        assert!(refusal.contains(expected) && !refusal.contains(&secret), "{to}: {refusal}");
        site.write(file, before);
    }
    let plain = Site::new(POLICY);
    plain.edit("gateway.toml", "max_backoff", "transport = 'udp'\nmax_backoff");
    let refusal = plain.attempt("weir-gateway", &["--config", "gateway.toml", "--check"]).unwrap_err();
    assert!(refusal.contains("uplink.datagram.key"), "{refusal}");
}

//! Running services, used as an operator would use them.

use std::io::Write;

use weir_mqtt::Publication;
use weir_testkit::http::{http, metric};
use weir_testkit::mqtt::{dialer, publish};
use weir_testkit::{block_on, eventually, free_port, until};

use crate::support::Site;
use crate::support::readings::{POLICY, csv, replay_and_check};

const COUNT: &str = "SELECT count(flow) FROM pump";

pub fn flows(site: &Site, count: usize) {
    publish(site.local, &vec![Publication::new("sdm/pump/a", r#"{"flow": 2.5}"#); count]);
}

#[test]
fn a_replay_gives_exactly_the_files_totals() {
    let site = Site::new(POLICY);
    site.write("data.csv", csv(20_000));
    let _services = [site.central(), site.gateway()];
    replay_and_check(&site, "pump");
    site.await_complete("pump");
    assert_eq!(
        metric(site.gateway_http, r#"weir_gateway_ledger_total{stream="pump",cause="counted"}"#),
        20_400
    );
    assert_eq!(
        metric(site.http, r#"weir_central_ledger{gateway="site-1",stream="pump",cause="counted"}"#),
        20_400
    );
    assert_eq!([site.http, site.gateway_http].map(|port| http(port, "GET /healthz", "", "").0), [200; 2]);
    let status = site.weir("status");
    assert!(
        ["site-1: online, last contact 20", "20,400 counted", "backlog  0 frames"]
            .iter()
            .all(|part| status.contains(part)),
        "{status}"
    );
    assert!(
        site.attempt("weir-gateway", &["--config", "gateway.toml"])
            .unwrap_err()
            .contains("another gateway is using")
    );
}

#[test]
fn a_policy_is_set_reported_kept_over_a_restart_and_unset() {
    let site = Site::new(POLICY);
    let (_central, gateway) = (site.central(), site.gateway());
    site.await_online();
    site.write("new.toml", POLICY.replace("period", "rename.flow = 'rate'\nperiod"));
    assert_eq!(site.weir("policy set new.toml --to all"), "site-1 runs version 1 of pump\n");
    assert!(site.weir("policy show site-1 pump").contains("rate"));
    drop(gateway);
    let _gateway = site.gateway();
    flows(&site, 3);
    site.await_value("SELECT count(rate) FROM pump", 3);
    site.edit("new.toml", "sdm/pump", "other");
    assert!(site.refusal("policy set new.toml --to site-1").contains("config file"));
    assert_eq!(site.weir("policy unset pump --to site-1"), "site-1 runs version 3 of pump\n");
    flows(&site, 2);
    site.await_value(COUNT, 2);
}

#[test]
fn bad_payloads_are_counted_and_stop_nothing() {
    let site = Site::new(&POLICY.replace("period", "max_series = 2\nperiod"));
    let _services = [site.central(), site.gateway()];
    let payloads = [
        r#"{"flow": 1}"#.into(),
        "{\"flow\":".into(),
        String::new(),
        "9".repeat(300_000),
        "[".repeat(5_000),
        r#"{"flow": 2, "b": 1, "c": 1}"#.into(),
        r#"{"flow": 3}"#.to_owned(),
    ];
    publish(site.local, &payloads.map(|payload| Publication::new("sdm/pump/a", payload)));
    site.await_value("SELECT sum(flow) FROM pump", 6);
    assert_eq!(
        ["counted", "rejected", "empty", "refused_values"].map(|cause| site.ledger(cause)),
        [3, 3, 1, 1]
    );
    until("a notice names the topic", || site.weir("status").contains("notice   sdm/pump/a: "));
}

#[test]
fn a_gateway_boots_with_no_uplink_and_past_a_torn_journal() {
    let site = Site::new(&POLICY.replace("1s", "1h"));
    let gateway = site.gateway();
    flows(&site, 10);
    drop(gateway);
    let segment = std::fs::read_dir(site.path("gateway/journal")).unwrap().next().unwrap().unwrap().path();
    std::fs::File::options().append(true).open(segment).unwrap().write_all(&[0; 300]).unwrap();
    site.write("gateway/spool.db", [0; 8_192]);
    std::fs::remove_file(site.path("gateway/spool.db-wal")).unwrap();
    let gateway = site.gateway();
    gateway.await_log("torn or damaged");
    gateway.await_log("spool.damaged");
    flows(&site, 5);
    let _central = site.central();
    assert_eq!(site.await_value(COUNT, 10)["complete"], false);
    gateway.stop();
    site.await_value(COUNT, 15);
    until("central hears the farewell", || site.status()["state"] == "stopped");
    assert!(site.weir("status").contains("lost "));
}

#[test]
fn the_store_of_a_killed_central_takes_no_gateway_for_online() {
    let site = Site::new(POLICY);
    let (central, _gateway) = (site.central(), site.gateway());
    flows(&site, 4);
    site.await_value(COUNT, 4);
    let told = || {
        let answer = site.attempt("weir", &["query", "--format", "json", "--db", &site.db, COUNT]).unwrap();
        let status = site.weir(&format!("status --db {}", site.db));
        [answer.contains("\"complete\":true"), status.contains("online")]
    };
    until("the store is attended", || told() == [true; 2]);
    drop(central);
    until("nobody is listening", || told() == [false; 2]);
}

#[test]
fn a_central_that_cannot_store_a_report_calls_no_answer_complete() {
    let site = Site::new(POLICY);
    site.write("admin.token", "admin-0123456789abcdef");
    let settings = format!("{}\n[tokens]\nadmin.file = 'admin.token'", site.read("central.toml"));
    let own_file = settings.lines().filter(|line| !line.starts_with("store ="));
    site.write("central.toml", own_file.collect::<Vec<_>>().join("\n"));
    let _services = [site.central(), site.gateway()];
    let token = "Authorization: Bearer admin-0123456789abcdef\r\n";
    let answer = || http(site.http, "GET /api/v1/query?sql=SELECT+count(flow)+FROM+pump", token, "").1;
    let is_complete_with = |count: u32| answer().contains(&format!("\"high\":{count}}}]],\"complete\":true"));
    flows(&site, 4);
    until("all is stored", || is_complete_with(4));

    let database = rusqlite::Connection::open(site.path("central/weir.db")).unwrap();
    let full = "CREATE TRIGGER no_room BEFORE UPDATE ON gateway BEGIN SELECT raise(ABORT, 'disk full'); END";
    database.execute_batch(full).unwrap();
    flows(&site, 4);
    until("central is unwell", || http(site.http, "GET /healthz", "", "").0 == 503);
    assert!(answer().contains("\"complete\":false"));
    let health = |header| http(site.http, "GET /healthz", header, "").1;
    assert!(health("").ends_with("central cannot store frames\n") && health(token).contains("disk full"));
    database.execute_batch("DROP TRIGGER no_room").unwrap();
    until("all is stored", || is_complete_with(8));
}

#[test]
fn an_outage_makes_answers_incomplete_until_it_is_over() {
    let site = Site::new(POLICY);
    let proxy = site.interpose();
    let _services = [site.central(), site.gateway()];
    flows(&site, 4);
    site.await_value(COUNT, 4);
    site.await_complete("pump");
    proxy.block(true);
    flows(&site, 4);
    let answer =
        eventually("central notices", || site.try_query(COUNT).filter(|answer| answer["complete"] == false));
    assert!(
        answer["missing"][0]["gateway"] == "site-1" && answer["missing"][0]["from"].is_string(),
        "{answer}"
    );
    proxy.block(false);
    site.await_value(COUNT, 8);
    site.await_complete("pump");
    let metered: u64 = ["sent", "received"]
        .map(|way| {
            metric(site.gateway_http, &format!("weir_gateway_uplink_bytes_total{{direction=\"{way}\"}}"))
        })
        .iter()
        .sum();
    assert!(metered > proxy.bytes());
}

#[test]
fn a_reload_keeps_devices_connected_and_a_bad_one_changes_nothing() {
    let site = Site::new(&POLICY.replace("1s", "1h"));
    site.edit("gateway.toml", "[[stream]]", "[journal]\nsync = 'always'\n[[stream]]");
    site.edit("gateway.toml", "[uplink]", "max_payload = '2kB'\n[uplink]");
    let (_central, gateway) = (site.central(), site.gateway());
    block_on(async {
        let mut link = dialer(site.local).connect().await.unwrap();
        let mut send = async |topic: &str| {
            let padding = " ".repeat(if topic == "fans/1" { 50_000 } else { 0 });
            link.publish_confirmed(&Publication::new(topic, format!(r#"{{"flow": 1{padding}}}"#)));
            link.receive().await.unwrap();
        };
        send("sdm/pump/a").await;
        site.edit("gateway.toml", "1h", "1 fortnight");
        gateway.signal("HUP");
        gateway.await_log("stay as they were");
        send("sdm/pump/a").await;
        site.edit("gateway.toml", "2kB", "100kB");
        site.edit("gateway.toml", "1 fortnight", "1s");
        site.edit(
            "gateway.toml",
            "[[stream]]",
            "[[stream]]\nname = 'fans'\ntopic = 'fans/#'\nperiod = '1s'\n[[stream]]",
        );
        gateway.await_log("loaded gateway.toml again");
        send("sdm/pump/a").await;
        send("fans/1").await;
    });
    site.await_value(COUNT, 3);
    site.await_value("SELECT count(flow) FROM fans", 1);
}

#[test]
fn connect_send_close_delivers_and_hangs_up() {
    let site = Site::new(POLICY);
    site.edit("gateway.toml", "max_backoff", "connect_every = '2s'\nmax_backoff");
    let _services = [site.central(), site.gateway()];
    site.await_online();
    until("the gateway hangs up", || site.status()["state"] == "offline");
    flows(&site, 3);
    site.await_value(COUNT, 3);
    assert!(metric(site.gateway_http, "weir_gateway_uplink_connections_total") >= 2);
}

#[test]
fn a_recording_is_read_by_decode_simulate_and_replay_and_init_writes_a_config() {
    let site = Site::new(POLICY);
    let _services = [site.central(), site.gateway()];
    let from = format!("mqtt://127.0.0.1:{}", site.local);
    let mut listeners = [
        site.spawn("weir", &["record", "capture.jsonl", "--from", &from, "--count", "40"]),
        site.spawn("weir", &["init", "--from", &from, "--out", "found.toml"]),
    ];
    listeners.iter().for_each(|listener| listener.await_log("Listening"));
    let messages: Vec<_> = (0..40)
        .map(|number| {
            Publication::new(format!("sdm/pump/p{}", number % 4), format!(r#"{{"flow": {number}.5}}"#))
        })
        .collect();
    publish(site.local, &messages);
    listeners[0].finish();
    site.await_value("SELECT sum(flow) FROM pump", 800);
    listeners[1].signal("INT");
    listeners[1].finish();
    assert!(
        site.attempt("weir-gateway", &["--config", "found.toml", "--check"]).unwrap().contains("1 streams")
    );
    assert!(site.read("found.toml").contains("sdm/pump/{") && site.read("found.toml").contains("flow = "));
    assert_eq!(site.weir("decode capture.jsonl").matches("\"flow\":").count(), 40);
    assert!(site.weir("simulate capture.jsonl --policy policy.toml").contains("40 counted"));
    site.replay("capture.jsonl", "max").finish();
    site.await_value("SELECT sum(flow) FROM pump", 1_600);
}

#[test]
fn the_demo_has_history_at_once_and_its_query_works() {
    let (site, port) = (Site::new(""), free_port());
    let demo = site.spawn("weir", &["demo", "--http", &format!("127.0.0.1:{port}")]);
    demo.await_log("smaller");
    let log = demo.log();
    assert!(log.contains("SIMULATED"));
    let printed =
        site.attempt("sh", &["-c", log.lines().find(|line| line.contains(" query ")).unwrap()]).unwrap();
    assert_eq!(
        printed.lines().filter(|line| line.contains("simulated-") && line.contains(" 72")).count(),
        6,
        "{printed}"
    );
    demo.stop();
}

#[test]
fn an_unknown_sparkplug_alias_asks_the_node_for_a_rebirth() {
    let site = Site::new("name = 'plant'\ntopic = 'spBv1.0/#'\nrebirth_interval = '1m'\n");
    let _gateway = site.gateway();
    let request = block_on(async {
        let mut node = dialer(site.local);
        node.filters = vec!["spBv1.0/works/NCMD/+".into()];
        let mut link = node.connect().await.unwrap();
        let by_alias = hex::decode("08c0ac95b7cd33120e100118c0ac95b7cd3365000020401839").unwrap();
        link.publish(&Publication::new("spBv1.0/works/NDATA/booster", by_alias));
        link.receive().await.unwrap().remove(0).into_message().unwrap().0
    });
    assert_eq!(request.topic, "spBv1.0/works/NCMD/booster");
    assert!(String::from_utf8_lossy(&request.payload).contains("Node Control/Rebirth"));
}

//! Real gateways on untidy sites.

use weir_mqtt::Publication;
use weir_testkit::http::http;
use weir_testkit::mqtt::publish;
use weir_testkit::until;

use crate::live::flows;
use crate::support::Site;
use crate::support::readings::POLICY;

const COUNT: &str = "SELECT count(flow) FROM pump";

#[test]
fn a_frame_may_take_longer_than_the_keep_alive() {
    let site = Site::new(&POLICY.replace("1s", "1h"));
    site.edit("gateway.toml", "max_backoff", "keep_alive = '5s'\nmax_backoff");
    let proxy = site.interpose();
    let gateway = site.gateway();
    let mut random = fastrand::Rng::with_seed(1);
    let noise = |_| Publication::new("sdm/pump/a", format!(r#"{{"flow": {}}}"#, random.u32(..)));
    publish(site.local, &(0..4_000).map(noise).collect::<Vec<_>>());
    drop(gateway);
    proxy.slow_down(1_000);
    let _services = [site.central(), site.gateway()];
    site.await_value(COUNT, 4_000);
    let frame_bytes = site.status()["streams"][0]["frame_bytes"].as_u64().unwrap();
    assert!(
        frame_bytes > 12_000 && proxy.bytes() < frame_bytes * 3 / 2,
        "{} for {frame_bytes}",
        proxy.bytes()
    );
}

#[test]
fn a_budget_that_calls_for_a_longer_keep_alive_than_the_broker_takes_can_be_taken_back() {
    let site = Site::new(POLICY);
    let proxy = site.interpose();
    proxy.refuse_keep_alive_over(1_160);
    let _services = [site.central(), site.gateway()];
    site.await_online();
    site.weir("budget set 1MB/month --to site-1");
    until("the refusal is named", || site.weir("status").contains("keep alive refused: "));
    site.weir("budget unset --to site-1");
    until("the budget is gone", || site.status()["conditions"] == serde_json::json!([]));
}

#[test]
fn a_cloned_box_is_named_by_status_and_by_both_health_checks() {
    let site = Site::new(POLICY);
    let clone = site.read("gateway.toml").replace("'gateway'", "'clone'");
    let on_any_port = |text: String, port: u16| text.replace(&format!(":{port}'"), ":0'");
    site.write("clone.toml", on_any_port(on_any_port(clone, site.local), site.gateway_http));
    let _services = [site.central(), site.gateway(), site.spawn("weir-gateway", &["--config", "clone.toml"])];
    until("the id is named", || site.weir("status").contains("duplicate id: "));
    assert!(http(site.http, "GET /healthz", "", "").1.contains("gateway site-1: duplicate id: "));
    until("the gateway knows", || {
        let (status, text) = http(site.gateway_http, "GET /healthz", "", "");
        status == 503 && text.contains("duplicate id: ")
    });
}

#[test]
fn a_stream_goes_on_when_its_journal_is_removed() {
    let site = Site::new(POLICY);
    let (_central, gateway) = (site.central(), site.gateway());
    flows(&site, 10);
    site.await_value(COUNT, 10);
    std::fs::remove_dir_all(site.path("gateway/journal")).unwrap();
    // This makes the stream open its journal again.
    site.write("new.toml", POLICY.replace("period", "detail = 'exact'\nperiod"));
    site.weir("policy set new.toml --to all");
    flows(&site, 10);
    until("each message is in the ledger", || site.ledger("counted") + site.ledger("dropped") == 20);
    let counted = site.ledger("counted") as u32;
    flows(&site, 10);
    drop(gateway);
    let _gateway = site.gateway();
    site.await_value(COUNT, counted + 10);
}

#[test]
fn the_most_streams_run_in_39_bits_of_address_space() {
    let site = Site::new(POLICY);
    let stream = |number| format!("[[stream]]\nname = 's{number}'\ntopic = 'all'\nperiod = '1s'\n");
    site.write("gateway.toml", site.read("gateway.toml") + &(1..256).map(stream).collect::<String>());
    let _central = site.central();
    let program = std::path::Path::new(crate::support::WEIR).with_file_name("weir-gateway");
    let script = format!(r#"ulimit -v {} && exec "$0" --config gateway.toml"#, 1_u64 << (39 - 10));
    let gateway = site.spawn("sh", &["-c", &script, program.to_str().unwrap()]);
    gateway.await_log("devices can publish");
    publish(site.local, &[Publication::new("all", "1"), Publication::new("sdm/pump/a", r#"{"flow": 1}"#)]);
    site.await_online();
    until("every stream has delivered", || site.weir("status").matches(" 1 counted").count() == 256);
}

#[test]
fn a_user_name_needs_no_password_and_check_reads_what_a_start_would() {
    let site = Site::new(POLICY);
    let check = || site.attempt("weir-gateway", &["--config", "gateway.toml", "--check"]);
    site.edit("gateway.toml", "max_backoff", "username = 'site-1'\nmax_backoff");
    check().unwrap();
    site.edit("gateway.toml", "max_backoff", "password.file = 'empty'\nmax_backoff");
    site.write("empty", "");
    assert!(check().unwrap_err().contains("empty"));
    site.edit("gateway.toml", "password.file = 'empty'", "max_frame = '999B'");
    assert!(check().unwrap_err().contains("uplink.max_frame must be from 1kB"));
}

#[test]
fn a_new_box_whose_devices_broker_is_down_says_so() {
    let site = Site::new(POLICY);
    let _central = site.central();
    let gateway = site.gateway();
    site.await_online();
    gateway.stop();
    std::fs::remove_file(site.path("gateway/spool.db")).unwrap();
    let _ = std::fs::remove_file(site.path("gateway/spool.db-wal"));
    site.edit("gateway.toml", "listen = '", "url = 'mqtt://");
    let _gateway = site.spawn("weir-gateway", &["--config", "gateway.toml"]);
    until("it is named", || site.weir("status").contains("not listening: "));
    let missing = site.status()["streams"][0]["missing"].clone();
    let is_ended = |range: &serde_json::Value| range["kind"] == "unobserved" && range["to"].is_string();
    assert!(missing.as_array().unwrap().iter().any(is_ended), "{missing}");
}

#[test]
fn a_damaged_state_in_the_spool_is_made_again() {
    let site = Site::new(POLICY);
    let (_central, gateway) = (site.central(), site.gateway());
    flows(&site, 3);
    gateway.stop();
    let spool = rusqlite::Connection::open(site.path("gateway/spool.db")).unwrap();
    assert!(spool.execute("UPDATE recipe SET packed = zeroblob(length(packed))", []).unwrap() > 0);
    drop(spool);
    let gateway = site.gateway();
    flows(&site, 4);
    site.await_value(COUNT, 7);
    gateway.await_log("is unusable");
}

#[test]
fn a_renamed_gateway_delivers_nothing_twice() {
    let site = Site::new(POLICY);
    let (central, gateway) = (site.central(), site.gateway());
    flows(&site, 100);
    site.await_value(COUNT, 100);
    gateway.stop();
    site.edit("gateway.toml", "site-1", "site-2");
    let gateway = site.gateway();
    flows(&site, 10);
    site.await_value(COUNT, 110);
    until("it is acknowledged", || {
        weir_testkit::http::metric(site.gateway_http, r#"weir_gateway_backlog_bytes{stream="pump"}"#) == 0
    });
    central.stop();
    flows(&site, 1);
    drop(gateway);

    site.edit("gateway.toml", "site-2", "site-3");
    let refusal = site.attempt("weir-gateway", &["--config", "gateway.toml"]).unwrap_err();
    assert!(refusal.contains("belongs to the gateway site-2") && refusal.contains("--adopt"), "{refusal}");
    site.attempt("weir-gateway", &["--config", "gateway.toml", "--adopt"]).unwrap();
    let _services = [site.central(), site.gateway()];
    site.await_value(&format!("{COUNT} WHERE gateway = 'site-3'"), 1);
    until("nothing is to come", || {
        let status: serde_json::Value = serde_json::from_str(&site.weir("status --format json")).unwrap();
        let missing = status["gateways"][2]["streams"][0]["missing"].as_array().unwrap();
        missing.iter().all(|range| range["state"] == "lost")
    });
    site.await_value(COUNT, 111);
}

//! A gateway between real brokers that have limits.

use weir_mqtt::Publication;
use weir_testkit::http::{http, metric};
use weir_testkit::mqtt::publish;
use weir_testkit::{await_port, free_port, until};

use crate::support::Site;
use crate::support::readings::POLICY;

const COUNT: &str = "SELECT count(flow) FROM pump";

fn use_broker_for_uplink(site: &Site) {
    site.edit("central.toml", "listen = '", "url = 'mqtt://");
}

#[test]
fn a_frame_over_mosquittos_packet_limit_arrives_in_pieces() {
    let site = Site::new(&POLICY.replace("1s", "1h"));
    use_broker_for_uplink(&site);
    let _broker = site.mosquitto(site.broker, "allow_anonymous true\nmax_packet_size 8000");
    let gateway = site.gateway();
    let mut random = fastrand::Rng::with_seed(1);
    let noise = |_| Publication::new("sdm/pump/a", format!(r#"{{"flow": {}}}"#, random.u32(..)));
    publish(site.local, &(0..5_000).map(noise).collect::<Vec<_>>());
    drop(gateway);
    let _services = [site.central(), site.gateway()];
    site.await_value(COUNT, 5_000);
    assert!(site.weir("status").contains("packet limit: "));
    assert!(http(site.gateway_http, "GET /healthz", "", "").1.contains("packet limit: "));
    let sent = metric(site.gateway_http, r#"weir_gateway_uplink_bytes_total{direction="sent"}"#);
    assert!(sent < 8 * site.status()["streams"][0]["frame_bytes"].as_u64().unwrap(), "{sent}");
}

#[test]
fn a_stream_with_a_dot_in_its_name_arrives_through_nats() {
    let site = Site::new(&POLICY.replace("name = 'pump'", "name = 'line.1'"));
    use_broker_for_uplink(&site);
    site.edit("gateway.toml", "max_backoff", "keep_alive = '10s'\nmax_backoff");
    let config = format!(
        "server_name: one\nlisten: 127.0.0.1:{}\njetstream {{ store_dir: nats }}\nmqtt {{ listen: 127.0.0.1:{} }}\n",
        free_port(),
        site.broker
    );
    site.write("nats.conf", config);
    let program = ["/usr/sbin/nats-server"].into_iter().find(|path| std::path::Path::new(path).exists());
    let _broker = site.spawn(program.unwrap_or("nats-server"), &["-c", "nats.conf"]);
    await_port(site.broker);
    let _services = [site.central(), site.gateway()];
    publish(site.local, &[Publication::new("sdm/pump/a", r#"{"flow": 7}"#)]);
    site.await_value(r#"SELECT sum(flow) FROM "line.1""#, 7);
}

#[test]
fn a_backlog_at_the_devices_broker_may_exceed_the_journal_and_the_absence_is_named() {
    let site = Site::new(POLICY);
    site.edit("gateway.toml", "listen = '", "url = 'mqtt://");
    site.edit("gateway.toml", "[local]", "journal.max_size = '1500kB'\n[local]");
    let _broker = site.mosquitto(site.local, "allow_anonymous true");
    let _central = site.central();
    let gateway = site.gateway();
    site.await_online();
    gateway.stop();
    until("central hears the farewell", || site.status()["state"] == "stopped");
    assert_eq!(site.try_query("SELECT count(*) FROM pump").unwrap()["complete"], false);
    let padded = Publication::new("sdm/pump/a", format!(r#"{{"flow": 1{}}}"#, " ".repeat(3_000)));
    publish(site.local, &vec![padded; 900]);
    let _gateway = site.gateway();
    let answer = site.await_value(COUNT, 900);
    let is_unobserved =
        |missing: &serde_json::Value| missing["kind"] == "unobserved" && missing["state"] == "lost";
    assert!(answer["missing"].as_array().unwrap().iter().any(is_unobserved), "{answer}");
}

//! Subscribers' certificates with mosquitto_sub, on the embedded broker and on Mosquitto.

use weir_mqtt::Publication;
use weir_testkit::mqtt::publish;
use weir_testkit::postgres::Server;
use weir_testkit::until;

use crate::support::readings::POLICY;
use crate::support::{Process, Site};

const MOSQUITTO: &str = "cafile central/authority/ca.pem\ncertfile central/authority/central.pem\n\
                         keyfile central/authority/central.key\nrequire_certificate true\n\
                         use_identity_as_username true\nacl_file acl";
const SINK: &str = "[[sink]]\nname = 'out'\nstreams = ['pump']\n";

fn site_on_mosquitto() -> Site {
    let site = Site::new(POLICY);
    site.edit("central.toml", "listen = '", "certificates = true\nurl = 'mqtts://");
    site
}

fn issue_gateway(site: &Site) {
    site.weir("gateway add site-1");
    site.edit("gateway.toml", "mqtt://", "mqtts://");
    let tls = "tls = { ca = 'site-1-credentials/ca.pem', cert = 'site-1-credentials/gateway.pem', \
               key = 'site-1-credentials/gateway.key' }";
    site.edit("gateway.toml", "[uplink]", &format!("[uplink]\n{tls}"));
}

/// Runs the command that `weir subscriber add` has printed, with more options, until it has subscribed.
fn listen(site: &Site, printed: &str, options: &str) -> Process {
    let process = site.spawn("sh", &["-c", &format!("exec stdbuf -oL {} -d {options}", printed.trim())]);
    process.await_log("received SUBACK");
    process
}

fn send(site: &Site, device: &str) {
    publish(site.local, &[Publication::new(format!("sdm/pump/{device}"), r#"{"flow": 7}"#)]);
}

/// Stores a reading, so that the stream's table exists, and registers a query of it.
fn add_query(site: &Site, options: &[&str]) {
    send(site, "first");
    site.await_value("SELECT count(flow) FROM pump", 1);
    let add =
        ["continuous", "add", "peak", "SELECT device, max(flow) FROM pump GROUP BY 1", "--window", "1s"];
    site.attempt("weir", &[&add[..], options].concat()).unwrap();
}

fn reload_acl(site: &Site, broker: &Process) {
    let reloads = || broker.log().matches("Reloading config").count();
    let before = reloads();
    site.write("acl", site.weir("gateway acl"));
    broker.signal("HUP");
    until("Mosquitto reloads", || reloads() > before);
}

#[test]
fn the_printed_command_reads_a_sink_on_the_embedded_broker_until_it_is_revoked() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "[broker]", &format!("{SINK}[broker]\ncertificates = true"));
    issue_gateway(&site);
    let _services = [site.central(), site.gateway()];
    let scada = listen(&site, &site.weir("subscriber add scada --topic sdm/#"), "");
    send(&site, "a");
    scada.await_log("sdm/pump/a {");
    site.weir("subscriber revoke scada");
    scada.await_log("not authorised");
}

#[test]
fn the_generated_acl_confines_a_subscriber_and_revoking_it_spares_its_successor() {
    let site = site_on_mosquitto();
    issue_gateway(&site);
    let printed = site.weir("subscriber add pager --topic alerts/#");
    let results = site.weir("subscriber add results");
    site.write("acl", site.weir("gateway acl"));
    let broker = site.mosquitto(site.broker, &format!("{MOSQUITTO}\nuse_username_as_clientid true"));
    let _services = [site.central(), site.gateway()];

    let forger = printed.replace("mosquitto_sub", "mosquitto_pub").replace(" -v ", " -V 5 -m x ");
    let forger = forger.split(" -t ").next().unwrap();
    for topic in ["alerts/peak", "results/peak", "cdm/site-1/pump", "control/site-1/ack"] {
        site.spawn("sh", &["-c", &format!("exec {forger} -t {topic}")]).await_log("Not authorized");
    }

    let (old, results) = (listen(&site, &printed, "-t '#'"), listen(&site, &results, ""));
    add_query(&site, &["--topic", "alerts/peak"]);
    send(&site, "before");
    old.await_log("\"before\"");
    results.await_log("\"before\"");
    for other in ["cdm/", "control/", "status/", "results/"] {
        assert!(!old.log().contains(&format!("'{other}")), "{}", old.log());
    }

    assert!(site.weir("subscriber revoke pager").contains("weir gateway acl"));
    let printed = site.weir("subscriber add pager --topic alerts/# --out successor");
    reload_acl(&site, &broker);
    let new = listen(&site, &printed, "");
    for device in ["after", "last"] {
        send(&site, device);
        new.await_log(&format!("\"{device}\""));
    }
    assert!(!old.log().contains("\"after\""), "{}", old.log());
}

#[test]
fn a_sink_on_mosquitto_is_not_held_up_by_topics_that_no_subscriber_may_read() {
    let site = site_on_mosquitto();
    site.write("central.toml", site.read("central.toml") + SINK);
    issue_gateway(&site);
    let printed = site.weir("subscriber add scada --topic sdm/pump/granted");
    site.write("acl", site.weir("gateway acl"));
    let _broker = site.mosquitto(site.broker, MOSQUITTO);
    let _services = [site.central(), site.gateway()];
    let scada = listen(&site, &printed, "-t 'sdm/#'");
    send(&site, "other");
    site.await_value("SELECT count(flow) FROM pump", 1);
    send(&site, "granted");
    scada.await_log("sdm/pump/granted {");
    assert!(!scada.log().contains("sdm/pump/other"), "{}", scada.log());
}

#[test]
fn central_and_its_sinks_stay_connected_where_the_certificate_gives_the_client_id() {
    let site = site_on_mosquitto();
    let longest_name = "n".repeat(64);
    let second = SINK.replace("out", &longest_name) + "topic = 'sdm/copy/{device}'\n";
    site.write("central.toml", site.read("central.toml") + SINK + &second);
    issue_gateway(&site);
    let printed = site.weir("subscriber add scada --topic sdm/#");
    let acl = site.weir("gateway acl");
    let users = acl.split("\nuser ").filter(|rules| rules.contains("topic write #"));
    let users: Vec<_> = users.filter_map(|rules| rules.lines().next()).collect();
    assert_eq!(users, ["sink/out", &format!("sink/{longest_name}")]);
    site.write("acl", &acl);
    let broker = site.mosquitto(site.broker, &format!("{MOSQUITTO}\nuse_username_as_clientid true"));
    let _services = [site.central(), site.gateway()];
    let scada = listen(&site, &printed, "");
    for device in ["a", "b"] {
        send(&site, device);
        scada.await_log(&format!("sdm/pump/{device} {{"));
        scada.await_log(&format!("sdm/copy/{device} {{"));
    }
    for user in ["weir-central", "sink/out"] {
        assert_eq!(broker.log().matches(&format!(" as {user} (")).count(), 1, "{}", broker.log());
    }
}

#[test]
fn centrals_on_one_store_share_their_subscribers() {
    let (first, second) = (site_on_mosquitto(), site_on_mosquitto());
    second.edit("central.toml", &format!(":{}'", second.broker), &format!(":{}'", first.broker));
    let store = Server::shared().database();
    for site in [&first, &second] {
        let config = site.read("central.toml");
        let settings = &config[config.find("data_dir").unwrap()..];
        site.write("central.toml", format!("store = '{store}'\n{settings}"));
    }
    issue_gateway(&first);
    first.attempt("cp", &["-r", "central", second.path("central").to_str().unwrap()]).unwrap();
    let (kept, gone) = (second.weir("subscriber add kept"), second.weir("subscriber add gone"));
    assert!(first.refusal("subscriber add kept").contains("already"));
    first.weir("subscriber revoke gone");
    assert_eq!(first.weir("subscriber list"), second.weir("subscriber list"));

    first.write("acl", first.weir("gateway acl"));
    let _broker = first.mosquitto(first.broker, MOSQUITTO);
    let _services = [first.central(), second.central(), first.gateway()];
    let (kept, gone) = (listen(&second, &kept, ""), listen(&second, &gone, ""));
    add_query(&first, &[]);
    send(&first, "shared");
    kept.await_log("\"shared\"");
    assert!(!gone.log().contains("PUBLISH"), "{}", gone.log());
}

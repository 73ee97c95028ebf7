//! Mosquitto as either broker, and its clients against the embedded one.

use weir_testkit::until;

use crate::support::readings::{POLICY, csv, replay_and_check};
use crate::support::{Process, Site};

/// The words of `line` after the client's own address options.
fn client(site: &Site, program: &str, port: u16, line: &str) -> Result<String, String> {
    site.attempt(program, &format!("-h 127.0.0.1 -p {port} {line}").split(' ').collect::<Vec<_>>())
}

fn subscriber(site: &Site, port: u16, line: &str) -> Process {
    let process = site.spawn(
        "stdbuf",
        &format!("-oL mosquitto_sub -h 127.0.0.1 -p {port} -d -v {line}").split(' ').collect::<Vec<_>>(),
    );
    process.await_log("received SUBACK");
    process
}

#[test]
fn a_replay_through_two_mosquittos_is_exact() {
    let site = Site::new(POLICY);
    site.write("data.csv", csv(20_000));
    let _brokers = site.use_mosquitto();
    let _services = [site.central(), site.gateway()];
    replay_and_check(&site, "pump");
}

#[test]
fn retained_replays_are_not_counted_and_queued_messages_are() {
    let site = Site::new(POLICY);
    let _brokers = site.use_mosquitto();
    let (central, gateway) = (site.central(), site.gateway());
    let send = |options: &str| {
        client(&site, "mosquitto_pub", site.local, &format!("-q 1 -t sdm/pump/a -m {{\"flow\":2}}{options}"))
            .unwrap()
    };
    send(" -r");
    site.await_value("SELECT count(flow) FROM pump", 1);
    gateway.stop();
    send("");
    drop(central);
    // A wider filter must replace the session's old one, not stand beside it.
    site.edit("gateway.toml", "sdm/pump/{device}", "sdm/+/{device}");
    let _services = [site.gateway(), site.central()];
    send("");
    site.await_value("SELECT count(flow) FROM pump", 3);
    site.await_complete("pump");
    assert_eq!(["counted", "duplicate"].map(|cause| site.ledger(cause)), [3, 1]);
}

#[test]
fn the_generated_acl_confines_a_gateway_on_mosquitto() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "listen = '", "certificates = true\nurl = 'mqtts://");
    let printed = site.weir("gateway add site-1");
    site.weir("gateway add site-2");
    site.write("acl", site.weir("gateway acl"));
    site.write("gateway.toml", printed.replace("1883", &site.local.to_string()).replace("\"1m\"", "'1s'"));
    let files = "cafile central/authority/ca.pem\ncertfile central/authority/central.pem\nkeyfile central/authority/central.key";
    let _broker = site.mosquitto(site.broker, &format!("{files}\nrequire_certificate true\nuse_identity_as_username true\nuse_username_as_clientid true\nacl_file acl"));
    let _services = [site.central(), site.gateway()];
    let other = "--cafile site-2-credentials/ca.pem --cert site-2-credentials/gateway.pem --key site-2-credentials/gateway.key -V 5";
    let spy = subscriber(&site, site.broker, &format!("{other} -t #"));
    client(&site, "mosquitto_pub", site.local, "-q 1 -t sdm/a -m 5").unwrap();
    site.await_value("SELECT sum(value) FROM readings", 5);
    site.await_complete("readings");
    assert!(!spy.log().contains("site-1"), "{}", spy.log());
    drop(spy);
    let forger = site.spawn(
        "mosquitto_pub",
        &format!("-h 127.0.0.1 -p {} {other} -q 1 -t cdm/site-1/readings -m x", site.broker)
            .split(' ')
            .collect::<Vec<_>>(),
    );
    forger.await_log("Not authorized");
}

#[test]
fn nothing_that_kills_stock_rumqttd_harms_the_embedded_broker() {
    let site = Site::new("name = 'all'\ntopic = '#'\nperiod = '1s'\n");
    site.edit("gateway.toml", "[uplink]", "max_connections = 3\n[uplink]");
    let (_central, mut gateway) = (site.central(), site.gateway());
    let _idle = std::net::TcpStream::connect(("127.0.0.1", site.local)).unwrap();
    let send = |line: &str| client(&site, "mosquitto_pub", site.local, line);
    let old = subscriber(&site, site.local, "-V 311 -q 1 -t #");

    send("-q 1 -t 温度/a -m 1").unwrap();
    old.await_log("温度/a 1");
    send("-V 5 -q 2 -t typed -m 2 -D publish content-type text/plain -D publish user-property a b").unwrap();
    old.await_log("typed 2");
    for _ in 0..3 {
        send("-q 1 -i with/slash -t again -m 3").unwrap();
        let shared = subscriber(&site, site.local, "-c -i sharer -q 1 -t $share/group/again");
        shared.await_log("128");
        send("-q 1 -t again -m 3").unwrap();
    }
    let mut fillers = vec![
        subscriber(&site, site.local, "-V 5 -t $SYS/# -D connect topic-alias-maximum 9"),
        subscriber(&site, site.local, "-t other --will-topic will --will-payload 4"),
    ];
    for _ in 0..3 {
        send("-q 1 -i refused -t refused -m 0").unwrap_err();
    }
    fillers.clear();
    old.await_log("will 4");

    send("-q 1 -r -t kept -m 5").unwrap();
    subscriber(&site, site.local, "-t kept").await_log("kept 5");
    drop(subscriber(&site, site.local, "-V 5 -x 600 -i away -q 1 -t queued"));
    send("-q 1 -t queued -m 6").unwrap();
    subscriber(&site, site.local, "-V 5 -c -i away -q 1 -t queued").await_log("queued 6");
    site.await_value("SELECT sum(value) FROM \"all\"", 1 + 2 + 6 * 3 + 4 + 5 + 6);
    until("the gateway lives", || !gateway.has_ended());
}

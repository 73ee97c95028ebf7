//! The datagram link of a central that uses Mosquitto.

use weir_mqtt::Publication;
use weir_testkit::mqtt::{dialer, publish};
use weir_testkit::{block_on, until};

use crate::support::Site;
use crate::support::readings::{POLICY, csv, replay_and_check};

fn site_without_certificates() -> Site {
    let site = Site::new(POLICY);
    site.edit("central.toml", "listen = '", "url = 'mqtt://");
    site.listen_for_datagrams();
    site.enrol_for_datagrams();
    site
}

#[test]
fn datagrams_pass_the_generated_acl_as_their_gateway() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "listen = '", "certificates = true\nurl = 'mqtts://");
    site.listen_for_datagrams();
    site.enrol_for_datagrams();
    site.write("acl", site.weir("gateway acl"));
    let settings = "cafile central/authority/ca.pem\ncertfile central/authority/central.pem\n\
                    keyfile central/authority/central.key\nrequire_certificate true\n\
                    use_identity_as_username true\nuse_username_as_clientid true\nacl_file acl";
    let _broker = site.mosquitto(site.broker, settings);
    let _proxy = site.interpose_for_datagrams();
    let (central, _gateway) = (site.central(), site.gateway());
    site.write("data.csv", csv(5_000));
    replay_and_check(&site, "pump");
    site.await_complete("pump");
    assert_eq!(site.datagram_metric("sessions_total"), 1);
    assert!(!central.log().contains("lost the broker"));
}

#[test]
fn a_broker_may_come_late_and_restart_and_a_stopping_central_leaves_the_will() {
    let site = site_without_certificates();
    let _proxy = site.interpose_for_datagrams();
    let (central, _gateway) = (site.central(), site.gateway());
    let send = || publish(site.local, &[Publication::new("sdm/pump/a", r#"{"flow": 2}"#)]);
    send();
    central.await_log("cannot pass on the datagrams of site-1");
    let broker = site.mosquitto(site.broker, "allow_anonymous true");
    site.await_value("SELECT sum(flow) FROM pump", 2);
    drop(broker);
    let _broker = site.mosquitto(site.broker, "allow_anonymous true");
    send();
    site.await_value("SELECT sum(flow) FROM pump", 4);
    site.await_complete("pump");

    block_on(async {
        let mut watcher = dialer(site.broker);
        watcher.filters = vec!["status/site-1".into()];
        let mut link = watcher.connect().await.unwrap();
        central.stop();
        let will = weir_cdm::control::encode(&weir_cdm::control::Status::Offline);
        let is_will = |(message, _): (Publication, _)| message.payload == will;
        while !link.receive().await.unwrap().into_iter().filter_map(|each| each.into_message()).any(is_will) {
        }
    });
}

#[test]
fn a_central_without_a_broker_opens_no_session_that_would_hold_the_gateway() {
    let site = site_without_certificates();
    let _proxy = site.interpose_for_datagrams();
    let (central, gateway) = (site.central(), site.gateway());
    central.await_log("while central has no broker");
    gateway.await_log("central did not answer over UDP");
    assert_eq!(site.datagram_metric("sessions_total"), 0);
}

#[test]
fn a_broker_that_drops_a_gateways_messages_is_logged_with_the_remedy() {
    let site = site_without_certificates();
    site.write("acl", "topic read cdm/#\ntopic read status/#\ntopic write control/#\n");
    let _broker = site.mosquitto(site.broker, "allow_anonymous true\nacl_file acl");
    let (central, _gateway) = (site.central(), site.gateway());
    until("the remedy is logged", || central.log().contains("write cdm/# and status/#, and read control/#"));
}

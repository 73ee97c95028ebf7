//! A Mosquitto bridge into the embedded broker.

use weir_mqtt::Publication;
use weir_testkit::mqtt::publish;
use weir_testkit::{free_port, until};

use crate::support::{Process, Site};

const POLICY: &str = "name = 'water'\ntopic = 'sdm/water/{device}'\nperiod = '1s'\n";

/// A site whose devices publish to a Mosquitto that is bridged to the gateway.
struct Bridged {
    site: Site,
    port: u16,
    _services: [Process; 2],
}

impl Bridged {
    fn new(settings: &str) -> Self {
        let (site, port) = (Site::new(POLICY), free_port());
        let bridge =
            format!("connection weir\naddress 127.0.0.1:{}\nrestart_timeout 1\n{settings}", site.local);
        let services = [site.central(), site.mosquitto(port, &format!("allow_anonymous true\n{bridge}"))];
        Self { site, port, _services: services }
    }

    fn retain(&self, device: &str, litres: u32) {
        let message = Publication::new(format!("sdm/water/{device}"), format!("{{\"litres\":{litres}}}"));
        publish(self.port, &[Publication { retain: true, ..message }]);
    }

    /// Returns when all that the bridge had has been counted, by sending other readings behind it.
    fn await_bridge(&self, mark: &str) {
        until("a later reading is counted", || {
            publish(self.port, &[Publication::new("sdm/water/mark", format!("{{\"{mark}\":1}}"))]);
            let answer = self.site.try_query(&format!("SELECT count({mark}) FROM water"));
            answer.is_some_and(|answer| answer["rows"][0][0]["low"].as_f64() > Some(0.0))
        });
    }

    #[track_caller]
    fn assert_litres(&self, expected: f64) {
        let answer = self.site.try_query("SELECT sum(litres) FROM water").unwrap();
        assert_eq!(answer["rows"][0][0]["value"].as_f64(), Some(expected), "{answer}");
    }
}

fn resends_count_once_and_live_messages_all_count(settings: &str) {
    let bridged = Bridged::new(settings);
    bridged.retain("a", 100);
    let mut gateway = bridged.site.gateway();
    bridged.await_bridge("start");
    for mark in ["first_restart", "second_restart"] {
        gateway.stop();
        gateway = bridged.site.gateway();
        bridged.await_bridge(mark);
    }
    bridged.assert_litres(100.0);
    (0..3).for_each(|_| bridged.retain("a", 100));
    bridged.await_bridge("live");
    bridged.assert_litres(400.0);
    assert!(!gateway.log().contains("refused"), "{}", gateway.log());
}

#[test]
fn a_bridge_with_mosquittos_defaults() {
    resends_count_once_and_live_messages_all_count("topic sdm/# out 1");
}

#[test]
fn a_bridge_without_try_private_or_notifications() {
    resends_count_once_and_live_messages_all_count(
        "topic sdm/# out 0\ntry_private false\nnotifications false",
    );
}

#[test]
fn a_bridge_over_mqtt_5_in_both_directions() {
    resends_count_once_and_live_messages_all_count("topic sdm/# both 2\nbridge_protocol_version mqttv50");
}

#[test]
fn resends_behind_a_long_queue_are_known_too() {
    let bridged = Bridged::new("topic sdm/# out 1");
    let gateway = bridged.site.gateway();
    bridged.await_bridge("start");
    (0..50).for_each(|device| bridged.retain(&device.to_string(), 100));
    bridged.await_bridge("retained");
    gateway.stop();
    publish(bridged.port, &vec![Publication::new("sdm/water/b", r#"{"litres":1}"#); 300]);
    let _gateway = bridged.site.gateway();
    bridged.await_bridge("restart");
    bridged.assert_litres(5_300.0);
}

//! A link with a gateway's options against Mosquitto and NATS. `make test-all` runs these tests.

use std::io::ErrorKind;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use weir_mqtt::Publication;

use crate::programs::{mosquitto, nats};
use crate::support::{block_on, receive, uplink_dialer};

#[test]
#[ignore = "needs NATS"]
fn nats_costs_a_second_connection_only_once() {
    let broker = nats();
    let mut dialer = uplink_dialer(broker.address, "gateway");
    dialer.filters = vec!["control/site/#".into()];
    let message = Publication::new("control/site/a", "x");
    block_on(async {
        for connections in 2..5 {
            let mut link = dialer.connect().await.unwrap();
            link.publish(&message);
            assert_eq!(receive(&mut link, 1).await[0], message);
            link.close().await;
            assert_eq!(dialer.meter.connections.load(Relaxed), connections);
        }
    });
}

#[test]
#[ignore = "needs Mosquitto"]
fn mosquitto_tells_its_limits() {
    let broker = mosquitto("allow_anonymous true\nmax_keepalive 30\nmax_packet_size 8000");
    let (mut sender, mut watcher) =
        (uplink_dialer(broker.address, "sender"), uplink_dialer(broker.address, "watcher"));
    sender.keep_alive = Duration::from_secs(900);
    watcher.filters = vec!["cdm/#".into()];
    block_on(async {
        let (mut link, mut watching) = (sender.connect().await.unwrap(), watcher.connect().await.unwrap());
        assert_eq!((link.keep_alive(), link.max_packet()), (Duration::from_secs(30), Some(8_000)));
        let largest = Publication::new("cdm/site/a", vec![0; link.max_payload("cdm/site/a").unwrap()]);
        link.publish(&largest);
        link.flush().await.unwrap();
        assert_eq!(receive(&mut watching, 1).await, [largest]);
    });
}

#[test]
#[ignore = "needs Mosquitto"]
fn mosquittos_refusal_is_reported_after_one_connection() {
    let broker = mosquitto("allow_anonymous false");
    let mut dialer = uplink_dialer(broker.address, "gateway");
    dialer.filters = vec!["control/site/#".into()];
    let error = block_on(dialer.connect()).err().unwrap();
    assert!(
        error.kind() == ErrorKind::PermissionDenied && error.to_string().contains("NotAuthorized"),
        "{error}"
    );
    assert_eq!(dialer.meter.connections.load(Relaxed), 1);
}

//! Topic aliases, as far as the embedded broker must treat them as Mosquitto does.

use std::sync::atomic::Ordering::Relaxed;

use weir_mqtt::Publication;

use crate::programs::start;
use crate::support::{Connect, aliased, block_on, receive, uplink_dialer, v5, v311};

#[test]
fn an_alias_stands_for_the_topic_that_was_last_given_with_it() {
    let (address, _broker) = start();
    let (mut sender, mut watcher) = (v5("sender").to(address), v311("watcher").to(address));
    watcher.subscribe("t/#", 0);
    for (topic, alias, expected) in [
        ("t/a", 1, "t/a"),
        ("t/b", 2, "t/b"),
        ("", 1, "t/a"),
        ("t/c", 1, "t/c"),
        ("", 1, "t/c"),
        ("", 2, "t/b"),
    ] {
        sender.write(&aliased(topic, alias, "x"));
        assert_eq!(watcher.receive().topic, expected);
    }
}

#[test]
fn an_alias_that_is_out_of_range_or_unknown_ends_the_connection() {
    let (address, _broker) = start();
    for (topic, alias) in [("t", 0), ("t", 65), ("", 1)] {
        let mut client = v5("client").to(address);
        client.write(&aliased(topic, alias, "x"));
        client.await_close();
    }
}

#[test]
fn an_alias_does_not_outlast_its_connection_even_in_a_resumed_session() {
    let (address, _broker) = start();
    let lasting = Connect { clean: false, properties: &[0x11, 0, 0, 1, 0], ..v5("client") };
    let mut client = lasting.to(address);
    client.write(&aliased("t", 1, "x"));
    client.disconnect();
    let mut client = lasting.to(address);
    assert!(client.has_session());
    client.write(&aliased("", 1, "x"));
    client.await_close();
}

#[test]
fn links_deliver_on_more_topics_than_there_are_aliases() {
    let (address, _broker) = start();
    let sent: Vec<_> = (0..300)
        .map(|number| Publication::new(format!("cdm/site/{}", number % 100), number.to_string()))
        .collect();
    let mut subscriber = uplink_dialer(address, "subscriber");
    subscriber.filters = vec!["cdm/#".into()];
    block_on(async {
        let mut receiving = subscriber.connect().await.unwrap();
        let mut sending = uplink_dialer(address, "sender").connect().await.unwrap();
        sent.iter().for_each(|message| sending.publish(message));
        sending.flush().await.unwrap();
        assert_eq!(receive(&mut receiving, sent.len()).await, sent);
    });
    assert_eq!(subscriber.meter.connections.load(Relaxed), 1);
}

#[test]
fn messages_with_aliases_cost_8_bytes_each_and_share_one_packet() {
    let (address, _broker) = start();
    let mut watcher = v311("watcher").to(address);
    watcher.subscribe("cdm/#", 0);
    let dialer = uplink_dialer(address, "sender");
    block_on(async {
        let mut link = dialer.connect().await.unwrap();
        let mut costs = Vec::new();
        for _ in 0..10 {
            let before = dialer.meter.sent();
            for stream in 0..4 {
                link.publish(&Publication::new(format!("cdm/site/{stream}"), vec![b'x'; 30]));
            }
            link.flush().await.unwrap();
            for stream in 0..4 {
                assert_eq!(watcher.receive().topic, format!("cdm/site/{stream}"));
            }
            costs.push(dialer.meter.sent() - before);
        }
        // On a busy machine the kernel may send a packet twice, so the cheapest round counts.
        assert_eq!(costs.into_iter().min(), Some(52 + 4 * (8 + 30)));
    });
}

#[test]
fn a_link_that_closes_delivers_its_last_message_and_leaves_no_will() {
    let (address, _broker) = start();
    let mut watcher = v311("watcher").to(address);
    watcher.subscribe("status", 0);
    let mut dialer = uplink_dialer(address, "gateway");
    dialer.will = Some(Publication::new("status", "will"));
    block_on(async {
        for farewell in ["first", "second"] {
            let mut link = dialer.connect().await.unwrap();
            link.publish(&Publication::new("status", farewell));
            link.close().await;
            assert_eq!(watcher.receive().payload, farewell);
        }
        drop(dialer.connect().await.unwrap());
        assert_eq!(watcher.receive().payload, "will");
    });
}

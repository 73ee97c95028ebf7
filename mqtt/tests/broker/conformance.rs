//! Where the embedded broker must behave as Mosquitto does.
//!
//! With `WEIR_TEST_BROKER=mosquitto` these tests run against Mosquitto, which checks what they expect.

use std::net::SocketAddr;
use std::time::Duration;

use crate::programs::start;
use crate::support::{Client, Connect, DUP, QOS_0, QOS_1, QOS_2, RETAIN, packet, v5, v311};

/// Options of a subscription.
const NO_LOCAL: u8 = 0x04;
const RETAIN_AS_PUBLISHED: u8 = 0x08;
const RETAINED_IF_NEW: u8 = 0x10;
const NO_RETAINED: u8 = 0x20;

/// Fails if anything is on its way to the client, by sending a message behind it.
#[track_caller]
fn assert_nothing_more(address: SocketAddr, client: &mut Client) {
    client.subscribe("end", 0);
    v311("ender").to(address).publish(QOS_0, "end", "");
    assert_eq!(client.receive().topic, "end");
}

fn subscriber(address: SocketAddr, filter: &str) -> Client {
    let mut client = v311("subscriber").to(address);
    client.subscribe(filter, 0);
    client
}

#[test]
fn a_disconnect_with_only_a_reason_decides_about_the_will() {
    let (address, _broker) = start();
    let mut watcher = subscriber(address, "will");
    for (reason, name) in [(0, "normal"), (4, "with will")] {
        let mut client = Connect { will: Some(("will", name)), ..v5("leaver") }.to(address);
        client.write(&[0xe0, 1, reason]);
        client.await_close();
    }
    assert_eq!(watcher.receive().payload, "with will");
    assert_nothing_more(address, &mut watcher);
}

#[test]
fn an_assigned_id_is_unique_and_names_the_session() {
    let (address, _broker) = start();
    let mut named = v5("client-2").to(address);
    let assigned_id = |client: &Client| {
        let start = client.connack[3..].iter().position(|byte| *byte == 0x12).unwrap() + 6;
        String::from_utf8(client.connack[start..][..client.connack[start - 1].into()].to_vec()).unwrap()
    };
    let lasting = Connect { properties: &[0x11, 0, 0, 1, 0], ..v5("") };
    let (first, second) = (lasting.to(address), Connect { clean: false, ..lasting }.to(address));
    let ids = [assigned_id(&first), assigned_id(&second)];
    assert!(ids[0] != ids[1] && !ids.contains(&"client-2".into()), "{ids:?}");
    named.ping();
    first.disconnect();
    assert!(Connect { id: &ids[0], clean: false, ..lasting }.to(address).has_session());
}

#[test]
fn unsubscribing_works_in_a_resumed_session() {
    let (address, _broker) = start();
    let lasting = Connect { clean: false, ..v311("returner") };
    let mut client = lasting.to(address);
    client.subscribe("t", 1);
    client.disconnect();
    let mut client = lasting.to(address);
    assert!(client.has_session());
    client.unsubscribe("t");
    v311("sender").to(address).publish(QOS_1, "t", "unwanted");
    assert_nothing_more(address, &mut client);
}

#[test]
fn only_an_empty_message_with_retain_deletes_the_retained_one() {
    let (address, _broker) = start();
    let (_listener, mut sender) = (subscriber(address, "#"), v311("sender").to(address));
    sender.publish(QOS_1 | RETAIN, "t", "kept");
    sender.publish(QOS_1, "t", "");
    let mut late = v311("late").to(address);
    late.subscribe("t", 0);
    assert_eq!(late.receive().payload, "kept");
    sender.publish(QOS_1 | RETAIN, "t", "");
    let mut later = v311("later").to(address);
    later.subscribe("t", 0);
    assert_nothing_more(address, &mut later);
}

#[test]
fn a_repeated_subscribe_resends_retained_messages_and_doubles_no_others() {
    let (address, _broker) = start();
    let (mut sender, mut client) = (v311("sender").to(address), v311("client").to(address));
    sender.publish(QOS_1 | RETAIN, "t", "kept");
    for _ in 0..2 {
        client.subscribe("t", 0);
        let message = client.receive();
        assert_eq!((message.flags, &*message.payload), (RETAIN, "kept"));
    }
    sender.publish(QOS_1 | RETAIN, "t", "live");
    assert_eq!(client.receive().flags, QOS_0);
    assert_nothing_more(address, &mut client);
}

#[test]
fn retain_handling_is_honoured() {
    let (address, _broker) = start();
    let (mut sender, mut client) = (v311("sender").to(address), v5("client").to(address));
    sender.publish(QOS_1 | RETAIN, "t", "kept");
    client.subscribe("+", NO_RETAINED);
    client.unsubscribe("+");
    client.subscribe("t", RETAINED_IF_NEW | RETAIN_AS_PUBLISHED);
    assert_eq!(client.receive().payload, "kept");
    client.subscribe("t", RETAINED_IF_NEW | RETAIN_AS_PUBLISHED);
    sender.publish(QOS_1 | RETAIN, "t", "live");
    let message = client.receive();
    assert_eq!((message.flags, &*message.payload), (RETAIN, "live"));
}

#[test]
fn no_local_keeps_a_clients_own_messages_from_it() {
    let (address, _broker) = start();
    let mut client = v5("client").to(address);
    client.subscribe("t", NO_LOCAL);
    client.publish(QOS_1, "t", "own");
    v311("sender").to(address).publish(QOS_1, "t", "other's");
    assert_eq!(client.receive().payload, "other's");
}

#[test]
fn receive_maximum_bounds_the_messages_in_flight() {
    let (address, _broker) = start();
    let mut client = Connect { properties: &[0x21, 0, 2], ..v5("client") }.to(address);
    client.subscribe("t", 1);
    let mut sender = v311("sender").to(address);
    (0..10).for_each(|number| sender.publish(QOS_1, "t", &number.to_string()));
    let (_first, second) = (client.receive(), client.receive());
    client.ping();
    client.acknowledge(&second);
    assert_eq!(client.receive().payload, "2");
    client.ping();
}

#[test]
fn a_message_over_the_maximum_packet_size_is_left_out() {
    let (address, _broker) = start();
    let mut client = Connect { properties: &[0x27, 0, 0, 0, 100], ..v5("client") }.to(address);
    client.subscribe("t", 1);
    let mut sender = v311("sender").to(address);
    // The packet has 8 bytes beside its payload.
    for size in [500, 94, 92] {
        sender.publish(QOS_1, "t", &"x".repeat(size));
    }
    assert_eq!(client.receive().payload.len(), 92);
}

#[test]
fn a_message_goes_out_at_the_lower_of_its_own_and_the_subscriptions_qos() {
    let (address, _broker) = start();
    let (mut sender, mut client) = (v311("sender").to(address), v311("client").to(address));
    client.subscribe("high", 1);
    client.subscribe("low", 0);
    for (sent, topic, received) in [(QOS_0, "high", QOS_0), (QOS_1, "low", QOS_0), (QOS_1, "high", QOS_1)] {
        sender.publish(sent, topic, "x");
        assert_eq!(client.receive().flags, received);
    }
}

#[test]
fn a_session_expires() {
    let (address, _broker) = start();
    let lasting = |id, properties| Connect { clean: false, properties, ..v5(id) };
    let (short, long) = (lasting("short", &[0x11, 0, 0, 0, 1]), lasting("long", &[0x11, 0, 0, 1, 0]));
    short.to(address).disconnect();
    long.to(address).disconnect();
    // Mosquitto counts in whole seconds.
    std::thread::sleep(Duration::from_millis(3_200));
    assert!(!short.to(address).has_session());
    assert!(long.to(address).has_session());
}

#[test]
fn an_empty_id_needs_a_clean_session() {
    let (address, _broker) = start();
    assert_eq!(Connect { clean: false, ..v311("") }.attempt(address), 2);
    let (mut first, _second) = (v311("").to(address), v311("").to(address));
    first.ping();
}

#[test]
fn a_resumed_session_gets_what_it_missed_above_qos_0() {
    let (address, _broker) = start();
    let lasting = Connect { clean: false, ..v311("returner") };
    let (mut sender, mut client) = (v311("sender").to(address), lasting.to(address));
    client.subscribe("t", 1);
    sender.publish(QOS_1, "t", "unacknowledged");
    let first = client.receive();
    client.disconnect();
    sender.publish(QOS_0, "t", "not queued");
    sender.publish(QOS_1, "t", "queued");
    let mut client = lasting.to(address);
    let again = client.receive();
    assert_eq!((again.flags, again.id, again.payload), (QOS_1 | DUP, first.id, first.payload));
    assert_eq!(client.receive().payload, "queued");
}

#[test]
fn a_message_at_qos_2_counts_once_across_connections() {
    let (address, _broker) = start();
    let mut watcher = subscriber(address, "t");
    let lasting = Connect { clean: false, ..v311("sender") };
    let mut sender = lasting.to(address);
    sender.start_publish(QOS_2, "t", "once");
    sender.expect(0x50);
    let mut sender = lasting.to(address);
    sender.start_publish(QOS_2 | DUP, "t", "once");
    sender.expect(0x50);
    sender.write(&packet(0x62, &[0, 1]));
    sender.expect(0x70);
    assert_eq!(watcher.receive().payload, "once");
    assert_nothing_more(address, &mut watcher);
}

#[test]
fn a_new_subscriber_gets_every_retained_message() {
    let (address, _broker) = start();
    let (mut sender, mut client) = (v311("sender").to(address), v311("client").to(address));
    (0..500).for_each(|number| sender.publish(QOS_1 | RETAIN, &format!("t/{number}"), "x"));
    client.subscribe("t/+", 1);
    for _ in 0..500 {
        let message = client.receive();
        client.acknowledge(&message);
    }
    assert_nothing_more(address, &mut client);
}

#[test]
fn a_takeover_publishes_the_will_unless_the_session_goes_on() {
    let (address, _broker) = start();
    let mut watcher = subscriber(address, "will");
    for (id, old_is_clean, new_is_clean) in [
        ("goes on", false, false),
        ("both clean", true, true),
        ("old clean", true, false),
        ("new clean", false, true),
    ] {
        let mut old = Connect { clean: old_is_clean, will: Some(("will", id)), ..v311(id) }.to(address);
        let mut new = Connect { clean: new_is_clean, ..v311(id) }.to(address);
        old.await_close();
        new.publish(QOS_1, "will", "back");
        if old_is_clean || new_is_clean {
            assert_eq!(watcher.receive().payload, id);
        }
        assert_eq!(watcher.receive().payload, "back");
    }
}

#[test]
fn a_bridge_is_accepted_and_not_sent_its_own_messages() {
    let (address, _broker) = start();
    let mut bridge = Connect { level: 0x84, ..v311("bridge") }.to(address);
    bridge.write(&packet(0x82, &[0, 1, 0, 1, b't', 0]));
    // The embedded broker's probe comes first.
    while bridge.read().0 != 0x90 {}
    bridge.publish(QOS_1, "t", "own");
    v311("sender").to(address).publish(QOS_1 | RETAIN, "t", "other's");
    let message = bridge.receive();
    assert_eq!((message.flags, &*message.payload), (RETAIN, "other's"));
}

//! What only the embedded broker does with topic aliases.

use weir_mqtt::Publication;

use crate::support::{Connect, Embedded, aliased, v5};

#[test]
fn a_subscriber_gets_as_many_aliases_as_it_allows() {
    let embedded = Embedded::start(10);
    let mut one = Connect { properties: &[0x22, 0, 1], ..v5("one") }.to(embedded.address);
    let mut none = v5("none").to(embedded.address);
    one.subscribe("t/#", 0);
    none.subscribe("t/#", 0);
    let messages = ["t/aa", "t/bb", "t/aa"].map(|topic| Publication::new(topic, "x"));
    embedded.broker.publish_together(&messages);
    assert_eq!(one.expect(0x30), aliased("t/aa", 1, "x")[2..]);
    assert_eq!(one.expect(0x30), b"\0\x04t/bb\0x");
    assert_eq!(one.expect(0x30), aliased("", 1, "x")[2..]);
    for message in messages {
        assert_eq!(none.receive().topic, message.topic);
    }
}

#[test]
fn setting_an_alias_never_takes_a_packet_over_the_subscribers_limit() {
    let embedded = Embedded::start(10);
    let properties = &[0x22, 0, 1, 0x27, 0, 0, 0, 100];
    let mut client = Connect { properties, ..v5("client") }.to(embedded.address);
    client.subscribe("t/aa", 0);
    embedded.broker.publish(&Publication::new("t/aa", vec![b'x'; 91]));
    assert_eq!(client.expect(0x30).len() + 2, 100);
}

#[test]
fn access_rules_apply_to_the_real_topic() {
    let embedded = Embedded::start(10);
    let mut client = v5("own:client").to(embedded.address);
    for (topic, payload) in [("own/t", "set"), ("", "used"), ("other/t", "moved"), ("", "used again")] {
        let packet = aliased(topic, 1, payload);
        // The broker may have hung up before the last one.
        let _ = std::io::Write::write_all(&mut client.socket, &packet);
    }
    client.await_close();
    assert_eq!(embedded.await_payloads(2), ["set", "used"]);
    assert!(embedded.host.taken.lock().unwrap().iter().all(|message| message.topic == "own/t"));
}

#[test]
fn an_oversize_message_sets_and_uses_aliases_like_any_other() {
    let embedded = Embedded::start(10);
    let (mut client, large) = (v5("client").to(embedded.address), "x".repeat(2 << 20));
    for (topic, payload) in [("t/a", "small"), ("", &large), ("t/b", &large), ("", "small")] {
        client.write(&aliased(topic, 1, payload));
    }
    embedded.await_payloads(4);
    let taken = embedded.host.taken.lock().unwrap();
    let seen: Vec<_> = taken.iter().map(|message| (&*message.topic, message.oversize.is_some())).collect();
    assert_eq!(seen, [("t/a", false), ("t/a", true), ("t/b", true), ("t/b", false)]);
}

#[test]
fn the_length_of_an_aliased_topic_is_limited() {
    let embedded = Embedded::start(10);
    let mut client = v5("client").to(embedded.address);
    client.write(&aliased(&"t".repeat(1_024), 64, "fits"));
    client.ping();
    client.write(&aliased(&"t".repeat(1_025), 64, "too long"));
    client.await_close();
    assert_eq!(embedded.await_payloads(1), ["fits"]);
}

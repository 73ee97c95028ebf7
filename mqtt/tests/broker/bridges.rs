//! Which of a bridge's messages are marked as replays.

use crate::support::{Client, Connect, Embedded, QOS_1, RETAIN, packet, v5, v311};

/// Sends one window of retained messages, as a bridge does before it reads the broker's probe.
fn send_window(bridge: &mut Client, messages: usize) {
    let probe = bridge.expect(0x62);
    (0..messages).for_each(|_| bridge.start_publish(QOS_1 | RETAIN, "t", "same"));
    bridge.write(&packet(0x70, &probe));
    (0..messages).for_each(|_| drop(bridge.expect(0x40)));
}

fn replays(site: &Embedded) -> Vec<bool> {
    site.host.taken.lock().unwrap().iter().map(|message| message.replay).collect()
}

#[test]
fn retained_messages_are_replays_until_the_bridges_queue_is_empty() {
    let notifying = Connect { will: Some(("$SYS/broker/connection/b/state", "0")), ..v5("b") };
    for connect in [Connect { level: 0x84, ..v311("b") }, notifying] {
        let site = Embedded::start(10);
        let mut bridge = connect.to(site.address);
        for messages in [4, 4, 1] {
            send_window(&mut bridge, messages);
        }
        bridge.publish(QOS_1 | RETAIN, "t", "same");
        assert_eq!(replays(&site), [&[true; 9][..], &[false]].concat());
    }
}

#[test]
fn a_client_that_begins_by_unsubscribing_from_what_it_retains_is_a_bridge() {
    let site = Embedded::start(10);
    let mut bridge = v311("b").to(site.address);
    bridge.unsubscribe("t");
    bridge.publish(QOS_1, "t", "queued, and not retained");
    bridge.publish(QOS_1 | RETAIN, "t", "retained");
    assert_eq!(replays(&site), [false, true]);
}

#[test]
fn a_devices_retained_messages_are_never_replays() {
    let site = Embedded::start(10);
    let mut device = v311("device").to(site.address);
    device.unsubscribe("commands/#");
    device.publish(QOS_1 | RETAIN, "t", "same");
    device.unsubscribe("t");
    device.publish(QOS_1 | RETAIN, "t", "same");
    assert_eq!(replays(&site), [false, false]);
}

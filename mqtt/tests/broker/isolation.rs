//! One party's fault stays its own.

use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;

use weir_mqtt::Publication;

use crate::support::{Connect, Embedded, QOS_0, QOS_1, RETAIN, until, v5, v311};

#[test]
fn a_host_that_hangs_on_some_clients_holds_up_no_others() {
    let site = Embedded::start(100);
    let mut connected = v311("connected").to(site.address);
    site.host.hangs.store(true, SeqCst);
    let dial = |number| v311(&format!("slow-{number}")).send(TcpStream::connect(site.address).unwrap());
    let mut waiting: Vec<_> = (0..4).map(dial).collect();
    until("the host hangs", || site.host.hanging_calls.load(SeqCst) == 4);
    connected.publish(QOS_1, "t", "x");
    v311("new").to(site.address).publish(QOS_1, "t", "x");
    site.host.hangs.store(false, SeqCst);
    assert!(waiting.iter_mut().all(|client| client.read_connack() == 0));
}

#[test]
fn calls_to_a_hung_host_are_bounded_in_number_and_time() {
    let site = Embedded::start(100);
    site.host.hangs.store(true, SeqCst);
    let dial = |number| v311(&format!("slow-{number}")).send(TcpStream::connect(site.address).unwrap());
    let mut waiting: Vec<_> = (0..50).map(dial).collect();
    assert!(waiting.iter_mut().all(|client| client.read_connack() == 3));
    assert_eq!(site.host.hanging_calls.load(SeqCst), 32);
}

#[test]
fn a_review_does_not_block_and_closes_only_the_refused() {
    let site = Embedded::start(100);
    let [mut slow, mut revoked] = ["slow", "victim"].map(|id| v311(id).to(site.address));
    site.host.hangs.store(true, SeqCst);
    *site.host.revoked.lock().unwrap() = Some("victim");
    std::thread::scope(|scope| {
        let review = scope.spawn(|| site.broker.review_clients());
        until("the host hangs", || site.host.hanging_calls.load(SeqCst) == 1);
        slow.ping();
        let has_returned = (0..3_000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            review.is_finished()
        });
        site.host.hangs.store(false, SeqCst);
        assert!(has_returned);
    });
    revoked.await_close();
    slow.ping();
}

#[test]
fn clients_that_do_not_read_or_finish_their_packets_cost_others_nothing() {
    let site = Embedded::start(100);
    let mut deaf = v311("deaf").over(site.narrow_socket());
    deaf.subscribe("t", 0);
    let mut unfinished = v311("unfinished").to(site.address);
    unfinished.write(&unfinished.publish_packet(QOS_1, "t", &"x".repeat(1_000))[..500]);
    let (mut sender, mut reader) = (v311("sender").to(site.address), v311("reader").to(site.address));
    reader.subscribe("t", 0);
    let payload = "x".repeat(100_000);
    for _ in 0..300 {
        sender.publish(QOS_1, "t", &payload);
        assert_eq!(reader.receive().payload.len(), payload.len());
    }
}

#[test]
fn the_queue_of_an_offline_session_is_bounded() {
    let site = Embedded::start(100);
    let lasting = Connect { clean: false, ..v311("away") };
    let mut client = lasting.to(site.address);
    client.subscribe("t", 1);
    client.disconnect();
    for number in 0..1_000 {
        site.broker.publish(&Publication::new("t", format!("{number:10000}")));
    }
    let mut client = lasting.to(site.address);
    // 104 messages are the first to reach 1 MiB.
    for number in 0..104 {
        let message = client.receive();
        assert_eq!(message.payload.trim(), number.to_string());
        client.acknowledge(&message);
    }
    site.broker.publish(&Publication::new("t", "next"));
    assert_eq!(client.receive().payload, "next");
}

#[test]
fn abandoned_sessions_make_room_for_new_ones() {
    let site = Embedded::start(3);
    let lasting = |id| Connect { clean: false, ..v311(id) };
    for id in ["a", "b", "c", "d"] {
        lasting(id).to(site.address).disconnect();
    }
    assert!(lasting("d").to(site.address).has_session());
    assert!(!lasting("a").to(site.address).has_session());
}

#[test]
fn one_clients_filters_leave_room_for_others() {
    let site = Embedded::start(10);
    let mut greedy = v5("greedy").to(site.address);
    let granted = (0..1_000).take_while(|number| greedy.subscribe(&format!("{number:924}"), 0) == 0).count();
    assert_eq!(granted, 256);
    assert_eq!(v311("other").to(site.address).subscribe("t", 0), 0);
    greedy.unsubscribe(&format!("{:924}", 0));
    assert_eq!(greedy.subscribe("t", 0), 0);
}

#[test]
fn one_owner_cannot_take_all_connections_or_the_whole_retained_store() {
    let site = Embedded::start(20);
    let mut clients: Vec<_> =
        (0..16).map(|number| v311(&format!("greedy:{number}")).to(site.address)).collect();
    assert_eq!(v311("greedy:16").attempt(site.address), 3);
    for number in 0..200 {
        clients[0].publish(QOS_0 | RETAIN, &format!("greedy/{number}"), &"x".repeat(50_000));
    }
    let mut other = v311("other:1").to(site.address);
    other.publish(QOS_0 | RETAIN, "other", &"x".repeat(50_000));
    other.subscribe("other", 0);
    assert_eq!(other.receive().flags, RETAIN);
}

#[test]
fn a_full_retained_store_serves_no_outdated_message() {
    let site = Embedded::start(10);
    let mut client = v311("client").to(site.address);
    client.publish(QOS_0 | RETAIN, "t", "outdated");
    for number in 0..9 {
        client.publish(QOS_0 | RETAIN, &format!("filler/{number}"), &"x".repeat(1_000_000));
    }
    client.publish(QOS_0 | RETAIN, "t", &"x".repeat(1_000_000));
    client.subscribe("t", 0);
    client.subscribe("filler/0", 0);
    assert_eq!(client.receive().topic, "filler/0");
}

#[test]
fn connections_with_one_id_cannot_pile_up_messages_while_the_host_is_full() {
    let site = Embedded::start(10);
    site.host.is_full.store(true, SeqCst);
    let mut first = v311("device").to(site.address);
    first.start_publish(QOS_0, "t", &"x".repeat((1 << 20) - 10));
    until("the host refuses it", || site.host.refused_offers.load(SeqCst) > 0);
    assert_eq!(v311("device").attempt(site.address), 3);
    assert_eq!(v311("other").attempt(site.address), 0);
    site.host.is_full.store(false, SeqCst);
    assert_eq!(site.await_payloads(1).len(), 1);
    assert_eq!(v311("device").attempt(site.address), 0);
}

//! Wills, and the keep-alive that decides when they are due.

use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use socket2::SockRef;
use weir_mqtt::Publication;
use weir_mqtt::link::Dialer;

use crate::support::{Client, Connect, Embedded, QOS_0, QOS_1, until, v311};

fn mortal(will: &str) -> Connect<'_> {
    Connect { will: Some(("status", will)), ..v311("gateway") }
}

/// Writes until the broker and the kernel take no more.
fn fill_socket(client: &mut Client, flags: u8) {
    let packet = client.publish_packet(flags, "t", &"x".repeat(50_000));
    client.socket.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    while client.socket.write_all(&packet).is_ok() {}
}

#[test]
fn a_will_is_offered_until_the_host_takes_it() {
    let site = Embedded::start(10);
    let client = mortal("gone").to(site.address);
    site.host.is_full.store(true, SeqCst);
    drop(client);
    until("the will is refused", || site.host.refused_offers.load(SeqCst) > 0);
    site.host.is_full.store(false, SeqCst);
    assert_eq!(site.await_payloads(1), ["gone"]);
}

#[test]
fn waiting_wills_keep_their_place_among_the_messages_of_later_connections() {
    let site = Embedded::start(1);
    site.host.is_full.store(true, SeqCst);
    let mut first = mortal("first gone").to(site.address);
    first.publish(QOS_0, "status", "first here");
    first.start_publish(QOS_1, "t", "to be resent");
    first.ping();
    drop(first);
    until("its death is noticed", || site.broker.connections() == 0);
    let mut second = mortal("second gone").to(site.address);
    second.publish(QOS_0, "status", "second here");
    let mut third = mortal("third gone").to(site.address);
    third.start_publish(QOS_1, "t", "to be resent");
    site.host.is_full.store(false, SeqCst);
    third.expect(0x40);
    assert_eq!(
        site.await_payloads(5),
        ["first here", "first gone", "second here", "second gone", "to be resent"]
    );
}

#[test]
fn a_client_that_leaves_in_good_order_while_held_back_loses_nothing_and_leaves_no_will() {
    let site = Embedded::start(10);
    site.host.is_full.store(true, SeqCst);
    let mut client = mortal("gone").to(site.address);
    client.start_publish(QOS_0, "t", "0");
    client.start_publish(QOS_1, "t", "1");
    client.disconnect();
    site.host.is_full.store(false, SeqCst);
    v311("gateway").to(site.address).publish(QOS_1, "t", "next");
    assert_eq!(site.await_payloads(3), ["0", "1", "next"]);
}

#[test]
fn a_client_that_keeps_dying_is_refused_before_any_will_is_dropped() {
    let site = Embedded::start(10);
    site.host.is_full.store(true, SeqCst);
    let accepted = (0..100).take_while(|_| mortal("gone").attempt(site.address) == 0).count();
    assert_eq!(accepted, 64);
    assert_eq!(v311("other").attempt(site.address), 0);
    site.host.is_full.store(false, SeqCst);
    assert_eq!(site.await_payloads(64).len(), 64);
    assert_eq!(mortal("gone").attempt(site.address), 0);
}

#[test]
fn a_client_that_is_not_read_stays_while_it_lives_and_is_noticed_when_it_dies() {
    let site = Embedded::start(10);
    site.host.is_full.store(true, SeqCst);
    let mut client = Connect { keep_alive: 1, ..mortal("gone") }.to(site.address);
    fill_socket(&mut client, QOS_1);
    // Together these take longer than the keep-alive allows.
    for _ in 0..4 {
        client.expect(0xd0);
    }
    drop(client);
    until("its death is noticed", || site.broker.connections() == 0);
    site.host.is_full.store(false, SeqCst);
    assert_eq!(site.await_payloads(1), ["gone"]);
}

#[test]
fn messages_to_a_silent_client_do_not_put_off_its_will() {
    let site = Embedded::start(10);
    let mut client = Connect { keep_alive: 1, ..mortal("gone") }.to(site.address);
    client.subscribe("t", 0);
    until("it is timed out", || {
        site.broker.publish(&Publication::new("t", "x"));
        site.broker.connections() == 0
    });
    assert_eq!(site.await_payloads(1), ["gone"]);
}

#[test]
fn a_slow_upload_outlasts_the_keep_alive() {
    let site = Embedded::start(10);
    let mut client = Connect { keep_alive: 2, ..mortal("gone") }.to(site.address);
    for piece in client.publish_packet(QOS_1, "t", &"x".repeat(120_000)).chunks(3_000) {
        client.write(piece);
        std::thread::sleep(Duration::from_millis(100));
    }
    client.expect(0x40);
}

#[test]
fn a_slow_download_outlasts_the_keep_alive() {
    let site = Embedded::start(10);
    let mut client = Connect { keep_alive: 2, ..mortal("gone") }.over(site.narrow_socket());
    client.subscribe("t", 0);
    site.broker.publish(&Publication::new("t", "x".repeat(120_000)));
    let mut packet = vec![0; 120_007];
    for piece in packet.chunks_mut(2_500) {
        client.socket.read_exact(piece).unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
    client.ping();
}

#[test]
fn stopping_waits_for_the_wills_but_not_for_ever() {
    for (is_full, expected) in [(false, 1), (true, 0)] {
        let site = Embedded::start(10);
        let _client = mortal("gone").to(site.address);
        site.host.is_full.store(is_full, SeqCst);
        site.runtime.block_on(site.broker.stop());
        assert_eq!(site.host.taken.lock().unwrap().len(), expected);
    }
}

/// The timeout itself is the kernel's work, and too long for a test.
#[test]
#[expect(unsafe_code, reason = "the broker and the link keep their sockets private")]
fn both_ends_have_the_kernel_give_up_on_a_dead_link() {
    let site = Embedded::start(10);
    let url = format!("mqtt://{}", site.address).parse().unwrap();
    let dialer = Dialer::new(url, "gateway".into(), None, Path::new("")).unwrap();
    let _link = site.runtime.block_on(dialer.connect()).unwrap();
    let mut timeouts = Vec::new();
    for entry in std::fs::read_dir("/proc/self/fd").unwrap() {
        let number = entry.unwrap().file_name().to_str().unwrap().parse().unwrap();
        // SAFETY: It is only asked for its options, which merely fails if another test has closed it.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        let socket = SockRef::from(&descriptor);
        if let (Ok(local), Ok(peer)) = (socket.local_addr(), socket.peer_addr())
            && [local.as_socket(), peer.as_socket()].contains(&Some(site.address))
        {
            timeouts.push(socket.tcp_user_timeout().unwrap());
        }
    }
    assert_eq!(timeouts, [Some(Duration::from_secs(300)); 2]);
}

//! What one party can make a server hold or do.

use std::net::SocketAddr;

use weir_datagram::{Channel, Server, ServerConfig, ServerEvent, SessionEnd, SessionId};

use crate::network::{MINUTE, SECOND};
use crate::peer::{ADDRESS, CENTRAL_KEY, PARAMETERS, Peer, initiate};

fn server(change: impl FnOnce(&mut ServerConfig)) -> Server {
    let mut config = ServerConfig::new(CENTRAL_KEY);
    change(&mut config);
    Server::new(config)
}

fn events(server: &mut Server) -> Vec<ServerEvent> {
    std::iter::from_fn(|| server.poll_event()).collect()
}

fn open(server: &mut Server, gateway: &str) -> (Peer, SessionId) {
    let mut peer = Peer::gateway(server, gateway);
    server.handle_datagram(0, ADDRESS, &peer.seal(&[0, 0]));
    let Some(ServerEvent::Opened { session, .. }) = events(server).pop() else { panic!("not opened") };
    (peer, session)
}

#[test]
fn the_documented_layout_is_what_is_read_and_written() {
    let mut server = server(|_| {});
    let (mut peer, session) = open(&mut server, "pump");
    server.handle_datagram(0, ADDRESS, &peer.seal(b"\x01\x00\x41\x02st\x04\x00long form"));
    assert_eq!(peer.open(&server.poll_transmit(0).unwrap().bytes), b"\x00\x00\xe1\x00\x02\x01");
    server.handle_datagram(0, ADDRESS, &peer.seal(b"\x00\x00\x42\x04flow\x45\x03one\x80fir"));
    let flow = Channel::Stream("flow".to_owned());
    let expected = [(flow.clone(), "one"), (Channel::Status, "first"), (flow, "long form")];
    let expected =
        expected.map(|(channel, text)| ServerEvent::Message { session, channel, message: text.into() });
    assert_eq!(events(&mut server), expected);

    server.send(session, b"a".to_vec()).unwrap();
    server.send(session, b"b".to_vec()).unwrap();
    assert_eq!(peer.open(&server.poll_transmit(0).unwrap().bytes), b"\x00\x02\x40\x01a\x00b");
}

#[test]
fn content_that_breaks_the_protocol_ends_only_its_session() {
    let cases: [&[&[u8]]; 12] = [
        &[b"\x00\x01"],
        &[b"\x00\x00\xc0\x00\x01"],
        &[b"\x00\x00\xc9\x00\x00123456789"],
        &[b"\x40\x00\x00beyond the window"],
        &[b"\x00\x00\x05no such stream"],
        &[b"\x00\x00\x01continues nothing"],
        &[b"\x00\x00\x40\x09short"],
        &[b"\x00\x00\x02\xff"],
        &[b"\x00\x00\x02"],
        &[b"\x00\x00\x03close"],
        &[b"\x00\x00\x80a", b"\x01\x00\x03"],
        &[b"\x00\x00\x80a", b"\x01\x00\x80b", b"\x02\x00\x80c"],
    ];
    let mut server = server(|_| {});
    open(&mut server, "bystander");
    for contents in cases {
        let (mut peer, session) = open(&mut server, "pump");
        for content in contents {
            server.handle_datagram(0, ADDRESS, &peer.seal(content));
        }
        assert_eq!(events(&mut server), [ServerEvent::Ended { session, reason: SessionEnd::Violation }]);
        assert_eq!(server.session_count(), 1);
    }
}

#[test]
fn a_message_that_never_ends_is_stopped_at_the_first_limit() {
    for (max_buffered_bytes, reason, datagrams) in
        [(1 << 20, SessionEnd::Overloaded, 512..1_025), (256 << 20, SessionEnd::Violation, 17_409..17_410)]
    {
        let mut server = server(|config| config.max_buffered_bytes = max_buffered_bytes);
        let (_, bystander) = open(&mut server, "bystander");
        server.send(bystander, vec![0; 1_000]).unwrap();
        while server.poll_transmit(0).is_some() {}
        let (mut peer, session) = open(&mut server, "pump");
        let mut count = 0_usize;
        while server.session_count() == 2 {
            let head = if count == 0 { 0x80 } else { 0x81 };
            server.handle_datagram(
                0,
                ADDRESS,
                &peer.seal(&[&[count as u8, 0, head][..], &[0; 1_024]].concat()),
            );
            count += 1;
        }
        assert_eq!(events(&mut server), [ServerEvent::Ended { session, reason }]);
        assert!(datagrams.contains(&count), "{count}");
    }
}

#[test]
fn handshakes_are_limited_for_each_host_and_in_all() {
    let mut server = server(|config| config.max_handshakes_per_second = 10);
    let mut asked = |now, host| {
        (0..4).for_each(|port| {
            server.handle_datagram(
                now,
                SocketAddr::from(([192, 0, 2, host], port)),
                &initiate(&PARAMETERS).1,
            );
        });
        events(&mut server).len()
    };
    assert_eq!([1, 2, 3, 4, 5, 6].map(|host| asked(0, host)), [2, 2, 2, 2, 2, 0]);
    assert_eq!(asked(SECOND, 6), 2);
    assert_eq!(server.traffic().handshakes_dropped, 16);
}

#[test]
fn strangers_do_not_push_out_an_admitted_handshake_and_all_expire() {
    let mut server = server(|config| config.max_handshakes_per_second = u32::MAX);
    let mut peer = Peer::gateway(&mut server, "pump");
    for _ in 0..4_100 {
        server.handle_datagram(0, ADDRESS, &initiate(&PARAMETERS).1);
    }
    assert_eq!(server.traffic().handshakes_dropped, 5);
    let Some(ServerEvent::Identify { session, .. }) = events(&mut server).pop() else { panic!() };
    server.handle_datagram(0, ADDRESS, &peer.seal(&[0, 0]));
    assert_eq!(server.session_count(), 1);

    assert_eq!(server.poll_transmit(5 * MINUTE), None);
    server.admit(session, "late");
    assert_eq!(server.poll_transmit(5 * MINUTE), None);
}

#[test]
fn a_full_server_takes_only_gateways_that_it_has() {
    let mut server = server(|config| config.max_sessions = 1);
    open(&mut server, "pump");
    server.handle_datagram(0, ADDRESS, &initiate(&PARAMETERS).1);
    let Some(ServerEvent::Identify { session, .. }) = server.poll_event() else { panic!() };
    server.admit(session, "other");
    assert_eq!((server.poll_transmit(0), server.traffic().handshakes_dropped), (None, 1));
    open(&mut server, "pump");
}

#[test]
fn parameters_out_of_range_get_no_answer() {
    let mut server = server(|_| {});
    for payload in [&[1, 0, 255, 0, 0, 60][..], &[1, 6, 0, 0, 0, 60], &[1, 1, 0, 0, 0, 0], &[1, 1, 0], &[]] {
        server.handle_datagram(0, ADDRESS, &initiate(payload).1);
    }
    assert_eq!((server.poll_transmit(0), server.poll_event(), server.traffic().forged), (None, None, 5));
}

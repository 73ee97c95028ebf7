//! Feeds a script of arbitrary datagrams to a server and to a client. The fuzz target includes this file too.
//!
//! A script is a run of steps. Each has a byte that chooses what to do, a length, and that many bytes.

use std::net::SocketAddr;

use weir_datagram::{
    Channel, Client, ClientConfig, ClientEvent, Delivery, Server, ServerConfig, ServerEvent, SessionId, Time,
};

use crate::peer::{ADDRESS, CENTRAL_KEY, GATEWAY_KEY, PARAMETERS, Peer, initiate, respond};

/// The low three bits of a step's first byte. The others are its argument.
const SEALED: u8 = 0;
const SEALED_FROM_ELSEWHERE: u8 = 1;
const RAW: u8 = 2;
const DAMAGED: u8 = 3;
const HANDSHAKE: u8 = 4;
const SEND: u8 = 5;
const WAIT: u8 = 6;
const RENUMBER: u8 = 7;

const DATAGRAM_BYTES: usize = 256;
const ELSEWHERE: SocketAddr = SocketAddr::new(ADDRESS.ip(), 2_000);

struct Step<'a> {
    action: u8,
    argument: u8,
    bytes: &'a [u8],
}

fn steps(mut script: &[u8]) -> impl Iterator<Item = Step<'_>> {
    std::iter::from_fn(move || {
        let (&[first, length], rest) = script.split_first_chunk()?;
        let (bytes, rest) = rest.split_at(usize::from(length).min(rest.len()));
        script = rest;
        Some(Step { action: first & 7, argument: first >> 3, bytes })
    })
}

impl Step<'_> {
    /// Applies the steps that mean the same at both ends, and returns the datagram if there is one.
    fn apply(&self, peer: &mut Peer, now: &mut Time) -> Option<Vec<u8>> {
        match self.action {
            SEALED | SEALED_FROM_ELSEWHERE => return Some(peer.seal(self.bytes)),
            RAW => return Some(self.bytes.to_vec()),
            DAMAGED => {
                let mut datagram = peer.seal(self.bytes);
                let index = usize::from(self.argument) % datagram.len();
                datagram[index] ^= 1;
                return Some(datagram);
            }
            WAIT => *now += 1_000_000 << self.argument,
            RENUMBER => peer.next_packet = u64::from(self.argument).pow(3),
            _ => {}
        }
        None
    }
}

pub fn run(script: &[u8]) {
    run_server(script);
    run_client(script);
}

fn run_server(script: &[u8]) {
    let mut server = Server::new(ServerConfig::new(CENTRAL_KEY));
    let mut peer = Peer::gateway(&mut server, "pump");
    let (mut now, mut open): (Time, Option<SessionId>) = (0, None);
    for step in steps(script) {
        let from = if step.action == SEALED_FROM_ELSEWHERE { ELSEWHERE } else { ADDRESS };
        let datagram = match (step.action, open) {
            (HANDSHAKE, _) => Some(initiate(step.bytes).1),
            (SEND, Some(session)) => {
                server.send(session, step.bytes.repeat(step.argument.into())).ok();
                None
            }
            _ => step.apply(&mut peer, &mut now),
        };
        if let Some(datagram) = &datagram {
            server.handle_datagram(now, from, datagram);
        }
        let is_authentic = matches!(step.action, SEALED | SEALED_FROM_ELSEWHERE);
        let open_before = open;
        let mut returned = 0;
        loop {
            while let Some(transmit) = server.poll_transmit(now) {
                assert!(transmit.bytes.len() <= DATAGRAM_BYTES);
                returned += transmit.bytes.len();
            }
            match server.poll_event() {
                None => break,
                Some(ServerEvent::Identify { session, .. }) => server.admit(session, "pump"),
                Some(ServerEvent::Opened { session, .. }) => {
                    assert!(is_authentic && open.replace(session).is_none())
                }
                Some(ServerEvent::Message { session, .. } | ServerEvent::Resumed { session }) => {
                    assert!(is_authentic && open == Some(session));
                }
                Some(ServerEvent::Silent { session }) => assert_eq!(open, Some(session)),
                Some(ServerEvent::Ended { session, .. }) => assert_eq!(open.take(), Some(session)),
            }
        }
        if let Some(datagram) = datagram.filter(|_| !is_authentic) {
            assert!(returned <= datagram.len() && open == open_before);
        }
        assert!(server.next_deadline().is_none_or(|deadline| deadline > now));
    }
}

fn run_client(script: &[u8]) {
    let mut config = ClientConfig::new(GATEWAY_KEY, CENTRAL_KEY.public_key());
    config.datagram_bytes = DATAGRAM_BYTES;
    let mut client = Client::new(&config, 0).unwrap();
    let mut peer = Peer::central(&mut client);
    assert_eq!(client.poll_event(), Some(ClientEvent::Connected));
    let (mut now, mut has_ended) = (0, false);
    for step in steps(script) {
        match step.action {
            HANDSHAKE => read_response(&config, step.bytes),
            SEND if step.argument == 0 => client.close(),
            SEND => {
                let delivery =
                    [Delivery::Lazy, Delivery::Normal, Delivery::Urgent][usize::from(step.argument % 3)];
                let channel = Channel::Stream(step.argument.to_string());
                client.send(&channel, step.bytes.repeat(step.argument.into()), delivery).ok();
            }
            _ => {}
        }
        if let Some(datagram) = step.apply(&mut peer, &mut now) {
            client.handle_datagram(now, &datagram);
        }
        while let Some(datagram) = client.poll_transmit(now) {
            assert!(datagram.len() <= DATAGRAM_BYTES && peer.open(&datagram).len() >= 2);
        }
        while let Some(event) = client.poll_event() {
            assert!(!has_ended && matches!(step.action, SEALED | SEALED_FROM_ELSEWHERE | WAIT));
            has_ended = matches!(event, ClientEvent::Ended(_));
        }
        assert!(client.next_deadline().map_or(has_ended, |deadline| deadline > now));
    }
}

/// A client that is given an authentic response with any payload connects or ends.
fn read_response(config: &ClientConfig, payload: &[u8]) {
    let mut client = Client::new(config, 0).unwrap();
    let (_, response) = respond(&client.poll_transmit(0).unwrap(), payload);
    client.handle_datagram(0, &response);
    assert_eq!(client.poll_event().is_some(), response.len() <= DATAGRAM_BYTES);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let step = |action: u8, argument: u8, bytes: &[u8]| {
        [&[argument << 3 | action, bytes.len() as u8], bytes].concat()
    };
    let upwards = [
        step(SEALED, 0, b"\x00\x80\x42\x01a\x45\x02hi\x80one"),
        step(SEALED, 0, b"\x02\x80\x04\x00three"),
        step(SEND, 20, &[5; 100]),
        step(SEALED_FROM_ELSEWHERE, 0, b"\x01\x80\x01two"),
        step(WAIT, 9, b""),
        step(SEALED_FROM_ELSEWHERE, 0, b"\x03\x81\xe1\x00\x04\x01"),
        step(DAMAGED, 1, b"\x03\x01"),
        step(WAIT, 17, b""),
        step(SEALED, 0, b"\x03\x81\x03"),
    ];
    let downwards = [
        step(SEND, 10, &[6; 100]),
        step(SEALED, 0, b"\x00\x81\xe1\x00\x03\x01\x80one"),
        step(WAIT, 11, b""),
        step(RENUMBER, 3, b""),
        step(SEALED, 0, b"\x01\x03\x41\x03two\x00three"),
        step(SEND, 0, b""),
        step(WAIT, 12, b""),
    ];
    let strangers = [step(HANDSHAKE, 0, &PARAMETERS), step(RAW, 0, &[0xf0; 12]), step(RAW, 0, &[0xe0; 103])];
    vec![upwards.concat(), downwards.concat(), strangers.concat()]
}

#[test]
fn changed_seeds_break_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    for seed in seeds() {
        run(&seed);
        for _ in 0..200 {
            let mut script = seed.repeat(random.usize(1..3));
            for _ in 0..random.usize(1..6) {
                let index = random.usize(..script.len());
                script[index] =
                    if random.bool() { random.u8(..) } else { script[index] ^ 1 << random.u8(..8) };
            }
            run(&script);
        }
    }
}

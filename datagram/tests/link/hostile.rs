//! Replays, forgeries and false addresses.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use weir_datagram::{Client, ClientEnd, Delivery, ServerEvent};

use crate::network::{HOUR, MINUTE, Network, SECOND, config};
use crate::peer::Peer;

const VICTIM: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 51, 100, 1)), 9);

fn bytes_to_victim(network: &Network) -> usize {
    network.log.iter().filter(|sent| sent.address == VICTIM).map(|sent| sent.bytes.len()).sum()
}

#[test]
fn a_replay_of_everything_changes_nothing() {
    let mut network = Network::unconnected();
    network.send("a", 3_000, Delivery::Normal);
    network.run(SECOND);
    network.order(10);
    network.run(SECOND);
    let (session, recorded) = (network.session, std::mem::take(&mut network.log));
    network.events.clear();
    for sent in &recorded {
        if sent.is_up {
            network.server.handle_datagram(network.now, VICTIM, &sent.bytes);
        } else {
            network.client.handle_datagram(network.now, &sent.bytes);
        }
        network.run(SECOND);
    }
    network.order(10);
    network.run(10 * MINUTE);

    assert!(matches!(network.events[..], [ServerEvent::Identify { .. }]));
    assert_eq!((network.session, network.at_central.len(), network.at_gateway.len()), (session, 1, 2));
    assert_eq!((network.server.traffic().replayed, network.client.traffic().replayed), (3, 3));
    assert_eq!(bytes_to_victim(&network), 52);
}

#[test]
fn a_replay_to_a_restarted_central_opens_no_session() {
    let mut network = Network::unconnected();
    network.send("a", 10, Delivery::Normal);
    network.run(SECOND);
    network.restart_server();
    for sent in network.log.clone().iter().filter(|sent| sent.is_up) {
        network.server.handle_datagram(network.now, VICTIM, &sent.bytes);
        network.run(SECOND);
    }
    assert_eq!((network.session, network.at_central.len()), (None, 1));
}

#[test]
fn every_flipped_bit_is_dropped_and_counted() {
    let mut network = Network::connected();
    network.send("a", 10, Delivery::Lazy);
    let datagram = network.client.poll_transmit(network.now).unwrap();
    for bit in 0..8 * datagram.len() {
        let mut forged = datagram.clone();
        forged[bit / 8] ^= 1 << (bit % 8);
        network.server.handle_datagram(network.now, network.address, &forged);
    }
    network.run(MINUTE);
    let traffic = network.server.traffic();
    assert_eq!(traffic.forged + traffic.unknown_session, 8 * datagram.len() as u64);
    assert_eq!((network.end, network.at_central.len()), (None, 0));

    network.server.handle_datagram(network.now, network.address, &datagram);
    network.run(0);
    assert_eq!(network.at_central.len(), 1);
}

#[test]
fn a_forged_response_does_not_spoil_the_handshake() {
    let mut network = Network::unconnected();
    network.run(0);
    for length in 0..300 {
        network.client.handle_datagram(0, &vec![0xe8; length]);
    }
    network.run(SECOND);
    assert!(network.session.is_some());
    assert_eq!(network.client.traffic().forged, 300);
}

#[test]
fn a_reset_has_to_echo_a_datagram() {
    let mut network = Network::connected();
    network.send("a", 10, Delivery::Lazy);
    let datagram = network.client.poll_transmit(network.now).unwrap();
    let reset = [&[0xf0], &datagram[..3], &datagram[datagram.len() - 8..]].concat();
    for index in 0..reset.len() {
        let mut guess = reset.clone();
        guess[index] ^= 1;
        network.client.handle_datagram(network.now, &guess);
    }
    assert!(network.client.is_connected());
    network.client.handle_datagram(network.now, &reset);
    network.run(0);
    assert_eq!(network.end, Some(ClientEnd::Reset));
}

#[test]
fn a_stranger_gets_fewer_bytes_than_it_sent() {
    let mut network = Network::connected();
    for first in 0..=255 {
        for length in [0, 1, 12, 22, 23, 97, 103, 256, 1_452, 1_453] {
            network.server.handle_datagram(network.now, VICTIM, &vec![first; length]);
            network.run(0);
            assert!(bytes_to_victim(&network) < length.max(1));
            network.log.clear();
        }
    }
    assert_eq!(network.events, []);
}

#[test]
fn a_copy_raced_from_a_false_address_draws_no_more_than_its_size() {
    let mut network = Network::connected();
    network.send("a", 100, Delivery::Normal);
    let datagram = network.client.poll_transmit(network.now).unwrap();
    network.server.handle_datagram(network.now, VICTIM, &datagram);
    network.order(100_000);
    network.run_until(MINUTE, |network| !network.at_gateway.is_empty());
    assert!((1..=datagram.len()).contains(&bytes_to_victim(&network)));
}

#[test]
fn a_proof_raced_from_a_false_address_draws_no_more_than_its_size() {
    let mut network = Network::unconnected();
    network.run_until(SECOND, |network| network.client.is_connected());
    network.send("a", 100, Delivery::Normal);
    let datagram = network.client.poll_transmit(network.now).unwrap();
    network.server.handle_datagram(network.now, VICTIM, &datagram);
    network.run(0);
    network.order(100_000);
    network.run_until(MINUTE, |network| !network.at_gateway.is_empty());
    assert!((1..=datagram.len()).contains(&bytes_to_victim(&network)));
}

#[test]
fn an_older_datagram_is_delivered_but_does_not_move_the_address() {
    let mut network = Network::connected();
    network.send("a", 1, Delivery::Lazy);
    let older = network.client.poll_transmit(network.now).unwrap();
    network.send("a", 2, Delivery::Lazy);
    network.run_until(SECOND, |network| network.log.len() == 2);
    network.server.handle_datagram(network.now, VICTIM, &older);
    network.order(10);
    network.run(HOUR / 2);
    assert_eq!((network.at_central.len(), network.at_gateway.len(), bytes_to_victim(&network)), (2, 1, 0));
}

#[test]
fn a_late_proof_does_not_replace_a_later_session() {
    let mut network = Network::unconnected();
    let mut earlier = Peer::gateway(&mut network.server, "pump");
    network.run(SECOND);
    let session = network.session;
    network.server.handle_datagram(network.now, VICTIM, &earlier.seal(&[0, 0x80]));
    network.run(SECOND);
    assert!(session.is_some() && network.session == session);
}

#[test]
fn clients_with_the_same_key_and_clock_share_no_ephemeral_key() {
    let ephemeral = || Client::new(&config(), 0).unwrap().poll_transmit(0).unwrap()[1..33].to_vec();
    assert_ne!(ephemeral(), ephemeral());
}

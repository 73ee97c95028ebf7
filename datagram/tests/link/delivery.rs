//! Messages arrive whole and in order.

use weir_datagram::{Channel, ClientEnd, Delivery, MAX_MESSAGE_BYTES, SendError};

use crate::network::{HOUR, MILLISECOND, MINUTE, Network, Path, SECOND, config, pattern, stream};

fn with_small_datagrams() -> Network {
    let mut config = config();
    config.datagram_bytes = 256;
    Network::new(config, Path::with_round_trip(10 * MILLISECOND)).settled()
}

#[test]
fn the_largest_message_arrives_in_both_directions() {
    let mut network = Network::connected();
    network.send("a", MAX_MESSAGE_BYTES, Delivery::Normal);
    network.order(MAX_MESSAGE_BYTES);
    network.run_until(MINUTE, |network| network.at_central.len() + network.at_gateway.len() == 2);
    let expected = pattern(0, MAX_MESSAGE_BYTES);
    assert!(network.at_central[0].1 == expected && network.at_gateway[0] == expected);
    assert_eq!(network.client.traffic().resent_datagrams + network.server.traffic().resent_datagrams, 0);
}

#[test]
fn every_length_around_a_datagram_arrives() {
    let mut network = with_small_datagrams();
    let mut expected = Vec::new();
    for length in 0..500 {
        for message in [pattern(length as u64, length), Vec::new(), vec![1]] {
            network.client.send(&Channel::Status, message.clone(), Delivery::Normal).unwrap();
            expected.push((Channel::Status, message));
        }
        network.run(SECOND);
    }
    assert_eq!(network.at_central, expected);
}

#[test]
fn long_names_and_more_names_than_numbers_arrive() {
    let mut network = with_small_datagrams();
    let names = (0..700).map(|index| format!("{:é>width$}", index % 300, width = index % 300 % 127));
    let expected: Vec<_> =
        names.chain(["x".repeat(255)]).map(|name| (stream(&name), name.into_bytes())).collect();
    for (channel, message) in &expected {
        network.client.send(channel, message.clone(), Delivery::Lazy).unwrap();
    }
    network.run(MINUTE);
    assert_eq!(network.at_central, expected);
}

#[test]
fn an_urgent_message_overtakes_one_that_has_been_started() {
    let path = Path { bits_per_second: Some(64_000), ..Path::with_round_trip(200 * MILLISECOND) };
    let mut network = Network::new(config(), path).settled();
    network.send("a", 1_000_000, Delivery::Normal);
    network.send("a", 10, Delivery::Normal);
    network.run(MINUTE);
    network.send("alarm", 3_000, Delivery::Urgent);
    network.run_until(3 * SECOND, |network| !network.at_central.is_empty());
    network.run(2 * MINUTE);
    let expected = [("alarm", 3_000), ("a", 1_000_000), ("a", 10)];
    assert!(network.at_central == expected.map(|(name, length)| (stream(name), pattern(0, length))));
}

#[test]
fn only_the_lost_piece_is_sent_again() {
    let mut network = Network::connected();
    network.send("a", 100_000, Delivery::Normal);
    network.run(SECOND / 4);
    let before = network.client.traffic().sent_datagrams;
    network.up.loss = 1.0;
    network.run_until(SECOND, |network| network.client.traffic().sent_datagrams > before);
    let lost = network.client.traffic().sent_datagrams - before;
    network.up.loss = 0.0;
    network.run(MINUTE);
    assert!(network.at_central == [(stream("a"), pattern(0, 100_000))]);
    assert_eq!(network.client.traffic().resent_datagrams, lost);
}

#[test]
fn the_gateway_fetches_the_lost_end_of_a_download() {
    let mut network = Network::connected();
    network.order(20_000);
    network.run(60 * MILLISECOND);
    network.run_cut_off(5 * SECOND);
    network.run_until(MINUTE, |network| !network.at_gateway.is_empty());
}

#[test]
fn packet_numbers_go_beyond_their_sixteen_bits() {
    let mut network = with_small_datagrams();
    network.send("a", 16_000_000, Delivery::Normal);
    network.run_until(HOUR, |network| !network.at_central.is_empty());
    assert!(network.client.traffic().sent_datagrams > 66_000);
    assert_eq!(network.server.traffic().forged, 0);
}

#[test]
fn a_path_that_drops_large_datagrams_ends_the_session_cheaply() {
    for is_up in [true, false] {
        let mut network = Network::connected();
        (network.up.max_bytes, network.down.max_bytes) = (Some(500), Some(500));
        if is_up {
            network.send("a", 1_000_000, Delivery::Normal);
        } else {
            network.order(1_000_000);
        }
        network.run_until(5 * HOUR, |network| network.end.is_some());
        assert_eq!(network.end, Some(ClientEnd::Stalled));
        let bytes: usize = network.log.iter().map(|sent| sent.bytes.len()).sum();
        assert!(bytes < 50_000, "{bytes}");
    }
}

#[test]
fn what_cannot_be_sent_is_refused() {
    let mut network = Network::connected();
    let (client, session) = (&mut network.client, network.session.unwrap());
    let too_large = vec![0; MAX_MESSAGE_BYTES + 1];
    assert_eq!(network.server.send(session, too_large), Err(SendError::TooLarge(MAX_MESSAGE_BYTES + 1)));
    for name in [String::new(), "x".repeat(256)] {
        assert_eq!(client.send(&Channel::Stream(name), Vec::new(), Delivery::Lazy), Err(SendError::BadName));
    }

    let accepted =
        (0..).take_while(|_| client.send(&Channel::Status, vec![0; 1 << 20], Delivery::Lazy).is_ok());
    assert_eq!(accepted.count(), 18);
    assert_eq!(client.queued_bytes(), 18 << 20);
    assert_eq!(client.send(&Channel::Status, Vec::new(), Delivery::Normal), Err(SendError::Full));
    assert_eq!(client.send(&Channel::Status, Vec::new(), Delivery::Urgent), Ok(()));
    assert_eq!((0..).take_while(|_| network.server.send(session, Vec::new()).is_ok()).count(), 8_192);

    client.close();
    assert_eq!(client.send(&Channel::Status, Vec::new(), Delivery::Urgent), Err(SendError::Closed));
}

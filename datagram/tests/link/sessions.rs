//! How sessions begin and end.

use std::time::Duration;

use weir_datagram::{
    Client, ClientEnd, ConfigError, Delivery, PrivateKey, SendError, Server, ServerConfig, ServerEvent,
    SessionEnd,
};

use crate::network::{HOUR, MILLISECOND, MINUTE, Network, Path, SECOND, config};
use crate::peer::{ADDRESS, CENTRAL_KEY, GATEWAY_KEY, initiate, respond};

#[test]
fn the_host_learns_who_has_opened_a_session() {
    let mut config = config();
    config.keep_alive = Duration::from_secs(7 * 86_400);
    let mut network = Network::new(config, Path::with_round_trip(MILLISECOND));
    network.run(SECOND);
    let (session, key, address) = (network.session.unwrap(), GATEWAY_KEY.public_key(), network.address);
    let keep_alive = network.config.keep_alive;
    let opened = ServerEvent::Opened { session, gateway: "pump".to_owned(), key, keep_alive, address };
    assert_eq!(network.events, [ServerEvent::Identify { session, key, address }, opened]);
    network.run(30 * 24 * HOUR);
    assert_eq!((network.end, network.session), (None, Some(session)));
}

#[test]
fn a_gateway_whose_probes_arrive_and_whose_data_does_not_counts_as_silent() {
    let mut config = config();
    config.keep_alive = Duration::from_secs(60);
    let mut network = Network::new(config, Path::with_round_trip(100 * MILLISECOND)).settled();
    let session = network.session.unwrap();
    network.up.max_bytes = Some(500);
    network.send("a", 1_000, Delivery::Normal);
    network.run(90 * SECOND);
    assert_eq!(network.events, [ServerEvent::Silent { session }]);
    network.run(3 * MINUTE);
    assert_eq!((network.events.len(), network.at_central.len()), (1, 0));
    network.up.max_bytes = None;
    network.run_until(2 * MINUTE, |network| !network.at_central.is_empty());
    assert_eq!(network.events[1..], [ServerEvent::Resumed { session }]);
}

#[test]
fn a_host_that_cannot_tell_is_asked_again() {
    let mut network = Network::unconnected();
    network.identifies = false;
    network.run(10 * SECOND);
    let ServerEvent::Identify { session, .. } = network.events[0] else { panic!() };
    assert_eq!(network.events, vec![network.events[0].clone(); 3]);
    network.server.admit(session, "pump");
    network.server.refuse(session);
    network.run(SECOND);
    assert_eq!((network.end, network.session), (None, Some(session)));
}

#[test]
fn an_unknown_key_is_refused_and_a_wrong_key_for_central_is_unanswered() {
    let other = PrivateKey::from_bytes([3; 32]);
    let (mut unknown, mut wrong) = (config(), config());
    wrong.server_key = other.public_key();
    unknown.key = other;
    for (config, end) in [(unknown, ClientEnd::Refused), (wrong, ClientEnd::Unanswered)] {
        let mut network = Network::new(config, Path::with_round_trip(MILLISECOND));
        network.run(HOUR);
        assert_eq!((network.end, network.server.session_count()), (Some(end), 0));
    }
}

#[test]
fn another_version_is_refused_in_a_way_that_a_client_reads() {
    let mut server = Server::new(ServerConfig::new(CENTRAL_KEY));
    let (mut state, initiation) = initiate(&[2]);
    server.handle_datagram(0, ADDRESS, &initiation);
    assert_eq!(server.poll_event(), None);
    let mut payload = [0];
    state.read_message(&server.poll_transmit(0).unwrap().bytes[1..], &mut payload).unwrap();

    let mut network = Network::unconnected();
    let (_, response) = respond(&network.client.poll_transmit(0).unwrap(), &payload);
    network.client.handle_datagram(0, &response);
    network.run(0);
    assert_eq!(network.end, Some(ClientEnd::Version));
}

#[test]
fn revoking_ends_the_session_and_a_handshake_that_was_admitted() {
    let mut network = Network::connected();
    let session = network.session.unwrap();
    network.restart_client();
    network.send("a", 1, Delivery::Normal);
    network.run_until(SECOND, |network| network.client.is_connected());
    network.server.revoke("pump");
    network.run(SECOND);
    assert_eq!(network.events.last(), Some(&ServerEvent::Ended { session, reason: SessionEnd::Dropped }));
    assert_eq!((network.end, network.at_central.len()), (Some(ClientEnd::Reset), 0));
    assert_eq!(network.server.send(session, Vec::new()), Err(SendError::Closed));
}

#[test]
fn a_new_session_replaces_the_old_one_only_once_it_is_proved() {
    let mut network = Network::connected();
    let old = network.session.unwrap();
    network.restart_client();
    network.run_until(SECOND, |network| network.client.is_connected());
    assert_eq!(network.session, Some(old));
    network.run(SECOND);
    assert_eq!(network.events[1], ServerEvent::Ended { session: old, reason: SessionEnd::Replaced });
    assert!(matches!(network.events[2..], [ServerEvent::Opened { .. }]));
}

#[test]
fn silence_is_reported_then_the_return_and_at_last_the_session_is_forgotten() {
    let mut network = Network::connected();
    let session = network.session.unwrap();
    network.up.loss = 1.0;
    for _ in 0..3 {
        network.send("a", 1, Delivery::Lazy);
        network.run(29 * MINUTE);
    }
    assert_eq!(network.events, []);
    network.run(4 * MINUTE);
    assert_eq!(network.events, [ServerEvent::Silent { session }]);

    network.up.loss = 0.0;
    network.change_address();
    network.run_until(HOUR, |network| network.at_central.len() == 3);
    assert_eq!(network.events[1..], [ServerEvent::Resumed { session }]);

    network.up.loss = 1.0;
    assert_eq!(network.run_until(200 * HOUR, |network| network.session.is_none()), 7 * 24 * HOUR);
    assert_eq!(network.events.last(), Some(&ServerEvent::Ended { session, reason: SessionEnd::Forgotten }));
    assert_eq!(network.server.next_deadline(), None);
}

#[test]
fn a_goodbye_whose_confirmation_is_lost_still_ends_both_ends() {
    let mut network = Network::connected();
    network.send("a", 5, Delivery::Lazy);
    network.client.close();
    network.down.loss = 1.0;
    network.run(SECOND / 2);
    network.down.loss = 0.0;
    network.run(5 * SECOND);
    assert_eq!((network.end, network.at_central.len()), (Some(ClientEnd::Closed { confirmed: false }), 1));
    assert!(matches!(network.events[..], [ServerEvent::Ended { reason: SessionEnd::Closed, .. }]));
}

#[test]
fn closing_before_the_handshake_sends_only_what_was_queued() {
    for queued in [0, 1] {
        let mut network = Network::unconnected();
        (0..queued).for_each(|_| network.send("a", 5, Delivery::Lazy));
        network.client.close();
        network.run(SECOND);
        assert_eq!(network.end, Some(ClientEnd::Closed { confirmed: true }));
        assert_eq!((network.at_central.len(), network.log.len()), (queued, 4 * queued));
    }
}

#[test]
fn settings_out_of_range_are_refused() {
    for size in [255, 1_453] {
        let mut config = config();
        config.datagram_bytes = size;
        assert_eq!(Client::new(&config, 0).err(), Some(ConfigError::DatagramBytes(size)));
    }
    for keep_alive in [Duration::from_millis(999), Duration::from_secs(7 * 86_400 + 1)] {
        let mut config = config();
        config.keep_alive = keep_alive;
        assert_eq!(Client::new(&config, 0).err(), Some(ConfigError::KeepAlive(keep_alive)));
    }
}

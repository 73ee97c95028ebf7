//! The exact size of each exchange. Datagrams from central are negative.

use weir_datagram::{Channel, ClientEnd, Delivery, ServerEvent, SessionEnd, overhead};

use crate::network::{HOUR, MILLISECOND, MINUTE, Network, SECOND};

#[test]
fn a_lazy_frame_costs_24_bytes_and_no_answer() {
    let mut network = Network::connected();
    network.send("a", 30, Delivery::Lazy);
    network.run(59 * MINUTE);
    assert_eq!(network.take_sizes(), [54]);
    assert_eq!(overhead::DATAGRAM_BYTES, 24);
    assert_eq!(network.at_central.len(), 1);
}

#[test]
fn further_frames_cost_2_or_3_bytes_and_a_name_is_sent_once() {
    let mut network = Network::connected();
    for _ in 0..2 {
        for (name, length) in [("a", 127), ("bb", 128), ("ccc", 10), ("a", 500)] {
            network.send(name, length, Delivery::Lazy);
        }
        network.run(MINUTE);
    }
    let steady = 765 + 24 + 2 + 3 + 2;
    assert_eq!(network.take_sizes(), [steady + 5 + 2 * overhead::NAME_BYTES as isize, steady]);
    assert_eq!([127, 128].map(overhead::further_message_bytes), [2, 3]);
}

#[test]
fn a_question_and_its_answer_are_two_datagrams() {
    let mut network = Network::connected();
    for round in 1..=100 {
        network.send("a", 30, Delivery::Normal);
        network.run(200 * MILLISECOND);
        network.order(20);
        network.run(15 * MINUTE);
        assert_eq!(network.take_sizes(), [54, -44]);
        assert_eq!(network.at_gateway.len(), round);
    }
}

#[test]
fn a_message_with_no_answer_gets_an_empty_datagram() {
    let mut network = Network::connected();
    network.send("a", 2_000, Delivery::Normal);
    network.run(MINUTE);
    assert_eq!(network.take_sizes(), [1_200, 2_000 - 1_176 + 24, -(overhead::EMPTY_DATAGRAM_BYTES as isize)]);
}

#[test]
fn a_start_a_report_and_a_goodbye_cost_685_bytes_over_ipv4() {
    let mut network = Network::unconnected();
    network.run_until(SECOND, |network| network.client.is_connected());
    network.run(50 * MILLISECOND);
    network.client.send(&Channel::Status, vec![0; 200], Delivery::Normal).unwrap();
    network.run(100 * MILLISECOND);
    network.order(50);
    network.run(MINUTE);
    network.client.send(&Channel::Status, vec![0; 15], Delivery::Normal).unwrap();
    network.client.close();
    network.run(HOUR);

    assert_eq!(network.take_sizes(), [103, -52, 224, -74, 15 + 24 + overhead::CLOSE_BYTES as isize, -23]);
    assert_eq!((overhead::INITIATION_BYTES, overhead::RESPONSE_BYTES), (103, 52));
    assert_eq!(network.end, Some(ClientEnd::Closed { confirmed: true }));
    assert!(matches!(network.events.last(), Some(ServerEvent::Ended { reason: SessionEnd::Closed, .. })));
    let (client, server) = (network.client.traffic(), network.server.traffic());
    assert_eq!((client.sent_datagrams, client.sent_bytes), (3, 368));
    assert_eq!((client.received_datagrams, client.received_bytes), (3, 149));
    assert_eq!((server.sent_bytes, server.received_bytes), (149, 368));
}

#[test]
fn an_idle_month_is_720_check_ins_whatever_the_address() {
    let mut network = Network::connected();
    for _ in 0..720 {
        network.change_address();
        network.run(HOUR + HOUR / 200);
    }
    assert_eq!(network.take_sizes(), [23, -23].repeat(720));
    assert_eq!(overhead::CHECK_IN_BYTES, 46);
    assert_eq!(network.events, []);
}

#[test]
fn a_lost_lazy_frame_is_reported_at_the_next_datagram() {
    let mut network = Network::connected();
    network.send("a", 30, Delivery::Lazy);
    network.run_cut_off(15 * MINUTE);
    network.send("a", 40, Delivery::Lazy);
    assert_eq!(network.run_until(MINUTE, |network| network.at_central.len() == 2), 150 * MILLISECOND);
    network.run(MINUTE);
    assert_eq!(network.take_sizes(), [54, 64, -27, 54, -26]);
}

#[test]
fn lazy_frames_ask_for_an_acknowledgement_before_the_window_fills() {
    let mut network = Network::connected();
    for _ in 0..2 * (overhead::MAX_LAZY_DATAGRAMS + 1) {
        network.send("a", 30, Delivery::Lazy);
        network.run(MINUTE);
    }
    assert_eq!(network.take_sizes(), [vec![54; 48], vec![-23]].concat().repeat(2));
}

#[test]
fn a_lost_order_goes_again_only_after_the_next_datagram() {
    let mut network = Network::connected();
    network.order(100);
    network.run_cut_off(50 * MINUTE);
    assert_eq!(network.take_sizes(), [-124]);
    network.run(20 * MINUTE);
    assert_eq!(network.take_sizes(), [23, -124]);
    assert_eq!(network.at_gateway.len(), 1);
}

#[test]
fn an_order_that_may_be_on_its_way_is_repeated_only_on_a_receipt() {
    let mut network = Network::connected();
    network.order(100);
    network.run_cut_off(10 * SECOND);
    network.send("a", 30, Delivery::Lazy);
    network.run(MINUTE);
    assert_eq!(network.take_sizes(), [-124, 54, -23, 26, -124]);
    assert_eq!(network.at_gateway.len(), 1);
}

#[test]
fn an_order_for_a_new_address_waits_for_its_proof() {
    let mut network = Network::connected();
    network.change_address();
    network.order(100);
    network.run(70 * MINUTE);
    assert_eq!(network.take_sizes(), [-124, 23, -23, 26, -124]);
    assert_eq!(network.at_gateway.len(), 1);
}

#[test]
fn giving_up_costs_ten_small_probes() {
    let mut network = Network::connected();
    network.up.loss = 1.0;
    network.send("a", 1_000, Delivery::Normal);
    let time = network.run_until(HOUR, |network| network.end.is_some());
    assert!((5 * MINUTE..8 * MINUTE).contains(&time), "{time}");
    assert_eq!(network.end, Some(ClientEnd::Lost));
    assert_eq!(network.take_sizes(), [vec![1_024], vec![26; 10]].concat());
}

#[test]
fn an_unanswered_handshake_costs_six_datagrams() {
    let mut network = Network::unconnected();
    network.up.loss = 1.0;
    assert_eq!(network.run_until(HOUR, |network| network.end.is_some()), 90 * SECOND);
    assert_eq!(network.end, Some(ClientEnd::Unanswered));
    let seconds: Vec<_> = network.log.iter().map(|sent| sent.at / SECOND).collect();
    assert_eq!(seconds, [0, 3, 9, 21, 45, 75]);
}

#[test]
fn a_restart_of_central_shows_at_the_first_datagram() {
    let mut network = Network::connected();
    network.restart_server();
    network.send("a", 30, Delivery::Lazy);
    assert_eq!(network.run_until(HOUR, |network| network.end.is_some()), 100 * MILLISECOND);
    assert_eq!(network.end, Some(ClientEnd::Reset));
    assert_eq!(network.take_sizes(), [54, -(overhead::RESET_BYTES as isize)]);
}

//! Decoder modules in virtual time: their deployment, their state, and every way in which they go wrong.

use weir_cdm::time::SECOND;
use weir_central::api::DecoderStatus;
use weir_central::features::fleet;
use weir_gateway::host::digest;
use weir_gateway::stream::PolicyText;
use weir_mqtt::Publication;
use weir_testkit::totals_of;
use weir_world::World;

use crate::mishaps::run_for;
use crate::modules::{component, order_as, trusting};

const NAME: &str = "counting";
const POLICY: &str = "name = 'd'\ntopic = 'd/{device}'\nperiod = '10s'\ngrace = '2s'\ndecoder = 'counting'\ntolerance.number = 9\n";

/// Returns a world with the usual stream `s`, and a stream `d` that names the decoder.
fn with_decoded_stream() -> World {
    let mut world = trusting();
    world.settings.streams.push(PolicyText::parse(POLICY, 0).unwrap());
    world.restart();
    world
}

/// Returns the test decoder under a digest of its own, by way of a custom section.
fn decoder(version: u8) -> Vec<u8> {
    [component("faulty_decoder"), vec![0, 3, 1, b'v', version]].concat()
}

fn deploy(world: &mut World, bytes: &[u8]) {
    world.settle();
    order_as(world, Some(NAME), bytes, 1);
    world.settle();
}

fn status(world: &World) -> DecoderStatus {
    fleet::status(world.hub.store(), world.now).unwrap().gateways.remove(0).decoders.remove(0)
}

fn ledger(world: &World, cause: &str) -> u64 {
    let streams = fleet::status(world.hub.store(), world.now).unwrap().gateways.remove(0).streams;
    streams.into_iter().find(|stream| stream.name == "d").unwrap().ledger[cause]
}

fn running(world: &World) -> Option<[u8; 32]> {
    world.gateway().stream("d").unwrap().status().decoder.map(|digest| *digest)
}

/// Sends a payload to `d` each second.
fn send(world: &mut World, payload: &str, times: usize) {
    for _ in 0..times {
        assert!(world.publish(&[Publication::new("d/a", payload.to_owned())]));
        world.advance(SECOND);
    }
}

/// Checks that `d` has these many readings, numbered from 1 by a state that was never lost or repeated.
#[track_caller]
fn assert_numbered(world: &mut World, count: i64) {
    world.wait(60 * SECOND);
    world.settle();
    let answer = world.query("SELECT count(number), sum(number), max(number) FROM d");
    assert_eq!(answer["complete"], true, "{answer}");
    for end in ["low", "high"] {
        let found = [0, 1, 2].map(|column| answer["rows"][0][column][end].as_i64().unwrap());
        assert_eq!(found, [count, count * (count + 1) / 2, count]);
    }
}

#[test]
fn the_state_outlives_restarts_swaps_and_rollbacks_and_other_streams_are_not_cut() {
    let mut world = with_decoded_stream();
    deploy(&mut world, &decoder(1));
    send(&mut world, "x", 25);
    world.restart();
    send(&mut world, "x", 14);
    world.settle();

    run_for(&mut world, 1);
    let marks = |world: &World| world.gateway().stream("s").unwrap().journal.live();
    let before = marks(&world);
    order_as(&mut world, Some(NAME), &decoder(2), 1);
    while running(&world) != Some(*digest(&decoder(2))) {
        world.advance(1_000);
    }
    assert_eq!(marks(&world), before);

    send(&mut world, "x", 7);
    world.hub.order("g", world.now, |tx| fleet::roll_back(tx, "g", Some(NAME))).unwrap();
    send(&mut world, "x", 4);
    assert_numbered(&mut world, 50);
    assert_eq!(status(&world).module, Some(hex::encode(digest(&decoder(1)).as_slice())));
    assert_eq!(world.status().module, None);
}

#[test]
fn messages_wait_for_their_decoder_over_a_restart_and_answers_say_so() {
    let mut world = with_decoded_stream();
    send(&mut world, "x", 30);
    world.restart();
    send(&mut world, "x", 12);
    let values = run_for(&mut world, 15);
    world.settle();
    assert_eq!(world.totals(""), totals_of(values));
    assert_eq!(world.query("SELECT count(*) FROM d")["complete"], false);
    assert_eq!(world.conditions(), ["stream_failed"]);
    let refusal = world.set_policy("g", "d", Some(&POLICY.replace(NAME, "other"))).unwrap_err();
    assert!(refusal.to_string().contains("no decoder \"other\""), "{refusal}");

    deploy(&mut world, &decoder(1));
    assert_numbered(&mut world, 42);
    assert_eq!(world.conditions(), [""; 0]);
}

#[test]
fn messages_that_wait_take_a_policy_that_corrects_the_decoders_name() {
    let mut world = with_decoded_stream();
    world.settings.streams[1] = PolicyText::parse(&POLICY.replace(NAME, "misspelt"), 0).unwrap();
    world.restart();
    deploy(&mut world, &decoder(1));
    send(&mut world, "x", 30);
    world.set_policy("g", "d", Some(POLICY)).unwrap();
    assert_numbered(&mut world, 30);
}

#[test]
fn a_stream_without_its_decoder_counts_what_it_has_no_room_for_and_holds_up_no_device() {
    let mut world = with_decoded_stream();
    world.settings.journal_size = 2_200_000;
    world.restart();
    let mut values = Vec::new();
    for _ in 0..300 {
        send(&mut world, &"x".repeat(10_000), 1);
        values.extend(run_for(&mut world, 1));
    }
    deploy(&mut world, &decoder(1));
    let rejected = ledger(&world, "rejected");
    assert!((200..290).contains(&rejected), "{rejected}");
    assert_numbered(&mut world, 300 - rejected as i64);
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn a_decoder_that_fails_in_service_is_replaced_by_the_last_good_one() {
    let (good, faulty) = (component("level_logger"), decoder(1));
    for (fault, cause) in [
        ("trap", "trapped"),
        ("loop", "time limit"),
        ("memory", "memory limit"),
        ("state", "state is over"),
        ("rows", "trapped"),
    ] {
        let mut world = with_decoded_stream();
        deploy(&mut world, &good);
        deploy(&mut world, &faulty);
        let values = run_for(&mut world, 10);
        send(&mut world, &format!("fault:{fault}"), 3);
        world.wait(30 * SECOND);
        let error = status(&world).error.unwrap_or_default();
        assert!(error.contains(cause) && error.contains("on stream d"), "{fault}: {error}");
        world.restart();
        world.settle();
        assert_eq!(running(&world), Some(*digest(&good)));
        assert_eq!(ledger(&world, "rejected") + ledger(&world, "quarantined"), 3);
        assert_eq!((world.totals(""), world.status().module), (totals_of(values), None));
    }
}

#[test]
fn the_only_decoder_is_kept_through_traps_and_withdrawn_for_looping() {
    let mut world = with_decoded_stream();
    deploy(&mut world, &decoder(1));
    send(&mut world, "x", 5);
    send(&mut world, "fault:trap", 10);
    send(&mut world, "x", 5);
    send(&mut world, "fault:trap", 30);
    assert_numbered(&mut world, 10);
    assert_eq!((ledger(&world, "quarantined"), world.conditions()), (40, vec!["decoder_trapped".into()]));

    send(&mut world, "fault:loop", 200);
    let values = run_for(&mut world, 15);
    world.settle();
    assert_eq!((running(&world), world.conditions()), (None, vec!["stream_failed".into()]));
    assert_eq!(world.totals(""), totals_of(values));
    // The messages have waited, so another decoder is given them.
    order_as(&mut world, Some(NAME), &component("level_logger"), 1);
    world.wait(60 * SECOND);
    assert_eq!(ledger(&world, "rejected") + ledger(&world, "quarantined"), 240);
    assert!(ledger(&world, "rejected") >= 198);
}

#[test]
fn bad_decoders_never_take_over() {
    let mut world = with_decoded_stream();
    deploy(&mut world, &decoder(1));
    send(&mut world, "x", 15);
    assert_numbered(&mut world, 15);
    for (bytes, signer, cause) in [
        (decoder(2), 2, "not signed"),
        (decoder(2)[..5_000].to_vec(), 1, "not a whole"),
        (component("custom_relay"), 1, "is a relay, where a decoder is needed"),
        (component("level_logger"), 1, "in its trial on stream d, it rejected"),
    ] {
        order_as(&mut world, Some(NAME), &bytes, signer);
        world.settle();
        let error = status(&world).error.unwrap_or_default();
        assert!(error.contains(cause), "{error}");
        assert_eq!(running(&world), Some(*digest(&decoder(1))));
    }
    order_as(&mut world, None, &decoder(2), 1);
    world.settle();
    let error = fleet::status(world.hub.store(), world.now).unwrap().gateways.remove(0).module_error;
    assert!(error.unwrap().contains("is a decoder, where a relay is needed"));
}

#[test]
fn a_new_relay_is_tried_with_the_streams_decoder_and_keeps_its_state() {
    let mut world = with_decoded_stream();
    deploy(&mut world, &decoder(1));
    send(&mut world, "x", 25);
    let relay = component("custom_relay");
    order_as(&mut world, None, &relay, 1);
    world.settle();
    assert_eq!(world.status().module, Some(hex::encode(digest(&relay).as_slice())));
    send(&mut world, "x", 25);
    assert_numbered(&mut world, 50);
}

fn withdraw(world: &mut World) {
    world.hub.order("g", world.now, |tx| fleet::roll_back(tx, "g", Some(NAME))).unwrap();
    world.settle();
    assert_eq!(running(world), None);
}

#[test]
fn a_journal_full_of_history_still_has_room_to_wait_after_a_restart() {
    let mut world = with_decoded_stream();
    world.settings.journal_size = 2_200_000;
    world.restart();
    deploy(&mut world, &decoder(1));
    send(&mut world, &"x".repeat(10_000), 200);
    withdraw(&mut world);
    send(&mut world, "x", 5);
    world.restart();
    send(&mut world, "x", 25);
    deploy(&mut world, &decoder(1));
    assert_numbered(&mut world, 230);
}

#[test]
fn another_decoder_never_gets_the_state_even_after_a_restart() {
    let mut world = with_decoded_stream();
    deploy(&mut world, &decoder(1));
    send(&mut world, "x", 15);
    assert_numbered(&mut world, 15);
    world.settings.streams[1] = PolicyText::parse(&POLICY.replace(NAME, "other"), 0).unwrap();
    for _ in 0..2 {
        world.restart();
        world.settle();
    }
    order_as(&mut world, Some("other"), &decoder(2), 1);
    send(&mut world, "x", 3);
    world.wait(30 * SECOND);
    assert_eq!(world.query("SELECT sum(number) FROM d")["rows"][0][0]["high"], 15 * 16 / 2 + 1 + 2 + 3);
}

#[test]
fn a_stream_that_is_removed_while_it_waits_counts_its_messages_and_ends() {
    let mut world = with_decoded_stream();
    send(&mut world, "x", 15);
    world.settings.streams.pop();
    world.restart();
    world.settle();
    assert_eq!((ledger(&world, "rejected"), world.conditions()), (15, Vec::new()));
    assert_eq!(world.query("SELECT count(*) FROM d")["complete"], true);
}

#[test]
fn excluded_topics_never_reach_the_decoder() {
    let mut world = with_decoded_stream();
    world.settings.streams[1] = PolicyText::parse(&format!("{POLICY}exclude_topics = 'd/log'"), 0).unwrap();
    world.restart();
    deploy(&mut world, &decoder(1));
    for payload in ["x", "fault:trap"] {
        assert!(world.publish(&[Publication::new("d/log", payload)]));
    }
    send(&mut world, "x", 3);
    assert_numbered(&mut world, 3);
    assert_eq!([ledger(&world, "empty"), ledger(&world, "quarantined")], [2, 0]);
}

#[test]
fn a_decoder_that_was_rolled_back_is_never_fallen_back_to() {
    let mut world = with_decoded_stream();
    deploy(&mut world, &decoder(1));
    deploy(&mut world, &decoder(2));
    world.hub.order("g", world.now, |tx| fleet::roll_back(tx, "g", Some(NAME))).unwrap();
    world.settle();
    send(&mut world, "fault:trap", 5);
    world.settle();
    assert_eq!(running(&world), Some(*digest(&decoder(1))));
}

//! No fault of the link, the broker or central spends the data plan or strands the gateway.

use std::time::Duration;

use weir_cdm::control::Fetch;
use weir_cdm::frame::{self, Envelope};
use weir_cdm::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND};
use weir_central::hub::Event;
use weir_gateway::stream::PolicyText;
use weir_gateway::uplink::Uplink;
use weir_mqtt::Publication;
use weir_testkit::totals_of;
use weir_world::{Limits, POLICY, World, reading};

use crate::mishaps::{lost, run_for};

/// Of TCP, TLS and MQTT together.
pub const HANDSHAKE: u64 = 5_000;

/// A gateway that has been at work for a while, with a second stream, `z`.
fn world(limits: Limits) -> World {
    let mut world = World::new(1);
    world.limits = Limits { handshake: HANDSHAKE, ..limits };
    world.settings.streams.push(PolicyText::parse("name = 'z'\ntopic = 'z'\nperiod = '10s'", 0).unwrap());
    world.restart();
    world.wait(MINUTE);
    world.billed = 0;
    world
}

/// Publishes noise, of which a reading takes some four bytes in a frame.
fn burst(world: &mut World, readings: i64) -> Vec<i64> {
    let values: Vec<_> = (0..readings).map(|_| world.random.i64(0..1 << 32)).collect();
    let at = |index: i64| world.now + index / 20 * MILLISECOND;
    let messages: Vec<_> =
        (0..).zip(&values).map(|(index, &value)| reading(0, at(index), value, "")).collect();
    assert!(world.publish(&messages));
    values
}

fn largest_sent(world: &World) -> usize {
    world.sent.iter().map(|message| message.payload.len()).max().unwrap()
}

/// Publishes to `z` once a minute, and checks that all of it arrives.
#[track_caller]
fn assert_other_stream_flows(world: &mut World, minutes: i64) {
    for _ in 0..minutes {
        assert!(world.publish(&[Publication::new("z", "1")]));
        world.wait(MINUTE);
    }
    assert_eq!(world.query("SELECT count(*) FROM z")["rows"][0][0]["low"], minutes);
}

#[test]
fn a_frame_over_max_frame_goes_in_pieces_that_are_each_paid_for_once() {
    let mut world = world(Limits::default());
    world.settings.max_frame = 4_000;
    world.gateway().configure(&world.settings, world.now).unwrap();
    let values = burst(&mut world, 10_000);
    world.wait(MINUTE);
    assert_eq!(world.totals(""), totals_of(values));
    assert!(largest_sent(&world) <= 4_000);
    assert!(world.billed < world.status().frame_bytes * 13 / 10, "{}", world.billed);
}

#[test]
fn pieces_shrink_until_the_broker_takes_them() {
    let mut world = world(Limits { max_payload: Some(15_000), ..Limits::default() });
    let values = burst(&mut world, 10_000);
    assert_other_stream_flows(&mut world, 5);
    assert_eq!(world.totals(""), totals_of(values));
    assert_eq!(world.conditions(), ["packet_limit"]);
    assert!(world.billed < 6 * world.status().frame_bytes, "{}", world.billed);
}

#[test]
fn a_frame_that_cannot_arrive_costs_little_and_holds_up_no_other() {
    let mut world = world(Limits { max_payload: Some(15_000), has_old_central: true, ..Limits::default() });
    let values = burst(&mut world, 10_000);
    world.wait(10 * MINUTE);
    assert_other_stream_flows(&mut world, 20);
    assert!(world.conditions().contains(&"frame_stuck".into()));
    (0..DAY / MINUTE).for_each(|_| world.advance(MINUTE));
    (world.billed, world.billed_for_pings) = (0, 0);
    (0..DAY / MINUTE).for_each(|_| world.advance(MINUTE));
    assert!(world.billed - world.billed_for_pings < 300_000, "{}", world.billed);

    world.limits.has_old_central = false;
    world.restart_central(world.hub.store().copy().unwrap());
    world.settle();
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn a_frame_that_is_slower_than_every_timeout_is_sent_once() {
    let mut world = world(Limits { bytes_a_second: Some(100), ..Limits::default() });
    let values = burst(&mut world, 10_000);
    world.wait(10 * MINUTE);
    assert_eq!(world.totals(""), totals_of(values));
    assert!(world.billed < world.status().frame_bytes * 13 / 10, "{}", world.billed);
}

#[test]
fn a_frame_that_central_refuses_is_booked_as_dropped_and_not_sent_again() {
    let mut world = world(Limits::default());
    // Central has this generation's catalogue with other devices in it.
    let generation = world.gateway().streams()[0].journal.live().unwrap().0;
    let mut foreign = weir_testkit::frames::frame(&["other"], 0, 0);
    foreign["generation"] = generation.into();
    world.hub.handle_messages(&[weir_testkit::frames::message("g", &foreign)], world.now).unwrap();
    world.refused = Some(0);
    run_for(&mut world, 5);
    world.wait(HOUR);
    assert_eq!((world.refused, world.status().ledger["dropped"]), (Some(1), 5));
    assert_eq!(world.conditions(), ["frame_refused"]);
    assert!(lost(&world).iter().any(|loss| loss.cause.contains("5 messages")));

    // Later frames are not refused in their turn.
    let values = run_for(&mut world, 30);
    world.settle();
    assert_eq!(world.totals(" WHERE device = 'd0'"), totals_of(values));
}

#[test]
fn frames_that_arrive_damaged_are_not_given_up_and_are_sent_ever_less_often() {
    let damage = |message: &mut Publication| {
        if message.topic == "cdm/g/s" {
            message.payload.truncate(message.payload.len() - 1);
        }
    };
    let mut world = world(Limits { tamper: Some(damage), ..Limits::default() });
    world.refused = Some(0);
    let values = run_for(&mut world, 600);
    assert_other_stream_flows(&mut world, 60);
    assert_eq!(world.conditions(), ["frame_stuck"]);
    assert!(world.refused < Some(25), "{:?}", world.refused);
    world.limits.tamper = None;
    world.settle();
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn two_boxes_with_one_id_take_long_turns_and_are_named() {
    let mut world = world(Limits::default());
    world.start_twin();
    let mut values = Vec::new();
    for value in 0..6 * 60 {
        assert!(world.publish(&[reading(0, world.now, value, "")]));
        world.twin.as_ref().unwrap().gateway.append(&[reading(1, world.now, value, "")], world.now).unwrap();
        values.extend([value; 2]);
        (0..20).for_each(|_| world.advance(3 * SECOND));
        assert_eq!(world.conditions().first().unwrap(), "duplicate_id", "minute {value}");
        assert_eq!(world.query("SELECT count(v) FROM s")["complete"], false);
    }
    assert!(world.connections < 45, "{}", world.connections);
    assert!(world.gateway().conditions().iter().any(|condition| condition.kind == "duplicate_id"));
    world.wait(HOUR);
    world.remove_twin();
    world.settle();
    assert_eq!((world.totals(""), world.conditions()), (totals_of(values), vec![]));
}

#[test]
fn a_budget_does_not_raise_the_keep_alive_past_what_the_broker_takes() {
    for (most, expected) in [(1_160, 1_140), (300, 120)] {
        let mut world = World::steered(POLICY, weir_gateway::Settings::default());
        world.limits.max_keep_alive = Some(Duration::from_secs(most));
        world.wait(MINUTE);
        world.set_budget(Some("g"), "1MB/month".parse().ok()).unwrap();
        world.wait(5 * MINUTE);
        assert_eq!(world.keep_alive(), Some(Duration::from_secs(expected)));
        assert_eq!(world.conditions(), ["keep_alive_refused"]);
        world.set_budget(Some("g"), None).unwrap();
        world.wait(5 * MINUTE);
        assert_eq!((world.keep_alive(), world.conditions()), (Some(Duration::from_secs(120)), vec![]));
        assert!(world.connections <= 5, "{}", world.connections);
    }
}

#[test]
fn a_stream_whose_topic_the_broker_refuses_goes_on_another() {
    let mut world = world(Limits { refuses_dots: true, ..Limits::default() });
    world.settings.streams.push(PolicyText::parse("name = 'z.1'\ntopic = 'y'\nperiod = '10s'", 0).unwrap());
    world.restart();
    assert!(world.publish(&[Publication::new("y", "7")]));
    assert_other_stream_flows(&mut world, 3);
    assert_eq!(world.query("SELECT sum(value) FROM \"z.1\"")["rows"][0][0]["low"], 7);
    assert_eq!(world.conditions(), ["topic_refused"]);
}

#[test]
fn a_broker_that_hangs_up_on_everything_is_dialled_ever_less_often() {
    let mut world = world(Limits::default());
    world.limits.max_payload = Some(0);
    let values = run_for(&mut world, 60);
    (0..DAY / (10 * SECOND)).for_each(|_| world.advance(10 * SECOND));
    assert!(world.connections < 60, "{}", world.connections);
    assert!(world.gateway().conditions().iter().any(|condition| condition.kind == "backing_off"));
    world.limits.max_payload = None;
    world.settle();
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn frames_that_cannot_arrive_cost_no_more_for_being_many() {
    let mut world = world(Limits { max_payload: Some(1_500), has_old_central: true, ..Limits::default() });
    for _ in 0..30 {
        burst(&mut world, 500);
        world.wait(MINUTE);
        run_for(&mut world, 60);
    }
    (0..DAY / MINUTE).for_each(|_| world.advance(MINUTE));
    world.connections = 0;
    for _ in 0..24 {
        run_for(&mut world, 1);
        (0..120).for_each(|_| world.advance(30 * SECOND));
    }
    assert!(world.connections <= 25, "{}", world.connections);
    assert_eq!(world.totals("")[0], 30 * 60 + 24);
}

#[test]
fn a_reloaded_uplink_is_answered_at_once() {
    let mut world = world(Limits::default());
    for _ in 0..20 {
        world.set_link(false);
        world.set_link(true);
        world.wait(5 * SECOND);
    }
    world.set_link(false);
    world.node.as_mut().unwrap().uplink = Uplink::new(world.gateway());
    world.set_link(true);
    world.wait(3 * SECOND);
    assert!(world.node.as_ref().unwrap().uplink.is_heard());
}

#[test]
fn a_restored_central_is_refilled_with_more_runs_than_fit_one_message() {
    let mut world = world(Limits { max_payload: Some(1_000), ..Limits::default() });
    world.settings.max_frame = 1_000;
    let (backup, mut values) = (world.hub.store().copy().unwrap(), Vec::new());
    for _ in 0..80 {
        world.restart();
        values.extend(run_for(&mut world, 6));
    }
    world.settle();
    world.restart_central(backup);
    for _ in 0..60 {
        world.advance(SECOND);
        let answer = world.query("SELECT count(*) FROM s");
        assert!(answer["complete"] != true || answer["rows"][0][0]["low"] == values.len(), "{answer}");
    }
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn one_drill_down_finds_its_way_past_a_packet_limit() {
    let mut world = World::new(1);
    world.limits.max_payload = Some(4_000);
    world.settings.streams = vec![PolicyText::parse(&format!("{POLICY}detail = 'totals'"), 0).unwrap()];
    world.restart();
    burst(&mut world, 5_000);
    world.settle();
    let first = world.sent.iter().find(|message| message.topic.starts_with("cdm/")).unwrap();
    let Ok(Envelope::Frame { slice, generation }) = frame::open(&first.payload) else { panic!() };
    world.fetch(Fetch {
        stream: "s".into(),
        run: slice.run,
        start: slice.start,
        generation,
        series: vec![0],
    });
    world.wait(30 * SECOND);
    let events = world.hub.poll_events();
    assert!(matches!(events[..], [Event::Resent { bytes: 16_000.., .. }]), "{events:?}");
}

#[test]
fn a_gateway_whose_reports_are_not_answered_says_so() {
    let mut world = world(Limits::default());
    world.faults.loss = 1.0;
    run_for(&mut world, 60);
    assert!(world.gateway().conditions().iter().any(|condition| condition.kind == "unanswered"));
    world.settle();
    assert_eq!((world.gateway().conditions(), world.conditions()), (vec![], vec![]));
}

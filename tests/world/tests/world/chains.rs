//! Frames are coded against those before them, and no loss, restart or copy of a box may spread from that.

use weir_cdm::billing::Transport;
use weir_cdm::control::link::Feedback;
use weir_cdm::control::{self, Control, Fetch};
use weir_cdm::frame::{self, Envelope};
use weir_cdm::time::{HOUR, MILLISECOND, SECOND};
use weir_central::hub::Event;
use weir_gateway::stream::PolicyText;
use weir_mqtt::Publication;
use weir_testkit::totals_of;
use weir_world::{POLICY, World, reading};

use crate::lazy_acks::{frames, reports, reset_counts, world_over};
use crate::mishaps::{lost, run_for};

/// Returns a letter for each frame: `a` if it stands alone, `f` for a chain's first, and `c` for a later one.
fn forms(sent: &[Publication]) -> String {
    let letter = |frame| frame::chain_link(frame).map_or('a', |link| if link.is_first { 'f' } else { 'c' });
    let is_frame = |message: &&[u8]| !matches!(frame::open(message), Ok(Envelope::Catalogue { .. }));
    frames(sent).into_iter().filter(is_frame).map(letter).collect()
}

fn gaps(world: &World) -> usize {
    world.received.iter().filter(|message| matches!(control::decode(message), Ok(Feedback::Gap(_)))).count()
}

fn catalogue_requests(world: &World) -> usize {
    world
        .received
        .iter()
        .filter(|message| matches!(control::decode(message), Ok(Control::Catalogue(..))))
        .count()
}

/// Returns a world that has sent three frames and is halfway to the next, and its readings.
fn running(mut world: World) -> (World, Vec<i64>) {
    world.restart();
    let values = run_for(&mut world, 35);
    reset_counts(&mut world);
    (world, values)
}

fn lose_next_frame(world: &mut World) -> Vec<i64> {
    world.faults.loss = 1.0;
    let values = run_for(world, 10);
    world.faults.loss = 0.0;
    values
}

#[test]
fn the_status_counts_the_bytes_that_were_sent() {
    let mut world = World::started(1);
    run_for(&mut world, 55);
    assert_eq!(forms(&world.sent), "fcccc");
    assert_eq!(world.status().frame_bytes, frames(&world.sent).concat().len() as u64);
}

#[test]
fn a_lost_frame_is_asked_for_by_the_next_and_a_new_chain_begins() {
    let (mut world, mut values) = running(World::new(1));
    values.extend(lose_next_frame(&mut world));
    values.extend(run_for(&mut world, 30));
    assert_eq!((forms(&world.sent).as_str(), gaps(&world), reports(&world.sent)), ("ccaafc", 1, 0));
    assert_eq!(world.totals(""), totals_of(values[..70].iter().copied()));
}

#[test]
fn a_frame_that_arrives_twice_breaks_nothing() {
    let (mut world, _) = running(World::new(1));
    world.faults.duplication = 1.0;
    run_for(&mut world, 40);
    assert_eq!((forms(&world.sent).as_str(), gaps(&world), world.totals("")[0]), ("cccc", 0, 70));
}

#[test]
fn a_gap_is_asked_for_ever_less_often_and_is_never_a_refusal() {
    let (mut world, _) = running(World::new(1));
    lose_next_frame(&mut world);
    lose_next_frame(&mut world);
    let unreadable = world.sent.last().unwrap().clone();
    let mut answers = Vec::new();
    for second in 0..100 {
        world.hub.handle_messages(std::slice::from_ref(&unreadable), world.now + second * SECOND).unwrap();
        answers
            .extend(world.hub.poll_outgoing().iter().map(|answer| control::decode(&answer.payload).unwrap()));
    }
    assert!(
        answers.len() == 7 && answers.iter().all(|answer| matches!(answer, Feedback::Gap(_))),
        "{answers:?}"
    );
    assert_eq!(world.hub.counts().refused, 0);
}

#[test]
fn another_gateways_bad_frame_costs_this_one_nothing() {
    let (mut world, _) = running(World::new(1));
    let twice = weir_testkit::frames::frame(&["d0", "d0"], 0, 0);
    world.inconsistent.push(weir_testkit::frames::message("h", &twice));
    run_for(&mut world, 30);
    assert_eq!((world.hub.counts().refused, forms(&world.sent).as_str(), gaps(&world)), (1, "ccc", 0));
}

#[test]
fn a_central_that_keeps_no_chains_is_sent_first_frames_and_still_finds_gaps() {
    let shared: fn(&mut World) = |world| world.hub.handle_connected(true, world.now).unwrap();
    let short_of_memory: fn(&mut World) = |world| world.hub.set_max_chain_bytes(100);
    for prepare in [shared, short_of_memory] {
        let mut world = World::new(1);
        prepare(&mut world);
        let (mut world, mut values) = running(world);
        values.extend(lose_next_frame(&mut world));
        values.extend(run_for(&mut world, 30));
        assert_eq!((forms(&world.sent).as_str(), gaps(&world)), ("ffaff", 1));
        assert_eq!(world.totals(""), totals_of(values[..70].iter().copied()));
    }
}

#[test]
fn a_central_that_has_restarted_is_sent_a_new_chain() {
    let (mut world, _) = running(World::new(1));
    world.restart_central(world.hub.store().copy().unwrap());
    run_for(&mut world, 30);
    assert_eq!((forms(&world.sent).as_str(), gaps(&world), world.totals("")[0]), ("fcc", 0, 60));
}

#[test]
fn a_short_backlog_goes_on_with_the_chain_and_a_long_one_lets_the_newest_go_ahead() {
    for (frames, expected) in [(20, "c".repeat(20)), (100, format!("a{}", "c".repeat(99)))] {
        let (mut world, mut values) = running(World::new(1));
        world.set_link(false);
        values.extend(run_for(&mut world, frames * 10));
        world.set_link(true);
        (0..8).for_each(|_| world.advance(MILLISECOND));
        assert_eq!((forms(&world.sent), gaps(&world)), (expected, 0));
        assert_eq!(world.totals(""), totals_of(values[..30 + frames * 10].iter().copied()));
    }
}

#[test]
fn an_old_central_is_sent_version_1_and_so_is_any_by_choice() {
    for is_old in [true, false] {
        let mut world = World::new(1);
        world.limits.has_old_central = is_old;
        world.settings.frame_version = if is_old { 2 } else { 1 };
        world.settings.streams = vec![PolicyText::parse(&format!("{POLICY}detail = 'totals'"), 0).unwrap()];
        world.restart();
        let mut values = run_for(&mut world, 45);
        assert_eq!(frame::version(frames(&world.sent)[0]), Some(1));
        let Ok(Envelope::Frame { slice, generation }) = frame::open(frames(&world.sent)[0]) else { panic!() };
        world.fetch(Fetch {
            stream: "s".into(),
            run: slice.run,
            start: slice.start,
            generation,
            series: vec![0],
        });
        values.extend(run_for(&mut world, 5));
        assert!(matches!(world.hub.poll_events()[..], [Event::Resent { .. }]));
        world.stop();
        world.restart();
        values.extend(run_for(&mut world, 30));
        world.settle();
        assert_eq!(world.totals(""), totals_of(values));
        assert!(frames(&world.sent).into_iter().all(|frame| frame::version(frame) == Some(1)));
    }
}

/// As `bench/wire_bytes.py` does it: 250 devices with two measures each, a period of 2 s and a row a second.
#[test]
fn a_clean_restart_takes_one_report_and_neither_the_catalogue_nor_a_new_chain() {
    for (transport, most) in [(Transport::Udp, 1_000), (Transport::Mqtt, 1_500)] {
        let mut world = world_over(transport);
        world.settings.streams =
            vec![PolicyText::parse("name = 's'\ntopic = 's/{device}'\nperiod = '2s'", 0).unwrap()];
        world.restart();
        let pass = |world: &mut World, length: i64| {
            (0..length / (50 * MILLISECOND)).for_each(|_| world.advance(50 * MILLISECOND));
        };
        let feed = |world: &mut World| {
            for _ in 0..4 {
                let row = |device| Publication::new(format!("s/d{device}"), r#"{"v":20,"level":3.25}"#);
                assert!(world.publish(&(0..250).map(row).collect::<Vec<_>>()));
                pass(world, SECOND);
                assert_ne!(world.query("SELECT count(v) FROM s")["complete"], true);
            }
        };
        pass(&mut world, 750 * MILLISECOND);
        feed(&mut world);
        reset_counts(&mut world);
        world.stop();
        let last_frames = frames(&world.sent).len();
        world.restart();
        pass(&mut world, 2 * SECOND);
        let added = world.billed;
        feed(&mut world);
        println!("{transport}: {added} bytes for a restart, without a TLS handshake");
        assert_eq!(
            (last_frames, reports(&world.sent), catalogue_requests(&world), gaps(&world)),
            (1, 1, 0, 0)
        );
        assert!(forms(&world.sent).chars().all(|form| form == 'c'), "{}", forms(&world.sent));
        assert!(added <= most, "{transport}: {added}");
        world.settle();
        assert_eq!(world.totals("")[0], 2_000);
    }
}

#[test]
fn a_gateway_that_stops_and_starts_is_never_called_complete_with_readings_outstanding() {
    for seconds_idle in [0, 3, 15] {
        let (mut world, mut values) = running(World::new(1));
        world.wait(seconds_idle * SECOND);
        assert!(world.publish(&[reading(0, world.now, 7, "")]));
        values.push(7);
        world.stop();
        assert_eq!(world.query("SELECT count(v) FROM s")["complete"], true);
        assert_eq!(world.totals(""), totals_of(values.iter().copied()));
        world.restart();
        for second in 0..50 {
            values.extend(if second == 2 { run_for(&mut world, 1) } else { Vec::new() });
            world.advance(SECOND);
            let answer = world.query("SELECT count(v) FROM s");
            assert!(answer["complete"] == false || answer["rows"][0][0]["low"] == values.len(), "{answer}");
        }
        assert_eq!(world.query("SELECT count(v) FROM s")["complete"], true);
    }
}

#[test]
fn a_gateway_restored_with_an_outdated_chain_loses_and_doubles_nothing() {
    let (mut world, mut values) = running(World::new(1));
    world.stop();
    let backup = world.storage.backup();
    for storage in [backup.backup(), backup] {
        world.storage = storage;
        reset_counts(&mut world);
        world.restart();
        values.extend(run_for(&mut world, 40));
        world.stop();
    }
    assert_eq!((gaps(&world), world.totals(""), lost(&world)), (1, totals_of(values), vec![]));
}

#[test]
fn a_clone_that_starts_with_the_same_chain_and_catalogue_mixes_up_no_readings() {
    let (mut world, values) = running(World::new(1));
    world.stop();
    let copy = world.storage.backup();
    world.restart();
    world.start_twin_from(&copy);
    for value in 0..300 {
        assert!(world.publish(&[reading(1, world.now, value, "")]));
        world.twin.as_ref().unwrap().gateway.append(&[reading(2, world.now, -value, "")], world.now).unwrap();
        world.advance(2 * SECOND);
    }
    assert_eq!(world.conditions(), ["duplicate_id"]);
    (0..2 * HOUR / (5 * SECOND)).for_each(|_| world.advance(5 * SECOND));
    world.remove_twin();
    world.settle();
    let totals = [0, 1, 2].map(|device| world.totals(&format!(" WHERE device = 'd{device}'")));
    assert_eq!(totals, [totals_of(values), totals_of(0..300), totals_of(-299..1)]);
}

//! One mishap at a time, in virtual time: what is lost has to be said, and nothing else may be.

use weir_cdm::control::link::Feedback;
use weir_cdm::control::{self, Control, Status};
use weir_cdm::frame::{self, Chain, Envelope};
use weir_cdm::time::{HOUR, SECOND, rfc3339};
use weir_gateway::disk::Disk;
use weir_gateway::stream::PolicyText;
use weir_mqtt::Publication;
use weir_query::source::{Missing, MissingKind, MissingState};
use weir_testkit::totals_of;
use weir_world::{POLICY, START, Storage, World, reading};

/// One noisy reading a second.
pub fn run_for(world: &mut World, seconds: usize) -> Vec<i64> {
    let values: Vec<_> = (0..seconds).map(|_| world.random.i64(-9_000..9_000)).collect();
    for &value in &values {
        assert!(world.publish(&[reading(0, world.now, value, "")]));
        world.advance(SECOND);
    }
    values
}

/// Leaves out the times in which the gateway was not listening, of which every restart makes one.
pub fn lost(world: &World) -> Vec<Missing> {
    let is_lost =
        |missing: &Missing| missing.state == MissingState::Lost && missing.kind != MissingKind::Unobserved;
    world.status().missing.into_iter().filter(is_lost).collect()
}

/// Returns where the frames of `s` start that were sent after the first `skipped` messages.
fn frame_starts(world: &World, skipped: usize) -> Vec<u64> {
    let mut chain = Chain::default();
    let mut starts = Vec::new();
    for (index, message) in world.sent.iter().enumerate().filter(|(_, message)| message.topic == "cdm/g/s") {
        let is_chained = frame::chain_link(&message.payload).is_some();
        let envelope = if is_chained {
            chain.open(&message.payload).unwrap()
        } else {
            frame::open(&message.payload).unwrap()
        };
        let Envelope::Frame { slice, generation } = envelope else { continue };
        if is_chained {
            chain
                .decode(&message.payload, &mut world.storage.spool.catalogue("s", generation).unwrap())
                .unwrap();
        }
        starts.extend((index >= skipped).then_some(slice.start));
    }
    starts
}

#[test]
fn a_steady_gateway_sends_one_frame_a_period_and_an_idle_one_nothing() {
    let mut world = World::started(1);
    run_for(&mut world, 30);
    let before = world.sent.len();
    run_for(&mut world, 600);
    assert_eq!((world.sent.len() - before, frame_starts(&world, before).len()), (60, 60));
    world.settle();
    world.sent.clear();
    (0..1_000).for_each(|_| world.advance(HOUR));
    assert_eq!(world.sent, []);
}

#[test]
fn an_outage_is_named_and_the_newest_frame_goes_before_the_backlog() {
    let mut world = World::started(1);
    let mut values = run_for(&mut world, 35);
    world.set_link(false);
    values.extend(run_for(&mut world, 2_000));
    let answer = world.query("SELECT count(v) FROM s");
    assert_eq!(answer["complete"], false);
    assert_eq!(
        (&answer["missing"][0]["gateway"], &answer["missing"][0]["from"]),
        (&"g".into(), &rfc3339(START + 30 * SECOND).into())
    );
    assert_eq!(
        world.query(&format!("SELECT count(v) FROM s WHERE time < '{}'", rfc3339(START + 30 * SECOND)))["complete"],
        true
    );
    let before = world.sent.len();
    world.set_link(true);
    (0..4).for_each(|_| world.advance(0));
    assert_eq!(world.query("SELECT count(v) FROM s")["complete"], false);
    world.settle();
    let starts = frame_starts(&world, before);
    let backlog: Vec<_> = starts.iter().filter(|&&start| start < starts[0]).collect();
    assert!(backlog.len() == 199 && backlog.is_sorted_by(|a, b| a < b), "{starts:?}");
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn late_readings_make_their_own_window_incomplete_until_they_are_stored() {
    let mut world = World::started(1);
    run_for(&mut world, 45);
    let old = format!("SELECT count(v) FROM s WHERE time < '{}'", rfc3339(START - HOUR));
    assert_eq!(world.query(&old)["complete"], true);
    world.publish(&[reading(0, START - 2 * HOUR, 1, "")]);
    world.advance(0);
    assert_eq!(world.query(&old)["complete"], false);
    world.settle();
    assert_eq!(world.query(&old)["rows"][0][0]["low"], 1);
}

fn outage_with_spool_of(size: u64) -> (World, Vec<i64>) {
    let mut world = World::new(1);
    world.settings.spool_size = size;
    world.settings.streams = vec![PolicyText::parse(&format!("{POLICY}encoding = 'plain'"), 0).unwrap()];
    world.restart();
    world.set_link(false);
    let values = run_for(&mut world, 2_000);
    assert!(world.storage.spool.size().unwrap() <= size);
    world.settle();
    (world, values)
}

#[test]
fn a_full_spool_gives_up_items_before_totals() {
    let (world, values) = outage_with_spool_of(60_000);
    assert_eq!(world.totals(""), totals_of(values.iter().copied()));
    assert_eq!(lost(&world), []);
    let width = |second: i64| {
        let answer =
            world.query(&format!("SELECT avg(v) FROM s WHERE time = '{}'", rfc3339(START + second * SECOND)));
        let [low, high] = ["low", "high"].map(|end| answer["rows"][0][0][end].as_f64().unwrap());
        assert!((low..=high).contains(&(values[second as usize] as f64)));
        high - low
    };
    assert!(width(15) > 1_000.0 && width(1_985) <= 6.0);
}

#[test]
fn a_spool_too_small_for_totals_says_what_it_dropped() {
    let (world, values) = outage_with_spool_of(10_000);
    let dropped = world.status().ledger["dropped"] as usize;
    assert!((1_000..1_900).contains(&dropped), "{dropped}");
    assert_eq!(world.status().ledger["counted"] as usize + dropped, values.len());
    let kept = world.totals("")[0] as usize;
    assert_eq!(world.totals(""), totals_of(values[values.len() - kept..].iter().copied()));
    let [loss] = &lost(&world)[..] else { panic!("{:?}", lost(&world)) };
    assert_eq!(
        (loss.from.clone(), loss.to.clone()),
        (Some(rfc3339(START)), Some(rfc3339(START + (values.len() - kept - 1) as i64 * SECOND)))
    );
}

#[test]
fn a_restored_central_is_refilled_and_told_what_cannot_be() {
    let mut world = World::started(1);
    let mut values = run_for(&mut world, 100);
    let backup = world.hub.store().copy().unwrap();
    values.extend(run_for(&mut world, 100));
    world.restart();
    values.extend(run_for(&mut world, 100));
    world.settle();
    world.restart_central(backup.copy().unwrap());
    world.settle();
    assert_eq!((world.totals(""), lost(&world)), (totals_of(values), vec![]));

    world.storage.spool.forget_delivered(15).unwrap();
    world.restart_central(backup);
    world.settle();
    assert_eq!(world.totals("")[0], 240);
    let [loss] = &lost(&world)[..] else { panic!("{:?}", lost(&world)) };
    assert!(
        loss.from <= Some(rfc3339(START + 90 * SECOND)) && loss.to >= Some(rfc3339(START + 149 * SECOND)),
        "{loss:?}"
    );
}

#[test]
fn a_gateway_restored_to_any_moment_doubles_nothing() {
    for moment in 20..34 {
        let mut world = World::started(moment as u64);
        let mut values = run_for(&mut world, moment);
        let backup = world.storage.backup();
        values.extend(run_for(&mut world, 65 - moment));
        // The last period's readings go with the disk.
        values.truncate(60);
        world.storage = backup;
        world.restart();
        values.extend(run_for(&mut world, 30));
        world.settle();
        assert_eq!(world.totals(""), totals_of(values), "{moment}");
        assert_eq!(lost(&world)[0].from, Some(rfc3339(START + 60 * SECOND)));
    }
}

#[test]
fn a_lost_spool_is_made_again_from_the_journal() {
    let mut world = World::started(1);
    let mut values = run_for(&mut world, 41);
    world.set_link(false);
    values.extend(run_for(&mut world, 40));
    world.storage.spool = Storage::blank().spool;
    world.restart();
    world.settle();
    assert_eq!((world.totals(""), lost(&world)), (totals_of(values), vec![]));
}

#[test]
fn damage_in_the_journal_costs_the_damaged_messages_and_is_counted() {
    let mut world = World::started(1);
    world.stalled = true;
    let values = run_for(&mut world, 8);
    let (name, length) = world.storage.journals.list("").unwrap().remove(0);
    world.storage.journals.open(&name).unwrap().write_at(length / 2 - 50, &[0; 100]).unwrap();
    world.restart();
    world.settle();
    let ledger = world.status().ledger;
    assert!(ledger["dropped"] >= 2 && ledger["counted"] >= 4, "{ledger:?}");
    assert_eq!((world.totals("")[0] as u64, lost(&world).len()), (ledger["counted"], 1));
    assert_eq!(ledger["counted"] + ledger["dropped"], values.len() as u64);
}

#[test]
fn a_crash_with_the_journal_in_memory_is_owned_up_to() {
    let mut world = World::new(1);
    world.volatile = true;
    world.restart();
    let values = run_for(&mut world, 25);
    world.restart();
    world.settle();
    // The readings that the last cut held back were in the spool.
    assert_eq!(world.totals(""), totals_of(values[..22].iter().copied()));
    assert_eq!(lost(&world)[0].from, Some(rfc3339(START + 20 * SECOND)));
}

#[test]
fn a_full_journal_pushes_back_and_then_goes_on() {
    let mut world = World::new(1);
    world.settings.journal_size = 100_000;
    world.restart();
    let mut accepted = 0;
    for _ in 0..5 {
        while world.publish(&[reading(0, world.now, 1, "")]) {
            accepted += 1;
        }
        assert!(
            world.gateway().intake().status().refusal.is_some()
                && world.gateway().streams()[0].journal.size() <= 100_000
        );
        world.advance(SECOND);
    }
    world.settle();
    assert!(accepted > 4_000);
    assert_eq!(world.totals("")[0], accepted);
}

#[test]
fn a_stream_taken_out_of_the_config_is_still_delivered() {
    let mut world = World::started(1);
    world.set_link(false);
    let values = run_for(&mut world, 25);
    world.settings.streams = vec![PolicyText::parse("name = 'z'\ntopic = 'z'", 0).unwrap()];
    world.restart();
    world.settle();
    assert_eq!((world.totals(""), world.status().active), (totals_of(values), false));
}

#[test]
fn central_cannot_raise_a_gateways_limits_or_move_its_topic() {
    let mut world = World::started(1);
    world.settle();
    for (policy, cause) in [
        (format!("{POLICY}max_series = 99999"), "max_series"),
        (POLICY.replace("s/{device}", "#"), "topic"),
        (format!("{POLICY}time_zone = 'Mars/Base'"), "Mars/Base"),
    ] {
        world.set_policy("g", "s", Some(&policy)).unwrap();
        world.settle();
        assert!(world.status().policy_error.unwrap().contains(cause));
        assert_eq!(world.status().policy_version, 0);
    }
}

#[test]
fn garbage_on_the_wire_changes_nothing() {
    let mut world = World::started(1);
    let values = run_for(&mut world, 60);
    world.settle();
    let real = world.sent.iter().filter(|message| message.topic.starts_with("cdm/"));
    let mut garbage: Vec<_> = real
        .map(|message| Publication::new(&message.topic, message.payload.slice(..message.payload.len() - 1)))
        .collect();
    let damaged_frames = garbage.len();
    garbage.extend([
        // A frame of version 7 is not refused for good, since a later central may read it.
        Publication::new("cdm/g/s", &b"\xa1\x67version\x07"[..]),
        Publication::new("status/g", "?"),
        Publication::new("status/g", control::encode(&Control::Hello)),
        Publication::new("status/", control::encode(&Status::Offline)),
    ]);
    world.hub.handle_messages(&garbage, world.now).unwrap();
    assert_eq!(world.hub.counts().refused, garbage.len() as u64);
    let answers = world.hub.poll_outgoing();
    let is_refusal =
        |answer: &Publication| matches!(control::decode(&answer.payload), Ok(Feedback::Refused { .. }));
    assert!(answers.len() == damaged_frames && answers.iter().all(is_refusal), "{answers:?}");
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn a_full_journal_makes_room_after_a_restart_and_after_it_is_made_smaller() {
    let (mut world, mut values) = (World::new(1), Vec::new());
    world.settings.journal_size = 40_000;
    world.restart();
    values.extend(run_for(&mut world, 700));
    world.restart();
    world.advance(0);
    values.extend(run_for(&mut world, 700));
    world.settings.journal_size = 64_000_000;
    world.restart();
    for seconds in [700, 705] {
        world.gateway().configure(&world.settings, world.now).unwrap();
        values.extend(run_for(&mut world, seconds));
        let smaller = weir_gateway::Settings { journal_size: 20_000, ..world.settings.clone() };
        world.gateway().configure(&smaller, world.now).unwrap();
        assert!(!world.publish(&[reading(0, world.now, 1, "")]));
        (0..25).for_each(|_| world.advance(SECOND));
        values.extend(run_for(&mut world, 30));
    }
    world.settle();
    assert_eq!(world.totals(""), totals_of(values));
}

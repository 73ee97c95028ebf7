//! The gateway's journal and spool: what they cost, how far back they reach, and what their faults lose.

use std::fmt::Write;

use weir_cdm::control::Fetch;
use weir_cdm::frame::{self, Envelope};
use weir_cdm::time::SECOND;
use weir_gateway::disk::Disk;
use weir_testkit::totals_of;
use weir_world::{BadBlock, World, reading};

use crate::mishaps::{lost, run_for};

const EIO: i32 = 5;
const EMFILE: i32 = 24;

/// Journals readings that are not merged, and makes the middle of their file unreadable.
fn world_with_bad_block(errno: i32) -> (World, Vec<i64>) {
    let mut world = World::started(1);
    world.stalled = true;
    let values = run_for(&mut world, 1_000);
    let (file, length) = world.storage.journals.list("").unwrap().remove(0);
    *world.storage.journals.bad_block.lock().unwrap() =
        Some(BadBlock { file, bytes: length / 2..length / 2 + 1, errno });
    (world, values)
}

#[test]
fn a_bad_block_costs_its_own_messages_and_they_are_in_the_ledger() {
    let (mut world, _) = world_with_bad_block(EIO);
    world.stalled = false;
    run_for(&mut world, 20);
    world.settle();
    let ledger = world.status().ledger;
    assert!((1..100).contains(&ledger["dropped"]), "{ledger:?}");
    assert_eq!((ledger["counted"] + ledger["dropped"], lost(&world).len()), (1_020, 1));
}

#[test]
fn a_read_that_may_succeed_later_loses_nothing_and_is_named_meanwhile() {
    let (mut world, values) = world_with_bad_block(EMFILE);
    world.node.as_mut().unwrap().merge(world.now).unwrap_err();
    world.wait(5 * SECOND);
    assert_eq!(world.conditions(), ["stream_failed"]);
    *world.storage.journals.bad_block.lock().unwrap() = None;
    world.settle();
    assert_eq!((world.totals(""), world.conditions()), (totals_of(values), vec![]));
}

/// Makes a large carried state, of which each later reading changes little.
fn world_with_many_series(spool_size: u64) -> World {
    let mut world = World::new(1);
    world.settings.spool_size = spool_size;
    world.restart();
    let mut messages = Vec::new();
    for device in 1..=200 {
        let mut more = format!(r#","weir_id":"publisher-{device}:0""#);
        (0..10).for_each(|measure| write!(more, r#","m{measure}":{}"#, world.random.u32(..)).unwrap());
        messages.push(reading(device, world.now, 0, &more));
    }
    assert!(world.publish(&messages));
    world.settle();
    world
}

#[test]
fn what_a_period_adds_to_the_spool_follows_what_has_changed() {
    let mut world = world_with_many_series(u64::MAX);
    let spool = world.storage.spool.clone();
    let stored = || spool.size().unwrap() + spool.slice_bytes("s").unwrap();
    let (before, state) = (stored(), spool.checkpoint("s").unwrap().unwrap().state.len() as u64);
    run_for(&mut world, 1_000);
    let each_period = (stored() - before) / 100;
    assert!(each_period < 1_000 && state > 20 * each_period, "{each_period} of {state}");
}

#[test]
fn drill_down_reaches_as_far_as_the_journal_however_small_the_spool() {
    let mut world = world_with_many_series(40_000);
    // The test reads a frame on its own.
    world.settings.frame_version = 1;
    world.gateway().configure(&world.settings, world.now).unwrap();
    world.sent.clear();
    run_for(&mut world, 3_000);
    let first = world.sent.iter().find(|message| message.topic.starts_with("cdm/")).unwrap();
    let Ok(Envelope::Frame { slice, generation }) = frame::open(&first.payload) else { panic!() };
    let series = world.storage.spool.catalogue("s", generation).unwrap().series_count() - 1;
    let fetch =
        Fetch { stream: "s".into(), run: slice.run, start: slice.start, generation, series: vec![series] };
    world.fetch(fetch);
    world.wait(2 * SECOND);
    let events = world.hub.poll_events();
    assert!(
        matches!(events[..], [weir_central::hub::Event::Resent { slice: resent, .. }] if resent == slice),
        "{events:?}"
    );
}

#[test]
fn slices_leave_the_spool_with_their_journal() {
    let mut world = World::new(1);
    world.settings.journal_size = 100_000;
    world.restart();
    run_for(&mut world, 10_000);
    let history = world.gateway().streams()[0].journal.size() + world.storage.spool.slice_bytes("s").unwrap();
    assert!((70_000..=101_000).contains(&history), "{history}");
}

//! What the hub stores and acknowledges, and when it wants to be woken.

use std::collections::BTreeSet;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};
use weir_cdm::control::link::Feedback;
use weir_cdm::control::{self, Control, Status};
use weir_cdm::frame::{Ack, Catalogue, Chain, Slice, TimedFrame, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::{self, MINUTE, Time};
use weir_central::database::{Store, Transaction};
use weir_central::features::fleet;
use weir_central::features::ingest::Ingest;
use weir_central::hub::{Changes, Hub};
use weir_central::model::GatewayState;
use weir_central::repository::{coverage, gateways, parked, sources};
use weir_mqtt::Publication;
use weir_testkit::central::{new_store, open_store, query, totals};
use weir_testkit::frames::{frame, message};
use weir_testkit::{postgres, totals_of};

use crate::{NOW, new_hub};

const WAITING_WRITERS: &str =
    "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()";

fn time_of(position: u64) -> Time {
    time::floor(NOW, MINUTE) - 1_000 * MINUTE + position as i64 * MINUTE
}

/// Returns the frame that holds the one reading at this position of the run.
fn reading_at(position: u64) -> Value {
    frame(&["a"], position, time_of(position))
}

fn frame_at(position: u64) -> Publication {
    message("g", &reading_at(position))
}

/// Returns the ranges of positions that the hub has acknowledged since the last call.
fn acknowledged(hub: &mut Hub) -> Vec<(u64, u64)> {
    let mut ranges = Vec::new();
    for message in hub.poll_outgoing() {
        if let Ok(Control::Ack(acks)) = control::decode(&message.payload) {
            ranges.extend(acks.into_iter().map(|(_, _, start, end)| (start, end)));
        }
    }
    ranges
}

#[test]
fn frames_count_once_in_whatever_order_and_however_often_they_come() {
    for seed in 0..10 {
        let mut hub = new_hub();
        let mut frames: Vec<_> = (0..20).chain(0..20).map(frame_at).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut frames);
        for batch in frames.chunks(3) {
            hub.handle_messages(batch, NOW).unwrap();
        }
        assert_eq!(totals(hub.store(), "", NOW), totals_of([5; 20]), "seed {seed}");
        assert_eq!((hub.counts().duplicates, hub.counts().refused), (20, 0), "seed {seed}");
    }
}

#[test]
fn an_idle_hub_has_no_deadline_and_tells_of_each_change_once() {
    let mut hub = Hub::new(Store::in_memory().unwrap(), 0, NOW).unwrap();
    hub.handle_connected(false, NOW).unwrap();
    hub.handle_timeout(NOW).unwrap();
    hub.poll_changes();
    assert_eq!(hub.next_deadline(NOW), None);
    hub.handle_messages(&[frame_at(0)], NOW).unwrap();
    assert!(hub.poll_changes().ingested);
    assert_eq!(hub.poll_changes(), Changes::default());
}

#[test]
fn a_gap_is_not_acknowledged_until_its_frame_arrives() {
    let mut hub = new_hub();
    hub.handle_messages(&[frame_at(0), frame_at(2)], NOW).unwrap();
    assert_eq!(acknowledged(&mut hub), [(0, 1), (2, 3)]);
    hub.handle_messages(&[frame_at(1)], NOW).unwrap();
    assert_eq!(acknowledged(&mut hub), [(1, 2)]);
}

/// Returns the frames at these positions as one chain, each of which asks for an answer.
fn chain(gateway: &str, generation: u32, positions: std::ops::Range<u64>) -> Vec<Publication> {
    let (mut chain, mut catalogue) = (Chain::default(), Catalogue::default());
    let encode = |position| {
        let mut timed = TimedFrame::decode(&frame_at(position).payload, &mut catalogue).unwrap();
        timed.frame.header.generation = generation;
        Publication::new(format!("cdm/{gateway}/s"), chain.encode(&timed, &catalogue, Ack::AtOnce))
    };
    positions.map(encode).collect()
}

/// Returns a message about this position, which is as likely to be unusual as not.
fn random_message(rng: &mut Rng, gateway: &str, position: u64) -> Publication {
    let mut frame = reading_at(position);
    let run = if rng.u8(..10) == 0 { 2 } else { 1 };
    frame["slice"]["run"] = run.into();
    match rng.u8(..22) {
        0 | 1 => {
            let length = rng.u64(1..4);
            let slice = Slice { run, start: position, length, last: false };
            let ledger = Ledger { dropped: length, ..Ledger::default() };
            let tombstone =
                Tombstone { slice, from: time_of(position), to: time_of(position + length), ledger };
            return Publication::new(format!("cdm/{gateway}/s"), tombstone.encode());
        }
        2 | 3 => (frame["slice"]["length"], frame["ledger"]["duplicate"]) = (2.into(), 1.into()),
        4 => (frame["slice"]["length"], frame["ledger"]["shed"]) = (2.into(), 1.into()),
        5 => (frame["slice"]["length"], frame["ledger"], frame["groups"]) = (0.into(), json!({}), json!([])),
        6 => frame["slice"]["last"] = true.into(),
        7 => frame["revision"] = true.into(),
        // This frame waits for the one that has its catalogue.
        8 => (frame["generation"], frame["catalogue"]) = (2.into(), json!({"first": 4, "entries": []})),
        9 => frame["generation"] = 2.into(),
        10 => frame["groups"][0]["device"] = 9.into(),
        // This frame is decoded, and fails only when it is written.
        11 => frame["ledger"]["shed"] = u64::MAX.into(),
        12 => return Publication::new(format!("cdm/{gateway}/s"), "garbage"),
        13 => return Publication::new(control::status_topic(gateway), control::encode(&Status::Offline)),
        _ => {}
    }
    message(gateway, &frame)
}

/// Returns all that a user or a gateway can see after the messages have been stored in batches of this size.
fn outcome_of(messages: &[Publication], batch_size: usize) -> Value {
    let mut hub = new_hub();
    messages.chunks(batch_size).for_each(|batch| hub.handle_messages(batch, NOW).unwrap());
    let mut acknowledged = BTreeSet::new();
    for answer in hub.poll_outgoing() {
        let ranges = match (control::decode(&answer.payload), control::decode(&answer.payload)) {
            (Ok(Control::Ack(ranges)), _) | (_, Ok(Feedback::Stored(ranges))) => ranges,
            _ => continue,
        };
        for (_, run, start, end) in ranges {
            acknowledged.extend((start..end).map(|position| (answer.topic.clone(), run, position)));
        }
    }
    let store = hub.store();
    let spans = ["g", "h", "chained"].map(|gateway| {
        let source = store.write(|tx| sources::find_or_add(tx, gateway, "s")).unwrap();
        format!("{:?}", coverage::spans(store, source).unwrap())
    });
    let answer = query(store, "SELECT gateway, time, v FROM s ORDER BY gateway, time", NOW);
    assert!(answer["rows"].as_array().unwrap().len() > 20 && hub.counts().refused > 0);
    json!({
        "status": fleet::status(store, NOW).unwrap(),
        "rows": answer["rows"],
        "missing": answer["missing"],
        "spans": spans,
        "parked": parked::count(store).unwrap(),
        "counts": format!("{:?}", hub.counts()),
        "acknowledged": acknowledged,
    })
}

#[test]
fn messages_have_the_same_effect_in_one_batch_in_many_and_one_by_one() {
    for seed in 0..6 {
        let mut rng = Rng::with_seed(seed);
        let mut messages = Vec::new();
        for (step, chained) in (0..).zip(chain("chained", 1, 0..50)) {
            messages.push(chained);
            for gateway in ["g", "h"] {
                // Positions rise slowly and unevenly, which gives gaps, duplicates and frames out of order.
                let position = step / 2 + rng.u64(..4);
                messages.push(random_message(&mut rng, gateway, position));
            }
        }
        let one_by_one = outcome_of(&messages, 1);
        for batch_size in [rng.usize(5..40), messages.len()] {
            assert_eq!(outcome_of(&messages, batch_size), one_by_one, "seed {seed}, batches of {batch_size}");
        }
    }
}

/// Stores a batch, and returns how many statements that took.
fn statements_for(hub: &mut Hub, batch: &[Publication]) -> u64 {
    let before = hub.store().statements_run();
    hub.handle_messages(batch, NOW).unwrap();
    assert_eq!(hub.counts().refused, 0);
    hub.store().statements_run() - before
}

#[test]
fn a_batch_of_200_frames_takes_no_more_statements_than_one_of_20() {
    let mut hub = new_hub();
    let fleet = |gateways, position| -> Vec<_> {
        (0..gateways).map(|index| message(&format!("g{index}"), &reading_at(position))).collect()
    };
    let chained = chain("chained", 1, 0..221);
    statements_for(&mut hub, &[fleet(200, 0), vec![frame_at(0), chained[0].clone()]].concat());

    let few = statements_for(&mut hub, &Vec::from_iter((1..21).map(frame_at)));
    assert!(few <= 16, "{few}");
    assert_eq!(statements_for(&mut hub, &Vec::from_iter((21..221).map(frame_at))), few);
    assert_eq!(statements_for(&mut hub, &fleet(20, 1)), few);
    assert_eq!(statements_for(&mut hub, &fleet(200, 2)), few);
    assert_eq!(statements_for(&mut hub, &chained[1..21]), statements_for(&mut hub, &chained[21..]));
    // Each of two centrals may get every other frame. Filling the gaps also removes spans.
    assert_eq!(statements_for(&mut hub, &Vec::from_iter((222..622).step_by(2).map(frame_at))), few);
    assert_eq!(statements_for(&mut hub, &Vec::from_iter((221..621).step_by(2).map(frame_at))), few + 1);
    assert!(statements_for(&mut hub, &Vec::from_iter((0..100).map(frame_at))) <= few + 3 * 100);
    assert_eq!(totals(hub.store(), "", NOW), totals_of([5; 621 + 221 + 420]));
}

#[test]
fn a_first_frame_with_50_devices_takes_no_more_statements_than_one_with_one() {
    let names: Vec<_> = (0..50).map(|index| format!("d{index}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let first_frame = |count: usize| {
        let mut hub = new_hub();
        let statements = statements_for(&mut hub, &[message("g", &frame(&names[..count], 0, time_of(0)))]);
        assert_eq!(totals(hub.store(), "", NOW), totals_of(vec![5; count]));
        statements
    };
    assert_eq!(first_frame(50), first_frame(1));
}

/// Returns a hub whose store another program has then changed with `sql`. On SQLite the store is in `file`.
fn hub_changed_by(sql: &str, file: &Path) -> Hub {
    if let (store, Some(url)) = new_store() {
        let hub = Hub::new(store, 0, NOW).unwrap();
        postgres::sql(&url, &format!("SET search_path = weir; {sql}"));
        return hub;
    }
    let hub = Hub::new(Store::open(file).unwrap(), 0, NOW).unwrap();
    rusqlite::Connection::open(file).unwrap().execute_batch(sql).unwrap();
    hub
}

#[test]
fn a_refusal_that_cannot_be_answered_fails_no_other_frame() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let blob = if postgres::is_chosen() { "'\\xff'" } else { "x'ff'" };
    let damage = format!("INSERT INTO gateway (id, state, report) VALUES ('bad', 'offline', {blob})");
    let mut hub = hub_changed_by(&damage, file.path());
    let mut undecodable = reading_at(0);
    undecodable["groups"][0]["device"] = 9.into();
    hub.handle_messages(&[message("bad", &undecodable), frame_at(0)], NOW).unwrap();
    assert_eq!((acknowledged(&mut hub), hub.counts().refused), (vec![(0, 1)], 1));
}

#[test]
fn a_frame_that_the_database_refuses_ends_its_own_chain_and_no_other() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let index = "CREATE UNIQUE INDEX refusal ON slice (source) WHERE generation = 13 AND start IN (3, 4)";
    let mut hub = hub_changed_by(index, file.path());
    let pairs = chain("good", 1, 0..12).into_iter().zip(chain("bad", 13, 0..12));
    let messages: Vec<_> = pairs.flat_map(|(good, bad)| [good, bad]).collect();
    for batch in [&messages[..2], &messages[2..20], &messages[20..]] {
        hub.handle_messages(batch, NOW).unwrap();
    }
    assert_eq!(totals(hub.store(), " WHERE gateway = 'good'", NOW), totals_of([5; 12]));
    assert_eq!(totals(hub.store(), " WHERE gateway = 'bad'", NOW), totals_of([5; 4]));
    let counts = hub.counts();
    assert_eq!((counts.frames, counts.items, counts.duplicates, counts.refused), (16, 16, 0, 1));
    let stored =
        hub.poll_outgoing().into_iter().filter_map(|answer| match control::decode(&answer.payload) {
            Ok(Feedback::Stored(ranges)) => Some((answer.topic == control::ack_topic("good"), ranges[0].3)),
            _ => None,
        });
    assert_eq!(Vec::from_iter(stored), [(false, 1), (true, 1), (false, 4), (true, 10), (true, 12)]);
}

#[test]
fn a_write_that_fails_leaves_nothing_in_the_store_or_in_memory() {
    let (store, _) = new_store();
    let mut ingest = Ingest::default();
    let frames = chain("g", 1, 0..3);
    let written = store.write_for(["g"], |tx| {
        let failure = ingest.write(tx, NOW, |mut intake| {
            intake.accept("g", "s", &frames[0].payload)?;
            // The caller overlooks a frame that fails after its source has been added.
            assert!(intake.accept("g", "t", &frame_at(0).payload).is_err());
            Ok(())
        });
        assert!(failure.is_err());
        ingest.write(tx, NOW, |mut intake| {
            frames.iter().try_for_each(|frame| intake.accept("g", "s", &frame.payload).map(drop))
        })?;
        gateways::add(tx, "g", GatewayState::Imported)
    });
    written.unwrap();
    assert_eq!(totals(&store, "", NOW), totals_of([5; 3]));
    assert!(query(&store, "SELECT count(*) FROM t", NOW).is_null());
}

#[test]
fn two_writers_that_add_the_same_measures_in_opposite_orders_do_not_deadlock() {
    // SQLite has one writer at a time.
    let (store, Some(url)) = new_store() else { return };
    // With the dimension in place, only the measures are new.
    let seeded = store.write(|tx| {
        gateways::add(tx, "f", GatewayState::Imported)?;
        Ingest::default().write(tx, NOW, |mut intake| intake.accept("f", "s", &frame_at(0).payload))
    });
    seeded.unwrap();
    let has_begun = std::sync::Barrier::new(2);
    let write = |gateway: &str, measures: [&str; 2]| {
        open_store(&url).write_for([gateway], |tx| {
            gateways::add(tx, gateway, GatewayState::Imported)?;
            Ingest::default().write(tx, NOW, |mut intake| {
                for (position, measure) in (0..).zip(measures) {
                    let mut frame = reading_at(position);
                    frame["generation"] = (position + 1).into();
                    frame["catalogue"]["entries"][1]["measure"]["name"] = measure.into();
                    intake.accept(gateway, "s", &message(gateway, &frame).payload)?;
                    // The first writer goes on once the second waits for it.
                    if (gateway, position) == ("g", 0) {
                        has_begun.wait();
                        weir_testkit::eventually("the other waits", || {
                            postgres::sql(&url, WAITING_WRITERS).pop()
                        });
                    }
                }
                Ok(())
            })
        })
    };
    std::thread::scope(|scope| {
        scope.spawn(|| write("g", ["x", "y"]).unwrap());
        has_begun.wait();
        write("h", ["y", "x"]).unwrap();
    });
    let counts = &query(&store, "SELECT count(x), count(y) FROM s WHERE gateway != 'f'", NOW)["rows"][0];
    assert_eq!([&counts[0]["value"], &counts[1]["value"]], [2, 2]);
}

#[test]
fn an_import_holds_up_only_a_writer_that_adds_the_same_measure() {
    // SQLite has one writer at a time.
    let (store, Some(url)) = new_store() else { return };
    let add = |tx: &Transaction<'_>, gateway: &str, measure: &str| {
        let mut frame = reading_at(0);
        frame["catalogue"]["entries"][1]["measure"]["name"] = measure.into();
        gateways::add(tx, gateway, GatewayState::Imported)?;
        let payload = message(gateway, &frame).payload;
        Ingest::default().write(tx, NOW, |mut intake| intake.accept(gateway, "s", &payload))
    };
    let write = |gateway, measure| open_store(&url).write_for([gateway], |tx| add(tx, gateway, measure));
    // With the dimension in place, only the measures are new.
    write("first", "v").unwrap();
    std::thread::scope(|scope| {
        let imported = store.write_import("file", |tx| {
            add(tx, "file", "x")?;
            scope.spawn(|| write("same", "x").unwrap());
            weir_testkit::eventually("the writer waits", || postgres::sql(&url, WAITING_WRITERS).pop());
            write("other", "y")
        });
        imported.unwrap();
    });
    let counts = &query(&store, "SELECT count(x), count(y) FROM s", NOW)["rows"][0];
    assert_eq!([&counts[0]["value"], &counts[1]["value"]], [2, 1]);
}

#[test]
fn a_parked_frame_does_not_cost_the_others_of_its_source_a_statement_each() {
    let mut hub = new_hub();
    let mut revision = reading_at(500);
    revision["revision"] = true.into();
    statements_for(&mut hub, &[frame_at(0), message("g", &revision)]);
    assert_eq!(weir_central::repository::parked::count(hub.store()).unwrap(), 1);

    let few = statements_for(&mut hub, &Vec::from_iter((1..21).map(frame_at)));
    assert_eq!(statements_for(&mut hub, &Vec::from_iter((21..221).map(frame_at))), few);
    statements_for(&mut hub, &[frame_at(221), frame_at(500)]);
    assert_eq!(weir_central::repository::parked::count(hub.store()).unwrap(), 0);
}

//! Retention, in virtual time.

use serde_json::json;
use weir_cdm::frame::{Catalogue, Frame, Slice, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::{self, DAY, HOUR, MILLISECOND, MINUTE, SECOND, Time, rfc3339};
use weir_cdm::units::Span;
use weir_central::model::Retention;
use weir_central::repository;
use weir_mqtt::Publication;
use weir_testkit::central::{age_into_days, row_counts};
use weir_testkit::totals_of;
use weir_world::{START, World, reading};

use crate::mishaps::run_for;

/// Returns a world whose frames all stand alone, as those that are sent again do.
fn unchained_world() -> World {
    let mut world = World::new(1);
    world.settings.frame_version = 1;
    world.restart();
    world
}

fn frames_sent(world: &World) -> Vec<Publication> {
    world.sent.iter().filter(|message| message.topic.starts_with("cdm/")).cloned().collect()
}

#[test]
fn the_records_of_aged_frames_do_not_grow_with_their_number_and_resends_change_nothing() {
    let (mut world, mut values) = (unchained_world(), Vec::new());
    for frames in [700, 100] {
        for frame in 0..frames {
            // Some slices hold no reading, and so have no time to be aged by.
            if frame % 7 == 3 {
                world.publish(&[Publication::new("s/d0", "{")]);
            } else {
                values.extend(run_for(&mut world, 1));
            }
            world.advance(9 * SECOND);
        }
        world.settle();
        age_into_days(world.hub.store(), world.now);
        // An open run keeps 64 slices apart at its end.
        assert!(row_counts(world.hub.store(), ["slice"], world.now)[0] < 70);
        world.restart();
    }
    world.settle();
    let (ledger, missing) = (world.status().ledger, world.status().missing);
    assert_eq!((ledger["counted"], ledger["rejected"]), (values.len() as u64, 114));
    age_into_days(world.hub.store(), world.now);
    let kept =
        row_counts(world.hub.store(), ["slice", "span", "catalogue", "chunk", "loss", "parked"], world.now);
    assert_eq!(kept, [4, 2, 0, 2, 0, 0]);

    world.hub.handle_messages(&frames_sent(&world), world.now).unwrap();
    assert_eq!(
        row_counts(world.hub.store(), ["slice", "span", "chunk", "loss", "parked"], world.now),
        [4, 2, 2, 0, 0]
    );
    assert_eq!((world.status().ledger, world.status().missing), (ledger, missing));
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn a_tombstone_for_aged_frames_and_lost_ones_counts_just_the_lost() {
    let mut world = unchained_world();
    run_for(&mut world, 1_500);
    world.settle();
    age_into_days(world.hub.store(), world.now);
    let (mut catalogue, frames) = (Catalogue::default(), frames_sent(&world));
    let headers: Vec<_> =
        frames.iter().map(|frame| Frame::decode(&frame.payload, &mut catalogue).unwrap().header).collect();

    // The gateway heard of none of its last 64 frames, and then dropped them with 5 more messages.
    let unacknowledged = &headers[headers.len() - 64..];
    let length = unacknowledged.iter().map(|header| header.slice.length).sum::<u64>() + 6;
    let dropped = unacknowledged.iter().map(|header| header.ledger.messages()).sum::<u64>() + 5;
    let tombstone = Tombstone {
        slice: Slice { length, ..unacknowledged[0].slice },
        from: world.now,
        to: world.now,
        ledger: Ledger { dropped, ..Ledger::default() },
    };
    let store = world.hub.store();
    store
        .write(|tx| {
            repository::slices::add_tombstone(
                tx,
                repository::sources::find_or_add(tx, "g", "s")?,
                &tombstone,
                world.now,
            )
        })
        .unwrap();
    assert_eq!((world.status().ledger["counted"], world.status().ledger["dropped"]), (1_500, 5));
}

#[test]
fn windows_stop_waiting_for_a_gateway_that_never_returns() {
    let mut world = World::started(1);
    run_for(&mut world, 15);
    world.register(json!({"sql": "SELECT count(v) FROM s", "window": "1m"}));
    world.set_link(false);
    world.advance(HOUR);
    world.answer_due();
    assert_eq!(row_counts(world.hub.store(), ["due"], world.now), [60]);
    // The newest have not been answered yet, and still will be.
    age_into_days(world.hub.store(), world.now);
    assert_eq!(row_counts(world.hub.store(), ["due"], world.now), [2]);
}

fn between(from: Time, to: Time) -> String {
    format!(" WHERE time >= '{}' AND time < '{}'", rfc3339(from), rfc3339(to))
}

#[test]
fn whole_buckets_stay_exact_and_other_intervals_true_as_data_ages() {
    let (mut world, mut readings) = (World::started(5), Vec::new());
    let mut publish = |world: &mut World, time: Time| {
        let (time, value) = (time::floor(time, MILLISECOND), world.random.i64(-500..500));
        assert!(world.publish(&[reading(value.rem_euclid(2) as usize, time, value, "")]));
        readings.push((time, value));
    };
    for _ in 0..400 {
        (0..5).for_each(|second| {
            let time = world.now - second * SECOND;
            publish(&mut world, time);
        });
        world.advance(13 * MINUTE);
    }
    let age = |days| Some(Span::from_nanos(days * DAY));
    let retention = Retention { items: age(1), totals: age(2), hourly: age(3) };
    let age_all = |world: &mut World| {
        world.settle();
        while world
            .hub
            .store()
            .write(|tx| repository::retention::run_step(tx, &retention, world.now))
            .unwrap()
        {}
    };
    age_all(&mut world);
    // Late readings join days that are merged already, and a resend changes nothing.
    publish(&mut world, START + HOUR);
    world.hub.handle_messages(&frames_sent(&world), world.now).unwrap();
    age_all(&mut world);

    let truth = |from, to| {
        totals_of(readings.iter().filter(|(time, _)| (from..to).contains(time)).map(|(_, value)| *value))
    };
    for (bucket, earliest) in [
        (DAY, START),
        (HOUR, time::floor(world.now - 3 * DAY, DAY)),
        (10 * SECOND, world.now - 2 * DAY + HOUR),
    ] {
        for &(time, _) in readings.iter().filter(|(time, _)| *time >= earliest).step_by(17) {
            let from = time::floor(time, bucket);
            assert_eq!(world.totals(&between(from, from + bucket)), truth(from, from + bucket));
        }
    }
    let mut widest_by_day = [0; 4];
    for &(time, _) in readings.iter().step_by(7) {
        let (from, to) = (time - world.random.i64(0..3 * SECOND), time + world.random.i64(1..3 * SECOND));
        let answer =
            world.query(&format!("SELECT count(v), sum(v), min(v), max(v) FROM s{}", between(from, to)));
        let bounds: Vec<_> = answer["rows"][0]
            .as_array()
            .unwrap()
            .iter()
            .map(|cell| ["low", "high"].map(|end| cell[end].as_f64().unwrap()))
            .collect();
        for ([low, high], truth) in bounds.iter().zip(truth(from, to)) {
            assert!((*low..=*high).contains(&(truth as f64)), "{answer}");
        }
        let widest = &mut widest_by_day[((world.now - time) / DAY) as usize];
        *widest = (*widest).max((bounds[0][1] - bounds[0][0]) as i64);
    }
    let [in_items, in_totals, in_hours, in_days] = widest_by_day;
    assert!(in_items <= 3 && in_totals <= 5 && in_hours > 10 && in_days > in_hours, "{widest_by_day:?}");
    // Only the first day is wholly old enough to have lost its hours.
    let hour = time::floor(START + 2 * HOUR, HOUR);
    let count = &world.query(&format!("SELECT count(v) FROM s{}", between(hour, hour + HOUR)))["rows"][0][0];
    assert_ne!(count["low"], count["high"]);
}

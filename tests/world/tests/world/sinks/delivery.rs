//! A real gateway's readings through outages, restarts, budgets, compaction and retention.

use std::collections::BTreeMap;

use serde_json::json;
use weir_cdm::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND, Time, rfc3339};
use weir_cdm::units::Span;
use weir_central::api::DeletionRequest;
use weir_central::features::deletion::Deletion;
use weir_central::features::sinks::{self, Message};
use weir_central::model::Retention;
use weir_central::repository::retention;
use weir_testkit::central::{age_into_days, compact, row_counts};
use weir_world::{Faults, START, World, reading};

use super::{add_sink, json, send, send_batches, status, text, world_with};

const TOLERANCE: f64 = 3.0;

/// Each topic's readings, in their order.
type Truth = BTreeMap<String, Vec<(Time, i64)>>;

/// Has two devices read once a second.
fn read_for(world: &mut World, seconds: i64, truth: &mut Truth) {
    for _ in 0..seconds {
        for device in 0..2 {
            let value = world.random.i64(0..40);
            assert!(world.publish(&[reading(device, world.now, value, "")]));
            truth.entry(format!("s/d{device}")).or_default().push((world.now, value));
        }
        world.advance(SECOND);
    }
}

#[track_caller]
fn assert_each_once_in_order(sent: &[Message], truth: &Truth, label: &str) {
    for (topic, readings) in truth {
        let received: Vec<_> = sent.iter().filter(|message| message.topic == *topic).map(json).collect();
        assert_eq!(received.len(), readings.len(), "{label}");
        for (message, (time, value)) in received.iter().zip(readings) {
            assert_eq!(message["time"], rfc3339(*time), "{label}");
            assert!(
                (message["v"].as_f64().unwrap() - *value as f64).abs() <= TOLERANCE,
                "{label}: {message}"
            );
        }
    }
}

#[test]
fn every_reading_is_sent_once_and_in_order_through_outages_and_restarts() {
    for seed in 0..4 {
        let mut world = World::started(seed);
        let sink = add_sink(world.hub.store(), "backlog_wait = '1d'");
        let (mut truth, mut sent) = (Truth::new(), Vec::new());
        world.faults = Faults { loss: 0.2, duplication: 0.1, delay: 5 * SECOND, ..Faults::default() };
        for _ in 0..25 {
            match world.random.u8(..8) {
                0 | 1 => world.set_link(false),
                2 | 3 => world.set_link(true),
                4 => {
                    world.restart();
                    let is_up = world.random.bool();
                    world.set_link(is_up);
                }
                5 => world.restart_central(world.hub.store().copy().unwrap()),
                6 => compact(world.hub.store()),
                _ => {}
            }
            let is_target_up = world.random.u8(..4) > 0;
            for _ in 0..10 {
                read_for(&mut world, 3, &mut truth);
                if is_target_up {
                    sent.extend(send(&world, &sink));
                }
            }
        }
        world.settle();
        sent.extend(send(&world, &sink));
        assert_each_once_in_order(&sent, &truth, &format!("seed {seed}"));
        let status = status(world.hub.store(), world.now);
        assert_eq!(
            (
                status.sent_readings,
                status.late_readings,
                status.coarse_readings,
                status.pending_frames,
                status.lag_seconds
            ),
            (1_500, 0, 0, 0, 0),
            "seed {seed}"
        );
    }
}

#[test]
fn a_target_that_is_down_for_days_gets_every_reading_from_the_compacted_store() {
    let mut world = World::started(1);
    let sink = add_sink(world.hub.store(), "");
    let mut truth = Truth::new();
    read_for(&mut world, 15, &mut truth);
    let mut sent = send(&world, &sink);
    for _ in 0..5 {
        read_for(&mut world, 30, &mut truth);
        world.settle();
        world.advance(DAY);
        compact(world.hub.store());
        world.restart();
    }
    assert!(status(world.hub.store(), world.now).lag_seconds >= (5 * DAY / SECOND) as u64);
    sent.extend(send(&world, &sink));
    assert_each_once_in_order(&sent, &truth, "after five days");
}

#[test]
fn a_central_that_is_restored_sends_again_what_came_after_its_backup() {
    let mut world = World::started(1);
    let sink = add_sink(world.hub.store(), "");
    let mut truth = Truth::new();
    read_for(&mut world, 30, &mut truth);
    world.settle();
    let mut sent = send(&world, &sink);
    let backup = world.hub.store().copy().unwrap();
    read_for(&mut world, 30, &mut truth);
    world.settle();
    assert_eq!(send(&world, &sink).len(), 60);

    world.restart_central(backup);
    for _ in 0..10 {
        read_for(&mut world, 3, &mut truth);
        sent.extend(send(&world, &sink));
    }
    world.settle();
    sent.extend(send(&world, &sink));
    assert_each_once_in_order(&sent, &truth, "after the restore");
}

#[test]
fn a_new_sink_starts_with_the_history_or_from_now_and_leaves_nothing_when_it_is_removed() {
    for (start, expected) in [("history", 80), ("now", 20)] {
        let mut world = World::started(1);
        read_for(&mut world, 30, &mut Truth::new());
        world.settle();
        let sink = add_sink(world.hub.store(), &format!("start = '{start}'"));
        read_for(&mut world, 10, &mut Truth::new());
        world.settle();
        let waiting = status(world.hub.store(), world.now);
        assert!(waiting.pending_frames > 0 && waiting.lag_seconds >= 10 && waiting.warnings.is_empty());
        // Central registers its sinks again at each start.
        world.hub.write(|tx| sinks::register(tx, &sink)).unwrap();
        assert_eq!(send(&world, &sink).len(), expected);

        let tables = ["sink", "sink_cursor", "sink_device"];
        assert_eq!(row_counts(world.hub.store(), tables, world.now), [1, 1, 2]);
        world.hub.write(|tx| sinks::adopt(tx, &[])).unwrap();
        assert_eq!(row_counts(world.hub.store(), tables, world.now), [0; 3]);
    }
}

#[test]
fn a_slice_that_is_larger_than_a_batch_is_sent_in_parts() {
    let mut world = World::started(1);
    let sink = add_sink(world.hub.store(), "url = 'http://127.0.0.1:1/write'\nformat = 'influx'");
    // Seven rows share each time, so batches end between rows of one time.
    let first = world.now - 30 * SECOND;
    let times = (0..45_000).map(|row| first + row / 7 * MILLISECOND);
    let messages: Vec<_> =
        times.enumerate().map(|(row, time)| reading(0, time, row as i64 * 10, "")).collect();
    assert!(world.publish(&messages));
    world.settle();
    let batches = send_batches(world.hub.store(), &sink, world.now);
    assert!(batches.iter().filter(|batch| !batch.is_empty()).count() >= 3);
    let sent = batches.concat();
    assert_eq!(sent.len(), 45_000);
    for (row, message) in (0..).zip(&sent) {
        let time = first + row / 7 * MILLISECOND + row % 7;
        let (value, sent_time) = text(message).split_once(" v=").unwrap().1.split_once(' ').unwrap();
        assert_eq!(sent_time, time.to_string());
        assert!((value.parse::<f64>().unwrap() - row as f64 * 10.0).abs() <= TOLERANCE);
    }
}

/// Returns the messages that a reading from an hour ago causes, after the readings 100, 100 and 200.
fn after_a_backfill(settings: &str) -> (Vec<Message>, Vec<Message>, u64) {
    let mut world = world_with("topic = 's/{device}'");
    let sink = add_sink(world.hub.store(), settings);
    let readings =
        [(0, 100), (1, 100), (2, 200)].map(|(second, v)| reading(0, START + second * SECOND, v, ""));
    world.publish(&readings);
    world.settle();
    let before = send(&world, &sink);
    world.publish(&[reading(0, START - HOUR, 7, "")]);
    world.settle();
    let after = send(&world, &sink);
    (before, after, status(world.hub.store(), world.now).late_readings)
}

#[test]
fn a_backfill_never_ends_as_the_last_message() {
    let values = |(before, after, late): (Vec<Message>, Vec<Message>, u64)| {
        let of = |messages: &[Message]| {
            messages.iter().map(|message| json(message)["v"].clone()).collect::<Vec<_>>()
        };
        json!([of(&before), of(&after), late])
    };
    assert_eq!(values(after_a_backfill("")), json!([[100, 100, 200], [7, 200], 1]));
    assert_eq!(values(after_a_backfill("send = 'changes'")), json!([[100, 200], [], 1]));
    assert_eq!(values(after_a_backfill("send = 'latest'")), json!([[200], [], 0]));
    let (_, after, _) = after_a_backfill("url = 'http://127.0.0.1:1/write'\nformat = 'influx'");
    assert_eq!(
        after.iter().map(text).collect::<Vec<_>>(),
        [format!("s,device=d0,gateway=g v=7 {}", START - HOUR)]
    );
}

#[test]
fn a_late_reading_brings_the_whole_totals_of_its_period_again() {
    let mut world = World::started(1);
    let sink = add_sink(world.hub.store(), "send = 'totals'");
    world.publish(&[
        reading(0, START, 1, r#","state":"on""#),
        reading(0, START + SECOND, 2, r#","state":"idle""#),
    ]);
    world.settle();
    let totals = |count: i64, sum: i64, max: i64, mean: f64| json!({"time": rfc3339(START), "period_seconds": 10, "v_count": count, "v_sum": sum, "v_min": 1, "v_max": max, "v_mean": mean});
    let of_numbers = |messages: Vec<Message>| {
        let mut objects: Vec<_> = messages.iter().map(json).collect();
        objects
            .iter_mut()
            .for_each(|object| object.as_object_mut().unwrap().retain(|key, _| !key.starts_with("state")));
        objects
    };
    assert_eq!(of_numbers(send(&world, &sink)), [totals(2, 3, 2, 1.5)]);
    compact(world.hub.store());
    world.publish(&[reading(0, START + 2 * SECOND, 7, "")]);
    world.settle();
    assert_eq!(of_numbers(send(&world, &sink)), [totals(3, 10, 7, 10.0 / 3.0)]);

    // Once the period is part of a day, its whole totals are unknown.
    age_into_days(world.hub.store(), world.now);
    world.publish(&[reading(0, START + 3 * SECOND, 9, "")]);
    world.settle();
    assert_eq!(send(&world, &sink), []);
    assert_eq!(status(world.hub.store(), world.now).expired_messages, 1);

    // Such a reading is counted too if its frame has another period, which is sent.
    world.advance(HOUR);
    world.publish(&[reading(0, START + 4 * SECOND, 9, ""), reading(0, world.now - MINUTE, 9, "")]);
    world.settle();
    assert_eq!(send(&world, &sink).len(), 1);
    assert_eq!(status(world.hub.store(), world.now).expired_messages, 2);
}

#[test]
fn totals_are_sent_whole_after_retention_has_dropped_the_items() {
    let mut world = World::started(1);
    let sink = add_sink(world.hub.store(), "send = 'totals'");
    read_for(&mut world, 30, &mut Truth::new());
    world.settle();
    let ages = Retention { items: Some(Span::from_nanos(DAY)), ..Retention::default() };
    while world.hub.store().write(|tx| retention::run_step(tx, &ages, world.now + 2 * DAY)).unwrap() {}
    let counts =
        send(&world, &sink).iter().map(|message| json(message)["v_count"].as_u64().unwrap()).sum::<u64>();
    assert_eq!((counts, status(world.hub.store(), world.now).expired_messages), (60, 0));
}

#[test]
fn a_late_row_does_not_take_the_place_of_an_earlier_one_with_its_time() {
    let mut world = world_with("topic = 's/{device}'");
    let sink = add_sink(world.hub.store(), "url = 'http://127.0.0.1:1/write'\nformat = 'influx'");
    let mut lines = Vec::new();
    for value in 0..3 {
        world.publish(&[reading(0, START, value, ""), reading(0, world.now + SECOND, 9, "")]);
        world.settle();
        lines.push(text(&send(&world, &sink)[0]).to_owned());
    }
    assert_eq!(lines, [0, 1, 2].map(|value| format!("s,device=d0,gateway=g v={value} {}", START + value)));
}

#[test]
fn readings_that_are_known_only_by_totals_are_marked_and_counted_as_coarse() {
    let passed_on = |settings: &str| {
        let mut world = world_with("topic = 's/{device}'\ndetail = 'totals'\ntolerance.v = 3");
        let sink = add_sink(world.hub.store(), settings);
        world.publish(&[
            reading(0, START, 0, r#","calm":5"#),
            reading(0, START + SECOND, 100, r#","calm":5"#),
        ]);
        world.settle();
        (send(&world, &sink), status(world.hub.store(), world.now))
    };
    let (sent, status) = passed_on("topic = '{measure}'");
    let objects = |topic| Vec::from_iter(sent.iter().filter(|message| message.topic == topic).map(json));
    let times = [START, START + SECOND].map(rfc3339);
    assert_eq!(
        objects("v"),
        times.each_ref().map(|time| json!({"time": time, "device": "d0", "v": 50, "weir_coarse": true}))
    );
    assert_eq!(
        objects("calm"),
        times.each_ref().map(|time| json!({"time": time, "device": "d0", "calm": 5}))
    );
    assert_eq!((status.sent_readings, status.coarse_readings), (4, 2));

    let (sent, status) = passed_on("send = 'latest'\nformat = 'influx'");
    assert_eq!(text(&sent[0]), format!("s,device=d0,gateway=g calm=5,v=50,weir_coarse=1 {}", START + SECOND));
    assert_eq!(status.coarse_readings, 1);
}

#[test]
fn what_retention_or_a_deletion_takes_first_is_counted() {
    let mut world = World::started(1);
    let sink = add_sink(world.hub.store(), "");
    read_for(&mut world, 30, &mut Truth::new());
    world.settle();
    age_into_days(world.hub.store(), world.now);

    world.advance(5 * DAY);
    let from = world.now - MINUTE;
    read_for(&mut world, 20, &mut Truth::new());
    world.settle();
    let request = DeletionRequest {
        stream: Some("s".into()),
        from: Some(rfc3339(from)),
        confirm: true,
        ..Default::default()
    };
    let mut deletion = Deletion::new(world.hub.store(), &request).unwrap();
    while !deletion.is_finished() {
        deletion.step(world.hub.store(), world.now).unwrap();
    }

    let mut kept = Truth::new();
    read_for(&mut world, 10, &mut kept);
    world.settle();
    assert_each_once_in_order(&send(&world, &sink), &kept, "after the deletion");
    let status = status(world.hub.store(), world.now);
    assert_eq!((status.expired_messages, status.deleted_messages, status.sent_readings), (60, 40, 20));
}

//! Continuous queries: when a window is answered, and when its answer is revised.

use serde_json::{Value, json};
use weir_cdm::time::{SECOND, Time};
use weir_central::features::continuous;
use weir_central::features::queries::Snapshot;
use weir_gateway::stream::PolicyText;
use weir_mqtt::Publication;
use weir_world::{START, World, reading};

use crate::mishaps::run_for;

use std::collections::BTreeMap;

/// Each new result as the seconds of its end, its revision, whether it is complete, and its first cell.
fn results(world: &World) -> Vec<(i64, u64, bool, i64)> {
    let gist = |(end, result): (Time, Value)| {
        let (revision, first) =
            (result["revision"].as_u64().unwrap(), result["rows"][0][0]["low"].as_i64().unwrap());
        ((end - START) / SECOND, revision, result["complete"] == true, first)
    };
    world.answer_due().into_iter().map(gist).collect()
}

fn results_over(world: &mut World, seconds: usize) -> Vec<(i64, u64, bool, i64)> {
    (0..seconds)
        .flat_map(|_| {
            run_for(world, 1);
            results(world)
        })
        .collect()
}

#[test]
fn sliding_windows_wait_to_be_complete_and_are_revised_by_late_data_and_after_outages() {
    let mut world = World::started(1);
    run_for(&mut world, 15);
    world.register(json!({"sql": "SELECT count(v) FROM s", "window": "20s", "slide": "10s", "delay": "5s"}));
    assert_eq!(results_over(&mut world, 20), [(20, 0, true, 20), (30, 0, true, 20)]);

    world.publish(&[reading(0, START + 15 * SECOND, 1, "")]);
    assert_eq!(results_over(&mut world, 10), [(20, 1, true, 21), (30, 1, false, 21), (40, 0, false, 20)]);
    results_over(&mut world, 100);

    world.restart_central(world.hub.store().copy().unwrap());
    world.set_link(false);
    assert_eq!(results_over(&mut world, 20), [(150, 0, false, 10), (160, 0, false, 0)]);
    world.set_link(true);
    let mut latest = std::collections::BTreeMap::new();
    latest.extend(
        results_over(&mut world, 10)
            .into_iter()
            .map(|(end, revision, complete, count)| (end, (revision > 0, complete, count))),
    );
    assert_eq!(
        latest.into_iter().collect::<Vec<_>>(),
        [(150, (true, true, 20)), (160, (true, true, 20)), (170, (false, true, 20))]
    );
}

#[test]
fn a_change_that_comes_while_a_window_is_being_answered_revises_it() {
    let mut world = World::started(1);
    run_for(&mut world, 5);
    world.register(json!({"sql": "SELECT count(v) FROM s", "window": "10s"}));
    world.settle();
    world.advance(10 * SECOND);
    let job = world.hub.store().write(|tx| continuous::plan(tx, world.now)).unwrap().remove(0);
    let options =
        weir_query::Options { window: Some(job.window.clone()), ..weir_query::Options::new(world.now) };
    let stale =
        Snapshot::open(world.hub.store(), world.now).unwrap().answer(&job.query.definition.sql, &options);

    world.publish(&[reading(0, START + SECOND, 1, "")]);
    world.settle();
    let (store, busy) = (world.hub.store(), ["q".to_owned()].into());
    assert!(store.write(|tx| continuous::plan_except(tx, &busy, world.now)).unwrap().is_empty());
    store.write(|tx| continuous::conclude(tx, &job, Ok(stale.unwrap()), world.now)).unwrap();
    assert_eq!(results(&world)[0], (10, 1, true, 6));
}

#[test]
fn a_query_goes_on_when_centrals_clock_comes_back_from_the_far_future() {
    let mut world = World::started(1);
    run_for(&mut world, 15);
    let now = std::mem::replace(&mut world.now, Time::MAX / 2);
    world.register(json!({"sql": "SELECT count(v) FROM s", "window": "10s"}));
    world.now = now;
    assert_eq!(results_over(&mut world, 10), [(20, 0, true, 10)]);
}

#[test]
fn a_continuous_join_counts_each_pair_in_one_window_and_revises_for_either_side() {
    let mut world = World::new(1);
    let policies = ["name = 's'\ntopic = 's/{device}'", "name = 't'\ntopic = 't/{device}'"];
    world.settings.streams = policies
        .map(|policy| PolicyText::parse(&format!("{policy}\nperiod = '10s'\ndetail = 'raw'"), 0).unwrap())
        .into();
    world.restart();
    let at = |stream: &str, second: i64| Publication {
        topic: format!("{stream}/d0"),
        ..reading(0, START + second * SECOND, 1, "")
    };
    world.publish(&[at("s", -100), at("t", -200)]);
    world.settle();
    let origin = (world.now - START) / SECOND / 10 * 10 + 10;
    world.register(json!({"sql": "SELECT count(*) FROM s JOIN t ON s.device = t.device AND t.time BETWEEN s.time AND s.time + INTERVAL '15 seconds'", "window": "10s"}),
    );
    let mut pairs = std::collections::BTreeMap::new();
    for batch in [
        vec![at("s", origin + 1), at("t", origin + 5), at("t", origin + 12), at("t", origin + 22)],
        vec![at("s", origin + 9)],
    ] {
        world.advance(40 * SECOND);
        world.publish(&batch);
        world.settle();
        pairs.extend(results(&world).into_iter().map(|(end, _, _, count)| (end - origin, count)));
    }
    pairs.retain(|_, count| *count > 0);
    assert_eq!(pairs.into_iter().collect::<Vec<_>>(), [(10, 1), (20, 2), (30, 1)]);
}

#[test]
fn a_reading_revises_the_continuous_windows_beside_its_own() {
    let mut world = World::new(1);
    let policy = "name = 's'\ntopic = 's/{device}'\nperiod = '10s'\ncounters.v = {}";
    world.settings.streams = vec![PolicyText::parse(policy, 0).unwrap()];
    world.restart();
    world.settle();
    world.register(json!({"sql": "SELECT increase(v) FROM s", "window": "10s"}));
    let mut latest = BTreeMap::new();
    // Publishes readings at these seconds, and returns a window's last answer after some time.
    let mut publish_and_ask = |readings: &[(i64, i64)], seconds: i64, window_end: i64| {
        for &(second, value) in readings {
            world.publish(&[reading(0, START + second * SECOND, value, "")]);
        }
        for _ in 0..seconds {
            world.advance(SECOND);
            world.settle();
            latest.extend(world.answer_due());
        }
        let cell = &latest[&(START + window_end * SECOND)]["rows"][0][0];
        ["low", "high"].map(|end| cell[end].as_i64().unwrap())
    };
    assert_eq!(publish_and_ask(&[(1, 100), (5, 110), (15, 120), (18, 3)], 24, 20), [10, 13]);
    assert_eq!(publish_and_ask(&[(23, 121)], 20, 20), [10, 10]);
    assert_eq!(publish_and_ask(&[(8, 115)], 20, 20), [5, 5]);
}

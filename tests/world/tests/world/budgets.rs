//! A gateway and its budget, in virtual time.

use serde_json::json;
use weir_cdm::time::{self, DAY, HOUR, MINUTE, Time, rfc3339};
use weir_central::repository;
use weir_gateway::Settings;
use weir_testkit::totals_of;
use weir_world::{START, World, reading};

const POLICY: &str = "name = 's'\ntopic = 's/{device}'\nperiod = '10m'\ntolerance.v = 3\n";
const MIDNIGHT: Time = START - START % DAY + DAY;

fn world(budget: Option<&str>) -> World {
    let mut world = World::steered(
        POLICY,
        Settings { budget: budget.map(|text| text.parse().unwrap()), ..Settings::default() },
    );
    pass(&mut world, MINUTE);
    world.advance(MIDNIGHT - world.now);
    world.billed = 0;
    world.restart();
    world
}

/// Ends in small steps, so that answers come before anyone asks again.
fn pass(world: &mut World, length: i64) {
    world.advance(length - 4 * time::SECOND);
    (0..4).for_each(|_| world.advance(time::SECOND));
}

/// 30 noisy readings a minute, which take some 120 kB a day.
fn run(world: &mut World, length: i64, readings: &mut Vec<(Time, i64)>) {
    for _ in 0..length / (5 * MINUTE) {
        let batch: Vec<_> = (0..150)
            .map(|index| (world.now + index * 1_800 * time::MILLISECOND, world.random.i64(-500..500)))
            .collect();
        pass(world, 5 * MINUTE - 20 * time::SECOND);
        assert!(
            world
                .publish(&batch.iter().map(|&(time, value)| reading(0, time, value, "")).collect::<Vec<_>>())
        );
        pass(world, 20 * time::SECOND);
        readings.extend(batch);
    }
}

#[track_caller]
fn assert_true(world: &mut World, readings: &[(Time, i64)]) {
    world.restart();
    world.settle();
    assert_eq!(world.totals(""), totals_of(readings.iter().map(|reading| reading.1)));
    for &(time, value) in readings.iter().step_by(997) {
        let cell =
            &world.query(&format!("SELECT avg(v) FROM s WHERE time = '{}'", rfc3339(time)))["rows"][0][0];
        assert!(
            (cell["low"].as_f64().unwrap()..=cell["high"].as_f64().unwrap()).contains(&(value as f64)),
            "{cell} {value}"
        );
    }
}

#[test]
fn a_gateway_keeps_its_own_budget_through_outages_and_crashes() {
    let (mut world, mut readings) = (world(Some("70kB/day")), Vec::new());
    world.next_round = None;
    for hour in 0..24 {
        match hour {
            3 | 9 | 15 => world.restart(),
            5 => world.set_link(false),
            _ => {}
        }
        run(&mut world, HOUR, &mut readings);
    }
    assert!((52_000..=70_000).contains(&world.billed), "{}", world.billed);
    assert_true(&mut world, &readings);
}

#[test]
fn a_budget_from_central_is_kept_and_explained_and_can_be_taken_away() {
    let (mut world, mut readings) = (world(None), Vec::new());
    assert!(world.set_budget(Some("h"), "1MB/day".parse().ok()).is_err());
    assert!(world.set_budget(Some("g"), "1kB/day".parse().ok()).is_err());
    world.set_budget(Some("g"), "40kB/day".parse().ok()).unwrap();
    run(&mut world, DAY - 5 * MINUTE, &mut readings);
    assert!((32_000..=40_000).contains(&world.billed), "{}", world.billed);
    let decisions = repository::controller::decisions(world.hub.store(), Some("g")).unwrap();
    let longer = decisions.iter().find(|decision| decision.change.starts_with("period")).unwrap();
    assert!(longer.reason.contains("its budget of 40"), "{decisions:?}");
    assert!(decisions.len() <= 6, "{decisions:#?}");

    world.set_budget(Some("g"), None).unwrap();
    run(&mut world, HOUR, &mut readings);
    assert_eq!(world.status().steering, None);
    assert_true(&mut world, &readings);
}

#[test]
fn a_query_that_the_budget_cannot_pay_for_is_named_with_what_would_fit() {
    let (mut world, mut readings) = (world(None), Vec::new());
    run(&mut world, HOUR, &mut readings);
    let register = |world: &World, name: &str, delay: &str| {
        let query = json!({"sql": "SELECT avg(v) FROM s", "window": "1m", "delay": delay});
        world.register_as(name, query).unwrap()
    };
    register(&world, "patient", "2h");
    register(&world, "eager", "1m");
    world.set_budget(None, "100kB/day".parse().ok()).unwrap();
    run(&mut world, HOUR, &mut readings);
    let conflicts = repository::controller::conflicts(world.hub.store()).unwrap();
    let [conflict] = &conflicts[..] else { panic!("{conflicts:?}") };
    assert_eq!([&conflict.queries[..], &conflict.gateways[..]], [["eager"], ["g"]]);
    let between = |from: &str, to: &str| {
        conflict.remedy.split_once(from).unwrap().1.split_once(to).unwrap().0.to_owned()
    };
    let (budget, delay) = (between("a budget of ", " would"), between("a delay of ", " for"));

    register(&world, "eager", &delay);
    run(&mut world, HOUR, &mut readings);
    assert_eq!(repository::controller::conflicts(world.hub.store()).unwrap(), [], "{conflict:?}");
    register(&world, "eager", "1m");
    run(&mut world, HOUR, &mut readings);
    assert_eq!(repository::controller::conflicts(world.hub.store()).unwrap().len(), 1);
    world.set_budget(None, Some(budget.parse().unwrap())).unwrap();
    run(&mut world, 5 * MINUTE, &mut readings);
    assert_eq!(repository::controller::conflicts(world.hub.store()).unwrap(), [], "{conflict:?}");
    assert_eq!(world.status().steering.unwrap().period.unwrap().to_string(), "1m");
    assert_true(&mut world, &readings);
}

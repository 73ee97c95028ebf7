//! The controller changes the period and the tolerances of a gateway to suit continuous queries.

use serde_json::{Value, json};
use weir_cdm::control::Spending;
use weir_cdm::time::SECOND;
use weir_central::features::controller;
use weir_central::repository;
use weir_gateway::Settings;
use weir_world::{Faults, Storage, World};

use crate::mishaps::run_for;

const POLICY: &str = "name = 's'\ntopic = 's/{device}'\nperiod = '1m'\ntolerance.v = 2000\n";

fn world(more: &str) -> World {
    let mut world = World::steered(&format!("{POLICY}{more}"), Settings::default());
    run_for(&mut world, 80);
    world
}

/// The period and the tolerance that the gateway runs.
fn running(world: &World) -> String {
    let policy = world.gateway().stream("s").unwrap().policy().policy.clone();
    format!("{} {}", policy.period, policy.tolerance_in_force("v"))
}

fn results(world: &mut World, seconds: usize) -> Vec<(i64, Value)> {
    let second = |_| {
        run_for(world, 1);
        world
            .answer_due()
            .into_iter()
            .map(|(end, result)| ((world.now - end) / SECOND, result))
            .collect::<Vec<_>>()
    };
    (0..seconds).flat_map(second).collect()
}

fn conflict(world: &World) -> String {
    let conflicts = repository::controller::conflicts(world.hub.store()).unwrap();
    conflicts.iter().map(|conflict| format!("{}: {}", conflict.cause, conflict.remedy)).collect()
}

#[test]
fn a_query_gets_its_delay_and_precision_and_a_pin_outranks_it() {
    let mut world = world("");
    world.register(
        json!({"sql": "SELECT median(v) FROM s", "window": "20s", "delay": "15s", "precision": 100}),
    );
    results(&mut world, 45);
    assert_eq!(running(&world), "10s 50");
    let answered = results(&mut world, 100);
    assert_eq!(answered.len(), 5);
    for (late, result) in answered {
        assert!(late <= 15 && result["complete"] == true && result["precise"] == true, "{late} {result}");
    }
    let decisions = repository::controller::decisions(world.hub.store(), None).unwrap();
    let reasons: Vec<_> = decisions.iter().map(|decision| decision.reason.as_str()).collect();
    assert_eq!(reasons, ["q wants a precision of 100", "q wants answers within 15s"]);

    world.set_pinned("g", "s", true).unwrap();
    run_for(&mut world, 5);
    assert_eq!(running(&world), "1m 2000");
    assert!(conflict(&world).contains("is pinned"), "{}", conflict(&world));
    world.set_pinned("g", "s", false).unwrap();
    run_for(&mut world, 5);
    assert_eq!((running(&world), conflict(&world)), ("10s 50".into(), String::new()));
}

#[test]
fn totals_answer_what_they_can_and_floors_hold() {
    let mut world = world("tolerance_floor.v = 200");
    world.register(json!({"sql": "SELECT avg(v) FROM s", "window": "45s", "precision": 0}));
    run_for(&mut world, 5);
    assert_eq!((running(&world), conflict(&world)), ("45s 2000".into(), String::new()));
    world.register(json!({"sql": "SELECT median(v) FROM s", "precision": 1}));
    run_for(&mut world, 5);
    assert_eq!(running(&world), "1m 200");
    assert!(conflict(&world).ends_with("a precision of 400 would fit"), "{}", conflict(&world));
    world.register(json!({"sql": "SELECT median(v) FROM s WHERE gateway = 'other'", "precision": 1}));
    run_for(&mut world, 5);
    assert_eq!((running(&world), conflict(&world)), ("1m 2000".into(), String::new()));
}

#[test]
fn results_that_miss_their_precision_sharpen_the_tolerance() {
    let mut world = world("");
    world.register(json!({"sql": "SELECT sum(abs(v)) FROM s", "window": "20s", "precision": 800}));
    let precise: Vec<_> =
        results(&mut world, 200).iter().map(|(_, result)| result["precise"] == true).collect();
    assert!(precise.contains(&false) && precise.ends_with(&[true; 4]), "{precise:?}");
}

#[test]
fn orders_outlast_a_bad_link_a_new_disk_and_a_restored_central() {
    let mut world = world("");
    let backup = world.hub.store().copy().unwrap();
    world.faults = Faults { loss: 0.5, duplication: 0.2, delay: 3 * SECOND, ..Faults::default() };
    world.register(json!({"sql": "SELECT median(v) FROM s", "precision": 100}));
    run_for(&mut world, 30);
    world.settle();
    run_for(&mut world, 100);
    assert_eq!(running(&world), "1m 50");
    world.storage = Storage::blank();
    world.restart();
    run_for(&mut world, 30);
    assert_eq!(running(&world), "1m 50");
    world.restart_central(backup);
    run_for(&mut world, 60);
    assert_eq!(running(&world), "1m 2000");
}

#[test]
fn no_number_in_a_query_or_a_report_stops_the_controller() {
    let mut world = world("");
    world.set_budget(None, "50kB/day".parse().ok()).unwrap();
    for (precision, delay) in [("1e-400", "1ns"), ("1e300", "36500d"), ("0", "0s")] {
        let query = json!({"sql": "SELECT median(v) FROM s", "precision": precision, "delay": delay});
        world.register_as(&format!("q{delay}"), query).unwrap();
        (0..5).for_each(|_| world.advance(SECOND));
    }
    assert!(world.register_as("q", json!({"sql": "SELECT v FROM s", "precision": "9e399"})).is_err());
    let mut report = repository::gateways::require(world.hub.store(), "g").unwrap().report.unwrap();
    let window = report.granted.unwrap().window;
    (report.granted, report.upkeep) = (Some(Spending { window, limit: u64::MAX, spent: u64::MAX }), u64::MAX);
    world.hub.store().write(|tx| repository::gateways::set_report(tx, "g", &report)).unwrap();
    (0..2).for_each(|_| world.steer());
    assert!(controller::status(world.hub.store(), world.now).unwrap().pool.unwrap().spent <= 50_000);
    assert!(!conflict(&world).is_empty() && world.status().active);
}

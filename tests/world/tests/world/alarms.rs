//! Alarms from the gateway to `results/`, over a faulty link and as their rules change.

use serde_json::json;
use weir_cdm::time::SECOND;
use weir_central::repository;
use weir_gateway::Settings;
use weir_world::{Faults, World, reading};

const POLICY: &str = "name = 's'\ntopic = 's/{device}'\nperiod = '15m'\ntolerance.v = 3\n";
const RULE: &str = "[[alarm]]\nname = 'high'\nmeasure = 'v'\nabove = 100\nhold = '1s'";

fn send(world: &mut World, device: usize, value: i64) {
    assert!(world.publish(&[reading(device, world.now, value, "")]));
    (0..3).for_each(|_| world.advance(SECOND));
}

fn told(world: &World) -> Vec<i64> {
    world
        .alarms
        .iter()
        .map(|alarm| alarm["value"].as_i64().unwrap() * if alarm["raised"] == true { 1 } else { -1 })
        .collect()
}

#[test]
fn each_alarm_is_published_once_and_in_order_whatever_the_link_does() {
    for seed in 0..20 {
        let mut world = World::steered(&format!("{POLICY}{RULE}"), Settings::default());
        (world.random, world.faults) = (
            fastrand::Rng::with_seed(seed),
            Faults { loss: 0.4, duplication: 0.3, delay: 8 * SECOND, ..Faults::default() },
        );
        let values: Vec<i64> = (1..=11).map(|turn| if turn % 2 == 1 { 100 + turn } else { -turn }).collect();
        for value in &values {
            send(&mut world, 0, value.abs());
            match world.random.u8(..6) {
                0 => world.restart(),
                1 => world.set_link(false),
                _ => {}
            }
        }
        world.settle();
        assert_eq!(told(&world), values, "seed {seed}");
        assert_eq!(repository::alarms::raised(world.hub.store()).unwrap().len(), 1);
    }
}

#[test]
fn a_query_is_pushed_down_as_an_alarm_and_retired_with_it() {
    let mut world = World::steered(POLICY, Settings::default());
    send(&mut world, 0, 1);
    send(&mut world, 0, 1);
    let refusal =
        world.register_as("q", json!({"sql": "SELECT avg(v) FROM s HAVING avg(v) > 9", "alarm": true}));
    assert!(refusal.unwrap_err().to_string().contains("reading by reading"));
    world.register(json!({"sql": "SELECT * FROM s WHERE v >= 50 AND device = 'd1'", "alarm": true}));
    for (device, value) in [(1, 49), (0, 70), (1, 50)] {
        send(&mut world, device, value);
    }
    assert_eq!(told(&world), [50]);
    assert_eq!(
        (&world.alarms[0]["dimensions"], &world.alarms[0]["limit"]),
        (&json!({"device": "d1"}), &json!(">= 50"))
    );
    assert_eq!(repository::results::after(world.hub.store(), "q", 0, 9).unwrap().len(), 1);
    world.hub.store().write(|tx| repository::continuous::remove(tx, "q")).unwrap();
    send(&mut world, 0, 1);
    assert!(repository::alarms::raised(world.hub.store()).unwrap().is_empty());
}

#[test]
fn central_and_the_gateway_agree_on_what_is_raised_when_rules_come_and_go() {
    let mut world = World::steered(POLICY, Settings::default());
    let watch = |world: &mut World, devices: &str| {
        world.register(
            json!({"sql": format!("SELECT * FROM s WHERE v > 50 AND device IN ({devices})"), "alarm": true}),
        );
        (0..3).for_each(|_| send(world, 9, 1));
    };
    let raised = |world: &World| repository::alarms::raised(world.hub.store()).unwrap().len();
    (0..2).for_each(|_| send(&mut world, 9, 1));
    watch(&mut world, "'d0', 'd1'");
    send(&mut world, 0, 60);
    world.set_link(false);
    world.hub.store().write(|tx| repository::continuous::remove(tx, "q")).unwrap();
    send(&mut world, 0, 61);
    watch(&mut world, "'d0', 'd1'");
    world.settle();
    assert_eq!(raised(&world), 1);
    watch(&mut world, "'d1'");
    assert_eq!(raised(&world), 0);
    watch(&mut world, "'d0', 'd1'");
    send(&mut world, 0, 62);
    assert_eq!((raised(&world), told(&world)), (1, vec![60, 62]));
}

#[test]
fn a_device_that_reports_only_changes_raises_and_clears_its_alarm_on_time() {
    let rule = "[[alarm]]\nname = 'high'\nwhen = 'v > 100'\nfor = '30s'\nhold = '2m'";
    let mut world = World::steered(&format!("{POLICY}{rule}"), Settings::default());
    for (value, seconds, expected) in [
        (110, 10, &[][..]),
        (1, 60, &[]),
        (120, 40, &[120]),
        (2, 10, &[120]),
        (130, 10, &[120]),
        (3, 120, &[120, -3]),
        (4, 10, &[120, -3]),
        (140, 40, &[120, -3, 140]),
    ] {
        send(&mut world, 0, value);
        world.wait(seconds * SECOND);
        assert_eq!(told(&world), expected, "after {value}");
    }
}

//! Central's alarms on gateways and devices that have gone silent.

use std::time::Duration;

use serde_json::json;
use weir_cdm::time::{HOUR, MINUTE, SECOND};
use weir_central::features::alarms::{self, monitor::Review};
use weir_gateway::Settings;
use weir_world::{POLICY, START, World, reading};

/// Lets time pass, with a reading from each of these devices and a review every half minute.
fn run(world: &mut World, length: i64, devices: &[usize]) {
    for _ in 0..length / (30 * SECOND) {
        for &device in devices {
            assert!(world.publish(&[reading(device, world.now, 1, "")]));
        }
        (0..6).for_each(|_| world.advance(5 * SECOND));
        let review = Review::read(world.hub.store(), START, world.now).unwrap();
        world.hub.store().write(|tx| review.store(tx)).unwrap();
    }
}

fn told(world: &World) -> Vec<(&str, bool)> {
    world.alarms.iter().map(|alarm| (alarm["alarm"].as_str().unwrap(), alarm["raised"] == true)).collect()
}

#[test]
fn a_gateway_that_is_cut_off_raises_one_alarm_and_clears_it_once() {
    let mut world = World::steered(POLICY, Settings::default());
    run(&mut world, 5 * MINUTE, &[0]);
    world.set_link(false);
    run(&mut world, HOUR, &[0]);
    assert_eq!(told(&world), [("gateway-silent", true)]);
    world.set_link(true);
    run(&mut world, HOUR, &[0]);
    assert_eq!(told(&world), [("gateway-silent", true), ("gateway-silent", false)]);
}

#[test]
fn a_gateway_that_is_quiet_by_design_raises_no_alarm() {
    let holding_back = Settings { send_every: Some(Duration::from_secs(3_600)), ..Settings::default() };
    for (settings, devices) in [(Settings::default(), &[][..]), (holding_back, &[0])] {
        let mut world = World::steered(POLICY, settings);
        run(&mut world, 3 * HOUR, devices);
        assert_eq!(told(&world), []);
    }
}

#[test]
fn a_silent_device_raises_an_alarm_of_its_own() {
    let mut world = World::steered(POLICY, Settings::default());
    let rule = serde_json::from_value(json!({ "stream": "s", "silent": "10m" })).unwrap();
    world.hub.change_fleet(START, |tx| alarms::add_rule(tx, "quiet", rule)).unwrap();
    run(&mut world, 5 * MINUTE, &[0, 1]);
    run(&mut world, 30 * MINUTE, &[0]);
    run(&mut world, 30 * MINUTE, &[0, 1]);
    assert_eq!(told(&world), [("quiet", true), ("quiet", false)]);
    assert_eq!(world.alarms[0]["dimensions"], json!({ "device": "d1" }));
}

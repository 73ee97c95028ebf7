//! Keeping the catalogue over restarts, with restored disks and with modules that cannot inherit.

use weir_cdm::control::{self, Control};
use weir_cdm::time::SECOND;
use weir_testkit::totals_of;
use weir_world::{World, built_in, compile, reading};

use crate::modules::component;

/// Has each device send one reading, and waits until central has them. Returns the values.
fn round(world: &mut World, devices: std::ops::Range<usize>) -> Vec<i64> {
    let values = Vec::from_iter(devices.clone().map(|device| device as i64 * 100));
    let messages = devices.zip(&values).map(|(device, &value)| reading(device, world.now, value, ""));
    assert!(world.publish(&Vec::from_iter(messages)));
    world.wait(20 * SECOND);
    world.settle();
    values
}

#[test]
fn central_is_not_sent_the_catalogue_again() {
    let mut world = World::started(1);
    let mut values = round(&mut world, 0..300);
    values.extend(round(&mut world, 0..300));
    world.restart();
    world.sent.clear();
    values.extend(round(&mut world, 0..1));
    let frames = world.sent.iter().filter(|message| message.topic.starts_with("cdm/"));
    let bytes: usize = frames.map(|message| message.payload.len()).sum();
    assert!(bytes < 100, "{bytes}");
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn the_newest_generation_inherits_although_frames_of_an_earlier_one_wait() {
    let mut world = World::started(1);
    let mut values = round(&mut world, 0..300);
    values.extend(round(&mut world, 0..300));
    world.restart();
    world.set_link(false);
    assert!(world.publish(&[reading(0, world.now, 0, "")]));
    values.push(0);
    world.wait(20 * SECOND);
    world.restart();
    assert_eq!(world.storage.spool.inheritances().unwrap().len(), 2);
    world.received.clear();
    values.extend(round(&mut world, 0..1));
    let asks_for_all =
        |message: &Vec<u8>| matches!(control::decode(message), Ok(Control::Catalogue(_, _, 0)));
    assert!(!world.received.iter().any(asks_for_all));
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn a_restored_gateway_gives_its_new_series_to_the_right_devices() {
    let mut world = World::started(1);
    round(&mut world, 0..2);
    let backup = world.storage.backup();
    world.restart();
    round(&mut world, 2..4);
    world.node = None;
    world.storage = backup;
    world.restart();
    round(&mut world, 4..6);
    for device in 0..6 {
        assert_eq!(world.totals(&format!(" WHERE device = 'd{device}'")), totals_of(vec![device * 100]));
    }
}

#[test]
fn modules_with_and_without_the_optional_exports_take_turns() {
    // This module implements only the first release's interface.
    let without = compile(&component("faulty_module"));
    let mut world = World::started(1);
    let mut values = round(&mut world, 0..3);
    for (turn, can_inherit) in [false, true, true, false, true].into_iter().enumerate() {
        world.compiler = if can_inherit { built_in() } else { without.clone() };
        world.restart();
        assert_eq!(world.storage.spool.inheritances().unwrap().len(), usize::from(can_inherit));
        values.extend(round(&mut world, 0..4 + turn));
    }
    assert_eq!(world.totals(""), totals_of(values));
}

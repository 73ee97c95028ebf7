//! What `complete` and `missing` say of a gateway that is silent or was not listening.

use weir_cdm::time::{HOUR, MINUTE, SECOND, Time, rfc3339};
use weir_gateway::{ConfiguredTimers, Settings};
use weir_query::source::{MissingKind, MissingState};
use weir_world::{Storage, World, reading};

use crate::mishaps::run_for;

fn is_complete(world: &World) -> bool {
    world.query("SELECT count(v) FROM s")["complete"] == true
}

/// The two ends of each time in which the gateway was not listening.
fn unobserved(world: &World) -> Vec<(Option<String>, Option<String>)> {
    let times = world.status().missing.into_iter().filter(|missing| missing.kind == MissingKind::Unobserved);
    times
        .inspect(|missing| assert_eq!(missing.state, MissingState::Lost))
        .map(|missing| (missing.from, missing.to))
        .collect()
}

/// Whole seconds sort as their texts do.
fn at(time: Time) -> Option<String> {
    Some(rfc3339(time))
}

#[test]
fn silence_counts_as_nothing_to_send_only_for_as_long_as_the_config_file_says() {
    for (keep_alive, budget, allowed) in [
        (20 * SECOND, None, 30 * SECOND),
        (20 * SECOND, Some("1MB/month"), 30 * SECOND),
        (HOUR, None, 3 * MINUTE),
    ] {
        let mut world = World::new(1);
        world.settings = Settings {
            link_timers: ConfiguredTimers {
                keep_alive: Some(weir_cdm::time::from_nanos(keep_alive)),
                ..ConfiguredTimers::default()
            },
            budget: budget.map(|text| text.parse().unwrap()),
            ..world.settings
        };
        world.restart();
        run_for(&mut world, 5);
        world.restart();
        world.settle();
        world.kill_link_silently();
        assert!(world.publish(&[reading(0, world.now, 1, "")]));
        world.wait(allowed + SECOND);
        assert!(!is_complete(&world), "{keep_alive} {budget:?}");
    }
}

#[test]
fn an_idle_gateway_that_pings_stays_complete() {
    let mut world = World::started(1);
    run_for(&mut world, 5);
    world.settle();
    world.advance(100 * HOUR);
    assert!(is_complete(&world));
}

#[test]
fn the_time_between_a_crash_and_the_next_start_is_named() {
    for is_replaced in [false, true] {
        let mut world = World::started(1);
        run_for(&mut world, 25);
        world.wait(15 * SECOND);
        assert_eq!(unobserved(&world), []);
        let crash = world.now;
        world.set_link(false);
        world.node = None;
        world.advance(HOUR);
        if is_replaced {
            world.storage = Storage::blank();
        }
        world.restart();
        let start = world.now;
        world.settle();
        let [(from, to)] = &unobserved(&world)[..] else { panic!("{:?}", unobserved(&world)) };
        assert!((at(crash - 15 * SECOND)..=at(crash)).contains(from) && *to == at(start), "{from:?} {to:?}");
        let later = format!("SELECT count(v) FROM s WHERE time > '{}'", rfc3339(start + SECOND));
        let answer = world.query(&later);
        assert!(answer["complete"] == true && answer["missing"].is_null(), "{answer}");
    }
}

#[test]
fn time_without_a_subscription_is_named_while_it_lasts_and_to_a_restored_central() {
    let mut world = World::started(1);
    run_for(&mut world, 25);
    let (backup, from) = (world.hub.store().copy().unwrap(), world.now);
    world.gateway().handle_not_listening(from);
    world.wait(MINUTE);
    assert_eq!(
        (unobserved(&world), world.conditions()),
        (vec![(at(from), None)], vec!["not_listening".into()])
    );
    let expected = [(at(from), at(world.now))];
    world.gateway().handle_listening(world.now);
    world.settle();
    assert_eq!((unobserved(&world), world.conditions()), (expected.to_vec(), vec![]));
    world.restart_central(backup);
    world.settle();
    assert_eq!(unobserved(&world), expected);
}

#[test]
fn a_local_broker_that_comes_and_goes_costs_few_reports() {
    let mut world = World::started(1);
    run_for(&mut world, 25);
    world.settle();
    world.sent.clear();
    let mut absences = Vec::new();
    for _ in 0..500 {
        absences.push(world.now + SECOND);
        world.gateway().handle_not_listening(world.now);
        world.wait(3 * SECOND);
        world.gateway().handle_listening(world.now);
        world.wait(3 * SECOND);
    }
    (0..120).for_each(|_| world.advance(MINUTE));
    assert!(world.sent.len() < 20, "{}", world.sent.len());
    let named = unobserved(&world);
    assert!(absences.iter().all(|&time| named.iter().any(|(from, to)| *from <= at(time) && *to >= at(time))));
}

#[test]
fn a_clock_that_starts_in_the_past_marks_no_later_time_as_unobserved() {
    let mut world = World::started(1);
    run_for(&mut world, 25);
    world.skew = -100 * HOUR;
    world.restart();
    world.settle();
    let named = unobserved(&world);
    world.advance(HOUR);
    world.restart_central(world.hub.store().copy().unwrap());
    world.settle();
    assert_eq!((named.len(), unobserved(&world)), (1, named));
}

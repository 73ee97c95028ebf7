//! What an idle gateway costs, how it finds its keep-alive, and what answers say of it meanwhile.

use std::time::Duration;

use weir_cdm::billing::Transport;
use weir_cdm::time::{DAY, HOUR, MINUTE, SECOND, rfc3339};
use weir_testkit::totals_of;
use weir_world::{World, reading};

use crate::lazy_acks::{pass_second, reset_counts, world_over};
use crate::mishaps::run_for;
use crate::uplink::HANDSHAKE;

const NAT_TIMEOUT: Option<Duration> = Some(Duration::from_secs(300));

fn idle_world(transport: Transport, nat_timeout: Option<Duration>) -> World {
    let mut world = world_over(transport);
    world.limits.handshake = HANDSHAKE;
    world.limits.nat_timeout = nat_timeout;
    world.restart();
    run_for(&mut world, 5);
    world.settle();
    reset_counts(&mut world);
    world
}

/// Each step is followed by short ones, in which a new connection's report is answered.
fn pass(world: &mut World, length: i64, step: i64) {
    for _ in 0..length / step {
        world.advance(step - 2 * SECOND);
        world.advance(SECOND);
        pass_second(world);
    }
}

fn seconds(world: &World) -> u64 {
    world.keep_alive().unwrap().as_secs()
}

#[test]
fn an_idle_month_costs_a_megabyte_over_mqtt_and_a_tenth_over_datagrams() {
    for (transport, nat_timeout, most) in [
        (Transport::Mqtt, None, 1_000_000),
        (Transport::Udp, None, 100_000),
        (Transport::Udp, NAT_TIMEOUT, 100_000),
    ] {
        let mut world = idle_world(transport, nat_timeout);
        (0..30).for_each(|_| world.advance(DAY));
        println!("{transport}: {} bytes in an idle month", world.billed);
        assert!((most / 4..=most).contains(&world.billed), "{transport}: {}", world.billed);
        assert_eq!((world.connections, world.sent.len(), world.transport()), (0, 0, Some(transport)));
    }
}

#[test]
fn an_idle_gateway_vouches_only_for_the_time_up_to_its_last_certain_ping() {
    for transport in Transport::ALL {
        let mut world = idle_world(transport, None);
        let timeout = seconds(&world) as i64 * SECOND * 3 / 2;
        world.advance(5 * HOUR);
        let before = |world: &World, end| {
            world.query(&format!("SELECT count(v) FROM s WHERE time < '{}'", rfc3339(end)))
        };
        assert_eq!(world.query("SELECT count(v) FROM s")["complete"], false);
        assert_eq!(before(&world, world.now - timeout - MINUTE)["complete"], true);

        world.kill_link_silently();
        assert!(world.publish(&[reading(0, world.now, 1, "")]));
        let end = world.now + 10 * SECOND;
        for _ in 0..120 {
            world.advance(MINUTE);
            assert_eq!(before(&world, end)["complete"], false);
        }
    }
}

#[test]
fn a_router_that_forgets_idle_connections_shortens_the_keep_alive_until_it_is_gone() {
    let mut world = idle_world(Transport::Mqtt, NAT_TIMEOUT);
    assert_eq!(seconds(&world), 900);
    pass(&mut world, 2 * HOUR, MINUTE);
    assert_eq!((seconds(&world), world.connections, world.conditions()), (230, 4, vec![]));

    world.restart();
    assert_eq!(seconds(&world), 230);

    // A longer keep-alive is tried after a day, and then once a week.
    reset_counts(&mut world);
    pass(&mut world, 10 * DAY, 30 * MINUTE);
    assert_eq!((seconds(&world), world.connections), (230, 6));

    world.limits.nat_timeout = None;
    pass(&mut world, 9 * DAY, HOUR);
    assert_eq!(seconds(&world), 900);
}

#[test]
fn frames_that_find_their_connection_forgotten_arrive_and_shorten_the_keep_alive() {
    let mut world = idle_world(Transport::Mqtt, NAT_TIMEOUT);
    for value in 0..12 {
        assert!(world.publish(&[reading(1, world.now, value, "")]));
        pass(&mut world, 7 * MINUTE, 30 * SECOND);
    }
    assert_eq!((seconds(&world), world.connections), (230, 2));
    assert_eq!(world.totals(" WHERE device = 'd1'"), totals_of(0..12));
}

#[test]
fn a_keep_alive_that_is_set_is_not_shortened() {
    let mut world = idle_world(Transport::Mqtt, NAT_TIMEOUT);
    world.settings.link_timers.keep_alive = Some(Duration::from_secs(600));
    world.restart();
    pass(&mut world, 2 * HOUR, MINUTE);
    assert!(seconds(&world) == 600 && world.connections > 8, "{}", world.connections);
}

#[test]
fn a_broker_that_refuses_the_default_is_offered_two_minutes() {
    let mut world = world_over(Transport::Mqtt);
    world.limits.max_keep_alive = Some(Duration::from_secs(300));
    world.restart();
    let values = run_for(&mut world, 30);
    world.settle();
    assert_eq!((seconds(&world), world.connections, world.totals("")), (120, 3, totals_of(values)));
}

//! A gateway that is set to use datagrams, on networks that carry them well, badly or not at all.

use weir_cdm::billing::Transport;
use weir_cdm::time::{DAY, MINUTE, SECOND};
use weir_central::repository;
use weir_gateway::stream::PolicyText;
use weir_testkit::totals_of;
use weir_world::{Faults, KEEP_ALIVE, Limits, POLICY, World, reading};

use crate::lazy_acks::{frames, reset_counts, world_over};
use crate::mishaps::run_for;
use crate::uplink::HANDSHAKE;

fn world(limits: Limits) -> World {
    let mut world = world_over(Transport::Udp);
    world.settings.link_timers.keep_alive = Some(KEEP_ALIVE);
    world.limits = Limits { handshake: HANDSHAKE, ..limits };
    world.restart();
    world
}

#[test]
fn a_lossy_network_and_changing_addresses_cost_no_session_and_few_frames() {
    let mut world = world(Limits::default());
    world.faults = Faults { loss: 0.2, duplication: 0.05, delay: 500_000_000, address_change: 0.1 };
    let values = run_for(&mut world, 1_800);
    world.settle();
    assert_eq!((world.totals(""), world.connections), (totals_of(values), 1));
    assert_eq!(frames(&world.sent).len() as u64, world.status().frames);
}

#[test]
fn where_datagrams_do_not_get_through_the_gateway_uses_mqtt_says_so_and_comes_back() {
    let mut world = world(Limits { blocks_udp: true, ..Limits::default() });
    let mut values = run_for(&mut world, 300);
    world.settle();
    assert_eq!((world.transport(), world.conditions()), (Some(Transport::Mqtt), vec!["udp_blocked".into()]));
    assert_eq!(world.totals(""), totals_of(values.iter().copied()));

    // Datagrams are tried after 10 minutes, and then ever less often.
    reset_counts(&mut world);
    (0..2 * DAY / MINUTE).for_each(|_| world.advance(MINUTE));
    assert!((14..=16).contains(&world.connections), "{}", world.connections);

    world.limits.blocks_udp = false;
    (0..DAY / MINUTE).for_each(|_| world.advance(MINUTE));
    values.extend(run_for(&mut world, 30));
    world.settle();
    assert_eq!((world.transport(), world.conditions()), (Some(Transport::Udp), vec![]));
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn an_alarm_does_not_wait_while_datagrams_are_tried_again() {
    let mut world = world(Limits { blocks_udp: true, ..Limits::default() });
    let policy = format!("{POLICY}[[alarm]]\nname = 'high'\nmeasure = 'v'\nabove = 100");
    world.settings.streams = vec![PolicyText::parse(&policy, 0).unwrap()];
    world.restart();
    for transport in [Transport::Mqtt, Transport::Udp] {
        let deadline = world.now + 20 * MINUTE;
        while world.transport() != Some(transport) {
            assert!(world.now < deadline, "{transport} is never tried");
            world.advance(SECOND);
        }
    }
    assert!(world.publish(&[reading(0, world.now, 101, "")]));
    (0..10).for_each(|_| world.advance(SECOND / 10));
    assert_eq!(repository::alarms::raised(world.hub.store()).unwrap().len(), 1);
}

#[test]
fn an_outage_on_a_network_without_mqtt_ends_on_datagrams() {
    let mut world = world(Limits { blocks_udp: true, blocks_mqtt: true, ..Limits::default() });
    let values = run_for(&mut world, 900);
    assert!(world.gateway().conditions().iter().all(|condition| condition.kind != "udp_blocked"));
    world.limits.blocks_udp = false;
    world.wait(200 * SECOND);
    assert_eq!((world.transport(), world.totals("")), (Some(Transport::Udp), totals_of(values)));
}

#[test]
fn the_status_bills_by_the_gateways_transport() {
    for transport in Transport::ALL {
        let mut world = world_over(transport);
        world.restart();
        run_for(&mut world, 35);
        let before = world.status().billed_bytes;
        reset_counts(&mut world);
        run_for(&mut world, 1_280);
        let shown = world.status().billed_bytes - before;
        assert!(
            shown.abs_diff(world.billed) * 20 <= world.billed,
            "{transport}: {shown} for {}",
            world.billed
        );
    }
}

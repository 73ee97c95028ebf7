//! Hot swaps in virtual time, with modules that go wrong in every way.

use std::time::Duration;

use ring::signature::{Ed25519KeyPair, KeyPair};
use weir_cdm::control::{self, Status, signed_text};
use weir_cdm::time::SECOND;
use weir_central::features::fleet;
use weir_gateway::host::{Limits, digest};
use weir_gateway::stream::PolicyText;
use weir_testkit::module;
use weir_testkit::totals_of;
use weir_world::{Faults, World, compile, reading};

use crate::mishaps::run_for;

pub fn component(name: &str) -> Vec<u8> {
    let core = std::fs::read(module(name)).unwrap();
    wit_component::ComponentEncoder::default().module(&core).unwrap().encode().unwrap()
}

fn key(seed: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
}

pub fn trusting() -> World {
    let mut world = World::new(1);
    world.settings.trusted_keys = vec![hex::encode(key(1).public_key()).try_into().unwrap()];
    world.settings.module_limits = Limits { memory: 64 << 20, time: Duration::from_secs(2) };
    world.restart();
    world
}

fn order(world: &mut World, bytes: &[u8], signer: u8) {
    order_as(world, None, bytes, signer);
}

/// Deploys a module as the decoder of this name, or with `None` as the relay.
pub fn order_as(world: &mut World, decoder: Option<&str>, bytes: &[u8], signer: u8) {
    world.hub.write(|tx| fleet::add_module(tx, &fleet::PreparedModule::new(bytes)?)).unwrap();
    let signature = key(signer).sign(&signed_text(&digest(bytes))).as_ref().to_vec();
    world.hub.order("g", world.now, |tx| fleet::deploy(tx, "g", decoder, digest(bytes), signature)).unwrap();
}

fn module_error(world: &World) -> String {
    fleet::status(world.hub.store(), world.now).unwrap().gateways.remove(0).module_error.unwrap_or_default()
}

fn cue(world: &mut World, fault: &str) -> i64 {
    assert!(world.publish(&[reading(0, world.now, 77, &format!(r#","note":"fault:{fault}""#))]));
    77
}

#[test]
fn a_module_that_fails_in_service_is_replaced_by_the_last_good_one() {
    let (good, faulty) = (component("custom_relay"), component("faulty_module"));
    let mut world = trusting();
    let mut values = run_for(&mut world, 15);
    order(&mut world, &good, 1);
    world.settle();
    for (fault, cause) in [
        ("trap", "trapped"),
        ("loop", "time limit"),
        ("memory", "memory limit"),
        ("frame", "does not decode"),
    ] {
        values.extend(run_for(&mut world, 25));
        order(&mut world, &faulty, 1);
        world.settle();
        assert_eq!(world.status().module, Some(hex::encode(digest(&faulty).as_slice())));
        values.extend(run_for(&mut world, 15));
        // The first two are quarantined, and the third shows that the module is at fault.
        values.extend((0..3).map(|_| cue(&mut world, fault)).collect::<Vec<_>>());
        world.settle();
        assert!(module_error(&world).contains(cause), "{}", module_error(&world));
        world.restart();
        world.settle();
        assert_eq!(world.status().module, Some(hex::encode(digest(&good).as_slice())));
        assert_eq!(world.totals(""), totals_of(values.iter().copied()), "{fault}");
    }
}

#[test]
fn one_trapping_payload_is_quarantined_and_a_run_of_them_costs_only_its_own_stream_the_module() {
    let faulty = component("faulty_module");
    let mut world = trusting();
    world.settings.streams.push(PolicyText::parse("name = 'z'\ntopic = 'z'", 0).unwrap());
    world.restart();
    world.settle();
    order(&mut world, &faulty, 1);
    world.settle();
    let running = |world: &World| -> Vec<_> {
        world
            .gateway()
            .streams()
            .iter()
            .map(|stream| stream.status().module == Some(digest(&faulty)))
            .collect()
    };
    let mut values = run_for(&mut world, 5);
    cue(&mut world, "trap");
    values.extend(run_for(&mut world, 20));
    world.settle();
    assert_eq!((world.totals(""), world.status().ledger["quarantined"]), (totals_of(values), 1));
    assert_eq!((running(&world), world.conditions()), (vec![true, true], vec!["module_trapped".into()]));

    for _ in 0..3 {
        cue(&mut world, "trap");
    }
    world.settle();
    assert_eq!(running(&world), [false, true]);
    assert!(module_error(&world).contains("on stream s"), "{}", module_error(&world));
}

#[test]
fn a_state_that_no_module_can_read_is_rebuilt_with_the_readings_that_it_held() {
    let mut world = trusting();
    world.settle();
    order(&mut world, &component("faulty_module"), 1);
    world.settle();
    let mut values = run_for(&mut world, 15);
    values.push(cue(&mut world, "state"));
    values.extend(run_for(&mut world, 12));
    world.restart();
    values.extend(run_for(&mut world, 15));
    world.settle();
    assert_eq!((world.totals(""), world.status().module), (totals_of(values), None));
}

#[test]
fn bad_modules_never_take_over() {
    let faulty = component("faulty_module");
    let mut world = trusting();
    let mut values = run_for(&mut world, 15);
    values.push(cue(&mut world, "loop"));
    world.settle();
    for (bytes, signer, cause) in [
        (&faulty[..], 2, "not signed"),
        (&faulty[..50_000], 1, "not a whole"),
        (&faulty[..], 1, "in its trial"),
    ] {
        world.sent.clear();
        order(&mut world, bytes, signer);
        world.settle();
        assert!(module_error(&world).contains(cause), "{}", module_error(&world));
        assert_eq!(chunks_asked_for(&world).is_empty(), signer == 2);
        assert_eq!((world.totals(""), world.status().module), (totals_of(values.iter().copied()), None));
    }
}

fn chunks_asked_for(world: &World) -> Vec<u64> {
    let statuses = world.sent.iter().filter_map(|message| control::decode(&message.payload).ok());
    statuses
        .filter_map(|status| if let Status::Want { offset, .. } = status { Some(offset) } else { None })
        .collect()
}

#[test]
fn a_transfer_resumes_over_losses_and_restarts_and_a_rollback_needs_none() {
    let (first, second) = (component("custom_relay"), component("faulty_module"));
    let mut world = trusting();
    world.settle();
    order(&mut world, &first, 1);
    world.faults = Faults { loss: 0.2, duplication: 0.2, delay: SECOND, ..Faults::default() };
    while chunks_asked_for(&world).last() < Some(&150_000) {
        world.advance(5 * SECOND);
    }
    world.restart();
    world.settle();
    assert!(chunks_asked_for(&world).is_sorted());
    order(&mut world, &second, 1);
    world.settle();
    world.sent.clear();
    for expected in [Some(hex::encode(digest(&first).as_slice())), None] {
        world.hub.order("g", world.now, |tx| fleet::roll_back(tx, "g", None)).unwrap();
        world.settle();
        assert_eq!(world.status().module, expected);
    }
    assert_eq!(chunks_asked_for(&world), [0_u64; 0]);
}

#[test]
fn a_message_that_traps_the_built_in_module_is_quarantined_alone() {
    let mut world = World::new(1);
    world.compiler = compile(&component("faulty_module"));
    world.restart();
    let mut values = Vec::new();
    for fault in ["trap", "frame", "trap"] {
        values.extend(run_for(&mut world, 4));
        cue(&mut world, fault);
    }
    values.extend(run_for(&mut world, 20));
    world.settle();
    assert_eq!((world.totals(""), world.status().ledger["quarantined"]), (totals_of(values), 3));
}

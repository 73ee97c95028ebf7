//! Commands to devices, over a faulty link and through restarts and steps of the gateway's clock.

use serde_json::json;
use weir_cdm::time::{HOUR, SECOND, Time};
use weir_central::api::{CommandRequest, RequestState};
use weir_central::features::sites;
use weir_world::{Faults, World};

/// Sends a command whose payload is `serial`, and returns its number at central.
fn send(world: &mut World, topic: &str, serial: usize, seconds: i64) -> i64 {
    let command: CommandRequest = serde_json::from_value(
        json!({ "to": ["g"], "topic": topic, "payload": serial.to_string(), "expires": format!("{seconds}s") }),
    )
    .unwrap();
    let now = world.now;
    world.hub.order_each(now, |tx| sites::send_command(tx, &command, now)).unwrap()[0].number
}

fn state(world: &World, number: i64) -> RequestState {
    sites::find_request(world.hub.store(), number, world.now).unwrap().unwrap().state
}

/// Returns the serial and the time of each command that the devices have been sent.
fn published(world: &World) -> Vec<(usize, Time)> {
    let serial = |payload: &[u8]| str::from_utf8(payload).unwrap().parse().unwrap();
    world.commands.iter().map(|(time, message)| (serial(&message.payload), *time)).collect()
}

fn world_with_commands(seed: u64) -> World {
    let mut world = World::new(seed);
    world.settings.remote.commands = vec!["cmd/#".into()];
    world.restart();
    world.wait(10 * SECOND);
    world
}

#[test]
fn no_command_is_published_twice_or_after_its_expiry_whatever_happens() {
    let mut states = Vec::new();
    for seed in 0..40 {
        let mut world = world_with_commands(seed);
        world.faults = Faults { loss: 0.2, duplication: 0.3, delay: 4 * SECOND, ..Faults::default() };
        let mut sent = Vec::new();
        for serial in 0..20 {
            let seconds = world.random.i64(1..90);
            sent.push((send(&mut world, "cmd/valve", serial, seconds), world.now + seconds * SECOND));
            for _ in 0..world.random.u8(..60) {
                world.advance(SECOND);
                match world.random.u8(..100) {
                    0 | 1 => world.restart(),
                    2 => world.set_link(false),
                    3..20 => world.set_link(true),
                    20 => world.skew = world.random.i64(-HOUR..HOUR),
                    _ => {}
                }
            }
        }
        world.heal();
        world.wait(600 * SECOND);
        let published = published(&world);
        assert!(published.is_sorted_by(|earlier, later| earlier.0 < later.0), "seed {seed}: {published:?}");
        for (serial, (number, expiry)) in sent.into_iter().enumerate() {
            let time = published.iter().find(|(other, _)| *other == serial).map(|(_, time)| *time);
            assert!(time.is_none_or(|time| time <= expiry), "seed {seed}: command {serial} is late");
            let state = state(&world, number);
            match state {
                RequestState::Published => assert!(time.is_some(), "seed {seed}, command {serial}"),
                RequestState::NotDelivered => assert!(time.is_none(), "seed {seed}, command {serial}"),
                other => assert_eq!(other, RequestState::Unknown),
            }
            states.push(state);
        }
    }
    assert!(states.contains(&RequestState::Published) && states.contains(&RequestState::NotDelivered));
}

#[test]
fn on_a_sound_link_each_allowed_command_is_published_in_order() {
    let mut world = world_with_commands(1);
    let topics = ["cmd/valve", "other/valve", "cmd/pump"];
    let numbers = [0, 1, 2].map(|serial| send(&mut world, topics[serial], serial, 60));
    world.wait(40 * SECOND);
    assert_eq!(published(&world).iter().map(|(serial, _)| *serial).collect::<Vec<_>>(), [0, 2]);
    assert_eq!(
        numbers.map(|number| state(&world, number)),
        [RequestState::Published, RequestState::NotDelivered, RequestState::Published]
    );
}

//! What sinks send and in which order. The target is a list, and takes every message.

mod delivery;
mod messages;
mod stored_frames;

use std::path::Path;

use serde_json::Value;
use weir_cdm::time::Time;
use weir_central::api::SinkStatus;
use weir_central::config::{Config, Sink};
use weir_central::database::Store;
use weir_central::features::fleet;
use weir_central::features::sinks::{self, Message, Step};
use weir_gateway::stream::PolicyText;
use weir_world::World;

/// Parses a config whose one sink has these settings beside its name.
fn parse(settings: &str) -> anyhow::Result<Sink> {
    let text =
        format!("data_dir = 'data'\nbroker.listen = '127.0.0.1:1884'\n[[sink]]\nname = 'out'\n{settings}");
    Ok(Config::parse(&text, Path::new(""))?.sinks.remove(0))
}

/// Adds a sink for the stream `s`.
fn add_sink(store: &Store, settings: &str) -> Sink {
    let sink = parse(&format!("streams = ['s']\n{settings}")).unwrap();
    store.write(|tx| sinks::adopt(tx, std::slice::from_ref(&sink))).unwrap();
    sink
}

/// Sends all that a sink has to send now, and returns the messages of each batch.
fn send_batches(store: &Store, sink: &Sink, now: Time) -> Vec<Vec<Message>> {
    let mut batches = Vec::new();
    for source in sinks::sources_behind(store, sink).unwrap() {
        while let Step::Send(batch) = sinks::next_batch(store, sink, source, now).unwrap() {
            store.write(|tx| sinks::record_delivery(tx, &sink.name, &batch, &[], now)).unwrap();
            batches.push(batch.messages);
            assert!(batches.len() < 1_000, "the cursor does not move");
        }
    }
    batches
}

fn send(world: &World, sink: &Sink) -> Vec<Message> {
    send_batches(world.hub.store(), sink, world.now).concat()
}

fn json(message: &Message) -> Value {
    serde_json::from_slice(&message.payload).unwrap()
}

fn text(message: &Message) -> &str {
    str::from_utf8(&message.payload).unwrap()
}

fn status(store: &Store, now: Time) -> SinkStatus {
    fleet::status(store, now).unwrap().sinks.remove(0)
}

/// Returns a started world whose stream `s` has these further keys.
fn world_with(policy: &str) -> World {
    let mut world = World::new(1);
    let policy = format!("name = 's'\nperiod = '10s'\ngrace = '2s'\n{policy}");
    world.settings.streams = vec![PolicyText::parse(&policy, 0).unwrap()];
    world.restart();
    world
}

//! Weir with programs that we did not write: Mosquitto, NATS, PostgreSQL, and Python's cbor2, paho-mqtt
//! and pysparkplug. A test fails if its program is missing.

mod bridges;
mod centrals;
mod certificates;
mod clients;
mod databases;
mod datagrams;
mod failover;
mod limits;
mod manual;
mod mosquitto;
mod partitions;
mod replicas;
mod stores;
#[path = "../support/mod.rs"]
mod support;

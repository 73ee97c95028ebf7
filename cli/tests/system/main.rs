//! Weir with programs that we did not write: Mosquitto and Python's cbor2, paho-mqtt and pysparkplug.
//! A test fails if its program is missing.

mod clients;
mod mosquitto;
#[path = "../support/mod.rs"]
mod support;

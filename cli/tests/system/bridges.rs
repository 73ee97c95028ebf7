//! A Mosquitto bridge into the embedded broker.

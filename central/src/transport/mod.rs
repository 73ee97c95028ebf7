//! Central's interfaces to the network: MQTT and datagrams for gateways, and HTTP and PostgreSQL's protocol for
//! people and programs.
//!
//! A transport turns sockets into calls on the runtime's queues and pools. It holds no logic of the features.

pub mod credential_cache;
pub mod datagram;
pub mod http;
pub mod mqtt;
pub mod postgres;
pub mod sinks;
mod tokens;

//! Central's two interfaces to the network: MQTT for gateways, and HTTP for people and programs.
//!
//! A transport turns sockets into calls on the runtime's queues and pools. It holds no logic of the features.

pub mod http;
pub mod mqtt;

//! MQTT for Weir: an embedded [`broker`] and a client [`link`].
//!
//! rumqttd and rumqttc supply the packet codecs. The sockets and the routing are ours, because
//! both crates' own loops acknowledge too early or lose messages on reconnecting. Here the program that uses
//! this crate decides when an incoming message is acknowledged, so it can store the message first. The broker
//! waits until [`broker::Host::deliver`] has accepted it, and a link until its owner says to acknowledge it.

mod alias;
pub mod broker;
mod endpoint;
pub mod link;
mod meter;
mod secret;
mod sink_mark;
mod tcp;
pub mod tls;
mod wire;

use bytes::Bytes;

pub use endpoint::{BrokerUrl, BrokerUrls};
pub use meter::Meter;
pub use secret::{Secret, SecretSource};

/// A message from a client or a broker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Publication {
    pub topic: String,
    pub payload: Bytes,
    /// Asks the broker to keep the message for later subscribers.
    pub retain: bool,
    /// A broker sent the message from its retained messages, so it may have been delivered before.
    pub replay: bool,
    /// The packet's size in bytes if it was over the limit, in which case the payload is empty.
    pub oversize: Option<usize>,
    /// One of central's sinks has published the message, and not a device. Only MQTT 5 carries this.
    pub is_from_sink: bool,
}

impl Publication {
    pub fn new(topic: impl Into<String>, payload: impl Into<Bytes>) -> Self {
        Self { topic: topic.into(), payload: payload.into(), ..Self::default() }
    }
}

/// An error in the settings. Its message says what to change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

/// Binds a TCP listener. `key` names the setting that holds the address, for the error's message.
pub async fn bind(address: std::net::SocketAddr, key: &str) -> Result<tokio::net::TcpListener, SetupError> {
    tokio::net::TcpListener::bind(address).await.map_err(|error| {
        SetupError(match error.kind() {
            std::io::ErrorKind::AddrInUse => format!(
                "cannot listen on {address}: the address is already in use; stop the program that has it, or give {key} another port"
            ),
            _ => format!("cannot listen on {address}: {error}; check {key}"),
        })
    })
}

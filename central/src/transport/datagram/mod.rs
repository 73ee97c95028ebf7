//! The datagram transport, a proxy between gateways' sessions over UDP and the broker.
//!
//! One task, the [`dispatcher`], owns the [`socket`] and central's end of every session. It never waits for the
//! store or the broker. Each session has a task of its own, the [`proxy`], which holds an MQTT connection as that
//! gateway. So the rest of central sees the same messages on the same topics, whichever link they came by.
//! What waits between the two tasks is bounded by [`quota`].

mod connector;
mod dispatcher;
mod proxy;
mod quota;
mod sessions;
mod socket;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::JoinSet;
use weir_datagram::{Server, ServerConfig};
use weir_mqtt::broker::Broker;

pub use dispatcher::Counts;

use super::credential_cache::CredentialCache;
use crate::config::Config;
use crate::features::credentials::Authority;
use crate::runtime::health::Health;
use crate::runtime::run_blocking;
use connector::Connector;
use dispatcher::Dispatcher;
use socket::Socket;

/// A datagram transport that has its port, but does not serve yet.
pub struct Listener(Socket);

impl Listener {
    /// Opens the port that `datagram.listen` names. Returns `None` if that is not set.
    pub async fn bind(config: &Config) -> Result<Option<Self>> {
        match &config.datagram {
            Some(settings) => Ok(Some(Self(Socket::bind(settings.listen).await?))),
            None => Ok(None),
        }
    }

    /// Spawns the task that serves gateways, and returns where it publishes its counts. `broker` is the
    /// embedded broker, or `None` if central uses an existing one.
    pub async fn start(
        self,
        config: &Config,
        broker: Option<Arc<Broker>>,
        credentials: &Arc<CredentialCache>,
        health: Health,
        tasks: &mut JoinSet<()>,
    ) -> Result<watch::Receiver<Counts>> {
        let config = config.clone();
        let read_files = run_blocking(move || {
            let authority = Authority::open(&config.data_dir())?;
            let mut settings = ServerConfig::new(authority.datagram_key());
            settings.max_sessions = config.broker.max_connections;
            Ok((settings, Connector::new(&config, broker, authority, health)?))
        });
        let (settings, connector) = read_files.await?;
        tracing::info!("gateways can send datagrams to {}", self.0.address()?);
        let dispatcher = Dispatcher::new(self.0, Server::new(settings), connector, credentials.clone());
        let counts = dispatcher.subscribe_to_counts();
        tasks.spawn(dispatcher.run());
        Ok(counts)
    }
}

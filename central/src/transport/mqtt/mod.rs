//! The MQTT transport, which carries gateways' messages into the inbox and the outbox's messages to them.
//!
//! Central either runs a broker of its own ([`embedded`]) or is the client of an existing one
//! ([`broker_client`]). If that has several nodes, [`probes`] checks that they still reach each other.

mod broker_client;
mod embedded;
mod packet_limit;
mod probes;
mod reconnect;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use weir_cdm::frame::MAX_FRAME_BYTES;
use weir_mqtt::Secret;
use weir_mqtt::broker::{self, Broker};
use weir_mqtt::link::Dialer;
use weir_mqtt::tls::TlsFiles;

use super::credential_cache::CredentialCache;
use crate::config::{COMMANDS_TOPIC, Config};
use crate::features::credentials::{Authority, CENTRAL_NAME};
use crate::runtime::run_blocking;
use crate::runtime::writer::{Channels, EVENTS_TOPIC, Writer};
use broker_client::BrokerClient;
use embedded::BrokerHooks;
use probes::Probes;

/// Room for the largest frame with its topic and header.
const MAX_PACKET_BYTES: usize = MAX_FRAME_BYTES + 1_024;
/// Short, because a dead central's share of the frames goes nowhere until the broker misses that central.
const CLUSTER_KEEP_ALIVE: Duration = Duration::from_secs(10);
const FRAME_TOPICS: &str = "cdm/+/+";
const STATUS_TOPICS: &str = "status/+";

/// What the MQTT transport uses of the runtime.
pub struct Handles {
    /// The random number that tells this process from other centrals.
    pub central_name: u32,
    /// Whether other centrals may be using the same store and broker.
    pub is_clustered: bool,
    pub writer: Writer,
    pub channels: Channels,
    pub credentials: Arc<CredentialCache>,
}

/// Starts the embedded broker on `listener`, and returns it. Without a listener, starts the
/// client of the existing broker and returns `None`.
pub async fn start(
    config: &Config,
    listener: Option<TcpListener>,
    handles: Handles,
    tasks: &mut JoinSet<()>,
) -> Result<Option<Arc<Broker>>> {
    match listener {
        Some(listener) => start_embedded(config, listener, handles, tasks).await.map(Some),
        None => start_client(config, handles, tasks).await.map(|()| None),
    }
}

async fn start_embedded(
    config: &Config,
    listener: TcpListener,
    handles: Handles,
    tasks: &mut JoinSet<()>,
) -> Result<Arc<Broker>> {
    let own_config = config.clone();
    let read_files = run_blocking(move || {
        let authority = open_authority(&own_config)?;
        let own_certificate = authority.as_ref().map(Authority::central_fingerprint).transpose()?;
        let files = tls_files(&own_config, authority.as_ref());
        Ok((own_certificate, files.map(|files| files.server(&own_config.folder)).transpose()?))
    });
    let (own_certificate, tls) = read_files.await?;

    let Channels { inbox, outbox, .. } = handles.channels;
    let revocations = handles.credentials.subscribe_to_revocations();
    let hooks = BrokerHooks {
        inbox,
        credentials: handles.credentials,
        runtime: Handle::current(),
        own_certificate,
        takes_commands: config.broker.commands,
    };
    let settings = broker::Settings {
        tls,
        max_connections: config.broker.max_connections,
        max_packet: MAX_PACKET_BYTES,
    };
    let broker = Arc::new(Broker::start(listener, settings, Arc::new(hooks))?);
    tracing::info!("gateways can connect to {}", broker.address());
    tasks.spawn(embedded::close_revoked_clients(broker.clone(), revocations));
    tasks.spawn(embedded::publish_outbox(broker.clone(), outbox));
    Ok(broker)
}

async fn start_client(config: &Config, handles: Handles, tasks: &mut JoinSet<()>) -> Result<()> {
    let Handles { central_name, is_clustered, writer, channels, .. } = handles;
    let default_id =
        if is_clustered { format!("{CENTRAL_NAME}-{central_name:x}") } else { CENTRAL_NAME.into() };
    let own_config = config.clone();
    let mut dialer = run_blocking(move || new_dialer(&own_config, default_id)).await?;
    if config.broker.url.as_ref().is_some_and(|urls| urls.iter().count() > 1) {
        start_probes(&dialer, central_name, &writer, tasks);
    }
    dialer.filters = vec![FRAME_TOPICS.into(), STATUS_TOPICS.into()];
    dialer.filters.extend(config.broker.commands.then(|| COMMANDS_TOPIC.into()));
    dialer.max_packet = MAX_PACKET_BYTES;
    if is_clustered {
        dialer.filters.push(EVENTS_TOPIC.into());
        dialer.keep_alive = CLUSTER_KEEP_ALIVE;
        dialer.share = config.broker.shared_subscription.then(|| (CENTRAL_NAME.into(), FRAME_TOPICS.into()));
    }
    channels.health.set_broker_trouble(Some(format!("not yet connected to {}", dialer.url)));
    tasks.spawn(BrokerClient::new(writer, channels, is_clustered, &config.broker).run(dialer));
    Ok(())
}

/// Starts a link of its own to each of the broker's nodes.
fn start_probes(dialer: &Dialer, central_name: u32, writer: &Writer, tasks: &mut JoinSet<()>) {
    let topic = format!("centrals/{central_name:x}/probe");
    let probes = Arc::new(Probes::new(writer.clone(), topic.clone()));
    for (mut dialer, node) in dialer.for_each_broker().zip(0..=u8::MAX) {
        dialer.client_id += &format!("-{node}");
        dialer.filters = vec![topic.clone()];
        dialer.keep_alive = CLUSTER_KEEP_ALIVE;
        tasks.spawn(probes.clone().watch_node(node, dialer));
    }
}

/// Returns a dialer for the existing broker, with its certificates and password read from their files.
pub(super) fn new_dialer(config: &Config, default_client_id: String) -> Result<Dialer> {
    let settings = &config.broker;
    let tls = tls_files(config, open_authority(config)?.as_ref());
    let urls = settings.url.as_ref().context("[broker] needs listen or url")?;
    let client_id = settings.client_id.clone().unwrap_or(default_client_id);
    let mut dialer = Dialer::to_any(urls, client_id, tls.as_ref(), &config.folder)?;
    let password = settings.password.as_ref().map(|source| source.read(&config.folder)).transpose()?;
    // An empty password is not sent.
    dialer.login = settings.username.clone().map(|name| (name, password.unwrap_or(Secret::new(""))));
    Ok(dialer)
}

/// Opens central's own certificate authority. Returns `None` unless `broker.certificates` is set.
fn open_authority(config: &Config) -> Result<Option<Authority>> {
    config.broker.certificates.then(|| Authority::open(&config.data_dir())).transpose()
}

fn tls_files(config: &Config, authority: Option<&Authority>) -> Option<TlsFiles> {
    authority.map(Authority::central_files).or(config.broker.tls.clone())
}

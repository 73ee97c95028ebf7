//! The gateways' side: the embedded broker, or a link to an existing one.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use weir_cdm::frame::MAX_FRAME_BYTES;
use weir_mqtt::Secret;
use weir_mqtt::broker::{self, Broker};
use weir_mqtt::link::Dialer;

use super::Central;
use super::admission::Admission;
use super::broker_client::BrokerClient;
use super::cluster::{EVENTS_TOPIC, Probes};
use crate::config::Config;
use crate::credentials::{Authority, CENTRAL_NAME};

const MAX_PACKET: usize = MAX_FRAME_BYTES + 1_024;
/// Until the broker misses a central, its share of the frames goes nowhere.
const SHARED_KEEP_ALIVE: Duration = Duration::from_secs(10);
const FRAMES: &str = "cdm/+/+";

/// Gives the embedded broker's address, if there is one.
pub(super) fn start(
    config: &Config,
    listener: Option<TcpListener>,
    central: &Arc<Central>,
    tasks: &mut JoinSet<()>,
) -> Result<Option<SocketAddr>> {
    let settings = &config.broker;
    let authority = settings.certificates.then(|| Authority::open(&config.data_dir())).transpose()?;
    let tls = authority.as_ref().map(Authority::central_files).or(settings.tls.clone());
    let Some(listener) = listener else {
        let urls = settings.url.as_ref().context("[broker] needs listen or url")?;
        let usual_id = if central.is_one_of_several {
            format!("{CENTRAL_NAME}-{:x}", central.name)
        } else {
            CENTRAL_NAME.into()
        };
        let mut dialer = Dialer::to_any(
            urls,
            settings.client_id.clone().unwrap_or(usual_id),
            tls.as_ref(),
            &config.folder,
        )?;
        let password = settings.password.as_ref().map(|source| source.read(&config.folder)).transpose()?;
        // An empty password is not sent.
        dialer.login = settings.username.clone().map(|name| (name, password.unwrap_or(Secret::new(""))));
        if urls.iter().count() > 1 {
            watch_nodes(&dialer, central, tasks);
        }
        (dialer.filters, dialer.max_packet) = (vec![FRAMES.into(), "status/+".into()], MAX_PACKET);
        if central.is_one_of_several {
            dialer.filters.push(EVENTS_TOPIC.into());
            dialer.keep_alive = SHARED_KEEP_ALIVE;
            dialer.share = settings.shared_subscription.then(|| (CENTRAL_NAME.into(), FRAMES.into()));
        }
        central.health.set_broker_trouble(Some(format!("not yet connected to {}", dialer.url)));
        tasks.spawn(BrokerClient::new(central.clone(), settings).run(dialer));
        return Ok(None);
    };
    let own = authority.as_ref().map(Authority::central_fingerprint).transpose()?;
    let admission = Arc::new(Admission::new(central.clone(), own));
    let tls = tls.map(|files| files.server(&config.folder)).transpose()?;
    let broker = Broker::start(
        listener,
        broker::Settings { tls, max_connections: settings.max_connections, max_packet: MAX_PACKET },
        admission.clone(),
    )?;
    let address = broker.address();
    tracing::info!("gateways can connect to {address}");
    let broker = Arc::new(broker);
    if own.is_some() {
        tasks.spawn(admission.watch_credentials(broker.clone()));
    }
    tasks.spawn(publish_all(broker, central.clone()));
    Ok(Some(address))
}

fn watch_nodes(dialer: &Dialer, central: &Arc<Central>, tasks: &mut JoinSet<()>) {
    let topic = format!("centrals/{:x}/probe", central.name);
    let probes = Arc::new(Probes { central: central.clone(), topic: topic.clone(), heard: Mutex::default() });
    for (mut dialer, node) in dialer.for_each_broker().zip(0..=u8::MAX) {
        dialer.client_id += &format!("-{node}");
        (dialer.filters, dialer.keep_alive) = (vec![topic.clone()], SHARED_KEEP_ALIVE);
        tasks.spawn(probes.clone().watch(node, dialer));
    }
}

async fn publish_all(broker: Arc<Broker>, central: Arc<Central>) {
    loop {
        broker.publish(&central.outbox.take().await);
        // Taking a message that is waiting does not yield.
        tokio::task::coop::consume_budget().await;
    }
}

//! The devices' side of the gateway, which `[local]` in the config file describes: either a broker
//! embedded in the gateway, or a subscription to a broker that already exists.

mod sink;
mod subscriber;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::net::TcpListener;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use weir_cdm::control::site::Outcome;
use weir_mqtt::broker::{self, Broker};
use weir_mqtt::link::{Dialer, disjoint_cover};

use super::{blocking, now};
use crate::config::{self, Config, Durability, LocalConfig};
use crate::gateway::Gateway;
use crate::spool::Spool;
use sink::{JournalSink, SinkSettings};
use subscriber::Subscriber;

const DEFAULT_MAX_CONNECTIONS: usize = 2_000;
/// The room in a packet for the topic and properties, beside the payload.
const PACKET_OVERHEAD_BYTES: usize = 8 << 10;
const MAX_SUBSCRIPTION_WAIT: Duration = Duration::from_secs(2);
/// The key of the spool's setting that holds every filter which an existing broker's session may have.
const FILTERS_KEY: &str = "filters";

/// The devices' side as it is to be started, with its certificates and secrets read and checked.
pub(super) struct LocalPlan {
    config: LocalConfig,
    sink: SinkSettings,
    broker: BrokerChoice,
}

enum BrokerChoice {
    Embedded(SocketAddr, broker::Settings),
    Existing(Box<Dialer>),
}

impl LocalPlan {
    /// Reads the files that the config names, so it blocks.
    pub fn new(whole: &Config) -> Result<Self> {
        let config = whole.local.clone();
        let login = config::read_login(config.username.as_ref(), config.password.as_ref(), &whole.folder)?;
        let max_packet = whole.settings.max_payload + PACKET_OVERHEAD_BYTES;
        let broker = if let Some(address) = config.listen {
            let tls = config.tls.as_ref().map(|tls| tls.server(&whole.folder)).transpose()?;
            let checks_certificates = config.tls.as_ref().is_some_and(|tls| tls.ca.is_some());
            if !address.ip().is_loopback() && login.is_none() && !checks_certificates {
                tracing::warn!(
                    "anyone who can reach {address} may publish readings; set local.username or local.tls.ca"
                );
            }
            let max_connections = config.max_connections.unwrap_or(DEFAULT_MAX_CONNECTIONS);
            BrokerChoice::Embedded(address, broker::Settings { tls, max_connections, max_packet })
        } else {
            let url = config.url.clone().ok_or_else(|| anyhow!("[local] needs listen or url"))?;
            let client_id = config.client_id.clone().unwrap_or_else(|| format!("weir-local-{}", whole.id));
            let mut dialer = Dialer::new(url, client_id, config.tls.as_ref(), &whole.folder)?;
            // With `remote.streams` among them, a stream that central adds needs no new subscription.
            let own_filters = whole.settings.streams.iter().map(|stream| stream.policy.topic.filter());
            dialer.filters = disjoint_cover(own_filters.chain(whole.settings.remote.streams.clone()));
            dialer.durable = true;
            dialer.login = login.clone();
            dialer.max_packet = max_packet;
            BrokerChoice::Existing(Box::new(dialer))
        };
        let sink = SinkSettings { login, sync_always: whole.journal.sync == Durability::Always };
        Ok(Self { config, sink, broker })
    }

    /// Opens the embedded broker's port. Returns `None` for an existing broker.
    pub async fn bind(&self) -> Result<Option<TcpListener>> {
        match &self.broker {
            BrokerChoice::Embedded(address, _) => Ok(Some(weir_mqtt::bind(*address, "local.listen").await?)),
            BrokerChoice::Existing(_) => Ok(None),
        }
    }

    /// Begins to take devices' messages. `listener` is what [`LocalPlan::bind`] returned.
    pub async fn start(self, listener: Option<TcpListener>, gateway: &Arc<Gateway>) -> Result<Local> {
        let sink = Arc::new(JournalSink::new(gateway.clone(), self.sink));
        gateway.set_has_local_queue(matches!(self.broker, BrokerChoice::Existing(_)));
        let (stop, stopped) = oneshot::channel();
        let subscribed = Arc::new(Notify::new());
        let gateway = gateway.clone();
        let mut embedded = None;
        let mut filters = Vec::new();
        let task = match self.broker {
            BrokerChoice::Embedded(address, settings) => {
                let Some(listener) = listener else { bail!("{address} is not bound") };
                let broker = Arc::new(Broker::start(listener, settings, sink.clone())?);
                let since = now();
                blocking(move || gateway.handle_listening(since)).await;
                tracing::info!("devices can publish to {}", broker.address());
                embedded = Some(broker.clone());
                tokio::spawn(run_embedded(broker, sink.clone(), stopped))
            }
            BrokerChoice::Existing(mut dialer) => {
                filters = dialer.filters.clone();
                let wanted = filters.clone();
                dialer.stale_filters = blocking(move || record_filters(&gateway.spool, &wanted)).await?;
                let subscriber = Subscriber { sink: sink.clone(), subscribed: subscribed.clone(), stopped };
                tokio::spawn(subscriber.run(*dialer))
            }
        };
        Ok(Local { config: self.config, filters, sink, embedded, subscribed, running: Some((stop, task)) })
    }
}

/// Adds `wanted` to the filters that the broker's durable session may have. Returns the others, which
/// date from earlier settings and have to be unsubscribed from.
fn record_filters(spool: &Spool, wanted: &[String]) -> Result<Vec<String>> {
    let mut stale: Vec<String> = spool.setting(FILTERS_KEY)?.unwrap_or_default();
    stale.retain(|filter| !wanted.contains(filter));
    spool.set_setting(FILTERS_KEY, &[wanted, &stale].concat())?;
    Ok(stale)
}

/// Publishes what modules and central have for the devices until told to stop, and then stops the broker.
async fn run_embedded(broker: Arc<Broker>, sink: Arc<JournalSink>, mut stopped: oneshot::Receiver<()>) {
    loop {
        tokio::select! {
            messages = sink.next_device_messages() => {
                messages.of_modules.iter().for_each(|message| broker.publish(message));
                for (id, command) in messages.commands {
                    broker.publish_at_most_once(&command);
                    sink.finish_command(id, Outcome::Published).await;
                }
            }
            _ = &mut stopped => return broker.stop().await,
        }
    }
}

/// The devices' side while it runs.
pub(super) struct Local {
    config: LocalConfig,
    /// What is subscribed to at an existing broker.
    filters: Vec<String>,
    sink: Arc<JournalSink>,
    embedded: Option<Arc<Broker>>,
    subscribed: Arc<Notify>,
    /// The way to stop the task, and the task. It is `None` once the task has stopped.
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Local {
    /// Returns where the embedded broker listens, if there is one.
    pub fn address(&self) -> Option<SocketAddr> {
        self.embedded.as_ref().map(|broker| broker.address())
    }

    /// Lets the uplink's first report say that the gateway listens, which spares a second report.
    pub async fn wait_briefly_for_subscription(&self) {
        if self.embedded.is_some() {
            return;
        }
        if tokio::time::timeout(MAX_SUBSCRIPTION_WAIT, self.subscribed.notified()).await.is_err() {
            let gateway = self.sink.gateway.clone();
            blocking(move || gateway.listening.handle_late(now())).await;
        }
    }

    /// Moves to a new plan, and keeps connections open where it can. `listener` is `Some` only if the
    /// embedded broker's address has changed. With `renew_credentials`, a TLS connection to an existing
    /// broker is made anew, as its certificates may have changed.
    pub async fn change(
        &mut self,
        plan: LocalPlan,
        listener: Option<TcpListener>,
        renew_credentials: bool,
    ) -> Result<()> {
        let may_have_new_certificates =
            renew_credentials && plan.config.url.as_ref().is_some_and(|url| url.tls);
        let before = self.sink.replace_settings(plan.sink.clone());
        let has_same_credentials = before.login == plan.sink.login && !may_have_new_certificates;
        match (&plan.broker, &self.embedded) {
            (BrokerChoice::Embedded(_, settings), Some(broker)) if listener.is_none() => {
                broker.reconfigure(settings.clone())
            }
            (BrokerChoice::Existing(dialer), None)
                if has_same_credentials && plan.config == self.config && dialer.filters == self.filters => {}
            _ => {
                let gateway = self.sink.gateway.clone();
                let since = now();
                let record_not_listening = || {
                    let gateway = gateway.clone();
                    blocking(move || gateway.handle_not_listening(since))
                };
                record_not_listening().await;
                self.stop().await;
                // The old subscriber may have recorded that it listens just before it stopped.
                record_not_listening().await;
                *self = plan.start(listener, &gateway).await?;
            }
        }
        Ok(())
    }

    /// Takes no more messages. It returns once the last has been journalled.
    pub async fn stop(&mut self) {
        if let Some((stop, task)) = self.running.take() {
            let _ = stop.send(());
            let _ = task.await;
        }
    }
}

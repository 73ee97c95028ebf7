//! The devices' side: the embedded broker, or a subscription to an existing one.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use weir_cdm::time::Time;
use weir_mqtt::broker::{self, Access, Broker, Peer};
use weir_mqtt::link::disjoint_cover;
use weir_mqtt::link::{Backoff, Dialer, Link, Receipt, Received};
use weir_mqtt::{Publication, Secret};

use super::now;
use crate::config::{self, Config, Durability};
use crate::{Gateway, lock};

const USUAL_CONNECTIONS: usize = 2_000;
/// Room in a packet for the topic and properties, beside the payload.
const PACKET_OVERHEAD: usize = 8 << 10;
const POLL: Duration = Duration::from_millis(200);
/// Messages are journalled in parts of about this size, as a broker's backlog may exceed the journal.
const PART_BYTES: usize = 64 << 10;
/// An existing broker may drop what it cannot deliver for longer than this.
const MAX_HOLD_BACK: Duration = Duration::from_secs(5);
const HOLD_BACK_POLL: Duration = Duration::from_millis(20);
const SUBSCRIPTION_WAIT: Duration = Duration::from_secs(2);
/// The spool's setting that holds every filter which the broker's session may have.
const FILTERS_SETTING: &str = "filters";

/// Settings that have been read and checked, certificates and secrets too.
pub struct Plan {
    config: config::Local,
    rules: Rules,
    kind: Kind,
}

enum Kind {
    Embedded(SocketAddr, broker::Settings),
    Existing(Box<Dialer>),
}

/// What can change without closing a connection.
#[derive(Clone)]
struct Rules {
    login: Option<(String, Secret)>,
    sync_always: bool,
}

impl Plan {
    pub fn new(whole: &Config) -> Result<Self> {
        let config = whole.local.clone();
        let login = config::read_login(config.username.as_ref(), config.password.as_ref(), &whole.folder)?;
        let max_packet = whole.settings.max_payload + PACKET_OVERHEAD;
        let kind = match (config.listen, config.url.clone()) {
            (Some(address), _) => {
                let tls = config.tls.as_ref().map(|tls| tls.server(&whole.folder)).transpose()?;
                if !address.ip().is_loopback()
                    && login.is_none()
                    && config.tls.as_ref().is_none_or(|tls| tls.ca.is_none())
                {
                    tracing::warn!(
                        "anyone who can reach {address} may publish readings; set local.username or local.tls.ca"
                    );
                }
                Kind::Embedded(
                    address,
                    broker::Settings {
                        tls,
                        max_connections: config.max_connections.unwrap_or(USUAL_CONNECTIONS),
                        max_packet,
                    },
                )
            }
            (None, url) => {
                let url = url.ok_or_else(|| anyhow::anyhow!("[local] needs listen or url"))?;
                let client_id =
                    config.client_id.clone().unwrap_or_else(|| format!("weir-local-{}", whole.id));
                let mut dialer = Dialer::new(url, client_id, config.tls.as_ref(), &whole.folder)?;
                dialer.filters =
                    disjoint_cover(whole.settings.streams.iter().map(|stream| stream.policy.topic.filter()));
                (dialer.durable, dialer.login, dialer.max_packet) = (true, login.clone(), max_packet);
                Kind::Existing(Box::new(dialer))
            }
        };
        Ok(Self {
            config,
            rules: Rules { login, sync_always: whole.journal.sync == Durability::Always },
            kind,
        })
    }

    pub async fn bind(&self) -> Result<Option<TcpListener>> {
        match &self.kind {
            Kind::Embedded(address, _) => Ok(Some(weir_mqtt::bind(*address, "local.listen").await?)),
            Kind::Existing(_) => Ok(None),
        }
    }

    pub fn start(self, listener: Option<TcpListener>, gateway: &Arc<Gateway>) -> Result<Local> {
        let inlet = Arc::new(Inlet {
            gateway: gateway.clone(),
            rules: Mutex::new(self.rules),
            complained: Mutex::default(),
            subscribed: Notify::new(),
        });
        gateway.has_local_queue.store(matches!(self.kind, Kind::Existing(_)), Relaxed);
        let (stop, stopped) = oneshot::channel();
        let (mut broker, mut filters) = (None, Vec::new());
        let task = match (self.kind, listener) {
            (Kind::Embedded(_, settings), Some(listener)) => {
                let started = broker.insert(Arc::new(Broker::start(listener, settings, inlet.clone())?));
                gateway.handle_listening(now());
                tracing::info!("devices can publish to {}", started.address());
                tokio::spawn(serve(started.clone(), inlet.clone(), stopped))
            }
            (Kind::Embedded(address, _), None) => anyhow::bail!("{address} is not bound"),
            (Kind::Existing(mut dialer), _) => {
                filters = dialer.filters.clone();
                dialer.stale_filters = gateway.spool.setting(FILTERS_SETTING)?.unwrap_or_default();
                dialer.stale_filters.retain(|filter| !filters.contains(filter));
                gateway
                    .spool
                    .set_setting(FILTERS_SETTING, &[&filters[..], &dialer.stale_filters].concat())?;
                tokio::spawn(subscribe(*dialer, inlet.clone(), stopped))
            }
        };
        Ok(Local { config: self.config, filters, inlet, broker, running: Some((stop, task)) })
    }
}

pub struct Local {
    config: config::Local,
    filters: Vec<String>,
    inlet: Arc<Inlet>,
    broker: Option<Arc<Broker>>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Local {
    pub fn address(&self) -> Option<SocketAddr> {
        self.broker.as_ref().map(|broker| broker.address())
    }

    /// Lets the uplink's first report say that the gateway listens, which spares a second report.
    pub async fn wait_briefly_for_subscription(&self) {
        let subscribed = tokio::time::timeout(SUBSCRIPTION_WAIT, self.inlet.subscribed.notified());
        if self.broker.is_none() && subscribed.await.is_err() {
            self.inlet.gateway.change_listening(|listening| listening.handle_late(now()));
        }
    }

    /// Devices stay connected unless the address changes. `listener` is bound only if it does.
    pub async fn change(
        &mut self,
        plan: Plan,
        listener: Option<TcpListener>,
        credentials: bool,
        gateway: &Arc<Gateway>,
    ) -> Result<()> {
        let may_be_renewed = credentials && plan.config.url.as_ref().is_some_and(|url| url.tls);
        let same_login = lock(&self.inlet.rules).login == plan.rules.login && !may_be_renewed;
        *lock(&self.inlet.rules) = plan.rules.clone();
        match (&plan.kind, &self.broker) {
            (Kind::Embedded(_, settings), Some(broker)) if listener.is_none() => {
                broker.reconfigure(settings.clone())
            }
            (Kind::Existing(dialer), None)
                if same_login && (&plan.config, &dialer.filters) == (&self.config, &self.filters) => {}
            _ => {
                gateway.handle_not_listening(now());
                self.halt().await;
                *self = plan.start(listener, gateway)?;
            }
        }
        Ok(())
    }

    pub async fn stop(mut self) {
        self.halt().await;
    }

    async fn halt(&mut self) {
        if let Some((stop, task)) = self.running.take() {
            let _ = stop.send(());
            let _ = task.await;
        }
    }
}

struct Inlet {
    gateway: Arc<Gateway>,
    rules: Mutex<Rules>,
    complained: Mutex<Option<Instant>>,
    subscribed: Notify,
}

impl Inlet {
    /// Journals messages from the front, and returns how many. Those may be acknowledged.
    fn take(&self, messages: &[Publication]) -> usize {
        let mut taken = 0;
        while taken < messages.len() {
            let part = first_part(&messages[taken..]);
            if let Err(error) = self.gateway.append(part, now()) {
                self.complain(&error);
                break;
            }
            taken += part.len();
        }
        if taken > 0 && lock(&self.rules).sync_always {
            tokio::task::block_in_place(|| self.gateway.sync());
        }
        taken
    }

    fn complain(&self, error: &std::io::Error) {
        let mut complained = lock(&self.complained);
        if complained.is_none_or(|when| when.elapsed() > Duration::from_secs(10)) {
            tracing::error!("devices are being held back: {error}");
            *complained = Some(Instant::now());
        }
    }

    fn for_devices(&self) -> Vec<Publication> {
        self.gateway
            .streams()
            .iter()
            .flat_map(|stream| std::mem::take(&mut stream.state().publications))
            .collect()
    }
}

/// Returns the messages up to the one with which they reach [`PART_BYTES`].
fn first_part(messages: &[Publication]) -> &[Publication] {
    let mut bytes = 0;
    let last = messages.iter().position(|message| {
        bytes += message.topic.len() + message.payload.len();
        bytes >= PART_BYTES
    });
    last.map_or(messages, |last| &messages[..=last])
}

impl broker::Host for Inlet {
    fn admit(&self, peer: &Peer) -> Result<Access, String> {
        match (&lock(&self.rules).login, &peer.login) {
            (None, _) => Ok(Access::Everything),
            (Some((user, password)), Some((given, offered)))
                if user == given && password.matches(offered.expose()) =>
            {
                Ok(Access::Everything)
            }
            _ => Err("wrong user name or password".into()),
        }
    }

    fn deliver(&self, messages: &[Publication]) -> usize {
        self.take(messages)
    }
}

async fn serve(broker: Arc<Broker>, inlet: Arc<Inlet>, mut stopped: oneshot::Receiver<()>) {
    while tokio::time::timeout(POLL, &mut stopped).await.is_err() {
        inlet.for_devices().iter().for_each(|message| broker.publish(message));
    }
    broker.stop().await;
}

async fn subscribe(dialer: Dialer, inlet: Arc<Inlet>, mut stopped: oneshot::Receiver<()>) {
    let mut backoff = Backoff::new(Duration::from_secs(5));
    loop {
        let mut link = tokio::select! {
            link = dialer.reconnect(&mut backoff) => link,
            _ = &mut stopped => return,
        };
        inlet.gateway.handle_listening(now());
        inlet.subscribed.notify_one();
        tracing::info!("subscribed to {} at {}", dialer.filters.join(", "), dialer.url);
        tokio::select! {
            error = follow(&mut link, &inlet, &mut backoff) => tracing::warn!("lost the local broker: {error}"),
            _ = &mut stopped => return link.close().await,
        }
        inlet.gateway.handle_not_listening(last_heard(&link));
    }
}

fn last_heard(link: &Link) -> Time {
    now().saturating_sub(link.silence().as_nanos().try_into().unwrap_or(i64::MAX))
}

/// Cancelling it loses nothing: a message is acknowledged in the same step that journals it.
async fn follow(link: &mut Link, inlet: &Inlet, backoff: &mut Backoff) -> std::io::Error {
    let mut tick = tokio::time::interval(POLL);
    loop {
        let received = tokio::select! {
            received = link.receive() => match received {
                Ok(received) => received,
                Err(error) => return error,
            },
            _ = tick.tick() => {
                inlet.for_devices().iter().for_each(|message| link.publish(message));
                continue;
            }
        };
        backoff.reset();
        let (messages, receipts): (Vec<_>, Vec<_>) =
            received.into_iter().filter_map(Received::into_message).unzip();
        if let Err(error) = journal_all(link, inlet, &messages, &receipts).await {
            return error;
        }
    }
}

/// Waits until the journal has taken all of the messages, and acknowledges each part as it goes in.
async fn journal_all(
    link: &mut Link,
    inlet: &Inlet,
    mut messages: &[Publication],
    mut receipts: &[Receipt],
) -> std::io::Result<()> {
    let mut was_held_back = false;
    loop {
        let taken = inlet.take(messages);
        receipts[..taken].iter().for_each(|&receipt| link.acknowledge(receipt));
        messages = &messages[taken..];
        receipts = &receipts[taken..];
        if messages.is_empty() {
            break;
        }
        if link.silence() > MAX_HOLD_BACK {
            inlet.gateway.handle_not_listening(last_heard(link));
            was_held_back = true;
        }
        link.pause(HOLD_BACK_POLL).await?;
    }
    if was_held_back {
        inlet.gateway.handle_listening(now());
    }
    Ok(())
}

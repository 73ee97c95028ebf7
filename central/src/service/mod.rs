//! Central in real time: MQTT, HTTP and the clock around the [`Hub`].

mod cluster;
mod drill_down;
mod http;
mod mqtt;
mod queries;
mod standing;
mod steering;

use std::fs::File;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{broadcast, mpsc, watch};
use tokio::task::JoinSet;
use weir_cdm::control;
use weir_mqtt::Publication;
use weir_service::{lock, lock_data_dir, now};

use crate::config::{Config, Retention};
use crate::hub::{Event, Hub, Term};
use crate::store::Store;
use mqtt::Inbox;
use queries::Readers;

const TICK: Duration = Duration::from_secs(1);
/// As long as a lease. By then the other centrals have taken over this one's gateways.
const LONGEST_STORE_TROUBLE: Duration = Duration::from_secs(15);
const EVENTS_BUFFERED: usize = 4_096;

/// What the parts of a running central share.
pub(crate) struct Central {
    hub: Mutex<Hub>,
    name: u32,
    /// Other centrals may be using the same store and broker.
    is_one_of_several: bool,
    /// There is one while this central leads.
    term: watch::Sender<Option<Term>>,
    inbox: Arc<Inbox>,
    readers: Readers,
    outgoing: mpsc::UnboundedSender<Publication>,
    events: broadcast::Sender<Event>,
    /// Changes when a continuous query may have a new result.
    results: watch::Sender<()>,
    /// Why frames cannot be received, and why they cannot be stored, if they cannot.
    broker_trouble: Mutex<Option<String>>,
    store_trouble: Mutex<Option<String>>,
    /// It has long been without its store, and should leave its share of the frames to the others.
    stands_aside: watch::Sender<bool>,
}

impl Central {
    /// Runs something on the hub, off the async threads, and sends on what comes of it.
    async fn with_hub<T: Send + 'static>(
        self: &Arc<Self>,
        action: impl FnOnce(&mut Hub) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let central = self.clone();
        tokio::task::spawn_blocking(move || {
            let mut hub = lock(&central.hub);
            let outcome = action(&mut hub);
            if hub.poll_new_round() {
                central.inbox.keep_only_frames();
            }
            hub.poll_outgoing().into_iter().for_each(|message| drop(central.outgoing.send(message)));
            for event in hub.poll_events() {
                if central.is_one_of_several {
                    let _ = central
                        .outgoing
                        .send(Publication::new(cluster::EVENTS_TOPIC, control::encode(&event)));
                }
                let _ = central.events.send(event);
            }
            if central.term.send_if_modified(|term| std::mem::replace(term, hub.term()) != *term)
                && central.is_one_of_several
            {
                tracing::info!(
                    "this central {}",
                    if hub.term().is_some() { "leads now" } else { "leads no more" }
                );
            }
            outcome
        })
        .await?
    }

    async fn ingest(self: Arc<Self>) {
        let (mut ticked, mut troubled_since) = (Instant::now(), None);
        loop {
            let messages = tokio::time::timeout(TICK, self.inbox.take()).await.unwrap_or_default();
            let (idle, tick) = (messages.is_empty(), ticked.elapsed() >= TICK);
            if tick {
                ticked = Instant::now();
            }
            let fill = self.inbox.fill();
            let handled = self.with_hub(move |hub| {
                hub.handle_pressure(&messages, fill, now());
                let stored = if idle { Ok(()) } else { hub.handle_messages(&messages, now()) };
                let seated = if tick { hub.keep_seat(now()) } else { Ok(()) };
                if tick {
                    hub.handle_tick(now());
                }
                // Only a tick is sure to reach PostgreSQL, and only a message to reach SQLite.
                stored.and(seated).map(|()| if hub.store().is_shared() { tick } else { !idle })
            });
            match handled.await {
                Ok(false) => {}
                Ok(true) => (*lock(&self.store_trouble), troubled_since) = (None, None),
                Err(error) => {
                    tracing::error!("cannot store frames, so gateways keep them: {error:#}");
                    *lock(&self.store_trouble) = Some(format!("{error:#}"));
                    troubled_since.get_or_insert_with(Instant::now);
                }
            }
            let is_long = troubled_since.is_some_and(|since| since.elapsed() > LONGEST_STORE_TROUBLE);
            self.stands_aside.send_replace(is_long && self.is_one_of_several);
        }
    }
}

/// A running central. Dropping it stops it.
pub struct Service {
    pub http_address: SocketAddr,
    /// Of the embedded broker.
    pub broker_address: Option<SocketAddr>,
    central: Arc<Central>,
    tasks: JoinSet<()>,
    _lock: File,
}

impl Service {
    pub async fn start(config: &Config) -> Result<Self> {
        let web = http::Plan::new(config).await?;
        let listener = match config.broker.listen {
            Some(address) => Some(weir_mqtt::bind(address, "broker.listen").await?),
            None => None,
        };
        let file = lock_data_dir(&config.data_dir(), "central")?;

        let (store, name) = (Store::open(config.store()?)?, fastrand::u32(..));
        let is_shared = store.is_shared();
        let hub = if listener.is_some() {
            Hub::new(store, name, now())?
        } else {
            Hub::beside_others(store, name, now())?
        };
        let (outgoing, to_send) = mpsc::unbounded_channel();
        let central = Arc::new(Central {
            term: watch::Sender::new(hub.term()),
            hub: Mutex::new(hub),
            inbox: Arc::new(Inbox::new(is_shared)),
            name,
            is_one_of_several: is_shared && listener.is_none(),
            readers: Readers::new(config.store()?, &config.query),
            outgoing,
            events: broadcast::Sender::new(EVENTS_BUFFERED),
            results: watch::Sender::new(()),
            broker_trouble: Mutex::default(),
            store_trouble: Mutex::default(),
            stands_aside: watch::Sender::new(false),
        });
        let mut tasks = JoinSet::new();
        let broker_address = mqtt::start(config, listener, &central, to_send, &mut tasks)?;
        tasks.spawn(central.clone().ingest());
        if central.is_one_of_several {
            tasks.spawn(central.clone().watch_results());
        }
        tasks.spawn(central.clone().drop_orphans());
        tasks.spawn(central.clone().run_continuous());
        tasks.spawn(central.clone().run_webhooks());
        tasks.spawn(central.clone().run_controller());
        tasks.spawn(central.clone().run_alarms());
        if config.retention != Retention::default() {
            tasks.spawn(central.clone().run_retention(config.retention));
        }
        let http_address = web.start(&central, &mut tasks)?;
        Ok(Self { http_address, broker_address, central, tasks, _lock: file })
    }

    /// Whatever is not committed by now is unacknowledged, and will be sent again.
    pub async fn stop(mut self) -> Result<()> {
        self.tasks.shutdown().await;
        self.central.with_hub(|hub| hub.handle_disconnected(now())).await
    }
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(config: &Config) -> Result<()> {
    let termination = weir_service::termination()?;
    let service = Service::start(config).await?;
    termination.await;
    service.stop().await
}

//! Central in real time: MQTT, HTTP and the clock around the [`Hub`].

mod admission;
mod broker_client;
mod cluster;
mod drill_down;
mod health;
mod http;
mod inbox;
mod mqtt;
mod outbox;
mod packet_limit;
mod queries;
mod scheduler;
mod standing;
mod steering;

use std::fs::File;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::{OwnedMutexGuard, broadcast, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use weir_cdm::control;
use weir_mqtt::Publication;
use weir_service::{lock, lock_data_dir, now};

use crate::config::{Config, Retention};
use crate::hub::{Counts, Event, Hub, Term};
use crate::store::{Store, StoreError};
use health::{Health, PassOutcome};
use inbox::Inbox;
use outbox::Outbox;
use queries::{Pools, Queries, Readers};
use scheduler::Scheduler;

const TICK: Duration = Duration::from_secs(1);
/// As long as a lease. By then the other centrals have taken over this one's gateways.
const MAX_STORE_TROUBLE: Duration = Duration::from_secs(15);
const MAX_HUB_WAIT: Duration = Duration::from_secs(30);
/// For a connection on which to make a quick read.
const MAX_READER_WAIT: Duration = Duration::from_secs(10);
/// How long a task that polls the store waits after a failure, as each attempt may be a new connection.
const STORE_RETRY: Duration = Duration::from_secs(2);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const EVENTS_BUFFERED: usize = 4_096;

/// What the parts of a running central share.
pub(crate) struct Central {
    /// Tasks wait for it in their order, and without taking up a thread.
    hub: Arc<tokio::sync::Mutex<Hub>>,
    /// A copy of the hub's, which can be read while the hub waits for the store.
    counts: Mutex<Counts>,
    name: u32,
    /// Other centrals may be using the same store and broker.
    is_one_of_several: bool,
    /// There is one while this central leads.
    term: watch::Sender<Option<Term>>,
    health: Arc<Health>,
    inbox: Inbox,
    outbox: Outbox,
    /// For the quick reads of clients that have a token, or need none.
    readers: Readers,
    /// For the quick reads that anybody can cause.
    anonymous: Readers,
    /// For the quick reads of central's own tasks.
    background: Readers,
    queries: Queries,
    scheduler: Scheduler,
    events: broadcast::Sender<Event>,
    /// Changes when a continuous query may have a new result.
    results: watch::Sender<()>,
}

impl Central {
    /// Runs something on the hub, off the async threads, and sends on what comes of it. Fails if the hub stays busy.
    async fn with_hub<T: Send + 'static>(
        self: &Arc<Self>,
        action: impl FnOnce(&mut Hub) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let hub = timeout(MAX_HUB_WAIT, self.hub.clone().lock_owned()).await;
        let hub = hub.map_err(|_| StoreError::transient("central is waiting for its store; try again"))?;
        self.run_on(hub, action).await
    }

    /// As [`Central::with_hub`], for what gateways and the broker do, which the hub must not miss. The
    /// wait ends because every statement of those ahead has a time limit.
    async fn tell_hub<T: Send + 'static>(
        self: &Arc<Self>,
        action: impl FnOnce(&mut Hub) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_on(self.hub.clone().lock_owned().await, action).await
    }

    async fn run_on<T: Send + 'static>(
        self: &Arc<Self>,
        mut hub: OwnedMutexGuard<Hub>,
        action: impl FnOnce(&mut Hub) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let central = self.clone();
        tokio::task::spawn_blocking(move || {
            let outcome = action(&mut hub);
            *lock(&central.counts) = hub.counts();
            if hub.poll_new_round() {
                central.inbox.keep_only_frames();
            }
            hub.poll_outgoing().into_iter().for_each(|message| central.outbox.send(message));
            for event in hub.poll_events() {
                if central.is_one_of_several {
                    central.outbox.send(Publication::new(cluster::EVENTS_TOPIC, control::encode(&event)));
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

    /// Whether it has long been without its store, and should leave its share of the frames to the others.
    fn stands_aside(&self) -> bool {
        self.is_one_of_several && self.health.store_trouble_time() > MAX_STORE_TROUBLE
    }

    async fn ingest(self: Arc<Self>) {
        let mut ticked = Instant::now();
        loop {
            let batch = timeout(TICK, self.inbox.take()).await.unwrap_or_default();
            let messages = batch.messages;
            let (idle, tick) = (messages.is_empty(), ticked.elapsed() >= TICK);
            if tick {
                ticked = Instant::now();
            }
            let fill = self.inbox.fill();
            self.health.begin_pass();
            let handled = self.tell_hub(move |hub| {
                hub.handle_pressure(&messages, fill, now());
                let stored = if idle { Ok(()) } else { hub.handle_messages(&messages, now()) };
                let seated = if tick { hub.keep_seat(now()) } else { Ok(()) };
                if tick {
                    hub.handle_tick(now());
                }
                // Only a tick is sure to reach PostgreSQL, and only a message to reach SQLite.
                stored.and(seated).map(|()| if hub.store().is_shared() { tick } else { !idle })
            });
            let outcome = match handled.await {
                Ok(true) => PassOutcome::Reached,
                Ok(false) => PassOutcome::Untried,
                Err(error) => {
                    tracing::error!("cannot store frames, so gateways keep them: {error:#}");
                    PassOutcome::Failed(error)
                }
            };
            self.health.end_pass(outcome, !batch.has_more);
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
        let pools = Pools { location: config.store()?, health: Arc::default() };
        let quick = |size| pools.readers(size, MAX_READER_WAIT, "the store is slow to answer; try again");
        let max_time = config.query.max_time.duration();
        let busy = "central is busy with other queries; try again, or raise query.max_concurrent";
        let central = Arc::new(Central {
            term: watch::Sender::new(hub.term()),
            hub: Arc::new(hub.into()),
            counts: Mutex::default(),
            name,
            is_one_of_several: is_shared && listener.is_none(),
            health: pools.health.clone(),
            inbox: Inbox::new(is_shared),
            outbox: Outbox::default(),
            readers: quick(4)?,
            anonymous: quick(2)?,
            background: quick(2)?,
            queries: Queries {
                readers: pools.readers(config.query.max_concurrent, max_time, busy)?,
                max_time,
            },
            scheduler: Scheduler::new(&pools, max_time)?,
            events: broadcast::Sender::new(EVENTS_BUFFERED),
            results: watch::Sender::new(()),
        });
        let mut tasks = JoinSet::new();
        let broker_address = mqtt::start(config, listener, &central, &mut tasks)?;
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
        let leave = self.central.tell_hub(|hub| hub.handle_disconnected(now()));
        timeout(STOP_TIMEOUT, leave).await.context("central stops without having reached its store")?
    }
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(config: &Config) -> Result<()> {
    let termination = weir_service::termination()?;
    let service = Service::start(config).await?;
    termination.await;
    service.stop().await
}

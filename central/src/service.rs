//! Starts and stops central: opens the store, and connects the writer, the background tasks and the transports.

use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use weir_mqtt::broker::Broker;
use weir_service::{lock_data_dir, now};

pub use crate::transport::http::{WebApps, WebFile};

use crate::config::Config;
use crate::database::{Location, Store};
use crate::features;
use crate::features::sites::{CommandTopic, Registrar};
use crate::hub::Hub;
use crate::model::Retention;
use crate::runtime::continuous::Scheduler;
use crate::runtime::drill_down::DrillDownRunner;
use crate::runtime::inbox::Inbox;
use crate::runtime::monitor::Monitor;
use crate::runtime::partitions::PartitionDropper;
use crate::runtime::queries::QueryRunner;
use crate::runtime::readers::{PoolFactory, ReaderPool};
use crate::runtime::sinks::{self, Sender};
use crate::runtime::status_feed::StatusFeed;
use crate::runtime::streaming::StreamRunner;
use crate::runtime::writer::{self, Channels, Writer, WriterThread};
use crate::runtime::{
    alarms, cluster, compaction, controller, external_writes, retention, run_blocking, webhooks,
};
use crate::transport::credential_cache::CredentialCache;
use crate::transport::sinks::AnyTarget;
use crate::transport::{datagram, http, mqtt, postgres};

const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// Opens the store as [`Store::open`] does, and shows the progress of a migration in the program's own way.
pub type StoreOpener = fn(&Location) -> Result<Store>;

/// A running central. Dropping it stops it.
pub struct Service {
    pub http_address: SocketAddr,
    /// The address of the embedded broker. `None` if central uses an existing broker.
    pub broker_address: Option<SocketAddr>,
    tasks: JoinSet<()>,
    writer_thread: WriterThread,
    _data_dir_lock: File,
}

impl Service {
    /// Starts central, and returns once it listens. `web_apps` finds the files of the dashboard and the playground.
    pub async fn start(config: &Config, web_apps: WebApps, open: StoreOpener) -> Result<Self> {
        // The ports come first, so that a central which cannot have them leaves the store alone.
        let http_server = http::Server::bind(config).await?;
        let sql_server = postgres::Server::bind(config).await?;
        let broker_listener = match config.broker.listen {
            Some(address) => Some(weir_mqtt::bind(address, "broker.listen").await?),
            None => None,
        };
        let datagram_listener = datagram::Listener::bind(config).await?;
        let own_config = config.clone();
        let OpenStore { data_dir_lock, location, replica, hub, registrar } =
            run_blocking(move || OpenStore::new(&own_config, open)).await?;

        let central_name = hub.name();
        let is_on_postgres = hub.store().is_on_postgres();
        let is_clustered = is_on_postgres && broker_listener.is_none();
        let channels = Channels::new(Inbox::new(is_on_postgres));
        let (writer, writer_thread) = writer::start(hub, channels.clone(), is_clustered)?;
        let pools = PoolFactory::new(location, channels.health.clone());
        let anonymous_readers = pools.quick_pool(2)?;
        let parts = Parts {
            central_name,
            is_clustered,
            writer,
            channels,
            credentials: Arc::new(CredentialCache::new(anonymous_readers.clone())),
            anonymous_readers,
            background_readers: pools.quick_pool(2)?,
            pools,
            replica,
            registrar,
        };

        let mut tasks = JoinSet::new();
        let broker = mqtt::start(config, broker_listener, parts.mqtt_handles(), &mut tasks).await?;
        let broker_address = broker.as_ref().map(|broker| broker.address());
        parts.spawn_sinks(config, broker.clone(), &mut tasks).await?;
        let datagram_counts = match datagram_listener {
            Some(listener) => {
                let health = parts.channels.health.clone();
                Some(listener.start(config, broker, &parts.credentials, health, &mut tasks).await?)
            }
            None => None,
        };
        parts.spawn_background_tasks(config, &mut tasks)?;
        let mut http_handles = parts.http_handles(config, datagram_counts, &mut tasks)?;
        if let Some(server) = sql_server {
            let queries = http_handles.queries.clone();
            let runner = StreamRunner::new(
                queries,
                &parts.pools,
                parts.replica.clone(),
                &config.query,
                server.config(),
            )?;
            http_handles.sql_port = Some(server.start(runner, &mut tasks)?);
        }
        let http_address = http_server.start(http_handles, web_apps, &mut tasks)?;
        Ok(Self { http_address, broker_address, tasks, writer_thread, _data_dir_lock: data_dir_lock })
    }

    /// Stops central. A frame that is not committed by now is unacknowledged, so its gateway sends it again.
    /// The broker connections of datagram sessions end without a DISCONNECT, so their wills are published.
    pub async fn stop(mut self) -> Result<()> {
        self.tasks.shutdown().await;
        let stopped = timeout(STOP_TIMEOUT, self.writer_thread.stop()).await;
        stopped.context("central stops without having reached its store")?
    }
}

/// Runs central until SIGTERM or SIGINT.
pub async fn run(config: &Config, web_apps: WebApps, open: StoreOpener) -> Result<()> {
    let mut termination = std::pin::pin!(weir_service::termination()?);
    let service = tokio::select! {
        biased;
        started = Service::start(config, web_apps, open) => started?,
        // Starting takes long only if the store is being migrated, which resumes however the process ends.
        () = &mut termination => return Ok(()),
    };
    termination.await;
    service.stop().await
}

/// The outcome of the part of starting that blocks.
struct OpenStore {
    data_dir_lock: File,
    location: Location,
    replica: Option<Location>,
    hub: Hub,
    registrar: Arc<Registrar>,
}

impl OpenStore {
    fn new(config: &Config, open: StoreOpener) -> Result<Self> {
        let data_dir_lock = lock_data_dir(&config.data_dir(), "central")?;
        let location = config.store()?;
        let replica = config.store_replica()?;
        let store = open(&location)?;
        for sink in &config.sinks {
            store.write(|tx| features::sinks::register(tx, sink))?;
            for warning in features::sinks::warnings(&store, &sink.definition()?)? {
                tracing::warn!("the sink {}: {warning}", sink.name);
            }
        }
        let name = fastrand::u32(..);
        let mut hub = if config.broker.listen.is_some() {
            Hub::new(store, name, now())?
        } else {
            Hub::with_external_broker(store, name, now())?
        };
        let registrar = Arc::new(Registrar::new(config)?);
        let admin_token =
            config.tokens.admin.as_ref().map(|source| source.read(&config.folder)).transpose()?;
        hub.serve_sites(registrar.clone(), config.broker.commands.then_some(CommandTopic { admin_token }));
        Ok(Self { data_dir_lock, location, replica, hub, registrar })
    }
}

/// The handles that are dealt out to tasks and transports. This exists only while central starts.
struct Parts {
    /// The random number that tells this process from other centrals.
    central_name: u32,
    /// Whether other centrals may be using the same store and broker.
    is_clustered: bool,
    writer: Writer,
    channels: Channels,
    pools: PoolFactory,
    replica: Option<Location>,
    credentials: Arc<CredentialCache>,
    registrar: Arc<Registrar>,
    /// For the quick reads that anybody can cause, without a token or a valid certificate.
    anonymous_readers: ReaderPool,
    /// For the quick reads of central's own tasks.
    background_readers: ReaderPool,
}

impl Parts {
    fn mqtt_handles(&self) -> mqtt::Handles {
        mqtt::Handles {
            central_name: self.central_name,
            is_clustered: self.is_clustered,
            writer: self.writer.clone(),
            channels: self.channels.clone(),
            credentials: self.credentials.clone(),
        }
    }

    async fn spawn_sinks(
        &self,
        config: &Config,
        broker: Option<Arc<Broker>>,
        tasks: &mut JoinSet<()>,
    ) -> Result<()> {
        let mut senders = Vec::new();
        for sink in &config.sinks {
            let (own_config, own_sink, broker) = (config.clone(), sink.clone(), broker.clone());
            let target = run_blocking(move || AnyTarget::new(&own_config, &own_sink, broker)).await?;
            senders.push(Sender::new(sink.clone(), target, self.writer.clone(), self.pools.quick_pool(1)?));
        }
        let store_changes = self.channels.notifications.store.clone();
        tasks.spawn(sinks::run(senders, self.writer.clone(), self.background_readers.clone(), store_changes));
        Ok(())
    }

    fn spawn_background_tasks(&self, config: &Config, tasks: &mut JoinSet<()>) -> Result<()> {
        let Self { writer, pools, background_readers: readers, .. } = self;
        let Channels { outbox, notifications, .. } = &self.channels;

        let max_time = config.query.max_time.duration();
        let scheduler = Scheduler::new(
            writer.clone(),
            readers.clone(),
            outbox.clone(),
            notifications.clone(),
            pools,
            max_time,
        )?;
        tasks.spawn(scheduler.run());
        tasks.spawn(webhooks::run(writer.clone(), readers.clone(), notifications.webhook_calls.clone()));
        tasks.spawn(alarms::run(writer.clone(), readers.clone(), outbox.clone(), notifications.clone()));
        let monitor = Monitor {
            writer: writer.clone(),
            readers: readers.clone(),
            outbox: outbox.clone(),
            health: self.channels.health.clone(),
            notifications: notifications.clone(),
        };
        tasks.spawn(monitor.run());
        // A round keeps its connection for a long time, so the controller has its own.
        tasks.spawn(controller::run(writer.clone(), pools.quick_pool(1)?, notifications.store.clone()));
        let admits_certificates = config.broker.certificates && config.broker.listen.is_some();
        if admits_certificates || config.datagram.is_some() {
            let is_on_postgres = config.store.is_some();
            tasks.spawn(self.credentials.clone().keep_current(
                readers.clone(),
                notifications.credentials.clone(),
                is_on_postgres,
            ));
        }
        let partitions = PartitionDropper::new(readers.clone());
        tasks.spawn(compaction::run(writer.clone(), readers.clone(), partitions.clone()));
        if config.retention != Retention::default() {
            tasks.spawn(retention::run(writer.clone(), config.retention, partitions));
        }

        if self.is_clustered {
            tasks.spawn(cluster::announce_leaders_results(readers.clone(), notifications.clone()));
            tasks.spawn(cluster::remove_orphans_of_other_centrals(writer.clone(), readers.clone()));
        } else {
            tasks.spawn(cluster::remove_orphans_of_earlier_runs(writer.clone(), self.central_name));
        }
        tasks.spawn(external_writes::run(pools.location.clone(), self.is_clustered, notifications.clone()));
        Ok(())
    }

    /// Also spawns the tasks that feed the live status and watch the replica.
    fn http_handles(
        &self,
        config: &Config,
        datagram_counts: Option<watch::Receiver<datagram::Counts>>,
        tasks: &mut JoinSet<()>,
    ) -> Result<http::Handles> {
        let Channels { outbox, health, notifications, events, .. } = self.channels.clone();
        let readers = self.pools.quick_pool(4)?;
        let queries = QueryRunner::new(&self.pools, self.replica.clone(), &config.query)?;
        if let Some(replica) = &queries.replica {
            tasks.spawn(replica.clone().watch());
        }
        let status_feed = Arc::new(StatusFeed::default());
        tasks.spawn(status_feed.clone().run(readers.clone(), health.clone(), notifications.store));
        Ok(http::Handles {
            central_name: self.central_name,
            writer: self.writer.clone(),
            readers,
            anonymous_readers: self.anonymous_readers.clone(),
            drill_down: DrillDownRunner {
                queries: queries.clone(),
                writer: self.writer.clone(),
                outbox: outbox.clone(),
                events,
            },
            queries,
            health,
            outbox,
            new_results: notifications.results,
            status_feed,
            datagram_counts,
            sql_port: None,
            registrar: self.registrar.clone(),
        })
    }
}

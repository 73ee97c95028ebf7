//! Reads the store through bounded pools of connections, on blocking threads and for a limited time.
//!
//! Each kind of reader has a pool of its own, so that one kind cannot use up another's connections.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use deadpool::Runtime;
use deadpool::managed::{Manager, Metrics, Pool, QueueMode, RecycleResult};
use weir_query::source::DataSource;
use weir_query::{Options, QueryError};
use weir_service::{catch_panic, now};

use super::health::Health;
use super::run_blocking;
use crate::database::{FailureKind, Location, Store, StoreError};
use crate::features::queries::Snapshot;
use crate::model::BadRequest;

/// The stack that the runtime's threads need for the deepest statement that the engine accepts, with room to spare. The
/// parser's frames are far larger without optimization. Only the pages that are touched take memory.
pub const QUERY_STACK_BYTES: usize = if cfg!(debug_assertions) { 64 << 20 } else { 8 << 20 };
/// After a failover a read-only connection may lead to a replica, so it is reopened at this age.
const MAX_READ_ONLY_AGE: Duration = Duration::from_secs(5);
/// How long a quick read waits for a connection.
const MAX_QUICK_READ_WAIT: Duration = Duration::from_secs(10);

/// Makes pools of connections to one store.
#[derive(Clone)]
pub struct PoolFactory {
    pub location: Location,
    health: Health,
    is_for_replica: bool,
}

impl PoolFactory {
    pub fn new(location: Location, health: Health) -> Self {
        Self { location, health, is_for_replica: false }
    }

    pub fn for_replica(&self, location: Location) -> Self {
        Self { location, health: self.health.clone(), is_for_replica: true }
    }

    fn must_reopen(&self, Connection { store, opened }: &Connection) -> bool {
        if self.is_for_replica {
            // A connection keeps to the version of the store that it first found.
            store.v1_suffix().is_some()
        } else {
            opened.elapsed() > MAX_READ_ONLY_AGE && store.is_read_only()
        }
    }

    /// Returns a pool in which a read waits at most `max_wait` for a connection, and then fails with `busy_message`.
    pub fn pool(
        &self,
        max_connections: usize,
        max_wait: Duration,
        busy_message: &'static str,
    ) -> Result<ReaderPool> {
        let pool = Pool::builder(self.clone())
            .max_size(max_connections)
            .wait_timeout(Some(max_wait))
            // The slot that was used last is used next, so no more connections are made than are needed at once.
            .queue_mode(QueueMode::Lifo)
            .runtime(Runtime::Tokio1);
        Ok(ReaderPool { pool: pool.build()?, busy_message })
    }

    /// Returns a pool for reads of a few rows, as opposed to users' SQL.
    pub fn quick_pool(&self, max_connections: usize) -> Result<ReaderPool> {
        self.pool(max_connections, MAX_QUICK_READ_WAIT, "the store is slow to answer; try again")
    }
}

/// A pool's slots start empty, and the read that first uses one connects it on its own thread. So a
/// caller that gives up cannot leave behind a connection attempt that the pool does not count.
impl Manager for PoolFactory {
    type Type = Option<Connection>;
    type Error = Infallible;

    async fn create(&self) -> Result<Option<Connection>, Infallible> {
        Ok(None)
    }

    async fn recycle(&self, _: &mut Option<Connection>, _: &Metrics) -> RecycleResult<Infallible> {
        Ok(())
    }
}

/// The content of a slot that has been used.
pub struct Connection {
    store: Store,
    opened: Instant,
}

/// One kind of reader's connections. Clones share them.
#[derive(Clone)]
pub struct ReaderPool {
    pool: Pool<PoolFactory>,
    busy_message: &'static str,
}

/// The context of the [`BadRequest`] that a query gets when its time is up.
#[derive(Debug, thiserror::Error)]
#[error("the query ran past query.max_time, {0:?}")]
pub struct OutOfTime(Duration);

/// The error of a query during which the engine has panicked. Central goes on, because the query has only read.
#[derive(Debug, thiserror::Error)]
#[error("the query has met a fault in Weir, which central has logged")]
pub struct Panicked;

/// Sets its flag when it is dropped, which tells a running query that its caller has gone.
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl ReaderPool {
    /// Runs `read` on a blocking thread, once a connection is free.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut slot = self.pool.get().await.map_err(|_| StoreError::transient(self.busy_message))?;
        let pool = self.pool.clone();
        run_blocking(move || {
            let PoolFactory { location, health, .. } = pool.manager();
            slot.take_if(|old| pool.manager().must_reopen(old));
            let connection = match &mut *slot {
                Some(connection) => connection,
                empty => empty
                    .insert(Connection { store: Store::open_existing(location)?, opened: Instant::now() }),
            };
            connection.store.set_may_have_missed_messages(health.may_have_missed_messages());
            read(&connection.store)
        })
        .await
    }

    /// Runs the query engine on a snapshot of the store, and cancels it after `max_time` or when the caller has gone.
    pub async fn run_engine<T: Send + 'static>(
        &self,
        max_time: Duration,
        work: impl FnOnce(&dyn DataSource, Options<'_>) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T> {
        self.with_engine(max_time, move |engine| engine.run(|snapshot, options| work(snapshot, options)))
            .await
    }

    /// As [`ReaderPool::run_engine`], for a caller that also uses the connection before or after the engine does.
    pub async fn with_engine<T: Send + 'static>(
        &self,
        max_time: Duration,
        read: impl FnOnce(&Engine<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let is_abandoned = Arc::new(AtomicBool::new(false));
        let _cancel = CancelOnDrop(is_abandoned.clone());
        self.read(move |store| {
            let engine = Engine { store, max_time, is_abandoned, untimed: Cell::default() };
            catch_panic(|| read(&engine)).unwrap_or_else(|| Err(Panicked.into()))
        })
        .await
    }
}

/// A connection, and the limits within which the query engine may use it.
pub struct Engine<'a> {
    pub store: &'a Store,
    max_time: Duration,
    is_abandoned: Arc<AtomicBool>,
    /// The time that the current run has spent in [`Engine::untimed`].
    untimed: Cell<Duration>,
}

impl Engine<'_> {
    /// Runs `work` on a snapshot of the store. A failure that is the query's own fault is a [`BadRequest`].
    pub fn run<T>(
        &self,
        work: impl FnOnce(&Snapshot<'_>, Options<'_>) -> Result<T, QueryError>,
    ) -> Result<T> {
        let Self { store, max_time, is_abandoned, untimed } = self;
        let began = Instant::now();
        untimed.take();
        let cancelled = || is_abandoned.load(Relaxed) || began.elapsed() > *max_time + untimed.get();
        let options = Options { cancelled: &cancelled, ..Options::new(now()) };
        // Forgets the failure of an earlier read on this connection.
        store.take_read_failure();
        work(&Snapshot::open(store, now())?, options).map_err(|error| {
            if !error.is_users_fault() {
                let kind = store.take_read_failure().unwrap_or(FailureKind::Unreadable);
                StoreError { kind, message: error.to_string() }.into()
            } else if cancelled() {
                self.out_of_time()
            } else {
                BadRequest(error.to_string()).into()
            }
        })
    }

    /// Calls `wait`, whose time does not count towards the query's limit.
    pub fn untimed<T>(&self, wait: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let outcome = wait();
        self.untimed.update(|untimed| untimed + began.elapsed());
        outcome
    }

    /// For work outside [`Engine::run`] that begins now, returns a test of whether it has to stop.
    pub fn cancellation(&self) -> impl Fn() -> bool + Sync + use<> {
        let (began, max_time, is_abandoned) = (Instant::now(), self.max_time, self.is_abandoned.clone());
        move || is_abandoned.load(Relaxed) || began.elapsed() > max_time
    }

    /// Returns the error of a query that has been stopped.
    pub fn out_of_time(&self) -> anyhow::Error {
        let remedy = BadRequest("narrow its window or filter its dimensions".into());
        anyhow::Error::new(remedy).context(OutOfTime(self.max_time))
    }
}

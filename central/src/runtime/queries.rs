//! Reading the store through bounded pools of connections, for a limited time.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use deadpool::Runtime;
use deadpool::managed::{Manager, Metrics, Pool, QueueMode, RecycleError, RecycleResult};
use weir_query::source::Source;
use weir_query::{Answer, Options, QueryError};
use weir_service::now;

use super::health::Health;
use crate::Refusal;
use crate::store::{FailureKind, Location, Store, StoreError};

/// A read-only connection may lead to a replica after a failover, so it is soon made anew.
const MAX_READ_ONLY_AGE: Duration = Duration::from_secs(5);

/// One kind of reader's connections. A kind that uses up its own leaves the other kinds theirs.
#[derive(Clone)]
pub struct Readers {
    pool: Pool<Slots>,
    /// The error for a reader that has waited its longest.
    busy: &'static str,
}

/// A slot is connected by the read that first uses it, on that read's thread. So a caller that
/// gives up cannot leave a connection under way that the pool does not count.
struct Slots {
    location: Location,
    health: Arc<Health>,
}

impl Manager for Slots {
    type Type = Option<Store>;
    type Error = Infallible;

    async fn create(&self) -> Result<Option<Store>, Infallible> {
        Ok(None)
    }

    async fn recycle(&self, slot: &mut Option<Store>, metrics: &Metrics) -> RecycleResult<Infallible> {
        if metrics.age() > MAX_READ_ONLY_AGE && slot.as_ref().is_some_and(|store| store.is_read_only()) {
            return Err(RecycleError::message("the connection is read-only"));
        }
        Ok(())
    }
}

/// The context of the [`Refusal`] that a query gets when its time is up.
#[derive(Debug, thiserror::Error)]
#[error("the query ran past query.max_time, {0:?}")]
pub struct OutOfTime(Duration);

/// Tells a query that whoever asked has gone.
struct Abandon(Arc<AtomicBool>);

impl Drop for Abandon {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Makes pools of connections to one store.
pub struct Pools {
    pub location: Location,
    pub health: Arc<Health>,
}

impl Pools {
    pub fn readers(&self, max_connections: usize, max_wait: Duration, busy: &'static str) -> Result<Readers> {
        let pool = Pool::builder(Slots { location: self.location.clone(), health: self.health.clone() })
            .max_size(max_connections)
            .wait_timeout(Some(max_wait))
            // The slot that was used last is used next, so no more connections are made than are needed at once.
            .queue_mode(QueueMode::Lifo)
            .runtime(Runtime::Tokio1);
        Ok(Readers { pool: pool.build()?, busy })
    }
}

impl Readers {
    /// Runs `read` off the async threads, once a connection is free.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut slot = self.pool.get().await.map_err(|_| StoreError::transient(self.busy))?;
        let pool = self.pool.clone();
        tokio::task::spawn_blocking(move || {
            let Slots { location, health } = pool.manager();
            let store = match &mut *slot {
                Some(store) => store,
                empty => empty.insert(Store::open_existing(location)?),
            };
            store.set_out_of_touch(health.is_out_of_touch());
            read(store)
        })
        .await?
    }

    /// Gives the engine a snapshot, and stops it after `max_time` or when the caller has gone.
    pub async fn run<T: Send + 'static>(
        &self,
        max_time: Duration,
        work: impl FnOnce(&dyn Source, Options<'_>) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T> {
        let abandon = Abandon(Arc::default());
        let abandoned = abandon.0.clone();
        self.read(move |store| {
            let began = Instant::now();
            let cancelled = || abandoned.load(Relaxed) || began.elapsed() > max_time;
            let options = Options { cancelled: &cancelled, ..Options::new(now()) };
            store.take_read_failure();
            work(&store.snapshot(now())?, options).map_err(|error| {
                if !error.is_users_fault() {
                    let kind = store.take_read_failure().unwrap_or(FailureKind::Unreadable);
                    StoreError { kind, message: error.to_string() }.into()
                } else if cancelled() {
                    let remedy = Refusal("narrow its window or filter its dimensions".into());
                    anyhow::Error::new(remedy).context(OutOfTime(max_time))
                } else {
                    Refusal(error.to_string()).into()
                }
            })
        })
        .await
    }
}

/// Runs the queries that clients wait for.
pub struct Queries {
    pub readers: Readers,
    pub max_time: Duration,
}

impl Queries {
    /// `adjust` sets the query's options.
    pub async fn answer(
        &self,
        sql: &str,
        adjust: impl FnOnce(&mut Options<'_>) + Send + 'static,
    ) -> Result<Answer> {
        let sql = sql.to_owned();
        let query = self.readers.run(self.max_time, move |source, mut options| {
            adjust(&mut options);
            weir_query::run(&sql, source, &options)
        });
        query.await
    }
}

//! Runs the SQL queries that clients wait for, within the limits of `[query]` in the config, and on the read replica if
//! there is one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use weir_query::{Options, Report};

use super::readers::{Engine, Panicked, PoolFactory, ReaderPool};
use super::replica::{Replica, Requirement};
use crate::config::QueryLimits;
use crate::database::{Location, StoreError};
use crate::model::BadRequest;

const BUSY_MESSAGE: &str = "central is busy with other queries; try again, or raise query.max_concurrent";

/// The queries that were answered, by where they ran.
#[derive(Default)]
pub struct QueryCounts {
    pub primary: AtomicU64,
    pub replica: AtomicU64,
    /// On the replica while the primary was down.
    pub replica_alone: AtomicU64,
}

/// The connections on which one kind of query runs.
#[derive(Clone)]
pub struct Servers {
    /// To the store itself.
    pub primary: ReaderPool,
    replica: Option<ReaderPool>,
}

impl Servers {
    /// Returns pools of `max_connections` each, in which a query waits at most `max_wait` for a connection.
    pub fn new(
        pools: &PoolFactory,
        replica: Option<Location>,
        max_connections: usize,
        max_wait: Duration,
    ) -> Result<Self> {
        let new_pool = |pools: &PoolFactory| pools.pool(max_connections, max_wait, BUSY_MESSAGE);
        let replica = replica.map(|location| new_pool(&pools.for_replica(location))).transpose()?;
        Ok(Self { primary: new_pool(pools)?, replica })
    }
}

#[derive(Clone)]
pub struct QueryRunner {
    /// For the queries that are answered whole.
    pub servers: Servers,
    pub max_time: Duration,
    pub replica: Option<Arc<Replica>>,
    pub counts: Arc<QueryCounts>,
    /// Keeps the queries on all servers together within `query.max_concurrent`.
    turns: Arc<Semaphore>,
}

impl QueryRunner {
    /// The caller has to spawn [`Replica::watch`].
    pub fn new(pools: &PoolFactory, replica: Option<Location>, limits: &QueryLimits) -> Result<Self> {
        let max_time = limits.max_time.duration();
        let servers = Servers::new(pools, replica, limits.max_concurrent, max_time)?;
        Ok(Self {
            replica: servers
                .replica
                .clone()
                .map(|pool| Arc::new(Replica::new(pool, servers.primary.clone()))),
            servers,
            max_time,
            counts: Arc::default(),
            turns: Arc::new(Semaphore::new(limits.max_concurrent)),
        })
    }

    /// Answers a query, after `adjust` has set its options. A query that the replica fails runs again on the primary.
    pub async fn answer(
        &self,
        sql: &str,
        adjust: impl Fn(&mut Options<'_>) + Clone + Send + 'static,
    ) -> Result<Report> {
        let sql = sql.to_owned();
        let query = move |engine: &Engine<'_>| {
            engine.run(|snapshot, mut options| {
                adjust(&mut options);
                snapshot.answer(&sql, &options)
            })
        };
        let _turn = self.turn(self.max_time).await?;
        let (report, count) = self.run_on(&self.servers, self.max_time, query, || true).await?;
        count.fetch_add(1, Relaxed);
        Ok(report)
    }

    /// Waits until fewer than `query.max_concurrent` queries run.
    pub async fn turn(&self, max_wait: Duration) -> Result<SemaphorePermit<'_>> {
        let turn = timeout(max_wait, self.turns.acquire()).await;
        Ok(turn.map_err(|_| StoreError::transient(BUSY_MESSAGE))??)
    }

    /// Runs `query` for a caller that has its turn, and returns its outcome with the count of the server that ran it.
    /// If the replica fails, the query runs again on the primary if `may_retry` then allows it.
    pub async fn run_on<T: Send + 'static>(
        &self,
        servers: &Servers,
        max_time: Duration,
        query: impl FnOnce(&Engine<'_>) -> Result<T> + Clone + Send + 'static,
        may_retry: impl FnOnce() -> bool,
    ) -> Result<(T, &AtomicU64)> {
        if let (Some(replica), Some(pool)) = (&self.replica, &servers.replica)
            && let Some(requirement) = replica.requirement().await
        {
            let count = match requirement {
                Requirement::CaughtUp { .. } => &self.counts.replica,
                Requirement::SameDatabase(_) => &self.counts.replica_alone,
            };
            match run_on_replica(pool, requirement, max_time, query.clone()).await {
                Err(error) if !error.is::<BadRequest>() && !error.is::<Panicked>() => {
                    replica.take_out_of_use(&error);
                    if !may_retry() {
                        return Err(error.context("the replica failed during the query; run it again"));
                    }
                }
                outcome => return Ok((outcome?, count)),
            }
        }
        Ok((servers.primary.with_engine(max_time, query).await?, &self.counts.primary))
    }
}

async fn run_on_replica<T: Send + 'static>(
    pool: &ReaderPool,
    requirement: Requirement,
    max_time: Duration,
    query: impl FnOnce(&Engine<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    pool.with_engine(max_time, move |engine| {
        requirement.check(engine.store)?;
        let checked = engine.store.connection_number();
        let outcome = query(engine);
        // A new connection may lead to another server, or to one that has restarted at an earlier position.
        ensure!(engine.store.connection_number() == checked, "its connection broke");
        outcome
    })
    .await
}

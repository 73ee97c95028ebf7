//! Runs the SQL queries that clients wait for, within the limits of `[query]` in the config, and on the read replica if
//! there is one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use weir_query::{Answer, Options};

use super::readers::{Engine, PoolFactory, ReaderPool};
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

#[derive(Clone)]
pub struct QueryRunner {
    /// The connections to the store itself.
    pub pool: ReaderPool,
    pub max_time: Duration,
    pub replica: Option<Arc<Replica>>,
    pub counts: Arc<QueryCounts>,
    /// Keeps the queries on both servers together within `query.max_concurrent`.
    turns: Arc<Semaphore>,
}

impl QueryRunner {
    /// The caller has to spawn [`Replica::watch`].
    pub fn new(pools: &PoolFactory, replica: Option<Location>, limits: &QueryLimits) -> Result<Self> {
        let max_time = limits.max_time.duration();
        let new_pool = |pools: &PoolFactory| pools.pool(limits.max_concurrent, max_time, BUSY_MESSAGE);
        let pool = new_pool(pools)?;
        let replica_pool = replica.map(|location| new_pool(&pools.for_replica(location))).transpose()?;
        Ok(Self {
            replica: replica_pool.map(|replica_pool| Arc::new(Replica::new(replica_pool, pool.clone()))),
            pool,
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
    ) -> Result<Answer> {
        let sql = sql.to_owned();
        let query = move |engine: &Engine<'_>| {
            engine.run(|snapshot, mut options| {
                adjust(&mut options);
                snapshot.answer(&sql, &options)
            })
        };
        let turn = timeout(self.max_time, self.turns.acquire()).await;
        let _turn = turn.map_err(|_| StoreError::transient(BUSY_MESSAGE))??;
        if let Some(replica) = &self.replica
            && let Some(requirement) = replica.requirement().await
        {
            match self.answer_on_replica(replica, requirement, query.clone()).await {
                Err(error) if !error.is::<BadRequest>() => replica.take_out_of_use(&error),
                outcome => return outcome,
            }
        }
        let answer = self.pool.with_engine(self.max_time, query).await?;
        self.counts.primary.fetch_add(1, Relaxed);
        Ok(answer)
    }

    async fn answer_on_replica(
        &self,
        replica: &Replica,
        requirement: Requirement,
        query: impl FnOnce(&Engine<'_>) -> Result<Answer> + Send + 'static,
    ) -> Result<Answer> {
        let answer = replica.pool.with_engine(self.max_time, move |engine| {
            requirement.check(engine.store)?;
            let checked = engine.store.connection_number();
            let answer = query(engine);
            // A new connection may lead to another server, or to one that has restarted at an earlier position.
            ensure!(engine.store.connection_number() == checked, "its connection broke");
            answer
        });
        let answer = answer.await?;
        let count = match requirement {
            Requirement::CaughtUp { .. } => &self.counts.replica,
            Requirement::SameDatabase(_) => &self.counts.replica_alone,
        };
        count.fetch_add(1, Relaxed);
        Ok(answer)
    }
}

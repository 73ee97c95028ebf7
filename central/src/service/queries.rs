//! Reading the store on connections of their own, a few at a time and for a limited time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Semaphore;
use weir_query::source::Source;
use weir_query::{Answer, Options, QueryError};
use weir_service::now;

use super::lock;
use crate::config::QueryLimits;
use crate::store::{Location, Store};
use crate::{Refusal, refuse};

pub struct Readers {
    location: Location,
    idle: Arc<Mutex<Vec<Store>>>,
    turns: Arc<Semaphore>,
    pub max_time: Duration,
}

/// Tells a query that whoever asked has gone.
struct Abandon(Arc<AtomicBool>);

impl Drop for Abandon {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Readers {
    pub fn new(location: Location, limits: &QueryLimits) -> Self {
        Self {
            location,
            idle: Arc::default(),
            turns: Arc::new(Semaphore::new(limits.max_concurrent)),
            max_time: limits.max_time.duration(),
        }
    }

    /// For quick reads, which do not wait for a turn.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        const MOST_IDLE: usize = 8;
        let (location, idle) = (self.location.clone(), self.idle.clone());
        tokio::task::spawn_blocking(move || {
            let kept = lock(&idle).pop();
            let store = kept.map_or_else(|| Store::open_existing(&location), Ok)?;
            let outcome = read(&store);
            let mut idle = lock(&idle);
            idle.truncate(MOST_IDLE - 1);
            idle.push(store);
            outcome
        })
        .await?
    }

    /// `adjust` sets the query's options.
    pub async fn query(
        &self,
        sql: &str,
        adjust: impl FnOnce(&mut Options<'_>) + Send + 'static,
    ) -> Result<Answer> {
        let sql = sql.to_owned();
        let query = self.run(move |source, mut options| {
            adjust(&mut options);
            weir_query::run(&sql, source, &options)
        });
        query.await
    }

    /// Gives the engine a snapshot and a query's turn and time.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Source, Options<'_>) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T> {
        let max_time = self.max_time;
        let Ok(turn) = tokio::time::timeout(max_time, self.turns.clone().acquire_owned()).await else {
            refuse!("central is busy with other queries; try again, or raise query.max_concurrent");
        };
        let abandon = Abandon(Arc::default());
        let abandoned = abandon.0.clone();
        self.read(move |store| {
            let (_turn, began) = (turn?, Instant::now());
            let cancelled = || abandoned.load(Relaxed) || began.elapsed() > max_time;
            let options = Options { cancelled: &cancelled, ..Options::new(now()) };
            work(&store.snapshot(now())?, options).map_err(|error| match error {
                _ if cancelled() => Refusal(format!("the query ran past query.max_time, {max_time:?}; narrow its window or filter its dimensions")).into(),
                error if error.is_users_fault() => Refusal(error.to_string()).into(),
                error => error.into(),
            })
        })
        .await
    }
}

//! Runs queries whose rows go to the client while they are produced.
//!
//! A query that is ahead of its client has to wait, and keeps its thread, its connection and its snapshot meanwhile.
//! Such queries have connections of their own, and give up their turn among `query.max_concurrent` while they wait, so
//! they hold up no query over HTTP. Their number and their waiting time are limited.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc as blocking};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, oneshot};
use tokio::time::timeout;
use weir_service::lock;

use super::queries::{QueryRunner, Servers};
use super::readers::{Engine, PoolFactory};
use crate::config::{QueryLimits, Sql};
use crate::database::{Location, StoreError};

/// How many batches a query may be ahead of its client.
const MAX_QUEUED_BATCHES: usize = 4;
/// While too many queries wait, one that has waited this long in all is ended for a new one.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
const ADMISSION_POLL_INTERVAL: Duration = Duration::from_millis(250);
const BUSY_MESSAGE: &str = "central has too many open queries; try again, or raise sql.max_waiting_queries";

/// Why a query was ended while it waited for its client.
#[derive(Debug, thiserror::Error)]
pub enum Stalled {
    #[error(
        "the query waited for its client for more than sql.max_client_wait, {0:?}; fetch its rows sooner"
    )]
    TooLong(Duration),
    #[error(
        "the query was ended to make room for another, because its client was slow to take rows; fetch them sooner, or raise sql.max_waiting_queries"
    )]
    Evicted,
}

/// How one query is to be run.
#[derive(Clone, Copy)]
pub struct Terms {
    /// The time that the engine may take, apart from waiting for the client.
    pub max_time: Duration,
    /// Whether it counts among the answered queries, as a mere description does not.
    pub is_counted: bool,
}

/// The batches of a query. An error is the last of them. Dropping this cancels the query.
pub type Batches<B> = mpsc::Receiver<Result<B>>;

/// Where a query's thread puts its batches.
pub struct BatchSender<B> {
    handovers: mpsc::UnboundedSender<Handover<B>>,
    sent: AtomicU64,
}

/// A batch on its way from a query's thread, which stands still until it gets an answer on `resume`.
struct Handover<B> {
    batch: B,
    resume: blocking::Sender<()>,
}

impl<B> BatchSender<B> {
    /// Blocks until there is room for the batch. Returns `Break` if the query has been cancelled.
    pub fn send(&self, engine: &Engine<'_>, batch: B) -> ControlFlow<()> {
        let (resume, resumed) = blocking::channel();
        self.sent.fetch_add(1, Relaxed);
        // If the query has been cancelled, the handover is dropped, which ends the wait.
        let _ = self.handovers.send(Handover { batch, resume });
        match engine.untimed(|| resumed.recv()) {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        }
    }
}

/// The queries that wait for their clients. Each key has the instant at which the query would have begun to wait if all
/// its waits had been one, and a serial number. So a client that takes a few rows now and then keeps its rank.
type Waiting = BTreeMap<(Instant, u64), oneshot::Sender<()>>;

pub struct StreamRunner {
    queries: QueryRunner,
    servers: Servers,
    /// One permit for each query that is open, whether it runs or waits.
    open: Semaphore,
    waiting: Mutex<Waiting>,
    next_serial: AtomicU64,
    max_waiting: usize,
    max_client_wait: Duration,
}

impl StreamRunner {
    pub fn new(
        queries: QueryRunner,
        pools: &PoolFactory,
        replica: Option<Location>,
        limits: &QueryLimits,
        sql: &Sql,
    ) -> Result<Self> {
        let max_open = limits.max_concurrent + sql.max_waiting_queries;
        Ok(Self {
            servers: Servers::new(pools, replica, max_open, queries.max_time)?,
            queries,
            open: Semaphore::new(max_open),
            waiting: Mutex::default(),
            next_serial: AtomicU64::new(0),
            max_waiting: sql.max_waiting_queries,
            max_client_wait: sql.max_client_wait.duration(),
        })
    }

    /// Returns `query.max_time`.
    pub fn max_time(&self) -> Duration {
        self.queries.max_time
    }

    /// Returns how many queries are waiting for their clients.
    pub fn waiting_queries(&self) -> usize {
        lock(&self.waiting).len()
    }

    /// Starts `query`, which sends its batches but the last, and returns that. If it fails on the replica before it
    /// has sent any, it runs again on the primary.
    pub fn start<B: Send + 'static>(
        self: &Arc<Self>,
        terms: Terms,
        query: impl Fn(&Engine<'_>, &BatchSender<B>) -> Result<B> + Clone + Send + Sync + 'static,
    ) -> Batches<B> {
        let (client, batches) = mpsc::channel(MAX_QUEUED_BATCHES);
        let runner = self.clone();
        tokio::spawn(async move {
            let last = tokio::select! {
                last = runner.run(terms, query, &client) => last,
                () = client.closed() => return,
            };
            // The query holds nothing of the store by now, so this may wait for as long as the client stays.
            let _ = client.send(last).await;
        });
        batches
    }

    async fn run<B: Send + 'static>(
        &self,
        terms: Terms,
        query: impl Fn(&Engine<'_>, &BatchSender<B>) -> Result<B> + Clone + Send + Sync + 'static,
        client: &mpsc::Sender<Result<B>>,
    ) -> Result<B> {
        let admitted = timeout(terms.max_time, self.admit()).await;
        let _open = admitted.map_err(|_| StoreError::transient(BUSY_MESSAGE))??;
        let mut turn = self.queries.turn(terms.max_time).await?;

        let (handovers, mut handed_over) = mpsc::unbounded_channel();
        let sender = Arc::new(BatchSender { handovers, sent: AtomicU64::new(0) });
        let threads_sender = sender.clone();
        let mut running = std::pin::pin!(self.queries.run_on(
            &self.servers,
            terms.max_time,
            move |engine| query(engine, &threads_sender),
            || sender.sent.load(Relaxed) == 0,
        ));
        let mut waited = Duration::ZERO;
        loop {
            let Handover { batch, resume } = tokio::select! {
                outcome = &mut running => {
                    let (last, count) = outcome?;
                    count.fetch_add(terms.is_counted.into(), Relaxed);
                    return Ok(last);
                }
                Some(handover) = handed_over.recv() => handover,
            };
            if let Err(TrySendError::Full(batch)) = client.try_send(Ok(batch)) {
                drop(turn);
                self.wait_for_client(client, batch, &mut waited).await?;
                turn = self.queries.turn(self.max_time()).await?;
            }
            let _ = resume.send(());
        }
    }

    /// Waits until another query may be open. It ends a stalled query only if those that wait for their clients have
    /// taken more than their share, so a burst of new queries ends none.
    async fn admit(&self) -> Result<SemaphorePermit<'_>> {
        let mut permit = std::pin::pin!(self.open.acquire());
        loop {
            if let Ok(permit) = timeout(ADMISSION_POLL_INTERVAL, &mut permit).await {
                return Ok(permit?);
            }
            let mut waiting = lock(&self.waiting);
            if waiting.len() > self.max_waiting
                && let Some(longest) = waiting.first_entry()
                && longest.key().0.elapsed() > GRACE_PERIOD
            {
                let _ = longest.remove().send(());
            }
        }
    }

    /// Sends `batch` once the client has made room for it, and adds the time that this took to `waited`.
    async fn wait_for_client<T>(
        &self,
        client: &mpsc::Sender<T>,
        batch: T,
        waited: &mut Duration,
    ) -> Result<(), Stalled> {
        let began = Instant::now();
        let (evict, evicted) = oneshot::channel();
        let since = began.checked_sub(*waited).unwrap_or(began);
        let entry =
            WaitingEntry { waiting: &self.waiting, key: (since, self.next_serial.fetch_add(1, Relaxed)) };
        lock(&self.waiting).insert(entry.key, evict);
        tokio::select! {
            sent = timeout(self.max_client_wait.saturating_sub(*waited), client.send(batch)) => {
                *waited += began.elapsed();
                // A client that has gone is noticed by the query's task.
                sent.map(|_| ()).map_err(|_| Stalled::TooLong(self.max_client_wait))
            }
            _ = evicted => Err(Stalled::Evicted),
        }
    }
}

/// Takes a query off the list of those that wait when it is dropped.
struct WaitingEntry<'a> {
    waiting: &'a Mutex<Waiting>,
    key: (Instant, u64),
}

impl Drop for WaitingEntry<'_> {
    fn drop(&mut self) {
        lock(self.waiting).remove(&self.key);
    }
}

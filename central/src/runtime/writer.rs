//! The writer: the one thread that owns the [`Hub`], and so makes all of this central's writes.
//!
//! Each turn of its loop has three steps: store a batch from the inbox, handle the hub's timeout if that is
//! due, and run one job from a bounded queue. A job is any other write, such as an admin's order or a continuous
//! query's result. So ingest comes first and waits for one job at most, and a flood of frames starves no job.
//! With nothing to do, the thread sleeps until a message, a job or the hub's next deadline.
//!
//! After each step it passes on what the hub has produced: messages, events, counts, the fencing token and
//! change notifications. None of their readers ever waits for the writer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout};
use weir_cdm::control;
use weir_mqtt::Publication;
use weir_service::now;

use super::changes::Notifications;
use super::health::{Health, StepOutcome};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::timers::sleep_towards;
use crate::database::{StoreError, Transaction};
use crate::hub::{Changes, Counts, Event, FencingToken, Hub};

/// Where a central tells the others how a gateway answered a fetch, which any of them may have sent.
pub const EVENTS_TOPIC: &str = "centrals/events";
const MAX_QUEUED_JOBS: usize = 256;
/// How long a job may wait to begin before its caller is told to try again.
const MAX_JOB_WAIT: Duration = Duration::from_secs(30);
/// How long after a failure of the store the hub's timeout is handled again.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Keeps a deadline that stays in the past from taking up the whole thread.
const MIN_TIMEOUT_INTERVAL: Duration = Duration::from_millis(50);
const MAX_BUFFERED_EVENTS: usize = 4_096;

type Job = Box<dyn FnOnce(&mut Worker) + Send>;
/// Where the thread reports how its last write went.
type StopRequest = oneshot::Sender<Result<()>>;

/// What connects the writer to the rest of central. Clones share everything.
#[derive(Clone)]
pub struct Channels {
    pub inbox: Arc<Inbox>,
    pub outbox: Arc<Outbox>,
    pub health: Health,
    pub notifications: Notifications,
    /// The gateways' answers to fetches of raw readings.
    pub events: broadcast::Sender<Event>,
}

impl Channels {
    pub fn new(inbox: Inbox) -> Self {
        Self {
            inbox: Arc::new(inbox),
            outbox: Arc::default(),
            health: Health::default(),
            notifications: Notifications::default(),
            events: broadcast::Sender::new(MAX_BUFFERED_EVENTS),
        }
    }
}

/// A handle through which tasks give the writer jobs, and read what it publishes.
#[derive(Clone)]
pub struct Writer {
    jobs: mpsc::Sender<Job>,
    counts: watch::Receiver<Counts>,
    fencing_token: watch::Receiver<Option<FencingToken>>,
}

/// Owns the writer's thread, which ends after its present turn when this is dropped.
pub struct WriterThread {
    stop: oneshot::Sender<StopRequest>,
}

/// Starts the thread. `is_clustered` says whether other centrals may share the store and the broker.
pub fn start(hub: Hub, channels: Channels, is_clustered: bool) -> Result<(Writer, WriterThread)> {
    let (job_sender, jobs) = mpsc::channel(MAX_QUEUED_JOBS);
    let (stop_sender, stop) = oneshot::channel();
    let worker = Worker::new(hub, channels, is_clustered);
    let writer = Writer {
        jobs: job_sender,
        counts: worker.counts.subscribe(),
        fencing_token: worker.fencing_token.subscribe(),
    };
    let thread = std::thread::Builder::new().name("writer".into());
    thread.spawn(move || worker.run(jobs, stop)).context("cannot start the writer's thread")?;
    Ok((writer, WriterThread { stop: stop_sender }))
}

impl WriterThread {
    /// Has the hub give up its gateways, and waits until the thread has closed the store. Queued jobs fail.
    pub async fn stop(self) -> Result<()> {
        let (request, outcome) = oneshot::channel();
        self.stop.send(request).map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }
}

fn stopped() -> anyhow::Error {
    StoreError::transient("central is stopping").into()
}

impl Writer {
    /// Runs `action` on the writer's thread. If it has not begun within [`MAX_JOB_WAIT`], or the caller
    /// has gone by then, it never runs.
    pub async fn run<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Hub) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_within(MAX_JOB_WAIT, action).await
    }

    /// As [`Writer::run`], but waits however long it takes. This is for news of the broker's link, which the
    /// hub must not miss. The wait ends, because every statement that runs before it has a time limit.
    pub async fn run_without_timeout<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Hub) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_within(Duration::MAX, action).await
    }

    /// Runs `change` in one transaction.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(|hub| hub.write(change)).await
    }

    /// Runs `change` through [`Hub::change_fleet`].
    pub async fn change_fleet<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(|hub| hub.change_fleet(now(), change)).await
    }

    /// Runs `change` in one transaction, which fails if this central has lost the lead since it got `token`.
    pub async fn write_as_leader<T: Send + 'static>(
        &self,
        token: FencingToken,
        change: impl FnOnce(&Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(move |hub| hub.lead(token, change)).await
    }

    async fn run_within<T: Send + 'static>(
        &self,
        max_wait: Duration,
        action: impl FnOnce(&mut Hub) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (announce_start, mut started) = oneshot::channel();
        let (reply, outcome) = oneshot::channel();
        let job: Job = Box::new(move |worker| {
            if announce_start.send(()).is_ok() {
                let outcome = action(&mut worker.hub);
                worker.publish_output();
                let _ = reply.send(outcome);
            }
        });
        let wait_for_start = async {
            // Both fail only if the thread has ended, which `outcome` then reports.
            let _ = self.jobs.send(job).await;
            let _ = (&mut started).await;
        };
        if timeout(max_wait, wait_for_start).await.is_err() {
            // Once the channel is closed the job cannot begin, so it has either begun already or never will.
            started.close();
            if started.try_recv().is_err() {
                return Err(StoreError::transient("central is waiting for its store; try again").into());
            }
        }
        outcome.await.map_err(|_| stopped())?
    }

    /// Returns the hub's counts as of the writer's last step.
    pub fn counts(&self) -> Counts {
        *self.counts.borrow()
    }

    /// Returns whether the thread has ended, after which every job fails.
    pub fn has_stopped(&self) -> bool {
        self.jobs.is_closed()
    }

    /// Returns the token for [`Writer::write_as_leader`], or `None` unless this central leads.
    /// A central that is alone on its store always leads.
    pub fn fencing_token(&self) -> Option<FencingToken> {
        *self.fencing_token.borrow()
    }

    /// Waits until this central leads, and returns its fencing token.
    pub async fn wait_for_lead(&self) -> FencingToken {
        loop {
            match self.fencing_token() {
                Some(token) => return token,
                None => self.wait_for_other_token(None).await,
            }
        }
    }

    /// Waits until [`Writer::fencing_token`] no longer returns `known`.
    pub async fn wait_for_other_token(&self, known: Option<FencingToken>) {
        let mut tokens = self.fencing_token.clone();
        if tokens.wait_for(|current| *current != known).await.is_err() {
            // The thread has ended, so the token stays as it is.
            std::future::pending().await
        }
    }
}

/// The state of the writer's thread.
struct Worker {
    hub: Hub,
    channels: Channels,
    counts: watch::Sender<Counts>,
    fencing_token: watch::Sender<Option<FencingToken>>,
    /// Whether other centrals may be using the same store and broker.
    is_clustered: bool,
    /// Whether the store is PostgreSQL, where the hub's timeout renews a lease.
    is_on_postgres: bool,
    /// The earliest time at which the hub's timeout may be handled again.
    timeout_not_before: Instant,
    /// After a failure, when to handle the hub's timeout whatever its deadline is. That retries the lease's
    /// renewal or a pending resync. On SQLite, only the next stored batch shows that the store works again.
    retry_at: Option<Instant>,
}

impl Worker {
    fn new(hub: Hub, channels: Channels, is_clustered: bool) -> Self {
        Self {
            counts: watch::Sender::new(hub.counts()),
            fencing_token: watch::Sender::new(hub.fencing_token()),
            is_on_postgres: hub.store().is_on_postgres(),
            hub,
            channels,
            is_clustered,
            timeout_not_before: Instant::now(),
            retry_at: None,
        }
    }

    fn run(mut self, mut jobs: mpsc::Receiver<Job>, mut stop: oneshot::Receiver<StopRequest>) {
        // This runtime is only for sleeping. The steps run outside it, where they may block.
        let sleeper = tokio::runtime::Builder::new_current_thread().enable_time().build();
        let sleeper = sleeper.expect("a runtime with only timers needs nothing of the system");
        let mut next_job = None;
        let request = loop {
            match stop.try_recv() {
                Ok(request) => break request,
                Err(oneshot::error::TryRecvError::Closed) => return,
                Err(oneshot::error::TryRecvError::Empty) => {}
            }
            let had_work = self.take_turn(|| next_job.take().or_else(|| jobs.try_recv().ok()));
            if !had_work {
                let stop_request = sleeper.block_on(async {
                    tokio::select! {
                        request = &mut stop => return Some(request),
                        () = self.channels.inbox.wait_for_message() => {}
                        Some(job) = jobs.recv() => next_job = Some(job),
                        () = self.wait_for_timeout() => {}
                    }
                    None
                });
                match stop_request {
                    Some(Ok(request)) => break request,
                    Some(Err(_)) => return,
                    None => {}
                }
            }
        };
        let outcome = self.hub.handle_disconnected(now());
        self.publish_output();
        drop(self);
        let _ = request.send(outcome);
    }

    /// Takes each of the three steps that has work, and returns whether any had.
    ///
    /// The turn is timed as a whole, because a gateway's message may have to wait for all of it. A job's
    /// failure is its caller's to report, but a job that hangs shows in central's health.
    fn take_turn(&mut self, next_job: impl FnOnce() -> Option<Job>) -> bool {
        self.channels.health.begin_turn();
        let has_ingested = self.ingest();
        let has_timed_out = self.handle_timeout();
        let job = next_job();
        let has_job = job.is_some();
        if let Some(job) = job {
            job(self);
            // Any job may have written.
            self.channels.notifications.store.notify();
        }
        self.channels.health.end_turn();
        has_ingested || has_timed_out || has_job
    }

    /// Stores one batch from the inbox, and returns whether there was any.
    fn ingest(&mut self) -> bool {
        let batch = self.channels.inbox.take_batch();
        if batch.messages.is_empty() {
            self.channels.health.note_caught_up();
            return false;
        }
        self.hub.handle_pressure(&batch.messages, self.channels.inbox.fill(), now());
        let outcome = match self.hub.handle_messages(&batch.messages, now()) {
            // On PostgreSQL the whole batch may have been for other centrals, so its success proves nothing.
            Ok(()) if self.is_on_postgres => StepOutcome::Inconclusive,
            Ok(()) => StepOutcome::BatchStored,
            Err(error) => StepOutcome::BatchFailed(error),
        };
        self.record(outcome);
        if !batch.has_more {
            self.channels.health.note_caught_up();
        }
        self.publish_output();
        true
    }

    /// Handles the hub's timeout if it is due, and returns whether it was.
    fn handle_timeout(&mut self) -> bool {
        let time = now();
        let is_due = self.hub.next_deadline(time).is_some_and(|deadline| deadline <= time)
            || self.retry_at.is_some_and(|retry_at| retry_at <= Instant::now());
        if !is_due || Instant::now() < self.timeout_not_before {
            return false;
        }
        let handled = self.hub.handle_timeout(time);
        self.retry_at = None;
        let pause = if handled.is_ok() { MIN_TIMEOUT_INTERVAL } else { RETRY_DELAY };
        self.timeout_not_before = Instant::now() + pause;
        let outcome = match handled {
            Ok(()) if self.is_on_postgres => StepOutcome::LeaseRenewed,
            // Without a lease to renew, the timeout may not have used the store.
            Ok(()) => StepOutcome::Inconclusive,
            Err(error) => StepOutcome::TimeoutFailed(error),
        };
        self.record(outcome);
        self.publish_output();
        true
    }

    async fn wait_for_timeout(&self) {
        tokio::select! {
            () = sleep_towards(self.hub.next_deadline(now())) => {}
            () = sleep_until(self.retry_at.unwrap_or_else(Instant::now)), if self.retry_at.is_some() => {}
        }
        sleep_until(self.timeout_not_before).await;
    }

    /// Records a step's outcome in central's health, and plans a retry if the step failed. Call it before
    /// [`Worker::publish_output`], so that a task which is woken reads the store with the right health.
    fn record(&mut self, outcome: StepOutcome) {
        if let StepOutcome::BatchFailed(error) | StepOutcome::TimeoutFailed(error) = &outcome {
            tracing::error!("cannot store frames, so gateways keep them: {error:#}");
            self.retry_at.get_or_insert(Instant::now() + RETRY_DELAY);
        }
        self.channels.health.end_step(outcome);
    }

    /// Passes on what the hub has produced since the last call.
    fn publish_output(&mut self) {
        let Channels { inbox, outbox, notifications, events, .. } = &self.channels;
        self.counts.send_replace(self.hub.counts());
        let has_resynced = self.hub.poll_resync();
        if has_resynced {
            inbox.keep_only_frames();
        }
        for message in self.hub.poll_outgoing() {
            outbox.send(message);
        }
        for event in self.hub.poll_events() {
            if self.is_clustered {
                outbox.send(Publication::new(EVENTS_TOPIC, control::encode(&event)));
            }
            let _ = events.send(event);
        }

        let token = self.hub.fencing_token();
        if *self.fencing_token.borrow() != token {
            self.fencing_token.send_replace(token);
            if self.is_clustered {
                tracing::info!(
                    "this central {}",
                    if token.is_some() { "leads now" } else { "leads no more" }
                );
            }
        }

        let changes = self.hub.poll_changes();
        if has_resynced || changes != Changes::default() {
            notifications.store.notify();
        }
        if changes.alarms_added {
            notifications.alarms.notify();
        }
        if changes.credentials_revoked {
            notifications.credentials.notify();
        }
    }
}

#[cfg(test)]
mod tests;

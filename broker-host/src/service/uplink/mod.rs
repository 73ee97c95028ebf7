//! Drives the [`Uplink`] state machine over a real connection, which is MQTT or a datagram session.
//!
//! An async task dials, moves packets and sleeps. Each step of the state machine may block on the spool, so
//! it runs on the blocking pool. The task sleeps until the state machine's next deadline, a packet, or the
//! gateway's wake-up.

mod connection;
mod datagram;
mod key_file;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use weir_cdm::control::{self, Status};
use weir_mqtt::Publication;

pub(super) use connection::Connector;

use super::{blocking, now};
use crate::gateway::Gateway;
use crate::lock;
use crate::uplink::{Elapsed, Ending, Outgoing, Uplink};
use connection::Connection;

/// The state machine is stepped at least this often, even with no deadline and no wake-up. That charges
/// the budget for the link's pings, which the state machine never sees.
const MAX_SLEEP: Duration = Duration::from_secs(30);
/// How long a shutdown waits for central. Frames that it does not get stay in the spool.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long central has to be silent before the gateway hangs up, in case it has more to say.
const LINGER: Duration = Duration::from_secs(2);
/// With `connect_every`, how long a connection is kept while central does not answer.
const UNHEARD_TIMEOUT: Duration = Duration::from_secs(60);
/// The wait after the spool has failed.
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(1);

/// The handle of the task that drives the uplink.
pub(super) struct UplinkTask {
    /// Whether a connection is up and central has answered on it. Only the task writes it.
    pub heard: Arc<AtomicBool>,
    stopping: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl UplinkTask {
    pub fn start(gateway: &Arc<Gateway>, connector: Connector, heard: Arc<AtomicBool>) -> Self {
        let (stopping, stopping_receiver) = watch::channel(false);
        let driver = Driver {
            gateway: gateway.clone(),
            uplink: Arc::new(Mutex::new(Uplink::new(gateway.clone()))),
            connector,
            heard: heard.clone(),
            stopping: stopping_receiver,
            origin: Instant::now(),
        };
        Self { heard, stopping, task: tokio::spawn(driver.run()) }
    }

    /// Drops the connection at once. Whatever central has not acknowledged stays in the spool.
    pub fn abort(&self) {
        self.task.abort();
    }

    /// Gives the uplink a few seconds to deliver what is left and to tell central that the gateway stops.
    pub async fn finish(mut self) {
        self.stopping.send_replace(true);
        if !matches!(timeout(FLUSH_TIMEOUT, &mut self.task).await, Ok(Ok(()))) {
            tracing::warn!(
                "central has not acknowledged everything; the rest stays in the spool for the next start"
            );
            self.abort();
        }
    }
}

struct Driver {
    gateway: Arc<Gateway>,
    /// Locked only on the blocking pool, one step at a time. The lock serves to lend it to another thread.
    uplink: Arc<Mutex<Uplink>>,
    connector: Connector,
    heard: Arc<AtomicBool>,
    stopping: watch::Receiver<bool>,
    /// The start of the state machine's clock.
    origin: Instant,
}

/// The readings of the clock and of the link's meter at the start of a step.
#[derive(Clone, Copy)]
struct Readings {
    now: Elapsed,
    link_bytes: u64,
}

/// The outcome of a step while there is no connection.
struct OfflineStep {
    is_due: Result<bool>,
    is_affordable: bool,
    deadline: Option<Elapsed>,
}

/// The outcome of a step on a connection.
struct OnlineStep {
    to_publish: Vec<Outgoing>,
    /// What to tell central on hanging up, if it is time for that.
    farewell: Result<Option<Status>>,
    is_heard: bool,
    deadline: Option<Elapsed>,
}

impl Driver {
    /// Connects again and again, until the gateway stops.
    async fn run(mut self) {
        while self.wait_until_due().await {
            let Some(ending) = self.connect_once().await else { return };
            self.heard.store(false, Relaxed);
            self.step(move |uplink, readings| uplink.handle_ended(ending, readings.now, readings.link_bytes))
                .await;
            self.gateway.wakeups.meter.notify();
        }
    }

    /// Returns `true` when it is time to connect, or `false` if the gateway is stopping and its budget
    /// allows no connection.
    async fn wait_until_due(&mut self) -> bool {
        let mut has_warned = false;
        loop {
            let mut step = self
                .step(|uplink, readings| OfflineStep {
                    is_due: uplink.is_due(readings.now),
                    is_affordable: uplink.is_affordable(),
                    deadline: uplink.next_deadline(),
                })
                .await;
            match step.is_due {
                Ok(true) => return true,
                Ok(false) => {}
                Err(error) => {
                    pause_after_error(&error).await;
                    step.deadline = Some(Elapsed::START);
                }
            }
            if !step.is_affordable {
                if *self.stopping.borrow() {
                    return false;
                }
                if !has_warned {
                    tracing::warn!(
                        "the budget is spent: frames wait in the spool, and only alarms bring the link up"
                    );
                    has_warned = true;
                }
            }
            let wake_at = self.wake_time(step.deadline);
            tokio::select! {
                () = sleep_until(wake_at) => {}
                () = self.gateway.wakeups.uplink.notified() => {}
                Ok(()) = self.stopping.changed() => self.step(|uplink, _| uplink.handle_stopping()).await,
            }
        }
    }

    /// Makes one attempt to connect, and serves the connection until it ends. Returns how it ended, or
    /// `None` if the gateway has told central that it stops.
    async fn connect_once(&mut self) -> Option<Ending> {
        let dial =
            self.step(|uplink, readings| uplink.handle_dialing(readings.now, readings.link_bytes)).await;
        let connected = tokio::select! {
            connected = self.connector.connect(dial) => connected,
            () = wait_to_give_up(&self.gateway, &self.uplink) => Err(Ending::Unreachable),
        };
        let mut link = match connected {
            Ok(link) => link,
            Err(ending) => return Some(ending),
        };
        let outcome = self.serve(&mut link).await;
        self.connector.handle_ended(&link);
        match outcome {
            Ok(farewell) => {
                let topic = control::status_topic(&self.gateway.id);
                link.close(Publication::new(topic, control::encode(&farewell))).await;
                (farewell != Status::Stopped).then_some(Ending::HungUp)
            }
            Err(error) => {
                tracing::warn!("the uplink is down: {error}");
                Some(link.loss())
            }
        }
    }

    /// Passes messages both ways. Returns what to tell central on hanging up, or the link's failure.
    async fn serve(&self, link: &mut Connection) -> std::io::Result<Status> {
        tracing::info!("the uplink to {} is up", link.url());
        self.step(|uplink, _| uplink.handle_connected()).await;
        if let Some(terms) = link.terms(&self.gateway.id) {
            self.step(move |uplink, _| uplink.handle_terms(terms)).await;
        }
        // This copy leaves the change unseen for `wait_until_due`, in case the connection breaks.
        let mut stopping = self.stopping.clone();
        let unheard_at = Instant::now() + UNHEARD_TIMEOUT;
        let mut quiet_at = Instant::now() + LINGER;
        let mut wake_at = Instant::now();
        loop {
            let received = tokio::select! {
                // The link goes first, because it writes what is queued only while it is polled.
                biased;
                received = link.receive() => received?,
                () = self.gateway.wakeups.uplink.notified() => Vec::new(),
                Ok(()) = stopping.changed() => Vec::new(),
                () = sleep_until(wake_at) => Vec::new(),
            };
            let woken_at = Instant::now();
            let has_received = !received.is_empty();
            if has_received {
                quiet_at = woken_at + LINGER;
            }
            let is_stopping = *stopping.borrow();
            let is_quiet = woken_at >= quiet_at;
            let mut step = self
                .step(move |uplink, readings| exchange(uplink, received, readings, is_stopping, is_quiet))
                .await;
            for message in &step.to_publish {
                link.publish(message);
            }
            if has_received || !step.to_publish.is_empty() {
                self.gateway.wakeups.meter.notify();
            }
            match step.farewell {
                Ok(Some(farewell)) => return Ok(farewell),
                Ok(None) => {}
                Err(error) => {
                    pause_after_error(&error).await;
                    step.deadline = Some(Elapsed::START);
                }
            }

            wake_at = self.wake_time(step.deadline);
            if !is_quiet {
                wake_at = wake_at.min(quiet_at);
            }
            if step.is_heard {
                self.heard.store(true, Relaxed);
            } else if self.gateway.configured_link_timers().connect_every.is_some() {
                if Instant::now() >= unheard_at {
                    return Ok(Status::Offline);
                }
                wake_at = wake_at.min(unheard_at);
            }
        }
    }

    /// Runs one step of the state machine on the blocking pool, with its clock brought up to date.
    async fn step<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut Uplink, Readings) -> T + Send + 'static,
    ) -> T {
        let uplink = self.uplink.clone();
        let meter = self.connector.meter().clone();
        let origin = self.origin;
        blocking(move || {
            let mut uplink = lock(&uplink);
            let readings = Readings { now: Elapsed::from_start(origin.elapsed()), link_bytes: meter.total() };
            uplink.handle_woken(readings.now, readings.link_bytes);
            step(&mut uplink, readings)
        })
        .await
    }

    /// Returns when to wake for a deadline of the state machine.
    fn wake_time(&self, deadline: Option<Elapsed>) -> Instant {
        let latest = self.origin.elapsed() + MAX_SLEEP;
        self.origin + deadline.map_or(latest, |deadline| deadline.since_start().min(latest))
    }
}

/// Returns when the attempt to connect that is in progress should be given up.
async fn wait_to_give_up(gateway: &Gateway, uplink: &Arc<Mutex<Uplink>>) {
    loop {
        let uplink = uplink.clone();
        if blocking(move || lock(&uplink).should_give_up_dialing()).await {
            return;
        }
        gateway.wakeups.uplink.notified().await;
    }
}

/// Gives the state machine central's messages and collects its own. `is_quiet` says that central has been
/// silent for [`LINGER`].
fn exchange(
    uplink: &mut Uplink,
    received: Vec<Bytes>,
    readings: Readings,
    is_stopping: bool,
    is_quiet: bool,
) -> OnlineStep {
    if is_stopping {
        uplink.handle_stopping();
    }
    for message in received {
        if let Err(error) = uplink.handle_control(&message, now) {
            tracing::warn!("a message from central was not acted on: {error:#}");
        }
    }
    let (to_publish, farewell) = match uplink.poll(readings.now, readings.link_bytes) {
        Ok(messages) => (messages, farewell(uplink, is_stopping, is_quiet)),
        Err(error) => (Vec::new(), Err(error)),
    };
    OnlineStep { to_publish, farewell, is_heard: uplink.is_heard(), deadline: uplink.next_deadline() }
}

/// Returns what to tell central on hanging up, or `None` to stay connected. Before a stop it saves the chains.
fn farewell(uplink: &Uplink, is_stopping: bool, is_quiet: bool) -> Result<Option<Status>> {
    if is_stopping && uplink.is_settled()? {
        if let Err(error) = uplink.save_for_next_start() {
            tracing::warn!("the next start begins new chains of frames, as these cannot be kept: {error:#}");
        }
        return Ok(Some(Status::Stopped));
    }
    if is_quiet && ((uplink.wants_to_leave() && uplink.is_settled()?) || uplink.should_hang_up()) {
        return Ok(Some(Status::Offline));
    }
    Ok(None)
}

async fn pause_after_error(error: &anyhow::Error) {
    tracing::error!("the uplink cannot use the spool: {error:#}");
    sleep(RETRY_AFTER_ERROR).await;
}

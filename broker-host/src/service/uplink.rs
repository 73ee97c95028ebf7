//! Drives the [`Uplink`] over a real link.

use std::io::ErrorKind::{ConnectionReset, PermissionDenied, UnexpectedEof};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use weir_cdm::control::{self, Status};
use weir_mqtt::link::{Dialer, Link, Received};
use weir_mqtt::{Meter, Publication};

use super::now;
use crate::Gateway;
use crate::config::{self, Config};
use crate::uplink::{Ending, Uplink};

const POLL: Duration = Duration::from_millis(25);
/// How often a link that is down looks for a reason to come up.
const WATCH: Duration = Duration::from_millis(50);
/// How long a shutdown waits for central. Frames that it does not get stay in the spool.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a settled link stays up for central's next word before the gateway hangs up.
const LINGER: Duration = Duration::from_secs(2);
/// With `connect_every`: how long a link is kept up while central does not answer.
const UNHEARD_TIMEOUT: Duration = Duration::from_secs(60);
const AFTER_ERROR: Duration = Duration::from_secs(1);

pub fn dialer(whole: &Config, meter: Arc<Meter>) -> Result<Dialer> {
    let config = &whole.uplink;
    let client_id = config.client_id.clone().unwrap_or_else(|| format!("weir-{}", whole.id));
    let mut dialer = Dialer::to_any(&config.url, client_id, config.tls.as_ref(), &whole.folder)?;
    for url in config.url.iter().filter(|url| !url.tls && !url.is_loopback()) {
        tracing::warn!("the uplink to {url} is not encrypted; use mqtts://");
    }
    dialer.login = config::read_login(config.username.as_ref(), config.password.as_ref(), &whole.folder)?;
    dialer.filters = vec![format!("{}/#", control::control_topic(&whole.id))];
    dialer.will = Some(Publication::new(control::status_topic(&whole.id), control::encode(&Status::Offline)));
    dialer.meter = meter;
    dialer.may_be_slow = true;
    Ok(dialer)
}

pub struct UplinkTask {
    /// Central has answered on the link that is up.
    pub heard: Arc<AtomicBool>,
    finishing: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl UplinkTask {
    pub fn start(gateway: &Arc<Gateway>, dialer: Dialer, heard: Arc<AtomicBool>) -> Self {
        let (finishing, watcher) = watch::channel(false);
        let driver = Driver {
            uplink: Uplink::new(gateway.clone()),
            dialer,
            gateway: gateway.clone(),
            heard: heard.clone(),
            finishing: watcher,
            origin: Instant::now(),
        };
        Self { heard, finishing, task: tokio::spawn(driver.run()) }
    }

    pub fn abort(&self) {
        self.task.abort();
    }

    pub async fn finish(mut self) {
        self.finishing.send_replace(true);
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
    uplink: Uplink,
    dialer: Dialer,
    heard: Arc<AtomicBool>,
    finishing: watch::Receiver<bool>,
    origin: Instant,
}

impl Driver {
    async fn run(mut self) {
        while self.wait_until_due().await {
            let meter = self.dialer.meter.clone();
            let connections = meter.connections.load(Relaxed);
            self.dialer.keep_alive = self.uplink.handle_dialing(self.origin.elapsed(), meter.total());
            let ending = match self.dialer.connect().await {
                Err(error) => {
                    tracing::warn!("{error}; trying again");
                    let was_reached = meter.connections.load(Relaxed) > connections;
                    let was_turned_down =
                        matches!(error.kind(), PermissionDenied | UnexpectedEof | ConnectionReset);
                    if was_reached && was_turned_down { Ending::Refused } else { Ending::Unreachable }
                }
                Ok(mut link) => match self.converse(&mut link).await {
                    Err(error) => {
                        tracing::warn!("the uplink is down: {error}");
                        Ending::Lost
                    }
                    Ok(farewell) => {
                        link.publish(&self.uplink.status(&farewell));
                        link.close().await;
                        if farewell == Status::Stopped {
                            return;
                        }
                        Ending::HungUp
                    }
                },
            };
            self.heard.store(false, Relaxed);
            self.uplink.handle_ended(ending, self.origin.elapsed(), meter.total());
        }
    }

    /// Returns `false` if the gateway is stopping and its budget allows no connection.
    async fn wait_until_due(&mut self) -> bool {
        let mut has_warned = false;
        loop {
            match self.uplink.is_due(self.origin.elapsed()) {
                Ok(true) => return true,
                Ok(false) => {}
                Err(error) => complain(&error).await,
            }
            if !self.uplink.is_affordable() {
                if *self.finishing.borrow() {
                    return false;
                }
                if !has_warned {
                    tracing::warn!(
                        "the budget is spent: frames wait in the spool, and only alarms bring the link up"
                    );
                    has_warned = true;
                }
            }
            tokio::select! {
                () = sleep(WATCH) => {}
                Ok(()) = self.finishing.changed() => self.uplink.handle_stopping(),
            }
        }
    }

    /// Ends with what to say on leaving, or with the link's failure.
    async fn converse(&mut self, link: &mut Link) -> std::io::Result<Status> {
        tracing::info!("the uplink to {} is up", link.url);
        self.uplink.handle_connected();
        let mut tick = interval(POLL);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (connected, mut last_news) = (Instant::now(), Instant::now());
        loop {
            let received = tokio::select! {
                received = link.receive() => received?,
                _ = tick.tick() => Vec::new(),
            };
            if !received.is_empty() {
                last_news = Instant::now();
            }
            let finishing = *self.finishing.borrow();
            let is_quiet = last_news.elapsed() >= LINGER;
            let wants_to_leave = finishing || (is_quiet && self.uplink.wants_to_leave());
            // The spool syncs to disk, which other tasks should not wait for.
            let settled = if received.is_empty() {
                self.step(link, received, wants_to_leave)
            } else {
                tokio::task::block_in_place(|| self.step(link, received, wants_to_leave))
            };
            match settled {
                Ok(true) => return Ok(if finishing { Status::Stopped } else { Status::Offline }),
                Ok(false) if is_quiet && self.uplink.should_hang_up() => return Ok(Status::Offline),
                Ok(false) => {}
                Err(error) => complain(&error).await,
            }
            if self.uplink.is_heard() {
                self.heard.store(true, Relaxed);
            } else if connected.elapsed() >= UNHEARD_TIMEOUT && self.gateway.upkeep().connect_every.is_some()
            {
                return Ok(Status::Offline);
            }
        }
    }

    /// Returns whether the gateway wants to leave and may.
    fn step(&mut self, link: &mut Link, received: Vec<Received>, wants_to_leave: bool) -> Result<bool> {
        for (message, _) in received.into_iter().filter_map(Received::into_message) {
            if let Err(error) = self.uplink.handle_control(&message.payload, now()) {
                tracing::warn!("a message on {:?} was not acted on: {error:#}", message.topic);
            }
        }
        for message in self.uplink.poll(self.origin.elapsed(), self.dialer.meter.total())? {
            link.publish(&message);
        }
        Ok(wants_to_leave && self.uplink.is_settled()?)
    }
}

async fn complain(error: &anyhow::Error) {
    tracing::error!("the uplink cannot use the spool: {error:#}");
    sleep(AFTER_ERROR).await;
}

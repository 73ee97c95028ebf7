//! Drives the [`Uplink`] over a real link.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use weir_cdm::billing::CONNECTION;
use weir_cdm::control::{self, Status};
use weir_mqtt::link::{Backoff, Dialer, Link, Received};
use weir_mqtt::{Meter, Publication};

use super::now;
use crate::Gateway;
use crate::config::Config;
use crate::uplink::Uplink;

const POLL: Duration = Duration::from_millis(25);
/// How often a link that is down looks for a reason to come up.
const WATCH: Duration = Duration::from_millis(100);
/// How long a shutdown waits for central. Frames that it does not get stay in the spool.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// With `connect_every`: how long a settled link stays up for central's next word.
const LINGER: Duration = Duration::from_secs(2);
/// With `connect_every`: how long a link is kept up while central does not answer.
const UNHEARD_TIMEOUT: Duration = Duration::from_secs(60);
/// With `connect_every`: how soon it connects again while an alarm is unheard.
const ALARM_RETRY: Duration = Duration::from_secs(5);

pub fn dialer(whole: &Config, meter: Arc<Meter>) -> Result<Dialer> {
    let config = &whole.uplink;
    let client_id = config.client_id.clone().unwrap_or_else(|| format!("weir-{}", whole.id));
    let mut dialer = Dialer::to_any(&config.url, client_id, config.tls.as_ref(), &whole.folder)?;
    for url in config.url.iter().filter(|url| !url.tls && !url.is_loopback()) {
        tracing::warn!("the uplink to {url} is not encrypted; use mqtts://");
    }
    dialer.login = config
        .username
        .clone()
        .zip(config.password.as_ref().map(|source| source.read(&whole.folder)).transpose()?);
    dialer.filters = vec![format!("{}/#", control::control_topic(&whole.id))];
    dialer.will = Some(Publication::new(control::status_topic(&whole.id), control::encode(&Status::Offline)));
    (dialer.keep_alive, dialer.meter) = (config.keep_alive.duration(), meter);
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
            backoff: Backoff::new(Duration::ZERO),
            connect_every: None,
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
    backoff: Backoff,
    connect_every: Option<Duration>,
    heard: Arc<AtomicBool>,
    finishing: watch::Receiver<bool>,
    origin: Instant,
}

impl Driver {
    async fn run(mut self) {
        loop {
            if !self.wait_for_budget().await {
                return;
            }
            let upkeep = self.gateway.upkeep();
            self.dialer.keep_alive = duration(upkeep.keep_alive);
            self.connect_every = upkeep.connect_every.map(duration);
            self.backoff.set_longest(duration(upkeep.max_backoff));
            let (gateway, meter) = (self.gateway.clone(), self.dialer.meter.clone());
            let mut link = tokio::select! {
                link = self.dialer.reconnect(&mut self.backoff) => link,
                Ok(()) = self.finishing.changed() => {
                    self.backoff.reset();
                    continue;
                }
                () = new_alarm(&gateway) => {
                    self.backoff.reset();
                    continue;
                }
                () = budget_spent(&gateway, &meter) => continue,
            };
            tracing::info!("the uplink to {} is up", link.url);
            self.uplink.handle_connected();
            let outcome = self.converse(&mut link).await;
            self.heard.store(false, Relaxed);
            match outcome {
                Err(error) => tracing::warn!("the uplink is down: {error}"),
                Ok(farewell) => {
                    link.publish(&self.uplink.status(&farewell));
                    link.close().await;
                    if farewell == Status::Stopped {
                        return;
                    }
                    let is_urgent = gateway.spool.newest_alarm().is_ok_and(|alarm| alarm.is_some());
                    let longest = if is_urgent { ALARM_RETRY } else { Duration::MAX };
                    tokio::select! {
                        () = sleep(self.connect_every.unwrap_or_default().min(longest)) => {}
                        () = new_alarm(&gateway) => {}
                        Ok(()) = self.finishing.changed() => {}
                    }
                }
            }
        }
    }

    /// Says whether to connect, which a gateway that is stopping does not wait for.
    async fn wait_for_budget(&mut self) -> bool {
        let (since, mut told) = (Instant::now(), false);
        while !Uplink::may_connect(&self.gateway, since.elapsed()).unwrap_or(true) {
            if *self.finishing.borrow() {
                return false;
            }
            if !std::mem::replace(&mut told, true) {
                tracing::warn!(
                    "the budget is spent: frames wait in the spool, and only alarms bring the link up"
                );
            }
            sleep(WATCH).await;
        }
        true
    }

    /// A broker takes a keep-alive only on connecting.
    fn needs_other_keep_alive(&self) -> bool {
        let ratio = duration(self.gateway.upkeep().keep_alive).div_duration_f64(self.dialer.keep_alive);
        self.connect_every.is_none() && !(0.25..=1.5).contains(&ratio)
    }

    /// Ends with what to say on leaving, or with the link's failure.
    async fn converse(&mut self, link: &mut Link) -> std::io::Result<Status> {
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
            let wants_to_leave =
                finishing || (is_quiet && (self.connect_every.is_some() || self.needs_other_keep_alive()));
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
                Err(error) => {
                    tracing::error!("the uplink cannot use the spool: {error:#}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
            if self.uplink.is_heard() {
                self.backoff.reset();
                self.heard.store(true, Relaxed);
            } else if self.connect_every.is_some() && connected.elapsed() >= UNHEARD_TIMEOUT {
                return Ok(Status::Offline);
            }
        }
    }

    /// Says whether the gateway wants to leave and may.
    fn step(&mut self, link: &mut Link, received: Vec<Received>, wants_to_leave: bool) -> Result<bool> {
        for (message, _) in received.into_iter().filter_map(Received::into_message) {
            if let Err(error) = self.uplink.handle_control(&message.payload, now()) {
                tracing::warn!("a message on {:?} was not acted on: {error:#}", message.topic);
            }
        }
        self.uplink
            .poll(self.origin.elapsed(), self.dialer.meter.total())?
            .iter()
            .for_each(|message| link.publish(message));
        Ok(wants_to_leave && self.uplink.is_settled()?)
    }
}

fn duration(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.unsigned_abs())
}

async fn new_alarm(gateway: &Gateway) {
    let newest = || gateway.spool.newest_alarm().unwrap_or_default();
    let before = newest();
    while newest() <= before {
        sleep(WATCH).await;
    }
}

/// Ends when attempts to connect have used up what there was.
async fn budget_spent(gateway: &Gateway, meter: &Meter) {
    let before = meter.total();
    // A handshake that has begun is let finish: it was allowed for.
    while meter.total() < before + CONNECTION || Uplink::may_connect(gateway, Duration::ZERO).unwrap_or(true)
    {
        sleep(10 * WATCH).await;
    }
}

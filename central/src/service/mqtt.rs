//! The gateways' side: the embedded broker, or a link to an existing one.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::sleep;
use weir_cdm::control;
use weir_cdm::frame::MAX_FRAME_BYTES;
use weir_mqtt::broker::{self, Broker};
use weir_mqtt::link::{Backoff, Dialer, Link, Received};
use weir_mqtt::{Publication, Secret};
use weir_service::now;

use super::cluster::{EVENTS_TOPIC, Probes};
use super::door::Door;
use super::inbox::Offer;
use super::outbox::{self, Outgoing};
use super::packet_limit::{PacketLimit, stand_in};
use super::{Central, TICK};
use crate::config::Config;
use crate::credentials::{Authority, CENTRAL_NAME};

const MAX_PACKET: usize = MAX_FRAME_BYTES + 1_024;
/// With less of the inbox in use, central is keeping up with its broker again.
const DRAINED: f64 = 0.25;
const FULL_INBOX_POLL: Duration = Duration::from_millis(20);
/// Until the broker misses a central, its share of the frames goes nowhere.
const SHARED_KEEP_ALIVE: Duration = Duration::from_secs(10);
const FRAMES: &str = "cdm/+/+";
/// A link has proved itself when it has lasted this long.
const STEADY_LINK: Duration = Duration::from_secs(30);
/// After this many links in a row that were not steady, the waits between them may grow much longer.
const MAX_SHORT_LINKS: u32 = 3;
const MAX_FLAPPING_WAIT: Duration = Duration::from_secs(60);

/// The waits between central's links. Each new link costs every gateway a report, so only one that
/// has lasted resets them: a broker may well deliver messages, and then hang up each time.
pub(super) struct Redial {
    pub backoff: Backoff,
    usual_longest: Duration,
    short_links: u32,
}

impl Redial {
    pub fn new(usual_longest: Duration) -> Self {
        Self { backoff: Backoff::new(usual_longest), usual_longest, short_links: 0 }
    }

    pub fn handle_lost_link(&mut self, lasted: Duration) {
        if lasted >= STEADY_LINK {
            self.short_links = 0;
            self.backoff.reset();
        } else {
            self.short_links = self.short_links.saturating_add(1);
        }
        let is_flapping = self.short_links >= MAX_SHORT_LINKS;
        self.backoff.set_longest(if is_flapping { MAX_FLAPPING_WAIT } else { self.usual_longest });
    }
}

/// Gives the embedded broker's address, if there is one.
pub(super) fn start(
    config: &Config,
    listener: Option<TcpListener>,
    central: &Arc<Central>,
    outgoing: outbox::Receiver,
    tasks: &mut JoinSet<()>,
) -> Result<Option<SocketAddr>> {
    let settings = &config.broker;
    let authority = settings.certificates.then(|| Authority::open(&config.data_dir())).transpose()?;
    let tls = authority.as_ref().map(Authority::central_files).or(settings.tls.clone());
    let Some(listener) = listener else {
        let urls = settings.url.as_ref().context("[broker] needs listen or url")?;
        let usual_id = if central.is_one_of_several {
            format!("{CENTRAL_NAME}-{:x}", central.name)
        } else {
            CENTRAL_NAME.into()
        };
        let mut dialer = Dialer::to_any(
            urls,
            settings.client_id.clone().unwrap_or(usual_id),
            tls.as_ref(),
            &config.folder,
        )?;
        let password = settings.password.as_ref().map(|source| source.read(&config.folder)).transpose()?;
        // An empty password is not sent.
        dialer.login = settings.username.clone().map(|name| (name, password.unwrap_or(Secret::new(""))));
        if urls.iter().count() > 1 {
            watch_nodes(&dialer, central, tasks);
        }
        (dialer.filters, dialer.max_packet) = (vec![FRAMES.into(), "status/+".into()], MAX_PACKET);
        if central.is_one_of_several {
            dialer.filters.push(EVENTS_TOPIC.into());
            dialer.keep_alive = SHARED_KEEP_ALIVE;
            dialer.share = settings.shared_subscription.then(|| (CENTRAL_NAME.into(), FRAMES.into()));
        }
        central.health.set_broker_trouble(Some(format!("not yet connected to {}", dialer.url)));
        let limit = PacketLimit::new(settings.max_packet.map(|size| size.0));
        tasks.spawn(Relay { central: central.clone(), outgoing, limit }.run(dialer));
        return Ok(None);
    };
    let own = authority.as_ref().map(Authority::central_fingerprint).transpose()?;
    let door = Arc::new(Door::new(central.clone(), own));
    let tls = tls.map(|files| files.server(&config.folder)).transpose()?;
    let broker = Broker::start(
        listener,
        broker::Settings { tls, max_connections: settings.max_connections, max_packet: MAX_PACKET },
        door.clone(),
    )?;
    let address = broker.address();
    tracing::info!("gateways can connect to {address}");
    let broker = Arc::new(broker);
    if own.is_some() {
        tasks.spawn(door.watch_credentials(broker.clone()));
    }
    tasks.spawn(publish_all(broker, outgoing));
    Ok(Some(address))
}

fn watch_nodes(dialer: &Dialer, central: &Arc<Central>, tasks: &mut JoinSet<()>) {
    let topic = format!("centrals/{:x}/probe", central.name);
    let probes = Arc::new(Probes { central: central.clone(), topic: topic.clone(), heard: Mutex::default() });
    for (mut dialer, node) in dialer.for_each_broker().zip(0..=u8::MAX) {
        dialer.client_id += &format!("-{node}");
        (dialer.filters, dialer.keep_alive) = (vec![topic.clone()], SHARED_KEEP_ALIVE);
        tasks.spawn(probes.clone().watch(node, dialer));
    }
}

async fn publish_all(broker: Arc<Broker>, mut outgoing: outbox::Receiver) {
    while let Some(Outgoing { message, .. }) = outgoing.recv().await {
        broker.publish(&message);
    }
}

/// Carries messages between the hub and an existing broker, over one link after another.
struct Relay {
    central: Arc<Central>,
    outgoing: outbox::Receiver,
    limit: PacketLimit,
}

impl Relay {
    async fn run(mut self, dialer: Dialer) {
        let (central, mut redial) = (self.central.clone(), Redial::new(Duration::from_secs(5)));
        loop {
            while central.stands_aside() {
                sleep(TICK).await;
            }
            let mut link = dialer.reconnect(&mut redial.backoff).await;
            let is_sharing = link.is_sharing;
            let greeted = central.tell_hub(move |hub| hub.handle_connected(is_sharing, now())).await;
            tracing::info!(
                "connected to {}{}",
                link.url,
                if is_sharing { ", with a shared subscription" } else { "" }
            );
            central.health.set_broker_trouble(None);
            let began = Instant::now();
            let error = self.exchange(&mut link).await;
            tracing::warn!("lost the broker: {error}");
            central.health.set_broker_trouble(Some(format!("lost {}: {error}", link.url)));
            drop(link);
            redial.handle_lost_link(began.elapsed());
            self.limit.handle_lost_link(Instant::now());
            if let Err(error) = greeted.and(central.tell_hub(|hub| hub.handle_disconnected(now())).await) {
                tracing::error!("{error:#}");
            }
        }
    }

    /// Returns why the link has ended.
    async fn exchange(&mut self, link: &mut Link) -> std::io::Error {
        let (central, mut tick, mut was_full) = (self.central.clone(), tokio::time::interval(TICK), false);
        let standing_aside =
            || std::io::Error::other("this central has left it, as it cannot store its share");
        // What the link has not written yet still counts against the outbox.
        let mut unwritten = Vec::new();
        loop {
            let received = tokio::select! {
                Some(Outgoing { message, room }) = self.outgoing.recv() => {
                    self.publish(link, &message);
                    unwritten.push(room);
                    continue;
                }
                _ = tick.tick() => {
                    if central.stands_aside() {
                        return standing_aside();
                    }
                    match link.flush().now_or_never() {
                        Some(Ok(())) => unwritten.clear(),
                        Some(Err(error)) => return error,
                        None => {}
                    }
                    // A broker drops what a slow client leaves waiting, and a will is not sent twice.
                    if was_full && central.inbox.fill() < DRAINED {
                        was_full = false;
                        central.doubt("central fell behind its broker").await;
                    }
                    continue;
                }
                received = link.receive() => match received {
                    Ok(received) => received,
                    Err(error) => return error,
                },
            };
            for (message, _) in received.into_iter().filter_map(Received::into_message) {
                while !self.take(&message) {
                    if central.stands_aside() {
                        return standing_aside();
                    }
                    was_full = true;
                    sleep(FULL_INBOX_POLL).await;
                }
            }
        }
    }

    /// Returns false if the message has to wait for room in the inbox.
    fn take(&self, message: &Publication) -> bool {
        if message.topic == EVENTS_TOPIC {
            if let Ok(event) = control::decode(&message.payload) {
                let _ = self.central.events.send(event);
            }
            return true;
        }
        // One link carries all gateways, so one of them cannot be made to wait.
        self.central.inbox.make_room_for(message);
        self.central.inbox.offer(message) == Offer::Taken
    }

    fn publish(&mut self, link: &mut Link, message: &Publication) {
        let now = Instant::now();
        let Err(cause) = self.limit.admit(message, now) else { return link.publish(message) };
        self.central.outbox.note_unsent(message, &cause);
        if let Some(short) = stand_in(message, &cause).filter(|short| self.limit.admit(short, now).is_ok()) {
            link.publish(&short);
        }
    }
}

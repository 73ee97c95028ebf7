//! Central as the client of an existing broker, over one link after another.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::time::{interval, sleep, sleep_until};
use weir_cdm::control;
use weir_mqtt::Publication;
use weir_mqtt::link::{Backoff, Dialer, Link, Received};
use weir_service::now;

use super::cluster::EVENTS_TOPIC;
use super::inbox::{Offer, weight};
use super::packet_limit::{PacketLimit, stand_in};
use super::{Central, TICK};
use crate::config;

/// With less of the inbox in use, central is keeping up with its broker again.
const DRAINED: f64 = 0.25;
/// How often it looks for room in a full inbox, or in a full socket.
const FULL_POLL: Duration = Duration::from_millis(20);
/// The link's buffer has no limit of its own, so further messages stay in the outbox until these are written.
const MAX_UNWRITTEN_BYTES: usize = 1 << 20;
/// A link has proved itself when it has lasted this long.
const STEADY_LINK: Duration = Duration::from_secs(30);
/// After this many links in a row that were not steady, the waits between them may grow much longer.
const MAX_SHORT_LINKS: u32 = 3;
const MAX_FLAPPING_WAIT: Duration = Duration::from_secs(60);

/// The waits between central's links. Each new link costs every gateway a report, so only one that
/// has lasted resets them: a broker may well deliver messages, and then hang up each time.
pub struct Redial {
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

/// Carries messages from the broker to the inbox, and from the outbox to the broker.
pub struct BrokerClient {
    central: Arc<Central>,
    limit: PacketLimit,
    /// The least time between two publications, if the broker limits their rate.
    spacing: Option<Duration>,
}

impl BrokerClient {
    pub fn new(central: Arc<Central>, settings: &config::Broker) -> Self {
        Self {
            central,
            limit: PacketLimit::new(settings.max_packet.map(|size| size.0)),
            spacing: settings.max_publish_rate.map(|rate| Duration::from_secs(1) / rate),
        }
    }

    pub async fn run(mut self, dialer: Dialer) {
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
            let Err(error) = self.exchange(&mut link).await;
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

    /// Runs until the link ends.
    async fn exchange(&mut self, link: &mut Link) -> io::Result<std::convert::Infallible> {
        let (central, mut tick) = (self.central.clone(), interval(TICK));
        // Messages that have been read, and wait for room in the inbox.
        let mut received = VecDeque::new();
        let mut fell_behind = false;
        let mut unwritten_bytes = 0;
        let mut next_publication = None;
        loop {
            while received.pop_front_if(|message| self.accept(message)).is_some() {}
            let is_inbox_full = !received.is_empty();
            if is_inbox_full && !fell_behind {
                tracing::warn!(
                    "central's inbox is full, so it reads from its broker only as fast as it stores"
                );
                fell_behind = true;
            }
            if unwritten_bytes >= MAX_UNWRITTEN_BYTES && link.flush().now_or_never().transpose()?.is_some() {
                unwritten_bytes = 0;
            }
            let is_socket_full = unwritten_bytes >= MAX_UNWRITTEN_BYTES;
            let outgoing = async {
                if let Some(instant) = next_publication {
                    sleep_until(instant).await;
                }
                central.outbox.take().await
            };
            let incoming = async {
                if is_inbox_full {
                    link.pause(FULL_POLL).await.map(|()| Vec::new())
                } else {
                    link.receive().await
                }
            };
            tokio::select! {
                message = outgoing, if !is_socket_full => {
                    unwritten_bytes += weight(&message);
                    self.publish(link, &message);
                    next_publication = self.spacing.map(|spacing| tokio::time::Instant::now() + spacing);
                }
                news = incoming => {
                    received.extend(news?.into_iter().filter_map(Received::into_message).map(|(message, _)| message));
                }
                () = sleep(FULL_POLL), if is_socket_full => {}
                _ = tick.tick() => {
                    if central.stands_aside() {
                        return Err(io::Error::other("this central has left it, as it cannot store its share"));
                    }
                    // A broker drops what a slow client leaves waiting, and a will is not sent twice.
                    if fell_behind && central.inbox.fill() < DRAINED {
                        fell_behind = false;
                        central.doubt("central fell behind its broker").await;
                    }
                }
            }
        }
    }

    /// Returns false if the message has to wait for room in the inbox.
    fn accept(&self, message: &Publication) -> bool {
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

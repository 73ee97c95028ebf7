//! Central as the client of an existing broker, which connects again whenever its link is lost.
//!
//! A central in a cluster also drops its link while it cannot store, so that the broker gives its share of
//! the frames to the other centrals.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::time::{sleep, sleep_until};
use weir_cdm::control;
use weir_mqtt::Publication;
use weir_mqtt::link::{Dialer, Link, Received};
use weir_service::now;

use super::packet_limit::{PacketLimit, too_large_notice};
use super::reconnect::ReconnectPolicy;
use crate::config;
use crate::runtime::cluster::request_resync;
use crate::runtime::inbox::{Offer, memory_bytes};
use crate::runtime::writer::{Channels, EVENTS_TOPIC, Writer};

const MAX_RECONNECT_WAIT: Duration = Duration::from_secs(5);
/// With less than this fraction of the inbox in use, central is keeping up with its broker again.
const CAUGHT_UP_FILL: f64 = 0.25;
/// While the inbox is full the link is not read, but this often it gets the chance to send a ping.
const PAUSE_TIME: Duration = Duration::from_secs(1);
/// How often a full socket is tried again. The link cannot wait for room and for messages at once.
const FULL_SOCKET_RETRY: Duration = Duration::from_millis(20);
/// The link's buffer has no limit of its own, so further messages stay in the outbox until these are written.
const MAX_UNWRITTEN_BYTES: usize = 1 << 20;

/// Carries messages from the broker to the inbox, and from the outbox to the broker.
pub struct BrokerClient {
    writer: Writer,
    channels: Channels,
    /// Whether other centrals may be using the same store and broker.
    is_clustered: bool,
    packet_limit: PacketLimit,
    /// The shortest time between two publications. `None` if the broker does not limit their rate.
    min_publish_interval: Option<Duration>,
}

impl BrokerClient {
    pub fn new(writer: Writer, channels: Channels, is_clustered: bool, settings: &config::Broker) -> Self {
        Self {
            writer,
            channels,
            is_clustered,
            packet_limit: PacketLimit::new(settings.max_packet.map(|size| size.0)),
            min_publish_interval: settings.max_publish_rate.map(|rate| Duration::from_secs(1) / rate),
        }
    }

    /// Uses one link after another, and tells the hub as each begins and ends. Never returns.
    pub async fn run(mut self, dialer: Dialer) {
        let mut reconnect = ReconnectPolicy::new(MAX_RECONNECT_WAIT);
        loop {
            if self.is_clustered {
                self.channels.health.wait_while_store_is_lost().await;
            }
            let mut link = dialer.reconnect(&mut reconnect.backoff).await;
            let is_sharing = link.is_sharing;
            let joined =
                self.writer.run_without_timeout(move |hub| hub.handle_connected(is_sharing, now())).await;
            tracing::info!(
                "connected to {}{}",
                link.url,
                if is_sharing { ", with a shared subscription" } else { "" }
            );
            self.channels.health.set_broker_trouble(None);

            let began = Instant::now();
            let Err(error) = self.exchange(&mut link).await;
            tracing::warn!("lost the broker: {error}");
            self.channels.health.set_broker_trouble(Some(format!("lost {}: {error}", link.url)));
            drop(link);
            reconnect.handle_lost_link(began.elapsed());
            self.packet_limit.handle_lost_link(Instant::now());
            let left = self.writer.run_without_timeout(|hub| hub.handle_disconnected(now())).await;
            if let Err(error) = joined.and(left) {
                tracing::error!("{error:#}");
            }
        }
    }

    /// Moves messages both ways until the link ends.
    async fn exchange(&mut self, link: &mut Link) -> io::Result<Infallible> {
        let Channels { inbox, outbox, health, .. } = self.channels.clone();
        let mut store_is_lost = std::pin::pin!(health.wait_until_store_is_lost());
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
            } else if fell_behind && !is_inbox_full && inbox.fill() < CAUGHT_UP_FILL {
                // A broker drops what a slow client leaves waiting, and an MQTT will is not sent twice.
                fell_behind = false;
                request_resync(&self.writer, "central fell behind its broker").await;
            }
            if unwritten_bytes >= MAX_UNWRITTEN_BYTES && link.flush().now_or_never().transpose()?.is_some() {
                unwritten_bytes = 0;
            }
            let is_socket_full = unwritten_bytes >= MAX_UNWRITTEN_BYTES;
            let outgoing = async {
                if let Some(instant) = next_publication {
                    sleep_until(instant).await;
                }
                outbox.take().await
            };
            let incoming = async {
                if is_inbox_full {
                    link.pause(PAUSE_TIME).await.map(|()| Vec::new())
                } else {
                    link.receive().await
                }
            };
            tokio::select! {
                message = outgoing, if !is_socket_full => {
                    unwritten_bytes += memory_bytes(&message);
                    self.publish(link, &message);
                    next_publication = self.min_publish_interval.map(|interval| tokio::time::Instant::now() + interval);
                }
                packets = incoming => {
                    let messages = packets?.into_iter().filter_map(Received::into_message);
                    received.extend(messages.map(|(message, _)| message));
                }
                () = inbox.wait_for_room(), if fell_behind => {}
                () = sleep(FULL_SOCKET_RETRY), if is_socket_full => {}
                () = &mut store_is_lost, if self.is_clustered => {
                    return Err(io::Error::other("this central has left it, as it cannot store its share"));
                }
            }
        }
    }

    /// Passes on a message from the broker. Returns false if it has to wait for room in the inbox.
    fn accept(&self, message: &Publication) -> bool {
        if message.topic == EVENTS_TOPIC {
            if let Ok(event) = control::decode(&message.payload) {
                let _ = self.channels.events.send(event);
            }
            return true;
        }
        // One link carries all gateways, so a gateway over its share cannot be made to wait alone.
        self.channels.inbox.make_room_for(message);
        self.channels.inbox.offer(message) == Offer::Taken
    }

    /// Publishes a message or, if it is too large for the broker, a notice that says so.
    fn publish(&mut self, link: &mut Link, message: &Publication) {
        let now = Instant::now();
        let Err(cause) = self.packet_limit.admit(message, now) else {
            link.publish(message);
            return;
        };
        self.channels.outbox.note_unsent(message, &cause);
        if let Some(notice) = too_large_notice(message, &cause)
            && self.packet_limit.admit(&notice, now).is_ok()
        {
            link.publish(&notice);
        }
    }
}

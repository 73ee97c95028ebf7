//! The gateways' side: the embedded broker, or a link to an existing one.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use weir_cdm::control;
use weir_cdm::frame::MAX_FRAME_BYTES;
use weir_mqtt::Publication;
use weir_mqtt::broker::{self, Access, Broker, Peer};
use weir_mqtt::link::{Backoff, Dialer, Link, Received};
use weir_mqtt::tls::Fingerprint;
use weir_service::now;

use super::cluster::{EVENTS_TOPIC, Probes};
use super::{Central, lock};
use crate::config::Config;
use crate::credentials::{self, Authority, CENTRAL_NAME};
use crate::store::Store;

const MAX_PACKET: usize = MAX_FRAME_BYTES + 1_024;
/// Past this, senders are not read until the store has caught up.
const INBOX_BYTES: usize = 32 << 20;
/// With less of the inbox in use, central is keeping up with its broker again.
const DRAINED: f64 = 0.25;
/// For one transaction.
const BATCH_BYTES: usize = 1 << 20;
/// Each takes a lock and a savepoint. Other centrals wait for the one, and PostgreSQL is slow past 64 of the other.
const SHARED_BATCH_MESSAGES: usize = 60;
/// Until the broker misses a central, its share of the frames goes nowhere.
const SHARED_KEEP_ALIVE: Duration = Duration::from_secs(10);
const FRAMES: &str = "cdm/+/+";

/// Messages that wait for the hub.
pub struct Inbox {
    batch_messages: usize,
    queue: Mutex<(VecDeque<Publication>, usize)>,
    filled: Notify,
}

fn weight(message: &Publication) -> usize {
    256 + message.payload.len()
}

impl Inbox {
    pub fn new(store_is_shared: bool) -> Self {
        let batch_messages = if store_is_shared { SHARED_BATCH_MESSAGES } else { usize::MAX };
        Self { batch_messages, queue: Mutex::default(), filled: Notify::new() }
    }

    pub fn fill(&self) -> f64 {
        lock(&self.queue).1 as f64 / INBOX_BYTES as f64
    }

    pub fn keep_only_frames(&self) {
        let (queue, bytes) = &mut *lock(&self.queue);
        queue.retain(|message| message.topic.starts_with("cdm/"));
        *bytes = queue.iter().map(weight).sum();
    }

    /// Takes all of the messages or none.
    fn offer(&self, messages: &[Publication]) -> bool {
        let (queue, bytes) = &mut *lock(&self.queue);
        let has_room = *bytes < INBOX_BYTES;
        if has_room {
            *bytes += messages.iter().map(weight).sum::<usize>();
            queue.extend(messages.iter().cloned());
            self.filled.notify_one();
        }
        has_room
    }

    /// Safe to cancel.
    pub async fn take(&self) -> Vec<Publication> {
        loop {
            let (mut batch, mut taken) = (Vec::new(), 0);
            {
                let (queue, bytes) = &mut *lock(&self.queue);
                while let Some(message) =
                    queue.pop_front_if(|_| taken < BATCH_BYTES && batch.len() < self.batch_messages)
                {
                    taken += weight(&message);
                    batch.push(message);
                }
                *bytes -= taken;
            }
            if !batch.is_empty() {
                return batch;
            }
            self.filled.notified().await;
        }
    }
}

/// Gives the embedded broker's address, if there is one.
pub(super) fn start(
    config: &Config,
    listener: Option<TcpListener>,
    central: &Arc<Central>,
    outgoing: UnboundedReceiver<Publication>,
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
        dialer.login = settings
            .username
            .clone()
            .zip(settings.password.as_ref().map(|source| source.read(&config.folder)).transpose()?);
        if urls.iter().count() > 1 {
            watch_nodes(&dialer, central, tasks);
        }
        (dialer.filters, dialer.max_packet) = (vec![FRAMES.into(), "status/+".into()], MAX_PACKET);
        if central.is_one_of_several {
            dialer.filters.push(EVENTS_TOPIC.into());
            dialer.keep_alive = SHARED_KEEP_ALIVE;
            dialer.share = settings.shared_subscription.then(|| (CENTRAL_NAME.into(), FRAMES.into()));
        }
        *lock(&central.broker_trouble) = Some(format!("not yet connected to {}", dialer.url));
        tasks.spawn(follow(dialer, central.clone(), outgoing));
        return Ok(None);
    };
    let own = authority.as_ref().map(Authority::central_fingerprint).transpose()?;
    let door = Arc::new(Door {
        inbox: central.inbox.clone(),
        store: Mutex::new(Store::open(config.store()?)?),
        own,
    });
    let tls = tls.map(|files| files.server(&config.folder)).transpose()?;
    let broker = Broker::start(
        listener,
        broker::Settings { tls, max_connections: settings.max_connections, max_packet: MAX_PACKET },
        door.clone(),
    )?;
    let address = broker.address();
    tracing::info!("gateways can connect to {address}");
    tasks.spawn(serve(broker, door, outgoing));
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

struct Door {
    inbox: Arc<Inbox>,
    store: Mutex<Store>,
    /// Central's own certificate, if clients need one.
    own: Option<Fingerprint>,
}

impl broker::Host for Door {
    fn admit(&self, peer: &Peer) -> Result<Access, String> {
        let Some(certificate) = peer.certificate.filter(|certificate| Some(*certificate) != self.own) else {
            return if peer.certificate == self.own {
                Ok(Access::Everything)
            } else {
                Err("it has no certificate".into())
            };
        };
        let holder = lock(&self.store).holder(&certificate).map_err(|error| format!("{error:#}"))?;
        holder
            .map(|gateway| credentials::access(&gateway))
            .ok_or_else(|| "its certificate is revoked or unknown".into())
    }

    fn deliver(&self, messages: &[Publication]) -> usize {
        if self.inbox.offer(messages) { messages.len() } else { 0 }
    }
}

async fn serve(broker: Broker, door: Arc<Door>, mut outgoing: UnboundedReceiver<Publication>) {
    // `weir gateway revoke` writes to the store from another process.
    let (mut tick, mut revocations) = (tokio::time::interval(Duration::from_millis(500)), None);
    loop {
        tokio::select! {
            Some(message) = outgoing.recv() => broker.publish(&message),
            _ = tick.tick() => {
                let count = lock(&door.store).revocations().ok();
                if count.is_some() && std::mem::replace(&mut revocations, count) != count {
                    broker.review_clients();
                }
            }
        }
    }
}

async fn follow(dialer: Dialer, central: Arc<Central>, mut outgoing: UnboundedReceiver<Publication>) {
    let mut backoff = Backoff::new(Duration::from_secs(5));
    loop {
        let _ = central.stands_aside.subscribe().wait_for(|aside| !aside).await;
        let mut link = dialer.reconnect(&mut backoff).await;
        let is_sharing = link.is_sharing;
        let greeted = central.with_hub(move |hub| hub.handle_connected(is_sharing, now())).await;
        tracing::info!(
            "connected to {}{}",
            link.url,
            if is_sharing { ", with a shared subscription" } else { "" }
        );
        *lock(&central.broker_trouble) = None;
        let error = relay(&central, &mut link, &mut outgoing, &mut backoff).await;
        tracing::warn!("lost the broker: {error}");
        *lock(&central.broker_trouble) = Some(format!("lost {}: {error}", link.url));
        drop(link);
        if let Err(error) = greeted.and(central.with_hub(|hub| hub.handle_disconnected(now())).await) {
            tracing::error!("{error:#}");
        }
    }
}

async fn relay(
    central: &Arc<Central>,
    link: &mut Link,
    outgoing: &mut UnboundedReceiver<Publication>,
    backoff: &mut Backoff,
) -> std::io::Error {
    let (mut tick, mut was_full) = (tokio::time::interval(super::TICK), false);
    loop {
        let received = tokio::select! {
            Some(message) = outgoing.recv() => {
                link.publish(&message);
                continue;
            }
            _ = tick.tick() => {
                if *central.stands_aside.borrow() {
                    return std::io::Error::other("this central has left it, as it cannot store its share");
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
        backoff.reset();
        let messages = received.into_iter().filter_map(Received::into_message).map(|(message, _)| message);
        let (events, messages): (Vec<_>, Vec<_>) =
            messages.partition(|message| message.topic == EVENTS_TOPIC);
        for event in events.iter().filter_map(|message| control::decode(&message.payload).ok()) {
            let _ = central.events.send(event);
        }
        while !central.inbox.offer(&messages) {
            was_full = true;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

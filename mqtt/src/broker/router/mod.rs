//! The broker's sessions, subscriptions and retained messages. It does no I/O, reads no clock and never waits.
//!
//! Publishing puts a message in the outbox of each matching session and wakes that client's task,
//! which takes messages out as fast as its socket allows.

mod outbox;
mod retained;
mod topic;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use rumqttd::protocol::{Filter, QoS, RetainForwardRule};
use tokio::sync::Notify;
use tokio::time::Instant;

pub use outbox::{Delivery, ReceiveLimits, packet_size};
pub use topic::{is_topic, matches};

use super::access::ClientKey;
use crate::Publication;
use outbox::{Outbox, Queued};
use retained::Retained;
use topic::{literal_prefix, prefixes};

const MAX_QUEUE_BYTES: usize = 1 << 20;
/// While all messages together are larger than this, each queue is held to [`REDUCED_QUEUE_BYTES`].
const MAX_TOTAL_BYTES: usize = 64 << 20;
const REDUCED_QUEUE_BYTES: usize = 16 << 10;
const MAX_FILTER_BYTES_PER_SESSION: usize = 256 << 10;
const MAX_OFFLINE_SESSIONS_PER_OWNER: usize = 16;
/// The memory that a message or a filter uses beyond its own bytes.
const OVERHEAD: usize = 100;

/// A message, which all of its subscribers share.
pub struct Message {
    pub topic: Arc<str>,
    pub payload: Bytes,
    pub is_from_sink: bool,
    qos: QoS,
    /// The size of all messages that exist. Each counts in it until it is dropped.
    total_bytes: Arc<AtomicUsize>,
}

impl Message {
    fn new(publication: &Publication, qos: QoS, total_bytes: Arc<AtomicUsize>) -> Arc<Self> {
        // The payload is copied, because it shares the whole buffer that it was read into.
        let payload = Bytes::copy_from_slice(&publication.payload);
        let message = Self {
            topic: publication.topic.as_str().into(),
            payload,
            is_from_sink: publication.is_from_sink,
            qos,
            total_bytes,
        };
        message.total_bytes.fetch_add(message.size(), Relaxed);
        Arc::new(message)
    }

    pub fn size(&self) -> usize {
        OVERHEAD + self.topic.len() + self.payload.len()
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.size(), Relaxed);
    }
}

#[derive(Default)]
struct Session {
    filters: HashSet<String>,
    filter_bytes: usize,
    outbox: Outbox,
    /// Wakes the client's task. `None` while the client is offline.
    wake: Option<Arc<Notify>>,
    /// A message has been dropped since the outbox was last empty, and that has been logged.
    is_overflowing: bool,
}

/// A session whose client is not connected.
struct Offline {
    since: Instant,
    expiry: Duration,
    unreleased: HashSet<u16>,
}

impl Offline {
    fn has_expired(&self, now: Instant) -> bool {
        now - self.since >= self.expiry
    }
}

/// What a client finds when it connects.
pub struct Connected {
    pub is_resumed: bool,
    /// The ids of QoS 2 messages that the host has taken and the client has not yet released.
    pub unreleased: HashSet<u16>,
}

#[derive(Default)]
pub struct Router {
    sessions: BTreeMap<ClientKey, Session>,
    offline: BTreeMap<ClientKey, Offline>,
    /// Keyed by the filters' literal prefix, so that publishing does not look at every subscription.
    subscriptions: HashMap<String, BTreeMap<ClientKey, Vec<Filter>>>,
    retained: Retained,
    has_logged_full_store: bool,
    total_bytes: Arc<AtomicUsize>,
}

impl Router {
    /// Opens or resumes a session. Any earlier connection with this key must have been disconnected.
    pub fn connect(
        &mut self,
        key: &ClientKey,
        clean_start: bool,
        wake: Arc<Notify>,
        now: Instant,
    ) -> Connected {
        let resumed = self.offline.remove(key).filter(|offline| !clean_start && !offline.has_expired(now));
        if resumed.is_none() {
            self.remove_session(key);
        }
        self.sessions.entry(key.clone()).or_default().wake = Some(wake);
        Connected {
            is_resumed: resumed.is_some(),
            unreleased: resumed.map(|offline| offline.unreleased).unwrap_or_default(),
        }
    }

    /// Keeps the session for `expiry`. If more than `max_offline` are then kept, the one that has been offline longest ends.
    pub fn disconnect(
        &mut self,
        key: &ClientKey,
        expiry: Duration,
        unreleased: HashSet<u16>,
        max_offline: usize,
        now: Instant,
    ) {
        let Some(session) = self.sessions.get_mut(key).filter(|_| !expiry.is_zero()) else {
            return self.remove_session(key);
        };
        session.wake = None;
        session.outbox.disconnect();
        self.offline.insert(key.clone(), Offline { since: now, expiry, unreleased });
        let oldest = if key.same_owner(&self.offline).count() > MAX_OFFLINE_SESSIONS_PER_OWNER {
            key.same_owner(&self.offline).min_by_key(|(_, offline)| offline.since)
        } else if self.offline.len() > max_offline {
            self.offline.iter().min_by_key(|(_, offline)| (!offline.has_expired(now), offline.since))
        } else {
            None
        };
        if let Some(oldest) = oldest.map(|(oldest, _)| oldest.clone()) {
            tracing::warn!("ended the session of client {:?}, as too many sessions are offline", oldest.id);
            self.remove_session(&oldest);
        }
    }

    /// Frees the sessions that have expired. Returns when the next one expires, or `None` if none ever will.
    pub fn expire_sessions(&mut self, now: Instant) -> Option<Instant> {
        let expired: Vec<_> = self.offline.extract_if(.., |_, offline| offline.has_expired(now)).collect();
        for (key, _) in expired {
            self.remove_session(&key);
        }
        self.offline.values().filter_map(|offline| offline.since.checked_add(offline.expiry)).min()
    }

    fn remove_session(&mut self, key: &ClientKey) {
        self.offline.remove(key);
        for filter in self.sessions.remove(key).into_iter().flat_map(|session| session.filters) {
            self.remove_subscription(key, &filter);
        }
    }

    /// Adds or replaces a subscription with a valid filter, and queues the retained messages that it
    /// asks for. Returns false if the session has no room for another filter.
    pub fn subscribe(&mut self, key: &ClientKey, filter: Filter) -> bool {
        let is_new = !self.unsubscribe(key, &filter.path);
        let Some(session) = self.sessions.get_mut(key) else { return false };
        let size = OVERHEAD + filter.path.len();
        if session.filter_bytes + size > MAX_FILTER_BYTES_PER_SESSION {
            return false;
        }
        session.filter_bytes += size;
        session.filters.insert(filter.path.clone());
        let wants_retained = match filter.retain_forward_rule {
            RetainForwardRule::OnEverySubscribe => true,
            RetainForwardRule::OnNewSubscribe => is_new,
            RetainForwardRule::Never => false,
        };
        if wants_retained {
            for message in self.retained.matching(&filter.path) {
                let qos = lower(message.qos, filter.qos);
                let queued = Queued { message: message.clone(), qos, retain: true, is_stored: true };
                session.enqueue(key, queued, MAX_QUEUE_BYTES);
            }
        }
        let by_client = self.subscriptions.entry(literal_prefix(&filter.path).into()).or_default();
        by_client.entry(key.clone()).or_default().push(filter);
        true
    }

    /// Returns whether there was such a subscription.
    pub fn unsubscribe(&mut self, key: &ClientKey, filter: &str) -> bool {
        let Some(session) = self.sessions.get_mut(key) else { return false };
        if !session.filters.remove(filter) {
            return false;
        }
        session.filter_bytes -= OVERHEAD + filter.len();
        self.remove_subscription(key, filter);
        true
    }

    fn remove_subscription(&mut self, key: &ClientKey, filter: &str) {
        let prefix = literal_prefix(filter);
        let Some(by_client) = self.subscriptions.get_mut(prefix) else { return };
        let Some(filters) = by_client.get_mut(key) else { return };
        filters.retain(|other| other.path != filter);
        if filters.is_empty() {
            by_client.remove(key);
        }
        if by_client.is_empty() {
            self.subscriptions.remove(prefix);
        }
    }

    /// Routes a message from a client, or from the host if `sender` is `None`. A session with
    /// several matching filters gets it once, at the highest of their QoS.
    pub fn publish(&mut self, publication: &Publication, qos: QoS, sender: Option<&ClientKey>) {
        if publication.oversize.is_some() || (self.subscriptions.is_empty() && !publication.retain) {
            return;
        }
        let mut receivers = BTreeMap::<&ClientKey, Vec<&Filter>>::new();
        for (key, filters) in
            prefixes(&publication.topic).filter_map(|prefix| self.subscriptions.get(prefix)).flatten()
        {
            for filter in filters {
                if matches(&filter.path, &publication.topic) && !(filter.nolocal && sender == Some(key)) {
                    receivers.entry(key).or_default().push(filter);
                }
            }
        }
        if receivers.is_empty() && !publication.retain {
            return;
        }
        let is_short_of_memory = self.total_bytes.load(Relaxed) > MAX_TOTAL_BYTES;
        let max_queue_bytes = if is_short_of_memory { REDUCED_QUEUE_BYTES } else { MAX_QUEUE_BYTES };
        let message = Message::new(publication, qos, self.total_bytes.clone());
        for (key, filters) in receivers {
            let Some(session) = self.sessions.get_mut(key) else { continue };
            let wants_acknowledged = filters.iter().any(|filter| filter.qos != QoS::AtMostOnce);
            let qos = if wants_acknowledged { qos } else { QoS::AtMostOnce };
            let retain = publication.retain && filters.iter().any(|filter| filter.preserve_retain);
            if session.wake.is_some() || qos != QoS::AtMostOnce {
                session.enqueue(
                    key,
                    Queued { message: message.clone(), qos, retain, is_stored: false },
                    max_queue_bytes,
                );
            }
        }
        if publication.retain {
            let owner = sender.map(|key| key.owner.clone()).unwrap_or_default();
            if !self.retained.store(&message, owner) && !self.has_logged_full_store {
                self.has_logged_full_store = true;
                tracing::warn!(
                    "there is no room to retain the message on {:?}; this is logged only once",
                    message.topic
                );
            }
        }
    }

    /// Returns whether a connected subscriber to the topic has a queue that is half full. One that misses messages
    /// already does not count.
    pub fn is_congested(&self, topic: &str) -> bool {
        self.has_connected_subscriber(topic, |session| {
            !session.is_overflowing && session.outbox.live_bytes() >= MAX_QUEUE_BYTES / 2
        })
    }

    pub fn has_subscriber(&self, topic: &str) -> bool {
        self.has_connected_subscriber(topic, |_| true)
    }

    fn has_connected_subscriber(&self, topic: &str, is_wanted: impl Fn(&Session) -> bool) -> bool {
        prefixes(topic).filter_map(|prefix| self.subscriptions.get(prefix)).flatten().any(|(key, filters)| {
            self.sessions.get(key).is_some_and(|session| session.wake.is_some() && is_wanted(session))
                && filters.iter().any(|filter| matches(&filter.path, topic))
        })
    }

    /// Returns the client's next messages, up to the first that makes them `max_bytes` or more.
    pub fn poll_deliveries(
        &mut self,
        key: &ClientKey,
        limits: ReceiveLimits,
        max_bytes: usize,
    ) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        let mut bytes = 0;
        let Some(session) = self.sessions.get_mut(key) else { return deliveries };
        while bytes < max_bytes
            && let Some(delivery) = session.outbox.poll(limits)
        {
            bytes += delivery.message.size();
            deliveries.push(delivery);
        }
        if session.outbox.is_empty() {
            session.is_overflowing = false;
        }
        deliveries
    }

    pub fn acknowledge(&mut self, key: &ClientKey, id: u16) {
        if let Some(session) = self.sessions.get_mut(key) {
            session.outbox.acknowledge(id);
        }
    }
}

impl Session {
    fn enqueue(&mut self, key: &ClientKey, queued: Queued, max_bytes: usize) {
        if self.outbox.push(queued, max_bytes) {
            if let Some(wake) = &self.wake {
                wake.notify_one();
            }
        } else if !self.is_overflowing {
            self.is_overflowing = true;
            tracing::warn!("client {:?} misses messages, as it does not take them fast enough", key.id);
        }
    }
}

fn lower(a: QoS, b: QoS) -> QoS {
    if a < b { a } else { b }
}

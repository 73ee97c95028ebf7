//! The task that keeps the fleet's status current for the clients that watch it live.
//!
//! However many clients watch, the status is read once for all of them, and not at all while none does.
//! Each client has a channel of its own, so a new one can wait for a fresh status without disturbing the others.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use weir_service::{lock, now};

use super::changes::Signal;
use super::health::Health;
use super::readers::ReaderPool;
use super::timers::Throttle;
use crate::features::fleet;

const MIN_READ_INTERVAL: Duration = Duration::from_secs(1);
/// Time alone changes the status, as when a gateway stays silent or a budget renews, so it is read again at this age.
const MAX_STATUS_AGE: Duration = Duration::from_secs(5);
/// A new client is given no status whose read began longer than this before it subscribed.
const MAX_FIRST_STATUS_AGE: Duration = Duration::from_millis(500);

/// The latest status.
#[derive(Clone, Debug, PartialEq)]
pub enum LatestStatus {
    /// The client is waiting for its first status.
    Pending,
    Json(Arc<str>),
    /// The store cannot be read.
    Unavailable,
}

#[derive(Default)]
pub struct StatusFeed {
    state: Mutex<FeedState>,
    subscriber_added: Notify,
}

#[derive(Default)]
struct FeedState {
    last_read: Option<StatusRead>,
    subscribers: Vec<Subscriber>,
}

/// The outcome of reading the status once.
struct StatusRead {
    began: Instant,
    status: LatestStatus,
}

struct Subscriber {
    since: Instant,
    latest: watch::Sender<LatestStatus>,
}

impl Subscriber {
    /// Passes a status on, unless it is too old for this subscriber or the subscriber has it already.
    fn offer(&self, read: &StatusRead) {
        if self.since < read.began + MAX_FIRST_STATUS_AGE && *self.latest.borrow() != read.status {
            self.latest.send_replace(read.status.clone());
        }
    }
}

impl StatusFeed {
    /// Returns a channel that is pending until there is a fresh status, and holds the current one from then on.
    pub fn subscribe(&self) -> watch::Receiver<LatestStatus> {
        let (latest, updates) = watch::channel(LatestStatus::Pending);
        let subscriber = Subscriber { since: Instant::now(), latest };
        let mut state = lock(&self.state);
        if let Some(read) = &state.last_read {
            subscriber.offer(read);
        }
        state.subscribers.retain(|other| !other.latest.is_closed());
        state.subscribers.push(subscriber);
        self.subscriber_added.notify_one();
        updates
    }

    fn has_subscribers(&self) -> bool {
        lock(&self.state).subscribers.iter().any(|subscriber| !subscriber.latest.is_closed())
    }

    fn publish(&self, read: StatusRead) {
        let mut state = lock(&self.state);
        for subscriber in &state.subscribers {
            subscriber.offer(&read);
        }
        state.last_read = Some(read);
    }

    /// Reads the status whenever a client subscribes, or the store or central's health changes. Never returns.
    pub async fn run(self: Arc<Self>, readers: ReaderPool, health: Health, store_changed: Signal) {
        let mut changes = store_changed.subscribe();
        let mut throttle = Throttle::new(MIN_READ_INTERVAL);
        loop {
            while !self.has_subscribers() {
                self.subscriber_added.notified().await;
            }
            throttle.wait().await;
            changes.mark_seen();
            let began = Instant::now();
            let may_have_missed_messages = health.may_have_missed_messages();
            let read = readers.read(|store| Ok(serde_json::to_string(&fleet::status(store, now())?)?));
            let status = match read.await {
                Ok(text) => LatestStatus::Json(text.into()),
                Err(error) => {
                    tracing::error!("a request failed: {error:#}");
                    LatestStatus::Unavailable
                }
            };
            self.publish(StatusRead { began, status });
            tokio::select! {
                () = changes.changed() => {}
                () = health.wait_until_may_have_missed_messages_is(!may_have_missed_messages) => {}
                () = sleep(MAX_STATUS_AGE) => {}
                () = self.subscriber_added.notified() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_client_waits_for_a_fresh_status_and_the_others_get_no_repeat() {
        let feed = StatusFeed::default();
        let status = LatestStatus::Json("{}".into());
        let read_at = |began| StatusRead { began, status: status.clone() };
        feed.publish(read_at(Instant::now() - MAX_FIRST_STATUS_AGE));
        let mut first = feed.subscribe();
        assert_eq!(*first.borrow(), LatestStatus::Pending);
        feed.publish(read_at(Instant::now()));
        assert_eq!(*first.borrow_and_update(), status);

        let second = feed.subscribe();
        feed.publish(read_at(Instant::now()));
        assert_eq!(*second.borrow(), status);
        assert!(!first.has_changed().unwrap());
    }
}

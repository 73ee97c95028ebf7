//! The task that keeps the fleet's status current for the clients that watch it live.
//!
//! However many clients watch, the status is read once for all of them, and not at all while none does.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use weir_service::now;

use super::changes::Signal;
use super::health::Health;
use super::readers::ReaderPool;
use super::timers::Throttle;
use crate::features::fleet;

const MIN_READ_INTERVAL: Duration = Duration::from_secs(1);
/// Time alone changes the status, as when a gateway stays silent or a budget renews, so it is read again at this age.
const MAX_STATUS_AGE: Duration = Duration::from_secs(5);

/// The latest status.
#[derive(Clone, Default, PartialEq)]
pub enum LatestStatus {
    /// It has not been read since the first client began to watch.
    #[default]
    Pending,
    Json(Arc<str>),
    /// The store cannot be read.
    Unavailable,
}

#[derive(Default)]
pub struct StatusFeed {
    latest: watch::Sender<LatestStatus>,
    has_subscriber: Notify,
}

impl StatusFeed {
    /// Returns a channel that holds the current status for as long as it is kept.
    pub fn subscribe(&self) -> watch::Receiver<LatestStatus> {
        let updates = self.latest.subscribe();
        self.has_subscriber.notify_one();
        updates
    }

    /// Reads the status whenever the store or central's health has changed. Never returns.
    pub async fn run(self: Arc<Self>, readers: ReaderPool, health: Health, store_changed: Signal) {
        let mut changes = store_changed.subscribe();
        let mut throttle = Throttle::new(MIN_READ_INTERVAL);
        loop {
            while self.latest.receiver_count() == 0 {
                self.latest.send_replace(LatestStatus::Pending);
                self.has_subscriber.notified().await;
            }
            throttle.wait().await;
            changes.mark_seen();
            let was_out_of_touch = health.is_out_of_touch();
            let read = readers.read(|store| Ok(serde_json::to_string(&fleet::status(store, now())?)?));
            let status = match read.await {
                Ok(text) => LatestStatus::Json(text.into()),
                Err(error) => {
                    tracing::error!("a request failed: {error:#}");
                    LatestStatus::Unavailable
                }
            };
            if *self.latest.borrow() != status {
                self.latest.send_replace(status);
            }
            tokio::select! {
                () = changes.changed() => {}
                () = health.wait_for_out_of_touch(!was_out_of_touch) => {}
                () = sleep(MAX_STATUS_AGE) => {}
                () = self.latest.closed() => {}
            }
        }
    }
}

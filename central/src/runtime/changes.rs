//! Notifications that the store has changed, which wake the tasks that depend on it.
//!
//! A notification carries no data and may be spurious: a task that is woken reads the store.

use tokio::sync::watch;

/// The kinds of change that a task can wait for. Clones share their channels.
#[derive(Clone, Default)]
pub struct Notifications {
    /// Anything in the store may have changed.
    pub store: Signal,
    /// A gateway's alarm may be waiting to be published.
    pub alarms: Signal,
    /// A continuous query may have a new result. Only the clients that follow results subscribe.
    pub results: Signal,
    /// A webhook call may have been added, for a result or an alarm.
    pub webhook_calls: Signal,
    /// Another process may have written to the store.
    pub external: Signal,
    /// A credential may have been revoked, here or by another process.
    pub credentials: Signal,
}

impl Notifications {
    /// Announces a result that this central has stored, and the webhook calls that may have come with it.
    pub fn notify_new_result(&self) {
        self.results.notify();
        self.webhook_calls.notify();
    }

    /// Wakes every task whose work another process can cause.
    pub fn notify_external_write(&self) {
        self.external.notify();
        self.credentials.notify();
        self.store.notify();
        self.alarms.notify();
    }
}

/// One kind of change.
#[derive(Clone, Default)]
pub struct Signal(watch::Sender<()>);

impl Signal {
    pub fn notify(&self) {
        self.0.send_replace(());
    }

    pub fn has_subscribers(&self) -> bool {
        self.0.receiver_count() > 0
    }

    /// Returns a subscription to later notifications. Subscribe before the first read, so that none is missed.
    pub fn subscribe(&self) -> Subscription {
        Subscription(self.0.subscribe())
    }
}

/// One task's view of a [`Signal`]. Notifications that come while the task is busy count as one.
pub struct Subscription(watch::Receiver<()>);

impl Subscription {
    /// Waits for a notification that this subscription has not yet seen. Safe to cancel.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            // Central is stopping, and nothing will change any more.
            std::future::pending().await
        }
    }

    /// Forgets the notifications so far. Call it just before a read that will see what they announced.
    pub fn mark_seen(&mut self) {
        self.0.mark_unchanged();
    }
}

//! A *stream* is the messages on one topic filter, under one policy. Its [`Worker`] turns the
//! stream's journal into frames.
//!
//! The worker owns all of the stream's changing state. The rest of the gateway holds a [`Stream`],
//! through which it sends the worker commands, reads the [`StreamStatus`] that the worker
//! publishes, and collects what the worker has for central and for the devices.

mod causes;
mod command;
mod notices;
mod status;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use weir_cdm::control::Notice;
use weir_cdm::time::Time;
use weir_mqtt::Publication;

pub(crate) use command::Command;
pub use status::StreamStatus;
pub use worker::{Step, Worker};

use crate::journal::Journal;
use crate::lock;
pub use crate::policy_text::PolicyText;
use crate::wakeup::{Wakeup, Wakeups};
use command::CommandQueue;
use notices::{FirstWarnings, NoticeQueue};

/// Further messages for devices are dropped until the local broker has taken these.
const MAX_UNSENT_DEVICE_MESSAGES: usize = 100;

/// Returns the key of the spool's setting that holds the text of the policy which a stream last ran.
pub(crate) fn running_policy_key(stream: &str) -> String {
    format!("running/{stream}")
}

/// The handle by which other threads deal with one stream's worker.
pub struct Stream {
    pub name: String,
    pub journal: Arc<Journal>,
    commands: CommandQueue,
    /// Only the worker writes this.
    status: Mutex<StreamStatus>,
    pub(crate) notices: NoticeQueue,
    warnings: FirstWarnings,
    /// What the module wants published to devices.
    device_messages: Mutex<Vec<Publication>>,
    /// The gateway is closing, and its next start will find the stream's journal.
    expects_next_start: AtomicBool,
    worker_wakeup: Wakeup,
    wakeups: Arc<Wakeups>,
}

impl Stream {
    /// `policy` is what the worker runs until it is told otherwise.
    pub(crate) fn new(
        journal: Arc<Journal>,
        policy: Arc<PolicyText>,
        wakeups: Arc<Wakeups>,
        now: Time,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: policy.policy.name.clone(),
            journal,
            commands: CommandQueue::default(),
            status: Mutex::new(StreamStatus::new(policy, now)),
            notices: NoticeQueue::default(),
            warnings: FirstWarnings::default(),
            device_messages: Mutex::default(),
            expects_next_start: AtomicBool::new(false),
            worker_wakeup: Wakeup::default(),
            wakeups,
        })
    }

    /// Returns a copy of what the worker published after its last step.
    pub fn status(&self) -> StreamStatus {
        lock(&self.status).clone()
    }

    /// Reads part of the status without copying all of it.
    pub(crate) fn read_status<T>(&self, read: impl FnOnce(&StreamStatus) -> T) -> T {
        read(&lock(&self.status))
    }

    /// Returns the policy that the worker runs.
    pub fn policy(&self) -> Arc<PolicyText> {
        self.read_status(|status| status.policy.clone())
    }

    /// Returns whether the stream still takes messages. It stops when it is removed or the gateway closes.
    pub(crate) fn is_live(&self) -> bool {
        self.journal.live().is_some()
    }

    /// Lets the worker leave messages that it cannot merge yet to the gateway's next start. Call it before the run ends.
    pub(crate) fn expect_next_start(&self) {
        self.expects_next_start.store(true, SeqCst);
    }

    /// Returns whether messages that stay in the journal can still be merged: by this worker, or after a restart.
    fn can_merge_later(&self) -> bool {
        self.is_live() || self.expects_next_start.load(SeqCst)
    }

    /// Queues a command for the worker's next step.
    pub(crate) fn send(&self, command: Command) {
        self.commands.push(command);
        self.wake_worker();
    }

    /// Tells the worker that its journal or the choice of module has changed.
    pub(crate) fn wake_worker(&self) {
        self.worker_wakeup.notify();
    }

    /// Blocks the worker's thread until there may be work for it, or for `timeout` at most.
    pub(crate) fn wait_for_work(&self, timeout: Option<Duration>) {
        self.worker_wakeup.wait(timeout);
    }

    #[cfg(test)]
    pub(crate) fn take_worker_wakeup(&self) -> bool {
        self.worker_wakeup.take()
    }

    /// Keeps a notice for the next report to central. Returns whether it differs from those already kept.
    pub(crate) fn add_notice(&self, topic: &str, cause: &str, payload: Option<&[u8]>) -> bool {
        let is_new = self.notices.add(topic, cause, payload);
        if is_new {
            self.wakeups.uplink.notify();
        }
        is_new
    }

    /// Returns the first few different warnings that the stream's modules have given.
    pub(crate) fn warnings(&self) -> Vec<Notice> {
        self.warnings.to_vec()
    }

    pub(crate) fn take_device_messages(&self) -> Vec<Publication> {
        std::mem::take(&mut lock(&self.device_messages))
    }

    fn add_device_message(&self, message: Publication) {
        let mut messages = lock(&self.device_messages);
        if messages.len() < MAX_UNSENT_DEVICE_MESSAGES {
            messages.push(message);
        }
        drop(messages);
        self.wakeups.devices.notify();
    }

    /// Replaces the published status, and wakes the loops that act on what has changed.
    fn publish_status(&self, status: &StreamStatus) {
        let before = std::mem::replace(&mut *lock(&self.status), status.clone());
        if status.has_news_for_central(&before) {
            self.wakeups.uplink.notify();
        }
        let has_new_policy = !Arc::ptr_eq(&status.policy, &before.policy);
        if has_new_policy || (status.needs_cut && !before.needs_cut) {
            self.wakeups.cuts.notify();
            self.wakeups.meter.notify();
        }
    }
}

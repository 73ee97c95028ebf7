//! How one part of the gateway tells another that there is work for it, so that nothing polls.
//!
//! Each long-running loop does its work, finds its next deadline, and then waits on its own
//! [`Wakeup`] until that deadline or a notification, whichever comes first.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::lock;

/// An auto-reset event with one waiter, which may be a thread or an async task.
///
/// A notification is remembered until the next wait, so none is lost, and several count as one.
#[derive(Debug, Default)]
pub(crate) struct Wakeup {
    is_pending: AtomicBool,
    /// A waiting thread holds this from its check of `is_pending` until it is asleep.
    falling_asleep: Mutex<()>,
    thread: Condvar,
    task: tokio::sync::Notify,
}

impl Wakeup {
    /// Ends the wait that is under way, or else the next one. While an earlier notification is
    /// still pending, this costs one atomic operation.
    pub fn notify(&self) {
        if self.is_pending.swap(true, SeqCst) {
            return;
        }
        drop(lock(&self.falling_asleep));
        self.thread.notify_all();
        self.task.notify_waiters();
    }

    /// Blocks the thread until a notification or the end of `timeout`. `None` sets no time limit.
    pub fn wait(&self, timeout: Option<Duration>) {
        let guard = lock(&self.falling_asleep);
        let has_no_news = |_: &mut ()| !self.take();
        match timeout {
            Some(timeout) => drop(self.thread.wait_timeout_while(guard, timeout, has_no_news)),
            None => drop(self.thread.wait_while(guard, has_no_news).unwrap_or_else(PoisonError::into_inner)),
        }
    }

    /// Clears a pending notification, and returns whether there was one.
    pub fn take(&self) -> bool {
        self.is_pending.swap(false, SeqCst)
    }

    /// Waits for a notification in an async task. Cancelling the wait loses no notification.
    pub async fn notified(&self) {
        loop {
            // The future is made before the check, so that it hears a notification that follows the check.
            let notified = self.task.notified();
            if self.take() {
                return;
            }
            notified.await;
        }
    }
}

/// The wake-ups of the loops that a gateway has one of. Each stream has another for its worker.
#[derive(Debug, Default)]
pub(crate) struct Wakeups {
    /// There may be something new to send or to report to central.
    pub uplink: Wakeup,
    /// The time of the next cut may have changed.
    pub cuts: Wakeup,
    /// A journal has records that are not yet synced to disk.
    pub sync: Wakeup,
    /// There may be bytes to charge to a budget, or a budget has changed.
    pub meter: Wakeup,
    /// The workers have more to do, or the load limits have changed.
    pub shedder: Wakeup,
    /// A drill-down, a deployment or a setup may be ready to run, or the module file to watch has changed.
    pub jobs: Wakeup,
    /// A module or central has messages for the devices.
    pub devices: Wakeup,
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn notifications_before_a_wait_end_that_wait_and_no_other() {
        let wakeup = Wakeup::default();
        wakeup.notify();
        wakeup.notify();
        wakeup.wait(None);
        let began = Instant::now();
        wakeup.wait(Some(Duration::from_millis(20)));
        assert!(began.elapsed() >= Duration::from_millis(20));
    }

    #[test]
    fn a_thread_and_a_task_that_wake_each_other_lose_no_notification() {
        const ROUNDS: usize = 2_000;
        let for_thread = Wakeup::default();
        let for_task = Wakeup::default();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let longest_wait = std::thread::scope(|scope| {
            scope.spawn(|| {
                runtime.block_on(async {
                    for _ in 0..ROUNDS {
                        tokio::time::timeout(Duration::from_secs(30), for_task.notified()).await.unwrap();
                        for_thread.notify();
                    }
                });
            });
            let round = |_| {
                let began = Instant::now();
                for_task.notify();
                for_thread.wait(Some(Duration::from_secs(30)));
                began.elapsed()
            };
            (0..ROUNDS).map(round).max().unwrap()
        });
        assert!(longest_wait < Duration::from_secs(30));
    }
}

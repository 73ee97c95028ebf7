//! Records when the gateway was not listening to its devices, as when it was stopped or had lost their broker.
//!
//! The gateway cannot count messages that it never saw. So it tells central these *unobserved* times,
//! and central does not call an answer that covers one complete. The record is written to the spool
//! only when it changes.

mod history;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use weir_cdm::control::link::{Condition, Unobserved};
use weir_cdm::time::Time;

use crate::lock;
use crate::spool::Spool;
use crate::stream::Stream;
use crate::wakeup::Wakeups;
use history::ListeningHistory;

/// The key of the spool's setting that holds a [`ListeningHistory`].
const HISTORY_KEY: &str = "listening";

/// Shares the [`ListeningHistory`] between threads, and keeps it in the spool. Its methods are described there.
pub(crate) struct Listening {
    spool: Arc<Spool>,
    wakeups: Arc<Wakeups>,
    history: Mutex<ListeningHistory>,
}

impl Listening {
    pub fn new(spool: Arc<Spool>, wakeups: Arc<Wakeups>) -> Self {
        Self { spool, wakeups, history: Mutex::default() }
    }

    /// Loads the history from before this start. If the gateway crashed, the last activity of `streams`
    /// stands for when it did, so call this before any of their new runs is committed or written to.
    pub fn resume(&self, streams: &[Arc<Stream>]) -> Result<()> {
        let mut history: ListeningHistory = self.spool.setting(HISTORY_KEY)?.unwrap_or_default();
        let mut last_activity = None;
        if history.has_no_end() {
            for stream in streams {
                let committed = self.spool.runs(&stream.name)?.last().map(|run| run.watermark);
                last_activity = last_activity.max(committed).max(stream.journal.last_arrival());
            }
        }
        history.handle_start(last_activity);
        *lock(&self.history) = history;
        Ok(())
    }

    pub fn handle_listening(&self, now: Time) {
        self.change(|history| history.handle_listening(now));
    }

    pub fn handle_not_listening(&self, since: Time) {
        self.change(|history| history.handle_not_listening(since));
    }

    pub fn handle_late(&self, now: Time) {
        self.change(|history| history.handle_late(now));
    }

    pub fn handle_stop(&self, now: Time) {
        self.change(|history| history.handle_stop(now));
    }

    pub fn handle_told(&self, times: &[Unobserved]) {
        self.change(|history| history.handle_told(times));
    }

    pub fn changes(&self) -> u64 {
        lock(&self.history).changes()
    }

    pub fn report(&self, is_full: bool) -> Vec<Unobserved> {
        lock(&self.history).report(is_full)
    }

    pub fn condition(&self) -> Option<Condition> {
        lock(&self.history).condition()
    }

    /// A change that cannot be written still holds, and central is still told of it.
    fn change(&self, change: impl FnOnce(&mut ListeningHistory)) {
        let mut history = lock(&self.history);
        let before = history.clone();
        change(&mut history);
        if *history == before {
            return;
        }
        if let Err(error) = self.spool.set_setting(HISTORY_KEY, &*history) {
            tracing::error!("cannot record when the gateway was listening: {error:#}");
        }
        self.wakeups.uplink.notify();
    }
}

//! Answers drill-downs, in which a user asks for the raw readings behind a frame.
//!
//! Central sends a fetch, which names a slice and a few series. The uplink queues it here, and a background
//! job replays that slice from the journal with nothing merged. The resulting frame is called a revision,
//! and the uplink collects it. Nothing here is stored: central asks again for any answer that is lost.
//!
//! A *frame* holds readings merged with some loss, but the *journal*, a log on disk, keeps the raw messages for
//! a while; a *slice* is the part of it behind one frame.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use weir_cdm::control::Fetch;
use weir_cdm::policy::raw_policy;

use crate::journal::Journal;
use crate::lock;
use crate::modules::Modules;
use crate::replay::replay_slice;
use crate::spool::Spool;
use crate::wakeup::Wakeups;

/// Further fetches are ignored while this many wait.
const MAX_WAITING_FETCHES: usize = 1_000;

/// The gateway's answer to a fetch.
pub(crate) struct Revision {
    pub fetch: Fetch,
    /// The revised frame, or the reason why there can be none.
    pub outcome: Result<Vec<u8>, String>,
}

/// The fetches that wait for an answer, and the answers that wait for the uplink.
pub(crate) struct DrillDowns {
    spool: Arc<Spool>,
    modules: Arc<Modules>,
    wakeups: Arc<Wakeups>,
    fetches: Mutex<VecDeque<Fetch>>,
    revisions: Mutex<Vec<Revision>>,
}

impl DrillDowns {
    pub fn new(spool: Arc<Spool>, modules: Arc<Modules>, wakeups: Arc<Wakeups>) -> Self {
        Self { spool, modules, wakeups, fetches: Mutex::default(), revisions: Mutex::default() }
    }

    /// Queues a fetch, unless the same one waits already.
    pub fn queue(&self, fetch: Fetch) {
        let mut fetches = lock(&self.fetches);
        if fetches.len() < MAX_WAITING_FETCHES && !fetches.contains(&fetch) {
            fetches.push_back(fetch);
        }
        drop(fetches);
        self.wakeups.jobs.notify();
    }

    /// Returns whether a fetch or an answer waits.
    pub fn is_busy(&self) -> bool {
        !lock(&self.fetches).is_empty() || !lock(&self.revisions).is_empty()
    }

    /// Answers the oldest fetch, and returns whether there was one. `journal_of` finds a stream's journal.
    pub fn answer_next(&self, journal_of: impl FnOnce(&str) -> Option<Arc<Journal>>) -> bool {
        let Some(fetch) = lock(&self.fetches).pop_front() else { return false };
        let outcome = self.revise(&fetch, journal_of(&fetch.stream)).map_err(|error| format!("{error:#}"));
        lock(&self.revisions).push(Revision { fetch, outcome });
        self.wakeups.uplink.notify();
        true
    }

    pub fn take_revisions(&self) -> Vec<Revision> {
        std::mem::take(&mut lock(&self.revisions))
    }

    fn revise(&self, fetch: &Fetch, journal: Option<Arc<Journal>>) -> Result<Vec<u8>> {
        const EVICTED: &str = "the journal has moved on";
        let journal = journal.context("the gateway has no such stream")?;
        let mut record = self.spool.slice(&fetch.stream, fetch.run, fetch.start)?.context(EVICTED)?;
        ensure!(
            record.generation == fetch.generation,
            "the gateway was restored and has another frame for this slice"
        );
        ensure!(
            !record.checkpoint.is_damaged(),
            "the state that the slice starts from is damaged in the spool"
        );
        record.checkpoint.policy = raw_policy(&record.checkpoint.policy, Some(&fetch.series))?;
        let pipeline =
            self.modules.pipeline(&record.checkpoint).context("the module that made the frame is gone")?;
        let mut catalogue = self.spool.catalogue(&fetch.stream, record.generation)?;
        let output = replay_slice(&pipeline, &journal, &record, &mut catalogue)?.context(EVICTED)?;
        ensure!(output.frame.header.revision, "the module cannot make revisions");
        Ok(output.frame.bytes)
    }
}

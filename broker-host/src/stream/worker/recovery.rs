//! What a worker does when its module fails. The open slice is then run again, so nothing is lost.
//!
//! The worker replays parts of the slice to find the cause. A message that the module fails on is
//! *quarantined*: set aside in the spool, and counted in the ledger. A deployed module that fails too
//! often, or without any message, is rolled back. The built-in module has nothing to be rolled back
//! to, so the worker replaces its carried state or avoids the kind of cut that fails.
//!
//! The *module* is the WebAssembly code that merges a *slice*, the messages between two *cuts*, and its *carried
//! state* is what it remembers between slices. The *spool* is the gateway's database, and the *ledger* counts
//! messages by what became of them.

use anyhow::{Result, bail};
use weir_cdm::frame::Catalogue;

use super::Worker;
use crate::host::Fault;
use crate::journal::{Ahead, Reader, Record};
use crate::modules::Slot;
use crate::replay::{ReplayError, SliceEnd, replay_slice};
use crate::spool::Checkpoint;

/// A deployed module is rolled back if it fails on this many messages with no good one between them.
const MAX_FAILURES_IN_A_ROW: u32 = 3;
/// It is also rolled back after more than this many in one slice, as finding each takes several replays.
const MAX_FAILURES_PER_SLICE: usize = 20;

/// Counts the messages that a module has failed on: in a row, across slices, and in the open slice.
#[derive(Default)]
pub(super) struct FailureCounter {
    in_a_row: u32,
    in_slice: usize,
    /// The messages of committed slices that were not quarantined.
    taken: u64,
    /// How many messages the module had taken, committed or not, when it last failed.
    taken_at_last_failure: u64,
}

impl FailureCounter {
    pub fn handle_commit(&mut self, taken: u64) {
        self.taken += taken;
        self.in_slice = 0;
    }

    /// Counts a failure after `taken_of_slice` good messages of the open slice. Returns whether the module is at
    /// fault, rather than the messages.
    pub fn count(&mut self, taken_of_slice: u64) -> bool {
        let taken = self.taken + taken_of_slice;
        self.in_a_row = if taken == self.taken_at_last_failure { self.in_a_row + 1 } else { 1 };
        self.taken_at_last_failure = taken;
        self.in_slice += 1;
        self.in_a_row >= MAX_FAILURES_IN_A_ROW || self.in_slice > MAX_FAILURES_PER_SLICE
    }
}

impl Worker {
    /// Removes the cause of `fault`. `offered_to` is the position up to which the module had been
    /// offered the open slice.
    pub(super) fn recover(&mut self, fault: &Fault, offered_to: u64) -> Result<()> {
        let is_built_in = self.modules.unless_built_in(self.checkpoint.module).is_none();
        let run = self.runs[0];
        tracing::error!("the module failed on stream {}: {fault}", self.stream.name);
        if self.fails_before(run.position)? {
            // Even an empty slice fails, so no message is the cause.
            return if is_built_in { self.rebuild_state(fault) } else { self.roll_back_module(fault) };
        }
        if !self.fails_before(offered_to)? {
            // Only a periodic cut fails, which the built-in module can do without.
            self.must_flush = is_built_in;
            return if is_built_in { Ok(()) } else { self.roll_back_module(fault) };
        }
        let culprit = self.bisect(run.position, offered_to)?;
        let taken = self.taken_before(culprit);
        if self.failures.count(taken) && !is_built_in {
            return self.roll_back_module(fault);
        }
        if !is_built_in {
            self.status.trap = Some(fault.to_string());
        }
        self.quarantine_message(culprit, fault)
    }

    /// Returns the number of the open slice's messages before `position` that are not quarantined.
    pub(super) fn taken_before(&self, position: u64) -> u64 {
        let run = self.runs[0];
        let messages = self.stream.journal.messages_in(run.run, run.position..position);
        messages.saturating_sub(self.quarantine.range(..position).count() as u64)
    }

    fn roll_back_module(&self, fault: &Fault) -> Result<()> {
        self.modules.reject(&Slot::Relay, self.checkpoint.module, &self.stream.name, fault)
    }

    /// Returns the position of the record that the module fails on, given an end of the slice at
    /// which it does not fail and one at which it does.
    fn bisect(&self, mut sound: u64, mut failing: u64) -> Result<u64> {
        while failing - sound > 1 {
            let middle = sound.midpoint(failing);
            if self.fails_before(middle)? {
                failing = middle;
            } else {
                sound = middle;
            }
        }
        Ok(sound)
    }

    /// Returns whether the module fails on the open slice if that is flushed at position `end`.
    fn fails_before(&self, end: u64) -> Result<bool> {
        let mut catalogue = self.spool.catalogue(&self.stream.name, self.generation)?;
        let run = self.runs[0];
        let outcome = self.begin_slice(&self.checkpoint, run).and_then(|mut slice| {
            slice.run_to(end, &self.quarantine)?;
            slice.cut(SliceEnd { watermark: run.watermark, periodic: false, last: false }, &mut catalogue)?;
            Ok(())
        });
        match outcome {
            Ok(()) => Ok(false),
            Err(ReplayError::Fault(_)) => Ok(true),
            Err(ReplayError::Decoder(fault)) => Err(fault.into()),
            Err(ReplayError::Storage(error)) => Err(error),
        }
    }

    pub(super) fn quarantine_message(&mut self, position: u64, fault: &Fault) -> Result<()> {
        let mut reader = Reader::new(self.stream.journal.clone(), self.runs[0].run, position);
        if reader.peek()? != Ahead::Records {
            return Ok(());
        }
        match reader.records().next() {
            Some((Record::Message { topic, payload, arrival, .. }, _)) => {
                tracing::error!("a message on {topic:?} is quarantined in the spool");
                self.stream.add_notice(topic, &format!("quarantined: {fault}"), Some(payload));
                self.spool.quarantine(&self.stream.name, arrival, topic, payload, &fault.0)?;
                self.quarantine.insert(position);
            }
            // The module fails on hearing of a withheld message. That message is counted all the same.
            Some((Record::Oversize { .. } | Record::Shed { .. }, _)) => {
                self.quarantine.insert(position);
            }
            _ => {}
        }
        Ok(())
    }

    /// Replaces a carried state that the built-in module cannot use, and begins a new catalogue.
    fn rebuild_state(&mut self, fault: &Fault) -> Result<()> {
        if self.checkpoint.state.is_empty() {
            bail!("stream {} cannot run even with no carried state: {fault}", self.stream.name);
        }
        let rebuilt = self.replay_previous_slice()?;
        tracing::error!(
            "the carried state of stream {} is unusable, and is {}",
            self.stream.name,
            if rebuilt.is_some() { "rebuilt from the journal" } else { "begun anew" }
        );
        self.stream.add_notice("", "the carried state was unusable and has been replaced", None);
        self.checkpoint.state = rebuilt.unwrap_or_default();
        self.begin_generation();
        Ok(())
    }

    /// Returns the state that the slice before the open one leaves, which brings back the readings
    /// that it held over. Returns `None` if that slice cannot be replayed.
    fn replay_previous_slice(&mut self) -> Result<Option<Vec<u8>>> {
        let run = self.runs[0];
        let pipeline = self.modules.pipeline(&self.checkpoint)?;
        let Some((mut previous, _)) = self.spool.newest_slice(&self.stream.name)? else { return Ok(None) };
        if previous.slice.run != run.run || previous.slice.positions().end != run.position {
            return Ok(None);
        }
        previous.generation = self.random.u32(..);
        let mut checkpoint = self.checkpoint.clone();
        if let (Some(decoder), Some(before)) = (&mut checkpoint.decoder, previous.checkpoint.decoder.take()) {
            decoder.state = before.state;
        }
        // The state that the previous slice started from may be unusable too.
        for state in [previous.checkpoint.state.clone(), Vec::new()] {
            previous.checkpoint = Checkpoint { state, ..checkpoint.clone() };
            let outcome = replay_slice(&pipeline, &self.stream.journal, &previous, &mut Catalogue::default());
            if let Ok(Some(output)) = outcome
                && output.state.is_some()
            {
                return Ok(output.state);
            }
        }
        Ok(None)
    }
}

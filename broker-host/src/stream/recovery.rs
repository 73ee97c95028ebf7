//! What a worker does when its module fails. The slice is then run again, so nothing is lost.

use anyhow::{Result, bail};
use weir_cdm::frame::Catalogue;

use super::pass::{Trouble, run_again};
use super::worker::Worker;
use crate::host::Fault;
use crate::journal::{Ahead, Reader, Record};
use crate::spool::{Recipe, SliceRecord};

/// A deployed module is itself at fault if it fails on this many messages with no other between them,
const MAX_FAILURES_IN_A_ROW: u32 = 3;
/// or on more than this many of one slice. Finding each takes several runs of the slice.
const MAX_FAILURES_A_SLICE: usize = 20;

/// The messages that a module has failed on lately.
#[derive(Default)]
pub(super) struct Failures {
    in_a_row: u32,
    /// Messages in committed slices that the module took, in all and at its last failure.
    taken: u64,
    taken_at_last: u64,
}

impl Failures {
    pub fn handle_commit(&mut self, taken: u64) {
        self.taken += taken;
    }

    /// Counts a failure that follows so many messages of the open slice. Returns the failures in a row.
    fn count(&mut self, taken_of_slice: u64) -> u32 {
        let taken = self.taken + taken_of_slice;
        self.in_a_row = if taken == self.taken_at_last { self.in_a_row + 1 } else { 1 };
        self.taken_at_last = taken;
        self.in_a_row
    }
}

impl Worker {
    /// `offered_to` is the position up to which the module had been offered the slice.
    pub(super) fn recover(&mut self, fault: &Fault, offered_to: u64) -> Result<()> {
        let is_built_in = self.modules.unless_built_in(self.recipe.module).is_none();
        let run = self.runs[0];
        tracing::error!("the module failed on stream {}: {fault}", self.stream.name);
        if self.fails_before(run.position)? {
            return if is_built_in { self.rebuild_state(fault) } else { self.give_up_module(fault) };
        }
        if !self.fails_before(offered_to)? {
            // Only a periodic cut fails, which the built-in module can do without.
            self.flush_next = is_built_in;
            return if is_built_in { Ok(()) } else { self.give_up_module(fault) };
        }
        let culprit = self.bisect(run.position, offered_to)?;
        let messages_before = self.stream.journal.messages_in(run.run, run.position..culprit);
        let in_a_row = self.failures.count(messages_before.saturating_sub(self.quarantine.len() as u64));
        let is_module_at_fault =
            in_a_row >= MAX_FAILURES_IN_A_ROW || self.quarantine.len() >= MAX_FAILURES_A_SLICE;
        if is_module_at_fault && !is_built_in {
            return self.give_up_module(fault);
        }
        if !is_built_in {
            self.stream.state().trap = Some(fault.to_string());
        }
        self.quarantine_message(culprit, fault)
    }

    fn give_up_module(&self, fault: &Fault) -> Result<()> {
        self.modules.reject(self.recipe.module, &self.stream.name, fault)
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

    /// Whether the module fails on a slice that ends at `end`.
    fn fails_before(&self, end: u64) -> Result<bool> {
        let mut catalogue = self.spool.catalogue(&self.stream.name, self.generation)?;
        let outcome = self.begin(self.runs[0]).and_then(|mut pass| {
            pass.run_to(end, &self.quarantine)?;
            Ok(pass.cut(self.runs[0].watermark, false, false, &mut catalogue).map(drop)?)
        });
        match outcome {
            Ok(()) => Ok(false),
            Err(Trouble::Fault(_)) => Ok(true),
            Err(Trouble::Storage(error)) => Err(error),
        }
    }

    fn quarantine_message(&mut self, position: u64, fault: &Fault) -> Result<()> {
        let mut reader = Reader::new(self.stream.journal.clone(), self.runs[0].run, position);
        if reader.look()? == Ahead::Records
            && let Some((Record::Message { topic, payload, arrival, .. }, _)) = reader.records().next()
        {
            tracing::error!("a message on {topic:?} is quarantined in the spool");
            self.stream.notice(topic, &format!("quarantined: {fault}"), Some(payload));
            self.spool.quarantine(&self.stream.name, arrival, topic, payload, &fault.0)?;
            self.quarantine.insert(position);
        }
        Ok(())
    }

    /// Replaces a carried state that the built-in module cannot use. Running the slice before
    /// this one again brings back the readings that it held over.
    fn rebuild_state(&mut self, fault: &Fault) -> Result<()> {
        let (name, run) = (&self.stream.name, self.runs[0]);
        if self.recipe.state.is_empty() {
            bail!("stream {name} cannot run even with no carried state: {fault}");
        }
        let (module, limits) = (self.modules.get(&self.recipe.module)?, self.modules.limits());
        let before = self
            .spool
            .newest_slice(name)?
            .map(|(before, _)| before)
            .filter(|before| before.slice.run == run.run && before.slice.positions().end == run.position);
        let rebuilt = before.and_then(|before| {
            let states = [before.recipe.state.clone(), Vec::new()];
            let mut before = SliceRecord { generation: self.random.u32(..), ..before };
            states.into_iter().find_map(|state| {
                before.recipe = Recipe { state, ..self.recipe.clone() };
                run_again(&module, limits, &self.stream.journal, &before, &mut Catalogue::default())
                    .ok()??
                    .state
            })
        });
        tracing::error!(
            "the carried state of stream {name} is unusable, and is {}",
            if rebuilt.is_some() { "rebuilt from the journal" } else { "begun anew" }
        );
        self.stream.notice("", "the carried state was unusable and has been replaced", None);
        self.recipe.state = rebuilt.unwrap_or_default();
        self.generation = self.random.u32(..);
        Ok(())
    }
}

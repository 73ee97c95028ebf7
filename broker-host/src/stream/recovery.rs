//! What a worker does when its module fails. The slice is then run again, so nothing is lost.

use anyhow::{Result, bail};
use weir_cdm::frame::Catalogue;

use super::pass::{Trouble, run_again};
use super::worker::Worker;
use crate::host::Fault;
use crate::journal::{Ahead, Reader, Record};
use crate::spool::{Recipe, SliceRecord};

impl Worker {
    /// `offered_to` is the position up to which the module had been offered the slice.
    pub(super) fn recover(&mut self, fault: &Fault, offered_to: u64) -> Result<()> {
        if self.modules.unless_built_in(self.recipe.module).is_some() {
            return self
                .modules
                .reject(self.recipe.module, &format!("on stream {}, {fault}", self.stream.name));
        }
        tracing::error!("the built-in module failed on stream {}: {fault}", self.stream.name);
        let start = self.runs[0].position;
        if self.fails_before(start)? {
            return self.rebuild_state(fault);
        }
        if !self.fails_before(offered_to)? {
            self.flush_next = true;
            return Ok(());
        }
        let (mut sound, mut failing) = (start, offered_to);
        while failing - sound > 1 {
            let middle = sound.midpoint(failing);
            *(if self.fails_before(middle)? { &mut failing } else { &mut sound }) = middle;
        }
        self.quarantine_message(sound, fault)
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
            .slice(name, None)?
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

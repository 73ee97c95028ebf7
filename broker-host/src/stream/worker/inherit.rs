//! Keeps a stream's catalogue over a restart, by having the new generation inherit the entries of the last one.
//!
//! The *catalogue* gives meaning to the ids in frames, and each start of the gateway begins a new *generation* of it.
//! The *module*, the WebAssembly code that makes frames, keeps a copy in its *carried state*, and decides whether that
//! is worth keeping. Inheriting only saves bytes: if any step fails, the generation begins empty.
//!
//! The inherited state is stored with the generation's first frame. Until then the spool still has the state of the
//! earlier generation, from which the next start inherits again.

use weir_cdm::frame::Slice;

use super::Worker;
use crate::host::Fault;
use crate::replay::{ReplayError, replay_slice};
use crate::spool::{Checkpoint, SliceRecord};

impl Worker {
    /// Gives the worker's generation the entries of the one before, if that can be done. Call it before any step.
    pub(super) fn inherit_catalogue(&mut self) {
        match self.try_to_inherit() {
            Ok(Some(state)) => {
                self.checkpoint.state = state;
                self.is_inheritance_unused = true;
            }
            Ok(None) => {}
            Err(error) => tracing::warn!("stream {} begins an empty catalogue: {error:#}", self.stream.name),
        }
    }

    /// Records the inheritance in the spool, and returns the carried state that goes with it.
    fn try_to_inherit(&self) -> Result<Option<Vec<u8>>, ReplayError> {
        let name = &self.stream.name;
        let Some(from) = self.spool.inheritable_generation(name)? else { return Ok(None) };
        let checkpoint = Checkpoint { module: self.modules.current(name), ..self.checkpoint.clone() };
        let Some(state) = self.inherited_state(&checkpoint, from)? else { return Ok(None) };

        // A module is not trusted, so an empty slice has to show that it goes on from the spool's catalogue.
        let trial = SliceRecord {
            slice: Slice { last: true, ..Slice::default() },
            generation: self.generation,
            checkpoint: Checkpoint { state, ..checkpoint },
            ..SliceRecord::default()
        };
        let pipeline = self.modules.pipeline(&trial.checkpoint)?;
        let catalogue = self.spool.catalogue(name, from)?;
        let output = replay_slice(&pipeline, &self.stream.journal, &trial, &mut catalogue.clone())?;
        if output.is_none_or(|output| output.frame.header.additions.first != catalogue.len()) {
            return Err(
                Fault("the module's inherited state has another catalogue than the spool".into()).into()
            );
        }
        self.spool.inherit(name, self.generation, from, &catalogue)?;
        Ok(Some(trial.checkpoint.state))
    }

    /// Asks the checkpoint's module to move its state from the generation `from` to the worker's.
    fn inherited_state(&self, checkpoint: &Checkpoint, from: u32) -> Result<Option<Vec<u8>>, Fault> {
        let module = self.modules.get(&checkpoint.module)?;
        let mut instance = module.open(self.modules.limits(), &checkpoint.policy, &[], from)?;
        instance.inherit(&checkpoint.state, self.generation)
    }

    /// Begins an empty catalogue after all, if no frame has used the inherited one and it does not suit a policy
    /// that has just taken over. A worker starts under the policy that last ran, so this is how a change that was
    /// made in the config file for the restart, such as a new unit, takes effect.
    pub(super) fn review_inheritance(&mut self) {
        if self.is_inheritance_unused
            && !matches!(self.inherited_state(&self.checkpoint, self.generation), Ok(Some(_)))
        {
            self.begin_generation();
        }
    }

    /// Begins an empty catalogue under a new generation, from the next instance of the module on.
    pub(super) fn begin_generation(&mut self) {
        self.generation = self.random.u32(..);
        self.is_inheritance_unused = false;
    }
}

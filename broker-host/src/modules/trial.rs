//! Tries a new module before it runs, by replaying each stream's last *slice*, the messages behind one frame.

use std::sync::Arc;

use weir_cdm::control::Digest;
use weir_cdm::frame::{self, Catalogue, Slice};
use weir_cdm::policy::Policy;

use super::{Modules, Slot};
use crate::host::Fault;
use crate::journal::Journal;
use crate::replay::{ReplayError, replay_slice};
use crate::spool::{Checkpoint, SliceRecord};

/// A stream on which a new module is tried.
pub(crate) struct TrialStream {
    pub name: String,
    /// The text of the policy that the stream runs.
    pub policy: String,
    pub journal: Arc<Journal>,
}

impl Modules {
    /// Loads a stored module, and tries it in `slot` on every stream that would run it.
    pub(super) fn run_trials(
        &self,
        slot: &Slot,
        module: Digest,
        streams: &[TrialStream],
    ) -> Result<(), ReplayError> {
        self.release_code();
        self.get(&module)?.expect_kind(slot.kind())?;
        for stream in streams {
            self.run_trial(slot, module, stream).map_err(|error| match error {
                ReplayError::Fault(fault) | ReplayError::Decoder(fault) => {
                    Fault(format!("in its trial on stream {}, {fault}", stream.name)).into()
                }
                storage => storage,
            })?;
        }
        self.release_code();
        Ok(())
    }

    /// A relay has to accept the stream's policy and carried state. Neither kind of module may fail on the stream's
    /// last slice, or reject more of its messages than the running one did.
    fn run_trial(&self, slot: &Slot, module: Digest, stream: &TrialStream) -> Result<(), ReplayError> {
        if *slot == Slot::Relay {
            let state = self.spool.checkpoint(&stream.name)?.map(|stored| stored.state).unwrap_or_default();
            let empty_slice = SliceRecord {
                slice: Slice { last: true, ..Slice::default() },
                checkpoint: Checkpoint { module, policy: stream.policy.clone(), state, decoder: None },
                ..SliceRecord::default()
            };
            let pipeline = self.pipeline(&empty_slice.checkpoint)?;
            replay_slice(&pipeline, &stream.journal, &empty_slice, &mut Catalogue::default())?;
        }

        let Some((mut last_slice, last_frame)) = self.spool.newest_slice(&stream.name)? else {
            return Ok(());
        };
        if !self.substitute(&mut last_slice.checkpoint, slot, module, &stream.name) {
            return Ok(());
        }
        let mut catalogue = self.spool.catalogue(&stream.name, last_slice.generation)?;
        let header = frame::visit(&last_frame, &mut catalogue, drop).map_err(anyhow::Error::from)?;
        let rejected_before = header.ledger.rejected;
        // Under another generation, the relay starts a catalogue of its own.
        last_slice.generation = !last_slice.generation;
        let pipeline = self.pipeline(&last_slice.checkpoint)?;
        let replayed = replay_slice(&pipeline, &stream.journal, &last_slice, &mut Catalogue::default())?;
        let Some(output) = replayed else { return Ok(()) };
        let rejected = output.frame.header.ledger.rejected;
        if rejected > rejected_before {
            let cause = format!(
                "it rejected {rejected} messages where the running module rejected {rejected_before}"
            );
            return Err(Fault(cause).into());
        }
        Ok(())
    }

    /// Puts `module` into a past slice's checkpoint. Returns false if that slice cannot test it: because it used
    /// another decoder or none, or because the other module of the two does not load.
    fn substitute(&self, checkpoint: &mut Checkpoint, slot: &Slot, module: Digest, stream: &str) -> bool {
        match (slot, &mut checkpoint.decoder) {
            (Slot::Relay, _) => checkpoint.module = module,
            (Slot::Decoder(name), Some(decoder))
                if Policy::from_toml(&checkpoint.policy)
                    .is_ok_and(|policy| policy.decoder.as_ref() == Some(name)) =>
            {
                decoder.module = Some(module);
                checkpoint.module = self.current(stream);
            }
            (Slot::Decoder(_), _) => return false,
        }
        self.pipeline(checkpoint).is_ok()
    }
}

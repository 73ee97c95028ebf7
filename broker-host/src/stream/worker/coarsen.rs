//! Keeps a frame within the uplink's budget, by running its slice again under a coarser policy.
//!
//! The budget's `CoarseningSearch` chooses which policies to try. This file runs the trials.
//! A verbatim stream has no coarser policy, so the budget can only postpone its cuts.
//!
//! A *frame* carries the readings of a *slice*, a range of the stream's messages, merged with as much loss as
//! the stream's settings (its *policy*) allow, so a coarser policy can save bytes. The *budget* limits the
//! link's bytes in a day or a month.

use weir_cdm::frame::Catalogue;
use weir_cdm::policy::Steering;

use super::Worker;
use crate::budget::OversizeCut;
use crate::replay::{CutOutput, ReplayError, SliceEnd, SliceRun};
use crate::spool::Checkpoint;

/// The frame to commit.
pub(super) struct BudgetedCut {
    pub output: CutOutput,
    /// The text of the policy that made the frame, if that is not the stream's own.
    pub coarser_policy: Option<String>,
}

/// A frame that a coarser policy has made of the open slice.
struct Trial {
    output: CutOutput,
    policy: String,
    /// The stream's catalogue, with the entries that the frame adds.
    catalogue: Catalogue,
}

impl Worker {
    /// Cuts the open slice into a frame that the budget can pay for, or as near to that as can be had.
    /// Returns `None` if the cut is postponed. `slice` can go on afterwards, unless a coarser policy
    /// made the frame.
    pub(super) fn cut_within_budget(
        &mut self,
        slice: &mut SliceRun,
        end: SliceEnd,
    ) -> Result<Option<BudgetedCut>, ReplayError> {
        if !self.budget.is_limited() {
            let output = slice.cut(end, &mut self.catalogue)?;
            return Ok(output.map(|output| BudgetedCut { output, coarser_policy: None }));
        }
        if self.status.policy.policy.is_verbatim() {
            return self.cut_payloads(slice, end);
        }
        let period = self.status.policy.policy.period.duration();
        if end.periodic && !self.coarsening.is_due(end.watermark, period) {
            return Ok(None);
        }
        let end_position = slice.position();
        // The stream's catalogue takes only the entries of the frame that is chosen in the end.
        let mut catalogue = self.catalogue.clone();
        let Some(output) = slice.cut(end, &mut catalogue)? else { return Ok(None) };
        let full_cost = self.cost(&output);
        let allowance = self.budget.allowance(&self.stream.name, full_cost, period);
        if full_cost > allowance {
            let oversize = OversizeCut {
                period,
                watermark: end.watermark,
                periodic: end.periodic,
                first_reading: output.frame.first_reading,
                last_reading: output.frame.last_reading,
                allowance,
            };
            // The search is moved out while it runs, because its trials borrow the worker.
            let mut search = std::mem::take(&mut self.coarsening);
            let chosen = search.choose(oversize, |steering| {
                let trial = self.try_steering(steering, end_position, end);
                trial.map(|trial| trial.map(|trial| (self.cost(&trial.output), trial)))
            });
            self.coarsening = search;
            match chosen? {
                Some(trial) if self.cost(&trial.output) < full_cost => {
                    self.catalogue = trial.catalogue;
                    return Ok(Some(BudgetedCut {
                        output: trial.output,
                        coarser_policy: Some(trial.policy),
                    }));
                }
                None if self.coarsening.is_postponing() => {
                    // The instance has been cut already, so another takes its place with the slice open.
                    *slice = self.replay_open_slice(&self.checkpoint, end_position)?;
                    return Ok(None);
                }
                // No cheaper frame was chosen and the cut is not postponed, so the policy's own frame stands.
                _ => {}
            }
        }
        self.catalogue = catalogue;
        Ok(Some(BudgetedCut { output, coarser_policy: None }))
    }

    /// Cuts a verbatim stream's open slice whatever its frame costs. Returns `None` if the cut is a timed one
    /// and the stream is too far in debt for its earlier frames.
    fn cut_payloads(
        &mut self,
        slice: &mut SliceRun,
        end: SliceEnd,
    ) -> Result<Option<BudgetedCut>, ReplayError> {
        let prompt = self.status.policy.schedule().is_prompt();
        if end.periodic && !self.budget.admits_payloads(&self.stream.name, prompt) {
            return Ok(None);
        }
        let Some(output) = slice.cut(end, &mut self.catalogue)? else { return Ok(None) };
        // The allowance does not limit the frame. Asking for it records the demand that sets the stream's share.
        let period = self.status.policy.policy.period.duration();
        self.budget.allowance(&self.stream.name, self.cost(&output), period);
        Ok(Some(BudgetedCut { output, coarser_policy: None }))
    }

    /// Returns the bytes that the budget is charged for sending a cut's frame.
    pub(super) fn cost(&self, output: &CutOutput) -> u64 {
        self.budget.cost(&self.stream.name, output.frame.bytes.len())
    }

    /// Makes the open slice's frame under the stream's policy with `steering` applied. Returns `None`
    /// if that fails. The module has not then failed on the stream's own policy, so the stream goes on.
    fn try_steering(
        &self,
        steering: &Steering,
        end_position: u64,
        end: SliceEnd,
    ) -> Result<Option<Trial>, ReplayError> {
        let Ok(policy) = steering.apply(&self.checkpoint.policy) else { return Ok(None) };
        let checkpoint = Checkpoint { policy, ..self.checkpoint.clone() };
        let mut catalogue = self.catalogue.clone();
        let outcome = self.replay_open_slice(&checkpoint, end_position).and_then(|mut slice| {
            if slice.position() != end_position {
                return Ok(None);
            }
            Ok(Some(slice.force_cut(end, &mut catalogue)?))
        });
        match outcome {
            Ok(output) => Ok(output.map(|output| Trial { output, policy: checkpoint.policy, catalogue })),
            Err(ReplayError::Fault(fault)) => {
                tracing::warn!("stream {} cannot be made coarser: {fault}", self.stream.name);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Runs the open slice up to `end_position` in a new instance. Its events are dropped, as they
    /// were acted on when the slice was first run.
    fn replay_open_slice(&self, checkpoint: &Checkpoint, end_position: u64) -> Result<SliceRun, ReplayError> {
        let mut slice = self.begin_slice(checkpoint, self.runs[0])?;
        slice.run_to(end_position, &self.quarantine)?;
        slice.events.clear();
        Ok(slice)
    }
}

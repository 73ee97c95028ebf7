//! Making a frame again, coarser, when the budget cannot pay for it as it is.

use weir_cdm::frame::Catalogue;
use weir_cdm::policy::Steering;
use weir_cdm::time::Time;

use super::pass::{Cut, Pass, Trouble};
use super::worker::Worker;
use crate::budget::Occasion;
use crate::lock;
use crate::spool::Recipe;

/// How a slice is to end.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub watermark: Time,
    pub periodic: bool,
    pub last: bool,
}

impl Worker {
    /// The frame, and the policy that made it if that is not the one that runs. Gives nothing if the
    /// cut is put off. Either way `pass` can go on, unless another policy made the frame.
    pub(super) fn cut_within_budget(
        &mut self,
        pass: &mut Pass,
        Ending { watermark, periodic, last }: Ending,
    ) -> Result<Option<(Cut, Option<String>)>, Trouble> {
        let period = self.stream.state().running.policy.period.nanos();
        if !lock(&self.purse).is_limited() {
            return Ok(pass.cut(watermark, periodic, last, &mut self.catalogue)?.map(|cut| (cut, None)));
        }
        if periodic && !self.thrift.is_due(watermark, period) {
            return Ok(None);
        }
        let (end, mut catalogue) = (pass.position(), self.catalogue.clone());
        let Some(cut) = pass.cut(watermark, periodic, last, &mut catalogue)? else { return Ok(None) };
        let wanted = self.cost(&cut);
        let allowance = lock(&self.purse).allowance(&self.stream.name, wanted, period);
        if wanted > allowance {
            let occasion = Occasion { period, watermark, periodic, times: cut.made.times, allowance };
            let mut thrift = std::mem::take(&mut self.thrift);
            let chosen = thrift.choose(occasion, |steering| {
                self.attempt(steering, end, Ending { watermark, periodic, last })
            });
            self.thrift = thrift;
            match chosen? {
                Some((coarser, policy, catalogue)) if self.cost(&coarser) < wanted => {
                    self.catalogue = catalogue;
                    return Ok(Some((coarser, Some(policy))));
                }
                None if self.thrift.is_putting_off() => {
                    *pass = self.replay(&self.recipe, end)?;
                    return Ok(None);
                }
                _ => {}
            }
        }
        self.catalogue = catalogue;
        Ok(Some((cut, None)))
    }

    pub(super) fn cost(&self, cut: &Cut) -> u64 {
        lock(&self.purse).cost(&self.stream.name, cut.made.bytes.len())
    }

    /// A module that fails on a coarser policy has not failed on the stream's own, so the stream goes on.
    #[expect(
        clippy::type_complexity,
        reason = "it is the cost and the frame, as `Thrift::choose` takes them"
    )]
    fn attempt(
        &self,
        steering: &Steering,
        end: u64,
        Ending { watermark, periodic, last }: Ending,
    ) -> Result<Option<(u64, (Cut, String, Catalogue))>, Trouble> {
        let Ok(policy) = steering.apply(&self.recipe.policy) else { return Ok(None) };
        let (recipe, mut catalogue) = (Recipe { policy, ..self.recipe.clone() }, self.catalogue.clone());
        let made = self.replay(&recipe, end).and_then(|mut pass| {
            Ok(if pass.position() == end {
                Some(pass.cut_surely(watermark, periodic, last, &mut catalogue)?)
            } else {
                None
            })
        });
        match made {
            Ok(cut) => Ok(cut.map(|cut| (self.cost(&cut), (cut, recipe.policy, catalogue)))),
            Err(Trouble::Fault(fault)) => {
                tracing::warn!("stream {} cannot be made coarser: {fault}", self.stream.name);
                Ok(None)
            }
            Err(trouble) => Err(trouble),
        }
    }

    /// The open slice, run up to `end`. Its events have been acted on already.
    fn replay(&self, recipe: &Recipe, end: u64) -> Result<Pass, Trouble> {
        let mut pass = self.begin_with(recipe, self.runs[0])?;
        pass.run_to(end, &self.quarantine)?;
        pass.events.clear();
        Ok(pass)
    }
}

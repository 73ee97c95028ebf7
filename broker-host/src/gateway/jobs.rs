//! The gateway's slow jobs: answering drill-downs, and trying out and switching to new modules.
//!
//! A *drill-down* is a user's request for raw readings. A *module* is WebAssembly code: the relay, which merges
//! readings, or a decoder, which reads payloads for it. `now` is a function throughout, as a job may take seconds.

use std::io::{Read, Seek};
use std::sync::Arc;

use anyhow::Result;
use weir_cdm::control::modules::ModulesReport;
use weir_cdm::time::Time;

use super::Gateway;
use crate::modules::{Slot, TrialStream};
use crate::stream::Stream;

impl Gateway {
    /// Returns whether a user waits for a drill-down or a deployment.
    pub(crate) fn is_serving(&self) -> bool {
        self.drill_downs.is_busy() || self.deployer.is_busy()
    }

    /// Does one piece of slow work: answers a drill-down, or tries out and installs a module that has
    /// arrived. Returns whether there was any.
    pub fn run_background_job(&self, now: impl Fn() -> Time) -> Result<bool> {
        if self.drill_downs.answer_next(|name| Some(self.stream(name)?.journal.clone())) {
            return Ok(true);
        }
        let outcome = self.deployer.install_ordered(&self.trial_streams());
        self.switch_modules_after(outcome, now)
    }

    /// Tries out and installs the content of a slot's watched file, unless it has been dealt with before.
    pub(crate) fn install_watched(
        &self,
        slot: &Slot,
        file: impl Read + Seek,
        now: impl Fn() -> Time,
    ) -> Result<()> {
        let outcome = self.deployer.install_watched(slot, file, &self.trial_streams());
        self.switch_modules_after(outcome, now).map(drop)
    }

    /// Returns the state of the decoders. A deployment is not complete until every stream that names its decoder
    /// has switched to it.
    pub(crate) fn modules_report(&self) -> ModulesReport {
        let mut report = self.modules.report();
        let streams = self.live_streams();
        for (name, decoder) in &mut report.decoders {
            let is_switching = |stream: &Arc<Stream>| {
                let wanted = self.modules.usable_decoders(name, &stream.name).first().copied();
                uses(stream, &Slot::Decoder(name.clone()))
                    && stream.read_status(|status| status.decoder != wanted)
            };
            if streams.iter().any(is_switching) {
                decoder.deployment = decoder.deployment.saturating_sub(1);
            }
        }
        report
    }

    /// Takes the `outcome` of an installation, and returns whether there was a module to deal with.
    /// Workers change modules only between slices, so the streams that use its slot are cut.
    fn switch_modules_after(&self, outcome: Result<Option<Slot>>, now: impl Fn() -> Time) -> Result<bool> {
        match &outcome {
            Ok(None) => return Ok(false),
            Ok(Some(slot)) => self.intake.cut(|stream| uses(stream, slot), &now),
            // A choice of module holds even if it could not be written to the spool.
            Err(_) => {}
        }
        self.streams().iter().for_each(|stream| stream.wake_worker());
        self.wakeups.uplink.notify();
        outcome.map(|_| true)
    }

    fn live_streams(&self) -> Vec<Arc<Stream>> {
        self.streams().into_iter().filter(|stream| stream.is_live()).collect()
    }

    fn trial_streams(&self) -> Vec<TrialStream> {
        let describe = |stream: Arc<Stream>| TrialStream {
            name: stream.name.clone(),
            policy: stream.policy().text.clone(),
            journal: stream.journal.clone(),
        };
        self.live_streams().into_iter().map(describe).collect()
    }
}

fn uses(stream: &Stream, slot: &Slot) -> bool {
    match slot {
        Slot::Relay => true,
        Slot::Decoder(name) => stream.policy().policy.decoder.as_ref() == Some(name),
    }
}

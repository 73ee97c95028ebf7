//! Chooses a stream's decoder, the module that reads its payloads for the relay, and deals with one that fails.
//!
//! None of this may cost another stream anything. A message that the decoder fails on is *quarantined*, which
//! counts it and sets it aside, and the slice goes on. A decoder that fails too often is rolled back. If there is
//! none to go back to, one that only traps is kept, since that is cheap and it may read other devices' messages.
//!
//! A stream without a decoder leaves its messages in the *journal*, the log of raw messages, until one is installed.
//! A full journal would hold up every device, so the stream rejects its oldest messages before it comes to that.
//! It rejects them all if it is removed, or if the gateway stops with the journal in memory.

use std::time::Duration;

use anyhow::Result;
use weir_cdm::time::{Time, TimeExt};

use super::Worker;
use super::recovery::FailureCounter;
use crate::host::FailedCall;
use crate::modules::Slot;
use crate::spool::DecoderCheckpoint;

/// A stream waits for its decoder until this fraction of its journal is taken.
const MAX_WAITING_FILL: f64 = 0.5;
/// A decoder that runs out of time this often within [`TIMEOUT_WINDOW`] is withdrawn, even if it is the last.
const MAX_TIMEOUTS: u32 = 3;
const TIMEOUT_WINDOW: Duration = Duration::from_secs(600);
/// Setting a message aside is a synced write, so beyond this many in one slice they are only counted.
const MAX_SET_ASIDE_PER_SLICE: usize = 3;

/// How the decoder that runs has failed so far.
#[derive(Default)]
pub(super) struct DecoderFailures {
    pub messages: FailureCounter,
    timeouts: u32,
    first_timeout: Time,
}

impl DecoderFailures {
    /// Counts a call that ran out of time, and returns whether there have been too many.
    fn count_timeout(&mut self, now: Time) -> bool {
        if self.timeouts == 0 || now.since(self.first_timeout) > TIMEOUT_WINDOW {
            self.timeouts = 0;
            self.first_timeout = now;
        }
        self.timeouts += 1;
        self.timeouts >= MAX_TIMEOUTS
    }
}

impl Worker {
    /// Moves to the decoder that the policy names, and returns whether that changes the checkpoint. Call it only
    /// while the open slice has no messages.
    pub(super) fn switch_decoder(&mut self) -> bool {
        let name = self.status.policy.policy.decoder.as_deref();
        let usable =
            name.map(|name| self.modules.usable_decoders(name, &self.stream.name)).unwrap_or_default();
        let module = usable.into_iter().find(|digest| self.modules.get(digest).is_ok());
        self.status.decoder = module;
        let is_unchanged = match &self.checkpoint.decoder {
            Some(running) => name.is_some() && running.module == module,
            None => name.is_none(),
        };
        if is_unchanged {
            return false;
        }
        let state = self.checkpoint.decoder.take().map(|decoder| decoder.state).unwrap_or_default();
        self.checkpoint.decoder = name.map(|_| DecoderCheckpoint { module, state });
        // This decoder may well read what the other failed on.
        self.quarantine.clear();
        self.decoder_failures = DecoderFailures::default();
        self.status.decoder_trap = None;
        true
    }

    /// Returns why the stream waits, if it has no module for its decoder and can keep its messages.
    pub(super) fn reason_to_wait(&self) -> Option<String> {
        let name = self.status.policy.policy.decoder.as_ref()?;
        let can_keep = self.stream.can_merge_later() && self.stream.journal.fill() < MAX_WAITING_FILL;
        (self.status.decoder.is_none() && can_keep).then(|| {
            format!(
                "it has no decoder {name} to run, and keeps its messages until `weir deploy` or module.decoders gives it one"
            )
        })
    }

    /// Deals with the decoder's failure on the message at `position`. Returns whether the open slice can go on.
    /// If not, the decoder has been rolled back, and the slice has to be run again.
    pub(super) fn recover_decoder(&mut self, failure: &FailedCall, position: u64, now: Time) -> Result<bool> {
        let name = self.status.policy.policy.decoder.clone().unwrap_or_default();
        let stream = &self.stream.name;
        let taken = self.taken_before(position);
        let fails_often = self.decoder_failures.messages.count(taken);
        let is_too_slow = failure.is_timeout && self.decoder_failures.count_timeout(now);
        let usable = self.modules.usable_decoders(&name, stream);
        if let Some(running) = self.status.decoder
            && self.modules.is_installed(&name, running)
            && (is_too_slow || (fails_often && usable.iter().any(|other| *other != running)))
        {
            let rolled_back = self.modules.reject(&Slot::Decoder(name), running, stream, &failure.fault);
            self.stream.wakeups.uplink.notify();
            return rolled_back.map(|()| false);
        }
        self.status.decoder_trap = Some(failure.fault.to_string());
        if self.quarantine.len() < MAX_SET_ASIDE_PER_SLICE {
            self.quarantine_message(position, &failure.fault)?;
        }
        self.quarantine.insert(position);
        Ok(true)
    }
}

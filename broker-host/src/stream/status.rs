//! What a stream's worker publishes about itself, for the intake, the shedder, the uplink and `/metrics`.
//!
//! The worker reads the stream's raw messages from a log, the *journal*, and feeds them to a WebAssembly
//! *module* that merges their readings as the stream's settings, its *policy*, say. At each *cut* the messages
//! since the last one, a *slice*, become a *frame* for central, the server. The *live run* is the part of the
//! journal written since the gateway started.

use std::sync::Arc;
use std::time::Duration;

use weir_cdm::cause::CauseCounts;
use weir_cdm::control::Digest;
use weir_cdm::ledger::Ledger;
use weir_cdm::time::Time;
use weir_service::metrics::Durations;

use super::causes::CauseTally;
use crate::policy_text::PolicyText;

/// A snapshot of one worker after a step. Its counters start at zero with the worker.
#[derive(Clone, Debug)]
pub struct StreamStatus {
    /// The policy that the worker runs.
    pub policy: Arc<PolicyText>,
    /// The deployed module that the worker runs, or `None` for the built-in one.
    pub module: Option<Digest>,
    /// The module that the worker runs as the policy's decoder.
    pub decoder: Option<Digest>,
    /// The worker leaves its messages in the journal, because the policy's decoder is missing.
    pub(crate) awaits_decoder: bool,
    /// What has become of the messages in committed slices.
    pub ledger: Ledger,
    pub(crate) causes: CauseTally,
    /// The version of a policy from central that was refused, and why.
    pub(crate) policy_error: Option<(u64, String)>,
    /// Why the worker cannot go on, for as long as it cannot.
    pub(crate) failure: Option<String>,
    /// How the deployed module that runs last failed on a message.
    pub(crate) trap: Option<String>,
    /// The same for the decoder that runs.
    pub(crate) decoder_trap: Option<String>,
    /// The worker holds messages or readings that are in no frame yet.
    pub(crate) needs_cut: bool,
    /// The worker's last step found nothing more to read in the journal.
    pub(crate) is_caught_up: bool,
    /// The worker has caught up, needs no cut, and has seen no message for a period.
    pub(crate) is_idle: bool,
    /// The readings before this time are in committed frames, except for those that are late.
    pub(crate) watermark: Time,
    /// The watermark was taken from the clock while the stream was idle, and no message has been read since.
    pub(crate) is_watermark_from_clock: bool,
    /// How far behind the watermark late readings may be.
    pub(crate) lateness: Duration,
    /// The position in the live run up to which the worker has read.
    pub(crate) read_to: u64,
    /// The worker has read every message that had arrived by this time.
    pub(crate) read_until: Time,
    /// The size of all committed frames.
    pub(crate) frame_bytes: u64,
    /// The number of frames that a budget made coarser than their policy.
    pub(crate) coarsened_frames: u64,
    /// The times from a message's arrival until the module is given it.
    pub(crate) latency: Durations,
}

impl StreamStatus {
    pub(super) fn new(policy: Arc<PolicyText>, now: Time) -> Self {
        let watermark = policy.schedule().watermark_at(now);
        Self {
            policy,
            module: None,
            decoder: None,
            awaits_decoder: false,
            ledger: Ledger::default(),
            causes: CauseTally::default(),
            policy_error: None,
            failure: None,
            trap: None,
            decoder_trap: None,
            needs_cut: false,
            is_caught_up: false,
            is_idle: false,
            watermark,
            is_watermark_from_clock: false,
            lateness: Duration::ZERO,
            read_to: 0,
            read_until: watermark,
            frame_bytes: 0,
            coarsened_frames: 0,
            latency: Durations::default(),
        }
    }

    /// Returns the values left out and the rows retimed in committed slices, by cause. They add up to the ledger's
    /// sums.
    pub fn causes(&self) -> &CauseCounts {
        self.causes.committed()
    }

    /// Returns whether anything has changed since `before` that may call for a report to central.
    /// The watermark and the counters do not: frames carry those.
    pub(super) fn has_news_for_central(&self, before: &Self) -> bool {
        !Arc::ptr_eq(&self.policy, &before.policy)
            || self.module != before.module
            || self.decoder != before.decoder
            || self.policy_error != before.policy_error
            || self.failure != before.failure
            || self.trap != before.trap
            || self.decoder_trap != before.decoder_trap
            || self.lateness != before.lateness
            || self.is_idle != before.is_idle
            // A stream is reported as idle only once it has read all of its journal.
            || (self.is_idle && self.read_to != before.read_to)
    }
}

//! Learns how large a message the link carries. Brokers do not say, so the limit is inferred from losses.
//!
//! A few losses in a row set the limit to half the size that was lost. The losses may have had another
//! cause, so the limit is later lifted on trial.

use std::time::Duration;

use weir_cdm::control::link::Condition;
use weir_cdm::units::Size;

use super::Elapsed;

/// Every broker accepts a message of this size.
pub(super) const MIN_LIMIT_BYTES: usize = 900;
/// The losses in a row that lower the limit, if the size is over twice the largest that has arrived.
const LOSSES_IF_UNTRIED: u32 = 2;
/// The losses in a row that lower the limit, for any other size.
const LOSSES_IF_TRIED: u32 = 4;
/// How long a limit is in force before its first trial. Each failed trial makes that four times as long.
const FIRST_TRIAL_AFTER: Duration = Duration::from_secs(3_600);
/// Further failed trials lengthen the wait no more.
const MAX_FAILED_TRIALS: u32 = 4;

/// What is known of the link's limit. All sizes are in bytes.
#[derive(Debug, Default)]
pub(super) struct PieceSize {
    limit: Limit,
    largest_arrived: usize,
    /// The number of losses since a message of about the lost size last arrived.
    losses: u32,
    /// The size of the message that was lost last.
    last_lost: usize,
    failed_trials: u32,
}

#[derive(Clone, Copy, Debug, Default)]
enum Limit {
    #[default]
    Unknown,
    /// The first arrival after `until` lifts the limit.
    InForce { bytes: usize, until: Elapsed },
    /// The limit is lifted on trial. One loss of a larger message puts it back in force, and the arrival of
    /// one that is twice as large ends it.
    Lifted { bytes: usize },
}

impl PieceSize {
    /// Returns the most bytes that a message may have.
    pub fn limit(&self, max_frame: usize) -> usize {
        match self.limit {
            Limit::InForce { bytes, .. } => bytes.min(max_frame),
            Limit::Unknown | Limit::Lifted { .. } => max_frame,
        }
    }

    /// Returns whether there has been a loss, and no message of this size has ever arrived.
    pub fn is_in_doubt(&self, size: usize) -> bool {
        self.losses > 0 && size > self.largest_arrived.max(MIN_LIMIT_BYTES)
    }

    /// Takes the size of the largest of the messages that were lost together. Returns whether the
    /// limit was lowered.
    pub fn handle_lost(&mut self, size: usize, now: Elapsed) -> bool {
        if size <= MIN_LIMIT_BYTES || size > self.limit(usize::MAX) {
            return false;
        }
        self.losses += 1;
        self.last_lost = size;
        let needed = if size > 2 * self.largest_arrived { LOSSES_IF_UNTRIED } else { LOSSES_IF_TRIED };
        let bytes = match self.limit {
            Limit::Lifted { bytes } if size > bytes => {
                self.failed_trials = MAX_FAILED_TRIALS.min(self.failed_trials + 1);
                bytes
            }
            _ if self.losses >= needed => MIN_LIMIT_BYTES.max(size / 2),
            _ => return false,
        };
        self.limit = Limit::InForce { bytes, until: now + FIRST_TRIAL_AFTER * 4_u32.pow(self.failed_trials) };
        true
    }

    /// Notes that a message of this size has reached central.
    pub fn handle_arrived(&mut self, size: usize, now: Elapsed) {
        self.largest_arrived = self.largest_arrived.max(size);
        // Pieces are a little smaller than the limit, so three quarters of the size in doubt is enough.
        if size >= self.limit(self.last_lost) / 4 * 3 {
            self.losses = 0;
        }
        match self.limit {
            Limit::InForce { bytes, until } if now >= until => self.limit = Limit::Lifted { bytes },
            Limit::Lifted { bytes } if size >= 2 * bytes => {
                self.limit = Limit::Unknown;
                self.failed_trials = 0;
            }
            // There is no limit, or it is not yet due to be lifted, or this message is too small to disprove it.
            _ => {}
        }
    }

    /// Returns a warning while the limit is below the configured `max_frame`.
    pub fn condition(&self, max_frame: usize) -> Option<Condition> {
        let limit = self.limit(max_frame);
        (limit < max_frame).then(|| {
            let message = format!(
                "large messages did not arrive, so frames go in pieces of {}; if the broker has a packet limit, set uplink.max_frame below it",
                Size(limit as u64)
            );
            Condition::new(Condition::PACKET_LIMIT, message)
        })
    }
}

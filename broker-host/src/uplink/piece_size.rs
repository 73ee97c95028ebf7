//! How large a message the link carries. Brokers do not say, so it is learnt from what is lost.

use std::time::Duration;

use weir_cdm::control::link::Condition;
use weir_cdm::units::Size;

use super::Elapsed;

/// Every broker takes a message of this size.
const MIN_LIMIT: usize = 900;
/// Losses in a row that lower the limit: of a size far beyond any that has arrived, and of any other.
const LOSSES_IF_UNTRIED: u32 = 2;
const LOSSES_IF_TRIED: u32 = 4;
/// The losses may have had another cause, so the limit is lifted on trial: at first after this long,
/// and after four times as long whenever a trial has failed.
const FIRST_TRIAL: Duration = Duration::from_secs(3_600);
const MAX_FAILED_TRIALS: u32 = 4;

#[derive(Debug, Default)]
pub struct PieceSize {
    limit: Limit,
    largest_arrived: usize,
    /// Losses in a row, and the size of the last.
    losses: u32,
    last_lost: usize,
    failed_trials: u32,
}

#[derive(Clone, Copy, Debug, Default)]
enum Limit {
    #[default]
    Unknown,
    InForce {
        bytes: usize,
        until: Elapsed,
    },
    /// One loss of a larger message puts it back.
    Lifted {
        bytes: usize,
    },
}

impl PieceSize {
    /// Returns the most bytes that a message may have.
    pub fn limit(&self, max_frame: usize) -> usize {
        match self.limit {
            Limit::InForce { bytes, .. } => bytes.min(max_frame),
            Limit::Unknown | Limit::Lifted { .. } => max_frame,
        }
    }

    /// Whether there has been a loss, and no message of this size has ever arrived.
    pub fn is_in_doubt(&self, size: usize) -> bool {
        self.losses > 0 && size > self.largest_arrived.max(MIN_LIMIT)
    }

    /// Takes the size of the largest of the messages that were lost together. Returns whether the
    /// limit was lowered.
    pub fn handle_lost(&mut self, size: usize, now: Elapsed) -> bool {
        if size <= MIN_LIMIT || size > self.limit(usize::MAX) {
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
            _ if self.losses >= needed => MIN_LIMIT.max(size / 2),
            _ => return false,
        };
        self.limit = Limit::InForce { bytes, until: now + FIRST_TRIAL * 4_u32.pow(self.failed_trials) };
        true
    }

    pub fn handle_arrived(&mut self, size: usize, now: Elapsed) {
        self.largest_arrived = self.largest_arrived.max(size);
        // Pieces are a little smaller than the limit.
        if size >= self.limit(self.last_lost) / 4 * 3 {
            self.losses = 0;
        }
        match self.limit {
            Limit::InForce { bytes, until } if now >= until => self.limit = Limit::Lifted { bytes },
            Limit::Lifted { bytes } if size >= 2 * bytes => {
                self.limit = Limit::Unknown;
                self.failed_trials = 0;
            }
            _ => {}
        }
    }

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

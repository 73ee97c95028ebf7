//! Estimates a stream's *lateness*: how far behind its watermark readings still arrive.
//!
//! Central needs the figure to tell whether an answer is complete. Each change of it costs a
//! report, so it rises at once and with a margin, and falls only after several calm slices.

use std::time::Duration;

/// After this many calm slices in a row, the estimate starts again from zero.
const CALM_SLICES_BEFORE_RESET: u32 = 5;

#[derive(Debug, Default)]
pub(super) struct LatenessEstimator {
    announced: Duration,
    worst_of_slice: Duration,
    /// The slices in a row whose worst lateness was under half of what is announced.
    calm_slices: u32,
}

impl LatenessEstimator {
    /// Returns the lateness that central is to be told.
    pub fn announced(&self) -> Duration {
        self.announced
    }

    /// Takes the lateness of the earliest reading in the open slice.
    pub fn observe(&mut self, lateness: Duration) {
        self.worst_of_slice = self.worst_of_slice.max(lateness);
        if lateness > self.announced {
            self.announced = lateness.saturating_add(lateness / 4);
        }
    }

    pub fn end_slice(&mut self) {
        let is_calm = std::mem::take(&mut self.worst_of_slice) < self.announced / 2;
        self.calm_slices = if is_calm { self.calm_slices + 1 } else { 0 };
        if self.calm_slices >= CALM_SLICES_BEFORE_RESET {
            *self = Self::default();
        }
    }
}

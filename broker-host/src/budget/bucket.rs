//! One stream's token bucket, whose tokens are the bytes of a *budget* that the stream may spend on its frames.

use weir_cdm::billing::Tariff;
use weir_cdm::policy::Priority;
use weir_cdm::time::{DAY, Time};

/// The bytes that one stream may spend.
#[derive(Debug)]
pub(super) struct TokenBucket {
    pub tariff: Tariff,
    /// The size of the stream's frames as they are sent over their size in the spool, which chaining makes less
    /// than 1. It is a moving average.
    pub sent_fraction: f64,
    pub priority: Priority,
    /// The bytes that have come in since the last frame. The next frame may take them all.
    pub accrued: f64,
    /// The bytes that earlier frames left over. It is negative if they overspent.
    pub savings: f64,
    pub last_frame: Time,
    /// `None` until the stream's first cut.
    pub demand: Option<Demand>,
    /// Whether a cut of payloads waits for the bucket to fill.
    pub is_waiting: bool,
}

/// What a stream would spend if no frame were coarsened.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    /// A moving average.
    pub bytes_per_nano: f64,
    /// The time that the latest frame covered.
    pub measured_over_nanos: i64,
}

impl TokenBucket {
    /// Returns the stream's claim on the inflow: its demand, times the weight of its priority. Streams of
    /// one priority thus give up the same fraction of their demand. A stream that falls silent fades out.
    pub fn weight(&self, now: Time, default_rate: f64) -> f64 {
        let rate = self.demand.map_or(default_rate, |demand| demand.bytes_per_nano);
        (rate * self.fading(now) * self.priority.weight()).max(f64::MIN_POSITIVE)
    }

    /// Returns 1 until the stream has been silent for twice as long as its last frame covered, and less after that.
    pub fn fading(&self, now: Time) -> f64 {
        let measured_over_nanos = self.demand.map_or(DAY, |demand| demand.measured_over_nanos);
        let silent_nanos = if self.is_waiting { 1 } else { now.saturating_sub(self.last_frame).max(1) };
        (2.0 * measured_over_nanos as f64 / silent_nanos as f64).min(1.0)
    }
}

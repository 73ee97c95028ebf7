//! What the controller stores: its state for each gateway, its decisions, and the sums that it goes by.
//!
//! A gateway sends a *frame* for each *period* of time. For each series (one measure of one device), that has an
//! exact *total* and *items*, which are readings merged to within a *tolerance*. Longer periods and wider
//! tolerances take fewer bytes, but make answers later and less precise. The controller *steers* gateways: in each
//! *round* it chooses both, overriding the streams' own settings (their *policies*), so that continuous queries
//! are met within *budgets*, the bytes allowed in a day or a month (a *budget window*). Its logic is in
//! `features::controller`.
//!
//! These types are stored by field name, most of them under `#[serde(default)]`. A field that is
//! renamed without `#[serde(rename)]` would silently start again from its default.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_cdm::billing::Tariff;
use weir_cdm::control::Steer;
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Entry, Frame};
use weir_cdm::policy::Detail;
use weir_cdm::time::{SECOND, Time};
use weir_cdm::units::Budget;

/// The cost model takes the bytes of items to be proportional to `tolerance ^ -ELASTICITY`.
/// Each new sample of a stream corrects what that gets wrong.
pub(crate) const ELASTICITY: f64 = 0.6;
/// Roughly the size of a chained frame without items or totals. What a frame that stands alone has beyond
/// this and its totals is measured as items.
pub(crate) const FRAME_BYTES: f64 = 6.0;
/// Roughly the size of one series' total in a chained frame.
pub(crate) const TOTAL_BYTES: f64 = 5.0;

/// Converts nanoseconds to seconds, for the cost model's arithmetic.
pub(crate) fn seconds(nanos: i64) -> f64 {
    nanos as f64 / SECOND as f64
}

/// Running sums over the stored frames of one stream at one gateway. Ingest adds to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The bytes that a carrier would bill if each frame were sent and acknowledged on its own, over TLS.
    pub billed: u64,
    pub(crate) frames: u64,
    /// The number of series in each frame, summed over the frames.
    pub(crate) series: u64,
    pub(crate) readings: u64,
    /// The sum of the frames' periods.
    #[serde(rename = "covered")]
    pub(crate) covered_seconds: f64,
    /// The bytes that items took, in the frames that have items and name no new series.
    pub(crate) item_bytes: f64,
    /// The readings in those frames.
    pub(crate) item_readings: f64,
    /// The readings in those frames, each weighted by `coarseness ^ -ELASTICITY`. A frame's coarseness is the
    /// factor by which its tolerances were multiplied.
    #[serde(rename = "fineness")]
    pub(crate) weighted_item_readings: f64,
    /// The start of the first frame's period.
    pub(crate) since: Time,
    /// The time up to which the frames reach: their latest watermark, but no later than their arrival.
    pub(crate) until: Time,
}

impl Usage {
    /// Returns the mean of the frames' periods in nanoseconds, to the nearest second if it is longer than one.
    pub(crate) fn mean_period(&self) -> i64 {
        let mean_seconds = self.covered_seconds / self.frames.max(1) as f64;
        let rounded = if mean_seconds > 1.0 { mean_seconds.round() } else { mean_seconds };
        (rounded * SECOND as f64).round() as i64
    }

    /// Adds a frame that took `bytes` on the wire.
    pub fn add(&mut self, frame: &Frame, bytes: usize, tariff: &Tariff, now: Time) {
        let Frame { header, groups } = frame;
        let blocks = || groups.iter().flat_map(|group| &group.blocks);
        let readings: u64 = blocks().map(|block| u64::from(block.total.count)).sum();
        let period_nanos = groups.iter().map(|group| group.period.length).max().unwrap_or(0);
        // A gateway's clock may be far ahead, and be set right later.
        let watermark = header.watermark.min(now);
        if self.frames == 0 {
            self.since = watermark.saturating_sub(period_nanos);
        }
        self.until = self.until.max(watermark);
        self.billed += tariff.billed(bytes);
        self.frames += 1;
        self.series += blocks().map(|block| block.series).collect::<BTreeSet<_>>().len() as u64;
        self.readings += readings;
        self.covered_seconds += seconds(period_nanos);
        // The names of new series would be mistaken for the bytes of items.
        let names_series = header.additions.entries.iter().any(|entry| matches!(entry, Entry::Series { .. }));
        if !names_series && blocks().any(|block| block.detail != Detail::Totals) {
            self.item_bytes += (bytes as f64 - FRAME_BYTES - TOTAL_BYTES * blocks().count() as f64).max(0.0);
            self.item_readings += readings as f64;
            let coarseness = header.coarseness.map_or(1.0, Decimal::to_f64).clamp(1e-9, 1e9);
            self.weighted_item_readings += readings as f64 * coarseness.powf(-ELASTICITY);
        }
    }
}

/// One budget that is shared by all the gateways that have no budget of their own at central.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pool {
    pub budget: Budget,
    /// When the pool was set.
    pub since: Time,
}

impl Pool {
    /// Returns the bytes that the pool may spend in the budget window that contains `now`.
    ///
    /// What was spent before the pool was set is not known. Its first window therefore has only the
    /// part of the budget that matches the time left, and at least a tenth.
    pub fn limit(&self, now: Time) -> u64 {
        let window = self.budget.window(now);
        let part = seconds(window.end - self.since.clamp(window.start, window.end))
            / seconds(window.end - window.start);
        (self.budget.bytes as f64 * part.max(0.1)) as u64
    }
}

/// What the controller keeps of one gateway from round to round. Nothing else writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ControllerState {
    /// The latest order. It is sent until the gateway reports its version.
    pub steer: Steer,
    #[serde(rename = "holding")]
    pub(crate) pool_share: PoolShare,
    /// By the stream's name. It is empty unless a budget applies to the gateway.
    pub(crate) streams: BTreeMap<String, StreamState>,
}

impl ControllerState {
    /// Returns the bytes of the pool that the gateway last reported as spent in this budget window.
    pub(crate) fn spent_of_pool(&self, window_start: Time) -> u64 {
        if self.pool_share.window_start == window_start { self.pool_share.reported_spent } else { 0 }
    }
}

/// The bytes of the pool that are set aside for one gateway.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PoolShare {
    /// The start of the budget window that these numbers are for.
    #[serde(rename = "window")]
    pub window_start: Time,
    /// The most that the gateway can spend in that window, under any order that it may be running.
    #[serde(rename = "most")]
    pub reserved: u64,
    /// The same bound for each later window.
    #[serde(rename = "most_later")]
    pub reserved_later: u64,
    /// What the gateway last said that it had spent in the window.
    #[serde(rename = "reported")]
    pub reported_spent: u64,
    /// The sum of its streams' [`Usage::billed`] at that report.
    #[serde(rename = "billed_then")]
    pub billed_at_report: u64,
    /// Whether the gateway has been given a share.
    pub is_member: bool,
}

/// What the controller keeps of one stream at one gateway.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StreamState {
    #[serde(rename = "gauge")]
    pub estimator: LoadEstimator,
    #[serde(rename = "slack")]
    pub relaxation: Relaxation,
}

/// How much data a stream produces, whatever it is steered to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Load {
    #[serde(rename = "series")]
    pub series_per_frame: f64,
    #[serde(rename = "readings")]
    pub readings_per_second: f64,
    /// What a reading would take at the policy's own tolerances.
    #[serde(rename = "item_bytes")]
    pub item_bytes_per_reading: f64,
    /// The measured rate of frames, for a stream so quiet that most periods have no frame. Otherwise `None`.
    #[serde(rename = "sparse_frames")]
    pub sparse_frames_per_second: Option<f64>,
    /// False in the round in which the load has jumped, or was first measured.
    pub is_steady: bool,
}

/// A moving average of a stream's [`Load`], sampled from the growth of its [`Usage`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LoadEstimator {
    /// `None` until the first sample.
    pub load: Option<Load>,
    /// The length of time that `load` is the mean of.
    #[serde(rename = "age")]
    pub averaged_nanos: i64,
    /// The stream's usage at the last sample.
    #[serde(rename = "seen")]
    pub sampled_usage: Usage,
    /// When `load` last changed.
    #[serde(rename = "read")]
    pub updated_at: Time,
}

/// How far the demands on a stream have been loosened to fit a budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Relaxation {
    /// How many times the strictest precision (the width that a query allows its answers' intervals) is doubled.
    #[serde(rename = "precision")]
    pub precision_doublings: u8,
    /// How many times the strictest delay (the time that a query allows for an answer) is doubled.
    #[serde(rename = "delay")]
    pub delay_doublings: u8,
    /// Whether the stream may send totals alone, though its policy is pinned or has tolerance ceilings.
    #[serde(rename = "ceilings")]
    pub ignores_ceilings: bool,
}

impl Relaxation {
    /// At this many doublings, precisions are ignored altogether.
    pub(crate) const NO_PRECISION: u8 = 7;
    /// At this many doublings, delays are ignored altogether.
    pub(crate) const NO_DELAY: u8 = 24;

    /// Returns the relaxation that is as loose as either of the two in every respect.
    pub(crate) fn union(self, other: Self) -> Self {
        Self {
            precision_doublings: self.precision_doublings.max(other.precision_doublings),
            delay_doublings: self.delay_doublings.max(other.delay_doublings),
            ignores_ceilings: self.ignores_ceilings || other.ignores_ceilings,
        }
    }
}

/// An entry in the controller's log: one change to a gateway's steering, and why it was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredDecision {
    /// In RFC 3339.
    pub time: String,
    pub gateway: String,
    /// `None` for a change to the gateway's budget.
    pub stream: Option<String>,
    pub change: String,
    pub reason: String,
}

/// Demands that the latest round could not all meet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredConflict {
    pub queries: Vec<String>,
    pub gateways: Vec<String>,
    pub cause: String,
    /// What the user could change so that the demands fit.
    pub remedy: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateways_state_keeps_the_field_names_of_the_first_release() {
        let stored = serde_json::json!({
            "steer": Steer::default(),
            "holding": {"window": 1, "most": 2, "most_later": 3, "reported": 4, "billed_then": 5, "is_member": true},
            "streams": {"s": {
                "gauge": {
                    "load": {"series": 1.5, "readings": 2.5, "item_bytes": 3.5, "sparse_frames": 4.5, "is_steady": true},
                    "age": 6,
                    "seen": {
                        "billed": 1, "frames": 2, "series": 3, "readings": 4, "covered": 5.5,
                        "item_bytes": 6.5, "item_readings": 7.5, "fineness": 8.5, "since": 9, "until": 10,
                    },
                    "read": 7,
                },
                "slack": {"precision": 1, "delay": 2, "ceilings": true},
            }},
        });
        let state: ControllerState = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(state).unwrap(), stored);
    }
}

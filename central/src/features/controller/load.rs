//! Estimates a stream's load: how much data it produces, whatever it is steered to.
//!
//! Ingest keeps running sums over the stream's frames, its [`Usage`]. Their growth since the last
//! estimate is a *sample*. The load is a moving average of the samples, which starts afresh at a jump.

use weir_cdm::decimal::Decimal;
use weir_cdm::time::{HOUR, SECOND, Time};

use super::cost_curve::CoarsenessCaps;
use super::input::{GatewayInput, StreamInput};
use crate::model::GatewayState;
use crate::model::controller::{ELASTICITY, Load, LoadEstimator, Usage, seconds};

/// The bytes of items for each reading, for a stream that has sent nothing but totals.
const GUESSED_ITEM_BYTES: f64 = 0.5;
/// A sample is taken once it has this many frames, and covers [`MIN_SAMPLE_NANOS`].
const MIN_SAMPLE_FRAMES: u64 = 4;
const MIN_SAMPLE_NANOS: i64 = 20 * SECOND;
/// Against a new sample, the earlier ones weigh as much as this length of time at most.
const MAX_AVERAGED_NANOS: i64 = 6 * HOUR;
/// A sample whose rate of readings is this many times off the estimate replaces it.
const JUMP_FACTOR: f64 = 2.5;
/// The rate of an idle stream is halved until it is below this, in readings a second.
const NEGLIGIBLE_RATE: f64 = 1e-6;

/// Takes a sample if enough frames have come since the last, or lowers the estimate of a stream that is idle.
pub(super) fn update(estimator: &mut LoadEstimator, gateway: &GatewayInput, stream: &StreamInput, now: Time) {
    if let Some(load) = &mut estimator.load {
        load.is_steady = true;
    }
    let policy = &stream.policy.parsed;
    let usage = stream.usage;
    let report = gateway.report.streams.iter().find(|report| report.name == policy.name);
    // A backlog comes newest first, so until it is in, frames do not add up to the time that they span.
    let Some(report) = report.filter(|report| report.backlog_frames == 0 && !report.lagging) else {
        return;
    };
    let steering = gateway.controller_state.steer.streams.get(&policy.name).cloned().unwrap_or_default();
    let period_nanos = steering.period.unwrap_or(policy.period).nanos();
    let sampled = estimator.sampled_usage;
    let sample_start = if sampled.frames == 0 { usage.since } else { sampled.until };
    let sample_nanos = usage.until.saturating_sub(sample_start);
    let frames = usage.frames.saturating_sub(sampled.frames);
    // A stream that sends few frames is sampled with what it has, once it has had time for more.
    let has_waited = now.saturating_sub(estimator.updated_at)
        >= (MIN_SAMPLE_FRAMES as i64 * period_nanos).max(MIN_SAMPLE_NANOS);
    let is_enough = (frames >= MIN_SAMPLE_FRAMES && sample_nanos >= MIN_SAMPLE_NANOS)
        || sample_nanos >= HOUR
        || has_waited;
    if frames > 0 && sample_nanos > 0 && is_enough {
        let caps = CoarsenessCaps::new(stream, &steering.ceilings);
        let sample = take_sample(estimator, usage, seconds(sample_nanos), policy.coarseness, &caps);
        add_to_average(estimator, sample, sample_nanos);
        estimator.sampled_usage = usage;
        estimator.updated_at = now;
    } else if let Some(load) = &mut estimator.load
        && frames == 0
        && has_waited
        && report.idle
        && gateway.state == GatewayState::Online
        && load.readings_per_second > NEGLIGIBLE_RATE
    {
        load.readings_per_second /= 2.0;
        // The idle time is accounted for, so the next sample does not include it.
        estimator.sampled_usage.until = sampled.until.max(now - period_nanos);
        estimator.updated_at = now;
    }
}

/// Returns the load that the growth of `usage` since the last sample shows.
fn take_sample(
    estimator: &LoadEstimator,
    usage: Usage,
    sample_seconds: f64,
    policy_coarseness: Option<Decimal>,
    caps: &CoarsenessCaps,
) -> Load {
    let before = &estimator.sampled_usage;
    let frames = usage.frames.saturating_sub(before.frames) as f64;
    let series = usage.series.saturating_sub(before.series) as f64;
    let readings = usage.readings.saturating_sub(before.readings) as f64;
    let item_readings = usage.item_readings - before.item_readings;
    // The frames may have been coarser than the policy. Their bytes are scaled back to its own tolerances.
    let mean_weight = (usage.weighted_item_readings - before.weighted_item_readings) / item_readings;
    let coarseness = mean_weight.powf(-1.0 / ELASTICITY) / policy_coarseness.map_or(1.0, Decimal::to_f64);
    let item_bytes = (usage.item_bytes - before.item_bytes) / item_readings / caps.relative_bytes(coarseness);
    let is_sparse = usage.covered_seconds - before.covered_seconds < sample_seconds / 2.0;
    Load {
        series_per_frame: (series / frames).max(1.0),
        readings_per_second: readings / sample_seconds,
        // A sample without items has nothing to divide by.
        item_bytes_per_reading: if item_bytes.is_finite() {
            item_bytes
        } else {
            estimator.load.map_or(GUESSED_ITEM_BYTES, |load| load.item_bytes_per_reading)
        },
        sparse_frames_per_second: is_sparse.then_some(frames / sample_seconds),
        is_steady: false,
    }
}

/// Averages a sample into the estimate, weighted by its length. At a jump, the sample becomes the estimate.
fn add_to_average(estimator: &mut LoadEstimator, sample: Load, sample_nanos: i64) {
    let is_near = |load: &Load| {
        (1.0 / JUMP_FACTOR..JUMP_FACTOR).contains(&(sample.readings_per_second / load.readings_per_second))
    };
    let before = estimator.load.filter(is_near);
    let earlier_nanos = if before.is_some() { estimator.averaged_nanos.min(MAX_AVERAGED_NANOS) } else { 0 };
    estimator.averaged_nanos = earlier_nanos.saturating_add(sample_nanos);
    let weight = sample_nanos as f64 / estimator.averaged_nanos as f64;
    let mean = |field: fn(&Load) -> f64| {
        field(&sample) * weight + before.as_ref().map_or(0.0, field) * (1.0 - weight)
    };
    estimator.load = Some(Load {
        series_per_frame: mean(|load| load.series_per_frame),
        readings_per_second: mean(|load| load.readings_per_second),
        item_bytes_per_reading: mean(|load| load.item_bytes_per_reading),
        sparse_frames_per_second: sample.sparse_frames_per_second,
        is_steady: before.is_some(),
    });
}

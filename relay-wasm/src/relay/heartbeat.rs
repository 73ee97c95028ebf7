//! Decides whether a periodic cut, which merges the waiting readings into a frame for the server, can be
//! deferred. A policy's `heartbeat` is a length of time: while no reading differs by more than the tolerance
//! from what was last sent, the stream saves bytes by sending only one frame in each heartbeat.
//!
//! A cut's watermark is the time up to which it covers readings. One that is timed before the last frame's
//! watermark is late.

use weir_cdm::policy::Policy;
use weir_cdm::time::Time;

use super::CutRequest;
use super::announce::SentCatalogue;
use super::log::LogReader;
use super::registry::{Registry, Series};
use crate::decoded::Value;

/// Returns whether a cut may be deferred: the heartbeat is not due before the next cut, and no reading that
/// this one would send is late or differs from what was last sent. `last_sent` is the last frame's watermark.
pub(super) fn may_defer(
    policy: &Policy,
    registry: &Registry,
    sent_catalogue: &SentCatalogue,
    last_sent: Option<Time>,
    request: &CutRequest,
) -> bool {
    let (Some(heartbeat), Some(last_sent)) = (policy.heartbeat, last_sent) else { return false };
    let next_cut = request.watermark.saturating_add(policy.period.nanos());
    if !request.periodic
        || request.last
        || !(last_sent..=last_sent.saturating_add(heartbeat.nanos())).contains(&next_cut)
    {
        return false;
    }
    if registry.earliest.is_some_and(|earliest| earliest < last_sent) {
        return false;
    }
    // After a change of tolerance or thresholds, what was last sent is no measure of what is unchanged.
    let is_stale: Vec<_> =
        registry.measures.iter().map(|measure| sent_catalogue.has_stale_rule(measure)).collect();
    let is_unchanged = |series: u32, value: Value<'_>| {
        let Series { measure, last_sent, .. } = &registry.series[series as usize];
        let settings = &registry.measure_of(series).settings;
        !is_stale[*measure as usize]
            && last_sent.as_deref().is_some_and(|(_, sent)| sent.covers(value, settings))
    };
    for device in &registry.devices {
        let mut log = LogReader::new(device.log.bytes());
        while let Some(time) = log.next_row() {
            // Rows of the period that has just begun would wait for the next frame in any case.
            let is_held = (request.watermark..next_cut).contains(&time);
            while let Some((series, value)) = log.next_field() {
                if !is_held && !is_unchanged(series, value) {
                    return false;
                }
            }
        }
    }
    true
}

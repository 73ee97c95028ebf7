//! Works out from a report when its gateway was not listening to its devices.
//!
//! Readings from such an *unobserved* time may have been missed, so answers over it say so.

use std::ops::RangeInclusive;

use weir_cdm::control::Report;
use weir_cdm::control::link::LinkReport;
use weir_cdm::time::Time;

use crate::model::{GatewayRow, GatewayState};

/// Returns the unobserved times that have ended. `known` is the gateway as it was before the report, and
/// `last_listening` the latest time that its earlier frames and reports reach.
pub(super) fn ended(
    known: &GatewayRow,
    last_listening: Option<Time>,
    report: &Report,
    link: Option<&LinkReport>,
    now: Time,
) -> Vec<RangeInclusive<Time>> {
    let has_restarted = known.report.as_ref().is_some_and(|before| before.boot != report.boot);
    let stopped = known.since.filter(|_| known.state == GatewayState::Stopped);
    // This is all that is known of a box that was replaced, and of a gateway of the first release.
    let end_of_last_boot = stopped.or(last_listening).filter(|_| has_restarted);
    let Some(link) = link else {
        return end_of_last_boot.map(|from| from.min(now)..=now).into_iter().collect();
    };
    let mut times = Vec::new();
    for time in &link.unobserved {
        if let (Some(from), Some(to)) = (time.from.or(end_of_last_boot), time.to) {
            // A box without a battery for its clock starts in the past.
            times.push(if from <= to { from..=to } else { from.min(now)..=now });
        }
    }
    times
}

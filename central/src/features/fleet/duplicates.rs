//! Detects two gateways that have the same id.
//!
//! Each start of a gateway draws a boot number. A gateway that has started again never goes back
//! to an earlier number, so numbers that keep coming back belong to two gateways.

use std::collections::VecDeque;
use std::time::Duration;

use weir_cdm::time::{Time, TimeExt};

const MAX_REMEMBERED_BOOTS: usize = 8;
/// How often earlier boots must return to show a duplicate. One or two may be reports that were overtaken.
const MIN_RETURNS: u32 = 3;
/// A duplicate is assumed for this many times the interval between the last two returns. That interval
/// at most quadruples from one return to the next, so the assumption outlasts the next return.
const INTERVALS_ASSUMED: u32 = 6;
const MIN_ASSUMED_TIME: Duration = Duration::from_secs(3 * 60);
const MAX_ASSUMED_TIME: Duration = Duration::from_secs(60 * 60);

/// The boots that have reported under one id.
#[derive(Default)]
pub(super) struct BootHistory {
    /// The latest boot is last.
    seen: VecDeque<u32>,
    /// How often a report has come from a boot that another had since followed.
    returns: u32,
    last_return: Option<Time>,
}

/// How a report's boot relates to the reports before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sighting {
    /// The report is the first, or has the boot of the report before.
    Same,
    /// The boot has not been seen before, so the gateway has restarted.
    New,
    /// An earlier boot is back, which may be a report that was overtaken.
    Returned,
    /// Two gateways have the id. Without further signs, that is assumed until this time.
    Duplicate { until: Time },
}

impl BootHistory {
    pub fn handle_report(&mut self, boot: u32, now: Time) -> Sighting {
        let sighting = match self.seen.back() {
            None => Sighting::Same,
            Some(&latest) if latest == boot => return Sighting::Same,
            Some(_) if self.seen.contains(&boot) => self.count_return(now),
            Some(_) => Sighting::New,
        };
        self.seen.retain(|&seen| seen != boot);
        if self.seen.len() == MAX_REMEMBERED_BOOTS {
            self.seen.pop_front();
        }
        self.seen.push_back(boot);
        sighting
    }

    fn count_return(&mut self, now: Time) -> Sighting {
        let interval = self.last_return.replace(now).map_or(Duration::ZERO, |last| now.since(last));
        self.returns = self.returns.saturating_add(1);
        if self.returns < MIN_RETURNS {
            return Sighting::Returned;
        }
        let assumed = interval.saturating_mul(INTERVALS_ASSUMED).clamp(MIN_ASSUMED_TIME, MAX_ASSUMED_TIME);
        Sighting::Duplicate { until: now.plus(assumed) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_duplicate(reports: &[u32]) -> bool {
        let mut boots = BootHistory::default();
        reports.iter().any(|&boot| matches!(boots.handle_report(boot, 0), Sighting::Duplicate { .. }))
    }

    #[test]
    fn restarts_and_an_overtaken_report_are_no_duplicate_but_taking_turns_is() {
        assert!(!is_duplicate(&[1, 1, 2, 3, 4, 5, 6, 6]));
        assert!(!is_duplicate(&[1, 2, 1, 2, 2, 3]));
        assert!(is_duplicate(&[1, 2, 1, 2, 1]));
    }
}

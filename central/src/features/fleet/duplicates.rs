//! Telling that two gateways have the same id.
//!
//! Each start of a gateway draws a boot number. A gateway that has started again never goes back
//! to an earlier number, so numbers that keep coming back belong to two gateways.

use std::collections::VecDeque;

use weir_cdm::time::{MINUTE, Time};

const BOOTS_REMEMBERED: usize = 8;
/// One or two may be reports that were overtaken.
const MIN_RETURNS: u32 = 3;
/// The gateways' turns at most quadruple from one to the next, so the belief outlasts the next turn.
const TURNS_BELIEVED: i64 = 6;
const MIN_BELIEF: i64 = 3 * MINUTE;
const MAX_BELIEF: i64 = 60 * MINUTE;

/// The boots that have reported under one id.
#[derive(Default)]
pub struct Boots {
    /// The latest one is last.
    seen: VecDeque<u32>,
    returns: u32,
    last_return: Option<Time>,
}

/// How a report's boot relates to the reports before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// It is the first report, or has the boot of the one before.
    Same,
    New,
    /// An earlier boot is back, which may be a report that was overtaken.
    Returned,
    /// Two gateways have the id. Without further signs, that is believed until this time.
    Duplicate {
        until: Time,
    },
}

impl Boots {
    pub fn handle_report(&mut self, boot: u32, now: Time) -> Sighting {
        let sighting = match self.seen.back() {
            None => Sighting::Same,
            Some(&latest) if latest == boot => return Sighting::Same,
            Some(_) if self.seen.contains(&boot) => self.count_return(now),
            Some(_) => Sighting::New,
        };
        self.seen.retain(|&seen| seen != boot);
        if self.seen.len() == BOOTS_REMEMBERED {
            self.seen.pop_front();
        }
        self.seen.push_back(boot);
        sighting
    }

    fn count_return(&mut self, now: Time) -> Sighting {
        let turn = self.last_return.replace(now).map_or(0, |last| now.saturating_sub(last));
        self.returns = self.returns.saturating_add(1);
        if self.returns < MIN_RETURNS {
            return Sighting::Returned;
        }
        let belief = turn.saturating_mul(TURNS_BELIEVED).clamp(MIN_BELIEF, MAX_BELIEF);
        Sighting::Duplicate { until: now.saturating_add(belief) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_duplicate(reports: &[u32]) -> bool {
        let mut boots = Boots::default();
        reports.iter().any(|&boot| matches!(boots.handle_report(boot, 0), Sighting::Duplicate { .. }))
    }

    #[test]
    fn restarts_and_an_overtaken_report_are_no_duplicate_but_taking_turns_is() {
        assert!(!is_duplicate(&[1, 1, 2, 3, 4, 5, 6, 6]));
        assert!(!is_duplicate(&[1, 2, 1, 2, 2, 3]));
        assert!(is_duplicate(&[1, 2, 1, 2, 1]));
    }
}

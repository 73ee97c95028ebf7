//! The state machine that turns "listening" and "not listening" events into a short list of gaps.
//!
//! The spool stores these types by the names of their fields and variants.

use serde::{Deserialize, Serialize};
use weir_cdm::control::link::{Condition, Unobserved};
use weir_cdm::time::Time;

/// Gaps that central has been told of are kept too, up to this many in all, in case central is
/// restored from a backup.
const MAX_GAPS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ListeningHistory {
    /// The gaps that have ended, oldest first.
    gaps: Vec<Gap>,
    state: State,
    #[serde(skip)]
    changes: u64,
}

/// A time in which the gateway was not listening.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Gap {
    time: Unobserved,
    /// Central has answered a report that named this gap.
    is_told: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum State {
    /// No gateway has ever listened with this data folder.
    #[default]
    New,
    Listening {
        since: Time,
    },
    NotListening {
        since: Time,
    },
    /// The gateway is shutting down in good order.
    Stopped {
        since: Time,
    },
}

impl ListeningHistory {
    /// Returns whether the history does not say when the gateway stopped listening, as after a crash.
    pub fn has_no_end(&self) -> bool {
        matches!(self.state, State::New | State::Listening { .. })
    }

    /// The gateway has started, and does not listen yet. `last_activity` is the latest time that its
    /// spool and journals reach.
    pub fn handle_start(&mut self, last_activity: Option<Time>) {
        let since = match self.state {
            State::New => last_activity,
            State::Listening { since } => last_activity.max(Some(since)),
            State::NotListening { since } | State::Stopped { since } => Some(since),
        };
        self.state = since.map_or(State::New, |since| State::NotListening { since });
    }

    /// The gateway has begun to take its devices' messages, which ends any gap.
    pub fn handle_listening(&mut self, now: Time) {
        let from = match self.state {
            State::Listening { .. } | State::Stopped { .. } => return,
            State::New => None,
            State::NotListening { since } => Some(since),
        };
        self.add_gap(from, now);
        self.state = State::Listening { since: now };
    }

    /// The gateway may miss what its devices have published after `since`.
    pub fn handle_not_listening(&mut self, since: Time) {
        match self.state {
            State::NotListening { .. } | State::Stopped { .. } => return,
            State::New => self.add_gap(None, since),
            State::Listening { .. } => self.changes += 1,
        }
        self.state = State::NotListening { since };
    }

    /// The first subscription is late, so the first report will go out before it. With an empty data
    /// folder only that report can tell central of the time before the start, so that gap is recorded now.
    pub fn handle_late(&mut self, now: Time) {
        if self.state == State::New {
            self.handle_not_listening(now);
        }
    }

    /// The gateway is shutting down. Central is told so directly, and this only marks where the gap
    /// begins that the next start will report.
    pub fn handle_stop(&mut self, now: Time) {
        if let State::Listening { .. } = self.state {
            self.state = State::Stopped { since: now };
        }
    }

    /// Returns a number that rises whenever there is news for central.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Returns the unobserved times for a report. A full report repeats those that central has been told of.
    pub fn report(&self, is_full: bool) -> Vec<Unobserved> {
        let ended = self.gaps.iter().filter(|gap| is_full || !gap.is_told).map(|gap| gap.time);
        let lasting = match self.state {
            State::NotListening { since } => Some(Unobserved { from: Some(since), to: None }),
            _ => None,
        };
        ended.chain(lasting).collect()
    }

    /// Central has answered a report that named `times`.
    pub fn handle_told(&mut self, times: &[Unobserved]) {
        for gap in &mut self.gaps {
            if times.contains(&gap.time) {
                gap.is_told = true;
            }
        }
        // Central works out for itself the ends of a gap that has no start or runs backwards. It would
        // get them wrong if it were told again later, so such a gap is told only once.
        self.gaps.retain(|gap| !gap.is_told || (gap.time.from.is_some() && gap.time.from <= gap.time.to));
    }

    /// Returns the condition to show to an operator while the gateway is not listening.
    pub fn condition(&self) -> Option<Condition> {
        matches!(self.state, State::NotListening { .. }).then(|| {
            let message = "the gateway is not subscribed at the devices' broker, so readings may be missed";
            Condition::new(Condition::NOT_LISTENING, message)
        })
    }

    fn add_gap(&mut self, from: Option<Time>, to: Time) {
        self.changes += 1;
        self.gaps.push(Gap { time: Unobserved { from, to: Some(to) }, is_told: false });
        if self.gaps.len() <= MAX_GAPS {
            return;
        }
        if let Some(oldest_told) = self.gaps.iter().position(|gap| gap.is_told) {
            self.gaps.remove(oldest_told);
            return;
        }
        // Joining the two gaps that are closest marks the least time as unobserved that was not.
        let distance = |&later: &usize| {
            let end = self.gaps[later - 1].time.to;
            let start = self.gaps[later].time.from;
            end.zip(start).map_or(u64::MAX, |(end, start)| start.abs_diff(end))
        };
        if let Some(later) = (1..self.gaps.len()).min_by_key(distance) {
            self.gaps[later - 1].time.to = self.gaps.remove(later).time.to;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_that_comes_and_goes_leaves_few_gaps_that_cover_every_absence() {
        let mut listening = ListeningHistory::default();
        listening.handle_listening(0);
        let absences: Vec<_> = (1..200).map(|turn| turn * turn * 10..turn * turn * 10 + 5).collect();
        for absence in &absences {
            listening.handle_not_listening(absence.start);
            listening.handle_listening(absence.end);
        }
        let told = listening.report(false);
        assert_eq!(told.len(), MAX_GAPS);
        for absence in absences {
            assert!(told.iter().any(|time| time.from <= Some(absence.start) && time.to >= Some(absence.end)));
        }
    }
}

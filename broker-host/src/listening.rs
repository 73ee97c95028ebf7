//! The times in which the gateway was not listening to its devices, until central has been told of them.

use serde::{Deserialize, Serialize};
use weir_cdm::control::link::{Condition, Unobserved};
use weir_cdm::time::Time;

/// The spool's setting that holds a [`Listening`].
pub(crate) const LISTENING: &str = "listening";
/// Those that central has been told of are kept too, in case it is restored from a backup.
const MAX_GAPS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listening {
    /// Those that have ended, oldest first.
    gaps: Vec<Gap>,
    state: State,
    #[serde(skip)]
    changes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Gap {
    time: Unobserved,
    is_told: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum State {
    /// This data folder's gateway has never listened.
    #[default]
    New,
    Listening {
        since: Time,
    },
    NotListening {
        since: Time,
    },
    Stopped {
        since: Time,
    },
}

impl Listening {
    /// Whether the gateway's last life ended in a way that does not say when.
    pub fn has_no_end(&self) -> bool {
        matches!(self.state, State::New | State::Listening { .. })
    }

    /// The gateway has started. `last_activity` is the latest time that its spool and journals reach.
    pub fn handle_start(&mut self, last_activity: Option<Time>) {
        let since = match self.state {
            State::New => last_activity,
            State::Listening { since } => last_activity.max(Some(since)),
            State::NotListening { since } | State::Stopped { since } => Some(since),
        };
        self.state = since.map_or(State::New, |since| State::NotListening { since });
    }

    pub fn handle_listening(&mut self, now: Time) {
        let from = match self.state {
            State::Listening { .. } | State::Stopped { .. } => return,
            State::New => None,
            State::NotListening { since } => Some(since),
        };
        self.add_gap(from, now);
        self.state = State::Listening { since: now };
    }

    /// Nothing has been heard from the devices' broker after `since`.
    pub fn handle_not_listening(&mut self, since: Time) {
        match self.state {
            State::NotListening { .. } | State::Stopped { .. } => return,
            State::New => self.add_gap(None, since),
            State::Listening { .. } => self.changes += 1,
        }
        self.state = State::NotListening { since };
    }

    /// The first subscription is late. On an empty data folder, only the first report can name the time before it.
    pub fn handle_late(&mut self, now: Time) {
        if self.state == State::New {
            self.handle_not_listening(now);
        }
    }

    /// Central is told that the gateway stops, so this is only for the next start.
    pub fn handle_stop(&mut self, now: Time) {
        if let State::Listening { .. } = self.state {
            self.state = State::Stopped { since: now };
        }
    }

    /// Rises whenever there is news for central.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Returns the times for a report. A full one repeats those that central has been told of.
    pub fn report(&self, is_full: bool) -> Vec<Unobserved> {
        let ended = self.gaps.iter().filter(|gap| is_full || !gap.is_told).map(|gap| gap.time);
        let lasting = match self.state {
            State::NotListening { since } => Some(Unobserved { from: Some(since), to: None }),
            _ => None,
        };
        ended.chain(lasting).collect()
    }

    pub fn handle_told(&mut self, times: &[Unobserved]) {
        self.gaps.iter_mut().for_each(|gap| gap.is_told |= times.contains(&gap.time));
        // Central has worked out the ends of one that has no start or runs backwards. Later it would do so wrongly.
        self.gaps.retain(|gap| !gap.is_told || (gap.time.from.is_some() && gap.time.from <= gap.time.to));
    }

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
        // Joining the two that are closest claims the least time wrongly.
        let distance = |&later: &usize| {
            let (end, start) = (self.gaps[later - 1].time.to, self.gaps[later].time.from);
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
        let mut listening = Listening::default();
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

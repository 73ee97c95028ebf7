//! Decides when a link pings and when it is dead, and tells whether it died of being idle. It reads no
//! clock and no socket.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::time::Instant;

use super::transit::Transit;
use crate::wire::Activity;

/// The longest wait for the answer to a ping that has had time to arrive, however long the keep-alive is.
const MAX_PING_WAIT: Duration = Duration::from_secs(120);
/// A lazy ping is late by the keep-alive divided by this. Where a stream's period equals the keep-alive,
/// each frame then comes just in time to make the ping needless. A broker allows half a keep-alive more.
const GRACE_DIVISOR: u32 = 200;

/// A link failed after a silence, as it does when a carrier or a firewall forgets idle connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleFailure {
    /// How long nothing had been written or read.
    pub idle: Duration,
    pub found_by: FoundBy,
}

/// What ended the silence before an [`IdleFailure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FoundBy {
    Ping,
    /// Any other packet that the link wrote.
    Write,
    /// The other side closed or reset the idle connection. Load balancers do that, but so does a broker that stops.
    HangUp,
}

/// What [`Liveness::check`] asks of the link.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Wait,
    Ping,
    Dead,
}

#[derive(Debug)]
pub struct Liveness {
    /// Zero turns pings off.
    pub keep_alive: Duration,
    is_lazy: bool,
    /// `None` unless the link may be slow.
    transit: Option<Transit>,
    /// The latest time at which the unanswered ping can reach the broker. `None` if no ping is unanswered.
    ping_arrival: Option<Instant>,
    /// When the owner first expected an answer. `None` if something has been read since.
    expecting_since: Option<Instant>,
    /// The longest silence that a write has ended since the last read. The link may not have survived it.
    unproven: Option<IdleFailure>,
    longest_survived: Duration,
}

impl Liveness {
    pub fn new(keep_alive: Duration, is_lazy: bool, may_be_slow: bool) -> Self {
        Self {
            keep_alive,
            is_lazy,
            transit: may_be_slow.then(Transit::default),
            ping_arrival: None,
            expecting_since: None,
            unproven: None,
            longest_survived: Duration::ZERO,
        }
    }

    pub fn longest_survived(&self) -> Duration {
        self.longest_survived
    }

    pub fn expect_answer(&mut self, now: Instant) {
        self.expecting_since.get_or_insert(now);
    }

    /// Records that a packet is about to be queued while no other waits.
    pub fn handle_writing(&mut self, found_by: FoundBy, activity: Activity, now: Instant) {
        let idle = now - activity.latest();
        if self.unproven.is_none_or(|longest| idle >= longest.idle) {
            self.unproven = Some(IdleFailure { idle, found_by });
        }
    }

    /// Allows for the time that a message of this size may take to cross a slow link.
    pub fn handle_published(&mut self, bytes: usize, now: Instant) {
        if let Some(transit) = &mut self.transit {
            transit.handle_sent(bytes, now);
        }
    }

    pub fn handle_heard(&mut self, now: Instant) {
        self.ping_arrival = None;
        self.expecting_since = None;
        if let Some(survived) = self.unproven.take() {
            self.longest_survived = self.longest_survived.max(survived.idle);
        }
        if let Some(transit) = &mut self.transit {
            transit.handle_heard(now);
        }
    }

    /// Returns when to send a ping or, if one is unanswered, when to give the link up. `None` if pings are off.
    pub fn deadline(&self, activity: Activity) -> Option<Instant> {
        let Activity { last_read, last_written, has_unwritten } = activity;
        if self.keep_alive.is_zero() {
            return None;
        }
        Some(match self.ping_arrival {
            // The ping may wait behind a large message in the socket.
            Some(arrival) if has_unwritten => arrival.max(last_written) + self.ping_wait(),
            Some(arrival) => arrival + self.ping_wait(),
            None if self.is_lazy => {
                let since = self.expecting_since.map_or(last_written, |since| since.min(last_written));
                since + self.keep_alive + self.keep_alive / GRACE_DIVISOR
            }
            None => last_read.min(last_written) + self.keep_alive,
        })
    }

    /// After [`Verdict::Ping`] the link must send one.
    pub fn check(&mut self, activity: Activity, now: Instant) -> Verdict {
        if self.deadline(activity).is_none_or(|deadline| now < deadline) {
            return Verdict::Wait;
        }
        if self.ping_arrival.is_some() {
            return Verdict::Dead;
        }
        let queued_until = self.transit.as_ref().and_then(Transit::latest_arrival);
        self.ping_arrival = Some(queued_until.map_or(now, |arrival| arrival.max(now)));
        Verdict::Ping
    }

    /// Returns the silence that an error may be blamed on, or `None` if there was no long one.
    pub fn blame(&self, error: ErrorKind, activity: Activity, now: Instant) -> Option<IdleFailure> {
        // A reset that a write provokes comes within this time, and no shorter silence counts as long.
        let round_trip = self.ping_wait() / 4;
        let idle = now - activity.latest();
        let failure = match error {
            ErrorKind::InvalidData | ErrorKind::PermissionDenied => None,
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
                if idle >= round_trip && !activity.has_unwritten && self.ping_arrival.is_none() =>
            {
                Some(IdleFailure { idle, found_by: FoundBy::HangUp })
            }
            _ => self.unproven,
        };
        failure.filter(|failure| failure.idle >= round_trip)
    }

    fn ping_wait(&self) -> Duration {
        if self.keep_alive.is_zero() { MAX_PING_WAIT } else { self.keep_alive.min(MAX_PING_WAIT) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEEP_ALIVE: u64 = 900;

    /// A link on a clock of whole seconds, whose writes all succeed at once.
    struct Simulation {
        liveness: Liveness,
        activity: Activity,
        start: Instant,
        now: Instant,
        pings: Vec<u64>,
        answers_pings: bool,
    }

    impl Simulation {
        fn new(is_lazy: bool) -> Self {
            let now = Instant::now();
            Self {
                liveness: Liveness::new(Duration::from_secs(KEEP_ALIVE), is_lazy, true),
                activity: Activity { last_read: now, last_written: now, has_unwritten: false },
                start: now,
                now,
                pings: Vec::new(),
                answers_pings: true,
            }
        }

        fn write(&mut self, found_by: FoundBy) {
            self.liveness.handle_writing(found_by, self.activity, self.now);
            self.activity.last_written = self.now;
        }

        fn hear(&mut self) {
            self.activity.last_read = self.now;
            self.liveness.handle_heard(self.now);
        }

        /// Writes a frame every `period` seconds. Returns the second at which the link is found dead, if it is.
        fn run(&mut self, seconds: u64, period: u64) -> Option<u64> {
            for _ in 0..seconds {
                self.now += Duration::from_secs(1);
                let second = (self.now - self.start).as_secs();
                match self.liveness.check(self.activity, self.now) {
                    Verdict::Dead => return Some(second),
                    Verdict::Wait => {}
                    Verdict::Ping => {
                        self.pings.push(second);
                        self.write(FoundBy::Ping);
                        if self.answers_pings {
                            self.hear();
                        }
                    }
                }
                if second.is_multiple_of(period) {
                    self.write(FoundBy::Write);
                }
            }
            None
        }

        fn blame(&self, error: ErrorKind) -> Option<(u64, FoundBy)> {
            let failure = self.liveness.blame(error, self.activity, self.now)?;
            Some((failure.idle.as_secs(), failure.found_by))
        }
    }

    #[test]
    fn unanswered_frames_bring_no_lazy_ping_even_if_their_period_is_the_keep_alive() {
        for period in [60, KEEP_ALIVE] {
            let (mut lazy, mut eager) = (Simulation::new(true), Simulation::new(false));
            assert_eq!((lazy.run(9_000, period), eager.run(9_000, period)), (None, None));
            assert_eq!((lazy.pings.len(), eager.pings.len()), (0, 10));
        }
    }

    #[test]
    fn an_answer_that_does_not_come_brings_a_ping_and_two_minutes_later_the_end() {
        let mut link = Simulation::new(true);
        link.liveness.expect_answer(link.now);
        link.run(100, 10);
        link.hear();
        link.answers_pings = false;
        link.run(900, 10);
        link.liveness.expect_answer(link.now);
        link.run(500, 10);
        link.liveness.expect_answer(link.now);
        assert_eq!(link.run(9_000, 10), Some(1_905 + 120));
        assert_eq!(link.pings, [1_905]);
        assert_eq!(link.blame(ErrorKind::TimedOut), None, "it was never idle");
    }

    #[test]
    fn the_wait_for_an_answer_begins_when_earlier_messages_may_have_crossed() {
        let mut link = Simulation::new(true);
        link.answers_pings = false;
        link.liveness.handle_published(250_000, link.now);
        assert_eq!(link.run(9_000, u64::MAX), Some(2_000 + 120));
    }

    #[test]
    fn an_idle_ping_tells_which_silence_was_survived_and_which_was_not() {
        let mut link = Simulation::new(true);
        link.run(1_000, u64::MAX);
        assert_eq!(link.liveness.longest_survived().as_secs(), 905);
        link.answers_pings = false;
        assert_eq!(link.run(9_000, u64::MAX), Some(2 * 905 + 120));
        assert_eq!(link.blame(ErrorKind::TimedOut), Some((905, FoundBy::Ping)));
    }

    #[test]
    fn a_failure_is_blamed_on_the_silence_before_the_first_unanswered_write() {
        let mut link = Simulation::new(true);
        link.run(600, 600);
        assert_eq!(link.blame(ErrorKind::ConnectionReset), Some((600, FoundBy::Write)));
        link.run(300, 60);
        assert_eq!(link.blame(ErrorKind::TimedOut), Some((600, FoundBy::Write)));
        assert_eq!(link.blame(ErrorKind::InvalidData), None);
        link.hear();
        assert_eq!(link.blame(ErrorKind::UnexpectedEof), None);
        link.run(350, u64::MAX);
        assert_eq!(link.blame(ErrorKind::UnexpectedEof), Some((350, FoundBy::HangUp)));
    }

    #[test]
    fn a_keep_alive_of_zero_turns_pings_off() {
        let mut link = Simulation::new(false);
        link.liveness.keep_alive = Duration::ZERO;
        assert_eq!((link.run(9_000, u64::MAX), link.pings.len()), (None, 0));
    }
}

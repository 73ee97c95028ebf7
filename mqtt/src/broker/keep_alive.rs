//! Decides when a silent client is gone. It reads no clock and no socket.
//!
//! Any byte from the client is a sign of life. So is progress in a transfer to it that lasts from
//! one check to the next. Shorter ones are not, because the kernel of a hung client acknowledges
//! them, and regular messages would then keep its will back.

use std::time::Duration;

use tokio::time::Instant;

use crate::tcp::SendProgress;

/// Sets the interval between checks for a client that has turned its keep-alive off.
const DEFAULT_KEEP_ALIVE: Duration = Duration::from_secs(60);
/// How long a half-sent packet may stand still, whatever the keep-alive.
const MAX_STALL: Duration = Duration::from_secs(300);

/// What the broker is doing with the client's incoming bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadState {
    BetweenPackets,
    WithinPacket,
    /// The client is held back and not read, so its own pings cannot arrive.
    Paused,
}

/// The result of one check.
#[derive(Debug, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    /// Send it a PINGRESP. A live client's TCP acknowledges that, and a closed socket answers with a reset.
    Ping,
    Expired,
}

pub struct KeepAlive {
    period: Duration,
    /// `None` if the client may be silent for ever.
    max_silence: Option<Duration>,
    last_sign_of_life: Instant,
    last_ping: Instant,
    last_check: Instant,
    progress: SendProgress,
    next_check: Instant,
}

impl KeepAlive {
    /// A `keep_alive` of zero turns the limit on silence off.
    pub fn new(keep_alive: Duration, now: Instant) -> Self {
        let period = if keep_alive.is_zero() { DEFAULT_KEEP_ALIVE } else { keep_alive };
        Self {
            period,
            max_silence: (!keep_alive.is_zero()).then_some(keep_alive * 3 / 2),
            last_sign_of_life: now,
            last_ping: now,
            last_check: now,
            progress: SendProgress::default(),
            next_check: now + period.min(DEFAULT_KEEP_ALIVE) / 4,
        }
    }

    pub fn next_check(&self) -> Instant {
        self.next_check
    }

    /// Checks the client at [`KeepAlive::next_check`]. `last_read` is when its last byte was read.
    pub fn check(
        &mut self,
        now: Instant,
        last_read: Instant,
        read_state: ReadState,
        progress: SendProgress,
    ) -> Liveness {
        self.last_sign_of_life = self.last_sign_of_life.max(last_read);
        let moved = progress.acknowledged.saturating_sub(self.progress.acknowledged);
        let is_in_long_transfer = moved < self.progress.pending;
        if moved > 0 && (is_in_long_transfer || read_state == ReadState::Paused) {
            // All that is known is that it moved at some time after the last check.
            self.last_sign_of_life = self.last_sign_of_life.max(self.last_check);
        }
        self.progress = progress;
        self.last_check = now;
        self.next_check = now + self.period.min(DEFAULT_KEEP_ALIVE) / 4;

        let max_silence = match read_state {
            ReadState::WithinPacket => Some(self.max_silence.unwrap_or(MAX_STALL).min(MAX_STALL)),
            ReadState::BetweenPackets | ReadState::Paused => self.max_silence,
        };
        if let Some(max_silence) = max_silence {
            let deadline = self.last_sign_of_life + max_silence;
            if now >= deadline {
                return Liveness::Expired;
            }
            self.next_check = self.next_check.min(deadline);
        }
        if read_state == ReadState::Paused && now >= self.last_ping.max(last_read) + self.period / 2 {
            self.last_ping = now;
            return Liveness::Ping;
        }
        Liveness::Alive
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the second at which a client that sends nothing expires, if it does within a day.
    /// `progress` is given the second and the number of pings so far.
    fn expiry(
        keep_alive: u64,
        read_state: ReadState,
        progress: impl Fn(u64, u64) -> SendProgress,
    ) -> Option<u64> {
        let start = Instant::now();
        let (mut timer, mut pings) = (KeepAlive::new(Duration::from_secs(keep_alive), start), 0);
        loop {
            let now = timer.next_check();
            let second = (now - start).as_secs();
            match timer.check(now, start, read_state, progress(second, pings)) {
                Liveness::Expired => return Some(second),
                Liveness::Ping => pings += 1,
                Liveness::Alive if second > 86_400 => return None,
                Liveness::Alive => {}
            }
        }
    }

    #[test]
    fn a_download_of_120_kb_at_2400_bits_a_second_outlasts_the_keep_alive() {
        let download = |second: u64, _| SendProgress {
            acknowledged: (second * 300).min(120_000),
            pending: 120_000_u64.saturating_sub(second * 300),
        };
        assert_eq!(expiry(60, ReadState::BetweenPackets, download), Some(375 + 90));
    }

    #[test]
    fn messages_to_a_client_that_is_dead_or_hung_do_not_keep_it() {
        let dead = |_, _| SendProgress { acknowledged: 4, pending: 100 };
        let hung = |second, _| SendProgress { acknowledged: second * 10, pending: 10 };
        assert_eq!(expiry(60, ReadState::BetweenPackets, dead), Some(90));
        assert_eq!(expiry(60, ReadState::BetweenPackets, hung), Some(90));
    }

    #[test]
    fn a_client_that_is_held_back_lives_as_long_as_it_takes_pings() {
        let dies_after = |last: u64| {
            move |_, pings: u64| SendProgress {
                acknowledged: 2 * pings.min(last),
                pending: 2 * pings.saturating_sub(last),
            }
        };
        assert_eq!(expiry(60, ReadState::Paused, dies_after(u64::MAX)), None);
        assert_eq!(expiry(60, ReadState::Paused, dies_after(10)), Some(10 * 30 + 90));
    }

    #[test]
    fn a_half_sent_packet_expires_even_without_a_keep_alive() {
        let idle = |_, _| SendProgress::default();
        assert_eq!(expiry(0, ReadState::BetweenPackets, idle), None);
        assert_eq!(expiry(0, ReadState::WithinPacket, idle), Some(300));
        assert_eq!(expiry(64_800, ReadState::WithinPacket, idle), Some(300));
    }
}

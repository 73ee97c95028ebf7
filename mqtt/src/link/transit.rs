//! How long messages that have left the socket may still be on their way.
//!
//! A modem, or a satellite link's proxy, takes bytes at once and passes them on at its own pace, so
//! the socket cannot tell a slow link from a dead one. This bounds the time by assuming the slowest link
//! that Weir supports.

use std::time::Duration;

use tokio::time::Instant;

/// About 1 kbit/s.
const MAX_TIME_PER_BYTE: Duration = Duration::from_millis(8);

#[derive(Debug, Default)]
pub struct Transit {
    latest_arrival: Option<Instant>,
    /// The time that the largest of the messages on their way may take.
    max_message_time: Duration,
}

impl Transit {
    /// Returns the time by which everything that was sent has arrived, unless the link is dead.
    pub fn latest_arrival(&self) -> Option<Instant> {
        self.latest_arrival
    }

    pub fn handle_sent(&mut self, bytes: usize, now: Instant) {
        let time = MAX_TIME_PER_BYTE * bytes.try_into().unwrap_or(u32::MAX);
        let queued_until = self.latest_arrival.filter(|&arrival| arrival > now);
        self.max_message_time = if queued_until.is_some() { self.max_message_time.max(time) } else { time };
        self.latest_arrival = Some(queued_until.unwrap_or(now) + time);
    }

    /// Records that something has come from the broker. The receiver acknowledges each large message, so
    /// from here the link cannot be silent for longer than the largest message takes.
    pub fn handle_heard(&mut self, now: Instant) {
        self.latest_arrival = self.latest_arrival.map(|arrival| arrival.min(now + self.max_message_time));
    }
}

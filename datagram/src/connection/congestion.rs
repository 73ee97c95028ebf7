//! The congestion window and the pacer.
//!
//! Radio links lose datagrams without being full, and slow links queue them for minutes before they lose any. So
//! the round-trip time decides what a loss means, as in TCP Veno, and the window does not grow while there is a
//! long queue.

use std::time::Duration;

use super::content::WINDOW;
use crate::time::{Time, after};

/// Windows are counted in datagrams.
const INITIAL_WINDOW: f64 = 4.0;
const MIN_QUEUED_WINDOW: f64 = 2.0;
/// What a loss leaves of the window, with a queue or in slow start, and otherwise.
const QUEUED_LOSS_FACTOR: f64 = 0.5;
const RANDOM_LOSS_FACTOR: f64 = 0.875;
/// The pacer spreads this many windows over a round trip, so that it leaves the window room to grow.
const PACING_GAIN: f64 = 2.0;
/// The full datagrams that can follow another at once.
const MAX_BURST: f64 = 3.0;

pub struct Congestion {
    window: f64,
    slow_start_end: f64,
    /// The loss of a packet before this one belongs to a round trip that has already shrunk the window.
    recovery_end: u64,
    /// When the pacer lets the next segment go.
    release: Time,
    /// When all that has been sent would have left at the pacer's rate.
    drained: Time,
}

impl Congestion {
    pub fn new(now: Time) -> Self {
        Self {
            window: INITIAL_WINDOW,
            slow_start_end: WINDOW as f64,
            recovery_end: 0,
            release: now,
            drained: now,
        }
    }

    pub fn window(&self) -> usize {
        self.window as usize
    }

    pub fn release(&self) -> Time {
        self.release
    }

    /// Paces a datagram that has this share of the full size.
    pub fn handle_sent(&mut self, now: Time, share: f64, round_trip: Duration) {
        let interval = round_trip.div_f64(self.window * PACING_GAIN);
        self.drained = after(self.drained.max(now), interval.mul_f64(share));
        self.release = self.drained.saturating_sub(after(0, interval.mul_f64(MAX_BURST)));
    }

    /// Takes the acknowledgement of one of `in_flight` segments.
    pub fn handle_acknowledged(&mut self, in_flight: usize, shows_long_queue: bool) {
        let is_used = 2 * in_flight >= self.window();
        if is_used && (!shows_long_queue || self.window < MIN_QUEUED_WINDOW) {
            let growth = if self.window < self.slow_start_end { 1.0 } else { 1.0 / self.window };
            self.window = (self.window + growth).min(WINDOW as f64);
        }
    }

    pub fn handle_lost(&mut self, packet: u64, next_packet: u64, shows_queue: bool) {
        if packet < self.recovery_end {
            return;
        }
        self.recovery_end = next_packet;
        // Slow start overshoots by up to a whole window before the first loss shows.
        let smaller = if shows_queue || self.window < self.slow_start_end {
            (self.window * QUEUED_LOSS_FACTOR).max(MIN_QUEUED_WINDOW)
        } else {
            (self.window * RANDOM_LOSS_FACTOR).max(INITIAL_WINDOW)
        };
        self.window = self.window.min(smaller);
        self.slow_start_end = smaller;
    }

    /// Sends one datagram at a time until one arrives.
    pub fn collapse(&mut self) {
        self.window = 1.0;
    }

    /// Starts slowly again after a pause.
    pub fn restart(&mut self) {
        self.window = self.window.min(INITIAL_WINDOW);
        self.slow_start_end = WINDOW as f64;
    }
}

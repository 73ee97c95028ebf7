//! Adds up the packets on one connection and the pings between them, and scales them to a month.
//!
//! Lengths of time are nanoseconds as floats, because the times of a file may be further apart than an `i64` can
//! hold.

use weir_cdm::billing::Link;
use weir_cdm::time::Time;

use super::{MONTH, Monthly};

/// How the traffic of a file is scaled to a month.
#[derive(Clone, Copy)]
pub(super) struct Scaling {
    /// The time that the payloads stand for.
    pub covered: f64,
    /// The time that the number of packets stands for.
    pub packets_cover: f64,
    /// The time between packets, for a file that is too short to show it.
    pub spacing: f64,
    /// Whether the link's longest silence is a break in the recording.
    pub has_break: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    link: Link,
    pub packets: u64,
    payload_bytes: u64,
    overhead_bytes: u64,
    pings: f64,
    /// When something was last sent.
    pub last: Option<Time>,
    /// The number of silences between packets.
    pub silences: u64,
    /// The sum of those silences.
    pub elapsed: f64,
    pub longest_silence: f64,
}

impl Traffic {
    pub fn new(link: Link) -> Self {
        Self { link, ..Self::default() }
    }

    pub fn send(&mut self, time: Time, payload: usize, billed: u64) {
        self.packets += 1;
        self.payload_bytes += payload as u64;
        self.overhead_bytes += billed - payload as u64;
        self.keep_alive_until(time);
    }

    /// Counts the pings in the silence that a packet at `time` ends.
    pub fn keep_alive_until(&mut self, time: Time) {
        let last = *self.last.get_or_insert(time);
        if time > last {
            let silence = time.abs_diff(last) as f64;
            self.pings += self.link.pings_in(silence);
            self.silences += 1;
            self.elapsed += silence;
            self.longest_silence = self.longest_silence.max(silence);
            self.last = Some(time);
        }
    }

    /// Returns the month's data and keep-alives.
    pub fn monthly(&self, scaling: Scaling) -> Monthly {
        let month = MONTH as f64;
        let left_out = if scaling.has_break { self.longest_silence } else { 0.0 };
        let pings = if self.elapsed > left_out {
            (self.pings - self.link.pings_in(left_out)) * month / (self.elapsed - left_out)
        } else {
            self.link.pings_in(scaling.spacing) * month / scaling.spacing
        };
        Monthly {
            data: self.payload_bytes as f64 * month / scaling.covered
                + self.overhead_bytes as f64 * month / scaling.packets_cover,
            keep_alives: pings * self.link.transport.ping() as f64,
            reports: 0.0,
        }
    }
}

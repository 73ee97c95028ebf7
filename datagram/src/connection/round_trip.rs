//! Estimates of the round-trip time, smoothed as TCP does it.

use std::time::Duration;

use crate::overhead::{EMPTY_DATAGRAM_BYTES, HANDSHAKE_BYTES, IPV4_UDP_BYTES};

/// A longer sample shows a lost acknowledgement or a suspended host rather than a slow link.
const MAX_SAMPLE: Duration = Duration::from_secs(300);
/// The time that a byte takes at 1 kbit/s, which is the slowest link that timeouts allow for.
const MAX_BYTE_TIME: Duration = Duration::from_millis(8);
/// What a round trip can vary by without any queue, besides a share of the shortest.
const QUEUE_MARGIN: Duration = Duration::from_millis(20);
const LONG_QUEUE_MARGIN: Duration = Duration::from_millis(100);

pub struct RoundTrip {
    latest: Duration,
    smoothed: Duration,
    variation: Duration,
    /// The shortest sample since data last began to flow, and the shortest of the whole session.
    shortest: Option<Duration>,
    shortest_ever: Duration,
    /// An upper bound on the time that the link takes to carry one byte.
    byte_time: Duration,
    /// Whether there has been a sample since the handshake, whose own includes the time to look up the key.
    is_measured: bool,
}

impl RoundTrip {
    pub fn from_handshake(sample: Duration) -> Self {
        let sample = sample.min(MAX_SAMPLE);
        Self {
            latest: sample,
            smoothed: sample,
            variation: sample / 2,
            shortest: None,
            shortest_ever: sample,
            byte_time: byte_time(sample, HANDSHAKE_BYTES).min(MAX_BYTE_TIME),
            is_measured: false,
        }
    }

    /// Takes the time from sending a datagram with a segment of this size until its acknowledgement came.
    pub fn add_sample(&mut self, sample: Duration, segment_bytes: usize) {
        let sample = sample.min(MAX_SAMPLE);
        if self.is_measured {
            self.variation = (self.variation * 3 + self.smoothed.abs_diff(sample)) / 4;
            self.smoothed = (self.smoothed * 7 + sample) / 8;
        } else {
            self.variation = sample / 2;
            self.smoothed = sample;
        }
        self.is_measured = true;
        self.latest = sample;
        self.shortest_ever = self.shortest_ever.min(sample);
        self.shortest = Some(self.shortest.map_or(sample, |shortest| shortest.min(sample)));
        self.byte_time = self.byte_time.min(byte_time(sample, segment_bytes + 2 * EMPTY_DATAGRAM_BYTES));
    }

    /// Forgets the shortest round trip, since the path may have changed.
    pub fn forget_shortest(&mut self) {
        self.shortest = None;
    }

    pub fn smoothed(&self) -> Duration {
        self.smoothed
    }

    /// Returns whether the latest round trip shows that datagrams wait in a queue. This is also true of a link
    /// so slow that a few full datagrams fill it, since the shortest round trip is that of small ones.
    pub fn shows_queue(&self) -> bool {
        self.latest > self.shortest_ever * 5 / 4 + QUEUE_MARGIN
    }

    /// Returns whether datagrams wait for longer than they travel, so that a larger window would gain nothing.
    pub fn shows_long_queue(&self) -> bool {
        self.shortest.is_some_and(|shortest| self.latest > shortest * 2 + LONG_QUEUE_MARGIN)
    }

    /// Returns the round trip to pace by. The smoothed one is slow to forget a delayed acknowledgement.
    pub fn for_pacing(&self) -> Duration {
        self.smoothed.min(self.latest)
    }

    /// Returns the age at which a datagram that a later one has overtaken counts as lost rather than late.
    pub fn loss_delay(&self) -> Duration {
        self.latest * 5 / 4 + Duration::from_millis(1)
    }

    /// Returns how long an undelayed acknowledgement can take. Samples from small datagrams say little about a
    /// full one on a slow link, so the time to carry one is added.
    pub fn timeout(&self, datagram_bytes: usize) -> Duration {
        self.smoothed + self.variation * 4 + self.byte_time * (datagram_bytes + IPV4_UDP_BYTES) as u32
    }
}

/// Returns the time for each byte of an exchange of two datagrams.
fn byte_time(sample: Duration, payload_bytes: usize) -> Duration {
    sample / (payload_bytes + 2 * IPV4_UDP_BYTES) as u32
}

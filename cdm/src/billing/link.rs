//! How a gateway's settings decide how often it sends, pings and asks central for an answer.

use std::time::Duration;

use super::tariff::{SharedLink, Tariff};
use super::{CUT_JITTER, MAX_CUTS_PER_ANSWER, Transport, max_unanswered};
use crate::control::link::LinkReport;
use crate::math::gcd;
use crate::policy::{Encoding, Policy, Priority};
use crate::schedule::Schedule;
use crate::time::{DAY, MINUTE, to_nanos};

/// A ping waits this much longer than the keep-alive, so that a frame which is just as far apart makes it needless.
const PING_LATENESS: f64 = 1.005;
/// Periods from this length on have the same default grace, so their cuts can fall on the same instant.
const SAME_GRACE_NANOS: i64 = MINUTE;

/// The settings of a gateway's uplink that its bill depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// The transport in use.
    pub transport: Transport,
    /// The silence after which the gateway pings.
    pub keep_alive: Duration,
    /// If set, frames wait and go together this often.
    pub send_every: Option<Duration>,
    /// The version of the frames that are sent. Central acknowledges each frame of version 1 at once.
    pub frame_version: u32,
}

/// When a stream has frames to send, and whether they can do without an acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cadence {
    cut_nanos: i64,
    is_critical: bool,
    is_chained: bool,
}

impl Cadence {
    /// Returns the cadence of a stream that has a frame at every cut of its policy.
    pub fn of(policy: &Policy) -> Self {
        Self {
            cut_nanos: Schedule::new(policy).next_watermark(0),
            is_critical: policy.priority == Priority::Critical,
            is_chained: policy.encoding == Encoding::Packed && !policy.is_verbatim(),
        }
    }

    /// Returns the cadence of a stream of normal priority whose packed frames are this many nanoseconds apart.
    pub fn every(nanos: i64) -> Self {
        Self { cut_nanos: nanos.max(1), is_critical: false, is_chained: true }
    }

    /// Returns the cadence with its frames this many nanoseconds apart.
    pub fn with_cuts_every(self, nanos: i64) -> Self {
        Self { cut_nanos: nanos.max(1), ..self }
    }

    /// Returns the fraction of this stream's cuts at which the `other` one is cut too.
    fn coinciding_with(self, other: Self) -> f64 {
        if self.cut_nanos != other.cut_nanos && self.cut_nanos.min(other.cut_nanos) < SAME_GRACE_NANOS {
            return 0.0;
        }
        gcd(self.cut_nanos as u64, other.cut_nanos as u64) as f64 / other.cut_nanos as f64
    }
}

impl Default for Link {
    fn default() -> Self {
        Self::new(Transport::default())
    }
}

impl LinkReport {
    /// Returns the settings that the gateway's bill depends on.
    pub fn billed_link(&self) -> Link {
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        let mut link = Link::new(self.transport);
        link.keep_alive = seconds(self.actual_keep_alive.unwrap_or(self.keep_alive));
        link.send_every = self.send_every.map(seconds);
        link.frame_version = self.frame_version.unwrap_or(link.frame_version);
        link
    }
}

impl Link {
    /// Returns the link of a gateway that sets nothing but its transport.
    pub fn new(transport: Transport) -> Self {
        Self { transport, keep_alive: transport.default_keep_alive(), send_every: None, frame_version: 2 }
    }

    /// Returns the nanoseconds that a stream's frames wait for each other, or `None` if each goes at once.
    pub fn wait(&self, stream: Cadence) -> Option<i64> {
        self.send_every.filter(|_| !stream.is_critical).map(|every| to_nanos(every).max(1))
    }

    /// Returns the nanoseconds from one packet with a stream's frames to the next.
    pub fn send_interval(&self, stream: Cadence) -> i64 {
        stream.cut_nanos.max(self.wait(stream).unwrap_or(0))
    }

    /// Returns the nanoseconds that the gateway lets pass without an answer, while it sends frames.
    pub fn max_silence(&self) -> i64 {
        to_nanos(max_unanswered(self.keep_alive).saturating_add(CUT_JITTER))
    }

    /// Returns how many packets with a stream's frames share one answer, if the frames are small.
    pub fn sends_per_answer(&self, stream: Cadence) -> f64 {
        if self.frame_version < 2 || stream.is_critical || !stream.is_chained {
            return 1.0;
        }
        let interval = self.send_interval(stream);
        let frames_per_send = interval as f64 / stream.cut_nanos as f64;
        let by_count = (f64::from(MAX_CUTS_PER_ANSWER) / frames_per_send).ceil();
        by_count.min((self.max_silence() / interval) as f64).max(1.0)
    }

    /// Returns how many pings there are in a silence of this many nanoseconds.
    pub fn pings_in(&self, silence: f64) -> f64 {
        (silence / (to_nanos(self.keep_alive).max(1) as f64 * PING_LATENESS)).floor()
    }

    /// Returns the IP bytes of a day's pings, while these streams send.
    pub fn ping_bytes_a_day(&self, streams: &[Cadence]) -> u64 {
        let silence = streams.iter().map(|&stream| self.send_interval(stream)).min().unwrap_or(DAY) as f64;
        (self.pings_in(silence) * self.transport.ping() as f64 * DAY as f64 / silence) as u64
    }

    /// Returns the tariff of a stream with the cadence `own`, beside the gateway's `others`.
    pub fn tariff(&self, gateway: &str, stream: &str, own: Cadence, others: &[Cadence]) -> Tariff {
        let frames_in = |stream: Cadence, wait: i64| wait as f64 / stream.cut_nanos as f64;
        let mut frames_per_cut = self.wait(own).map_or(1.0, |wait| frames_in(own, wait).max(1.0));
        let mut streams_per_cut = 1.0;
        for &other in others {
            let frames = match (self.wait(own), self.wait(other)) {
                (Some(wait), Some(_)) => frames_in(other, wait),
                (None, None) if !own.is_critical && !other.is_critical => own.coinciding_with(other),
                // A critical stream's frame waits for no other.
                _ => 0.0,
            };
            frames_per_cut += frames;
            streams_per_cut += frames.min(1.0);
        }
        let cuts_per_answer = self.sends_per_answer(own);
        let link = SharedLink { transport: self.transport, frames_per_cut, streams_per_cut, cuts_per_answer };
        Tariff::on(link, gateway, stream)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{HOUR, SECOND};

    /// Returns what a period adds to the frames of so many streams, each with a frame of 40 bytes.
    fn overhead(link: Link, period: i64, streams: usize) -> u64 {
        let cadence = Cadence::every(period);
        let tariff = link.tariff("site-1", "s0", cadence, &vec![cadence; streams - 1]);
        let frames = 100 * streams as u64;
        (tariff.frames(frames, 40 * frames) - 40 * frames) / 100
    }

    #[test]
    fn streams_share_a_packet_and_an_answer() {
        let [mqtt, udp] = Transport::ALL.map(Link::new);
        // TCP/IP both ways, TLS and one PUBLISH, or IP, UDP, a datagram and one message, and a 32nd of an answer.
        assert!((134..=141).contains(&overhead(mqtt, 2 * SECOND, 1)));
        assert!((158..=168).contains(&overhead(mqtt, 2 * SECOND, 4)));
        assert!((52..=57).contains(&overhead(udp, 2 * SECOND, 1)));
        assert!((58..=65).contains(&overhead(udp, 2 * SECOND, 4)));
    }

    #[test]
    fn an_answer_comes_within_two_hours_or_two_short_keep_alives() {
        let link = Link::default();
        let sends = |period| link.sends_per_answer(Cadence::every(period));
        assert_eq!([SECOND, MINUTE, 7 * MINUTE, 15 * MINUTE, HOUR].map(sends), [32.0, 32.0, 17.0, 8.0, 2.0]);
        let watchful = Link { keep_alive: Duration::from_mins(2), ..link };
        assert_eq!(watchful.sends_per_answer(Cadence::every(MINUTE)), 4.0);
        assert_eq!(Link { frame_version: 1, ..link }.sends_per_answer(Cadence::every(SECOND)), 1.0);
    }

    #[test]
    fn frames_that_wait_share_a_packet_unless_they_are_critical() {
        let link = Link { send_every: Some(Duration::from_secs(600)), ..Link::default() };
        assert!(overhead(link, MINUTE, 1) < overhead(Link::default(), MINUTE, 1) / 4);
        let critical = Cadence { is_critical: true, ..Cadence::every(MINUTE) };
        assert_eq!((link.send_interval(critical), link.sends_per_answer(critical)), (MINUTE, 1.0));
    }

    #[test]
    fn frames_take_the_place_of_pings() {
        let pings = |period| Link::default().ping_bytes_a_day(&[Cadence::every(period)]) / 204;
        assert_eq!([MINUTE, 15 * MINUTE, HOUR].map(pings), [0, 0, 3 * 24]);
    }
}

//! Decides when frames ask central for an acknowledgement.
//!
//! An answer costs about as much as a small frame, and central finds a lost frame by the gap that it leaves. So
//! most frames are *lazy*: they ask for none, and stay in the spool as *unconfirmed* until the answer to a later
//! frame, or to a report, covers them.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_cdm::billing::{CUT_JITTER, MAX_CUTS_PER_ANSWER, MAX_UNCONFIRMED_BYTES, max_unanswered};

use super::Elapsed;
use super::release::is_critical;
use crate::gateway::Gateway;
use crate::spool::ROW_BYTES;

/// The gateway asks before more is unconfirmed than this, in all streams together.
const MAX_UNCONFIRMED_FRAMES: u64 = 512;
/// Unconfirmed frames cannot be evicted without harm, so they take at most this fraction of the spool.
const SPOOL_FRACTION: u64 = 8;

/// A frame that is about to be sent, or that was sent lazily and has not been asked about.
#[derive(Clone, Copy)]
pub(super) struct Unasked<'a> {
    pub stream: &'a str,
    pub bytes: usize,
    pub sent_at: Elapsed,
}

/// What the uplink knows of the connection at one poll.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub keep_alive: Duration,
    /// When the last message came from central.
    pub last_answer: Elapsed,
    /// Whether the gateway is about to hang up, and needs everything confirmed first.
    pub is_leaving: bool,
}

impl Patience {
    /// Returns how long a frame may stay unconfirmed.
    pub fn max_silence(&self) -> Duration {
        max_unanswered(self.keep_alive)
    }
}

#[derive(Default)]
pub(super) struct AckPolicy {
    /// When each stream last sent a chained frame.
    last_sent: BTreeMap<String, Elapsed>,
}

impl AckPolicy {
    /// Returns whether the frames `sending` ask. They all do or none does, so that one answer serves every stream.
    pub fn should_ask(
        &mut self,
        gateway: &Gateway,
        patience: Patience,
        sending: &[Unasked<'_>],
        earlier: &[Unasked<'_>],
        now: Elapsed,
    ) -> bool {
        let all = || earlier.iter().chain(sending);
        let frames = all().count() as u64;
        let bytes: u64 = all().map(|frame| frame.bytes as u64).sum();
        let mut should_ask = patience.is_leaving
            || frames >= MAX_UNCONFIRMED_FRAMES
            || bytes >= MAX_UNCONFIRMED_BYTES
            || bytes + frames * ROW_BYTES >= gateway.spool.capacity() / SPOOL_FRACTION;
        for &Unasked { stream, .. } in sending {
            let own = || all().filter(|frame| frame.stream == stream);
            let unanswered_since = own().map(|frame| frame.sent_at).fold(patience.last_answer, Elapsed::min);
            let next_chance = now + self.note_interval(gateway, stream, now);
            should_ask |= own().count() >= MAX_CUTS_PER_ANSWER as usize
                || next_chance > unanswered_since + patience.max_silence() + CUT_JITTER
                || is_critical(gateway, stream);
        }
        should_ask
    }

    /// Notes that a stream sends now, and returns the time that is likely to pass until it sends again.
    fn note_interval(&mut self, gateway: &Gateway, stream: &str, now: Elapsed) -> Duration {
        // A budget may postpone cuts for many periods, which only the time since the last one shows.
        let observed = self.last_sent.insert(stream.into(), now).map_or(Duration::ZERO, |last| now - last);
        let period = gateway.stream(stream).map(|stream| stream.policy().policy.period.duration());
        observed.max(period.max(gateway.send_every()).unwrap_or_default())
    }
}

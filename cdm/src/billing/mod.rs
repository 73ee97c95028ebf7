//! Predicts the bytes that a carrier bills: the IP bytes in both directions, with every header.
//!
//! A [`Transport`] prices the packets between a gateway and central. A [`Link`] adds the gateway's settings, which
//! decide how often it sends, pings and asks for an answer. A [`Tariff`] prices one stream's frames. The free
//! functions price plain MQTT over TLS, which is what Weir is compared with.

mod link;
mod tariff;
mod transport;

use std::time::Duration;

pub use link::{Cadence, Link};
pub use tariff::Tariff;
pub use transport::Transport;

pub use crate::deprecated::billing::*;

/// The IP bytes of making a TLS connection and exchanging a report on it.
pub const CONNECTION_BYTES: u64 = 6_000;
/// The size of an MQTT 3.1.1 PUBACK.
pub const PUBACK: u64 = 4;
/// The most frames of a stream that a gateway sends before it asks central for an acknowledgement.
pub const MAX_CUTS_PER_ANSWER: u32 = 32;
/// A gateway also asks once this many bytes of frames are unconfirmed, in all streams together.
pub const MAX_UNCONFIRMED_BYTES: u64 = 16 << 10;
/// Frames come a little earlier or later than their period says, which must not decide whether they ask. So this
/// much is added to [`max_unanswered`].
pub const CUT_JITTER: Duration = Duration::from_secs(5);

/// The headers of IPv4 and of TCP with timestamps, which is all that a bare acknowledgement has.
const TCP_HEADERS: u64 = 52;
/// The size of an MQTT PINGREQ, and of a PINGRESP.
const PING_PACKET: u64 = 2;

/// Returns the longest that a gateway with this keep-alive sends frames without asking for an answer.
///
/// A short keep-alive is chosen to find faults soon, so it is two of those. A long one is chosen to save bytes, and
/// an answer to every second frame would add half to what the frames of a long period cost.
pub fn max_unanswered(keep_alive: Duration) -> Duration {
    const MIN_LONG_KEEP_ALIVE: Duration = Duration::from_mins(5);
    const MIN_LONG_WAIT: Duration = Duration::from_hours(2);
    let two_keep_alives = keep_alive.saturating_mul(2);
    if keep_alive < MIN_LONG_KEEP_ALIVE { two_keep_alives } else { two_keep_alives.max(MIN_LONG_WAIT) }
}

/// Returns how long after a frame a gateway waits before it reports a stream with this period as idle.
///
/// Reporting a pause and its end costs as much as five frames, so a stream may miss a few periods first. Answers
/// about the pause are incomplete meanwhile, which is why the wait has a limit.
pub fn idle_report_delay(period: Duration) -> Duration {
    const PERIODS: u32 = 3;
    const MAX_DELAY: Duration = Duration::from_secs(120);
    (period * PERIODS).min(MAX_DELAY)
}

/// Returns the size of an MQTT packet whose fixed header is followed by `body` bytes.
fn with_fixed_header(body: u64) -> u64 {
    2 + u64::from(body.ilog2() / 7) + body
}

/// Returns the size of an MQTT 3.1.1 PUBLISH at QoS 1 with a payload of `payload` bytes.
pub fn packet_size(topic: &str, payload: usize) -> u64 {
    with_fixed_header((4 + topic.len() + payload) as u64)
}

/// Returns the IP bytes of an MQTT packet of `packet` bytes, with its TLS 1.3 records, its TCP/IP headers
/// and the bare acknowledgements that answer it.
pub fn billed(packet: u64) -> u64 {
    const RECORD_OVERHEAD: u64 = 22;
    let records = packet + packet.div_ceil(16_384) * RECORD_OVERHEAD;
    let segments = records.div_ceil(1_400);
    records + (segments + segments.div_ceil(2)) * TCP_HEADERS
}

/// Returns the most IP bytes that an MQTT ping and its answer take, which is when TCP acknowledges each on
/// its own. [`Transport::ping`] gives what they usually take.
pub fn ping() -> u64 {
    2 * billed(PING_PACKET)
}

/// Returns the IP bytes of an MQTT packet and the packet that answers it, over TLS. The answer carries TCP's
/// acknowledgement of the request, which saves one bare acknowledgement.
pub fn exchange(request: u64, answer: u64) -> u64 {
    billed(request) + billed(answer) - TCP_HEADERS
}

/// Returns the IP bytes of messages that are each published at QoS 1 over TLS. `packet_bytes` is the
/// sum of their [`packet_size`].
pub fn raw_messages(messages: u64, packet_bytes: u64) -> u64 {
    let Some(mean) = packet_bytes.checked_div(messages) else { return 0 };
    packet_bytes.saturating_add(messages.saturating_mul(exchange(mean, PUBACK) - mean))
}

//! What one stream's frames cost, with their share of the headers and of central's acknowledgements.

use super::{MAX_UNCONFIRMED_BYTES, Transport, billed, exchange, packet_size};
use crate::control::link::Feedback;
use crate::control::{self, Control};

/// Prices one stream's frames in bytes.
#[derive(Clone, Debug, Default)]
pub struct Tariff {
    topic: String,
    /// The size of an acknowledgement's MQTT packet, with its topic in full.
    ack_packet: u64,
    /// The size of a cumulative acknowledgement's payload.
    ack_payload: usize,
    /// `None` for the link of the first release.
    link: Option<SharedLink>,
}

/// A link on which frames share packets and acknowledgements. A *cut* is the frames that are sent together.
/// Each number is a mean, and at least 1.
#[derive(Clone, Copy, Debug)]
pub(super) struct SharedLink {
    pub transport: Transport,
    pub frames_per_cut: f64,
    pub streams_per_cut: f64,
    pub cuts_per_answer: f64,
}

impl Tariff {
    /// Returns the tariff of a stream on the link of the first release, which sends each frame on its own with
    /// its topic in full, and acknowledges it at once. The names matter because they are in every topic.
    /// [`Link::tariff`](super::Link::tariff) prices today's links.
    pub fn new(gateway: &str, stream: &str) -> Self {
        let ack = Control::Ack(vec![(stream.into(), u32::MAX, 100_000, 100_100)]);
        // A cumulative acknowledgement starts at its run's first position.
        let stored = Feedback::Stored(vec![(stream.into(), u32::MAX, 0, 10_000)]);
        Self {
            topic: control::frame_topic(gateway, stream),
            ack_packet: packet_size(&ack.topic(gateway), control::encode(&ack).len()),
            ack_payload: control::encode(&stored).len(),
            link: None,
        }
    }

    pub(super) fn on(link: SharedLink, gateway: &str, stream: &str) -> Self {
        Self { link: Some(link), ..Self::new(gateway, stream) }
    }

    /// Returns the size of central's acknowledgement of this stream alone, without any header.
    pub fn ack_bytes(&self) -> usize {
        self.ack_payload
    }

    /// Returns the size of the MQTT 3.1.1 packet for a frame of `frame` bytes, with its topic in full.
    pub fn packet(&self, frame: usize) -> u64 {
        packet_size(&self.topic, frame)
    }

    /// Returns the IP bytes of a frame of `frame` bytes, with its share of the headers and of central's
    /// acknowledgements.
    pub fn billed(&self, frame: usize) -> u64 {
        match self.link {
            Some(link) => self.billed_on(link, frame).round() as u64,
            None => billed(self.packet(frame)) + billed(self.ack_packet),
        }
    }

    /// Returns the IP bytes of so many frames. `frame_bytes` is the sum of their sizes.
    pub fn frames(&self, frames: u64, frame_bytes: u64) -> u64 {
        let Some(mean) = frame_bytes.checked_div(frames) else { return 0 };
        let each = match self.link {
            Some(link) => self.billed_on(link, mean as usize),
            None => exchange(self.packet(mean as usize), self.ack_packet) as f64,
        };
        frame_bytes.saturating_add((frames as f64 * (each - mean as f64)).round() as u64)
    }

    /// The frames that share a cut are taken to be as large as this one, and their streams' names as long.
    fn billed_on(&self, link: SharedLink, frame: usize) -> f64 {
        /// The part of an acknowledgement that is there however many streams it lists.
        const ACK_ENVELOPE: usize = 6;
        let SharedLink { transport, frames_per_cut, streams_per_cut, cuts_per_answer } = link;
        let times_frames = |bytes: u64| (bytes as f64 * frames_per_cut).round() as u64;
        let cuts_to_the_limit = MAX_UNCONFIRMED_BYTES.div_ceil(times_frames(frame as u64).max(1));
        let cuts_per_answer = cuts_per_answer.min(cuts_to_the_limit as f64);
        let cut = transport.send(times_frames(transport.message(frame)));
        // An answer has one range for each stream, however many of its frames were in the cut.
        let ranges = self.ack_payload.saturating_sub(ACK_ENVELOPE) as f64 * streams_per_cut;
        let ack = ACK_ENVELOPE + ranges as usize;
        let answer = if cuts_per_answer > 1.0 { transport.rare_answer(ack) } else { transport.answer(ack) };
        (cut as f64 + answer as f64 / cuts_per_answer) / frames_per_cut
    }
}

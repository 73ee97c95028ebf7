//! Turns a frame, tombstone or catalogue into MQTT publications: whole or in pieces, and on which topic.
//!
//! Brokers limit the size of a message and the characters in a topic without saying so. The route adapts to
//! both from what is lost.
//!
//! A *frame* carries merged readings to central, a *tombstone* replaces a frame that was given up, and a
//! *catalogue* gives meaning to the numeric ids in frames.

use std::collections::BTreeSet;

use weir_cdm::control;
use weir_cdm::control::link::{Condition, MAX_PIECE_OVERHEAD, Piece, message_id, portable_level};
use weir_cdm::units::Size;
use weir_mqtt::Publication;

use super::Elapsed;
use super::piece_size::PieceSize;

pub(super) struct Route {
    /// The gateway's id, which is in every topic.
    gateway: String,
    /// The limit on the bytes of a message: the config file's, or the broker's if it has stated a lower one.
    pub max_frame: usize,
    /// Whether central has said that it takes pieces. Otherwise every message goes whole.
    pub takes_pieces: bool,
    pub piece_size: PieceSize,
    /// Streams whose own topic the broker seems to refuse. A piece names its stream, so it can go on another.
    rerouted: BTreeSet<String>,
}

impl Route {
    pub fn new(gateway: &str, max_frame: usize) -> Self {
        Self {
            gateway: gateway.into(),
            max_frame,
            takes_pieces: false,
            piece_size: PieceSize::default(),
            rerouted: BTreeSet::new(),
        }
    }

    /// Returns the most bytes that a message should have.
    pub fn max_message_bytes(&self) -> usize {
        self.piece_size.limit(self.max_frame)
    }

    /// Returns the next thing to publish of a message whose first `offset` bytes have arrived.
    /// `id` is the message's [`message_id`].
    pub fn next_publication(&self, stream: &str, id: i64, message: &[u8], offset: usize) -> Publication {
        if self.goes_whole(stream, message) {
            return Publication::new(control::frame_topic(&self.gateway, stream), message.to_vec());
        }
        let end = message.len().min(offset + self.piece_length());
        let piece = Piece {
            stream: stream.into(),
            id,
            size: message.len() as u32,
            offset: offset as u32,
            bytes: message[offset..end].to_vec().into(),
        };
        let level = if self.rerouted.contains(stream) { portable_level(stream) } else { stream.into() };
        Publication::new(control::frame_topic(&self.gateway, &level), control::encode(&piece))
    }

    /// Returns all the publications of a message, for one whose pieces do not wait for central's feedback.
    pub fn all_publications(&self, stream: &str, message: &[u8]) -> Vec<Publication> {
        let step = if self.goes_whole(stream, message) { usize::MAX } else { self.piece_length() };
        let id = message_id(message);
        (0..message.len())
            .step_by(step)
            .map(|offset| self.next_publication(stream, id, message, offset))
            .collect()
    }

    /// Notes the loss of a message of `size` bytes. Returns whether later messages will be smaller.
    pub fn handle_lost(&mut self, size: usize, now: Elapsed) -> bool {
        self.takes_pieces && self.piece_size.handle_lost(size, now)
    }

    /// Moves a stream of which nothing arrives to a topic that every broker accepts. Returns whether that is a change.
    pub fn reroute(&mut self, stream: &str) -> bool {
        self.takes_pieces && portable_level(stream) != stream && self.rerouted.insert(stream.into())
    }

    /// Returns a warning for each way in which the route has had to adapt.
    pub fn conditions(&self, configured_max_frame: usize) -> impl Iterator<Item = Condition> {
        let topic = self.rerouted.first().map(|stream| {
            let message = format!(
                "the broker seems to refuse a dot or a space in a topic, as NATS does, so the frames of {stream:?} go on {}",
                control::frame_topic(&self.gateway, &portable_level(stream))
            );
            Condition::new(Condition::TOPIC_REFUSED, message)
        });
        let stated_limit = (self.max_frame < configured_max_frame).then(|| {
            let message = format!(
                "the broker takes at most {}, so larger frames go in pieces; set uplink.max_frame below that",
                Size(self.max_frame as u64)
            );
            Condition::new(Condition::PACKET_LIMIT, message)
        });
        self.piece_size.condition(self.max_frame).or(stated_limit).into_iter().chain(topic)
    }

    /// Returns whether a message is published as it is, as opposed to in pieces.
    pub fn goes_whole(&self, stream: &str, message: &[u8]) -> bool {
        let fits = message.len() <= self.max_message_bytes();
        !self.takes_pieces || (fits && !self.rerouted.contains(stream))
    }

    fn piece_length(&self) -> usize {
        self.max_message_bytes() - MAX_PIECE_OVERHEAD
    }
}

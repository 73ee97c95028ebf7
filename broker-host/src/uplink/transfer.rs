//! The progress of one frame, a message of merged readings, on its way to central, the server.
//!
//! Brokers limit the size of a message, so a large frame goes in *pieces*, one at a time, and central answers
//! each with how much it has. Any piece may be lost and need another attempt. A *report* is the gateway's status
//! message, whose answer shows what has arrived.

use std::time::Duration;

use weir_cdm::control::link::message_id;

use super::Elapsed;
use super::backoff::Backoff;
use super::coder::ChainNumber;

/// A frame that has been sent, whole or in part, and is not acknowledged.
#[derive(Clone)]
pub(super) struct Transfer {
    pub stream: String,
    /// The id by which central's feedback names the frame. It is computed from the frame's bytes.
    pub message_id: i64,
    pub frame_bytes: usize,
    /// Central has this many bytes from the frame's start, so the next piece begins here.
    pub received_bytes: usize,
    /// The most that central has ever had. Pieces that it has lost and gets again are no progress.
    max_received_bytes: usize,
    /// A transfer has at most one message in flight.
    pub in_flight: Option<InFlight>,
    /// Counts the losses since the last progress.
    pub backoff: Backoff,
    /// Whether the last message was a piece.
    pub is_in_pieces: bool,
    /// Set if the last message was the frame in its chained form.
    pub chained: Option<Chained>,
    /// Whether the frame was sent lazily and is not known to be lost. That outlasts the connection.
    pub is_unconfirmed: bool,
}

/// A frame as it was coded against its stream's earlier frames.
#[derive(Clone, Copy)]
pub(super) struct Chained {
    pub message_id: i64,
    pub chain: ChainNumber,
}

/// A message, either a whole frame or one piece, that central has not answered.
#[derive(Clone, Copy)]
pub(super) struct InFlight {
    pub bytes: usize,
    /// From this time on, a report asks central whether the message has arrived.
    pub overdue_at: Elapsed,
    pub sent_at: Elapsed,
    /// The message's place in the order of all that were sent.
    pub sequence: u64,
    /// Whether it was sent with no request for an answer.
    pub is_lazy: bool,
    /// Whether it, a later frame or a report has asked for one.
    pub is_asked_about: bool,
}

impl InFlight {
    /// How long central has to answer a frame that was not lost before.
    pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

    /// Returns a message that central answers at once.
    pub fn new(bytes: usize, sequence: u64, sent_at: Elapsed, overdue_at: Elapsed) -> Self {
        Self { bytes, overdue_at, sent_at, sequence, is_lazy: false, is_asked_about: true }
    }

    /// Notes that the message asks for no answer, and that a later one has `max_silence` to do so.
    pub fn make_lazy(&mut self, max_silence: Duration) {
        self.is_lazy = true;
        self.is_asked_about = false;
        self.overdue_at = self.sent_at + max_silence + Self::ANSWER_TIMEOUT;
    }

    /// Notes that something has asked about the message.
    pub fn expect_answer_by(&mut self, time: Elapsed) {
        self.is_asked_about = true;
        self.overdue_at = self.overdue_at.min(time);
    }
}

impl Transfer {
    pub fn new(stream: String, frame: &[u8]) -> Self {
        Self {
            stream,
            message_id: message_id(frame),
            frame_bytes: frame.len(),
            received_bytes: 0,
            max_received_bytes: 0,
            in_flight: None,
            backoff: Backoff::default(),
            is_in_pieces: false,
            chained: None,
            is_unconfirmed: false,
        }
    }

    /// Returns whether the frame has been lost so often that it is sent only after a backoff.
    pub fn is_stuck(&self) -> bool {
        self.backoff.is_backing_off()
    }

    /// Notes that after the last piece, central has `received_bytes` of the frame. Returns whether that is
    /// more than it ever had.
    pub fn handle_received(&mut self, received_bytes: usize, now: Elapsed) -> bool {
        let piece_offset = std::mem::replace(&mut self.received_bytes, received_bytes);
        if received_bytes > self.max_received_bytes {
            self.max_received_bytes = received_bytes;
            self.backoff = Backoff::default();
            return true;
        }
        if received_bytes <= piece_offset {
            // Central has not kept the piece, as when it has restarted and lost the earlier ones.
            self.backoff.record_failure(now, self.frame_bytes);
        }
        false
    }
}

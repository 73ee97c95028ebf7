//! The progress of one frame on its way to central, which may take several pieces and several attempts.

use weir_cdm::control::link::message_id;

use super::Elapsed;
use super::backoff::Backoff;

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
}

/// A message, either a whole frame or one piece, that central has not answered.
#[derive(Clone, Copy)]
pub(super) struct InFlight {
    pub bytes: usize,
    /// From this time on, a report asks central whether the message has arrived.
    pub overdue_at: Elapsed,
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

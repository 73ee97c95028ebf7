//! Decides which of the spool's frames go next.
//!
//! Frames committed since the connection was made are *fresh*, and the older ones are the *backlog*.
//! Frames go in this order, as far as the send window and the budget allow:
//!
//! 1. each stream's newest frame, once for each connection, if the backlog is too long for one window;
//! 2. the next pieces, and the resends, of frames that have been started;
//! 3. fresh frames;
//! 4. the backlog, oldest first;
//! 5. *stuck* frames, which have been lost so often that they wait for a backoff.

use anyhow::Result;
use weir_cdm::billing::Transport;
use weir_mqtt::Publication;

use super::FrameSender;
use crate::gateway::Gateway;
use crate::spool::PendingFrame;
use crate::uplink::ack_policy::Patience;
use crate::uplink::backoff::{Backoff, retry_timeout};
use crate::uplink::coder::Coder;
use crate::uplink::route::Route;
use crate::uplink::transfer::{InFlight, Transfer};
use crate::uplink::{Elapsed, Outgoing};

/// A new frame is started only while less than this is in flight.
#[derive(Clone, Copy)]
pub(super) struct SendWindow {
    pub frames: usize,
    pub bytes: usize,
}

/// A fresh frame never waits on the link behind more of the backlog than this.
pub(super) const BACKLOG_WINDOW: SendWindow = SendWindow { frames: 64, bytes: 64 << 10 };
/// This is larger, so that fresh frames can go on when the backlog has filled its window.
const FRESH_WINDOW: SendWindow = SendWindow { frames: 128, bytes: 128 << 10 };
/// The most transfers at a time, not counting those that are stuck.
const MAX_TRANSFERS: usize = 1_024;
/// Allowances, in estimating what a message will be billed, for a topic in full and for the acknowledgement.
const TOPIC_BYTES: usize = 140;
const ACK_BYTES: usize = 100;

/// What the last poll waits for before more can be sent. Until then, a poll need not query the spool.
#[derive(Clone, Copy)]
pub(super) struct Blocked {
    /// The spool's count of changes at that poll.
    spool_changes: u64,
    /// The highest id that was released at that poll.
    last_released: i64,
    /// The cost of the cheapest message that the budget held back.
    min_cost: Option<i64>,
    /// The earliest end of a backoff that held a message back.
    pub backoff_until: Option<Elapsed>,
}

/// The inputs of one poll.
pub(in crate::uplink) struct Sending<'a> {
    pub gateway: &'a Gateway,
    pub route: &'a Route,
    pub coder: &'a mut Coder,
    pub transport: Transport,
    pub patience: Patience,
    /// Frames with higher ids are held back.
    pub last_released: i64,
    /// The bytes that the budget still allows.
    pub room: i64,
    pub now: Elapsed,
}

/// One poll, and the messages that it has chosen so far.
struct Batch<'a> {
    sending: Sending<'a>,
    blocked: Blocked,
    chosen: Vec<Chosen>,
}

/// A message to send, in the form that stands alone.
pub(super) struct Chosen {
    /// The frame's id in the spool.
    pub id: i64,
    pub stream: String,
    pub run: u32,
    pub ends_run: bool,
    pub message: Publication,
    pub is_to_be_chained: bool,
}

/// Returns what a message of this size will be billed at most.
fn cost(transport: Transport, bytes: usize) -> i64 {
    let topic = if transport == Transport::Mqtt { TOPIC_BYTES } else { 0 };
    (transport.cut([bytes + topic]) + transport.answer(ACK_BYTES + topic)) as i64
}

impl FrameSender {
    /// Returns the frames and pieces to publish now.
    pub fn poll(&mut self, mut sending: Sending<'_>) -> Result<Vec<Outgoing>> {
        // The meter may not have counted the messages in flight yet.
        let unmetered = self.awaited().map(|in_flight| cost(sending.transport, in_flight.bytes)).sum();
        sending.room = sending.room.saturating_sub(unmetered);
        let spool_changes = sending.gateway.spool.changes();
        if self.blocked.is_some_and(|blocked| blocked.still_holds(spool_changes, &sending)) {
            return Ok(Vec::new());
        }
        if !self.unreadable.is_empty() {
            // The spool evicts its oldest frames.
            let oldest = sending.gateway.spool.next_waiting_id(0, &[])?;
            self.unreadable = self.unreadable.split_off(&oldest.unwrap_or(i64::MAX));
        }
        let last_released = sending.last_released;
        let blocked = Blocked { spool_changes, last_released, min_cost: None, backoff_until: None };
        let mut batch = Batch { sending, blocked, chosen: Vec::new() };

        let mut started = Vec::new();
        let mut stuck = Vec::new();
        for (&id, transfer) in self.transfers.iter().filter(|(_, transfer)| transfer.in_flight.is_none()) {
            if transfer.is_stuck() {
                stuck.push(id);
            } else {
                started.push(id);
            }
        }
        for id in std::mem::take(&mut self.newest_at_connect).into_iter().chain(started) {
            self.try_send(id, &mut batch)?;
        }
        self.fresh_after = self.start_frames(self.fresh_after, last_released, FRESH_WINDOW, &mut batch)?;
        let before_backlog = batch.chosen.len();
        self.start_frames(0, self.fresh_after, BACKLOG_WINDOW, &mut batch)?;
        // Only an answer makes room in a window for the frames that are left.
        let needs_answer = batch.chosen.len() > before_backlog || !self.has_room_in(FRESH_WINDOW);
        // The stuck frame with the fewest losses goes first, so that they take turns.
        stuck.sort_by_key(|id| self.transfers[id].backoff.failures());
        for id in stuck {
            self.try_send(id, &mut batch)?;
        }
        self.blocked = Some(batch.blocked);
        Ok(self.chain(batch.chosen, needs_answer, &mut batch.sending))
    }

    /// Starts the waiting frames whose ids are above `after` and at most `last`, in order, until the window
    /// is full or one has to wait. Skips the streams that are backing off. Returns the last id dealt with.
    fn start_frames(
        &mut self,
        mut after: i64,
        last: i64,
        window: SendWindow,
        batch: &mut Batch<'_>,
    ) -> Result<i64> {
        while self.has_room_in(window) {
            let mut skipped_streams = Vec::new();
            for (stream, &backoff) in &self.stream_backoffs {
                if !self.backoff_allows(backoff, batch) {
                    skipped_streams.push(stream.as_str());
                }
            }
            let next = batch.sending.gateway.spool.next_waiting_id(after, &skipped_streams)?;
            let Some(id) = next.filter(|&id| id <= last) else { break };
            let is_known = self.transfers.contains_key(&id) || self.unreadable.contains_key(&id);
            if !is_known && !self.try_send(id, batch)? && !self.unreadable.contains_key(&id) {
                break;
            }
            after = id;
        }
        Ok(after)
    }

    /// Adds a frame, or its next piece, to the batch unless it has to wait. Returns whether it did.
    fn try_send(&mut self, id: i64, batch: &mut Batch<'_>) -> Result<bool> {
        let started = self.transfers.get(&id);
        if let Some(transfer) = started
            && !self.may_continue(transfer, batch)
        {
            return Ok(false);
        }
        let Sending { gateway, route, transport, now, .. } = batch.sending;
        let Some(PendingFrame { stream, run, ends_run, bytes, .. }) = gateway.spool.waiting(id)? else {
            // The spool has evicted the frame.
            self.transfers.remove(&id);
            return Ok(false);
        };
        if let Some(&backoff) = self.stream_backoffs.get(&stream)
            && !self.backoff_allows(backoff, batch)
        {
            return Ok(false);
        }
        let Some(frame) = batch.sending.coder.standing_alone(&gateway.spool, &stream, bytes) else {
            self.transfers.remove(&id);
            self.unreadable.insert(id, stream);
            return Ok(false);
        };
        let is_to_be_chained = started.is_none()
            && id > self.alone_up_to
            && route.goes_whole(&stream, &frame)
            && batch.sending.coder.can_chain(&frame)
            && self.is_next_in_order(&gateway.spool, &stream, id)?;
        let mut transfer = Transfer::new(stream.clone(), &frame);
        // If the id differs, the frame has been reduced to totals or put into another version.
        if let Some(earlier) = started.filter(|earlier| earlier.message_id == transfer.message_id) {
            transfer = earlier.clone();
        }
        let message = route.next_publication(&stream, transfer.message_id, &frame, transfer.received_bytes);
        let bytes = message.payload.len();
        // One message at a time is enough to find out whether the broker accepts a size.
        let piece_size = &route.piece_size;
        if piece_size.is_in_doubt(bytes) && self.awaited().any(|other| piece_size.is_in_doubt(other.bytes)) {
            return Ok(false);
        }
        if !batch.try_pay(cost(transport, bytes)) {
            return Ok(false);
        }
        // Central cannot read what follows a chained frame that it has missed.
        if let Some(lost) = started.and_then(|earlier| earlier.chained) {
            batch.sending.coder.end_chain(&stream, lost.chain);
        }
        self.sequence += 1;
        let overdue_at = now + retry_timeout(transfer.backoff.failures() + 1);
        transfer.in_flight = Some(InFlight::new(bytes, self.sequence, now, overdue_at));
        transfer.is_in_pieces = !route.goes_whole(&stream, &frame);
        transfer.chained = None;
        transfer.is_unconfirmed = false;
        self.transfers.insert(id, transfer);
        batch.chosen.push(Chosen { id, stream, run, ends_run, message, is_to_be_chained });
        Ok(true)
    }

    /// Returns whether a frame that has been started may send its next message.
    fn may_continue(&self, transfer: &Transfer, batch: &mut Batch<'_>) -> bool {
        if transfer.in_flight.is_some() {
            return false;
        }
        if transfer.is_stuck() && !self.backoff_allows(self.stuck_backoff, batch) {
            return false;
        }
        self.backoff_allows(transfer.backoff, batch)
    }

    /// Returns whether a message under this backoff may go now. If the wait is not over, notes its end in
    /// the batch. Messages that keep failing go one at a time, so that a loss shows which is to blame.
    fn backoff_allows(&self, backoff: Backoff, batch: &mut Batch<'_>) -> bool {
        if !backoff.is_backing_off() {
            return true;
        }
        if batch.sending.now < backoff.not_before() {
            let earliest = batch.blocked.backoff_until.unwrap_or(Elapsed::MAX);
            batch.blocked.backoff_until = Some(earliest.min(backoff.not_before()));
            return false;
        }
        let keeps_failing = |transfer: &Transfer| {
            transfer.is_stuck()
                || self.stream_backoffs.get(&transfer.stream).is_some_and(Backoff::is_backing_off)
        };
        !self.transfers.values().any(|transfer| transfer.in_flight.is_some() && keeps_failing(transfer))
    }

    /// Returns whether another frame may be started. Frames that have been lost before do not count toward
    /// the window, so that one which central cannot take holds up no other. Nor do those that were sent lazily.
    fn has_room_in(&self, window: SendWindow) -> bool {
        let mut frames_in_flight = 0;
        let mut bytes_in_flight = 0;
        for transfer in self.transfers.values() {
            if let Some(in_flight) = transfer.in_flight
                && transfer.backoff.failures() == 0
                && !in_flight.is_lazy
            {
                frames_in_flight += 1;
                bytes_in_flight += in_flight.bytes;
            }
        }
        let unstuck = self.transfers.values().filter(|transfer| !transfer.is_stuck()).count();
        frames_in_flight < window.frames && bytes_in_flight < window.bytes && unstuck < MAX_TRANSFERS
    }
}

impl Blocked {
    /// Returns whether a poll would still find nothing to send.
    fn still_holds(&self, spool_changes: u64, sending: &Sending<'_>) -> bool {
        let Sending { last_released, room, now, .. } = *sending;
        self.spool_changes == spool_changes
            && self.last_released == last_released
            && self.min_cost.is_none_or(|cost| room < cost)
            && self.backoff_until.is_none_or(|until| now < until)
    }
}

impl Batch<'_> {
    /// Takes a cost out of the budget's room. Returns `false`, and notes the cost, if there is too little.
    fn try_pay(&mut self, cost: i64) -> bool {
        if cost > self.sending.room {
            self.blocked.min_cost = Some(self.blocked.min_cost.unwrap_or(i64::MAX).min(cost));
            return false;
        }
        self.sending.room -= cost;
        true
    }
}

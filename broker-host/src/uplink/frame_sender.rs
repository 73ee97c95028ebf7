//! Decides which of the spool's frames goes next, and when one that was lost goes again.
//!
//! Frames committed since the connection was made are *fresh*, and the older ones are the *backlog*.
//! Frames go in this order, as far as the send window and the budget allow:
//!
//! 1. each stream's newest frame, once for each connection, so that central soon has current readings;
//! 2. the next pieces, and the resends, of frames that have been started;
//! 3. fresh frames;
//! 4. the backlog, oldest first;
//! 5. *stuck* frames, which have been lost so often that they wait for a backoff.
//!
//! Three kinds of backoff outlast connections, so that what the broker does not accept is not paid for again
//! and again, and holds up nothing else. Each frame has one. Each stream has one, in case its topic is
//! refused. And the stuck frames share one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use weir_cdm::billing::billed;
use weir_cdm::control::link::Condition;
use weir_cdm::units::Size;
use weir_mqtt::Publication;

use super::Elapsed;
use super::backoff::{Backoff, retry_timeout};
use super::route::Route;
use super::transfer::{InFlight, Transfer};
use crate::spool::Spool;

/// A new frame is started only while less than this is in flight.
#[derive(Clone, Copy)]
struct SendWindow {
    frames: usize,
    bytes: usize,
}

/// A fresh frame never waits on the link behind more of the backlog than this.
const BACKLOG_WINDOW: SendWindow = SendWindow { frames: 64, bytes: 64 << 10 };
/// This is larger, so that fresh frames can go on when the backlog has filled its window.
const FRESH_WINDOW: SendWindow = SendWindow { frames: 128, bytes: 128 << 10 };
/// The most transfers at a time, not counting those that are stuck.
const MAX_TRANSFERS: usize = 1_024;
/// From this many losses in a row on, the operator is told.
const NOTABLE_LOSSES: u32 = 5;
/// Allowances, in estimating what a message will be billed, for any topic and for the acknowledgement.
const TOPIC_BYTES: u64 = 140;
const ACK_BYTES: u64 = 200;

#[derive(Default)]
pub(super) struct FrameSender {
    /// By the frame's id in the spool.
    transfers: BTreeMap<i64, Transfer>,
    /// For the streams of which nothing has arrived since a loss.
    stream_backoffs: BTreeMap<String, Backoff>,
    /// For all stuck frames together, or the costs of their resends would add up.
    stuck_backoff: Backoff,
    /// The id of each stream's newest frame when the connection was made, until the next poll.
    newest_at_connect: Vec<i64>,
    /// Frames with higher ids are fresh and have not been started.
    fresh_after: i64,
    /// `None` if anything has happened since the last poll that may let more be sent.
    blocked: Option<Blocked>,
}

/// What the last poll waits for before more can be sent. Until then, a poll need not query the spool.
#[derive(Clone, Copy)]
struct Blocked {
    /// The spool's count of changes at that poll.
    spool_changes: u64,
    /// The cost of the cheapest message that the budget held back.
    min_cost: Option<i64>,
    /// The earliest end of a backoff that held a message back.
    backoff_until: Option<Elapsed>,
}

/// The inputs of one poll, and the messages that it has chosen so far.
struct Batch<'a> {
    spool: &'a Spool,
    route: &'a Route,
    now: Elapsed,
    /// The bytes that the budget still allows.
    room: i64,
    blocked: Blocked,
    messages: Vec<Publication>,
}

/// Returns what a message of this size will be billed at most.
fn cost(bytes: usize) -> i64 {
    (billed(bytes as u64 + TOPIC_BYTES) + billed(ACK_BYTES)) as i64
}

/// What central and the link have done with the frames.
impl FrameSender {
    /// Notes that central has answered for the first time on a connection. What waits now is the backlog.
    pub fn handle_first_answer(&mut self, spool: &Spool) -> Result<()> {
        self.newest_at_connect = spool.newest_waiting()?;
        self.fresh_after = spool.last_frame_id()?;
        self.blocked = None;
        Ok(())
    }

    /// Ends the transfers of frames that have reached central, whether it has stored or refused them.
    pub fn handle_settled(&mut self, ids: &[i64], route: &mut Route, now: Elapsed) {
        for id in ids {
            let Some(transfer) = self.transfers.remove(id) else { continue };
            self.stream_backoffs.remove(&transfer.stream);
            if transfer.is_stuck() {
                self.stuck_backoff = Backoff::default();
            }
            if let Some(in_flight) = transfer.in_flight {
                route.piece_size.handle_arrived(in_flight.bytes, now);
            }
        }
        self.blocked = None;
    }

    /// Takes central's answer to the piece at `offset`, which is that it has `received_bytes` of the frame.
    /// Returns whether that is progress.
    pub fn handle_piece_received(
        &mut self,
        message_id: i64,
        offset: usize,
        received_bytes: usize,
        route: &mut Route,
        now: Elapsed,
    ) -> bool {
        let answered = self.transfers.values_mut().find(|transfer| {
            transfer.message_id == message_id
                && transfer.received_bytes == offset
                && received_bytes < transfer.frame_bytes
        });
        let Some(transfer) = answered else { return false };
        let Some(in_flight) = transfer.in_flight.take() else { return false };
        route.piece_size.handle_arrived(in_flight.bytes, now);
        self.stream_backoffs.remove(&transfer.stream);
        self.blocked = None;
        transfer.handle_received(received_bytes, now)
    }

    /// Counts as lost every message in flight that was overdue by the time `overdue_by`.
    pub fn handle_lost(&mut self, overdue_by: Elapsed, route: &mut Route, now: Elapsed) {
        let mut largest_lost = 0;
        let mut suspect_streams = BTreeSet::new();
        for transfer in self.transfers.values_mut() {
            let Some(lost) = transfer.in_flight.take_if(|in_flight| in_flight.overdue_at <= overdue_by)
            else {
                continue;
            };
            largest_lost = largest_lost.max(lost.bytes);
            // A frame that is known to fail says nothing more about its stream.
            if transfer.is_stuck() {
                self.stuck_backoff.record_failure(now, lost.bytes);
            } else {
                suspect_streams.insert(transfer.stream.clone());
            }
            transfer.backoff.record_failure(now, lost.bytes);
        }
        let mut has_route_changed = route.handle_lost(largest_lost, now);
        for stream in suspect_streams {
            let backoff = self.stream_backoffs.entry(stream.clone()).or_default();
            backoff.record_failure(now, 0);
            if backoff.is_backing_off() && route.reroute(&stream) {
                has_route_changed = true;
            }
        }
        if has_route_changed {
            self.reset_backoffs();
        }
        self.blocked = None;
    }

    /// Gives every frame a fresh start, for when frames will go in smaller pieces or on another topic.
    /// The route can change only a few times, so this cannot defeat the backoffs.
    pub fn reset_backoffs(&mut self) {
        self.stream_backoffs.clear();
        self.stuck_backoff = Backoff::default();
        for transfer in self.transfers.values_mut() {
            transfer.backoff = Backoff::default();
        }
    }
}

/// What the rest of the uplink asks.
impl FrameSender {
    /// Returns the spool's id of the transfer that has this message id.
    pub fn find(&self, message_id: i64) -> Option<i64> {
        let (&id, _) = self.transfers.iter().find(|(_, transfer)| transfer.message_id == message_id)?;
        Some(id)
    }

    /// Returns whether any message in flight should have been answered by now.
    pub fn is_overdue(&self, now: Elapsed) -> bool {
        self.in_flight().any(|in_flight| in_flight.overdue_at <= now)
    }

    /// Returns when each message in flight becomes overdue, and when a backoff next lets one go.
    pub fn deadlines(&self) -> impl Iterator<Item = Elapsed> {
        let backoff_until = self.blocked.and_then(|blocked| blocked.backoff_until);
        self.in_flight().map(|in_flight| in_flight.overdue_at).chain(backoff_until)
    }

    /// Returns the size in bytes of the largest message in flight, or 0 if there is none.
    pub fn largest_in_flight(&self) -> usize {
        self.in_flight().map(|in_flight| in_flight.bytes).max().unwrap_or(0)
    }

    /// Returns a warning about the oldest frame that keeps being lost, if there is one.
    pub fn condition(&self, route: &Route) -> Option<Condition> {
        let transfer = self.transfers.values().find(|transfer| {
            let stream_losses = self.stream_backoffs.get(&transfer.stream).map_or(0, Backoff::failures);
            transfer.backoff.failures().max(stream_losses) >= NOTABLE_LOSSES
        })?;
        let remedy = if route.takes_pieces {
            "check the broker's access rules and central's log"
        } else {
            "if the broker has a packet limit, upgrade central, so that frames can go in pieces"
        };
        let stream = &transfer.stream;
        let size = Size(transfer.frame_bytes as u64);
        let message = format!(
            "a frame of {stream}, of {size}, has been sent again and again without arriving; {remedy}"
        );
        Some(Condition::new(Condition::FRAME_STUCK, message))
    }

    fn in_flight(&self) -> impl Iterator<Item = InFlight> {
        self.transfers.values().filter_map(|transfer| transfer.in_flight)
    }
}

/// Choosing what to send.
impl FrameSender {
    /// Returns the frames and pieces to publish now. `room` is the bytes that the budget allows.
    pub fn poll(
        &mut self,
        spool: &Spool,
        route: &Route,
        now: Elapsed,
        room: i64,
    ) -> Result<Vec<Publication>> {
        // The meter may not have counted the messages in flight yet.
        let room = room.saturating_sub(self.in_flight().map(|in_flight| cost(in_flight.bytes)).sum());
        let spool_changes = spool.changes();
        if self.blocked.is_some_and(|blocked| blocked.still_holds(spool_changes, now, room)) {
            return Ok(Vec::new());
        }
        let blocked = Blocked { spool_changes, min_cost: None, backoff_until: None };
        let mut batch = Batch { spool, route, now, room, blocked, messages: Vec::new() };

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
        self.fresh_after = self.start_frames(self.fresh_after, i64::MAX, FRESH_WINDOW, &mut batch)?;
        self.start_frames(0, self.fresh_after, BACKLOG_WINDOW, &mut batch)?;
        // The stuck frame with the fewest losses goes first, so that they take turns.
        stuck.sort_by_key(|id| self.transfers[id].backoff.failures());
        for id in stuck {
            self.try_send(id, &mut batch)?;
        }
        self.blocked = Some(batch.blocked);
        Ok(batch.messages)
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
            let next = batch.spool.next_waiting_id(after, &skipped_streams)?;
            let Some(id) = next.filter(|&id| id <= last) else { break };
            if !self.transfers.contains_key(&id) && !self.try_send(id, batch)? {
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
        let Some(frame) = batch.spool.waiting(id)? else {
            // The spool has evicted the frame.
            self.transfers.remove(&id);
            return Ok(false);
        };
        if let Some(&backoff) = self.stream_backoffs.get(&frame.stream)
            && !self.backoff_allows(backoff, batch)
        {
            return Ok(false);
        }
        let mut transfer = match started {
            // If the size differs, the spool has reduced the frame to totals, and it is another message.
            Some(transfer) if transfer.frame_bytes == frame.bytes.len() => transfer.clone(),
            _ => Transfer::new(frame.stream, &frame.bytes),
        };
        let message = batch.route.next_publication(
            &transfer.stream,
            transfer.message_id,
            &frame.bytes,
            transfer.received_bytes,
        );
        let bytes = message.payload.len();
        // One message at a time is enough to find out whether the broker accepts a size.
        let piece_size = &batch.route.piece_size;
        if piece_size.is_in_doubt(bytes) && self.in_flight().any(|other| piece_size.is_in_doubt(other.bytes))
        {
            return Ok(false);
        }
        if !batch.try_pay(cost(bytes)) {
            return Ok(false);
        }
        let overdue_at = batch.now + retry_timeout(transfer.backoff.failures() + 1);
        transfer.in_flight = Some(InFlight { bytes, overdue_at });
        self.transfers.insert(id, transfer);
        batch.messages.push(message);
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
        if batch.now < backoff.not_before() {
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
    /// the window, so that one which central cannot take holds up no other.
    fn has_room_in(&self, window: SendWindow) -> bool {
        let mut frames_in_flight = 0;
        let mut bytes_in_flight = 0;
        for transfer in self.transfers.values() {
            if let Some(in_flight) = transfer.in_flight
                && transfer.backoff.failures() == 0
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
    fn still_holds(&self, spool_changes: u64, now: Elapsed, room: i64) -> bool {
        self.spool_changes == spool_changes
            && self.min_cost.is_none_or(|cost| room < cost)
            && self.backoff_until.is_none_or(|until| now < until)
    }
}

impl Batch<'_> {
    /// Takes a cost out of the budget's room. Returns `false`, and notes the cost, if there is too little.
    fn try_pay(&mut self, cost: i64) -> bool {
        if cost > self.room {
            self.blocked.min_cost = Some(self.blocked.min_cost.unwrap_or(i64::MAX).min(cost));
            return false;
        }
        self.room -= cost;
        true
    }
}

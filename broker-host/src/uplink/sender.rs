//! Which frame goes next, and when one that was lost goes again.
//!
//! Three backoffs outlast connections, so that what the broker does not take is not paid for again and
//! again and holds up nothing else. Each frame has one. Each stream has one, for a topic that is
//! refused. And the frames that are *stuck*, which have used up their free resends, share one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use weir_cdm::billing::billed;
use weir_cdm::control::link::{Condition, message_id};
use weir_cdm::units::Size;
use weir_mqtt::Publication;

use super::Elapsed;
use super::backoff::{Backoff, retry_timeout};
use super::route::Route;
use crate::spool::Spool;

/// The backlog may have this much unacknowledged, so that a fresh frame never waits behind more.
const WINDOW_FRAMES: usize = 64;
const WINDOW_BYTES: usize = 64 << 10;
/// Fresh frames may go on when the backlog has filled its window.
const FRESH_WINDOWS: usize = 2;
/// Frames that have been sent, are not acknowledged and are not stuck.
const MAX_TRANSFERS: usize = 1_024;
/// From this many losses in a row on, the operator is told.
const NOTABLE_LOSSES: u32 = 5;

/// A frame that has been sent, whole or in part, and is not acknowledged.
#[derive(Clone, Default)]
struct Transfer {
    stream: String,
    message_id: i64,
    size: usize,
    /// Central has this many bytes from its start.
    received: usize,
    /// The most that central ever had. Pieces that it has lost and is sent again are no progress.
    furthest: usize,
    in_flight: Option<InFlight>,
    backoff: Backoff,
}

impl Transfer {
    fn is_stuck(&self) -> bool {
        self.backoff.is_backing_off()
    }
}

/// A whole frame or one piece.
#[derive(Clone, Copy)]
struct InFlight {
    bytes: usize,
    /// From then on, central is asked whether it arrived.
    due: Elapsed,
}

/// What kept the last poll from sending more.
#[derive(Clone, Copy)]
struct Stall {
    spool_changes: u64,
    /// The least cost of a message that the budget held back.
    cost: Option<i64>,
    /// The earliest end of a backoff.
    until: Option<Elapsed>,
}

/// One poll's findings.
struct Round<'a> {
    spool: &'a Spool,
    route: &'a Route,
    now: Elapsed,
    room: i64,
    stall: Stall,
    messages: Vec<Publication>,
}

#[derive(Default)]
pub struct FrameSender {
    /// By the frame's id in the spool.
    transfers: BTreeMap<i64, Transfer>,
    /// For streams of which nothing has arrived since a loss.
    streams: BTreeMap<String, Backoff>,
    /// For all stuck frames together, or their costs would add up.
    stuck: Backoff,
    /// Each stream's newest frame when the connection was made.
    newest: Vec<i64>,
    /// Frames with higher ids are fresh, and go before the backlog.
    fresh_after: i64,
    stall: Option<Stall>,
}

/// With room for any topic, and for the acknowledgement.
fn cost(bytes: usize) -> i64 {
    (billed(bytes as u64 + 140) + billed(200)) as i64
}

impl FrameSender {
    /// Central has answered for the first time on a connection.
    pub fn start(&mut self, spool: &Spool) -> Result<()> {
        self.newest = spool.newest_waiting()?;
        self.fresh_after = spool.last_frame_id()?;
        self.stall = None;
        Ok(())
    }

    pub fn handle_delivered(&mut self, ids: &[i64], route: &mut Route, now: Elapsed) {
        for transfer in ids.iter().filter_map(|id| self.transfers.remove(id)) {
            self.streams.remove(&transfer.stream);
            if transfer.is_stuck() {
                self.stuck = Backoff::default();
            }
            if let Some(in_flight) = transfer.in_flight {
                route.piece_size.handle_arrived(in_flight.bytes, now);
            }
        }
        self.stall = None;
    }

    /// Takes central's answer to the piece at `offset`. Returns whether that is progress.
    pub fn handle_received(
        &mut self,
        message_id: i64,
        offset: usize,
        length: usize,
        route: &mut Route,
        now: Elapsed,
    ) -> bool {
        let is_answered = |transfer: &&mut Transfer| {
            transfer.message_id == message_id && transfer.received == offset && length < transfer.size
        };
        let Some(transfer) = self.transfers.values_mut().find(is_answered) else { return false };
        let Some(in_flight) = transfer.in_flight.take() else { return false };
        route.piece_size.handle_arrived(in_flight.bytes, now);
        self.streams.remove(&transfer.stream);
        self.stall = None;
        transfer.received = length;
        if length > transfer.furthest {
            transfer.furthest = length;
            transfer.backoff = Backoff::default();
            return true;
        }
        if length <= offset {
            transfer.backoff.step(now, transfer.size);
        }
        false
    }

    /// Returns the spool's id of the frame under way that has this message id.
    pub fn find(&self, message_id: i64) -> Option<i64> {
        let (&id, _) = self.transfers.iter().find(|(_, transfer)| transfer.message_id == message_id)?;
        Some(id)
    }

    /// Everything in flight that was due by `due_by` has not arrived.
    pub fn handle_lost(&mut self, due_by: Elapsed, route: &mut Route, now: Elapsed) {
        let (mut largest, mut streams) = (0, BTreeSet::new());
        for transfer in self.transfers.values_mut() {
            let Some(lost) = transfer.in_flight.take_if(|in_flight| in_flight.due <= due_by) else {
                continue;
            };
            largest = largest.max(lost.bytes);
            // A frame that is known to fail says nothing more about its stream.
            if transfer.is_stuck() {
                self.stuck.step(now, lost.bytes);
            } else {
                streams.insert(transfer.stream.clone());
            }
            transfer.backoff.step(now, lost.bytes);
        }
        let mut has_new_way = route.handle_lost(largest, now);
        for stream in streams {
            let backoff = self.streams.entry(stream.clone()).or_default();
            backoff.step(now, 0);
            has_new_way |= backoff.is_backing_off() && route.reroute(&stream);
        }
        if has_new_way {
            self.forget_backoffs();
        }
        self.stall = None;
    }

    /// Frames will go in another way. There are few ways to try, so this cannot defeat the backoffs.
    pub fn forget_backoffs(&mut self) {
        self.streams.clear();
        self.stuck = Backoff::default();
        self.transfers.values_mut().for_each(|transfer| transfer.backoff = Backoff::default());
    }

    pub fn is_overdue(&self, now: Elapsed) -> bool {
        self.in_flight().any(|in_flight| in_flight.due <= now)
    }

    pub fn largest_in_flight(&self) -> usize {
        self.in_flight().map(|in_flight| in_flight.bytes).max().unwrap_or(0)
    }

    pub fn condition(&self, route: &Route) -> Option<Condition> {
        let is_notable = |transfer: &&Transfer| {
            let of_stream = self.streams.get(&transfer.stream).map_or(0, Backoff::steps);
            transfer.backoff.steps().max(of_stream) >= NOTABLE_LOSSES
        };
        let Transfer { stream, size, .. } = self.transfers.values().find(is_notable)?;
        let remedy = if route.takes_pieces {
            "check the broker's access rules and central's log"
        } else {
            "if the broker has a packet limit, upgrade central, so that frames can go in pieces"
        };
        let size = Size(*size as u64);
        let message = format!(
            "a frame of {stream}, of {size}, has been sent again and again without arriving; {remedy}"
        );
        Some(Condition::new(Condition::FRAME_STUCK, message))
    }

    /// Sends frames for up to `room` metered bytes, of which those in flight may not yet have taken theirs.
    pub fn poll(
        &mut self,
        spool: &Spool,
        route: &Route,
        now: Elapsed,
        room: i64,
    ) -> Result<Vec<Publication>> {
        let room = room.saturating_sub(self.in_flight().map(|in_flight| cost(in_flight.bytes)).sum());
        let spool_changes = spool.changes();
        if self.stall.is_some_and(|stall| stall.lasts(spool_changes, now, room)) {
            return Ok(Vec::new());
        }
        let stall = Stall { spool_changes, cost: None, until: None };
        let mut round = Round { spool, route, now, room, stall, messages: Vec::new() };
        let resting = self.transfers.iter().filter(|(_, transfer)| transfer.in_flight.is_none());
        let (mut stuck, resumed): (Vec<_>, Vec<_>) =
            resting.map(|(&id, _)| id).partition(|id| self.transfers[id].is_stuck());
        for id in std::mem::take(&mut self.newest).into_iter().chain(resumed) {
            self.send(id, &mut round)?;
        }
        self.fresh_after = self.send_new(self.fresh_after, i64::MAX, FRESH_WINDOWS, &mut round)?;
        self.send_new(0, self.fresh_after, 1, &mut round)?;
        stuck.sort_by_key(|id| self.transfers[id].backoff.steps());
        for id in stuck {
            self.send(id, &mut round)?;
        }
        self.stall = Some(round.stall);
        Ok(round.messages)
    }

    /// Sends frames for the first time, in order, until so many windows are full or the budget is.
    /// Their ids are above `after` and at most `last`. Returns the last id that was dealt with.
    fn send_new(&mut self, mut after: i64, last: i64, windows: usize, round: &mut Round<'_>) -> Result<i64> {
        while self.has_room(windows) {
            let mut held = Vec::new();
            for (stream, &backoff) in &self.streams {
                if !self.may_try(backoff, round) {
                    held.push(stream.as_str());
                }
            }
            let Some(id) = round.spool.next_waiting_id(after, &held)?.filter(|&id| id <= last) else { break };
            if !self.transfers.contains_key(&id) && !self.send(id, round)? {
                break;
            }
            after = id;
        }
        Ok(after)
    }

    /// Sends a frame or its next piece, unless that has to wait. Returns whether it did.
    fn send(&mut self, id: i64, round: &mut Round<'_>) -> Result<bool> {
        let known = self.transfers.get(&id);
        if let Some(known) = known
            && (known.in_flight.is_some()
                || (known.is_stuck() && !self.may_try(self.stuck, round))
                || !self.may_try(known.backoff, round))
        {
            return Ok(false);
        }
        let Some(frame) = round.spool.waiting(id)? else {
            self.transfers.remove(&id);
            return Ok(false);
        };
        if self.streams.get(&frame.stream).is_some_and(|&backoff| !self.may_try(backoff, round)) {
            return Ok(false);
        }
        // A frame that the spool has reduced to totals since is another message.
        let mut transfer = match known.filter(|known| known.size == frame.bytes.len()) {
            Some(known) => known.clone(),
            None => Transfer {
                stream: frame.stream,
                message_id: message_id(&frame.bytes),
                size: frame.bytes.len(),
                ..Transfer::default()
            },
        };
        let message =
            round.route.next(&transfer.stream, transfer.message_id, &frame.bytes, transfer.received);
        let bytes = message.payload.len();
        // One message is enough to find out whether the broker takes its size.
        let sizes = &round.route.piece_size;
        if sizes.is_in_doubt(bytes) && self.in_flight().any(|other| sizes.is_in_doubt(other.bytes)) {
            return Ok(false);
        }
        if !round.pay(cost(bytes)) {
            return Ok(false);
        }
        let due = round.now + retry_timeout(transfer.backoff.steps() + 1);
        transfer.in_flight = Some(InFlight { bytes, due });
        self.transfers.insert(id, transfer);
        round.messages.push(message);
        Ok(true)
    }

    /// What keeps failing is tried one message at a time, so that a loss shows which is to blame.
    fn may_try(&self, backoff: Backoff, round: &mut Round<'_>) -> bool {
        if !backoff.is_backing_off() {
            return true;
        }
        if round.now < backoff.not_before() {
            let until = round.stall.until.get_or_insert(backoff.not_before());
            *until = backoff.not_before().min(*until);
            return false;
        }
        let is_trial = |transfer: &Transfer| {
            transfer.is_stuck() || self.streams.get(&transfer.stream).is_some_and(Backoff::is_backing_off)
        };
        !self.transfers.values().any(|transfer| transfer.in_flight.is_some() && is_trial(transfer))
    }

    /// Frames that were lost before do not count, so one that central cannot take holds up no other.
    fn has_room(&self, windows: usize) -> bool {
        let first_attempts = self.transfers.values().filter(|transfer| transfer.backoff.steps() == 0);
        let sizes: Vec<_> = first_attempts.filter_map(|transfer| Some(transfer.in_flight?.bytes)).collect();
        sizes.len() < windows * WINDOW_FRAMES
            && sizes.iter().sum::<usize>() < windows * WINDOW_BYTES
            && self.transfers.values().filter(|transfer| !transfer.is_stuck()).count() < MAX_TRANSFERS
    }

    fn in_flight(&self) -> impl Iterator<Item = InFlight> {
        self.transfers.values().filter_map(|transfer| transfer.in_flight)
    }
}

impl Stall {
    fn lasts(&self, spool_changes: u64, now: Elapsed, room: i64) -> bool {
        self.spool_changes == spool_changes
            && self.cost.is_none_or(|cost| room < cost)
            && self.until.is_none_or(|until| now < until)
    }
}

impl Round<'_> {
    /// Takes a cost out of the budget's room. Returns `false` if there is too little.
    fn pay(&mut self, cost: i64) -> bool {
        if cost > self.room {
            self.stall.cost = Some(self.stall.cost.map_or(cost, |least| least.min(cost)));
            return false;
        }
        self.room -= cost;
        true
    }
}

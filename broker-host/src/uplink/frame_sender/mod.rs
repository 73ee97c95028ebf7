//! Keeps track of the spool's frames on their way to central, and of when one that was lost goes again.
//!
//! `choice` decides which frames go next, and `chaining` in which form.
//!
//! Three kinds of backoff outlast connections, so that what the broker does not accept is not paid for again
//! and again, and holds up nothing else. Each frame has one. Each stream has one, in case its topic is
//! refused. And the stuck frames share one.

mod chaining;
mod choice;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use weir_cdm::control::link::{Condition, Gap};
use weir_cdm::units::Size;

use super::Elapsed;
use super::ack_policy::AckPolicy;
use super::backoff::Backoff;
use super::coder::Coder;
use super::route::Route;
use super::transfer::{InFlight, Transfer};
use crate::spool::Spool;
use choice::Blocked;
pub(super) use choice::Sending;

/// From this many losses in a row on, the operator is told.
const NOTABLE_LOSSES: u32 = 5;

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
    /// Frames with ids up to this are never chained.
    alone_up_to: i64,
    ack_policy: AckPolicy,
    /// The number of messages sent, which gives each its place in the order.
    sequence: u64,
    /// The frames that have no form which central reads, each with its stream. They wait for its upgrade.
    unreadable: BTreeMap<i64, String>,
}

/// What central and the link have done with the frames.
impl FrameSender {
    /// Notes that central has answered for the first time on a connection. What waits now is the backlog.
    /// Returns the highest id in it.
    pub fn handle_first_answer(&mut self, spool: &Spool) -> Result<i64> {
        // Frames that go in order can be chained, and a short backlog delays the newest by very little.
        let is_long =
            spool.has_more_waiting_than(choice::BACKLOG_WINDOW.frames, choice::BACKLOG_WINDOW.bytes)?;
        self.newest_at_connect = if is_long { spool.newest_waiting()? } else { Vec::new() };
        self.fresh_after = spool.last_frame_id()?;
        self.blocked = None;
        Ok(self.fresh_after)
    }

    /// Notes that central has lost frames. It may have lost their catalogues too, and only a frame that stands
    /// alone can wait there for one.
    pub fn handle_backlog_grown(&mut self, spool: &Spool) -> Result<()> {
        self.alone_up_to = spool.last_frame_id()?;
        Ok(())
    }

    /// Offers the frames again that central could not read, because it now reads another version.
    pub fn handle_other_version(&mut self) {
        self.unreadable.clear();
        self.blocked = None;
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

    /// Notes that central has answered a report that was sent at `sent_at`, and lacks the frames that are left.
    pub fn handle_report_answered(&mut self, sent_at: Elapsed, route: &mut Route, now: Elapsed) {
        for in_flight in self.transfers.values_mut().filter_map(|transfer| transfer.in_flight.as_mut()) {
            if in_flight.is_lazy && in_flight.sent_at < sent_at {
                in_flight.expect_answer_by(in_flight.sent_at + InFlight::ANSWER_TIMEOUT);
            }
        }
        // A frame that was overdue when the report left would have arrived before the report.
        self.handle_lost(sent_at, route, now);
        for transfer in self.transfers.values_mut().filter(|transfer| transfer.in_flight.is_none()) {
            transfer.is_unconfirmed = false;
        }
    }

    /// Notes that the connection has ended. The next one's first answer shows what has arrived.
    pub fn handle_disconnected(&mut self, route: &mut Route, now: Elapsed) {
        for transfer in self.transfers.values_mut() {
            // A lazy frame that the connection has outlasted is not to blame for its end.
            transfer.in_flight.take_if(|sent| sent.is_lazy && now > sent.sent_at + InFlight::ANSWER_TIMEOUT);
        }
        self.handle_lost(Elapsed::MAX, route, now);
    }

    /// Takes central's word that frames are missing before a chained one. `delivered` are those that it holds.
    /// The missing ones go again, and stand alone then, so no frame is lost in this way twice.
    pub fn handle_gap(&mut self, gap: &Gap, delivered: &[i64], coder: &mut Coder, now: Elapsed) {
        let named = self.transfers.iter().find_map(|(id, transfer)| {
            let chained = transfer.chained.filter(|chained| chained.message_id == gap.id)?;
            Some((id, chained.chain, transfer.in_flight?.sequence))
        });
        let Some((id, chain, sequence)) = named else { return };
        // A frame that has arrived twice does not follow itself, and nothing is wrong.
        if gap.is_chain_broken && delivered.contains(id) {
            return;
        }
        if gap.is_chain_broken {
            coder.handle_broken(&gap.stream, chain, now);
        }
        for (id, transfer) in self.transfers.iter_mut().filter(|(_, transfer)| transfer.stream == gap.stream)
        {
            let Some(chained) = transfer.chained.filter(|_| !delivered.contains(id)) else { continue };
            let is_unreadable = gap.is_chain_broken && chained.chain == chain;
            if let Some(lost) = transfer.in_flight.take_if(|sent| is_unreadable || sent.sequence < sequence) {
                transfer.backoff.record_failure(now, lost.bytes);
                transfer.is_unconfirmed = false;
            }
        }
        self.blocked = None;
    }

    /// Makes every lazy frame overdue that nothing has asked about, so that a report does.
    pub fn hurry(&mut self, now: Elapsed) {
        for in_flight in self.transfers.values_mut().filter_map(|transfer| transfer.in_flight.as_mut()) {
            if !in_flight.is_asked_about {
                in_flight.expect_answer_by(now);
            }
        }
    }

    /// Counts as lost every message in flight that was overdue by the time `overdue_by`.
    fn handle_lost(&mut self, overdue_by: Elapsed, route: &mut Route, now: Elapsed) {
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
        let (&id, _) = self.transfers.iter().find(|(_, transfer)| {
            transfer.message_id == message_id
                || transfer.chained.is_some_and(|chained| chained.message_id == message_id)
        })?;
        Some(id)
    }

    /// Returns the ids of the frames that were sent lazily, and are not known to be lost.
    pub fn unconfirmed(&self) -> BTreeSet<i64> {
        self.transfers.iter().filter(|(_, transfer)| transfer.is_unconfirmed).map(|(&id, _)| id).collect()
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

    /// Returns the size in bytes of the largest message that awaits its answer, or 0 if there is none.
    pub fn largest_in_flight(&self) -> usize {
        self.awaited().map(|in_flight| in_flight.bytes).max().unwrap_or(0)
    }

    /// Returns a warning about the oldest frame that central cannot read or that keeps being lost, if there is one.
    pub fn condition(&self, route: &Route) -> Option<Condition> {
        if let Some(stream) = self.unreadable.values().next() {
            let message =
                format!("frames of {stream} wait, as central reads only version 1; upgrade central");
            return Some(Condition::new(Condition::FRAME_STUCK, message));
        }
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

    /// Returns the messages in flight but for the lazy frames, which have in all likelihood arrived.
    fn awaited(&self) -> impl Iterator<Item = InFlight> {
        self.in_flight().filter(|in_flight| !in_flight.is_lazy)
    }
}

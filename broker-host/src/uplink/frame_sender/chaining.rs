//! Turns the frames that a poll has chosen into chained ones, and marks those that ask for an answer.
//!
//! A frame is chained only at its first attempt, and only if every earlier frame of its stream is delivered or in
//! flight. Central then has the catalogue that it needs, and a gap before it means a loss. All else stands alone
//! and is acknowledged at once: frames that go ahead of a backlog, resends, pieces and tombstones.

use anyhow::Result;
use weir_cdm::control::link::message_id;
use weir_cdm::frame::Ack;
use weir_datagram::Delivery;

use super::FrameSender;
use super::choice::{Chosen, Sending};
use crate::spool::Spool;
use crate::uplink::Outgoing;
use crate::uplink::ack_policy::Unasked;
use crate::uplink::transfer::{Chained, InFlight};

impl FrameSender {
    /// Returns whether every waiting frame of a stream before the one with this id is in flight, and in one piece.
    pub(super) fn is_next_in_order(&self, spool: &Spool, stream: &str, id: i64) -> Result<bool> {
        let is_in_flight = |earlier: i64| {
            self.transfers
                .get(&earlier)
                .is_some_and(|transfer| transfer.in_flight.is_some() && !transfer.is_in_pieces)
        };
        Ok(!spool.any_waiting(Some(stream), id - 1, |earlier| !is_in_flight(earlier))?)
    }

    /// Returns the chosen messages as they are to be sent. With `needs_answer`, they ask for one in any case.
    pub(super) fn chain(
        &mut self,
        chosen: Vec<Chosen>,
        needs_answer: bool,
        sending: &mut Sending<'_>,
    ) -> Vec<Outgoing> {
        let is_asking = self.should_ask(&chosen, sending) || needs_answer;
        let mut messages = Vec::new();
        for (index, frame) in chosen.iter().enumerate() {
            let mut outgoing = Outgoing::new(frame.message.clone());
            if frame.is_to_be_chained {
                // An answer covers one run, up to the frame that has asked.
                let is_followed = chosen[index + 1..].iter().any(|later| {
                    later.is_to_be_chained && later.stream == frame.stream && later.run == frame.run
                });
                let is_answered = frame.ends_run || is_asking;
                let ack = if is_answered && !is_followed { Ack::AtOnce } else { Ack::Lazy };
                if let Some(payload) = self.chain_one(frame, ack, is_answered, sending) {
                    outgoing.message.payload = payload.into();
                    outgoing.delivery = if is_answered { Delivery::Normal } else { Delivery::Lazy };
                }
            }
            let sent_bytes = outgoing.message.payload.len();
            sending.gateway.budget.handle_sent(&frame.stream, frame.message.payload.len(), sent_bytes);
            messages.push(outgoing);
        }
        messages
    }

    fn should_ask(&mut self, chosen: &[Chosen], sending: &Sending<'_>) -> bool {
        let Sending { gateway, route, patience, now, .. } = *sending;
        let to_chain = chosen.iter().filter(|frame| frame.is_to_be_chained);
        let new: Vec<_> = to_chain
            .map(|frame| Unasked { stream: &frame.stream, bytes: frame.message.payload.len(), sent_at: now })
            .collect();
        let earlier: Vec<_> = self
            .transfers
            .values()
            .filter_map(|transfer| {
                let InFlight { sent_at, .. } = transfer.in_flight.filter(|sent| !sent.is_asked_about)?;
                Some(Unasked { stream: &transfer.stream, bytes: transfer.frame_bytes, sent_at })
            })
            .collect();
        // After a loss, only an answer shows that a stream or a size gets through again.
        let is_in_doubt = |frame: &Unasked<'_>| {
            self.stream_backoffs.contains_key(frame.stream) || route.piece_size.is_in_doubt(frame.bytes)
        };
        let has_doubts = new.iter().any(is_in_doubt);
        self.ack_policy.should_ask(gateway, patience, &new, &earlier, now) || has_doubts
    }

    /// Returns a frame's chained form, or `None` if it has to stand alone after all. It `is_answered` if it or a
    /// frame that is sent with it asks.
    fn chain_one(
        &mut self,
        frame: &Chosen,
        ack: Ack,
        is_answered: bool,
        sending: &mut Sending<'_>,
    ) -> Option<Vec<u8>> {
        let Chosen { id, stream, message, .. } = frame;
        let now = sending.now;
        let chained = sending.coder.chain(&sending.gateway.spool, stream, &message.payload, ack, now);
        let (payload, chain) = chained
            .inspect_err(|error| tracing::error!("cannot chain a frame of {stream}: {error:#}"))
            .ok()?;
        if !sending.route.goes_whole(stream, &payload) {
            sending.coder.end_chain(stream, chain);
            return None;
        }
        if ack == Ack::AtOnce {
            let of_stream = self.transfers.values_mut().filter(|transfer| transfer.stream == *stream);
            for earlier in
                of_stream.filter_map(|transfer| transfer.in_flight.as_mut()).filter(|sent| sent.is_lazy)
            {
                earlier.expect_answer_by(now + InFlight::ANSWER_TIMEOUT);
            }
        }
        let transfer = self.transfers.get_mut(id)?;
        transfer.chained = Some(Chained { message_id: message_id(&payload), chain });
        transfer.is_unconfirmed = !is_answered;
        let in_flight = transfer.in_flight.as_mut()?;
        in_flight.bytes = payload.len();
        if !is_answered {
            in_flight.make_lazy(sending.patience.max_silence());
        }
        Some(payload)
    }
}

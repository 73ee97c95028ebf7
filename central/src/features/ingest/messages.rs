//! Taking the messages of `cdm/` topics, whole or in pieces, and answering each.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use weir_cdm::control::link::{Feedback, Piece, message_id};
use weir_cdm::control::{self, Control};
use weir_cdm::frame::{self, Slice};
use weir_cdm::time::Time;
use weir_cdm::topic::check_name;
use weir_mqtt::Publication;

use super::{Event, State, admit};
use crate::api::GatewayState;
use crate::ingest::Outcome;
use crate::store::{Assembly, Tables, is_retryable};

/// The ranges to acknowledge to each gateway once the whole batch is stored.
pub(super) type Acks<'a> = BTreeMap<&'a str, Vec<(String, u32, u64, u64)>>;

const MAX_CAUSE_BYTES: usize = 200;

/// The gateway and stream that a message is from.
#[derive(Clone, Copy)]
pub(super) struct Sender<'a, 'b> {
    pub gateway: &'a str,
    pub stream: &'b str,
}

impl State {
    pub(super) fn handle_frame_topic<'a>(
        &mut self,
        tables: &Tables,
        sender: Sender<'a, '_>,
        payload: &[u8],
        acks: &mut Acks<'a>,
        now: Time,
    ) -> Result<()> {
        let Some(piece) = Piece::decode(payload).transpose()? else {
            return self.store_or_refuse(tables, sender, payload, acks, now);
        };
        check_name("a stream's name", &piece.stream).map_err(|error| anyhow!(error))?;
        let sender = Sender { stream: &piece.stream, ..sender };
        let assembly = tables.attempt(|| {
            admit(tables, sender.gateway, now)?;
            tables.add_piece(tables.source_id(sender.gateway, sender.stream)?, &piece, now)
        })?;
        match assembly {
            Assembly::Whole(message) => self.store_or_refuse(tables, sender, &message, acks, now),
            Assembly::Partial(length) => {
                let received = Feedback::Received { id: piece.id, offset: piece.offset, length };
                self.send_feedback(sender.gateway, &received);
                Ok(())
            }
        }
    }

    /// Tells the gateway of a message that can never be stored, so that it stops sending it.
    fn store_or_refuse<'a>(
        &mut self,
        tables: &Tables,
        sender: Sender<'a, '_>,
        message: &[u8],
        acks: &mut Acks<'a>,
        now: Time,
    ) -> Result<()> {
        let outcome = self.store(tables, sender, message, acks, now);
        if let Err(error) = &outcome
            && !is_retryable(error)
            && let Some(gateway) = tables.gateway(sender.gateway)?
            && gateway.link.is_some()
            && gateway.state != GatewayState::Revoked
        {
            let mut cause = format!("{error:#}");
            cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
            self.send_feedback(sender.gateway, &Feedback::Refused { id: message_id(message), cause });
        }
        outcome
    }

    fn store<'a>(
        &mut self,
        tables: &Tables,
        Sender { gateway, stream }: Sender<'a, '_>,
        message: &[u8],
        acks: &mut Acks<'a>,
        now: Time,
    ) -> Result<()> {
        frame::open(message)?;
        if admit(tables, gateway, now)? != GatewayState::Online {
            self.hello(gateway, now);
        }
        for outcome in self.ingest.accept(tables, gateway, stream, message, now)? {
            let slice = match outcome {
                Outcome::Stored(slice) | Outcome::Lost(slice) => {
                    self.counts.frames += 1;
                    slice
                }
                Outcome::Refined(slice) | Outcome::Known(slice) | Outcome::Overlaps(slice) => {
                    if !matches!(outcome, Outcome::Refined(_)) {
                        self.counts.duplicates += 1;
                    }
                    self.events.push(Event::Resent {
                        gateway: gateway.into(),
                        stream: stream.into(),
                        slice,
                        bytes: message.len(),
                    });
                    slice
                }
                Outcome::NeedsCatalogue(generation, first) => {
                    self.request(gateway, Control::Catalogue(stream.into(), generation, first), now);
                    continue;
                }
                Outcome::NeedsSlice => continue,
            };
            add_ack(acks.entry(gateway).or_default(), stream, slice);
        }
        Ok(())
    }

    fn send_feedback(&mut self, gateway: &str, feedback: &Feedback) {
        self.outbox.push(Publication::new(control::ack_topic(gateway), control::encode(feedback)));
    }
}

/// Extends the last range if the slice follows it.
fn add_ack(ranges: &mut Vec<(String, u32, u64, u64)>, stream: &str, slice: Slice) {
    let positions = slice.positions();
    match ranges.last_mut() {
        Some((name, run, _, end)) if name == stream && *run == slice.run && *end == positions.start => {
            *end = positions.end;
        }
        _ => ranges.push((stream.into(), slice.run, positions.start, positions.end)),
    }
}

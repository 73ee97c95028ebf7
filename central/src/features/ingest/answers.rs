//! What gateways are told of their frames: acknowledgements, requests for what is missing, and refusals.
//!
//! `batch` explains the terms. A frame is answered only once it has been written, so no answer has to be taken back
//! unless the whole transaction fails.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Error, Result};
use weir_cdm::control::link::{Feedback, Gap, message_id};
use weir_cdm::control::{self, Control};
use weir_cdm::frame::{self, ChainError, ChainLink, Envelope, FrameError, Slice};
use weir_cdm::time::Time;

use super::arrival::Outcome;
use super::frames::Ingest;
use crate::database::Transaction;
use crate::features::effects::{Effects, Event};
use crate::features::fleet::{ChainKeeper, Sessions};
use crate::model::GatewayState;
use crate::repository::{coverage, gateways, sources};

/// The most that a gateway is told of why its frame was refused.
const MAX_CAUSE_BYTES: usize = 200;

/// Consecutive positions in one run of a stream's journal, which the gateway need not send again.
struct Ack {
    stream: String,
    run: u32,
    positions: Range<u64>,
}

/// A message that is to be stored as a frame.
pub(super) struct Incoming<'a> {
    pub gateway: &'a str,
    pub stream: &'a str,
    pub message: &'a [u8],
    /// `None` unless the frame is chained.
    pub link: Option<ChainLink>,
    /// `None` for a frame in the middle of a chain, which can be opened only in its turn.
    pub envelope: Option<Envelope>,
}

/// What has become of an [`Incoming`] that was not refused.
#[derive(Default)]
pub(super) struct Receipt {
    /// Its own outcome, and then those of the parked frames that it has released.
    pub outcomes: Vec<Outcome>,
    /// For a chained frame that the store holds, the unbroken range of covered positions around it.
    pub covered: Option<Range<u64>>,
}

/// A batch while it is being stored.
pub(super) struct Batch<'a> {
    pub tx: &'a Transaction<'a>,
    pub ingest: &'a mut Ingest,
    /// What central remembers, in memory only, of its exchange with each gateway. Requests go through it, so
    /// that the same one is not repeated too often.
    pub sessions: &'a mut Sessions,
    /// The outbox of answers and events. It is rolled back with the transaction, so nothing is sent about a
    /// write that was not committed.
    pub effects: &'a mut Effects,
    /// By gateway. Each gateway gets one message, when the whole batch is stored.
    acks: BTreeMap<String, Vec<Ack>>,
    /// The same for the chained frames that ask for an answer.
    cumulative_acks: BTreeMap<String, Vec<Ack>>,
    pub now: Time,
}

fn on_wire(acks: Vec<Ack>) -> Vec<(String, u32, u64, u64)> {
    acks.into_iter().map(|ack| (ack.stream, ack.run, ack.positions.start, ack.positions.end)).collect()
}

impl<'a> Batch<'a> {
    pub fn new(
        tx: &'a Transaction<'a>,
        ingest: &'a mut Ingest,
        sessions: &'a mut Sessions,
        effects: &'a mut Effects,
        now: Time,
    ) -> Self {
        Self { tx, ingest, sessions, effects, acks: BTreeMap::new(), cumulative_acks: BTreeMap::new(), now }
    }

    /// Queues each gateway's acknowledgements.
    pub fn finish(self) {
        for (gateway, acks) in self.acks {
            self.effects.send(&gateway, &Control::Ack(on_wire(acks)));
        }
        for (gateway, acks) in self.cumulative_acks {
            self.effects.send_answer(&gateway, control::encode(&Feedback::Stored(on_wire(acks))));
        }
    }

    /// Tells a gateway that a frame can never be stored, so that it stops sending it. A frame of a newer version gets
    /// no answer, so that it stays outstanding until central has been upgraded.
    pub fn answer_refusal(&mut self, gateway: &str, message: &[u8], error: &Error) -> Result<()> {
        // `link` is the part of a gateway's status report that is about its connection. A gateway of the first
        // release sends no such part, and would not understand the refusal.
        if !matches!(error.downcast_ref(), Some(FrameError::NewerVersion { .. }))
            && let Some(known) = gateways::find(self.tx, gateway)?
            && known.link.is_some()
            && known.state != GatewayState::Revoked
        {
            let mut cause = format!("{error:#}");
            cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
            let refused = Feedback::Refused { id: message_id(message), cause };
            self.effects.send_answer(gateway, control::encode(&refused));
        }
        Ok(())
    }

    /// Counts and answers a frame that has been dealt with.
    pub fn answer(&mut self, frame: &Incoming<'_>, receipt: Receipt) -> Result<()> {
        let Incoming { gateway, stream, message, mut link, .. } = *frame;
        // This event tells whoever asked for a slice again, in finer detail, that the gateway has answered.
        let resent = |slice| Event::Resent {
            gateway: gateway.into(),
            stream: stream.into(),
            slice,
            bytes: message.len(),
        };
        for outcome in receipt.outcomes {
            // Only the first outcome is this message's own.
            let link = link.take();
            let held = match outcome {
                // A new slice, or the gateway's notice that it had to give one up.
                Outcome::Stored(slice) | Outcome::Lost(slice) => {
                    self.ingest.counts.frames += 1;
                    slice
                }
                // The slice was stored already, and this frame gave its readings in finer detail.
                Outcome::Refined(slice) => {
                    self.effects.events.push(resent(slice));
                    slice
                }
                // The store has as much already, or has part of it under other slices and books the rest as lost.
                // Sending it again would not help, so it is acknowledged.
                Outcome::Known(slice) | Outcome::Overlaps(slice) => {
                    self.ingest.counts.duplicates += 1;
                    // A chained frame is never the answer to a fetch.
                    self.effects.events.extend(link.is_none().then(|| resent(slice)));
                    slice
                }
                // Frames name devices and measures by numbers from the gateway's catalogue, and central lacks
                // some entries. It asks for them, and acknowledges nothing yet.
                Outcome::NeedsCatalogue { generation, first_entry } => {
                    let request = Control::Catalogue(stream.into(), generation, first_entry);
                    self.sessions.request(self.effects, gateway, request, self.now);
                    continue;
                }
                // The frame refines a slice that has not arrived. It waits in the store, and is acknowledged
                // when that slice releases it.
                Outcome::NeedsSlice => continue,
                // This is no refusal, which would make the gateway give the readings up.
                Outcome::BrokenChain { cause, generation } => {
                    if let (ChainError::Frame(FrameError::MissingCatalogue { held, .. }), Some(generation)) =
                        (cause, generation)
                    {
                        let request = Control::Catalogue(stream.into(), generation, held);
                        self.sessions.request(self.effects, gateway, request, self.now);
                    }
                    self.request_missing(frame, true)?;
                    continue;
                }
            };
            match link.zip(receipt.covered.clone()) {
                Some((link, covered)) => self.answer_chained(frame, link, held, covered)?,
                None => self.acknowledge(gateway, stream, held),
            }
        }
        Ok(())
    }

    /// Answers a chained frame that the store holds, if it asks for that or if the frame before it is missing.
    fn answer_chained(
        &mut self,
        frame: &Incoming<'_>,
        link: ChainLink,
        slice: Slice,
        positions: Range<u64>,
    ) -> Result<()> {
        let Incoming { gateway, stream, .. } = *frame;
        if slice.start > 0 && positions.start == slice.start {
            self.request_missing(frame, false)?;
        } else {
            self.sessions.handle_frame_in_order(gateway, stream);
        }
        if link.ack == frame::Ack::AtOnce {
            let acks = self.cumulative_acks.entry(gateway.into()).or_default();
            acks.retain(|ack| {
                ack.stream != stream || ack.run != slice.run || !positions.contains(&ack.positions.start)
            });
            acks.push(Ack { stream: stream.into(), run: slice.run, positions });
        }
        Ok(())
    }

    /// Tells a gateway what the store holds of a stream, so that it sends what is missing up to a chained frame.
    fn request_missing(&mut self, frame: &Incoming<'_>, is_chain_broken: bool) -> Result<()> {
        let Incoming { gateway, stream, message, .. } = *frame;
        if self.sessions.allow_gap_request(gateway, stream, self.now) {
            let gap = Gap {
                stream: stream.into(),
                id: message_id(message),
                is_chain_broken,
                held: coverage::latest_ranges(self.tx, sources::find_or_add(self.tx, gateway, stream)?)?,
                keeps_chains: self.ingest.chains.keeps_chains(gateway, self.now),
            };
            self.effects.send_answer(gateway, control::encode(&Feedback::Gap(gap)));
        }
        Ok(())
    }

    /// Adds a slice to the gateway's acknowledgement, extending the last range if the slice follows it.
    fn acknowledge(&mut self, gateway: &str, stream: &str, slice: Slice) {
        let acks = self.acks.entry(gateway.into()).or_default();
        let positions = slice.positions();
        match acks.last_mut() {
            Some(last)
                if last.stream == stream
                    && last.run == slice.run
                    && last.positions.end == positions.start =>
            {
                last.positions.end = positions.end;
            }
            _ => acks.push(Ack { stream: stream.into(), run: slice.run, positions }),
        }
    }
}

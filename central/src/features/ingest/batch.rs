//! The entry point of ingest: a batch of gateways' messages is stored in one transaction, and answered.
//!
//! A message on a `cdm/` topic is a *frame*, or a piece of a frame that is too large for the link. A frame has the
//! merged readings of a *slice*: a range of positions in one *run* (from a start to its end) of the gateway's
//! journal of messages. The gateway keeps the frame, and sends it again, until central acknowledges those
//! positions. A *chained* frame, which is coded against those before it, says whether it wants an answer, and that
//! answer covers the earlier frames too. Messages on `status/` topics are passed to the `fleet` module.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, anyhow, bail};
use weir_cdm::control::link::{Feedback, Gap, Piece, message_id};
use weir_cdm::control::{self, Control};
use weir_cdm::frame::{self, ChainError, ChainLink, FrameError, MAX_FRAME_BYTES, Slice};
use weir_cdm::time::Time;
use weir_cdm::topic::check_name;
use weir_mqtt::Publication;

use super::arrival::Outcome;
use super::frames::Ingest;
use crate::database::{Transaction, is_retryable};
use crate::features::effects::{Effects, Event};
use crate::features::fleet::{self, ChainKeeper, Sessions};
use crate::model::{Assembly, GatewayState};
use crate::repository::{coverage, gateways, pieces, sources};

/// The most that a gateway is told of why its frame was refused.
const MAX_CAUSE_BYTES: usize = 200;

/// Consecutive positions in one run of a stream's journal, which the gateway need not send again.
struct Ack {
    stream: String,
    run: u32,
    positions: Range<u64>,
}

/// A batch while it is being stored.
struct Batch<'a> {
    tx: &'a Transaction<'a>,
    ingest: &'a mut Ingest,
    /// What central remembers, in memory only, of its exchange with each gateway. Requests go through it, so
    /// that the same one is not repeated too often.
    sessions: &'a mut Sessions,
    /// The outbox of answers and events. It is rolled back with the transaction, so nothing is sent about a
    /// write that was not committed.
    effects: &'a mut Effects,
    /// By gateway. Each gateway gets one message, when the whole batch is stored.
    acks: BTreeMap<&'a str, Vec<Ack>>,
    /// The same for the chained frames that ask for an answer.
    cumulative_acks: BTreeMap<&'a str, Vec<Ack>>,
    now: Time,
}

/// Stores the messages, and queues the answers to them. A bad message is logged, counted and skipped.
/// Fails only if the store does, in which case the caller must roll the transaction back.
pub(crate) fn handle_batch(
    tx: &Transaction<'_>,
    ingest: &mut Ingest,
    sessions: &mut Sessions,
    effects: &mut Effects,
    messages: &[&Publication],
    now: Time,
) -> Result<()> {
    effects.changes.ingested = true;
    let mut batch =
        Batch { tx, ingest, sessions, effects, acks: BTreeMap::new(), cumulative_acks: BTreeMap::new(), now };
    for message in messages {
        match batch.handle_message(message) {
            Err(error) if is_retryable(&error) => return Err(error),
            Err(error) => {
                batch.ingest.counts.refused += 1;
                tracing::error!("refused a message on {:?}: {error:#}", message.topic);
            }
            Ok(()) => {}
        }
    }
    for (gateway, acks) in batch.acks {
        batch.effects.send(gateway, &Control::Ack(on_wire(acks)));
    }
    for (gateway, acks) in batch.cumulative_acks {
        batch.effects.send_answer(gateway, control::encode(&Feedback::Stored(on_wire(acks))));
    }
    Ok(())
}

fn on_wire(acks: Vec<Ack>) -> Vec<(String, u32, u64, u64)> {
    acks.into_iter().map(|ack| (ack.stream, ack.run, ack.positions.start, ack.positions.end)).collect()
}

impl<'a> Batch<'a> {
    fn handle_message(&mut self, message: &'a Publication) -> Result<()> {
        let (gateway, stream) = match message.topic.split('/').collect::<Vec<_>>()[..] {
            ["cdm", gateway, stream] => (gateway, Some(stream)),
            ["status", gateway] => (gateway, None),
            // No other topic carries anything from a gateway to central.
            _ => return Ok(()),
        };
        check_name("a gateway's id", gateway).map_err(|error| anyhow!(error))?;
        if let Some(stream) = stream {
            check_name("a stream's name", stream).map_err(|error| anyhow!(error))?;
        }
        if let Some(size) = message.oversize {
            bail!("it has {size} bytes, and a frame may have {MAX_FRAME_BYTES}");
        }
        let payload = &message.payload;
        match stream {
            Some(stream) => self.handle_frame_or_piece(gateway, stream, payload),
            // `attempt` runs under a savepoint, so a bad message undoes only its own writes.
            None => self.tx.attempt(|| {
                fleet::handle_status(
                    self.tx,
                    self.sessions,
                    &mut self.ingest.chains,
                    self.effects,
                    gateway,
                    payload,
                    self.now,
                )
            }),
        }
    }

    fn handle_frame_or_piece(&mut self, gateway: &'a str, stream: &str, payload: &[u8]) -> Result<()> {
        let Some(piece) = Piece::decode(payload).transpose()? else {
            return self.store_or_refuse(gateway, stream, payload);
        };
        check_name("a stream's name", &piece.stream).map_err(|error| anyhow!(error))?;
        let assembly = self.tx.attempt(|| {
            // `admit` notes that the gateway was heard from, adds it if it is new, and fails if it is revoked.
            fleet::admit(self.tx, gateway, self.now)?;
            let source = sources::find_or_add(self.tx, gateway, &piece.stream)?;
            pieces::add(self.tx, source, &piece, self.now)
        })?;
        match assembly {
            Assembly::Whole(message) => self.store_or_refuse(gateway, &piece.stream, &message),
            Assembly::Partial(length) => {
                let received = Feedback::Received { id: piece.id, offset: piece.offset, length };
                self.effects.send_answer(gateway, control::encode(&received));
                Ok(())
            }
        }
    }

    /// Stores a frame. If it can never be stored, the gateway is told so, and stops sending it. A frame of a newer
    /// version gets no answer, so that it stays outstanding until central has been upgraded.
    fn store_or_refuse(&mut self, gateway: &'a str, stream: &str, message: &[u8]) -> Result<()> {
        let outcome = self.store(gateway, stream, message);
        // `link` is the part of a gateway's status report that is about its connection. A gateway of the first
        // release sends no such part, and would not understand the refusal.
        if let Err(error) = &outcome
            && !is_retryable(error)
            && !matches!(error.downcast_ref(), Some(FrameError::NewerVersion { .. }))
            && let Some(known) = gateways::find(self.tx, gateway)?
            && known.link.is_some()
            && known.state != GatewayState::Revoked
        {
            let mut cause = format!("{error:#}");
            cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
            let refused = Feedback::Refused { id: message_id(message), cause };
            self.effects.send_answer(gateway, control::encode(&refused));
        }
        outcome
    }

    fn store(&mut self, gateway: &'a str, stream: &str, message: &[u8]) -> Result<()> {
        // Garbage must create no gateway, so the envelope is checked first. That cannot be done for a frame in the
        // middle of a chain, but its gateway has reported the stream before.
        let mut link = frame::chain_link(message);
        if link.is_none_or(|link| link.is_first) {
            frame::open(message)?;
        } else if sources::find_id(self.tx, gateway, stream)?.is_none() {
            return Ok(());
        }
        // A gateway that sends frames but is not recorded as online is asked for its status.
        if fleet::admit(self.tx, gateway, self.now)? != GatewayState::Online {
            self.sessions.request_report(self.effects, gateway, self.now);
        }
        // This event tells whoever asked for a slice again, in finer detail, that the gateway has answered.
        let resent = |slice| Event::Resent {
            gateway: gateway.into(),
            stream: stream.into(),
            slice,
            bytes: message.len(),
        };
        // There may be several outcomes, as a message can release frames that were waiting for it.
        for outcome in self.ingest.accept(self.tx, gateway, stream, message, self.now)? {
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
                    self.request_missing(gateway, stream, message, true)?;
                    continue;
                }
            };
            match link {
                Some(link) => self.answer_chained(gateway, stream, message, link, held)?,
                None => self.acknowledge(gateway, stream, held),
            }
        }
        Ok(())
    }

    /// Answers a chained frame that the store holds, if it asks for that or if the frame before it is missing.
    fn answer_chained(
        &mut self,
        gateway: &'a str,
        stream: &str,
        message: &[u8],
        link: ChainLink,
        slice: Slice,
    ) -> Result<()> {
        let source = sources::find_or_add(self.tx, gateway, stream)?;
        let around = coverage::range_around(self.tx, source, slice.run, slice.start)?;
        let positions = around.unwrap_or_else(|| slice.positions());
        if slice.start > 0 && positions.start == slice.start {
            self.request_missing(gateway, stream, message, false)?;
        } else {
            self.sessions.handle_frame_in_order(gateway, stream);
        }
        if link.ack == frame::Ack::AtOnce {
            let acks = self.cumulative_acks.entry(gateway).or_default();
            acks.retain(|ack| {
                ack.stream != stream || ack.run != slice.run || !positions.contains(&ack.positions.start)
            });
            acks.push(Ack { stream: stream.into(), run: slice.run, positions });
        }
        Ok(())
    }

    /// Tells a gateway what the store holds of a stream, so that it sends what is missing up to a chained frame.
    fn request_missing(
        &mut self,
        gateway: &str,
        stream: &str,
        message: &[u8],
        is_chain_broken: bool,
    ) -> Result<()> {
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
    fn acknowledge(&mut self, gateway: &'a str, stream: &str, slice: Slice) {
        let acks = self.acks.entry(gateway).or_default();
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

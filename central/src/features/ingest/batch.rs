//! The entry point of ingest: a batch of gateways' messages is stored in one transaction, and answered.
//!
//! A message on a `cdm/` topic is a frame, or a piece of a frame that is too large for the link.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, anyhow, bail};
use weir_cdm::control::link::{Feedback, Piece, message_id};
use weir_cdm::control::{self, Control};
use weir_cdm::frame::{self, MAX_FRAME_BYTES, Slice};
use weir_cdm::time::Time;
use weir_cdm::topic::check_name;
use weir_mqtt::Publication;

use super::frames::{Ingest, Outcome};
use crate::database::{Transaction, is_retryable};
use crate::features::effects::{Effects, Event};
use crate::features::fleet::{self, Sessions};
use crate::model::{Assembly, GatewayState};
use crate::repository::{gateways, pieces, sources};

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
    sessions: &'a mut Sessions,
    effects: &'a mut Effects,
    /// By gateway. Each gateway gets one message, when the whole batch is stored.
    acks: BTreeMap<&'a str, Vec<Ack>>,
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
    let mut batch = Batch { tx, ingest, sessions, effects, acks: BTreeMap::new(), now };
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
        let on_wire =
            acks.into_iter().map(|ack| (ack.stream, ack.run, ack.positions.start, ack.positions.end));
        batch.effects.send(gateway, &Control::Ack(on_wire.collect()));
    }
    Ok(())
}

impl<'a> Batch<'a> {
    fn handle_message(&mut self, message: &'a Publication) -> Result<()> {
        let (gateway, stream) = match message.topic.split('/').collect::<Vec<_>>()[..] {
            ["cdm", gateway, stream] => (gateway, Some(stream)),
            ["status", gateway] => (gateway, None),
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
            None => self.tx.attempt(|| {
                fleet::handle_status(self.tx, self.sessions, self.effects, gateway, payload, self.now)
            }),
        }
    }

    fn handle_frame_or_piece(&mut self, gateway: &'a str, stream: &str, payload: &[u8]) -> Result<()> {
        let Some(piece) = Piece::decode(payload).transpose()? else {
            return self.store_or_refuse(gateway, stream, payload);
        };
        check_name("a stream's name", &piece.stream).map_err(|error| anyhow!(error))?;
        let assembly = self.tx.attempt(|| {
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

    /// Stores a frame. If it can never be stored, the gateway is told so, and stops sending it.
    fn store_or_refuse(&mut self, gateway: &'a str, stream: &str, message: &[u8]) -> Result<()> {
        let outcome = self.store(gateway, stream, message);
        // A gateway of the first release sends no link report, and would not understand the refusal.
        if let Err(error) = &outcome
            && !is_retryable(error)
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
        // The envelope is checked first, so that garbage creates no gateway.
        frame::open(message)?;
        if fleet::admit(self.tx, gateway, self.now)? != GatewayState::Online {
            self.sessions.request_report(self.effects, gateway, self.now);
        }
        let resent = |slice| Event::Resent {
            gateway: gateway.into(),
            stream: stream.into(),
            slice,
            bytes: message.len(),
        };
        for outcome in self.ingest.accept(self.tx, gateway, stream, message, self.now)? {
            match outcome {
                Outcome::Stored(slice) | Outcome::Lost(slice) => {
                    self.ingest.counts.frames += 1;
                    self.acknowledge(gateway, stream, slice);
                }
                Outcome::Refined(slice) => {
                    self.effects.events.push(resent(slice));
                    self.acknowledge(gateway, stream, slice);
                }
                Outcome::Known(slice) | Outcome::Overlaps(slice) => {
                    self.ingest.counts.duplicates += 1;
                    self.effects.events.push(resent(slice));
                    self.acknowledge(gateway, stream, slice);
                }
                Outcome::NeedsCatalogue { generation, first_entry } => {
                    let request = Control::Catalogue(stream.into(), generation, first_entry);
                    self.sessions.request(self.effects, gateway, request, self.now);
                }
                Outcome::NeedsSlice => {}
            }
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

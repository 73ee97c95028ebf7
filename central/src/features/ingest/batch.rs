//! The entry point of ingest: a batch of gateways' messages is stored in one transaction, and answered.
//!
//! A message on a `cdm/` topic is a *frame*, or a piece of a frame that is too large for the link. A frame has the
//! merged readings of a *slice*: a range of positions in one *run* (from a start to its end) of the gateway's
//! journal of messages. The gateway keeps the frame, and sends it again, until central acknowledges those
//! positions. A *chained* frame, which is coded against those before it, says whether it wants an answer, and that
//! answer covers the earlier frames too. Messages on `status/` topics are passed to the `fleet` module.
//!
//! The frames of a batch are stored as one write, which takes a fixed number of statements. If one of them spoils
//! that write, it is undone, and each half of the frames is tried by itself, until the bad one is alone.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Error, Result, anyhow, bail};
use weir_cdm::control;
use weir_cdm::control::link::{Feedback, Piece};
use weir_cdm::frame::{self, MAX_FRAME_BYTES};
use weir_cdm::time::Time;
use weir_cdm::topic::check_name;
use weir_mqtt::Publication;

use super::answers::{Batch, Incoming, Receipt};
use super::frames::Ingest;
use super::intake::{Expected, Intake};
use crate::database::{Transaction, is_retryable};
use crate::features::effects::Effects;
use crate::features::fleet::{self, Sessions};
use crate::features::sender::Sender;
use crate::model::{Assembly, GatewayState};
use crate::repository::{gateways, pieces, sources};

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
    let mut batch = Batch::new(tx, ingest, sessions, effects, now);
    let mut waiting = messages.to_vec();
    while !waiting.is_empty() {
        waiting = batch.handle_pass(waiting)?;
    }
    batch.finish();
    Ok(())
}

/// Returns whether a message is stored together with others. Status messages and pieces each take statements and a
/// savepoint of their own.
pub(crate) fn is_whole_frame(message: &Publication) -> bool {
    Sender::of(message).sent_frame && Piece::decode(&message.payload).is_none()
}

impl Batch<'_> {
    /// Handles each gateway's messages up to the end of its first series of frames, and returns the rest. So each
    /// gateway's messages keep their order, and one's status message does not part the frames of the others.
    fn handle_pass<'m>(&mut self, messages: Vec<&'m Publication>) -> Result<Vec<&'m Publication>> {
        let (mut frames, mut rest) = (Vec::new(), Vec::new());
        let (mut with_frames, mut with_rest) = (HashSet::new(), HashSet::new());
        for message in messages {
            let gateway = Sender::of(message).gateway;
            if with_rest.contains(gateway) || with_frames.contains(gateway) && !is_whole_frame(message) {
                with_rest.insert(gateway);
                rest.push(message);
                continue;
            }
            match self.handle_message(message) {
                Ok(Some(frame)) => {
                    with_frames.insert(gateway);
                    frames.push(frame);
                }
                Ok(None) => {}
                Err(error) => self.count_refusal(&message.topic, error)?,
            }
        }
        self.admit_and_store(frames)?;
        Ok(rest)
    }

    /// Returns the message if it is a frame, which is left to the caller to store.
    fn handle_message<'m>(&mut self, message: &'m Publication) -> Result<Option<Incoming<'m>>> {
        let (gateway, stream) = match message.topic.split('/').collect::<Vec<_>>()[..] {
            ["cdm", gateway, stream] => (gateway, Some(stream)),
            ["status", gateway] => (gateway, None),
            // No other topic carries anything from a gateway to central.
            _ => return Ok(None),
        };
        check_name("a gateway's id", gateway).map_err(|error| anyhow!(error))?;
        if let Some(stream) = stream {
            check_name("a stream's name", stream).map_err(|error| anyhow!(error))?;
        }
        if let Some(size) = message.oversize {
            bail!("it has {size} bytes, and a frame may have {MAX_FRAME_BYTES}");
        }
        let payload = &message.payload;
        match stream.map(|stream| (stream, Piece::decode(payload))) {
            Some((stream, None)) => return self.open(gateway, stream, payload),
            Some((_, Some(piece))) => self.handle_piece(gateway, &piece?)?,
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
            })?,
        }
        Ok(None)
    }

    fn handle_piece(&mut self, gateway: &str, piece: &Piece) -> Result<()> {
        check_name("a stream's name", &piece.stream).map_err(|error| anyhow!(error))?;
        let assembly = self.tx.attempt(|| {
            // `admit` notes that the gateway was heard from, adds it if it is new, and fails if it is revoked.
            fleet::admit(self.tx, gateway, self.now)?;
            let source = sources::find_or_add(self.tx, gateway, &piece.stream)?;
            pieces::add(self.tx, source, piece, self.now)
        })?;
        match assembly {
            Assembly::Whole(message) => {
                let frame = self.open(gateway, &piece.stream, &message)?;
                self.admit_and_store(Vec::from_iter(frame))
            }
            Assembly::Partial(length) => {
                let received = Feedback::Received { id: piece.id, offset: piece.offset, length };
                self.effects.send_answer(gateway, control::encode(&received));
                Ok(())
            }
        }
    }

    /// Checks a frame's envelope, because garbage must create no gateway. Returns `None` if it has refused the frame.
    fn open<'m>(
        &mut self,
        gateway: &'m str,
        stream: &'m str,
        message: &'m [u8],
    ) -> Result<Option<Incoming<'m>>> {
        let link = frame::chain_link(message);
        let mut frame = Incoming { gateway, stream, message, link, envelope: None };
        if link.is_none_or(|link| link.is_first) {
            match frame::open(message) {
                Ok(envelope) => frame.envelope = Some(envelope),
                Err(error) => return self.refuse(&frame, error.into()).map(|()| None),
            }
        }
        Ok(Some(frame))
    }

    /// Notes that the frames' gateways were heard from, adds those that are new, and stores the frames of those that are
    /// not revoked.
    fn admit_and_store(&mut self, frames: Vec<Incoming<'_>>) -> Result<()> {
        // A frame in the middle of a chain cannot be checked yet, but its gateway has reported the stream before.
        let (checked, unchecked): (Vec<_>, Vec<_>) =
            frames.iter().partition(|frame| frame.envelope.is_some());
        let names =
            Vec::from_iter(BTreeSet::from_iter(unchecked.iter().map(|frame| (frame.gateway, frame.stream))));
        let reported = names.iter().zip(sources::find_ids(self.tx, &names)?).filter(|(_, id)| id.is_some());
        let senders = checked.iter().map(|frame| frame.gateway).chain(reported.map(|(name, _)| name.0));
        let states = gateways::touch(self.tx, senders.collect(), self.now)?;

        let mut admitted = Vec::new();
        for frame in frames {
            match states.get(frame.gateway).copied().map(fleet::check_admitted) {
                None => {}
                Some(Err(error)) => self.refuse(&frame, error)?,
                Some(Ok(state)) => {
                    // A gateway that sends frames but is not recorded as online is asked for its status.
                    if state != GatewayState::Online {
                        self.sessions.request_report(self.effects, frame.gateway, self.now);
                    }
                    admitted.push(frame);
                }
            }
        }
        if admitted.is_empty() { Ok(()) } else { self.store(&admitted) }
    }

    /// Stores and answers the frames that are good, and refuses the others.
    fn store(&mut self, frames: &[Incoming<'_>]) -> Result<()> {
        match (self.ingest.write(self.tx, self.now, |intake| accept_all(intake, frames)), frames) {
            (Ok(receipts), _) => frames.iter().zip(receipts).try_for_each(|(frame, receipt)| match receipt {
                Ok(receipt) => self.answer(frame, receipt),
                Err(error) => self.refuse(frame, error),
            }),
            (Err(error), _) if is_retryable(&error) => Err(error),
            (Err(error), [frame]) => {
                // The frames that follow were coded against this one.
                if frame.link.is_some() {
                    self.ingest.chains.take(frame.gateway, frame.stream);
                }
                self.refuse(frame, error)
            }
            (Err(_), _) => {
                let (earlier, later) = frames.split_at(frames.len() / 2);
                self.store(earlier)?;
                self.store(later)
            }
        }
    }

    fn refuse(&mut self, frame: &Incoming<'_>, error: Error) -> Result<()> {
        // The answer fails if the gateway's own record is damaged, which must not fail the others' frames.
        let error = self.answer_refusal(frame.gateway, frame.message, &error).err().unwrap_or(error);
        self.count_refusal(&control::frame_topic(frame.gateway, frame.stream), error)
    }

    /// Counts and logs a message that has failed, unless that is the store's fault, in which case it returns the error.
    fn count_refusal(&mut self, topic: &str, error: Error) -> Result<()> {
        if is_retryable(&error) {
            return Err(error);
        }
        self.ingest.counts.refused += 1;
        tracing::error!("refused a message on {topic:?}: {error:#}");
        Ok(())
    }
}

/// Returns for each frame what has become of it, or why it was refused. Fails if a frame spoils the whole write.
fn accept_all(mut intake: Intake<'_>, frames: &[Incoming<'_>]) -> Result<Vec<Result<Receipt>>> {
    let expected = frames.iter().map(|frame| Expected {
        gateway: frame.gateway,
        stream: frame.stream,
        envelope: frame.envelope.as_ref(),
    });
    intake.prepare_for(&expected.collect::<Vec<_>>())?;
    let mut receipts = Vec::new();
    for frame in frames {
        let Incoming { gateway, stream, message, link, .. } = *frame;
        if frame.envelope.is_none() && !intake.has_source(gateway, stream)? {
            receipts.push(Ok(Receipt::default()));
            continue;
        }
        receipts.push(match intake.accept(gateway, stream, message) {
            Err(error) if intake.has_failed() => return Err(error),
            Err(error) => Err(error),
            Ok(outcomes) => {
                let held = link.and(outcomes.first()).and_then(|outcome| outcome.held_slice());
                let covered = held.map(|slice| intake.range_around(gateway, stream, slice)).transpose()?;
                Ok(Receipt { outcomes, covered })
            }
        });
    }
    Ok(receipts)
}

//! Stores many frames as one write, which succeeds or fails whole.
//!
//! `frames` explains the terms. What the frames write is gathered in a buffer, and the only way to store a frame is
//! inside [`Ingest::write`], which flushes that buffer before it returns.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;

use anyhow::{Result, ensure};
use weir_cdm::control::link::message_id;
use weir_cdm::frame::{self, Chain, ChainError, Envelope, FrameError, Slice, TimedFrame};
use weir_cdm::time::Time;

use super::arrival::{Arrival, Outcome, is_aged_cover};
use super::catalogue_cache::OpenSource;
use super::chains::StreamChain;
use super::frames::Ingest;
use crate::database::{Transaction, is_retryable};
use crate::repository::write_buffer::WriteBuffer;

/// Takes the frames of one [`Ingest::write`].
pub struct Intake<'a> {
    pub(super) tx: &'a Transaction<'a>,
    pub(super) ingest: &'a mut Ingest,
    pub(super) now: Time,
    state: &'a mut WriteState,
}

struct WriteState {
    buffer: WriteBuffer,
    /// The chains that the write has used, as they were before it, by gateway and stream.
    earlier_chains: HashMap<(String, String), StreamChain>,
    /// Whether a message has failed halfway, so that the write cannot succeed.
    has_failed: bool,
}

/// A message that is about to be accepted.
pub(super) struct Expected<'a> {
    pub gateway: &'a str,
    pub stream: &'a str,
    /// `None` for a frame in the middle of a chain, which can be opened only in its turn.
    pub envelope: Option<&'a Envelope>,
}

impl Ingest {
    /// Stores the frames that `work` gives to its [`Intake`], as having arrived at `now`. The transaction must hold the
    /// locks of their gateways, and `work` must not change those gateways' slices in any other way.
    ///
    /// If anything fails or panics, the store, the chains and the counts are left as they were, and the transaction
    /// stays usable. If the transaction is rolled back after a success, this `Ingest` must not be used again as it is.
    pub fn write<T>(
        &mut self,
        tx: &Transaction<'_>,
        now: Time,
        work: impl FnOnce(Intake<'_>) -> Result<T>,
    ) -> Result<T> {
        let counts = self.counts;
        let mut state =
            WriteState { buffer: WriteBuffer::new(now), earlier_chains: HashMap::new(), has_failed: false };
        let outcome = tx.attempt(|| {
            self.catalogues.begin(tx)?;
            let outcome = work(Intake { tx, ingest: self, now, state: &mut state })?;
            ensure!(!state.has_failed, "nothing was stored, as a frame has failed halfway");
            state.buffer.flush(tx)?;
            Ok(outcome)
        });
        if outcome.is_err() {
            self.counts = counts;
            self.catalogues.roll_back();
            for ((gateway, stream), chain) in state.earlier_chains {
                self.chains.take(&gateway, &stream);
                self.chains.put(&gateway, &stream, chain, now);
            }
        }
        outcome
    }
}

impl Intake<'_> {
    /// Stores a message from a `cdm/` topic. A frame's own outcome comes first, and then those of parked frames that were
    /// waiting for it. After an error, further messages can be stored only if [`Intake::has_failed`] is false.
    pub fn accept(&mut self, gateway: &str, stream: &str, message: &[u8]) -> Result<Vec<Outcome>> {
        ensure!(!self.state.has_failed, "an earlier frame has failed halfway");
        self.state.has_failed = true;
        let had_source = self.has_source(gateway, stream)?;
        let outcomes = self.store_with_parked(gateway, stream, message);
        // A frame is decoded before anything but its source is written.
        self.state.has_failed =
            outcomes.as_ref().is_err_and(|error| !(had_source && error.is::<FrameError>()));
        outcomes
    }

    /// Returns whether a message has failed after it had changed something, so that the whole write will fail.
    pub fn has_failed(&self) -> bool {
        self.state.has_failed
    }

    /// Reads at once what the store knows of the sources of these messages. This only saves statements.
    pub(super) fn prepare_for(&mut self, messages: &[Expected<'_>]) -> Result<()> {
        let names: BTreeSet<_> = messages.iter().map(|message| (message.gateway, message.stream)).collect();
        self.state.buffer.load_sources(self.tx, &Vec::from_iter(names))?;
        let (mut runs, mut catalogues) = (BTreeSet::new(), BTreeSet::new());
        for &Expected { gateway, stream, envelope } in messages {
            let Some(source) = self.state.buffer.find_source(self.tx, gateway, stream)? else { continue };
            let (slice, generation) = match envelope {
                Some(Envelope::Frame { slice, generation }) => (Some(*slice), Some(*generation)),
                Some(Envelope::Catalogue { generation, .. }) => (None, Some(*generation)),
                Some(Envelope::Tombstone(_)) => (None, None),
                // The next frame of a chain is almost always of the same run and catalogue as the last.
                None => self.ingest.chains.latest_frame(gateway, stream).unzip(),
            };
            runs.extend(slice.map(|slice| (source, slice.run)));
            catalogues.extend(generation.map(|generation| (source, generation)));
        }
        self.state.buffer.load_runs(self.tx, &Vec::from_iter(runs))?;
        self.ingest.catalogues.update(self.tx, &Vec::from_iter(catalogues))
    }

    pub(super) fn has_source(&mut self, gateway: &str, stream: &str) -> Result<bool> {
        Ok(self.state.buffer.find_source(self.tx, gateway, stream)?.is_some())
    }

    /// Returns the unbroken range of covered positions around a slice that the store holds.
    pub(super) fn range_around(&mut self, gateway: &str, stream: &str, slice: Slice) -> Result<Range<u64>> {
        let source = self.state.buffer.find_or_add_source(self.tx, gateway, stream)?;
        let around = self.state.buffer.range_around(self.tx, (source, slice.run), slice.start)?;
        Ok(around.unwrap_or_else(|| slice.positions()))
    }

    fn store_with_parked(&mut self, gateway: &str, stream: &str, message: &[u8]) -> Result<Vec<Outcome>> {
        let Self { tx, now, .. } = *self;
        let (ingest, state) = (&mut *self.ingest, &mut *self.state);
        let mut unparked = VecDeque::new();
        let mut arrival = Arrival::open(tx, &mut state.buffer, gateway, stream, &mut unparked)?;
        let mut outcomes = Vec::from_iter(match frame::chain_link(message) {
            Some(link) => {
                let chain = ingest.chains.take(gateway, stream);
                state.earlier_chains.entry((gateway.into(), stream.into())).or_insert_with(|| chain.clone());
                Some(ingest.store_chained(&mut arrival, chain, link.is_first, message, now)?)
            }
            None => ingest.store_message(&mut arrival, message)?,
        });
        // A parked frame that is bad must not take this message with it, so each has a savepoint of its own.
        while let Some(frame) = unparked.pop_front() {
            state.buffer.flush(tx)?;
            let counts = ingest.counts;
            let stored = tx.attempt(|| {
                let mut arrival = Arrival::open(tx, &mut state.buffer, gateway, stream, &mut unparked)?;
                let outcome = ingest.store_message(&mut arrival, &frame)?;
                state.buffer.flush(tx).map(|()| outcome)
            });
            match stored {
                Ok(outcome) => outcomes.extend(outcome),
                Err(error) if is_retryable(&error) => return Err(error),
                Err(error) => {
                    tracing::error!("a parked frame of {stream} from {gateway} is refused: {error:#}");
                    state.buffer = WriteBuffer::new(now);
                    ingest.catalogues.roll_back();
                    ingest.counts = counts;
                }
            }
        }
        state.buffer.flush_if_full(tx)?;
        Ok(outcomes)
    }
}

impl Ingest {
    /// Returns `None` for a message that only adds to a catalogue, which is not acknowledged.
    fn store_message(&mut self, arrival: &mut Arrival<'_>, message: &[u8]) -> Result<Option<Outcome>> {
        let source = arrival.source;
        match frame::open(message)? {
            Envelope::Tombstone(tombstone) => {
                arrival.buffer.note_completeness_change(source.stream);
                arrival.buffer.add_tombstone(source.tx, source.id, &tombstone)?;
                Ok(Some(Outcome::Lost(tombstone.slice)))
            }
            Envelope::Catalogue { generation, additions } => {
                let catalogue = &mut self.catalogues.load(source, generation)?.catalogue;
                let stored_entries = catalogue.len();
                match catalogue.extend(&additions) {
                    Err(FrameError::MissingCatalogue { .. }) => {
                        return Ok(Some(Outcome::NeedsCatalogue { generation, first_entry: stored_entries }));
                    }
                    extended => extended?,
                };
                arrival.store_new_entries(catalogue, generation, stored_entries)?;
                Ok(None)
            }
            Envelope::Frame { slice, generation } => {
                self.store_frame(arrival, slice, generation, message, None).map(Some)
            }
        }
    }

    /// Stores the next frame of a stream's chain, and then keeps the chain. After any failure the stream has none.
    fn store_chained(
        &mut self,
        arrival: &mut Arrival<'_>,
        mut known: StreamChain,
        is_first: bool,
        message: &[u8],
        now: Time,
    ) -> Result<Outcome> {
        let (gateway, stream) = (arrival.gateway, arrival.source.stream);
        let id = message_id(message);
        if let Some(slice) = known.recent_slice(id) {
            self.chains.put(gateway, stream, known, now);
            return Ok(Outcome::Known(slice));
        }
        let opened = if is_first { Ok(frame::open(message)?) } else { known.chain.open(message) };
        let (slice, generation) = match opened {
            Ok(Envelope::Frame { slice, generation }) => (slice, generation),
            _ => return Ok(Outcome::BrokenChain { cause: ChainError::Broken, generation: None }),
        };
        let outcome = self.store_frame(arrival, slice, generation, message, Some(&mut known.chain))?;
        known.handle_stored(id, slice, generation);
        self.chains.put(gateway, stream, known, now);
        Ok(outcome)
    }

    /// Without a `chain`, the frame must stand alone.
    fn store_frame(
        &mut self,
        arrival: &mut Arrival<'_>,
        slice: Slice,
        generation: u32,
        message: &[u8],
        chain: Option<&mut Chain>,
    ) -> Result<Outcome> {
        let source @ OpenSource { tx, id, .. } = arrival.source;
        let cached = self.catalogues.load(source, generation)?;
        let stored_entries = cached.catalogue.len();
        let decoded = match chain {
            Some(chain) => chain.decode(message, &mut cached.catalogue),
            None => TimedFrame::decode(message, &mut cached.catalogue).map_err(ChainError::Frame),
        };
        let stands_alone = frame::chain_link(message).is_none_or(|link| link.is_first);
        let timed = match decoded {
            Ok(timed) => timed,
            Err(ChainError::Frame(FrameError::MissingCatalogue { .. })) if stands_alone => {
                // Retention drops the catalogue of a run whose items it has taken.
                if arrival.buffer.touching(tx, id, slice)?.iter().any(|stored| is_aged_cover(stored, slice)) {
                    return Ok(Outcome::Known(slice));
                }
                arrival.buffer.park(tx, id, generation, slice, message)?;
                return Ok(Outcome::NeedsCatalogue { generation, first_entry: stored_entries });
            }
            Err(ChainError::Frame(error)) if stands_alone => return Err(error.into()),
            Err(cause) => return Ok(Outcome::BrokenChain { cause, generation: Some(generation) }),
        };
        arrival.store_new_entries(&cached.catalogue, generation, stored_entries)?;
        let items: usize =
            timed.frame.groups.iter().flat_map(|group| &group.blocks).map(|block| block.items.len()).sum();
        let outcome = arrival.merge(cached, timed, message)?;
        if matches!(outcome, Outcome::Stored(_)) {
            arrival.unparked.extend(arrival.buffer.unpark(tx, id, generation, Some(slice))?);
            self.counts.items += items as u64;
        }
        Ok(outcome)
    }
}

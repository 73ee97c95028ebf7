//! Stores frames so that each reading counts once, in whatever order and however often they come.
//!
//! A frame summarises a *slice*: a range of positions in a gateway's journal of one stream's messages. It is
//! lossy, as successive readings are merged into *items*, so a *revision* may send the slice again with finer
//! ones. A *tombstone* says that a slice is lost. Frames name devices and measures by numbers from the gateway's
//! *catalogue*, of which each start begins a new *generation*. A frame that cannot be stored yet, for want of its
//! catalogue or of the slice that it revises, is *parked* in the store, and taken up again when that arrives. A
//! slice is *aged* once retention has dropped its items and left only totals. A *chained* frame is coded against
//! the frames before it, unless it is its chain's first.

use std::collections::VecDeque;

use anyhow::Result;
use weir_cdm::billing::Tariff;
use weir_cdm::control::link::message_id;
use weir_cdm::frame::{self, Chain, ChainError, Envelope, FrameError, Slice, TimedFrame};
use weir_cdm::time::Time;

use super::arrival::{Arrival, Outcome, is_aged_cover, note_completeness_change};
use super::catalogue_cache::{CatalogueCache, OpenSource};
use super::chains::Chains;
use crate::database::{Transaction, is_retryable};
use crate::repository::{parked, slices, sources};

/// What has been ingested since central started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// New frames and tombstones.
    pub frames: u64,
    /// Frames that brought nothing new.
    pub duplicates: u64,
    /// Messages of any kind that were damaged or not allowed.
    pub refused: u64,
    /// The items in the new frames.
    pub items: u64,
}

/// Puts frames into the store, and keeps their catalogues and chains.
#[derive(Default)]
pub struct Ingest {
    pub(super) catalogues: CatalogueCache,
    pub(crate) chains: Chains,
    pub(super) counts: Counts,
}

impl Ingest {
    /// Stores a message from a `cdm/` topic. A frame's own outcome comes first, and then those of parked frames that were
    /// waiting for it. If the transaction is later rolled back, call [`Ingest::clear_cache`].
    pub fn accept(
        &mut self,
        tx: &Transaction<'_>,
        gateway: &str,
        stream: &str,
        message: &[u8],
        now: Time,
    ) -> Result<Vec<Outcome>> {
        let link = frame::chain_link(message);
        let tariff = &Tariff::new(gateway, stream);
        let mut outcomes = Vec::new();
        let mut arrival = self.attempt(tx, |ingest| {
            let source = OpenSource { tx, id: sources::find_or_add(tx, gateway, stream)?, stream };
            let mut arrival = Arrival { source, tariff, now, unparked: VecDeque::new() };
            outcomes.extend(match link {
                Some(link) => Some(ingest.store_chained(&mut arrival, gateway, link.is_first, message)?),
                None => ingest.store_message(&mut arrival, message)?,
            });
            Ok(arrival)
        })?;
        while let Some(frame) = arrival.unparked.pop_front() {
            match self.attempt(tx, |ingest| ingest.store_message(&mut arrival, &frame)) {
                Ok(outcome) => outcomes.extend(outcome),
                Err(error) if is_retryable(&error) => return Err(error),
                Err(error) => {
                    tracing::error!("a parked frame of {stream} from {gateway} is refused: {error:#}");
                }
            }
        }
        Ok(outcomes)
    }

    /// Drops what is cached of the store.
    pub(crate) fn clear_cache(&mut self) {
        self.catalogues.clear();
    }

    pub(crate) fn counts(&self) -> Counts {
        self.counts
    }

    /// Undoes a transaction that has failed, given the counts from before it.
    pub(crate) fn roll_back(&mut self, counts: Counts) {
        self.clear_cache();
        self.chains.forget_recent();
        self.counts = counts;
    }

    /// Runs `change` in a savepoint. If it fails, the cache may hold rows that were rolled back, so it is cleared.
    fn attempt<T>(&mut self, tx: &Transaction<'_>, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        tx.attempt(|| change(self)).inspect_err(|_| self.clear_cache())
    }

    /// Returns `None` for a message that only adds to a catalogue, which is not acknowledged.
    fn store_message(&mut self, arrival: &mut Arrival<'_>, message: &[u8]) -> Result<Option<Outcome>> {
        let source = arrival.source;
        match frame::open(message)? {
            Envelope::Tombstone(tombstone) => {
                note_completeness_change(source)?;
                slices::add_tombstone(source.tx, source.id, &tombstone, arrival.now)?;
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

    /// Stores the next frame of a stream's chain. After any failure the stream has no chain.
    fn store_chained(
        &mut self,
        arrival: &mut Arrival<'_>,
        gateway: &str,
        is_first: bool,
        message: &[u8],
    ) -> Result<Outcome> {
        let stream = arrival.source.stream;
        let id = message_id(message);
        let mut known = self.chains.take(gateway, stream);
        if let Some(slice) = known.recent_slice(id) {
            self.chains.put(gateway, stream, known, arrival.now);
            return Ok(Outcome::Known(slice));
        }
        let opened = if is_first { Ok(frame::open(message)?) } else { known.chain.open(message) };
        let (slice, generation) = match opened {
            Ok(Envelope::Frame { slice, generation }) => (slice, generation),
            _ => return Ok(Outcome::BrokenChain { cause: ChainError::Broken, generation: None }),
        };
        let outcome = self.store_frame(arrival, slice, generation, message, Some(&mut known.chain))?;
        known.handle_stored(id, slice);
        self.chains.put(gateway, stream, known, arrival.now);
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
        let source = arrival.source;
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
                let touching = slices::touching(source.tx, source.id, slice)?;
                if touching.iter().any(|stored| is_aged_cover(stored, slice)) {
                    return Ok(Outcome::Known(slice));
                }
                parked::add(source.tx, source.id, generation, slice, message)?;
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
            arrival.unparked.extend(parked::take(source.tx, source.id, generation, Some(slice))?);
            self.counts.items += items as u64;
        }
        Ok(outcome)
    }
}

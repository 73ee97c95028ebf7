//! Stores frames so that each reading counts once, in whatever order and however often they come.
//!
//! A frame summarises a *slice*: a range of positions in a gateway's journal. A *revision* is a
//! frame that sends a slice again in finer detail. A *tombstone* says that a slice is lost.
//! A frame that cannot be stored yet, for want of its catalogue or of the slice that it revises,
//! is *parked* in the store, and taken up again when that arrives.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use anyhow::{Result, ensure};
use weir_cdm::billing::Tariff;
use weir_cdm::frame::{self, Catalogue, Envelope, Frame, FrameError, Period, Slice, Tombstone};
use weir_cdm::time::Time;

use super::catalogue_cache::{CachedCatalogue, CatalogueCache, OpenSource};
use crate::database::{Transaction, is_retryable};
use crate::model::StoredSlice;
use crate::repository::slices::NewSlice;
use crate::repository::{catalogues, changes, parked, readings, slices, sources};

/// What became of a frame.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The slice is new, or is longer than the slice that it replaces.
    Stored(Slice),
    /// The slice was there, and now has finer items.
    Refined(Slice),
    /// The store had as much already.
    Known(Slice),
    /// Some of its records are stored under other slices, which were cut in other places.
    Overlaps(Slice),
    /// The message was a tombstone, and the slice is booked as lost.
    Lost(Slice),
    /// The message needs the entries of this catalogue generation from `first_entry` on.
    NeedsCatalogue { generation: u32, first_entry: u32 },
    /// The frame is a revision, and is parked until its slice arrives.
    NeedsSlice,
}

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

/// Puts frames into the store, and caches their catalogues.
#[derive(Default)]
pub struct Ingest {
    pub(super) catalogues: CatalogueCache,
    pub(super) counts: Counts,
}

/// The arrival of one message, and of the parked frames that it releases.
struct Arrival<'a> {
    source: OpenSource<'a>,
    tariff: &'a Tariff,
    now: Time,
    /// The frames that have been taken out of the parked ones, and are yet to be stored.
    unparked: VecDeque<Vec<u8>>,
}

impl Ingest {
    /// Stores a message from a `cdm/` topic. The outcomes include those of parked frames that were
    /// waiting for it. If the transaction is later rolled back, call [`Ingest::clear_cache`].
    pub fn accept(
        &mut self,
        tx: &Transaction<'_>,
        gateway: &str,
        stream: &str,
        message: &[u8],
        now: Time,
    ) -> Result<Vec<Outcome>> {
        let tariff = &Tariff::new(gateway, stream);
        let mut outcomes = Vec::new();
        let mut arrival = self.attempt(tx, |ingest| {
            let source = OpenSource { tx, id: sources::find_or_add(tx, gateway, stream)?, stream };
            let mut arrival = Arrival { source, tariff, now, unparked: VecDeque::new() };
            outcomes.extend(ingest.store_message(&mut arrival, message)?);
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
                self.store_frame(arrival, slice, generation, message).map(Some)
            }
        }
    }

    fn store_frame(
        &mut self,
        arrival: &mut Arrival<'_>,
        slice: Slice,
        generation: u32,
        message: &[u8],
    ) -> Result<Outcome> {
        let source = arrival.source;
        let cached = self.catalogues.load(source, generation)?;
        let stored_entries = cached.catalogue.len();
        let frame = match Frame::decode(message, &mut cached.catalogue) {
            Err(FrameError::MissingCatalogue { .. }) => {
                // Retention drops the catalogue of a run whose items it has taken.
                let touching = slices::touching(source.tx, source.id, slice)?;
                if touching.iter().any(|stored| is_aged_cover(stored, slice)) {
                    return Ok(Outcome::Known(slice));
                }
                parked::add(source.tx, source.id, generation, slice, message)?;
                return Ok(Outcome::NeedsCatalogue { generation, first_entry: stored_entries });
            }
            decoded => decoded?,
        };
        arrival.store_new_entries(&cached.catalogue, generation, stored_entries)?;
        let items: usize =
            frame.groups.iter().flat_map(|group| &group.blocks).map(|block| block.items.len()).sum();
        let outcome = arrival.merge(cached, frame, message)?;
        if matches!(outcome, Outcome::Stored(_)) {
            arrival.unparked.extend(parked::take(source.tx, source.id, generation, Some(slice))?);
            self.counts.items += items as u64;
        }
        Ok(outcome)
    }
}

impl Arrival<'_> {
    /// Stores the catalogue's entries after the first `stored_entries`, and releases the frames that wait for them.
    fn store_new_entries(
        &mut self,
        catalogue: &Catalogue,
        generation: u32,
        stored_entries: u32,
    ) -> Result<()> {
        if catalogue.len() <= stored_entries {
            return Ok(());
        }
        let OpenSource { tx, id, stream } = self.source;
        let named = catalogue.stream().unwrap_or_default();
        ensure!(named == stream, "the frame belongs to the stream {named:?}, not to {stream:?}");
        catalogues::extend(tx, id, generation, &catalogue.since(stored_entries))?;
        self.unparked.extend(parked::take(tx, id, generation, None)?);
        Ok(())
    }

    /// Compares a frame with the stored slices that share positions with it, and stores whatever is new.
    fn merge(&self, cached: &mut CachedCatalogue, frame: Frame, message: &[u8]) -> Result<Outcome> {
        let OpenSource { tx, id: source_id, .. } = self.source;
        let slice = frame.header.slice;
        let (same_start, others): (Vec<_>, Vec<_>) = slices::touching(tx, source_id, slice)?
            .into_iter()
            .partition(|other| other.slice.start == slice.start);
        if same_start.iter().chain(&others).any(|stored| is_aged_cover(stored, slice)) {
            return Ok(Outcome::Known(slice));
        }
        // Of two slices with the same start, the longer has the higher rank.
        if let Some(stored) = same_start.first() {
            if stored.slice.rank() == slice.rank() && !stored.aged {
                return self.refine(cached, stored.id, frame);
            }
            if stored.slice.rank() >= slice.rank() {
                return Ok(Outcome::Known(slice));
            }
        }
        if frame.header.revision {
            parked::add(tx, source_id, frame.header.generation, slice, message)?;
            return Ok(Outcome::NeedsSlice);
        }
        if !others.is_empty() || same_start.iter().any(|stored| stored.aged) {
            self.book_as_lost(&frame)?;
            return Ok(Outcome::Overlaps(slice));
        }
        if let Some(shorter) = same_start.first() {
            slices::remove(tx, shorter)?;
        }
        self.insert(cached, frame, message.len())?;
        Ok(Outcome::Stored(slice))
    }

    /// Replaces the items of a stored slice wherever the frame has finer ones.
    fn refine(&self, cached: &mut CachedCatalogue, slice_id: i64, frame: Frame) -> Result<Outcome> {
        let source = self.source;
        let mut outcome = Outcome::Known(frame.header.slice);
        for group in frame.groups {
            let (device, group) = cached.translate(source, slice_id, group)?;
            if readings::refine_group(source.tx, source.id, device, &group)? {
                outcome = Outcome::Refined(frame.header.slice);
                changes::note(source.tx, source.stream, times_of(group.period))?;
            }
        }
        Ok(outcome)
    }

    /// Stores a frame whose slice shares no position with a stored one.
    fn insert(&self, cached: &mut CachedCatalogue, frame: Frame, frame_bytes: usize) -> Result<()> {
        let OpenSource { tx, id: source, stream } = self.source;
        let times = first_and_last_time(&frame);
        let new_slice = NewSlice { source, frame: &frame, times, frame_bytes, tariff: self.tariff };
        let slice_id = slices::add(tx, &new_slice, self.now)?;
        let periods: BTreeSet<_> = frame.groups.iter().map(|group| group.period).collect();
        readings::note_period(tx, source, periods.iter().map(|period| period.length).max().unwrap_or(0))?;
        for period in periods {
            changes::note(tx, stream, times_of(period))?;
        }
        note_completeness_change(self.source)?;
        for group in frame.groups {
            let (device, group) = cached.translate(self.source, slice_id, group)?;
            readings::add_group(tx, source, device, &group)?;
        }
        Ok(())
    }

    /// Books as lost whatever an overlapping frame covers that is not stored, until the slice that was
    /// first cut from those positions arrives. A frame cannot be split, so storing it would count readings twice.
    fn book_as_lost(&self, frame: &Frame) -> Result<()> {
        let header = &frame.header;
        let (from, to) = first_and_last_time(frame).unwrap_or((header.watermark, header.watermark));
        let tombstone = Tombstone { slice: header.slice, from, to, ledger: header.ledger };
        slices::add_tombstone(self.source.tx, self.source.id, &tombstone, self.now)
    }
}

/// Tells continuous queries that less may be outstanding. An empty range says that no reading has changed.
fn note_completeness_change(source: OpenSource<'_>) -> Result<()> {
    changes::note(source.tx, source.stream, 0..0)
}

/// Returns whether retention has taken a slice's items, and perhaps merged it with its neighbours, into `stored`.
fn is_aged_cover(stored: &StoredSlice, slice: Slice) -> bool {
    stored.aged && stored.slice.start <= slice.start && slice.positions().end <= stored.slice.positions().end
}

/// Returns the earliest and the latest time stamp in a frame. `None` if it has none.
fn first_and_last_time(frame: &Frame) -> Option<(Time, Time)> {
    let ends = frame.groups.iter().flat_map(|group| [group.clock.first(), group.clock.last()]);
    let times = ends.flatten().map(|stamp| stamp.time);
    times.clone().min().zip(times.max())
}

fn times_of(period: Period) -> Range<Time> {
    period.start..period.start.saturating_add(period.length)
}

//! Compares a decoded frame with what the store has of its slice, and stores whatever is new.
//!
//! `frames` explains the terms.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Result, ensure};
use weir_cdm::billing::Tariff;
use weir_cdm::frame::{Catalogue, ChainError, Frame, Slice, TimedFrame, Tombstone};
use weir_cdm::time::Time;
use weir_query::source::TimedGroup;

use super::catalogue_cache::{CachedCatalogue, OpenSource};
use crate::database::Transaction;
use crate::model::StoredSlice;
use crate::repository::readings::recent::NewGroup;
use crate::repository::readings::revisions::{self, Resent};
use crate::repository::write_buffer::WriteBuffer;
use crate::repository::{catalogues, deletion};

/// What became of a frame.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The slice is new, or is longer than the slice that it replaces.
    Stored(Slice),
    /// The slice was there, and now has finer items.
    Refined(Slice),
    /// The store had as much already.
    Known(Slice),
    /// Some of its messages are stored under other slices, whose bounds differ. The rest is booked as lost.
    Overlaps(Slice),
    /// The message was a tombstone, and the slice is booked as lost.
    Lost(Slice),
    /// The message needs the entries of this catalogue generation from `first_entry` on.
    NeedsCatalogue { generation: u32, first_entry: u32 },
    /// The frame is a revision, and is parked until its slice arrives.
    NeedsSlice,
    /// The frame cannot be read as the next of its chain, which ends with it. That says nothing against the
    /// same frame in a form that stands alone. The `generation` is known if the frame was in its right place.
    BrokenChain { cause: ChainError, generation: Option<u32> },
}

impl Outcome {
    /// Returns the slice, if the gateway need not send it again.
    pub(super) fn held_slice(&self) -> Option<Slice> {
        match *self {
            Self::Stored(slice)
            | Self::Refined(slice)
            | Self::Known(slice)
            | Self::Overlaps(slice)
            | Self::Lost(slice) => Some(slice),
            Self::NeedsCatalogue { .. } | Self::NeedsSlice | Self::BrokenChain { .. } => None,
        }
    }
}

/// The arrival of one message.
pub(super) struct Arrival<'a> {
    pub gateway: &'a str,
    pub source: OpenSource<'a>,
    pub buffer: &'a mut WriteBuffer,
    /// The frames that have been taken out of the parked ones, and are yet to be stored.
    pub unparked: &'a mut VecDeque<Vec<u8>>,
}

impl<'a> Arrival<'a> {
    /// Begins the arrival of a stream's message, and adds its source if that is new.
    pub fn open(
        tx: &'a Transaction<'a>,
        buffer: &'a mut WriteBuffer,
        gateway: &'a str,
        stream: &'a str,
        unparked: &'a mut VecDeque<Vec<u8>>,
    ) -> Result<Self> {
        let source = OpenSource { tx, id: buffer.find_or_add_source(tx, gateway, stream)?, stream };
        Ok(Self { gateway, source, buffer, unparked })
    }

    /// Stores the catalogue's entries after the first `stored_entries`, and releases the frames that wait for them.
    pub fn store_new_entries(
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
        self.unparked.extend(self.buffer.unpark(tx, id, generation, None)?);
        Ok(())
    }

    /// Compares a frame with the stored slices that share positions with it, and stores whatever is new.
    pub fn merge(
        &mut self,
        cached: &mut CachedCatalogue,
        timed: TimedFrame,
        message: &[u8],
    ) -> Result<Outcome> {
        let OpenSource { tx, id: source_id, .. } = self.source;
        let frame = &timed.frame;
        let slice = frame.header.slice;
        let (same_start, others): (Vec<_>, Vec<_>) = self
            .buffer
            .touching(tx, source_id, slice)?
            .into_iter()
            .partition(|other| other.slice.start == slice.start);
        if same_start.iter().chain(&others).any(|stored| is_aged_cover(stored, slice)) {
            return Ok(Outcome::Known(slice));
        }
        // Of two slices with the same start, the longer has the higher rank.
        if let Some(stored) = same_start.first() {
            if stored.slice.rank() == slice.rank() && !stored.aged {
                return self.refine(cached, stored, timed);
            }
            if stored.slice.rank() >= slice.rank() {
                return Ok(Outcome::Known(slice));
            }
        }
        if frame.header.revision {
            self.buffer.park(tx, source_id, frame.header.generation, slice, message)?;
            return Ok(Outcome::NeedsSlice);
        }
        let is_replaceable = match same_start.first() {
            // A longer slice has the shorter one's readings too, and must not bring deleted ones back.
            Some(shorter) => !shorter.aged && !deletion::affects(tx, shorter)?,
            None => true,
        };
        if !others.is_empty() || !is_replaceable {
            self.book_as_lost(frame)?;
            return Ok(Outcome::Overlaps(slice));
        }
        if let Some(shorter) = same_start.first() {
            self.buffer.remove_slice(tx, shorter)?;
        }
        self.insert(cached, timed, message.len())?;
        Ok(Outcome::Stored(slice))
    }

    /// Replaces the items of a stored slice wherever the frame has finer ones.
    fn refine(
        &mut self,
        cached: &mut CachedCatalogue,
        stored: &StoredSlice,
        timed: TimedFrame,
    ) -> Result<Outcome> {
        let TimedFrame { frame: Frame { header, groups }, jitters, .. } = timed;
        // Translating the groups would add their deleted devices and measures again.
        if deletion::has_cleared_slice(self.source.tx, stored)? {
            return Ok(Outcome::Known(header.slice));
        }
        let groups = cached.translate(self.source, stored.id, groups)?;
        let resent: Vec<_> = (groups.iter().zip(jitters))
            .map(|((device, group), jitter)| Resent {
                device: *device,
                group,
                jitter,
                is_revision: header.revision,
            })
            .collect();
        let refined = revisions::refine_groups(self.source.tx, stored, &resent)?;
        refined.iter().for_each(|&period| self.buffer.note_change(self.source.stream, period));
        Ok(if refined.is_empty() { Outcome::Known(header.slice) } else { Outcome::Refined(header.slice) })
    }

    /// Stores a frame whose slice shares no position with a stored one.
    fn insert(&mut self, cached: &mut CachedCatalogue, timed: TimedFrame, frame_bytes: usize) -> Result<()> {
        let TimedFrame { frame, jitters, .. } = timed;
        let OpenSource { tx, id: source, stream } = self.source;
        self.buffer.count_frame(source, &frame, frame_bytes, &Tariff::new(self.gateway, stream))?;
        let periods: BTreeSet<_> = frame.groups.iter().map(|group| group.period).collect();
        periods.into_iter().for_each(|period| self.buffer.note_change(stream, period));
        self.buffer.note_completeness_change(stream);
        let times = first_and_last_time(&frame);
        // The slice has no id yet. The buffer gives it one, and puts that in its groups.
        let groups = (cached.translate(self.source, 0, frame.groups)?.into_iter().zip(jitters)).map(
            |((device, group), jitter)| NewGroup { source, device, timed: TimedGroup::new(group, jitter) },
        );
        self.buffer.add_slice(tx, source, &frame.header, times, groups.collect())
    }

    /// Books as lost whatever an overlapping frame covers that is not stored, until the slice that was
    /// first cut from those positions arrives. A frame cannot be split, so storing it would count readings twice.
    fn book_as_lost(&mut self, frame: &Frame) -> Result<()> {
        let header = &frame.header;
        let (from, to) = first_and_last_time(frame).unwrap_or((header.watermark, header.watermark));
        let tombstone = Tombstone { slice: header.slice, from, to, ledger: header.ledger };
        self.buffer.add_tombstone(self.source.tx, self.source.id, &tombstone)
    }
}

/// Returns whether `stored` is aged and has all the positions of `slice`, so that a frame for `slice` can add
/// nothing. It may be longer than `slice`, because retention merges old slices with their neighbours.
pub(super) fn is_aged_cover(stored: &StoredSlice, slice: Slice) -> bool {
    stored.aged && stored.slice.start <= slice.start && slice.positions().end <= stored.slice.positions().end
}

/// Returns the earliest and the latest time stamp in a frame. `None` if it has none.
fn first_and_last_time(frame: &Frame) -> Option<(Time, Time)> {
    let ends = frame.groups.iter().flat_map(|group| [group.clock.first(), group.clock.last()]);
    let times = ends.flatten().map(|stamp| stamp.time);
    times.clone().min().zip(times.max())
}

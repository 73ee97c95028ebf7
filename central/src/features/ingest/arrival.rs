//! Compares a decoded frame with what the store has of its slice, and stores whatever is new.
//!
//! `frames` explains the terms.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use anyhow::{Result, ensure};
use weir_cdm::billing::Tariff;
use weir_cdm::frame::{Catalogue, ChainError, Frame, Period, Slice, TimedFrame, Tombstone};
use weir_cdm::time::Time;
use weir_query::source::TimedGroup;

use super::catalogue_cache::{CachedCatalogue, OpenSource};
use crate::model::StoredSlice;
use crate::repository::readings::recent::{self, NewGroup};
use crate::repository::readings::revisions::{self, Resent};
use crate::repository::slices::NewSlice;
use crate::repository::{catalogues, changes, parked, slices, sources};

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

/// The arrival of one message, and of the parked frames that it releases.
pub(super) struct Arrival<'a> {
    pub source: OpenSource<'a>,
    pub tariff: &'a Tariff,
    pub now: Time,
    /// The frames that have been taken out of the parked ones, and are yet to be stored.
    pub unparked: VecDeque<Vec<u8>>,
}

impl Arrival<'_> {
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
        self.unparked.extend(parked::take(tx, id, generation, None)?);
        Ok(())
    }

    /// Compares a frame with the stored slices that share positions with it, and stores whatever is new.
    pub fn merge(&self, cached: &mut CachedCatalogue, timed: TimedFrame, message: &[u8]) -> Result<Outcome> {
        let OpenSource { tx, id: source_id, .. } = self.source;
        let frame = &timed.frame;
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
                return self.refine(cached, stored.id, timed);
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
            self.book_as_lost(frame)?;
            return Ok(Outcome::Overlaps(slice));
        }
        if let Some(shorter) = same_start.first() {
            slices::remove(tx, shorter)?;
        }
        self.insert(cached, timed, message.len())?;
        Ok(Outcome::Stored(slice))
    }

    /// Replaces the items of a stored slice wherever the frame has finer ones.
    fn refine(&self, cached: &mut CachedCatalogue, slice_id: i64, timed: TimedFrame) -> Result<Outcome> {
        let TimedFrame { frame, jitters, .. } = timed;
        let source = self.source;
        let mut outcome = Outcome::Known(frame.header.slice);
        for (group, jitter) in frame.groups.into_iter().zip(jitters) {
            let (device, group) = cached.translate(source, slice_id, group)?;
            let resent = Resent { device, group: &group, jitter, is_revision: frame.header.revision };
            if revisions::refine_group(source.tx, &resent)? {
                outcome = Outcome::Refined(frame.header.slice);
                changes::note(source.tx, source.stream, times_of(group.period))?;
            }
        }
        Ok(outcome)
    }

    /// Stores a frame whose slice shares no position with a stored one.
    fn insert(&self, cached: &mut CachedCatalogue, timed: TimedFrame, frame_bytes: usize) -> Result<()> {
        let TimedFrame { frame, jitters, .. } = timed;
        let OpenSource { tx, id: source, stream } = self.source;
        let times = first_and_last_time(&frame);
        let new_slice = NewSlice { source, frame: &frame, times, frame_bytes, tariff: self.tariff };
        let slice_id = slices::add(tx, &new_slice, self.now)?;
        let periods: BTreeSet<_> = frame.groups.iter().map(|group| group.period).collect();
        sources::note_period(tx, source, periods.iter().map(|period| period.length).max().unwrap_or(0))?;
        for period in periods {
            changes::note(tx, stream, times_of(period))?;
        }
        note_completeness_change(self.source)?;
        let mut groups = Vec::new();
        for (group, jitter) in frame.groups.into_iter().zip(jitters) {
            let (device, group) = cached.translate(self.source, slice_id, group)?;
            groups.push(NewGroup { source, device, timed: TimedGroup::new(group, jitter) });
        }
        recent::add(tx, &groups, self.now)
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
pub(super) fn note_completeness_change(source: OpenSource<'_>) -> Result<()> {
    changes::note(source.tx, source.stream, 0..0)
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

fn times_of(period: Period) -> Range<Time> {
    period.start..period.start.saturating_add(period.length)
}

//! Gathers what many frames write, so that it takes one statement for each table.
//!
//! The buffer reads the state of sources and runs once, changes it in memory as slices are added, and writes it all
//! back when it is flushed. What is rare, such as a tombstone, flushes first and then goes straight to the store.
//! [`slices`] explains the terms.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use anyhow::{Context, Result};
use weir_cdm::billing::Tariff;
use weir_cdm::frame::{Frame, Header, Period, Slice, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::{MILLISECOND, Time};

use super::readings::recent::{self, NewGroup};
use super::readings::weight;
use super::runs::{self, Run, RunKey};
use super::slices::{self, NewSlice};
use super::sources::{self, SourceState};
use super::{changes, parked};
use crate::database::Transaction;
use crate::model::StoredSlice;

/// The buffer is flushed once it takes about this much memory.
const MAX_BUFFERED_BYTES: u64 = 16 << 20;
/// What a slice takes besides its groups, and what a change takes.
const SLICE_BYTES: u64 = 300;
const CHANGE_BYTES: u64 = 100;

/// The writes of one transaction, which must hold the locks of the gateways concerned. While a buffer is in use, nothing
/// else may change their sources. After an error, or a rollback to a savepoint, it has to be dropped.
pub(crate) struct WriteBuffer {
    /// The time at which everything in the buffer has arrived.
    now: Time,
    /// By gateway and stream. `None` says that the store has no such source.
    source_ids: HashMap<(String, String), Option<i64>>,
    sources: HashMap<i64, SourceState>,
    /// The sources whose state, or whose slices, the store does not have yet.
    changed_sources: BTreeSet<i64>,
    runs: BTreeMap<RunKey, Run>,
    /// For the sources that have been asked about, the starts of all their parked slices, and perhaps of some others.
    parked_starts: BTreeMap<i64, BTreeSet<u64>>,
    /// Each slice with its groups, which are given its id when they are written.
    slices: Vec<(NewSlice, Vec<NewGroup>)>,
    /// The starts and ends of the times that have changed, by stream.
    changes: BTreeSet<(String, Time, Time)>,
    bytes: u64,
}

impl WriteBuffer {
    pub fn new(now: Time) -> Self {
        Self {
            now,
            source_ids: HashMap::new(),
            sources: HashMap::new(),
            changed_sources: BTreeSet::new(),
            runs: BTreeMap::new(),
            parked_starts: BTreeMap::new(),
            slices: Vec::new(),
            changes: BTreeSet::new(),
            bytes: 0,
        }
    }

    /// Reads at once the sources with these gateways and streams, which would otherwise be read one by one.
    pub fn load_sources(&mut self, tx: &Transaction<'_>, names: &[(&str, &str)]) -> Result<()> {
        for (&(gateway, stream), state) in names.iter().zip(sources::load_states(tx, names)?) {
            self.source_ids.insert((gateway.into(), stream.into()), state.as_ref().map(|state| state.id));
            if let Some(state) = state {
                self.sources.entry(state.id).or_insert(state);
            }
        }
        Ok(())
    }

    /// Reads at once some runs, which would otherwise be read one by one.
    pub fn load_runs(&mut self, tx: &Transaction<'_>, keys: &[RunKey]) -> Result<()> {
        for (&key, run) in keys.iter().zip(runs::load(tx, keys)?) {
            self.runs.entry(key).or_insert(run);
        }
        Ok(())
    }

    /// Returns a source's id. The other methods take only ids that come from here or from [`Self::find_or_add_source`].
    pub fn find_source(&mut self, tx: &Transaction<'_>, gateway: &str, stream: &str) -> Result<Option<i64>> {
        let name = (gateway.to_owned(), stream.to_owned());
        if !self.source_ids.contains_key(&name) {
            self.load_sources(tx, &[(gateway, stream)])?;
        }
        Ok(self.source_ids[&name])
    }

    pub fn find_or_add_source(&mut self, tx: &Transaction<'_>, gateway: &str, stream: &str) -> Result<i64> {
        if let Some(id) = self.find_source(tx, gateway, stream)? {
            return Ok(id);
        }
        let id = sources::find_or_add(tx, gateway, stream)?;
        self.load_sources(tx, &[(gateway, stream)])?;
        Ok(id)
    }

    /// Returns the stored slices that share a position with `slice`, or that start where it starts. If there are any,
    /// the store has all of their source's readings.
    pub fn touching(&mut self, tx: &Transaction<'_>, source: i64, slice: Slice) -> Result<Vec<StoredSlice>> {
        if self.run(tx, (source, slice.run))?.is_clear_for(slice) {
            return Ok(Vec::new());
        }
        if self.changed_sources.contains(&source) {
            self.flush(tx)?;
        }
        slices::touching(tx, source, slice)
    }

    /// Returns the unbroken range of covered positions around one, or `None` if that is not covered.
    pub fn range_around(
        &mut self,
        tx: &Transaction<'_>,
        run: RunKey,
        position: u64,
    ) -> Result<Option<Range<u64>>> {
        Ok(self.run(tx, run)?.range_around(position))
    }

    /// Adds a frame of `bytes` bytes to its source's sums. `tariff` is how the gateway's carrier bills those.
    pub fn count_frame(&mut self, source: i64, frame: &Frame, bytes: usize, tariff: &Tariff) -> Result<()> {
        let now = self.now;
        let sums = &mut self.change_source(source)?.sums;
        sums.frames += 1;
        sums.frame_bytes += bytes as u64;
        sums.ledger += frame.header.ledger;
        sums.usage.add(frame, bytes, tariff, now);
        Ok(())
    }

    /// Adds a slice that shares no position with a stored one, and its groups. `times` are those of its first and last
    /// reading, if it has any.
    pub fn add_slice(
        &mut self,
        tx: &Transaction<'_>,
        source: i64,
        header: &Header,
        times: Option<(Time, Time)>,
        groups: Vec<NewGroup>,
    ) -> Result<()> {
        let Header { slice, generation, watermark, ledger, .. } = *header;
        let now = self.now;
        let longest_period = groups.iter().map(|new| new.timed.group.period.length).max();
        let state = self.change_source(source)?;
        let period_nanos = longest_period.unwrap_or(state.longest_period_millis * MILLISECOND);
        state.longest_period_millis = state.longest_period_millis.max(period_nanos / MILLISECOND);

        let run = self.run(tx, (source, slice.run))?;
        let shed_times = (ledger.shed > 0)
            .then(|| slices::shed_times(times, watermark, run.watermark_before(slice.start), period_nanos));
        if !run.is_clear_for(slice) {
            slices::reduce_losses(tx, source, slice, ledger.messages())?;
        }
        run.extend(tx, slice, watermark, now)?;

        self.bytes += SLICE_BYTES + groups.iter().map(|new| weight(&new.timed.group)).sum::<u64>();
        self.slices.push((NewSlice { source, slice, generation, times, ledger, shed_times }, groups));
        Ok(())
    }

    /// Deletes a slice and its readings, so that a longer slice can take its place.
    pub fn remove_slice(&mut self, tx: &Transaction<'_>, stored: &StoredSlice) -> Result<()> {
        self.write_through(tx, (stored.source, stored.slice.run), || slices::remove(tx, stored))?;
        let ledger = &mut self.change_source(stored.source)?.sums.ledger;
        let (counts, removed) = (ledger.counts(), stored.ledger.counts());
        *ledger =
            Ledger::from_counts(std::array::from_fn(|index| counts[index].saturating_sub(removed[index])));
        Ok(())
    }

    /// Records as lost the part of a tombstone's slice that is not stored.
    pub fn add_tombstone(&mut self, tx: &Transaction<'_>, source: i64, tombstone: &Tombstone) -> Result<()> {
        let now = self.now;
        self.write_through(tx, (source, tombstone.slice.run), || {
            slices::add_tombstone(tx, source, tombstone, now)
        })
    }

    /// Parks a frame, as [`parked::add`] does.
    pub fn park(
        &mut self,
        tx: &Transaction<'_>,
        source: i64,
        generation: u32,
        slice: Slice,
        frame: &[u8],
    ) -> Result<()> {
        self.source(source)?.may_have_parked = true;
        self.parked_starts.entry(source).and_modify(|starts| starts.extend([slice.start]));
        parked::add(tx, source, generation, slice, frame)
    }

    /// Removes and returns parked frames, as [`parked::take`] does.
    pub fn unpark(
        &mut self,
        tx: &Transaction<'_>,
        source: i64,
        generation: u32,
        only: Option<Slice>,
    ) -> Result<Vec<Vec<u8>>> {
        if !self.source(source)?.may_have_parked {
            return Ok(Vec::new());
        }
        // A backlog often comes while its newest frame is parked, and must not take a statement for each frame.
        if let Some(slice) = only {
            let starts = match self.parked_starts.entry(source) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(parked::starts(tx, source)?),
            };
            if !starts.contains(&slice.start) {
                return Ok(Vec::new());
            }
        }
        parked::take(tx, source, generation, only)
    }

    /// Tells continuous queries that a stream's readings in a period have changed.
    pub fn note_change(&mut self, stream: &str, period: Period) {
        if self.changes.insert((stream.into(), period.start, period.start.saturating_add(period.length))) {
            self.bytes += CHANGE_BYTES;
        }
    }

    /// Tells continuous queries that less may be outstanding. An empty period says that no reading has changed.
    pub fn note_completeness_change(&mut self, stream: &str) {
        self.note_change(stream, Period { start: 0, length: 0 });
    }

    /// Call this between frames. It bounds the buffer's memory.
    pub fn flush_if_full(&mut self, tx: &Transaction<'_>) -> Result<()> {
        if self.bytes >= MAX_BUFFERED_BYTES { self.flush(tx) } else { Ok(()) }
    }

    /// Writes all that the store does not have yet.
    pub fn flush(&mut self, tx: &Transaction<'_>) -> Result<()> {
        self.bytes = 0;
        let (new_slices, groups_by_slice): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.slices).into_iter().unzip();
        let mut groups = Vec::new();
        for (id, mut of_slice) in slices::add_all(tx, &new_slices)?.into_iter().zip(groups_by_slice) {
            of_slice.iter_mut().for_each(|new| new.timed.group.slice = id);
            groups.append(&mut of_slice);
        }
        recent::add(tx, &groups, self.now)?;
        sources::store_states(
            tx,
            std::mem::take(&mut self.changed_sources).iter().map(|id| &self.sources[id]),
        )?;
        runs::store(tx, self.runs.values_mut())?;
        let changes = std::mem::take(&mut self.changes);
        changes::note_all(tx, changes.iter().map(|(stream, start, end)| (stream.as_str(), *start..*end)))
    }

    /// Runs statements that read and change one run in the store itself.
    fn write_through(
        &mut self,
        tx: &Transaction<'_>,
        run: RunKey,
        write: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.changed_sources.contains(&run.0) {
            self.flush(tx)?;
        }
        self.runs.remove(&run);
        write()
    }

    fn source(&mut self, id: i64) -> Result<&mut SourceState> {
        self.sources.get_mut(&id).context("a source was used before it was looked up")
    }

    fn change_source(&mut self, id: i64) -> Result<&mut SourceState> {
        self.changed_sources.insert(id);
        self.source(id)
    }

    fn run(&mut self, tx: &Transaction<'_>, key: RunKey) -> Result<&mut Run> {
        Ok(match self.runs.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(runs::load(tx, &[key])?.remove(0)),
        })
    }
}

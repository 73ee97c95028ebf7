//! Making, rewriting and removing segments. A segment holds compacted groups of one source, whose periods all start in
//! the same UTC day.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use weir_cdm::time::{MILLISECOND, Time};
use weir_query::source::TimedGroup;

use super::chunks::{self, NewChunks};
use super::keys::{Selection, day_of, start_millis, weight};
use super::period_totals::{self, PeriodTotals};
use super::totals::{self, NewTotals, Unit};
use super::unsettled::SourceDay;
use crate::database::{FromRow, Params, Reader, Row, Transaction, params};
use crate::repository::encoding::chunk::{self, Chunks};

/// The most that a segment weighs, unless a single frame weighs more. It bounds the time and the memory of each step
/// of compaction and retention, and so how long ingest may have to wait for one.
pub(crate) const MAX_WEIGHT: u64 = 64 << 20;
/// The most groups that a device has in a segment. A query for one period decodes the columns of all of them.
pub(crate) const MAX_PERIODS: u64 = 2_048;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Segment {
    pub id: i64,
    pub source: i64,
    pub day: i64,
    /// The earliest start of a period.
    pub start_millis: i64,
    /// The latest end of a period.
    pub stop_millis: i64,
    /// The number of different pairs of a period and a slice.
    pub periods: u64,
    pub weight: u64,
    /// How far retention has taken the whole day.
    pub aged: u8,
}

impl FromRow for Segment {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            source: row.get(1)?,
            day: row.get(2)?,
            start_millis: row.get(3)?,
            stop_millis: row.get(4)?,
            periods: row.get(5)?,
            weight: row.get(6)?,
            aged: row.get(7)?,
        })
    }
}

impl Segment {
    pub(crate) fn source_day(&self) -> SourceDay {
        SourceDay { source: self.source, day: self.day }
    }
}

/// Returns the segments that meet an SQL condition, which may end with ORDER BY and LIMIT.
pub(crate) fn select(db: &Reader, condition: &str, values: impl Params) -> Result<Vec<Segment>> {
    let columns = "id, source, day, start, stop, periods, weight, aged";
    db.all(&format!("SELECT {columns} FROM segment WHERE {condition}"), values)
}

/// Returns a day's segments, sorted by their start.
pub(super) fn of_day(db: &Reader, day: SourceDay) -> Result<Vec<Segment>> {
    select(db, "source = ? AND day = ? ORDER BY start, id", [day.source, day.day])
}

/// Returns the segments that may hold selected groups, other than retention's hours and days.
pub(crate) fn holding(db: &Reader, selection: &Selection) -> Result<Vec<Segment>> {
    let [source, from, to, first_slice, last_slice] = selection.values();
    let condition = "source = ?1 AND day BETWEEN ?2 AND ?4 AND stop > ?3 AND start <= ?4
                     AND last_slice >= ?5 AND first_slice <= ?6 ORDER BY day, id";
    select(db, condition, [source, day_of(from), from, to, first_slice, last_slice])
}

/// Returns the range of the ids of the slices that a segment has groups of.
pub(crate) fn slice_ids(db: &Reader, segment: &Segment) -> Result<RangeInclusive<i64>> {
    let (first, last) = db
        .first("SELECT first_slice, last_slice FROM segment WHERE id = ?", [segment.id])?
        .unwrap_or_default();
    Ok(first..=last)
}

/// Visits each device of a segment with all its groups.
pub(crate) fn each_device(
    db: &Reader,
    segment: &Segment,
    mut visit: impl FnMut(i64, Vec<TimedGroup>) -> Result<()>,
) -> Result<()> {
    for (device, chunks) in chunks::of_segment(db, segment.id, segment.day)? {
        visit(device, decode(&chunks)?)?;
    }
    Ok(())
}

fn decode(chunks: &Chunks) -> Result<Vec<TimedGroup>> {
    chunk::decode_groups(&chunks.clocks, &chunks.series, None)
}

/// Replaces some segments of one source and day with a single one, or with none if no group remains. `change` is given
/// each device and its groups, and returns the groups to keep.
pub(crate) fn rewrite(
    tx: &Transaction<'_>,
    segments: &[Segment],
    aged: u8,
    mut change: impl FnMut(i64, Vec<TimedGroup>) -> Result<Vec<TimedGroup>>,
) -> Result<()> {
    let Some(first) = segments.first() else { return Ok(()) };
    let mut by_device = BTreeMap::<i64, Vec<Chunks>>::new();
    for segment in segments {
        for (device, chunks) in chunks::of_segment(tx, segment.id, segment.day)? {
            by_device.entry(device).or_default().push(chunks);
        }
        remove(tx, segment)?;
    }
    let mut new = NewSegment::new(tx, first.source_day());
    for (device, all_chunks) in by_device {
        let mut groups = Vec::new();
        for chunks in &all_chunks {
            groups.extend(decode(chunks)?);
        }
        new.add_device(device, change(device, groups)?)?;
    }
    new.store(tx, aged)
}

/// Deletes a segment with all its groups and totals.
pub(crate) fn remove(tx: &Transaction<'_>, segment: &Segment) -> Result<()> {
    let subject_keys = chunks::remove(tx, segment.id, segment.day)?;
    totals::remove(tx, segment.id, segment.day, &subject_keys)?;
    period_totals::remove_segment(tx, segment.source, segment.id, segment.start_millis..segment.stop_millis)?;
    tx.run("DELETE FROM segment WHERE id = ?", [segment.id])
}

/// Records that retention has dealt with a segment up to this stage, without changing the segment's groups.
pub(crate) fn set_aged(tx: &Transaction<'_>, segment: &Segment, aged: u8) -> Result<()> {
    tx.run("UPDATE segment SET aged = ? WHERE id = ?", params![aged, segment.id])
}

/// Records that a revision has changed the weight of one of a segment's groups.
pub(super) fn change_weight(tx: &Transaction<'_>, segment: i64, before: u64, after: u64) -> Result<()> {
    tx.run("UPDATE segment SET weight = weight + ? - ? WHERE id = ?", params![after, before, segment])
}

/// A segment that is put together device by device, so that only one device's groups are in memory at a time.
pub(crate) struct NewSegment {
    day: SourceDay,
    chunks: Vec<NewChunks>,
    totals: [NewTotals; 2],
    period_totals: PeriodTotals,
    /// The different pairs of a period's start and a slice.
    keys: HashSet<(Time, i64)>,
    longest_period_millis: i64,
    weight: u64,
}

impl NewSegment {
    pub(crate) fn new(db: &Reader, day: SourceDay) -> Self {
        Self {
            day,
            chunks: Vec::new(),
            totals: Unit::ALL.map(NewTotals::new),
            period_totals: PeriodTotals::new(db),
            keys: HashSet::new(),
            longest_period_millis: 0,
            weight: 0,
        }
    }

    /// Adds all of a device's groups, in any order. Their periods must start in the segment's day.
    pub(crate) fn add_device(&mut self, device: i64, mut groups: Vec<TimedGroup>) -> Result<()> {
        groups.sort_by_key(|timed| (timed.group.period.start, timed.group.slice));
        for TimedGroup { group, .. } in &groups {
            ensure!(day_of(start_millis(group.period)) == self.day.day, "a group is of another day");
            self.keys.insert((group.period.start, group.slice));
            self.longest_period_millis = self.longest_period_millis.max(group.period.length / MILLISECOND);
            self.weight += weight(group);
            self.period_totals.add(device, group);
            for totals in &mut self.totals {
                totals.add(device, group);
            }
        }
        self.chunks.extend(NewChunks::encode(device, &groups)?);
        Ok(())
    }

    /// Stores the segment, unless it has no groups.
    pub(crate) fn store(self, tx: &Transaction<'_>, aged: u8) -> Result<()> {
        let extents = || self.chunks.iter().map(|chunks| chunks.extent);
        let start = extents().map(|extent| extent.start_millis).min();
        let stop = extents().map(|extent| extent.stop_millis).max();
        let Some((start_millis, stop_millis)) = start.zip(stop) else { return Ok(()) };
        // Retention's hours and days belong to no slice. No slice has the id 0.
        let slices = || self.keys.iter().map(|(_, slice)| *slice).filter(|slice| *slice > 0);
        let (first_slice, last_slice) = (slices().min().unwrap_or(0), slices().max().unwrap_or(0));
        let SourceDay { source, day } = self.day;
        let (periods, weight, longest) = (self.keys.len() as u64, self.weight, self.longest_period_millis);
        let id = tx.insert(
            "INSERT INTO segment (source, day, start, stop, longest_period, first_slice, last_slice, periods, weight, aged)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![source, day, start_millis, stop_millis, longest, first_slice, last_slice, periods, weight, aged],
        )?;
        // Queries look back by a source's longest period, and retention's hours and days may be longer than any frame's.
        let sql = "UPDATE source SET longest_period = ?2 WHERE id = ?1 AND longest_period < ?2";
        tx.run(sql, [source, longest])?;
        for chunks in &self.chunks {
            chunks.store(tx, id, aged)?;
        }
        for totals in self.totals {
            totals.store(tx, id, aged)?;
        }
        self.period_totals.store_in_segment(tx, source, id, aged)
    }
}

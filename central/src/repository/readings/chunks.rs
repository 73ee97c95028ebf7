//! The table `chunk`, which holds a segment's groups: a row for each device's clocks, and one for each series.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use anyhow::{Context, Result};
use weir_cdm::time::Time;
use weir_query::source::{StoredGroup, Subject, TimedGroup};

use super::keys::{day_of, start_millis, stop_millis, subject_key, subject_of};
use super::pages::Pages;
use crate::database::{FromRow, Integers, Params, Reader, Row, Transaction, params};
use crate::repository::encoding::chunk::{self, Chunks};

/// The periods that a device's groups cover in one segment.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    /// The start of the first group's period.
    pub start_millis: i64,
    pub first_slice: i64,
    pub stop_millis: i64,
}

impl Extent {
    /// The groups must be sorted. Returns `None` if there are none.
    fn of(groups: &[TimedGroup]) -> Option<Self> {
        let StoredGroup { period, slice, .. } = groups.first()?.group;
        let stop_millis = groups.iter().map(|timed| stop_millis(timed.group.period)).max()?;
        Some(Self { start_millis: start_millis(period), first_slice: slice, stop_millis })
    }
}

/// Where a chunk is stored.
#[derive(Clone, Copy)]
pub(super) struct ChunkRef {
    pub segment: i64,
    pub extent: Extent,
}

impl FromRow for ChunkRef {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let extent = Extent { start_millis: row.get(1)?, first_slice: row.get(2)?, stop_millis: row.get(3)? };
        Ok(Self { segment: row.get(0)?, extent })
    }
}

impl ChunkRef {
    fn day(&self) -> i64 {
        day_of(self.extent.start_millis)
    }
}

/// A device's chunks that are yet to be stored.
pub(super) struct NewChunks {
    device: i64,
    pub extent: Extent,
    chunks: Chunks,
}

impl NewChunks {
    /// Encodes groups that are sorted by period and slice. Returns `None` if there are none.
    pub fn encode(device: i64, groups: &[TimedGroup]) -> Result<Option<Self>> {
        let Some(extent) = Extent::of(groups) else { return Ok(None) };
        Ok(Some(Self { device, extent, chunks: chunk::encode(groups)? }))
    }

    pub fn store(&self, tx: &Transaction<'_>, segment: i64, aged: u8) -> Result<()> {
        let Extent { start_millis, first_slice, stop_millis } = self.extent;
        let day = day_of(start_millis);
        for (key, content) in by_subject(self.device, &self.chunks) {
            let row = params![
                key,
                day,
                segment,
                aged,
                self.device,
                start_millis,
                first_slice,
                stop_millis,
                content
            ];
            tx.append("chunk", row.values()?)?;
        }
        Ok(())
    }
}

fn by_subject(device: i64, chunks: &Chunks) -> impl Iterator<Item = (i64, &[u8])> {
    let series = chunks.series.iter().map(|(id, content)| (subject_key(Subject::Series(*id)), &content[..]));
    [(subject_key(Subject::Device(device)), &chunks.clocks[..])].into_iter().chain(series)
}

/// Lists a subject's chunks that overlap a window, in the order of their first groups, a page at a time.
pub(super) struct ChunkCursor<'a> {
    db: &'a Reader,
    subject: Subject,
    window_millis: RangeInclusive<i64>,
    /// The start, the slice and the segment of the last chunk listed.
    after: [i64; 3],
    pages: Pages<ChunkRef>,
}

impl<'a> ChunkCursor<'a> {
    pub fn new(
        db: &'a Reader,
        subject: Subject,
        window_millis: RangeInclusive<i64>,
        longest_period_millis: i64,
    ) -> Self {
        let after = [day_of(window_millis.start() - longest_period_millis), i64::MIN, i64::MIN];
        Self { db, subject, window_millis, after, pages: Pages::new(8) }
    }

    pub fn next(&mut self) -> Result<Option<ChunkRef>> {
        let sql = "SELECT segment, start, slice, stop FROM chunk
                   WHERE subject = ?1 AND period BETWEEN ?2 AND ?4 AND stop > ?3 AND start <= ?4
                   AND (start, slice, segment) > (?5, ?6, ?7) ORDER BY period, start, slice, segment LIMIT ?8";
        let (first, last) = self.window_millis.clone().into_inner();
        let [start, slice, segment] = self.after;
        let key = subject_key(self.subject);
        let chunk = self.pages.next(|limit| {
            self.db.all(sql, [key, day_of(start), first, last, start, slice, segment, limit])
        })?;
        if let Some(ChunkRef { segment, extent }) = chunk {
            self.after = [extent.start_millis, extent.first_slice, segment];
        }
        Ok(chunk)
    }
}

pub(super) fn content(db: &Reader, subject: Subject, at: &ChunkRef) -> Result<Vec<u8>> {
    let sql = "SELECT content FROM chunk WHERE subject = ? AND period = ? AND segment = ?";
    db.first(sql, [subject_key(subject), at.day(), at.segment])?.context("a chunk has gone")
}

/// Returns a device's groups in one segment, with the blocks of the given series. A `window` leaves out the groups
/// that do not overlap it.
pub(super) fn groups(
    db: &Reader,
    device: i64,
    series: &[i64],
    at: &ChunkRef,
    window: Option<&Range<Time>>,
) -> Result<Vec<TimedGroup>> {
    let subjects = series.iter().copied().map(Subject::Series).chain([Subject::Device(device)]);
    let keys: Vec<i64> = subjects.map(subject_key).collect();
    let sql = format!(
        "SELECT subject, content FROM chunk WHERE subject {} AND period = ?2 AND segment = ?3",
        db.in_list("?1")
    );
    let chunks = assemble(db.all(&sql, params![Integers(&keys), at.day(), at.segment])?)?;
    chunk::decode_groups(&chunks.clocks, &chunks.series, window)
}

/// Replaces a device's chunks with those of `groups`, which must have the same totals. The chunks of series that the
/// groups lack stay as they are.
pub(super) fn replace(tx: &Transaction<'_>, device: i64, at: &ChunkRef, groups: &[TimedGroup]) -> Result<()> {
    for (key, content) in by_subject(device, &chunk::encode(groups)?) {
        let sql = "UPDATE chunk SET content = ? WHERE subject = ? AND period = ? AND segment = ?";
        tx.run(sql, params![content, key, at.day(), at.segment])?;
    }
    Ok(())
}

/// A row of the table, as it is taken out of a segment.
struct TakenChunk {
    device: i64,
    key: i64,
    content: Vec<u8>,
}

impl FromRow for TakenChunk {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { device: row.get(0)?, key: row.get(1)?, content: row.get(2)? })
    }
}

/// Returns all the chunks of a segment, by device.
pub(super) fn of_segment(db: &Reader, segment: i64, day: i64) -> Result<BTreeMap<i64, Chunks>> {
    let sql = "SELECT device, subject, content FROM chunk WHERE segment = ? AND period = ?";
    let mut by_device = BTreeMap::<i64, Vec<_>>::new();
    for TakenChunk { device, key, content } in db.all(sql, [segment, day])? {
        by_device.entry(device).or_default().push((key, content));
    }
    by_device.into_iter().map(|(device, rows)| Ok((device, assemble(rows)?))).collect()
}

/// Deletes a segment's chunks, and returns their subjects' keys.
pub(super) fn remove(tx: &Transaction<'_>, segment: i64, day: i64) -> Result<Vec<i64>> {
    tx.run_returning("DELETE FROM chunk WHERE segment = ? AND period = ? RETURNING subject", [segment, day])
}

/// Puts together one device's chunks, given as pairs of a subject's key and a chunk.
fn assemble(rows: Vec<(i64, Vec<u8>)>) -> Result<Chunks> {
    let mut clocks = None;
    let mut series = Vec::new();
    for (key, content) in rows {
        match subject_of(key) {
            Subject::Device(_) => clocks = Some(content),
            Subject::Series(id) => series.push((id, content)),
        }
    }
    series.sort_by_key(|(id, _)| *id);
    Ok(Chunks { clocks: clocks.context("the store is damaged: a segment lacks a device's clocks")?, series })
}

//! A run's spans in memory, where slices are added to them before they are written back.
//!
//! [`coverage`](super::coverage) explains the terms. The lock of the run's gateway must be held from loading to storing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use weir_cdm::frame::Slice;
use weir_cdm::time::Time;

use super::coverage::{self, SpanRow};
use crate::database::{FromRow, Given, Reader, Row, Transaction, params};

/// A source's id, and the number of one of its runs.
pub(crate) type RunKey = (i64, u32);

/// The covered positions of one run.
pub(super) struct Run {
    source: i64,
    number: u32,
    /// By their first position.
    spans: BTreeMap<u64, SpanRow>,
    /// The first positions of the spans that have been added, changed or removed since the run was last stored.
    changed: BTreeSet<u64>,
    /// The starts of the slices without positions, as far as no span holds them.
    empty_slices: BTreeSet<u64>,
}

struct LoadedSpan {
    span: SpanRow,
    place: usize,
    ends_with_empty_slice: bool,
}

impl FromRow for LoadedSpan {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let empty_slice: Option<i64> = row.get(5)?;
        Ok(Self {
            span: SpanRow::from_row(row)?,
            place: row.get(4)?,
            ends_with_empty_slice: empty_slice.is_some(),
        })
    }
}

/// Returns the runs in the order of their keys. One that the store lacks has no spans.
pub(super) fn load(db: &Reader, keys: &[RunKey]) -> Result<Vec<Run>> {
    let mut given = Given::new("source, run");
    let mut runs = Vec::new();
    for &(source, number) in keys {
        given.push(params![source, number])?;
        let (spans, changed, empty_slices) = Default::default();
        runs.push(Run { source, number, spans, changed, empty_slices });
    }
    let sql = "SELECT start, stop, watermark, closed, place,
                 (SELECT id FROM slice WHERE slice.source = span.source AND slice.run = span.run AND slice.start = span.stop)
               FROM given JOIN span USING (source, run)";
    for LoadedSpan { span, place, ends_with_empty_slice } in db.all_for(&given, sql)? {
        let run = &mut runs[place - 1];
        run.empty_slices.extend(ends_with_empty_slice.then_some(span.positions.end));
        run.spans.insert(span.positions.start, span);
    }
    Ok(runs)
}

/// Writes what has changed in the runs.
pub(super) fn store<'a>(tx: &Transaction<'_>, runs: impl IntoIterator<Item = &'a mut Run>) -> Result<()> {
    let mut removed = Given::new("source, run, start");
    let mut written = Given::new("source, run, start, stop, watermark, closed");
    for run in runs {
        for start in std::mem::take(&mut run.changed) {
            match run.spans.get(&start) {
                None => removed.push(params![run.source, run.number, start])?,
                Some(SpanRow { positions, watermark, closed }) => {
                    written.push(params![run.source, run.number, start, positions.end, watermark, closed])?;
                }
            }
        }
    }
    tx.run_for(
        &removed,
        "DELETE FROM span WHERE (source, run, start) IN (SELECT source, run, start FROM given)",
    )?;
    tx.run_for(
        &written,
        "INSERT INTO span SELECT source, run, start, stop, watermark, closed FROM given WHERE true
         ON CONFLICT (source, run, start)
         DO UPDATE SET stop = excluded.stop, watermark = excluded.watermark, closed = excluded.closed",
    )
}

impl Run {
    /// Marks a slice's positions as covered, by merging them with the spans that they touch. The run itself is recorded
    /// at once if this is its first slice.
    pub fn extend(&mut self, tx: &Transaction<'_>, slice: Slice, watermark: Time, now: Time) -> Result<()> {
        if self.spans.is_empty() {
            coverage::note_run(tx, self.source, self.number, now)?;
        }
        let positions = slice.positions();
        if positions.is_empty() {
            self.empty_slices.insert(slice.start);
        }
        let mut merged = SpanRow { positions: positions.clone(), watermark, closed: slice.last };
        while let Some((&start, span)) = self.spans.range(..=positions.end).next_back()
            && span.positions.end >= positions.start
        {
            merged.positions.start = merged.positions.start.min(start);
            // Where both end at the same position, the new slice has the say.
            if span.positions.end > merged.positions.end {
                merged = SpanRow { positions: merged.positions.start..span.positions.end, ..*span };
            }
            self.spans.remove(&start);
            self.changed.insert(start);
        }
        self.changed.insert(merged.positions.start);
        self.spans.insert(merged.positions.start, merged);
        Ok(())
    }

    /// Returns true if no stored slice and no loss can share a position with `slice`, or start where it starts.
    pub fn is_clear_for(&self, slice: Slice) -> bool {
        let reach = slice.start..slice.positions().end.max(slice.start + 1);
        let last_before_end = self.spans.range(..reach.end).next_back();
        last_before_end.is_none_or(|(_, span)| span.positions.end <= reach.start)
            && self.empty_slices.range(reach).next().is_none()
    }

    /// Returns the unbroken range of covered positions around one, or `None` if that is not covered.
    pub fn range_around(&self, position: u64) -> Option<Range<u64>> {
        let (_, span) = self.spans.range(..=position).next_back()?;
        span.positions.contains(&position).then(|| span.positions.clone())
    }

    /// Returns the latest watermark of the spans that end at or before a position.
    pub fn watermark_before(&self, position: u64) -> Option<Time> {
        let spans = self.spans.range(..=position).map(|(_, span)| span);
        spans.filter(|span| span.positions.end <= position).map(|span| span.watermark).max()
    }
}

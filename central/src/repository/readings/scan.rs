//! One scan of a device or a series, which merges its chunks and its recent groups into the order of time.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::time::Time;
use weir_query::source::{BlockSummary, Subject, TimedGroup, Visitor};

use super::chunks::{self, ChunkCursor, ChunkRef};
use super::keys::{millis_of, overlaps, start_millis};
use super::recent::{Cursor, RecentRow};
use crate::database::Reader;
use crate::repository::encoding::{chunk, group};

/// The start of a period in milliseconds and the id of a slice, by which records are sorted.
type SortKey = (i64, i64);

/// A scan over the records of a device whose periods overlap a window.
pub(super) struct Scan<'a> {
    pub db: &'a Reader,
    pub device: i64,
    /// How far before the window a period that reaches into it may start.
    pub longest_period_millis: i64,
    pub window: Range<Time>,
}

/// What a scan visits.
trait Record {
    fn period(&self) -> Period;

    /// A record that does not tell its slice sorts first in its period, so it never waits for another.
    fn slice(&self) -> i64 {
        i64::MIN
    }

    fn sort_key(&self) -> SortKey {
        (start_millis(self.period()), self.slice())
    }
}

impl Record for BlockSummary {
    fn period(&self) -> Period {
        self.period
    }
}

impl Record for (Period, u32) {
    fn period(&self) -> Period {
        self.0
    }
}

impl Record for TimedGroup {
    fn period(&self) -> Period {
        self.group.period
    }

    fn slice(&self) -> i64 {
        self.group.slice
    }
}

impl Scan<'_> {
    pub fn totals(&self, series: i64, visit: Visitor<'_, BlockSummary>) -> Result<()> {
        let subject = Subject::Series(series);
        let of_recent = |row: &RecentRow| {
            let mut totals = Vec::new();
            group::decode_totals(row.period, &row.content, |id, total| {
                totals.extend((id == series).then_some(total))
            })?;
            Ok(totals)
        };
        self.merge(
            subject,
            |at| chunk::decode_totals(&chunks::content(self.db, subject, at)?),
            of_recent,
            visit,
        )
    }

    pub fn row_counts(&self, visit: Visitor<'_, (Period, u32)>) -> Result<()> {
        let subject = Subject::Device(self.device);
        self.merge(
            subject,
            |at| chunk::decode_row_counts(&chunks::content(self.db, subject, at)?),
            |row| Ok(vec![(row.period, group::decode_totals(row.period, &row.content, |_, _| {})?)]),
            visit,
        )
    }

    /// Visits the groups with the blocks of the given series.
    pub fn groups(&self, series: &[i64], visit: Visitor<'_, TimedGroup>) -> Result<()> {
        let mut sorted = series.to_vec();
        sorted.sort_unstable();
        let is_wanted = |id| sorted.binary_search(&id).is_ok();
        self.merge(
            Subject::Device(self.device),
            |at| chunks::groups(self.db, self.device, series, at, Some(&self.window)),
            |row| Ok(vec![group::decode(row.period, row.slice, &row.content, is_wanted)?]),
            visit,
        )
    }

    /// Decodes chunks and recent groups in the order of their first records, and visits each record once nothing that
    /// is still to be decoded can come before it.
    fn merge<T: Record>(
        &self,
        subject: Subject,
        of_chunk: impl Fn(&ChunkRef) -> Result<Vec<T>>,
        of_recent: impl Fn(&RecentRow) -> Result<Vec<T>>,
        visit: Visitor<'_, T>,
    ) -> Result<()> {
        if self.window.is_empty() {
            return Ok(());
        }
        let window_millis = millis_of(&self.window);
        let mut listed =
            ChunkCursor::new(self.db, subject, window_millis.clone(), self.longest_period_millis);
        let mut next_chunk = listed.next()?;
        let mut recent = Cursor::new(self.db, self.device, window_millis, self.longest_period_millis);
        let mut next_row = recent.next()?;
        let mut decoded = VecDeque::<T>::new();
        loop {
            let chunk_key = next_chunk.map(|chunk| (chunk.extent.start_millis, chunk.extent.first_slice));
            let row_key = next_row.as_ref().map(|row| (start_millis(row.period), row.slice));
            let next_key = chunk_key.into_iter().chain(row_key).min();
            while let Some(record) =
                decoded.pop_front_if(|record| next_key.is_none_or(|key| record.sort_key() <= key))
            {
                if overlaps(record.period(), &self.window) && visit(record).is_break() {
                    return Ok(());
                }
            }
            let records = if let Some(chunk) = next_chunk.filter(|_| chunk_key == next_key) {
                next_chunk = listed.next()?;
                of_chunk(&chunk)?
            } else if let Some(row) = next_row {
                next_row = recent.next()?;
                of_recent(&row)?
            } else {
                return Ok(());
            };
            for record in records {
                let place = match decoded.back() {
                    Some(last) if last.sort_key() > record.sort_key() => {
                        decoded.partition_point(|earlier| earlier.sort_key() <= record.sort_key())
                    }
                    _ => decoded.len(),
                };
                decoded.insert(place, record);
            }
        }
    }
}

//! Collects the answer to one request for subtotals, which come in any order, by *subject* (a series or a device).
//!
//! Subtotals of one subject, bucket and unit are added as plain integers. That is faster than feeding each to the
//! aggregates, and gives the same answer.

use std::ops::Range;

use weir_cdm::time::Time;

use super::end_of;
use crate::error::Result;
use crate::options::ResourceMeter;
use crate::source::{SourceError, Subject, Subtotal};

/// A subtotal whose period lies wholly in the query's window and in one bucket of time.
pub struct InBucket {
    pub bucket: Range<Time>,
    pub subtotal: Subtotal,
}

impl InBucket {
    /// A list may have room for twice its entries.
    const BYTES: usize = 2 * size_of::<Self>();

    /// Adds another subtotal to this one. Returns false, and changes nothing, if they cannot be added.
    fn absorb(&mut self, other: &Self) -> bool {
        let sum = (self.bucket == other.bucket).then(|| self.subtotal.plus(&other.subtotal)).flatten();
        sum.map(|sum| self.subtotal = sum).is_some()
    }
}

#[derive(Default)]
struct OfSubject {
    whole: Vec<InBucket>,
    /// Ranges that cover the periods which the window or a bucket cuts.
    partial: Vec<Range<Time>>,
}

/// The subtotals that have come so far. Their memory is counted until they are dropped.
pub struct Gathered<'a> {
    meter: &'a ResourceMeter<'a>,
    /// In rising order.
    subjects: Vec<Subject>,
    /// One entry for each of `subjects`.
    found: Vec<OfSubject>,
    /// The index of the latest subtotal's subject, which is often that of the next.
    current: usize,
    whole_bytes: usize,
    partial_bytes: usize,
}

impl<'a> Gathered<'a> {
    const MAX_WHOLE_BYTES: usize = 32_000_000;
    /// A lossless measure changes its exponent from block to block, among a few.
    const RECENT_UNITS: usize = 8;

    /// The subjects must be in rising order.
    pub fn new(subjects: Vec<Subject>, meter: &'a ResourceMeter<'a>) -> Self {
        let found = subjects.iter().map(|_| OfSubject::default()).collect();
        Self { meter, subjects, found, current: 0, whole_bytes: 0, partial_bytes: 0 }
    }

    /// Takes a subtotal with the bucket that holds its whole period, or with `None` if the period is partial.
    pub fn add(&mut self, subtotal: Subtotal, bucket: Option<Range<Time>>) -> Result<()> {
        let subject = subtotal.subject;
        if self.subjects.get(self.current) != Some(&subject) {
            let unasked =
                |_| SourceError(format!("the store gave a total of {subject:?}, which was not asked for"));
            self.current = self.subjects.binary_search(&subject).map_err(unasked)?;
        }
        let OfSubject { whole, partial } = &mut self.found[self.current];
        let Some(bucket) = bucket else {
            let times = subtotal.period.start..end_of(subtotal.period);
            if partial.last_mut().is_some_and(|last| extend(last, &times)) {
                return Ok(());
            }
            partial.push(times);
            let bytes = 2 * size_of::<Range<Time>>();
            self.partial_bytes += bytes;
            return self.meter.hold(bytes);
        };
        let next = InBucket { bucket, subtotal };
        let recent = whole.iter_mut().rev().take(Self::RECENT_UNITS);
        if recent.take_while(|known| known.bucket == next.bucket).any(|known| known.absorb(&next)) {
            return Ok(());
        }
        whole.push(next);
        self.whole_bytes += InBucket::BYTES;
        self.meter.hold(InBucket::BYTES)
    }

    /// Returns whether the subtotals of whole periods should be used and dropped before more are taken.
    pub fn is_full(&self) -> bool {
        self.whole_bytes >= Self::MAX_WHOLE_BYTES.min(self.meter.room() / 4)
    }

    /// Adds up the subtotals that came apart, and orders each subject's by bucket.
    pub fn add_up(&mut self) {
        for OfSubject { whole, .. } in &mut self.found {
            whole.sort_by_key(|next| (next.bucket.start, next.subtotal.exponent, next.subtotal.rounded));
            whole.dedup_by(|next, known| known.absorb(next));
        }
    }

    fn of(&self, subject: Subject) -> Option<&OfSubject> {
        self.subjects.binary_search(&subject).ok().map(|index| &self.found[index])
    }

    pub fn whole(&self, subject: Subject) -> &[InBucket] {
        self.of(subject).map_or(&[], |found| &found.whole)
    }

    /// Returns ranges, in any order, that cover the subject's partial periods.
    pub fn partial(&self, subject: Subject) -> &[Range<Time>] {
        self.of(subject).map_or(&[], |found| &found.partial)
    }

    pub fn drop_whole(&mut self) {
        for found in &mut self.found {
            found.whole = Vec::new();
        }
        self.meter.release(std::mem::take(&mut self.whole_bytes));
    }
}

impl Drop for Gathered<'_> {
    fn drop(&mut self) {
        self.meter.release(self.whole_bytes + self.partial_bytes);
    }
}

/// Extends a range to cover another if the two touch or overlap, and returns whether they do.
fn extend(range: &mut Range<Time>, other: &Range<Time>) -> bool {
    let meet = other.start <= range.end && range.start <= other.end;
    if meet {
        *range = super::hull(range, other);
    }
    meet
}

/// Merges the ranges that touch or overlap, so that each of the given ones overlaps exactly one of the result.
pub fn merged_ranges(mut ranges: Vec<Range<Time>>) -> Vec<Range<Time>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, known| extend(known, next));
    ranges
}

//! Sums over many periods of many series, which a store can often give without reading each period.
//!
//! [`DataSource::subtotals`] has the contract.

use std::ops::{ControlFlow, Range};

use weir_cdm::frame::Period;
use weir_cdm::time::Time;

use super::{BlockSummary, DataSource, SourceError, Visitor};

/// What is counted, by the store's id for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    /// The readings of a series.
    Series(i64),
    /// The rows of a device.
    Device(i64),
}

/// The subtotals that a query needs.
#[non_exhaustive]
pub struct SubtotalRequest<'a> {
    /// No subject is listed twice.
    pub subjects: &'a [Subject],
    /// The query's range of time.
    pub window: Range<Time>,
    /// Returns the bucket that holds a time. Buckets do not overlap, and a query without any has one for all time.
    pub bucket_around: &'a dyn Fn(Time) -> Range<Time>,
}

impl<'a> SubtotalRequest<'a> {
    /// Returns a request with these fields.
    pub fn new(
        subjects: &'a [Subject],
        window: Range<Time>,
        bucket_around: &'a dyn Fn(Time) -> Range<Time>,
    ) -> Self {
        Self { subjects, window, bucket_around }
    }
}

/// The total of one or more blocks that share a unit, or the number of rows in one or more groups.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Subtotal {
    /// The series of the blocks, or the device of the groups.
    pub subject: Subject,
    /// A period that holds those of all the blocks or groups. Unless they all have this very period, it lies in the
    /// request's window and in one bucket, as the shortest such period does.
    pub period: Period,
    /// The values are integers in units of `10^exponent`.
    pub exponent: i32,
    /// Whether readings were rounded to that unit.
    pub rounded: bool,
    /// The number of readings or rows. For a device, the fields that describe values are all zero.
    pub count: u64,
    /// The sum of the readings.
    pub sum: i128,
    /// The lowest reading.
    pub min: i128,
    /// The highest reading.
    pub max: i128,
}

impl Subtotal {
    /// Returns the subtotal of one block.
    pub fn of_block(series: i64, summary: BlockSummary) -> Self {
        let BlockSummary { period, exponent, rounded, total } = summary;
        Self {
            subject: Subject::Series(series),
            period,
            exponent,
            rounded,
            count: total.count.into(),
            sum: total.sum,
            min: total.min,
            max: total.max,
        }
    }

    /// Returns the subtotal of a device's rows in a period.
    pub fn of_rows(device: i64, period: Period, count: u64) -> Self {
        let subject = Subject::Device(device);
        Self { subject, period, exponent: 0, rounded: false, count, sum: 0, min: 0, max: 0 }
    }

    /// Returns the two added up, with the shortest period that holds both. Returns `None` if their subjects or units
    /// differ, or if a number would overflow.
    pub fn plus(&self, other: &Self) -> Option<Self> {
        if (self.subject, self.exponent, self.rounded) != (other.subject, other.exponent, other.rounded) {
            return None;
        }
        let end = |period: Period| period.start.checked_add(period.length);
        let start = self.period.start.min(other.period.start);
        let length = end(self.period)?.max(end(other.period)?).checked_sub(start)?;
        Some(Self {
            period: Period { start, length },
            count: self.count.checked_add(other.count)?,
            sum: self.sum.checked_add(other.sum)?,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            ..*self
        })
    }
}

/// Answers a request with a subtotal for each block and group.
pub(crate) fn of_each_period(
    source: &(impl DataSource + ?Sized),
    request: &SubtotalRequest<'_>,
    visit: Visitor<'_, Subtotal>,
) -> Result<(), SourceError> {
    for &subject in request.subjects {
        let mut flow = ControlFlow::Continue(());
        let mut pass_on = |subtotal| {
            flow = visit(subtotal);
            flow
        };
        let window = request.window.clone();
        match subject {
            Subject::Series(series) => {
                source.totals(series, window, &mut |summary| pass_on(Subtotal::of_block(series, summary)))?;
            }
            Subject::Device(device) => source.row_counts(device, window, &mut |(period, rows)| {
                pass_on(Subtotal::of_rows(device, period, rows.into()))
            })?,
        }
        if flow.is_break() {
            break;
        }
    }
    Ok(())
}

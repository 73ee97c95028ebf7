//! Bounds the time of each of some successive rows, none of which has its time stored.
//!
//! Only a stored group's *stamped* rows keep their time. If the group's [`Jitter`] is known, every other row lies
//! within that distance of even spacing between two stamps. Both of a row's bounds rise with its number, so the
//! rows on either side of an *edge* (of a window or a bucket, say) are found by binary search.

use std::ops::Range;

use weir_cdm::frame::{Jitter, Stamp};
use weir_cdm::time::Time;

use crate::aggregate::portion::Volume;
use crate::time_bounds::TimeBounds;

/// Two stamps, and the known jitter of the rows between them.
#[derive(Clone, Copy, Debug)]
pub struct Spacing {
    before: Stamp,
    after: Stamp,
    jitter: Jitter,
}

/// One or more successive rows, with bounds on their times.
#[derive(Clone, Debug)]
pub struct TimedRows {
    pub rows: Range<u32>,
    /// Bounds that hold for all the rows.
    pub times: TimeBounds,
    /// `None` if nothing more is known about single rows.
    pub spacing: Option<Spacing>,
}

/// Rows of which number `n`, from 0, lies from `first + n × step` to `width` nanoseconds after that.
#[derive(Clone, Copy, Debug)]
pub struct Progression {
    pub first: i128,
    pub step: i128,
    pub count: i128,
    pub width: i128,
}

impl Spacing {
    /// Returns the spacing around a row, or `None` unless the jitter is known and the row lies between two of
    /// the stamps that it refers to.
    pub fn around(row: u32, reference: &[Stamp], jitter: Jitter) -> Option<Self> {
        jitter.nanos()?;
        let next = reference.partition_point(|stamp| stamp.row < row);
        let (before, after) = (*reference.get(next.checked_sub(1)?)?, *reference.get(next)?);
        (before.row < row && row < after.row && before.time <= after.time).then_some(Self {
            before,
            after,
            jitter,
        })
    }

    /// Returns the row of the later stamp.
    pub fn end(&self) -> u32 {
        self.after.row
    }

    fn times(&self, row: u32, jitter: Jitter) -> TimeBounds {
        if row == self.before.row {
            return TimeBounds::at(self.before.time);
        }
        let (first, last) = jitter.times(self.before, self.after, row).into_inner();
        TimeBounds { first, last }
    }

    /// Returns the time between the stamps, and the number of steps from row to row that it is divided into.
    fn span_and_steps(&self) -> (i128, i128) {
        (
            i128::from(self.after.time) - i128::from(self.before.time),
            (self.after.row - self.before.row).into(),
        )
    }

    fn jitter_nanos(&self) -> i128 {
        self.jitter.nanos().expect("a spacing has a known jitter").into()
    }
}

impl TimedRows {
    /// Returns bounds on the time of one of the rows.
    pub fn times_of(&self, row: u32) -> TimeBounds {
        self.spacing.map_or(self.times, |spacing| spacing.times(row, spacing.jitter).clamped(self.times))
    }

    /// Returns some of the rows, with the narrowest bounds that hold for them.
    pub fn part(&self, rows: Range<u32>) -> Self {
        let first = self.times_of(rows.start);
        let last = if rows.len() == 1 { first } else { self.times_of(rows.end - 1) };
        Self { rows, times: TimeBounds { first: first.first, last: last.last }, spacing: self.spacing }
    }

    pub fn first_row(&self) -> Self {
        self.part(self.rows.start..self.rows.start + 1)
    }

    pub fn last_row(&self) -> Self {
        self.part(self.rows.end - 1..self.rows.end)
    }

    /// Returns the same rows together with the stamped row just before them, or `None` if that row is not the
    /// one from which their spacing is reckoned.
    pub fn with_stamp_before(&self) -> Option<Self> {
        let before = self.spacing?.before;
        let times = self.times.hull(TimeBounds::at(before.time));
        (before.row + 1 == self.rows.start).then_some(Self {
            rows: before.row..self.rows.end,
            times,
            ..*self
        })
    }

    /// Returns the first row whose bounds pass a test, or the end of the rows. The test must hold for every
    /// later row too.
    pub fn first_where(&self, test: impl Fn(TimeBounds) -> bool) -> u32 {
        first_in(self.rows.clone(), |row| test(self.times_of(row)))
    }

    /// Returns the rows that may lie within `times`, in rising order. In each range, either all the rows
    /// certainly do or none does.
    pub fn ranges_within(&self, times: TimeBounds) -> impl Iterator<Item = Range<u32>> + use<> {
        let start = self.first_where(|row| row.last >= times.first);
        let end = self.first_where(|row| row.first > times.last);
        let sure_start = self.first_where(|row| row.first >= times.first);
        let sure_end = self.first_where(|row| row.last > times.last);
        let ranges = if sure_start < sure_end {
            [start..sure_start, sure_start..sure_end, sure_end..end]
        } else {
            [start..end, end..end, end..end]
        };
        ranges.into_iter().filter(|rows| !rows.is_empty())
    }

    /// Returns how many of the rows lie within `times`. They must be from one range of
    /// [`Self::ranges_within`]. The estimate counts the rows that even spacing puts there.
    pub fn volume_within(&self, times: TimeBounds) -> Volume {
        let count = self.rows.len() as u32;
        if times.first <= self.times.first && self.times.last <= times.last {
            return Volume::exactly(count);
        }
        let even = |row| {
            self.spacing
                .map_or(self.times, |spacing| spacing.times(row, Jitter::NONE))
                .clamped(self.times)
                .first
        };
        let start = first_in(self.rows.clone(), |row| even(row) >= times.first);
        let end = first_in(start..self.rows.end, |row| even(row) > times.last);
        Volume { sure: 0, maybe: count.into(), expected: f64::from(end - start) }
    }

    /// Returns the earliest time from `time` on that any of the rows may have.
    pub fn next_time(&self, time: Time) -> Option<Time> {
        let row = self.first_where(|row| row.last >= time);
        (row < self.rows.end).then(|| self.times_of(row).first.max(time))
    }

    /// Returns whether no row can come more than `nanos` after the one before it.
    pub fn has_no_gap_over(&self, nanos: i64) -> bool {
        self.rows.len() == 1
            || self.times.last.abs_diff(self.times.first) <= nanos.unsigned_abs()
            || self.spacing.is_some_and(|spacing| {
                let (span, steps) = spacing.span_and_steps();
                (span + steps - 1) / steps + 2 * spacing.jitter_nanos() <= nanos.into()
            })
    }

    /// Returns the rows' bounds in a form in which pairs of rows can be counted.
    pub fn progression(&self) -> Progression {
        let count = self.rows.len() as i128;
        let first = i128::from(self.times.first);
        let anywhere = Progression { first, step: 0, count, width: i128::from(self.times.last) - first };
        let Some(spacing) = self.spacing.filter(|_| count > 1) else { return anywhere };
        let (span, steps) = spacing.span_and_steps();
        let step = span / steps;
        let jitter = spacing.jitter_nanos();
        let even = i128::from(spacing.before.time) + step * i128::from(self.rows.start - spacing.before.row);
        // The step is rounded down, so the rows fall behind it by up to the remainder.
        let width = 2 * jitter + span % steps;
        if width < anywhere.width {
            Progression { first: even - jitter, step, count, width }
        } else {
            anywhere
        }
    }
}

/// Returns the first of the rows that passes a test which all later rows pass too, or else the end of the rows.
fn first_in(rows: Range<u32>, test: impl Fn(u32) -> bool) -> u32 {
    if rows.is_empty() || test(rows.start) {
        return rows.start;
    }
    if !test(rows.end - 1) {
        return rows.end;
    }
    let (mut fails, mut passes) = (rows.start, rows.end - 1);
    while passes - fails > 1 {
        let middle = fails.midpoint(passes);
        if test(middle) {
            passes = middle;
        } else {
            fails = middle;
        }
    }
    passes
}

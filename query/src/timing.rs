//! Keeps a group's [`Timing`] true when its clock changes, through a drill-down or through retention.
//!
//! A *group* is one device's rows in one period, and its *clock* has the times of only some rows, as *stamps*. A
//! [`Jitter`] says how far any other row is at most from even spacing between the stamps around it. It holds only
//! for the clock that it was measured against, which is called its *reference* here.

use weir_cdm::frame::{Jitter, Period, Stamp};

use crate::retention;
use crate::source::{StoredGroup, TimedGroup, Timing};

impl From<Jitter> for Timing {
    fn from(jitter: Jitter) -> Self {
        Self { jitter, reference: None }
    }
}

impl TimedGroup {
    /// Joins a group and its timing. A plain [`Jitter`] refers to the group's whole clock.
    pub fn new(group: StoredGroup, timing: impl Into<Timing>) -> Self {
        Self { group, timing: timing.into() }
    }

    /// Returns the stamps that the jitter refers to.
    pub(crate) fn reference(&self) -> &[Stamp] {
        self.timing.reference.as_deref().unwrap_or(&self.group.clock)
    }

    /// Adds the stamps of another version of the same rows, and takes its jitter only if that is smaller. Returns
    /// false, and changes nothing, if the two clocks contradict each other.
    #[must_use]
    pub fn merge_clock(&mut self, other: &[Stamp], jitter: Jitter) -> bool {
        let mut clock = [&self.group.clock[..], other].concat();
        clock.sort_by_key(|stamp| stamp.row);
        clock.dedup();
        if !clock.is_sorted_by(|left, right| left.row < right.row && left.time <= right.time) {
            return false;
        }
        let (jitter, reference) = if jitter < self.timing.jitter {
            (jitter, other)
        } else {
            (self.timing.jitter, self.reference())
        };
        self.timing = if jitter == Jitter::UNKNOWN || clock.len() == self.group.rows as usize {
            Jitter::UNKNOWN.into()
        } else {
            Timing { jitter, reference: (reference != clock).then(|| reference.to_vec()) }
        };
        self.group.clock = clock;
        true
    }

    /// Does what [`age`](crate::age) does, and widens the jitter to cover the rows that lose their stamps.
    pub fn age(&mut self) {
        let reference = self.reference().to_vec();
        let stamps = self.group.clock.len();
        retention::age(&mut self.group);
        if self.group.clock.len() < stamps {
            self.timing = self.timing.jitter.for_other_clock(&reference, &self.group.clock).into();
        }
    }

    /// Does what [`roll_up`](crate::roll_up) does. The merged group's jitter is known if the groups follow one
    /// another in time, and each has a known jitter or a stamp for every row.
    pub fn roll_up(groups: &[Self], period: Period) -> Option<Self> {
        let merged = retention::roll_up_borrowed(groups.iter().map(|timed| &timed.group).collect(), period)?;
        let jitter = match merged.clock[..] {
            [first, last] if merged.rows > 2 => distance_from_even_spacing(groups, first, last),
            _ => None,
        };
        Some(Self::new(merged, jitter.map_or(Jitter::UNKNOWN, Jitter::at_least)))
    }
}

/// Returns a bound, in nanoseconds, on how far any row of the groups is from even spacing between `first` and
/// `last`, when all the rows are numbered in the order of time. Returns `None` if there is no bound.
///
/// Two straight lines are farthest apart at one of their ends, so only the stamps need to be looked at.
fn distance_from_even_spacing(groups: &[TimedGroup], first: Stamp, last: Stamp) -> Option<u64> {
    let steps = i128::from(last.row);
    let span = i128::from(last.time) - i128::from(first.time);
    let mut in_order: Vec<_> = groups.iter().collect();
    in_order.sort_by_key(|timed| timed.group.clock.first().map(|stamp| stamp.time));
    let mut farthest = 0;
    let mut rows_before = 0;
    let mut time_before = first.time;
    for timed in in_order {
        let stamps = timed.reference();
        let (start, end) = (stamps.first()?, stamps.last()?);
        // The rows of groups that overlap in time cannot be numbered.
        if start.time < time_before || start.row != 0 || end.row.checked_add(1)? != timed.group.rows {
            return None;
        }
        let distance = |stamp: &Stamp| {
            let even = span * (rows_before + i128::from(stamp.row));
            let actual = (i128::from(stamp.time) - i128::from(first.time)) * steps;
            actual.abs_diff(even).div_ceil(steps.unsigned_abs())
        };
        farthest = farthest.max(distance(start));
        for pair in stamps.windows(2) {
            let has_rows_between = pair[0].row.abs_diff(pair[1].row) > 1;
            let own = if has_rows_between { timed.timing.jitter.nanos()?.unsigned_abs() } else { 0 };
            farthest = farthest.max(distance(&pair[0]).max(distance(&pair[1])) + u128::from(own));
        }
        rows_before += i128::from(timed.group.rows);
        time_before = end.time;
    }
    farthest.try_into().ok()
}

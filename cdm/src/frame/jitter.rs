//! Bounds the times that a frame does not send.
//!
//! A *group* is one device's rows in one period, and its *clock* has the times of only some rows, as *stamps*.
//! Without more, a row between two stamps may lie anywhere between them. A group's [`Jitter`] says how far such a
//! row is at most from where even spacing would put it.

use std::ops::RangeInclusive;

use super::model::{Frame, Group, Stamp};
use crate::time::{MILLISECOND, Time};

/// The most by which a row without a stamp differs from even spacing between the stamps on either side of it.
///
/// It is rounded up to zero or to a millisecond times a power of four, so that it seldom changes from one period
/// to the next. A smaller jitter is a tighter bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Jitter(u8);

impl Jitter {
    /// Every row is exactly where even spacing puts it.
    pub const NONE: Self = Self(0);
    /// Nothing is known, as in every frame of version 1.
    pub const UNKNOWN: Self = Self(15);

    /// Returns the jitter of a group whose rows have these `times`, of which `clock` holds some.
    /// A group with a stamp for every row has nothing to bound, and its jitter is [`Jitter::UNKNOWN`].
    pub fn of(times: &[Time], clock: &[Stamp]) -> Self {
        let distances = clock.windows(2).flat_map(|pair| {
            (pair[0].row + 1..pair[1].row)
                .map(|row| times[row as usize].abs_diff(evenly_spaced(pair[0], pair[1], row)))
        });
        distances.max().map_or(Self::UNKNOWN, Self::at_least)
    }

    /// Returns the tightest jitter that allows a distance of so many nanoseconds.
    pub fn at_least(nanos: u64) -> Self {
        let mut known = (0..Self::UNKNOWN.0).map(Self);
        let allows = |jitter: &Self| jitter.nanos().is_some_and(|bound| bound.unsigned_abs() >= nanos);
        known.find(allows).unwrap_or(Self::UNKNOWN)
    }

    /// Returns the bound in nanoseconds, or `None` if it is unknown.
    pub fn nanos(self) -> Option<i64> {
        match self {
            Self::NONE => Some(0),
            Self::UNKNOWN => None,
            Self(number) => Some(MILLISECOND << (2 * (number - 1))),
        }
    }

    /// Returns the number from 0 to 15 that stands for the jitter in frames and in a store.
    pub fn number(self) -> u8 {
        self.0
    }

    /// Returns the jitter that has this [`Jitter::number`], or `None` if there is none.
    pub fn from_number(number: u8) -> Option<Self> {
        (number <= Self::UNKNOWN.0).then_some(Self(number))
    }

    /// Returns the times that `row` may have, given the nearest stamps before and after it.
    pub fn times(self, before: Stamp, after: Stamp, row: u32) -> RangeInclusive<Time> {
        let Some(bound) = self.nanos() else { return before.time..=after.time };
        let even = evenly_spaced(before, after, row);
        even.saturating_sub(bound).max(before.time)..=even.saturating_add(bound).min(after.time)
    }

    /// Returns the jitter that holds for the same rows when their clock is `new` in place of `old`. Both clocks
    /// must have stamps for the first and the last row.
    pub fn for_other_clock(self, old: &[Stamp], new: &[Stamp]) -> Self {
        if old == new {
            return self;
        }
        let mut farthest = None;
        for pair in new.windows(2) {
            for row in pair[0].row + 1..pair[1].row {
                let possible = match old.binary_search_by_key(&row, |stamp| stamp.row) {
                    Ok(index) => old[index].time..=old[index].time,
                    Err(next) if self != Self::UNKNOWN && (1..old.len()).contains(&next) => {
                        self.times(old[next - 1], old[next], row)
                    }
                    Err(_) => return Self::UNKNOWN,
                };
                let even = evenly_spaced(pair[0], pair[1], row);
                farthest =
                    farthest.max(Some(even.abs_diff(*possible.start()).max(even.abs_diff(*possible.end()))));
            }
        }
        farthest.map_or(Self::UNKNOWN, Self::at_least)
    }
}

/// Returns the time of `row` if the rows between two stamps are evenly spaced, rounded down to a nanosecond.
fn evenly_spaced(before: Stamp, after: Stamp, row: u32) -> Time {
    let span = i128::from(after.time) - i128::from(before.time);
    let offset = span * i128::from(row - before.row) / i128::from(after.row - before.row);
    (i128::from(before.time) + offset) as Time
}

/// A frame together with the jitter of each of its groups, which is all that a frame of version 2 says.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TimedFrame {
    /// What version 1 says as well.
    pub frame: Frame,
    /// One for each of the frame's groups.
    pub jitters: Vec<Jitter>,
}

impl TimedFrame {
    /// Joins a frame and its groups' jitters. Panics unless there is one for each group.
    pub fn new(frame: Frame, jitters: Vec<Jitter>) -> Self {
        assert_eq!(frame.groups.len(), jitters.len(), "each group has one jitter");
        Self { frame, jitters }
    }

    /// Appends a group with its jitter.
    pub(super) fn push(&mut self, group: Group, jitter: Jitter) {
        self.frame.groups.push(group);
        self.jitters.push(jitter);
    }

    /// Reduces every block to its total. Each jitter is widened to cover the rows that lose their stamps.
    pub fn coarsen_to_totals(&mut self) {
        let clocks: Vec<_> = self.frame.groups.iter().map(|group| group.clock.clone()).collect();
        self.frame.coarsen_to_totals();
        for ((group, earlier), jitter) in self.frame.groups.iter().zip(&clocks).zip(&mut self.jitters) {
            *jitter = jitter.for_other_clock(earlier, &group.clock);
        }
    }
}

impl From<Frame> for TimedFrame {
    fn from(frame: Frame) -> Self {
        let jitters = vec![Jitter::UNKNOWN; frame.groups.len()];
        Self { frame, jitters }
    }
}

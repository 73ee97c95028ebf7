//! Records of what `weir delete` has removed from a *source*, which is one stream at one gateway.

use std::collections::BTreeSet;
use std::ops::Range;

use weir_cdm::time::Time;

use super::coverage::StoredSlice;

/// The range of a deletion that has no bounds.
pub(crate) const ALL_TIME: Range<Time> = Time::MIN..Time::MAX;

/// A count of some of a source's stored readings.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub devices: BTreeSet<i64>,
    pub rows: u64,
    pub readings: u64,
    /// From the start of the first period to the end of the last, or `None` if nothing was counted.
    pub periods: Option<Range<Time>>,
}

/// One deletion from one source.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredDeletion {
    pub(crate) id: i64,
    pub(crate) source: i64,
    /// The range that was asked for.
    pub(crate) times: Range<Time>,
    /// Slices with higher ids arrived after the deletion began, and it leaves them alone.
    pub(crate) last_slice: i64,
    pub(crate) began: Time,
    /// From the start of the first period that was deleted to the end of the last.
    pub(crate) periods: Option<Range<Time>>,
    pub(crate) is_finished: bool,
    /// The number of readings that were deleted.
    pub(crate) readings: u64,
}

impl StoredDeletion {
    pub(crate) fn is_whole(&self) -> bool {
        self.times == ALL_TIME
    }

    /// Returns whether a reading with this time may be one that was deleted. A time that has come since the deletion is
    /// taken to be that of a new reading, or else one deleted reading from a clock that was ahead would keep out all.
    pub fn may_have_taken(&self, time: Time, now: Time) -> bool {
        self.periods.as_ref().is_some_and(|periods| periods.contains(&time))
            && !(self.began..=now).contains(&time)
    }

    /// Returns whether readings of a slice of this source may have been deleted, or may be about to be.
    pub(crate) fn affects(&self, stored: &StoredSlice) -> bool {
        let times = if self.is_finished { self.periods.as_ref() } else { Some(&self.times) };
        let overlaps = |(times, (first, last)): (&Range<Time>, _)| first < times.end && times.start <= last;
        stored.id <= self.last_slice && times.zip(stored.times).is_some_and(overlaps)
    }
}

/// The state of a source that has been *cleared*, which is to say that all its readings were deleted at some time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cleared {
    /// When the latest such deletion began.
    pub time: Time,
    pub last_slice: i64,
    /// Whether no reading has come since.
    pub is_empty: bool,
}

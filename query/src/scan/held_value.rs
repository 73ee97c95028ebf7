//! Works out for how long readings are in force, for the aggregates over time. A reading is in force until the next
//! reading of its series, but for no longer than its *hold*. Its time may be known only within bounds.

use std::ops::Range;

use weir_cdm::time::Time;

use super::held_total::HeldItem;
use super::timed_rows::TimedRows;
use crate::aggregate::portion::{Position, Volume};
use crate::answer::WantedBlock;
use crate::error::Result;
use crate::options::ResourceMeter;
use crate::value::Value;

/// Successive rows that have, or may have, a reading of the series, whose value is then held.
pub struct HeldValue {
    /// The earliest that the first row can be. A position is a time, with further fields that break ties.
    pub earliest: Position,
    /// The latest that the last row can be.
    pub latest: Position,
    /// The bounds on the time of each row, if those differ and every row certainly has a reading.
    pub spaced: Option<TimedRows>,
    /// Whether the rows certainly have a reading.
    pub present: bool,
    /// The least that the hold can be.
    pub min_hold_nanos: i64,
    /// The greatest that the hold can be.
    pub max_hold_nanos: i64,
    /// Which GROUP BY key the rows have, as a number in the `Keys` that `sweep` is given. The key's time bucket
    /// is a placeholder, since a value may be held across buckets. `None` if the filter rejects the rows, which
    /// still end the hold of the reading before them.
    pub key: Option<usize>,
    /// Whether the rows certainly pass the filter and have that key.
    pub selected: bool,
    /// The aggregate's argument for these rows.
    pub value: Value,
    /// The rows' item, if the total of its block can narrow the aggregate.
    pub item: Option<HeldItem>,
    /// The stored blocks whose raw readings, if fetched from the gateway, could narrow the answer.
    pub blocks: Vec<WantedBlock>,
}

/// How long the rows of a [`HeldValue`] that have come by some time keep a value in force.
struct Cover {
    sure_until: Time,
    possible_until: Time,
    /// When a further row may change either of these.
    next_row: Time,
}

impl HeldValue {
    /// Takes in the rows of `next` if they only go on with the value of this stamped row, and returns whether
    /// it did. Both must be from one stored group. A sweep then has no need to stop between them.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let Some(both) = next.spaced.as_ref().and_then(TimedRows::with_stamp_before) else { return false };
        let goes_on = self.present
            && self.earliest.row == both.rows.start
            && self.latest == self.earliest
            && (self.key, self.selected, &self.value) == (next.key, next.selected, &next.value)
            && self.item == next.item;
        if goes_on {
            self.latest = next.latest;
            self.spaced = Some(both);
        }
        goes_on
    }

    /// Returns the time from which the value is certainly no longer held.
    pub fn expiry(&self) -> Time {
        self.latest.time.saturating_add(self.max_hold_nanos)
    }

    /// Returns the time by which the first row has certainly come.
    pub fn begun_by(&self) -> Time {
        self.spaced.as_ref().map_or(self.latest.time, |timed| timed.times_of(timed.rows.start).last)
    }

    /// Returns the earliest position of the last reading that has certainly come by `time`, if one has.
    pub fn newest_by(&self, time: Time) -> Option<Position> {
        let Some(timed) = &self.spaced else {
            return (self.present && self.latest.time <= time).then_some(self.earliest);
        };
        // A sweep mostly stops at the first row or after the last, and those need no search.
        if time <= self.earliest.time {
            return (self.begun_by() <= time).then_some(self.earliest);
        }
        let end =
            if self.latest.time <= time { timed.rows.end } else { timed.first_where(|row| row.last > time) };
        let row = (timed.rows.start..end).next_back()?;
        Some(Position { time: timed.times_of(row).first, row, ..self.earliest })
    }

    /// Returns the cover at `time`, if a reading is certain to be in force for `hold_nanos` unless replaced.
    fn cover(&self, time: Time, hold_nanos: i64) -> Cover {
        let held_from =
            |start: Option<Time>| start.map_or(Time::MIN, |start| start.saturating_add(hold_nanos));
        let newest = self.newest_by(time).map(|newest| newest.time);
        let whole =
            Cover { sure_until: held_from(newest), possible_until: self.expiry(), next_row: Time::MAX };
        let Some(timed) = &self.spaced else { return whole };
        if timed.has_no_gap_over(hold_nanos) {
            return Cover {
                sure_until: held_from(newest.map(|_| timed.times_of(timed.rows.end - 1).first)),
                ..whole
            };
        }
        // A hold may end between any two rows, so they are taken one at a time.
        let times_of = |row| timed.rows.contains(&row).then(|| timed.times_of(row));
        let not_sure = timed.first_where(|row| row.last > time);
        let not_begun = timed.first_where(|row| row.first > time);
        let last_possible = not_begun.checked_sub(1).and_then(times_of);
        let arrivals = [times_of(not_sure).map(|row| row.last), times_of(not_begun).map(|row| row.first)];
        Cover {
            possible_until: last_possible
                .map_or(Time::MIN, |row| row.last.saturating_add(self.max_hold_nanos)),
            next_row: arrivals.into_iter().flatten().fold(Time::MAX, Time::min),
            ..whole
        }
    }
}

/// Returns for how many nanoseconds of `span` one of the `active` values is in force. None of them may certainly
/// begin inside the span. `hold_nanos` is the shortest hold of any reading that may be the newest.
pub fn time_in_force(
    active: &[&HeldValue],
    span: Range<Time>,
    hold_nanos: i64,
    meter: &ResourceMeter<'_>,
) -> Result<Volume> {
    let mut length = Volume::default();
    let mut time = span.start;
    while time < span.end {
        meter.step()?;
        let (mut sure_until, mut possible_until, mut next) = (time, time, span.end);
        for cover in active.iter().map(|held| held.cover(time, hold_nanos)) {
            sure_until = sure_until.max(cover.sure_until);
            possible_until = possible_until.max(cover.possible_until);
            next = next.min(cover.next_row);
        }
        let sure_until = sure_until.min(next);
        let possible_until = possible_until.clamp(sure_until, next);
        length += Volume::exactly(sure_until.abs_diff(time));
        length += Volume::exactly(possible_until.abs_diff(sure_until)).doubted_if(true);
        time = next;
    }
    Ok(length)
}

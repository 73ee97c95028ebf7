//! Finds the range of times that conditions allow, whatever their form.
//!
//! A condition can be evaluated on a whole range of times at once, so the ends are found by binary search.

use std::ops::Range;

use weir_cdm::time::{DAY, Time};

use crate::expr::{Expr, all_hold};
use crate::interval::Interval;
use crate::time_bounds::TimeBounds;
use crate::value::{Truth, Value};

/// A condition on the hour or the month rules out a little at each end of time, which must not be taken for a bound.
const LONGEST_CYCLE_NANOS: i64 = 50 * 365 * DAY;

/// Returns a range outside which the slot `time` cannot pass the conditions. `slots` has what is known of the others.
pub fn times_that_may_pass(conditions: &[Expr], time: usize, slots: Vec<Value>) -> Range<Time> {
    range_where(conditions, time, slots, |truth| truth.yes)
}

/// Returns whether the conditions may pass if the slot `time` is NULL, which no range of times accounts for.
pub fn null_may_pass(conditions: &[Expr], time: usize, mut slots: Vec<Value>) -> bool {
    slots[time] = Value::NULL;
    all_hold(conditions.iter().filter(|condition| !condition.reads_bounds()), &slots).yes
}

/// Returns a range such that, before it and after it, the conditions either certainly hold or certainly do not.
pub fn times_in_doubt(conditions: &[Expr], time: usize, slots: Vec<Value>) -> Range<Time> {
    range_where(conditions, time, slots, |truth| truth.yes && !truth.is_certain())
}

/// Returns the value of a time that lies somewhere in the range, which must not be empty.
pub fn any_time_in(range: &Range<Time>) -> Value {
    Interval::of_times(TimeBounds { first: range.start, last: range.end - 1 }).into()
}

/// Returns what is left of all time when the longest beginning and the longest end that fail `test` are cut off.
fn range_where(
    conditions: &[Expr],
    time: usize,
    mut slots: Vec<Value>,
    test: fn(Truth) -> bool,
) -> Range<Time> {
    let mut passes = |range: Range<Time>| {
        slots[time] = any_time_in(&range);
        test(all_hold(conditions.iter().filter(|condition| !condition.reads_bounds()), &slots))
    };
    let start = first_time_where(|last| passes(Time::MIN..last + 1));
    let end = first_time_where(|first| !passes(first..Time::MAX));
    let start = if start < Time::MIN + LONGEST_CYCLE_NANOS { Time::MIN } else { start };
    start..if end > Time::MAX - LONGEST_CYCLE_NANOS { Time::MAX } else { end }
}

/// Returns the first time that passes a test which all later times pass too, or else the end of time.
fn first_time_where(mut test: impl FnMut(Time) -> bool) -> Time {
    let (mut low, mut high) = (Time::MIN, Time::MAX);
    while low < high {
        let middle = low.saturating_add_unsigned(high.abs_diff(low) / 2);
        if test(middle) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    low
}

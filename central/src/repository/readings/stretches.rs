//! Divides compacted time into *stretches*, each of which is read from one kind of total. Nothing here does I/O.
//!
//! A stretch is read from the totals of days if each of its days lies in one bucket, or else from those of hours if each
//! hour does, or else period by period. A group belongs to the stretch in which its period starts.

use std::ops::Range;

use weir_cdm::time::MILLISECOND;
use weir_query::source::SubtotalRequest;

use super::keys::{DAY_MILLIS, HOUR_MILLIS, millis_of};
use super::totals::Unit;

/// The stretches of each kind, as sorted ranges of the starts of periods in milliseconds.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Stretches {
    pub days: Vec<Range<i64>>,
    pub hours: Vec<Range<i64>>,
    pub periods: Vec<Range<i64>>,
}

impl Stretches {
    /// Divides the days that have segments, which must be sorted. A stretch of days or hours may span days without any.
    pub fn new(days: &[i64], request: &SubtotalRequest<'_>, longest_period_millis: i64) -> Self {
        let (first, last) = millis_of(&request.window).into_inner();
        // A period that starts at any other time cannot overlap the window.
        let relevant = first - longest_period_millis + 1..last + 1;
        let mut stretches = Self::default();
        let mut previous = None;
        let mut add = |unit: Option<Unit>, starts: Range<i64>| {
            let clipped = starts.start.max(relevant.start)..starts.end.min(relevant.end);
            if clipped.is_empty() {
                return;
            }
            let (ranges, starts) = match unit {
                Some(Unit::Day) => (&mut stretches.days, starts),
                Some(Unit::Hour) => (&mut stretches.hours, starts),
                None => (&mut stretches.periods, clipped),
            };
            match ranges.last_mut() {
                Some(last) if last.end == starts.start || (unit.is_some() && previous == unit) => {
                    last.end = starts.end;
                }
                _ => ranges.push(starts),
            }
            previous = unit;
        };
        for &day in days {
            if serves(request, day, Unit::Day) {
                add(Some(Unit::Day), day..day + DAY_MILLIS);
                continue;
            }
            for hour in (day..day + DAY_MILLIS).step_by(HOUR_MILLIS as usize) {
                add(serves(request, hour, Unit::Hour).then_some(Unit::Hour), hour..hour + HOUR_MILLIS);
            }
        }
        stretches
    }

    pub fn of_unit(&self, unit: Unit) -> &[Range<i64>] {
        match unit {
            Unit::Day => &self.days,
            Unit::Hour => &self.hours,
        }
    }
}

/// Returns whether the totals of an hour or a day can answer for it. Totals outside the window serve too, because they
/// have a row for each period that reaches from there into the window.
fn serves(request: &SubtotalRequest<'_>, start_millis: i64, unit: Unit) -> bool {
    let start = start_millis.checked_mul(MILLISECOND);
    let end = (start_millis + unit.millis()).checked_mul(MILLISECOND);
    let Some((start, end)) = start.zip(end) else { return false };
    let window = &request.window;
    let is_outside = end <= window.start || window.end <= start;
    is_outside || (window.start <= start && end <= window.end && end <= (request.bucket_around)(start).end)
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::{DAY, HOUR, MINUTE, Time, floor};

    use super::*;

    /// Returns the stretches of days, of hours and of periods as pairs of minutes. The longest period is a minute.
    fn in_minutes(days: &[i64], window: Range<Time>, width: i64, offset: i64) -> [Vec<(i64, i64)>; 3] {
        let bucket_around = |time: Time| {
            let start = floor(time - offset, width) + offset;
            start..start + width
        };
        let days: Vec<i64> = days.iter().map(|day| day * DAY_MILLIS).collect();
        let Stretches { days, hours, periods } =
            Stretches::new(&days, &SubtotalRequest::new(&[], window, &bucket_around), 60_000);
        let minute = |millis: i64| (millis + 59_999).div_euclid(60_000);
        [days, hours, periods]
            .map(|ranges| ranges.iter().map(|range| (minute(range.start), minute(range.end))).collect())
    }

    #[test]
    fn whole_days_make_one_stretch_across_days_without_data() {
        let found = in_minutes(&[-3, -2, 5], -9 * DAY..9 * DAY, DAY, 0);
        assert_eq!(found, [vec![(-3 * 1440, 6 * 1440)], vec![], vec![]]);
    }

    #[test]
    fn the_edges_of_a_window_are_read_from_hours_and_periods() {
        let found = in_minutes(&[0, 1, 2], 90 * MINUTE..2 * DAY + 130 * MINUTE, 7 * DAY, 0);
        assert_eq!(
            found,
            [vec![(1440, 2880)], vec![(120, 1440), (2880, 3000)], vec![(90, 120), (3000, 3010)]]
        );
    }

    #[test]
    fn only_the_hours_that_a_bucket_cuts_are_read_by_period() {
        let found = in_minutes(&[0, 1], 0..2 * DAY, DAY, 330 * MINUTE);
        assert_eq!(
            found,
            [vec![], vec![(0, 300), (360, 1740), (1800, 2880)], vec![(300, 360), (1740, 1800)]]
        );
    }

    #[test]
    fn fine_buckets_skip_days_without_data() {
        let found = in_minutes(&[0, 1, 3], 0..9 * DAY, MINUTE, 0);
        assert_eq!(found, [vec![], vec![], vec![(0, 2880), (4320, 5760)]]);
    }

    #[test]
    fn the_hour_before_the_window_is_read_for_periods_that_reach_into_it() {
        assert_eq!(in_minutes(&[0], 5 * HOUR..7 * HOUR, HOUR, 0), [vec![], vec![(240, 420)], vec![]]);
    }
}

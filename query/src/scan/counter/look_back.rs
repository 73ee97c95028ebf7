//! Finds how far before a window the walk over a counter has to begin. The increase in the window depends on
//! the counter's *level*, its highest reading since it last started anew, which may have been reached long
//! before. Only *totals* are read: the count, sum, minimum and maximum that are stored for each period.

use std::ops::Range;

use weir_cdm::policy::Resets;
use weir_cdm::time::Time;

use crate::counter::walk::{MAX_DIP_NANOS, MAX_DIP_READINGS};
use crate::error::Result;
use crate::number::Number;
use crate::plan::ALL_TIME;
use crate::scan::{Context, end_of};
use crate::source::{CounterPolicy, Subject, Subtotal, SubtotalRequest};

/// The extremes of a series' readings in one period.
struct Extremes {
    start: Time,
    min: Number,
    max: Number,
}

impl Context<'_> {
    /// Returns a time from which a walk knows the counter's level before the window begins.
    /// `None` if the series has no period in the window.
    pub(super) fn start_of_counter_walk(
        &self,
        series: i64,
        window: &Range<Time>,
        policy: Option<CounterPolicy>,
    ) -> Result<Option<Time>> {
        let mut first_period = None;
        if !window.is_empty() {
            self.visit(
                |visit| self.source.totals(series, window.clone(), visit),
                |summary| {
                    first_period = Some(summary.period.start);
                    Ok(false)
                },
            )?;
        }
        let Some(end) = first_period.map(|start| start.min(window.start)) else { return Ok(None) };
        if end == Time::MIN {
            return Ok(Some(end));
        }
        // The level of a counter that is never reset may have been reached at any time.
        let never_resets = policy.is_some_and(|policy| policy.resets == Resets::Never);
        let mut back = MAX_DIP_NANOS;
        let mut has_compared = false;
        loop {
            let from = if back == i64::MAX { Time::MIN } else { end.saturating_sub(back) };
            let (periods, readings) = self.extremes(series, from..end)?;
            // Until the counter has risen, the readings may all belong to one fall.
            let has_risen = periods.windows(2).any(|pair| pair[0].max < pair[1].max);
            if from == Time::MIN || !never_resets && has_risen && readings > MAX_DIP_READINGS {
                let first = periods.first();
                let fresh = first.and_then(|first| last_fresh_start(&periods[1..], &first.max));
                return Ok(Some(fresh.or(first.map(|first| first.start)).unwrap_or(end)));
            }
            // A counter that stands at its highest reading ever needs no more of its past than that reading.
            let is_idle = !has_risen && back > MAX_DIP_NANOS;
            if !has_compared && periods.len() > 1 && (never_resets || is_idle) {
                has_compared = true;
                let highest = self.highest_before(series, from, periods[0].max.clone())?;
                if let Some(start) = last_fresh_start(&periods[1..], &highest) {
                    return Ok(Some(start));
                }
            }
            back = if never_resets && has_compared { i64::MAX } else { back.saturating_mul(8) };
        }
    }

    /// Returns the greatest of `highest` and the readings of the periods that have ended by `time`.
    fn highest_before(&self, series: i64, time: Time, mut highest: Number) -> Result<Number> {
        let subjects = [Subject::Series(series)];
        let request = SubtotalRequest::new(&subjects, Time::MIN..time, &|_| ALL_TIME);
        self.visit(
            |visit| self.source.subtotals(&request, visit),
            |subtotal: Subtotal| {
                let max = Number::new(subtotal.max, subtotal.exponent);
                if end_of(subtotal.period) <= time && max > highest {
                    highest = max;
                }
                Ok(true)
            },
        )?;
        Ok(highest)
    }

    /// Returns the extremes of each period that overlaps `times`, and the number of readings in all.
    fn extremes(&self, series: i64, times: Range<Time>) -> Result<(Vec<Extremes>, u64)> {
        let mut periods = Vec::<Extremes>::new();
        let mut readings = 0;
        let mut end = Time::MIN;
        self.visit(
            |visit| self.source.totals(series, times, visit),
            |summary| {
                let period = summary.period;
                let total = summary.total;
                let [min, max] = [total.min, total.max].map(|units| Number::new(units, summary.exponent));
                match periods.last_mut().filter(|_| period.start < end) {
                    Some(same) => {
                        same.min = min.min(same.min.clone());
                        same.max = max.max(same.max.clone());
                    }
                    None => periods.push(Extremes { start: period.start, min, max }),
                }
                end = end.max(period.start.saturating_add(period.length));
                readings += u64::from(total.count);
                self.meter.check_room(size_of_val(&periods[..]))?;
                Ok(true)
            },
        )?;
        Ok((periods, readings))
    }
}

/// Returns the start of the last period that lies wholly at or above all before it, and at or above `highest`. The
/// counter is at its level from that period's first reading on, whatever came earlier.
fn last_fresh_start<'a>(periods: &'a [Extremes], mut highest: &'a Number) -> Option<Time> {
    let mut start = None;
    for period in periods {
        if period.min >= *highest {
            start = Some(period.start);
        }
        highest = highest.max(&period.max);
    }
    start
}

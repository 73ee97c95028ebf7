//! Answers aggregates from *totals*: the count, sum, minimum and maximum that are stored for each series (one
//! measure of one device) in each period of time.
//!
//! A total serves only if its whole period lies in the query's window and in one time bucket. For the other,
//! *partial* periods, the finer *items* (successive readings merged into a range of values) are read instead.
//! A `group` here is the number of a group of GROUP BY.

use std::collections::BTreeSet;
use std::ops::Range;

use weir_cdm::frame::{Period, Total};
use weir_cdm::time::Time;

use super::Scan;
use super::members::Member;
use super::selector::Selector;
use crate::aggregate::portion::{Portion, Volume};
use crate::aggregate::{Existence, Extent};
use crate::error::Result;
use crate::plan::Side;
use crate::scale::Scale;
use crate::source::BlockSummary;

/// Totals of one group that share a scale. They are added as plain integers, which is faster than feeding
/// each to the aggregates.
struct PendingTotal {
    group: usize,
    scale: Scale,
    total: Total,
}

impl PendingTotal {
    /// Adds another total to this one. Returns `None`, and changes nothing, if their groups or scales differ
    /// or a sum would overflow.
    fn absorb(&mut self, other: &Self) -> Option<()> {
        if (self.group, self.scale) != (other.group, other.scale) {
            return None;
        }
        let own = &self.total;
        let more = &other.total;
        self.total = Total {
            count: own.count.checked_add(more.count)?,
            sum: own.sum.checked_add(more.sum)?,
            min: own.min.min(more.min),
            max: own.max.max(more.max),
        };
        Some(())
    }
}

impl Scan<'_> {
    /// Feeds the aggregates with the readings of one member: a device, with the static rows joined to it.
    pub(super) fn fold_totals(&mut self, side: &Side, member: &Member) -> Result<()> {
        let context = self.context;
        let Some(device) = member.device.as_ref().filter(|_| !side.window.is_empty()) else { return Ok(()) };
        let mut selector = Selector::new(context, side);
        let mut partial = BTreeSet::new();
        for &slot in &side.measures {
            if let Some(series) = member.series(&context.plan.slots[slot]) {
                self.fold_series(side, slot, series, &mut selector, &mut partial)?;
            }
        }
        self.fold_row_counts(side, device.id, &mut selector, &mut partial)?;
        context.meter.release(partial.len() * size_of::<Period>() * 2);
        for stretch in merged_ranges(&partial) {
            // A period that no scan listed has nothing that the query asks about.
            self.fold_items(side, member, stretch, |period| partial.contains(&period))?;
        }
        Ok(())
    }

    /// Remembers a partial period. Returns true, so that the scan goes on.
    fn note_partial(&self, period: Period, partial: &mut BTreeSet<Period>) -> Result<bool> {
        if partial.insert(period) {
            self.context.meter.hold(size_of::<Period>() * 2)?;
        }
        Ok(true)
    }

    /// Feeds the totals of one series' whole periods to the aggregates of its slot, and notes its partial
    /// periods.
    fn fold_series(
        &mut self,
        side: &Side,
        slot: usize,
        series: i64,
        selector: &mut Selector<'_>,
        partial: &mut BTreeSet<Period>,
    ) -> Result<()> {
        let context = self.context;
        // A lossless measure changes its exponent from block to block, among a few.
        const MAX_PENDING: usize = 8;
        let mut pending: Vec<PendingTotal> = Vec::new();
        context.visit(
            |visit| context.source.totals(series, side.window.clone(), visit),
            |BlockSummary { period, exponent, rounded, total }| {
                if !selector.holds_whole(period) {
                    return self.note_partial(period, partial);
                }
                let next = PendingTotal {
                    group: selector.group(&self.slots, &mut self.keys)?,
                    scale: Scale { exponent, rounded },
                    total,
                };
                if pending.iter_mut().rev().all(|earlier| earlier.absorb(&next).is_none()) {
                    if pending.len() == MAX_PENDING {
                        self.flush(slot, &mut pending)?;
                    }
                    pending.push(next);
                }
                Ok(true)
            },
        )?;
        self.flush(slot, &mut pending)
    }

    fn flush(&mut self, slot: usize, pending: &mut Vec<PendingTotal>) -> Result<()> {
        let plan = self.context.plan;
        for PendingTotal { group, scale, total } in pending.drain(..) {
            let portion = Portion::of_total(scale, &total, Volume::exactly(total.count));
            let sure = true;
            self.accumulators.note_rows(group, sure);
            for (index, aggregate) in plan.aggregates.iter().enumerate() {
                if plan.bare_measure(&aggregate.argument) == Some(slot) {
                    self.accumulators.add(group, index, &portion)?;
                }
            }
        }
        Ok(())
    }

    /// Feeds the aggregates that read no measure, such as `count(*)`. It also finds the groups that have rows
    /// but no reading of the query's measures.
    fn fold_row_counts(
        &mut self,
        side: &Side,
        device: i64,
        selector: &mut Selector<'_>,
        partial: &mut BTreeSet<Period>,
    ) -> Result<()> {
        let context = self.context;
        let plan = self.context.plan;
        let of_rows: Vec<_> = (plan.aggregates.iter().enumerate())
            .filter(|(_, aggregate)| plan.bare_measure(&aggregate.argument).is_none())
            .map(|(index, aggregate)| {
                (index, Extent::anytime(aggregate.argument.eval(&self.slots).into_owned()))
            })
            .collect();
        if of_rows.is_empty() && side.bucket.is_none() {
            let group = selector.group(&self.slots, &mut self.keys)?;
            if self.accumulators.existence(group) == Existence::Certain {
                return Ok(());
            }
        }
        let mut counts: Vec<(usize, i128)> = Vec::new();
        context.visit(
            |visit| context.source.row_counts(device, side.window.clone(), visit),
            |(period, rows)| {
                if !selector.holds_whole(period) {
                    return self.note_partial(period, partial);
                }
                let group = selector.group(&self.slots, &mut self.keys)?;
                match counts.last_mut() {
                    Some((last, count)) if *last == group => *count += i128::from(rows),
                    _ => counts.push((group, rows.into())),
                }
                Ok(true)
            },
        )?;
        for (group, rows) in counts {
            let sure = true;
            self.accumulators.note_rows(group, sure);
            for (aggregate, extent) in &of_rows {
                self.accumulators.feed(group, *aggregate, extent, Volume::exactly(rows))?;
            }
        }
        Ok(())
    }
}

/// Merges periods that touch or overlap into ranges of time. Each period lies in exactly one range.
fn merged_ranges(periods: &BTreeSet<Period>) -> Vec<Range<Time>> {
    let mut merged_ranges: Vec<Range<Time>> = Vec::new();
    for period in periods {
        let end = period.start.saturating_add(period.length);
        match merged_ranges.last_mut() {
            Some(last) if period.start <= last.end => last.end = last.end.max(end),
            _ => merged_ranges.push(period.start..end),
        }
    }
    merged_ranges
}

//! Answers whole periods from their totals, and leaves to the items only the periods that are cut.

use std::collections::BTreeSet;
use std::ops::Range;

use weir_cdm::frame::{Period, Total};
use weir_cdm::time::Time;

use super::Scan;
use super::members::Member;
use super::selector::Selector;
use crate::aggregate::portion::{Portion, Scale, Volume};
use crate::aggregate::{Existence, Reach};
use crate::error::Result;
use crate::plan::Side;
use crate::source::Summary;

/// Totals of one group that share a scale, added in plain integers.
struct Pending {
    group: usize,
    scale: Scale,
    total: Total,
}

impl Pending {
    fn absorb(&mut self, other: &Self) -> Option<()> {
        if (self.group, self.scale) != (other.group, other.scale) {
            return None;
        }
        let (own, more) = (&self.total, &other.total);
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
    pub(super) fn fold_totals(&mut self, side: &Side, member: &Member) -> Result<()> {
        let context = self.context;
        let Some(device) = member.device.as_ref().filter(|_| !side.window.is_empty()) else { return Ok(()) };
        let (mut selector, mut cut) = (Selector::new(context, side), BTreeSet::new());
        for &slot in &side.measures {
            if let Some(series) = member.series(&context.plan.slots[slot]) {
                self.fold_series(side, slot, series, &mut selector, &mut cut)?;
            }
        }
        self.fold_row_counts(side, device.id, &mut selector, &mut cut)?;
        context.meter.release(cut.len() * size_of::<Period>() * 2);
        for stretch in stretches(&cut) {
            // A period that no scan listed has nothing that the query asks about.
            self.fold_items(side, member, stretch, |period| cut.contains(&period))?;
        }
        Ok(())
    }

    fn note_cut(&self, period: Period, cut: &mut BTreeSet<Period>) -> Result<bool> {
        self.context.meter.hold(usize::from(cut.insert(period)) * size_of::<Period>() * 2)?;
        Ok(true)
    }

    fn fold_series(
        &mut self,
        side: &Side,
        slot: usize,
        series: i64,
        selector: &mut Selector<'_>,
        cut: &mut BTreeSet<Period>,
    ) -> Result<()> {
        let context = self.context;
        // A lossless measure changes its exponent from block to block, among a few.
        const MOST_PENDING: usize = 8;
        let mut pending: Vec<Pending> = Vec::new();
        context.visit(
            |visit| context.source.totals(series, side.window.clone(), visit),
            |Summary { period, exponent, rounded, total }| {
                if !selector.holds_whole(period) {
                    return self.note_cut(period, cut);
                }
                let next = Pending {
                    group: selector.group(&self.slots, &mut self.keys)?,
                    scale: Scale { exponent, rounded },
                    total,
                };
                if pending.iter_mut().rev().all(|earlier| earlier.absorb(&next).is_none()) {
                    if pending.len() == MOST_PENDING {
                        self.flush(slot, &mut pending)?;
                    }
                    pending.push(next);
                }
                Ok(true)
            },
        )?;
        self.flush(slot, &mut pending)
    }

    fn flush(&mut self, slot: usize, pending: &mut Vec<Pending>) -> Result<()> {
        let plan = self.context.plan;
        for Pending { group, scale, total } in pending.drain(..) {
            let portion = Portion::of_total(scale, &total, Volume::exactly(total.count));
            self.folds.note_rows(group, true);
            for (index, aggregate) in plan.aggregates.iter().enumerate() {
                if plan.bare_measure(&aggregate.argument) == Some(slot) {
                    self.folds.add(group, index, &portion)?;
                }
            }
        }
        Ok(())
    }

    /// Feeds the aggregates that read no measure, and finds the groups whose rows have none of those read.
    fn fold_row_counts(
        &mut self,
        side: &Side,
        device: i64,
        selector: &mut Selector<'_>,
        cut: &mut BTreeSet<Period>,
    ) -> Result<()> {
        let (context, plan) = (self.context, self.context.plan);
        let of_rows: Vec<_> = (plan.aggregates.iter().enumerate())
            .filter(|(_, aggregate)| plan.bare_measure(&aggregate.argument).is_none())
            .map(|(index, aggregate)| {
                (index, Reach::anytime(aggregate.argument.eval(&self.slots).into_owned()))
            })
            .collect();
        if of_rows.is_empty() && side.bucket.is_none() {
            let group = selector.group(&self.slots, &mut self.keys)?;
            if self.folds.existence(group) == Existence::Certain {
                return Ok(());
            }
        }
        let mut counts: Vec<(usize, i128)> = Vec::new();
        context.visit(
            |visit| context.source.row_counts(device, side.window.clone(), visit),
            |(period, rows)| {
                if !selector.holds_whole(period) {
                    return self.note_cut(period, cut);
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
            self.folds.note_rows(group, true);
            for (aggregate, reach) in &of_rows {
                self.folds.feed(group, *aggregate, reach, Volume::exactly(rows))?;
            }
        }
        Ok(())
    }
}

/// The times that the periods cover. Each period lies in exactly one stretch.
fn stretches(periods: &BTreeSet<Period>) -> Vec<Range<Time>> {
    let mut stretches: Vec<Range<Time>> = Vec::new();
    for period in periods {
        let end = period.start.saturating_add(period.length);
        match stretches.last_mut() {
            Some(last) if period.start <= last.end => last.end = last.end.max(end),
            _ => stretches.push(period.start..end),
        }
    }
    stretches
}

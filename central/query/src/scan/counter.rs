//! A counter's increase: the sum, over the selected readings, of each one's growth since the one before.

use std::ops::Range;

use weir_cdm::frame::{Counter, Kind, Presence};

use super::Scan;
use super::items::Selection;
use super::selector::Run;
use super::sheet::{Column, Place};
use crate::aggregate::Reach;
use crate::aggregate::portion::{Portion, Volume};
use crate::error::{Result, invalid};
use crate::interval::Interval;
use crate::number::Number;
use crate::source::Block;
use crate::value::Value;

/// Bounds on how much of a block's increase its first so many readings make.
struct Progress<'a> {
    block: &'a Block,
    counter: &'a Counter,
    /// For each item, the number of readings up to its end and the bounds for any reading in it.
    /// Empty if the items cannot tell.
    items: Vec<(u32, i128, i128)>,
}

impl<'a> Progress<'a> {
    fn new(block: &'a Block, counter: &'a Counter, has_late_rows: bool) -> Self {
        let mut items = Vec::new();
        let exact = block.items.iter().all(|item| item.low == item.high);
        // Wraps and glitches are judged by the gateway, and late readings add nothing.
        let regular = !has_late_rows && counter.rollovers == 0 && counter.glitches == 0;
        let total = &block.summary.total;
        if regular
            && (exact || (counter.resets == 0 && (counter.first, counter.last) == (total.min, total.max)))
        {
            let (mut end, mut still_to_come, mut next) = (total.count, 0_i128, counter.last);
            for item in block.items.iter().rev() {
                let made = |to_come: i128| {
                    counter.increase.saturating_sub(to_come).clamp(0, counter.increase.max(0))
                };
                items.push(if exact {
                    still_to_come = still_to_come.saturating_add(if next >= item.low {
                        next - item.low
                    } else {
                        next.max(0)
                    });
                    next = item.low;
                    (end, made(still_to_come), made(still_to_come))
                } else {
                    (end, made(counter.last - item.low), made(counter.last - item.high))
                });
                end = end.saturating_sub(item.count);
            }
            items.reverse();
        }
        Self { block, counter, items }
    }

    fn after(&self, readings: u32) -> (i128, i128) {
        let all = self.counter.increase;
        match self.items.get(self.items.partition_point(|(end, ..)| *end < readings)) {
            _ if readings == 0 => (0, 0),
            _ if readings >= self.block.summary.total.count => (all, all),
            Some(&(_, low, high)) => (low, high),
            None => (0, all),
        }
    }

    /// The least and the greatest growth of the readings in these runs, and how many stretches they form.
    fn growth<'r>(&self, runs: impl Iterator<Item = &'r Run>) -> (i128, i128, i128) {
        let reading = |row: u32| match &self.block.rows {
            Presence::All => row,
            Presence::Rows(rows) => rows.partition_point(|present| *present < row) as u32,
        };
        let mut stretches: Vec<Range<u32>> = Vec::new();
        for readings in runs.map(|run| reading(run.rows.start)..reading(run.rows.end)) {
            match stretches.last_mut() {
                Some(last) if last.end >= readings.start => last.end = readings.end,
                _ => stretches.push(readings),
            }
        }
        let (mut least, mut most) = (0_i128, 0_i128);
        for stretch in &stretches {
            let (before, after) = (self.after(stretch.start), self.after(stretch.end));
            least = least.saturating_add((after.0 - before.1).max(0));
            most = most.saturating_add(after.1 - before.0);
        }
        (least, most.min(self.counter.increase), stretches.len() as i128)
    }
}

impl Scan<'_> {
    pub(super) fn fold_counter(
        &mut self,
        selection: &Selection<'_>,
        column: &Column<'_>,
        aggregate: usize,
        has_late_rows: bool,
    ) -> Result<()> {
        for (index, block) in column.blocks.iter().enumerate() {
            let Kind::Counter(counter) = &block.kind else {
                let name = &self.context.plan.slots[column.slot].name;
                return invalid(format!(
                    "increase needs a counter, and \"{name}\" was not sent as one; list it under [counters] in the \
                     stream's policy, or ask for last({name}) - first({name})"
                ));
            };
            let place = |run: &Run| column.place(run.rows.start);
            let inside = |run: &&Run| match place(run) {
                Place::In { block, .. } => block == index,
                other => other == Place::Scattered,
            };
            let runs = || selection.runs.iter().filter(inside);
            let Some(first) = runs().next() else { continue };
            let (mut volume, count): (Volume, _) =
                (runs().map(|run| run.volume).sum(), i128::from(block.summary.total.count));
            if place(first) == Place::Scattered {
                volume.sure = (count - (i128::from(selection.sheet.group.rows) - volume.sure)).max(0);
            }
            let (least, most, stretches) = if volume.sure == count {
                // An unplaced block may have been merged from as many blocks as it has readings.
                (counter.increase, counter.increase, if block.placed { 1 } else { count })
            } else if selection.sheet.placed {
                let progress = Progress::new(block, counter, has_late_rows);
                let (sure, all) =
                    (progress.growth(runs().filter(|run| run.volume.sure > 0)), progress.growth(runs()));
                (sure.0, all.1, if volume.maybe > 0 { volume.most() } else { all.2 })
            } else {
                (0, counter.increase, count)
            };
            // Each stretch, and each new start, is a difference of two rounded readings.
            let roundings = 2 * (stretches + i128::from(counter.resets) + i128::from(counter.rollovers));
            let (low, high) = block.scale().widen(least, most, roundings);
            let growth = Interval::new(low.max(Number::ZERO), block.scale().band(least, most).estimate, high);
            let once = if volume.sure > 0 {
                Volume::exactly(1)
            } else {
                Volume { sure: 0, maybe: 1, expected: 1.0 }
            };
            self.folds.add(selection.group, aggregate, &Portion::of(growth, once))?;
            if least < most {
                self.doubt(selection, aggregate, &Reach::anytime(Value::ANY), volume)?;
            }
        }
        Ok(())
    }
}

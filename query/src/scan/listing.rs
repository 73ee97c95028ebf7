//! Lists the rows of one stream, for a query that does not group: either a row for each reading, or one for each
//! compound item. A long listing is read in the [`Batches`] that its plan allows.

use std::collections::BTreeMap;
use std::ops::Range;

use weir_cdm::frame::Period;
use weir_cdm::time::{self, MINUTE, Time};

use super::group_view::GroupView;
use super::members::Member;
use super::output::Origin;
use super::selector::Selector;
use super::{Scan, end_of, keys};
use crate::error::Result;
use crate::interval::Interval;
use crate::plan::{ALL_TIME, Batches, Side};
use crate::value::{ReadingPlace, Value};

/// A range of time has at least this many rows if memory allows, and more if it has many devices, because each
/// range costs a call to the store for each device.
const MIN_ROWS_PER_RANGE: usize = 16_384;
const MIN_ROWS_PER_RANGE_AND_DEVICE: usize = 1024;

impl Scan<'_> {
    pub(super) fn list(&mut self, side: &Side, members: &[Member]) -> Result<()> {
        let plan = self.context.plan;
        let Some(Batches { devices, time_term }) = plan.batches() else {
            return members
                .iter()
                .try_for_each(|member| self.list_member(side, member, side.window.clone(), |_| true));
        };
        let mut keyed = Vec::new();
        for member in members {
            member.load(side, &mut self.slots);
            let key = devices.iter().map(|sort| keys::only_scalar(plan, &sort.expr, &self.slots));
            keyed.push((key.collect::<Result<Vec<_>>>()?, member));
        }
        keyed.sort_by(|(left, _), (right, _)| crate::plan::compare_by(&devices, left, right));
        for batch in keyed.chunk_by(|(left, _), (right, _)| left == right) {
            let members: Vec<_> = batch.iter().map(|(_, member)| *member).collect();
            match time_term {
                Some(term) => self.list_in_order_of_time(side, &members, plan.order[term].descending)?,
                None => members
                    .iter()
                    .try_for_each(|member| self.list_member(side, member, side.window.clone(), |_| true))?,
            }
            self.rows.sink.end_batch(None)?;
        }
        Ok(())
    }

    /// Reads the members together, one range of time after another. A stored group is read with the first range in
    /// which it may have a row, so no later range has a row that sorts before the end of this one.
    fn list_in_order_of_time(&mut self, side: &Side, members: &[&Member], descending: bool) -> Result<()> {
        let Range { start, end } = side.window;
        let first_instant = |period: Period| match descending {
            false => period.start.max(start),
            true => end_of(period).min(end) - 1,
        };
        let mut ranges = self.divide_time(side, members, first_instant)?;
        if descending {
            ranges.reverse();
        }
        for range in ranges {
            for member in members {
                let window = range.start.max(start)..range.end.min(end);
                self.list_member(side, member, window, |period| range.contains(&first_instant(period)))?;
            }
            self.rows.sink.end_batch(Some(if descending { range.start } else { range.end }))?;
        }
        Ok(())
    }

    /// Divides all time into ranges that have about as many rows each. `instant` says where a period's rows count.
    fn divide_time(
        &self,
        side: &Side,
        members: &[&Member],
        instant: impl Fn(Period) -> Time,
    ) -> Result<Vec<Range<Time>>> {
        let context = self.context;
        let mut rows_by_minute = BTreeMap::<Time, usize>::new();
        for device in members.iter().filter_map(|member| member.device.as_ref()) {
            context.visit(
                |visit| context.source.row_counts(device.id, side.window.clone(), visit),
                |(period, rows)| {
                    *rows_by_minute.entry(time::floor(instant(period), MINUTE)).or_default() += rows as usize;
                    context.meter.check_room(2 * rows_by_minute.len() * size_of::<(Time, usize)>())?;
                    Ok(true)
                },
            )?;
        }
        let row_bytes = (context.plan.outputs.len() + context.plan.order.len() + 2) * size_of::<Value>();
        let wanted = MIN_ROWS_PER_RANGE.max(members.len() * MIN_ROWS_PER_RANGE_AND_DEVICE);
        let wanted = wanted.min(context.meter.room() / 4 / row_bytes);
        let mut edges = vec![ALL_TIME.start];
        let mut gathered = 0;
        for (minute, rows) in rows_by_minute {
            if gathered > wanted {
                edges.push(minute);
                gathered = 0;
            }
            gathered += rows;
        }
        edges.push(ALL_TIME.end);
        Ok(edges.windows(2).map(|pair| pair[0]..pair[1]).collect())
    }

    /// Lists the member's stored groups that overlap the window and whose periods are `wanted`.
    fn list_member(
        &mut self,
        side: &Side,
        member: &Member,
        window: Range<Time>,
        wanted: impl Fn(Period) -> bool,
    ) -> Result<()> {
        if self.rows.is_full() {
            return Ok(());
        }
        let context = self.context;
        member.load(side, &mut self.slots);
        let mut selector = Selector::new(context, side);
        context.visit_groups(side, member, window, |view| {
            if wanted(view.group.period) {
                self.list_view(side, member, view, &mut selector)?;
            }
            Ok(!self.rows.is_full())
        })
    }

    /// Lists one stored group, until the result is full.
    pub(super) fn list_view(
        &mut self,
        side: &Side,
        member: &Member,
        view: &GroupView<'_>,
        selector: &mut Selector<'_>,
    ) -> Result<()> {
        self.rows.origin =
            Origin { member: member.rank, start: view.group.period.start, slice: view.group.slice };
        if self.context.plan.lists_items {
            self.list_items(side, view, selector)
        } else {
            self.list_readings(side, view, selector)
        }
    }

    fn list_readings(
        &mut self,
        side: &Side,
        view: &GroupView<'_>,
        selector: &mut Selector<'_>,
    ) -> Result<()> {
        let context = self.context;
        let with_times = true;
        let blocks = match context.options.within {
            Some(_) => view.wanted(&side.measures, with_times),
            None => Vec::new(),
        };
        let sequence = context.meter.new_number().filter(|_| view.is_in_order_of_time());
        for run in selector
            .runs(view, &mut self.slots, &mut self.keys)?
            .into_iter()
            .filter(|run| run.group.is_some())
        {
            let for_comparison = false;
            view.load_selected(side, run.rows.start, run.times, for_comparison, &mut self.slots);
            self.findings.has_readings_from_totals |= view.has_only_total(run.rows.start, &self.slots);
            let timed = run.timed();
            for row in run.rows {
                context.meter.step()?;
                if let Some(time) = side.time {
                    let bounds = timed.times_of(row);
                    let estimate = view.estimated_time(row, bounds).into();
                    let place = sequence.map(|sequence| ReadingPlace { sequence, row });
                    self.slots[time] =
                        Value { place, ..Interval { estimate, ..Interval::of_times(bounds) }.into() };
                }
                self.rows.push(&self.slots, run.volume.sure > 0, |_| blocks.clone())?;
                if self.rows.is_full() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

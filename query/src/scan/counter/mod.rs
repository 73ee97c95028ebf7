//! Feeds the aggregates over a counter: `increase`, `falls` and `resets`. Readings are stored merged, in
//! *blocks* that each summarise one period, so what a reading contributes may be known only within bounds. The
//! blocks are walked in the order of time (see [`crate::counter::walk`]), and each contribution goes to the
//! group of GROUP BY that selects its reading.
//!
//! The walk begins before the query's window, where the counter's *level* (its highest reading since it last
//! started anew) is known. It goes on past the window until each fall inside it is judged, as a reset or a
//! glitch for example.

mod look_back;
mod sections;

use std::ops::Range;
use std::rc::Rc;

use sections::{Section, Sections, SelectedBlock, SelectedRange};
use weir_cdm::frame::{Kind, Presence};
use weir_cdm::time::Time;

use super::group_view::{GroupView, MeasureColumn, Place};
use super::members::Member;
use super::selector::{RowRun, Selector};
use super::{Scan, hull};
use crate::aggregate::Extent;
use crate::aggregate::portion::{Portion, Volume};
use crate::answer::WantedBlock;
use crate::counter::CounterMetric;
use crate::counter::segment::bounding_tally;
use crate::counter::walk::{Contribution, Walk};
use crate::error::{Result, invalid};
use crate::interval::Interval;
use crate::number::Number;
use crate::plan::Side;
use crate::value::Value;

/// The most blocks that a contribution blames for an unknown level. A counter whose level is never known would
/// otherwise have each group name all the blocks before it.
const MAX_LEVEL_BLOCKS: usize = 16;

/// One aggregate's pass over one series.
struct Pass {
    aggregate: usize,
    walk: Walk<Rc<Section>>,
    /// The blocks of periods that later groups may still overlap.
    waiting: Vec<SelectedBlock>,
    /// The end of the latest period in `waiting`.
    waiting_until: Time,
    pending: Option<PendingAmount>,
    /// The latest blocks since the level was last known. They may lie outside the window, or in another group.
    level_blocks: Vec<WantedBlock>,
    /// The times that the result depends on: the window, widened to the last reading before it and to the
    /// reading that judges the last fall inside it.
    depends_on: Range<Time>,
}

impl Pass {
    /// Returns whether later readings can still change what the selected ones contribute.
    fn is_unsettled(&self) -> bool {
        self.walk.unsettled().any(|section| section.is_selected())
    }
}

/// What successive readings contribute to one group, gathered before it is widened for rounding. The rounding
/// of the readings between the two ends cancels out.
struct PendingAmount {
    group: usize,
    amount: Interval,
    /// How far rounding may have moved each reading.
    error: Number,
    /// How many readings' rounding affects the amount.
    rounded_readings: u64,
    /// Whether the group certainly has one of the readings.
    sure: bool,
}

impl Scan<'_> {
    /// Feeds one aggregate with the contributions of one member's counter.
    pub(super) fn fold_counter(
        &mut self,
        side: &Side,
        member: &Member,
        aggregate: usize,
        metric: CounterMetric,
    ) -> Result<()> {
        let context = self.context;
        let plan = self.context.plan;
        let Some(slot) = plan.bare_measure(&plan.aggregates[aggregate].argument) else { return Ok(()) };
        let (Some(device), Some(series)) = (&member.device, member.series(&plan.slots[slot])) else {
            return Ok(());
        };
        let policy = context.source.counter_policy(device.id, &plan.slots[slot].name)?;
        let Some(from) = context.start_of_counter_walk(series, &side.window, policy)? else { return Ok(()) };
        let mut pass = Pass {
            aggregate,
            walk: Walk::new(metric, policy),
            waiting: Vec::new(),
            waiting_until: Time::MIN,
            pending: None,
            level_blocks: Vec::new(),
            depends_on: side.window.clone(),
        };
        let mut selector = Selector::new(context, side);
        context.visit_groups(side, member, from..Time::MAX, |view| {
            let period = view.group.period;
            if period.start >= pass.waiting_until {
                self.walk_waiting(&mut pass, side)?;
                if period.start >= side.window.end && !pass.is_unsettled() {
                    return Ok(false);
                }
            }
            pass.waiting_until = pass.waiting_until.max(period.start.saturating_add(period.length));
            let runs = selector.runs(view, &mut self.slots, &mut self.keys)?;
            self.select_blocks(&mut pass, side, view, slot, &runs)?;
            Ok(true)
        })?;
        self.walk_waiting(&mut pass, side)?;
        pass.walk.finish();
        self.fold_contributions(&mut pass)?;
        self.flush_pending(&mut pass)?;
        let widened = self.counter_windows.entry(device.gateway.clone()).or_insert(side.window.clone());
        *widened = hull(widened, &pass.depends_on);
        Ok(())
    }

    /// Adds a stored group's blocks of the counter to those that wait. Fails if a selected block is not a
    /// counter's.
    fn select_blocks(
        &self,
        pass: &mut Pass,
        side: &Side,
        view: &GroupView<'_>,
        slot: usize,
        runs: &[RowRun],
    ) -> Result<()> {
        let Some(column) = view.column(slot) else { return Ok(()) };
        for (index, block) in column.blocks.iter().enumerate() {
            let shares = shares(view, column, index, runs);
            let Kind::Counter(counter) = block.kind else {
                if shares.is_empty() {
                    // This may be what damage has left of the last reading before the window.
                    if view.group.period.start < side.window.start {
                        pass.depends_on.start = view.group.period.start;
                    }
                    continue;
                }
                let function = &self.context.plan.aggregates[pass.aggregate].name;
                let name = &self.context.plan.slots[slot].name;
                return invalid(format!(
                    "{function} needs a counter, and \"{name}\" was not sent as one; list it under [counters] in the \
                     stream's policy, or ask for last({name}) - first({name})"
                ));
            };
            let wanted = match self.context.options.within {
                Some(_) => view.wanted(&[&side.deciding[..], &[slot]].concat(), false),
                None => Vec::new(),
            };
            let counter = bounding_tally(block, counter);
            let selected = SelectedBlock::new(view.group, index, block, counter, shares, wanted);
            self.context.meter.hold(selected.bytes())?;
            pass.waiting.push(selected);
        }
        Ok(())
    }

    /// Walks the waiting blocks. No later block may overlap them.
    fn walk_waiting(&mut self, pass: &mut Pass, side: &Side) -> Result<()> {
        let blocks = std::mem::take(&mut pass.waiting);
        let held = blocks.iter().map(SelectedBlock::bytes).sum();
        for section in Sections::in_order(blocks).map(Rc::new) {
            self.context.meter.step()?;
            for segment in &section.segments {
                if segment.times.last < side.window.start {
                    pass.depends_on.start = segment.times.last;
                } else if segment.times.last >= side.window.end && pass.is_unsettled() {
                    pass.depends_on.end = segment.times.last;
                }
                pass.walk.step(&section, segment);
            }
            pass.level_blocks.extend(section.wanted());
            pass.level_blocks.dedup();
            pass.level_blocks.drain(..pass.level_blocks.len().saturating_sub(MAX_LEVEL_BLOCKS));
            self.fold_contributions(pass)?;
            if pass.walk.knows_level() {
                pass.level_blocks.clear();
            }
        }
        self.context.meter.release(held);
        Ok(())
    }

    /// Divides the contributions that the walk has settled among the groups.
    fn fold_contributions(&mut self, pass: &mut Pass) -> Result<()> {
        for contribution in pass.walk.take_contributions() {
            let Contribution { owner: section, amount, location, error, further_readings } = contribution;
            let parts = section.divide(&amount, location);
            if parts.is_empty() {
                self.flush_pending(pass)?;
            }
            for part in parts {
                if !part.amount.is_point() {
                    self.accumulators.record_doubt(
                        part.group,
                        pass.aggregate,
                        &[&section.wanted()[..], &pass.level_blocks].concat(),
                        &Extent::anytime(Value::ANY),
                    )?;
                }
                let is_whole = part.ends == 0;
                if !is_whole || pass.pending.as_ref().is_some_and(|pending| pending.group != part.group) {
                    self.flush_pending(pass)?;
                }
                let pending = pass.pending.get_or_insert_with(|| PendingAmount {
                    group: part.group,
                    amount: Interval::default(),
                    error: Number::ZERO,
                    rounded_readings: part.ends.max(2),
                    sure: part.sure,
                });
                pending.amount = pending.amount.plus(&part.amount);
                pending.error = (&pending.error).max(&error).clone();
                pending.rounded_readings += further_readings;
                if !is_whole {
                    self.flush_pending(pass)?;
                }
            }
        }
        Ok(())
    }

    /// Widens the pending amount by its rounding error, and feeds it to the aggregate.
    fn flush_pending(&mut self, pass: &mut Pass) -> Result<()> {
        let Some(PendingAmount { group, amount, error, rounded_readings, sure }) = pass.pending.take() else {
            return Ok(());
        };
        let error = &error * &i128::from(rounded_readings).into();
        let amount =
            Interval::new((&amount.low - &error).max(Number::ZERO), amount.estimate, &amount.high + &error);
        let once = if sure { Volume::exactly(1) } else { Volume { sure: 0, maybe: 1, expected: 1.0 } };
        self.accumulators.add(group, pass.aggregate, &Portion::of(amount, once))
    }
}

/// Returns which readings of a column's block the runs select, by rising reading.
fn shares(
    view: &GroupView<'_>,
    column: &MeasureColumn<'_>,
    index: usize,
    runs: &[RowRun],
) -> Vec<SelectedRange> {
    let block = column.blocks[index];
    let inside = runs.iter().filter_map(|run| match column.place(run.rows.start) {
        Place::In { block, .. } if block != index => None,
        Place::Absent => None,
        place => Some((run.group?, run, place)),
    });
    if view.placed {
        let reading = |row: u32| match &block.rows {
            Presence::All => row,
            Presence::Rows(rows) => rows.partition_point(|present| *present < row) as u32,
        };
        let share = |(group, run, _): (usize, &RowRun, Place)| SelectedRange {
            group,
            readings: reading(run.rows.start)..reading(run.rows.end),
            sure: run.volume.sure > 0,
        };
        return inside.map(share).collect();
    }
    // The rows of the readings are not known, so a group surely has either all of them or none.
    let count = block.summary.total.count;
    let mut rows_lacking = std::collections::BTreeMap::new();
    for (group, run, place) in inside {
        let rows = if place == Place::Scattered { view.group.rows } else { count };
        *rows_lacking.entry(group).or_insert(i128::from(rows)) -= run.volume.sure;
    }
    rows_lacking
        .into_iter()
        .map(|(group, lacking)| SelectedRange { group, readings: 0..count, sure: lacking == 0 })
        .collect()
}

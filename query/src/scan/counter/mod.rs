//! The aggregates over a counter: its blocks are walked in the order of time, and what each reading
//! contributes goes to the group that selects it.
//!
//! The walk begins before the window, where the counter's level is known, and goes on past it until
//! the falls inside it are judged.

mod look_back;
mod pieces;

use std::ops::Range;
use std::rc::Rc;

use pieces::{Piece, Pieces, SelectedBlock, Share};
use weir_cdm::frame::{Kind, Presence};
use weir_cdm::time::Time;

use super::members::Member;
use super::selector::{Run, Selector};
use super::sheet::{Column, Place, Sheet};
use super::{Scan, hull};
use crate::aggregate::Reach;
use crate::aggregate::portion::{Portion, Volume};
use crate::counter::Metric;
use crate::counter::span::bounding_tally;
use crate::counter::walk::{Contribution, Walk};
use crate::error::{Result, invalid};
use crate::interval::Interval;
use crate::number::Number;
use crate::plan::Side;
use crate::value::Value;

/// One aggregate's pass over one series.
struct Pass {
    aggregate: usize,
    walk: Walk<Rc<Piece>>,
    /// The blocks of periods that later groups may still overlap.
    waiting: Vec<SelectedBlock>,
    waiting_until: Time,
    stretch: Option<Stretch>,
    /// From the last reading before the window to the one that judges the last fall inside it.
    /// It holds the window.
    depends_on: Range<Time>,
}

impl Pass {
    /// Returns whether later readings can still change what the selected ones contribute.
    fn is_unsettled(&self) -> bool {
        self.walk.unsettled().any(|piece| piece.is_selected())
    }
}

/// What successive readings contribute to one group. The rounding of those between its ends cancels out.
struct Stretch {
    group: usize,
    amount: Interval,
    error: Number,
    rounded_readings: u64,
    sure: bool,
}

impl Scan<'_> {
    pub(super) fn fold_counter(
        &mut self,
        side: &Side,
        member: &Member,
        aggregate: usize,
        metric: Metric,
    ) -> Result<()> {
        let (context, plan) = (self.context, self.context.plan);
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
            stretch: None,
            depends_on: side.window.clone(),
        };
        let mut selector = Selector::new(context, side);
        context.sheets(side, member, from..Time::MAX, |sheet| {
            let period = sheet.group.period;
            if period.start >= pass.waiting_until {
                self.walk_waiting(&mut pass, side)?;
                if period.start >= side.window.end && !pass.is_unsettled() {
                    return Ok(false);
                }
            }
            pass.waiting_until = pass.waiting_until.max(period.start.saturating_add(period.length));
            let runs = selector.runs(sheet, &mut self.slots, &mut self.keys)?;
            self.select_blocks(&mut pass, side, sheet, slot, &runs)?;
            Ok(true)
        })?;
        self.walk_waiting(&mut pass, side)?;
        pass.walk.finish();
        self.fold_contributions(&mut pass)?;
        self.end_stretch(&mut pass)?;
        let widened = self.counter_windows.entry(device.gateway.clone()).or_insert(side.window.clone());
        *widened = hull(widened, &pass.depends_on);
        Ok(())
    }

    fn select_blocks(
        &self,
        pass: &mut Pass,
        side: &Side,
        sheet: &Sheet<'_>,
        slot: usize,
        runs: &[Run],
    ) -> Result<()> {
        let Some(column) = sheet.column(slot) else { return Ok(()) };
        for (index, block) in column.blocks.iter().enumerate() {
            let shares = shares(sheet, column, index, runs);
            let Kind::Counter(counter) = block.kind else {
                if shares.is_empty() {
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
                Some(_) => sheet.wanted(&[&side.deciding[..], &[slot]].concat(), false),
                None => Vec::new(),
            };
            let counter = bounding_tally(block, counter);
            let selected = SelectedBlock::new(sheet.group, index, block, counter, shares, wanted);
            self.context.meter.hold(selected.bytes())?;
            pass.waiting.push(selected);
        }
        Ok(())
    }

    fn walk_waiting(&mut self, pass: &mut Pass, side: &Side) -> Result<()> {
        let blocks = std::mem::take(&mut pass.waiting);
        let held = blocks.iter().map(SelectedBlock::bytes).sum();
        for piece in Pieces::in_order(blocks).map(Rc::new) {
            self.context.meter.step()?;
            for span in &piece.spans {
                if span.times.1 < side.window.start {
                    pass.depends_on.start = span.times.1;
                } else if span.times.1 >= side.window.end && pass.is_unsettled() {
                    pass.depends_on.end = span.times.1;
                }
                pass.walk.step(&piece, span);
            }
            self.fold_contributions(pass)?;
        }
        self.context.meter.release(held);
        Ok(())
    }

    fn fold_contributions(&mut self, pass: &mut Pass) -> Result<()> {
        for contribution in pass.walk.take_contributions() {
            let Contribution { owner: piece, amount, location, error, further_readings } = contribution;
            let parts = piece.divide(&amount, location);
            if parts.is_empty() {
                self.end_stretch(pass)?;
            }
            for part in parts {
                if !part.amount.is_point() {
                    self.folds.doubt(
                        part.group,
                        pass.aggregate,
                        &piece.wanted(),
                        &Reach::anytime(Value::ANY),
                    )?;
                }
                let is_whole = part.ends == 0;
                if !is_whole || pass.stretch.as_ref().is_some_and(|stretch| stretch.group != part.group) {
                    self.end_stretch(pass)?;
                }
                let stretch = pass.stretch.get_or_insert_with(|| Stretch {
                    group: part.group,
                    amount: Interval::default(),
                    error: Number::ZERO,
                    rounded_readings: part.ends.max(2),
                    sure: part.sure,
                });
                stretch.amount = stretch.amount.plus(&part.amount);
                stretch.error = (&stretch.error).max(&error).clone();
                stretch.rounded_readings += further_readings;
                if !is_whole {
                    self.end_stretch(pass)?;
                }
            }
        }
        Ok(())
    }

    fn end_stretch(&mut self, pass: &mut Pass) -> Result<()> {
        let Some(Stretch { group, amount, error, rounded_readings, sure }) = pass.stretch.take() else {
            return Ok(());
        };
        let error = &error * &i128::from(rounded_readings).into();
        let amount =
            Interval::new((&amount.low - &error).max(Number::ZERO), amount.estimate, &amount.high + &error);
        let once = if sure { Volume::exactly(1) } else { Volume { sure: 0, maybe: 1, expected: 1.0 } };
        self.folds.add(group, pass.aggregate, &Portion::of(amount, once))
    }
}

/// Returns which readings of a column's block the runs select, by rising reading.
fn shares(sheet: &Sheet<'_>, column: &Column<'_>, index: usize, runs: &[Run]) -> Vec<Share> {
    let block = column.blocks[index];
    let inside = runs.iter().filter_map(|run| match column.place(run.rows.start) {
        Place::In { block, .. } if block != index => None,
        Place::Absent => None,
        place => Some((run.group?, run, place)),
    });
    if sheet.placed {
        let reading = |row: u32| match &block.rows {
            Presence::All => row,
            Presence::Rows(rows) => rows.partition_point(|present| *present < row) as u32,
        };
        let share = |(group, run, _): (usize, &Run, Place)| Share {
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
        let rows = if place == Place::Scattered { sheet.group.rows } else { count };
        *rows_lacking.entry(group).or_insert(i128::from(rows)) -= run.volume.sure;
    }
    rows_lacking
        .into_iter()
        .map(|(group, lacking)| Share { group, readings: 0..count, sure: lacking == 0 })
        .collect()
}

//! The first stage of a query. It reads stored readings, which are merged lossily: a row's values and time may be known only within
//! bounds, so it may be uncertain whether the row counts.
//!
//! Each *side* of the plan (a stream with its filters; a join has two) is read one *member* at a time, which is
//! a device with the static rows joined to it. [`group_view`] lays out a *stored group*, a device's rows in one
//! period, as a table, and the [`selector`] divides that into runs of rows that certainly count, possibly count
//! or do not count. The runs are fed to aggregates ([`items`], [`over_time`], [`counter`]), made into a
//! [`listing`], or gathered into [`compound`] items to be joined; whole periods skip all that where their [`totals`] suffice, and a
//! [`search`] reads only the earliest or the latest stored groups. The times of single rows come from [`timed_rows`].
//!
//! A `group` number in this module is a group of GROUP BY, not a stored group.

mod bucket_cache;
mod changes;
mod compound;
mod counter;
mod group_view;
mod held_total;
mod held_value;
mod items;
mod join;
mod keys;
mod listing;
mod members;
mod output;
mod over_time;
mod pairs;
mod reading_rows;
mod search;
mod selector;
mod shares;
mod subtotals;
mod timed_rows;
mod totals;

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use group_view::GroupView;
pub use keys::{Keys, possible_keys};
use members::Member;
use output::Output;
pub use output::{Findings, Origin, RowSink, ScannedRow};
pub use reading_rows::ReadingRow;
use weir_cdm::frame::Period;
use weir_cdm::time::Time;

use crate::aggregate::portion::{Position, Volume};
use crate::aggregate::{Accumulators, Existence, Extent};
use crate::answer::WantedBlock;
use crate::error::Result;
use crate::expr::all_hold;
use crate::options::{Options, ResourceMeter};
use crate::plan::{Field, Function, Pass, Plan, Side};
use crate::source::{DataSource, Missing, SourceError, Visitor};
use crate::value::Value;

/// What every step of one query works with.
#[derive(Clone, Copy)]
struct Context<'a> {
    plan: &'a Plan,
    source: &'a dyn DataSource,
    options: &'a Options<'a>,
    meter: &'a ResourceMeter<'a>,
}

/// What a query has gathered so far.
struct Scan<'a> {
    context: Context<'a>,
    /// The current value of each slot: a column, key or aggregate that expressions refer to by index.
    slots: Vec<Value>,
    /// The numbers given to the groups of GROUP BY so far.
    keys: Keys,
    accumulators: Accumulators<'a>,
    rows: Output<'a>,
    findings: Findings,
    /// For each gateway, the query's window widened to cover the readings outside it that were used to judge
    /// its counters. Readings that are missing there also make the answer incomplete.
    counter_windows: BTreeMap<String, Range<Time>>,
}

/// Passes the slots of each row or group of a prepared plan to `each`, without the steps that follow grouping.
pub fn visit_rows(
    plan: &Plan,
    source: &dyn DataSource,
    options: &Options<'_>,
    each: impl FnMut(&[Value]) -> Result<()>,
) -> Result<()> {
    struct Visit<F>(F);
    impl<F: FnMut(&[Value]) -> Result<()>> RowSink for Visit<F> {
        fn push(&mut self, row: ScannedRow<'_>) -> Result<()> {
            self.0(row.slots)
        }
    }
    run(plan, source, options, &ResourceMeter::new(options), &mut Visit(each)).map(drop)
}

/// Reads the sides of a prepared plan, and sends its rows or its groups to `sink`.
pub fn run(
    plan: &Plan,
    source: &dyn DataSource,
    options: &Options<'_>,
    meter: &ResourceMeter<'_>,
    sink: &mut dyn RowSink,
) -> Result<Findings> {
    let mut scan = Scan {
        context: Context { plan, source, options, meter },
        slots: vec![Value::ANY; plan.slots.len()],
        keys: Keys::default(),
        accumulators: Accumulators::new(plan, meter),
        rows: Output { sink, origin: Origin::default() },
        findings: Findings::default(),
        counter_windows: BTreeMap::new(),
    };
    // Aggregates without GROUP BY return one row, even if there are no readings.
    if plan.grouped && plan.keys.is_empty() {
        let only = scan.keys.intern(Vec::new(), meter)?;
        let sure = true;
        scan.accumulators.note_rows(only, sure);
    }
    match &plan.join {
        Some(_) => plan.passes().iter().try_for_each(|pass| scan.join(pass))?,
        None => scan.single(&plan.sides[0])?,
    }
    scan.finish_groups()?;
    Ok(Findings { missing: scan.context.missing(&scan.counter_windows)?, ..scan.findings })
}

/// Returns the shortest range that holds both.
fn hull(one: &Range<Time>, other: &Range<Time>) -> Range<Time> {
    one.start.min(other.start)..one.end.max(other.end)
}

/// Returns the first instant after a period.
fn end_of(period: Period) -> Time {
    period.start.saturating_add(period.length)
}

impl Scan<'_> {
    /// Scans a query that does not join two streams.
    fn single(&mut self, side: &Side) -> Result<()> {
        let plan = self.context.plan;
        let members = self.context.members(side)?;
        // The pass without a FILTER comes last, so that it need not search for groups that the others have found.
        plan.passes().iter().rev().try_for_each(|pass| self.single_pass(pass, &members))
    }

    /// Reads those of the members that the pass selects, and lists their rows or feeds its aggregates.
    fn single_pass(&mut self, pass: &Pass, members: &[Member]) -> Result<()> {
        let plan = self.context.plan;
        let side = &pass.sides[0];
        self.accumulators.start_pass(pass);
        let selected = members.iter().filter(|member| members::passes(side, member, &mut self.slots));
        let members: Vec<_> = selected.cloned().collect();
        if self.rows.is_full() || (side.stream.is_some() && side.window.is_empty()) {
            return Ok(());
        }
        match plan.shortcuts(pass) {
            None => self.scan_all_items(side, &members)?,
            Some(shortcuts) => {
                self.search(side, &members, &shortcuts)?;
                if let Some(aggregates) = &shortcuts.totals {
                    self.fold_totals(side, &members, aggregates)?;
                }
            }
        }
        for member in &members {
            member.load(side, &mut self.slots);
            for &index in &pass.aggregates {
                match plan.aggregates[index].function {
                    Function::OverTime { measure, hold_nanos, .. } => {
                        self.fold_over_time(side, member, index, measure, hold_nanos)?;
                    }
                    Function::Counter(metric) => self.fold_counter(side, member, index, metric)?,
                    Function::Changes => self.fold_changes(side, member, index)?,
                    // The other aggregates were fed above.
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Lists or aggregates everything in the window, member by member.
    fn scan_all_items(&mut self, side: &Side, members: &[Member]) -> Result<()> {
        let plan = self.context.plan;
        if !plan.grouped && side.stream.is_some() {
            return self.list(side, members);
        }
        let inputs =
            items::inputs(plan, (0..plan.aggregates.len()).filter(|index| self.accumulators.is_fed(*index)));
        for member in members {
            if self.rows.is_full() {
                break;
            }
            member.load(side, &mut self.slots);
            if member.device.is_none() {
                self.static_row(side, member)?;
            } else {
                self.fold_items(side, member, side.window.clone(), &inputs, |_| true)?;
            }
        }
        Ok(())
    }

    /// Takes one row of a query that has only static tables.
    fn static_row(&mut self, side: &Side, member: &Member) -> Result<()> {
        let Context { plan, meter, .. } = self.context;
        let truth = all_hold(&side.row_filter, &self.slots);
        let volume = Volume::exactly(1).doubted_if(!truth.is_certain());
        if !truth.yes {
            Ok(())
        } else if plan.grouped {
            let key = plan
                .keys
                .iter()
                .map(|key| keys::only_scalar(plan, key, &self.slots))
                .collect::<Result<_>>()?;
            let group = self.keys.intern(key, meter)?;
            let blocks_to_fetch = &[];
            self.fold_slots(group, volume, member.rank, blocks_to_fetch)
        } else {
            self.rows.push(&self.slots, volume.sure > 0, |_| Vec::new())
        }
    }

    /// Feeds the pass's aggregates with `volume` rows that all have the slots' current values. `rank` orders the rows
    /// for `first` and `last`, and `blocks` are those whose raw readings could narrow an inexact result.
    fn fold_slots(
        &mut self,
        group: usize,
        volume: Volume,
        rank: usize,
        blocks: &[WantedBlock],
    ) -> Result<()> {
        self.accumulators.note_rows(group, volume.sure > 0);
        for (index, aggregate) in self.context.plan.aggregates.iter().enumerate() {
            let position = Position { time: 0, device: rank, slice: 0, row: 0 };
            if !self.accumulators.is_fed(index) {
                continue;
            }
            self.accumulators.feed_row(group, index, &self.slots, volume, position, position)?;
            for argument in aggregate.arguments().filter(|_| !blocks.is_empty()) {
                let extent = Extent::anytime(argument.eval(&self.slots).into_owned());
                if items::is_doubtful(&aggregate.function, &extent.value, volume) {
                    self.accumulators.record_doubt(group, index, blocks, &extent)?;
                }
            }
        }
        Ok(())
    }

    /// Turns each group that may exist into a row, in the order of the keys.
    fn finish_groups(&mut self) -> Result<()> {
        let plan = self.context.plan;
        for (key, group) in std::mem::take(&mut self.keys).into_sorted().filter(|_| plan.grouped) {
            self.context.meter.step()?;
            let existence = self.accumulators.existence(group);
            if existence == Existence::None || self.rows.is_full() {
                continue;
            }
            let blocks = self.accumulators.finish_into(group, &key, &mut self.slots);
            self.rows.push(&self.slots, existence == Existence::Certain, |slot| blocks[slot].clone())?;
        }
        Ok(())
    }
}

impl Context<'_> {
    /// Runs one of the source's scans with a visitor that may fail, and that returns whether to go on.
    fn visit<T>(
        &self,
        scan: impl FnOnce(Visitor<'_, T>) -> Result<(), SourceError>,
        mut each: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        scan(&mut |found| match self.meter.step().and_then(|()| each(found)) {
            Ok(true) => ControlFlow::Continue(()),
            other => {
                outcome = other.map(drop);
                ControlFlow::Break(())
            }
        })?;
        outcome
    }

    /// Visits the member's stored groups that overlap the window, for as long as `each` returns true.
    fn visit_groups(
        &self,
        side: &Side,
        member: &Member,
        window: Range<Time>,
        mut each: impl FnMut(&GroupView<'_>) -> Result<bool>,
    ) -> Result<()> {
        let Some(device) = member.device.as_ref().filter(|_| !window.is_empty()) else { return Ok(()) };
        let columns: Vec<_> =
            side.measures.iter().map(|slot| member.series(&self.plan.slots[*slot])).collect();
        // A drill-down may need any series, for the sake of its times.
        let series: Vec<_> = match self.options.within {
            Some(_) => device.series.iter().map(|series| series.id).collect(),
            None => columns.iter().flatten().copied().collect(),
        };
        self.visit(
            |visit| self.source.timed_groups(device.id, &series, window, visit),
            |group| each(&GroupView::new(&group, side, &columns, member.rank)),
        )
    }

    /// Returns the missing readings that could matter to the query's tables, times and gateways.
    fn missing(&self, counter_windows: &BTreeMap<String, Range<Time>>) -> Result<Vec<Missing>> {
        let mut all = Vec::new();
        for side in self.plan.sides.iter().filter(|side| !side.window.is_empty()) {
            let Some(stream) = &side.stream else { continue };
            let mut slots = vec![Value::ANY; self.plan.slots.len()];
            let mut found = self.source.missing(stream, side.window.clone())?;
            let widest = counter_windows.values().fold(side.window.clone(), |all, one| hull(&all, one));
            if !counter_windows.is_empty() {
                let matters = |gap: &Missing| {
                    counter_windows.get(&gap.gateway).is_some_and(|own| gap.lies_between(own))
                };
                found.extend(self.source.deleted(stream, widest.clone())?.into_iter().filter(matters));
            }
            if widest != side.window {
                for outside in self.source.missing(stream, widest)? {
                    let matters =
                        counter_windows.get(&outside.gateway).is_some_and(|own| outside.lies_between(own));
                    if matters && !found.contains(&outside) {
                        found.push(outside);
                    }
                }
            }
            for missing in found {
                for slot in side.slots.iter().filter(|slot| self.plan.slots[**slot].field == Field::Gateway) {
                    slots[*slot] = Value::text(&missing.gateway);
                }
                if all_hold(side.device_filter.iter().chain(&side.row_filter), &slots).yes {
                    all.push(missing);
                }
            }
        }
        if self.plan.join.is_some() {
            let mut seen = std::collections::HashSet::new();
            all.retain(|missing| seen.insert(missing.clone()));
        }
        Ok(all)
    }
}

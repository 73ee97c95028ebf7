//! Gathers selected rows into *compound items*, which are the rows of a listing (a query that does not group)
//! and the inputs of a join. This is projection in "Processing Distributed Compound-Data Streams".
//!
//! Each measure is stored as *items*, which merge successive readings into a *band* that holds their values.
//! The items of different measures end at different rows. A compound item is the rows that share an item in
//! every measure that the query names, so it has one band for each.

use std::rc::Rc;

use weir_cdm::time::Time;

use super::group_view::{GroupView, Place};
use super::keys::Keys;
use super::members::Member;
use super::selector::{RowRun, Selector, by_group};
use super::{Context, Scan};
use crate::aggregate::portion::Volume;
use crate::answer::WantedBlock;
use crate::error::Result;
use crate::interval::Interval;
use crate::plan::{Field, Plan, Side};
use crate::time_bounds::TimeBounds;
use crate::value::Value;

/// Selected rows that lie in one item of every measure, and in one group.
pub struct Compound {
    /// For each of the side's slots, a value that holds for all the rows.
    values: Vec<Value>,
    /// The number of the rows' GROUP BY key, or in a join, of this side's part of it.
    pub group: usize,
    /// The same rows, divided wherever the bounds on their times change.
    pub runs: Vec<RowRun>,
    /// How many rows certainly count, and how many more may.
    pub volume: Volume,
    pub times: TimeBounds,
    /// The slice and the period's start, which identify the stored group among its device's. It is `None` if the
    /// rows' numbers may depend on the query.
    pub stored_group: Option<(i64, Time)>,
    /// The stored blocks whose raw readings, if fetched from the gateway, could narrow the answer.
    pub blocks: Rc<[WantedBlock]>,
}

impl Compound {
    /// Writes the item's values into the side's slots.
    pub fn load(&self, side: &Side, slots: &mut [Value]) {
        for (slot, value) in side.slots.iter().zip(&self.values) {
            slots[*slot] = value.clone();
        }
    }

    /// Sets the columns `time`, `last_time` and `readings`, which describe the item as a row of a listing.
    pub fn describe(&self, plan: &Plan, side: &Side, volume: Volume, slots: &mut [Value]) {
        let mut sure = self.runs.iter().filter(|run| run.volume.sure > 0).map(RowRun::timed);
        let first = sure.clone().next().map_or(self.times, |timed| timed.first_row().times);
        let last = sure.next_back().map_or(self.times, |timed| timed.last_row().times);
        for &slot in &side.slots {
            slots[slot] = match plan.slots[slot].field {
                Field::Time => {
                    Interval::of_times(TimeBounds { first: self.times.first, last: first.last }).into()
                }
                Field::LastTime => {
                    Interval::of_times(TimeBounds { first: last.first, last: self.times.last }).into()
                }
                Field::Readings => volume.interval().into(),
                _ => continue,
            };
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.values[..]) + size_of_val(&self.runs[..])
    }
}

impl Context<'_> {
    /// Visits a member's compound items, a stored group at a time, for as long as `each` returns true.
    pub(super) fn compounds(
        &self,
        side: &Side,
        member: &Member,
        keys: &mut Keys,
        mut each: impl FnMut(Compound) -> Result<bool>,
    ) -> Result<()> {
        let mut selector = Selector::new(*self, side);
        let mut slots = vec![Value::ANY; self.plan.slots.len()];
        member.load(side, &mut slots);
        self.visit_groups(side, member, side.window.clone(), |view| {
            self.compounds_of(side, view, &mut selector, &mut slots, keys, |compound, _| each(compound))
        })
    }

    /// Visits the compound items of one stored group, each with the slots that hold its values. Returns false as
    /// soon as `each` does.
    fn compounds_of(
        &self,
        side: &Side,
        view: &GroupView<'_>,
        selector: &mut Selector<'_>,
        slots: &mut [Value],
        keys: &mut Keys,
        mut each: impl FnMut(Compound, &mut [Value]) -> Result<bool>,
    ) -> Result<bool> {
        let with_times = true;
        let blocks: Rc<[WantedBlock]> = match self.options.within {
            Some(_) => view.wanted(&side.measures, with_times).into(),
            None => Rc::default(),
        };
        let mut runs = selector.runs(view, slots, keys)?;
        for (group, runs) in by_group(&mut runs) {
            for runs in runs.chunk_by(|left, right| in_same_items(view, left, right)) {
                self.meter.step()?;
                let times = runs.iter().fold(runs[0].times, |all, run| all.hull(run.times));
                view.load_selected(side, runs[0].rows.start, times, self.plan.grouped, slots);
                let values = side.slots.iter().map(|slot| slots[*slot].clone()).collect();
                let volume = runs.iter().map(|run| run.volume).sum();
                let stored_group = view.placed.then_some((view.group.slice, view.group.period.start));
                let compound = Compound {
                    values,
                    group,
                    runs: runs.to_vec(),
                    volume,
                    times,
                    stored_group,
                    blocks: blocks.clone(),
                };
                if !each(compound, slots)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// Returns whether two runs lie in the same item of every measure. Rows with no reading have no items, and
/// are told apart as far as the clock allows.
fn in_same_items(view: &GroupView<'_>, left: &RowRun, right: &RowRun) -> bool {
    let mut places =
        view.columns.iter().map(|column| (column.place(left.rows.start), column.place(right.rows.start)));
    let any_item = places.clone().any(|(place, _)| place != Place::Absent);
    any_item && places.all(|(left, right)| left == right)
}

impl Scan<'_> {
    /// Lists the compound items of one stored group, until the result is full.
    pub(super) fn list_items(
        &mut self,
        side: &Side,
        view: &GroupView<'_>,
        selector: &mut Selector<'_>,
    ) -> Result<()> {
        let context = self.context;
        let each = |compound: Compound, slots: &mut [Value]| {
            compound.describe(context.plan, side, compound.volume, slots);
            self.findings.has_merged_items |= compound.volume.most() > 1;
            self.rows.push(slots, compound.volume.sure > 0, |_| compound.blocks.to_vec())?;
            Ok(!self.rows.is_full())
        };
        context.compounds_of(side, view, selector, &mut self.slots, &mut self.keys, each).map(drop)
    }
}

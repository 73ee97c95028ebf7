//! Projection (Definition 3): selected rows as compound items of the measures that the query names.

use std::rc::Rc;

use weir_cdm::time::Time;

use super::keys::Keys;
use super::members::Member;
use super::selector::{Run, Selector, by_group};
use super::sheet::{Place, Sheet};
use super::{Context, Scan};
use crate::aggregate::portion::Volume;
use crate::answer::Wanted;
use crate::error::Result;
use crate::interval::Interval;
use crate::plan::{Field, Plan, Side};
use crate::value::Value;

/// Selected rows that lie in one item of every measure, and in one group.
pub struct Compound {
    /// For each of the side's slots, a value that holds for all the rows.
    values: Vec<Value>,
    pub group: usize,
    pub runs: Vec<Run>,
    pub volume: Volume,
    pub times: (Time, Time),
    /// For a drill-down, the blocks that it comes from.
    pub blocks: Rc<[Wanted]>,
}

impl Compound {
    pub fn load(&self, side: &Side, slots: &mut [Value]) {
        for (slot, value) in side.slots.iter().zip(&self.values) {
            slots[*slot] = value.clone();
        }
    }

    /// Sets the columns that describe it as a row of a listing.
    pub fn describe(&self, plan: &Plan, side: &Side, volume: Volume, slots: &mut [Value]) {
        let mut sure = self.runs.iter().filter(|run| run.volume.sure > 0).map(|run| run.times);
        let (first, last) =
            (sure.clone().next().unwrap_or(self.times), sure.next_back().unwrap_or(self.times));
        for &slot in &side.slots {
            slots[slot] = match plan.slots[slot].field {
                Field::Time => Interval::of_times(self.times.0, first.1).into(),
                Field::LastTime => Interval::of_times(last.0, self.times.1).into(),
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
    /// Hands over a member's compounds, a stored group at a time, for as long as `each` wants more.
    pub(super) fn compounds(
        &self,
        side: &Side,
        member: &Member,
        keys: &mut Keys,
        mut each: impl FnMut(Compound) -> Result<bool>,
    ) -> Result<()> {
        let (mut selector, mut slots) = (Selector::new(*self, side), vec![Value::ANY; self.plan.slots.len()]);
        member.load(side, &mut slots);
        self.sheets(side, member, side.window.clone(), |sheet| {
            let blocks: Rc<[Wanted]> = match self.options.within {
                Some(_) => sheet.wanted(&side.measures, true).into(),
                None => Rc::default(),
            };
            let mut runs = selector.runs(sheet, &mut slots, keys)?;
            for (group, runs) in by_group(&mut runs) {
                for runs in runs.chunk_by(|left, right| in_same_items(sheet, left, right)) {
                    self.meter.step()?;
                    let times = runs
                        .iter()
                        .fold(runs[0].times, |all, run| (all.0.min(run.times.0), all.1.max(run.times.1)));
                    sheet.load_selected(side, runs[0].rows.start, times, self.plan.grouped, &mut slots);
                    let values = side.slots.iter().map(|slot| slots[*slot].clone()).collect();
                    let volume = runs.iter().map(|run| run.volume).sum();
                    if !each(Compound {
                        values,
                        group,
                        runs: runs.to_vec(),
                        volume,
                        times,
                        blocks: blocks.clone(),
                    })? {
                        return Ok(false);
                    }
                }
            }
            Ok(true)
        })
    }
}

/// With no measure there are no items, and rows are told apart as far as the clock allows.
fn in_same_items(sheet: &Sheet<'_>, left: &Run, right: &Run) -> bool {
    let mut places =
        sheet.columns.iter().map(|column| (column.place(left.rows.start), column.place(right.rows.start)));
    let any_item = places.clone().any(|(place, _)| place != Place::Absent);
    any_item && places.all(|(left, right)| left == right)
}

impl Scan<'_> {
    pub(super) fn list(&mut self, side: &Side, member: &Member) -> Result<()> {
        let context = self.context;
        context.compounds(side, member, &mut self.keys, |compound| {
            compound.load(side, &mut self.slots);
            compound.describe(context.plan, side, compound.volume, &mut self.slots);
            self.rows.push(&self.slots, compound.volume.sure > 0, |_| compound.blocks.to_vec())?;
            Ok(!self.rows.is_full())
        })
    }
}

//! Aggregates over the frame of each row.

use super::Partition;
use super::frame::FrameRows;
use super::range_tree::RangeTree;
use super::totals::Total;
use crate::aggregate::portion::Volume;
use crate::aggregate::{Accumulators, Extent};
use crate::error::Result;
use crate::plan::{Aggregate, Frame, Plan};
use crate::value::Value;

impl Partition<'_> {
    pub(super) fn aggregates(&self, aggregate: &Aggregate, frame: &Frame) -> Result<Vec<Value>> {
        if !aggregate.function.is_totalled() {
            let plan = Plan { aggregates: vec![aggregate.clone()], ..Plan::default() };
            // These take a step for each row of a frame, so a row that is only possible is not given a result of its own.
            let is_special = |_| false;
            return self.over_frames(frame, is_special, |rows| {
                self.meter.with_scratch_memory(|| self.accumulate(&plan, rows))
            });
        }
        let argument = aggregate.filtered_argument();
        let values = self.map(|index| Ok(self.value(&argument, index).into_owned()))?;
        values.iter().try_for_each(|value| aggregate.check_known(value))?;
        let totals =
            RangeTree::new(self.len(), |index| Total::of(&values[index], self.is_certain(index)), Total::add);
        // The current row is taken to exist, which sets its result apart if the row is only possible.
        let is_special = |index| !self.is_certain(index);
        self.over_frames(frame, is_special, |rows| {
            let exists = true;
            let mut total = rows.own.map(|own| Total::of(&values[own], exists)).unwrap_or_default();
            for (range, is_sure) in rows.parts() {
                let part = totals.of(range);
                total.add(&if is_sure { part } else { part.doubted() });
            }
            Ok(total.result(&aggregate.function))
        })
    }

    /// Returns the result of `aggregate` for the frame of every row. Rows that have the same frame share the work,
    /// unless they are special.
    fn over_frames(
        &self,
        frame: &Frame,
        is_special: impl Fn(usize) -> bool,
        aggregate: impl Fn(&FrameRows) -> Result<Value>,
    ) -> Result<Vec<Value>> {
        let mut previous = None;
        self.map(|index| {
            let rows = FrameRows::of(self.ranking, frame, index);
            if rows.own.is_none() || !rows.sure.contains(&index) || is_special(index) {
                return aggregate(&rows);
            }
            let ranges = [rows.sure.clone(), rows.possible.clone()];
            let value = match previous.take() {
                Some((same, value)) if same == ranges => value,
                _ => aggregate(&rows)?,
            };
            previous = Some((ranges, value.clone()));
            Ok(value)
        })
    }

    /// Feeds each row of a frame to the only aggregate of `plan`.
    fn accumulate(&self, plan: &Plan, rows: &FrameRows) -> Result<Value> {
        let mut accumulators = Accumulators::new(plan, self.meter);
        let (group, aggregate) = (0, 0);
        let Extent { earliest, latest, .. } = Extent::anytime(Value::NULL);
        let others = rows
            .parts()
            .flat_map(|(range, is_sure)| range.map(move |index| (index, is_sure && self.is_certain(index))));
        for (index, is_sure) in others.chain(rows.own.map(|own| (own, self.is_certain(own)))) {
            self.meter.step()?;
            let volume = Volume::exactly(1).doubted_if(!is_sure);
            accumulators.feed_row(group, aggregate, self.slots(index), volume, earliest, latest)?;
        }
        Ok(accumulators.finish(group, aggregate).0)
    }
}

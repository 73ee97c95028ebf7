//! GROUP BY and aggregates over rows of intervals, with the same accumulators as the first stage.

use std::collections::BTreeSet;

use weir_cdm::decimal::Rounding;
use weir_cdm::time::Time;

use super::Executor;
use super::pipeline::Pipeline;
use crate::aggregate::portion::Position;
use crate::aggregate::{Accumulators, Existence};
use crate::error::Result;
use crate::plan::Plan;
use crate::scan::{Keys, Origin, RowSink, ScannedRow, possible_keys};
use crate::value::Value;

impl Executor<'_> {
    /// Sends each group that may exist down the pipeline, in the order of the keys.
    pub(super) fn aggregate_rows(&self, plan: &Plan, pipeline: &mut Pipeline<'_, '_>) -> Result<()> {
        let meter = self.meter;
        let mut keys = Keys::default();
        let mut accumulators = Accumulators::new(plan, meter);
        let mut filled_groups = BTreeSet::new();
        // Aggregates without GROUP BY return one row, even if there are no rows to aggregate.
        if plan.keys.is_empty() {
            let sure = true;
            accumulators.note_rows(keys.intern(Vec::new(), meter)?, sure);
        }
        let mut arrival = 0;
        self.selected_rows(plan, &mut |slots, rows| {
            meter.step()?;
            arrival += 1;
            let [earliest, latest] = positions(plan, slots, arrival);
            let possible = possible_keys(plan, &plan.keys, slots, meter)?;
            let volume = rows.volume.shared_among(possible.len());
            for key in possible {
                let group = keys.intern(key, meter)?;
                accumulators.note_rows(group, volume.sure > 0);
                if rows.filled {
                    filled_groups.insert(group);
                }
                for aggregate in 0..plan.aggregates.len() {
                    accumulators.feed_row(group, aggregate, slots, volume, earliest, latest)?;
                }
            }
            Ok(true)
        })?;
        let mut slots = vec![Value::ANY; plan.slots.len()];
        for (key, group) in keys.into_sorted() {
            if pipeline.is_full() {
                break;
            }
            meter.step()?;
            let certain = accumulators.existence(group) == Existence::Certain;
            accumulators.finish_into(group, &key, &mut slots);
            let row = ScannedRow {
                slots: &slots,
                certain,
                origin: Origin::default(),
                blocks_behind: &|_| Vec::new(),
            };
            pipeline.take(row, filled_groups.contains(&group))?;
        }
        Ok(())
    }
}

/// Returns bounds on a row's place in the order of `first` and `last`. Rows with equal times keep the order in which
/// they arrive, and a row without a time may be anywhere.
fn positions(plan: &Plan, slots: &[Value], arrival: i64) -> [Position; 2] {
    let time = plan.pick_time.as_ref().map(|time| time.eval(slots));
    let ends = match time.as_deref().filter(|time| !time.nullable).and_then(Value::interval) {
        Some(interval) => [interval.low.to_time(Rounding::Down), interval.high.to_time(Rounding::Up)],
        None => [Time::MIN, Time::MAX],
    };
    ends.map(|time| Position { time, device: 0, slice: arrival, row: 0 })
}

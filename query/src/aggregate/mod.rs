//! The running state of every aggregate of every group of GROUP BY.
//!
//! Readings are stored merged, so the scan feeds in values that are known only by their bounds, and that may or
//! may not count. Each [`Accumulator`] turns those into an interval that holds the true result.
//! [`Accumulators`] also records which *blocks* (a series' stored readings of one period) leave each result in
//! doubt, so that their raw readings can be fetched from the gateway to narrow it.

mod basic;
mod correlation;
mod joined_text;
mod percentile;
mod picks;
pub mod portion;
mod variance;

use std::collections::BTreeMap;

use portion::{End, Observation, Portion, Position, Volume};
use weir_cdm::time::Time;

use crate::answer::WantedBlock;
use crate::error::Result;
use crate::expr::all_hold;
use crate::interval::Interval;
use crate::options::ResourceMeter;
use crate::plan::{Field, Function, Pass, Plan};
use crate::value::{Scalar, Value};

/// The state of one aggregate of one group. An implementation overrides one of `add`, `add_pair` and `observe`.
trait Accumulator {
    /// Takes numeric readings. Returns by how many bytes the state grew.
    fn add(&mut self, _: &Portion) -> usize {
        0
    }

    /// Takes pairs of numeric readings.
    fn add_pair(&mut self, _x: &Interval, _y: &Interval, _: Volume) {}

    /// Takes a value of any type. Returns by how many bytes the state grew.
    fn observe(&mut self, _: &Observation) -> usize {
        0
    }

    /// Returns the result. It is called once.
    fn finish(&mut self) -> Value;

    /// Returns whether knowing the readings in this extent exactly could narrow the result.
    fn depends_on(&self, _: &Extent, _result: &Interval) -> bool {
        true
    }

    /// Returns a time beyond which no reading can change the result, if one is known: no later reading for `first`
    /// and `min(time)`, and no earlier one for `last` and `max(time)`. It means nothing for other aggregates.
    fn horizon(&self) -> Option<Time> {
        None
    }
}

/// Where some readings lie, in value and in the order of time.
#[derive(Clone)]
pub struct Extent {
    pub value: Value,
    pub earliest: Position,
    pub latest: Position,
}

/// Whether a group has readings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Existence {
    #[default]
    None,
    Possible,
    Certain,
}

/// The accumulators of a query. Groups are numbered by the scan, and aggregates by the plan.
pub struct Accumulators<'a> {
    plan: &'a Plan,
    meter: &'a ResourceMeter<'a>,
    /// Whether each group has rows.
    existence: Vec<Existence>,
    /// Ordered by group and then by aggregate. Each is made when it is first fed.
    accumulators: Vec<Option<Box<dyn Accumulator>>>,
    /// For the index of an accumulator, the blocks whose raw detail would tell it more.
    doubts: BTreeMap<usize, BTreeMap<WantedBlock, Extent>>,
    /// During a pass, whether it feeds each aggregate. The rows that a pass feeds have passed its FILTER.
    fed: Option<Vec<bool>>,
    /// Whether the current pass has a FILTER, and so cannot tell which groups may exist.
    is_filtered: bool,
}

fn new_accumulator(function: &Function) -> Box<dyn Accumulator> {
    match function {
        Function::Count | Function::Changes => Box::<basic::Count>::default(),
        Function::Distinct => Box::<picks::Distinct>::default(),
        Function::Sum | Function::Counter(_) | Function::OverTime { mean: false, .. } => {
            Box::<basic::Sum>::default()
        }
        Function::Avg | Function::OverTime { mean: true, .. } => Box::<basic::Mean>::default(),
        Function::Min => Box::new(basic::Extreme::new(End::Low)),
        Function::Max => Box::new(basic::Extreme::new(End::High)),
        Function::MinText => Box::new(picks::TextExtreme::new(End::Low)),
        Function::MaxText => Box::new(picks::TextExtreme::new(End::High)),
        Function::JoinText(joining) => Box::new(joined_text::JoinedText::new(joining.clone())),
        Function::Pair(statistic) => Box::new(correlation::Correlation::new(*statistic)),
        Function::Percentile { fraction, interpolate } => {
            Box::new(percentile::Percentile::new(fraction.clone(), *interpolate))
        }
        Function::Variance { sample, root } => Box::new(variance::Variance::new(*sample, *root)),
        Function::First | Function::Last => {
            let reversed = matches!(function, Function::Last);
            Box::new(picks::First::new(reversed))
        }
    }
}

impl Extent {
    /// Returns the extent of readings whose position is unknown or does not matter.
    pub fn anytime(value: Value) -> Self {
        Self {
            value,
            earliest: Position { time: i64::MIN, device: 0, slice: i64::MIN, row: 0 },
            latest: Position { time: i64::MAX, device: usize::MAX, slice: i64::MAX, row: u32::MAX },
        }
    }
}

impl<'a> Accumulators<'a> {
    pub fn new(plan: &'a Plan, meter: &'a ResourceMeter<'a>) -> Self {
        Self {
            plan,
            meter,
            existence: Vec::new(),
            accumulators: Vec::new(),
            doubts: BTreeMap::new(),
            fed: None,
            is_filtered: false,
        }
    }

    /// Says that the rows which follow come from this pass.
    pub fn start_pass(&mut self, pass: &Pass) {
        self.fed =
            Some((0..self.plan.aggregates.len()).map(|index| pass.aggregates.contains(&index)).collect());
        self.is_filtered = pass.is_filtered;
    }

    /// Returns whether the current rows are meant for an aggregate. Without a pass, they are meant for all.
    pub fn is_fed(&self, aggregate: usize) -> bool {
        self.fed.as_ref().is_none_or(|fed| fed[aggregate])
    }

    pub fn existence(&self, group: usize) -> Existence {
        self.existence.get(group).copied().unwrap_or_default()
    }

    /// Notes that the group has rows if `sure` is set, and otherwise that it may have.
    pub fn note_rows(&mut self, group: usize, sure: bool) {
        if self.is_filtered && !sure {
            return;
        }
        if self.existence.len() <= group {
            self.existence.resize(group + 1, Existence::None);
        }
        self.existence[group] =
            self.existence[group].max(if sure { Existence::Certain } else { Existence::Possible });
    }

    /// Returns what [`Accumulator::horizon`] does.
    pub fn horizon(&self, group: usize, aggregate: usize) -> Option<Time> {
        self.accumulators.get(self.index(group, aggregate))?.as_ref()?.horizon()
    }

    fn index(&self, group: usize, aggregate: usize) -> usize {
        group * self.plan.aggregates.len() + aggregate
    }

    fn accumulator(&mut self, group: usize, aggregate: usize) -> Result<&mut Box<dyn Accumulator>> {
        let index = self.index(group, aggregate);
        if let Some(more) = (index + 1).checked_sub(self.accumulators.len()) {
            self.meter.hold(more * size_of::<Box<dyn Accumulator>>())?;
            self.accumulators.resize_with(index + 1, || None);
        }
        Ok(match &mut self.accumulators[index] {
            Some(accumulator) => accumulator,
            empty => {
                let accumulator = new_accumulator(&self.plan.aggregates[aggregate].function);
                self.meter.hold(size_of_val(&*accumulator))?;
                empty.insert(accumulator)
            }
        })
    }

    /// Feeds a portion to an aggregate that takes numbers.
    pub fn add(&mut self, group: usize, aggregate: usize, portion: &Portion) -> Result<()> {
        let grown = self.accumulator(group, aggregate)?.add(portion);
        self.meter.hold(grown)
    }

    /// Feeds an aggregate with `volume` rows that all have the values in `slots`, and lie from `earliest` to `latest`.
    /// It evaluates the arguments, and the FILTER unless a pass has applied that. The aggregate must not have a scan
    /// of its own.
    pub fn feed_row(
        &mut self,
        group: usize,
        aggregate: usize,
        slots: &[Value],
        volume: Volume,
        earliest: Position,
        latest: Position,
    ) -> Result<()> {
        let definition = &self.plan.aggregates[aggregate];
        let truth = all_hold(definition.filter.iter().filter(|_| self.fed.is_none()), slots);
        if !truth.yes {
            return Ok(());
        }
        let volume = volume.doubted_if(!truth.is_certain());
        let value = definition.argument.eval(slots);
        let Some(second) = definition.second.as_ref().map(|second| second.eval(slots)) else {
            return self.feed(
                group,
                aggregate,
                &Extent { value: value.into_owned(), earliest, latest },
                volume,
            );
        };
        definition.check_known(&value)?;
        definition.check_known(&second)?;
        if let Some((y, x)) = value.interval().zip(second.interval()) {
            self.accumulator(group, aggregate)?.add_pair(
                x,
                y,
                volume.doubted_if(value.nullable || second.nullable),
            );
        }
        Ok(())
    }

    /// Feeds readings that share one value, in whichever form the aggregate takes.
    pub fn feed(&mut self, group: usize, aggregate: usize, extent: &Extent, volume: Volume) -> Result<()> {
        let Extent { value, earliest, latest } = extent;
        if value.is_null() {
            return Ok(());
        }
        self.plan.aggregates[aggregate].check_known(value)?;
        let volume = volume.doubted_if(value.nullable);
        if !self.plan.aggregates[aggregate].function.takes_any_type() {
            // Text is only ever counted.
            return self.add(
                group,
                aggregate,
                &Portion::of(value.interval().cloned().unwrap_or_default(), volume),
            );
        }
        let observation = Observation { value: value.clone(), volume, earliest: *earliest, latest: *latest };
        let grown = self.accumulator(group, aggregate)?.observe(&observation);
        self.meter.hold(grown)
    }

    /// Records that these blocks hold readings, within `extent`, that leave the aggregate inexact.
    pub fn record_doubt(
        &mut self,
        group: usize,
        aggregate: usize,
        blocks: &[WantedBlock],
        extent: &Extent,
    ) -> Result<()> {
        for block in blocks {
            // Only the bounds of a number can rule a block out, and texts could fill the memory.
            let value = extent.value.interval().map_or(Value::ANY, |_| extent.value.clone());
            let doubts = self.doubts.entry(self.index(group, aggregate)).or_default();
            if let Some(known) = doubts.get_mut(block) {
                known.value = known.value.either(&value);
                known.earliest = known.earliest.min(extent.earliest);
                known.latest = known.latest.max(extent.latest);
            } else {
                // The first entry of a B-tree allocates a whole node, which has room for 11.
                self.meter
                    .hold(size_of::<(WantedBlock, Extent)>() * if doubts.is_empty() { 11 } else { 2 })?;
                doubts.insert(*block, Extent { value, ..*extent });
            }
        }
        Ok(())
    }

    /// Writes a group's keys and results into their slots. Returns, for each slot, the blocks that [`Self::finish`] does.
    pub fn finish_into(
        &mut self,
        group: usize,
        key: &[Scalar],
        slots: &mut [Value],
    ) -> Vec<Vec<WantedBlock>> {
        let mut blocks = vec![Vec::new(); slots.len()];
        for (index, slot) in self.plan.slots.iter().enumerate() {
            match slot.field {
                Field::Key(part) => slots[index] = (&key[part]).into(),
                Field::Aggregate(aggregate) => (slots[index], blocks[index]) = self.finish(group, aggregate),
                // After grouping, expressions read no column of a table.
                _ => {}
            }
        }
        blocks
    }

    /// Returns the aggregate's value, and the blocks whose raw detail could narrow it. Frees its state.
    pub fn finish(&mut self, group: usize, aggregate: usize) -> (Value, Vec<WantedBlock>) {
        let index = self.index(group, aggregate);
        let accumulator = self.accumulators.get_mut(index).and_then(Option::take);
        let mut accumulator =
            accumulator.inspect(|accumulator| self.meter.release(size_of_val(&**accumulator)));
        let accumulator =
            accumulator.get_or_insert_with(|| new_accumulator(&self.plan.aggregates[aggregate].function));
        let value = accumulator.finish();
        let result = value.interval().cloned().unwrap_or_default();
        let doubts = self.doubts.remove(&index).unwrap_or_default().into_iter();
        (
            value,
            doubts
                .filter(|(_, extent)| accumulator.depends_on(extent, &result))
                .map(|(block, _)| block)
                .collect(),
        )
    }
}

//! The running state of every aggregate of every group.

mod basic;
mod percentile;
mod picks;
pub mod portion;
mod spread;

use std::collections::BTreeMap;

use portion::{End, Portion, Position, Sighting, Volume};

use crate::answer::Wanted;
use crate::error::Result;
use crate::interval::Interval;
use crate::options::Meter;
use crate::plan::{Function, Plan};
use crate::value::Value;

/// One aggregate of one group. It takes either portions or sightings, and says by how many bytes it grew.
trait Fold {
    fn add(&mut self, _: &Portion) -> usize {
        0
    }

    fn see(&mut self, _: &Sighting) -> usize {
        0
    }

    fn finish(&mut self) -> Value;

    /// Whether knowing these readings exactly could narrow the result.
    fn depends_on(&self, _: &Reach, _result: &Interval) -> bool {
        true
    }
}

/// Where in value and in time some doubtful readings lie.
#[derive(Clone)]
pub struct Reach {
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

pub struct Folds<'a> {
    plan: &'a Plan,
    meter: &'a Meter<'a>,
    existence: Vec<Existence>,
    /// By group, and then by aggregate.
    folds: Vec<Option<Box<dyn Fold>>>,
    /// By the index of a fold: the blocks whose raw detail would tell it more.
    doubts: BTreeMap<usize, BTreeMap<Wanted, Reach>>,
}

fn start(function: &Function) -> Box<dyn Fold> {
    match function {
        Function::Count => Box::<basic::Count>::default(),
        Function::Distinct => Box::<picks::Distinct>::default(),
        Function::Sum | Function::Counter(_) | Function::OverTime { mean: false, .. } => {
            Box::<basic::Sum>::default()
        }
        Function::Avg | Function::OverTime { mean: true, .. } => Box::<basic::Mean>::default(),
        Function::Min => Box::new(basic::Extreme::new(End::Low)),
        Function::Max => Box::new(basic::Extreme::new(End::High)),
        Function::Percentile { fraction, between } => {
            Box::new(percentile::Percentile::new(fraction.clone(), *between))
        }
        Function::Spread { sample, root } => Box::new(spread::Spread::new(*sample, *root)),
        Function::First => Box::new(picks::First::new(false)),
        Function::Last => Box::new(picks::First::new(true)),
    }
}

impl Reach {
    pub fn anytime(value: Value) -> Self {
        Self {
            value,
            earliest: (i64::MIN, 0, i64::MIN, 0),
            latest: (i64::MAX, usize::MAX, i64::MAX, u32::MAX),
        }
    }
}

impl<'a> Folds<'a> {
    pub fn new(plan: &'a Plan, meter: &'a Meter<'a>) -> Self {
        Self { plan, meter, existence: Vec::new(), folds: Vec::new(), doubts: BTreeMap::new() }
    }

    pub fn existence(&self, group: usize) -> Existence {
        self.existence.get(group).copied().unwrap_or_default()
    }

    /// Notes that the group has rows, or may have.
    pub fn note_rows(&mut self, group: usize, sure: bool) {
        if self.existence.len() <= group {
            self.existence.resize(group + 1, Existence::None);
        }
        self.existence[group] =
            self.existence[group].max(if sure { Existence::Certain } else { Existence::Possible });
    }

    fn index(&self, group: usize, aggregate: usize) -> usize {
        group * self.plan.aggregates.len() + aggregate
    }

    fn fold(&mut self, group: usize, aggregate: usize) -> Result<&mut Box<dyn Fold>> {
        let index = self.index(group, aggregate);
        if let Some(more) = (index + 1).checked_sub(self.folds.len()) {
            self.meter.hold(more * size_of::<Box<dyn Fold>>())?;
            self.folds.resize_with(index + 1, || None);
        }
        Ok(match &mut self.folds[index] {
            Some(fold) => fold,
            empty => {
                let fold = start(&self.plan.aggregates[aggregate].function);
                self.meter.hold(size_of_val(&*fold))?;
                empty.insert(fold)
            }
        })
    }

    pub fn add(&mut self, group: usize, aggregate: usize, portion: &Portion) -> Result<()> {
        let grown = self.fold(group, aggregate)?.add(portion);
        self.meter.hold(grown)
    }

    /// Feeds readings that share one value, in whichever form the aggregate takes.
    pub fn feed(&mut self, group: usize, aggregate: usize, reach: &Reach, volume: Volume) -> Result<()> {
        let Reach { value, earliest, latest } = reach;
        if value.is_null() {
            return Ok(());
        }
        let volume = volume.doubted_if(value.nullable);
        if !matches!(
            self.plan.aggregates[aggregate].function,
            Function::First | Function::Last | Function::Distinct
        ) {
            // Text is only ever counted.
            return self.add(
                group,
                aggregate,
                &Portion::of(value.interval().cloned().unwrap_or_default(), volume),
            );
        }
        let (sure, most) = (volume.sure > 0, volume.most());
        let sighting = Sighting { value: value.clone(), sure, most, earliest: *earliest, latest: *latest };
        let grown = self.fold(group, aggregate)?.see(&sighting);
        self.meter.hold(grown)
    }

    pub fn doubt(&mut self, group: usize, aggregate: usize, blocks: &[Wanted], reach: &Reach) -> Result<()> {
        for block in blocks {
            let doubts = self.doubts.entry(self.index(group, aggregate)).or_default();
            if let Some(known) = doubts.get_mut(block) {
                known.value = known.value.either(&reach.value);
                (known.earliest, known.latest) =
                    (known.earliest.min(reach.earliest), known.latest.max(reach.latest));
            } else {
                // A tree's first entry takes a whole node.
                self.meter.hold(size_of::<(Wanted, Reach)>() * if doubts.is_empty() { 11 } else { 2 })?;
                doubts.insert(*block, reach.clone());
            }
        }
        Ok(())
    }

    /// The aggregate's value, and the blocks whose raw detail could narrow it. Frees its state.
    pub fn finish(&mut self, group: usize, aggregate: usize) -> (Value, Vec<Wanted>) {
        let index = self.index(group, aggregate);
        let fold = self.folds.get_mut(index).and_then(Option::take);
        let mut fold = fold.inspect(|fold| self.meter.release(size_of_val(&**fold)));
        let fold = fold.get_or_insert_with(|| start(&self.plan.aggregates[aggregate].function));
        let value = fold.finish();
        let result = value.interval().cloned().unwrap_or_default();
        let doubts = self.doubts.remove(&index).unwrap_or_default().into_iter();
        (value, doubts.filter(|(_, reach)| fold.depends_on(reach, &result)).map(|(block, _)| block).collect())
    }
}

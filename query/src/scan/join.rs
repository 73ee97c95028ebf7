//! The sliding-window join (Definition 4 and section 3.3 of "Processing Distributed Compound-Data
//! Streams"). A pair of items stands for V × V pairs of readings, at the cost of one.

use std::collections::HashMap;

use weir_cdm::time::Time;

use super::Scan;
use super::compound::Compound;
use super::keys::{self, Keys};
use super::members::Member;
use crate::aggregate::portion::Volume;
use crate::error::Result;
use crate::expr::all_hold;
use crate::plan::Join;
use crate::value::Part;

/// Each side numbers its own share of a group's key, and a pair of those numbers makes a group.
#[derive(Default)]
struct PairKeys {
    sides: [Keys; 2],
    groups: HashMap<[usize; 2], usize>,
}

impl Scan<'_> {
    pub(super) fn join(&mut self, join: &Join) -> Result<()> {
        let context = self.context;
        let mut keys = PairKeys::default();
        for bucket in
            self.hash_members(join)?.into_iter().filter(|sides| sides.iter().all(|side| !side.is_empty()))
        {
            let (mut arrivals, mut held) = (Vec::new(), 0);
            for (index, members) in bucket.iter().enumerate() {
                for member in members {
                    context.compounds(
                        &context.plan.sides[index],
                        member,
                        &mut keys.sides[index],
                        |compound| {
                            held += compound.bytes();
                            context.meter.hold(compound.bytes())?;
                            arrivals.push((index, compound));
                            Ok(true)
                        },
                    )?;
                }
            }
            self.slide(join, &arrivals, &mut keys)?;
            context.meter.release(held);
            if self.rows.is_full() {
                break;
            }
        }
        Ok(())
    }

    /// Both sides' members, in a bucket for each value of the equal columns. With no such columns
    /// there is one bucket, and the join is a nested loop.
    fn hash_members(&mut self, join: &Join) -> Result<Vec<[Vec<Member>; 2]>> {
        let context = self.context;
        let (mut values, mut buckets) = (Keys::default(), Vec::<[Vec<Member>; 2]>::new());
        for (index, side) in context.plan.sides.iter().enumerate() {
            for member in context.members(side)? {
                member.load(side, &mut self.slots);
                let key =
                    join.equal.iter().map(|pair| keys::only_part(context.plan, &pair[index], &self.slots));
                let key = key.collect::<Result<Vec<_>>>()?;
                if !key.contains(&Part::Null) {
                    let bucket = values.intern(key, context.meter)?;
                    buckets.resize_with(buckets.len().max(bucket + 1), Default::default);
                    buckets[bucket][index].push(member);
                }
            }
        }
        Ok(buckets)
    }

    /// Each item, in the order of time, expires what it has left behind in the other side's window,
    /// probes the rest, and is inserted into its own.
    fn slide(&mut self, join: &Join, arrivals: &[(usize, Compound)], keys: &mut PairKeys) -> Result<()> {
        // With the second side's clock set back by the least lag, a long delay needs no long window.
        let shifted = |side: usize, time: Time| i128::from(time) - [0, *join.lag.start()][side];
        let lifetimes = [join.lag.end() - join.lag.start(), 0];
        let mut order: Vec<_> = arrivals.iter().collect();
        order.sort_by_key(|(side, compound)| shifted(*side, compound.times.0));
        let mut windows: [Vec<&Compound>; 2] = Default::default();
        for (side, arrived) in order {
            let (now, other) = (shifted(*side, arrived.times.0), 1 - side);
            windows[other].retain(|held| shifted(other, held.times.1) + lifetimes[other] >= now);
            arrived.load(&self.context.plan.sides[*side], &mut self.slots);
            for held in &windows[other] {
                if self.rows.is_full() {
                    return Ok(());
                }
                self.probe(join, if *side == 0 { [arrived, held] } else { [held, arrived] }, other, keys)?;
            }
            windows[*side].push(arrived);
        }
        Ok(())
    }

    /// The slots already hold the values of the side that is not `unloaded`.
    fn probe(
        &mut self,
        join: &Join,
        pair: [&Compound; 2],
        unloaded: usize,
        keys: &mut PairKeys,
    ) -> Result<()> {
        let (plan, meter) = (self.context.plan, self.context.meter);
        meter.step()?;
        let [first, second] = pair;
        let mut volume = Volume::default();
        match overlap(join, first.times, second.times) {
            Overlap::None => {}
            Overlap::All => volume = product(first.volume, second.volume),
            Overlap::Part(_) => {
                for one in &first.runs {
                    meter.step()?;
                    for other in &second.runs {
                        let all = product(one.volume, other.volume);
                        volume += match overlap(join, one.times, other.times) {
                            Overlap::None => continue,
                            Overlap::All => all,
                            Overlap::Part(chance) => {
                                Volume { sure: 0, maybe: all.most(), expected: all.mean() * chance }
                            }
                        };
                    }
                }
            }
        }
        if volume.most() == 0 {
            return Ok(());
        }
        pair[unloaded].load(&plan.sides[unloaded], &mut self.slots);
        let truth = all_hold(&join.pair_filter, &self.slots);
        if !truth.yes {
            return Ok(());
        }
        let volume = volume.doubted_if(!truth.is_certain());
        let blocks = [&first.blocks[..], &second.blocks[..]].concat();
        if plan.grouped {
            let group = self.pair_group([first.group, second.group], keys)?;
            return self.fold_slots(group, volume, 0, &blocks);
        }
        let mut slots = self.slots.clone();
        pair.iter()
            .zip(&plan.sides)
            .for_each(|(compound, side)| compound.describe(plan, side, volume, &mut slots));
        self.rows.push(&slots, volume.sure > 0, |_| blocks.clone())
    }

    fn pair_group(&mut self, shares: [usize; 2], keys: &mut PairKeys) -> Result<usize> {
        let plan = self.context.plan;
        if plan.keys.is_empty() {
            return Ok(0);
        }
        if let Some(group) = keys.groups.get(&shares) {
            return Ok(*group);
        }
        let mut key = vec![Part::Null; plan.keys.len()];
        for ((side, keys), share) in plan.sides.iter().zip(&keys.sides).zip(shares) {
            side.keys.iter().zip(keys.key(share)).for_each(|(index, part)| key[*index] = part.clone());
        }
        let group = self.keys.intern(key, self.context.meter)?;
        keys.groups.insert(shares, group);
        Ok(group)
    }
}

/// How many pairs of readings, from two ranges of time, meet the join's conditions on time.
enum Overlap {
    None,
    /// With an estimate of the fraction.
    Part(f64),
    All,
}

fn overlap(join: &Join, first: (Time, Time), second: (Time, Time)) -> Overlap {
    let (least, most) =
        (i128::from(second.0) - i128::from(first.1), i128::from(second.1) - i128::from(first.0));
    let (from, to) = (least.max(*join.lag.start()), most.min(*join.lag.end()));
    let later = (first.0.max(second.0), first.1.max(second.1));
    if from > to || later.1 < join.window.start || later.0 >= join.window.end {
        Overlap::None
    } else if (from, to) == (least, most) && join.window.start <= later.0 && later.1 < join.window.end {
        Overlap::All
    } else {
        Overlap::Part((to - from + 1) as f64 / (most - least + 1) as f64)
    }
}

fn product(left: Volume, right: Volume) -> Volume {
    let sure = left.sure * right.sure;
    let maybe = left.most() * right.most() - sure;
    Volume {
        sure,
        maybe,
        expected: if maybe == 0 { 0.0 } else { (left.mean() * right.mean() - sure as f64).max(0.0) },
    }
}

//! Joins two streams, the *sides*, within a sliding window of time.
//!
//! Readings are stored merged, so the join pairs *items* ([`Compound`]), each of which stands for several rows
//! by bounds on their values and times. The *members* of the sides (devices, with their static rows) are first
//! matched by the join's equal columns, and their items are then paired in the order of time. A pair of items
//! with V readings each stands for V × V pairs of readings, at the cost of one (section 3.3 of "Processing
//! Distributed Compound-Data Streams"). A [`Volume`] says how many of those pairs certainly match and how many
//! more may; a pair's *lag* is its time on the second side less its time on the first.

use std::collections::HashMap;

use weir_cdm::time::Time;

use super::compound::Compound;
use super::keys::{self, Keys};
use super::members::Member;
use super::selector::RowRun;
use super::timed_rows::Progression;
use super::{Scan, pairs};
use crate::aggregate::portion::Volume;
use crate::error::Result;
use crate::expr::all_hold;
use crate::plan::{Join, Pass, Side};
use crate::time_bounds::TimeBounds;
use crate::value::Scalar;

/// Each side numbers its own part of a group's key, and a pair of those numbers identifies a group.
#[derive(Default)]
struct PairKeys {
    sides: [Keys; 2],
    groups: HashMap<[usize; 2], usize>,
}

/// An item with the side and the device that it is of.
struct Arrival {
    side: usize,
    device: Option<i64>,
    compound: Compound,
}

impl Scan<'_> {
    pub(super) fn join(&mut self, pass: &Pass) -> Result<()> {
        let context = self.context;
        let Some(join) = &pass.join else { return Ok(()) };
        self.accumulators.start_pass(pass);
        let mut keys = PairKeys::default();
        for bucket in self
            .hash_members(join, &pass.sides)?
            .into_iter()
            .filter(|sides| sides.iter().all(|side| !side.is_empty()))
        {
            let mut arrivals = Vec::new();
            let mut held = 0;
            for (index, members) in bucket.iter().enumerate() {
                for member in members {
                    context.compounds(&pass.sides[index], member, &mut keys.sides[index], |compound| {
                        held += compound.bytes();
                        context.meter.hold(compound.bytes())?;
                        let device = member.device.as_ref().map(|device| device.id);
                        arrivals.push(Arrival { side: index, device, compound });
                        Ok(true)
                    })?;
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

    /// Returns both sides' members in a hash bucket for each value of the equal columns. With no such columns
    /// there is one bucket, and the join is a nested loop.
    fn hash_members(&mut self, join: &Join, sides: &[Side]) -> Result<Vec<[Vec<Member>; 2]>> {
        let context = self.context;
        let mut values = Keys::default();
        let mut buckets: Vec<[Vec<Member>; 2]> = Vec::new();
        for (index, side) in sides.iter().enumerate() {
            for member in context.members(side)? {
                member.load(side, &mut self.slots);
                let key =
                    join.equal.iter().map(|pair| keys::only_scalar(context.plan, &pair[index], &self.slots));
                let key = key.collect::<Result<Vec<_>>>()?;
                // NULL equals nothing, so such a member has no partner.
                if !key.contains(&Scalar::Null) {
                    let bucket = values.intern(key, context.meter)?;
                    buckets.resize_with(buckets.len().max(bucket + 1), Default::default);
                    buckets[bucket][index].push(member);
                }
            }
        }
        Ok(buckets)
    }

    /// Pairs the items. In the order of time, each item evicts the
    /// expired items from the other side's window, is paired with the rest, and enters its own side's window.
    fn slide(&mut self, join: &Join, arrivals: &[Arrival], keys: &mut PairKeys) -> Result<()> {
        // With the second side's clock set back by the least lag, a long delay needs no long window.
        let shifted = |side: usize, time: Time| {
            if side == 0 { i128::from(time) } else { i128::from(time) - join.lag_nanos.start() }
        };
        // How long after its last reading an item of each side can still meet a partner.
        let lifetimes = [join.lag_nanos.end() - join.lag_nanos.start(), 0];
        let mut order: Vec<_> = arrivals.iter().collect();
        order.sort_by_key(|arrival| shifted(arrival.side, arrival.compound.times.first));
        let mut windows: [Vec<&Arrival>; 2] = Default::default();
        for arrived in order {
            let side = &arrived.side;
            let now = shifted(*side, arrived.compound.times.first);
            let other = 1 - side;
            windows[other].retain(|held| shifted(other, held.compound.times.last) + lifetimes[other] >= now);
            arrived.compound.load(&self.context.plan.sides[*side], &mut self.slots);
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

    /// Counts the pairs of readings in two items that meet the join's conditions, and aggregates or lists
    /// them. The slots must already hold the values of the side that is not `unloaded`.
    fn probe(
        &mut self,
        join: &Join,
        pair: [&Arrival; 2],
        unloaded: usize,
        keys: &mut PairKeys,
    ) -> Result<()> {
        let plan = self.context.plan;
        let meter = self.context.meter;
        meter.step()?;
        let is_one_device = pair[0].device == pair[1].device;
        let pair = pair.map(|arrival| &arrival.compound);
        let [first, second] = pair;
        let is_one_group =
            is_one_device && first.stored_group.is_some() && first.stored_group == second.stored_group;
        let mut volume = Volume::default();
        match overlap(join, first.times, second.times) {
            // The volume stays zero.
            Overlap::None => {}
            Overlap::All => volume = first.volume.times(second.volume),
            Overlap::Partial(_) => {
                for one in &first.runs {
                    meter.step()?;
                    for other in &second.runs {
                        let all = one.volume.times(other.volume);
                        volume += match overlap(join, one.times, other.times) {
                            Overlap::None => continue,
                            Overlap::All => all,
                            Overlap::Partial(_)
                                if is_one_group && one.rows == other.rows && one.times == other.times =>
                            {
                                pairs_within_run(join, one, all)
                            }
                            Overlap::Partial(_) if one.spacing.is_some() || other.spacing.is_some() => {
                                spaced_pairs(join, one, other, all)
                            }
                            Overlap::Partial(chance) => {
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
            // Pairs are not ordered by device.
            let rank = 0;
            return self.fold_slots(group, volume, rank, &blocks);
        }
        self.findings.has_merged_items |= volume.most() > 1;
        let mut slots = self.slots.clone();
        for (compound, side) in pair.iter().zip(&plan.sides) {
            compound.describe(plan, side, volume, &mut slots);
        }
        self.rows.push(&slots, volume.sure > 0, |_| blocks.clone())
    }

    /// Returns the group of a pair, given each side's number for its part of the key.
    fn pair_group(&mut self, shares: [usize; 2], keys: &mut PairKeys) -> Result<usize> {
        let plan = self.context.plan;
        if plan.keys.is_empty() {
            return Ok(0);
        }
        if let Some(group) = keys.groups.get(&shares) {
            return Ok(*group);
        }
        let mut key = vec![Scalar::Null; plan.keys.len()];
        for ((side, keys), share) in plan.sides.iter().zip(&keys.sides).zip(shares) {
            for (index, part) in side.keys.iter().zip(keys.key(share)) {
                key[*index] = part.clone();
            }
        }
        let group = self.keys.intern(key, self.context.meter)?;
        keys.groups.insert(shares, group);
        Ok(group)
    }
}

/// How many pairs of readings, from two ranges of time, meet the join's conditions on time.
enum Overlap {
    None,
    /// Some pairs may. The number estimates their fraction.
    Partial(f64),
    All,
}

fn overlap(join: &Join, one: TimeBounds, other: TimeBounds) -> Overlap {
    // The least and the greatest lag of any pair, and the part of that range which the join allows.
    let least = i128::from(other.first) - i128::from(one.last);
    let most = i128::from(other.last) - i128::from(one.first);
    let from = least.max(*join.lag_nanos.start());
    let to = most.min(*join.lag_nanos.end());
    // Bounds on the time of a pair's later reading.
    let later = TimeBounds { first: one.first.max(other.first), last: one.last.max(other.last) };
    if from > to || later.last < join.window.start || later.first >= join.window.end {
        Overlap::None
    } else if from == least && to == most && join.window.start <= later.first && later.last < join.window.end
    {
        Overlap::All
    } else {
        Overlap::Partial((to - from + 1) as f64 / (most - least + 1) as f64)
    }
}

/// Returns how many of `all` the pairs of two runs meet the join's conditions on time, by the spacing of their
/// rows. Neither side selects rows after the join's window, so only its start needs a test.
fn spaced_pairs(join: &Join, one: &RowRun, other: &RowRun, all: Volume) -> Volume {
    let [one, other] = [one, other].map(|run| run.timed().progression());
    let in_time = pairs::count(one, other, &join.lag_nanos, join.window.start.into());
    if all.maybe == 0 {
        return in_time;
    }
    Volume { sure: 0, maybe: in_time.most(), expected: in_time.mean() * all.mean() / all.most() as f64 }
}

/// Does what [`spaced_pairs`] does for a run that is joined with itself. The lag between a row and itself is zero,
/// however little is known of its time.
fn pairs_within_run(join: &Join, run: &RowRun, all: Volume) -> Volume {
    let mut volume = spaced_pairs(join, run, run, all);
    let Progression { first, count, width, .. } = run.timed().progression();
    let (least, most) = (*join.lag_nanos.start(), *join.lag_nanos.end());
    let were_possible = least - width <= 0 && 0 <= most + width && first >= join.window.start.into();
    let were_sure = least + width <= 0 && 0 <= most - width;
    if all.maybe == 0 && were_possible && !were_sure {
        volume.maybe -= count;
        if join.lag_nanos.contains(&0) {
            volume.sure += count;
            volume.expected -= count as f64;
        }
        volume.expected = volume.expected.clamp(0.0, volume.maybe as f64);
    }
    volume
}

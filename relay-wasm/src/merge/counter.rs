//! A counter's blocks: where they end, and the tally of growth and falls that each one carries.
//!
//! Central judges falls from the blocks' ends and extremes, so a block ends where it would hide a fall
//! that may be a reset. The tally is part of the wire format, and its rules are fixed. In it, a fall
//! to zero is judged only at the next other value, which may come in a later block.

use serde::{Deserialize, Serialize};
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::frame::{Counter, Kind, MAX_VALUE};
use weir_cdm::policy::{CounterRule, Resets, small_step};
use weir_cdm::time::{DAY, MINUTE, Time};

use super::{Draft, Reading, number_of, scale};

/// Zeros that go on for longer than this are a new start.
const LONGEST_GLITCH: i64 = 2 * MINUTE;

/// Where a counter stood after its last block.
#[derive(Serialize, Deserialize)]
pub(crate) struct CounterMemory {
    /// The time of the last reading.
    #[serde(rename = "t")]
    time: Time,
    /// The last value, or the one before a fall to zero that is yet to be judged.
    #[serde(rename = "v")]
    value: Decimal,
    #[serde(rename = "z")]
    zero_since: Option<Time>,
    /// The counter has not risen since its last fall, or since its first reading.
    #[serde(rename = "w", default, skip_serializing_if = "std::ops::Not::not")]
    awaits_rise: bool,
}

/// Returns how many of the readings, from the first, one block can hold without hiding a fall or the
/// rise that follows it. Such a block either only rises, or lies within one small step.
pub(super) fn block_length(
    readings: &[Reading<'_>],
    times: &[Time],
    resets: Resets,
    memory: Option<&CounterMemory>,
) -> usize {
    let first = number_of(readings[0].value);
    let mut only_rises = memory.is_some_and(|memory| {
        !memory.awaits_rise && first >= memory.value && times[readings[0].row as usize] >= memory.time
    });
    let (mut min, mut max) = (first, first);
    for (index, reading) in readings.iter().enumerate() {
        let value = number_of(reading.value);
        if value >= max {
            max = value;
        } else {
            (min, only_rises) = (min.min(value), false);
        }
        if !only_rises && min < max && (resets == Resets::Always || !is_small_step(max, min)) {
            return index;
        }
    }
    readings.len()
}

fn is_small_step(from: Decimal, to: Decimal) -> bool {
    let step = small_step().times(to.abs());
    let units = |number: Decimal, way| number.to_units(step.exponent(), way);
    let fall =
        units(from, Rounding::Up).zip(units(to, Rounding::Down)).and_then(|(from, to)| from.checked_sub(to));
    fall.is_some_and(|fall| fall <= step.mantissa())
}

fn in_units(number: Decimal, exponent: i32) -> Option<i128> {
    number.to_units(exponent, Rounding::Nearest).filter(|units| units.unsigned_abs() < MAX_VALUE as u128)
}

/// Makes the block a counter's.
pub(super) fn record(
    draft: &mut Draft,
    times: &[Time],
    rule: &CounterRule,
    memory: &mut Option<Box<CounterMemory>>,
) {
    refine(draft, memory.iter().map(|memory| memory.value).chain(rule.rollover));
    let Draft { block, points } = draft;
    let (first, last) = (points[0].units, points[points.len() - 1].units);
    let mut walk = Walk {
        counter: Counter { first, last, increase: 0, resets: 0, rollovers: 0, glitches: 0 },
        rollover: rule.rollover.and_then(|rollover| in_units(rollover, block.exponent)),
        // A value too large for the block's units can only be followed by a fall.
        level: memory.as_ref().map_or(first, |memory| {
            in_units(memory.value, block.exponent).unwrap_or(if memory.value > Decimal::ZERO {
                MAX_VALUE
            } else {
                first
            })
        }),
        zero_since: memory.as_ref().and_then(|memory| memory.zero_since),
        awaits_rise: memory.as_ref().is_none_or(|memory| memory.awaits_rise),
    };
    let (mut since, mut latest) = (memory.as_ref().map_or(Time::MIN, |memory| memory.time), None);
    // A higher value that is much older is not late: the clock was ahead, and has been set right.
    if first > walk.level && since.saturating_sub(times[0]) > DAY {
        since = Time::MIN;
    }
    for (time, point) in
        points.iter().map(|point| (times[point.row as usize], point)).filter(|(time, _)| *time >= since)
    {
        walk.step(time, point.units);
        latest = Some(time);
    }
    if let Some(time) = latest {
        let value = Decimal::new(walk.level, block.exponent);
        let Walk { zero_since, awaits_rise, .. } = walk;
        *memory = value.is_valid().then(|| Box::new(CounterMemory { time, value, zero_since, awaits_rise }));
    }
    block.kind = Kind::Counter(walk.counter);
}

/// Gives the block the digits of the numbers that its increase is reckoned from, if they fit.
fn refine(draft: &mut Draft, others: impl Iterator<Item = Decimal>) {
    let Draft { block, points } = draft;
    let finest = others.filter(|number| !number.is_zero()).map(Decimal::exponent).min();
    let Some(exponent) = finest.filter(|&finest| finest < block.exponent && !block.rounded) else { return };
    let refined = |units: i128| in_units(Decimal::new(units, block.exponent), exponent);
    if refined(block.total.min).and(refined(block.total.max)).is_some() {
        points
            .iter_mut()
            .for_each(|point| point.units = refined(point.units).expect("it is between the extremes"));
        (block.exponent, block.total) = (exponent, scale::total(points));
        block.lattice = scale::lattice(points, &block.total);
    }
}

struct Walk {
    counter: Counter,
    rollover: Option<i128>,
    level: i128,
    zero_since: Option<Time>,
    awaits_rise: bool,
}

impl Walk {
    fn step(&mut self, time: Time, value: i128) {
        let previous = if self.zero_since.is_some() { 0 } else { self.level };
        if value != previous {
            self.awaits_rise = value < previous;
        }
        if value == 0 && self.level > 0 {
            let since = *self.zero_since.get_or_insert(time);
            if time.saturating_sub(since) <= LONGEST_GLITCH {
                return;
            }
        }
        if value >= self.level {
            self.counter.increase += value - self.level;
            self.counter.glitches += u32::from(self.zero_since.is_some());
        } else {
            self.fall(value);
        }
        (self.level, self.zero_since) = (value, None);
    }

    /// A fall is a wrap if that makes it a step of at most a quarter of the counter's range.
    fn fall(&mut self, value: i128) {
        let wrapped = self.rollover.map(|range| (range - self.level + value, range));
        match wrapped.filter(|&(step, range)| self.level <= range && (0..=range / 4).contains(&step)) {
            Some((step, _)) => {
                self.counter.increase += step;
                self.counter.rollovers += 1;
            }
            None => {
                self.counter.increase += value.max(0);
                self.counter.resets += 1;
            }
        }
    }
}

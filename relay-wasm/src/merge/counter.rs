//! Handles counters, the measures that only rise until they are reset or roll over. Readings reach the
//! server, central, in blocks that summarise them lossily, which could hide a fall. So this decides where a
//! counter's blocks end, and computes from the readings the tally of growth and falls that each one carries.
//!
//! Central judges falls from the blocks' ends and extremes, so a block ends where it would hide a fall
//! that may be a reset. The tally is part of the wire format, and its rules are fixed. In it, a fall
//! to zero is judged only at the next other value, which may come in a later block. If the counter soon
//! returns to where it was, the zeros were a glitch.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::frame::{Counter, Kind, MAX_VALUE};
use weir_cdm::policy::{CounterRule, Resets, small_step};
use weir_cdm::time::{Time, TimeExt};

use super::{DraftBlock, Reading, number_of, scale};

/// Zeros that go on for longer than this are a real fall, and no glitch.
const MAX_GLITCH_DURATION: Duration = Duration::from_secs(2 * 60);
/// How much older than the last reading a higher one can be, and still count as late.
const MAX_LATENESS: Duration = Duration::from_secs(24 * 60 * 60);

/// Where a counter stood after its last block. It is saved with the relay's state, and so survives restarts.
#[derive(Serialize, Deserialize)]
pub(crate) struct CounterMemory {
    /// The time of the last reading.
    #[serde(rename = "t")]
    time: Time,
    /// The last value, or the one before a fall to zero that is yet to be judged.
    #[serde(rename = "v")]
    value: Decimal,
    /// When the counter fell to zero, if that fall is yet to be judged.
    #[serde(rename = "z")]
    zero_since: Option<Time>,
    /// Whether the counter has not risen since its last fall, or since its first reading.
    #[serde(rename = "w", default, skip_serializing_if = "std::ops::Not::not")]
    awaits_rise: bool,
}

/// Returns how many of the readings, from the first, one block can hold without hiding a fall or the
/// rise that follows it. Such a block either only rises, or lies within one small step (see `is_small_step`).
/// With `Resets::Always` every fall is a reset, so no step counts as small.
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
    let mut min = first;
    let mut max = first;
    for (index, reading) in readings.iter().enumerate() {
        let value = number_of(reading.value);
        if value >= max {
            max = value;
        } else {
            min = min.min(value);
            only_rises = false;
        }
        if !only_rises && min < max && (resets == Resets::Always || !is_small_step(max, min)) {
            return index;
        }
    }
    readings.len()
}

/// Returns whether a fall is small enough, relative to where it ends, not to suggest a reset.
fn is_small_step(from: Decimal, to: Decimal) -> bool {
    let step = small_step().times(to.abs());
    let units = |number: Decimal, way| number.to_units(step.exponent(), way);
    let fall =
        units(from, Rounding::Up).zip(units(to, Rounding::Down)).and_then(|(from, to)| from.checked_sub(to));
    fall.is_some_and(|fall| fall <= step.mantissa())
}

/// Returns `number` in units of ten to the `exponent`, or `None` if a block cannot hold that many.
fn in_units(number: Decimal, exponent: i32) -> Option<i128> {
    number.to_units(exponent, Rounding::Nearest).filter(|units| units.unsigned_abs() < MAX_VALUE as u128)
}

/// Turns a block of plain numbers (a gauge's) into a counter's by adding a tally, and advances `memory` past it.
/// Readings older than the remembered one are late, and add nothing to the tally.
pub(super) fn record(
    draft: &mut DraftBlock,
    times: &[Time],
    rule: &CounterRule,
    memory: &mut Option<Box<CounterMemory>>,
) {
    refine(draft, memory.iter().map(|memory| memory.value).chain(rule.rollover));
    let DraftBlock { block, points } = draft;
    let first = points[0].units;
    let last = points[points.len() - 1].units;
    let mut tally = TallyBuilder {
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
    let mut since = memory.as_ref().map_or(Time::MIN, |memory| memory.time);
    let mut latest = None;
    // A higher value that is much older is not late: the clock was ahead, and has been set right.
    if first > tally.level && since.since(times[0]) > MAX_LATENESS {
        since = Time::MIN;
    }
    for (time, point) in
        points.iter().map(|point| (times[point.row as usize], point)).filter(|(time, _)| *time >= since)
    {
        tally.step(time, point.units);
        latest = Some(time);
    }
    if let Some(time) = latest {
        let value = Decimal::new(tally.level, block.exponent);
        let TallyBuilder { zero_since, awaits_rise, .. } = tally;
        *memory = value.is_valid().then(|| Box::new(CounterMemory { time, value, zero_since, awaits_rise }));
    }
    block.kind = Kind::Counter(tally.counter);
}

/// Makes the block's unit (ten to the power of its exponent) fine enough for `others`, the numbers from outside
/// it that its increase is computed from. Does nothing if its values were rounded, or would no longer fit.
fn refine(draft: &mut DraftBlock, others: impl Iterator<Item = Decimal>) {
    let DraftBlock { block, points } = draft;
    let finest = others.filter(|number| !number.is_zero()).map(Decimal::exponent).min();
    let Some(exponent) = finest.filter(|&finest| finest < block.exponent && !block.rounded) else { return };
    let refined = |units: i128| in_units(Decimal::new(units, block.exponent), exponent);
    if refined(block.total.min).and(refined(block.total.max)).is_some() {
        for point in points.iter_mut() {
            point.units = refined(point.units).expect("it is between the extremes");
        }
        block.exponent = exponent;
        block.total = scale::total(points);
        block.lattice = scale::lattice(points, &block.total);
    }
}

/// Builds a block's tally one reading at a time. All values are in the block's units.
struct TallyBuilder {
    counter: Counter,
    /// The value at which the counter wraps to zero, if the policy gives one.
    rollover: Option<i128>,
    /// The last value, or the one before a fall to zero that is yet to be judged.
    level: i128,
    zero_since: Option<Time>,
    awaits_rise: bool,
}

impl TallyBuilder {
    /// Tallies one reading. A fall to zero is left unjudged while the zeros may still be a glitch.
    fn step(&mut self, time: Time, value: i128) {
        let previous = if self.zero_since.is_some() { 0 } else { self.level };
        if value != previous {
            self.awaits_rise = value < previous;
        }
        if value == 0 && self.level > 0 {
            let since = *self.zero_since.get_or_insert(time);
            if time.since(since) <= MAX_GLITCH_DURATION {
                return;
            }
        }
        if value >= self.level {
            self.counter.increase += value - self.level;
            if self.zero_since.is_some() {
                self.counter.glitches += 1;
            }
        } else {
            self.fall(value);
        }
        self.level = value;
        self.zero_since = None;
    }

    /// Tallies a fall: as a rollover if that makes it a step of at most a quarter of the counter's range,
    /// and otherwise as a reset.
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

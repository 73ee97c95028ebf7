//! The bands that a block's items are taken from, so that a frame need only number them.

use std::ops::RangeInclusive;

use super::error::MAX_VALUE;
use super::model::Block;
use crate::decimal::{Decimal, Rounding};
use crate::policy::Tolerance;

const BILLION: i128 = 1_000_000_000;
/// Beyond every value and every difference of two.
const FAR: i128 = 4 * MAX_VALUE;

/// The tolerance in force under a coarseness. A relative one stays under 100%.
pub fn coarsened(tolerance: Tolerance, coarseness: Option<Decimal>) -> Tolerance {
    let Some(factor) = coarseness else { return tolerance };
    let scale = |part: Decimal| match part.times(factor) {
        product if product.is_in_range() => product,
        _ if factor > Decimal::ONE => part,
        _ => Decimal::ZERO,
    };
    let ceiling = tolerance.relative.max(Decimal::new(9, -1));
    Tolerance { absolute: scale(tolerance.absolute), relative: scale(tolerance.relative).min(ceiling) }
}

/// How wide a band may be, in a block's units, for its middle to be within tolerance of its readings.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    absolute: i128,
    /// Twice the relative tolerance, in billionths.
    relative: i128,
    /// Rounding hides half a unit at either end.
    hidden: i128,
}

impl Allowance {
    pub fn new(tolerance: &Tolerance, exponent: i32, rounded: bool) -> Self {
        let twice = |part: Decimal, exponent| {
            let doubled = Decimal::new(2 * part.mantissa(), part.exponent());
            doubled.to_units(exponent, Rounding::Down).map_or(FAR, |units| units.min(FAR))
        };
        Self {
            absolute: twice(tolerance.absolute, exponent),
            relative: twice(tolerance.relative, -9),
            hidden: rounded.into(),
        }
    }

    /// The widest band anywhere from `low` to `high`. A relative tolerance is taken at the value
    /// nearest to zero, so that it holds for each reading as well as for their mean.
    pub fn width(&self, low: i128, high: i128) -> i128 {
        let mut width = self.absolute;
        if self.relative > 0 {
            let least_size = low.max(-high).max(0);
            width = width.max((least_size - self.hidden) * self.relative / BILLION);
        }
        (width - self.hidden).max(0)
    }

    pub fn admits(&self, low: i128, high: i128) -> bool {
        high - low <= (self.absolute - self.hidden).max(0) || high - low <= self.width(low, high)
    }

    /// Where a stretch of equal bands that begins at `low` ends: a quarter further in size, or
    /// wherever the relative tolerance begins to count.
    fn stretch_end(&self, low: i128) -> i128 {
        if self.relative == 0 {
            return FAR;
        }
        let knee = (self.absolute + 1) * BILLION / self.relative;
        if low < -knee {
            low - low / 5
        } else if low < knee {
            knee
        } else {
            let band = self.width(low, low) + 1;
            low + (low / 4 / band + 1) * band - 1
        }
    }
}

/// Which side of the thresholds a reading is on: even between them, odd on one.
pub fn zone(thresholds: &[Decimal], reading: Decimal) -> u8 {
    match thresholds.binary_search(&reading) {
        Ok(index) => 2 * index as u8 + 1,
        Err(index) => 2 * index as u8,
    }
}

/// The values that each [`zone`] can hold. Rounding can put a reading of either side on a threshold.
pub(super) fn zones(block: &Block) -> impl Iterator<Item = (i128, i128)> {
    let edges = |threshold: &Decimal| {
        let units = |way| {
            let far = FAR * threshold.mantissa().signum();
            threshold.to_units(block.exponent, way).map_or(far, |units| units.clamp(-FAR, FAR))
        };
        if block.rounded {
            [units(Rounding::Nearest); 4]
        } else {
            let (down, up) = (units(Rounding::Down), units(Rounding::Up));
            [up - 1, up, down, down + 1]
        }
    };
    let mut edges = [-FAR].into_iter().chain(block.thresholds.iter().flat_map(edges)).chain([FAR]);
    std::iter::from_fn(move || edges.next().zip(edges.next()))
}

/// Bands that cover a block from its minimum to its maximum, numbered upward as levels.
/// Places count lattice steps from the minimum.
#[derive(Clone, Debug)]
pub struct Grid {
    stretches: Vec<Stretch>,
    levels: u64,
}

/// Bands of one width, spread evenly from `start` to `end`.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    zone: u8,
    start: u64,
    end: u64,
    width: u64,
    step: u64,
    first_level: u64,
    last_level: u64,
}

impl Grid {
    /// With overlap `n`, about `n + 1` bands hold each value. More bands give longer items, and
    /// take more bits to tell apart.
    pub const MOST_OVERLAP: u8 = 3;

    /// The grid for the block's total, tolerance, thresholds and lattice; its items play no part.
    /// There is none if the extremes are 2^62 lattice steps apart. A `pointed` grid's bands hold
    /// one value each.
    pub fn new(block: &Block, overlap: u8, pointed: bool) -> Option<Self> {
        let (min, max, lattice) = (block.total.min, block.total.max, block.lattice);
        let steps = |distance: i128| if lattice == 1 { distance } else { distance.div_euclid(lattice) };
        if steps(max - min) >= 1 << 62 {
            return None;
        }
        let tolerance = if pointed { Tolerance::default() } else { block.tolerance };
        let allowance = Allowance::new(&tolerance, block.exponent, block.rounded);
        let mut grid = Self { stretches: Vec::new(), levels: 0 };
        for (zone, (low, high)) in zones(block).enumerate() {
            let (mut start, last) = (-steps(min - low.max(min)), steps(high.min(max) - min));
            while start <= last {
                let low = min + start * lattice;
                let end = steps(allowance.stretch_end(low) - min).min(last);
                let width = steps(allowance.width(low, min + end * lattice)).min(end - start);
                grid.add(zone as u8, start as u64, end as u64, width as u64, overlap);
                start = end + 1;
            }
        }
        Some(grid)
    }

    fn add(&mut self, zone: u8, start: u64, end: u64, width: u64, overlap: u8) {
        let travel = end - start - width;
        let moves = travel.div_ceil((width + 1).div_ceil(u64::from(overlap) + 1));
        let step = travel.div_ceil(moves.max(1)).max(1);
        let (first_level, last_level) = (self.levels, self.levels + moves);
        self.stretches.push(Stretch { zone, start, end, width, step, first_level, last_level });
        self.levels = last_level + 1;
    }

    pub fn levels(&self) -> u64 {
        self.levels
    }

    /// The places at which a level's band begins and ends.
    pub fn band(&self, level: u64) -> (u64, u64) {
        self.stretches[self.stretches.partition_point(|stretch| stretch.last_level < level)].band(level)
    }

    /// The levels whose bands hold a reading of the block.
    pub fn holding(&self, place: u64, zone: u8) -> RangeInclusive<u64> {
        let index = self.stretches.partition_point(|stretch| (stretch.zone, stretch.end) < (zone, place));
        let stretch = &self.stretches[index];
        let offset = place - stretch.start;
        let lowest = stretch.first_level + offset.saturating_sub(stretch.width).div_ceil(stretch.step);
        let in_last = place + stretch.width >= stretch.end;
        lowest..=if in_last { stretch.last_level } else { stretch.first_level + offset / stretch.step }
    }

    /// The level that has exactly this band.
    pub(super) fn level(&self, band: (u64, u64)) -> Option<u64> {
        let reaching = &self.stretches[self.stretches.partition_point(|stretch| stretch.end < band.1)..];
        reaching.iter().take_while(|stretch| stretch.start <= band.0).find_map(|stretch| {
            let level = stretch.first_level + (band.0 - stretch.start).div_ceil(stretch.step);
            (level <= stretch.last_level && stretch.band(level) == band).then_some(level)
        })
    }
}

impl Stretch {
    fn band(&self, level: u64) -> (u64, u64) {
        let low = (self.start + (level - self.first_level) * self.step).min(self.end - self.width);
        (low, low + self.width)
    }
}

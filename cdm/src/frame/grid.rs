//! The grid of value bands that a block's items are taken from, so that a frame need only number them.
//!
//! A *block* is the readings of one measure of one device in one period, in units of `10^exponent`. They are
//! merged into *items*: successive readings that all lie in one *band*, a range narrow enough for its middle to
//! be within tolerance of each. Encoder and decoder derive the same grid from the block's extremes, tolerance
//! and *thresholds*, the values that no item may straddle. A band's number is its *level*. The block's
//! *lattice* is a step that divides every difference between its values.

use std::ops::RangeInclusive;

use super::error::MAX_VALUE;
use super::model::Block;
use crate::decimal::{Decimal, Rounding};
use crate::policy::Tolerance;

const BILLION: i128 = 1_000_000_000;
/// Larger than every value and every difference of two, so that it stands for infinity.
const UNBOUNDED: i128 = 4 * MAX_VALUE;

/// How wide a band may be, in a block's units, for its middle to be within tolerance of its readings.
#[derive(Clone, Copy, Debug)]
pub struct WidthLimit {
    /// Twice the absolute tolerance.
    absolute: i128,
    /// Twice the relative tolerance, in billionths.
    relative: i128,
    /// 1 for a rounded block, where rounding hides half a unit at either end, and otherwise 0.
    rounding_margin: i128,
}

impl WidthLimit {
    /// Returns the limit for a block in units of `10^exponent`. `rounded` is as in [`Block::rounded`].
    pub fn new(tolerance: &Tolerance, exponent: i32, rounded: bool) -> Self {
        let twice = |part: Decimal, exponent| {
            let doubled = Decimal::new(2 * part.mantissa(), part.exponent());
            doubled.to_units(exponent, Rounding::Down).map_or(UNBOUNDED, |units| units.min(UNBOUNDED))
        };
        Self {
            absolute: twice(tolerance.absolute, exponent),
            relative: twice(tolerance.relative, -9),
            rounding_margin: rounded.into(),
        }
    }

    /// Returns the widest band anywhere from `low` to `high`. A relative tolerance is taken at the value
    /// nearest to zero, so that it holds for each reading as well as for their mean.
    pub fn width(&self, low: i128, high: i128) -> i128 {
        let mut width = self.absolute;
        if self.relative > 0 {
            let least_size = low.max(-high).max(0);
            width = width.max((least_size - self.rounding_margin) * self.relative / BILLION);
        }
        (width - self.rounding_margin).max(0)
    }

    /// Returns whether the band from `low` to `high` is narrow enough.
    pub fn admits(&self, low: i128, high: i128) -> bool {
        high - low <= (self.absolute - self.rounding_margin).max(0) || high - low <= self.width(low, high)
    }

    /// Returns where a segment of equally wide bands that begins at `low` ends: where the magnitude has
    /// changed by about a quarter, or where the relative tolerance overtakes the absolute one.
    fn segment_end(&self, low: i128) -> i128 {
        if self.relative == 0 {
            return UNBOUNDED;
        }
        let crossover = (self.absolute + 1) * BILLION / self.relative;
        if low < -crossover {
            low - low / 5
        } else if low < crossover {
            crossover
        } else {
            let band = self.width(low, low) + 1;
            low + (low / 4 / band + 1) * band - 1
        }
    }
}

/// Returns a reading's zone among rising thresholds: `2i` just below threshold `i`, and `2i + 1` on it.
pub fn zone(thresholds: &[Decimal], reading: Decimal) -> u8 {
    match thresholds.binary_search(&reading) {
        Ok(index) => 2 * index as u8 + 1,
        Err(index) => 2 * index as u8,
    }
}

/// Returns the lowest and highest value of each [`zone`]. Rounding can put a reading of either side on a
/// threshold.
pub(super) fn zones(block: &Block) -> impl Iterator<Item = (i128, i128)> {
    let edges = |threshold: &Decimal| {
        let units = |way| {
            let far = UNBOUNDED * threshold.mantissa().signum();
            threshold.to_units(block.exponent, way).map_or(far, |units| units.clamp(-UNBOUNDED, UNBOUNDED))
        };
        if block.rounded {
            [units(Rounding::Nearest); 4]
        } else {
            let down = units(Rounding::Down);
            let up = units(Rounding::Up);
            [up - 1, up, down, down + 1]
        }
    };
    let mut edges =
        [-UNBOUNDED].into_iter().chain(block.thresholds.iter().flat_map(edges)).chain([UNBOUNDED]);
    std::iter::from_fn(move || edges.next().zip(edges.next()))
}

/// Bands that cover a block from its minimum to its maximum, numbered upward as levels.
///
/// Positions on the grid are called places, and count lattice steps from the minimum.
#[derive(Clone, Debug)]
pub struct Grid {
    segments: Vec<Segment>,
    levels: u64,
}

/// Bands of one width, spread evenly from `start` to `end`.
#[derive(Clone, Copy, Debug)]
struct Segment {
    zone: u8,
    start: u64,
    end: u64,
    width: u64,
    /// The distance from the start of one band to the start of the next.
    step: u64,
    first_level: u64,
    last_level: u64,
}

impl Grid {
    /// The largest overlap. With overlap `n`, about `n + 1` bands hold each value. More bands give longer
    /// items, and take more bits to tell apart.
    pub const MAX_OVERLAP: u8 = 3;

    /// Returns the grid for the block's total, tolerance, thresholds and lattice; its items play no part.
    /// Returns `None` if the extremes are 2^62 or more lattice steps apart. With `single_valued`, each band
    /// holds one value.
    pub fn new(block: &Block, overlap: u8, single_valued: bool) -> Option<Self> {
        let min = block.total.min;
        let max = block.total.max;
        let lattice = block.lattice;
        let steps = |distance: i128| if lattice == 1 { distance } else { distance.div_euclid(lattice) };
        if steps(max - min) >= 1 << 62 {
            return None;
        }
        let tolerance = if single_valued { Tolerance::default() } else { block.tolerance };
        let width_limit = WidthLimit::new(&tolerance, block.exponent, block.rounded);
        let mut grid = Self { segments: Vec::new(), levels: 0 };
        for (zone, (low, high)) in zones(block).enumerate() {
            let mut start = -steps(min - low.max(min));
            let last = steps(high.min(max) - min);
            while start <= last {
                let low = min + start * lattice;
                let end = steps(width_limit.segment_end(low) - min).min(last);
                let width = steps(width_limit.width(low, min + end * lattice)).min(end - start);
                grid.add(zone as u8, start as u64, end as u64, width as u64, overlap);
                start = end + 1;
            }
        }
        Some(grid)
    }

    /// Appends a segment of bands that covers the places from `start` to `end`.
    fn add(&mut self, zone: u8, start: u64, end: u64, width: u64, overlap: u8) {
        let slack = end - start - width;
        let steps_needed = slack.div_ceil((width + 1).div_ceil(u64::from(overlap) + 1));
        let step = slack.div_ceil(steps_needed.max(1)).max(1);
        let first_level = self.levels;
        let last_level = self.levels + steps_needed;
        self.segments.push(Segment { zone, start, end, width, step, first_level, last_level });
        self.levels = last_level + 1;
    }

    /// Returns the number of bands.
    pub fn levels(&self) -> u64 {
        self.levels
    }

    /// Returns the places at which a level's band begins and ends.
    pub fn band(&self, level: u64) -> (u64, u64) {
        self.segments[self.segments.partition_point(|segment| segment.last_level < level)].band(level)
    }

    /// Returns the levels whose bands hold a reading of the block, given its place and its [`zone`].
    pub fn holding(&self, place: u64, zone: u8) -> RangeInclusive<u64> {
        let index = self.segments.partition_point(|segment| (segment.zone, segment.end) < (zone, place));
        let segment = &self.segments[index];
        let offset = place - segment.start;
        let lowest = segment.first_level + offset.saturating_sub(segment.width).div_ceil(segment.step);
        let in_last = place + segment.width >= segment.end;
        lowest..=if in_last { segment.last_level } else { segment.first_level + offset / segment.step }
    }

    /// Returns the level that has exactly this band.
    pub(super) fn level(&self, band: (u64, u64)) -> Option<u64> {
        let reaching = &self.segments[self.segments.partition_point(|segment| segment.end < band.1)..];
        reaching.iter().take_while(|segment| segment.start <= band.0).find_map(|segment| {
            let level = segment.first_level + (band.0 - segment.start).div_ceil(segment.step);
            (level <= segment.last_level && segment.band(level) == band).then_some(level)
        })
    }
}

impl Segment {
    fn band(&self, level: u64) -> (u64, u64) {
        let low = (self.start + (level - self.first_level) * self.step).min(self.end - self.width);
        (low, low + self.width)
    }
}

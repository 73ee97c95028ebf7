//! Turns one measure's readings from one device and period into blocks: lists of integers on a common scale,
//! ready to be merged. Numbers are counted in units of ten to the block's exponent, flags (booleans) are 1 or
//! 0, and states (texts) are indexes into the block's list of words.
//!
//! This chooses the exponent and rounds to it, dropping digits below the resolution, the finest unit that
//! the measure keeps. It also finds the block's total (count, sum, minimum and maximum) and its lattice, which
//! is the common step between its values.

use std::collections::BTreeMap;

use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::frame::{Block, Kind, MAX_EXPONENT, Presence, Total, gcd};
use weir_cdm::policy::{Detail, Tolerance};

use super::{DraftBlock, MeasureSettings, Point, Reading, number_of, rounding};
use crate::decoded::Value;

/// The significant digits that any one reading is sure to keep, unless its resolution is coarser.
const READING_DIGITS: i32 = 25;
/// The most digits of a block's values. The last three digits that a [`Decimal`] can hold are always rounded
/// away.
const BLOCK_DIGITS: i32 = 27;

/// The range of decimal places that some readings take up. The default is the empty range.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    /// The exponent of the lowest digit that is kept.
    finest: i32,
    /// The magnitude of the largest reading: one more than the exponent of its highest digit.
    largest: i32,
}

impl Default for Extent {
    fn default() -> Self {
        Self { finest: MAX_EXPONENT, largest: -MAX_EXPONENT }
    }
}

impl Extent {
    /// Returns the extent of one value. A flag counts as 1 or 0, and zero takes up no place.
    #[inline]
    pub fn of(value: Value<'_>) -> Self {
        let number = number_of(value);
        let extent = |size: i32| Self { finest: number.exponent().max(size - READING_DIGITS), largest: size };
        number.magnitude().map_or_else(Self::default, extent)
    }

    /// Returns the extent without the places below `exponent`.
    pub fn down_to(self, exponent: i32) -> Self {
        Self { finest: self.finest.max(exponent), ..self }
    }

    /// Returns the smallest extent that covers both.
    pub fn join(self, other: Self) -> Self {
        Self { finest: self.finest.min(other.finest), largest: self.largest.max(other.largest) }
    }

    /// Returns whether one block can hold all these places.
    pub fn fits(self) -> bool {
        self.largest - self.finest <= BLOCK_DIGITS
    }
}

/// What the readings of a block so far require of its exponent.
#[derive(Clone, Copy)]
struct Scale {
    extent: Extent,
    /// The smallest absolute value other than zero. It is tracked only under a relative tolerance.
    smallest: Option<Decimal>,
    /// The exponent below which digits may be rounded away.
    resolution: i32,
    /// How many of the readings are flags. A block that has any is not rounded to the resolution.
    flags: u32,
}

impl Scale {
    #[inline]
    fn with(mut self, value: Value<'_>, settings: &MeasureSettings) -> Self {
        self.extent = self.extent.join(Extent::of(value));
        match value {
            Value::Number(number) if settings.is_relative() && !number.is_zero() => {
                if self.smallest.is_none_or(|smallest| number.abs() < smallest) {
                    self.smallest = Some(number.abs());
                    self.resolution = settings.resolution(number.abs());
                }
            }
            // Zero, or a number whose size has no bearing on the resolution, affects only the extent.
            Value::Number(_) => {}
            _ => self.flags += 1,
        }
        self
    }

    /// Returns the exponent of the block's unit: that of the finest digit, or the resolution if that is coarser
    /// and there are no flags.
    fn exponent(&self) -> i32 {
        let all_zero = self.extent.finest == MAX_EXPONENT;
        let wanted = if all_zero { 0 } else { self.extent.finest };
        if self.flags > 0 { wanted } else { wanted.max(self.resolution) }
    }
}

/// Returns a block of as many of the readings, from the first, as can share an exponent.
/// `rows` is the number of instants in the period at which the device has readings, of this measure or another.
/// The block has no items (merged readings) yet.
pub(super) fn next_block(
    series: u32,
    readings: &[Reading<'_>],
    rows: u32,
    settings: &MeasureSettings,
) -> DraftBlock {
    let mut block = Block {
        series,
        kind: Kind::Gauge,
        rows: Presence::All,
        exponent: 0,
        rounded: false,
        total: Total { count: 0, sum: 0, min: 0, max: 0 },
        detail: Detail::Totals,
        items: Vec::new(),
        item_sums: Vec::new(),
        thresholds: Vec::new(),
        tolerance: Tolerance::default(),
        lattice: 1,
        overlap: 0,
    };
    if let Value::Text(_) = readings[0].value {
        let points = states(&mut block, readings);
        return draft(block, points, rows);
    }
    let (count, scale) = leading_scale(readings, settings);
    let readings = &readings[..count];
    if scale.flags as usize == count {
        block.kind = Kind::Flag;
    } else {
        block.thresholds.clone_from(&settings.thresholds);
    }
    if scale.flags == 0 {
        block.tolerance = settings.tolerance;
    }
    let points = numbers(&mut block, readings, scale.exponent());
    let exact = draft(block, points, rows);
    let coarsest =
        settings.coarsest_exponent(scale.smallest.unwrap_or_default()).filter(|_| scale.flags == 0);
    match coarsest
        .and_then(|coarsest| rounding::cheaper_exponent(&exact, &settings.rounding_tolerance(), coarsest))
    {
        Some(exponent) => {
            let mut block = exact.block;
            let points = numbers(&mut block, readings, exponent);
            draft(block, points, rows)
        }
        None => exact,
    }
}

/// Gives the block the total, the rows and the lattice of its points.
fn draft(mut block: Block, points: Vec<Point>, rows: u32) -> DraftBlock {
    block.total = total(&points);
    if block.total.count < rows {
        block.rows = Presence::Rows(points.iter().map(|point| point.row).collect());
    }
    block.lattice = lattice(&points, &block.total);
    DraftBlock { block, points }
}

/// The caller of `next_block` sets `zone` and `begins_item` later, from the thresholds and the gaps in time.
fn point(reading: &Reading<'_>, units: i128) -> Point {
    Point { units, row: reading.row, zone: 0, begins_item: false }
}

/// Makes `block` a state's, and returns its points. Words are numbered in the order in which they first come.
fn states(block: &mut Block, readings: &[Reading<'_>]) -> Vec<Point> {
    let mut words = Vec::new();
    let mut numbers = BTreeMap::new();
    let points = readings.iter().map(|reading| {
        let word = if let Value::Text(word) = reading.value { word } else { "" };
        let number = numbers.entry(word).or_insert_with(|| {
            words.push(word.to_owned());
            words.len() as i128 - 1
        });
        point(reading, *number)
    });
    let points = points.collect();
    block.kind = Kind::State(words);
    points
}

/// Returns how many of the numbers or flags, from the first, one block can hold, and the scale that they need.
fn leading_scale(readings: &[Reading<'_>], settings: &MeasureSettings) -> (usize, Scale) {
    let mut scale =
        Scale { extent: Extent::default(), smallest: None, resolution: settings.finest_exponent(), flags: 0 };
    let mut count = 0;
    for reading in readings {
        let wider = scale.with(reading.value, settings);
        if count > 0 && wider.extent.largest - wider.exponent() > BLOCK_DIGITS {
            break;
        }
        scale = wider;
        count += 1;
    }
    (count, scale)
}

/// Gives `block` this exponent, and returns the points of its readings, which are numbers or flags.
fn numbers(block: &mut Block, readings: &[Reading<'_>], exponent: i32) -> Vec<Point> {
    block.exponent = exponent;
    let points = readings.iter().map(|reading| {
        let number = number_of(reading.value);
        block.rounded |= number.exponent() < block.exponent && !number.is_zero();
        point(
            reading,
            number.to_units(block.exponent, Rounding::Nearest).expect("the block's digits hold it"),
        )
    });
    points.collect()
}

pub(super) fn total(points: &[Point]) -> Total {
    let start = Total { count: points.len() as u32, sum: 0, min: i128::MAX, max: i128::MIN };
    points.iter().fold(start, |total, &Point { units, .. }| Total {
        sum: total.sum + units,
        min: total.min.min(units),
        max: total.max.max(units),
        ..total
    })
}

/// Returns the greatest common step between the values, such as a sensor's converter leaves.
/// Returns 1 if there are so few values that the step may be chance.
pub(super) fn lattice(points: &[Point], total: &Total) -> i128 {
    let Ok(spread) = u64::try_from(total.max - total.min) else { return 1 };
    let mut step = spread;
    for point in points {
        if step <= 1 {
            return 1;
        }
        step = gcd((point.units - total.min) as u64, step);
    }
    // The larger a step, the less likely values are to share it by chance, so the fewer are needed.
    let min_count = if step >= 64 {
        3
    } else if step >= 8 {
        5
    } else {
        16
    };
    if step > 1 && total.count >= min_count { step.into() } else { 1 }
}

//! Readings as integers: a block's exponent, its rounding, its total and its lattice.

use std::collections::BTreeMap;

use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::frame::{Block, Kind, MAX_EXPONENT, Presence, Total, gcd};
use weir_cdm::policy::{Detail, Tolerance};

use super::{Draft, Point, Reading, Treatment, number_of};
use crate::decoded::Value;

/// The digits that any one reading is sure to keep, resolution aside.
const READING_DIGITS: i32 = 25;
/// The most digits of a block's values. A decimal's last three are therefore always rounded away.
const BLOCK_DIGITS: i32 = 27;

/// The decimal places that some readings take up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    finest: i32,
    largest: i32,
}

impl Default for Extent {
    fn default() -> Self {
        Self { finest: MAX_EXPONENT, largest: -MAX_EXPONENT }
    }
}

impl Extent {
    /// A flag counts as 1, and zero takes up no place.
    #[inline]
    pub fn of(value: Value<'_>) -> Self {
        let number = number_of(value);
        let extent = |size: i32| Self { finest: number.exponent().max(size - READING_DIGITS), largest: size };
        number.magnitude().map_or_else(Self::default, extent)
    }

    /// Without the places below an exponent.
    pub fn down_to(self, exponent: i32) -> Self {
        Self { finest: self.finest.max(exponent), ..self }
    }

    pub fn join(self, other: Self) -> Self {
        Self { finest: self.finest.min(other.finest), largest: self.largest.max(other.largest) }
    }

    pub fn fits(self) -> bool {
        self.largest - self.finest <= BLOCK_DIGITS
    }
}

/// The readings of a block so far, as far as they decide its exponent.
#[derive(Clone, Copy)]
struct Scale {
    extent: Extent,
    smallest: Option<Decimal>,
    resolution: i32,
    flags: u32,
}

impl Scale {
    #[inline]
    fn with(mut self, value: Value<'_>, treatment: &Treatment) -> Self {
        self.extent = self.extent.join(Extent::of(value));
        match value {
            Value::Number(number) if treatment.is_relative() && !number.is_zero() => {
                if self.smallest.is_none_or(|smallest| number.abs() < smallest) {
                    (self.smallest, self.resolution) =
                        (Some(number.abs()), treatment.resolution(number.abs()));
                }
            }
            Value::Number(_) => {}
            _ => self.flags += 1,
        }
        self
    }

    fn exponent(&self) -> i32 {
        let all_zero = self.extent.finest == MAX_EXPONENT;
        let wanted = if all_zero { 0 } else { self.extent.finest };
        if self.flags > 0 { wanted } else { wanted.max(self.resolution) }
    }
}

/// A block of as many of the readings, from the first, as can share an exponent.
pub(super) fn next_block(series: u32, readings: &[Reading<'_>], rows: u32, treatment: &Treatment) -> Draft {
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
    let points = match readings[0].value {
        Value::Text(_) => states(&mut block, readings),
        _ => numbers(&mut block, readings, treatment),
    };
    block.total = total(&points);
    if block.total.count < rows {
        block.rows = Presence::Rows(points.iter().map(|point| point.row).collect());
    }
    block.lattice = lattice(&points, &block.total);
    Draft { block, points }
}

fn point(reading: &Reading<'_>, units: i128) -> Point {
    Point { units, row: reading.row, zone: 0, apart: false }
}

/// Words are numbered in the order in which they come.
fn states(block: &mut Block, readings: &[Reading<'_>]) -> Vec<Point> {
    let (mut words, mut numbers) = (Vec::new(), BTreeMap::new());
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

fn numbers(block: &mut Block, readings: &[Reading<'_>], treatment: &Treatment) -> Vec<Point> {
    let mut scale = Scale {
        extent: Extent::default(),
        smallest: None,
        resolution: treatment.finest_exponent(),
        flags: 0,
    };
    let mut count = 0;
    for reading in readings {
        let wider = scale.with(reading.value, treatment);
        if count > 0 && wider.extent.largest - wider.exponent() > BLOCK_DIGITS {
            break;
        }
        (scale, count) = (wider, count + 1);
    }
    block.exponent = scale.exponent();
    if scale.flags as usize == count {
        block.kind = Kind::Flag;
    } else {
        block.thresholds.clone_from(&treatment.thresholds);
    }
    if scale.flags == 0 {
        block.tolerance = treatment.tolerance;
    }
    let points = readings[..count].iter().map(|reading| {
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

/// The step that a sensor's converter leaves between values, if it is unlikely to be chance.
pub(super) fn lattice(points: &[Point], total: &Total) -> i128 {
    let Ok(spread) = u64::try_from(total.max - total.min) else { return 1 };
    let mut step = spread;
    for point in points {
        if step <= 1 {
            return 1;
        }
        step = gcd((point.units - total.min) as u64, step);
    }
    let least_count = if step >= 64 {
        3
    } else if step >= 8 {
        5
    } else {
        16
    };
    if step > 1 && total.count >= least_count { step.into() } else { 1 }
}

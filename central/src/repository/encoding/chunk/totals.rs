//! The first section of a series' chunk: the period, unit and total of each block.

use anyhow::Result;
use weir_cdm::decimal::power_of_ten;
use weir_cdm::frame::{Item, Total};
use weir_query::source::BlockSummary;

use super::super::block::{middle_sum, spanning_item};
use super::periods;
use super::section::{Column, Section, Writer};

/// Twice the exponent, plus one if the block is rounded.
const UNIT: Column = Column(2);
const COUNT: Column = Column(3);
/// The minimum, less that of the block before.
const MIN_CHANGE: Column = Column(4);
/// The maximum less the minimum.
const RANGE: Column = Column(5);
/// The sum, less what it would be if the mean were halfway between the extremes.
const SUM_RESIDUAL: Column = Column(6);

/// A value of an earlier block, which predicts one of a later block even if the unit has changed.
#[derive(Clone, Copy, Default)]
pub struct Prediction {
    pub value: i128,
    pub exponent: i32,
}

impl Prediction {
    /// Returns the value in units of `10^exponent`, rounded toward zero, or 0 if that overflows.
    pub fn in_units(self, exponent: i32) -> i128 {
        if exponent == self.exponent {
            return self.value;
        }
        let Some(factor) = power_of_ten(exponent.abs_diff(self.exponent)) else { return 0 };
        if exponent > self.exponent {
            self.value / factor
        } else {
            self.value.checked_mul(factor).unwrap_or(0)
        }
    }
}

pub fn write<'a>(summaries: impl Iterator<Item = &'a BlockSummary> + Clone, out: &mut Writer) {
    periods::write(summaries.clone().map(|summary| summary.period), out);
    let mut previous_min = Prediction::default();
    for &BlockSummary { exponent, rounded, total, .. } in summaries {
        out.push(UNIT, i128::from(exponent) << 1 | i128::from(rounded));
        out.push(COUNT, total.count);
        out.push(MIN_CHANGE, total.min.wrapping_sub(previous_min.in_units(exponent)));
        out.push(RANGE, total.max.wrapping_sub(total.min));
        out.push(SUM_RESIDUAL, total.sum.wrapping_sub(middle_sum(&spanning_item(&total))));
        previous_min = Prediction { value: total.min, exponent };
    }
}

pub fn read(section: &Section) -> Result<Vec<BlockSummary>> {
    let periods = periods::read(section);
    let mut summaries = Vec::with_capacity(periods.len());
    let mut reader = section.reader();
    let mut previous_min = Prediction::default();
    for period in periods {
        let unit = reader.next(UNIT)?;
        let exponent = (unit >> 1) as i32;
        let count = reader.next(COUNT)? as u32;
        let min = reader.next(MIN_CHANGE)?.wrapping_add(previous_min.in_units(exponent));
        let max = reader.next(RANGE)?.wrapping_add(min);
        let sum = reader.next(SUM_RESIDUAL)?.wrapping_add(middle_sum(&Item { count, low: min, high: max }));
        let total = Total { count, sum, min, max };
        summaries.push(BlockSummary { period, exponent, rounded: unit & 1 == 1, total });
        previous_min = Prediction { value: min, exponent };
    }
    Ok(summaries)
}

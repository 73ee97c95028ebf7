//! Turns the integers of a stored block into intervals that hold the original readings.
//!
//! A *block* summarises one measure's readings in a period, and counts their values in a decimal unit to which
//! they may have been rounded. Its *total* is their count, sum, minimum and maximum, and a *band* is a range
//! that holds the values of some of them.

use weir_cdm::frame::Total;

use crate::interval::Interval;
use crate::number::{Enclosure, Number};
use crate::source::StoredBlock;

/// The unit in which a block counts its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scale {
    /// The unit is `10^exponent`.
    pub exponent: i32,
    /// Whether the readings were rounded to the unit, so that each may be off by half of one.
    pub rounded: bool,
}

/// A total that may be of more readings than one block holds.
#[derive(Clone, Copy, Debug)]
pub struct WideTotal {
    pub count: u64,
    pub sum: i128,
    pub min: i128,
    pub max: i128,
}

impl From<Total> for WideTotal {
    fn from(Total { count, sum, min, max }: Total) -> Self {
        Self { count: count.into(), sum, min, max }
    }
}

impl StoredBlock {
    pub(crate) fn scale(&self) -> Scale {
        Scale { exponent: self.summary.exponent, rounded: self.summary.rounded }
    }
}

impl Scale {
    /// Returns bounds on the true sum of `readings` values whose stored sum is from `low` to `high` units.
    pub fn widen(self, low: i128, high: i128, readings: i128) -> Enclosure {
        let low = Number::new(low, self.exponent);
        let high = Number::new(high, self.exponent);
        if !self.rounded {
            return Enclosure { low, high };
        }
        let error = Number::new(5 * readings, self.exponent - 1);
        Enclosure { low: &low - &error, high: &high + &error }
    }

    /// Returns the bounds of a reading stored as `low` to `high` units, with their middle as the estimate.
    pub fn band(self, low: i128, high: i128) -> Interval {
        let estimate = if low == high {
            Number::new(low, self.exponent)
        } else {
            Number::new(low.saturating_add(high).saturating_mul(5), self.exponent - 1)
        };
        let Enclosure { low, high } = self.widen(low, high, 1);
        Interval { low, estimate, high }
    }

    /// Returns the bounds of any reading of a total. The estimate is the mean, to a millionth of a unit.
    pub fn band_of_total(self, total: WideTotal) -> Interval {
        let count = i128::from(total.count.max(1));
        let Enclosure { low, high } = self.widen(total.min, total.max, 1);
        let mean = match total.sum.checked_mul(1_000_000) {
            Some(fine) => Number::new(fine / count, self.exponent - 6),
            None => Number::new(total.sum / count, self.exponent),
        };
        Interval::new(low, mean, high)
    }
}

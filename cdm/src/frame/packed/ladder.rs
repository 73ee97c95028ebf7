//! The values that a block's total is taken from, where those are fewer than its units allow.

use super::numbers::out_of_range;
use crate::decimal::power_of_ten;
use crate::frame::check::is_value;
use crate::frame::error::FrameError;
use crate::frame::model::Total;

/// Rungs at `origin + n × step / parts`, each rounded to a unit.
#[derive(Clone, Copy)]
pub(super) struct Ladder {
    origin: i128,
    step: i128,
    parts: i128,
}

impl Ladder {
    /// The fewest zeros at which twelfths are unlikely to fit by chance.
    pub const LEAST_ZEROS: u32 = 4;
    pub const MOST_ZEROS: u32 = 27;

    pub fn even(origin: i128, step: i128) -> Self {
        Self { origin, step, parts: 1 }
    }

    /// Twelfths of a power of ten. A device that reports the mean of a few samples gives these,
    /// printed with all their recurring digits.
    pub fn twelfths(zeros: u32) -> Self {
        Self { origin: 0, step: power_of_ten(zeros).expect("the zeros are limited"), parts: 12 }
    }

    /// The zeros of the coarsest twelfths that hold both extremes, and the sum but for its roundings.
    pub fn find_twelfths(total: &Total) -> Option<u32> {
        let fits = |&zeros: &u32| {
            let ladder = Self::twelfths(zeros);
            let miss = |value: i128| (value - ladder.value(ladder.rung(value))).abs();
            miss(total.min) == 0
                && miss(total.max) == 0
                && miss(total.sum) <= (i128::from(total.count) / 3 + 1).min(ladder.step / 200)
        };
        (Self::LEAST_ZEROS..=Self::MOST_ZEROS).take_while(fits).last()
    }

    /// The zeros of a power of ten that twelfths are of.
    pub fn zeros(&self) -> u32 {
        self.step.ilog10()
    }

    /// How many bits fewer a distance takes in rungs than in units.
    pub fn saved_bits(&self) -> u32 {
        (self.step / self.parts).ilog2()
    }

    /// The nearest rung.
    pub fn rung(&self, value: i128) -> i128 {
        match self.step {
            1 => value - self.origin,
            step => ((value - self.origin) * self.parts + step / 2).div_euclid(step),
        }
    }

    /// The value of a rung near a block's values or their sum.
    pub fn value(&self, rung: i128) -> i128 {
        match self.parts {
            1 => self.origin + rung * self.step,
            parts => self.origin + (rung * self.step + parts / 2).div_euclid(parts),
        }
    }

    /// The value of a decoded rung, if it is in a block's range.
    pub fn checked_value(&self, rung: i128) -> Result<i128, FrameError> {
        let is_near = rung.checked_mul(self.step).is_some_and(|distance| is_value(distance / 32));
        is_near.then(|| self.value(rung)).filter(|&value| is_value(value)).ok_or_else(out_of_range)
    }
}

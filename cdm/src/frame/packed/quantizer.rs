//! A uniform quantizer for a block's minimum, maximum and sum.
//!
//! These often lie on steps much coarser than the block's unit. Coding the index of the step then takes
//! fewer bits than coding the value, and loses nothing.
//!
//! A *block* is one measure's readings from one device in one period, held as integers in a *unit* that is a
//! power of ten.

use super::numbers::out_of_range;
use super::statistics::to_float;
use crate::decimal::power_of_ten;
use crate::frame::check::is_value;
use crate::frame::error::FrameError;
use crate::frame::model::Total;

/// Maps index `n` to the value `origin + n × step / parts`, rounded to a whole unit.
#[derive(Clone, Copy)]
pub(super) struct Quantizer {
    origin: i128,
    step: i128,
    parts: i128,
}

impl Quantizer {
    /// The smallest power of ten whose twelfths are unlikely to fit by chance.
    pub const MIN_ZEROS: u32 = 4;
    /// The largest power of ten that is used as a step.
    pub const MAX_ZEROS: u32 = 27;

    /// Returns a quantizer with whole steps from `origin`.
    pub fn even(origin: i128, step: i128) -> Self {
        Self { origin, step, parts: 1 }
    }

    /// Returns a quantizer to twelfths of `10^zeros`. A device that reports the mean of a few samples
    /// sends such values, printed with all their recurring digits.
    pub fn twelfths(zeros: u32) -> Self {
        Self { origin: 0, step: power_of_ten(zeros).expect("the zeros are limited"), parts: 12 }
    }

    /// Returns the largest `zeros` whose twelfths fit both extremes exactly and the sum up to its
    /// rounding errors, or `None` if there is none.
    pub fn find_twelfths(total: &Total) -> Option<u32> {
        let fits = |&zeros: &u32| {
            let quantizer = Self::twelfths(zeros);
            let miss = |value: i128| (value - quantizer.value(quantizer.index_of(value))).abs();
            miss(total.min) == 0
                && miss(total.max) == 0
                && miss(total.sum) <= (i128::from(total.count) / 3 + 1).min(quantizer.step / 200)
        };
        (Self::MIN_ZEROS..=Self::MAX_ZEROS).take_while(fits).last()
    }

    /// Returns the `zeros` that was given to [`Quantizer::twelfths`].
    pub fn zeros(&self) -> u32 {
        self.step.ilog10()
    }

    /// Returns how many bits fewer a distance takes in steps than in units.
    pub fn saved_bits(&self) -> u32 {
        (self.step / self.parts).ilog2()
    }

    /// Returns the index of the step nearest to `value`.
    pub fn index_of(&self, value: i128) -> i128 {
        match self.step {
            1 => value - self.origin,
            step => ((value - self.origin) * self.parts + step / 2).div_euclid(step),
        }
    }

    /// Returns the lowest index whose value is above `value`.
    pub fn index_above(&self, value: i128) -> i128 {
        let nearest = self.index_of(value);
        if self.value(nearest) <= value { nearest + 1 } else { nearest }
    }

    /// Returns the distance between successive values, before they are rounded.
    pub fn step(&self) -> f64 {
        to_float(self.step) / to_float(self.parts)
    }

    /// Returns the value at an index, which must be near a block's values or their sum so as not to
    /// overflow.
    pub fn value(&self, index: i128) -> i128 {
        match self.parts {
            1 => self.origin + index * self.step,
            parts => self.origin + (index * self.step + parts / 2).div_euclid(parts),
        }
    }

    /// Returns the value at a decoded index, or an error if no block can hold that value.
    pub fn checked_value(&self, index: i128) -> Result<i128, FrameError> {
        let is_near = index.checked_mul(self.step).is_some_and(|distance| is_value(distance / 32));
        if !is_near {
            return Err(out_of_range());
        }
        let value = self.value(index);
        if is_value(value) { Ok(value) } else { Err(out_of_range()) }
    }
}

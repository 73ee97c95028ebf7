//! Closed intervals with an estimate, and arithmetic that keeps the truth inside them.
//!
//! Readings are stored merged, and are known only within bounds, so a number that a query works out is an
//! interval. Its bounds are guaranteed, while the estimate is only a best guess between them.

use weir_cdm::decimal::Rounding;

use crate::number::{Enclosure, Number};
use crate::time_bounds::TimeBounds;

/// Bounds on a number, with `low <= estimate <= high`. The bounds may be infinite, but the estimate is not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interval {
    pub low: Number,
    pub estimate: Number,
    pub high: Number,
}

/// Products and quotients are rounded outwards beyond this power of ten and its inverse, which bounds the
/// cost of any expression.
const MAX_EXPONENT: i32 = 2500;

impl Interval {
    /// Returns an interval whose estimate is clamped between the bounds.
    pub fn new(low: Number, estimate: Number, high: Number) -> Self {
        let estimate = if estimate < low {
            low.clone()
        } else if estimate > high {
            high.clone()
        } else {
            estimate
        };
        Self { low, estimate, high }
    }

    pub fn point(number: Number) -> Self {
        Self { low: number.clone(), estimate: number.clone(), high: number }
    }

    /// Returns the interval of a time within the bounds, with their middle as the estimate.
    pub fn of_times(TimeBounds { first, last }: TimeBounds) -> Self {
        Self { low: first.into(), estimate: first.midpoint(last).into(), high: last.into() }
    }

    pub fn is_point(&self) -> bool {
        self.low == self.high
    }

    /// Returns the one number that is printed for the interval, if its bounds agree well beyond the printed digits.
    /// They then differ only by having been cut off.
    pub fn printed_point(&self) -> Option<Number> {
        if self.is_point() {
            return Some(self.low.clone());
        }
        let place = Number::last_printed_place(self.low.magnitude().unwrap_or(0));
        let is_narrow = (&self.high - &self.low).magnitude().is_some_and(|width| width < place - 2);
        (is_narrow && !self.holds_zero()).then(|| self.low.round(place, Rounding::Nearest))
    }

    /// Returns the narrowest interval that holds both, with the estimate of `self`.
    pub fn hull(&self, other: &Self) -> Self {
        Self {
            low: (&self.low).min(&other.low).clone(),
            estimate: self.estimate.clone(),
            high: (&self.high).max(&other.high).clone(),
        }
    }

    /// Returns the part of the interval from `low` to `high`. If there is no such part, no reading had such a
    /// value, and the interval is returned unchanged.
    pub fn confined(&self, low: &Number, high: &Number) -> Self {
        let low = low.max(&self.low);
        let high = high.min(&self.high);
        if low > high { self.clone() } else { Self::new(low.clone(), self.estimate.clone(), high.clone()) }
    }

    pub fn negated(&self) -> Self {
        Self { low: -&self.high, estimate: -&self.estimate, high: -&self.low }
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self {
            low: &self.low + &other.low,
            estimate: &self.estimate + &other.estimate,
            high: &self.high + &other.high,
        }
    }

    pub fn times(&self, other: &Self) -> Self {
        self.at_corners(other, &self.estimate * &other.estimate, |left, right| {
            Enclosure::exactly(left * right)
        })
    }

    pub fn holds_zero(&self) -> bool {
        self.low.sign().is_le() && self.high.sign().is_ge()
    }

    /// Returns an interval that holds the quotient wherever the divisor is not zero.
    pub fn over(&self, divisor: &Self) -> Self {
        let estimate = if divisor.estimate.sign().is_eq() {
            Number::ZERO
        } else {
            self.estimate.divide(&divisor.estimate).low
        };
        if divisor.holds_zero() {
            return Self::bounded(Number::NEG_INFINITY, estimate, Number::INFINITY);
        }
        self.at_corners(divisor, estimate, Number::divide)
    }

    /// Applies an operation to each pair of ends, and returns the hull of the results. `bounds` returns a
    /// lower and an upper bound of one result.
    fn at_corners(
        &self,
        other: &Self,
        estimate: Number,
        bounds: impl Fn(&Number, &Number) -> Enclosure,
    ) -> Self {
        let Enclosure { mut low, mut high } = bounds(&self.low, &other.low);
        if !(self.is_point() && other.is_point()) {
            for (left, right) in
                [(&self.low, &other.high), (&self.high, &other.low), (&self.high, &other.high)]
            {
                let corner = bounds(left, right);
                low = low.min(corner.low);
                high = high.max(corner.high);
            }
        }
        Self::bounded(low, estimate, high)
    }

    /// Returns an interval whose ends are rounded outwards to stay within [`MAX_EXPONENT`].
    fn bounded(low: Number, estimate: Number, high: Number) -> Self {
        let largest = Number::new(1, MAX_EXPONENT);
        let huge = |number: &Number| number.magnitude().is_some_and(|size| size > MAX_EXPONENT);
        let below = |number: Number| match (huge(&number), number.sign().is_lt()) {
            (false, _) => number.round(-MAX_EXPONENT, Rounding::Down),
            (true, false) => largest.clone(),
            (true, true) => Number::NEG_INFINITY,
        };
        let estimate = if huge(&estimate) { Number::ZERO } else { below(estimate) };
        Self::new(below(low), estimate, -&below(-&high))
    }

    pub fn abs(&self) -> Self {
        let low = self.low.abs();
        let high = self.high.abs();
        let least = if self.holds_zero() { Number::ZERO } else { (&low).min(&high).clone() };
        Self { low: least, estimate: self.estimate.abs(), high: low.max(high) }
    }

    /// Returns an interval that holds the square root wherever the value is not negative.
    pub fn root(&self) -> Self {
        Self::new(self.low.root().low, self.estimate.root().low, self.high.root().high)
    }

    /// Applies a function to the bounds and the estimate. The function must never decrease.
    pub fn map(&self, rising: impl Fn(&Number) -> Number) -> Self {
        Self { low: rising(&self.low), estimate: rising(&self.estimate), high: rising(&self.high) }
    }
}

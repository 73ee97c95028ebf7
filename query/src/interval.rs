//! Closed intervals with an estimate, and arithmetic that keeps the truth inside them.

use weir_cdm::decimal::Rounding;
use weir_cdm::time::Time;

use crate::number::Number;

/// `low <= estimate <= high`. The ends may be infinite, and the estimate is not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interval {
    pub low: Number,
    pub estimate: Number,
    pub high: Number,
}

/// Products are cut off at this power of ten and its inverse, which bounds the cost of any expression.
const LARGEST_PLACE: i32 = 2500;

impl Interval {
    /// Clamps the estimate.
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

    /// Both ends are included.
    pub fn of_times(first: Time, last: Time) -> Self {
        Self { low: first.into(), estimate: first.midpoint(last).into(), high: last.into() }
    }

    pub fn is_point(&self) -> bool {
        self.low == self.high
    }

    pub fn hull(&self, other: &Self) -> Self {
        Self {
            low: (&self.low).min(&other.low).clone(),
            estimate: self.estimate.clone(),
            high: (&self.high).max(&other.high).clone(),
        }
    }

    /// What is left of it between two bounds. If nothing is, there was no such value, and it stays as it is.
    pub fn confined(&self, low: &Number, high: &Number) -> Self {
        let (low, high) = (low.max(&self.low), high.min(&self.high));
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
            let product = left * right;
            (product.clone(), product)
        })
    }

    pub fn holds_zero(&self) -> bool {
        self.low.sign().is_le() && self.high.sign().is_ge()
    }

    /// Holds the quotient wherever the divisor is not zero.
    pub fn over(&self, divisor: &Self) -> Self {
        let estimate = if divisor.estimate.sign().is_eq() {
            Number::ZERO
        } else {
            self.estimate.divide(&divisor.estimate).0
        };
        if divisor.holds_zero() {
            return Self::bounded(Number::NEG_INFINITY, estimate, Number::INFINITY);
        }
        self.at_corners(divisor, estimate, Number::divide)
    }

    fn at_corners(
        &self,
        other: &Self,
        estimate: Number,
        bounds: impl Fn(&Number, &Number) -> (Number, Number),
    ) -> Self {
        let (mut low, mut high) = bounds(&self.low, &other.low);
        if !(self.is_point() && other.is_point()) {
            for (left, right) in
                [(&self.low, &other.high), (&self.high, &other.low), (&self.high, &other.high)]
            {
                let corner = bounds(left, right);
                (low, high) = (low.min(corner.0), high.max(corner.1));
            }
        }
        Self::bounded(low, estimate, high)
    }

    fn bounded(low: Number, estimate: Number, high: Number) -> Self {
        let largest = Number::new(1, LARGEST_PLACE);
        let huge = |number: &Number| number.magnitude().is_some_and(|size| size > LARGEST_PLACE);
        let below = |number: Number| match (huge(&number), number.sign().is_lt()) {
            (false, _) => number.round(-LARGEST_PLACE, Rounding::Down),
            (true, false) => largest.clone(),
            (true, true) => Number::NEG_INFINITY,
        };
        let estimate = if huge(&estimate) { Number::ZERO } else { below(estimate) };
        Self::new(below(low), estimate, -&below(-&high))
    }

    pub fn abs(&self) -> Self {
        let (low, high) = (self.low.abs(), self.high.abs());
        let least = if self.holds_zero() { Number::ZERO } else { (&low).min(&high).clone() };
        Self { low: least, estimate: self.estimate.abs(), high: low.max(high) }
    }

    /// Holds the square root wherever the value is not negative.
    pub fn root(&self) -> Self {
        Self::new(self.low.root().0, self.estimate.root().0, self.high.root().1)
    }

    /// Through a function that never falls.
    pub fn map(&self, rising: impl Fn(&Number) -> Number) -> Self {
        Self { low: rising(&self.low), estimate: rising(&self.estimate), high: rising(&self.high) }
    }
}

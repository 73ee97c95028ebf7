//! Bounds the variance and standard deviation of merged readings, each known only by its *band*, a range that
//! holds its value. A reading is *sure* if it certainly passes the query's filter; the others only may.
//!
//! The root of the sum of squared deviations is a seminorm. It therefore differs from its value for the
//! bands' middles by at most the Euclidean norm of their half-widths. One more reading never lowers it, so
//! the sure readings give the lower bound, and all readings give the upper bound.

use super::Accumulator;
use super::portion::{Portion, Volume};
use crate::interval::Interval;
use crate::number::{Enclosure, Number};
use crate::value::Value;

#[derive(Default)]
pub struct Variance {
    /// Whether to divide by one less than the count.
    sample: bool,
    /// Whether the result is the standard deviation.
    root: bool,
    volume: Volume,
    /// The sums over the readings that surely count.
    sure: Moments,
    /// The sums over all the readings that may count.
    all: Moments,
    /// Whether some reading has an infinite bound.
    unbounded: bool,
}

/// Sums over readings of their bands' middles, the middles' squares and the half-widths' squares.
#[derive(Default)]
struct Moments {
    middles: Number,
    squares: Number,
    radii: Number,
}

impl Moments {
    fn add(&mut self, middle: &Number, radius: &Number, count: i128) {
        let weighted = middle * &count.into();
        self.squares += &(&weighted * middle);
        self.middles += &weighted;
        self.radii += &(&(radius * radius) * &count.into());
    }

    /// Returns bounds on the sum of squared deviations of `count` readings.
    fn deviations(&self, count: i128) -> Interval {
        if count < 2 {
            return Interval::default();
        }
        let count = Number::from(count);
        let Enclosure { low, high } =
            (&(&self.squares * &count) - &(&self.middles * &self.middles)).divide(&count);
        let of_middles = Interval::new(low.clone(), low, high);
        if self.radii.sign().is_eq() {
            return of_middles;
        }
        let error = self.radii.root().high;
        let norm = of_middles.root().plus(&Interval::new(-&error, Number::ZERO, error));
        norm.map(|end| if end.sign().is_lt() { Number::ZERO } else { end * end })
    }
}

impl Variance {
    pub fn new(sample: bool, root: bool) -> Self {
        Self { sample, root, ..Self::default() }
    }
}

impl Accumulator for Variance {
    fn add(&mut self, portion: &Portion) -> usize {
        for piece in &portion.pieces {
            let Interval { low, high, .. } = &piece.value;
            self.volume += piece.volume;
            self.unbounded |= !low.is_finite() || !high.is_finite();
            if !self.unbounded {
                let middle = &(low + high) * &Number::HALF;
                let radius = &(high - low) * &Number::HALF;
                self.sure.add(&middle, &radius, piece.volume.sure);
                self.all.add(&middle, &radius, piece.volume.most());
            }
        }
        0
    }

    fn finish(&mut self) -> Value {
        let correction = if self.sample { 1 } else { 0 };
        // The least and the greatest that the divisor can be.
        let fewest = self.volume.sure - correction;
        let most = self.volume.most() - correction;
        if most < 1 {
            return Value::NULL;
        }
        let variance = if self.unbounded {
            Interval::new(Number::ZERO, Number::ZERO, Number::INFINITY)
        } else {
            let sure = self.sure.deviations(self.volume.sure);
            let all = self.all.deviations(self.volume.most());
            let [fewest, most] = [fewest.max(1), most].map(Number::from);
            Interval::new(
                sure.low.divide(&most).low,
                all.estimate.divide(&most).low,
                all.high.divide(&fewest).high,
            )
        };
        Value::from(if self.root { variance.root() } else { variance }).or_null(fewest < 1)
    }
}

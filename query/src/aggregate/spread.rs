//! Variance and standard deviation.
//!
//! The root of the sum of squared deviations is a seminorm, so it differs from that of the bands'
//! middles by at most the norm of their half-widths. One more reading never lowers it.

use super::Fold;
use super::portion::{Portion, Volume};
use crate::interval::Interval;
use crate::number::Number;
use crate::value::Value;

#[derive(Default)]
pub struct Spread {
    sample: bool,
    root: bool,
    volume: Volume,
    sure: Moments,
    all: Moments,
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

    /// Bounds on the sum of squared deviations of `count` readings.
    fn deviations(&self, count: i128) -> Interval {
        if count < 2 {
            return Interval::default();
        }
        let count = Number::from(count);
        let (low, high) = (&(&self.squares * &count) - &(&self.middles * &self.middles)).divide(&count);
        let of_middles = Interval::new(low.clone(), low, high);
        if self.radii.sign().is_eq() {
            return of_middles;
        }
        let error = self.radii.root().1;
        let norm = of_middles.root().plus(&Interval::new(-&error, Number::ZERO, error));
        norm.map(|end| if end.sign().is_lt() { Number::ZERO } else { end * end })
    }
}

impl Spread {
    pub fn new(sample: bool, root: bool) -> Self {
        Self { sample, root, ..Self::default() }
    }
}

impl Fold for Spread {
    fn add(&mut self, portion: &Portion) -> usize {
        for piece in &portion.pieces {
            let Interval { low, high, .. } = &piece.value;
            self.volume += piece.volume;
            self.unbounded |= !low.is_finite() || !high.is_finite();
            if !self.unbounded {
                let (middle, radius) = (&(low + high) * &Number::HALF, &(high - low) * &Number::HALF);
                self.sure.add(&middle, &radius, piece.volume.sure);
                self.all.add(&middle, &radius, piece.volume.most());
            }
        }
        0
    }

    fn finish(&mut self) -> Value {
        let (fewest, most) =
            (self.volume.sure - i128::from(self.sample), self.volume.most() - i128::from(self.sample));
        if most < 1 {
            return Value::NULL;
        }
        let variance = if self.unbounded {
            Interval::new(Number::ZERO, Number::ZERO, Number::INFINITY)
        } else {
            let (sure, all) =
                (self.sure.deviations(self.volume.sure), self.all.deviations(self.volume.most()));
            let [fewest, most] = [fewest.max(1), most].map(Number::from);
            Interval::new(sure.low.divide(&most).0, all.estimate.divide(&most).0, all.high.divide(&fewest).1)
        };
        Value::from(if self.root { variance.root() } else { variance }).or_null(fewest < 1)
    }
}

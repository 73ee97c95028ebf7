//! Bounds the covariance, the correlation and the least-squares line of pairs of merged readings.
//!
//! Each variable's readings, less their mean, form a vector. The correlation is the cosine of the angle between the
//! two vectors, and the covariance is their scalar product divided by the count. Two things are uncertain, and are
//! bounded one after the other:
//!
//! - *Which pairs count.* One more pair adds a positive semidefinite matrix to the sums of centred products, so the
//!   sums for the bands' middles lie between those of the sure pairs and those of all pairs, in that order.
//! - *Where in its band each reading is.* The true vector lies in a ball around that of the middles, whose radius is
//!   the Euclidean norm of the bands' half-widths. It can turn by at most `asin(radius / length)`.
//!
//! Only sums are kept, so the state does not grow with the number of readings.

use super::Accumulator;
use super::portion::Volume;
use crate::interval::Interval;
use crate::number::{Enclosure, Number};
use crate::plan::PairStatistic;
use crate::value::Value;

/// The index of the independent variable in each array.
const X: usize = 0;
/// The index of the dependent variable.
const Y: usize = 1;

pub struct Correlation {
    statistic: PairStatistic,
    sums: PairSums,
    /// Whether some reading has an infinite bound.
    unbounded: bool,
}

#[derive(Clone, Default)]
struct PairSums {
    /// The sums over the pairs that surely count.
    sure: Moments,
    /// The sums over all the pairs that may count.
    all: Moments,
    /// For each variable, the sum of the squares of all the bands' half-widths.
    squared_radii: [Number; 2],
}

/// Sums over pairs of their bands' middles.
#[derive(Clone, Default)]
struct Moments {
    count: i128,
    sums: [Number; 2],
    squares: [Number; 2],
    products: Number,
}

fn point(number: impl Into<Number>) -> Interval {
    Interval::point(number.into())
}

fn between(low: Number, high: Number) -> Interval {
    Interval::new(low, Number::ZERO, high)
}

fn plus_or_minus(radius: &Number) -> Interval {
    between(-radius, radius.clone())
}

fn minus(left: &Interval, right: &Interval) -> Interval {
    left.plus(&right.negated())
}

fn square(interval: &Interval) -> Interval {
    interval.abs().map(|end| end * end)
}

fn quotient(top: &Number, bottom: &Number) -> Interval {
    let Enclosure { low, high } = top.divide(bottom);
    between(low, high)
}

fn everything() -> Interval {
    plus_or_minus(&Number::INFINITY)
}

impl Moments {
    fn add(&mut self, middles: &[Number; 2], count: i128) {
        self.count += count;
        let weighted = middles.each_ref().map(|middle| middle * &count.into());
        self.products += &(&weighted[X] * &middles[Y]);
        for axis in [X, Y] {
            self.sums[axis] += &weighted[axis];
            self.squares[axis] += &(&weighted[axis] * &middles[axis]);
        }
    }

    /// Returns the count times the sum of the products of two variables' deviations from their means.
    fn scaled(&self, one: usize, other: usize) -> Number {
        let products = if one == other { &self.squares[one] } else { &self.products };
        &(products * &self.count.into()) - &(&self.sums[one] * &self.sums[other])
    }

    /// Returns the sum of the products of two variables' deviations from their means.
    fn centred(&self, one: usize, other: usize) -> Interval {
        quotient(&self.scaled(one, other), &self.count.max(1).into())
    }

    /// Returns the sum of squares that the least-squares line leaves of y. The values of x must differ.
    fn residual(&self) -> Interval {
        let [xx, xy, yy] = [self.scaled(X, X), self.scaled(X, Y), self.scaled(Y, Y)];
        quotient(&(&(&xx * &yy) - &(&xy * &xy)), &(&xx * &self.count.into()))
    }

    /// Returns the sums with `y - slope × x` in place of y.
    fn sheared(&self, slope: &Number) -> Self {
        let mut sheared = self.clone();
        sheared.sums[Y] = &self.sums[Y] - &(slope * &self.sums[X]);
        sheared.products = &self.products - &(slope * &self.squares[X]);
        sheared.squares[Y] = &self.squares[Y] - &(slope * &(&self.products + &sheared.products));
        sheared
    }

    /// Returns the statistic of the middles, or `None` if it is NULL.
    fn statistic(&self, statistic: PairStatistic) -> Option<Interval> {
        let [xx, xy, yy] = [self.scaled(X, X), self.scaled(X, Y), self.scaled(Y, Y)];
        let count = Number::from(self.count);
        let divide = |top: &Number, bottom: &Number| bottom.sign().is_gt().then(|| quotient(top, bottom));
        match statistic {
            PairStatistic::Covariance { sample } => {
                divide(&xy, &(&count * &(self.count - i128::from(sample)).into()))
            }
            PairStatistic::Slope => divide(&xy, &xx),
            PairStatistic::Intercept => {
                divide(&(&(&self.sums[Y] * &xx) - &(&self.sums[X] * &xy)), &(&count * &xx))
            }
            // As in PostgreSQL, a line explains all of a y that never changes.
            PairStatistic::Determination if yy.sign().is_eq() => divide(&xx, &xx),
            PairStatistic::Determination => divide(&(&xy * &xy), &(&xx * &yy)),
            PairStatistic::Correlation => {
                let size = divide(&(&xy * &xy), &(&xx * &yy))?.root();
                Some(if xy.sign().is_lt() { size.negated() } else { size })
            }
        }
    }
}

impl PairSums {
    fn radius(&self, axis: usize) -> Number {
        self.squared_radii[axis].root().high
    }

    /// Returns how much the optional pairs together add to a centred sum of the middles.
    fn optional(&self, one: usize, other: usize) -> Interval {
        if self.sure.count == self.all.count {
            return Interval::default();
        }
        minus(&self.all.centred(one, other), &self.sure.centred(one, other))
    }

    /// Returns the length of a variable's vector of middles.
    fn length_of_middles(&self, axis: usize) -> Interval {
        between(self.sure.centred(axis, axis).low, self.all.centred(axis, axis).high).root()
    }

    /// Returns the length of a variable's true vector. The lower bound may be negative.
    fn length(&self, axis: usize) -> Interval {
        self.length_of_middles(axis).plus(&plus_or_minus(&self.radius(axis)))
    }

    /// Returns the scalar product of the vectors of middles. If all the optional pairs add the matrix E, some of them
    /// add to the product at least `(Exy - sqrt(Exx × Eyy)) / 2`, and at most `(Exy + sqrt(Exx × Eyy)) / 2`.
    fn product_of_middles(&self) -> Interval {
        let reach = self.optional(X, X).times(&self.optional(Y, Y)).root().high;
        let added = self.optional(X, Y).plus(&plus_or_minus(&reach)).times(&point(Number::HALF));
        self.sure.centred(X, Y).plus(&added)
    }

    /// Returns the scalar product of the true vectors.
    fn product(&self) -> Interval {
        let error =
            &(&self.radius(X) * &self.length(Y).high) + &(&self.radius(Y) * &self.length_of_middles(X).high);
        self.product_of_middles().plus(&plus_or_minus(&error))
    }

    /// Returns the true mean of a variable. Some pair must surely count.
    fn mean(&self, axis: usize) -> Interval {
        let (sure, all) = (self.sure.count, self.all.count);
        // Pairs that move the mean add to the sum of squares too, so that sum limits how far they can move it.
        let share = quotient(&(all - sure).into(), &(&Number::from(sure) * &all.into()));
        let shift = self.optional(axis, axis).times(&share).root().high;
        let error = quotient(&self.squared_radii[axis], &sure.into()).root().high;
        quotient(&self.sure.sums[axis], &sure.into()).plus(&plus_or_minus(&(&shift + &error)))
    }

    /// Returns whether a variable certainly has different values.
    fn varies(&self, axis: usize) -> bool {
        self.length(axis).low.sign().is_gt()
    }

    fn is_constant(&self, axis: usize) -> bool {
        self.length(axis).high.sign().is_eq()
    }

    fn correlation(&self) -> Interval {
        let one = point(1_i64);
        if !self.varies(X) || !self.varies(Y) {
            return plus_or_minus(&Number::ONE);
        }
        let lengths = [X, Y].map(|axis| self.length_of_middles(axis));
        let mut cosine = self.product_of_middles().over(&lengths[X].times(&lengths[Y]));
        // The squared sine is the residual's share of y's sum of squares, and one more pair lowers neither of them.
        let residual = between(self.sure.residual().low, self.all.residual().high);
        let size = minus(&one, &residual.over(&square(&lengths[Y]))).root();
        cosine = match (cosine.low.sign().is_gt(), cosine.high.sign().is_lt()) {
            (true, _) => cosine.confined(&size.low, &size.high),
            (_, true) => cosine.confined(&-&size.high, &-&size.low),
            _ => cosine.confined(&-&size.high, &size.high),
        };
        for axis in [X, Y] {
            let sine = self.radius(axis).divide(&lengths[axis].low).high;
            cosine = between(turned_away(&cosine.low, &sine), -&turned_away(&-&cosine.high, &sine));
        }
        cosine.confined(&-&Number::ONE, &Number::ONE)
    }

    /// Returns the slope and the intercept. They are bounded as corrections to a line of the slope `guess`, since
    /// what that line leaves of y is small, and so are the errors that grow with it.
    fn line(&self, guess: &Number) -> [Interval; 2] {
        if !self.varies(X) {
            return [everything(), everything()];
        }
        let radius = &self.radius(Y) + &(&guess.abs() * &self.radius(X));
        let rest = Self {
            sure: self.sure.sheared(guess),
            all: self.all.sheared(guess),
            squared_radii: [self.squared_radii[X].clone(), &radius * &radius],
        };
        let correction = rest.product().over(&square(&self.length(X)));
        [point(guess.clone()).plus(&correction), minus(&rest.mean(Y), &correction.times(&self.mean(X)))]
    }
}

/// Returns a lower bound of the cosine of an angle after it has grown by at most the acute angle with this sine.
fn turned_away(cosine: &Number, sine: &Number) -> Number {
    let complement = |known: &Number| point(&Number::ONE - &(known * known)).root();
    let cosine_of_turn = complement(sine);
    if *cosine <= -&cosine_of_turn.low {
        // The angle may reach half a circle.
        return -&Number::ONE;
    }
    let kept = point(cosine.clone()).times(&cosine_of_turn);
    minus(&kept, &complement(cosine).times(&point(sine.clone()))).low
}

impl Correlation {
    pub fn new(statistic: PairStatistic) -> Self {
        Self { statistic, sums: PairSums::default(), unbounded: false }
    }

    /// Returns bounds on the statistic, and whether it may be NULL. Returns `None` if it certainly is.
    fn bounds(&self) -> Option<(Interval, bool)> {
        let sums = &self.sums;
        let skipped = i128::from(self.statistic != PairStatistic::Covariance { sample: false });
        let (fewest, most) = (sums.sure.count - skipped, sums.all.count - skipped);
        let guess = || sums.all.statistic(PairStatistic::Slope).unwrap_or_default().low;
        Some(match self.statistic {
            _ if most < 1 => return None,
            PairStatistic::Correlation if self.unbounded => (plus_or_minus(&Number::ONE), true),
            PairStatistic::Determination if self.unbounded => (between(Number::ZERO, Number::ONE), true),
            _ if self.unbounded => (everything(), true),
            PairStatistic::Covariance { .. } => {
                (sums.product().over(&between(fewest.max(1).into(), most.into())), fewest < 1)
            }
            _ if sums.is_constant(X) => return None,
            PairStatistic::Correlation if sums.is_constant(Y) => return None,
            PairStatistic::Correlation => (sums.correlation(), !sums.varies(X) || !sums.varies(Y)),
            PairStatistic::Determination if sums.is_constant(Y) => (point(1_i64), !sums.varies(X)),
            PairStatistic::Determination => (square(&sums.correlation()), !sums.varies(X)),
            PairStatistic::Slope => {
                let [slope, _] = sums.line(&guess());
                (slope, !sums.varies(X))
            }
            PairStatistic::Intercept => {
                let [_, intercept] = sums.line(&guess());
                (intercept, !sums.varies(X))
            }
        })
    }
}

impl Accumulator for Correlation {
    fn add_pair(&mut self, x: &Interval, y: &Interval, volume: Volume) {
        self.unbounded |= [x, y].iter().any(|band| !band.low.is_finite() || !band.high.is_finite());
        let zero = Interval::default();
        let bands = if self.unbounded { [&zero, &zero] } else { [x, y] };
        let middles = bands.map(|band| &(&band.low + &band.high) * &Number::HALF);
        self.sums.sure.add(&middles, volume.sure);
        self.sums.all.add(&middles, volume.most());
        for axis in [X, Y] {
            let radius = &bands[axis].high - &middles[axis];
            self.sums.squared_radii[axis] += &(&(&radius * &radius) * &volume.most().into());
        }
    }

    fn finish(&mut self) -> Value {
        let PairSums { sure, all, squared_radii } = &self.sums;
        let of_middles = all.statistic(self.statistic);
        let is_exact = sure.count == all.count && squared_radii.iter().all(|sum| sum.sign().is_eq());
        if is_exact && !self.unbounded {
            return of_middles.map_or(Value::NULL, Value::from);
        }
        self.bounds().map_or(Value::NULL, |(Interval { low, high, .. }, nullable)| {
            Value::from(Interval::new(low, of_middles.unwrap_or_default().estimate, high)).or_null(nullable)
        })
    }
}

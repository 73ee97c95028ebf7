//! COUNT, SUM, AVG, MIN and MAX, each as an interval that holds the true result.
//!
//! Readings are stored merged, and arrive as a [`Portion`]: *pieces* that each have bounds on the value (a
//! *band*) and a count, perhaps with the stored total of the *parent* that they were selected from. A reading is
//! *sure* if it certainly counts, and *optional* if it may. The estimates follow section 3.4 of "Processing
//! Distributed Compound-Data Streams": merged readings that are partly selected count in proportion.

use weir_cdm::decimal::Rounding;
use weir_cdm::time::Time;

use super::portion::{End, Portion, SumBound, Volume};
use super::{Accumulator, Extent};
use crate::interval::Interval;
use crate::number::Number;
use crate::value::Value;

#[derive(Default)]
pub struct Count(Volume);

impl Accumulator for Count {
    fn add(&mut self, portion: &Portion) -> usize {
        self.0 += portion.volume();
        0
    }

    fn finish(&mut self) -> Value {
        self.0.interval().into()
    }
}

#[derive(Default)]
pub struct Sum {
    sum: Interval,
    /// Whether some reading certainly counts, so that the sum is not NULL.
    any_sure: bool,
    /// Whether some reading may count.
    any: bool,
}

impl Accumulator for Sum {
    fn add(&mut self, portion: &Portion) -> usize {
        let volume = portion.volume();
        self.any_sure |= volume.sure > 0;
        self.any |= volume.most() > 0;
        self.sum = self.sum.plus(&portion.sum(&End::BOTH.map(|end| portion.sum_bounds(end))));
        0
    }

    fn finish(&mut self) -> Value {
        if self.any { Value::from(self.sum.clone()).or_null(!self.any_sure) } else { Value::NULL }
    }
}

#[derive(Default)]
pub struct Mean {
    volume: Volume,
    /// A bound on the sum for each [`End`].
    sum_bounds: [SumBound; 2],
    estimated_sum: Number,
    /// An interval that holds every reading, and so the mean.
    hull: Option<Interval>,
}

impl Accumulator for Mean {
    fn add(&mut self, portion: &Portion) -> usize {
        self.volume += portion.volume();
        for piece in &portion.pieces {
            self.hull =
                Some(self.hull.as_ref().map_or_else(|| piece.value.clone(), |hull| hull.hull(&piece.value)));
        }
        let sum_bounds = End::BOTH.map(|end| portion.sum_bounds(end));
        self.estimated_sum += &portion.sum(&sum_bounds).estimate;
        let mut grown = 0;
        for (total, (own, from_parent)) in self.sum_bounds.iter_mut().zip(sum_bounds) {
            // Either bound is valid, so take the one that is likely to be tighter.
            let sum_bound = from_parent.filter(|other| other.score() > own.score()).unwrap_or(own);
            total.base += &sum_bound.base;
            grown += size_of_val(&sum_bound.optional[..]);
            total.optional.extend(sum_bound.optional);
        }
        grown
    }

    fn finish(&mut self) -> Value {
        let volume = self.volume;
        let hull = self.hull.take().unwrap_or_default();
        volume.value_or_null(|| {
            let weight = volume.weight();
            let estimate = if weight.sign().is_gt() {
                self.estimated_sum.divide(&weight).low
            } else {
                hull.estimate.clone()
            };
            if volume.sure == 0 {
                return Interval::new(hull.low, estimate, hull.high);
            }
            let [low, high] = self.sum_bounds.each_mut().map(|sum_bound| least_mean(sum_bound, volume.sure));
            Interval::new(low.max(hull.low), estimate, (-&high).min(hull.high))
        })
    }
}

/// Returns a lower bound of the mean of `count` sure readings and any of the optional ones. The mean is least
/// when the optional readings below it count, and no others.
fn least_mean(sum_bound: &mut SumBound, mut count: i128) -> Number {
    sum_bound.optional.sort_unstable();
    let mut sum = sum_bound.base.clone();
    for (value, more) in &sum_bound.optional {
        if value * &count.into() >= sum {
            break;
        }
        sum += &(value * &(*more).into());
        count += more;
    }
    sum.divide(&count.into()).low
}

/// MIN, or MAX as the minimum of the negated values.
pub struct Extreme {
    end: End,
    /// A lower bound of the minimum.
    low: Number,
    estimate: Number,
    /// An upper bound of the minimum, from the readings that surely count.
    at_most: Option<Number>,
    /// The highest bound of any optional reading, which serves if no reading surely counts.
    ceiling: Number,
}

impl Extreme {
    pub fn new(end: End) -> Self {
        Self {
            end,
            low: Number::INFINITY,
            estimate: Number::INFINITY,
            at_most: None,
            ceiling: Number::NEG_INFINITY,
        }
    }

    /// Notes that the minimum is at most `bound`.
    fn cap(&mut self, bound: Number) {
        if self.at_most.as_ref().is_none_or(|known| bound < *known) {
            self.at_most = Some(bound);
        }
    }
}

fn lower(number: &mut Number, to: Number) {
    if to < *number {
        *number = to;
    }
}

impl Accumulator for Extreme {
    fn add(&mut self, portion: &Portion) -> usize {
        let end = self.end;
        // The total may fix a lone reading better than its band does.
        let lone = (portion.parent.is_some() && portion.volume() == Volume::exactly(1))
            .then(|| portion.sum(&End::BOTH.map(|end| portion.sum_bounds(end))));
        for piece in &portion.pieces {
            let value = lone.as_ref().unwrap_or(&piece.value);
            lower(&mut self.low, end.near(value));
            lower(&mut self.estimate, end.signed(&value.estimate));
            match end.far(value) {
                far if piece.volume.sure > 0 => self.cap(far),
                far if far > self.ceiling => self.ceiling = far,
                // These optional readings cannot raise the ceiling.
                _ => {}
            }
        }
        if let Some(attained) =
            portion.parent.as_ref().and_then(|parent| parent.attained[end as usize].as_ref())
        {
            let nearest = portion.pieces.iter().map(|piece| end.near(&piece.value)).min();
            lower(&mut self.estimate, &(attained + &nearest.unwrap_or_default()) * &Number::HALF);
            self.cap(attained.clone());
        }
        0
    }

    fn finish(&mut self) -> Value {
        if !self.estimate.is_finite() {
            return Value::NULL;
        }
        let high = self.at_most.as_ref().unwrap_or(&self.ceiling);
        let least = Interval::new(self.low.clone(), self.estimate.clone(), high.clone());
        Value::from(if self.end == End::Low { least } else { least.negated() })
            .or_null(self.at_most.is_none())
    }

    fn depends_on(&self, extent: &Extent, result: &Interval) -> bool {
        let end = self.end;
        self.at_most.is_none() || extent.value.interval().is_none_or(|band| end.near(band) < end.far(result))
    }

    fn horizon(&self) -> Option<Time> {
        // The bounds of a time are whole nanoseconds, so nothing is rounded.
        self.at_most.as_ref().map(|bound| self.end.signed(bound).to_time(Rounding::Down))
    }
}

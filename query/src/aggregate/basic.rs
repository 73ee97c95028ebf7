//! COUNT, SUM, AVG, MIN and MAX (section 3.4 of "Processing Distributed Compound-Data Streams").

use super::portion::{End, Line, Portion, Volume};
use super::{Fold, Reach};
use crate::interval::Interval;
use crate::number::Number;
use crate::value::Value;

#[derive(Default)]
pub struct Count(Volume);

impl Fold for Count {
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
    any_sure: bool,
    any: bool,
}

impl Fold for Sum {
    fn add(&mut self, portion: &Portion) -> usize {
        let volume = portion.volume();
        self.any_sure |= volume.sure > 0;
        self.any |= volume.most() > 0;
        self.sum = self.sum.plus(&portion.sum(&End::BOTH.map(|end| portion.lines(end))));
        0
    }

    fn finish(&mut self) -> Value {
        if self.any { Value::from(self.sum.clone()).or_null(!self.any_sure) } else { Value::NULL }
    }
}

#[derive(Default)]
pub struct Mean {
    volume: Volume,
    lines: [Line; 2],
    estimated_sum: Number,
    /// Holds every reading.
    hull: Option<Interval>,
}

impl Fold for Mean {
    fn add(&mut self, portion: &Portion) -> usize {
        self.volume += portion.volume();
        for piece in &portion.pieces {
            self.hull =
                Some(self.hull.as_ref().map_or_else(|| piece.value.clone(), |hull| hull.hull(&piece.value)));
        }
        let lines = End::BOTH.map(|end| portion.lines(end));
        self.estimated_sum += &portion.sum(&lines).estimate;
        let mut grown = 0;
        for (total, (own, from_parent)) in self.lines.iter_mut().zip(lines) {
            let line = from_parent.filter(|other| other.merit() > own.merit()).unwrap_or(own);
            total.base += &line.base;
            grown += size_of_val(&line.optional[..]);
            total.optional.extend(line.optional);
        }
        grown
    }

    fn finish(&mut self) -> Value {
        let (volume, hull) = (self.volume, self.hull.take().unwrap_or_default());
        volume.qualify(|| {
            let weight = volume.weight();
            let estimate = if weight.sign().is_gt() {
                self.estimated_sum.divide(&weight).0
            } else {
                hull.estimate.clone()
            };
            if volume.sure == 0 {
                return Interval::new(hull.low, estimate, hull.high);
            }
            let [low, high] = self.lines.each_mut().map(|line| least_mean(line, volume.sure));
            Interval::new(low.max(hull.low), estimate, (-&high).min(hull.high))
        })
    }
}

/// The mean is least when the optional readings below it count, and no others.
fn least_mean(line: &mut Line, mut count: i128) -> Number {
    line.optional.sort_unstable();
    let mut sum = line.base.clone();
    for (value, more) in &line.optional {
        if value * &count.into() >= sum {
            break;
        }
        sum += &(value * &(*more).into());
        count += more;
    }
    sum.divide(&count.into()).0
}

/// MIN, or MAX as the minimum of the negated values.
pub struct Extreme {
    end: End,
    low: Number,
    estimate: Number,
    /// From the readings that surely count.
    at_most: Option<Number>,
    /// From all, for when none surely counts.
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

impl Fold for Extreme {
    fn add(&mut self, portion: &Portion) -> usize {
        let end = self.end;
        // The total may fix a lone reading better than its band does.
        let lone = (portion.parent.is_some() && portion.volume() == Volume::exactly(1))
            .then(|| portion.sum(&End::BOTH.map(|end| portion.lines(end))));
        for piece in &portion.pieces {
            let value = lone.as_ref().unwrap_or(&piece.value);
            lower(&mut self.low, end.near(value));
            lower(&mut self.estimate, end.signed(&value.estimate));
            match end.far(value) {
                far if piece.volume.sure > 0 => self.cap(far),
                far if far > self.ceiling => self.ceiling = far,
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

    fn depends_on(&self, reach: &Reach, result: &Interval) -> bool {
        let end = self.end;
        self.at_most.is_none() || reach.value.interval().is_none_or(|band| end.near(band) < end.far(result))
    }
}

//! What aggregates are fed: readings known by their bounds, some of which may not count.

use weir_cdm::frame::Total;
use weir_cdm::time::Time;

use crate::interval::Interval;
use crate::number::Number;
use crate::value::Value;

/// From `sure` to `sure + maybe` readings, pairs or nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Volume {
    pub sure: i128,
    pub maybe: i128,
    /// The estimate of how many of `maybe` count.
    pub expected: f64,
}

/// Readings that share bounds. The value's estimate is that of their mean.
#[derive(Clone, Debug)]
pub struct Piece {
    pub value: Interval,
    pub volume: Volume,
}

/// Pieces, with what is known of the item or block from which they were cut.
#[derive(Clone, Debug, Default)]
pub struct Portion {
    pub pieces: Vec<Piece>,
    pub parent: Option<Parent>,
}

/// Each pair is indexed by [`End`], and in that end's terms.
#[derive(Clone, Debug)]
pub struct Parent {
    /// Each piece's bounds before a filter narrowed them: they hold for the readings left out too.
    pub bands: Vec<Interval>,
    /// How far the parent's sum may fall short of every reading being at its band's far end.
    pub slack: [Number; 2],
    /// The most that the parent's extreme can be, if that reading is among the sure ones.
    pub attained: [Option<Number>; 2],
}

/// An upper bound is a lower bound of the negated values, so each rule is written for one end only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Low,
    High,
}

/// A lower bound of a sum: `base`, plus a value for each optional reading that counts.
#[derive(Clone, Debug, Default)]
pub struct Line {
    pub base: Number,
    pub optional: Vec<(Number, i128)>,
}

/// Orders readings: by time, then by device, slice and row.
pub type Position = (Time, usize, i64, u32);

/// A value of some readings, for the aggregates that take any type.
pub struct Sighting {
    pub value: Value,
    pub sure: bool,
    /// How many readings it may stand for.
    pub most: i128,
    pub earliest: Position,
    pub latest: Position,
}

impl Volume {
    pub fn exactly(count: impl Into<i128>) -> Self {
        Self { sure: count.into(), maybe: 0, expected: 0.0 }
    }

    pub fn most(self) -> i128 {
        self.sure + self.maybe
    }

    pub fn mean(self) -> f64 {
        self.sure as f64 + self.expected
    }

    /// The same readings under one more condition, which is as likely as not.
    pub fn doubted_if(self, doubt: bool) -> Self {
        if doubt { Self { sure: 0, maybe: self.most(), expected: self.mean() / 2.0 } } else { self }
    }

    pub fn weight(self) -> Number {
        &Number::from(self.sure) + &Number::estimated(self.expected)
    }

    pub fn interval(self) -> Interval {
        Interval::new(self.sure.into(), self.weight(), self.most().into())
    }

    /// An aggregate's value over these readings: NULL if there are none.
    pub fn qualify(self, value: impl FnOnce() -> Interval) -> Value {
        if self.most() == 0 { Value::NULL } else { Value::from(value()).or_null(self.sure == 0) }
    }
}

impl std::ops::AddAssign for Volume {
    fn add_assign(&mut self, other: Self) {
        self.sure += other.sure;
        self.maybe += other.maybe;
        self.expected += other.expected;
    }
}

impl std::iter::Sum for Volume {
    fn sum<I: Iterator<Item = Self>>(volumes: I) -> Self {
        let mut all = Self::default();
        volumes.for_each(|volume| all += volume);
        all
    }
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Low, Self::High];

    pub fn signed(self, number: &Number) -> Number {
        if self == Self::Low { number.clone() } else { -number }
    }

    pub fn near(self, interval: &Interval) -> Number {
        self.signed(if self == Self::Low { &interval.low } else { &interval.high })
    }

    pub fn far(self, interval: &Interval) -> Number {
        self.signed(if self == Self::Low { &interval.high } else { &interval.low })
    }
}

/// The units in which a block counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scale {
    pub exponent: i32,
    pub rounded: bool,
}

impl Scale {
    /// Bounds on a sum of `readings` values that were each rounded.
    pub fn widen(self, low: i128, high: i128, readings: i128) -> (Number, Number) {
        let (low, high) = (Number::new(low, self.exponent), Number::new(high, self.exponent));
        if !self.rounded {
            return (low, high);
        }
        let error = Number::new(5 * readings, self.exponent - 1);
        (&low - &error, &high + &error)
    }

    /// With its middle as the estimate.
    pub fn band(self, low: i128, high: i128) -> Interval {
        let estimate = match low == high {
            true => Number::new(low, self.exponent),
            false => Number::new(low.saturating_add(high).saturating_mul(5), self.exponent - 1),
        };
        let (low, high) = self.widen(low, high, 1);
        Interval { low, estimate, high }
    }

    /// With the mean, to a millionth of a unit, as the estimate.
    pub fn band_of_total(self, total: &Total) -> Interval {
        let count = i128::from(total.count.max(1));
        let (low, high) = self.widen(total.min, total.max, 1);
        let mean = match total.sum.checked_mul(1_000_000) {
            Some(fine) => Number::new(fine / count, self.exponent - 6),
            None => Number::new(total.sum / count, self.exponent),
        };
        Interval::new(low, mean, high)
    }
}

impl Parent {
    /// `reach` is the sum of all its readings at their bands' low ends, and at their high ends.
    /// `holds` says whether the sure readings must include its minimum, and its maximum.
    pub fn new(
        scale: Scale,
        total: &Total,
        reach: [i128; 2],
        holds: [bool; 2],
        bands: Vec<Interval>,
    ) -> Self {
        // Both the bands and the sum are out by up to half a unit for each reading.
        let rounding = if scale.rounded { total.count.into() } else { 0 };
        let slack = |gap: i128| &Number::new(gap, scale.exponent) + &Number::new(rounding, scale.exponent);
        Self {
            bands,
            slack: [slack(reach[1].saturating_sub(total.sum)), slack(total.sum.saturating_sub(reach[0]))],
            attained: [
                holds[0].then(|| scale.widen(total.min, total.min, 1).1),
                holds[1].then(|| -&scale.widen(total.max, total.max, 1).0),
            ],
        }
    }
}

impl Portion {
    pub fn of(value: Interval, volume: Volume) -> Self {
        Self { pieces: vec![Piece { value, volume }], parent: None }
    }

    /// Some of the readings of which only a total is known.
    pub fn of_total(scale: Scale, total: &Total, volume: Volume) -> Self {
        let (band, count) = (scale.band_of_total(total), i128::from(total.count));
        let reach = [total.min, total.max].map(|extreme| extreme.saturating_mul(count));
        let parent = Parent::new(scale, total, reach, [volume.sure == count; 2], vec![band.clone()]);
        Self { parent: Some(parent), ..Self::of(band, volume) }
    }

    pub fn volume(&self) -> Volume {
        self.pieces.iter().map(|piece| piece.volume).sum()
    }

    /// One bound from the pieces themselves, and one from the parent's sum less what is left out.
    pub fn lines(&self, end: End) -> (Line, Option<Line>) {
        let line = |base: Number, value: &dyn Fn(usize) -> Number| {
            let mut line = Line { base, optional: Vec::new() };
            for (index, Piece { volume, .. }) in self.pieces.iter().enumerate() {
                let value = value(index);
                line.base += &(&value * &volume.sure.into());
                line.optional.extend((volume.maybe > 0).then_some((value, volume.maybe)));
            }
            line
        };
        (
            line(Number::ZERO, &|index| end.near(&self.pieces[index].value)),
            (self.parent.as_ref())
                .map(|parent| line(-&parent.slack[end as usize], &|index| end.far(&parent.bands[index]))),
        )
    }

    /// The paper's estimate (section 3.4), within the bounds of both ends' lines.
    pub fn sum(&self, lines: &[(Line, Option<Line>); 2]) -> Interval {
        let [low, high] = lines
            .each_ref()
            .map(|(own, from_parent)| from_parent.iter().map(Line::least).fold(own.least(), Number::max));
        let high = -&high;
        let mut estimate = Number::ZERO;
        if low != high {
            self.pieces
                .iter()
                .for_each(|piece| estimate += &(&piece.value.estimate * &piece.volume.weight()));
        }
        Interval::new(low, estimate, high)
    }
}

impl Line {
    fn least(&self) -> Number {
        let falling = self.optional.iter().filter(|(value, _)| value.sign().is_lt());
        falling.fold(self.base.clone(), |sum, (value, count)| &sum + &(value * &(*count).into()))
    }

    /// Twice its value when half the optional readings count.
    pub fn merit(&self) -> Number {
        self.optional
            .iter()
            .fold(&self.base + &self.base, |sum, (value, count)| &sum + &(value * &(*count).into()))
    }
}

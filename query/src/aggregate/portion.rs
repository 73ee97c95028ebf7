//! The input of aggregates: readings that are known by their bounds, some of which may not count.
//!
//! A series' readings in one period are stored as a *block*, which has their *total* (count, sum, minimum and
//! maximum) and *items*: successive readings merged into a count and a *band* of values. A filter or a time
//! bucket often selects only a part of an item, in which a reading is *sure* if it certainly counts and
//! *optional* if it may. The total of the whole item or block, the *parent*, still limits the sum and the
//! extremes of that part, so a [`Portion`] carries it along.

use weir_cdm::frame::Total;
use weir_cdm::time::Time;

use crate::interval::Interval;
use crate::number::Number;
use crate::scale::{Scale, WideTotal};
use crate::value::Value;

/// An uncertain count, from `sure` to `sure + maybe`, of readings, pairs of readings or nanoseconds.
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

/// The selected readings of one item or block, with what its total says about them.
#[derive(Clone, Debug, Default)]
pub struct Portion {
    pub pieces: Vec<Piece>,
    pub parent: Option<ParentTotal>,
    /// The stored sum of exactly these readings, if it is to be the estimate of their sum.
    stored_sum: Option<Number>,
}

/// What the total of a whole item or block says about a selected part of it. Each array is indexed by
/// [`End`], and its entry for the high end is about the negated values.
#[derive(Clone, Debug)]
pub struct ParentTotal {
    /// Each piece's bounds before a filter narrowed them: they hold for the readings left out too.
    pub bands: Vec<Interval>,
    /// How far the parent's sum may fall short of every reading being at its band's far end.
    pub slack: [Number; 2],
    /// The most that the parent's extreme can be, if that reading is among the sure ones.
    pub attained: [Option<Number>; 2],
}

/// Which bound is being worked out. An upper bound is a lower bound of the negated values, so each rule is
/// written once, for a lower bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Low,
    High,
}

/// A lower bound of a sum: `base`, plus a value for each optional reading that counts.
#[derive(Clone, Debug, Default)]
pub struct SumBound {
    pub base: Number,
    /// Pairs of a value and the number of optional readings that have it.
    pub optional: Vec<(Number, i128)>,
}

/// A reading's place in the order that `first` and `last` use. The fields are compared in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub time: Time,
    /// The device's rank in the order of gateways and dimensions.
    pub device: usize,
    /// The id of the batch in which the gateway sent the reading.
    pub slice: i64,
    /// The row's index among the device's rows of that batch and period.
    pub row: u32,
}

/// A value of some readings, for the aggregates that take any type.
pub struct Observation {
    pub value: Value,
    /// How many readings the value stands for.
    pub volume: Volume,
    pub earliest: Position,
    pub latest: Position,
}

impl Volume {
    pub fn exactly(count: impl Into<i128>) -> Self {
        Self { sure: count.into(), maybe: 0, expected: 0.0 }
    }

    /// Returns the greatest that the count can be.
    pub fn most(self) -> i128 {
        self.sure + self.maybe
    }

    /// Returns the estimate of the count.
    pub fn mean(self) -> f64 {
        self.sure as f64 + self.expected
    }

    /// If `doubt` is set, returns the volume under one more condition, which is taken to be as likely as not.
    pub fn doubted_if(self, doubt: bool) -> Self {
        if doubt { Self { sure: 0, maybe: self.most(), expected: self.mean() / 2.0 } } else { self }
    }

    /// Returns the volume of each of some groups, if a row may be in any one of them.
    pub fn shared_among(self, groups: usize) -> Self {
        if groups == 1 {
            self
        } else {
            Self { sure: 0, maybe: self.most(), expected: self.mean() / groups as f64 }
        }
    }

    /// Returns the number of pairs that two volumes of readings make.
    pub fn times(self, other: Self) -> Self {
        let sure = self.sure * other.sure;
        let maybe = self.most() * other.most() - sure;
        let expected = if maybe == 0 { 0.0 } else { (self.mean() * other.mean() - sure as f64).max(0.0) };
        Self { sure, maybe, expected }
    }

    /// Returns the estimate of the count as a decimal, whose sure part is exact.
    pub fn weight(self) -> Number {
        &Number::from(self.sure) + &Number::estimated(self.expected)
    }

    pub fn interval(self) -> Interval {
        Interval::new(self.sure.into(), self.weight(), self.most().into())
    }

    /// Returns an aggregate's value over these readings: NULL if there are none, and nullable if none is
    /// sure.
    pub fn value_or_null(self, value: impl FnOnce() -> Interval) -> Value {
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
        for volume in volumes {
            all += volume;
        }
        all
    }
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Low, Self::High];

    /// Returns the number, negated for the high end.
    pub fn signed(self, number: &Number) -> Number {
        if self == Self::Low { number.clone() } else { -number }
    }

    /// Returns the interval's bound at this end, negated for the high end.
    pub fn near(self, interval: &Interval) -> Number {
        self.signed(if self == Self::Low { &interval.low } else { &interval.high })
    }

    /// Returns the interval's bound at the opposite end, negated for the high end.
    pub fn far(self, interval: &Interval) -> Number {
        self.signed(if self == Self::Low { &interval.high } else { &interval.low })
    }
}

impl ParentTotal {
    /// `band_sums` has the sum of all the parent's readings at their bands' low ends, and at their high ends.
    /// `holds` tells whether the sure readings must include the parent's minimum, and its maximum.
    pub fn new(
        scale: Scale,
        total: &Total,
        band_sums: [i128; 2],
        holds: [bool; 2],
        bands: Vec<Interval>,
    ) -> Self {
        let gaps = [band_sums[1].saturating_sub(total.sum), total.sum.saturating_sub(band_sums[0])];
        Self::with_gaps(
            scale,
            (*total).into(),
            gaps.map(|gap| Number::new(gap, scale.exponent)),
            holds,
            bands,
        )
    }

    /// `gaps` has how far the sum is below that of the bands' high ends, and how far above that of their low ends.
    fn with_gaps(
        scale: Scale,
        total: WideTotal,
        gaps: [Number; 2],
        holds: [bool; 2],
        bands: Vec<Interval>,
    ) -> Self {
        // Both the bands and the sum are out by up to half a unit for each reading.
        let rounding = Number::new(if scale.rounded { total.count.into() } else { 0 }, scale.exponent);
        Self {
            bands,
            slack: gaps.map(|gap| &gap + &rounding),
            attained: [
                holds[0].then(|| scale.widen(total.min, total.min, 1).high),
                holds[1].then(|| -&scale.widen(total.max, total.max, 1).low),
            ],
        }
    }
}

impl Portion {
    pub fn of(value: Interval, volume: Volume) -> Self {
        Self { pieces: vec![Piece { value, volume }], ..Self::default() }
    }

    /// Returns a portion of `volume` readings out of those of which only the total is known.
    pub fn of_total(scale: Scale, total: WideTotal, volume: Volume) -> Self {
        let band = scale.band_of_total(total);
        let count = i128::from(total.count);
        let number = |units| Number::new(units, scale.exponent);
        let above_sum =
            |extreme: i128| match extreme.checked_mul(count).and_then(|all| all.checked_sub(total.sum)) {
                Some(units) => number(units),
                None => &(&number(extreme) * &count.into()) - &number(total.sum),
            };
        let gaps = [above_sum(total.max), -&above_sum(total.min)];
        let parent =
            ParentTotal::with_gaps(scale, total, gaps, [volume.sure == count; 2], vec![band.clone()]);
        Self { parent: Some(parent), ..Self::of(band, volume) }
    }

    /// Returns all the readings of a total. The estimates of such portions' sums add up to the same, however the
    /// readings are divided among them, which those from a rounded mean would not.
    pub fn of_whole_total(scale: Scale, total: WideTotal) -> Self {
        let stored_sum = Some(Number::new(total.sum, scale.exponent));
        Self { stored_sum, ..Self::of_total(scale, total, Volume::exactly(total.count)) }
    }

    pub fn volume(&self) -> Volume {
        self.pieces.iter().map(|piece| piece.volume).sum()
    }

    /// Returns two bounds on the sum at one end: one from the pieces themselves, and one, if there is a
    /// parent, from its sum less what is left out.
    pub fn sum_bounds(&self, end: End) -> (SumBound, Option<SumBound>) {
        let sum_bound = |base: Number, value: &dyn Fn(usize) -> Number| {
            let mut sum_bound = SumBound { base, optional: Vec::new() };
            for (index, Piece { volume, .. }) in self.pieces.iter().enumerate() {
                let value = value(index);
                sum_bound.base += &(&value * &volume.sure.into());
                if volume.maybe > 0 {
                    sum_bound.optional.push((value, volume.maybe));
                }
            }
            sum_bound
        };
        (
            sum_bound(Number::ZERO, &|index| end.near(&self.pieces[index].value)),
            (self.parent.as_ref()).map(|parent| {
                sum_bound(-&parent.slack[end as usize], &|index| end.far(&parent.bands[index]))
            }),
        )
    }

    /// Returns the sum, within the tightest of the bounds that [`Self::sum_bounds`] returned for each end.
    /// Without a stored sum, the estimate adds up each piece's mean times its expected count.
    pub fn sum(&self, sum_bounds: &[(SumBound, Option<SumBound>); 2]) -> Interval {
        let [low, high] = sum_bounds
            .each_ref()
            .map(|(own, from_parent)| from_parent.iter().map(SumBound::least).fold(own.least(), Number::max));
        let high = -&high;
        if let Some(stored_sum) = &self.stored_sum {
            return Interval::new(low, stored_sum.clone(), high);
        }
        let mut estimate = Number::ZERO;
        if low != high {
            for piece in &self.pieces {
                estimate += &(&piece.value.estimate * &piece.volume.weight());
            }
        }
        Interval::new(low, estimate, high)
    }
}

impl SumBound {
    /// Returns the least that the bound can be, which is when only the negative optional readings count.
    fn least(&self) -> Number {
        let falling = self.optional.iter().filter(|(value, _)| value.sign().is_lt());
        falling.fold(self.base.clone(), |sum, (value, count)| &sum + &(value * &(*count).into()))
    }

    /// Returns twice the bound's value when half the optional readings count. A higher score means a tighter
    /// bound.
    pub fn score(&self) -> Number {
        self.optional
            .iter()
            .fold(&self.base + &self.base, |sum, (value, count)| &sum + &(value * &(*count).into()))
    }
}

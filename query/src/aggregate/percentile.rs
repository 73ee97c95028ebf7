//! Percentiles. They never fall when a reading rises, so the bands' ends bound them.

use weir_cdm::decimal::Rounding;

use super::portion::{End, Piece, Portion, Volume};
use super::{Fold, Reach};
use crate::interval::Interval;
use crate::number::Number;
use crate::value::Value;

pub struct Percentile {
    fraction: Number,
    between: bool,
    pieces: Vec<Piece>,
    volume: Volume,
}

impl Percentile {
    pub fn new(fraction: Number, between: bool) -> Self {
        Self { fraction, between, pieces: Vec::new(), volume: Volume::default() }
    }

    fn sorted(&self, value: impl Fn(&Interval) -> Number) -> Vec<(Number, Volume)> {
        let mut sorted: Vec<_> =
            self.pieces.iter().map(|piece| (value(&piece.value), piece.volume)).collect();
        sorted.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        sorted
    }

    /// The percentile if each piece had one value and a known number of readings.
    fn of_points(&self, value: impl Fn(&Interval) -> Number, count: impl Fn(Volume) -> i128) -> Number {
        let sorted = self.sorted(value);
        let all: i128 = sorted.iter().map(|(_, volume)| count(*volume)).sum();
        let at = |index: i128| {
            let mut seen = 0;
            let found = sorted.iter().find(|(_, volume)| {
                seen += count(*volume);
                seen > index
            });
            found.or(sorted.last()).map(|(value, _)| value.clone()).unwrap_or_default()
        };
        if !self.between {
            return at(((&self.fraction * &all.into()).to_integer(Rounding::Up) - 1).max(0));
        }
        let place = &self.fraction * &(all - 1).into();
        let index = place.to_integer(Rounding::Down);
        let part = &place - &index.into();
        &(&at(index) * &(&Number::ONE - &part)) + &(&at(index + 1) * &part)
    }

    /// The first value that could be the percentile's reading, if all optional readings up to it
    /// count and none beyond it does.
    fn outermost(&self, end: End) -> Number {
        let fraction = if end == End::Low { self.fraction.clone() } else { &Number::ONE - &self.fraction };
        let (mut passed, mut beyond) = (0, self.volume.sure);
        let found = self.sorted(|value| end.near(value)).into_iter().find(|(_, volume)| {
            (passed, beyond) = (passed + volume.most(), beyond - volume.sure);
            let needed = &fraction * &(passed + beyond - i128::from(self.between)).into();
            let reached = Number::from(passed);
            beyond == 0 || reached > needed || (reached == needed && !self.between && end == End::Low)
        });
        end.signed(&found.map(|(value, _)| value).unwrap_or_default())
    }
}

impl Fold for Percentile {
    fn add(&mut self, portion: &Portion) -> usize {
        self.volume += portion.volume();
        self.pieces.extend(portion.pieces.iter().cloned());
        size_of_val(&portion.pieces[..]) * 2
    }

    fn finish(&mut self) -> Value {
        let likely = |volume: Volume| (volume.mean().round() as i128).max(i128::from(self.volume.sure == 0));
        self.volume.qualify(|| {
            let [low, high] = End::BOTH.map(|end| match self.volume.maybe {
                0 => self.of_points(|value| end.signed(&end.near(value)), Volume::most),
                _ => self.outermost(end),
            });
            Interval::new(low, self.of_points(|value| value.estimate.clone(), likely), high)
        })
    }

    /// With the count certain, a band beside the answer decides nothing, unless it is interpolated with.
    fn depends_on(&self, reach: &Reach, result: &Interval) -> bool {
        self.volume.maybe > 0
            || self.between
            || reach.value.interval().is_none_or(|band| band.low <= result.high && result.low <= band.high)
    }
}

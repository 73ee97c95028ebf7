//! Bounds percentiles and the median of merged readings. They arrive in *pieces*, each with a *band* that holds
//! the values, and a count of the readings that are *sure* to pass the filter and of the *optional* ones that may.
//!
//! A percentile never falls when a reading rises, so it is bounded by its values with every reading at the low
//! end of its band, and with every reading at the high end.

use weir_cdm::decimal::Rounding;

use super::portion::{End, Piece, Portion, Volume};
use super::{Accumulator, Extent};
use crate::interval::Interval;
use crate::number::Number;
use crate::value::Value;

pub struct Percentile {
    /// Which percentile, from 0 to 1.
    fraction: Number,
    /// Whether the result is interpolated between two readings, as for `percentile_cont`.
    interpolate: bool,
    pieces: Vec<Piece>,
    volume: Volume,
}

impl Percentile {
    pub fn new(fraction: Number, interpolate: bool) -> Self {
        Self { fraction, interpolate, pieces: Vec::new(), volume: Volume::default() }
    }

    /// Returns one chosen value of each piece with the piece's volume, sorted by that value.
    fn sorted(&self, value: impl Fn(&Interval) -> Number) -> Vec<(Number, Volume)> {
        let mut sorted: Vec<_> =
            self.pieces.iter().map(|piece| (value(&piece.value), piece.volume)).collect();
        sorted.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        sorted
    }

    /// Returns the percentile as it would be if each piece had `count` readings of exactly `value`.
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
        if !self.interpolate {
            return at(((&self.fraction * &all.into()).to_integer(Rounding::Up) - 1).max(0));
        }
        let place = &self.fraction * &(all - 1).into();
        let index = place.to_integer(Rounding::Down);
        let part = &place - &index.into();
        &(&at(index) * &(&Number::ONE - &part)) + &(&at(index + 1) * &part)
    }

    /// Returns one bound for when some readings are optional. It is the first value, from that end, that
    /// could be the percentile if all optional readings up to it count and none beyond it does.
    fn outermost(&self, end: End) -> Number {
        let fraction = if end == End::Low { self.fraction.clone() } else { &Number::ONE - &self.fraction };
        let mut passed = 0;
        let mut beyond = self.volume.sure;
        let found = self.sorted(|value| end.near(value)).into_iter().find(|(_, volume)| {
            passed += volume.most();
            beyond -= volume.sure;
            let most_counted = passed + beyond;
            // Interpolation counts the gaps between readings, of which there is one fewer.
            let positions = if self.interpolate { most_counted - 1 } else { most_counted };
            let needed = &fraction * &positions.into();
            let reached = Number::from(passed);
            beyond == 0 || reached > needed || (reached == needed && !self.interpolate && end == End::Low)
        });
        end.signed(&found.map(|(value, _)| value).unwrap_or_default())
    }
}

impl Accumulator for Percentile {
    fn add(&mut self, portion: &Portion) -> usize {
        self.volume += portion.volume();
        self.pieces.extend(portion.pieces.iter().cloned());
        size_of_val(&portion.pieces[..]) * 2
    }

    fn finish(&mut self) -> Value {
        // If no reading is sure, each piece counts at least once, so that there is an estimate.
        let min_count = if self.volume.sure == 0 { 1 } else { 0 };
        let likely = |volume: Volume| (volume.mean().round() as i128).max(min_count);
        self.volume.value_or_null(|| {
            let [low, high] = End::BOTH.map(|end| match self.volume.maybe {
                0 => self.of_points(|value| end.signed(&end.near(value)), Volume::most),
                _ => self.outermost(end),
            });
            Interval::new(low, self.of_points(|value| value.estimate.clone(), likely), high)
        })
    }

    /// If the count is certain and nothing is interpolated, a band that lies outside the result cannot change
    /// it.
    fn depends_on(&self, extent: &Extent, result: &Interval) -> bool {
        self.volume.maybe > 0
            || self.interpolate
            || extent.value.interval().is_none_or(|band| band.low <= result.high && result.low <= band.high)
    }
}

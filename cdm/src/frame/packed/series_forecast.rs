//! Forecasts a block's extremes from what a chain remembers of its series, and learns from the block.
//!
//! A *block* is one series' readings in one period, and a *series* is one measure of one device. A block's
//! *neighbours* are the blocks of the same device and period that were coded before it. Its *items* bound
//! successive readings.

use super::history::{ExtremeHistory, FORECASTS, MeasureHistory, SeriesHistory};
use super::numbers::bits;
use super::statistics::{Forecast, INPUTS, Unit, rate, to_float};
use crate::decimal::Decimal;
use crate::frame::error::{MAX_EXPONENT, MAX_VALUE};
use crate::frame::hints::SeriesHint;
use crate::frame::model::{Block, Kind, Total};
use crate::math::gcd;

/// One of a block's extremes. The numbers are indices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extreme {
    Min,
    Max,
}

/// How far a block's neighbours moved from their last readings, each as a multiple of its usual move.
#[derive(Clone, Copy, Default)]
pub(super) struct NeighbourMoves {
    /// The moves of the nearest neighbour's minimum and maximum.
    extremes: [f64; 2],
    /// The moves of the two nearest neighbours' means, the nearest first.
    means: [f64; 2],
    /// How unexpected the last extreme was, from 1 to 4, or 0 if there was none.
    pub surprise: u32,
}

/// The forecasts of one number, with the inputs of the regression that made the first two.
pub(super) struct Outlook {
    inputs: [f64; INPUTS],
    pub forecasts: [Forecast; FORECASTS],
}

impl SeriesHistory {
    /// Returns the history in the form of a hint.
    pub fn hint(&self, series: u32) -> SeriesHint {
        let exponent = i32::from(self.exponent).clamp(-MAX_EXPONENT, MAX_EXPONENT);
        let size = |number: f64| bits(Unit::new(exponent).units(number) as u64) as u8;
        let has_lattice = self.lattice_blocks >= 3;
        SeriesHint {
            series,
            kind: self.kind,
            exponent,
            rounded: self.rounded,
            base: Decimal::new(self.extremes[0].units.clamp(-MAX_VALUE, MAX_VALUE), exponent),
            drift_bits: size(self.usual_move).max(1),
            spread_bits: size(self.spread),
            activity: self.activity.min(7),
            lattice: if has_lattice { self.lattice.max(1) } else { 1 },
        }
    }

    fn extreme(&self, extreme: Extreme) -> f64 {
        Unit::new(self.exponent.into()).number(to_float(self.extremes[extreme as usize].units))
    }

    /// Forecasts a block's minimum, or its maximum once the minimum is known. `flat` says that they are equal.
    pub fn forecast_extreme(
        &self,
        measure: &MeasureHistory,
        neighbours: &NeighbourMoves,
        min: Option<f64>,
        flat: bool,
    ) -> Outlook {
        let index = usize::from(min.is_some());
        let own = &self.extremes[index];
        let model = &measure.extremes[index];
        let spread = if flat { 0.0 } else { self.spread };
        let inputs = [
            min.map_or(spread, |min| min - self.last),
            if min.is_some() { spread } else { self.mean - self.last },
            self.extreme(Extreme::Min) - self.last,
            self.extreme(Extreme::Max) - self.last,
            own.mean - self.last,
            self.trend,
            neighbours.extremes[0] * self.usual_move,
            neighbours.extremes[1] * self.usual_move,
            neighbours.means[1] * self.usual_move,
            measure.last_move,
        ];
        // The regression corrects a plain guess, so that it starts well.
        let guess = match min {
            None => self.last - 0.3 * spread,
            Some(min) => self.last.max(min) + 0.4 * spread,
        };
        let regressed = guess + model.regression.predict(&inputs);
        let centres = [regressed, regressed, min.map_or(self.last, |min| min + spread), own.mean];
        let scale = |index: usize| match own.count {
            0 if model.errors[index] > 0.0 => model.errors[index],
            0 => self.usual_move,
            _ => own.errors[index],
        };
        let forecasts = std::array::from_fn(|index| Forecast { centre: centres[index], scale: scale(index) });
        Outlook { inputs, forecasts }
    }

    /// Learns from an extreme in a block with this unit, and returns how unexpected it was, from 1 to 4.
    pub fn learn_extreme(
        &mut self,
        measure: &mut MeasureHistory,
        extreme: Extreme,
        outlook: &Outlook,
        value: f64,
        unit: f64,
    ) -> u32 {
        // The first two forecasts differ only in how fast their scales follow the errors.
        const RATES: [f64; FORECASTS] = [0.3, 0.04, 0.15, 0.06];
        let own = &mut self.extremes[extreme as usize];
        let model = &mut measure.extremes[extreme as usize];
        let Forecast { centre, scale } = outlook.forecasts[1];
        let target = value - centre + model.regression.predict(&outlook.inputs);
        model.regression.learn(&outlook.inputs, target, scale + 0.3 * unit);
        for (index, forecast) in outlook.forecasts.iter().enumerate() {
            // One jump must not make the following blocks expensive.
            let error = (value - forecast.centre).abs().min(6.0 * (forecast.scale + unit));
            let rate = rate(f64::from(own.count) + 2.0, RATES[index]);
            own.errors[index] = forecast.scale + (error - forecast.scale) * rate;
            let shared = &mut model.errors[index];
            *shared = if *shared > 0.0 { *shared + (error - *shared) / 16.0 } else { own.errors[index] };
        }
        own.count = own.count.saturating_add(1);
        let ratio = (value - centre).abs() / (outlook.forecasts[0].scale + 0.5 * unit);
        1 + [0.4, 1.2, 3.0].iter().filter(|&&limit| ratio > limit).count() as u32
    }

    /// Records a block's extremes and lattice, in the unit in which they were coded.
    pub fn record_extremes(&mut self, block: &Block) {
        let Total { min, max, .. } = block.total;
        let unit = Unit::new(block.exponent);
        let same_unit = self.blocks > 0 && i32::from(self.exponent) == block.exponent;
        let step = |distance: u128| u64::try_from(distance).unwrap_or(1);
        let moved = if same_unit { step(min.abs_diff(self.extremes[0].units)) } else { 0 };
        let own = gcd(moved, step(min.abs_diff(max)));
        if block.lattice > 1 && (block.total.count > 4 || self.lattice_blocks < 3) {
            (self.lattice, self.lattice_blocks) = (step(block.lattice as u128), 3);
        } else if !same_unit || (own > 0 && gcd(own, self.lattice) == 1) {
            (self.lattice, self.lattice_blocks) = (own, 0);
        } else if own > 0 {
            self.lattice = gcd(own, self.lattice);
            self.lattice_blocks = self.lattice_blocks.saturating_add(1);
        }
        for (history, units) in self.extremes.iter_mut().zip([min, max]) {
            let value = unit.number(to_float(units));
            let repeated =
                self.blocks > 0 && value == Unit::new(self.exponent.into()).number(to_float(history.units));
            *history = ExtremeHistory {
                units,
                // The relay's hints have this mean, so the chain can predict them.
                mean: history.mean + (value - history.mean) * rate(self.blocks, 1.0 / 24.0),
                repeats: (history.repeats << 1) | u8::from(repeated),
                ..*history
            };
        }
        self.exponent = block.exponent as i16;
    }

    /// Records the rest of a finished block. `width` is the width of its widest band, as a plain number.
    pub fn record_block(
        &mut self,
        measure: &mut MeasureHistory,
        neighbours: &mut NeighbourMoves,
        block: &Block,
        width: f64,
    ) {
        let Total { count, sum, min, max } = block.total;
        let unit = Unit::new(block.exponent);
        let extremes = [min, max].map(|units| unit.number(to_float(units)));
        let spread = extremes[1] - extremes[0];
        let mean = unit.number(to_float(sum)) / f64::from(count);
        let last = unit.number(last_reading(block));
        let least_move = Unit::new(self.exponent.into()).number(0.3);
        if self.blocks == 0 {
            self.last = mean;
            self.usual_move = spread.max(width);
        }
        let moves = |value: f64| (value - self.last) / (self.usual_move + least_move);
        neighbours.extremes = extremes.map(moves);
        neighbours.means = [moves(mean), neighbours.means[0]];
        measure.last_move = mean - self.last;
        if self.blocks > 0 {
            self.usual_move += ((mean - self.last).abs() - self.usual_move) * rate(self.blocks, 0.03);
        }
        if min < max {
            self.spread +=
                (spread - self.spread) * if self.spread > 0.0 { rate(self.blocks, 0.25) } else { 1.0 };
        }
        self.trend = last - self.last;
        self.last = last;
        self.mean = mean;
        self.flat_blocks = (self.flat_blocks << 1) | u8::from(min == max);
        self.blocks = self.blocks.saturating_add(1);
        self.record_exponent(block);
    }

    /// Makes the usual exponent the finest of recent blocks. A block of zeros has no unit of its own.
    fn record_exponent(&mut self, block: &Block) {
        const COARSER_BLOCKS_TO_FOLLOW: u8 = 4;
        let exponent = block.exponent as i16;
        let usual = &mut self.usual_exponents[usize::from(block.rounded)];
        match *usual {
            _ if (block.total.min, block.total.max) == (0, 0) => {}
            Some(finer) if finer < exponent && !block.rounded => {
                self.coarser_blocks = self.coarser_blocks.saturating_add(1);
                if self.coarser_blocks >= COARSER_BLOCKS_TO_FOLLOW {
                    (*usual, self.coarser_blocks) = (Some(finer + 1), 0);
                }
            }
            _ => (*usual, self.coarser_blocks) = (Some(exponent), 0),
        }
    }
}

/// Returns the best estimate of a block's last reading, in its units.
fn last_reading(block: &Block) -> f64 {
    let Total { count, sum, min, max } = block.total;
    let (last, earlier) = match (&block.kind, block.items.split_last()) {
        (Kind::Counter(counter), _) => return to_float(counter.last),
        (_, Some((last, earlier))) if !earlier.is_empty() => (last, earlier),
        _ => return to_float(sum) / f64::from(count),
    };
    // An extreme that no other item reaches is one of the last item's readings.
    let extreme = if earlier.iter().all(|item| item.high < max) {
        Some(max)
    } else {
        earlier.iter().all(|item| item.low > min).then_some(min)
    };
    let middle = to_float(last.low + last.high) / 2.0;
    extreme.map_or(middle, |extreme| {
        middle + (to_float(extreme) - middle) * if last.count == 1 { 1.0 } else { 0.5 }
    })
}

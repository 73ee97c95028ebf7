//! Codes the extremes of a block whose series a chain has seen before, by its forecasts.
//!
//! A *block* is one series' readings in one period, as integers in a *unit* that is a power of ten. Its unit is
//! coarser than usual when all its readings happen to end in zero. So the extremes are coded in the series' usual
//! unit, and the block's own follows from them. `source` is the value to write when encoding, and `None` when
//! decoding.

use super::history::FORECASTS;
use super::memory::OWN_MEASURES;
use super::numbers::{bits, out_of_range};
use super::predictor::{Channel, Field, MixerInputs, hash};
use super::quantizer::Quantizer;
use super::search::Search;
use super::series_forecast::{Extreme, Outlook};
use super::state::{BlockPrediction, GroupCoder};
use super::statistics::{Forecast, SeenValues, Unit, to_float};
use crate::decimal::{Decimal, Rounding, power_of_ten};
use crate::frame::check::{is_exponent, is_value};
use crate::frame::error::{FrameError, MAX_VALUE};
use crate::frame::model::{Block, Kind, Presence, Total};

/// The most digits by which extremes are coded more finely than their block's unit.
const MAX_EXTRA_DIGITS: i32 = 12;
/// More steps than lie between any two values.
const UNBOUNDED: i128 = 1 << 96;
/// The most seen values of all measures together.
const MAX_SEEN_VALUES: usize = 1024;

/// Returns the outline of a block in units of `10^usual`, or `None` if it is to be coded in its own.
pub(super) fn in_usual_unit(block: &Block, usual: i32) -> Option<Block> {
    let Total { count, min, max, .. } = block.total;
    let digits = if (min, max) == (0, 0) { 0 } else { block.exponent - usual };
    if block.rounded || block.exponent == usual || !(0..=MAX_EXTRA_DIGITS).contains(&digits) {
        return None;
    }
    let factor = power_of_ten(digits as u32)?;
    let scaled = |value: i128| value.checked_mul(factor).filter(|&value| is_value(value));
    Some(Block {
        exponent: usual,
        total: Total { count, sum: 0, min: scaled(min)?, max: scaled(max)? },
        lattice: if block.lattice > 1 { scaled(block.lattice)? } else { 1 },
        kind: Kind::Gauge,
        rows: Presence::All,
        items: Vec::new(),
        item_sums: Vec::new(),
        thresholds: Vec::new(),
        ..*block
    })
}

/// Returns forecasts in steps from `start`.
fn in_steps(forecasts: [Forecast; FORECASTS], start: f64, step: f64) -> [Forecast; FORECASTS] {
    forecasts
        .map(|Forecast { centre, scale }| Forecast { centre: (centre - start) / step, scale: scale / step })
}

impl<C: Channel> GroupCoder<'_, C> {
    /// Returns the forecasts of an extreme, or `None` if the series has no history.
    pub fn forecast_extreme(&self, block: &Block, extreme: Extreme, flat: bool) -> Option<Outlook> {
        let past = self.past.as_ref().filter(|past| past.series.blocks > 0)?;
        let min =
            (extreme == Extreme::Max).then(|| Unit::new(block.exponent).number(to_float(block.total.min)));
        Some(past.series.forecast_extreme(&past.measure, &self.neighbours, min, flat))
    }

    /// Returns the search for an extreme among the indices of a quantizer, and the index at which it starts.
    fn extreme_search<'s>(
        &self,
        expected: &BlockPrediction,
        block: &Block,
        extreme: Extreme,
        outlook: &Outlook,
        quantizer: Quantizer,
    ) -> (Search<'s>, i128) {
        let unit = Unit::new(block.exponent);
        let centre = (unit.units(outlook.forecasts[0].centre).round() as i128).clamp(-MAX_VALUE, MAX_VALUE);
        let lowest = match extreme {
            Extreme::Min => -UNBOUNDED,
            Extreme::Max => quantizer.index_above(block.total.min),
        };
        let first = quantizer.index_of(centre).max(lowest);
        let start = unit.number(to_float(quantizer.value(first)));
        let step = unit.number(quantizer.step());
        let search = Search {
            field: if extreme == Extreme::Min { Field::Min } else { Field::Spread },
            range: lowest - first..UNBOUNDED - first,
            forecasts: in_steps(outlook.forecasts, start, step),
            seen: &[],
            start,
            step,
            excluded: None,
            series: self.subject,
            measure: expected.measure,
            surprise: self.neighbours.surprise,
        };
        (search, first)
    }

    /// Returns the series' last minimum or maximum in the block's units, if the block can have it too.
    fn last_extreme(&self, block: &Block, extreme: Extreme) -> Option<i128> {
        let series = &self.past.as_ref()?.series;
        let units = series.extremes[extreme as usize].units.clamp(-MAX_VALUE, MAX_VALUE);
        let last = Decimal::new(units, series.exponent.into()).to_units(block.exponent, Rounding::Nearest)?;
        let above = last.checked_sub(block.total.min)?;
        let fits =
            extreme == Extreme::Min || (above > 0 && (block.lattice == 1 || above % block.lattice == 0));
        (fits && is_value(last)).then_some(last)
    }

    /// Returns the last extreme if the series repeats its extremes often enough for a flag to pay.
    fn likely_repeat(&self, block: &Block, extreme: Extreme) -> Option<i128> {
        let series = &self.past.as_ref()?.series;
        let repeats = series.extremes[extreme as usize].repeats;
        if repeats != 0 || series.blocks < 3 { self.last_extreme(block, extreme) } else { None }
    }

    /// Codes whether an extreme is that of the series' last block, and returns it if so.
    pub fn code_repeat(
        &mut self,
        expected: &BlockPrediction,
        block: &Block,
        extreme: Extreme,
        flat: bool,
        outlook: &Outlook,
        source: Option<i128>,
    ) -> Option<i128> {
        let last = self.likely_repeat(block, extreme)?;
        let quantizer = Quantizer::even(last, block.lattice.max(i128::from(expected.hint.lattice)));
        let (search, first) = self.extreme_search(expected, block, extreme, outlook, quantizer);
        let past = self.past.as_mut()?;
        let repeats = past.series.extremes[extreme as usize].repeats;
        let form = hash([flat.into(), (past.series.flat_blocks & 1).into()]);
        let distance = (to_float(first).abs() / (search.forecasts[1].scale + 0.5)) as u32;
        let contexts = [
            hash([form, (repeats & 3).into()]),
            hash([repeats.count_ones(), past.series.blocks.min(3).into()]),
            hash([search.surprise, bits(distance).min(3)]),
            bits(search.forecasts[1].scale as u64).min(12),
        ];
        let model = search.field.model(12, contexts, [hash([search.series, form])]);
        let inputs = MixerInputs {
            logits: search.log_odds_of(-first),
            context: repeats.count_ones() / 3,
            weights: &mut past.measure.extremes[extreme as usize].repeat_weights,
        };
        self.coder.code_bit_mixing(&model, 0, inputs, source.map(|value| value == last)).then_some(last)
    }

    /// Codes an extreme that is not a repeat, and returns its index in the quantizer.
    pub fn code_forecast_extreme(
        &mut self,
        expected: &BlockPrediction,
        block: &Block,
        extreme: Extreme,
        outlook: &Outlook,
        quantizer: Quantizer,
        source: Option<i128>,
    ) -> i128 {
        let (mut search, first) = self.extreme_search(expected, block, extreme, outlook, quantizer);
        search.excluded = self.likely_repeat(block, extreme).and_then(|last| {
            let index = quantizer.index_of(last);
            (quantizer.value(index) == last).then_some(index - first)
        });
        let measure = &mut *self.past.as_mut().expect("only a series with a history has forecasts").measure;
        search.seen = measure.seen.if_useful();
        let source = source.map(|value| quantizer.index_of(value) - first);
        first + self.coder.search(&search, &mut measure.extremes[extreme as usize].weights, source)
    }

    /// Learns from an extreme that has been coded.
    pub fn learn_extreme(
        &mut self,
        expected: &BlockPrediction,
        block: &Block,
        extreme: Extreme,
        outlook: Option<&Outlook>,
    ) {
        let Some(past) = &mut self.past else { return };
        let units = if extreme == Extreme::Min { block.total.min } else { block.total.max };
        let unit = Unit::new(block.exponent);
        let value = unit.number(to_float(units));
        if let Some(outlook) = outlook {
            self.neighbours.surprise =
                past.series.learn_extreme(&mut past.measure, extreme, outlook, value, unit.number(1.0));
        }
        past.measure.round_share += (f32::from(units % 10 == 0) - past.measure.round_share) / 16.0;
        if expected.measure < OWN_MEASURES {
            let share = MAX_SEEN_VALUES / self.view.measures.clamp(1, OWN_MEASURES) as usize;
            past.measure.seen.add(value, share.min(SeenValues::MAX));
        }
    }

    /// Codes the exponent of a block whose extremes were coded in the usual unit, and converts them to it.
    pub fn code_own_exponent(
        &mut self,
        expected: &BlockPrediction,
        block: &mut Block,
        source: Option<i32>,
    ) -> Result<(), FrameError> {
        let Total { count, min, max, .. } = block.total;
        let is_zero = (min, max) == (0, 0);
        let divides = |digits: i32| {
            let factor = power_of_ten(u32::try_from(digits).ok()?)?;
            (min % factor == 0 && max % factor == 0 && (block.lattice == 1 || block.lattice % factor == 0))
                .then_some(factor)
        };
        let zeros = if is_zero { 0 } else { (1..=MAX_EXTRA_DIGITS).map_while(divides).count() as i32 };
        if zeros == 0 && !is_zero {
            return Ok(());
        }
        let readings = if min == max { 0 } else { bits(count - 2).min(4) + 1 };
        let model = Field::Exponent.model(
            1,
            [hash([readings, zeros.min(2) as u32])],
            [hash([expected.measure, readings.min(2)])],
        );
        let exponent = self.coder.delta(model, if is_zero { 0 } else { block.exponent + zeros }, source)?;
        if !is_exponent(exponent) {
            return Err(out_of_range());
        }
        let factor = if is_zero { 1 } else { divides(exponent - block.exponent).ok_or_else(out_of_range)? };
        block.exponent = exponent;
        block.total.min /= factor;
        block.total.max /= factor;
        block.lattice = (block.lattice / factor).max(1);
        Ok(())
    }
}

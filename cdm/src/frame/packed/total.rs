//! Codes a block's minimum and maximum, which come before its items.
//!
//! A *block* is one measure's readings from one device in one period; its total is exact, while its *items*
//! only bound the readings. The extremes are coded as differences from a
//! prediction. *Drift* is the minimum's distance from its predicted value, and *spread* is the distance between
//! the extremes. The *lattice* is a step that divides every difference between the block's values. An argument
//! named `source` is the value to write when encoding, and `None` when decoding.

use super::numbers::{bits, bucket, out_of_range};
use super::predictor::{Channel, Field, hash};
use super::quantizer::Quantizer;
use super::series_forecast::{Extreme, Outlook};
use super::state::{BlockPrediction, GroupCoder, PredictionSource, Residuals};
use crate::decimal::{Decimal, Rounding, power_of_ten};
use crate::frame::check::is_value;
use crate::frame::error::FrameError;
use crate::frame::grid::WidthLimit;
use crate::frame::model::Block;
use crate::policy::Detail;

/// A prediction converted to one block's units.
struct ScaledPrediction<'a> {
    expected: &'a BlockPrediction,
    /// The [`PredictionSource`], as a context.
    source_context: u32,
    /// The bit length of the number of readings.
    count: u32,
    /// The predicted minimum.
    base: i128,
    /// The bit length of the widest band that the tolerance allows.
    band: u32,
    /// The predicted bit length of the distance between the extremes.
    spread: u32,
    /// The predicted bit length of the minimum's distance from `base`.
    drift: u32,
    lattice: Option<i128>,
}

impl<'a> ScaledPrediction<'a> {
    fn new(expected: &'a BlockPrediction, block: &Block) -> Self {
        let hint = &expected.hint;
        let base = expected.base(block.exponent);
        let width_limit = WidthLimit::new(&block.tolerance, block.exponent, block.rounded);
        let band = bits(width_limit.width(base, base) as u128);
        let known = |bits: u8| (bits > 0).then(|| expected.rescale(bits, block.exponent));
        let spread = known(hint.spread_bits).unwrap_or(band);
        Self {
            expected,
            source_context: expected.source as u32,
            count: bits(block.total.count).min(7),
            base,
            band,
            spread,
            drift: known(hint.drift_bits).unwrap_or(spread.max(band)),
            lattice: usual_lattice(expected, block.exponent),
        }
    }
}

/// Returns the predicted lattice in units of `10^exponent`, if there is one.
pub(super) fn usual_lattice(expected: &BlockPrediction, exponent: i32) -> Option<i128> {
    let hint = Some(&expected.hint).filter(|hint| hint.lattice > 1)?;
    let lattice = Decimal::new(hint.lattice.into(), hint.exponent).to_units(exponent, Rounding::Down);
    lattice.filter(|&lattice| lattice > 1 && is_value(lattice))
}

impl<C: Channel> GroupCoder<'_, C> {
    /// Codes the block's minimum, maximum and lattice. Returns the quantizer to twelfths if the block's
    /// total fits one, for coding the sum.
    pub fn code_extremes(
        &mut self,
        expected: &BlockPrediction,
        block: &mut Block,
        source: Option<&Block>,
    ) -> Result<Option<Quantizer>, FrameError> {
        let scaled = ScaledPrediction::new(expected, block);
        let before = self.residuals;
        let contexts = [
            hash([scaled.source_context, expected.hint.activity.into()]),
            scaled.count,
            hash([bucket(block.exponent - expected.hint.exponent, 2), block.rounded.into()]),
            scaled.spread.min(6),
            before.spread,
        ];
        let model = Field::Spread.model(
            0,
            contexts,
            [expected.measure, if self.past.is_some() { self.subject } else { block.series }],
        );
        let flat_blocks = self.past.as_ref().map_or(0, |past| past.series.flat_blocks);
        let model = model.with_history(hash([(flat_blocks & 3).into(), flat_blocks.count_ones() / 2]));
        let is_flat = source.map(|source| source.total.min == source.total.max);
        let flat = block.total.count == 1 || self.coder.flag(model, is_flat);
        let mut twelfths = None;
        if !flat {
            block.lattice = self.code_lattice(&scaled, source.map(|source| source.lattice))?;
            twelfths = self.code_twelfths(&scaled, block, source);
        }
        let min = source.map(|source| source.total.min);
        let outlook = self.forecast_extreme(block, Extreme::Min, flat);
        let mut zeros = 0;
        match outlook
            .as_ref()
            .and_then(|outlook| self.code_repeat(expected, block, Extreme::Min, flat, outlook, min))
        {
            Some(min) => block.total.min = min,
            None => zeros = self.code_minimum(&scaled, block, flat, twelfths, outlook.as_ref(), min)?,
        }
        self.learn_extreme(expected, block, Extreme::Min, outlook.as_ref());
        block.total.max = block.total.min;
        self.residuals.spread = u32::from(block.total.count > 1);
        if !flat {
            let max = source.map(|source| source.total.max);
            let outlook = self.forecast_extreme(block, Extreme::Max, flat);
            if let Some(max) = outlook
                .as_ref()
                .and_then(|outlook| self.code_repeat(expected, block, Extreme::Max, flat, outlook, max))
            {
                block.total.max = max;
                // The spread counts as the predicted one.
                self.residuals.spread = 2 + bucket(0, 3);
            } else {
                let quantizer = match self.code_spread_step(&scaled, block, twelfths, max) {
                    1 => {
                        self.code_trailing_zeros(
                            expected,
                            block,
                            twelfths,
                            scaled.spread,
                            1 + zeros.min(2),
                            max,
                        )
                        .0
                    }
                    step => Quantizer::even(block.total.min, step),
                };
                self.code_maximum(&scaled, block, quantizer, before, outlook.as_ref(), max)?;
            }
            self.learn_extreme(expected, block, Extreme::Max, outlook.as_ref());
        }
        if let Some(past) = &mut self.past {
            past.series.record_extremes(block);
        }
        Ok(twelfths)
    }

    /// Returns a step that divides the distance between the extremes. A block of few readings claims no lattice,
    /// so a chain codes whether they are on their series' usual one all the same.
    fn code_spread_step(
        &mut self,
        scaled: &ScaledPrediction<'_>,
        block: &Block,
        twelfths: Option<Quantizer>,
        max: Option<i128>,
    ) -> i128 {
        match scaled.lattice {
            Some(usual) if self.past.is_some() && block.lattice == 1 && twelfths.is_none() => {
                let model = Field::Lattice.model(4, [scaled.count], [scaled.expected.measure]);
                if self.coder.flag(model, max.map(|max| (max - block.total.min) % usual == 0)) {
                    usual
                } else {
                    1
                }
            }
            _ => block.lattice,
        }
    }

    /// Codes the minimum, and returns how many trailing zeros it was found to have. `flat` says that all
    /// the block's values are equal.
    fn code_minimum(
        &mut self,
        scaled: &ScaledPrediction<'_>,
        block: &mut Block,
        flat: bool,
        twelfths: Option<Quantizer>,
        outlook: Option<&Outlook>,
        source: Option<i128>,
    ) -> Result<u32, FrameError> {
        let &ScaledPrediction { expected, source_context, base, .. } = scaled;
        let mut on_lattice = None;
        if let Some(lattice) = scaled.lattice
            && twelfths.is_none()
        {
            let model =
                Field::Lattice.model(3, [hash([flat.into(), (lattice == block.lattice).into()])], [0]);
            if self.coder.flag(model, source.map(|min| (min - base) % lattice == 0)) {
                on_lattice = Some(lattice);
            }
        }
        let (quantizer, zeros) = match on_lattice {
            Some(lattice) => (Quantizer::even(base, lattice), 0),
            None => self.code_trailing_zeros(
                expected,
                block,
                twelfths,
                scaled.drift.min(scaled.spread.max(scaled.band)),
                0,
                source,
            ),
        };
        let drift = scaled.drift.saturating_sub(quantizer.saved_bits());
        let usual = quantizer.index_of(base);
        let before = self.residuals;
        let sibling = expected.sibling;
        let contexts = [
            hash([source_context, drift.min(8)]),
            hash([source_context, flat.into(), expected.hint.activity.min(1).into(), (base == 0).into()]),
            hash([source_context, scaled.count]),
            before.drift,
            hash([sibling.side, sibling.drift]),
        ];
        let adaptive = [hash([expected.measure, source_context]), hash([expected.measure, before.side])];
        let moved = match outlook {
            Some(outlook) => {
                self.code_forecast_extreme(expected, block, Extreme::Min, outlook, quantizer, source) - usual
            }
            None => self.coder.signed(
                Field::Min.model(0, contexts, adaptive),
                drift,
                source.map(|min| quantizer.index_of(min) - usual),
            ),
        };
        block.total.min = quantizer.checked_value(usual + moved)?;
        self.residuals.side = (2 + moved.signum()) as u32;
        self.residuals.drift =
            if moved == 0 { 1 } else { 2 + bucket(bits(moved.unsigned_abs()) as i32 - drift as i32, 2) };
        Ok(zeros)
    }

    /// Codes the maximum as a number of the quantizer's steps above the minimum.
    fn code_maximum(
        &mut self,
        scaled: &ScaledPrediction<'_>,
        block: &mut Block,
        quantizer: Quantizer,
        before: Residuals,
        outlook: Option<&Outlook>,
        source: Option<i128>,
    ) -> Result<(), FrameError> {
        let &ScaledPrediction { expected, source_context, .. } = scaled;
        let lowest = quantizer.index_above(block.total.min);
        let spread = scaled.spread.saturating_sub(quantizer.saved_bits());
        let contexts = [
            hash([source_context, spread.min(6)]),
            hash([expected.hint.activity.into(), scaled.count]),
            bucket(scaled.spread as i32 - scaled.band as i32, 5),
            hash([self.residuals.side, self.residuals.drift]),
            before.spread,
            expected.sibling.spread,
        ];
        let model = Field::Spread.model(1, contexts, [hash([expected.measure, source_context]), 0]);
        let steps = match outlook {
            Some(outlook) => {
                (self.code_forecast_extreme(expected, block, Extreme::Max, outlook, quantizer, source)
                    - lowest) as u128
            }
            None => {
                self.coder.number(model, spread, source.map(|max| (quantizer.index_of(max) - lowest) as u128))
            }
        };
        block.total.max = quantizer.checked_value(lowest + steps as i128)?;
        self.residuals.spread = 2 + bucket(bits(steps) as i32 - spread as i32, 3);
        Ok(())
    }

    /// Codes the lattice: 1, the predicted one, or another.
    fn code_lattice(
        &mut self,
        scaled: &ScaledPrediction<'_>,
        source: Option<i128>,
    ) -> Result<i128, FrameError> {
        let measure = scaled.expected.measure;
        let context = hash([
            (scaled.expected.source == PredictionSource::Nowhere).into(),
            scaled.lattice.is_some().into(),
        ]);
        let model = Field::Lattice.model(0, [context, scaled.count], [measure]);
        if self.coder.flag(model, source.map(|lattice| lattice == 1)) {
            return Ok(1);
        }
        if let Some(usual) = scaled.lattice
            && self.coder.flag(Field::Lattice.model(1, [], [measure]), source.map(|lattice| lattice == usual))
        {
            return Ok(usual);
        }
        let lattice = self.coder.decimal(6, source.map(|lattice| Decimal::new(lattice, 0)))?;
        let lattice = lattice.to_units(0, Rounding::Down);
        lattice.filter(|&lattice| lattice > 1 && is_value(lattice / 2)).ok_or_else(out_of_range)
    }

    /// Codes whether a rounded block's total lies on twelfths of a power of ten, and of which power.
    fn code_twelfths(
        &mut self,
        scaled: &ScaledPrediction<'_>,
        block: &Block,
        source: Option<&Block>,
    ) -> Option<Quantizer> {
        if !block.rounded || block.lattice > 1 || block.detail == Detail::Exact {
            return None;
        }
        let zeros = source.map(|source| Quantizer::find_twelfths(&source.total));
        let measure = scaled.expected.measure;
        let hint = &scaled.expected.hint;
        let model = Field::Zeros.model(
            1,
            [hash([self.had_twelfths.map_or(2, u32::from), hint.rounded.into()])],
            [0, measure],
        );
        let found = self.coder.flag(model, zeros.map(|zeros| zeros.is_some()));
        self.had_twelfths = Some(found);
        if !found {
            return None;
        }
        let choices = u128::from(Quantizer::MAX_ZEROS - Quantizer::MIN_ZEROS) + 1;
        let more = zeros.flatten().map(|zeros| (zeros - Quantizer::MIN_ZEROS).into());
        let model = Field::Zeros.model(2, [scaled.band.min(24)], [measure]);
        let zeros = Quantizer::MIN_ZEROS + self.coder.bounded(model, choices, 5, more) as u32;
        Some(Quantizer::twelfths(zeros))
    }

    /// Codes in unary how many trailing zeros an extreme has. Returns the quantizer to that power of ten,
    /// and the number of powers gained over the block's own quantizer.
    ///
    /// One reading with many digits sets the block's exponent, while its extremes may have few.
    /// Nothing is coded where `expected_bits`, the expected cost of the extreme, is small.
    fn code_trailing_zeros(
        &mut self,
        expected: &BlockPrediction,
        block: &Block,
        twelfths: Option<Quantizer>,
        expected_bits: u32,
        part: u32,
        source: Option<i128>,
    ) -> (Quantizer, u32) {
        const MIN_EXPECTED_BITS: u32 = 8;
        let mut quantizer = twelfths.unwrap_or(Quantizer::even(0, 1));
        let mut gained = 0;
        // One in ten ends in a zero by chance, and then asking costs more than it saves.
        if self.past.as_ref().is_some_and(|past| past.series.blocks > 0 && past.measure.round_share < 0.25) {
            return (quantizer, gained);
        }
        let first = twelfths.map_or(1, |twelfths| twelfths.zeros());
        for step in (first..=Quantizer::MAX_ZEROS).filter_map(power_of_ten) {
            let left = expected_bits.saturating_sub(quantizer.saved_bits());
            if expected_bits < MIN_EXPECTED_BITS || block.total.count == 1 || left == 0 {
                break;
            }
            let stage = hash([gained.min(3), twelfths.is_some().into()]);
            let contexts = [
                hash([stage, part]),
                hash([stage, block.rounded.into()]),
                hash([gained.min(1), left.min(16) / 2]),
            ];
            let model = Field::Zeros.model(0, contexts, [hash([expected.measure, first + gained]), stage]);
            if !self.coder.flag(model, source.map(|value| value % step == 0)) {
                break;
            }
            quantizer = Quantizer::even(0, step);
            gained += 1;
        }
        (quantizer, gained)
    }
}

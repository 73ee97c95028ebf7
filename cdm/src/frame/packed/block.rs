//! Codes one block of a compressed frame: one measure's readings in a *group*, which is one device's rows in
//! one period.
//!
//! In order come its rows, its kind, its parameters (such as tolerance and exponent), its extremes, its *items*
//! (successive readings merged into a count and a range), its sum, and a counter's or a text measure's own
//! fields. Each is predicted from the frame's earlier blocks and from *hints*, the typical values that the
//! sender has announced. An argument named `source` is the value to write when encoding, and `None` when
//! decoding.

use super::chained_total::in_usual_unit;
use super::history::SeriesHistory;
use super::memory::{MAX_REMEMBERED, Mode, OWN_MEASURES};
use super::numbers::{bits, bucket, out_of_range};
use super::predictor::{Channel, Field, hash};
use super::quantizer::Quantizer;
use super::state::{BlockPrediction, GroupCoder, Past, PredictionSource, RecentBlock};
use super::statistics::{Unit, to_float};
use crate::decimal::Decimal;
use crate::frame::check;
use crate::frame::error::FrameError;
use crate::frame::grid::WidthLimit;
use crate::frame::hints::SeriesHint;
use crate::frame::model::{Block, Group, Kind, Total};
use crate::policy::tolerance::coarsened;
use crate::policy::{Detail, Tolerance};

/// The details, in the order of their numbers on the wire.
const DETAILS: [Detail; 4] = [Detail::Totals, Detail::Bounded, Detail::Exact, Detail::Raw];

impl<C: Channel> GroupCoder<'_, C> {
    /// Codes the next block of `group`, which holds the blocks before it.
    pub fn code_block(
        &mut self,
        series: u32,
        group: &Group,
        source: Option<&Block>,
    ) -> Result<Block, FrameError> {
        self.blocks.take(1_u32)?;
        let expected = self.predict(series);
        self.subject = self.subject_of(group.device, expected.measure);
        let (rows, count) = self.code_presence(expected.measure, group, source.map(|block| &block.rows))?;
        let mut block = Block {
            series,
            kind: Kind::Gauge,
            rows,
            exponent: 0,
            rounded: false,
            total: Total { count, sum: 0, min: 0, max: 0 },
            detail: self.detail,
            items: Vec::new(),
            item_sums: Vec::new(),
            thresholds: Vec::new(),
            tolerance: Tolerance::default(),
            lattice: 1,
            overlap: 0,
        };
        let kind = self.code_kind(&expected, series, source);
        self.code_parameters(&expected, kind, &mut block, source)?;
        let twelfths = self.code_unit_and_extremes(&expected, kind, &mut block, source)?;
        self.code_items(&expected, &mut block, source)?;
        self.code_sum(&expected, &mut block, twelfths, source.map(|source| source.total.sum))?;
        block.kind = match (kind, source.map(|block| &block.kind)) {
            (Kind::GAUGE, _) => Kind::Gauge,
            (Kind::FLAG, _) => Kind::Flag,
            (Kind::COUNTER, Some(Kind::Counter(counter))) => {
                Kind::Counter(self.code_counter(&block, Some(counter))?)
            }
            (Kind::COUNTER, _) => Kind::Counter(self.code_counter(&block, None)?),
            (_, Some(Kind::State(words))) => Kind::State(self.code_words(&expected, &block, Some(words))?),
            _ => Kind::State(self.code_words(&expected, &block, None)?),
        };
        self.remember(&expected, &block);
        Ok(block)
    }

    /// Returns the best prediction that there is for a series' block. In a chain it also takes out the block's past.
    fn predict(&mut self, series: u32) -> BlockPrediction {
        let measure = self.view.catalogue.series_ids(series).1;
        let memory = &mut self.coder.memory;
        self.past = memory.is_chained().then(|| Past {
            series: memory.series.get(&series).map_or_else(SeriesHistory::default, |history| **history),
            measure: memory.measures.remove(&measure.min(OWN_MEASURES)).unwrap_or_default(),
        });
        let history = self.past.as_ref().map(|past| &past.series).filter(|history| history.blocks > 0);
        let recent = self.recent.get(&measure);
        let (hint, source) = match (history, recent, self.view.series_hint(series)) {
            (Some(history), ..) => (history.hint(series), PredictionSource::History),
            (_, Some(recent), _) if recent.hint.series == series => {
                (recent.hint, PredictionSource::PreviousBlock)
            }
            (.., Some(hint)) if hint.drift_bits == 0 => (*hint, PredictionSource::ProvisionalHint),
            (.., Some(hint)) => (*hint, PredictionSource::Hint),
            (_, Some(recent), None) => (recent.hint, PredictionSource::OtherDevice),
            (None, None, None) => {
                (SeriesHint { lattice: 1, ..SeriesHint::default() }, PredictionSource::Nowhere)
            }
        };
        BlockPrediction {
            measure,
            hint,
            source,
            sibling: recent.map(|recent| recent.residuals).unwrap_or_default(),
        }
    }

    /// Records a block as the prediction for the next block of its measure, and in a chain puts its past back.
    fn remember(&mut self, expected: &BlockPrediction, block: &Block) {
        let Total { count, min, max, .. } = block.total;
        let usual_spread = expected.rescale(expected.hint.spread_bits, block.exponent);
        let hint = SeriesHint {
            series: block.series,
            kind: block.kind.number(),
            exponent: block.exponent,
            rounded: block.rounded,
            base: Decimal::new(min, block.exponent),
            drift_bits: 0,
            spread_bits: if min == max { usual_spread } else { bits((max - min) as u128) } as u8,
            activity: if min == max {
                0
            } else {
                SeriesHint::activity(block.items.len() as u64 - 1, count.into())
            },
            lattice: block.lattice.try_into().unwrap_or(1),
        };
        if let Some(Past { mut series, mut measure }) = self.past.take() {
            let width = WidthLimit::new(&block.tolerance, block.exponent, block.rounded).width(min, min);
            series.record_block(
                &mut measure,
                &mut self.neighbours,
                block,
                Unit::new(block.exponent).number(to_float(width)),
            );
            (series.kind, series.rounded, series.activity) = (hint.kind, hint.rounded, hint.activity);
            measure.series = Some(block.series);
            let memory = &mut self.coder.memory;
            memory.measures.insert(expected.measure.min(OWN_MEASURES), measure);
            if memory.series.len() < MAX_REMEMBERED || series.blocks > 1 {
                **memory.series.entry(block.series).or_default() = series;
            }
        }
        let recent = RecentBlock {
            hint,
            residuals: self.residuals,
            tolerance: block.tolerance,
            thresholds: block.thresholds.clone(),
        };
        self.recent.insert(expected.measure, recent);
    }

    /// Codes the block's [`Kind::number`]. A text measure is always a state, and takes no bits.
    fn code_kind(&mut self, expected: &BlockPrediction, series: u32, source: Option<&Block>) -> u8 {
        if self.view.catalogue.series(series).text {
            return Kind::STATE;
        }
        let usual = expected.hint.kind.min(Kind::COUNTER);
        let kind = source.map(|block| block.kind.number());
        let model = Field::Form.model(0, [(expected.source == PredictionSource::Nowhere).into()], [0]);
        if self.coder.flag(model, kind.map(|kind| kind == usual)) {
            return usual;
        }
        self.coder.uniform(3, kind.map(u128::from)) as u8
    }

    /// Codes how the block was made: its detail, tolerance, thresholds and rounding.
    fn code_parameters(
        &mut self,
        expected: &BlockPrediction,
        kind: u8,
        block: &mut Block,
        source: Option<&Block>,
    ) -> Result<(), FrameError> {
        let measured = kind == Kind::GAUGE || kind == Kind::COUNTER;
        let first = u32::from(self.recent.is_empty());
        if !self
            .coder
            .flag(Field::Form.model(1, [first], [0]), source.map(|source| source.detail == block.detail))
        {
            let index = source.and_then(|source| DETAILS.iter().position(|&detail| detail == source.detail));
            block.detail = DETAILS[self.coder.uniform(4, index.map(|index| index as u128)) as usize];
            self.detail = block.detail;
        }
        match (self.recent.get(&expected.measure), self.view.measure_hint(expected.measure)) {
            // Flags and states are never merged within a tolerance, so none is predicted.
            _ if !measured => {}
            (Some(recent), _) => {
                block.tolerance = recent.tolerance;
                block.thresholds = recent.thresholds.clone();
            }
            (None, Some(hint)) => {
                block.tolerance = coarsened(hint.tolerance, self.coarseness);
                block.thresholds =
                    if block.detail == Detail::Totals { Vec::new() } else { hint.thresholds.clone() };
            }
            // With nothing to predict from, the prediction stays at no tolerance and no thresholds.
            (None, None) => {}
        }
        let usual =
            source.map(|source| source.tolerance == block.tolerance && source.thresholds == block.thresholds);
        if !self.coder.flag(Field::Form.context_free(2), usual) {
            block.tolerance = self.coder.tolerance(source.map(|source| source.tolerance))?;
            block.thresholds = self.coder.thresholds(source.map(|source| &source.thresholds[..]))?;
        }
        if !measured {
            return Ok(());
        }
        let hint = &expected.hint;
        let known = u32::from(expected.source != PredictionSource::Nowhere);
        let rounded = hash([known, hint.rounded.into()]);
        let model =
            Field::Form.model(3, [rounded, hash([rounded, hint.activity.min(1).into()])], [expected.measure]);
        block.rounded = self.coder.flag(model, source.map(|source| source.rounded));
        Ok(())
    }

    /// Codes the block's exponent, extremes and lattice. Returns the quantizer to twelfths if its total fits one.
    fn code_unit_and_extremes(
        &mut self,
        expected: &BlockPrediction,
        kind: u8,
        block: &mut Block,
        source: Option<&Block>,
    ) -> Result<Option<Quantizer>, FrameError> {
        if kind != Kind::GAUGE && kind != Kind::COUNTER {
            return self.code_extremes(expected, block, source);
        }
        let usual =
            self.past.as_ref().and_then(|past| past.series.usual_exponents[usize::from(block.rounded)]);
        let usual = usual.map(i32::from).filter(|&usual| check::is_exponent(usual));
        let finer = source.zip(usual).and_then(|(source, usual)| in_usual_unit(source, usual));
        let outline = finer.as_ref().or(source);
        self.code_exponent(expected, usual, block, outline.map(|outline| outline.exponent))?;
        let twelfths = self.code_extremes(expected, block, outline)?;
        if usual == Some(block.exponent) && !block.rounded {
            self.code_own_exponent(expected, block, source.map(|source| source.exponent))?;
        }
        Ok(twelfths)
    }

    /// Codes an exponent. `usual` is the series' usual one in a chain.
    fn code_exponent(
        &mut self,
        expected: &BlockPrediction,
        usual: Option<i32>,
        block: &mut Block,
        source: Option<i32>,
    ) -> Result<(), FrameError> {
        let hint = &expected.hint;
        let known = u32::from(expected.source != PredictionSource::Nowhere);
        let rounded = hash([known, hint.rounded.into()]);
        // Rounding is usually to a millionth of the tolerance. Version 2 prefers the unit of earlier rounded blocks,
        // which is far coarser if the policy rounds to a share of the tolerance.
        let hinted = (self.coder.memory.mode != Mode::Version1 && block.rounded && hint.rounded)
            .then_some(hint.exponent);
        let resolution = block.tolerance.absolute.magnitude().filter(|_| block.rounded).map(|size| size - 7);
        let guess = usual.or(hinted).or(resolution).unwrap_or(hint.exponent);
        let change = hash([rounded, block.rounded.into(), resolution.is_some().into()]);
        let fineness = block.tolerance.absolute.magnitude().map_or(20, |size| bucket(size - guess, 7));
        let contexts =
            [change, hash([bits(block.total.count).min(4), known]), hash([block.rounded.into(), fineness])];
        let model = Field::Exponent.model(0, contexts, [hash([expected.measure, guess as u32])]);
        let blocks = self.past.as_ref().filter(|_| usual.is_some()).map_or(0, |past| past.series.blocks);
        block.exponent = self.coder.delta(model.with_history(bits(blocks).min(4)), guess, source)?;
        if check::is_exponent(block.exponent) { Ok(()) } else { Err(out_of_range()) }
    }
}

//! Codes what only some kinds of block have: a counter's tally, and the words of a text measure.
//!
//! A *block* is one measure's readings from one device in one period, and its total has been coded. `source` is the
//! value to write when encoding, and `None` when decoding.

use super::numbers::{bits, checked_cast};
use super::predictor::{Channel, Field, hash};
use super::state::{BlockPrediction, GroupCoder};
use super::statistics::Unit;
use crate::frame::error::{FrameError, MAX_VALUE};
use crate::frame::model::{Block, Counter, Total};

impl<C: Channel> GroupCoder<'_, C> {
    /// Codes a counter's falls, its first and last reading, and its increase.
    pub fn code_counter(&mut self, block: &Block, source: Option<&Counter>) -> Result<Counter, FrameError> {
        let Total { count, min, max, .. } = block.total;
        let mut falls = [0; 3];
        let known = source.map(|counter| [counter.resets, counter.rollovers, counter.glitches]);
        let fell = self.coder.flag(Field::Counter.context_free(0), known.map(|falls| falls != [0; 3]));
        if fell {
            for (index, falls) in falls.iter_mut().enumerate() {
                *falls =
                    self.coder.delta(Field::Counter.context_free(1), 0, known.map(|falls| falls[index]))?;
            }
        }
        let part = |part: u32| Field::Counter.model(part, [fell.into()], [fell.into()]);
        let first = self.coder.delta(part(2), min, source.map(|counter| counter.first))?;
        let last = self.coder.delta(part(3), max, source.map(|counter| counter.last))?;
        // The rest of the increase is the step from the reading before the block, which is about as large
        // as the steps within it.
        let step = bits((max - min) as u128 / u128::from(count.max(2) - 1));
        let model = Field::Counter.model(4, [step.min(3)], [step.min(3)]);
        let before = source.map(|counter| counter.increase - (last - first));
        // In a chain that step is mostly known.
        let known = self.past.as_ref().filter(|past| past.series.blocks > 0).map(|past| {
            first
                - (Unit::new(block.exponent).units(past.series.last).round() as i128)
                    .clamp(-MAX_VALUE, MAX_VALUE)
        });
        let before = match known {
            Some(known) if self.coder.flag(part(5), before.map(|before| before == known)) => known,
            _ => self.coder.signed(model, step, before),
        };
        let [resets, rollovers, glitches] = falls;
        Ok(Counter { first, last, increase: last - first + before, resets, rollovers, glitches })
    }

    /// Codes a state block's words, each as an index into the measure hint's words or else as text.
    pub fn code_words(
        &mut self,
        expected: &BlockPrediction,
        block: &Block,
        source: Option<&[String]>,
    ) -> Result<Vec<String>, FrameError> {
        let known = self.view.measure_hint(expected.measure).map_or(&[][..], |hint| &hint.words);
        let used = checked_cast::<u32, _>(block.total.max + 1)?;
        let length =
            self.coder.delta(Field::Word.context_free(0), used, source.map(|words| words.len() as u32))?;
        let mut words: Vec<String> = Vec::new();
        for index in 0..length.min(block.total.count) as usize {
            let word = source.map(|words| words[index].as_str());
            let place = word.map(|word| known.iter().position(|known| known == word));
            let listed = !known.is_empty()
                && self
                    .coder
                    .flag(Field::Word.model(1, [], [expected.measure]), place.map(|place| place.is_some()));
            words.push(if listed {
                let model = Field::Word
                    .model(2, [], [hash([expected.measure, index.min(2) as u32])])
                    .with_subject(hash([self.subject, index.min(2) as u32]));
                let place = self.coder.bounded(
                    model,
                    known.len() as u128,
                    5,
                    place.flatten().map(|place| place as u128),
                );
                self.coder.text.take(known[place as usize].len() as u32)?;
                known[place as usize].clone()
            } else {
                self.coder.text(words.last().map_or("", String::as_str), word)?
            });
        }
        Ok(words)
    }
}

//! Codes a block's sum, after its items have narrowed down the possible ones.
//!
//! A *block* is one measure's readings from one device in one period, and its *items* bound successive readings. A
//! *lattice* is a step that divides every difference between values. `source` is the value to write when encoding,
//! and `None` when decoding.

use super::numbers::bits;
use super::predictor::{Channel, Field, hash};
use super::quantizer::Quantizer;
use super::state::{BlockPrediction, GroupCoder};
use super::total::usual_lattice;
use crate::frame::error::{FrameError, ensure};
use crate::frame::model::{Block, Total};
use crate::policy::Detail;

impl<C: Channel> GroupCoder<'_, C> {
    /// Returns the steps on which the sum lies. A block of few readings claims no lattice, so a chain codes whether
    /// its sum is on the series' usual one all the same.
    fn code_sum_steps(
        &mut self,
        expected: &BlockPrediction,
        block: &Block,
        least: i128,
        greatest: i128,
        source: Option<i128>,
    ) -> Quantizer {
        let Total { count, min, max, .. } = block.total;
        if self.past.is_some()
            && block.lattice == 1
            && least < greatest
            && let Some(usual) =
                usual_lattice(expected, block.exponent).filter(|usual| (max - min) % usual == 0)
        {
            let origin = min * i128::from(count);
            let model = Field::Lattice.model(5, [bits(count).min(7)], [expected.measure]);
            if self.coder.flag(model, source.map(|sum| (sum - origin) % usual == 0)) {
                return Quantizer::even(origin, usual);
            }
        }
        Quantizer::even(least, block.lattice)
    }

    /// Codes the block's sum, as its place among the sums that the items allow.
    pub fn code_sum(
        &mut self,
        expected: &BlockPrediction,
        block: &mut Block,
        twelfths: Option<Quantizer>,
        source: Option<i128>,
    ) -> Result<(), FrameError> {
        if block.detail == Detail::Exact {
            block.total.sum = block.item_sums.iter().sum();
            return Ok(());
        }
        let (least, greatest) = block.sum_bounds();
        ensure(least <= greatest, "a block's items do not match its extremes")?;
        let twelfths = twelfths.filter(|_| least < greatest);
        let quantizer = match twelfths {
            Some(twelfths) => twelfths,
            None => self.code_sum_steps(expected, block, least, greatest, source),
        };
        let lowest = quantizer.index_of(least);
        let choices = (quantizer.index_of(greatest) - lowest) as u128 + 1;
        let items = bits(block.items.len() as u64).min(7);
        let count = bits(block.total.count);
        let contexts = [
            hash([items, block.overlap.min(1).into()]),
            hash([items.min(2), count.min(7)]),
            hash([items.min(3), bits(choices).saturating_sub(count).min(4)]),
        ];
        let model = Field::Sum.model(0, contexts, [hash([expected.measure, items.min(2)])]);
        let place = source.map(|sum| (quantizer.index_of(sum) - lowest) as u128);
        block.total.sum = quantizer.value(lowest + self.coder.bounded(model, choices, 5, place) as i128);
        if twelfths.is_some() {
            block.total.sum =
                self.coder.delta(Field::Sum.model(2, [count.min(7)], [0]), block.total.sum, source)?;
        }
        Ok(())
    }
}

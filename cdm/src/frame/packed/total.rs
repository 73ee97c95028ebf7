//! A packed block's total: the extremes before the items, and the sum after them.

use super::block::{Expected, Origin};
use super::group::Groups;
use super::numbers::{bits, class, fit, out_of_range};
use super::predictor::{Channel, Field, key};
use crate::decimal::{Decimal, Rounding};
use crate::frame::check::is_value;
use crate::frame::error::{FrameError, ensure};
use crate::frame::grid::Allowance;
use crate::frame::hints::digits_to_bits;
use crate::frame::model::Block;
use crate::policy::Detail;

/// `base + steps × step`, if that is a value.
fn advance(base: i128, steps: i128, step: i128) -> Result<i128, FrameError> {
    let value = steps.checked_mul(step).and_then(|distance| distance.checked_add(base));
    value.filter(|&value| is_value(value)).ok_or_else(out_of_range)
}

impl<C: Channel> Groups<'_, C> {
    /// Sets the block's minimum, maximum and lattice.
    pub fn extremes(
        &mut self,
        expected: &Expected,
        block: &mut Block,
        source: Option<&Block>,
    ) -> Result<(), FrameError> {
        let (habit, base) = (&expected.habit, expected.base(block.exponent));
        let (origin, count) = (expected.origin as u32, bits(block.total.count).min(7));
        let allowance = Allowance::new(&block.tolerance, block.exponent, block.rounded);
        let band = bits(allowance.width(base, base) as u128);
        let spread =
            if habit.spread_bits == 0 { band } else { expected.rescale(habit.spread_bits, block.exponent) };

        let coarser = class(block.exponent - habit.exponent, 2);
        let contexts = [
            key([origin, habit.activity.into()]),
            count,
            key([coarser, block.rounded.into()]),
            spread.min(6),
        ];
        let question = Field::Spread.ask(0, contexts, [expected.measure, block.series]);
        let flat = block.total.count == 1
            || self.coder.flag(question, source.map(|source| source.total.min == source.total.max));
        let usual_lattice =
            Decimal::new(habit.lattice.into(), habit.exponent).to_units(block.exponent, Rounding::Down);
        let usual_lattice =
            usual_lattice.filter(|&lattice| habit.lattice > 1 && lattice > 1 && is_value(lattice));
        if !flat {
            block.lattice =
                self.lattice(expected, usual_lattice, block, source.map(|source| source.lattice))?;
        }

        let min = source.map(|source| source.total.min);
        let drift = match habit.drift_bits {
            0 => spread.max(band),
            known => expected.rescale(known, block.exponent),
        };
        let on_lattice = usual_lattice.filter(|&lattice| {
            let question =
                Field::Lattice.ask(3, [key([flat.into(), (lattice == block.lattice).into()])], [0]);
            self.coder.flag(question, min.map(|min| (min - base) % lattice == 0))
        });
        let (step, zeros) = match on_lattice {
            Some(lattice) => (lattice, 0),
            None => self.round_step(expected, block, drift.min(spread.max(band)), 0, min),
        };
        let base = if on_lattice.is_some() { base } else { base - base.rem_euclid(step) };
        let drift = (drift + 1).saturating_sub(bits(step as u128));
        let contexts = [
            key([origin, drift.min(8)]),
            key([origin, flat.into(), habit.activity.min(1).into(), (base == 0).into()]),
            key([origin, count]),
        ];
        let question = Field::Min.ask(0, contexts, [key([expected.measure, origin]), origin]);
        let steps = self.coder.signed(question, drift, min.map(|min| (min - base) / step));
        let min = advance(base, steps, step)?;
        (block.total.min, block.total.max) = (min, min);
        if flat {
            return Ok(());
        }

        let max = source.map(|source| source.total.max);
        let (step, floor) = match block.lattice {
            1 => {
                let (step, _) = self.round_step(expected, block, spread, 1 + zeros.min(2), max);
                (step, min - min.rem_euclid(step))
            }
            lattice => (lattice, min),
        };
        let bands = class(spread as i32 - band as i32, 5);
        let spread = (spread + 1).saturating_sub(bits(step as u128));
        let below_usual =
            class(steps.signum() as i32 * (bits(steps.unsigned_abs()) as i32 - drift as i32 + 3).max(1), 5);
        let contexts =
            [key([origin, spread.min(6)]), key([habit.activity.into(), count]), bands, below_usual];
        let question = Field::Spread.ask(1, contexts, [key([expected.measure, origin]), 0]);
        let steps = self.coder.number(question, spread, max.map(|max| ((max - floor) / step - 1) as u128));
        block.total.max = advance(floor, steps as i128 + 1, step)?;
        Ok(())
    }

    fn lattice(
        &mut self,
        expected: &Expected,
        usual: Option<i128>,
        block: &Block,
        source: Option<i128>,
    ) -> Result<i128, FrameError> {
        let context = key([(expected.origin == Origin::Nowhere).into(), usual.is_some().into()]);
        let question = Field::Lattice.ask(0, [context, bits(block.total.count).min(6)], [expected.measure]);
        if self.coder.flag(question, source.map(|lattice| lattice == 1)) {
            return Ok(1);
        }
        if let Some(usual) = usual
            && self
                .coder
                .flag(Field::Lattice.ask(1, [], [expected.measure]), source.map(|lattice| lattice == usual))
        {
            return Ok(usual);
        }
        let lattice = self.coder.decimal(6, source.map(|lattice| Decimal::new(lattice, 0)))?;
        lattice
            .to_units(0, Rounding::Down)
            .filter(|&lattice| lattice > 1 && is_value(2 * (lattice / 4)))
            .ok_or_else(out_of_range)
    }

    /// The power of ten that an extreme is a multiple of, and its zeros. One reading with many
    /// digits sets a block's exponent, while its extremes may well have few.
    fn round_step(
        &mut self,
        expected: &Expected,
        block: &Block,
        doubt: u32,
        part: u32,
        value: Option<i128>,
    ) -> (i128, u32) {
        const LEAST_DOUBT: u32 = 8;
        let (mut step, mut zeros) = (1, 0);
        while doubt >= LEAST_DOUBT
            && block.total.count > 1
            && digits_to_bits(zeros as i32) < doubt.min(80) as i32
        {
            let left = doubt - digits_to_bits(zeros as i32) as u32;
            let contexts = [
                key([zeros.min(3), part]),
                key([zeros.min(3), block.rounded.into()]),
                key([zeros.min(1), left.min(16) / 2]),
            ];
            let question = Field::Zeros.ask(0, contexts, [key([expected.measure, zeros]), zeros.min(3)]);
            if !self.coder.flag(question, value.map(|value| value % (10 * step) == 0)) {
                break;
            }
            (step, zeros) = (10 * step, zeros + 1);
        }
        (step, zeros)
    }

    /// Sets the block's sum, as its place among the sums that the items allow.
    pub fn sum(
        &mut self,
        expected: &Expected,
        block: &mut Block,
        source: Option<&Block>,
    ) -> Result<(), FrameError> {
        if block.detail == Detail::Exact {
            block.total.sum = block.item_sums.iter().sum();
            return Ok(());
        }
        let (least, greatest) = block.sum_bounds();
        ensure(least <= greatest, "a block's items do not match its extremes")?;
        let choices = fit::<u128, _>((greatest - least) / block.lattice)? + 1;
        let items = bits(block.items.len() as u64).min(7);
        let per_reading = bits(choices / u128::from(block.total.count)).min(4);
        let contexts = [
            key([items, block.overlap.min(1).into()]),
            key([items.min(2), bits(block.total.count).min(7)]),
            key([items.min(3), per_reading]),
        ];
        let question = Field::Sum.ask(0, contexts, [key([expected.measure, items.min(2)])]);
        let place = source.map(|source| ((source.total.sum - least) / block.lattice) as u128);
        block.total.sum = least + self.coder.below(question, choices, 5, place) as i128 * block.lattice;
        Ok(())
    }
}

//! A packed block's total: the extremes before the items, and the sum after them.

use super::block::{Expected, Origin};
use super::group::Groups;
use super::ladder::Ladder;
use super::numbers::{bits, class, out_of_range};
use super::predictor::{Channel, Field, key};
use crate::decimal::{Decimal, Rounding, power_of_ten};
use crate::frame::check::is_value;
use crate::frame::error::{FrameError, ensure};
use crate::frame::grid::Allowance;
use crate::frame::model::Block;
use crate::policy::Detail;

/// How a block's extremes differed from what was expected, as contexts. Those of its neighbours
/// tend to differ alike. Zero stands for no block.
#[derive(Clone, Copy, Default)]
pub(super) struct Surprise {
    /// Whether the minimum was below, at or above the usual one.
    side: u32,
    drift: u32,
    spread: u32,
}

/// An expectation in one block's units, with sizes in bits.
struct Outlook<'a> {
    expected: &'a Expected,
    origin: u32,
    count: u32,
    base: i128,
    band: u32,
    spread: u32,
    drift: u32,
    lattice: Option<i128>,
}

impl<'a> Outlook<'a> {
    fn new(expected: &'a Expected, block: &Block) -> Self {
        let (habit, base) = (&expected.habit, expected.base(block.exponent));
        let allowance = Allowance::new(&block.tolerance, block.exponent, block.rounded);
        let band = bits(allowance.width(base, base) as u128);
        let known = |bits: u8| (bits > 0).then(|| expected.rescale(bits, block.exponent));
        let spread = known(habit.spread_bits).unwrap_or(band);
        let lattice =
            Decimal::new(habit.lattice.into(), habit.exponent).to_units(block.exponent, Rounding::Down);
        Self {
            expected,
            origin: expected.origin as u32,
            count: bits(block.total.count).min(7),
            base,
            band,
            spread,
            drift: known(habit.drift_bits).unwrap_or(spread.max(band)),
            lattice: lattice.filter(|&lattice| habit.lattice > 1 && lattice > 1 && is_value(lattice)),
        }
    }
}

impl<C: Channel> Groups<'_, C> {
    /// Sets the block's minimum, maximum and lattice. Gives the twelfths that its sum is near, if any.
    pub fn extremes(
        &mut self,
        expected: &Expected,
        block: &mut Block,
        source: Option<&Block>,
    ) -> Result<Option<Ladder>, FrameError> {
        let (outlook, before) = (Outlook::new(expected, block), self.surprise);
        let contexts = [
            key([outlook.origin, expected.habit.activity.into()]),
            outlook.count,
            key([class(block.exponent - expected.habit.exponent, 2), block.rounded.into()]),
            outlook.spread.min(6),
            before.spread,
        ];
        let question = Field::Spread.ask(0, contexts, [expected.measure, block.series]);
        let is_flat = source.map(|source| source.total.min == source.total.max);
        let flat = block.total.count == 1 || self.coder.flag(question, is_flat);
        let mut twelfths = None;
        if !flat {
            block.lattice = self.lattice(&outlook, source.map(|source| source.lattice))?;
            twelfths = self.twelfths(&outlook, block, source);
        }
        let zeros = self.minimum(&outlook, block, flat, twelfths, source.map(|source| source.total.min))?;
        (block.total.max, self.surprise.spread) = (block.total.min, u32::from(block.total.count > 1));
        if !flat {
            let max = source.map(|source| source.total.max);
            let ladder = match block.lattice {
                1 => self.round_ladder(expected, block, twelfths, outlook.spread, 1 + zeros.min(2), max).0,
                lattice => Ladder::even(block.total.min, lattice),
            };
            self.maximum(&outlook, block, ladder, before, max)?;
        }
        Ok(twelfths)
    }

    /// Gives the zeros that the minimum was found to end in.
    fn minimum(
        &mut self,
        outlook: &Outlook<'_>,
        block: &mut Block,
        flat: bool,
        twelfths: Option<Ladder>,
        source: Option<i128>,
    ) -> Result<u32, FrameError> {
        let &Outlook { expected, origin, base, .. } = outlook;
        let on_lattice = outlook.lattice.filter(|&lattice| {
            let question =
                Field::Lattice.ask(3, [key([flat.into(), (lattice == block.lattice).into()])], [0]);
            twelfths.is_none() && self.coder.flag(question, source.map(|min| (min - base) % lattice == 0))
        });
        let (ladder, zeros) = match on_lattice {
            Some(lattice) => (Ladder::even(base, lattice), 0),
            None => self.round_ladder(
                expected,
                block,
                twelfths,
                outlook.drift.min(outlook.spread.max(outlook.band)),
                0,
                source,
            ),
        };
        let (drift, usual) = (outlook.drift.saturating_sub(ladder.saved_bits()), ladder.rung(base));
        let (before, sibling) = (self.surprise, expected.sibling);
        let contexts = [
            key([origin, drift.min(8)]),
            key([origin, flat.into(), expected.habit.activity.min(1).into(), (base == 0).into()]),
            key([origin, outlook.count]),
            before.drift,
            key([sibling.side, sibling.drift]),
        ];
        let learned = [key([expected.measure, origin]), key([expected.measure, before.side])];
        let moved = self.coder.signed(
            Field::Min.ask(0, contexts, learned),
            drift,
            source.map(|min| ladder.rung(min) - usual),
        );
        block.total.min = ladder.checked_value(usual + moved)?;
        self.surprise.side = (2 + moved.signum()) as u32;
        self.surprise.drift =
            if moved == 0 { 1 } else { 2 + class(bits(moved.unsigned_abs()) as i32 - drift as i32, 2) };
        Ok(zeros)
    }

    fn maximum(
        &mut self,
        outlook: &Outlook<'_>,
        block: &mut Block,
        ladder: Ladder,
        before: Surprise,
        source: Option<i128>,
    ) -> Result<(), FrameError> {
        let (&Outlook { expected, origin, .. }, min) = (outlook, block.total.min);
        let nearest = ladder.rung(min);
        let lowest = nearest + i128::from(ladder.value(nearest) <= min);
        let spread = outlook.spread.saturating_sub(ladder.saved_bits());
        let contexts = [
            key([origin, spread.min(6)]),
            key([expected.habit.activity.into(), outlook.count]),
            class(outlook.spread as i32 - outlook.band as i32, 5),
            key([self.surprise.side, self.surprise.drift]),
            before.spread,
            expected.sibling.spread,
        ];
        let question = Field::Spread.ask(1, contexts, [key([expected.measure, origin]), 0]);
        let rungs =
            self.coder.number(question, spread, source.map(|max| (ladder.rung(max) - lowest) as u128));
        block.total.max = ladder.checked_value(lowest + rungs as i128)?;
        self.surprise.spread = 2 + class(bits(rungs) as i32 - spread as i32, 3);
        Ok(())
    }

    fn lattice(&mut self, outlook: &Outlook<'_>, source: Option<i128>) -> Result<i128, FrameError> {
        let measure = outlook.expected.measure;
        let context =
            key([(outlook.expected.origin == Origin::Nowhere).into(), outlook.lattice.is_some().into()]);
        let question = Field::Lattice.ask(0, [context, outlook.count], [measure]);
        if self.coder.flag(question, source.map(|lattice| lattice == 1)) {
            return Ok(1);
        }
        if let Some(usual) = outlook.lattice
            && self.coder.flag(Field::Lattice.ask(1, [], [measure]), source.map(|lattice| lattice == usual))
        {
            return Ok(usual);
        }
        let lattice = self.coder.decimal(6, source.map(|lattice| Decimal::new(lattice, 0)))?;
        let lattice = lattice.to_units(0, Rounding::Down);
        lattice.filter(|&lattice| lattice > 1 && is_value(lattice / 2)).ok_or_else(out_of_range)
    }

    fn twelfths(&mut self, outlook: &Outlook<'_>, block: &Block, source: Option<&Block>) -> Option<Ladder> {
        if !block.rounded || block.lattice > 1 || block.detail == Detail::Exact {
            return None;
        }
        let zeros = source.map(|source| Ladder::find_twelfths(&source.total));
        let (measure, habit) = (outlook.expected.measure, &outlook.expected.habit);
        let question = Field::Zeros.ask(
            1,
            [key([self.had_twelfths.map_or(2, u32::from), habit.rounded.into()])],
            [0, measure],
        );
        let found = self.coder.flag(question, zeros.map(|zeros| zeros.is_some()));
        self.had_twelfths = Some(found);
        found.then(|| {
            let choices = u128::from(Ladder::MOST_ZEROS - Ladder::LEAST_ZEROS) + 1;
            let more = zeros.flatten().map(|zeros| (zeros - Ladder::LEAST_ZEROS).into());
            let question = Field::Zeros.ask(2, [outlook.band.min(24)], [measure]);
            Ladder::twelfths(Ladder::LEAST_ZEROS + self.coder.below(question, choices, 5, more) as u32)
        })
    }

    /// The multiples of the power of ten that an extreme is one of, and how many powers that is above
    /// the block's own ladder. One reading with many digits sets the block's exponent, while its
    /// extremes may well have few.
    fn round_ladder(
        &mut self,
        expected: &Expected,
        block: &Block,
        twelfths: Option<Ladder>,
        doubt: u32,
        part: u32,
        source: Option<i128>,
    ) -> (Ladder, u32) {
        const LEAST_DOUBT: u32 = 8;
        let (mut ladder, mut gained) = (twelfths.unwrap_or(Ladder::even(0, 1)), 0);
        let first = twelfths.map_or(1, |twelfths| twelfths.zeros());
        for step in (first..=Ladder::MOST_ZEROS).filter_map(power_of_ten) {
            let left = doubt.saturating_sub(ladder.saved_bits());
            if doubt < LEAST_DOUBT || block.total.count == 1 || left == 0 {
                break;
            }
            let stage = key([gained.min(3), twelfths.is_some().into()]);
            let contexts = [
                key([stage, part]),
                key([stage, block.rounded.into()]),
                key([gained.min(1), left.min(16) / 2]),
            ];
            let question = Field::Zeros.ask(0, contexts, [key([expected.measure, first + gained]), stage]);
            if !self.coder.flag(question, source.map(|value| value % step == 0)) {
                break;
            }
            (ladder, gained) = (Ladder::even(0, step), gained + 1);
        }
        (ladder, gained)
    }

    /// Sets the block's sum, as its place among the sums that the items allow.
    pub fn sum(
        &mut self,
        expected: &Expected,
        block: &mut Block,
        twelfths: Option<Ladder>,
        source: Option<i128>,
    ) -> Result<(), FrameError> {
        if block.detail == Detail::Exact {
            block.total.sum = block.item_sums.iter().sum();
            return Ok(());
        }
        let (least, greatest) = block.sum_bounds();
        ensure(least <= greatest, "a block's items do not match its extremes")?;
        let twelfths = twelfths.filter(|_| least < greatest);
        let ladder = twelfths.unwrap_or(Ladder::even(least, block.lattice));
        let lowest = ladder.rung(least);
        let choices = (ladder.rung(greatest) - lowest) as u128 + 1;
        let (items, count) = (bits(block.items.len() as u64).min(7), bits(block.total.count));
        let contexts = [
            key([items, block.overlap.min(1).into()]),
            key([items.min(2), count.min(7)]),
            key([items.min(3), bits(choices).saturating_sub(count).min(4)]),
        ];
        let question = Field::Sum.ask(0, contexts, [key([expected.measure, items.min(2)])]);
        let place =
            self.coder.below(question, choices, 5, source.map(|sum| (ladder.rung(sum) - lowest) as u128));
        block.total.sum = ladder.value(lowest + place as i128);
        if twelfths.is_some() {
            block.total.sum =
                self.coder.near(Field::Sum.ask(2, [count.min(7)], [0]), block.total.sum, source)?;
        }
        Ok(())
    }
}

//! A packed block: its form, then its extremes, its items, its sum and what its kind adds.

use super::group::Groups;
use super::numbers::{bits, class, fit, out_of_range};
use super::predictor::{Channel, Field, key};
use super::total::Surprise;
use crate::decimal::{Decimal, Rounding};
use crate::frame::check;
use crate::frame::error::FrameError;
use crate::frame::grid::coarsened;
use crate::frame::hints::{Habit, digits_to_bits};
use crate::frame::model::{Block, Counter, Group, Kind, Total};
use crate::policy::{Detail, Tolerance};

const DETAILS: [Detail; 4] = [Detail::Totals, Detail::Bounded, Detail::Exact, Detail::Raw];

/// The last block of a measure in this frame.
#[derive(Clone)]
pub(super) struct Recent {
    habit: Habit,
    surprise: Surprise,
    tolerance: Tolerance,
    thresholds: Vec<Decimal>,
}

/// What a block is expected to look like.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    pub measure: u32,
    pub habit: Habit,
    pub origin: Origin,
    /// That of the measure's last block.
    pub sibling: Surprise,
}

/// Where an expectation comes from, from the least to the most telling.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Nowhere,
    OtherDevice,
    YoungHabit,
    Habit,
    PeriodBefore,
}

impl Expected {
    /// A number of bits in the habit's units, in those of a block.
    pub fn rescale(&self, bits: u8, exponent: i32) -> u32 {
        (i32::from(bits) + digits_to_bits(self.habit.exponent - exponent)).clamp(0, 100) as u32
    }

    pub fn base(&self, exponent: i32) -> i128 {
        self.habit
            .base
            .to_units(exponent, Rounding::Nearest)
            .filter(|&base| check::is_value(base))
            .unwrap_or(0)
    }
}

impl<C: Channel> Groups<'_, C> {
    pub fn block(&mut self, series: u32, group: &Group, source: Option<&Block>) -> Result<Block, FrameError> {
        self.blocks.take(1_u32)?;
        let expected = self.expect(series);
        let (rows, count) = self.presence(expected.measure, group, source.map(|block| &block.rows))?;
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
        let kind = self.kind(&expected, series, source);
        self.form(&expected, kind, &mut block, source)?;
        let twelfths = self.extremes(&expected, &mut block, source)?;
        self.items(&expected, &mut block, source)?;
        self.sum(&expected, &mut block, twelfths, source.map(|source| source.total.sum))?;
        block.kind = match (kind, source.map(|block| &block.kind)) {
            (0, _) => Kind::Gauge,
            (1, _) => Kind::Flag,
            (2, Some(Kind::Counter(counter))) => Kind::Counter(self.counter(&block, Some(counter))?),
            (2, _) => Kind::Counter(self.counter(&block, None)?),
            (_, Some(Kind::State(words))) => Kind::State(self.words(&expected, &block, Some(words))?),
            _ => Kind::State(self.words(&expected, &block, None)?),
        };
        self.remember(&expected, &block);
        Ok(block)
    }

    fn expect(&self, series: u32) -> Expected {
        let measure = self.edition.catalogue.series_ids(series).1;
        let recent = self.recent.get(&measure);
        let (habit, origin) = match (recent, self.edition.habit(series)) {
            (Some(recent), _) if recent.habit.series == series => (recent.habit, Origin::PeriodBefore),
            (_, Some(habit)) if habit.drift_bits == 0 => (*habit, Origin::YoungHabit),
            (_, Some(habit)) => (*habit, Origin::Habit),
            (Some(recent), None) => (recent.habit, Origin::OtherDevice),
            (None, None) => (Habit { lattice: 1, ..Habit::default() }, Origin::Nowhere),
        };
        Expected { measure, habit, origin, sibling: recent.map(|recent| recent.surprise).unwrap_or_default() }
    }

    fn remember(&mut self, expected: &Expected, block: &Block) {
        let Total { count, min, max, .. } = block.total;
        let usual_spread = expected.rescale(expected.habit.spread_bits, block.exponent);
        let habit = Habit {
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
                Habit::activity(block.items.len() as u64 - 1, count.into())
            },
            lattice: block.lattice.try_into().unwrap_or(1),
        };
        let recent = Recent {
            habit,
            surprise: self.surprise,
            tolerance: block.tolerance,
            thresholds: block.thresholds.clone(),
        };
        self.recent.insert(expected.measure, recent);
    }

    fn kind(&mut self, expected: &Expected, series: u32, source: Option<&Block>) -> u8 {
        if self.edition.catalogue.series(series).text {
            return 3;
        }
        let (usual, kind) = (expected.habit.kind.min(2), source.map(|block| block.kind.number()));
        let question = Field::Form.ask(0, [(expected.origin == Origin::Nowhere).into()], [0]);
        if self.coder.flag(question, kind.map(|kind| kind == usual)) {
            return usual;
        }
        self.coder.uniform(3, kind.map(u128::from)) as u8
    }

    /// How the block was made: detail, tolerance, thresholds, exponent and rounding.
    fn form(
        &mut self,
        expected: &Expected,
        kind: u8,
        block: &mut Block,
        source: Option<&Block>,
    ) -> Result<(), FrameError> {
        let measured = kind == 0 || kind == 2;
        let first = u32::from(self.recent.is_empty());
        if !self
            .coder
            .flag(Field::Form.ask(1, [first], [0]), source.map(|source| source.detail == block.detail))
        {
            let index = source.and_then(|source| DETAILS.iter().position(|&detail| detail == source.detail));
            block.detail = DETAILS[self.coder.uniform(4, index.map(|index| index as u128)) as usize];
            self.detail = block.detail;
        }
        match (self.recent.get(&expected.measure), self.edition.rule(expected.measure)) {
            _ if !measured => {}
            (Some(recent), _) => {
                (block.tolerance, block.thresholds) = (recent.tolerance, recent.thresholds.clone())
            }
            (None, Some(rule)) => {
                block.tolerance = coarsened(rule.tolerance, self.coarseness);
                block.thresholds =
                    if block.detail == Detail::Totals { Vec::new() } else { rule.thresholds.clone() };
            }
            (None, None) => {}
        }
        let usual =
            source.map(|source| source.tolerance == block.tolerance && source.thresholds == block.thresholds);
        if !self.coder.flag(Field::Form.plain(2), usual) {
            block.tolerance = self.coder.tolerance(source.map(|source| source.tolerance))?;
            block.thresholds = self.coder.thresholds(source.map(|source| &source.thresholds[..]))?;
        }
        if !measured {
            return Ok(());
        }
        let (habit, known) = (&expected.habit, u32::from(expected.origin != Origin::Nowhere));
        let rounded = key([known, habit.rounded.into()]);
        let question =
            Field::Form.ask(3, [rounded, key([rounded, habit.activity.min(1).into()])], [expected.measure]);
        block.rounded = self.coder.flag(question, source.map(|source| source.rounded));
        // Rounding is usually to a millionth of the tolerance.
        let resolution = block.tolerance.absolute.magnitude().filter(|_| block.rounded).map(|size| size - 7);
        let guess = resolution.unwrap_or(habit.exponent);
        let change = key([rounded, block.rounded.into(), resolution.is_some().into()]);
        let fineness = block.tolerance.absolute.magnitude().map_or(20, |size| class(size - guess, 7));
        let contexts =
            [change, key([bits(block.total.count).min(4), known]), key([block.rounded.into(), fineness])];
        let question = Field::Exponent.ask(0, contexts, [key([expected.measure, guess as u32])]);
        block.exponent = self.coder.near(question, guess, source.map(|source| source.exponent))?;
        if check::is_exponent(block.exponent) { Ok(()) } else { Err(out_of_range()) }
    }

    fn counter(&mut self, block: &Block, source: Option<&Counter>) -> Result<Counter, FrameError> {
        let Total { count, min, max, .. } = block.total;
        let mut falls = [0; 3];
        let known = source.map(|counter| [counter.resets, counter.rollovers, counter.glitches]);
        let fell = self.coder.flag(Field::Counter.plain(0), known.map(|falls| falls != [0; 3]));
        for (index, falls) in falls.iter_mut().enumerate().filter(|_| fell) {
            *falls = self.coder.near(Field::Counter.plain(1), 0, known.map(|falls| falls[index]))?;
        }
        let part = |part: u32| Field::Counter.ask(part, [fell.into()], [fell.into()]);
        let first = self.coder.near(part(2), min, source.map(|counter| counter.first))?;
        let last = self.coder.near(part(3), max, source.map(|counter| counter.last))?;
        // What is left is the step from the reading before the block, which is like those in it.
        let step = bits((max - min) as u128 / u128::from(count.max(2) - 1));
        let question = Field::Counter.ask(4, [step.min(3)], [step.min(3)]);
        let before =
            self.coder.signed(question, step, source.map(|counter| counter.increase - (last - first)));
        let [resets, rollovers, glitches] = falls;
        Ok(Counter { first, last, increase: last - first + before, resets, rollovers, glitches })
    }

    fn words(
        &mut self,
        expected: &Expected,
        block: &Block,
        source: Option<&[String]>,
    ) -> Result<Vec<String>, FrameError> {
        let known = self.edition.rule(expected.measure).map_or(&[][..], |rule| &rule.words);
        let used = fit::<u32, _>(block.total.max + 1)?;
        let length = self.coder.near(Field::Word.plain(0), used, source.map(|words| words.len() as u32))?;
        let mut words: Vec<String> = Vec::new();
        for index in 0..length.min(block.total.count) as usize {
            let word = source.map(|words| words[index].as_str());
            let place = word.map(|word| known.iter().position(|known| known == word));
            let listed = !known.is_empty()
                && self
                    .coder
                    .flag(Field::Word.ask(1, [], [expected.measure]), place.map(|place| place.is_some()));
            words.push(if listed {
                let question = Field::Word.ask(2, [], [key([expected.measure, index.min(2) as u32])]);
                let place = self.coder.below(
                    question,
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

//! Catalogue entries. Each is predicted from those before it in the same message and from nothing
//! else, so that they can be read with no catalogue.

use super::numbers::{bits, fit, out_of_range};
use super::predictor::{Channel, Coder, Field, key};
use crate::decimal::Decimal;
use crate::frame::check;
use crate::frame::error::{FrameError, MAX_DIMENSIONS, MAX_READINGS, Quota, ensure};
use crate::frame::hints::{Habit, Pace, Rule, Timing};
use crate::frame::model::{Additions, Entry};
use crate::policy::{Policy, Tolerance};
use crate::time::MILLISECOND;

const YEAR_2030: i64 = 1_893_456_000_000 * MILLISECOND;

/// The last entry of each kind.
#[derive(Default)]
struct Previous {
    kinds: [u32; 2],
    dimensions: Vec<(String, String)>,
    measure: String,
    series: (u32, u32),
    device_step: u32,
    rule: Rule,
    pace: Pace,
    habit: Habit,
}

fn kind_of(entry: &Entry) -> u128 {
    match entry {
        Entry::Stream { .. } => 1,
        Entry::Device { .. } => 2,
        Entry::Measure { .. } => 3,
        Entry::Series { .. } => 4,
        Entry::Timing(_) => 5,
        Entry::Rule(_) => 6,
        Entry::Pace(_) => 7,
        Entry::Habit(_) => 8,
    }
}

/// The parts of an entry that is known to match a pattern, or nothing when decoding.
macro_rules! part {
    ($entry:expr, $pattern:pat => $part:expr) => {
        if let Some($pattern) = $entry { Some($part) } else { None }
    };
}

impl<C: Channel> Coder<C> {
    pub fn additions(&mut self, source: Option<&Additions>) -> Result<Additions, FrameError> {
        let first = self.number(Field::Edition.plain(0), 6, source.map(|additions| additions.first.into()));
        let mut additions = Additions { first: fit(first)?, entries: Vec::new() };
        let (mut previous, mut quota) = (Previous::default(), Quota::new("catalogue entries", MAX_READINGS));
        loop {
            let index = additions.entries.len();
            let question =
                Field::Edition.ask(1, [key([previous.kinds[0], (first == 0).into()])], [previous.kinds[0]]);
            if !self.flag(question, source.map(|source| index < source.entries.len())) {
                return Ok(additions);
            }
            quota.take(1_u32)?;
            ensure(!self.channel.is_overrun(), "it is cut short")?;
            additions.entries.push(self.entry(&mut previous, source.map(|source| &source.entries[index]))?);
        }
    }

    fn entry(&mut self, previous: &mut Previous, source: Option<&Entry>) -> Result<Entry, FrameError> {
        let question = Field::Entry.ask(0, [previous.kinds[0]], [key(previous.kinds), previous.series.1]);
        let kind = self.below(question, 16, 4, source.map(kind_of));
        previous.kinds = [kind as u32, previous.kinds[0]];
        Ok(match kind {
            1 => {
                Entry::Stream { name: self.text("", part!(source, Entry::Stream { name } => name.as_str()))? }
            }
            2 => {
                let source = part!(source, Entry::Device { dimensions } => &dimensions[..]);
                previous.dimensions = self.dimensions(&previous.dimensions, source)?;
                Entry::Device { dimensions: previous.dimensions.clone() }
            }
            3 => {
                previous.measure = self
                    .text(&previous.measure, part!(source, Entry::Measure { name, .. } => name.as_str()))?;
                let text =
                    self.flag(Field::Entry.plain(1), part!(source, Entry::Measure { text, .. } => *text));
                let unit = part!(source, Entry::Measure { unit, .. } => unit.as_deref());
                let has_unit = self.flag(Field::Entry.plain(2), unit.map(|unit| unit.is_some()));
                let unit = has_unit.then(|| self.text("", unit.flatten())).transpose()?;
                Entry::Measure { name: previous.measure.clone(), text, unit }
            }
            4 => self
                .series(previous, part!(source, Entry::Series { device, measure } => (*device, *measure)))?,
            5 => Entry::Timing(self.timing(part!(source, Entry::Timing(timing) => timing))?),
            6 => {
                previous.rule = self.rule(&previous.rule, part!(source, Entry::Rule(rule) => rule))?;
                Entry::Rule(previous.rule.clone())
            }
            7 => {
                previous.pace = self.pace(&previous.pace, part!(source, Entry::Pace(pace) => pace))?;
                Entry::Pace(previous.pace)
            }
            8 => {
                previous.habit = self.habit(&previous.habit, part!(source, Entry::Habit(habit) => habit))?;
                Entry::Habit(previous.habit)
            }
            _ => return Err(out_of_range()),
        })
    }

    fn dimensions(
        &mut self,
        like: &[(String, String)],
        source: Option<&[(String, String)]>,
    ) -> Result<Vec<(String, String)>, FrameError> {
        let length = self.length(Field::Entry.plain(3), MAX_DIMENSIONS, source.map(<[_]>::len))?;
        let pairs = (0..length).map(|index| {
            let (like, source) =
                (like.get(index).cloned().unwrap_or_default(), source.map(|pairs| &pairs[index]));
            let same_name = self.flag(Field::Entry.plain(4), source.map(|pair| pair.0 == like.0));
            // An empty name is charged too, since it takes memory all the same.
            self.text.take(4 + if same_name { like.0.len() as u32 } else { 0 })?;
            let name = if same_name { like.0 } else { self.text("", source.map(|pair| pair.0.as_str()))? };
            Ok((name, self.text(&like.1, source.map(|pair| pair.1.as_str()))?))
        });
        pairs.collect()
    }

    fn series(&mut self, previous: &mut Previous, source: Option<(u32, u32)>) -> Result<Entry, FrameError> {
        let (last_device, last_measure) = previous.series;
        let question = Field::Entry.ask(5, [previous.kinds[1]], [last_measure, previous.kinds[1]]);
        let device = self.near(question, last_device, source.map(|ids| ids.0))?;
        previous.device_step = u32::from(device != last_device);
        let guess = if device == last_device { last_measure } else { 0 };
        let context = key([previous.device_step, previous.kinds[1]]);
        let question = Field::Entry.ask(6, [context], [context, key([previous.device_step, last_measure])]);
        let measure = self.near(question, guess, source.map(|ids| ids.1))?;
        previous.series = (device, measure);
        Ok(Entry::Series { device, measure })
    }

    fn timing(&mut self, source: Option<&Timing>) -> Result<Timing, FrameError> {
        let period = self.duration(source.map(|timing| timing.period))?;
        Ok(Timing {
            origin: self.instant(
                0,
                period,
                (YEAR_2030 / period) as u64,
                source.map(|timing| timing.origin),
            )?,
            period,
        })
    }

    /// A positive length of time, which is usually a round one.
    pub fn duration(&mut self, source: Option<i64>) -> Result<i64, FrameError> {
        let seconds = self.decimal(0, source.map(|nanos| Decimal::new(nanos.into(), -9)))?;
        let nanos = seconds.to_units(-9, crate::decimal::Rounding::Down).filter(|&nanos| nanos > 0);
        fit(nanos.ok_or_else(out_of_range)?)
    }

    /// A time that is usually about `guess` whole periods from `origin`, and else usually whole milliseconds.
    pub fn instant(
        &mut self,
        origin: i64,
        period: i64,
        guess: u64,
        source: Option<i64>,
    ) -> Result<i64, FrameError> {
        let since = source.map(|time| i128::from(time) - i128::from(origin));
        let divides = |step: i64| since.map(|since| since % i128::from(step) == 0);
        let (step, guess, expected) = if self.flag(Field::Watermark.plain(0), divides(period)) {
            (period, guess, bits(guess).saturating_sub(2))
        } else if self.flag(Field::Watermark.plain(1), divides(MILLISECOND)) {
            (MILLISECOND, 0, bits(guess) + bits((period / MILLISECOND).unsigned_abs()))
        } else {
            (1, 0, 60)
        };
        let miss = since.map(|since| since / i128::from(step) - i128::from(guess));
        let is_close = self.flag(Field::Watermark.plain(2), miss.map(|miss| miss.abs() <= 2));
        let steps = i128::from(guess)
            + if is_close {
                self.signed(Field::Watermark.plain(3), 0, miss)
            } else {
                self.signed(Field::Watermark.plain(4), expected, miss)
            };
        let since = steps.checked_mul(step.into()).and_then(|since| since.checked_add(origin.into()));
        fit(since.ok_or_else(out_of_range)?)
    }

    pub fn tolerance(&mut self, source: Option<Tolerance>) -> Result<Tolerance, FrameError> {
        let absolute = self.decimal(1, source.map(|tolerance| tolerance.absolute))?;
        let tolerance =
            Tolerance { absolute, relative: self.decimal(2, source.map(|tolerance| tolerance.relative))? };
        if check::is_tolerance(&tolerance) { Ok(tolerance) } else { Err(out_of_range()) }
    }

    pub fn thresholds(&mut self, source: Option<&[Decimal]>) -> Result<Vec<Decimal>, FrameError> {
        let length = self.length(Field::Entry.plain(7), Policy::MOST_THRESHOLDS, source.map(<[_]>::len))?;
        self.text.take(4 * length as u32)?;
        let thresholds: Vec<_> = (0..length)
            .map(|index| self.decimal(3, source.map(|all| all[index])))
            .collect::<Result<_, _>>()?;
        if check::are_thresholds(&thresholds) { Ok(thresholds) } else { Err(out_of_range()) }
    }

    fn rule(&mut self, like: &Rule, source: Option<&Rule>) -> Result<Rule, FrameError> {
        let measure = self.near(Field::Entry.plain(8), like.measure, source.map(|rule| rule.measure))?;
        let tolerance = self.tolerance(source.map(|rule| rule.tolerance))?;
        let thresholds = self.thresholds(source.map(|rule| &rule.thresholds[..]))?;
        let length =
            self.length(Field::Entry.plain(9), Rule::MOST_WORDS, source.map(|rule| rule.words.len()))?;
        self.text.take(4 * length as u32)?;
        let words = (0..length).map(|index| self.text("", source.map(|rule| rule.words[index].as_str())));
        Ok(Rule { measure, tolerance, thresholds, words: words.collect::<Result<_, _>>()? })
    }

    fn pace(&mut self, like: &Pace, source: Option<&Pace>) -> Result<Pace, FrameError> {
        let part = |part: u32| Field::Entry.plain(10 + part);
        Ok(Pace {
            device: self.near(part(0), like.device, source.map(|pace| pace.device))?,
            rows: self.near(part(1), like.rows, source.map(|pace| pace.rows))?,
            rows_bits: self.near(part(2), like.rows_bits, source.map(|pace| pace.rows_bits))?,
            tick: self.near(part(3), like.tick, source.map(|pace| pace.tick))?,
            offset: self.near(part(4), 0, source.map(|pace| pace.offset))?,
            offset_bits: self.near(part(5), like.offset_bits, source.map(|pace| pace.offset_bits))?,
            spacing: self.near(part(6), like.spacing, source.map(|pace| pace.spacing))?,
            spacing_bits: self.near(part(7), like.spacing_bits, source.map(|pace| pace.spacing_bits))?,
        })
    }

    fn habit(&mut self, like: &Habit, source: Option<&Habit>) -> Result<Habit, FrameError> {
        // Devices tend to list the same measures, so the habit before tells which one follows.
        let after = key([like.exponent as u32, like.base.magnitude().unwrap_or(0) as u32]);
        let part = |part: u32| Field::Entry.ask(20 + part, [], [0, after]);
        let series = self.near(part(0), like.series, source.map(|habit| habit.series))?;
        let exponent = self.near(part(1), 0, source.map(|habit| habit.exponent))?;
        let part = |part: u32| Field::Entry.ask(20 + part, [], [exponent as u32, after]);
        Ok(Habit {
            series,
            exponent,
            kind: self.near(part(2), 0, source.map(|habit| habit.kind))?,
            rounded: self.flag(part(3), source.map(|habit| habit.rounded)),
            base: self.decimal(4, source.map(|habit| habit.base))?,
            drift_bits: self.near(part(4), 0, source.map(|habit| habit.drift_bits))?,
            spread_bits: self.near(part(5), 0, source.map(|habit| habit.spread_bits))?,
            activity: self.below(part(6), 8, 3, source.map(|habit| habit.activity.into())) as u8,
            lattice: self.near(part(7), 1, source.map(|habit| habit.lattice))?,
        })
    }
}

//! Codes the catalogue entries that a packed message adds.
//!
//! The *catalogue* is the list that maps a frame's ids to devices, measures and series (one measure of one
//! device), and holds *hints* of their typical values and timing. Each entry is predicted from earlier entries
//! of the same message, so that a catalogue message can be decoded by itself. A chain also uses older entries.
//! `source` is the value to write when encoding, and `None` when decoding.

use super::chained_hints::HintReferences;
use super::numbers::{bits, checked_cast, out_of_range};
use super::predictor::{Channel, Coder, Field, hash};
use crate::decimal::Decimal;
use crate::frame::catalogue::Catalogue;
use crate::frame::check;
use crate::frame::error::{FrameError, MAX_DIMENSIONS, MAX_READINGS, Quota, ensure};
use crate::frame::hints::{MeasureHint, PeriodHint, SeriesHint, TimingHint};
use crate::frame::model::{Additions, Entry};
use crate::policy::{Policy, Tolerance};
use crate::time::MILLISECOND;

/// The instant from which a period hint's origin is predicted.
const YEAR_2030: i64 = 1_893_456_000_000 * MILLISECOND;

/// The last entry of each kind.
#[derive(Default)]
struct PreviousEntries<'a> {
    /// The tags of the last two entries, the latest first.
    tags: [u32; 2],
    dimensions: Vec<(String, String)>,
    measure: String,
    /// The ids of the last series' device and measure.
    series: (u32, u32),
    /// 1 if the last series was of another device than the series before it, and otherwise 0.
    device_changed: u32,
    measure_hint: MeasureHint,
    timing_hint: TimingHint,
    series_hint: SeriesHint,
    /// `None` unless the frame is chained.
    references: Option<HintReferences<'a>>,
}

/// The numbers that stand for the variants of [`Entry`] on the wire.
mod tag {
    pub const STREAM: u128 = 1;
    pub const DEVICE: u128 = 2;
    pub const MEASURE: u128 = 3;
    pub const SERIES: u128 = 4;
    pub const PERIOD_HINT: u128 = 5;
    pub const MEASURE_HINT: u128 = 6;
    pub const TIMING_HINT: u128 = 7;
    pub const SERIES_HINT: u128 = 8;
}

fn tag_of(entry: &Entry) -> u128 {
    match entry {
        Entry::Stream { .. } => tag::STREAM,
        Entry::Device { .. } => tag::DEVICE,
        Entry::Measure { .. } => tag::MEASURE,
        Entry::Series { .. } => tag::SERIES,
        Entry::Timing(_) => tag::PERIOD_HINT,
        Entry::Rule(_) => tag::MEASURE_HINT,
        Entry::Pace(_) => tag::TIMING_HINT,
        Entry::Habit(_) => tag::SERIES_HINT,
    }
}

/// Takes a part out of the source entry, which is known to match the pattern. `None` when decoding.
macro_rules! part {
    ($entry:expr, $pattern:pat => $part:expr) => {
        if let Some($pattern) = $entry { Some($part) } else { None }
    };
}

impl<C: Channel> Coder<C> {
    /// Codes the index of the first entry, and then each entry after a flag that says that one follows.
    pub fn additions(&mut self, source: Option<&Additions>) -> Result<Additions, FrameError> {
        let first = self.first_entry(source)?;
        self.entries(first, PreviousEntries::default(), source)
    }

    /// Codes a frame's additions. In a chain they are predicted from the catalogue's earlier entries as well.
    pub fn frame_additions(
        &mut self,
        generation: u32,
        catalogue: &Catalogue,
        source: Option<&Additions>,
    ) -> Result<Additions, FrameError> {
        if !self.memory.is_chained() {
            return self.additions(source);
        }
        let first = self.first_entry(source)?;
        if first > catalogue.len() {
            return Err(FrameError::MissingCatalogue { held: catalogue.len(), needed: first });
        }
        // A new generation that does not start with an empty catalogue has inherited its ids.
        if first == 0 && self.memory.last.is_some_and(|last| last.generation != generation) {
            self.memory.forget_ids();
        }
        let view = catalogue.as_of(first);
        let newest = view.devices.checked_sub(1);
        let previous = PreviousEntries {
            dimensions: newest.map(|device| catalogue.dimensions(device).to_vec()).unwrap_or_default(),
            series: (newest.unwrap_or(0), 0),
            references: Some(HintReferences::new(view)),
            ..PreviousEntries::default()
        };
        self.entries(first, previous, source)
    }

    fn first_entry(&mut self, source: Option<&Additions>) -> Result<u32, FrameError> {
        let first = source.map(|additions| additions.first);
        match self.memory.last {
            Some(last) => self.delta(Field::Edition.context_free(2), last.entries, first),
            None => checked_cast(self.number(Field::Edition.context_free(0), 6, first.map(u128::from))),
        }
    }

    fn entries(
        &mut self,
        first: u32,
        mut previous: PreviousEntries<'_>,
        source: Option<&Additions>,
    ) -> Result<Additions, FrameError> {
        let mut additions = Additions { first, entries: Vec::new() };
        let mut quota = Quota::new("catalogue entries", MAX_READINGS);
        loop {
            let index = additions.entries.len();
            let model =
                Field::Edition.model(1, [hash([previous.tags[0], (first == 0).into()])], [previous.tags[0]]);
            if !self.flag(model, source.map(|source| index < source.entries.len())) {
                return Ok(additions);
            }
            quota.take(1_u32)?;
            ensure(!self.channel.is_overrun(), "it is cut short")?;
            additions.entries.push(self.entry(&mut previous, source.map(|source| &source.entries[index]))?);
        }
    }

    /// Codes an entry's tag and then its fields, and records the entry in `previous`.
    fn entry(
        &mut self,
        previous: &mut PreviousEntries<'_>,
        source: Option<&Entry>,
    ) -> Result<Entry, FrameError> {
        let model = Field::Entry.model(0, [previous.tags[0]], [hash(previous.tags), previous.series.1]);
        let tag = self.bounded(model, 16, 4, source.map(tag_of));
        previous.tags = [tag as u32, previous.tags[0]];
        Ok(match tag {
            tag::STREAM => {
                Entry::Stream { name: self.text("", part!(source, Entry::Stream { name } => name.as_str()))? }
            }
            tag::DEVICE => {
                let source = part!(source, Entry::Device { dimensions } => &dimensions[..]);
                previous.dimensions = self.dimensions(&previous.dimensions, source)?;
                Entry::Device { dimensions: previous.dimensions.clone() }
            }
            tag::MEASURE => {
                previous.measure = self
                    .text(&previous.measure, part!(source, Entry::Measure { name, .. } => name.as_str()))?;
                let text = self
                    .flag(Field::Entry.context_free(1), part!(source, Entry::Measure { text, .. } => *text));
                let unit = part!(source, Entry::Measure { unit, .. } => unit.as_deref());
                let has_unit = self.flag(Field::Entry.context_free(2), unit.map(|unit| unit.is_some()));
                let unit = if has_unit { Some(self.text("", unit.flatten())?) } else { None };
                Entry::Measure { name: previous.measure.clone(), text, unit }
            }
            tag::SERIES => self
                .series(previous, part!(source, Entry::Series { device, measure } => (*device, *measure)))?,
            tag::PERIOD_HINT => Entry::Timing(self.period_hint(part!(source, Entry::Timing(hint) => hint))?),
            tag::MEASURE_HINT => {
                previous.measure_hint =
                    self.measure_hint(&previous.measure_hint, part!(source, Entry::Rule(hint) => hint))?;
                Entry::Rule(previous.measure_hint.clone())
            }
            tag::TIMING_HINT => {
                let source = part!(source, Entry::Pace(hint) => hint);
                previous.timing_hint = match &mut previous.references {
                    Some(references) => self.chained_timing_hint(references, source)?,
                    None => self.timing_hint(&previous.timing_hint, source)?,
                };
                Entry::Pace(previous.timing_hint)
            }
            tag::SERIES_HINT => {
                let source = part!(source, Entry::Habit(hint) => hint);
                previous.series_hint = match &mut previous.references {
                    Some(references) => self.chained_series_hint(references, source)?,
                    None => self.series_hint(&previous.series_hint, source)?,
                };
                Entry::Habit(previous.series_hint)
            }
            _ => return Err(out_of_range()),
        })
    }

    /// Codes a device's dimensions, predicted from `reference`, which are those of the device before.
    fn dimensions(
        &mut self,
        reference: &[(String, String)],
        source: Option<&[(String, String)]>,
    ) -> Result<Vec<(String, String)>, FrameError> {
        let length = self.length(Field::Entry.context_free(3), MAX_DIMENSIONS, source.map(<[_]>::len))?;
        let pairs = (0..length).map(|index| {
            let reference = reference.get(index).cloned().unwrap_or_default();
            let source = source.map(|pairs| &pairs[index]);
            let same_name = self.flag(Field::Entry.context_free(4), source.map(|pair| pair.0 == reference.0));
            // Even an empty name counts against the limit on text, since it takes memory.
            self.text.take(4 + if same_name { reference.0.len() as u32 } else { 0 })?;
            let name =
                if same_name { reference.0 } else { self.text("", source.map(|pair| pair.0.as_str()))? };
            Ok((name, self.text(&reference.1, source.map(|pair| pair.1.as_str()))?))
        });
        pairs.collect()
    }

    /// Codes the ids of a series' device and measure.
    fn series(
        &mut self,
        previous: &mut PreviousEntries<'_>,
        source: Option<(u32, u32)>,
    ) -> Result<Entry, FrameError> {
        let (last_device, last_measure) = previous.series;
        let model = Field::Entry.model(5, [previous.tags[1]], [last_measure, previous.tags[1]]);
        let device = self.delta(model, last_device, source.map(|ids| ids.0))?;
        previous.device_changed = u32::from(device != last_device);
        let guess = if device == last_device { last_measure } else { 0 };
        let context = hash([previous.device_changed, previous.tags[1]]);
        let model =
            Field::Entry.model(6, [context], [context, hash([previous.device_changed, last_measure])]);
        let measure = self.delta(model, guess, source.map(|ids| ids.1))?;
        previous.series = (device, measure);
        if let Some(references) = &mut previous.references {
            references.new_measures.push(measure);
        }
        Ok(Entry::Series { device, measure })
    }

    fn period_hint(&mut self, source: Option<&PeriodHint>) -> Result<PeriodHint, FrameError> {
        let period = self.duration(source.map(|hint| hint.period))?;
        Ok(PeriodHint {
            origin: self.instant(0, period, (YEAR_2030 / period) as u64, source.map(|hint| hint.origin))?,
            period,
        })
    }

    /// Codes a positive length of time in nanoseconds. It goes as decimal seconds, which are usually
    /// round.
    pub fn duration(&mut self, source: Option<i64>) -> Result<i64, FrameError> {
        let seconds = self.decimal(0, source.map(|nanos| Decimal::new(nanos.into(), -9)))?;
        let nanos = seconds.to_units(-9, crate::decimal::Rounding::Down).filter(|&nanos| nanos > 0);
        checked_cast(nanos.ok_or_else(out_of_range)?)
    }

    /// Codes an instant as a count of steps from `origin`. The step is `period` where that divides the
    /// distance, with `guess` as the predicted count, and otherwise a millisecond or a nanosecond.
    pub fn instant(
        &mut self,
        origin: i64,
        period: i64,
        guess: u64,
        source: Option<i64>,
    ) -> Result<i64, FrameError> {
        let since = source.map(|time| i128::from(time) - i128::from(origin));
        let divides = |step: i64| since.map(|since| since % i128::from(step) == 0);
        let step;
        let mut predicted = 0;
        let expected;
        if self.flag(Field::Watermark.context_free(0), divides(period)) {
            step = period;
            predicted = guess;
            expected = bits(guess).saturating_sub(2);
        } else if self.flag(Field::Watermark.context_free(1), divides(MILLISECOND)) {
            step = MILLISECOND;
            expected = bits(guess) + bits((period / MILLISECOND).unsigned_abs());
        } else {
            step = 1;
            expected = 60;
        }
        let residual = since.map(|since| since / i128::from(step) - i128::from(predicted));
        let is_close =
            self.flag(Field::Watermark.context_free(2), residual.map(|residual| residual.abs() <= 2));
        let steps = i128::from(predicted)
            + if is_close {
                self.signed(Field::Watermark.context_free(3), 0, residual)
            } else {
                self.signed(Field::Watermark.context_free(4), expected, residual)
            };
        let since = steps.checked_mul(step.into()).and_then(|since| since.checked_add(origin.into()));
        checked_cast(since.ok_or_else(out_of_range)?)
    }

    pub fn tolerance(&mut self, source: Option<Tolerance>) -> Result<Tolerance, FrameError> {
        let absolute = self.decimal(1, source.map(|tolerance| tolerance.absolute))?;
        let tolerance =
            Tolerance { absolute, relative: self.decimal(2, source.map(|tolerance| tolerance.relative))? };
        if check::is_tolerance(&tolerance) { Ok(tolerance) } else { Err(out_of_range()) }
    }

    pub fn thresholds(&mut self, source: Option<&[Decimal]>) -> Result<Vec<Decimal>, FrameError> {
        let length =
            self.length(Field::Entry.context_free(7), Policy::MAX_THRESHOLDS, source.map(<[_]>::len))?;
        self.text.take(4 * length as u32)?;
        let thresholds: Vec<_> = (0..length)
            .map(|index| self.decimal(3, source.map(|all| all[index])))
            .collect::<Result<_, _>>()?;
        if check::are_thresholds(&thresholds) { Ok(thresholds) } else { Err(out_of_range()) }
    }

    fn measure_hint(
        &mut self,
        reference: &MeasureHint,
        source: Option<&MeasureHint>,
    ) -> Result<MeasureHint, FrameError> {
        let measure =
            self.delta(Field::Entry.context_free(8), reference.measure, source.map(|hint| hint.measure))?;
        let tolerance = self.tolerance(source.map(|hint| hint.tolerance))?;
        let thresholds = self.thresholds(source.map(|hint| &hint.thresholds[..]))?;
        let length = self.length(
            Field::Entry.context_free(9),
            MeasureHint::MAX_WORDS,
            source.map(|hint| hint.words.len()),
        )?;
        self.text.take(4 * length as u32)?;
        let words = (0..length).map(|index| self.text("", source.map(|hint| hint.words[index].as_str())));
        Ok(MeasureHint { measure, tolerance, thresholds, words: words.collect::<Result<_, _>>()? })
    }

    fn timing_hint(
        &mut self,
        reference: &TimingHint,
        source: Option<&TimingHint>,
    ) -> Result<TimingHint, FrameError> {
        let part = |part: u32| Field::Entry.context_free(10 + part);
        Ok(TimingHint {
            device: self.delta(part(0), reference.device, source.map(|hint| hint.device))?,
            rows: self.delta(part(1), reference.rows, source.map(|hint| hint.rows))?,
            rows_bits: self.delta(part(2), reference.rows_bits, source.map(|hint| hint.rows_bits))?,
            tick: self.delta(part(3), reference.tick, source.map(|hint| hint.tick))?,
            offset: self.delta(part(4), 0, source.map(|hint| hint.offset))?,
            offset_bits: self.delta(part(5), reference.offset_bits, source.map(|hint| hint.offset_bits))?,
            spacing: self.delta(part(6), reference.spacing, source.map(|hint| hint.spacing))?,
            spacing_bits: self.delta(
                part(7),
                reference.spacing_bits,
                source.map(|hint| hint.spacing_bits),
            )?,
        })
    }

    fn series_hint(
        &mut self,
        reference: &SeriesHint,
        source: Option<&SeriesHint>,
    ) -> Result<SeriesHint, FrameError> {
        // Devices tend to list the same measures, so the hint before predicts the hint that follows.
        let after = hash([reference.exponent as u32, reference.base.magnitude().unwrap_or(0) as u32]);
        let part = |part: u32| Field::Entry.model(20 + part, [], [0, after]);
        let series = self.delta(part(0), reference.series, source.map(|hint| hint.series))?;
        let exponent = self.delta(part(1), 0, source.map(|hint| hint.exponent))?;
        let part = |part: u32| Field::Entry.model(20 + part, [], [exponent as u32, after]);
        Ok(SeriesHint {
            series,
            exponent,
            kind: self.delta(part(2), 0, source.map(|hint| hint.kind))?,
            rounded: self.flag(part(3), source.map(|hint| hint.rounded)),
            base: self.decimal(4, source.map(|hint| hint.base))?,
            drift_bits: self.delta(part(4), 0, source.map(|hint| hint.drift_bits))?,
            spread_bits: self.delta(part(5), 0, source.map(|hint| hint.spread_bits))?,
            activity: self.bounded(part(6), 8, 3, source.map(|hint| hint.activity.into())) as u8,
            lattice: self.delta(part(7), 1, source.map(|hint| hint.lattice))?,
        })
    }
}

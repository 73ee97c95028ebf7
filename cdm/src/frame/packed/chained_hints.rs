//! Codes the hints that a chained frame adds to the catalogue.
//!
//! A *hint* gives the usual values of a series (one measure of one device) or the usual timing of a device. A relay
//! makes it from the same periods that the chain has carried, so the chain's history predicts it, as does the hint
//! that it replaces. A first hint is predicted from that of another device. `source` is the value to write when
//! encoding, and `None` when decoding.

use std::collections::BTreeMap;

use super::numbers::{bits, out_of_range};
use super::predictor::{Channel, Coder, Field, hash};
use super::statistics::Unit;
use crate::decimal::{Decimal, Rounding};
use crate::frame::catalogue::CatalogueView;
use crate::frame::check;
use crate::frame::error::{FrameError, MAX_VALUE};
use crate::frame::hints::{SeriesHint, TimingHint};

/// The catalogue before a frame's additions, and what the additions so far say about hints.
pub(super) struct HintReferences<'a> {
    pub view: CatalogueView<'a>,
    /// The measure of each series that has been added.
    pub new_measures: Vec<u32>,
    /// The last hint of each measure's series, by the measure's id.
    by_measure: BTreeMap<u32, SeriesHint>,
    timing: Option<TimingHint>,
    devices: NextIds,
    series: NextIds,
}

/// The ids that are likely to get the next hint: the next of those just added, and the next of the older ones.
struct NextIds {
    first_new: u32,
    new: u32,
    old: u32,
}

impl<'a> HintReferences<'a> {
    pub fn new(view: CatalogueView<'a>) -> Self {
        let after = |known: u32| NextIds { first_new: known, new: known, old: 0 };
        Self {
            view,
            new_measures: Vec::new(),
            by_measure: BTreeMap::new(),
            timing: None,
            devices: after(view.devices),
            series: after(view.series),
        }
    }

    fn series_hint(&self, series: u32) -> Option<SeriesHint> {
        (series < self.view.series).then(|| self.view.series_hint(series).copied()).flatten()
    }

    fn timing_hint(&self, device: u32) -> Option<TimingHint> {
        (device < self.view.devices).then(|| self.view.timing_hint(device).copied()).flatten()
    }

    fn measure_of(&self, series: u32) -> u32 {
        match series.checked_sub(self.view.series) {
            Some(new) => self.new_measures.get(new as usize).copied().unwrap_or(0),
            None => self.view.catalogue.series_ids(series).1,
        }
    }
}

impl<C: Channel> Coder<C> {
    /// Codes the id of the device or series that a hint is about. `context` helps to predict it.
    fn hinted_id(
        &mut self,
        part: u32,
        next: &mut NextIds,
        context: u32,
        source: Option<u32>,
    ) -> Result<u32, FrameError> {
        let model = Field::Hint.model(part, [next.first_new.min(1), context], [0]);
        let is_new = self.flag(model, source.map(|id| id >= next.first_new));
        let next = if is_new { &mut next.new } else { &mut next.old };
        let id =
            self.delta(Field::Hint.model(part + 1, [hash([is_new.into(), context])], []), *next, source)?;
        *next = id.saturating_add(1);
        Ok(id)
    }

    pub fn chained_timing_hint(
        &mut self,
        references: &mut HintReferences<'_>,
        source: Option<&TimingHint>,
    ) -> Result<TimingHint, FrameError> {
        let has_new = u32::from(!references.new_measures.is_empty());
        let device = self.hinted_id(0, &mut references.devices, has_new, source.map(|hint| hint.device))?;
        let own = references.timing_hint(device);
        let other = references.timing.or_else(|| references.timing_hint(device.checked_sub(1)?));
        let reference = own.or(other).unwrap_or_default();
        let known = if own.is_some() { 2 } else { other.is_some().into() };
        let part = |part: u32| Field::Hint.model(10 + part, [known], []);
        let sibling = other.unwrap_or(reference);
        let rows = self.delta(part(0), reference.rows, source.map(|hint| hint.rows))?;
        let rows_bits = self.delta(part(1), sibling.rows_bits, source.map(|hint| hint.rows_bits))?;
        let tick = self.delta(part(2), reference.tick, source.map(|hint| hint.tick))?;
        let offset_bits = self.delta(part(3), sibling.offset_bits, source.map(|hint| hint.offset_bits))?;
        let spacing_bits = self.delta(part(4), sibling.spacing_bits, source.map(|hint| hint.spacing_bits))?;
        let mut near = |part: u32, guess: u64, bits: u32, source: Option<u64>| {
            let model = Field::Hint.model(20 + part, [hash([known, bits.min(2)])], [hash([known, bits])]);
            let miss = self.signed(model, bits, source.map(|value| i128::from(value) - i128::from(guess)));
            u64::try_from(i128::from(guess) + miss).map_err(|_| out_of_range())
        };
        let spacing = near(0, reference.spacing, spacing_bits.into(), source.map(|hint| hint.spacing))?;
        let (guess, expected) = match own {
            Some(own) => (own.offset, offset_bits.into()),
            None => (0, bits(spacing.max(reference.offset)).saturating_sub(1)),
        };
        let offset = near(1, guess, expected, source.map(|hint| hint.offset))?;
        let hint = TimingHint { device, rows, rows_bits, tick, offset, offset_bits, spacing, spacing_bits };
        references.timing = Some(hint);
        Ok(hint)
    }

    pub fn chained_series_hint(
        &mut self,
        references: &mut HintReferences<'_>,
        source: Option<&SeriesHint>,
    ) -> Result<SeriesHint, FrameError> {
        let NextIds { first_new, new, old } = references.series;
        let has_new = (new.saturating_sub(first_new) as usize) < references.new_measures.len();
        let device_of =
            |series: u32| (series < first_new).then(|| references.view.catalogue.series_ids(series).0);
        let same_device = old > 0 && device_of(old) == device_of(old - 1);
        let context = hash([has_new.into(), same_device.into()]);
        let series = self.hinted_id(2, &mut references.series, context, source.map(|hint| hint.series))?;
        let measure = references.measure_of(series);
        let own = references.series_hint(series);
        let other = references
            .by_measure
            .get(&measure)
            .copied()
            .or_else(|| references.series_hint(self.memory.measures.get(&measure)?.series?));
        let reference = own.or(other).unwrap_or(SeriesHint { lattice: 1, ..SeriesHint::default() });
        let history = self.memory.series.get(&series).map(|history| **history);
        let known = if history.is_some() { 2 } else { other.is_some().into() };
        let part = |part: u32| Field::Hint.model(30 + part, [known], [hash([known, measure])]);
        let usual = history.and_then(|history| history.usual_exponents[usize::from(history.rounded)]);
        let exponent = self.delta(
            part(0),
            usual.map_or(reference.exponent, i32::from),
            source.map(|hint| hint.exponent),
        )?;
        if !check::is_exponent(exponent) {
            return Err(out_of_range());
        }
        let size = |number: f64| bits(Unit::new(exponent).units(number) as u64) as u8;
        let (drift, spread) = history.map_or((reference.drift_bits, reference.spread_bits), |history| {
            (size(history.extremes[0].errors[3]).max(1), size(history.spread))
        });
        let activity = history.map_or(reference.activity, |history| history.activity);
        let activities = [hash([known, activity.into()]), hash([known, reference.activity.into()])];
        let mut hint = SeriesHint {
            series,
            exponent,
            kind: self.delta(part(1), reference.kind, source.map(|hint| hint.kind))?,
            rounded: reference.rounded
                ^ self.flag(part(2), source.map(|hint| hint.rounded != reference.rounded)),
            drift_bits: self.delta(part(3), drift, source.map(|hint| hint.drift_bits))?,
            spread_bits: self.delta(part(4), spread, source.map(|hint| hint.spread_bits))?,
            activity: self.bounded(
                Field::Hint.model(40, activities, [measure]),
                8,
                3,
                source.map(|hint| hint.activity.into()),
            ) as u8,
            lattice: 1,
            base: reference.base,
        };
        let model = Field::Hint.model(41, [hash([known, (reference.lattice > 1).into()])], [measure]);
        if self.flag(model, source.map(|hint| hint.lattice != 1)) {
            hint.lattice = self.delta(part(5), reference.lattice, source.map(|hint| hint.lattice))?;
        }
        if !self.flag(part(6), source.map(|hint| hint.base == reference.base)) {
            let mean = history.map(|history| history.extremes[0].mean);
            hint.base =
                self.hinted_base(&hint, mean, hash([known, measure]), source.map(|hint| hint.base))?;
        }
        references.by_measure.insert(measure, hint);
        Ok(hint)
    }

    /// Codes a series' usual minimum, as a difference from the `mean` of its minimums or else from `hint.base`.
    fn hinted_base(
        &mut self,
        hint: &SeriesHint,
        mean: Option<f64>,
        subject: u32,
        source: Option<Decimal>,
    ) -> Result<Decimal, FrameError> {
        // A relay mostly leaves out the digits below the usual difference from the base.
        let noise_bits = if hint.drift_bits > 0 { hint.drift_bits } else { hint.spread_bits };
        let left_out = i32::from(noise_bits.saturating_sub(2)) * 3 / 10;
        for (part, digits) in [(42, left_out), (43, 0)] {
            let place = hint.exponent + digits;
            let units = source.map(|base| {
                let units = base.to_units(place, Rounding::Down).filter(|&units| check::is_value(units));
                units.filter(|&units| Decimal::new(units, place) == base)
            });
            let model =
                Field::Hint.model(part, [hash([digits.min(1) as u32, (hint.lattice > 1).into()])], []);
            if !self.flag(model, units.map(|units| units.is_some())) {
                continue;
            }
            let (guess, expected) = match mean {
                Some(mean) => {
                    let expected = u32::from(noise_bits).saturating_sub(2 + digits as u32 * 10 / 3);
                    (Unit::new(place).units(mean).round() as i128, expected)
                }
                None => (hint.base.to_units(place, Rounding::Nearest).unwrap_or(0), 0),
            };
            let guess = guess.clamp(-MAX_VALUE, MAX_VALUE);
            let model = Field::Hint.model(
                44,
                [hash([mean.is_some().into(), expected.min(3)])],
                [hash([subject, digits as u32])],
            );
            let miss = self.signed(model, expected, units.flatten().map(|units| units - guess));
            return Some(guess + miss)
                .filter(|&units| check::is_value(units))
                .map(|units| Decimal::new(units, place))
                .ok_or_else(out_of_range);
        }
        self.decimal(4, source)
    }
}

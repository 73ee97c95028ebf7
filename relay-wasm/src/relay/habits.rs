//! Learning the hints that make packed frames smaller.
//!
//! A device or series is studied over its first periods in a generation, and what was learned is
//! announced a few times on the way. It is studied again only if the hint keeps missing, and ever
//! more reluctantly, so the catalogue grows at most with the logarithm of time.
//! Only the readings count, not their items, so a slice teaches the same at any detail.

use serde::{Deserialize, Serialize};
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::frame::{Block, Habit, MAX_VALUE, Pace, TICKS, bit_length, digits_to_bits};

use crate::merge::Cadence;

/// After this many periods, hints are announced.
const REVIEWS: [u32; 3] = [1, 8, 64];
/// A hint that misses this often is studied again. The number doubles each time.
const PATIENCE: u32 = 16;
/// A difference this many bits beyond the usual one is a miss.
const FAR_OFF_BITS: i64 = 4;
/// Averages are kept in these fractions of one.
const PARTS: i64 = 16;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Lessons<T>(Stage, Option<Box<T>>);

/// The periods seen in this study, its reviews done, the recent periods that the hint missed, and
/// the studies before this one.
type Stage = (u32, u8, u32, u8);

impl<T: Default> Lessons<T> {
    /// Passes on the study, while it lasts, and the number of periods with this one. `missed` says
    /// that the present hint was far off for this period.
    pub fn learn(&mut self, missed: bool, lesson: impl FnOnce(&mut T, u32)) {
        let Self((seen, reviews, misses, studies), study) = self;
        *misses = if missed { misses.saturating_add(1) } else { *misses - misses.div_ceil(4) };
        if *reviews > 1 && *misses >> (*studies).min(24) >= PATIENCE {
            // The old hint serves until the second review.
            (*seen, *reviews, *misses, *studies, *study) = (0, 1, 0, studies.saturating_add(1), None);
        }
        if usize::from(*reviews) < REVIEWS.len() {
            *seen = seen.saturating_add(1);
            lesson(study.get_or_insert_default(), *seen);
        }
    }

    /// The hint to announce, if a review is due and finds one.
    pub fn review<H>(&mut self, conclude: impl FnOnce(&T, u32) -> Option<H>) -> Option<H> {
        let Self((seen, reviews, ..), study) = self;
        let due = REVIEWS.partition_point(|review| review <= seen);
        if due <= usize::from(*reviews) {
            return None;
        }
        *reviews = due as u8;
        let hint = conclude(study.as_ref()?, *seen);
        study.take_if(|_| due == REVIEWS.len());
        hint
    }
}

/// Whether a block's minimum is some times further from the habit's than the habit expects.
pub(super) fn breaks_habit(block: &Block, habit: &Habit) -> bool {
    let base = habit.base.to_units(block.exponent, Rounding::Nearest);
    let drift = base.and_then(|base| block.total.min.checked_sub(base));
    let usual = i64::from(habit.drift_bits) + i64::from(digits_to_bits(habit.exponent));
    drift.is_none_or(|drift| drift != 0 && size(drift, block.exponent) >= usual + FAR_OFF_BITS)
}

/// Whether a device's rows now come at under half or over twice the rate.
pub(super) fn breaks_pace(cadence: &Cadence, pace: &Pace) -> bool {
    let usual = (pace.spacing as i64).saturating_mul(TICKS[usize::from(pace.tick)]);
    cadence.spacing > 0 && !(usual / 2..=usual.saturating_mul(2)).contains(&cadence.spacing)
}

/// The value that most observations had, if any did (Boyer and Moore's majority vote).
#[derive(Default, Serialize, Deserialize)]
struct Vote<T>(T, u16);

impl<T: PartialEq> Vote<T> {
    fn cast(&mut self, value: T) {
        match self.1 {
            _ if self.0 == value => self.1 = self.1.saturating_add(1),
            0 | 1 => *self = Self(value, 1),
            _ => self.1 -= 1,
        }
    }

    fn is_clear(&self, seen: u32) -> bool {
        self.1 > 1 && u32::from(self.1) > seen / 8
    }
}

/// A mean in [`PARTS`], and how many numbers it is of.
#[derive(Default, Serialize, Deserialize)]
struct Mean(i32, u16);

impl Mean {
    fn add(&mut self, number: i64) {
        self.1 = self.1.saturating_add(1);
        let (mean, count) = (i64::from(self.0), i64::from(self.1));
        self.0 = (mean + (number * PARTS - mean + count / 2).div_euclid(count)) as i32;
    }

    fn get(&self) -> Option<i32> {
        (self.1 > 0).then(|| (i64::from(self.0) + PARTS / 2).div_euclid(PARTS) as i32)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct SeriesStudy {
    /// Kind, exponent and rounding.
    #[serde(rename = "f")]
    form: Vote<(u8, i16, bool)>,
    #[serde(rename = "g")]
    lattice: Vote<Decimal>,
    #[serde(rename = "m")]
    common_min: Vote<Decimal>,
    #[serde(rename = "c")]
    mean_min: Decimal,
    /// This and the next are sizes as powers of two.
    #[serde(rename = "d")]
    drift: Mean,
    #[serde(rename = "s")]
    spread: Mean,
    /// In blocks that vary: the readings that left the tolerance, and all readings.
    #[serde(rename = "a")]
    moves: (u32, u32),
}

fn size(units: i128, exponent: i32) -> i64 {
    i64::from(bit_length(units.unsigned_abs()) as i32 + digits_to_bits(exponent))
}

impl SeriesStudy {
    pub fn add(&mut self, block: &Block, moves: u32, seen: u32) {
        let (total, min) = (block.total, Decimal::new(block.total.min, block.exponent));
        self.form.cast((block.kind.number(), block.exponent as i16, block.rounded));
        self.common_min.cast(min);
        if total.min < total.max {
            self.lattice.cast(if block.lattice > 1 {
                Decimal::new(block.lattice, block.exponent)
            } else {
                Decimal::ZERO
            });
            self.spread.add(size(total.max - total.min, block.exponent));
            self.moves = (self.moves.0.saturating_add(moves), self.moves.1.saturating_add(total.count));
        }
        let exponent = block.exponent.min(self.form.0.1.into());
        let units = |number: Decimal| {
            number
                .to_units(exponent, Rounding::Nearest)
                .filter(|units| units.unsigned_abs() < MAX_VALUE as u128)
        };
        let mean = units(self.mean_min).zip(units(min)).filter(|_| seen > 1).map(|(mean, min)| {
            if min != mean {
                self.drift.add(size(min - mean, exponent));
            }
            Decimal::new(mean + (min - mean) / i128::from(seen.min(24)), exponent)
        });
        self.mean_min = Some(mean.unwrap_or(min)).filter(|mean| mean.is_valid()).unwrap_or_default();
    }

    pub fn habit(&self, series: u32, seen: u32, known: Option<&Habit>) -> Option<Habit> {
        let (kind, exponent, rounded) = (self.form.0.0, i32::from(self.form.0.1), self.form.0.2);
        let bits = |mean: &Mean| {
            mean.get().map(|size| size.saturating_sub(digits_to_bits(exponent)).clamp(1, 100) as u8)
        };
        let (drift_bits, spread_bits) =
            (bits(&self.drift).unwrap_or((seen > 1).into()), bits(&self.spread).unwrap_or(0));
        let lattice =
            self.lattice.0.to_units(exponent, Rounding::Down).and_then(|lattice| u64::try_from(lattice).ok());
        let lattice =
            lattice.filter(|_| seen == 1 || self.lattice.is_clear(self.spread.1.into())).unwrap_or(1).max(1);
        let base = if lattice > 1 || self.common_min.is_clear(seen) {
            self.common_min.0
        } else {
            // Digits below the usual difference from the base would buy nothing.
            let doubt = if drift_bits > 0 { drift_bits } else { spread_bits };
            let place = exponent + i32::from(doubt.saturating_sub(2)) * 3 / 10;
            Decimal::new(self.mean_min.to_units(place, Rounding::Nearest)?, place)
        };
        let varies = 2 * u32::from(self.spread.1) > seen;
        let activity = if varies { Habit::activity(self.moves.0.into(), self.moves.1.into()) } else { 0 };
        let habit =
            Habit { series, kind, exponent, rounded, base, drift_bits, spread_bits, activity, lattice };
        Some(habit).filter(|habit| known != Some(habit))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct DeviceStudy {
    #[serde(rename = "t")]
    tick: Vote<u8>,
    #[serde(rename = "r")]
    rows: Mean,
    #[serde(rename = "R")]
    rows_bits: Mean,
    /// The rest is in nanoseconds.
    #[serde(rename = "o")]
    offset: Typical,
    #[serde(rename = "s")]
    spacing: Typical,
    #[serde(rename = "j")]
    jitter: Typical,
}

/// The most common of some lengths of time, their mean, their mean distance from it, and their number.
#[derive(Default, Serialize, Deserialize)]
struct Typical(Vote<u64>, u64, u64, u16);

impl Typical {
    fn add(&mut self, nanos: i64) {
        let Self(common, mean, scatter, count) = self;
        let approach = |from: u64, to: u64, count: u16| {
            (i128::from(from) + (i128::from(to) - i128::from(from)) / i128::from(count)) as u64
        };
        common.cast(nanos as u64);
        if *count > 0 {
            *scatter = approach(*scatter, mean.abs_diff(nanos as u64), *count);
        }
        *count = count.saturating_add(1);
        *mean = approach(*mean, nanos as u64, *count);
    }

    fn get(&self) -> u64 {
        if self.0.is_clear(self.3.into()) { self.0.0 } else { self.1 }
    }
}

impl DeviceStudy {
    /// `offset` is from the period's start to its first row.
    pub fn add(&mut self, cadence: &Cadence, rows: u32, offset: i64, period: i64, seen: u32) {
        let (mut rows, mut offset) = (i64::from(rows), offset);
        // The first period is seldom a whole one, so it serves only until there is another.
        if seen == 1 && rows > 2 && cadence.spacing > 0 {
            (rows, offset) = ((period / cadence.spacing).min(1 << 20), offset % cadence.spacing);
        } else if seen == 2 {
            (self.rows, self.offset) = Default::default();
        }
        if let Some(usual) = self.rows.get() {
            self.rows_bits.add(bit_length(rows.abs_diff(usual.into()).into()).into());
        }
        self.rows.add(rows);
        self.offset.add(offset);
        self.tick.cast(cadence.tick as u8);
        if cadence.spacing > 0 {
            self.spacing.add(cadence.spacing);
            self.jitter.add(cadence.jitter);
        }
    }

    pub fn pace(&self, device: u32, seen: u32, known: Option<&Pace>) -> Option<Pace> {
        let tick = *TICKS.get(usize::from(self.tick.0))? as u64;
        let ticks = |nanos: u64| nanos.saturating_add(tick / 2) / tick;
        let bits = |nanos: u64| bit_length(ticks(nanos).into()) as u8;
        let offset_scatter = if seen > 2 { self.offset.2 } else { self.jitter.1.saturating_mul(2) };
        let pace = Pace {
            device,
            rows: self.rows.get()?.try_into().ok()?,
            rows_bits: self.rows_bits.get().unwrap_or(0).try_into().ok()?,
            tick: self.tick.0,
            offset: ticks(self.offset.get()),
            offset_bits: bits(offset_scatter),
            spacing: ticks(self.spacing.get()),
            spacing_bits: bits(self.jitter.1),
        };
        Some(pace).filter(|pace| known != Some(pace))
    }
}

//! Learns the hints that make packed frames smaller: what a series' blocks usually look like, and when a
//! device's rows usually come. A packed frame encodes only how a period differs from its hints.
//!
//! A device or series is observed over its first periods in a generation of the catalogue, and its hint is
//! announced a few times on the way. Learning restarts only if the hint keeps missing, and with exponential
//! backoff, so the catalogue grows at most with the logarithm of time.
//! Only the readings count, not their items, so a slice teaches the same at any detail.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::frame::{Block, MAX_VALUE, SeriesHint, TICKS, TimingHint, bit_length, digits_to_bits};

use crate::merge::Cadence;

/// The numbers of periods after which a hint is computed, and announced if it has changed.
const REVIEW_PERIODS: [u32; 3] = [1, 8, 64];
/// A hint that misses this often is learned again. The number doubles with each restart.
const MISSES_BEFORE_RESTART: u32 = 16;
/// A difference this many bits beyond the usual one is a miss.
const FAR_OFF_BITS: i64 = 4;
/// A [`Mean`] is kept in fixed point, with this denominator.
const MEAN_SCALE: i64 = 16;

/// Stores a struct as an array of the listed fields, which keeps the carried state small.
/// The order of the list is part of the state's format.
macro_rules! stored_as_array {
    ($name:ident $(<$parameter:ident>)?: $($field:ident),+) => {
        impl<$($parameter: Serialize)?> Serialize for $name<$($parameter)?> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                ($(&self.$field,)+).serialize(serializer)
            }
        }

        impl<'de, $($parameter: Deserialize<'de>)?> Deserialize<'de> for $name<$($parameter)?> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let ($($field,)+) = Deserialize::deserialize(deserializer)?;
                Ok(Self { $($field),+ })
            }
        }
    };
}

/// Decides when the statistics `T` of one device or series are gathered, and when they become a hint.
#[derive(Default)]
pub(super) struct HintLearner<T> {
    stage: Stage,
    /// `None` before the first period and after the last review.
    stats: Option<Box<T>>,
}
stored_as_array!(HintLearner<T>: stage, stats);

/// How far learning has come.
#[derive(Default)]
struct Stage {
    /// The periods observed since learning last started.
    periods: u32,
    /// How many of [`REVIEW_PERIODS`] are done.
    reviews: u8,
    /// The recent periods that the hint missed. Each hit takes a quarter off.
    misses: u32,
    restarts: u8,
}
stored_as_array!(Stage: periods, reviews, misses, restarts);

impl<T: Default> HintLearner<T> {
    /// Records one period, in which the current hint was far off if `missed` is set. While learning lasts,
    /// calls `observe` with the statistics and the number of periods, this one included.
    pub fn learn(&mut self, missed: bool, observe: impl FnOnce(&mut T, u32)) {
        let Self { stage, stats } = self;
        if missed {
            stage.misses = stage.misses.saturating_add(1);
        } else {
            stage.misses -= stage.misses.div_ceil(4);
        }
        if stage.reviews > 1 && stage.misses >> stage.restarts.min(24) >= MISSES_BEFORE_RESTART {
            // The first review is skipped, so the old hint serves until the second.
            *stage = Stage { periods: 0, reviews: 1, misses: 0, restarts: stage.restarts.saturating_add(1) };
            *stats = None;
        }
        if usize::from(stage.reviews) < REVIEW_PERIODS.len() {
            stage.periods = stage.periods.saturating_add(1);
            observe(stats.get_or_insert_default(), stage.periods);
        }
    }

    /// If a review is due, returns what `conclude` makes of the statistics and the number of periods.
    pub fn review<H>(&mut self, conclude: impl FnOnce(&T, u32) -> Option<H>) -> Option<H> {
        let Self { stage, stats } = self;
        let due = REVIEW_PERIODS.partition_point(|&periods| periods <= stage.periods);
        if due <= usize::from(stage.reviews) {
            return None;
        }
        stage.reviews = due as u8;
        let hint = conclude(stats.as_ref()?, stage.periods);
        if due == REVIEW_PERIODS.len() {
            *stats = None;
        }
        hint
    }
}

/// Returns whether a block's minimum is many times further from the hint's base than the hint expects.
pub(super) fn misses_series_hint(block: &Block, hint: &SeriesHint) -> bool {
    let base = hint.base.to_units(block.exponent, Rounding::Nearest);
    let drift = base.and_then(|base| block.total.min.checked_sub(base));
    let usual = i64::from(hint.drift_bits) + i64::from(digits_to_bits(hint.exponent));
    drift.is_none_or(|drift| drift != 0 && size_bits(drift, block.exponent) >= usual + FAR_OFF_BITS)
}

/// Returns whether a device's rows come at under half or over twice the rate that the hint expects.
pub(super) fn misses_timing_hint(cadence: &Cadence, hint: &TimingHint) -> bool {
    let usual = (hint.spacing as i64).saturating_mul(TICKS[usize::from(hint.tick)]);
    cadence.spacing_nanos > 0 && !(usual / 2..=usual.saturating_mul(2)).contains(&cadence.spacing_nanos)
}

/// Finds the value that most observations had, if any did (Boyer and Moore's majority vote).
#[derive(Default)]
struct Vote<T> {
    leader: T,
    /// By how many votes the leader is ahead.
    lead: u16,
}
stored_as_array!(Vote<T>: leader, lead);

impl<T: PartialEq> Vote<T> {
    fn cast(&mut self, value: T) {
        if self.leader == value {
            self.lead = self.lead.saturating_add(1);
        } else if self.lead <= 1 {
            *self = Self { leader: value, lead: 1 };
        } else {
            self.lead -= 1;
        }
    }

    /// Returns whether the lead is large enough, after this many votes, to rely on the leader.
    fn is_clear(&self, votes: u32) -> bool {
        self.lead > 1 && u32::from(self.lead) > votes / 8
    }
}

/// A running mean of small integers.
#[derive(Default)]
struct Mean {
    /// The mean times [`MEAN_SCALE`].
    scaled: i32,
    count: u16,
}
stored_as_array!(Mean: scaled, count);

impl Mean {
    fn add(&mut self, number: i64) {
        self.count = self.count.saturating_add(1);
        let mean = i64::from(self.scaled);
        let count = i64::from(self.count);
        self.scaled = (mean + (number * MEAN_SCALE - mean + count / 2).div_euclid(count)) as i32;
    }

    /// Returns the mean to the nearest integer, or `None` if nothing was added.
    fn get(&self) -> Option<i32> {
        (self.count > 0).then(|| (i64::from(self.scaled) + MEAN_SCALE / 2).div_euclid(MEAN_SCALE) as i32)
    }
}

/// The properties of a block that seldom change from one period to the next.
#[derive(Clone, Copy, Default, PartialEq)]
struct BlockForm {
    kind: u8,
    exponent: i16,
    rounded: bool,
}
stored_as_array!(BlockForm: kind, exponent, rounded);

/// Of the readings in blocks that are not constant, how many left the tolerance.
#[derive(Default)]
struct Activity {
    moves: u32,
    readings: u32,
}
stored_as_array!(Activity: moves, readings);

/// Statistics of a series' blocks, one from each period.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SeriesStats {
    #[serde(rename = "f")]
    form: Vote<BlockForm>,
    /// The common step between values. Zero stands for none.
    #[serde(rename = "g")]
    lattice: Vote<Decimal>,
    #[serde(rename = "m")]
    common_min: Vote<Decimal>,
    #[serde(rename = "c")]
    mean_min: Decimal,
    /// The distance of a block's minimum from `mean_min`, as [`size_bits`] gives it.
    #[serde(rename = "d")]
    drift: Mean,
    /// The range of the blocks that are not constant, as [`size_bits`] gives it.
    #[serde(rename = "s")]
    spread: Mean,
    #[serde(rename = "a")]
    activity: Activity,
}

/// Returns about the base 2 logarithm of `|units|` times ten to the `exponent`.
fn size_bits(units: i128, exponent: i32) -> i64 {
    i64::from(bit_length(units.unsigned_abs()) as i32 + digits_to_bits(exponent))
}

impl SeriesStats {
    /// Observes a block whose readings left the tolerance `moves` times. `periods` includes this one.
    pub fn add(&mut self, block: &Block, moves: u32, periods: u32) {
        let total = block.total;
        let min = Decimal::new(total.min, block.exponent);
        self.form.cast(BlockForm {
            kind: block.kind.number(),
            exponent: block.exponent as i16,
            rounded: block.rounded,
        });
        self.common_min.cast(min);
        if total.min < total.max {
            let lattice =
                if block.lattice > 1 { Decimal::new(block.lattice, block.exponent) } else { Decimal::ZERO };
            self.lattice.cast(lattice);
            self.spread.add(size_bits(total.max - total.min, block.exponent));
            self.activity.moves = self.activity.moves.saturating_add(moves);
            self.activity.readings = self.activity.readings.saturating_add(total.count);
        }
        let exponent = block.exponent.min(self.form.leader.exponent.into());
        let units = |number: Decimal| {
            number
                .to_units(exponent, Rounding::Nearest)
                .filter(|units| units.unsigned_abs() < MAX_VALUE as u128)
        };
        let mut mean_min = min;
        if periods > 1
            && let (Some(mean), Some(min)) = (units(self.mean_min), units(min))
        {
            if min != mean {
                self.drift.add(size_bits(min - mean, exponent));
            }
            mean_min = Decimal::new(mean + (min - mean) / i128::from(periods.min(24)), exponent);
        }
        self.mean_min = if mean_min.is_valid() { mean_min } else { Decimal::default() };
    }

    /// Returns the hint for the series with this catalogue id, or `None` if it equals `known` or is out of
    /// range.
    pub fn hint(&self, series: u32, periods: u32, known: Option<&SeriesHint>) -> Option<SeriesHint> {
        let BlockForm { kind, exponent, rounded } = self.form.leader;
        let exponent = i32::from(exponent);
        let bits = |mean: &Mean| {
            mean.get().map(|size| size.saturating_sub(digits_to_bits(exponent)).clamp(1, 100) as u8)
        };
        let drift_bits = bits(&self.drift).unwrap_or(if periods > 1 { 1 } else { 0 });
        let spread_bits = bits(&self.spread).unwrap_or(0);
        let varying_periods = u32::from(self.spread.count);
        let lattice = self
            .lattice
            .leader
            .to_units(exponent, Rounding::Down)
            .and_then(|lattice| u64::try_from(lattice).ok());
        let lattice =
            lattice.filter(|_| periods == 1 || self.lattice.is_clear(varying_periods)).unwrap_or(1).max(1);
        let base = if lattice > 1 || self.common_min.is_clear(periods) {
            self.common_min.leader
        } else {
            // Digits below the usual difference from the base would save nothing. A bit is 0.3 digits.
            let noise_bits = if drift_bits > 0 { drift_bits } else { spread_bits };
            let place = exponent + i32::from(noise_bits.saturating_sub(2)) * 3 / 10;
            Decimal::new(self.mean_min.to_units(place, Rounding::Nearest)?, place)
        };
        let activity = if 2 * varying_periods > periods {
            SeriesHint::activity(self.activity.moves.into(), self.activity.readings.into())
        } else {
            0
        };
        let hint =
            SeriesHint { series, kind, exponent, rounded, base, drift_bits, spread_bits, activity, lattice };
        Some(hint).filter(|hint| known != Some(hint))
    }
}

/// Statistics of the times of a device's rows in each period.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct DeviceStats {
    /// The unit of the times, as an index into [`TICKS`].
    #[serde(rename = "t")]
    tick: Vote<u8>,
    /// The number of rows.
    #[serde(rename = "r")]
    rows: Mean,
    /// The bit length of that number's distance from its mean.
    #[serde(rename = "R")]
    rows_bits: Mean,
    /// The time from the period's start to its first row.
    #[serde(rename = "o")]
    offset: DurationStats,
    #[serde(rename = "s")]
    spacing: DurationStats,
    #[serde(rename = "j")]
    jitter: DurationStats,
}

/// Statistics of some lengths of time.
#[derive(Default)]
struct DurationStats {
    common_nanos: Vote<u64>,
    mean_nanos: u64,
    /// The mean distance from the mean.
    scatter_nanos: u64,
    count: u16,
}
stored_as_array!(DurationStats: common_nanos, mean_nanos, scatter_nanos, count);

impl DurationStats {
    fn add(&mut self, nanos: i64) {
        let nanos = nanos as u64;
        let updated_mean = |mean: u64, value: u64, count: u16| {
            (i128::from(mean) + (i128::from(value) - i128::from(mean)) / i128::from(count)) as u64
        };
        self.common_nanos.cast(nanos);
        if self.count > 0 {
            self.scatter_nanos =
                updated_mean(self.scatter_nanos, self.mean_nanos.abs_diff(nanos), self.count);
        }
        self.count = self.count.saturating_add(1);
        self.mean_nanos = updated_mean(self.mean_nanos, nanos, self.count);
    }

    /// Returns the most common length if there clearly is one, and otherwise the mean.
    fn typical_nanos(&self) -> u64 {
        if self.common_nanos.is_clear(self.count.into()) { self.common_nanos.leader } else { self.mean_nanos }
    }
}

impl DeviceStats {
    /// Observes one period, whose first row came `offset_nanos` after its start. `periods` includes this one.
    pub fn add(
        &mut self,
        cadence: &Cadence,
        rows: u32,
        mut offset_nanos: i64,
        period_nanos: i64,
        periods: u32,
    ) {
        let mut rows = i64::from(rows);
        // The first period is seldom a whole one. It is extrapolated, and serves only until there is another.
        if periods == 1 && rows > 2 && cadence.spacing_nanos > 0 {
            rows = (period_nanos / cadence.spacing_nanos).min(1 << 20);
            offset_nanos %= cadence.spacing_nanos;
        } else if periods == 2 {
            self.rows = Mean::default();
            self.offset = DurationStats::default();
        }
        if let Some(usual) = self.rows.get() {
            self.rows_bits.add(bit_length(rows.abs_diff(usual.into()).into()).into());
        }
        self.rows.add(rows);
        self.offset.add(offset_nanos);
        self.tick.cast(cadence.tick as u8);
        if cadence.spacing_nanos > 0 {
            self.spacing.add(cadence.spacing_nanos);
            self.jitter.add(cadence.jitter_nanos);
        }
    }

    /// Returns the hint for the device with this catalogue id, or `None` if it equals `known` or is out of
    /// range.
    pub fn hint(&self, device: u32, periods: u32, known: Option<&TimingHint>) -> Option<TimingHint> {
        let tick = *TICKS.get(usize::from(self.tick.leader))? as u64;
        let ticks = |nanos: u64| nanos.saturating_add(tick / 2) / tick;
        let bits = |nanos: u64| bit_length(ticks(nanos).into()) as u8;
        let offset_scatter =
            if periods > 2 { self.offset.scatter_nanos } else { self.jitter.mean_nanos.saturating_mul(2) };
        let hint = TimingHint {
            device,
            rows: self.rows.get()?.try_into().ok()?,
            rows_bits: self.rows_bits.get().unwrap_or(0).try_into().ok()?,
            tick: self.tick.leader,
            offset: ticks(self.offset.typical_nanos()),
            offset_bits: bits(offset_scatter),
            spacing: ticks(self.spacing.typical_nanos()),
            spacing_bits: bits(self.jitter.mean_nanos),
        };
        Some(hint).filter(|hint| known != Some(hint))
    }
}

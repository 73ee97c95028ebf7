//! The settings of a policy that apply to one measure, looked up once so that merging matches no globs.

use weir_cdm::alarm::AlarmRule;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{CounterRule, Policy, Resets, Tolerance};

use crate::decoded::MAX_NAME_BYTES;

/// Unless the policy sets a resolution, readings keep this many digits below the tolerance's first.
const SPARE_DIGITS: i32 = 6;
/// An exponent below that of any number, which stands for no rounding.
const UNLIMITED: i32 = i16::MIN as i32;
/// The most that a block's keys and total, its group's, and the hints about both take in a frame.
const BLOCK_BYTES: u32 = 512;
/// The most that each threshold adds to a block.
const THRESHOLD_BYTES: u32 = 160;

/// How one measure is merged and watched.
#[derive(Default)]
pub(crate) struct MeasureSettings {
    /// The tolerance as the policy gives it.
    pub configured: Tolerance,
    /// The configured tolerance, capped by `tolerance_ceiling`. The catalogue carries this one.
    pub announced: Tolerance,
    /// The tolerance in force: the configured one, widened by the policy's coarseness and then capped.
    pub tolerance: Tolerance,
    /// The values that no item may straddle, in ascending order.
    pub thresholds: Vec<Decimal>,
    pub alarms: Vec<AlarmRule>,
    pub counter: Option<CounterRule>,
    pub resets: Resets,
    pub unit: Option<String>,
    /// The exponent of the resolution that the policy sets.
    resolution: Option<i32>,
    /// The result of [`MeasureSettings::resolution`] for a value of zero.
    finest_exponent: i32,
}

impl MeasureSettings {
    /// Looks up `measure` in the policy. If `text` is set it is a state, and only its unit applies.
    pub fn new(policy: &Policy, measure: &str, text: bool) -> Self {
        let unit =
            policy.units.get(measure).map(|unit| unit[..unit.floor_char_boundary(MAX_NAME_BYTES)].into());
        if text {
            return Self { unit, ..Self::default() };
        }
        let configured = policy.tolerance.get(measure).copied().unwrap_or_default();
        let mut thresholds = policy.thresholds_of(measure);
        // Globs that overlap can add up to more thresholds than a frame can hold.
        thresholds.truncate(Policy::MAX_THRESHOLDS);
        let mut settings = Self {
            configured,
            announced: configured.under(policy.tolerance_ceiling.get(measure)),
            tolerance: policy.tolerance_in_force(measure),
            thresholds,
            alarms: policy.alarms.iter().filter(|rule| rule.watches_measure(measure)).cloned().collect(),
            counter: policy.counters.get(measure).cloned(),
            resets: policy.resets.get(measure).copied().unwrap_or_default(),
            unit,
            resolution: policy.resolution.get(measure).map(|resolution| resolution.exponent()),
            finest_exponent: UNLIMITED,
        };
        settings.finest_exponent = settings.resolution(Decimal::ZERO);
        settings
    }

    /// Returns the most that one of the measure's blocks takes in a frame, apart from its readings.
    pub fn max_block_bytes(&self) -> u32 {
        BLOCK_BYTES + THRESHOLD_BYTES * self.thresholds.len() as u32
    }

    /// Returns the lowest exponent that a block of this measure's numbers can have.
    pub fn finest_exponent(&self) -> i32 {
        self.finest_exponent
    }

    /// Returns whether the resolution depends on the values.
    pub fn is_relative(&self) -> bool {
        self.resolution.is_none() && !self.configured.relative.is_zero()
    }

    /// Returns the exponent to which a block is rounded, given its smallest absolute value other than zero.
    /// A counter is never rounded to more than whole units.
    pub fn resolution(&self, smallest: Decimal) -> i32 {
        let Tolerance { absolute, relative } = self.configured;
        let size = absolute.magnitude().max(relative.times(smallest).magnitude());
        let exponent = self.resolution.or(size.map(|size| size - 1 - SPARE_DIGITS)).unwrap_or(UNLIMITED);
        if self.counter.is_some() { exponent.min(0) } else { exponent }
    }
}

//! What a policy says about one measure.

use weir_cdm::alarm::AlarmRule;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{CounterRule, Policy, Resets, Tolerance};

use crate::relay::MAX_NAME_BYTES;

/// A resolution is this many digits below the first of the tolerance.
const SPARE_DIGITS: i32 = 6;
/// Below the exponent of any number.
const UNLIMITED: i32 = i16::MIN as i32;

#[derive(Default)]
pub(crate) struct Treatment {
    pub configured: Tolerance,
    /// The configured one, under its ceiling.
    pub announced: Tolerance,
    /// With the coarseness, under its ceiling.
    pub tolerance: Tolerance,
    /// Rising.
    pub thresholds: Vec<Decimal>,
    pub alarms: Vec<AlarmRule>,
    pub counter: Option<CounterRule>,
    pub resets: Resets,
    pub unit: Option<String>,
    /// The exponent of the resolution that the policy sets.
    resolution: Option<i32>,
    finest_exponent: i32,
}

impl Treatment {
    pub fn new(policy: &Policy, measure: &str, text: bool) -> Self {
        let unit =
            policy.units.get(measure).map(|unit| unit[..unit.floor_char_boundary(MAX_NAME_BYTES)].into());
        if text {
            return Self { unit, ..Self::default() };
        }
        let configured = policy.tolerance.get(measure).copied().unwrap_or_default();
        let mut thresholds = policy.thresholds_of(measure);
        // Globs that overlap can add up to more than a frame names.
        thresholds.truncate(Policy::MOST_THRESHOLDS);
        let mut treatment = Self {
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
        treatment.finest_exponent = treatment.resolution(Decimal::ZERO);
        treatment
    }

    /// No block of numbers has an exponent below this.
    pub fn finest_exponent(&self) -> i32 {
        self.finest_exponent
    }

    /// Whether the resolution depends on the values.
    pub fn is_relative(&self) -> bool {
        self.resolution.is_none() && !self.configured.relative.is_zero()
    }

    /// The exponent of the resolution of a block whose smallest value, zeros aside, has this size.
    pub fn resolution(&self, smallest: Decimal) -> i32 {
        let Tolerance { absolute, relative } = self.configured;
        let size = absolute.magnitude().max(relative.times(smallest).magnitude());
        let exponent = self.resolution.or(size.map(|size| size - 1 - SPARE_DIGITS)).unwrap_or(UNLIMITED);
        if self.counter.is_some() { exponent.min(0) } else { exponent }
    }
}

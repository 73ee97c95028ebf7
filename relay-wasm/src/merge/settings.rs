//! What a stream's policy (its settings) says about one measure, such as `flow`, looked up once so that
//! merging matches no globs.
//!
//! Merging is lossy: successive readings become one item, a count and a range of values, which may misstate
//! each by up to the tolerance. A block is one device's items for the measure in a period, with their total
//! (count, sum, minimum and maximum), and a frame is the message that carries blocks to the server. Before
//! merging, a block's readings are rounded to a power of ten, which is called the resolution.

use weir_cdm::alarm::{Definition, Limit};
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{CounterRule, Policy, Resets, Resolution, Tolerance};

use crate::decoded::MAX_NAME_BYTES;

/// Unless the policy sets a resolution, readings keep this many digits after the tolerance's leading digit.
const SPARE_DIGITS: i32 = 6;
/// An exponent below that of any number, which stands for no rounding.
const UNLIMITED: i32 = i16::MIN as i32;
/// The most bytes that a block adds to a frame, apart from its readings and thresholds. This allows for its
/// CBOR keys and total, for the record of its device and period, and for the hints that may go with them,
/// which describe typical values and timing so that frames compress better.
const BLOCK_BYTES: u32 = 512;
/// The most bytes that each threshold adds to a block.
const THRESHOLD_BYTES: u32 = 160;

/// How one measure is merged, and which alarms watch it.
#[derive(Default)]
pub(crate) struct MeasureSettings {
    /// The tolerance as the policy gives it.
    pub configured: Tolerance,
    /// The configured tolerance, capped by the policy's `tolerance_ceiling`. The server is told this one as
    /// the measure's usual tolerance.
    pub announced: Tolerance,
    /// The tolerance that merging uses: the configured one times the policy's `coarseness` (a factor on all
    /// the stream's tolerances), and then capped.
    pub tolerance: Tolerance,
    /// The values that no item may straddle, so that comparisons with them have definite answers. Ascending.
    pub thresholds: Vec<Decimal>,
    /// Each limit on the measure, with the alarm that has it.
    pub alarm_limits: Vec<(Definition, Limit)>,
    /// Whether an alarm's condition reads the measure.
    pub is_in_condition: bool,
    /// Set if the measure is a counter, which only rises until it is reset or rolls over.
    pub counter: Option<CounterRule>,
    /// Which of a counter's falls are new starts from zero.
    pub resets: Resets,
    pub unit: Option<String>,
    /// Whether its values are the whole payloads of a verbatim stream, rather than states that recur.
    pub is_payload: bool,
    /// The resolution as a power of ten (-2 for 0.01), if the policy sets one.
    policy_exponent: Option<i32>,
    /// The share of the tolerance by which readings may be rounded, if the policy sets one.
    rounding_share: Option<Decimal>,
    /// The result of [`MeasureSettings::resolution`] for a value of zero. A relative tolerance allows no error
    /// there, so no block's resolution is finer.
    finest_exponent: i32,
}

fn alarm_limits(policy: &Policy, measure: &str) -> Vec<(Definition, Limit)> {
    let mut limits = Vec::new();
    for alarm in policy.alarm_definitions() {
        if let Some(rule) = alarm.limit_rule().filter(|rule| rule.watches_measure(measure)) {
            limits.extend(rule.limits().map(|limit| (alarm.clone(), limit)));
        }
    }
    limits
}

impl MeasureSettings {
    /// Looks up `measure` in the policy. `text` says that its values are text, to which only the unit applies.
    pub fn new(policy: &Policy, measure: &str, text: bool) -> Self {
        let mut conditions = policy.alarm_definitions().iter().flat_map(|alarm| &alarm.when);
        let is_in_condition = conditions.any(|when| when.reads(measure));
        let unit =
            policy.units.get(measure).map(|unit| unit[..unit.floor_char_boundary(MAX_NAME_BYTES)].into());
        if text {
            return Self { unit, is_in_condition, is_payload: policy.is_verbatim(), ..Self::default() };
        }
        let configured = policy.tolerance.get(measure).copied().unwrap_or_default();
        let mut thresholds = policy.thresholds_of(measure);
        // Globs that overlap can add up to more thresholds than a frame can hold.
        thresholds.truncate(Policy::MAX_THRESHOLDS);
        let ceiling = policy.tolerance_ceiling.get(measure);
        let counter = policy.counters.get(measure).cloned();
        let (policy_exponent, rounding_share) = match policy.resolution_of(measure) {
            Some(Resolution::Unit(unit)) => (Some(unit.exponent()), None),
            // A counter's growth is a difference of readings, which may be far smaller than their tolerance.
            Some(Resolution::Share(share)) if counter.is_none() => (None, Some(share)),
            _ => (None, None),
        };
        let mut settings = Self {
            configured,
            announced: configured.under(ceiling),
            tolerance: policy.tolerance_in_force(measure),
            thresholds,
            alarm_limits: alarm_limits(policy, measure),
            is_in_condition,
            counter,
            resets: policy.resets.get(measure).copied().unwrap_or_default(),
            unit,
            is_payload: false,
            policy_exponent,
            rounding_share,
            finest_exponent: UNLIMITED,
        };
        settings.finest_exponent = settings.resolution(Decimal::ZERO);
        settings
    }

    /// Returns the most bytes that one of the measure's blocks takes in a frame, apart from its readings.
    pub fn max_block_bytes(&self) -> u32 {
        BLOCK_BYTES + THRESHOLD_BYTES * self.thresholds.len() as u32
    }

    /// Returns the finest resolution that a block of this measure's numbers can have, as a power of ten.
    pub fn finest_exponent(&self) -> i32 {
        self.finest_exponent
    }

    /// Returns whether the resolution depends on the values, because it is derived from a relative tolerance.
    pub fn is_relative(&self) -> bool {
        self.policy_exponent.is_none() && !self.configured.relative.is_zero()
    }

    /// Returns a block's resolution as a power of ten, given its smallest absolute value other than zero.
    /// It is the policy's, or else derived from the tolerance. A counter's is never coarser than 1.
    pub fn resolution(&self, smallest: Decimal) -> i32 {
        let Tolerance { absolute, relative } = self.configured;
        // A magnitude is one more than the exponent of the leading digit, and `None` for zero.
        let magnitude = absolute.magnitude().max(relative.times(smallest).magnitude());
        let derived = magnitude.map(|magnitude| magnitude - 1 - SPARE_DIGITS);
        let exponent = self.policy_exponent.or(derived).unwrap_or(UNLIMITED);
        if self.counter.is_some() { exponent.min(0) } else { exponent }
    }

    /// Returns the tolerance of which rounding may use a share: the configured one, unless that in force is finer.
    pub fn rounding_tolerance(&self) -> Tolerance {
        self.configured.under(Some(&self.tolerance))
    }

    /// Returns the coarsest unit that the policy's share of the tolerance allows, as a power of ten, or `None` if
    /// it allows none. `smallest` is as for [`MeasureSettings::resolution`].
    pub fn coarsest_exponent(&self, smallest: Decimal) -> Option<i32> {
        let share = self.rounding_share?;
        let Tolerance { absolute, relative } = self.rounding_tolerance();
        // Rounding moves a reading by half a unit at most.
        let unit = absolute.max(relative.times(smallest)).times(share).times(Decimal::new(2, 0));
        unit.magnitude().map(|magnitude| magnitude - 1)
    }
}

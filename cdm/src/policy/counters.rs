//! The policy keys for counters: measures that only grow, except when they reset, roll over or glitch.

use serde::Deserialize;

use super::Policy;
use crate::decimal::Decimal;

/// Marks a measure as a counter.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CounterRule {
    /// The value at which the counter wraps to zero.
    pub rollover: Option<Decimal>,
}

/// Which falls of a counter are new starts from zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resets {
    /// A fall by more than a [`small_step`] from which the counter goes on.
    #[default]
    Auto,
    /// Every fall.
    Always,
    /// No fall, so the counter grows only above its highest reading.
    Never,
}

/// Returns the fraction of the new value up to which a fall is a small step back, such as rounding causes.
pub fn small_step() -> Decimal {
    Decimal::new(1, -1)
}

impl Policy {
    pub(super) fn check_counters(&self) -> Result<(), String> {
        for (measure, rule) in self.counters.iter() {
            if rule.rollover.is_some_and(|value| value <= Decimal::ZERO) {
                return Err(format!("the rollover of \"{measure}\" must be above 0"));
            }
        }
        for (measure, _) in self.resets.iter() {
            if !measure.contains(['*', '?']) && self.counters.get(measure).is_none() {
                return Err(format!(
                    "resets names \"{measure}\", which is no counter; list it under counters too"
                ));
            }
        }
        Ok(())
    }
}

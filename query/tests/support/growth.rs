//! A reference model of counters: what each raw reading adds, by the rules of docs/queries.md. It shares no
//! code with the engine.

use bigdecimal::{BigDecimal, Zero};
use weir_cdm::policy::Resets;

/// What one reading contributes to `increase`, `falls` and `resets`.
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub growth: BigDecimal,
    pub fell: bool,
    pub reset: bool,
    /// Whether no rise follows this reset, so that it may yet prove to be a glitch.
    pub open: bool,
}

/// Returns the step of each of one series' readings, which must be in the order of time.
pub fn steps(values: &[BigDecimal], resets: Resets, rollover: Option<i64>) -> Vec<Step> {
    let mut steps = vec![Step::default(); values.len()];
    let Some(mut level) = values.first() else { return steps };
    let is_far_below = |value: &BigDecimal, level: &BigDecimal| (level - value) * 10 > value.abs();
    let wrap = |value: &BigDecimal, level: &BigDecimal| {
        let range = BigDecimal::from(rollover?);
        let step = &range - level + value;
        (*level <= range && step >= BigDecimal::zero() && &step * 4 <= range).then_some(step)
    };
    for (index, value) in values.iter().enumerate().skip(1) {
        steps[index].fell = *value < values[index - 1];
        if value >= level {
            steps[index].growth = value - level;
            level = value;
            continue;
        }
        let next_other = values[index..].iter().find(|other| *other != value);
        let goes_on = next_other.is_none_or(|next| next > value && is_far_below(next, level));
        let is_reset = match resets {
            Resets::Always => true,
            Resets::Auto => is_far_below(value, level) && goes_on,
            Resets::Never => wrap(value, level).is_some() && goes_on,
        };
        if is_reset {
            steps[index].growth = wrap(value, level).unwrap_or_else(|| value.clone().max(BigDecimal::zero()));
            steps[index].reset = true;
            steps[index].open = next_other.is_none() && resets != Resets::Always;
            level = value;
        }
    }
    steps
}

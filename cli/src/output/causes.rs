//! Says in words why values were left out and rows were retimed.

use weir_cdm::cause::{CauseCounts, Effect};

use super::count;

/// Returns a line for each cause, such as `3 values absent (bad_quality): The device marks the value as bad.`
pub fn lines(causes: &CauseCounts) -> impl Iterator<Item = String> {
    causes.iter().map(|(cause, number)| {
        let noun = if cause.effect() == Effect::Retimed { "row" } else { "value" };
        let plural = if number == 1 { "" } else { "s" };
        let effect = cause.effect().name();
        format!("{} {noun}{plural} {effect} ({}): {}", count(number), cause.name(), cause.explanation())
    })
}

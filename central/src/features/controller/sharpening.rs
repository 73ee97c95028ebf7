//! Finer tolerances for a query whose results miss its precision, as sums and percentages may.

use serde::{Deserialize, Serialize};
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{SECOND, Time};

/// Tolerances are halved this often at most. One more says that even that was not enough.
pub const SHARPEST: u8 = 8;
/// For orders to reach the gateways.
const TAKING_EFFECT: i64 = 2 * SECOND;
/// A halving is undone after this many results in a row that could have done without two.
const NARROW_RESULTS: u8 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sharpening {
    pub halvings: u8,
    /// Windows that begin earlier say nothing of the tolerances now in force.
    since: Time,
    narrow_results: u8,
}

impl Sharpening {
    pub fn from(now: Time) -> Self {
        Self { since: now + TAKING_EFFECT, ..Self::default() }
    }

    /// Takes a complete result. `is_held_back` if something else keeps the query from its precision.
    pub fn after(
        self,
        start: Time,
        widest: Decimal,
        precision: Decimal,
        is_held_back: bool,
        now: Time,
    ) -> Self {
        let changed = |halvings| Self { halvings, ..Self::from(now) };
        let excess = widest.to_f64() / precision.to_f64();
        if start < self.since {
            self
        } else if widest > precision && !is_held_back && self.halvings <= SHARPEST {
            let more = excess.log2().ceil().clamp(1.0, SHARPEST.into()) as u8;
            changed(if self.halvings == SHARPEST {
                SHARPEST + 1
            } else {
                (self.halvings + more).min(SHARPEST)
            })
        } else if widest <= precision && self.halvings > SHARPEST {
            changed(SHARPEST)
        } else if excess > 0.25 || self.halvings == 0 {
            Self { narrow_results: 0, ..self }
        } else if self.narrow_results + 1 < NARROW_RESULTS {
            Self { narrow_results: self.narrow_results + 1, ..self }
        } else {
            changed(self.halvings - 1)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_sharpens_at_once_and_only_a_run_of_narrow_results_undoes_it() {
        let after = |before: Sharpening, second: i64, widest: i128, is_held_back| {
            before.after(
                second * SECOND,
                Decimal::new(widest, 0),
                Decimal::new(8, 0),
                is_held_back,
                second * SECOND,
            )
        };
        let sharp = after(Sharpening::from(0), 10, 40, false);
        assert_eq!(sharp.halvings, 3);
        assert_eq!(after(sharp, 11, 40, false), sharp);
        assert_eq!(after(sharp, 20, 40, true), sharp);
        let narrow = |results| (0..results).fold(sharp, |state, _| after(state, 20, 1, false)).halvings;
        assert_eq!([narrow(9), narrow(10)], [3, 2]);
        let hopeless = (2..9).fold(sharp, |state, step| after(state, step * 10, 1_000, false));
        assert_eq!((hopeless.halvings, after(hopeless, 100, 8, false).halvings), (SHARPEST + 1, SHARPEST));
    }
}

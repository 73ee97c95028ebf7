//! Finds the finest frame that a stream's allowance pays for, when the policy's own frame costs too much.
//!
//! The candidates form a ladder from fine to coarse: wider tolerances first, then totals only, then totals
//! over longer periods. Each rung tried costs a run of the module, so the search starts near the last
//! choice. If no rung fits, a periodic cut is postponed, so that a later one can merge several periods.

use std::time::Duration;

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{Policy, Steering};
use weir_cdm::time::{Time, to_nanos};
use weir_cdm::units::Span;

/// The factors by which the ladder's first rungs widen the tolerances, in tenths.
const COARSENESS_TENTHS: [i128; 12] = [15, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640];

/// A cut whose frame, as the policy makes it, costs more than the stream's allowance.
#[derive(Clone, Copy, Debug)]
pub struct OversizeCut {
    /// The policy's period.
    pub period: Duration,
    pub watermark: Time,
    /// Whether the cut ends a period. Only such a cut may be postponed.
    pub periodic: bool,
    /// The time of the slice's first reading.
    pub first_reading: Time,
    /// The time of the slice's last reading.
    pub last_reading: Time,
    /// The bytes that the frame may cost.
    pub allowance: u64,
}

/// One stream's search for affordable frames, with what it remembers from one cut to the next.
#[derive(Debug, Default)]
pub struct CoarseningSearch {
    /// The rung at which the next search begins.
    first_rung: usize,
    /// The watermark of the open slice's first postponed cut, if there has been one.
    postponed_since: Option<Time>,
}

impl CoarseningSearch {
    /// Returns whether a periodic cut should be tried at this watermark. After a postponement, cuts are
    /// tried only where a longer period ends, and that period doubles as the wait grows.
    pub fn is_due(&self, watermark: Time, period: Duration) -> bool {
        let Some(since) = self.postponed_since.filter(|since| *since < watermark) else { return true };
        let period_nanos = to_nanos(period);
        let periods = (watermark - since) / period_nanos + 1;
        watermark.rem_euclid(period_nanos << periods.ilog2()) == 0
    }

    /// Notes that the slice has been cut, which ends any postponement.
    pub fn handle_cut(&mut self) {
        self.postponed_since = None;
    }

    /// Returns the finest frame that fits the allowance, or else the cheapest if the cut cannot wait.
    /// Returns `None` if the cut is postponed, or if no frame could be made.
    ///
    /// `make` returns the cost of the slice's frame under some steering, and that frame, if it can make it.
    pub fn choose<T, E>(
        &mut self,
        cut: OversizeCut,
        mut make: impl FnMut(&Steering) -> Result<Option<(u64, T)>, E>,
    ) -> Result<Option<T>, E> {
        let ladder = ladder(cut);
        // Rungs below `low` are known to cost too much, and those from `high` on are known to fit.
        let mut low = 0;
        let mut high = ladder.len();
        let mut fitting = None;
        let mut cheapest: Option<(u64, T)> = None;
        // A galloping search: the stride doubles, until bisecting is the shorter step.
        let mut rung = self.first_rung.min(high - 1);
        let mut stride = 1;
        while low < high {
            match make(&ladder[rung])? {
                Some((cost, frame)) if cost <= cut.allowance => {
                    high = rung;
                    fitting = Some(frame);
                    rung = rung.saturating_sub(stride).max(low.midpoint(high).saturating_sub(1));
                }
                too_costly => {
                    if let Some((cost, frame)) = too_costly
                        && cheapest.as_ref().is_none_or(|(lowest, _)| cost < *lowest)
                    {
                        cheapest = Some((cost, frame));
                    }
                    low = rung + 1;
                    rung = (rung + stride).min(low.midpoint(high));
                }
            }
            rung = rung.clamp(low, high.max(low + 1) - 1);
            stride *= 2;
        }
        self.first_rung = high;

        let since = self.postponed_since.unwrap_or(cut.watermark);
        let waited_nanos = cut.watermark.saturating_sub(since);
        let may_wait = cut.periodic && (0..Policy::MAX_PERIOD.nanos() / 4).contains(&waited_nanos);
        if fitting.is_none() && may_wait && cheapest.is_some() {
            self.postponed_since = Some(since);
            return Ok(None);
        }
        self.postponed_since = None;
        Ok(fitting.or(cheapest.map(|(_, frame)| frame)))
    }

    /// Returns whether a cut of the open slice has been postponed.
    pub(crate) fn is_postponing(&self) -> bool {
        self.postponed_since.is_some()
    }
}

/// Returns the steerings to try, from finest to coarsest. Periods double, so that each holds whole
/// shorter ones.
fn ladder(cut: OversizeCut) -> Vec<Steering> {
    let mut ladder = Vec::new();
    for tenths in COARSENESS_TENTHS {
        ladder.push(Steering { coarseness: Some(Decimal::new(tenths, -1)), ..Steering::default() });
    }
    let totals = Steering { totals_only: true, ..Steering::default() };
    ladder.push(totals.clone());
    let mut shorter_nanos = to_nanos(cut.period);
    while let Some(longer_nanos) = shorter_nanos.checked_mul(2) {
        // A longer period saves nothing once a shorter one holds all of the readings.
        let would_merge =
            cut.first_reading.div_euclid(shorter_nanos) != cut.last_reading.div_euclid(shorter_nanos);
        let ends_at_cut = !cut.periodic || cut.watermark.rem_euclid(longer_nanos) == 0;
        if longer_nanos > Policy::MAX_PERIOD.nanos() || !would_merge || !ends_at_cut {
            break;
        }
        ladder.push(Steering { period: Some(Span::from_nanos(longer_nanos)), ..totals.clone() });
        shorter_nanos = longer_nanos;
    }
    ladder
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::MINUTE;

    use super::*;

    fn cost(steering: &Steering) -> u64 {
        match (steering.coarseness, steering.period) {
            (Some(factor), _) => 200 + (6_400.0 / factor.to_f64()) as u64,
            (None, period) => (200 * MINUTE / period.map_or(MINUTE, Span::nanos)) as u64,
        }
    }

    #[test]
    fn the_finest_rung_that_fits_is_found_from_any_start() {
        for first_rung in 0..20 {
            for allowance in (0..5_000).step_by(23) {
                let cut = OversizeCut {
                    period: Duration::from_secs(60),
                    watermark: 8 * MINUTE,
                    periodic: true,
                    first_reading: 0,
                    last_reading: 7 * MINUTE,
                    allowance,
                };
                let mut search = CoarseningSearch { first_rung, postponed_since: None };
                let chosen =
                    search.choose(cut, |rung| Ok::<_, ()>(Some((cost(rung), rung.clone())))).unwrap();
                assert_eq!(chosen, ladder(cut).into_iter().find(|rung| cost(rung) <= allowance));
                assert_eq!(search.is_postponing(), allowance < 25);
            }
        }
    }

    #[test]
    fn a_cut_that_cannot_wait_takes_the_cheapest() {
        let cut = OversizeCut {
            period: Duration::from_secs(60),
            watermark: 0,
            periodic: false,
            first_reading: 0,
            last_reading: 3 * MINUTE,
            allowance: 0,
        };
        let chosen =
            CoarseningSearch::default().choose(cut, |rung| Ok::<_, ()>(Some((cost(rung), cost(rung)))));
        assert_eq!(chosen, Ok(Some(50)));
    }
}

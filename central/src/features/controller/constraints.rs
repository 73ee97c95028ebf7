//! Turns the demands of continuous queries on one stream into the periods and tolerances that it may have.
//!
//! A gateway sends a *frame* each *period*, with exact totals and with *items*, which are readings merged to
//! within a *tolerance*. The stream's *policy* has the user's values for both, and they stay if the stream is
//! *pinned*. A query's *delay* (how soon it wants answers) limits the period, because a window is complete only
//! when its last frame is in. Its *precision* (how wide its answers' intervals may be) needs periods that divide
//! its windows, and puts a *ceiling* on the tolerance of each measure that it reads. A *relaxation* loosens both
//! to fit a byte budget. Lengths of time are in nanoseconds here, as most of the work is divisibility.

use std::collections::BTreeMap;

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{Policy, Tolerance};
use weir_cdm::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND, common_divisor};
use weir_cdm::units::Span;

use super::input::{Demand, StreamInput};
use crate::model::continuous::Sharpening;
use crate::model::controller::Relaxation;

/// The controller makes a period this many times its policy's at most. A gateway goes further by itself.
const MAX_PERIOD_MULTIPLE: i64 = 64;

/// What the controller may choose for one stream at one gateway.
pub(super) struct Constraints {
    /// Rising, and never empty. The first is the nearest to the policy's own.
    pub periods: Vec<i64>,
    /// By measure, the coarsest tolerance that queries allow.
    pub ceilings: BTreeMap<String, Tolerance>,
    /// Whether frames must have items, and may not have totals alone.
    pub needs_items: bool,
}

impl Constraints {
    pub fn new(stream: &StreamInput, demands: &[&Demand], relaxation: Relaxation) -> Self {
        let policy = &stream.policy.parsed;
        let own_period = policy.period.nanos();
        let mut ceilings = BTreeMap::new();
        let mut needs_items =
            (stream.pinned || !policy.tolerance_ceiling.is_empty()) && !relaxation.ignores_ceilings;
        // No steering reduces verbatim payloads to totals, so no plan may count on that.
        needs_items |= policy.is_verbatim();
        if stream.pinned {
            return Self { periods: vec![own_period], ceilings, needs_items };
        }
        let mut periods = candidate_periods(policy, demands);
        for demand in demands {
            if let Some(delay) = relaxed_delay(demand, demands, relaxation) {
                // The shortest period stays even if it is too long, as the best that can be done.
                let shortest = periods[0];
                periods.retain(|&period| period == shortest || is_timely(policy, period, demand, delay));
            }
            let Some(precision) = relaxed_precision(demand, demands, relaxation) else { continue };
            let is_aligned = |period: &i64| demand.alignment_nanos % period == 0;
            if periods.iter().any(is_aligned) {
                periods.retain(is_aligned);
            }
            for measure in &demand.measures {
                needs_items = true;
                if let Some(ceiling) = tolerance_ceiling(policy, measure, precision, demand.halvings) {
                    let lowest = ceiling.under(ceilings.get(measure));
                    ceilings.insert(measure.clone(), lowest);
                }
            }
        }
        // Of the periods up to the policy's own, only the longest is of use.
        let up_to_own = periods.iter().filter(|&&period| period <= own_period).count();
        Self { periods: periods.split_off(up_to_own.saturating_sub(1)), ceilings, needs_items }
    }
}

/// Returns the precision that a demand gets. A relaxation doubles the strictest precision of `all` the
/// stream's demands, and no demand gets a finer one than that. `None` if it asks for none, or gets none.
pub(super) fn relaxed_precision(demand: &Demand, all: &[&Demand], relaxation: Relaxation) -> Option<Decimal> {
    if relaxation.precision_doublings >= Relaxation::NO_PRECISION {
        return None;
    }
    let strictest = all.iter().filter_map(|other| other.precision).min()?;
    let finest = strictest.times(Decimal::new(1 << relaxation.precision_doublings, 0));
    Some(demand.precision?.max(finest))
}

/// As [`relaxed_precision`], for the delay.
pub(super) fn relaxed_delay(demand: &Demand, all: &[&Demand], relaxation: Relaxation) -> Option<i64> {
    if relaxation.delay_doublings >= Relaxation::NO_DELAY {
        return None;
    }
    let strictest = all.iter().filter_map(|other| other.delay_nanos).min()?;
    let shortest = match relaxation.delay_doublings {
        0 => 0,
        doublings => strictest.max(SECOND / 2).saturating_mul(1 << doublings),
    };
    Some(demand.delay_nanos?.max(shortest.min(Policy::MAX_PERIOD.nanos())))
}

/// Returns whether every window of the demand is complete within `delay` under this period.
///
/// A window is complete when the period in which it ends has ended, and the policy's grace for late
/// readings has passed. A tenth of the delay is left for the link.
pub(super) fn is_timely(policy: &Policy, period: i64, demand: &Demand, delay: i64) -> bool {
    let grace = policy.grace_under(Span::from_nanos(period)).nanos();
    let max_wait_for_period_end = period - common_divisor(period, demand.step_nanos);
    period <= delay && max_wait_for_period_end + grace <= delay - delay / 10
}

/// Returns the periods to choose from, rising. They are round lengths where there are any, and those
/// above the policy's own are whole multiples of it.
fn candidate_periods(policy: &Policy, demands: &[&Demand]) -> Vec<i64> {
    let own = policy.period.nanos();
    let divisors_of_sixty = [1, 2, 5, 10, 15, 30];
    let round: Vec<_> = ([100, 200, 500].map(|count| count * MILLISECOND).into_iter())
        .chain(divisors_of_sixty.map(|count| count * SECOND))
        .chain(divisors_of_sixty.map(|count| count * MINUTE))
        .chain([HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR, DAY])
        .collect();
    // Each longer period is the next round one if that is at most three times as long, or else the double.
    let longer = std::iter::successors(Some(own), |&last| {
        let next = round.iter().find(|&&period| period > last && period <= 3 * last && period % own == 0);
        Some(next.copied().unwrap_or(2 * last)).filter(|&next| next <= Policy::MAX_PERIOD.nanos())
    });
    let shorter = round.iter().copied().filter(|&period| period < own);
    let precise_demands = demands.iter().filter(|demand| demand.precision.is_some());
    let aligned_with_all = precise_demands.map(|demand| demand.alignment_nanos).reduce(common_divisor);
    let mut periods: Vec<_> = longer.chain(shorter).chain(aligned_with_all).collect();
    periods.retain(|&period| {
        (Policy::MIN_PERIOD.nanos()..=Policy::MAX_PERIOD.nanos()).contains(&period)
            && period / own <= MAX_PERIOD_MULTIPLE
            && (period < own || period % own == 0)
            && period % policy.time_step.nanos() == 0
            && period % MILLISECOND == 0
    });
    periods.sort_unstable();
    periods.dedup();
    periods
}

/// Returns the finest tolerance that the controller may set for a measure.
pub(super) fn tolerance_floor(policy: &Policy, measure: &str) -> Tolerance {
    let floor = policy.tolerance_floor.get(measure).copied().unwrap_or_default();
    let resolution = policy.resolution.get(measure).copied().unwrap_or_default();
    Tolerance { absolute: floor.absolute.max(resolution), ..floor }
}

/// Returns the coarsest tolerance under which a measure meets a precision. `None` if the measure is lossless anyway.
///
/// An item is two tolerances wide, so the absolute tolerance is half the precision. What a relative
/// tolerance comes to is not known here, so that is only halved after results have missed.
fn tolerance_ceiling(policy: &Policy, measure: &str, precision: Decimal, halvings: u8) -> Option<Tolerance> {
    let own = policy.tolerance_in_force(measure);
    let floor = tolerance_floor(policy, measure);
    if own.is_lossless() {
        return None;
    }
    if precision.is_zero() && floor.is_lossless() {
        return Some(floor);
    }
    let halvings = halvings.min(Sharpening::MAX_HALVINGS);
    let absolute = halve(precision, halvings + 1).max(floor.absolute);
    let relative = halve(own.relative, halvings).max(floor.relative);
    Some(Tolerance { absolute, relative }.under(policy.tolerance_ceiling.get(measure)))
}

/// Returns `value / 2^times` exactly, or `value` itself if that is out of a decimal's range.
fn halve(value: Decimal, times: u8) -> Decimal {
    let halved = value.times(Decimal::new(5_i128.pow(times.into()), -i32::from(times)));
    if halved.is_in_range() { halved } else { value }
}

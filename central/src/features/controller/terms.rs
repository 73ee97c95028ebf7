//! What continuous queries ask of one stream at one gateway: periods and ceilings on tolerances.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_cdm::alarm::AlarmRule;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{Policy, Tolerance};
use weir_cdm::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND, common_divisor};
use weir_cdm::units::Span;

use super::Source;
use super::sharpening::SHARPEST;

/// The controller makes a period this many times its policy's at most. A gateway goes further by itself.
const LONGEST_MULTIPLE: i64 = 64;

/// One continuous query's demands on one stream.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub query: String,
    pub stream: String,
    /// Nothing stands for all.
    pub gateways: Option<Vec<String>>,
    /// The paper's τ.
    pub delay: Option<i64>,
    /// How far apart windows end.
    pub step: i64,
    pub precision: Option<Decimal>,
    /// Windows and buckets begin and end on multiples of this.
    pub alignment: i64,
    /// Those whose items it reads. Totals answer for the rest.
    pub measures: Vec<String>,
    /// How often tolerances are halved beyond what the precision says, as results were too wide.
    pub sharpening: u8,
    pub thresholds: Vec<(String, Decimal)>,
    pub alarms: Vec<AlarmRule>,
}

/// How far a stream's demands have been loosened to fit a budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slack {
    /// Doublings of the strictest precision and of the strictest delay.
    pub precision: u8,
    pub delay: u8,
    /// Totals alone are allowed for, though the policy has ceilings.
    pub ceilings: bool,
}

impl Slack {
    pub const NO_PRECISION: u8 = 7;
    pub const NO_DELAY: u8 = 24;

    pub fn or(self, other: Self) -> Self {
        Self {
            precision: self.precision.max(other.precision),
            delay: self.delay.max(other.delay),
            ceilings: self.ceilings || other.ceilings,
        }
    }

    /// The precision that a demand gets among these.
    pub fn precision_of(self, demand: &Demand, all: &[&Demand]) -> Option<Decimal> {
        let strictest = all.iter().filter_map(|other| other.precision).min()?;
        let least = strictest.times(Decimal::new(1 << self.precision, 0));
        Some(demand.precision?.max(least)).filter(|_| self.precision < Self::NO_PRECISION)
    }

    pub fn delay_of(self, demand: &Demand, all: &[&Demand]) -> Option<i64> {
        let strictest = all.iter().filter_map(|other| other.delay).min()?;
        let least =
            if self.delay == 0 { 0 } else { strictest.max(SECOND / 2).saturating_mul(1 << self.delay) };
        Some(demand.delay?.max(least.min(Policy::LONGEST_PERIOD.nanos())))
            .filter(|_| self.delay < Self::NO_DELAY)
    }
}

pub struct Terms {
    /// Rising, and never empty. The first is the nearest to the policy's own.
    pub periods: Vec<i64>,
    pub ceilings: BTreeMap<String, Tolerance>,
    pub needs_items: bool,
}

impl Terms {
    pub fn new(source: &Source, demands: &[&Demand], slack: Slack) -> Self {
        let policy = &source.policy.0;
        let own = policy.period.nanos();
        let mut terms = Self { periods: vec![own], ceilings: BTreeMap::new(), needs_items: false };
        terms.needs_items = (source.pinned || !policy.tolerance_ceiling.is_empty()) && !slack.ceilings;
        if source.pinned {
            return terms;
        }
        let mut periods = candidates(policy, demands);
        for demand in demands {
            let precision = slack.precision_of(demand, demands);
            let delay = slack.delay_of(demand, demands);
            let shortest = periods[0];
            periods.retain(|&period| {
                period == shortest || delay.is_none_or(|delay| is_timely(policy, period, demand, delay))
            });
            let is_aligned = |period: &i64| precision.is_none() || demand.alignment % period == 0;
            if periods.iter().any(is_aligned) {
                periods.retain(is_aligned);
            }
            for (measure, precision) in demand.measures.iter().filter_map(|name| Some((name, precision?))) {
                terms.needs_items = true;
                if let Some(ceiling) = ceiling(policy, measure, precision, demand.sharpening) {
                    let lowest = ceiling.under(terms.ceilings.get(measure));
                    terms.ceilings.insert(measure.clone(), lowest);
                }
            }
        }
        let shorter = periods.iter().filter(|&&period| period <= own).count();
        terms.periods = periods.split_off(shorter.saturating_sub(1));
        terms
    }
}

/// A window is complete a grace after the end of the period in which it ends. A tenth is left for the link.
pub fn is_timely(policy: &Policy, period: i64, demand: &Demand, delay: i64) -> bool {
    let grace = policy.grace_under(Span::from_nanos(period)).nanos();
    period <= delay && period - common_divisor(period, demand.step) + grace <= delay - delay / 10
}

/// Round lengths where there are any. Those above the policy's own are whole multiples of it.
fn candidates(policy: &Policy, demands: &[&Demand]) -> Vec<i64> {
    let (own, sixtieths) = (policy.period.nanos(), [1, 2, 5, 10, 15, 30]);
    let round: Vec<_> = ([100, 200, 500].map(|count| count * MILLISECOND).into_iter())
        .chain(sixtieths.map(|count| count * SECOND))
        .chain(sixtieths.map(|count| count * MINUTE))
        .chain([HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR, DAY])
        .collect();
    let longer = std::iter::successors(Some(own), |&last| {
        let next = round.iter().find(|&&period| period > last && period <= 3 * last && period % own == 0);
        Some(next.copied().unwrap_or(2 * last)).filter(|&next| next <= Policy::LONGEST_PERIOD.nanos())
    });
    let alignments =
        demands.iter().filter(|demand| demand.precision.is_some()).map(|demand| demand.alignment);
    let others =
        round.iter().copied().filter(|&period| period < own).chain(alignments.reduce(common_divisor));
    let mut periods: Vec<_> = longer.chain(others).collect();
    periods.retain(|&period| {
        (Policy::SHORTEST_PERIOD.nanos()..=Policy::LONGEST_PERIOD.nanos()).contains(&period)
            && period / own <= LONGEST_MULTIPLE
            && (period < own || period % own == 0)
            && period % policy.time_step.nanos() == 0
            && period % MILLISECOND == 0
    });
    periods.sort_unstable();
    periods.dedup();
    periods
}

/// The finest tolerance that the controller may set.
pub fn floor(policy: &Policy, measure: &str) -> Tolerance {
    let floor = policy.tolerance_floor.get(measure).copied().unwrap_or_default();
    let resolution = policy.resolution.get(measure).copied().unwrap_or_default();
    Tolerance { absolute: floor.absolute.max(resolution), ..floor }
}

/// An item is two tolerances wide. What a percentage comes to is not known here, so it is only sharpened.
fn ceiling(policy: &Policy, measure: &str, precision: Decimal, sharpening: u8) -> Option<Tolerance> {
    let (own, floor) = (policy.tolerance_in_force(measure), floor(policy, measure));
    let halved = |value: Decimal, times: u8| {
        let half = value.times(Decimal::new(5_i128.pow(times.into()), -i32::from(times)));
        if half.is_in_range() { half } else { value }
    };
    let absolute = halved(precision, sharpening.min(SHARPEST) + 1).max(floor.absolute);
    let relative = halved(own.relative, sharpening.min(SHARPEST)).max(floor.relative);
    let ceiling = Tolerance { absolute, relative }.under(policy.tolerance_ceiling.get(measure));
    (!own.is_lossless()).then_some(if precision.is_zero() && floor.is_lossless() { floor } else { ceiling })
}

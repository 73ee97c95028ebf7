//! Measures bytes against error over a range of tolerances, and searches for a policy that fits a budget.
//!
//! A *policy* is a stream's settings. Its *tolerances* are the errors that merging may add to readings, and its
//! *period* is how often they are sent. A *budget* limits the bytes, and a *trial* measures the file under one
//! variant of the policy.
//!
//! A policy gets cheaper with a greater coarseness, which multiplies all its tolerances, or with a longer
//! period. The search tries each of the two alone, and both together only if neither is enough.

use std::collections::BTreeMap;

use serde::Serialize;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::Policy;
use weir_cdm::time::to_nanos;
use weir_cdm::units::{Budget, Span};

use super::round_spans;
use super::trials::{Setting, Trial, TrialRunner, Trials};
use crate::cost::MonthBasis;
use crate::estimate::MONTH;

/// The coarseness at each point of the curve, in hundredths.
const CURVE_COARSENESS: [i128; 7] = [25, 50, 100, 200, 400, 800, 1_600];
/// The ten steps of coarseness that a search tries within each power of ten, in hundredths.
const DECADE_STEPS: [i128; 10] = [100, 125, 160, 200, 250, 320, 400, 500, 630, 800];

/// A budget to fit, and what may be changed to fit it.
#[derive(Clone, Copy)]
pub struct BudgetGoal {
    pub budget: Budget,
    pub max_period: Span,
    /// Whether a longer period is preferred to larger tolerances, if either would fit.
    pub prefers_longer_period: bool,
}

#[derive(Serialize)]
pub struct ToleranceStudy {
    pub stream: String,
    /// Each numeric measure's greatest reading less its least.
    pub ranges: BTreeMap<String, f64>,
    /// Trials at the policy's own period, from the finest to the coarsest.
    pub curve: Vec<Trial>,
    pub month: MonthBasis,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetFit>,
}

/// The result of a search for policies that fit a budget.
#[derive(Serialize)]
pub struct BudgetFit {
    /// What the budget comes to over the time that the file covers.
    pub allowed_bytes: u64,
    /// How often a gateway with this budget pings.
    pub keep_alive: Span,
    /// The most that pings can take of `allowed_bytes`.
    pub keep_alive_bytes: u64,
    /// The budget itself.
    pub megabytes_a_month: f64,
    /// The trials that fit, with the preferred one first.
    pub fitting: Vec<Trial>,
    /// The text of the preferred policy. `None` if nothing fits.
    pub policy: Option<String>,
}

impl ToleranceStudy {
    pub fn new<R: TrialRunner>(trials: &mut Trials<R>, goal: Option<BudgetGoal>) -> Result<Self, R::Error> {
        let period = trials.policy.period;
        let mut curve = Vec::new();
        for hundredths in CURVE_COARSENESS {
            curve.push(trials.measure(Setting { coarseness: Some(Decimal::new(hundredths, -2)), period })?);
        }
        curve.push(trials.measure(Setting { coarseness: None, period })?);
        Ok(Self {
            stream: trials.policy.name.clone(),
            ranges: trials.ranges.clone(),
            month: curve[0].cost.month_basis(),
            curve,
            budget: goal.map(|goal| fit_budget(trials, goal)).transpose()?,
        })
    }

    /// Returns a measure's worst error in a trial, as a percentage of the measure's range.
    pub fn error_percent(&self, trial: &Trial, measure: &str) -> f64 {
        let error = trial.worst_errors.get(measure).copied().unwrap_or(0.0);
        let range = self.ranges[measure];
        if range > 0.0 { 100.0 * error / range } else { 0.0 }
    }

    /// Returns the greatest [`ToleranceStudy::error_percent`] of any measure.
    pub fn worst_error_percent(&self, trial: &Trial) -> f64 {
        self.ranges.keys().map(|measure| self.error_percent(trial, measure)).fold(0.0, f64::max)
    }
}

/// Returns the cheapest trial that a search may choose: totals alone, at the longest period allowed.
pub fn cheapest_trial<R: TrialRunner>(trials: &mut Trials<R>, max_period: Span) -> Result<Trial, R::Error> {
    let period = longest_period(trials.policy.period, max_period);
    trials.measure(Setting { coarseness: None, period })
}

fn fit_budget<R: TrialRunner>(trials: &mut Trials<R>, goal: BudgetGoal) -> Result<BudgetFit, R::Error> {
    let original = trials.original_setting();
    let monthly_bytes = goal.budget.over(MONTH);
    let coarser = coarseness_candidates(original.period);
    let longer: Vec<_> = period_candidates(original.period, goal.max_period)
        .map(|period| Setting { period, ..original })
        .collect();
    let searches = if goal.prefers_longer_period { [longer, coarser] } else { [coarser, longer] };
    let mut fitting = Vec::new();
    for candidates in searches {
        fitting.extend(trials.first_fitting(&candidates, monthly_bytes)?);
    }
    fitting.dedup_by_key(|trial| trial.setting);
    if fitting.is_empty() {
        let period = longest_period(original.period, goal.max_period);
        let mut candidates = coarseness_candidates(period);
        candidates.push(Setting { coarseness: None, period });
        fitting.extend(trials.first_fitting(&candidates, monthly_bytes)?);
    }
    let policy = fitting.first().map(|trial| trials.policy_with(trial.setting)).transpose()?;
    let covered_nanos = trials.measure(Setting { coarseness: None, ..original })?.cost.estimate.covered;
    let link = trials.links.chosen();
    let keep_alive = Span::from_nanos(to_nanos(link.keep_alive));
    Ok(BudgetFit {
        allowed_bytes: goal.budget.over(covered_nanos),
        keep_alive,
        keep_alive_bytes: (link.transport.ping() as f64 * covered_nanos as f64 / keep_alive.nanos() as f64)
            as u64,
        megabytes_a_month: monthly_bytes as f64 / 1e6,
        fitting,
        policy,
    })
}

/// Returns settings whose coarseness rises from 0.1 to 80.
fn coarseness_candidates(period: Span) -> Vec<Setting> {
    let factors = (-3..0).flat_map(|exponent| DECADE_STEPS.map(|digits| Decimal::new(digits, exponent)));
    factors.map(|factor| Setting { coarseness: Some(factor), period }).collect()
}

/// Returns the policy's own period, and then its round multiples up to `max_period`. Only multiples are
/// tried, so that a query over whole periods of the new policy covers whole periods of the old one too.
fn period_candidates(original: Span, max_period: Span) -> impl Iterator<Item = Span> {
    let max_period = max_period.min(Policy::MAX_PERIOD);
    let multiples = round_spans().filter(move |&period| {
        original < period && period <= max_period && period.nanos() % original.nanos() == 0
    });
    std::iter::once(original).chain(multiples)
}

fn longest_period(original: Span, max_period: Span) -> Span {
    period_candidates(original, max_period).last().unwrap_or(original)
}

#[cfg(test)]
mod tests {
    use weir_cdm::frame::{Catalogue, Frame};
    use weir_cdm::policy::raw_policy;
    use weir_relay::files::Record;

    use super::*;
    use crate::AnalysisError;
    use crate::direct_run::{DirectRun, rerun};
    use crate::links::Links;
    use crate::test_data::{noisy_records, policy};
    use crate::tuning::trials::{RangeMeter, TrialMeter, default_tolerances};

    struct InMemory(Vec<Record>);

    impl TrialRunner for InMemory {
        type Error = AnalysisError;

        fn run_trial(&self, policy_text: &str, meter: &mut TrialMeter) -> crate::Result<()> {
            let run = DirectRun::new(policy_text, &self.0, 1)?;
            let unmerged = rerun(&raw_policy(policy_text, None)?, &self.0, 1, &run.cuts)?;
            let mut catalogue = Catalogue::default();
            let mut next_message = 0;
            for (index, cut) in run.cuts.iter().enumerate() {
                for record in &self.0[next_message..cut.messages_before] {
                    meter.add_message(record.time, &record.topic, &record.payload);
                }
                let unmerged = Frame::decode(&unmerged[index], &mut catalogue)?;
                meter.add_frame(&run.frames[index], &run.sent[index], &unmerged)?;
                next_message = cut.messages_before;
            }
            Ok(())
        }
    }

    fn span(text: &str) -> Span {
        text.parse().unwrap()
    }

    fn trials() -> Trials<InMemory> {
        let records = noisy_records();
        let policy = policy("tolerance = { level = 0.5 }");
        let mut ranges = RangeMeter::default();
        for frame in DirectRun::new(&policy, &records, 1).unwrap().frames {
            ranges.add_frame(&frame).unwrap();
        }
        Trials::new(InMemory(records), policy, ranges.finish(), Links::default()).unwrap()
    }

    fn fit(monthly_bytes: u64, prefers_longer_period: bool) -> BudgetFit {
        let budget = format!("{monthly_bytes}B/month").parse().unwrap();
        fit_budget(&mut trials(), BudgetGoal { budget, max_period: span("10m"), prefers_longer_period })
            .unwrap()
    }

    #[test]
    fn the_curve_trades_bytes_for_error() {
        let study = ToleranceStudy::new(&mut trials(), None).unwrap();
        assert_eq!(study.ranges["level"], 10.0);
        assert_eq!(default_tolerances(&study.ranges).to_string(), "level = 0.1\n");
        let [finest, .., totals] = &study.curve[..] else { panic!("the curve has several points") };
        assert!(finest.bytes > totals.bytes);
        assert!(study.worst_error_percent(finest) <= 1.25);
        assert_eq!(study.worst_error_percent(totals), 50.0);
    }

    #[test]
    fn a_search_changes_only_the_preferred_setting_and_fits() {
        let mut trials = trials();
        let original = trials.original_setting();
        let limit = (trials.measure(original).unwrap().monthly_bytes() * 0.95) as u64;
        let coarser = &fit(limit, false).fitting[0];
        assert!(
            coarser.setting.period == original.period && coarser.setting.coarseness > original.coarseness
        );
        let longer = &fit(limit, true).fitting[0];
        assert!(longer.setting.period > original.period && longer.setting.coarseness == original.coarseness);
        assert!(coarser.monthly_bytes().max(longer.monthly_bytes()) <= limit as f64);
    }

    #[test]
    fn nothing_fits_a_budget_below_the_cheapest_trial() {
        let cheapest = cheapest_trial(&mut trials(), span("10m")).unwrap();
        let fit = fit((cheapest.monthly_bytes() * 0.9) as u64, false);
        assert!(fit.fitting.is_empty() && fit.policy.is_none());
    }

    #[test]
    fn only_multiples_of_the_period_are_tried() {
        let periods: Vec<_> = period_candidates(span("2m"), span("30m")).collect();
        assert_eq!(periods, ["2m", "10m", "20m", "30m"].map(span));
    }
}

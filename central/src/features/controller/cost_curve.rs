//! Prices the settings that the controller can give a stream, and allocates a rate of bytes among streams.
//!
//! Once a *period*, a gateway sends exact *totals* for each series (one measure of one device), and *items*, which
//! are readings merged to within a *tolerance*. The controller chooses the period and the *coarseness*, a factor
//! on the tolerances in the stream's *policy* (the user's settings). Each choice has a *cost*, in bytes a second,
//! which follows from the stream's measured *load*, and a *loss* of detail. For each series, the loss is the
//! tolerance over the policy's, plus the period over the policy's.
//!
//! Allocation is by a Lagrange multiplier, the *price* of a byte: every stream picks the least
//! `loss + price × cost`, at the lowest price at which the costs fit. A last byte then narrows the intervals of
//! answers equally wherever it is spent, which is the best that a budget can buy.

use std::collections::BTreeMap;

use weir_cdm::decimal::Decimal;
use weir_cdm::frame::coarsened;
use weir_cdm::policy::Tolerance;
use weir_cdm::schedule::Schedule;
use weir_cdm::time::SECOND;

use super::constraints::Constraints;
use super::input::{GatewayInput, StreamInput};
use crate::model::controller::{ELASTICITY, FRAME_BYTES, Load, TOTAL_BYTES, seconds};

/// Coarseness goes from 1 up to 64, in this many steps of a quarter of a doubling.
const COARSENESS_STEPS: i32 = 24;
/// Sending totals alone counts as this coarseness.
const TOTALS_ONLY: f64 = 128.0;
/// Steady streams keep their periods, unless other periods would bring the total loss down to this part.
const WORTH_CHANGING: f64 = 0.85;
/// A rate is ample if the dearest choices take at most this part of it. The margin keeps a budget that
/// is just enough from swinging between keeping periods and changing them.
const AMPLE: f64 = 0.9;
/// A price at which every stream picks its cheapest choice.
const MAX_PRICE: f64 = 1e18;
const PRICE_BISECTIONS: usize = 20;

/// For each measure of a stream, the coarseness past which its tolerance grows no more, because it has reached a ceiling.
pub(super) struct CoarsenessCaps(Vec<f64>);

impl CoarsenessCaps {
    /// `ceilings` are those that queries set. They take the place of the policy's own.
    pub fn new(stream: &StreamInput, ceilings: &BTreeMap<String, Tolerance>) -> Self {
        let policy = &stream.policy.parsed;
        let ratio = |ceiling: Decimal, own: Decimal| {
            if own.is_zero() { 0.0 } else { ceiling.to_f64() / own.to_f64() }
        };
        let cap = |measure: &String| {
            let own =
                coarsened(policy.tolerance.get(measure).copied().unwrap_or_default(), policy.coarseness);
            if own.is_lossless() {
                return 1.0;
            }
            let Some(ceiling) = ceilings.get(measure).or(policy.tolerance_ceiling.get(measure)) else {
                return f64::INFINITY;
            };
            // The lower bound is there because no tolerance, however fine, costs more than the readings themselves.
            ratio(ceiling.absolute, own.absolute).max(ratio(ceiling.relative, own.relative)).max(1.0 / 64.0)
        };
        let caps: Vec<_> = stream.measures.iter().map(cap).collect();
        Self(if caps.is_empty() { vec![f64::INFINITY] } else { caps })
    }

    /// Returns the mean, over the measures, of the capped coarseness raised to `power`.
    fn mean(&self, coarseness: f64, power: f64) -> f64 {
        self.0.iter().map(|cap| cap.min(coarseness).powf(power)).sum::<f64>() / self.0.len() as f64
    }

    /// Returns the bytes of items at this coarseness, as a multiple of their bytes at the policy's own tolerances.
    pub fn relative_bytes(&self, coarseness: f64) -> f64 {
        self.mean(coarseness, -ELASTICITY)
    }
}

#[derive(Clone, Copy, Debug)]
struct Choice<T> {
    value: T,
    loss: f64,
    /// In bytes a second.
    cost: f64,
}

/// The choices that are open to one stream. Each list begins with what is chosen so far, and goes on
/// to what is cheaper. Choosing drops the dearer entries, so a second budget can only tighten the first one's choice.
#[derive(Clone, Debug)]
pub(super) struct CostCurve {
    /// In nanoseconds.
    periods: Vec<Choice<i64>>,
    coarseness: Vec<Choice<f64>>,
    /// The period in force, if the stream's load is steady.
    steady_period: Option<i64>,
}

impl CostCurve {
    /// A stream whose load has not been measured is taken to cost nothing.
    pub fn new(
        stream: &StreamInput,
        constraints: &Constraints,
        load: Option<Load>,
        gateway: &GatewayInput,
        period_in_force: i64,
    ) -> Self {
        let load = load.unwrap_or(Load {
            series_per_frame: 1.0,
            readings_per_second: 0.0,
            item_bytes_per_reading: 0.0,
            sparse_frames_per_second: None,
            is_steady: false,
        });
        let policy = &stream.policy.parsed;
        let caps = CoarsenessCaps::new(stream, &constraints.ceilings);
        let weight = load.series_per_frame * policy.priority.weight();
        let is_prompt = Schedule::new(policy).is_prompt();
        let periods = constraints.periods.iter().map(|&period| {
            // A prompt stream is cut every second, so a longer period saves it no frames.
            let cut_interval = if is_prompt { period.min(SECOND) } else { period };
            // A period without a reading has no frame, and a series without one has no total.
            let frames_per_second = (1.0 / seconds(cut_interval))
                .min(load.readings_per_second)
                .min(load.sparse_frames_per_second.unwrap_or(f64::MAX));
            let totals_per_second = (load.series_per_frame * frames_per_second).min(load.readings_per_second);
            let tariff = gateway.tariff(stream, cut_interval);
            Choice {
                value: period,
                loss: weight * (period as f64 / policy.period.nanos() as f64).max(1.0),
                cost: frames_per_second * tariff.billed(FRAME_BYTES as usize) as f64
                    + totals_per_second * TOTAL_BYTES,
            }
        });
        let steps = if stream.pinned { 0 } else { COARSENESS_STEPS };
        let with_items = (0..=steps).map(|step| {
            let value = (f64::from(step) / 4.0).exp2();
            let cost = load.readings_per_second * load.item_bytes_per_reading * caps.relative_bytes(value);
            Choice { value, loss: weight * caps.mean(value, 1.0), cost }
        });
        let totals_only = Choice { value: TOTALS_ONLY, loss: weight * TOTALS_ONLY, cost: 0.0 };
        Self {
            steady_period: load.is_steady.then_some(period_in_force),
            periods: periods.collect(),
            coarseness: with_items.chain((!constraints.needs_items).then_some(totals_only)).collect(),
        }
    }

    /// Returns the chosen period, in nanoseconds.
    pub fn period(&self) -> i64 {
        self.periods[0].value
    }

    /// Returns the chosen coarseness.
    pub fn coarseness(&self) -> f64 {
        self.coarseness[0].value
    }

    /// Returns the cost of what is chosen, in bytes a second.
    pub fn cost(&self) -> f64 {
        self.periods[0].cost + self.coarseness[0].cost
    }

    /// Returns the cost of the cheapest choices, in bytes a second.
    pub fn min_cost(&self) -> f64 {
        self.cost_at(MAX_PRICE)
    }

    fn loss(&self) -> f64 {
        self.periods[0].loss + self.coarseness[0].loss
    }

    /// Returns a copy whose only period is the one in force, if the stream is steady and that is still allowed.
    fn with_steady_period(&self) -> Self {
        match self.periods.iter().find(|choice| Some(choice.value) == self.steady_period) {
            Some(&steady) => Self { periods: vec![steady], ..self.clone() },
            None => self.clone(),
        }
    }

    /// Returns the cost if both the period and the coarseness are picked at this price.
    fn cost_at(&self, price: f64) -> f64 {
        self.periods[best_index(&self.periods, price)].cost + self.coarseness_cost_at(price)
    }

    fn coarseness_cost_at(&self, price: f64) -> f64 {
        self.coarseness[best_index(&self.coarseness, price)].cost
    }
}

/// Returns the index of the choice with the least `loss + price × cost`.
fn best_index<T>(choices: &[Choice<T>], price: f64) -> usize {
    let total = |index: &usize| choices[*index].loss + price * choices[*index].cost;
    (0..choices.len()).min_by(|a, b| total(a).total_cmp(&total(b))).unwrap_or(0)
}

/// Has the curves choose what costs `rate` bytes a second at most, or else their cheapest.
///
/// It allocates twice, once with steady streams held to their periods and once freely. The free
/// allocation is taken only if the rate is ample, the other does not fit, or it is clearly better.
pub(super) fn allocate(curves: &mut [&mut CostCurve], rate: f64) {
    let is_ample = sum(curves, CostCurve::cost) <= AMPLE * rate;
    let all_periods: Vec<_> = curves.iter().map(|curve| curve.periods.clone()).collect();
    let mut steady: Vec<_> = curves.iter().map(|curve| curve.with_steady_period()).collect();
    let mut steady: Vec<_> = steady.iter_mut().collect();
    choose(&mut steady, rate);
    choose(curves, rate);
    if !is_ample
        && sum(&steady, CostCurve::cost) <= rate
        && sum(curves, CostCurve::loss) > WORTH_CHANGING * sum(&steady, CostCurve::loss)
    {
        for ((curve, steady), mut periods) in curves.iter_mut().zip(steady).zip(all_periods) {
            periods.retain(|choice| choice.value >= steady.period());
            curve.periods = periods;
            curve.coarseness = std::mem::take(&mut steady.coarseness);
        }
    }
}

fn sum(curves: &[&mut CostCurve], quantity: impl Fn(&CostCurve) -> f64) -> f64 {
    curves.iter().map(|curve| quantity(curve)).sum()
}

/// Chooses the periods, and then the coarseness. Periods come in large steps, so coarseness gets a
/// price of its own, which uses what they leave over.
fn choose(curves: &mut [&mut CostCurve], rate: f64) {
    let price = lowest_price(rate, |price| sum(curves, |curve| curve.cost_at(price)));
    for curve in curves.iter_mut() {
        curve.periods.drain(..best_index(&curve.periods, price));
    }
    let price = lowest_price(rate, |price| {
        sum(curves, |curve| curve.periods[0].cost + curve.coarseness_cost_at(price))
    });
    for curve in curves.iter_mut() {
        curve.coarseness.drain(..best_index(&curve.coarseness, price));
    }
}

/// Returns about the lowest price at which the cost fits the rate, by bisection on a logarithmic scale.
fn lowest_price(rate: f64, cost_at: impl Fn(f64) -> f64) -> f64 {
    let mut low = 1.0 / MAX_PRICE;
    let mut high = MAX_PRICE;
    for _ in 0..PRICE_BISECTIONS {
        let price = (low * high).sqrt();
        if cost_at(price) <= rate {
            high = price;
        } else {
            low = price;
        }
    }
    high
}

//! What a stream can be steered to, with the bytes and the width that each choice comes to.
//!
//! A choice's loss is its tolerance over the policy's, plus its period over the policy's, for each
//! series. At one price for a byte, every stream picks the least loss plus cost. A last byte then
//! narrows intervals equally wherever it is spent, which is the best that a budget can buy.

use std::collections::BTreeMap;

use weir_cdm::billing::Tariff;
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::coarsened;
use weir_cdm::policy::Tolerance;

use super::load::{ELASTICITY, FRAME_BYTES, Load, TOTAL_BYTES};
use super::terms::Terms;
use super::{Source, seconds};

/// Coarseness goes up to 64 in quarters of a doubling, and totals alone count as twice that.
const STEPS: i32 = 24;
const TOTALS_ONLY: f64 = 128.0;
/// The periods of steady streams are kept until others would bring the loss of all down to this part.
const WORTH_CHANGING: f64 = 0.85;

/// For each measure, the coarseness past which its tolerance stays as it is.
pub struct Caps(Vec<f64>);

impl Caps {
    pub fn new(source: &Source, ceilings: &BTreeMap<String, Tolerance>) -> Self {
        let policy = &source.policy.0;
        let cap = |measure: &String| {
            let own =
                coarsened(policy.tolerance.get(measure).copied().unwrap_or_default(), policy.coarseness);
            let ratio = |ceiling: &Tolerance, part: fn(&Tolerance) -> Decimal| {
                if part(&own).is_zero() { 0.0 } else { part(ceiling).to_f64() / part(&own).to_f64() }
            };
            match ceilings.get(measure).or(policy.tolerance_ceiling.get(measure)) {
                _ if own.is_lossless() => 1.0,
                None => f64::INFINITY,
                // No finer tolerance costs more than the readings themselves.
                Some(top) => ratio(top, |of| of.absolute).max(ratio(top, |of| of.relative)).max(1.0 / 64.0),
            }
        };
        let caps: Vec<_> = source.measures.iter().map(cap).collect();
        Self(if caps.is_empty() { vec![f64::INFINITY] } else { caps })
    }

    fn mean(&self, coarseness: f64, power: f64) -> f64 {
        self.0.iter().map(|cap| cap.min(coarseness).powf(power)).sum::<f64>() / self.0.len() as f64
    }

    /// Of items, against those at the policy's own tolerances.
    pub fn bytes(&self, coarseness: f64) -> f64 {
        self.mean(coarseness, -ELASTICITY)
    }
}

#[derive(Clone, Copy, Debug)]
struct Choice<T> {
    value: T,
    loss: f64,
    /// Bytes a second.
    cost: f64,
}

/// Both lists begin with what is chosen so far, and go on to what is cheaper.
#[derive(Clone, Debug)]
pub struct Menu {
    periods: Vec<Choice<i64>>,
    coarseness: Vec<Choice<f64>>,
    /// The period in force, if the stream is steady.
    settled: Option<i64>,
}

impl Menu {
    /// A stream that has not been measured is taken to cost nothing.
    pub fn new(source: &Source, terms: &Terms, load: Option<Load>, tariff: &Tariff, in_force: i64) -> Self {
        let load = load.unwrap_or(Load {
            series: 1.0,
            readings: 0.0,
            item_bytes: 0.0,
            sparse_frames: None,
            is_steady: false,
        });
        let (policy, caps) = (&source.policy.0, Caps::new(source, &terms.ceilings));
        let weight = load.series * policy.priority.weight();
        let periods = terms.periods.iter().map(|&period| {
            let frames =
                (1.0 / seconds(period)).min(load.readings).min(load.sparse_frames.unwrap_or(f64::MAX));
            let totals = (load.series * frames).min(load.readings);
            Choice {
                value: period,
                loss: weight * (period as f64 / policy.period.nanos() as f64).max(1.0),
                // The paper's αL/T.
                cost: frames * tariff.billed(FRAME_BYTES as usize) as f64 + totals * TOTAL_BYTES,
            }
        });
        let items = (0..=if source.pinned { 0 } else { STEPS }).map(|step| {
            let value = (f64::from(step) / 4.0).exp2();
            let cost = load.readings * load.item_bytes * caps.bytes(value);
            Choice { value, loss: weight * caps.mean(value, 1.0), cost }
        });
        let totals = Choice { value: TOTALS_ONLY, loss: weight * TOTALS_ONLY, cost: 0.0 };
        Self {
            settled: load.is_steady.then_some(in_force),
            periods: periods.collect(),
            coarseness: items.chain((!terms.needs_items).then_some(totals)).collect(),
        }
    }

    pub fn period(&self) -> i64 {
        self.periods[0].value
    }

    pub fn coarseness(&self) -> f64 {
        self.coarseness[0].value
    }

    pub fn cost(&self) -> f64 {
        self.periods[0].cost + self.coarseness[0].cost
    }

    pub fn least_cost(&self) -> f64 {
        self.cost_at(HIGHEST_PRICE, false)
    }

    fn loss(&self) -> f64 {
        self.periods[0].loss + self.coarseness[0].loss
    }

    fn keeping_its_period(&self) -> Self {
        let kept = self.periods.iter().find(|choice| Some(choice.value) == self.settled);
        Self { periods: kept.map_or_else(|| self.periods.clone(), |kept| vec![*kept]), ..self.clone() }
    }

    fn cost_at(&self, price: f64, period_is_chosen: bool) -> f64 {
        let period = if period_is_chosen { 0 } else { best(&self.periods, price) };
        self.periods[period].cost + self.coarseness[best(&self.coarseness, price)].cost
    }
}

const HIGHEST_PRICE: f64 = 1e18;

fn best<T>(choices: &[Choice<T>], price: f64) -> usize {
    let total = |index: &usize| choices[*index].loss + price * choices[*index].cost;
    (0..choices.len()).min_by(|a, b| total(a).total_cmp(&total(b))).unwrap_or(0)
}

/// Has the menus choose what comes to `rate` at most, or else the cheapest.
pub fn buy(menus: &mut [&mut Menu], rate: f64) {
    let sum = |menus: &[&mut Menu], of: fn(&Menu) -> f64| menus.iter().map(|menu| of(menu)).sum::<f64>();
    // The margin keeps a budget that is just enough from swinging between the two.
    let is_ample = sum(menus, Menu::cost) <= 0.9 * rate;
    let all_periods: Vec<_> = menus.iter().map(|menu| menu.periods.clone()).collect();
    let mut kept: Vec<_> = menus.iter().map(|menu| menu.keeping_its_period()).collect();
    let mut kept: Vec<_> = kept.iter_mut().collect();
    choose(&mut kept, rate);
    choose(menus, rate);
    if !is_ample
        && sum(&kept, Menu::cost) <= rate
        && sum(menus, Menu::loss) > WORTH_CHANGING * sum(&kept, Menu::loss)
    {
        for ((menu, kept), mut periods) in menus.iter_mut().zip(kept).zip(all_periods) {
            periods.retain(|choice| choice.value >= kept.period());
            (menu.periods, menu.coarseness) = (periods, std::mem::take(&mut kept.coarseness));
        }
    }
}

fn choose(menus: &mut [&mut Menu], rate: f64) {
    // Periods come in large steps, so tolerances are priced again to use what those leave over.
    for period_is_chosen in [false, true] {
        let (mut low, mut high) = (1.0 / HIGHEST_PRICE, HIGHEST_PRICE);
        for _ in 0..20 {
            let price = (low * high).sqrt();
            let cost: f64 = menus.iter().map(|menu| menu.cost_at(price, period_is_chosen)).sum();
            *if cost <= rate { &mut high } else { &mut low } = price;
        }
        for menu in menus.iter_mut() {
            if period_is_chosen {
                menu.coarseness.drain(..best(&menu.coarseness, high));
            } else {
                menu.periods.drain(..best(&menu.periods, high));
            }
        }
    }
}

//! Fitting streams into one budget, and saying what had to give.

use std::collections::{BTreeMap, BTreeSet};

use weir_cdm::billing::Tariff;
use weir_cdm::policy::Steering;
use weir_cdm::units::{Budget, Span};

use super::load::Load;
use super::menu::{self, Menu};
use super::terms::{Demand, Slack, Terms};
use super::{Record, Site, Source, seconds, usual_pace};
use crate::api::Conflict;

/// A demand that was loosened is taken up again only if it fits in this part of the budget.
const MARGIN: f64 = 0.85;

/// One stream at one gateway, as a round works on it.
pub struct Lane<'a> {
    pub site: usize,
    pub gateway: &'a str,
    pub source: &'a Source,
    pub demands: Vec<&'a Demand>,
    pub in_force: Steering,
    pub load: Option<Load>,
    tariff: Tariff,
    slack_before: Slack,
    pub slack: Slack,
    pub terms: Terms,
    pub menu: Menu,
    /// The budget that last made it cheaper.
    pub bound_by: Option<String>,
}

impl<'a> Lane<'a> {
    pub fn new(
        index: usize,
        site: &'a Site,
        record: &Record,
        source: &'a Source,
        demands: &'a [Demand],
    ) -> Self {
        let policy = &source.policy.0;
        let applies = |demand: &&Demand| {
            demand.stream == policy.name
                && demand.gateways.as_ref().is_none_or(|only| only.contains(&site.id))
        };
        let demands: Vec<_> = demands.iter().filter(applies).collect();
        let memory = record.streams.get(&policy.name).copied().unwrap_or_default();
        let in_force = record.steer.streams.get(&policy.name).cloned().unwrap_or_default();
        let (terms, tariff) =
            (Terms::new(source, &demands, Slack::default()), Tariff::new(&site.id, &policy.name));
        let period = in_force.period.unwrap_or(policy.period).nanos();
        Self {
            site: index,
            gateway: &site.id,
            source,
            menu: Menu::new(source, &terms, memory.gauge.load, &tariff, period),
            demands,
            in_force,
            load: memory.gauge.load,
            tariff,
            slack_before: memory.slack,
            slack: Slack::default(),
            terms,
            bound_by: None,
        }
    }

    pub fn name(&self) -> &'a str {
        &self.source.policy.0.name
    }

    fn under(&self, slack: Slack) -> (Terms, Menu) {
        let terms = Terms::new(self.source, &self.demands, self.slack.or(slack));
        let period = self.in_force.period.unwrap_or(self.source.policy.0.period).nanos();
        let menu = Menu::new(self.source, &terms, self.load, &self.tariff, period);
        (terms, menu)
    }

    fn least_cost(&self, slack: Slack) -> f64 {
        if self.slack.or(slack) == self.slack {
            self.menu.least_cost()
        } else {
            self.under(slack).1.least_cost()
        }
    }
}

/// A gateway's budget, or the pool.
pub struct Scope {
    pub name: String,
    pub budget: Budget,
    /// Bytes a second for frames.
    pub rate: f64,
}

/// By stream. A query is met at all gateways or not at all, so they are loosened together.
type Slacks<'a> = BTreeMap<&'a str, Slack>;

fn least_cost(lanes: &[&mut Lane<'_>], slacks: &Slacks<'_>) -> f64 {
    lanes.iter().filter_map(|lane| Some(lane.least_cost(*slacks.get(lane.name())?))).sum()
}

/// Each step loosens what saves most, until the streams fit or nothing saves more. Queries yield before ceilings.
fn loosened<'a>(lanes: &[&mut Lane<'a>], rate: f64) -> Slacks<'a> {
    let mut slacks: Slacks<'_> = lanes.iter().map(|lane| (lane.name(), Slack::default())).collect();
    while least_cost(lanes, &slacks) > rate {
        let first_saving = |name: &'a str, steps: &mut dyn Iterator<Item = Slack>| {
            let cost = |slack| least_cost(lanes, &[(name, slack)].into());
            let before = cost(slacks[name]);
            steps.map(|slack| (before - cost(slack), name, slack)).find(|step| step.0 > before * 1e-6)
        };
        let of_queries = slacks.iter().flat_map(|(&name, &slack)| {
            let mut precisions =
                (slack.precision + 1..=Slack::NO_PRECISION).map(|precision| Slack { precision, ..slack });
            let mut delays = (slack.delay + 1..=Slack::NO_DELAY).map(|delay| Slack { delay, ..slack });
            // Where both hold the period down, neither saves anything alone.
            let mut both = delays.clone().map(|slack| Slack { precision: Slack::NO_PRECISION, ..slack });
            match [first_saving(name, &mut precisions), first_saving(name, &mut delays)] {
                [None, None] => [first_saving(name, &mut both), None],
                steps => steps,
            }
        });
        let of_ceilings = slacks.iter().filter_map(|(&name, &slack)| {
            first_saving(name, &mut std::iter::once(Slack { ceilings: true, ..slack }))
        });
        let by_saving = |a: &(f64, &str, Slack), b: &(f64, &str, Slack)| a.0.total_cmp(&b.0);
        match of_queries.flatten().max_by(by_saving).or_else(|| of_ceilings.max_by(by_saving)) {
            Some((_, name, slack)) => slacks.insert(name, slack),
            None => break,
        };
    }
    slacks
}

impl Scope {
    pub fn fit(&self, lanes: &mut [&mut Lane<'_>]) -> Option<Conflict> {
        let mut before = Slacks::new();
        for lane in lanes.iter() {
            let slack = before.entry(lane.name()).or_default();
            *slack = slack.or(lane.slack_before);
        }
        let needed: f64 = lanes.iter().map(|lane| lane.menu.least_cost()).sum();
        let is_strict = before.values().all(|slack| *slack == Slack::default());
        let mut slacks = loosened(lanes, if is_strict { self.rate } else { MARGIN * self.rate });
        let is_no_stricter = slacks.iter().all(|(name, slack)| slack.or(before[name]) == *slack);
        if is_no_stricter && least_cost(lanes, &before) <= self.rate {
            slacks = before;
        }
        let conflict = self.conflict(lanes, &slacks, needed);
        for lane in lanes.iter_mut() {
            let slack = lane.slack.or(slacks[lane.name()]);
            if slack != lane.slack {
                (lane.terms, lane.menu) = lane.under(slack);
                (lane.slack, lane.bound_by) = (slack, Some(self.name.clone()));
            }
        }
        let costs: Vec<_> = lanes.iter().map(|lane| lane.menu.cost()).collect();
        menu::buy(&mut lanes.iter_mut().map(|lane| &mut lane.menu).collect::<Vec<_>>(), self.rate);
        for (lane, _) in lanes.iter_mut().zip(costs).filter(|(lane, before)| lane.menu.cost() < *before) {
            lane.bound_by = Some(self.name.clone());
        }
        conflict
    }

    fn conflict(&self, lanes: &[&mut Lane<'_>], slacks: &Slacks<'_>, needed: f64) -> Option<Conflict> {
        let (mut queries, mut gateways, mut eased) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let fits = least_cost(lanes, slacks) <= self.rate;
        for lane in lanes {
            let (slack, all) = (lane.slack.or(slacks[lane.name()]), &lane.demands);
            let mut ease = |query: Option<&String>, what: String| {
                queries.extend(query.cloned());
                gateways.insert(lane.gateway.to_owned());
                eased.insert(what);
            };
            for demand in all.iter().filter(|_| !lane.source.pinned) {
                let (query, name) = (Some(&demand.query), &demand.query);
                match slack.precision_of(demand, all) {
                    same if same == lane.slack.precision_of(demand, all) => {}
                    Some(width) => ease(query, format!("a precision of {width} for {name}")),
                    None => ease(query, format!("no precision for {name}")),
                }
                match slack.delay_of(demand, all) {
                    same if same == lane.slack.delay_of(demand, all) => {}
                    Some(delay) => ease(query, format!("a delay of {} for {name}", Span::from_nanos(delay))),
                    None => ease(query, format!("no delay for {name}")),
                }
            }
            if slack.ceilings != lane.slack.ceilings {
                let obstacle = if lane.source.pinned { "pin" } else { "tolerance ceilings" };
                ease(None, format!("totals alone for {}, despite its {obstacle}", lane.name()));
            }
            if !fits {
                ease(None, "periods that the gateway lengthens by itself".into());
            }
        }
        let over = |rate: f64| Budget {
            bytes: (rate.max(0.0) * seconds(self.budget.length())) as u64,
            ..self.budget
        };
        let lacking = (needed / MARGIN - self.rate).max(0.0) / usual_pace(self.budget);
        let enough =
            Budget { bytes: (self.budget.bytes as f64 * (1.0 + 1.1 * lacking)) as u64, ..self.budget };
        (!eased.is_empty()).then(|| Conflict {
            queries: queries.into_iter().collect(),
            gateways: gateways.into_iter().collect(),
            cause: format!(
                "{} leaves {} for frames, and what is asked needs {}",
                self.name,
                over(self.rate).rounded(),
                over(needed / MARGIN).rounded()
            ),
            remedy: format!(
                "a budget of {} would fit; so would what is in force meanwhile: {}",
                enough.rounded(),
                Vec::from_iter(eased).join(", ")
            ),
        })
    }
}

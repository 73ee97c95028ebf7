//! Fits streams into one budget of bytes, and says which demands of continuous queries had to give way.
//!
//! A stream costs less if it is sent less often (a longer *period*) or its readings are merged with more error (a
//! coarser *tolerance*), and its *curve* prices those choices. A query's *demand* limits them by a *delay*, how
//! soon it wants answers, and a *precision*, how wide their intervals may be. If even the cheapest choices allowed
//! cost too much, demands are *relaxed*: precisions and delays are doubled, and in the end dropped. Last to give
//! way are the user's own *ceilings* on tolerances, and *pins*, which tell the controller to leave a stream alone.
//! The user is then shown a *conflict*. All rates and costs are in bytes a second.

use std::collections::{BTreeMap, BTreeSet};

use weir_cdm::policy::Steering;
use weir_cdm::units::{Budget, Span};

use super::constraints::{Constraints, relaxed_delay, relaxed_precision};
use super::cost_curve::{self, CostCurve};
use super::input::{Demand, GatewayInput, StreamInput};
use super::pace::even_rate;
use crate::model::controller::{ControllerState, Load, Relaxation, StoredConflict, seconds};

/// A demand that was relaxed is restored only if it fits in this part of the rate, so that it does not flap.
const RESTORE_MARGIN: f64 = 0.85;

/// One stream at one gateway, as a round works on it.
pub(super) struct StreamPlan<'a> {
    /// The gateway's place in the round's input.
    pub gateway_index: usize,
    pub gateway: &'a str,
    pub stream: &'a StreamInput,
    /// The demands that apply to this stream at this gateway.
    pub demands: Vec<&'a Demand>,
    /// The steering that the last round ordered.
    pub in_force: Steering,
    pub load: Option<Load>,
    gateway_input: &'a GatewayInput,
    last_rounds_relaxation: Relaxation,
    pub relaxation: Relaxation,
    pub constraints: Constraints,
    pub curve: CostCurve,
    /// The name of the allowance that last made the stream cheaper.
    pub limited_by: Option<String>,
}

impl<'a> StreamPlan<'a> {
    /// Returns a plan with nothing relaxed, and the dearest choice that the demands allow.
    pub fn new(
        gateway_index: usize,
        gateway: &'a GatewayInput,
        state: &ControllerState,
        stream: &'a StreamInput,
        all_demands: &'a [Demand],
    ) -> Self {
        let policy = &stream.policy.parsed;
        let applies = |demand: &&Demand| {
            demand.stream == policy.name
                && demand.gateways.as_ref().is_none_or(|only| only.contains(&gateway.id))
        };
        let demands: Vec<_> = all_demands.iter().filter(applies).collect();
        let stream_state = state.streams.get(&policy.name).copied().unwrap_or_default();
        let load = stream_state.estimator.load;
        let in_force = state.steer.streams.get(&policy.name).cloned().unwrap_or_default();
        let constraints = Constraints::new(stream, &demands, Relaxation::default());
        let period = in_force.period.unwrap_or(policy.period).nanos();
        Self {
            gateway_index,
            gateway: &gateway.id,
            stream,
            curve: CostCurve::new(stream, &constraints, load, gateway, period),
            demands,
            in_force,
            load,
            gateway_input: gateway,
            last_rounds_relaxation: stream_state.relaxation,
            relaxation: Relaxation::default(),
            constraints,
            limited_by: None,
        }
    }

    /// Returns the stream's name.
    pub fn name(&self) -> &'a str {
        self.stream.name()
    }

    /// Returns the constraints and the curve that the stream would have if it were relaxed this far as well.
    fn with_relaxation(&self, relaxation: Relaxation) -> (Constraints, CostCurve) {
        let constraints = Constraints::new(self.stream, &self.demands, self.relaxation.union(relaxation));
        let period = self.in_force.period.unwrap_or(self.stream.policy.parsed.period).nanos();
        let curve = CostCurve::new(self.stream, &constraints, self.load, self.gateway_input, period);
        (constraints, curve)
    }

    /// Returns the cost of the cheapest choice if the stream were relaxed this far as well.
    fn min_cost(&self, relaxation: Relaxation) -> f64 {
        if self.relaxation.union(relaxation) == self.relaxation {
            return self.curve.min_cost();
        }
        let (_, curve) = self.with_relaxation(relaxation);
        curve.min_cost()
    }
}

/// By the stream's name. A query is met at all gateways or not at all, so streams of one name are relaxed together.
type Relaxations<'a> = BTreeMap<&'a str, Relaxation>;

/// Returns the least that the streams named in `relaxations` can cost under them.
fn min_cost(plans: &[&mut StreamPlan<'_>], relaxations: &Relaxations<'_>) -> f64 {
    plans.iter().filter_map(|plan| Some(plan.min_cost(*relaxations.get(plan.name())?))).sum()
}

/// A further relaxation of the streams of one name, and the cost that it saves.
struct RelaxationStep<'a> {
    stream: &'a str,
    relaxation: Relaxation,
    saving: f64,
}

/// Returns the first of the candidates that makes the streams of this name cheaper than `current` does.
fn first_saving_step<'a>(
    plans: &[&mut StreamPlan<'_>],
    stream: &'a str,
    current: Relaxation,
    candidates: impl IntoIterator<Item = Relaxation>,
) -> Option<RelaxationStep<'a>> {
    let cost = |relaxation| min_cost(plans, &[(stream, relaxation)].into());
    let before = cost(current);
    candidates
        .into_iter()
        .map(|relaxation| RelaxationStep { stream, relaxation, saving: before - cost(relaxation) })
        .find(|step| step.saving > before * 1e-6)
}

/// Returns the smallest relaxations of a stream's precision and of its delay that save anything.
fn query_steps<'a>(
    plans: &[&mut StreamPlan<'_>],
    stream: &'a str,
    current: Relaxation,
) -> Vec<RelaxationStep<'a>> {
    let precisions = (current.precision_doublings + 1..=Relaxation::NO_PRECISION)
        .map(|precision_doublings| Relaxation { precision_doublings, ..current });
    let delays = (current.delay_doublings + 1..=Relaxation::NO_DELAY)
        .map(|delay_doublings| Relaxation { delay_doublings, ..current });
    let mut steps = Vec::new();
    steps.extend(first_saving_step(plans, stream, current, precisions));
    steps.extend(first_saving_step(plans, stream, current, delays.clone()));
    if steps.is_empty() {
        // Where both hold the period down, neither saves anything alone.
        let both = delays.map(|delay| Relaxation { precision_doublings: Relaxation::NO_PRECISION, ..delay });
        steps.extend(first_saving_step(plans, stream, current, both));
    }
    steps
}

/// Relaxes greedily, each time by the step that saves most, until the streams fit or no step saves more.
/// The demands of queries give way before the ceilings and pins of policies.
fn relax_to_fit<'a>(plans: &[&mut StreamPlan<'a>], rate: f64) -> Relaxations<'a> {
    let by_saving = |a: &RelaxationStep<'_>, b: &RelaxationStep<'_>| a.saving.total_cmp(&b.saving);
    let mut relaxations: Relaxations<'_> =
        plans.iter().map(|plan| (plan.name(), Relaxation::default())).collect();
    while min_cost(plans, &relaxations) > rate {
        let of_queries =
            relaxations.iter().flat_map(|(&stream, &current)| query_steps(plans, stream, current));
        let of_ceilings = relaxations.iter().filter_map(|(&stream, &current)| {
            first_saving_step(plans, stream, current, [Relaxation { ignores_ceilings: true, ..current }])
        });
        let Some(step) = of_queries.max_by(by_saving).or_else(|| of_ceilings.max_by(by_saving)) else {
            break;
        };
        relaxations.insert(step.stream, step.relaxation);
    }
    relaxations
}

/// What a gateway's budget, or the pool, leaves for frames.
pub(super) struct Allowance {
    /// For the user, as in "the pool of 1MB/day".
    pub name: String,
    pub budget: Budget,
    pub rate: f64,
}

impl Allowance {
    /// Makes the plans cheap enough for this allowance. Returns a conflict if any demand had to give way.
    pub fn fit(&self, plans: &mut [&mut StreamPlan<'_>]) -> Option<StoredConflict> {
        let needed_rate: f64 = plans.iter().map(|plan| plan.curve.min_cost()).sum();
        let relaxations = self.choose_relaxations(plans);
        let conflict = self.conflict(plans, &relaxations, needed_rate);
        for plan in plans.iter_mut() {
            let relaxation = plan.relaxation.union(relaxations[plan.name()]);
            if relaxation != plan.relaxation {
                (plan.constraints, plan.curve) = plan.with_relaxation(relaxation);
                plan.relaxation = relaxation;
                plan.limited_by = Some(self.name.clone());
            }
        }
        let costs_before: Vec<_> = plans.iter().map(|plan| plan.curve.cost()).collect();
        cost_curve::allocate(
            &mut plans.iter_mut().map(|plan| &mut plan.curve).collect::<Vec<_>>(),
            self.rate,
        );
        for (plan, cost_before) in plans.iter_mut().zip(costs_before) {
            if plan.curve.cost() < cost_before {
                plan.limited_by = Some(self.name.clone());
            }
        }
        conflict
    }

    /// Returns how far to relax each stream. The last round's relaxations are kept while they fit,
    /// unless something stricter fits with a margin.
    fn choose_relaxations<'a>(&self, plans: &[&mut StreamPlan<'a>]) -> Relaxations<'a> {
        let mut before = Relaxations::new();
        for plan in plans {
            let relaxation = before.entry(plan.name()).or_default();
            *relaxation = relaxation.union(plan.last_rounds_relaxation);
        }
        let was_relaxed = before.values().any(|relaxation| *relaxation != Relaxation::default());
        let fresh = relax_to_fit(plans, if was_relaxed { RESTORE_MARGIN * self.rate } else { self.rate });
        let is_no_stricter =
            fresh.iter().all(|(name, relaxation)| relaxation.union(before[name]) == *relaxation);
        if is_no_stricter && min_cost(plans, &before) <= self.rate { before } else { fresh }
    }

    /// Returns the conflict that describes the relaxations. `needed_rate` is the least cost without them.
    fn conflict(
        &self,
        plans: &[&mut StreamPlan<'_>],
        relaxations: &Relaxations<'_>,
        needed_rate: f64,
    ) -> Option<StoredConflict> {
        let mut queries = BTreeSet::new();
        let mut gateways = BTreeSet::new();
        let mut concessions = BTreeSet::new();
        let fits = min_cost(plans, relaxations) <= self.rate;
        for plan in plans {
            let relaxation = plan.relaxation.union(relaxations[plan.name()]);
            let mut concede = |query: Option<&String>, concession: String| {
                queries.extend(query.cloned());
                gateways.insert(plan.gateway.to_owned());
                concessions.insert(concession);
            };
            for demand in plan.demands.iter().filter(|_| !plan.stream.pinned) {
                let name = &demand.query;
                // A demand that this allowance loosens no further than it already was is no concession.
                match relaxed_precision(demand, &plan.demands, relaxation) {
                    same if same == relaxed_precision(demand, &plan.demands, plan.relaxation) => {}
                    Some(width) => concede(Some(name), format!("a precision of {width} for {name}")),
                    None => concede(Some(name), format!("no precision for {name}")),
                }
                match relaxed_delay(demand, &plan.demands, relaxation) {
                    same if same == relaxed_delay(demand, &plan.demands, plan.relaxation) => {}
                    Some(delay) => {
                        concede(Some(name), format!("a delay of {} for {name}", Span::from_nanos(delay)))
                    }
                    None => concede(Some(name), format!("no delay for {name}")),
                }
            }
            if relaxation.ignores_ceilings != plan.relaxation.ignores_ceilings {
                let obstacle = if plan.stream.pinned { "pin" } else { "tolerance ceilings" };
                concede(None, format!("totals alone for {}, despite its {obstacle}", plan.name()));
            }
            if !fits {
                concede(None, "periods that the gateway lengthens by itself".into());
            }
        }
        if concessions.is_empty() {
            return None;
        }
        let as_budget = |rate: f64| Budget {
            bytes: (rate.max(0.0) * seconds(self.budget.length())) as u64,
            ..self.budget
        };
        // The suggested budget makes up the shortfall, and a tenth of that again.
        let shortfall = (needed_rate / RESTORE_MARGIN - self.rate).max(0.0) / even_rate(self.budget);
        let enough =
            Budget { bytes: (self.budget.bytes as f64 * (1.0 + 1.1 * shortfall)) as u64, ..self.budget };
        Some(StoredConflict {
            queries: queries.into_iter().collect(),
            gateways: gateways.into_iter().collect(),
            cause: format!(
                "{} leaves {} for frames, and what is asked needs {}",
                self.name,
                as_budget(self.rate).rounded(),
                as_budget(needed_rate / RESTORE_MARGIN).rounded()
            ),
            remedy: format!(
                "a budget of {} would fit; so would what is in force meanwhile: {}",
                enough.rounded(),
                Vec::from_iter(concessions).join(", ")
            ),
        })
    }
}

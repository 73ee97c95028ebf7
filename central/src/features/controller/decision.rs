//! The pure core of a round: [`decide`] works out every gateway's steering and budget.

use std::collections::BTreeMap;

use weir_cdm::control::{Grant, Spending, Steer};
use weir_cdm::policy::Steering;
use weir_cdm::time::{SECOND, Time, rfc3339};
use weir_cdm::units::Budget;

use super::fit::{Allowance, StreamPlan};
use super::input::{ControllerInput, GatewayInput};
use super::orders::{self, PlannedGrant};
use super::pace::{corrected_rate, even_rate};
use super::{load, pool};
use crate::model::GatewayState;
use crate::model::controller::{ControllerState, PoolShare, StoredConflict, StoredDecision};

/// What a round has to tell the user.
#[derive(Debug, Default)]
pub struct ControllerOutput {
    /// The changes made in this round.
    pub decisions: Vec<StoredDecision>,
    /// All the demands that cannot be met at present.
    pub conflicts: Vec<StoredConflict>,
}

/// Runs one round, and updates each gateway's `controller_state`. An order in it that has a new version is to be sent.
pub fn decide(input: &mut ControllerInput) -> ControllerOutput {
    let ControllerInput { now, pool, demands, gateways } = input;
    let now = *now;
    let mut output = ControllerOutput::default();
    // The gateways keep their old states until the end, as the round compares with those.
    let mut states: Vec<_> =
        gateways.iter().map(|gateway| with_new_loads(gateway, pool.is_some(), now)).collect();

    // The plans are in the order of their gateways.
    let mut plans = Vec::new();
    for (index, gateway) in gateways.iter().enumerate() {
        if gateway.state == GatewayState::Revoked {
            continue;
        }
        let first = plans.len();
        for stream in &gateway.streams {
            plans.push(StreamPlan::new(index, gateway, &states[index], stream, demands));
        }
        if let Some(allowance) = own_allowance(gateway, now) {
            output.conflicts.extend(allowance.fit(&mut plans[first..].iter_mut().collect::<Vec<_>>()));
        }
    }

    let mut grants: Vec<_> = gateways.iter().map(own_grant).collect();
    match pool {
        Some(pool) => {
            output.conflicts.extend(pool::divide(pool, gateways, &mut states, &mut plans, &mut grants, now))
        }
        None => states.iter_mut().for_each(|state| state.pool_share = PoolShare::default()),
    }

    let mut remaining_plans = &plans[..];
    for (index, grant) in grants.into_iter().enumerate() {
        let count = remaining_plans.iter().take_while(|plan| plan.gateway_index == index).count();
        let (own_plans, later_plans) = remaining_plans.split_at(count);
        remaining_plans = later_plans;
        if gateways[index].state != GatewayState::Revoked {
            update_order(&gateways[index], &mut states[index], grant, own_plans, &mut output, now);
        }
    }
    for (gateway, state) in gateways.iter_mut().zip(states) {
        gateway.controller_state = state;
    }
    output.conflicts = merge_conflicts(output.conflicts);
    output
}

/// Returns the gateway's state with its streams' loads estimated anew. Without a budget the loads are
/// dropped, because they matter to nothing and each new estimate costs a write.
fn with_new_loads(gateway: &GatewayInput, has_pool: bool, now: Time) -> ControllerState {
    let before = &gateway.controller_state;
    let mut streams = BTreeMap::new();
    if has_pool || gateway.has_budget() {
        for stream in &gateway.streams {
            let mut state = before.streams.get(stream.name()).copied().unwrap_or_default();
            load::update(&mut state.estimator, gateway, stream, now);
            streams.insert(stream.name().to_owned(), state);
        }
    }
    ControllerState { steer: before.steer.clone(), pool_share: before.pool_share, streams }
}

/// Returns the grant of the gateway's own budget at central. For a member of the pool, the pool replaces it.
fn own_grant(gateway: &GatewayInput) -> PlannedGrant {
    let reason = if gateway.budget.is_some() { "a user set it" } else { "a user removed it" };
    PlannedGrant { grant: gateway.budget.map(|budget| Grant { budget, quota: None }), reason: reason.into() }
}

/// Returns the tighter of the gateway's budget at central and the budget in its config file. `None` if it has neither.
fn own_allowance(gateway: &GatewayInput, now: Time) -> Option<Allowance> {
    let allowance = |name: &str, budget: Budget, reported: Option<Spending>| {
        let current = reported.filter(|spending| spending.window == budget.window(now).start);
        let unspent = Spending::plannable(budget.bytes) - current.map_or(0, |spending| spending.spent) as f64;
        // Only a debt changes the plan, as the gateway spends a surplus by itself.
        let rate = corrected_rate(even_rate(budget), unspent, budget, now).min(even_rate(budget));
        Allowance {
            name: format!("{name} of {}", budget.rounded()),
            budget,
            rate: rate - gateway.upkeep_rate(),
        }
    };
    let report = &gateway.report;
    let at_central = gateway.budget.map(|budget| allowance("its budget", budget, report.granted));
    let in_config = report
        .own_budget
        .map(|(budget, spending)| allowance("the budget in its config file", budget, Some(spending)));
    at_central.into_iter().chain(in_config).min_by(|a, b| a.rate.total_cmp(&b.rate))
}

/// Builds a gateway's order from its grant and its streams' plans. If that differs from its last order,
/// it takes that one's place under a new version.
fn update_order(
    gateway: &GatewayInput,
    state: &mut ControllerState,
    grant: PlannedGrant,
    plans: &[StreamPlan<'_>],
    output: &mut ControllerOutput,
    now: Time,
) {
    let mut steer = Steer { version: state.steer.version, grant: grant.grant, streams: BTreeMap::new() };
    let mut changes: Vec<_> = orders::describe_grant(state.steer.grant, grant).into_iter().collect();
    for plan in plans {
        let steering = orders::steering(plan, &mut output.conflicts);
        changes.extend(orders::describe_steering(plan, &steering));
        if let Some(stream_state) = state.streams.get_mut(plan.name()) {
            stream_state.relaxation = plan.relaxation;
        }
        if steering != Steering::default() {
            steer.streams.insert(plan.name().into(), steering);
        }
    }
    // A later version at the gateway means that this store came from a backup.
    if steer != state.steer || gateway.report.steering > steer.version {
        steer.version = steer.version.max(gateway.report.steering) + 1;
        state.steer = steer;
    }
    output.decisions.extend(changes.into_iter().map(|change| StoredDecision {
        time: rfc3339(now - now % SECOND),
        gateway: gateway.id.clone(),
        stream: change.stream,
        change: change.description,
        reason: change.reason,
    }));
}

/// Makes one conflict of those that differ only in their gateways.
fn merge_conflicts(conflicts: Vec<StoredConflict>) -> Vec<StoredConflict> {
    let mut merged = BTreeMap::<_, Vec<_>>::new();
    for StoredConflict { queries, gateways, cause, remedy } in conflicts {
        merged.entry((queries, cause, remedy)).or_default().extend(gateways);
    }
    merged
        .into_iter()
        .map(|((queries, cause, remedy), gateways)| StoredConflict { queries, gateways, cause, remedy })
        .collect()
}

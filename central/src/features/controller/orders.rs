//! Turns a round's plan for a stream into the steering that is sent, and puts each change and its reason into words.

use weir_cdm::control::Grant;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{Detail, Policy, Steering};
use weir_cdm::units::{Size, Span};

use super::constraints::{is_timely, relaxed_delay, relaxed_precision, tolerance_floor};
use super::fit::StreamPlan;
use super::input::Demand;
use crate::model::continuous::Sharpening;
use crate::model::controller::StoredConflict;

/// The budget that a gateway is to be given, if any, and the reason to log if that is a change.
pub(super) struct PlannedGrant {
    pub grant: Option<Grant>,
    pub reason: String,
}

/// One change to a gateway's order, in words for the user.
pub(super) struct OrderChange {
    /// `None` for a change to the gateway's budget.
    pub stream: Option<String>,
    pub description: String,
    pub reason: String,
}

/// Why a demand cannot be met whatever the budget, and what the user could change.
struct Obstacle {
    cause: String,
    remedy: String,
}

/// Returns the steering for a stream, and adds the conflicts that no budget is to blame for.
pub(super) fn steering(plan: &StreamPlan<'_>, conflicts: &mut Vec<StoredConflict>) -> Steering {
    let policy = &plan.stream.policy;
    let mut steering = Steering {
        coarseness: coarseness(plan).filter(|_| !plan.stream.pinned),
        period: Some(Span::from_nanos(plan.curve.period())).filter(|period| *period != policy.parsed.period),
        ceilings: plan.constraints.ceilings.clone(),
        ..Steering::default()
    };
    // The gateway applies steering in the same way, and would refuse all of it for one fault.
    let validate = |steering: &Steering| {
        steering.apply(&policy.text).and_then(|text| Policy::from_toml(&text)).map(drop)
    };
    let mut add_conflict = |demand: &Demand, Obstacle { cause, remedy }| {
        let queries = vec![demand.query.clone()];
        conflicts.push(StoredConflict { queries, gateways: vec![plan.gateway.into()], cause, remedy });
    };
    // Alarms come first, as a measure may have only so many limits and thresholds.
    for demand in plan.demands.iter().filter(|demand| !demand.alarms.is_empty()) {
        let mut extended = steering.clone();
        extended.alarms.extend_from_slice(&demand.alarms);
        match validate(&extended) {
            Ok(()) => steering = extended,
            Err(error) => {
                let cause = format!("its alarm is not watched: {error}");
                add_conflict(demand, Obstacle { cause, remedy: "drop another alarm".into() });
            }
        }
    }
    for demand in &plan.demands {
        if let Some(obstacle) = obstacle(plan, demand) {
            add_conflict(demand, obstacle);
        }
        let mut extended = steering.clone();
        for (measure, value) in demand.thresholds.iter().filter(|_| !plan.stream.pinned) {
            let values = extended.thresholds.entry(measure.clone()).or_default();
            if !values.contains(value) {
                values.push(*value);
            }
        }
        if extended != steering && validate(&extended).is_ok() {
            steering = extended;
        }
    }
    steering
}

/// Returns the factor to order on the policy's tolerances. `None` leaves them as they are.
///
/// It is a power of two up to 32, somewhat finer than the plan, because the gateway coarsens further by
/// itself, frame by frame. So the factor in force stays until the plan is far from it, and further
/// still for a stream whose load only drifts.
fn coarseness(plan: &StreamPlan<'_>) -> Option<Decimal> {
    let in_force = plan.in_force.coarseness;
    let planned = plan.curve.coarseness();
    let near_enough = if plan.load.is_some_and(|load| load.is_steady) { 0.7..12.0 } else { 1.0..4.0 };
    if near_enough.contains(&(planned / in_force.map_or(1.0, Decimal::to_f64))) {
        return in_force;
    }
    let power = (planned / 2.0).log2().floor() as i32;
    (power > 0).then(|| Decimal::new(1 << power.min(5), 0))
}

/// Returns what keeps a demand from being met, apart from budgets.
fn obstacle(plan: &StreamPlan<'_>, demand: &Demand) -> Option<Obstacle> {
    let policy = &plan.stream.policy.parsed;
    let name = plan.name();
    let period = plan.curve.period();
    let delay = relaxed_delay(demand, &plan.demands, plan.relaxation);
    let precision = relaxed_precision(demand, &plan.demands, plan.relaxation);
    let is_late = delay.is_some_and(|delay| !is_timely(policy, period, demand, delay));
    let is_misaligned = precision.is_some() && demand.alignment_nanos % period != 0;
    let item_width = |tolerance: Decimal| tolerance.times(Decimal::new(2, 0));
    let is_too_wide = |tolerance: Decimal| precision.is_some_and(|width| item_width(tolerance) > width);
    let is_coarse =
        demand.measures.iter().any(|measure| is_too_wide(policy.tolerance_in_force(measure).absolute));
    if plan.stream.pinned && (is_late || is_misaligned || is_coarse || demand.halvings > 0) {
        return Some(Obstacle {
            cause: format!("the policy of {name} is pinned"),
            remedy: format!("`weir policy unpin {name}` lets it change"),
        });
    }
    if is_late || is_misaligned {
        let remedy =
            if is_late { "a delay of twice that would fit" } else { "windows of whole periods would fit" };
        return Some(Obstacle {
            cause: format!("{name} can have no period that suits it, and has {}", Span::from_nanos(period)),
            remedy: remedy.into(),
        });
    }
    if precision.is_some() && !demand.measures.is_empty() && policy.detail == Detail::Totals {
        return Some(Obstacle {
            cause: format!("the policy of {name} sends totals alone"),
            remedy: "another `detail` would fit".into(),
        });
    }
    let floors = demand.measures.iter().map(|measure| (tolerance_floor(policy, measure).absolute, measure));
    if let Some((floor, measure)) = floors.max()
        && is_coarse
        && is_too_wide(floor)
    {
        return Some(Obstacle {
            cause: format!("the policy of {name} allows {measure} no finer tolerance than {floor}"),
            remedy: format!("a precision of {} would fit", item_width(floor)),
        });
    }
    if precision.is_some() && demand.halvings > Sharpening::MAX_HALVINGS {
        return Some(Obstacle {
            cause: "its results stay too wide, however fine the tolerances".into(),
            remedy: "a looser precision would fit, and `weir query --within` fetches exact readings".into(),
        });
    }
    None
}

/// Describes the change to a gateway's budget. `None` if it stays as it is.
pub(super) fn describe_grant(before: Option<Grant>, after: PlannedGrant) -> Option<OrderChange> {
    if before == after.grant {
        return None;
    }
    let description = match after.grant {
        None => "no budget".into(),
        Some(Grant { budget, quota: None }) => format!("a budget of {}", budget.rounded()),
        Some(Grant { budget, quota: Some(quota) }) => {
            format!("a quota of {} until the pool renews, then {}", Size(quota.limit), budget.rounded())
        }
    };
    Some(OrderChange { stream: None, description, reason: after.reason })
}

/// Describes each way in which `after` differs from the steering in force.
pub(super) fn describe_steering(plan: &StreamPlan<'_>, after: &Steering) -> Vec<OrderChange> {
    let before = &plan.in_force;
    let to_fit_budget = plan.limited_by.as_ref().map(|budget| format!("to fit {budget}"));
    let mut changes = Vec::new();
    let mut add = |description: String, mut reasons: Vec<String>, is_subject_to_pin: bool| {
        if plan.stream.pinned && is_subject_to_pin {
            reasons = vec!["a user pinned the policy".into()];
        } else if reasons.is_empty() {
            reasons.push("no query or budget calls for another".into());
        }
        changes.push(OrderChange {
            stream: Some(plan.name().into()),
            description,
            reason: reasons.join("; "),
        });
    };

    let [old, new] =
        [before, after].map(|steering| steering.period.unwrap_or(plan.stream.policy.parsed.period));
    if old != new {
        let mut reasons = query_reasons(plan, |demand| match demand.delay_nanos {
            Some(delay) => Some(format!("wants answers within {}", Span::from_nanos(delay))),
            None => demand.precision.map(|_| "wants windows of whole periods".into()),
        });
        reasons.extend(to_fit_budget.clone());
        add(format!("period {new}, from {old}"), reasons, true);
    }

    let [old, new] = [before, after].map(|steering| steering.coarseness.unwrap_or(Decimal::ONE));
    if old != new {
        add(
            format!("tolerances {new} times the policy's, from {old}"),
            Vec::from_iter(to_fit_budget.clone()),
            true,
        );
    }

    if before.ceilings != after.ceilings {
        let mut reasons = query_reasons(plan, |demand| {
            let width = demand.precision.filter(|_| !demand.measures.is_empty())?;
            let missed = if demand.halvings > 0 { ", which its results missed" } else { "" };
            Some(format!("wants a precision of {width}{missed}"))
        });
        reasons.extend(to_fit_budget.filter(|_| plan.relaxation.precision_doublings > 0));
        let ceilings =
            after.ceilings.iter().map(|(measure, ceiling)| format!("{ceiling} at most for {measure}"));
        add(format!("tolerances {}", list(ceilings)), reasons, true);
    }

    if before.thresholds != after.thresholds {
        let thresholds = (after.thresholds.iter())
            .flat_map(|(measure, values)| values.iter().map(move |value| format!("{measure} at {value}")));
        let reasons = query_reasons(plan, |demand| {
            (!demand.thresholds.is_empty()).then(|| "compares with them".into())
        });
        add(format!("thresholds {}", list(thresholds)), reasons, true);
    }

    if before.alarms != after.alarms {
        let alarms = after
            .alarms
            .iter()
            .flat_map(|rule| rule.limits().map(move |limit| format!("{} {limit}", rule.measure)));
        let reasons = query_reasons(plan, |demand| (!demand.alarms.is_empty()).then(|| "is an alarm".into()));
        add(format!("alarms {}", list(alarms)), reasons, false);
    }
    changes
}

/// Returns a reason for each demand that `wish` has words for: the query's name, and then those words.
fn query_reasons(plan: &StreamPlan<'_>, wish: impl Fn(&Demand) -> Option<String>) -> Vec<String> {
    plan.demands.iter().filter_map(|demand| Some(format!("{} {}", demand.query, wish(demand)?))).collect()
}

/// Joins the settings that steering lays over a policy, or says that there are none.
fn list(settings: impl Iterator<Item = String>) -> String {
    let settings: Vec<_> = settings.collect();
    if settings.is_empty() { "as in the policy".into() } else { settings.join(", ") }
}

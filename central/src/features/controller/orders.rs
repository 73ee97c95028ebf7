//! From what a round chose to the steering that is sent, with each change and its reason in words.

use weir_cdm::control::Grant;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{Detail, Policy, Steering};
use weir_cdm::units::{Size, Span};

use super::fit::Lane;
use super::sharpening::SHARPEST;
use super::terms::{self, Demand};
use crate::api::Conflict;

/// The stream if there is one, what changes, and why.
pub type Change = (Option<String>, String, String);

/// Adds the conflicts that no budget is to blame for.
pub fn steering(lane: &Lane<'_>, conflicts: &mut Vec<Conflict>) -> Steering {
    let (policy, text) = &*lane.source.policy;
    let mut steering = Steering {
        coarseness: coarseness(lane).filter(|_| !lane.source.pinned),
        period: Some(Span::from_nanos(lane.menu.period())).filter(|period| *period != policy.period),
        ceilings: lane.terms.ceilings.clone(),
        ..Steering::default()
    };
    let is_accepted =
        |steering: &Steering| steering.apply(text).and_then(|text| Policy::from_toml(&text)).map(drop);
    let mut object = |demand: &Demand, (cause, remedy): (String, String)| {
        let (queries, gateways) = (vec![demand.query.clone()], vec![lane.gateway.into()]);
        conflicts.push(Conflict { queries, gateways, cause, remedy });
    };
    // Alarms come first, as a measure may have only so many limits and thresholds.
    for demand in lane.demands.iter().filter(|demand| !demand.alarms.is_empty()) {
        let more = Steering { alarms: [&steering.alarms[..], &demand.alarms].concat(), ..steering.clone() };
        match is_accepted(&more) {
            Ok(()) => steering = more,
            Err(error) => {
                object(demand, (format!("its alarm is not watched: {error}"), "drop another alarm".into()))
            }
        }
    }
    for demand in &lane.demands {
        obstacle(lane, demand).into_iter().for_each(|obstacle| object(demand, obstacle));
        let mut more = steering.clone();
        for (measure, value) in demand.thresholds.iter().filter(|_| !lane.source.pinned) {
            let values = more.thresholds.entry(measure.clone()).or_default();
            values.extend((!values.contains(value)).then_some(value));
        }
        if more != steering && is_accepted(&more).is_ok() {
            steering = more;
        }
    }
    steering
}

/// A power of two somewhat below what the budget affords. The gateway finds the rest frame by frame,
/// so this need not change until it is far off, and further still for a stream that only drifts.
fn coarseness(lane: &Lane<'_>) -> Option<Decimal> {
    let (in_force, planned) = (lane.in_force.coarseness, lane.menu.coarseness());
    let near = if lane.load.is_some_and(|load| load.is_steady) { 0.7..12.0 } else { 1.0..4.0 };
    if near.contains(&(planned / in_force.map_or(1.0, Decimal::to_f64))) {
        return in_force;
    }
    Some((planned / 2.0).log2().floor() as i32)
        .filter(|power| *power > 0)
        .map(|power| Decimal::new(1 << power.min(5), 0))
}

/// Why the policy does not let a demand be met, and what would.
fn obstacle(lane: &Lane<'_>, demand: &Demand) -> Option<(String, String)> {
    let (policy, name, period) = (&lane.source.policy.0, lane.name(), lane.menu.period());
    let (delay, precision) =
        (lane.slack.delay_of(demand, &lane.demands), lane.slack.precision_of(demand, &lane.demands));
    let is_late = delay.is_some_and(|delay| !terms::is_timely(policy, period, demand, delay));
    let is_misaligned = precision.is_some() && demand.alignment % period != 0;
    let is_wider =
        |tolerance: Decimal| precision.is_some_and(|width| tolerance.times(Decimal::new(2, 0)) > width);
    let is_coarse =
        demand.measures.iter().any(|measure| is_wider(policy.tolerance_in_force(measure).absolute));
    let period = Span::from_nanos(period);
    if lane.source.pinned && (is_late || is_misaligned || is_coarse || demand.sharpening > 0) {
        return Some((
            format!("the policy of {name} is pinned"),
            format!("`weir policy unpin {name}` lets it change"),
        ));
    }
    if is_late || is_misaligned {
        let remedy =
            if is_late { "a delay of twice that would fit" } else { "windows of whole periods would fit" };
        return Some((format!("{name} can have no period that suits it, and has {period}"), remedy.into()));
    }
    if precision.is_some() && !demand.measures.is_empty() && policy.detail == Detail::Totals {
        return Some((
            format!("the policy of {name} sends totals alone"),
            "another `detail` would fit".into(),
        ));
    }
    let floors = demand.measures.iter().map(|measure| (terms::floor(policy, measure).absolute, measure));
    if let Some((floor, measure)) = floors.max().filter(|(floor, _)| is_coarse && is_wider(*floor)) {
        return Some((
            format!("the policy of {name} allows {measure} no finer tolerance than {floor}"),
            format!("a precision of {} would fit", floor.times(Decimal::new(2, 0))),
        ));
    }
    (precision.is_some() && demand.sharpening > SHARPEST).then(|| {
        (
            "its results stay too wide, however fine the tolerances".into(),
            "a looser precision would fit, and `weir query --within` fetches exact readings".into(),
        )
    })
}

pub fn of_grant(before: Option<Grant>, after: Option<Grant>, reason: String) -> Option<Change> {
    let change = match after {
        None => "no budget".into(),
        Some(Grant { budget, quota: None }) => format!("a budget of {}", budget.rounded()),
        Some(Grant { budget, quota: Some(quota) }) => {
            format!("a quota of {} until the pool renews, then {}", Size(quota.limit), budget.rounded())
        }
    };
    (before != after).then_some((None, change, reason))
}

pub fn of_steering(lane: &Lane<'_>, after: &Steering) -> Vec<Change> {
    let (policy, before, mut changes) = (&lane.source.policy.0, &lane.in_force, Vec::new());
    let asks = |wish: &dyn Fn(&Demand) -> Option<String>| {
        let wishes =
            lane.demands.iter().filter_map(|demand| Some(format!("{} {}", demand.query, wish(demand)?)));
        Some(wishes.collect::<Vec<_>>().join("; ")).filter(|wishes| !wishes.is_empty())
    };
    let budget = lane.bound_by.as_ref().map(|budget| format!("to fit {budget}"));
    let mut note = |is_new: bool, change: String, reasons: [Option<String>; 2]| {
        let reasons: Vec<_> = reasons.into_iter().flatten().collect();
        let reason = match reasons.is_empty() {
            _ if lane.source.pinned && !change.starts_with("alarms") => "a user pinned the policy".into(),
            true => "no query or budget calls for another".into(),
            false => reasons.join("; "),
        };
        changes.extend(is_new.then(|| (Some(lane.name().into()), change, reason)));
    };
    let list =
        |items: Vec<String>| if items.is_empty() { "as in the policy".into() } else { items.join(", ") };

    let [old, new] = [before, after].map(|steering| steering.period.unwrap_or(policy.period));
    let timing = asks(&|demand| match (demand.delay, demand.precision) {
        (Some(delay), _) => Some(format!("wants answers within {}", Span::from_nanos(delay))),
        (None, precision) => precision.map(|_| "wants windows of whole periods".into()),
    });
    note(old != new, format!("period {new}, from {old}"), [timing, budget.clone()]);

    let [old, new] = [before, after].map(|steering| steering.coarseness.unwrap_or(Decimal::ONE));
    note(old != new, format!("tolerances {new} times the policy's, from {old}"), [budget.clone(), None]);

    let precision = asks(&|demand| {
        let missed = if demand.sharpening > 0 { ", which its results missed" } else { "" };
        demand
            .precision
            .filter(|_| !demand.measures.is_empty())
            .map(|width| format!("wants a precision of {width}{missed}"))
    });
    let ceilings = after.ceilings.iter().map(|(measure, ceiling)| format!("{ceiling} at most for {measure}"));
    let loosened = budget.filter(|_| lane.slack.precision > 0);
    note(
        before.ceilings != after.ceilings,
        format!("tolerances {}", list(ceilings.collect())),
        [precision, loosened],
    );

    let thresholds = (after.thresholds.iter())
        .flat_map(|(measure, values)| values.iter().map(move |value| format!("{measure} at {value}")));
    let compares = asks(&|demand| (!demand.thresholds.is_empty()).then(|| "compares with them".into()));
    note(
        before.thresholds != after.thresholds,
        format!("thresholds {}", list(thresholds.collect())),
        [compares, None],
    );

    let alarms = after
        .alarms
        .iter()
        .flat_map(|rule| rule.limits().map(move |limit| format!("{} {limit}", rule.measure)));
    let watches = asks(&|demand| (!demand.alarms.is_empty()).then(|| "is an alarm".into()));
    note(before.alarms != after.alarms, format!("alarms {}", list(alarms.collect())), [watches, None]);
    changes
}

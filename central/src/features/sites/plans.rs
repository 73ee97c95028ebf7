//! Works out what the assignments and the alarm rules give each gateway, and turns each change into an order.
//!
//! A gateway's *plan* follows from its id, its labels and the streams that it reports, so it is worked out again whenever
//! one of those changes. Streams and alarms go to the gateway as one versioned *setup*. A policy or a budget becomes the
//! same order that an admin could give to the gateway alone, so whichever of the two came later counts.

use std::collections::BTreeMap;

use anyhow::Result;
use weir_cdm::alarm::Definition;
use weir_cdm::control::site::{MAX_SETUP_BYTES, Setup};
use weir_cdm::control::{self, MAX_POLICY_BYTES};
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;
use weir_cdm::units::Budget;

use crate::api::{AssignmentRequest, AssignmentStatus};
use crate::database::{Reader, Transaction};
use crate::features::{alarms, targets};
use crate::model::{
    ALL_GATEWAYS, AlarmRule, Assignment, AssignmentKind, BadRequest, GatewayRow, SitePlan, bad_request,
    selects,
};
use crate::repository::{alarm_rules, controller, sites, sources};

const MAX_ASSIGNMENTS: usize = 10_000;

/// Stores or takes back assignments, and returns the ids of the gateways that their targets select. Call it through
/// [`crate::hub::Hub::change_fleet`].
pub fn assign(tx: &Transaction<'_>, request: &AssignmentRequest) -> Result<Vec<String>> {
    let AssignmentRequest { kind, name, to, content } = request;
    if to.is_empty() {
        bad_request!("an assignment needs a target: an id, a label as key=value, or all");
    }
    match content {
        Some(content) => {
            check_content(*kind, name, content)?;
            targets::check(tx, to)?;
            to.iter().try_for_each(|target| sites::set_assignment(tx, *kind, name, target, Some(content)))?;
            if sites::assignments(tx)?.len() > MAX_ASSIGNMENTS {
                bad_request!("there may be {MAX_ASSIGNMENTS} assignments; use labels in place of ids");
            }
        }
        None => take_back(tx, *kind, name, to)?,
    }
    Ok(targets::resolve(tx, to)?.into_iter().map(|gateway| gateway.id).collect())
}

fn check_content(kind: AssignmentKind, name: &str, content: &str) -> Result<()> {
    if kind == AssignmentKind::Budget {
        if !name.is_empty() {
            bad_request!("a budget has no name");
        }
        return Ok(content
            .parse::<Budget>()
            .and_then(|budget| budget.check_for_a_gateway())
            .map_err(BadRequest)?);
    }
    if content.len() > MAX_POLICY_BYTES {
        bad_request!("the policy is over the limit of {MAX_POLICY_BYTES} bytes");
    }
    let own_name = Policy::from_toml(content).map_err(|error| BadRequest(error.0))?.name;
    if own_name != name {
        bad_request!("the policy is named {own_name:?}, so it is not for the stream {name:?}");
    }
    Ok(())
}

/// `all` takes back the assignments to every target.
fn take_back(tx: &Transaction<'_>, kind: AssignmentKind, name: &str, to: &[String]) -> Result<()> {
    let mut existing = sites::assignments(tx)?;
    existing.retain(|assignment| assignment.kind == kind && assignment.name == name);
    let given: Vec<_> = existing.iter().map(|assignment| assignment.target.as_str()).collect();
    for target in to {
        let taken: Vec<_> = given.iter().filter(|given| *given == target || target == ALL_GATEWAYS).collect();
        if taken.is_empty() && kind == AssignmentKind::Stream {
            if given.is_empty() {
                bad_request!(
                    "central has added no stream {name:?}; one in a gateway's config file is removed there"
                );
            }
            bad_request!("{name} was added to {}, and not to {target}", given.join(", "));
        }
        taken.into_iter().try_for_each(|target| sites::set_assignment(tx, kind, name, target, None))?;
    }
    Ok(())
}

/// Returns every assignment, oldest first.
pub fn assignments(db: &Reader) -> Result<Vec<AssignmentStatus>> {
    let all = sites::assignments(db)?.into_iter();
    Ok(all
        .map(|Assignment { kind, name, target, content, .. }| AssignmentStatus {
            kind,
            name,
            target,
            content,
        })
        .collect())
}

/// All that plans are made from, apart from the gateways.
struct Wishes {
    assignments: Vec<Assignment>,
    alarms: Vec<(AlarmRule, Definition)>,
}

impl Wishes {
    fn read(db: &Reader) -> Result<Self> {
        let mut alarms = Vec::new();
        for named in alarm_rules::all(db)? {
            alarms.extend(
                alarms::definition(&named.name, &named.rule)?.map(|definition| (named.rule, definition)),
            );
        }
        Ok(Self { assignments: sites::assignments(db)?, alarms })
    }

    /// Returns a gateway's plan, whose setup has the version 0.
    fn plan(&self, gateway: &GatewayRow, labels: &BTreeMap<String, String>) -> SitePlan {
        let (mut plan, mut streams) = (SitePlan::default(), BTreeMap::new());
        for Assignment { id, kind, name, target, content } in &self.assignments {
            match kind {
                _ if !selects(target, &gateway.id, labels) => {}
                AssignmentKind::Stream => drop(streams.insert(name.clone(), content.clone())),
                AssignmentKind::Policy if !gateway.reports_stream(name) => {}
                AssignmentKind::Policy => drop(plan.policies.insert(name.clone(), (*id, content.clone()))),
                AssignmentKind::Budget => plan.budget = Some((*id, content.clone())),
            }
        }
        for (rule, definition) in self.alarms.iter().filter(|(rule, _)| rule.applies_to(&gateway.id, labels))
        {
            let stream = rule.stream.clone().unwrap_or_default();
            if streams.contains_key(&stream) || gateway.reports_stream(&stream) {
                plan.setup.alarms.push((stream, definition.clone()));
            }
        }
        plan.setup.streams = streams.into_iter().collect();
        plan
    }
}

/// Brings every gateway's plan up to date, and returns the ids of those whose plans have changed.
pub(crate) fn refresh_all(tx: &Transaction<'_>, now: Time) -> Result<Vec<String>> {
    let wishes = Wishes::read(tx)?;
    let mut changed = Vec::new();
    for (gateway, profile) in targets::active_gateways(tx)? {
        let plan = wishes.plan(&gateway, &profile.labels);
        if control::encode(&plan.setup).len() > MAX_SETUP_BYTES {
            bad_request!(
                "the streams and alarms for {} would be over the limit of {MAX_SETUP_BYTES} bytes",
                gateway.id
            );
        }
        if store(tx, &gateway, plan, now)? {
            changed.push(gateway.id);
        }
    }
    Ok(changed)
}

/// Brings one gateway's plan up to date with its latest report.
pub(crate) fn refresh(tx: &Transaction<'_>, gateway: &GatewayRow, now: Time) -> Result<()> {
    let wishes = Wishes::read(tx)?;
    if !wishes.assignments.is_empty() || !wishes.alarms.is_empty() {
        store(tx, gateway, wishes.plan(gateway, &sites::profile(tx, &gateway.id)?.labels), now)?;
    }
    Ok(())
}

/// As [`refresh`], but it also empties a plan that nothing calls for any more.
pub(super) fn renew(tx: &Transaction<'_>, gateway: &GatewayRow, now: Time) -> Result<()> {
    let plan = Wishes::read(tx)?.plan(gateway, &sites::profile(tx, &gateway.id)?.labels);
    store(tx, gateway, plan, now).map(drop)
}

/// Stores a plan and the orders that follow from it. Returns false if it is the same as the last.
fn store(tx: &Transaction<'_>, gateway: &GatewayRow, mut plan: SitePlan, now: Time) -> Result<bool> {
    let with_version = |setup: &Setup, version| Setup { version, ..setup.clone() };
    let before = sites::plan(tx, &gateway.id)?;
    plan.setup.version = before.setup.version;
    if plan == before {
        return Ok(false);
    }
    tx.lock_gateway(&gateway.id)?;
    // Another central may have stored a plan while this one waited for the lock.
    let before = sites::plan(tx, &gateway.id)?;
    plan.setup.version = before.setup.version;
    if plan.setup != before.setup {
        // The gateway is ahead of a store that has come from a backup.
        let reported = gateway.link.as_ref().map_or(0, |link| link.setup.version);
        plan.setup = with_version(&plan.setup, before.setup.version.max(reported) + 1);
    }
    order_policies(tx, gateway, &before, &plan)?;
    if plan.budget != before.budget {
        let [old, new] = [&before, &plan]
            .map(|plan| plan.budget.as_ref().and_then(|(_, text)| text.parse::<Budget>().ok()));
        // A budget that was given to the gateway alone since then stays.
        if new.is_some() || controller::gateway_budgets(tx)?.get(&gateway.id).copied() == old {
            controller::set_budget(tx, Some(&gateway.id), new, now)?;
        }
    }
    sites::set_plan(tx, &gateway.id, &plan)?;
    Ok(true)
}

fn order_policies(
    tx: &Transaction<'_>,
    gateway: &GatewayRow,
    before: &SitePlan,
    after: &SitePlan,
) -> Result<()> {
    for source in sources::of_gateway(tx, &gateway.id)? {
        let [old, new] = [before, after].map(|plan| plan.policies.get(&source.stream));
        // A policy that was given to the gateway alone since then stays.
        let is_as_assigned = source.wanted_policy.as_ref() == old.map(|(_, text)| text);
        if old != new && (new.is_some() || is_as_assigned) {
            let running = gateway.stream_report(&source.stream).map_or(0, |report| report.policy_version);
            let version = source.wanted_version.max(running) + 1;
            sources::set_wanted_policy(tx, source.id, version, new.map(|(_, text)| text.as_str()))?;
        }
    }
    Ok(())
}

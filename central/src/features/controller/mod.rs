//! The controller: from queries, budgets and what gateways have sent, to each gateway's orders.
//!
//! A round is [`decide`], which has no I/O or clock. The [`load`] of each stream is estimated from
//! its frames. Continuous queries set its [`terms`], and its [`menu`] prices what those leave open.
//! [`fit`] buys from the menus what a budget affords, loosening terms if it has to, and a [`pool`]
//! is dealt out to match. [`orders`] turns the result into steering, and says why. [`round`] reads
//! and writes the store around all that, and [`sharpening`] feeds results back.

mod fit;
mod load;
mod menu;
mod orders;
mod pool;
pub(crate) mod round;
pub(crate) mod sharpening;
mod terms;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_cdm::control::{Grant, Report, Spending, Steer};
use weir_cdm::policy::Policy;
use weir_cdm::time::{SECOND, Time, rfc3339};
use weir_cdm::units::Budget;

use crate::api::{Conflict, Decision, GatewayState};
use fit::{Lane, Scope};
pub use load::Usage;
pub use pool::Pool;
pub use terms::Demand;

/// All that a round goes by.
pub struct Situation {
    pub now: Time,
    /// Shared by the gateways that have no budget of their own at central.
    pub pool: Option<Pool>,
    pub demands: Vec<Demand>,
    pub sites: Vec<Site>,
}

/// A gateway that has reported.
pub struct Site {
    pub id: String,
    pub state: GatewayState,
    pub last_contact: Time,
    pub budget: Option<Budget>,
    pub report: Report,
    pub sources: Vec<Source>,
    /// What a round changes.
    pub record: Record,
}

/// One of a gateway's streams.
pub struct Source {
    /// As the user wrote it, and as text.
    pub policy: Arc<(Policy, String)>,
    pub measures: Arc<[String]>,
    pub pinned: bool,
    pub usage: Usage,
}

/// What the controller keeps of a gateway from round to round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub steer: Steer,
    holding: pool::Holding,
    streams: BTreeMap<String, Memory>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Memory {
    gauge: load::Gauge,
    slack: terms::Slack,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub decisions: Vec<Decision>,
    pub conflicts: Vec<Conflict>,
}

/// Updates each site's record. Where its `steer` has a new version, that is to be sent.
pub fn decide(Situation { now, pool, demands, sites }: &mut Situation) -> Verdict {
    let (now, mut verdict) = (*now, Verdict::default());
    let mut records: Vec<_> = sites.iter().map(|site| site.measured(pool.is_some(), now)).collect();
    let mut lanes = Vec::new();
    for (index, site) in sites.iter().enumerate().filter(|(_, site)| site.state != GatewayState::Revoked) {
        let first = lanes.len();
        lanes.extend(
            site.sources.iter().map(|source| Lane::new(index, site, &records[index], source, demands)),
        );
        if let Some(scope) = site.scope(now) {
            verdict.conflicts.extend(scope.fit(&mut lanes[first..].iter_mut().collect::<Vec<_>>()));
        }
    }
    let mut grants: Vec<_> = sites.iter().map(Site::own_grant).collect();
    match pool {
        Some(pool) => verdict.conflicts.extend(pool.deal(sites, &mut records, &mut lanes, &mut grants, now)),
        None => records.iter_mut().for_each(|record| record.holding = pool::Holding::default()),
    }
    let mut lanes = lanes.iter().peekable();
    for (index, (site, record)) in sites.iter().zip(&mut records).enumerate() {
        if site.state == GatewayState::Revoked {
            continue;
        }
        let (grant, reason) = std::mem::take(&mut grants[index]);
        let mut steer = Steer { version: record.steer.version, grant, streams: BTreeMap::new() };
        let mut changes: Vec<_> = orders::of_grant(record.steer.grant, grant, reason).into_iter().collect();
        while let Some(lane) = lanes.next_if(|lane| lane.site == index) {
            let steering = orders::steering(lane, &mut verdict.conflicts);
            changes.extend(orders::of_steering(lane, &steering));
            if let Some(memory) = record.streams.get_mut(lane.name()) {
                memory.slack = lane.slack;
            }
            if steering != Default::default() {
                steer.streams.insert(lane.name().into(), steering);
            }
        }
        // A later version at the gateway means that this store came from a backup.
        if steer != record.steer || site.report.steering > steer.version {
            steer.version = steer.version.max(site.report.steering) + 1;
            record.steer = steer;
        }
        verdict.decisions.extend(changes.into_iter().map(|(stream, change, reason)| Decision {
            time: rfc3339(now - now % SECOND),
            gateway: site.id.clone(),
            stream,
            change,
            reason,
        }));
    }
    sites.iter_mut().zip(records).for_each(|(site, record)| site.record = record);
    verdict.conflicts = merged(verdict.conflicts);
    verdict
}

/// The same trouble at many gateways is one conflict.
fn merged(conflicts: Vec<Conflict>) -> Vec<Conflict> {
    let mut gateways = BTreeMap::<_, Vec<_>>::new();
    for conflict in conflicts {
        gateways
            .entry((conflict.queries, conflict.cause, conflict.remedy))
            .or_default()
            .extend(conflict.gateways);
    }
    let whole = |((queries, cause, remedy), gateways)| Conflict { queries, gateways, cause, remedy };
    gateways.into_iter().map(whole).collect()
}

fn seconds(nanos: i64) -> f64 {
    nanos as f64 / SECOND as f64
}

/// The bytes a second to plan for. Near a window's end a debt is spread over a tenth of a window all
/// the same, and a surplus over half of one, or the smallest error would swing the plan.
fn pace(usual: f64, unspent: f64, budget: Budget, now: Time) -> f64 {
    let left = seconds(budget.window(now).end - now);
    let surplus = unspent - usual * left;
    usual + surplus / left.max(seconds(budget.length()) / if surplus > 0.0 { 2.0 } else { 10.0 })
}

fn usual_pace(budget: Budget) -> f64 {
    Spending::plannable(budget.bytes) / seconds(budget.length())
}

impl Site {
    /// Loads matter only under a budget, and measuring them costs a write.
    fn measured(&self, has_pool: bool, now: Time) -> Record {
        let is_limited = has_pool || self.budget.is_some() || self.report.own_budget.is_some();
        let streams = self.sources.iter().filter(|_| is_limited).map(|source| {
            let name = &source.policy.0.name;
            let mut memory = self.record.streams.get(name).copied().unwrap_or_default();
            memory.gauge.read(self, source, now);
            (name.clone(), memory)
        });
        Record { streams: streams.collect(), ..self.record.clone() }
    }

    fn upkeep(&self) -> f64 {
        self.report.upkeep as f64 / 86_400.0
    }

    fn own_grant(&self) -> (Option<Grant>, String) {
        let reason = if self.budget.is_some() { "a user set it" } else { "a user removed it" };
        (self.budget.map(|budget| Grant { budget, quota: None }), reason.into())
    }

    /// The tighter of its budget at central and the one in its config file.
    fn scope(&self, now: Time) -> Option<Scope> {
        let granted = self.budget.map(|budget| (budget, self.report.granted, "its budget"));
        let own = self.report.own_budget.map(|own| (own.0, Some(own.1), "the budget in its config file"));
        let scopes = granted.into_iter().chain(own).map(|(budget, spending, name)| {
            let spending = spending.filter(|spending| spending.window == budget.window(now).start);
            let unspent = Spending::plannable(budget.bytes) - spending.map_or(0, |told| told.spent) as f64;
            // The gateway spends a surplus by itself.
            let rate = pace(usual_pace(budget), unspent, budget, now).min(usual_pace(budget));
            Scope { name: format!("{name} of {}", budget.rounded()), budget, rate: rate - self.upkeep() }
        });
        scopes.min_by(|a, b| a.rate.total_cmp(&b.rate))
    }
}

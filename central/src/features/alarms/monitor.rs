//! Raises and clears the alarms that only central can judge: silence, budgets, failed modules and duplicate ids.
//!
//! A [`Review`] is read from a snapshot, and compares what holds now with the alarms that are raised. So each alarm is
//! raised once and cleared once, across restarts and changes of leader.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use weir_cdm::alarm::{Alarm, Comparison, Limit};
use weir_cdm::control::Spending;
use weir_cdm::control::link::Condition;
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{MINUTE, SECOND, Time};
use weir_cdm::units::{Budget, Size};

use super::rules::Rules;
use super::silence::{self, Silence};
use crate::database::{Reader, Transaction};
use crate::features::targets;
use crate::model::{AlarmKind, Finding, GatewayRow, NamedRule, StoredAlarm};
use crate::repository::{alarms, controller};

/// The gateway of an alarm on the budget that gateways share.
const POOL: &str = "pool";

/// What has to change for the stored alarms to be true.
pub struct Review {
    changes: Vec<(Alarm, Finding)>,
    /// The ids of raised alarms that no rule watches any more.
    obsolete: Vec<i64>,
    /// When time alone may have changed the outcome.
    pub next_review: Time,
}

/// What holds of one subject of a rule.
struct Observation {
    stream: String,
    dimensions: Vec<(String, String)>,
    measure: &'static str,
    limit: Limit,
    value: i64,
    verdict: Verdict,
    description: String,
}

enum Verdict {
    Raise,
    Clear,
    /// Clear the alarm if it was raised before this time, which is that of the last sign of life.
    ClearIfBefore(Time),
}

struct Reviewer {
    now: Time,
    /// Central's own raised alarms by key, until they have been reviewed.
    raised: HashMap<String, StoredAlarm>,
    changes: Vec<(Alarm, Finding)>,
}

impl Review {
    /// `listening_since` is since when central could have heard gateways. No silence counts from before that.
    pub fn read(db: &Reader, listening_since: Time, now: Time) -> Result<Self> {
        let rules = Rules::read(db)?;
        let raised = alarms::raised(db)?.into_iter().filter(|alarm| alarm.finding.is_some());
        let mut reviewer = Reviewer {
            now,
            raised: raised.map(|alarm| (alarm.key.clone(), alarm)).collect(),
            changes: Vec::new(),
        };
        let budgets = controller::gateway_budgets(db)?;
        for (gateway, profile) in targets::active_gateways(db)? {
            if gateway.report.is_none() {
                continue;
            }
            for named in rules.for_gateway(&gateway.id, &profile.labels) {
                let observations = match named.rule.kind() {
                    AlarmKind::Reading => Vec::new(),
                    AlarmKind::Silence => observe_silence(db, named, &gateway, listening_since, now)?,
                    AlarmKind::Budget => {
                        observe_budgets(named, &gateway, budgets.get(&gateway.id).copied(), now)
                    }
                    AlarmKind::Module => {
                        vec![observe_fault("module_failed", module_failure(&gateway), "the module runs")]
                    }
                    AlarmKind::DuplicateId => {
                        let fault = gateway.is_duplicate(now).then(|| Condition::duplicate_id().message);
                        vec![observe_fault("duplicate_id", fault, "only one gateway has this id")]
                    }
                };
                observations
                    .into_iter()
                    .for_each(|observation| reviewer.take(named, &gateway.id, observation));
            }
        }
        if let Some(pool) = crate::features::controller::status(db, now)?.pool {
            for named in rules.for_gateway("", &BTreeMap::new()) {
                if let Some(percent) = named.rule.budget_percent {
                    reviewer.take(
                        named,
                        POOL,
                        observe_spending("pool_percent", percent, pool.spent, pool.limit),
                    );
                }
            }
        }
        let shortest = rules.all().filter_map(|named| named.rule.silent).min();
        Ok(Self {
            changes: reviewer.changes,
            obsolete: reviewer.raised.into_values().map(|alarm| alarm.id).collect(),
            next_review: now
                .saturating_add(shortest.map_or(MINUTE, |limit| (limit.nanos() / 10).clamp(SECOND, MINUTE))),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.obsolete.is_empty()
    }

    /// Stores the changes. Only the leader may, and no other review may have been stored since this one was read.
    pub fn store(&self, tx: &Transaction<'_>) -> Result<()> {
        self.changes.iter().try_for_each(|(alarm, finding)| alarms::add_own(tx, alarm, finding))?;
        self.obsolete.iter().try_for_each(|&id| alarms::retire(tx, id))
    }
}

impl Reviewer {
    fn take(&mut self, named: &NamedRule, gateway: &str, observation: Observation) {
        let Observation { stream, dimensions, measure, limit, value, verdict, description } = observation;
        let mut alarm = subject(&named.name, measure, dimensions, limit);
        let raised = self.raised.remove(&alarms::own_key(&alarm, gateway, &stream));
        alarm.raised = match (verdict, raised) {
            (Verdict::Raise, None) => true,
            (Verdict::Clear, Some(_)) => false,
            (Verdict::ClearIfBefore(sign), Some(raised)) if raised.received < sign => false,
            _ => return,
        };
        (alarm.time, alarm.value) = (self.now, value.into());
        self.changes
            .push((alarm, Finding { kind: named.rule.kind(), gateway: gateway.into(), stream, description }));
    }
}

/// Returns an alarm in which only the parts that make up its subject are set.
fn subject(name: &str, measure: &str, dimensions: Vec<(String, String)>, limit: Limit) -> Alarm {
    let (name, measure) = (name.into(), measure.into());
    Alarm { name, measure, dimensions, limit, raised: false, time: 0, value: Decimal::ZERO, suppressed: 0 }
}

fn observe_silence(
    db: &Reader,
    named: &NamedRule,
    gateway: &GatewayRow,
    listening_since: Time,
    now: Time,
) -> Result<Vec<Observation>> {
    const MEASURE: &str = "silent_seconds";
    let allowed = named.rule.silent.unwrap_or_default();
    let limit = Limit(Comparison::Above, (allowed.nanos() / SECOND).into());
    let of_gateway = silence::of_gateway(db, gateway, allowed, listening_since, now)?;
    let stream = named.rule.stream.clone().unwrap_or_default();
    let silences = if stream.is_empty() {
        vec![of_gateway]
    } else {
        let of_whole_stream = subject(&named.name, MEASURE, Vec::new(), limit);
        let last_change = || alarms::last_own_change(db, &of_whole_stream, &gateway.id, &stream);
        silence::of_stream(db, gateway, &stream, allowed, of_gateway, &last_change, now)?
    };
    let observe = |Silence { dimensions, last_sign, is_overdue, description }| Observation {
        stream: stream.clone(),
        dimensions,
        measure: MEASURE,
        limit,
        value: now.saturating_sub(last_sign.or(gateway.since).unwrap_or(now)).max(0) / SECOND,
        verdict: if is_overdue {
            Verdict::Raise
        } else {
            Verdict::ClearIfBefore(last_sign.unwrap_or_default())
        },
        description,
    };
    Ok(silences.into_iter().map(observe).collect())
}

/// A member of the pool has a quota that follows its needs, so only the pool as a whole is watched.
fn observe_budgets(
    named: &NamedRule,
    gateway: &GatewayRow,
    at_central: Option<Budget>,
    now: Time,
) -> Vec<Observation> {
    let Some((report, percent)) = gateway.report.as_ref().zip(named.rule.budget_percent) else {
        return Vec::new();
    };
    let observe = |measure, (budget, spending): (Budget, Spending)| {
        let spent = if budget.window(now).start == spending.window { spending.spent } else { 0 };
        observe_spending(measure, percent, spent, budget.bytes)
    };
    let own = report.own_budget.map(|own| observe("config_budget_percent", own));
    own.into_iter()
        .chain(at_central.zip(report.granted).map(|granted| observe("budget_percent", granted)))
        .collect()
}

fn observe_spending(measure: &'static str, percent: u32, spent: u64, limit: u64) -> Observation {
    let spent_percent = spent.saturating_mul(100) / limit.max(1);
    Observation {
        stream: String::new(),
        dimensions: Vec::new(),
        measure,
        limit: Limit(Comparison::AtLeast, u64::from(percent).into()),
        value: spent_percent.try_into().unwrap_or(i64::MAX),
        verdict: if spent_percent >= percent.into() { Verdict::Raise } else { Verdict::Clear },
        description: format!("{} of {} are spent", Size(spent), Size(limit)),
    }
}

fn module_failure(gateway: &GatewayRow) -> Option<String> {
    let mut conditions = gateway.link.iter().flat_map(|link| &link.conditions);
    let trap = conditions.find(|condition| {
        [Condition::MODULE_TRAPPED, Condition::DECODER_TRAPPED].contains(&&*condition.kind)
    });
    let error = gateway.report.as_ref().and_then(|report| report.module_error.as_ref());
    let mut decoders = gateway.link.iter().flat_map(|link| &link.modules.decoders);
    let of_decoder =
        decoders.find_map(|(name, decoder)| Some(format!("decoder {name} was {}", decoder.error.as_ref()?)));
    error
        .map(|error| format!("the module was {error}"))
        .or(of_decoder)
        .or(trap.map(|trap| trap.message.clone()))
}

fn observe_fault(measure: &'static str, fault: Option<String>, otherwise: &str) -> Observation {
    Observation {
        stream: String::new(),
        dimensions: Vec::new(),
        measure,
        limit: Limit(Comparison::Above, Decimal::ZERO),
        value: fault.is_some().into(),
        verdict: if fault.is_some() { Verdict::Raise } else { Verdict::Clear },
        description: fault.unwrap_or_else(|| otherwise.into()),
    }
}

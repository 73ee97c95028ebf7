//! The alarm rules that admins add, and those that central has without being told.

use std::collections::BTreeMap;

use anyhow::Result;
use weir_cdm::alarm::{Condition, Definition};
use weir_cdm::time::{DAY, MINUTE, SECOND};
use weir_cdm::topic::check_name;
use weir_cdm::units::Span;

use crate::api::AlarmRuleStatus;
use crate::database::{Reader, Transaction};
use crate::features::{targets, webhooks};
use crate::model::{AlarmKind, AlarmRule, BadRequest, GatewayRow, NamedRule, bad_request};
use crate::repository::{alarm_rules, continuous, series, sites};

const MAX_RULES: usize = 1_000;

/// The stored rules and the built-in ones.
pub(super) struct Rules {
    stored: Vec<NamedRule>,
    built_in: Vec<NamedRule>,
}

impl Rules {
    pub fn read(db: &Reader) -> Result<Self> {
        let stored = alarm_rules::all(db)?;
        let built_in = [
            (
                "gateway-silent",
                AlarmRule { silent: Some(Span::from_nanos(15 * MINUTE)), ..AlarmRule::default() },
            ),
            ("budget-nearly-spent", AlarmRule { budget_percent: Some(90), ..AlarmRule::default() }),
            ("module-failed", AlarmRule { module_failed: true, ..AlarmRule::default() }),
            ("duplicate-id", AlarmRule { duplicate_id: true, ..AlarmRule::default() }),
        ];
        let built_in =
            built_in.into_iter().filter(|(name, _)| stored.iter().all(|other| other.name != *name));
        let built_in =
            built_in.map(|(name, rule)| NamedRule { name: name.into(), is_of_query: false, rule }).collect();
        Ok(Self { stored, built_in })
    }

    pub fn all(&self) -> impl Iterator<Item = &NamedRule> {
        self.stored.iter().chain(&self.built_in)
    }

    /// Returns the rules for one gateway. A built-in one gives way to another of its kind.
    pub fn for_gateway(&self, gateway: &str, labels: &BTreeMap<String, String>) -> Vec<&NamedRule> {
        let own: Vec<_> = self.stored.iter().filter(|named| named.rule.applies_to(gateway, labels)).collect();
        let is_replaced = |built_in: &NamedRule| {
            own.iter().any(|named| named.rule.kind() == built_in.rule.kind() && named.rule.stream.is_none())
        };
        own.iter().copied().chain(self.built_in.iter().filter(|built_in| !is_replaced(built_in))).collect()
    }
}

/// Returns what a gateway is sent for a rule, or `None` if central watches the rule itself. Its webhooks stay at central.
pub(crate) fn definition(name: &str, rule: &AlarmRule) -> Result<Option<Definition>> {
    let Some(when) = &rule.when else { return Ok(None) };
    let mut definition = Definition::new(name, when.parse().map_err(BadRequest)?);
    definition.duration = rule.duration;
    definition.hysteresis = rule.hysteresis;
    definition.hold = rule.hold;
    definition.late_after = rule.late_after;
    definition.check().map_err(BadRequest)?;
    Ok(Some(definition))
}

/// Stores a rule in place of any with its name. Call it through [`crate::hub::Hub::change_fleet`].
pub fn add_rule(tx: &Transaction<'_>, name: &str, rule: AlarmRule) -> Result<()> {
    check_name("an alarm's name", name).map_err(BadRequest)?;
    check_keys(&rule)?;
    definition(name, &rule)?;
    targets::check(tx, &rule.to)?;
    rule.webhooks.iter().try_for_each(|webhook| webhooks::require(tx, webhook))?;
    if continuous::all(tx)?.iter().any(|query| query.name == name) {
        bad_request!(
            "a continuous query is called {name}, and both would publish on results/{name}; choose another name"
        );
    }
    if alarm_rules::all(tx)?.iter().filter(|other| other.name != name).count() >= MAX_RULES {
        bad_request!("there are {MAX_RULES} alarms already; drop one");
    }
    alarm_rules::add(tx, &NamedRule { name: name.into(), is_of_query: false, rule })
}

fn check_keys(rule: &AlarmRule) -> Result<()> {
    if rule.kinds().count() != 1 {
        bad_request!(
            "an alarm has exactly one of when, silent, budget_percent, module_failed and duplicate_id"
        );
    }
    match (rule.kind(), &rule.stream) {
        (AlarmKind::Reading, None) => bad_request!("an alarm with a condition needs a stream"),
        (AlarmKind::Reading | AlarmKind::Silence, Some(stream)) => {
            check_name("a stream's name", stream).map_err(BadRequest)?
        }
        (_, Some(_)) => bad_request!("only an alarm on a condition or on silence takes a stream"),
        (_, None) => {}
    }
    let has_keys_of_readings = rule.duration.or(rule.hold).or(rule.late_after).is_some()
        || rule.hysteresis.is_some()
        || rule.send_late;
    if has_keys_of_readings && rule.kind() != AlarmKind::Reading {
        bad_request!("for, hysteresis, hold, late_after and send_late are for an alarm with a condition");
    }
    if rule.silent.is_some_and(|limit| !(SECOND..=31 * DAY).contains(&limit.nanos())) {
        bad_request!("silent must be from 1s to 31d");
    }
    if rule.budget_percent.is_some_and(|percent| !(1..=100).contains(&percent)) {
        bad_request!("the share of a budget must be from 1 to 100 percent");
    }
    if rule.webhooks.len() > Definition::MAX_WEBHOOKS {
        bad_request!("an alarm may have {} webhooks", Definition::MAX_WEBHOOKS);
    }
    Ok(())
}

/// Deletes a rule. Call it through [`crate::hub::Hub::change_fleet`].
pub fn drop_rule(tx: &Transaction<'_>, name: &str) -> Result<()> {
    if alarm_rules::remove(tx, name, false)? {
        return Ok(());
    }
    match Rules::read(tx)?.all().find(|named| named.name == name) {
        Some(NamedRule { is_of_query: true, .. }) => {
            bad_request!("{name} is a query's alarm; `weir continuous drop` drops it")
        }
        Some(_) => bad_request!(
            "{name} is built in and calls no webhook; an alarm of its name or kind takes its place"
        ),
        None => bad_request!("there is no alarm {name:?}; `weir alarm list` shows them"),
    }
}

/// Returns every rule, and where it is in force.
pub fn rule_statuses(db: &Reader) -> Result<Vec<AlarmRuleStatus>> {
    let rules = Rules::read(db)?;
    let mut statuses = Vec::new();
    for named in rules.all() {
        statuses.push(AlarmRuleStatus {
            name: named.name.clone(),
            rule: named.rule.clone(),
            built_in: rules.built_in.contains(named),
            gateways: Vec::new(),
            pending: Vec::new(),
            refusals: BTreeMap::new(),
            warnings: unknown_names(db, &named.rule)?,
        });
    }
    for (gateway, profile) in targets::active_gateways(db)? {
        let (own, wanted) =
            (rules.for_gateway(&gateway.id, &profile.labels), sites::plan(db, &gateway.id)?.setup);
        for status in statuses.iter_mut().filter(|status| own.iter().any(|named| named.name == status.name)) {
            let is_sent = wanted.alarms.iter().any(|(_, definition)| definition.name == status.name);
            if status.rule.kind() != AlarmKind::Reading {
                let has_stream =
                    status.rule.stream.as_ref().is_none_or(|stream| gateway.reports_stream(stream));
                status.gateways.extend(has_stream.then(|| gateway.id.clone()));
            } else if is_sent {
                note_gateway(status, &gateway, wanted.version);
            }
        }
    }
    Ok(statuses)
}

/// Enters a gateway that is sent a rule, as pending, refusing or watching.
fn note_gateway(status: &mut AlarmRuleStatus, gateway: &GatewayRow, wanted_version: u64) {
    let stream = status.rule.stream.as_deref().unwrap_or_default();
    let cause = match &gateway.link {
        None if gateway.report.is_some() => Some("it runs the first release, and needs an upgrade".into()),
        Some(link) if link.setup.version >= wanted_version => {
            let refusal = link.setup.refusals.iter().find(|refusal| {
                refusal.stream == stream && refusal.alarm.as_ref().is_none_or(|alarm| *alarm == status.name)
            });
            let of_module = gateway.stream_report(stream).and_then(|report| report.policy_error.clone());
            let of_module = of_module.filter(|(version, _)| {
                gateway.stream_report(stream).is_some_and(|report| *version == report.policy_version)
            });
            refusal
                .map(|refusal| refusal.cause.clone())
                .or(of_module.map(|(_, cause)| format!("its module refuses it: {cause}")))
        }
        _ => return status.pending.push(gateway.id.clone()),
    };
    match cause {
        Some(cause) => drop(status.refusals.insert(gateway.id.clone(), cause)),
        None => status.gateways.push(gateway.id.clone()),
    }
}

/// An alarm may be added before its stream or measures have reported, so a misspelt name can only be warned of.
fn unknown_names(db: &Reader, rule: &AlarmRule) -> Result<Vec<String>> {
    let Some(stream) = &rule.stream else { return Ok(Vec::new()) };
    let Some(table) = series::streams(db)?.into_iter().find(|table| table.name == *stream) else {
        return Ok(vec![format!("no stream {stream} has reported yet")]);
    };
    let known: Vec<_> = table.measures.iter().map(|measure| &measure.name).chain(&table.dimensions).collect();
    let condition = rule.when.as_deref().and_then(|text| text.parse::<Condition>().ok());
    let names = condition.iter().flat_map(Condition::names);
    let unknown = names.filter(|name| !known.iter().any(|known| known.eq_ignore_ascii_case(name)));
    Ok(unknown.map(|name| format!("{stream} has not reported {name} yet")).collect())
}

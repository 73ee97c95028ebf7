//! The fleet as `weir status` shows it.

use anyhow::Result;
use weir_cdm::billing::{self, Tariff};
use weir_cdm::control::link::Condition;
use weir_cdm::control::{Spending, Steer};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::{self, SECOND, Time, rfc3339};
use weir_cdm::units::Budget;

use crate::api::{BudgetKind, BudgetStatus, Controller, Fleet, GatewayStatus, SteeringStatus, StreamStatus};
use crate::completeness;
use crate::store::{GatewayRow, LossKind, SourceRow, Store, Tables};

pub fn fleet(store: &Store, now: Time) -> Result<Fleet> {
    let (snapshot, tables) = (store.snapshot(now)?, &**store);
    let (mut records, budgets, pool) = (tables.records()?, tables.gateway_budgets()?, tables.pool()?);
    let gateways = tables.gateways()?.into_iter().map(|gateway| {
        let gateway = snapshot.as_far_as_known(gateway);
        let steer = records.remove(&gateway.id).unwrap_or_default().steer;
        let streams = tables
            .sources_of_gateway(&gateway.id)?
            .into_iter()
            .map(|source| stream(tables, &gateway, source, &steer, now))
            .collect::<Result<_>>()?;
        let conditions = conditions(&gateway, now);
        let report = gateway.report.unwrap_or_default();
        let own =
            report.own_budget.map(|(budget, told)| spending(BudgetKind::Config, budget, Some(told), now));
        let granted = match (budgets.get(&gateway.id), pool.zip(steer.grant)) {
            (Some(&budget), _) => Some(spending(BudgetKind::Central, budget, report.granted, now)),
            (None, share) => share.map(|(pool, grant)| BudgetStatus {
                limit: grant.limit(pool.budget.window(now).start),
                ..spending(BudgetKind::Pool, pool.budget, report.granted, now)
            }),
        };
        Ok(GatewayStatus {
            steering_version: report.steering,
            wanted_steering_version: steer.version,
            budgets: granted.into_iter().chain(own).collect(),
            wanted_deployment: tables
                .deployment(&gateway.id, None)?
                .map_or(0, |deployment| deployment.version),
            id: gateway.id,
            state: gateway.state,
            last_contact: gateway.last_contact.map(|contact| rfc3339(time::floor(contact, SECOND))),
            software: Some(report.software).filter(|software| !software.is_empty()),
            link_bytes: report.link_bytes,
            deployment: report.deployment,
            module_error: report.module_error,
            conditions,
            streams,
        })
    });
    Ok(Fleet { gateways: gateways.collect::<Result<_>>()? })
}

/// Returns the conditions that the gateway last reported, and a duplicate id, which only central can see.
fn conditions(gateway: &GatewayRow, now: Time) -> Vec<Condition> {
    let duplicate = gateway.is_duplicate(now).then(Condition::duplicate_id);
    let reported = gateway.link.iter().flat_map(|link| link.conditions.iter().cloned());
    duplicate.into_iter().chain(reported).collect()
}

/// Returns every gateway's conditions, each with the gateway's id.
pub fn all_conditions(tables: &Tables, now: Time) -> Result<Vec<(String, Condition)>> {
    let mut all = Vec::new();
    for gateway in tables.gateways()? {
        all.extend(conditions(&gateway, now).into_iter().map(|condition| (gateway.id.clone(), condition)));
    }
    Ok(all)
}

pub fn controller(tables: &Tables, now: Time) -> Result<Controller> {
    let records = tables.records()?;
    let pool = tables.pool()?.map(|pool| BudgetStatus {
        limit: pool.limit(now),
        spent: records
            .values()
            .map(|record| record.spent_of_pool(pool.budget.window(now).start))
            .fold(0, u64::saturating_add),
        ..spending(BudgetKind::Pool, pool.budget, None, now)
    });
    Ok(Controller { pool, conflicts: tables.conflicts()?, decisions: tables.decisions(None)? })
}

fn spending(kind: BudgetKind, budget: Budget, told: Option<Spending>, now: Time) -> BudgetStatus {
    let window = budget.window(now);
    let spent = told.filter(|told| told.window == window.start).map_or(0, |told| told.spent);
    BudgetStatus {
        kind,
        budget,
        from: rfc3339(window.start),
        to: rfc3339(window.end),
        limit: budget.bytes,
        spent,
    }
}

fn stream(
    tables: &Tables,
    gateway: &GatewayRow,
    source: SourceRow,
    steer: &Steer,
    now: Time,
) -> Result<StreamStatus> {
    let reported =
        gateway.report.iter().flat_map(|report| &report.streams).find(|stream| stream.name == source.stream);
    let report = reported.cloned().unwrap_or_default();
    let (losses, mut ledger) = (tables.losses(source.id)?, source.ledger);
    for loss in losses.iter().filter(|loss| loss.kind == LossKind::Dropped) {
        ledger += Ledger { dropped: loss.messages, ..Ledger::default() };
    }
    let steering = steer.streams.get(&source.stream).cloned().map(|steering| {
        let mut alarms: Vec<_> = steering.alarms.into_iter().map(|rule| rule.name).collect();
        alarms.dedup();
        let (period, coarseness) = (steering.period, steering.coarseness);
        SteeringStatus {
            period,
            coarseness,
            ceilings: steering.ceilings,
            thresholds: steering.thresholds,
            alarms,
        }
    });
    let messages = source.ledger.messages();
    let raw_bytes = messages.saturating_mul(report.message_size);
    Ok(StreamStatus {
        billed_bytes: Tariff::new(&gateway.id, &source.stream).frames(source.frames, source.frame_bytes),
        raw_bytes,
        raw_billed_bytes: if raw_bytes == 0 { 0 } else { billing::raw_messages(messages, raw_bytes) },
        pinned: source.pinned,
        steering,
        lagging: report.lagging,
        missing: completeness::missing(
            gateway,
            &source.stream,
            &tables.spans(source.id)?,
            &losses,
            &(Time::MIN..Time::MAX),
            now,
        ),
        name: source.stream,
        active: reported.is_some(),
        policy_version: report.policy_version,
        wanted_policy_version: source.wanted_version,
        policy_error: report
            .policy_error
            .filter(|(version, _)| *version >= source.wanted_version)
            .map(|(_, cause)| cause),
        module: report.module.map(|digest| hex::encode(digest.as_slice())),
        backlog_frames: report.backlog_frames,
        backlog_bytes: report.backlog_bytes,
        frames: source.frames,
        frame_bytes: source.frame_bytes,
        ledger: Ledger::NAMES.into_iter().map(String::from).zip(ledger.counts()).collect(),
        notices: tables.notices(source.id)?,
    })
}

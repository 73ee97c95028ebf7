//! Builds the fleet's status, as `weir status` and the dashboard show it, from the store.
//!
//! It sets what each gateway last *reported* beside what central *wants* of it: each stream's *policy* (its
//! settings), the *steering* (the controller's changes to those) and the *deployment* (the WebAssembly code that
//! merges readings). Each has a version, so a difference shows an order that is not yet carried out. It also shows
//! the spending of *budgets*, which limit a link's bytes, and each stream's *ledger*, which counts messages by
//! what became of them.

use std::collections::BTreeMap;

use anyhow::Result;
use weir_cdm::billing::{self, Cadence, Link, Tariff};
use weir_cdm::control::link::Condition;
use weir_cdm::control::modules::DecoderReport;
use weir_cdm::control::{Report, Steer};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::{Policy, Steering};
use weir_cdm::time::{self, SECOND, Time, rfc3339};
use weir_cdm::units::Budget;

use crate::api::{
    BudgetKind, BudgetStatus, DecoderStatus, Fleet, GatewayStatus, HealthStatus, SteeringStatus, StreamStatus,
};
use crate::database::{Reader, Store};
use crate::features::queries::{Snapshot, completeness, deletions};
use crate::features::sinks;
use crate::model::controller::Pool;
use crate::model::{Cleared, Deployment, GatewayRow, GatewayState, LossKind, SourceRow};
use crate::repository::{controller, deletion, deployments, gateways, notices, sites, sources};

/// Returns the status of every gateway that is not removed and of its streams, as of one instant.
pub fn status(store: &Store, now: Time) -> Result<Fleet> {
    let snapshot = Snapshot::open(store, now)?;
    let mut controller_states = controller::states(store)?;
    let budgets = controller::gateway_budgets(store)?;
    let pool = controller::pool(store)?;
    let cleared = deletion::cleared_sources(store, None)?;
    let mut profiles = sites::profiles(store)?;
    let mut statuses = Vec::new();
    for gateway in gateways::all(store)? {
        let profile = profiles.remove(&gateway.id).unwrap_or_default();
        if profile.is_removed && gateway.state == GatewayState::Revoked {
            continue;
        }
        let gateway = snapshot.with_known_state(gateway);
        let steer = controller_states.remove(&gateway.id).unwrap_or_default().steer;
        let mut sources = sources::of_gateway(store, &gateway.id)?;
        sources.retain(|source| !deletions::is_gone(&gateway, &source.stream, cleared.get(&source.id)));
        let tariffs: Vec<_> = sources.iter().map(|source| tariff(&gateway, source, &sources)).collect();
        let streams = sources
            .into_iter()
            .zip(tariffs)
            .map(|(source, tariff)| {
                let cleared = cleared.get(&source.id);
                stream_status(store, &gateway, source, cleared, &tariff, &steer, now)
            })
            .collect::<Result<_>>()?;
        let conditions = conditions(&gateway, now);
        let health = health(&gateway);
        let (report, link) = (gateway.report.unwrap_or_default(), gateway.link.unwrap_or_default());
        let latest = deployments::latest(store, &gateway.id)?;
        statuses.push(GatewayStatus {
            decoders: decoder_statuses(link.modules.decoders, &latest),
            runtime: link.modules.runtime,
            name: profile.name,
            labels: profile.labels,
            device_names: profile.device_names,
            health,
            setup_version: link.setup.version,
            wanted_setup_version: sites::plan(store, &gateway.id)?.setup.version,
            refusals: link.setup.refusals,
            remote_streams: link.remote.streams,
            remote_commands: link.remote.commands,
            steering_version: report.steering,
            wanted_steering_version: steer.version,
            budgets: budget_statuses(&report, budgets.get(&gateway.id).copied(), pool, &steer, now),
            wanted_deployment: wanted_deployment(&latest, None),
            id: gateway.id,
            state: gateway.state,
            last_contact: gateway.last_contact.map(|contact| rfc3339(time::floor(contact, SECOND))),
            software: Some(report.software).filter(|software| !software.is_empty()),
            link_bytes: report.link_bytes,
            deployment: report.deployment,
            module_error: report.module_error,
            conditions,
            streams,
        });
    }
    Ok(Fleet { gateways: statuses, sinks: sinks::statuses(store, now)? })
}

/// Returns the version of the last deployment that was ordered for a decoder, or with `None` for the relay.
fn wanted_deployment(latest: &[Deployment], decoder: Option<&str>) -> u64 {
    latest.iter().find(|latest| latest.decoder.as_deref() == decoder).map_or(0, |latest| latest.version)
}

/// Lists the decoders that a gateway has reported or been ordered to run.
fn decoder_statuses(
    mut reported: BTreeMap<String, DecoderReport>,
    latest: &[Deployment],
) -> Vec<DecoderStatus> {
    for name in latest.iter().filter_map(|latest| latest.decoder.clone()) {
        reported.entry(name).or_default();
    }
    let describe = |(name, report): (String, DecoderReport)| DecoderStatus {
        wanted_deployment: wanted_deployment(latest, Some(&name)),
        name,
        deployment: report.deployment,
        module: report.module.map(|digest| hex::encode(digest.as_slice())),
        error: report.error,
    };
    reported.into_iter().map(describe).collect()
}

/// Returns every gateway's conditions, each with the gateway's id. A condition is a trouble that an operator should know of.
pub fn all_conditions(db: &Reader, now: Time) -> Result<Vec<(String, Condition)>> {
    let mut all = Vec::new();
    for gateway in gateways::all(db)?.into_iter().filter(|gateway| gateway.state != GatewayState::Revoked) {
        all.extend(conditions(&gateway, now).into_iter().map(|condition| (gateway.id.clone(), condition)));
    }
    Ok(all)
}

/// Returns the conditions that the gateway last reported, and a duplicate id, which only central can see.
fn conditions(gateway: &GatewayRow, now: Time) -> Vec<Condition> {
    let duplicate = gateway.is_duplicate(now).then(Condition::duplicate_id);
    let reported = gateway.link.iter().flat_map(|link| link.conditions.iter().cloned());
    duplicate.into_iter().chain(reported).collect()
}

fn health(gateway: &GatewayRow) -> Option<HealthStatus> {
    let (health, received) = gateway.link.as_ref()?.health.zip(gateway.reported)?;
    let bytes = |megabytes: Option<u64>| megabytes.map(|megabytes| megabytes.saturating_mul(1_000_000));
    // The gateway has rounded its time, so less than a second says nothing.
    let offset_nanos = health.clock_seconds.saturating_mul(SECOND).saturating_sub(received);
    Some(HealthStatus {
        time: rfc3339(time::floor(received, SECOND)),
        free_disk_bytes: bytes(health.free_disk_megabytes),
        free_memory_bytes: bytes(health.free_memory_megabytes),
        cpu_percent: health.cpu_percent,
        clock_offset_seconds: offset_nanos / SECOND,
        uptime_seconds: health.uptime_seconds,
    })
}

/// Returns the budgets that a gateway keeps to: its budget at central or else its quota of the pool,
/// and then the budget in its config file.
fn budget_statuses(
    report: &Report,
    central_budget: Option<Budget>,
    pool: Option<Pool>,
    steer: &Steer,
    now: Time,
) -> Vec<BudgetStatus> {
    let mut statuses = Vec::new();
    if let Some(budget) = central_budget {
        statuses.push(BudgetStatus::new(BudgetKind::Central, budget, report.granted, now));
    } else if let Some((pool, grant)) = pool.zip(steer.grant) {
        statuses.push(BudgetStatus {
            limit: grant.limit(pool.budget.window(now).start),
            ..BudgetStatus::new(BudgetKind::Pool, pool.budget, report.granted, now)
        });
    }
    if let Some((budget, spending)) = report.own_budget {
        statuses.push(BudgetStatus::new(BudgetKind::Config, budget, Some(spending), now));
    }
    statuses
}

fn steering_status(steering: Steering) -> SteeringStatus {
    let mut alarms: Vec<_> = steering.alarms.into_iter().map(|rule| rule.name).collect();
    alarms.dedup();
    SteeringStatus {
        period: steering.period,
        coarseness: steering.coarseness,
        ceilings: steering.ceilings,
        thresholds: steering.thresholds,
        alarms,
    }
}

/// Returns the tariff of one of `all` a gateway's streams, on the link that the gateway last reported.
fn tariff(gateway: &GatewayRow, source: &SourceRow, all: &[SourceRow]) -> Tariff {
    let link = match (&gateway.link, &gateway.report) {
        (Some(link), _) => link.billed_link(),
        // A gateway of the first release has no link in its reports.
        (None, Some(_)) => return Tariff::new(&gateway.id, &source.stream),
        (None, None) => Link::default(),
    };
    let cadence = |source: &SourceRow| {
        let policy = source.running_policy.as_deref().and_then(|text| Policy::from_toml(text).ok());
        // Steering or a budget may have changed the policy's period.
        let mean_period = source.usage.mean_period();
        match policy {
            Some(policy) if policy.is_verbatim() => Cadence::of(&policy),
            Some(policy) => Cadence::of(&policy).with_cuts_every(mean_period),
            None => Cadence::every(mean_period),
        }
    };
    // Only a stream that has had frames for about as long is taken to have shared their packets.
    let is_sharing = |other: &&SourceRow| {
        other.id != source.id && other.usage.covered_seconds > source.usage.covered_seconds / 2.0
    };
    let others = all.iter().filter(is_sharing);
    let others: Vec<_> = others.map(|other| Cadence::every(other.usage.mean_period())).collect();
    link.tariff(&gateway.id, &source.stream, cadence(source), &others)
}

fn stream_status(
    db: &Reader,
    gateway: &GatewayRow,
    source: SourceRow,
    cleared: Option<&Cleared>,
    tariff: &Tariff,
    steer: &Steer,
    now: Time,
) -> Result<StreamStatus> {
    let reported =
        gateway.report.iter().flat_map(|report| &report.streams).find(|stream| stream.name == source.stream);
    let report = reported.cloned().unwrap_or_default();
    let (spans, losses) = deletions::spans_and_losses(db, gateway, &source, cleared)?;
    // The source's ledger counts only the messages that reached central in frames, so add those that were given
    // up.
    let mut ledger = source.ledger;
    for loss in losses.iter().filter(|loss| loss.kind == LossKind::Dropped) {
        ledger += Ledger { dropped: loss.messages, ..Ledger::default() };
    }
    let messages = source.ledger.messages();
    let raw_bytes = messages.saturating_mul(report.message_size);
    Ok(StreamStatus {
        billed_bytes: tariff.frames(source.frames, source.frame_bytes),
        raw_bytes,
        raw_billed_bytes: if raw_bytes == 0 { 0 } else { billing::raw_messages(messages, raw_bytes) },
        pinned: source.pinned,
        steering: steer.streams.get(&source.stream).cloned().map(steering_status),
        lagging: report.lagging,
        missing: completeness::missing(
            gateway,
            &source.stream,
            &spans,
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
        notices: notices::of_source(db, source.id)?.into_iter().map(Into::into).collect(),
    })
}

//! Answers a gateway's report with what central holds of its journals, and with the orders that it lacks.
//!
//! A *report* is a gateway's status message. It lists each stream's *runs*: the stretches of its *journal* (its
//! log of messages) from one *boot* (start) to its end. To save bytes, it leaves out the runs that the gateway
//! knows to be delivered, unless it is a *full* report. That knowledge holds only under one *epoch*, a number that
//! central changes to have gateways compare all their runs with the store again. The *link report* is a part that
//! gateways of the first release do not send, and a *notice* is a note of a problem, such as a rejected message.

use anyhow::{Result, anyhow, ensure};
use weir_cdm::control::link::{Inheritance, LinkAnswer, LinkReport, encode_holds};
use weir_cdm::control::{Control, Holds, Report, RunReport};
use weir_cdm::time::{SECOND, Time};
use weir_cdm::topic::check_name;

use super::duplicates::Sighting;
use super::sessions::{ChainKeeper, Sessions};
use super::{inheritance, unobserved};
use crate::database::Transaction;
use crate::features::effects::Effects;
use crate::features::sites;
use crate::model::{GatewayRow, GatewayState};
use crate::repository::{changes, controller, coverage, gateways, notices, sources};

const MAX_STREAMS: usize = 1_000;
const MAX_RUNS_PER_STREAM: usize = 2_000;
/// Further notices in one report are ignored.
const MAX_NOTICES_PER_STREAM: usize = 20;
/// Further inherited catalogues in one report are ignored.
const MAX_INHERITANCES_PER_STREAM: usize = 16;
const MAX_LINK_ENTRIES: usize = 100;
/// Versions stay below this, so that central can add to them and store them as signed numbers.
const VERSION_LIMIT: u64 = 1 << 62;
/// A gateway also reports decoders that were once in its config file, so this is well above what may be deployed.
const MAX_REPORTED_DECODERS: usize = 1_000;

/// The highest frame version that this central reads.
const FRAME_VERSION: u32 = 2;

/// A report, with its link report if it has one.
pub(super) struct Reported {
    pub report: Report,
    pub link: Option<LinkReport>,
}

pub(super) fn handle_report(
    tx: &Transaction<'_>,
    sessions: &mut Sessions,
    chains: &mut impl ChainKeeper,
    effects: &mut Effects,
    gateway: &str,
    Reported { mut report, mut link }: Reported,
    now: Time,
) -> Result<()> {
    check_limits(&report, link.as_ref())?;
    let Some(sighting) = sessions.note_report(gateway, &report, now) else { return Ok(()) };
    if let Sighting::Duplicate { until } = sighting {
        tracing::error!("two gateways have the id {gateway}; give one another id");
        gateways::set_duplicate_until(tx, gateway, until)?;
    }
    let known = gateways::require(tx, gateway)?;
    // Nothing shows which of two boots is the later, but the next report will.
    let is_boot_in_doubt = sighting != Sighting::Same && !known.is_duplicate(now);
    if link.is_some() || matches!(sighting, Sighting::Same | Sighting::New) {
        record_unobserved(tx, &known, &report, link.as_ref(), now)?;
    }

    // The chains may be those of another box with this id.
    if matches!(sighting, Sighting::Returned | Sighting::Duplicate { .. }) {
        chains.forget_chains(gateway);
    }

    let inheritances = link.as_mut().map(|link| std::mem::take(&mut link.inheritances)).unwrap_or_default();
    let holds = record_streams(tx, gateway, &mut report, &inheritances, sessions.epoch, now)?;
    if link.is_some() {
        let seconds_left = known.duplicate_until.map(|until| until.saturating_sub(now) / SECOND);
        let answer = LinkAnswer {
            duplicate_for: seconds_left.and_then(|left| left.try_into().ok()),
            frame_version: Some(FRAME_VERSION),
            keeps_chains: !known.is_duplicate(now) && chains.keeps_chains(gateway, now),
        };
        effects.send_answer(gateway, encode_holds(&holds, &answer));
    } else {
        effects.send(gateway, &Control::Holds(holds));
    }

    // A gateway that last compared its runs under another epoch leaves out runs that this store may
    // lack. The epoch in the answer makes it send a full report.
    let is_trusted = report.full || report.compared_with == Some(sessions.epoch);
    if is_trusted {
        // With new steering or a new setup in force, the controller may find that a raised alarm is no longer watched.
        let setup_version = |link: &Option<LinkReport>| link.as_ref().map(|link| link.setup.version);
        if known.report.as_ref().is_none_or(|before| before.steering != report.steering)
            || setup_version(&known.link) != setup_version(&link)
        {
            controller::request_round(tx)?;
        }
        gateways::set_report(tx, gateway, &report)?;
        gateways::set_link_report(tx, gateway, link.as_ref(), now)?;
        if known.state != GatewayState::Online {
            gateways::set_state(tx, gateway, GatewayState::Online, now)?;
        }
        let current = GatewayRow { report: Some(report), link, ..known };
        sites::refresh(tx, &current, now)?;
        sessions.reconcile(tx, effects, &current, now)?;
    }
    if is_boot_in_doubt || !is_trusted {
        sessions.expect_report(gateway, now);
    }
    Ok(())
}

fn check_limits(report: &Report, link: Option<&LinkReport>) -> Result<()> {
    let streams_fit = report.streams.len() <= MAX_STREAMS
        && report
            .streams
            .iter()
            .all(|stream| stream.runs.len() <= MAX_RUNS_PER_STREAM && stream.policy_version < VERSION_LIMIT);
    ensure!(
        streams_fit
            && report.deployment.max(report.steering).max(link.map_or(0, |link| link.setup.version))
                < VERSION_LIMIT,
        "a report may list {MAX_STREAMS} streams of {MAX_RUNS_PER_STREAM} runs, with versions below 2^62"
    );
    let decoders = link.iter().flat_map(|link| &link.modules.decoders);
    ensure!(
        decoders.clone().count() <= MAX_REPORTED_DECODERS
            && decoders.clone().all(|(_, decoder)| decoder.deployment < VERSION_LIMIT),
        "a report may list {MAX_REPORTED_DECODERS} decoders, with versions below 2^62"
    );
    ensure!(
        link.is_none_or(|link| link.conditions.len().max(link.unobserved.len()) <= MAX_LINK_ENTRIES),
        "a report may list {MAX_LINK_ENTRIES} conditions, and as many times without listening"
    );
    let max_inheritances = MAX_STREAMS * MAX_INHERITANCES_PER_STREAM;
    ensure!(
        link.is_none_or(|link| link.inheritances.len() <= max_inheritances),
        "a report may list {max_inheritances} inherited catalogues"
    );
    Ok(())
}

/// Stores the streams, runs and inherited catalogues that a report lists, and moves its notices into the store.
/// Returns the positions that the store holds of those runs.
fn record_streams(
    tx: &Transaction<'_>,
    gateway: &str,
    report: &mut Report,
    inheritances: &[Inheritance],
    epoch: u32,
    now: Time,
) -> Result<Holds> {
    let mut runs = Vec::new();
    for stream in &mut report.streams {
        check_name("a stream's name", &stream.name).map_err(|error| anyhow!(error))?;
        let source = sources::find_or_add(tx, gateway, &stream.name)?;
        let own_inheritances = inheritances.iter().filter(|inherited| inherited.stream == stream.name);
        for inherited in own_inheritances.take(MAX_INHERITANCES_PER_STREAM) {
            inheritance::inherit(tx, source, inherited)?;
        }
        if report.full {
            // This store may lack more than the backlog, and the gateway does not know that yet.
            stream.backlog_from = None;
        }
        for &RunReport(run, ..) in stream.runs.iter().rev() {
            let covered = coverage::covered_positions(tx, source, run)?;
            if covered.end() > 0 {
                runs.push((stream.name.clone(), run, covered));
            } else {
                coverage::note_run(tx, source, run, now)?;
            }
        }
        for notice in stream.notices.drain(..).take(MAX_NOTICES_PER_STREAM) {
            notices::add(tx, source, &notice, now)?;
        }
    }
    // No reading has changed, but the report may make a continuous query's window complete.
    changes::note_all(tx, report.streams.iter().map(|stream| (stream.name.as_str(), 0..0)))?;
    Ok(Holds { boot: report.boot, number: report.number, epoch, runs })
}

/// Stores the times, as far as they have ended, in which the gateway was not listening to its devices.
fn record_unobserved(
    tx: &Transaction<'_>,
    known: &GatewayRow,
    report: &Report,
    link: Option<&LinkReport>,
    now: Time,
) -> Result<()> {
    if link.is_some_and(|link| link.unobserved.is_empty()) {
        return Ok(());
    }
    let reported = known.report.iter().flat_map(|before| &before.streams).map(|stream| stream.watermark);
    let last_listening = reported.chain(coverage::latest_watermark(tx, &known.id)?).max();
    for time in unobserved::ended(known, last_listening, report, link, now) {
        gateways::add_unobserved(tx, &known.id, time)?;
    }
    Ok(())
}

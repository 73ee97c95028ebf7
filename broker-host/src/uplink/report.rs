//! Builds the report, in which the gateway tells central its streams, runs, backlog and spending.
//!
//! A report is built in two steps. Its *outline* has the parts whose change is worth a report, and needs
//! no query of the spool. The details are added only when a report is sent.
//!
//! A *run* is a stream's messages from one start of the gateway until it stops. The *backlog* is the frames of
//! merged readings that wait in the *spool*, the gateway's database.

use std::collections::BTreeMap;

use anyhow::Result;
use weir_cdm::control::{Report, RunReport, Spending, StreamReport};
use weir_cdm::time::to_nanos;

use super::comparison::{MAX_RUNS_PER_STREAM, RunId};
use crate::gateway::Gateway;
use crate::modules::Slot;
use crate::policy_text::PolicyText;
use crate::stream::Stream;

/// What the uplink knows that bears on a report's account of the streams.
#[derive(Clone, Copy)]
pub(super) struct StreamView<'a> {
    /// Frames with higher ids are held back on purpose, and are no backlog.
    pub last_released: i64,
    /// Says whether a stream is not to be reported as idle, even if it is.
    pub is_busy: &'a dyn Fn(&str) -> bool,
    /// The mean size of each stream's messages before the last stop.
    pub earlier_message_sizes: &'a BTreeMap<String, u64>,
}

/// Returns the mean size of a stream's messages: since the start if there have been any, or else before it.
pub(super) fn message_size(gateway: &Gateway, stream: &str, earlier: &BTreeMap<String, u64>) -> u64 {
    let received = gateway.intake().received(stream);
    received.bytes.checked_div(received.messages).or(earlier.get(stream).copied()).unwrap_or_default()
}

/// Returns the checksum by which central knows whether it has the text of a stream's policy.
pub(super) fn policy_checksum(policy: &PolicyText) -> u32 {
    crc32fast::hash(policy.own_text().as_bytes())
}

/// Returns the parts of a report that central has to hear of when they change. Figures that change all the
/// time are left out or rounded, so an outline is only for comparing with another.
pub(super) fn outline(gateway: &Gateway, view: StreamView<'_>) -> Report {
    let streams: Vec<_> =
        gateway.streams().iter().map(|stream| outline_stream(gateway, stream, view)).collect();
    let modules = &gateway.modules;
    let mut deployment = modules.deployment_status(&Slot::Relay);
    // A deployment is not complete until every live stream has switched to its module.
    let is_switching = |stream: &StreamReport| {
        !stream.runs.is_empty() && stream.module != modules.unless_built_in(modules.current(&stream.name))
    };
    if streams.iter().any(is_switching) {
        deployment.version = deployment.version.saturating_sub(1);
    }
    let mut report = Report {
        deployment: deployment.version,
        module_error: deployment.error,
        streams,
        ..Report::default()
    };
    add_spending(&mut report, gateway);
    report.upkeep = 0;
    if let Some((_, spending)) = &mut report.own_budget {
        round_to_steps(spending);
    }
    if let Some(spending) = &mut report.granted {
        round_to_steps(spending);
    }
    report
}

fn outline_stream(gateway: &Gateway, stream: &Stream, view: StreamView<'_>) -> StreamReport {
    let live = stream.journal.live();
    let status = stream.status();
    StreamReport {
        name: stream.name.clone(),
        policy_version: status.policy.version,
        policy_checksum: policy_checksum(&status.policy),
        policy_error: status.policy_error,
        module: status.module,
        runs: live.iter().map(|&(run, _)| RunReport(run, 0, false)).collect(),
        idle: status.is_idle
            && !(view.is_busy)(&stream.name)
            && live.is_some_and(|(_, next_position)| next_position == status.read_to),
        lateness: to_nanos(status.lateness),
        lagging: gateway.is_lagging(&stream.name),
        // Only the first message is news: it gives central a size where it had none.
        message_size: message_size(gateway, &stream.name, view.earlier_message_sizes).min(1),
        ..StreamReport::default()
    }
}

/// Replaces the bytes spent by the number of whole steps in them.
fn round_to_steps(spending: &mut Spending) {
    spending.spent /= Spending::report_step(spending.limit);
}

/// Sets the exact spending, and the version of central's orders under which it was counted.
pub(super) fn add_spending(report: &mut Report, gateway: &Gateway) {
    let budget = gateway.budget.status();
    report.steering = budget.steering_version;
    report.own_budget = budget.own;
    report.granted = budget.granted;
    report.upkeep = budget.upkeep;
}

/// Completes a stream's outline, apart from its notices. The runs listed are those that are open,
/// that have frames waiting, or that are in `to_compare`.
pub(super) fn add_stream_details(
    report: &mut StreamReport,
    gateway: &Gateway,
    view: StreamView<'_>,
    to_compare: &[RunId],
) -> Result<()> {
    // The stream is read before the spool. A commit in between then makes the watermark too early for the
    // runs' positions, which is safe, and never too late.
    let mut journal_runs = Vec::new();
    if let Some(stream) = gateway.stream(&report.name) {
        journal_runs = stream.journal.runs();
        report.watermark = gateway.watermark(&stream);
        report.message_size = message_size(gateway, &report.name, view.earlier_message_sizes);
    }
    let committed_runs = gateway.spool.runs(&report.name)?;
    let backlog = gateway.spool.backlog_up_to(&report.name, view.last_released)?;

    // A run that the worker has not yet entered in the spool is listed as open at position 0.
    let mut uncommitted: Vec<u32> = report.runs.iter().map(|&RunReport(run, ..)| run).collect();
    journal_runs.retain(|run| !uncommitted.contains(run));
    uncommitted.extend(journal_runs.into_iter().rev());
    uncommitted.retain(|&run| committed_runs.iter().all(|committed| committed.run != run));
    report.runs = uncommitted.into_iter().map(|run| RunReport(run, 0, false)).collect();

    let listed = committed_runs.iter().rev().filter(|run| {
        !run.closed
            || backlog.runs.contains(&run.run)
            || to_compare.iter().any(|other| other.stream == report.name && other.run == run.run)
    });
    report
        .runs
        .extend(listed.take(MAX_RUNS_PER_STREAM).map(|run| RunReport(run.run, run.position, run.closed)));
    report.backlog_frames = backlog.frames;
    report.backlog_bytes = backlog.bytes;
    report.backlog_from = backlog.from;
    Ok(())
}

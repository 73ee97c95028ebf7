//! Answering a report: what central holds, and what the gateway should be running instead.

use anyhow::{Result, anyhow, ensure};
use weir_cdm::control::link::{LinkAnswer, LinkReport, encode_holds};
use weir_cdm::control::{self, Control, Holds, MAX_POLICY_BYTES, Report};
use weir_cdm::policy::Policy;
use weir_cdm::time::{SECOND, Time};
use weir_cdm::topic::check_name;
use weir_mqtt::Publication;

use super::duplicates::Sighting;
use super::{State, unobserved};
use crate::api::GatewayState;
use crate::store::{GatewayRow, Tables};

const MOST_STREAMS: usize = 1_000;
const MOST_RUNS: usize = 2_000;
const MOST_NOTICES: usize = 3;
const MAX_LINK_ENTRIES: usize = 100;

pub fn reminder_delay(attempts: u32) -> i64 {
    (10 * SECOND) << attempts.min(8)
}

impl State {
    pub(super) fn handle_report(
        &mut self,
        tables: &Tables,
        gateway: &str,
        mut report: Report,
        link: Option<LinkReport>,
        now: Time,
    ) -> Result<()> {
        let sane = report.streams.len() <= MOST_STREAMS
            && report
                .streams
                .iter()
                .all(|stream| stream.runs.len() <= MOST_RUNS && stream.policy_version < 1 << 62);
        ensure!(
            sane && report.deployment.max(report.steering) < 1 << 62,
            "a report may list {MOST_STREAMS} streams of {MOST_RUNS} runs, with versions below 2^62"
        );
        ensure!(
            link.as_ref()
                .is_none_or(|link| link.conditions.len().max(link.unobserved.len()) <= MAX_LINK_ENTRIES),
            "a report may list {MAX_LINK_ENTRIES} conditions, and as many times without listening"
        );
        let peer = self.peers.entry(gateway.into()).or_default();
        if peer.latest.is_some_and(|(boot, number)| boot == report.boot && report.number < number) {
            return Ok(());
        }
        peer.latest = Some((report.boot, report.number));
        let sighting = peer.boots.handle_report(report.boot, now);
        if let Sighting::Duplicate { until } = sighting {
            tracing::error!("two gateways have the id {gateway}; give one another id");
            tables.set_duplicate_until(gateway, until)?;
        }
        let known = tables.known_gateway(gateway)?;
        // Nothing shows which of two boots is the later, but the next report will.
        let doubtful = sighting != Sighting::Same && !known.is_duplicate(now);
        if link.is_some() || matches!(sighting, Sighting::Same | Sighting::New) {
            record_unobserved(tables, &known, &report, link.as_ref(), now)?;
        }
        let mut held = Vec::new();
        for stream in &mut report.streams {
            check_name("a stream's name", &stream.name).map_err(|error| anyhow!(error))?;
            let source = tables.source_id(gateway, &stream.name)?;
            tables.note_change(&stream.name, 0..0)?;
            // This store may lack more than the backlog, and the gateway does not know that yet.
            stream.backlog_from.take_if(|_| report.full);
            for run in stream.runs.iter().rev() {
                tables.note_run(source, run.0, now)?;
                held.push((stream.name.clone(), run.0, tables.held(source, run.0)?));
            }
            stream
                .notices
                .drain(..)
                .take(MOST_NOTICES)
                .try_for_each(|notice| tables.add_notice(source, &notice, now))?;
        }
        held.retain(|(_, _, ranges)| ranges.end() > 0);
        let holds = Holds { boot: report.boot, number: report.number, epoch: self.epoch, runs: held };
        if link.is_some() {
            let seconds_left = known.duplicate_until.map(|until| until.saturating_sub(now) / SECOND);
            let answer = LinkAnswer { duplicate_for: seconds_left.and_then(|left| left.try_into().ok()) };
            self.outbox.push(Publication::new(control::ack_topic(gateway), encode_holds(&holds, &answer)));
        } else {
            self.send(gateway, &Control::Holds(holds));
        }
        // Otherwise it leaves out runs that it thinks are delivered, and this store may lack.
        // The answer makes it send a full report.
        let trusted = report.full || report.compared_with == Some(self.epoch);
        if trusted {
            if known.report.is_none_or(|before| before.steering != report.steering) {
                tables.nudge()?;
            }
            tables.set_report(gateway, &report)?;
            tables.set_link_report(gateway, link.as_ref())?;
            tables.set_state(gateway, GatewayState::Online, now)?;
            self.reconcile(tables, gateway, &report, now)?;
        }
        if doubtful || !trusted {
            self.peers.entry(gateway.into()).or_default().remind(now);
        }
        Ok(())
    }

    /// Sends whatever is wanted and is later than what the report shows.
    pub(super) fn reconcile(
        &mut self,
        tables: &Tables,
        gateway: &str,
        report: &Report,
        now: Time,
    ) -> Result<()> {
        let mut orders = Vec::new();
        for source in tables.sources_of_gateway(gateway)? {
            let Some(stream) = report.streams.iter().find(|stream| stream.name == source.stream) else {
                continue;
            };
            let dealt_with =
                stream.policy_error.as_ref().map_or(0, |(version, _)| *version).max(stream.policy_version);
            let described = source
                .running_policy
                .as_ref()
                .is_some_and(|text| crc32fast::hash(text.as_bytes()) == stream.policy_checksum);
            if source.wanted_version > dealt_with {
                orders.push(Control::Policy {
                    stream: source.stream,
                    version: source.wanted_version,
                    text: source.wanted_policy,
                });
            } else if let Some(text) = source
                .wanted_policy
                .filter(|text| !described && crc32fast::hash(text.as_bytes()) == stream.policy_checksum)
            {
                learn_policy(tables, gateway, &source.stream, &text)?;
            } else if !described {
                orders.push(Control::Describe(source.stream));
            }
        }
        if let Some(deployment) =
            tables.deployment(gateway, None)?.filter(|deployment| deployment.version > report.deployment)
        {
            orders.push(Control::Deploy { version: deployment.version, module: deployment.module });
        }
        let steer = tables.record(gateway)?.steer;
        orders.extend((steer.version > report.steering).then_some(Control::Steer(steer)));
        let peer = self.peers.entry(gateway.into()).or_default();
        let pending = orders.iter().any(|order| !matches!(order, Control::Describe(_)));
        peer.reminder = pending.then(|| peer.reminder.unwrap_or((0, now + reminder_delay(0))));
        orders.into_iter().for_each(|order| self.request(gateway, order, now));
        Ok(())
    }
}

fn record_unobserved(
    tables: &Tables,
    known: &GatewayRow,
    report: &Report,
    link: Option<&LinkReport>,
    now: Time,
) -> Result<()> {
    if link.is_some_and(|link| link.unobserved.is_empty()) {
        return Ok(());
    }
    let reported = known.report.iter().flat_map(|before| &before.streams).map(|stream| stream.watermark);
    let last_listening = reported.chain(tables.latest_watermark(&known.id)?).max();
    for time in unobserved::ended(known, last_listening, report, link, now) {
        tables.add_unobserved(&known.id, time)?;
    }
    Ok(())
}

/// The columns that a policy names can be queried before the first frame.
pub fn learn_policy(tables: &Tables, gateway: &str, stream: &str, text: &str) -> Result<()> {
    ensure!(text.len() <= MAX_POLICY_BYTES, "a policy may have {MAX_POLICY_BYTES} bytes");
    check_name("a stream's name", stream).map_err(|error| anyhow!(error))?;
    tables.set_running_policy(tables.source_id(gateway, stream)?, text)?;
    // A newer gateway may know keys that this central does not.
    if let Ok(policy) = Policy::from_toml(text) {
        policy.dimension_names().try_for_each(|name| tables.add_dimension(stream, name))?;
        for (measure, _) in policy.tolerance.iter().filter(|(name, _)| !name.contains(['*', '?'])) {
            tables.measure_id(stream, measure, false, None)?;
        }
    }
    Ok(())
}

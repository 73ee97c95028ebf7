//! The fleet as `weir status` shows it.

use anyhow::Result;
use weir_cdm::ledger::Ledger;
use weir_cdm::time::{self, SECOND, Time, rfc3339};

use crate::api::{Fleet, GatewayStatus, StreamStatus};
use crate::completeness;
use crate::store::{GatewayRow, SourceRow, Tables};

pub fn fleet(tables: &Tables, now: Time) -> Result<Fleet> {
    let gateways = tables.gateways()?.into_iter().map(|gateway| {
        let streams = tables
            .sources_of_gateway(&gateway.id)?
            .into_iter()
            .map(|source| stream(tables, &gateway, source, now))
            .collect::<Result<_>>()?;
        let report = gateway.report.unwrap_or_default();
        Ok(GatewayStatus {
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
            streams,
        })
    });
    Ok(Fleet { gateways: gateways.collect::<Result<_>>()? })
}

fn stream(tables: &Tables, gateway: &GatewayRow, source: SourceRow, now: Time) -> Result<StreamStatus> {
    let reported =
        gateway.report.iter().flat_map(|report| &report.streams).find(|stream| stream.name == source.stream);
    let report = reported.cloned().unwrap_or_default();
    let (losses, mut ledger) = (tables.losses(source.id)?, source.ledger);
    losses.iter().for_each(|loss| ledger += Ledger { dropped: loss.messages, ..Ledger::default() });
    Ok(StreamStatus {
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

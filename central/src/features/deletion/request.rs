//! Checks a request for a deletion, and finds the sources that it means.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::time::Time;
use weir_query::{choices, parse_timestamp};

use crate::api::DeletionRequest;
use crate::database::Reader;
use crate::model::{GatewayState, SourceRow, bad_request};
use crate::repository::{deletion, gateways, sources};

/// A stream at a gateway whose readings are to be deleted.
pub(super) struct Target {
    pub source: i64,
    pub gateway: String,
    pub stream: String,
    pub still_running: bool,
}

/// Returns the request's range. An open end is the first or the last instant.
pub(super) fn times(request: &DeletionRequest) -> Result<Range<Time>> {
    let from = request.from.as_deref().map(parse_time).transpose()?.unwrap_or(Time::MIN);
    let to = request.to.as_deref().map(parse_time).transpose()?.unwrap_or(Time::MAX);
    if from >= to {
        bad_request!(
            "the range holds no time; `from` is included and `to` is not, so `from` must be before `to`"
        );
    }
    Ok(from..to)
}

fn parse_time(text: &str) -> Result<Time> {
    match parse_timestamp(text) {
        Some(nanos) => Ok(nanos.clamp(Time::MIN.into(), Time::MAX.into()) as Time),
        None => bad_request!(
            "{text:?} is not a time; write it as in 2024-05-01T12:00:00Z, '2024-05-01 14:00:00+02:00' or 2024-05-01"
        ),
    }
}

/// Returns the sources that a request selects, sorted by gateway and stream. Those that an earlier deletion has emptied
/// are among them, so that a command can always be repeated.
pub(super) fn targets(db: &Reader, request: &DeletionRequest) -> Result<Vec<Target>> {
    let stream = request.stream.as_deref();
    let selected = match (request.gateway.as_deref(), stream) {
        (Some(gateway), _) => at_gateway(db, gateway, stream)?,
        (None, Some(stream)) => of_stream(db, stream)?,
        (None, None) => bad_request!("name the stream or the gateway whose readings are to be deleted"),
    };
    let mut targets = Vec::new();
    for SourceRow { id, gateway, stream, .. } in selected {
        let still_running = gateways::find(db, &gateway)?.is_some_and(|gateway| {
            let mut reported = gateway.report.iter().flat_map(|report| &report.streams);
            gateway.state != GatewayState::Revoked && reported.any(|reported| reported.name == stream)
        });
        targets.push(Target { source: id, gateway, stream, still_running });
    }
    Ok(targets)
}

fn of_stream(db: &Reader, stream: &str) -> Result<Vec<SourceRow>> {
    let found = sources::of_stream(db, stream)?;
    if found.is_empty() {
        let known = stream_names(db, sources::all(db)?)?;
        bad_request!("there is no stream {stream:?}; {}", choices("streams", stream, &known));
    }
    Ok(found)
}

fn at_gateway(db: &Reader, gateway: &str, stream: Option<&str>) -> Result<Vec<SourceRow>> {
    if gateways::find(db, gateway)?.is_none() {
        let known: Vec<_> = gateways::all(db)?.into_iter().map(|gateway| gateway.id).collect();
        bad_request!("there is no gateway {gateway:?}; {}", choices("gateways", gateway, &known));
    }
    let all = sources::of_gateway(db, gateway)?;
    let Some(stream) = stream else { return Ok(all) };
    if let Some(source) = all.iter().find(|source| source.stream == stream) {
        return Ok(vec![source.clone()]);
    }
    let known = stream_names(db, all)?;
    bad_request!("the gateway {gateway} has no stream {stream:?}; {}", choices("streams", stream, &known))
}

/// Returns the sorted names of the sources' streams, without those that are deleted.
fn stream_names(db: &Reader, mut sources: Vec<SourceRow>) -> Result<Vec<String>> {
    let cleared = deletion::cleared_sources(db, None)?;
    sources.retain(|source| !cleared.get(&source.id).is_some_and(|cleared| cleared.is_empty));
    Ok(sources.into_iter().map(|source| source.stream).collect::<BTreeSet<_>>().into_iter().collect())
}

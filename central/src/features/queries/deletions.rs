//! What deletions change about the readings that answers list as missing.
//!
//! Deleted readings are not missing, because nobody wants them. A *source*, which is one stream at one gateway, is
//! *cleared* once all its readings have been deleted, and then what it had lost before is of no interest either.

use std::ops::Range;

use anyhow::Result;
use weir_cdm::time::{Time, rfc3339};
use weir_query::source::{Missing, MissingKind, MissingState};

use crate::database::Reader;
use crate::model::{Cleared, CoveredSpan, GatewayRow, GatewayState, Loss, LossKind, SourceRow};
use crate::repository::readings::census::{self, Scope};
use crate::repository::{coverage, deletion, sources};

/// Returns whether a source counts as if central had never heard of it: it is cleared and still empty, and its gateway
/// cannot send more of it. A gateway that is merely offline may hold readings that it has yet to deliver.
pub(crate) fn is_gone(gateway: &GatewayRow, stream: &str, cleared: Option<&Cleared>) -> bool {
    let has_dropped_stream =
        gateway.report.as_ref().is_some_and(|report| report.streams.iter().all(|one| one.name != stream));
    let cannot_send = matches!(gateway.state, GatewayState::Revoked | GatewayState::Imported);
    cleared.is_some_and(|cleared| cleared.is_empty) && (cannot_send || has_dropped_stream)
}

/// Returns a source's spans and losses, without those that only tell of the time before it was cleared.
pub(crate) fn spans_and_losses(
    db: &Reader,
    gateway: &GatewayRow,
    source: &SourceRow,
    cleared: Option<&Cleared>,
) -> Result<(Vec<CoveredSpan>, Vec<Loss>)> {
    let mut spans = coverage::spans(db, source.id)?;
    let mut losses = coverage::losses(db, source.id)?;
    if let Some(cleared) = cleared {
        // The spans of a run that the gateway still lists tell how much of it is outstanding.
        let streams = gateway.report.iter().flat_map(|report| &report.streams);
        let listed = streams.filter(|stream| stream.name == source.stream).flat_map(|stream| &stream.runs);
        let mut deleted_runs = deletion::deleted_runs(db, source.id, cleared)?;
        deleted_runs.retain(|run| listed.clone().all(|listed| listed.0 != *run));
        spans.retain(|span| !deleted_runs.contains(&span.run));
        // These are stored for the whole gateway, so the deletion has not removed them.
        losses.retain(|loss| loss.kind != LossKind::Unobserved || loss.to > cleared.time);
    }
    Ok((spans, losses))
}

/// Returns the gaps that deletions have left in a window of a stream. A gap is over once it has as many readings
/// as before, from its first period to its last. The times alone would also be matched by another device's late readings.
pub(super) fn gaps(db: &Reader, stream: &str, window: &Range<Time>) -> Result<Vec<Missing>> {
    let mut gaps = Vec::new();
    for stored in deletion::gaps(db, stream, window)? {
        let (Some(periods), Some(source)) = (stored.periods, sources::find(db, stored.source)?) else {
            continue;
        };
        let present = census::take(db, &Scope { source: source.id, times: periods.clone() })?.inside;
        if present.periods.as_ref() != Some(&periods) || present.readings < stored.readings {
            gaps.push(Missing {
                gateway: source.gateway,
                stream: source.stream,
                state: MissingState::Lost,
                kind: MissingKind::Other,
                from: Some(rfc3339(periods.start)),
                to: Some(rfc3339(periods.end)),
                cause: "readings were deleted, so a counter's growth in that time counts towards the next reading, and a reset may go unnoticed".into(),
            });
        }
    }
    Ok(gaps)
}

//! Planning fetches: requests that a gateway send some stored readings again, this time unmerged.
//!
//! Gateways merge readings lossily, so answers are intervals, and `weir query --within` uses fetches to narrow
//! them. A fetch names a *slice* (a range of a stream's messages that was sent together) and some *series* in it
//! (each one measure of one device). It has to use the gateway's own numbers for the series, which are listed in
//! the gateway's *catalogue*. That is why it is planned here, where ingest keeps the catalogues.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use weir_cdm::control::Fetch;
use weir_cdm::frame::Slice;

use super::catalogue_cache::OpenSource;
use super::frames::Ingest;
use crate::database::Transaction;
use crate::model::{GatewayState, SourceRow};
use crate::repository::{deletion, gateways, slices, sources};

/// What can be fetched of the readings that a query wants, and why the rest cannot.
#[derive(Default)]
pub(crate) struct FetchPlan {
    /// Pairs of a gateway's id and a fetch to send it.
    pub fetches: Vec<(String, Fetch)>,
    /// Sentences for the user.
    pub obstacles: BTreeSet<String>,
}

/// Plans one fetch for each slice. `wanted` holds pairs of a slice's id and a series' id in the store.
pub(crate) fn plan_fetches(
    tx: &Transaction<'_>,
    ingest: &mut Ingest,
    wanted: Vec<(i64, i64)>,
) -> Result<FetchPlan> {
    let mut series_by_slice = BTreeMap::<i64, Vec<i64>>::new();
    for (slice_id, series_id) in wanted {
        series_by_slice.entry(slice_id).or_default().push(series_id);
    }
    let mut plan = FetchPlan::default();
    ingest.catalogues.begin(tx)?;
    for (slice_id, series_ids) in series_by_slice {
        let Some(stored) = slices::find(tx, slice_id)?.filter(|stored| !stored.aged) else {
            plan.obstacles.insert("retention has turned some of these readings into totals".into());
            continue;
        };
        if deletion::has_cleared_slice(tx, &stored)? {
            plan.obstacles.insert("some of these readings have been deleted".into());
            continue;
        }
        let SourceRow { gateway, stream, .. } =
            sources::find(tx, stored.source)?.context("a slice has no source")?;
        match gateways::require(tx, &gateway)?.state {
            GatewayState::Online => {
                let source = OpenSource { tx, id: stored.source, stream: &stream };
                let generation = stored.generation;
                let series = ingest.catalogues.load(source, generation)?.wire_ids(source, &series_ids)?;
                let Slice { run, start, .. } = stored.slice;
                plan.fetches.push((gateway, Fetch { stream, run, start, generation, series }));
            }
            GatewayState::Imported => {
                plan.obstacles.insert(format!("the frames of {gateway} came from a file"));
            }
            _ => {
                plan.obstacles.insert(format!("{gateway} is offline"));
            }
        }
    }
    Ok(plan)
}

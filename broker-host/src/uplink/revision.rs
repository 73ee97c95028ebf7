//! Drill-down: a slice is run again for a few series with nothing merged.

use anyhow::{Context, Result, ensure};
use weir_cdm::control::Fetch;
use weir_cdm::policy::raw_policy;

use crate::Gateway;
use crate::stream::run_again;

/// What a gateway has to say to a fetch.
pub struct Revision {
    pub fetch: Fetch,
    /// The revised frame, or the reason why there can be none.
    pub outcome: Result<Vec<u8>, String>,
}

pub fn answer(gateway: &Gateway, fetch: Fetch) -> Revision {
    let outcome = revise(gateway, &fetch).map_err(|error| format!("{error:#}"));
    Revision { fetch, outcome }
}

fn revise(gateway: &Gateway, fetch: &Fetch) -> Result<Vec<u8>> {
    const MOVED_ON: &str = "the journal has moved on";
    let stream = gateway.stream(&fetch.stream).context("the gateway has no such stream")?;
    let mut record = gateway.spool.slice(&fetch.stream, fetch.run, fetch.start)?.context(MOVED_ON)?;
    ensure!(
        record.generation == fetch.generation,
        "the gateway was restored and has another frame for this slice"
    );
    ensure!(!record.recipe.is_damaged(), "the state that the slice starts from is damaged in the spool");
    record.recipe.policy = raw_policy(&record.recipe.policy, Some(&fetch.series))?;
    let module =
        gateway.modules.get(&record.recipe.module).context("the module that made the frame is gone")?;
    let mut catalogue = gateway.spool.catalogue(&fetch.stream, record.generation)?;
    let cut = run_again(&module, gateway.modules.limits(), &stream.journal, &record, &mut catalogue)?
        .context(MOVED_ON)?;
    ensure!(cut.made.header.revision, "the module cannot make revisions");
    Ok(cut.made.bytes)
}

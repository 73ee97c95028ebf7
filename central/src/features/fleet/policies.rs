//! Recording the policy that a stream is running. A policy says what a gateway collects, and how finely.

use anyhow::{Result, anyhow, ensure};
use weir_cdm::control::MAX_POLICY_BYTES;
use weir_cdm::policy::Policy;
use weir_cdm::topic::check_name;

use crate::database::Transaction;
use crate::repository::series::{self, NamedMeasure};
use crate::repository::sources;

/// Stores a stream's running policy, which also asks the controller for a round.
/// The columns that the policy names are added too, so that they can be queried before the first frame.
pub(super) fn record_running_policy(
    tx: &Transaction<'_>,
    gateway: &str,
    stream: &str,
    text: &str,
) -> Result<()> {
    ensure!(text.len() <= MAX_POLICY_BYTES, "a policy may have {MAX_POLICY_BYTES} bytes");
    check_name("a stream's name", stream).map_err(|error| anyhow!(error))?;
    sources::set_running_policy(tx, sources::find_or_add(tx, gateway, stream)?, text)?;
    // A newer gateway may know keys that this central does not.
    let Ok(policy) = Policy::from_toml(text) else { return Ok(()) };
    series::add_dimensions(tx, stream, policy.dimension_names())?;
    // A name with a wildcard is a pattern for measures, and is no column.
    let names = policy.tolerance.iter().map(|(name, _)| name).filter(|name| !name.contains(['*', '?']));
    let measures: Vec<_> = names.map(|name| NamedMeasure { name, is_text: false, unit: None }).collect();
    series::measure_ids(tx, stream, &measures).map(drop)
}

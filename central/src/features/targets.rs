//! Resolves *targets*, with which users choose gateways: an id, a label as `key=value`, or `all`.

use anyhow::Result;

use crate::database::Reader;
use crate::model::{ALL_GATEWAYS, GatewayRow, GatewayState, Profile, bad_request, selects};
use crate::repository::{gateways, sites};

const MAX_TARGETS: usize = 10_000;
const MAX_LABEL_BYTES: usize = 64;

/// Returns the gateways that can take orders, sorted by id.
pub(crate) fn active_gateways(db: &Reader) -> Result<Vec<(GatewayRow, Profile)>> {
    let mut profiles = sites::profiles(db)?;
    let mut all = gateways::all(db)?;
    all.retain(|gateway| !matches!(gateway.state, GatewayState::Revoked | GatewayState::Imported));
    let with_profile = |gateway: GatewayRow| {
        let profile = profiles.remove(&gateway.id).unwrap_or_default();
        (gateway, profile)
    };
    Ok(all.into_iter().map(with_profile).collect())
}

/// Fails unless each target is `all`, a label, or the id of a gateway that can take orders. No gateway need have a label yet.
pub(crate) fn check(db: &Reader, targets: &[String]) -> Result<()> {
    if targets.len() > MAX_TARGETS {
        bad_request!("there may be {MAX_TARGETS} targets");
    }
    for target in targets.iter().filter(|target| *target != ALL_GATEWAYS) {
        match (gateways::find(db, target)?, target.split_once('=')) {
            (None, Some((key, value))) => check_label(key, value)?,
            _ => {
                if matches!(
                    gateways::require(db, target)?.state,
                    GatewayState::Revoked | GatewayState::Imported
                ) {
                    bad_request!(
                        "gateway {target} takes no orders: it is revoked, or its frames came from a file"
                    );
                }
            }
        }
    }
    Ok(())
}

/// Returns the gateways that any of the targets selects now.
pub(crate) fn resolve(db: &Reader, targets: &[String]) -> Result<Vec<GatewayRow>> {
    let selected = active_gateways(db)?.into_iter().filter(|(gateway, profile)| {
        targets.iter().any(|target| selects(target, &gateway.id, &profile.labels))
    });
    Ok(selected.map(|(gateway, _)| gateway).collect())
}

/// Commas separate targets, so a label has none.
pub(crate) fn check_label(key: &str, value: &str) -> Result<()> {
    let is_key = key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'));
    let is_value =
        !value.is_empty() && value.trim() == value && !value.contains(|c: char| c == ',' || c.is_control());
    if !is_key || !is_value || key.len().max(value.len()) > MAX_LABEL_BYTES {
        bad_request!(
            "{key:?}={value:?} cannot be a label: its key begins with a letter and has only ASCII letters, digits, dots, \
             hyphens and underscores, its value has no comma and no space at either end, and each has 1 to {MAX_LABEL_BYTES} bytes"
        );
    }
    Ok(())
}

//! Gateways' labels and display names, and their removal. Call both functions through [`crate::hub::Hub::change_fleet`].

use std::collections::BTreeMap;

use anyhow::Result;
use weir_cdm::time::Time;

use crate::api::ProfileChange;
use crate::database::Transaction;
use crate::features::targets::check_label;
use crate::model::{Profile, bad_request};
use crate::repository::{credentials, gateways, sites};

const MAX_LABELS: usize = 32;
const MAX_DEVICE_NAMES: usize = 10_000;
const MAX_NAME_BYTES: usize = 200;

pub fn change_profile(tx: &Transaction<'_>, gateway: &str, change: &ProfileChange) -> Result<()> {
    gateways::require(tx, gateway)?;
    for (key, value) in &change.labels {
        value.iter().try_for_each(|value| check_label(key, value))?;
    }
    let mut names =
        change.name.iter().chain(change.device_names.keys()).chain(change.device_names.values().flatten());
    if names.any(|name| name.len() > MAX_NAME_BYTES || name.contains(char::is_control)) {
        bad_request!("a name has up to {MAX_NAME_BYTES} bytes, and no control character");
    }
    let mut profile = sites::profile(tx, gateway)?;
    profile.name = change.name.clone().or(profile.name).filter(|name| !name.is_empty());
    apply(&mut profile.labels, &change.labels);
    apply(&mut profile.device_names, &change.device_names);
    if profile.labels.len() > MAX_LABELS || profile.device_names.len() > MAX_DEVICE_NAMES {
        bad_request!("a gateway may have {MAX_LABELS} labels, and names for {MAX_DEVICE_NAMES} devices");
    }
    sites::set_profile(tx, gateway, &profile)
}

fn apply(map: &mut BTreeMap<String, String>, changes: &BTreeMap<String, Option<String>>) {
    for (key, value) in changes {
        match value.clone().filter(|value| !value.is_empty()) {
            Some(value) => map.insert(key.clone(), value),
            None => map.remove(key),
        };
    }
}

/// Revokes a gateway, and takes it off the lists. Its readings stay.
pub fn remove(tx: &Transaction<'_>, gateway: &str, now: Time) -> Result<()> {
    tx.lock_gateway(gateway)?;
    credentials::revoke(tx, gateway, now)?;
    sites::set_profile(tx, gateway, &Profile { is_removed: true, ..sites::profile(tx, gateway)? })
}

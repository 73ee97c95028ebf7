//! What an admin orders gateways to run: a stream's *policy*, the TOML that says how its messages are read and
//! merged, and the *relay module*, the WebAssembly code that does so. An order for a module is a *deployment*.
//!
//! These functions only store the order, under a version that is higher than any before it. Call them
//! through [`Hub::order`](crate::hub::Hub::order), which sends it to a gateway that is online.

use anyhow::Result;
use weir_cdm::control::{Digest, MAX_MODULE_BYTES, MAX_POLICY_BYTES, ModuleOffer, Report};
use weir_cdm::policy::Policy;

use crate::api::{Ordered, Uploaded};
use crate::database::Transaction;
use crate::model::{BadRequest, Deployment, GatewayState, bad_request};
use crate::repository::{deployments, gateways, sources};

/// A relay module in the form in which gateways are sent it.
pub struct PreparedModule {
    /// The SHA-256 of the module before it was deflated.
    digest: Digest,
    deflated: Vec<u8>,
}

impl PreparedModule {
    /// Hashes and deflates a module. This is slow, so it is done before the transaction.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_MODULE_BYTES {
            bad_request!("the module is over the limit of {} MiB", MAX_MODULE_BYTES >> 20);
        }
        let digest: [u8; 32] = ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().try_into()?;
        Ok(Self { digest: digest.into(), deflated: miniz_oxide::deflate::compress_to_vec(bytes, 9) })
    }
}

/// Stores a module, so that it can be deployed.
pub fn add_module(tx: &Transaction<'_>, module: &PreparedModule) -> Result<Uploaded> {
    deployments::add_module(tx, &module.digest, &module.deflated)?;
    Ok(Uploaded {
        module: hex::encode(module.digest.as_slice()),
        transfer_bytes: module.deflated.len() as u64,
    })
}

/// Orders a stream to run a policy. With `None`, the stream goes back to the gateway's config file.
pub fn set_policy(tx: &Transaction<'_>, gateway: &str, stream: &str, text: Option<&str>) -> Result<Ordered> {
    if let Some(text) = text {
        if text.len() > MAX_POLICY_BYTES {
            bad_request!("the policy is over the limit of {MAX_POLICY_BYTES} bytes");
        }
        let name = Policy::from_toml(text).map_err(|error| BadRequest(error.0))?.name;
        if name != stream {
            bad_request!("the policy is named {name:?}, so it is not for the stream {stream:?}");
        }
    }
    let report = lock_for_order(tx, gateway)?;
    let Some(running) = report.streams.iter().find(|running| running.name == stream) else {
        let names: Vec<_> = report.streams.iter().map(|stream| stream.name.as_str()).collect();
        bad_request!(
            "gateway {gateway} has reported no stream {stream:?}; it has {names:?}, and `weir stream add` adds one"
        );
    };
    let source = sources::find_or_add(tx, gateway, stream)?;
    let wanted_version = sources::find(tx, source)?.map_or(0, |source| source.wanted_version);
    let version = wanted_version.max(running.policy_version) + 1;
    sources::set_wanted_policy(tx, source, version, text)?;
    Ok(Ordered { version, module: None })
}

/// Orders a gateway to run an uploaded module. Central passes the signature on unchecked, because
/// only the gateway knows whom it trusts.
pub fn deploy(tx: &Transaction<'_>, gateway: &str, digest: Digest, signature: Vec<u8>) -> Result<Ordered> {
    let report = lock_for_order(tx, gateway)?;
    let Some(size) = deployments::module_size(tx, &digest)? else {
        bad_request!("no module with that digest has been uploaded")
    };
    // A rollback must not return to a deployment that the gateway never ran.
    let previous = deployments::find(tx, gateway, None)?.and_then(|latest| {
        let is_running = report.deployment == latest.version && report.module_error.is_none();
        if is_running { Some(latest.version) } else { latest.previous }
    });
    let offer = ModuleOffer { digest, size, signature: signature.into() };
    add_deployment(tx, gateway, &report, Some(offer), previous)
}

/// Orders a gateway back to the module before its last deployment, and in the end to the built-in one.
pub fn roll_back(tx: &Transaction<'_>, gateway: &str) -> Result<Ordered> {
    let report = lock_for_order(tx, gateway)?;
    let target = match deployments::find(tx, gateway, None)?.and_then(|latest| latest.previous) {
        Some(version) => deployments::find(tx, gateway, Some(version))?,
        None => None,
    };
    match target {
        Some(target) => add_deployment(tx, gateway, &report, target.module, target.previous),
        None => add_deployment(tx, gateway, &report, None, None),
    }
}

/// Keeps ingest from a gateway until the transaction ends, and returns its last report.
/// Fails if the gateway takes no orders.
fn lock_for_order(tx: &Transaction<'_>, gateway: &str) -> Result<Report> {
    tx.lock_gateway(gateway)?;
    let known = gateways::require(tx, gateway)?;
    if matches!(known.state, GatewayState::Revoked | GatewayState::Imported) {
        bad_request!("gateway {gateway} takes no orders: it is revoked, or its frames came from a file");
    }
    Ok(known.report.unwrap_or_default())
}

/// A `module` of `None` is the built-in one. `previous` is the version that a rollback returns to.
fn add_deployment(
    tx: &Transaction<'_>,
    gateway: &str,
    report: &Report,
    module: Option<ModuleOffer>,
    previous: Option<u64>,
) -> Result<Ordered> {
    let latest_version = deployments::find(tx, gateway, None)?.map_or(0, |latest| latest.version);
    // The gateway is ahead of a store that has come from a backup.
    let version = latest_version.max(report.deployment) + 1;
    let digest = module.as_ref().map(|offer| hex::encode(offer.digest.as_slice()));
    deployments::add(tx, gateway, &Deployment { version, module, previous })?;
    Ok(Ordered { version, module: digest })
}

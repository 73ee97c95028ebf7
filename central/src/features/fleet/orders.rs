//! What an admin orders gateways to run: a stream's *policy*, the TOML that says how its messages are read and
//! merged, and the *modules*, the WebAssembly code that does so: one *relay*, and any *decoders* that read payloads for
//! it. An order for a module is a *deployment*.
//!
//! These functions only store the order, under a version that is higher than any before it. Call them
//! through [`Hub::order`](crate::hub::Hub::order), which sends it to a gateway that is online.

use anyhow::Result;
use weir_cdm::control::{Digest, MAX_MODULE_BYTES, MAX_POLICY_BYTES, ModuleOffer};
use weir_cdm::decoder::{self, MAX_DECODERS};
use weir_cdm::policy::Policy;

use crate::api::{Ordered, Uploaded};
use crate::database::Transaction;
use crate::model::{BadRequest, Deployment, GatewayRow, GatewayState, bad_request};
use crate::repository::{deployments, gateways, sources};

/// A module in the form in which gateways are sent it.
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
    let mut decoder = None;
    if let Some(text) = text {
        if text.len() > MAX_POLICY_BYTES {
            bad_request!("the policy is over the limit of {MAX_POLICY_BYTES} bytes");
        }
        let policy = Policy::from_toml(text).map_err(|error| BadRequest(error.0))?;
        let name = policy.name;
        decoder = policy.decoder;
        if name != stream {
            bad_request!("the policy is named {name:?}, so it is not for the stream {stream:?}");
        }
    }
    let known = lock_for_order(tx, gateway)?;
    if let Some(name) = decoder {
        check_has_decoder(tx, &known, &name)?;
    }
    let report = known.report.unwrap_or_default();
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

/// Fails unless the gateway has the decoder or is to get it, because a stream waits while its decoder is missing.
fn check_has_decoder(tx: &Transaction<'_>, known: &GatewayRow, name: &str) -> Result<()> {
    let reported = known.link.as_ref().and_then(|link| link.modules.decoders.get(name));
    let is_coming = latest(tx, &known.id, Some(name))?
        .is_some_and(|latest| latest.module.is_some() && latest.version > known.deployed(Some(name)).version);
    if !is_coming && reported.is_none_or(|decoder| decoder.module.is_none()) {
        bad_request!("gateway {} has no decoder {name:?}; give it one with `weir deploy` first", known.id);
    }
    Ok(())
}

/// Orders a gateway to run an uploaded module as the named decoder, or with `None` as its relay. Central passes the
/// signature on unchecked, because only the gateway knows whom it trusts.
pub fn deploy(
    tx: &Transaction<'_>,
    gateway: &str,
    decoder: Option<&str>,
    digest: Digest,
    signature: Vec<u8>,
) -> Result<Ordered> {
    let known = lock_for_order(tx, gateway)?;
    if let Some(name) = decoder {
        check_takes_decoder(tx, &known, name)?;
    }
    let Some(size) = deployments::module_size(tx, &digest)? else {
        bad_request!("no module with that digest has been uploaded")
    };
    // A rollback must not return to a deployment that the gateway never ran.
    let previous = latest(tx, gateway, decoder)?.and_then(|latest| {
        let deployed = known.deployed(decoder);
        let is_running = deployed.version == latest.version && deployed.error.is_none();
        if is_running { Some(latest.version) } else { latest.previous }
    });
    let offer = ModuleOffer { digest, size, signature: signature.into() };
    add_deployment(tx, &known, decoder, Some(offer), previous)
}

fn check_takes_decoder(tx: &Transaction<'_>, known: &GatewayRow, name: &str) -> Result<()> {
    let gateway = &known.id;
    decoder::check_name(name).map_err(BadRequest)?;
    if known.report.is_some() && known.link.is_none() {
        bad_request!("gateway {gateway} is of a release that runs no decoders; upgrade it");
    }
    let names = deployments::latest(tx, gateway)?.into_iter().filter_map(|latest| latest.decoder);
    if names.filter(|other| other != name).count() >= MAX_DECODERS {
        bad_request!("gateway {gateway} has been sent decoders under {MAX_DECODERS} names; use one of those");
    }
    Ok(())
}

/// Orders a gateway back to the module before the last deployment of a decoder, or with `None` of its relay. In the
/// end that is the gateway's own.
pub fn roll_back(tx: &Transaction<'_>, gateway: &str, decoder: Option<&str>) -> Result<Ordered> {
    let known = lock_for_order(tx, gateway)?;
    let target = match (latest(tx, gateway, decoder)?, decoder) {
        (Some(Deployment { previous: Some(version), .. }), _) => deployments::find(tx, gateway, version)?,
        (None, Some(name)) if known.deployed(decoder).version == 0 => {
            bad_request!("no decoder {name:?} has been deployed to gateway {gateway}")
        }
        _ => None,
    };
    match target {
        Some(target) => add_deployment(tx, &known, decoder, target.module, target.previous),
        None => add_deployment(tx, &known, decoder, None, None),
    }
}

fn latest(tx: &Transaction<'_>, gateway: &str, decoder: Option<&str>) -> Result<Option<Deployment>> {
    Ok(deployments::latest(tx, gateway)?.into_iter().find(|latest| latest.decoder.as_deref() == decoder))
}

/// Keeps ingest from a gateway until the transaction ends, and returns what is known of it.
/// Fails if the gateway takes no orders.
fn lock_for_order(tx: &Transaction<'_>, gateway: &str) -> Result<GatewayRow> {
    tx.lock_gateway(gateway)?;
    let known = gateways::require(tx, gateway)?;
    if matches!(known.state, GatewayState::Revoked | GatewayState::Imported) {
        bad_request!("gateway {gateway} takes no orders: it is revoked, or its frames came from a file");
    }
    Ok(known)
}

/// A `module` of `None` is the gateway's own. `previous` is the version that a rollback returns to.
fn add_deployment(
    tx: &Transaction<'_>,
    known: &GatewayRow,
    decoder: Option<&str>,
    module: Option<ModuleOffer>,
    previous: Option<u64>,
) -> Result<Ordered> {
    let latest_version = deployments::latest(tx, &known.id)?.last().map_or(0, |latest| latest.version);
    // The gateway is ahead of a store that has come from a backup.
    let version = latest_version.max(known.deployed(decoder).version) + 1;
    let digest = module.as_ref().map(|offer| hex::encode(offer.digest.as_slice()));
    let deployment = Deployment { version, decoder: decoder.map(String::from), module, previous };
    deployments::add(tx, &known.id, &deployment)?;
    Ok(Ordered { version, module: digest })
}

//! What an admin asks of gateways. Orders are stored first, so an offline gateway gets them later.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use weir_cdm::control::{Digest, Fetch, MAX_MODULE_BYTES, MAX_POLICY_BYTES, ModuleOffer, Report};
use weir_cdm::frame::Slice;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;

use super::{Hub, State};
use crate::api::{GatewayState, Ordered, Uploaded};
use crate::store::{Deployment, SourceRow, Tables};
use crate::{Refusal, refuse};

#[derive(Default)]
pub struct FetchPlan {
    /// Each with its gateway.
    pub fetches: Vec<(String, Fetch)>,
    /// Why the rest cannot be asked for.
    pub obstacles: BTreeSet<String>,
}

impl Hub {
    /// Without text, the stream goes back to the gateway's config file.
    pub fn set_policy(
        &mut self,
        gateway: &str,
        stream: &str,
        text: Option<&str>,
        now: Time,
    ) -> Result<Ordered> {
        if let Some(text) = text {
            if text.len() > MAX_POLICY_BYTES {
                refuse!("the policy is over the limit of {MAX_POLICY_BYTES} bytes");
            }
            let name = Policy::from_toml(text).map_err(|error| Refusal(error.0))?.name;
            if name != stream {
                refuse!("the policy is named {name:?}, so it is not for the stream {stream:?}");
            }
        }
        self.order(gateway, now, |tables, report| {
            let Some(running) = report.streams.iter().find(|running| running.name == stream) else {
                let names: Vec<_> = report.streams.iter().map(|stream| stream.name.as_str()).collect();
                refuse!("gateway {gateway} has reported no stream {stream:?}; it has {names:?}, and streams are added in its config file");
            };
            let source = tables.source_id(gateway, stream)?;
            let wanted = tables.source(source)?.map_or(0, |source| source.wanted_version);
            let version = wanted.max(running.policy_version) + 1;
            tables.set_wanted_policy(source, version, text)?;
            Ok(Ordered { version, module: None })
        })
    }

    /// Stores a module that [`prepare_module`](Self::prepare_module) has made ready.
    pub fn add_module(&mut self, (digest, deflated): (Digest, Vec<u8>)) -> Result<Uploaded> {
        self.store.add_module(&digest, &deflated)?;
        Ok(Uploaded { module: hex::encode(digest.as_slice()), transfer_bytes: deflated.len() as u64 })
    }

    /// A module's digest, and the bytes that gateways are sent. This is slow and needs no hub.
    pub fn prepare_module(bytes: &[u8]) -> Result<(Digest, Vec<u8>)> {
        if bytes.len() > MAX_MODULE_BYTES {
            refuse!("the module is over the limit of {} MiB", MAX_MODULE_BYTES >> 20);
        }
        let digest: [u8; 32] = ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().try_into()?;
        Ok((digest.into(), miniz_oxide::deflate::compress_to_vec(bytes, 9)))
    }

    /// Central passes the signature on unchecked: only the gateway knows whom it trusts.
    pub fn deploy(
        &mut self,
        gateway: &str,
        digest: Digest,
        signature: Vec<u8>,
        now: Time,
    ) -> Result<Ordered> {
        self.order(gateway, now, |tables, report| {
            let Some(size) = tables.module_size(&digest)? else {
                refuse!("no module with that digest has been uploaded")
            };
            let latest = tables.deployment(gateway, None)?;
            let took =
                |latest: &Deployment| report.deployment == latest.version && report.module_error.is_none();
            let previous =
                latest.and_then(|latest| if took(&latest) { Some(latest.version) } else { latest.previous });
            add_deployment(
                tables,
                gateway,
                report,
                Some(ModuleOffer { digest, size, signature: signature.into() }),
                previous,
            )
        })
    }

    /// Goes back to the module before the last deployment, and in the end to the built-in one.
    pub fn roll_back(&mut self, gateway: &str, now: Time) -> Result<Ordered> {
        self.order(gateway, now, |tables, report| {
            let previous = tables.deployment(gateway, None)?.and_then(|latest| latest.previous);
            let target =
                previous.map(|version| tables.deployment(gateway, Some(version))).transpose()?.flatten();
            let (module, previous) = target.map_or((None, None), |target| (target.module, target.previous));
            add_deployment(tables, gateway, report, module, previous)
        })
    }

    /// Turns stored slices and series into requests to gateways, which answer with an [`Event`](super::Event).
    pub fn plan_fetches(&mut self, wanted: Vec<(i64, i64)>) -> Result<FetchPlan> {
        let mut by_slice = BTreeMap::<i64, Vec<i64>>::new();
        wanted.into_iter().for_each(|(slice, series)| by_slice.entry(slice).or_default().push(series));
        self.transact(|tables, state| {
            let mut plan = FetchPlan::default();
            for (id, series) in by_slice {
                let Some(stored) = tables.slice(id)?.filter(|stored| !stored.aged) else {
                    plan.obstacles.insert("retention has turned some of these readings into totals".into());
                    continue;
                };
                let SourceRow { gateway, stream, .. } =
                    tables.source(stored.source)?.context("a slice has no source")?;
                match tables.known_gateway(&gateway)?.state {
                    GatewayState::Online => {
                        let series = state.ingest.wire_ids(tables, &stored, &stream, &series)?;
                        let Slice { run, start, .. } = stored.slice;
                        plan.fetches.push((
                            gateway,
                            Fetch { stream, run, start, generation: stored.generation, series },
                        ));
                    }
                    GatewayState::Imported => {
                        plan.obstacles.extend([format!("the frames of {gateway} came from a file")])
                    }
                    _ => plan.obstacles.extend([format!("{gateway} is offline")]),
                }
            }
            Ok(plan)
        })
    }

    fn order(
        &mut self,
        gateway: &str,
        now: Time,
        record: impl FnOnce(&Tables, &Report) -> Result<Ordered>,
    ) -> Result<Ordered> {
        self.transact(|tables, state: &mut State| {
            tables.lock_gateway(gateway)?;
            let known = tables.known_gateway(gateway)?;
            if matches!(known.state, GatewayState::Revoked | GatewayState::Imported) {
                refuse!("gateway {gateway} takes no orders: it is revoked, or its frames came from a file");
            }
            let report = known.report.unwrap_or_default();
            let ordered = record(tables, &report)?;
            if known.state == GatewayState::Online {
                state.reconcile(tables, gateway, &report, now)?;
            }
            Ok(ordered)
        })
    }
}

fn add_deployment(
    tables: &Tables,
    gateway: &str,
    report: &Report,
    module: Option<ModuleOffer>,
    previous: Option<u64>,
) -> Result<Ordered> {
    let version =
        tables.deployment(gateway, None)?.map_or(0, |latest| latest.version).max(report.deployment) + 1;
    let digest = module.as_ref().map(|offer| hex::encode(offer.digest.as_slice()));
    tables.add_deployment(gateway, &Deployment { version, module, previous })?;
    Ok(Ordered { version, module: digest })
}

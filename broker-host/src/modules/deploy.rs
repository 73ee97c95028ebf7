//! Installs a new relay or decoder, which central has deployed or which has appeared in a watched file.
//!
//! A deployed module's signature is checked first, and then the module is downloaded, deflated and in
//! chunks. Every new module has a [trial](super::trial) before it runs.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use flate2::read::DeflateDecoder;
use weir_cdm::control::{Digest, MAX_MODULE_BYTES, ModuleOffer, signed_text};
use weir_cdm::decoder::{self, MAX_DECODERS};
use weir_engine::is_signed_by_any;

use super::files::StoreError;
use super::{Modules, Origin, Slot, TrialStream};
use crate::disk::Cursor;
use crate::host::Fault;
use crate::lock;
use crate::replay::ReplayError;

/// A deployment from central that has not been installed or refused yet.
#[derive(Clone, PartialEq)]
struct Order {
    version: u64,
    /// `None` withdraws the deployed module, so that the gateway returns to its own.
    offer: Option<ModuleOffer>,
    /// The offset of the next chunk of the deflated module. `None` if there is nothing more to download.
    next_offset: Option<u64>,
}

type Orders = BTreeMap<Slot, Order>;

/// Takes deployments from order to installation. The uplink passes it orders and chunks, and a background
/// job does the slow part, loading and trying the module.
pub(crate) struct Deployer {
    modules: Arc<Modules>,
    orders: Mutex<Orders>,
}

/// Begins the name of a file that holds an unfinished download.
const PARTIAL_PREFIX: &str = "partial.";

fn partial_name(digest: &Digest) -> String {
    format!("{PARTIAL_PREFIX}{}", hex::encode(digest.as_slice()))
}

/// Returns the modules that `orders` are for.
fn awaited(orders: &Orders) -> Vec<Digest> {
    orders.values().filter_map(|order| Some(order.offer.as_ref()?.digest)).collect()
}

/// A full disk refuses the module, since trying again and again would wear the flash and crowd out the journal.
fn storing_failed(error: io::Error) -> ReplayError {
    match error.kind() {
        io::ErrorKind::StorageFull => Fault("the gateway's disk has no room for it".into()).into(),
        _ => anyhow::Error::from(error).context("cannot store the module").into(),
    }
}

impl Deployer {
    pub fn new(modules: Arc<Modules>) -> Self {
        Self { modules, orders: Mutex::default() }
    }

    /// Takes a deployment from central, unless its version is not new. The signature is checked before a
    /// byte of the module is paid for.
    pub fn handle_order(&self, slot: Slot, version: u64, offer: Option<ModuleOffer>) -> Result<()> {
        let mut orders = lock(&self.orders);
        self.check_slot(&slot, &orders)?;
        let latest_version = match orders.get(&slot) {
            Some(order) => order.version,
            None => self.modules.deployment_status(&slot).version,
        };
        if version <= latest_version {
            return Ok(());
        }
        orders.remove(&slot);
        let mut next_offset = None;
        if let Some(offer) = &offer {
            if let Err(fault) = self.check_offer(offer) {
                tracing::error!("refused a module for {slot}: {fault}");
                return self.modules.record_outcome(
                    &slot,
                    Err(fault),
                    Origin::Deployment(version),
                    &awaited(&orders),
                );
            }
            next_offset = self.prepare_download(offer, &awaited(&orders))?;
        }
        orders.insert(slot, Order { version, offer, next_offset });
        Ok(())
    }

    /// Bounds what unsigned orders can add to the spool and to every report. Central checks the same.
    fn check_slot(&self, slot: &Slot, orders: &Orders) -> Result<()> {
        let Slot::Decoder(name) = slot else { return Ok(()) };
        decoder::check_name(name).map_err(anyhow::Error::msg)?;
        let selections = lock(&self.modules.selections);
        let only_ordered = orders.keys().filter(|other| !selections.contains_key(other));
        let others =
            selections.keys().chain(only_ordered).filter(|other| ![slot, &Slot::Relay].contains(other));
        // Its config file may name as many again.
        anyhow::ensure!(
            others.count() < 2 * MAX_DECODERS,
            "the gateway has too many decoders to take {name}"
        );
        Ok(())
    }

    fn check_offer(&self, offer: &ModuleOffer) -> Result<(), Fault> {
        if !is_signed_by_any(&lock(&self.modules.trusted), &signed_text(&offer.digest), &offer.signature) {
            return Err(Fault("it is not signed by any of the gateway's module.trusted_keys".into()));
        }
        if offer.size > MAX_MODULE_BYTES as u64 {
            return Err(Fault(format!("it is over the limit of {} MiB", MAX_MODULE_BYTES >> 20)));
        }
        Ok(())
    }

    /// Returns the offset at which the download starts or resumes, or `None` if the module is all here.
    /// A download removes the unfinished downloads of all modules but the `awaited` ones.
    fn prepare_download(&self, offer: &ModuleOffer, awaited: &[Digest]) -> Result<Option<u64>> {
        if self.modules.contains(&offer.digest) {
            return Ok(None);
        }
        let files = &self.modules.files.0;
        let name = partial_name(&offer.digest);
        let mut received = 0;
        for (other, length) in files.list(PARTIAL_PREFIX)? {
            if other == name {
                received = length;
            } else if awaited.iter().all(|digest| partial_name(digest) != other) {
                files.remove(&other)?;
            }
        }
        if received == 0 {
            files.create(&name)?;
        }
        Ok((received < offer.size).then_some(received))
    }

    /// Returns the module's digest and the offset of the chunk to ask central for, during a download. The smallest
    /// module goes first, so that a decoder does not wait for a relay.
    pub fn wanted_chunk(&self) -> Option<(Digest, u64)> {
        let orders = lock(&self.orders);
        let downloads = orders.values().filter_map(|order| Some((order.offer.as_ref()?, order.next_offset?)));
        downloads.min_by_key(|(offer, _)| offer.size).map(|(offer, offset)| (offer.digest, offset))
    }

    /// Returns whether a deployment is being downloaded or waits to be installed.
    pub fn is_busy(&self) -> bool {
        !lock(&self.orders).is_empty()
    }

    /// Appends a chunk to a download. Any chunk but a wanted one is ignored.
    pub fn handle_chunk(&self, digest: Digest, offset: u64, bytes: &[u8]) -> Result<()> {
        for order in lock(&self.orders).values_mut() {
            if let Order { offer: Some(offer), next_offset, .. } = order
                && offer.digest == digest
                && *next_offset == Some(offset)
            {
                let file = self.modules.files.0.open(&partial_name(&digest))?;
                file.write_at(offset, bytes)?;
                file.sync()?;
                let received = offset + bytes.len() as u64;
                *next_offset = (received < offer.size).then_some(received);
            }
        }
        Ok(())
    }

    /// Installs or refuses one deployment whose download is complete, and returns its slot.
    pub fn install_ordered(&self, streams: &[TrialStream]) -> Result<Option<Slot>> {
        let orders = lock(&self.orders).clone();
        let Some((slot, order)) = orders.into_iter().find(|(_, order)| order.next_offset.is_none()) else {
            return Ok(None);
        };
        let outcome = match &order.offer {
            None => Ok(self.modules.selection(&slot).watched_good),
            Some(ModuleOffer { digest, .. }) => self
                .unpack_download(digest)
                .and_then(|()| self.modules.run_trials(&slot, *digest, streams))
                .map(|()| Some(*digest)),
        };
        self.conclude(&slot, outcome, Origin::Deployment(order.version))?;
        // A newer order may have come in the meantime.
        lock(&self.orders).retain(|other, latest| (other, &*latest) != (&slot, &order));
        Ok(Some(slot))
    }

    /// Installs or refuses the content of a slot's watched file, and returns the slot if that content is new.
    /// WebAssembly from there needs no signature.
    pub fn install_watched(
        &self,
        slot: &Slot,
        mut file: impl Read + Seek,
        streams: &[TrialStream],
    ) -> Result<Option<Slot>> {
        let digest = Digest::new(weir_engine::sha256(&mut file)?);
        if self.modules.selection(slot).watched == Some(digest) {
            return Ok(None);
        }
        file.rewind()?;
        let stored = match self.modules.files.store(&digest, file) {
            Ok(()) => Ok(()),
            Err(StoreError::WrongContent) => anyhow::bail!("it changed while it was being read"),
            Err(StoreError::Disk(error)) => Err(storing_failed(error)),
        };
        // Room on the disk, or a trusted key for precompiled code, may be there at the next start or reload.
        let is_final = stored.is_ok() && (cfg!(feature = "compiler") || self.modules.get(&digest).is_ok());
        let outcome =
            stored.and_then(|()| self.modules.run_trials(slot, digest, streams)).map(|()| Some(digest));
        self.conclude(slot, outcome, Origin::WatchedFile(is_final.then_some(digest)))?;
        Ok(Some(slot.clone()))
    }

    /// Logs and records an installation's outcome. A storage error says nothing about the module, so it
    /// is returned instead, and the caller tries again.
    fn conclude(
        &self,
        slot: &Slot,
        outcome: Result<Option<Digest>, ReplayError>,
        origin: Origin,
    ) -> Result<()> {
        let outcome = match outcome {
            Ok(Some(digest)) => {
                tracing::info!("{slot} is switching to module {}", hex::encode(&digest[..6]));
                Ok(Some(digest))
            }
            Ok(None) => {
                tracing::info!("the deployment of {slot} is withdrawn");
                Ok(None)
            }
            Err(ReplayError::Fault(fault) | ReplayError::Decoder(fault)) => {
                tracing::error!("refused a module for {slot}: {fault}");
                Err(fault)
            }
            Err(ReplayError::Storage(error)) => return Err(error),
        };
        let mut others = lock(&self.orders).clone();
        others.retain(|other, order| {
            other != slot || !matches!(origin, Origin::Deployment(own) if own == order.version)
        });
        self.modules.record_outcome(slot, outcome, origin, &awaited(&others))
    }

    /// Inflates, checks and stores a finished download. If there is none, the module was already here.
    fn unpack_download(&self, digest: &Digest) -> Result<(), ReplayError> {
        let files = &self.modules.files;
        let name = partial_name(digest);
        let Ok(deflated) = files.0.open(&name) else { return Ok(()) };
        let outcome = match files.store(digest, DeflateDecoder::new(Cursor::new(deflated))) {
            Ok(()) => Ok(()),
            Err(StoreError::WrongContent) => {
                Err(Fault("what arrived is not the module that was signed".into()))
            }
            // The download is kept for the next attempt.
            Err(StoreError::Disk(error)) => return Err(storing_failed(error)),
        };
        files.0.remove(&name).map_err(anyhow::Error::from)?;
        Ok(outcome?)
    }
}

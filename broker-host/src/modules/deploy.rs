//! Installs a new relay module, which central has deployed or which has appeared in the watched file.
//!
//! A deployed module's signature is checked first, and then the module is downloaded, deflated and in
//! chunks. Every new module has a trial before it runs: each stream's last slice is replayed through it.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use ring::signature::{ED25519, UnparsedPublicKey};
use weir_cdm::control::{Digest, MAX_MODULE_BYTES, ModuleOffer, signed_text};
use weir_cdm::frame::{self, Catalogue, Slice};

use super::{Modules, Origin};
use crate::host::{self, Fault, Module};
use crate::journal::Journal;
use crate::lock;
use crate::replay::{ReplayError, replay_slice};
use crate::spool::{Checkpoint, SliceRecord};

/// An Ed25519 public key, written as 64 hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct TrustedKey([u8; 32]);

impl TryFrom<String> for TrustedKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = hex::decode(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("a trusted key is the 64 hexadecimal digits that `weir keygen` prints")
    }
}

/// A stream on which a new module is tried.
pub(crate) struct TrialStream {
    pub name: String,
    /// The text of the policy that the stream runs.
    pub policy: String,
    pub journal: Arc<Journal>,
}

/// A deployment from central that has not been installed or refused yet.
#[derive(Clone, PartialEq)]
struct Order {
    version: u64,
    /// `None` withdraws the deployed module, so that the gateway returns to its own.
    offer: Option<ModuleOffer>,
    /// The offset of the next chunk of the deflated module. `None` if there is nothing more to download.
    next_offset: Option<u64>,
}

/// Takes deployments from order to installation. The uplink passes it orders and chunks, and a background
/// job does the slow part, compiling and trying the module.
pub(crate) struct Deployer {
    modules: Arc<Modules>,
    trusted: Mutex<Vec<TrustedKey>>,
    order: Mutex<Option<Order>>,
}

/// Begins the name of a file that holds an unfinished download.
const PARTIAL_PREFIX: &str = "partial.";

fn partial_name(digest: &Digest) -> String {
    format!("{PARTIAL_PREFIX}{}", hex::encode(digest.as_slice()))
}

impl Deployer {
    pub fn new(modules: Arc<Modules>) -> Self {
        Self { modules, trusted: Mutex::default(), order: Mutex::default() }
    }

    /// Sets the keys, one of which has to have signed any module that central deploys.
    pub fn trust(&self, keys: Vec<TrustedKey>) {
        *lock(&self.trusted) = keys;
    }

    /// Takes a deployment from central, unless its version is not new. The signature is checked before a
    /// byte of the module is paid for.
    pub fn handle_order(&self, version: u64, offer: Option<ModuleOffer>) -> Result<()> {
        let mut order = lock(&self.order);
        let latest_version = match &*order {
            Some(order) => order.version,
            None => self.modules.deployment_status().version,
        };
        if version <= latest_version {
            return Ok(());
        }
        let mut next_offset = None;
        if let Some(offer) = &offer {
            if let Err(fault) = self.check_offer(offer) {
                tracing::error!("refused a module: {fault}");
                *order = None;
                return self.modules.record_outcome(Err(fault), Origin::Deployment(version));
            }
            next_offset = self.prepare_download(offer)?;
        }
        *order = Some(Order { version, offer, next_offset });
        Ok(())
    }

    fn check_offer(&self, offer: &ModuleOffer) -> Result<(), Fault> {
        let signed_by = |key: &TrustedKey| {
            UnparsedPublicKey::new(&ED25519, key.0)
                .verify(&signed_text(&offer.digest), &offer.signature)
                .is_ok()
        };
        if !lock(&self.trusted).iter().any(signed_by) {
            return Err(Fault("it is not signed by any of the gateway's module.trusted_keys".into()));
        }
        if offer.size > MAX_MODULE_BYTES as u64 {
            return Err(Fault(format!("it is over the limit of {} MiB", MAX_MODULE_BYTES >> 20)));
        }
        Ok(())
    }

    /// Returns the offset at which the download starts or resumes, or `None` if the module is all here.
    /// A download removes the unfinished downloads of other modules.
    fn prepare_download(&self, offer: &ModuleOffer) -> Result<Option<u64>> {
        if self.modules.contains(&offer.digest) {
            return Ok(None);
        }
        let files = &self.modules.files;
        let name = partial_name(&offer.digest);
        let mut received = 0;
        for (other, length) in files.list(PARTIAL_PREFIX)? {
            if other == name {
                received = length;
            } else {
                files.remove(&other)?;
            }
        }
        if received == 0 {
            files.create(&name)?;
        }
        Ok((received < offer.size).then_some(received))
    }

    /// Returns the module's digest and the offset of the chunk to ask central for, during a download.
    pub fn wanted_chunk(&self) -> Option<(Digest, u64)> {
        let order = lock(&self.order);
        let order = order.as_ref()?;
        Some((order.offer.as_ref()?.digest, order.next_offset?))
    }

    /// Returns whether a deployment is being downloaded or waits to be installed.
    pub fn is_busy(&self) -> bool {
        lock(&self.order).is_some()
    }

    /// Appends a chunk to the download. Any chunk but the wanted one is ignored.
    pub fn handle_chunk(&self, digest: Digest, offset: u64, bytes: &[u8]) -> Result<()> {
        if let Some(Order { offer: Some(offer), next_offset, .. }) = &mut *lock(&self.order)
            && offer.digest == digest
            && *next_offset == Some(offset)
        {
            let file = self.modules.files.open(&partial_name(&digest))?;
            file.write_at(offset, bytes)?;
            file.sync()?;
            let received = offset + bytes.len() as u64;
            *next_offset = (received < offer.size).then_some(received);
        }
        Ok(())
    }

    /// Installs or refuses the deployment whose download is complete. Returns whether there was one.
    pub fn install_ordered(&self, streams: &[TrialStream]) -> Result<bool> {
        let Some(order) = lock(&self.order).clone().filter(|order| order.next_offset.is_none()) else {
            return Ok(false);
        };
        let outcome = match &order.offer {
            None => Ok(self.modules.undeployed()),
            Some(offer) => self.unpack_download(offer).and_then(|module| self.run_trials(&module, streams)),
        };
        self.conclude(outcome, Origin::Deployment(order.version))?;
        // A newer order may have come in the meantime.
        lock(&self.order).take_if(|latest| *latest == order);
        Ok(true)
    }

    /// Installs or refuses the content of the watched file, which needs no signature. Returns whether
    /// that content is new.
    pub fn install_watched(&self, bytes: &[u8], streams: &[TrialStream]) -> Result<bool> {
        let digest = host::digest(bytes);
        if self.modules.has_handled_watched(&digest) {
            return Ok(false);
        }
        let outcome = self.compile_and_store(bytes).and_then(|module| self.run_trials(&module, streams));
        self.conclude(outcome, Origin::WatchedFile(digest))?;
        Ok(true)
    }

    /// Logs and records an installation's outcome. A storage error says nothing about the module, so it
    /// is returned instead, and the caller tries again.
    fn conclude(&self, outcome: Result<Digest, ReplayError>, origin: Origin) -> Result<()> {
        let outcome = match outcome {
            Ok(digest) => {
                tracing::info!("switching to module {}", hex::encode(&digest[..6]));
                Ok(digest)
            }
            Err(ReplayError::Fault(fault)) => {
                tracing::error!("refused a module: {fault}");
                Err(fault)
            }
            Err(ReplayError::Storage(error)) => return Err(error),
        };
        self.modules.record_outcome(outcome, origin)
    }

    /// Inflates, verifies and compiles a finished download. If there is none, the module was already here.
    fn unpack_download(&self, offer: &ModuleOffer) -> Result<Arc<Module>, ReplayError> {
        let files = &self.modules.files;
        let name = partial_name(&offer.digest);
        let Ok(deflated) = files.read(&name) else { return Ok(self.modules.get(&offer.digest)?) };
        let module = match miniz_oxide::inflate::decompress_to_vec_with_limit(&deflated, MAX_MODULE_BYTES) {
            Ok(bytes) if host::digest(&bytes) == offer.digest => self.compile_and_store(&bytes),
            _ => Err(Fault("what arrived is not the module that was signed".into()).into()),
        };
        // After a storage error the download is kept for the next attempt.
        if !matches!(module, Err(ReplayError::Storage(_))) {
            files.remove(&name).map_err(anyhow::Error::from)?;
        }
        module
    }

    fn compile_and_store(&self, bytes: &[u8]) -> Result<Arc<Module>, ReplayError> {
        let module = self.modules.compile(bytes)?;
        self.modules.store_file(bytes)?;
        Ok(module)
    }

    /// Tries the module on every stream. Returns its digest if it passes.
    fn run_trials(&self, module: &Module, streams: &[TrialStream]) -> Result<Digest, ReplayError> {
        for stream in streams {
            self.run_trial(module, stream).map_err(|error| match error {
                ReplayError::Fault(fault) => {
                    Fault(format!("in its trial on stream {}, {fault}", stream.name)).into()
                }
                storage => storage,
            })?;
        }
        Ok(module.digest)
    }

    /// The module has to accept the stream's policy and carried state, and may reject no more messages of
    /// the stream's last slice than the running module did.
    fn run_trial(&self, module: &Module, stream: &TrialStream) -> Result<(), ReplayError> {
        let spool = &self.modules.spool;
        let limits = self.modules.limits();
        let state = spool.checkpoint(&stream.name)?.map(|checkpoint| checkpoint.state).unwrap_or_default();
        let empty_slice = SliceRecord {
            slice: Slice { last: true, ..Slice::default() },
            checkpoint: Checkpoint { module: module.digest, policy: stream.policy.clone(), state },
            ..SliceRecord::default()
        };
        replay_slice(module, limits, &stream.journal, &empty_slice, &mut Catalogue::default())?;

        let Some((last_slice, last_frame)) = spool.newest_slice(&stream.name)? else { return Ok(()) };
        let mut catalogue = spool.catalogue(&stream.name, last_slice.generation)?;
        let header = frame::visit(&last_frame, &mut catalogue, drop).map_err(anyhow::Error::from)?;
        let rejected_before = header.ledger.rejected;
        // Under another generation, the module starts a catalogue of its own.
        let last_slice = SliceRecord { generation: !last_slice.generation, ..last_slice };
        let replayed = replay_slice(module, limits, &stream.journal, &last_slice, &mut Catalogue::default())?;
        let Some(output) = replayed else { return Ok(()) };
        let rejected = output.frame.header.ledger.rejected;
        if rejected > rejected_before {
            let cause = format!(
                "it rejected {rejected} messages where the running module rejected {rejected_before}"
            );
            return Err(Fault(cause).into());
        }
        Ok(())
    }
}

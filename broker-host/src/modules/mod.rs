//! Decides which relay and which decoder each stream runs, and what it falls back to if one of them fails.
//!
//! For each [`Slot`], [`Modules`] keeps the modules that have passed a trial, newest on top. The built-in relay lies
//! beneath all other relays. The [`Deployer`] adds to them, from central or from a watched file.
//!
//! A *relay* is the WebAssembly code that merges a stream's messages into frames for central, the server. A *decoder*
//! reads one vendor's payloads for it. A module's *trial* is a replay of recent messages through it.

mod compiler;
mod deploy;
mod files;
mod selection;
mod trial;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use weir_cdm::control::Digest;
use weir_cdm::control::modules::{DecoderReport, ModulesReport};

pub use compiler::{Compiler, Describer};
pub(crate) use deploy::Deployer;
#[cfg(feature = "compiler")]
pub(crate) use files::keep_for_later_versions;
pub(crate) use selection::Slot;
pub(crate) use trial::TrialStream;

use crate::disk::Disk;
use crate::host::{self, Fault, Limits, Module};
use crate::lock;
use crate::replay::Pipeline;
use crate::spool::{Checkpoint, Spool};
use files::{ModuleFiles, file_name};
use selection::{Origin, Selection};

/// The key of the spool's setting that holds the relay's [`Selection`].
const RELAY_KEY: &str = "modules";
/// The key of the setting that holds each decoder's, by its name.
const DECODERS_KEY: &str = "decoders";

/// An Ed25519 public key, written as 64 hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct TrustedKey(pub(crate) [u8; 32]);

impl TryFrom<String> for TrustedKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = hex::decode(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("a trusted key is the 64 hexadecimal digits that `weir keygen` prints")
    }
}

/// What the gateway reports of one slot.
pub(crate) struct DeploymentStatus {
    /// The version of the last deployment that was installed or refused.
    pub version: u64,
    /// Why the module last chosen is not running.
    pub error: Option<String>,
}

/// A gateway's modules: their files, their compiled code, and which of them each stream runs.
pub(crate) struct Modules {
    compiler: Arc<Compiler>,
    files: ModuleFiles,
    spool: Arc<Spool>,
    limits: Mutex<Limits>,
    trusted: Mutex<Vec<[u8; 32]>>,
    selections: Mutex<BTreeMap<Slot, Selection>>,
    loaded: Mutex<HashMap<Digest, Arc<Module>>>,
    /// The modules that did not load, and why. The cause may pass, as when a key is trusted again, so this is not stored.
    unloadable: Mutex<HashMap<Digest, Fault>>,
}

impl Modules {
    /// Call [`Modules::configure`] next.
    pub fn open(compiler: Arc<Compiler>, files: Arc<dyn Disk>, spool: Arc<Spool>) -> Result<Arc<Self>> {
        let decoders: BTreeMap<String, Selection> = spool.setting(DECODERS_KEY)?.unwrap_or_default();
        let mut selections: BTreeMap<_, _> =
            decoders.into_iter().map(|(name, selection)| (Slot::Decoder(name), selection)).collect();
        selections.insert(Slot::Relay, spool.setting(RELAY_KEY)?.unwrap_or_default());
        Ok(Arc::new(Self {
            compiler,
            files: ModuleFiles(files),
            spool,
            limits: Mutex::default(),
            trusted: Mutex::default(),
            selections: Mutex::new(selections),
            loaded: Mutex::default(),
            unloadable: Mutex::default(),
        }))
    }

    /// Sets the relay's limits, and the keys of which one has to have signed each deployed or precompiled module.
    pub fn configure(&self, limits: Limits, trusted: &[TrustedKey]) {
        *lock(&self.limits) = limits;
        *lock(&self.trusted) = trusted.iter().map(|key| key.0).collect();
        lock(&self.unloadable).clear();
    }

    pub fn limits(&self) -> Limits {
        *lock(&self.limits)
    }

    pub fn deployment_status(&self, slot: &Slot) -> DeploymentStatus {
        let selection = self.selection(slot);
        DeploymentStatus { version: selection.deployment, error: self.error(&selection) }
    }

    /// Returns whether the module last chosen for any slot is not running.
    pub fn has_error(&self) -> bool {
        lock(&self.selections).values().any(|selection| self.error(selection).is_some())
    }

    /// Returns what central is told beyond the relay's deployment.
    pub fn report(&self) -> ModulesReport {
        let describe = |selection: &Selection| DecoderReport {
            deployment: selection.deployment,
            module: selection.good.last().copied(),
            error: self.error(selection),
        };
        let selections = lock(&self.selections);
        ModulesReport {
            runtime: (!cfg!(feature = "compiler")).then(|| host::target().runtime()),
            decoders: decoders(&selections)
                .map(|(name, selection)| (name.clone(), describe(selection)))
                .collect(),
        }
    }

    /// Returns the relay that a stream is to run.
    pub fn current(&self, stream: &str) -> Digest {
        self.usable(&Slot::Relay, stream).first().copied().unwrap_or(self.compiler.built_in.digest)
    }

    /// Returns the modules that a stream may run as the decoder `name`: the one to run, and then those to fall back to.
    pub fn usable_decoders(&self, name: &str, stream: &str) -> Vec<Digest> {
        let mut usable = self.usable(&Slot::Decoder(name.into()), stream);
        usable.extend(self.compiler.fallback_decoder.as_ref().map(|decoder| decoder.digest));
        usable
    }

    /// Returns whether `module` is one of the good modules of the decoder `name`, which can be rolled back.
    pub fn is_installed(&self, name: &str, module: Digest) -> bool {
        self.selection(&Slot::Decoder(name.into())).good.contains(&module)
    }

    /// Forgets the watched file of every slot for which `is_watched` is false.
    pub fn unwatch(&self, is_watched: impl Fn(&Slot) -> bool) -> Result<()> {
        let was_watched = |(slot, selection): (&Slot, &Selection)| selection.watched.map(|_| slot.clone());
        let slots: Vec<_> = lock(&self.selections).iter().filter_map(was_watched).collect();
        slots.iter().filter(|slot| !is_watched(slot)).try_for_each(|slot| {
            self.update_selection(slot, |selection| {
                selection.watched = None;
                selection.watched_good = None;
            })
        })
    }

    /// Returns `digest`, or `None` if it is the built-in relay's. Reports name a module in this way.
    pub fn unless_built_in(&self, digest: Digest) -> Option<Digest> {
        (digest != self.compiler.built_in.digest).then_some(digest)
    }

    /// Returns a module, loading its file if need be. A missing or damaged file counts as the module's
    /// fault, so that streams fall back to another.
    pub fn get(&self, digest: &Digest) -> Result<Arc<Module>, Fault> {
        if let Some(module) = self.find_loaded(digest) {
            return Ok(module);
        }
        let outcome = match self.files.contains(digest) {
            true => self.load(digest).map_err(|error| Fault(format!("{error:#}"))),
            false => Err(Fault("the module's file is missing or damaged".into())),
        };
        match &outcome {
            Ok(module) => {
                lock(&self.loaded).insert(*digest, module.clone());
                lock(&self.unloadable).remove(digest);
            }
            Err(fault) => {
                // A new module's fault is logged when it is refused.
                let is_good =
                    lock(&self.selections).values().any(|selection| selection.good.contains(digest));
                if lock(&self.unloadable).insert(*digest, fault.clone()).is_none() && is_good {
                    tracing::error!("module {} does not load: {fault}", hex::encode(&digest[..6]));
                }
            }
        }
        outcome
    }

    /// Frees the memory of all mapped code. Call it around a change of module, so that the code of two relays is never
    /// resident together.
    pub fn release_code(&self) {
        self.compiler.built_in.release_code();
        lock(&self.loaded).values().for_each(|module| module.release_code());
        #[cfg(not(feature = "compiler"))]
        host::release_program();
    }

    /// Returns the modules that a checkpoint names.
    pub fn pipeline(&self, checkpoint: &Checkpoint) -> Result<Pipeline, Fault> {
        let decoder = checkpoint.decoder.as_ref().and_then(|decoder| decoder.module.as_ref());
        Ok(Pipeline {
            relay: self.get(&checkpoint.module)?,
            limits: self.limits(),
            decoder: decoder.map(|digest| self.get(digest)).transpose()?,
        })
    }

    /// Rolls one stream back to the module before `digest`. The other streams keep running `digest`.
    pub fn reject(&self, slot: &Slot, digest: Digest, stream: &str, fault: &Fault) -> Result<()> {
        if lock(&self.unloadable).contains_key(&digest) {
            return Ok(());
        }
        tracing::error!("{slot} is going back to the last good module: on stream {stream}, {fault}");
        self.update_selection(slot, |selection| selection.handle_failure(digest, stream, fault))
    }

    #[cfg(feature = "compiler")]
    fn load(&self, digest: &Digest) -> Result<Arc<Module>> {
        self.compiler.host.compile(&self.files.0.read(&file_name(digest))?)
    }

    #[cfg(not(feature = "compiler"))]
    fn load(&self, digest: &Digest) -> Result<Arc<Module>> {
        let path =
            anyhow::Context::context(self.files.0.path(&file_name(digest)), "the module is not on disk")?;
        let trusted = lock(&self.trusted).clone();
        self.compiler.host.load_file(&path, *digest, &trusted)
    }

    /// Returns whether a module is loaded or stored here, and so needs no download.
    fn contains(&self, digest: &Digest) -> bool {
        self.find_loaded(digest).is_some() || self.files.contains(digest)
    }

    /// Returns the modules of a slot that a stream may run, newest first.
    fn usable(&self, slot: &Slot, stream: &str) -> Vec<Digest> {
        let selection = self.selection(slot);
        let unloadable = lock(&self.unloadable);
        selection.usable(stream).filter(|module| !unloadable.contains_key(module)).collect()
    }

    /// Returns why the module last chosen is not running.
    fn error(&self, selection: &Selection) -> Option<String> {
        let fault = selection.good.last().and_then(|newest| lock(&self.unloadable).get(newest).cloned());
        selection.error.clone().or(fault.map(|fault| format!("not loaded: {fault}")))
    }

    fn selection(&self, slot: &Slot) -> Selection {
        lock(&self.selections).get(slot).cloned().unwrap_or_default()
    }

    fn find_loaded(&self, digest: &Digest) -> Option<Arc<Module>> {
        let Compiler { built_in, fallback_decoder, .. } = &*self.compiler;
        let fallback = fallback_decoder.iter().chain([built_in]).find(|module| module.digest == *digest);
        fallback.cloned().or_else(|| lock(&self.loaded).get(digest).cloned())
    }

    /// Records how an installation has ended: with a module to run, with none, or with the reason for refusing it.
    /// It then removes the modules that are of no more use, other than those in `awaited`.
    fn record_outcome(
        &self,
        slot: &Slot,
        outcome: Result<Option<Digest>, Fault>,
        origin: Origin,
        awaited: &[Digest],
    ) -> Result<()> {
        let outcome = outcome.map(|module| module.and_then(|digest| self.unless_built_in(digest)));
        // The modules that were just replaced stay, so that deploying one of them again costs no transfer.
        let mut keep = self.selection(slot).good;
        self.update_selection(slot, |selection| selection.handle_outcome(outcome, origin))?;
        keep.extend(awaited);
        for selection in lock(&self.selections).values() {
            keep.extend(selection.good.iter().chain(&selection.watched_good));
        }
        keep.push(self.compiler.built_in.digest);
        lock(&self.loaded).retain(|digest, _| keep.contains(digest));
        lock(&self.unloadable).retain(|digest, _| keep.contains(digest));
        keep.extend(self.spool.modules_in_use()?);
        Ok(self.files.retain(&keep)?)
    }

    /// The change holds even if it cannot be written, so that a full disk cannot keep a bad module running.
    fn update_selection(&self, slot: &Slot, edit: impl FnOnce(&mut Selection)) -> Result<()> {
        let mut selections = lock(&self.selections);
        edit(selections.entry(slot.clone()).or_default());
        match slot {
            Slot::Relay => self.spool.set_setting(RELAY_KEY, &selections[slot]),
            Slot::Decoder(_) => {
                self.spool.set_setting(DECODERS_KEY, &decoders(&selections).collect::<BTreeMap<_, _>>())
            }
        }
    }
}

/// Returns the name and the selection of each decoder.
fn decoders(selections: &BTreeMap<Slot, Selection>) -> impl Iterator<Item = (&String, &Selection)> {
    selections.iter().filter_map(|(slot, selection)| match slot {
        Slot::Relay => None,
        Slot::Decoder(name) => Some((name, selection)),
    })
}

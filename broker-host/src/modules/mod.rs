//! Decides which relay module each stream runs, and what it falls back to if that module fails.
//!
//! [`Modules`] keeps the modules that have passed a trial, newest on top, with the built-in one beneath
//! them all. The [`Deployer`] adds to them, from central or from a watched file.

mod deploy;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use weir_cdm::control::Digest;

pub use deploy::TrustedKey;
pub(crate) use deploy::{Deployer, TrialStream};

use crate::disk::Disk;
use crate::host::{self, Fault, Host, Limits, Module};
use crate::lock;
use crate::spool::Spool;

/// The key of the spool's setting that holds the [`Selection`].
const SELECTION_KEY: &str = "modules";
const MAX_GOOD_MODULES: usize = 3;

/// Which modules may run. The spool stores it by its field names, so that it survives a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Selection {
    /// The modules that have passed their trial, oldest first. A stream runs the newest that has not
    /// failed on it, or else the built-in one.
    good: Vec<Digest>,
    /// Pairs of a stream and a module in `good` that has failed on that stream.
    #[serde(default)]
    failed: BTreeSet<(String, Digest)>,
    /// The version of the last deployment that was installed or refused.
    deployment: u64,
    /// Why the module last chosen is not running.
    error: Option<String>,
    /// The content of the watched file that was last installed or refused.
    watched: Option<Digest>,
    /// The latest content of the watched file to pass its trial, unless it has failed since. The gateway
    /// returns to it when central withdraws its deployment.
    #[serde(rename = "own")]
    watched_good: Option<Digest>,
}

/// Where a module that is being installed comes from.
enum Origin {
    /// Central's deployment with this version.
    Deployment(u64),
    /// The watched file, whose content has this digest.
    WatchedFile(Digest),
}

/// What the gateway reports of its modules.
pub(crate) struct DeploymentStatus {
    /// The version of the last deployment that was installed or refused.
    pub version: u64,
    /// Why the module last chosen is not running.
    pub error: Option<String>,
}

/// The compiler, and the built-in module that every other falls back to. Gateways may share one.
pub struct Compiler {
    host: Host,
    built_in: Arc<Module>,
}

impl Compiler {
    pub fn new(host: Host, built_in: &[u8]) -> Result<Arc<Self>> {
        let built_in = host.compile(built_in).context("cannot compile the built-in module")?;
        Ok(Arc::new(Self { host, built_in }))
    }

    pub fn built_in(&self) -> &Arc<Module> {
        &self.built_in
    }
}

/// A gateway's modules: their files, their compiled code, and which of them each stream runs.
pub(crate) struct Modules {
    compiler: Arc<Compiler>,
    files: Arc<dyn Disk>,
    spool: Arc<Spool>,
    limits: Mutex<Limits>,
    selection: Mutex<Selection>,
    compiled: Mutex<HashMap<Digest, Arc<Module>>>,
}

fn file_name(digest: &Digest) -> String {
    format!("{}.wasm", hex::encode(digest.as_slice()))
}

/// Stores the built-in module, so that after an upgrade the gateway can still replay the slices that it made.
pub(crate) fn keep_for_later_versions(files: &dyn Disk, built_in: &[u8]) {
    let name = file_name(&host::digest(built_in));
    if files.open(&name).and_then(|file| file.length()).ok() != Some(built_in.len() as u64)
        && let Err(error) = files.write(&name, built_in)
    {
        tracing::warn!("cannot keep a copy of the built-in module: {error}");
    }
}

impl Modules {
    pub fn open(
        compiler: Arc<Compiler>,
        files: Arc<dyn Disk>,
        spool: Arc<Spool>,
        limits: Limits,
    ) -> Result<Arc<Self>> {
        let selection = Mutex::new(spool.setting(SELECTION_KEY)?.unwrap_or_default());
        Ok(Arc::new(Self {
            compiler,
            files,
            spool,
            limits: Mutex::new(limits),
            selection,
            compiled: Mutex::default(),
        }))
    }

    pub fn limits(&self) -> Limits {
        *lock(&self.limits)
    }

    pub fn set_limits(&self, limits: Limits) {
        *lock(&self.limits) = limits;
    }

    pub fn deployment_status(&self) -> DeploymentStatus {
        let selection = lock(&self.selection);
        DeploymentStatus { version: selection.deployment, error: selection.error.clone() }
    }

    /// Returns the module that a stream is to run.
    pub fn current(&self, stream: &str) -> Digest {
        let selection = lock(&self.selection);
        let has_failed = |module: &Digest| {
            selection.failed.iter().any(|(name, failed)| name == stream && failed == module)
        };
        let newest_good = selection.good.iter().rfind(|module| !has_failed(module));
        newest_good.copied().unwrap_or(self.compiler.built_in.digest)
    }

    /// Forgets the watched file, for when the config names none.
    pub fn unwatch(&self) -> Result<()> {
        if self.selection().watched.is_none() {
            return Ok(());
        }
        self.update_selection(|selection| {
            selection.watched = None;
            selection.watched_good = None;
        })
    }

    /// Returns `digest`, or `None` if it is the built-in module's. Reports name a module in this way.
    pub fn unless_built_in(&self, digest: Digest) -> Option<Digest> {
        (digest != self.compiler.built_in.digest).then_some(digest)
    }

    /// Returns a module, compiling its file if need be. A missing or damaged file counts as the module's
    /// fault, so that streams fall back to another.
    pub fn get(&self, digest: &Digest) -> Result<Arc<Module>, Fault> {
        if let Some(module) = self.find_compiled(digest) {
            return Ok(module);
        }
        let bytes =
            self.read_file(digest).ok_or_else(|| Fault("the module's file is missing or damaged".into()))?;
        self.compile(&bytes)
    }

    /// Rolls one stream back to the module before `digest`. The other streams keep running `digest`.
    pub fn reject(&self, digest: Digest, stream: &str, fault: &Fault) -> Result<()> {
        let cause = format!("on stream {stream}, {fault}");
        tracing::error!("going back to the last good module: {cause}");
        self.update_selection(|selection| {
            selection.failed.insert((stream.into(), digest));
            if selection.watched_good == Some(digest) {
                selection.watched_good = None;
            }
            selection.error = Some(format!("rolled back: {cause}"));
        })
    }

    /// Returns the module to run when central deploys none: the watched file's, or else the built-in one.
    fn undeployed(&self) -> Digest {
        lock(&self.selection).watched_good.unwrap_or(self.compiler.built_in.digest)
    }

    /// Returns whether the watched file had this content when it was last installed or refused.
    fn has_handled_watched(&self, content: &Digest) -> bool {
        lock(&self.selection).watched == Some(*content)
    }

    /// Returns whether a module is compiled or stored here, and so needs no download.
    fn contains(&self, digest: &Digest) -> bool {
        self.find_compiled(digest).is_some() || self.read_file(digest).is_some()
    }

    fn selection(&self) -> Selection {
        lock(&self.selection).clone()
    }

    fn find_compiled(&self, digest: &Digest) -> Option<Arc<Module>> {
        let built_in = &self.compiler.built_in;
        if *digest == built_in.digest {
            Some(built_in.clone())
        } else {
            lock(&self.compiled).get(digest).cloned()
        }
    }

    /// Returns a stored module's bytes, or `None` if its file is missing or damaged.
    fn read_file(&self, digest: &Digest) -> Option<Vec<u8>> {
        self.files.read(&file_name(digest)).ok().filter(|bytes| host::digest(bytes) == *digest)
    }

    /// Compiles a module, unless that has been done.
    fn compile(&self, bytes: &[u8]) -> Result<Arc<Module>, Fault> {
        if let Some(module) = self.find_compiled(&host::digest(bytes)) {
            return Ok(module);
        }
        let module = self.compiler.host.compile(bytes).map_err(|error| Fault(format!("{error:#}")))?;
        lock(&self.compiled).insert(module.digest, module.clone());
        Ok(module)
    }

    /// Stores a module under its digest, unless an undamaged copy is there.
    fn store_file(&self, bytes: &[u8]) -> Result<()> {
        let digest = host::digest(bytes);
        if self.read_file(&digest).is_none() {
            self.files.write(&file_name(&digest), bytes).context("cannot store the module")?;
        }
        Ok(())
    }

    /// Records how an installation ended: with a module to run, or with the reason for refusing it.
    fn record_outcome(&self, outcome: Result<Digest, Fault>, origin: Origin) -> Result<()> {
        let good_before = self.selection().good;
        self.update_selection(|selection| {
            match origin {
                Origin::Deployment(version) => selection.deployment = version,
                Origin::WatchedFile(digest) => {
                    selection.watched = Some(digest);
                    if outcome.is_ok() {
                        selection.watched_good = Some(digest);
                    }
                }
            }
            selection.error = outcome.as_ref().err().map(|fault| format!("refused: {fault}"));
            match outcome {
                Ok(digest) if digest == self.compiler.built_in.digest => selection.good.clear(),
                Ok(digest) => {
                    selection.failed.retain(|(_, failed)| *failed != digest);
                    selection.good.retain(|good| *good != digest);
                    selection.good.push(digest);
                    selection.good.drain(..selection.good.len().saturating_sub(MAX_GOOD_MODULES));
                }
                Err(_) => {}
            }
            selection.failed.retain(|(_, failed)| selection.good.contains(failed));
        })?;
        // The modules that were just replaced stay, so that deploying one of them again costs no transfer.
        self.remove_unused(good_before)
    }

    /// Removes every module that is neither in `keep` nor selected. Its file stays while a slice needs it.
    fn remove_unused(&self, mut keep: Vec<Digest>) -> Result<()> {
        let selection = self.selection();
        keep.extend(selection.good);
        keep.extend(selection.watched_good);
        keep.push(self.compiler.built_in.digest);
        lock(&self.compiled).retain(|digest, _| keep.contains(digest));

        keep.extend(self.spool.modules_in_use()?);
        let kept_files: Vec<_> = keep.iter().map(file_name).collect();
        for (name, _) in self.files.list("")? {
            if name.ends_with(".wasm") && !kept_files.contains(&name) {
                self.files.remove(&name)?;
            }
        }
        Ok(())
    }

    /// The change holds even if it cannot be written, so that a full disk cannot keep a bad module running.
    fn update_selection(&self, edit: impl FnOnce(&mut Selection)) -> Result<()> {
        let mut selection = lock(&self.selection);
        edit(&mut selection);
        self.spool.set_setting(SELECTION_KEY, &*selection)
    }
}

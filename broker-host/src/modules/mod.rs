//! Which relay module runs, and what to go back to if it fails.

mod deploy;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use weir_cdm::control::Digest;

pub use deploy::{Deployer, TrustedKey};

use crate::disk::Disk;
use crate::host::{self, Fault, Host, Limits, Module};
use crate::lock;
use crate::spool::Spool;

const SETTING: &str = "modules";
const FALLBACKS_KEPT: usize = 3;

/// Kept in the spool, so that it survives a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// Modules that passed their trial, the one to run last. The built-in one lies beneath them.
    good: Vec<Digest>,
    /// Streams, each with one of those modules that has failed on it and that it does not run.
    #[serde(default)]
    failed: BTreeSet<(String, Digest)>,
    /// The version of the last deployment that was dealt with.
    pub deployment: u64,
    /// Why the module last chosen is not running.
    pub error: Option<String>,
    /// The content of the watched file that was dealt with last.
    watched: Option<Digest>,
    /// That content, if it passed its trial and has not failed since.
    own: Option<Digest>,
}

/// The compiler, and the module that every other falls back to. Gateways may share one.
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

pub struct Modules {
    compiler: Arc<Compiler>,
    files: Arc<dyn Disk>,
    spool: Arc<Spool>,
    limits: Mutex<Limits>,
    choice: Mutex<Choice>,
    compiled: Mutex<HashMap<Digest, Arc<Module>>>,
}

fn file_name(digest: &Digest) -> String {
    format!("{}.wasm", hex::encode(digest.as_slice()))
}

/// Stores the built-in module, so that an upgraded gateway can still run the slices that it made.
pub fn keep_for_later_versions(files: &dyn Disk, built_in: &[u8]) {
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
        let choice = Mutex::new(spool.setting(SETTING)?.unwrap_or_default());
        Ok(Arc::new(Self {
            compiler,
            files,
            spool,
            limits: Mutex::new(limits),
            choice,
            compiled: Mutex::default(),
        }))
    }

    pub fn limits(&self) -> Limits {
        *lock(&self.limits)
    }

    pub fn set_limits(&self, limits: Limits) {
        *lock(&self.limits) = limits;
    }

    pub fn choice(&self) -> Choice {
        lock(&self.choice).clone()
    }

    /// Returns the module that a stream is to run.
    pub fn current(&self, stream: &str) -> Digest {
        let choice = lock(&self.choice);
        let has_failed =
            |module: &Digest| choice.failed.iter().any(|(name, failed)| name == stream && failed == module);
        choice
            .good
            .iter()
            .rfind(|module| !has_failed(module))
            .copied()
            .unwrap_or(self.compiler.built_in.digest)
    }

    /// Forgets the watched file, once there is none.
    pub fn unwatch(&self) -> Result<()> {
        if self.choice().watched.is_none() {
            Ok(())
        } else {
            self.change(|choice| (choice.watched, choice.own) = (None, None))
        }
    }

    pub fn unless_built_in(&self, digest: Digest) -> Option<Digest> {
        (digest != self.compiler.built_in.digest).then_some(digest)
    }

    /// A module whose file is gone or damaged is at fault like any other.
    pub fn get(&self, digest: &Digest) -> Result<Arc<Module>, Fault> {
        if let Some(module) = self.ready(digest) {
            return Ok(module);
        }
        let bytes =
            self.stored(digest).ok_or_else(|| Fault("the module's file is missing or damaged".into()))?;
        self.compile(&bytes)
    }

    /// Has one stream go back to the module before this one. The others keep it.
    pub fn reject(&self, digest: Digest, stream: &str, fault: &Fault) -> Result<()> {
        let cause = format!("on stream {stream}, {fault}");
        tracing::error!("going back to the last good module: {cause}");
        self.change(|choice| {
            choice.failed.insert((stream.into(), digest));
            choice.own.take_if(|own| *own == digest);
            choice.error = Some(format!("rolled back: {cause}"));
        })
    }

    fn ready(&self, digest: &Digest) -> Option<Arc<Module>> {
        let built_in = &self.compiler.built_in;
        if *digest == built_in.digest {
            Some(built_in.clone())
        } else {
            lock(&self.compiled).get(digest).cloned()
        }
    }

    fn stored(&self, digest: &Digest) -> Option<Vec<u8>> {
        self.files.read(&file_name(digest)).ok().filter(|bytes| host::digest(bytes) == *digest)
    }

    fn compile(&self, bytes: &[u8]) -> Result<Arc<Module>, Fault> {
        if let Some(module) = self.ready(&host::digest(bytes)) {
            return Ok(module);
        }
        let module = self.compiler.host.compile(bytes).map_err(|error| Fault(format!("{error:#}")))?;
        lock(&self.compiled).insert(module.digest, module.clone());
        Ok(module)
    }

    fn keep(&self, bytes: &[u8]) -> Result<()> {
        let digest = host::digest(bytes);
        if self.stored(&digest).is_none() {
            self.files.write(&file_name(&digest), bytes).context("cannot store the module")?;
        }
        Ok(())
    }

    /// Records how a deployment ended: with a module to run, or with a reason not to.
    fn settle(&self, outcome: Result<Digest, Fault>, note: impl FnOnce(&mut Choice)) -> Result<()> {
        let before = self.choice().good;
        self.change(|choice| {
            note(choice);
            choice.error = outcome.as_ref().err().map(|fault| format!("refused: {fault}"));
            match outcome.map(|digest| self.unless_built_in(digest)) {
                Ok(Some(digest)) => {
                    choice.failed.retain(|(_, failed)| *failed != digest);
                    choice.good.retain(|good| *good != digest);
                    choice.good.push(digest);
                    choice.good.drain(..choice.good.len().saturating_sub(FALLBACKS_KEPT));
                }
                Ok(None) => choice.good.clear(),
                Err(_) => {}
            }
            choice.failed.retain(|(_, failed)| choice.good.contains(failed));
        })?;
        // Those just left behind stay, so that a rollback costs no transfer.
        let Choice { good, own, .. } = self.choice();
        let wanted =
            [before, good, own.into_iter().chain([self.compiler.built_in.digest]).collect()].concat();
        lock(&self.compiled).retain(|digest, _| wanted.contains(digest));
        let wanted: Vec<_> = wanted.iter().chain(&self.spool.modules_in_use()?).map(file_name).collect();
        for (name, _) in
            self.files.list("")?.iter().filter(|(name, _)| name.ends_with(".wasm") && !wanted.contains(name))
        {
            self.files.remove(name)?;
        }
        Ok(())
    }

    /// The change holds even if it cannot be written, so that a full disk cannot keep a bad module running.
    fn change(&self, edit: impl FnOnce(&mut Choice)) -> Result<()> {
        let mut choice = lock(&self.choice);
        edit(&mut choice);
        self.spool.set_setting(SETTING, &*choice)
    }
}

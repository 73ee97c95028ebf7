//! Watches the files that `module.file` and `module.decoders` name, and installs their content whenever it changes.
//!
//! Each file holds a *module*: the WebAssembly code that merges the streams' readings, or that decodes payloads.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use weir_cdm::control::MAX_MODULE_BYTES;

use super::now;
use crate::gateway::Gateway;
use crate::modules::Slot;

/// How often a file is looked at while it stays the same.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// A changed file is read only once it has stayed the same for this long, as it may be half written.
const SETTLING_TIME: Duration = Duration::from_millis(100);

/// Tells one version of a file from another without reading it.
#[derive(Clone, PartialEq)]
struct FileVersion {
    modified: SystemTime,
    bytes: u64,
}

impl FileVersion {
    fn of(path: &Path) -> std::io::Result<Self> {
        let metadata = std::fs::metadata(path)?;
        Ok(Self { modified: metadata.modified()?, bytes: metadata.len() })
    }
}

/// What is known of the watched files.
pub(super) struct ModuleWatch(BTreeMap<Slot, FileWatch>);

impl ModuleWatch {
    pub fn new(files: BTreeMap<Slot, PathBuf>) -> Self {
        Self(files.into_iter().map(|(slot, path)| (slot.clone(), FileWatch::new(&slot, path))).collect())
    }

    /// Installs the files as they are at the gateway's start, without waiting for them to settle. An error is
    /// logged, and that file is tried again by [`ModuleWatch::poll`].
    pub fn install_at_start(&mut self, gateway: &Gateway) {
        for (slot, watch) in &mut self.0 {
            watch.install_seen(gateway, slot).unwrap_or_else(|error| tracing::error!("{error:#}"));
        }
    }

    /// Looks at the files, and installs the new versions that have settled. Returns how soon to look again,
    /// or `None` if there is no file to watch.
    pub fn poll(&mut self, gateway: &Gateway) -> Result<Option<Duration>> {
        gateway.modules.unwatch(|slot| self.0.contains_key(slot))?;
        // An error with one file does not keep the others from being installed.
        let outcomes: Vec<_> = self.0.iter_mut().map(|(slot, watch)| watch.poll(gateway, slot)).collect();
        Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.into_iter().min())
    }
}

/// What is known of one file. In `seen` and `handled`, `None` stands for a file that is missing.
struct FileWatch {
    path: PathBuf,
    /// What the last look found.
    seen: Option<FileVersion>,
    seen_since: Instant,
    /// The version that was last installed or refused.
    handled: Option<FileVersion>,
}

impl FileWatch {
    fn new(slot: &Slot, path: PathBuf) -> Self {
        let seen = FileVersion::of(&path).inspect_err(|error| {
            tracing::warn!("cannot read {}, the file for {slot}: {error}; watching for it", path.display());
        });
        Self { seen: seen.ok(), path, seen_since: Instant::now(), handled: None }
    }

    /// Returns how soon to look again.
    fn poll(&mut self, gateway: &Gateway, slot: &Slot) -> Result<Duration> {
        let version = FileVersion::of(&self.path).ok();
        if version != self.seen {
            self.seen = version;
            self.seen_since = Instant::now();
        }
        if self.seen != self.handled {
            if self.seen_since.elapsed() < SETTLING_TIME {
                return Ok(SETTLING_TIME);
            }
            self.install_seen(gateway, slot)?;
        }
        Ok(WATCH_INTERVAL)
    }

    /// After an error the version is not counted as handled, so it is tried again.
    fn install_seen(&mut self, gateway: &Gateway, slot: &Slot) -> Result<()> {
        let path = &self.path;
        match &self.seen {
            Some(FileVersion { bytes, .. }) if *bytes > MAX_MODULE_BYTES as u64 => {
                tracing::error!("{} is over the limit of {} MiB", path.display(), MAX_MODULE_BYTES >> 20);
            }
            Some(_) => {
                let install = || gateway.install_watched(slot, File::open(path)?, now);
                install().with_context(|| format!("{}, the file for {slot}", path.display()))?;
            }
            None => {}
        }
        self.handled = self.seen.clone();
        Ok(())
    }
}

//! Watches the file that `module.file` names, and installs its content whenever that changes.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use weir_cdm::control::MAX_MODULE_BYTES;

use super::now;
use crate::gateway::Gateway;

/// How often the file is looked at while it stays the same.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// A changed file is read only once it has stayed the same for this long, as it may be half written.
const SETTLING_TIME: Duration = Duration::from_millis(100);

/// Tells one version of a file from another without reading it.
#[derive(Clone, PartialEq)]
struct FileVersion {
    path: PathBuf,
    modified: SystemTime,
    bytes: u64,
}

impl FileVersion {
    fn of(path: &Path) -> std::io::Result<Self> {
        let metadata = std::fs::metadata(path)?;
        Ok(Self { path: path.into(), modified: metadata.modified()?, bytes: metadata.len() })
    }
}

/// What is known of the watched file. In `seen` and `handled`, `None` stands for a file that is missing.
pub(super) struct ModuleWatch {
    /// What the last look found.
    seen: Option<FileVersion>,
    seen_since: Instant,
    /// The version that was last installed or refused.
    handled: Option<FileVersion>,
}

impl ModuleWatch {
    pub fn new() -> Self {
        Self { seen: None, seen_since: Instant::now(), handled: None }
    }

    /// Installs the file as it is at the gateway's start, without waiting for it to settle.
    pub fn install_at_start(&mut self, gateway: &Gateway, path: &Path) -> Result<()> {
        self.seen = FileVersion::of(path)
            .inspect_err(|error| {
                tracing::warn!("cannot read module.file {}: {error}; watching for it", path.display());
            })
            .ok();
        self.install_seen(gateway)
    }

    /// Looks at the file, and installs a new version that has settled. Returns how soon to look again,
    /// or `None` if there is no file to watch.
    pub fn poll(&mut self, gateway: &Gateway, path: Option<&Path>) -> Result<Option<Duration>> {
        let Some(path) = path else {
            self.handled = None;
            gateway.modules.unwatch()?;
            return Ok(None);
        };
        let version = FileVersion::of(path).ok();
        if version != self.seen {
            self.seen = version;
            self.seen_since = Instant::now();
        }
        if self.seen != self.handled {
            if self.seen_since.elapsed() < SETTLING_TIME {
                return Ok(Some(SETTLING_TIME));
            }
            self.install_seen(gateway)?;
        }
        Ok(Some(WATCH_INTERVAL))
    }

    /// After an error the version is not counted as handled, so it is tried again.
    fn install_seen(&mut self, gateway: &Gateway) -> Result<()> {
        match &self.seen {
            Some(FileVersion { path, bytes, .. }) if *bytes > MAX_MODULE_BYTES as u64 => {
                tracing::error!("{} is over the limit of 16 MiB", path.display());
            }
            Some(FileVersion { path, .. }) => {
                let install = || gateway.install_watched(&std::fs::read(path)?, now);
                install().with_context(|| format!("module.file {}", path.display()))?;
            }
            None => {}
        }
        self.handled = self.seen.clone();
        Ok(())
    }
}

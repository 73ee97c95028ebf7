//! The gateway as a process: it answers signals, and loads its config file again when that changes.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use weir_service::FolderEvents;

use super::{Service, blocking};
use crate::config::Config;
use crate::host::Host;
use crate::lock;
use crate::modules::Compiler;
use crate::wakeup::Wakeup;

/// The config file is read this often even with no event. There is none on a network file system, for a
/// file that is bind-mounted by itself, or when a link higher up in the path is replaced.
const MAX_WATCH_INTERVAL: Duration = Duration::from_secs(5);
/// A file that is being saved may be valid and yet lack its last streams. So a change counts only once
/// the file has stayed the same for this long.
const SETTLING_TIME: Duration = Duration::from_millis(500);

/// Runs a gateway until SIGTERM or SIGINT. SIGHUP or a change to the config file loads that again.
pub async fn run(path: &Path) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut termination = std::pin::pin!(weir_service::termination()?);
    let file =
        Arc::new(ConfigFile { path: path.into(), loaded: Mutex::default(), changed: Wakeup::default() });
    let compiler = |cache: &Path| {
        Compiler::new(Host::new(Some(cache.into()))?.compiling_with(std::env::current_exe().ok()))
    };
    let mut service = Service::start(file.load().await?, compiler).await?;
    let watch = tokio::spawn(file.clone().watch());
    loop {
        let is_hangup = tokio::select! {
            () = &mut termination => break,
            _ = hangup.recv() => true,
            () = file.changed.notified() => false,
        };
        // The file may have changed again during the last reload. The watch reports it once it has settled.
        if !is_hangup && !file.is_as_reported().await {
            continue;
        }
        match async { service.reload(file.load().await?, is_hangup).await }.await {
            Ok(()) => tracing::info!("loaded {} again", path.display()),
            Err(error) => tracing::error!("the settings stay as they were: {error:#}"),
        }
    }
    watch.abort();
    tracing::info!("stopping: cutting and flushing");
    service.stop().await;
    Ok(())
}

struct ConfigFile {
    path: PathBuf,
    /// The content that was last loaded or is about to be, whether or not it is valid. It is `None`
    /// if the file could not be read.
    loaded: Mutex<Option<Vec<u8>>>,
    changed: Wakeup,
}

impl ConfigFile {
    fn read(&self) -> Option<Vec<u8>> {
        std::fs::read(&self.path).ok()
    }

    async fn load(self: &Arc<Self>) -> Result<Config> {
        let file = self.clone();
        blocking(move || {
            *lock(&file.loaded) = file.read();
            Config::load(&file.path)
        })
        .await
    }

    /// Returns whether the file still has the content that `changed` was last notified of. If not, that
    /// content is forgotten, so that it is reported again should the file return to it.
    async fn is_as_reported(self: &Arc<Self>) -> bool {
        let file = self.clone();
        blocking(move || {
            let content = file.read();
            let mut loaded = lock(&file.loaded);
            let is_same = content == *loaded;
            if !is_same {
                *loaded = None;
            }
            is_same
        })
        .await
    }

    /// Notifies `changed` of each new content. Never returns.
    async fn watch(self: Arc<Self>) {
        loop {
            // The watch is made anew each time, as the file may have become a link to another folder. It
            // begins before the file is read, so that no change falls between the two.
            let path = self.path.clone();
            let events = blocking(move || FolderEvents::around(&path)).await;
            if self.has_new_content().await {
                self.changed.notify();
            }
            match events {
                Ok(events) => drop(timeout(MAX_WATCH_INTERVAL, events.wait()).await),
                Err(error) => {
                    tracing::debug!("cannot watch {}: {error}", self.path.display());
                    sleep(MAX_WATCH_INTERVAL).await;
                }
            }
            sleep(SETTLING_TIME).await;
        }
    }

    /// Returns whether the file has settled on a content that has not been loaded, and marks that as loaded.
    async fn has_new_content(self: &Arc<Self>) -> bool {
        let file = self.clone();
        blocking(move || {
            let content = file.read();
            if content == *lock(&file.loaded) {
                return false;
            }
            std::thread::sleep(SETTLING_TIME);
            let has_settled = file.read() == content;
            let mut loaded = lock(&file.loaded);
            let is_new = has_settled && content != *loaded;
            if is_new {
                *loaded = content;
            }
            is_new
        })
        .await
    }
}

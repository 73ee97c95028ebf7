//! The gateway as a process: it answers signals, and loads its config file again when that changes.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::{Service, blocking};
use crate::config::Config;
use crate::host::{BUILT_IN, Host};
use crate::lock;
use crate::modules::Compiler;
use crate::wakeup::Wakeup;

/// How often the config file is read while it stays the same.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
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
        Compiler::new(Host::new(Some(cache.into()))?.compiling_with(std::env::current_exe().ok()), BUILT_IN)
    };
    let mut service = Service::start(file.load().await?, compiler).await?;
    let _watching = file.watch()?;
    loop {
        let is_hangup = tokio::select! {
            () = &mut termination => break,
            _ = hangup.recv() => true,
            () = file.changed.notified() => false,
        };
        match async { service.reload(file.load().await?, is_hangup).await }.await {
            Ok(()) => tracing::info!("loaded {} again", path.display()),
            Err(error) => tracing::error!("the settings stay as they were: {error:#}"),
        }
    }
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

    /// Starts a thread that notifies `changed` of each new content. It ends when the result is dropped.
    fn watch(self: &Arc<Self>) -> Result<mpsc::Sender<()>> {
        let file = self.clone();
        let (stop, stopped) = mpsc::channel();
        std::thread::Builder::new().name("config".into()).spawn(move || {
            let sleep = |length| stopped.recv_timeout(length) == Err(RecvTimeoutError::Timeout);
            while sleep(WATCH_INTERVAL) {
                let content = file.read();
                let is_new = || content != *lock(&file.loaded);
                if is_new() && sleep(SETTLING_TIME) && file.read() == content && is_new() {
                    *lock(&file.loaded) = content;
                    file.changed.notify();
                }
            }
        })?;
        Ok(stop)
    }
}

//! The gateway as a process: signals and its config file.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::Service;
use crate::config::Config;
use crate::host::{BUILT_IN, Host};
use crate::modules::Compiler;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// The life of `weir-gateway`, until SIGTERM or SIGINT. SIGHUP or a change to the file loads it again.
pub async fn run(path: &Path) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut termination = std::pin::pin!(weir_service::termination()?);
    let read = || std::fs::read(path).ok();
    let (mut loaded, mut seen) = (read(), read());
    let compiler = |cache: &Path| {
        Compiler::new(Host::new(Some(cache.into()))?.compiling_with(std::env::current_exe().ok()), BUILT_IN)
    };
    let mut service = Service::start(Config::load(path)?, compiler).await?;
    loop {
        let asked = tokio::select! {
            () = &mut termination => break,
            _ = hangup.recv() => true,
            () = tokio::time::sleep(WATCH_INTERVAL) => false,
        };
        let content = read();
        // A file that is being saved may be valid and yet lack its last streams.
        let steady = std::mem::replace(&mut seen, content.clone()) == content;
        if asked || (steady && content != loaded) {
            loaded = content;
            match async { service.reload(Config::load(path)?, asked).await }.await {
                Ok(()) => tracing::info!("loaded {} again", path.display()),
                Err(error) => tracing::error!("the settings stay as they were: {error:#}"),
            }
        }
    }
    tracing::info!("stopping: cutting and flushing");
    service.stop().await;
    Ok(())
}

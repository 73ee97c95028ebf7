//! The task that notices when another process writes to the store.
//!
//! `weir ingest --db`, `weir gateway add` and `weir gateway revoke` write beside a running central, and so do
//! the other centrals of a cluster. An SQLite store is watched with inotify, which costs nothing while it is
//! idle. PostgreSQL has no file to watch, so there the tasks are told to look at a fixed interval.

use std::path::Path;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use weir_service::FolderEvents;

use super::changes::Notifications;
use super::run_blocking;
use crate::database::Location;

/// How long after a write to the file the tasks are woken. The commit needs time to be synced and become
/// visible, and central's own writes, which inotify reports too, should cause few wake-ups.
const SETTLE_TIME: Duration = Duration::from_millis(250);
/// A commit that is slower than [`SETTLE_TIME`] is noticed when its process closes the store, or after this long.
const SLOW_COMMIT_TIME: Duration = Duration::from_secs(5);
/// The interval in a cluster, where it adds to the delay of an alarm that another central has stored.
/// It is also used for an SQLite store that inotify cannot watch.
const SHORT_CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// The interval for a single central on PostgreSQL, where only a command such as `weir ingest` can have written.
const LONG_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// Notifies the tasks whenever another process may have written. Never returns.
pub async fn run(location: Location, is_clustered: bool, notifications: Notifications) {
    if let Location::File(path) = location
        && let Err(error) = watch_file(&path, &notifications).await
    {
        tracing::warn!("cannot watch {} for changes, so it is polled: {error:#}", path.display());
        return notify_every(SHORT_CHECK_INTERVAL, &notifications).await;
    }
    let interval = if is_clustered { SHORT_CHECK_INTERVAL } else { LONG_CHECK_INTERVAL };
    notify_every(interval, &notifications).await;
}

async fn notify_every(interval: Duration, notifications: &Notifications) {
    loop {
        sleep(interval).await;
        notifications.notify_external_write();
    }
}

/// Notifies after each write to an SQLite store. Returns only if inotify fails.
async fn watch_file(path: &Path, notifications: &Notifications) -> anyhow::Result<()> {
    let path = path.to_owned();
    // Commits go to the write-ahead log beside the file.
    let events = run_blocking(move || Ok(FolderEvents::around(&path)?)).await?;
    // The first notification covers what was written before the watch began.
    loop {
        sleep(SETTLE_TIME).await;
        events.discard()?;
        notifications.notify_external_write();
        if timeout(SLOW_COMMIT_TIME, events.wait()).await.is_err() {
            notifications.notify_external_write();
            events.wait().await?;
        }
    }
}

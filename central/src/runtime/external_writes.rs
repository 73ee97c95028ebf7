//! The task that notices when another process writes to the store.
//!
//! `weir ingest --db`, `weir gateway add` and `weir gateway revoke` write beside a running central, and so do
//! the other centrals of a cluster. An SQLite store is watched with inotify, which costs nothing while it is
//! idle. PostgreSQL has no file to watch, so there the tasks are told to look at a fixed interval.

use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};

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
    let events = run_blocking(move || Ok(FileEvents::for_folder_of(&path)?)).await?;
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

/// A queue of inotify's events. Only their presence matters, so they are never parsed.
struct FileEvents(pipe::Receiver);

impl FileEvents {
    /// Watches the store's whole folder, because commits go to the write-ahead log beside the file.
    fn for_folder_of(store: &Path) -> io::Result<Self> {
        let store = store.canonicalize()?;
        let queue = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
        inotify::add_watch(
            &queue,
            store.parent().unwrap_or(&store),
            WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE,
        )?;
        // The queue is no pipe, but it is read as one is, and this is tokio's safe way to wait on it.
        Ok(Self(pipe::Receiver::from_owned_fd_unchecked(queue)?))
    }

    /// Waits until there are events, and discards them. Safe to cancel.
    async fn wait(&self) -> io::Result<()> {
        while !self.discard()? {
            self.0.readable().await?;
        }
        Ok(())
    }

    /// Empties the queue without blocking, and returns whether it held any event.
    fn discard(&self) -> io::Result<bool> {
        let mut buffer = [0_u8; 4_096];
        let mut had_events = false;
        loop {
            match self.0.try_read(&mut buffer) {
                Ok(_) => had_events = true,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(had_events),
                Err(error) => return Err(error),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_write_beside_the_store_is_an_event_and_a_read_is_none() {
        let folder = tempfile::tempdir().unwrap();
        let store = folder.path().join("weir.db");
        std::fs::write(&store, "").unwrap();
        let events = FileEvents::for_folder_of(&store).unwrap();
        std::fs::read(&store).unwrap();
        assert!(timeout(Duration::from_millis(50), events.wait()).await.is_err());
        std::fs::write(folder.path().join("weir.db-wal"), "commit").unwrap();
        timeout(Duration::from_secs(30), events.wait()).await.unwrap().unwrap();
        assert!(!events.discard().unwrap());
    }
}

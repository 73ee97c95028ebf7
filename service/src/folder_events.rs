//! Waits for a file to change without polling it, by way of Linux's inotify.

use std::io;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::net::unix::pipe;

/// A queue of inotify's events. Only their presence matters, so they are never parsed.
pub struct FolderEvents(pipe::Receiver);

impl FolderEvents {
    /// Watches the folder that holds `file`, and also that of its target if it is a symbolic link. Watching
    /// the file alone would miss a new file that replaces it. This touches the disk, so it may block.
    pub fn around(file: &Path) -> io::Result<Self> {
        let queue = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
        let changes =
            WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::CREATE | WatchFlags::MOVED_TO;
        for path in [Some(std::path::absolute(file)?), file.canonicalize().ok()].into_iter().flatten() {
            inotify::add_watch(&queue, path.parent().unwrap_or(&path), changes)?;
        }
        // The queue is no pipe, but it is read as one is, and this is tokio's safe way to wait on it.
        Ok(Self(pipe::Receiver::from_owned_fd_unchecked(queue)?))
    }

    /// Waits until there are events, and discards them. Safe to cancel.
    pub async fn wait(&self) -> io::Result<()> {
        while !self.discard()? {
            self.0.readable().await?;
        }
        Ok(())
    }

    /// Empties the queue without blocking, and returns whether it held any event.
    pub fn discard(&self) -> io::Result<bool> {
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
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_write_beside_the_store_is_an_event_and_a_read_is_none() {
        let folder = tempfile::tempdir().unwrap();
        let store = folder.path().join("weir.db");
        std::fs::write(&store, "").unwrap();
        let events = FolderEvents::around(&store).unwrap();
        std::fs::read(&store).unwrap();
        assert!(timeout(Duration::from_millis(50), events.wait()).await.is_err());
        std::fs::write(folder.path().join("weir.db-wal"), "commit").unwrap();
        timeout(Duration::from_secs(30), events.wait()).await.unwrap().unwrap();
        assert!(!events.discard().unwrap());
    }
}

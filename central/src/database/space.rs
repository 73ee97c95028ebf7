//! Returning the space of deleted rows to the file system.

use std::time::Duration;

use anyhow::{Context, Result};

use super::store::Store;

impl Store {
    /// Shrinks the store after much has been compacted or deleted. `is_exclusive` says that no central is running, so
    /// that tables may be locked for as long as it takes to rewrite them. A transaction must not be open.
    pub fn reclaim_space(&self, is_exclusive: bool) -> Result<()> {
        self.backend.reclaim_space(is_exclusive).context("cannot return the store's free space")
    }

    /// Drops PostgreSQL's empty partitions. Returns false if some remain because the store was in use. It waits at most
    /// `patience` for each lock, and new queries wait behind it meanwhile. A transaction must not be open.
    pub fn drop_empty_partitions(&self, patience: Duration) -> Result<bool> {
        self.backend.drop_empty_partitions(patience)
    }
}

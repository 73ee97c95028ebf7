//! Whether a central is listening. Without one, a gateway's being online in the store means nothing.

use std::fs::{File, TryLockError};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Tables;
use super::sql::Engine;

/// A lock beside an SQLite store. It ends with its holder, however that ends.
pub struct Presence {
    _lock: Option<File>,
}

impl Tables {
    /// Nothing if a reader is trying the lock just now. On PostgreSQL a lease does this job.
    pub fn attend(&self) -> Result<Option<Presence>> {
        let Some(path) = self.presence_path() else { return Ok(Some(Presence { _lock: None })) };
        let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Presence { _lock: Some(file) })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {}", path.display())),
        }
    }

    /// Tells this connection's reads whether the central that makes them is hearing its gateways.
    /// It knows of its own trouble sooner than the lock or the lease shows it.
    pub fn set_out_of_touch(&self, is_out_of_touch: bool) {
        self.is_out_of_touch.set(is_out_of_touch);
    }

    /// False if what a gateway says might reach no central.
    pub fn is_attended(&self) -> Result<bool> {
        if self.is_out_of_touch.get() {
            return Ok(false);
        }
        if self.is_shared() {
            return Ok(
                self.first("SELECT coalesce(bool_and(alive), false) FROM centrals", [])? == Some((true,))
            );
        }
        let is_held = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        Ok(self.presence_path().is_none_or(|path| File::open(path).is_ok_and(is_held)))
    }

    /// A store in memory has none, and no reader but its central.
    fn presence_path(&self) -> Option<PathBuf> {
        let Engine::Sqlite(database) = &self.engine else { return None };
        database.path().filter(|path| !path.is_empty()).map(|path| format!("{path}-central").into())
    }
}

//! `weir backup` and `weir restore`. A backup is itself a store, in one SQLite file, whether it was copied from
//! SQLite or from PostgreSQL.
//!
//! A *store* is the database in which central, the server, keeps what gateways have sent. Both commands copy
//! every row of one store into an empty one, and convert the readings of an earlier release on the way.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use weir_central::database::{Location, Store};

use crate::output::{self, count, print};
use crate::store::{self, StoreOptions};

#[derive(clap::Args)]
pub struct BackupOptions {
    /// The backup file to write, which must not exist yet
    backup: PathBuf,
    #[command(flatten)]
    of: StoreOptions,
}

#[derive(clap::Args)]
pub struct RestoreOptions {
    /// The file that `weir backup` wrote. To move to another database, name the old store instead
    backup: Location,
    #[command(flatten)]
    into: StoreOptions,
}

/// Copies every row, and returns their number as text for the user.
fn copy(from: &Store, to: &Store) -> Result<String> {
    // Counting reads every table, so it is done only for a bar that is drawn.
    let length = if std::io::stderr().is_terminal() { from.rows_to_copy()? } else { 0 };
    let progress = output::progress("Copying", length);
    to.fill_from(from, weir_service::now(), || progress.inc(1)).map(count)
}

pub fn backup(BackupOptions { backup, of }: &BackupOptions) -> Result<()> {
    let is_url = backup.to_str().is_some_and(Location::is_url);
    ensure!(!is_url, "a backup is a file; `weir restore FROM --db URL` copies a store into PostgreSQL");
    ensure!(!backup.exists(), "{} is there already, and a backup overwrites nothing", backup.display());
    let store = Store::open_existing(of.location()?)?;
    let folder = backup.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let write = || {
        // The copy has a temporary name until it is complete, and only its owner can read it.
        let unfinished = tempfile::NamedTempFile::new_in(folder)?;
        let to = Store::open(unfinished.path())?;
        let rows = copy(&store, &to)?;
        to.seal()?;
        unfinished.persist_noclobber(backup)?.sync_all()?;
        std::fs::File::open(folder)?.sync_all()?;
        anyhow::Ok(rows)
    };
    let rows = write().with_context(|| format!("cannot write the backup {}", backup.display()))?;
    print(format!("{rows} rows are in {}", backup.display()))
}

pub fn restore(RestoreOptions { backup, into }: &RestoreOptions) -> Result<()> {
    let from = Store::open_existing(backup)?;
    let location = into.location()?;
    if into.config.is_some()
        && let Location::File(path) = &location
        && let Some(data_dir) = path.parent()
    {
        std::fs::create_dir_all(data_dir).context("cannot create the data_dir")?;
    }
    let fill = || {
        // Opening a store for writing migrates it, which must not happen to one that is then refused.
        if let Ok(existing) = Store::open_existing(&location) {
            existing.ensure_empty()?;
        }
        copy(&from, &store::open(&location)?)
    };
    let rows = fill().with_context(|| format!("cannot restore into {location}"))?;
    eprintln!(
        "Repeat any `add` or `revoke` of `weir gateway` or `weir subscriber` that came after the backup."
    );
    print(format!("{rows} rows are in {location}"))
}

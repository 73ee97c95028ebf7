//! `weir backup` and `weir restore`. A backup is a store in one SQLite file, whichever engine it is of.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use weir_central::config::Config;
use weir_central::store::{Location, Store};

use crate::output::{count, print};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Place {
    /// The store of the central that has this config file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// This store: an SQLite file, or postgres://...
    #[arg(long, value_name = "FILE|URL")]
    db: Option<Location>,
}

#[derive(clap::Args)]
pub struct BackupOptions {
    /// The file to make
    backup: PathBuf,
    #[command(flatten)]
    of: Place,
}

#[derive(clap::Args)]
pub struct RestoreOptions {
    /// What `weir backup` made or, for a move, any other store
    backup: Location,
    #[command(flatten)]
    into: Place,
}

impl Place {
    fn location(&self) -> Result<Location> {
        match &self.config {
            Some(path) => Config::load(path)?.store(),
            None => self.db.clone().context("give --config or --db"),
        }
    }
}

fn copy(from: &Store, to: &Store) -> Result<String> {
    let progress = indicatif::ProgressBar::no_length();
    progress.set_style(indicatif::ProgressStyle::with_template("Copying: {human_pos} rows")?);
    let rows = to.fill_from(from, weir_service::now(), || progress.inc(1));
    progress.finish_and_clear();
    rows.map(count)
}

pub fn backup(BackupOptions { backup, of }: &BackupOptions) -> Result<()> {
    let is_url = backup.to_str().is_some_and(Location::is_url);
    ensure!(!is_url, "a backup is a file; `weir restore FROM --db URL` copies a store into PostgreSQL");
    ensure!(!backup.exists(), "{} is there already, and a backup overwrites nothing", backup.display());
    let store = Store::open_existing(of.location()?)?;
    let folder = backup.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let write = || {
        // Under another name until it is whole, and readable by its owner alone.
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
    let (from, location) = (Store::open_existing(backup)?, into.location()?);
    if let (Location::File(path), Some(_)) = (&location, &into.config) {
        path.parent().map(std::fs::create_dir_all).transpose().context("cannot create the data_dir")?;
    }
    let rows =
        copy(&from, &Store::open(&location)?).with_context(|| format!("cannot restore into {location}"))?;
    eprintln!("Repeat any `weir gateway add` or `weir gateway revoke` that came after the backup.");
    print(format!("{rows} rows are in {location}"))
}

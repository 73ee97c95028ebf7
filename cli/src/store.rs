//! Naming and opening a store, the database in which central keeps what gateways have sent.

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context, Result};
use weir_central::config::Config;
use weir_central::database::{Location, Store};
use weir_central::repository::migration::Progress;

use crate::output;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct StoreOptions {
    /// Use the store that this config file of central names
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Use this store, which is an SQLite file or a postgres:// URL
    #[arg(long, value_name = "FILE|URL")]
    db: Option<Location>,
}

impl StoreOptions {
    pub fn location(&self) -> Result<Location> {
        match &self.config {
            Some(path) => Config::load(path)?.store(),
            None => self.db.clone().context("give --config or --db"),
        }
    }
}

/// Opens a store for writing, and creates it if there is none. The progress of a migration is a bar on a terminal, and
/// goes to the log elsewhere.
pub fn open(location: &Location) -> Result<Store> {
    if !std::io::stderr().is_terminal() {
        return Store::open(location);
    }
    let mut bar = None;
    Store::open_with_progress(location, |Progress { done, total }| {
        let new_bar = || {
            let bar = output::progress("Migrating the store", total).with_position(done);
            // What an earlier attempt has copied says nothing about the speed.
            bar.reset_eta();
            bar
        };
        bar.get_or_insert_with(new_bar).set_position(done);
        ControlFlow::Continue(())
    })
}

/// Does what [`open`] does for a store that must exist.
pub fn open_existing_for_writing(location: &Location) -> Result<Store> {
    Store::open_existing(location)?;
    open(location)
}

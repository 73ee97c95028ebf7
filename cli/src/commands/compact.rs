//! `weir compact`: does at once the compaction that central does in the background, and frees the space.
//!
//! Each step is a short transaction, so the command can be stopped at any moment, and can run beside a central.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use weir_central::database::{Location, Store, is_retryable};
use weir_central::repository::readings::compaction::{self, SourceDay};

use crate::output::{self, count, escape_controls, print};
use crate::store::{self, StoreOptions};

/// A connection that waits for SQLite's lock tries it every 100 ms, and would seldom find it free between two steps. So
/// beside a central, each stretch of work is followed by a pause that is longer than that.
const STRETCH: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_millis(150);
const MAX_FAILURES_LISTED: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    store: StoreOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let location = options.store.location()?;
    let as_found = Store::open_existing(&location)?;
    ensure!(!as_found.is_read_only(), "{location} takes no writes; if it is a replica, name its primary");
    let (size_before, needed_migration) = (as_found.size_in_bytes()?, as_found.needs_migration());
    drop(as_found);
    let store = store::open(&location)?;
    let days = compaction::unsettled_days(&store)?;
    let mut compactor = Compactor {
        store: &store,
        is_sqlite: matches!(location, Location::File(_)),
        stretch_start: Instant::now(),
    };
    let mut failures = Vec::new();
    for &day in output::progress("Compacting", days.len() as u64).wrap_iter(days.iter()) {
        match compactor.settle(day) {
            Err(error) if is_retryable(&error) => return Err(error),
            outcome => failures.extend(outcome.err().map(|error| escape_controls(&format!("{error:#}")))),
        }
    }
    let is_central_running = store.is_central_running()?;
    store.reclaim_space(!is_central_running)?;

    if needed_migration {
        print("The store is migrated to this release's version.")?;
    }
    match (days.len() - failures.len()) as u64 {
        0 if needed_migration => {}
        0 => print("No readings were compacted.")?,
        1 => print("1 day of readings is compacted.")?,
        days => {
            print(format!("{} days of readings are compacted, over all streams and gateways.", count(days)))?
        }
    }
    let (before, after) = (DecimalBytes(size_before), DecimalBytes(store.size_in_bytes()?));
    print(format!("The store took {before}, and now takes {after}."))?;
    if is_central_running {
        eprintln!("note: a central is running, so the free space stays in the store for new readings");
    }
    ensure!(
        failures.is_empty(),
        "{} of the days could not be compacted, and they stay as they are:\n{}",
        count(failures.len() as u64),
        failures[..failures.len().min(MAX_FAILURES_LISTED)].join("\n")
    );
    Ok(())
}

struct Compactor<'a> {
    store: &'a Store,
    is_sqlite: bool,
    stretch_start: Instant,
}

impl Compactor<'_> {
    fn settle(&mut self, day: SourceDay) -> Result<()> {
        loop {
            self.pause_for_central()?;
            if !self.store.write_for([], |tx| tx.attempt(|| compaction::settle_step(tx, day)))? {
                return Ok(());
            }
        }
    }

    fn pause_for_central(&mut self) -> Result<()> {
        if self.is_sqlite && self.stretch_start.elapsed() >= STRETCH {
            if self.store.is_central_running()? {
                std::thread::sleep(PAUSE);
            }
            self.stretch_start = Instant::now();
        }
        Ok(())
    }
}

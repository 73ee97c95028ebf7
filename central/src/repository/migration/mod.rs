//! Opening and copying a store, which converts the readings of version 1 into segments.
//!
//! The first transaction of a migration adds the new tables, and renames the two old tables of readings. Short steps then
//! copy those, and each stores its [`Cursor`] in the same transaction. A last transaction compares the counts and drops
//! the old tables. Until then they are not changed, so they answer queries, and the store takes no other writes.

mod copier;
mod cursor;
mod draft;
mod salvage;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};
use weir_cdm::time::Time;

use self::copier::Copier;
use self::cursor::Cursor;
use super::coverage;
use super::readings::{rebuild_period_totals, v1};
use crate::database::{Location, Store, Transaction, is_retryable};

/// A step ends once it has made this many segments, or segments of this weight.
const SEGMENTS_PER_STEP: usize = 16;
const WEIGHT_PER_STEP: u64 = 16 << 20;
/// The tables that a migration fills. A copy of a store that is partly migrated fills them anew.
const CONVERTED_TABLES: [&str; 5] = ["segment", "chunk", "hour_total", "day_total", "unsettled"];

/// How far a migration has come, in groups of readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

impl Store {
    /// Opens a store, creating it if there is none, and migrates it to this version. The progress is logged.
    pub fn open(location: impl Into<Location>) -> Result<Self> {
        let mut logged_percent = None;
        Self::open_with_progress(location, |Progress { done, total }| {
            let percent = (100 * done).checked_div(total).unwrap_or(100);
            if logged_percent.replace(percent) != Some(percent) {
                tracing::info!("migrating the store: {percent}% of {total} groups of readings are copied");
            }
            ControlFlow::Continue(())
        })
    }

    /// Does what [`Store::open`] does, and calls `report` before each step of a migration. If that breaks, opening
    /// fails, and the next opening resumes the migration.
    pub fn open_with_progress(
        location: impl Into<Location>,
        report: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<Self> {
        let location = location.into();
        let mut store = Self::open_for_migration(&location)?;
        if store.needs_migration() {
            migrate(&store, report).with_context(|| format!("cannot migrate the store {location}"))?;
            store.read_version()?;
        }
        Ok(store)
    }

    /// Fills this store, which must be empty, with all of `other` as it is at one instant. A failure leaves it empty.
    /// `other` may be in use, and of an earlier version. Calls `progress` for each row, and returns their number.
    pub fn fill_from(&self, other: &Store, now: Time, progress: impl Fn()) -> Result<u64> {
        let _snapshot = other.begin_read()?;
        other.allow_long_statements()?;
        self.write(|tx| {
            tx.allow_long_statements()?;
            let Some(old) = v1::Tables::of(other) else {
                let rows = tx.copy_tables(other, &[], now, &progress)?;
                rebuild_period_totals(tx)?;
                super::requests::close_after_restore(tx)?;
                return Ok(rows);
            };
            let rows = tx.copy_tables(other, &CONVERTED_TABLES, now, &progress)?;
            // The copier finds again whatever damage an unfinished migration has recorded.
            coverage::remove_damage(tx)?;
            let mut copier = Copier::new(Cursor::START);
            while let Some(segment) = copier.copy_segment(&old, tx)? {
                (0..segment.groups).for_each(|_| progress());
            }
            copier.cursor().check(&old, tx)?;
            Ok(rows + copier.cursor().groups)
        })
    }

    /// Returns how many rows [`Store::fill_from`] would take from this store.
    pub fn rows_to_copy(&self) -> Result<u64> {
        let _snapshot = self.begin_read()?;
        self.allow_long_statements()?;
        match v1::Tables::of(self) {
            Some(old) => Ok(self.count_rows(&CONVERTED_TABLES)? + old.count_groups()?),
            None => self.count_rows(&[]),
        }
    }

    /// Returns a copy of the store in memory.
    pub fn copy(&self) -> Result<Self> {
        let copy = Self::in_memory()?;
        copy.fill_from(self, 0, || {})?;
        Ok(copy)
    }
}

/// Copies the rest of the old readings, and drops their tables. Other programs may be doing the same.
fn migrate(store: &Store, mut report: impl FnMut(Progress) -> ControlFlow<()>) -> Result<()> {
    let old = v1::Tables::of(store).context("it has no readings of version 1")?;
    let mut total = None;
    let mut copier: Option<Copier> = None;
    let mut done = 0;
    loop {
        let outcome = store.write_migration(|tx| {
            let cursor = Cursor::load(tx)?;
            let total = match total {
                Some(total) => total,
                None => *total.insert(old.count_groups()?),
            };
            done = cursor.groups;
            ensure!(
                report(Progress { done, total }).is_continue(),
                "it was stopped, and resumes when the store is next opened"
            );
            // What the copier knows of its source is out of date if another program has taken a step.
            let own = copier.take().filter(|copier| copier.cursor() == cursor);
            copier = take_step(&old, tx, own.unwrap_or_else(|| Copier::new(cursor)))?;
            Ok(())
        });
        match (outcome, &copier) {
            (Ok(Some(())), Some(copier)) => done = copier.cursor().groups,
            (Ok(Some(())), None) => break,
            (Ok(None), _) => return Ok(()),
            (Err(error), _) if is_retryable(&error) && has_advanced(store, &mut done).unwrap_or(false) => {}
            (Err(error), _) => return Err(error),
        }
    }
    tracing::info!("the store is migrated");
    // PostgreSQL has deleted the files of the dropped tables.
    if !store.is_on_postgres()
        && let Err(error) = store.reclaim_space(true)
    {
        tracing::warn!("the store's file keeps its size until `weir compact` is run: {error:#}");
    }
    Ok(())
}

/// Returns whether another program has taken the migration past `done`, and updates that. SQLite's lock is not fair, so
/// a wait for it can time out although each step is short.
fn has_advanced(store: &Store, done: &mut u64) -> Result<bool> {
    if !store.has_v1_tables()? {
        return Ok(true);
    }
    let before = std::mem::replace(done, Cursor::load(store)?.groups);
    Ok(*done > before)
}

/// Copies some segments and returns the copier, or else ends the migration because nothing is left.
fn take_step(old: &v1::Tables<'_>, tx: &Transaction<'_>, mut copier: Copier) -> Result<Option<Copier>> {
    let (mut segments, mut weight) = (0, 0);
    while segments < SEGMENTS_PER_STEP
        && weight < WEIGHT_PER_STEP
        && let Some(segment) = copier.copy_segment(old, tx)?
    {
        segments += 1;
        weight += segment.weight;
    }
    if segments > 0 {
        copier.cursor().save(tx)?;
        return Ok(Some(copier));
    }
    copier.cursor().check(old, tx)?;
    tx.drop_v1_tables()?;
    Ok(None)
}

//! The centrals that share a PostgreSQL store. SQLite has none of this.
//!
//! Each has a row, whose `term` is never given twice. It is alive while its connection holds the
//! term's lock and it renews its lease. The one with the lowest term leads.

use anyhow::{Context, Result, ensure};
use weir_cdm::time::Time;

use super::sql::{Lock, params};
use super::{Store, Tables};

/// Who shares the work, as of one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roll {
    /// Rises whenever something that gateways said may have gone unheard.
    pub round: i64,
    pub epoch: u32,
    /// Terms and names, the leader's first.
    pub centrals: Vec<(i64, u32)>,
}

pub enum Move {
    /// `alone` if it cannot share, and `epoch` in case it is the first.
    Join {
        alone: bool,
        epoch: u32,
    },
    Stay,
    Leave,
}

impl Store {
    /// Starts a new round without the dead, in which no gateway is online until it has reported.
    pub fn regroup(&self, name: u32, own_move: Move, now: Time) -> Result<()> {
        self.write_holding(vec![Lock::Turn, Lock::Roll], |tables| {
            if matches!(own_move, Move::Stay) {
                tables.renew_lease(name)?;
            } else {
                tables.run("DELETE FROM central WHERE name = ?", [name])?;
                tables.batch("SELECT pg_advisory_unlock_all()")?;
            }
            tables
                .run("DELETE FROM central WHERE term IN (SELECT term FROM centrals WHERE NOT alive)", [])?;
            if let Move::Join { alone, epoch } = own_move {
                tables.join(name, alone, epoch)?;
            }
            tables.run("UPDATE weir_store SET round = round + 1", [])?;
            tables.set_all_offline(now)
        })
    }

    /// As [`Store::write_for`], and no new round begins until it has ended.
    pub fn write_in_round<'a, T>(
        &self,
        gateways: impl IntoIterator<Item = &'a str>,
        change: impl FnOnce(&Tables) -> Result<T>,
    ) -> Result<T> {
        self.write_holding(gateways.into_iter().map(Lock::gateway).chain([Lock::InRound]).collect(), change)
    }
}

impl Tables {
    fn join(&self, name: u32, alone: bool, epoch: u32) -> Result<()> {
        let others = self.all::<(bool,)>("SELECT alone FROM central", [])?;
        ensure!(
            others.iter().all(|(other,)| !other && !alone),
            "another central is using this store; centrals that share one need an existing broker, with url in [broker]"
        );
        // While any central lives, the store cannot have been put back to an earlier state.
        if others.is_empty() {
            self.run("UPDATE weir_store SET epoch = ?", [epoch])?;
        }
        let sql =
            "INSERT INTO central (name, alone, renewed) VALUES (?, ?, clock_timestamp()) RETURNING term";
        let (term,) = self.first::<(i64,)>(sql, params![name, alone])?.context("nothing was inserted")?;
        // A frozen central must lose its locks before the others, which wait for them, lose their leases.
        self.batch(&format!(
            "SELECT pg_advisory_lock({}, {term}); SET idle_in_transaction_session_timeout = '10s'",
            Lock::TERMS
        ))
    }

    pub fn renew_lease(&self, name: u32) -> Result<()> {
        self.run("UPDATE central SET renewed = clock_timestamp() WHERE name = ?", [name]).map(drop)
    }

    pub fn roll(&self) -> Result<Roll> {
        let sql = "SELECT round, epoch, term, name FROM weir_store LEFT JOIN central ON true ORDER BY term";
        let rows = self.all::<(_, _, Option<_>, Option<_>)>(sql, [])?;
        let &(round, epoch, ..) = rows.first().context("the store has lost its version")?;
        Ok(Roll {
            round,
            epoch,
            centrals: rows.into_iter().filter_map(|(_, _, term, name)| term.zip(name)).collect(),
        })
    }
}

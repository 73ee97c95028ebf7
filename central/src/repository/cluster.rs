//! The membership of the centrals that share a PostgreSQL store.
//!
//! These statements are PostgreSQL's alone, so they are not for an SQLite store.
//!
//! Each central has a row in the table `central`, with a term: a number that is never given twice. A
//! central is alive while its connection holds an advisory lock on its term and it renews its lease.
//! The view `centrals` checks both. The central with the lowest term is the leader.

use anyhow::{Context, Result, ensure};
use weir_cdm::time::Time;

use super::gateways;
use crate::database::{FromRow, Lock, Reader, Row, Store, Transaction, params};
use crate::model::{ClusterView, Member, MembershipChange};

/// The first half of the key of a term's lock. The view `centrals` has the same number.
const TERM_LOCK_CLASS: i32 = 1_466_263_924;

/// The cluster's version and epoch, and one of its members if it has any.
struct ViewRow {
    version: i64,
    epoch: u32,
    member: Option<Member>,
}

impl FromRow for ViewRow {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let term: Option<i64> = row.get(2)?;
        let name: Option<u32> = row.get(3)?;
        let member = term.zip(name).map(|(term, name)| Member { term, name });
        Ok(Self { version: row.get(0)?, epoch: row.get(1)?, member })
    }
}

/// Returns the cluster's members, including any that have died since the last [`rebalance`].
pub(crate) fn view(db: &Reader) -> Result<ClusterView> {
    // The column `round` has the cluster's version. The column `version` has the schema's.
    let sql = "SELECT round, epoch, term, name FROM weir_store LEFT JOIN central ON true ORDER BY term";
    let rows = db.all::<ViewRow>(sql, [])?;
    let &ViewRow { version, epoch, .. } = rows.first().context("the store has lost its version")?;
    Ok(ClusterView { version, epoch, members: rows.iter().filter_map(|row| row.member).collect() })
}

/// Renews the lease of the central `name`. This is a transaction of its own that takes no lock, so a
/// long write by another central cannot make the lease run out.
///
/// This also succeeds on a new connection, which lacks the term's lock. The caller must check for that.
pub(crate) fn renew_lease(store: &Store, name: u32) -> Result<()> {
    store.write_holding(Vec::new(), |tx| set_renewed(tx, name))
}

fn set_renewed(tx: &Transaction<'_>, name: u32) -> Result<()> {
    tx.run("UPDATE central SET renewed = clock_timestamp() WHERE name = ?", [name])
}

/// Applies a change to the membership of the central `name`, removes dead centrals, and raises the
/// cluster's version, all in one transaction. After that no gateway is online until it has reported.
pub(crate) fn rebalance(store: &Store, name: u32, change: MembershipChange, now: Time) -> Result<()> {
    store.write_holding(vec![Lock::Writer, Lock::ChangeMembership], |tx| {
        if matches!(change, MembershipChange::Stay) {
            set_renewed(tx, name)?;
        } else {
            // A central that joins gives up any earlier term first.
            tx.run("DELETE FROM central WHERE name = ?", [name])?;
            tx.batch("SELECT pg_advisory_unlock_all()")?;
        }
        tx.run("DELETE FROM central WHERE term IN (SELECT term FROM centrals WHERE NOT alive)", [])?;
        if let MembershipChange::Join { alone, epoch } = change {
            join(tx, name, alone, epoch)?;
        }
        tx.run("UPDATE weir_store SET round = round + 1", [])?;
        gateways::set_all_offline(tx, now)
    })
}

fn join(tx: &Transaction<'_>, name: u32, alone: bool, epoch: u32) -> Result<()> {
    let others_alone = tx.all::<bool>("SELECT alone FROM central", [])?;
    ensure!(
        others_alone.iter().all(|other_alone| !other_alone && !alone),
        "another central is using this store; centrals that share one need an existing broker, with url in [broker]"
    );
    // While any central lives, the store cannot have been put back to an earlier state.
    if others_alone.is_empty() {
        tx.run("UPDATE weir_store SET epoch = ?", [epoch])?;
    }
    let sql = "INSERT INTO central (name, alone, renewed) VALUES (?, ?, clock_timestamp()) RETURNING term";
    let term: i64 = tx.run_returning(sql, params![name, alone])?.pop().context("nothing was inserted")?;
    // The timeout makes a frozen central lose its locks before the others, which wait for those locks,
    // lose their leases.
    tx.batch(&format!(
        "SELECT pg_advisory_lock({TERM_LOCK_CLASS}, {term}); SET idle_in_transaction_session_timeout = '10s'"
    ))
}

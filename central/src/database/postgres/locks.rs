//! The PostgreSQL advisory locks that stand for each [`Lock`].
//!
//! The keys are shared with centrals of other versions on the same store, so they must not change.

use crate::database::APPLICATION_ID;
use crate::database::backend::Lock;

/// Returns the two halves of a lock's key.
pub(super) fn key(lock: Lock) -> (i32, i32) {
    match lock {
        Lock::Writer => (APPLICATION_ID, 0),
        Lock::Schema => (APPLICATION_ID, 1),
        Lock::ChangeMembership | Lock::KeepMembership => (APPLICATION_ID, 2),
        Lock::Columns => (APPLICATION_ID, 3),
        Lock::NoImports | Lock::Import => (APPLICATION_ID, 4),
        Lock::Gateway(hash) => (APPLICATION_ID + 1, hash),
    }
}

/// Returns statements that wait for the locks in their order, and hold them until the transaction ends. Gateways' locks
/// share a statement, because the server takes far longer to plan one than to take a lock.
pub(super) fn statements(locks: &[Lock]) -> String {
    let statement = |alike: &[Lock]| {
        let function = match alike[0] {
            Lock::KeepMembership | Lock::Import => "pg_advisory_xact_lock_shared",
            _ => "pg_advisory_xact_lock",
        };
        let class = key(alike[0]).0;
        let ids: Vec<_> = alike.iter().map(|lock| key(*lock).1.to_string()).collect();
        let ids = ids.join(",");
        let condition = if alike[0] == Lock::Columns { unless_importing() } else { String::new() };
        format!("SELECT count({function}({class}, id)) FROM unnest('{{{ids}}}'::int[]) AS id {condition};")
    };
    locks
        .chunk_by(|one, next| matches!((one, next), (Lock::Gateway(_), Lock::Gateway(_))))
        .map(statement)
        .collect()
}

/// Returns a WHERE clause that holds while no transaction on this store, not even this one, has [`Lock::Import`].
fn unless_importing() -> String {
    let (class, id) = key(Lock::Import);
    format!(
        "WHERE NOT EXISTS (SELECT FROM pg_locks JOIN pg_database ON pg_database.oid = pg_locks.database
           WHERE datname = current_database() AND locktype = 'advisory' AND mode = 'ShareLock'
           AND classid = {class} AND objid = {id} AND objsubid = 2)"
    )
}

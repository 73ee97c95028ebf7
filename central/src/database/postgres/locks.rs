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
        Lock::Gateway(hash) => (APPLICATION_ID + 1, hash),
    }
}

/// Returns the statement that waits for a lock, and holds it until the transaction ends.
pub(super) fn statement(lock: Lock) -> String {
    let function = match lock {
        Lock::KeepMembership => "pg_advisory_xact_lock_shared",
        _ => "pg_advisory_xact_lock",
    };
    let (class, id) = key(lock);
    format!("SELECT {function}({class}, {id});")
}

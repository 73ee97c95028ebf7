//! The kinds of failure that the store has, which decide what is retried and how it is reported.

use std::error::Error;

use rusqlite::{ErrorCode, ffi};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// The store is busy, slow, out of reach or read-only. The same input may succeed later.
    Transient,
    /// The database refuses a value or a row, and always will. Other input is not affected.
    BadData,
    /// The database has run out of disk.
    Full,
    /// The store is damaged, or lacks tables or rights, and needs its operator.
    Unreadable,
}

/// A failure that central detects by itself, such as a wait that reaches its limit.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct StoreError {
    pub kind: FailureKind,
    pub message: String,
}

impl StoreError {
    pub fn transient(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Transient, message: message.into() }
    }
}

/// Returns whether an error is the store's fault and not the input's, which should then be offered again.
pub fn is_retryable(error: &anyhow::Error) -> bool {
    FailureKind::of(error).is_some_and(|kind| kind != FailureKind::BadData)
}

impl FailureKind {
    /// Returns `None` for an error that does not come from the store, such as a damaged frame's.
    pub fn of(error: &anyhow::Error) -> Option<Self> {
        if let Some(error) = error.downcast_ref::<StoreError>() {
            return Some(error.kind);
        }
        if let Some(rusqlite::Error::SqliteFailure(error, message)) = error.downcast_ref() {
            return Some(Self::of_sqlite(error, message.as_deref()));
        }
        error.downcast_ref().map(Self::of_postgres)
    }

    fn of_sqlite(error: &ffi::Error, message: Option<&str>) -> Self {
        match error.code {
            // Weir creates no triggers. This one is an operator's, so its refusal says nothing about the data.
            _ if error.extended_code.get() == ffi::SQLITE_CONSTRAINT_TRIGGER => Self::Transient,
            ErrorCode::ConstraintViolation | ErrorCode::TooBig | ErrorCode::TypeMismatch => Self::BadData,
            // SQLite has no code of its own for a sum that does not fit.
            ErrorCode::Unknown if message == Some("integer overflow") => Self::BadData,
            ErrorCode::DiskFull => Self::Full,
            ErrorCode::DatabaseBusy
            | ErrorCode::DatabaseLocked
            | ErrorCode::FileLockingProtocolFailed
            | ErrorCode::OperationAborted
            | ErrorCode::OperationInterrupted
            | ErrorCode::OutOfMemory
            | ErrorCode::ReadOnly
            | ErrorCode::SchemaChanged => Self::Transient,
            _ => Self::Unreadable,
        }
    }

    fn of_postgres(error: &tokio_postgres::Error) -> Self {
        match (error.code(), error.source()) {
            (Some(state), _) => Self::of_sql_state(state.code()),
            // The client could not convert a value.
            (None, Some(cause)) if !cause.is::<std::io::Error>() => Self::BadData,
            (None, _) => Self::Transient,
        }
    }

    /// The first two characters of an SQLSTATE are its class.
    fn of_sql_state(code: &str) -> Self {
        match code.get(..2).unwrap_or_default() {
            // A data exception, a violated constraint, or a value past one of the server's limits.
            "22" | "23" | "54" => Self::BadData,
            "53" if code == "53100" => Self::Full,
            // A missing schema, table or right, an I/O error, or corruption.
            "3F" | "42" | "58" | "XX" => Self::Unreadable,
            _ => Self::Transient,
        }
    }
}

/// Returns whether PostgreSQL has given up waiting for a lock, because of the setting `lock_timeout`.
pub(super) fn is_lock_timeout(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(tokio_postgres::Error::code);
    code == Some(&tokio_postgres::error::SqlState::LOCK_NOT_AVAILABLE)
}

#[cfg(test)]
mod tests {
    use super::FailureKind::{self, BadData, Full, Transient, Unreadable};

    #[test]
    fn sqlite_errors_have_their_kinds() {
        let database = rusqlite::Connection::open_in_memory().unwrap();
        database.execute_batch("CREATE TABLE t (a UNIQUE); INSERT INTO t VALUES (1)").unwrap();
        let kind = |sql| FailureKind::of(&database.execute_batch(sql).unwrap_err().into());
        assert_eq!(kind("INSERT INTO t VALUES (1)"), Some(BadData));
        assert_eq!(kind("INSERT INTO t VALUES (abs(-9223372036854775807 - 1))"), Some(BadData));
        assert_eq!(kind("DELETE FROM absent"), Some(Unreadable));
        database.pragma_update(None, "max_page_count", 4).unwrap();
        assert_eq!(kind("INSERT INTO t VALUES (zeroblob(100000))"), Some(Full));
        assert_eq!(kind("PRAGMA query_only = 1; DELETE FROM t"), Some(Transient));
        assert_eq!(FailureKind::of(&anyhow::anyhow!("a damaged frame")), None);
    }

    #[test]
    fn sql_states_have_their_kinds() {
        let kinds = ["23505", "22003", "25006", "40P01", "53300", "57014", "53100", "XX001"];
        assert_eq!(
            kinds.map(FailureKind::of_sql_state),
            [BadData, BadData, Transient, Transient, Transient, Transient, Full, Unreadable]
        );
    }
}

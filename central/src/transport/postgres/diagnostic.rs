//! The errors and notices that a client is sent, and the SQLSTATE of each kind of failure.

pub use tokio_postgres::error::SqlState;
use weir_query::QueryError;

/// A message may quote what the client sent, so it is cut at this length.
const MAX_MESSAGE_BYTES: usize = 4_000;
const STALE_STATEMENT_MESSAGE: &str = "cached plan must not change result type";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Notice,
    Warning,
    /// The statement has failed.
    Error,
    /// The connection ends.
    Fatal,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Diagnostic {
    pub severity: Severity,
    pub code: SqlState,
    pub message: String,
}

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// Returns from the function with an error. It takes the name of a [`SqlState`], and the arguments of `format!`.
macro_rules! refuse {
    ($code:ident, $($text:tt)*) => {
        return Err($crate::transport::postgres::diagnostic::Diagnostic::error(
            $crate::transport::postgres::diagnostic::SqlState::$code,
            format!($($text)*),
        ))
    };
}
pub(super) use refuse;

impl Diagnostic {
    pub fn notice(message: impl Into<String>) -> Self {
        Self { severity: Severity::Notice, code: SqlState::SUCCESSFUL_COMPLETION, message: message.into() }
    }

    pub fn warning(code: SqlState, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, code, message: message.into() }
    }

    pub fn error(code: SqlState, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, code, message: message.into() }
    }

    pub fn fatal(code: SqlState, message: impl Into<String>) -> Self {
        Self { severity: Severity::Fatal, code, message: message.into() }
    }

    /// Returns the error of a prepared statement whose columns are no longer those that the client was told of.
    pub fn stale_statement() -> Self {
        Self::error(SqlState::FEATURE_NOT_SUPPORTED, STALE_STATEMENT_MESSAGE)
    }

    /// Returns the fields of an ErrorResponse or a NoticeResponse.
    pub fn fields(&self) -> Vec<(u8, String)> {
        let severity = match self.severity {
            Severity::Notice => "NOTICE",
            Severity::Warning => "WARNING",
            Severity::Error => "ERROR",
            Severity::Fatal => "FATAL",
        };
        let (kept, cut) = self.message.split_at(self.message.floor_char_boundary(MAX_MESSAGE_BYTES));
        // Messages quote devices' names, and a client may print them on a terminal.
        let mut message =
            kept.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}");
        if !cut.is_empty() {
            message += "...";
        }
        let mut fields = vec![
            (b'S', severity.into()),
            (b'V', severity.into()),
            (b'C', self.code.code().into()),
            (b'M', message),
        ];
        if self.message == STALE_STATEMENT_MESSAGE {
            // JDBC and asyncpg know this error by PostgreSQL's routine, and then prepare the statement again.
            fields.push((b'R', "RevalidateCachedQuery".into()));
        }
        fields
    }
}

impl From<std::io::Error> for Diagnostic {
    fn from(error: std::io::Error) -> Self {
        Self::fatal(SqlState::CONNECTION_FAILURE, format!("the connection broke: {error}"))
    }
}

impl From<&QueryError> for Diagnostic {
    fn from(error: &QueryError) -> Self {
        let code = match error {
            QueryError::Syntax(_) => SqlState::SYNTAX_ERROR,
            QueryError::UnknownTable { .. } => SqlState::UNDEFINED_TABLE,
            QueryError::UnknownColumn { .. } => SqlState::UNDEFINED_COLUMN,
            QueryError::UnknownFunction { .. } => SqlState::UNDEFINED_FUNCTION,
            QueryError::Unsupported { .. } => SqlState::FEATURE_NOT_SUPPORTED,
            QueryError::Invalid(_) => SqlState::SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION,
            QueryError::Limit { .. } => SqlState::PROGRAM_LIMIT_EXCEEDED,
            QueryError::Cancelled => SqlState::QUERY_CANCELED,
            QueryError::Source(_) => SqlState::IO_ERROR,
        };
        Self::error(code, error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_bounded_and_has_no_control_characters() {
        let fields = Diagnostic::notice(format!("a\0\x1b{}", "é".repeat(9_000))).fields();
        let message = &fields[3].1;
        assert!(message.starts_with("a\u{fffd}\u{fffd}é") && message.ends_with("é..."));
        assert!(message.len() < MAX_MESSAGE_BYTES + 10);
    }
}

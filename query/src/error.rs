//! The errors of a query. Each message names the cause and, where there is one, the remedy.

use crate::source::SourceError;

/// Why a query has no answer.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The text is not SQL. The string is the parser's message.
    #[error("the SQL cannot be read: {0}")]
    Syntax(String),
    /// The query names a table that does not exist.
    #[error("there is no table \"{name}\"; {}", choices("tables", name, known))]
    UnknownTable {
        /// The name as the query spells it.
        name: String,
        /// The tables that exist.
        known: Vec<String>,
    },
    /// The query names a column that its tables do not have.
    #[error("there is no column \"{name}\"; {}", choices("columns", name, known))]
    UnknownColumn {
        /// The name as the query spells it.
        name: String,
        /// The columns that exist.
        known: Vec<String>,
    },
    /// The query calls a function that does not exist.
    #[error("there is no function \"{name}\"; {}", choices("functions", name, known))]
    UnknownFunction {
        /// The name, in lower case.
        name: String,
        /// The functions that exist.
        known: Vec<String>,
    },
    /// The query uses SQL that the engine does not implement.
    #[error("{what} is not supported; {remedy}")]
    Unsupported {
        /// The construct that is refused.
        what: String,
        /// What to write instead.
        remedy: &'static str,
    },
    /// The SQL parses but has no meaning, as when types do not match.
    #[error("{0}")]
    Invalid(String),
    /// The query is too large, or needs more than [`crate::Limits`] allow.
    #[error("the query is over the limit of {limit} {unit}; {remedy}")]
    Limit {
        /// The limit that was passed.
        limit: usize,
        /// What the limit counts.
        unit: &'static str,
        /// How to make the query smaller.
        remedy: &'static str,
    },
    /// [`crate::Options::cancelled`] returned true.
    #[error("the query was stopped before it had finished; ask for a shorter time or fewer devices")]
    Cancelled,
    /// The store failed.
    #[error("the store cannot be read: {0}")]
    Source(#[from] SourceError),
}

pub type Result<T, E = QueryError> = std::result::Result<T, E>;

impl QueryError {
    /// Returns whether the remedy is another query, rather than a repair of the service.
    pub fn is_users_fault(&self) -> bool {
        !matches!(self, Self::Source(_))
    }
}

pub fn unsupported<T>(what: impl Into<String>, remedy: &'static str) -> Result<T> {
    Err(QueryError::Unsupported { what: what.into(), remedy })
}

pub fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(QueryError::Invalid(message.into()))
}

/// Returns the end of a message about an unknown name: the most similar known name, and a list of them all.
pub fn choices(plural: &str, name: &str, known: &[String]) -> String {
    const MAX_LISTED: usize = 40;
    const MIN_SIMILARITY: f64 = 0.5;
    if known.is_empty() {
        return format!("there are no {plural} yet, as the store has no readings");
    }
    let name: String = name.to_lowercase().chars().take(100).collect();
    let guess = known
        .iter()
        .map(|other| (strsim::normalized_damerau_levenshtein(&name, &other.to_lowercase()), other))
        .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
        .max_by(|left, right| left.0.total_cmp(&right.0));
    let mut list = known[..known.len().min(MAX_LISTED)].join(", ");
    if known.len() > MAX_LISTED {
        list += &format!(" and {} more", known.len() - MAX_LISTED);
    }
    match guess {
        Some((_, guess)) => format!("did you mean \"{guess}\"? The {plural} are: {list}"),
        None => format!("the {plural} are: {list}"),
    }
}

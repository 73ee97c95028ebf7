//! Why a query has no answer, and what to do about it.

use crate::source::SourceError;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("the SQL cannot be read: {0}")]
    Syntax(String),
    #[error("there is no table \"{name}\"; {}", choices("tables", name, known))]
    UnknownTable { name: String, known: Vec<String> },
    #[error("there is no column \"{name}\"; {}", choices("columns", name, known))]
    UnknownColumn { name: String, known: Vec<String> },
    #[error("there is no function \"{name}\"; {}", choices("functions", name, known))]
    UnknownFunction { name: String, known: Vec<String> },
    #[error("{what} is not supported; {remedy}")]
    Unsupported { what: String, remedy: &'static str },
    /// The SQL can be read, but has no meaning.
    #[error("{0}")]
    Invalid(String),
    #[error("the query is over the limit of {limit} {unit}; {remedy}")]
    Limit { limit: usize, unit: &'static str, remedy: &'static str },
    #[error("the query was stopped before it had finished; ask for a shorter time or fewer devices")]
    Cancelled,
    #[error("the store cannot be read: {0}")]
    Source(#[from] SourceError),
}

pub type Result<T, E = QueryError> = std::result::Result<T, E>;

impl QueryError {
    /// Whether the remedy is another query, rather than a repair of the service.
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

fn choices(plural: &str, name: &str, known: &[String]) -> String {
    const MOST_LISTED: usize = 40;
    const LEAST_LIKENESS: f64 = 0.5;
    if known.is_empty() {
        return format!("there are no {plural} yet, as no readings have been stored");
    }
    let name: String = name.to_lowercase().chars().take(100).collect();
    let guess = known
        .iter()
        .map(|other| (strsim::normalized_damerau_levenshtein(&name, &other.to_lowercase()), other))
        .filter(|(likeness, _)| *likeness >= LEAST_LIKENESS)
        .max_by(|left, right| left.0.total_cmp(&right.0));
    let mut list = known[..known.len().min(MOST_LISTED)].join(", ");
    if known.len() > MOST_LISTED {
        list += &format!(" and {} more", known.len() - MOST_LISTED);
    }
    match guess {
        Some((_, guess)) => format!("did you mean \"{guess}\"? The {plural} are: {list}"),
        None => format!("the {plural} are: {list}"),
    }
}

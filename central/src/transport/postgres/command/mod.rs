//! Splits a client's text into statements, and decides what each asks for.
//!
//! Only the statements that manage a session are parsed here. A query stays text, for the engine to parse.

mod control;
mod copy;
mod cursor;
mod placeholders;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;

pub use control::{Assignment, Control};
pub use placeholders::Placeholder;
pub use tokens::MAX_NAME_BYTES;

use super::copy::CopyFormat;
use super::diagnostic::{Diagnostic, Result, SqlState, refuse};
use tokens::{Lexeme, Tokens};

/// The limit on the text of one message, which may have several statements. The engine has a lower one for a query.
const MAX_TEXT_BYTES: usize = 256 << 10;

/// The words that begin PostgreSQL's statements that write.
const WRITES: &[&str] = &[
    "alter",
    "analyse",
    "analyze",
    "call",
    "checkpoint",
    "cluster",
    "comment",
    "create",
    "delete",
    "do",
    "drop",
    "grant",
    "import",
    "insert",
    "lock",
    "merge",
    "notify",
    "reassign",
    "refresh",
    "reindex",
    "revoke",
    "security",
    "truncate",
    "update",
    "vacuum",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Empty,
    Query(Query),
    Copy {
        query: Query,
        format: CopyFormat,
    },
    Declare {
        name: String,
        query: Query,
        is_held: bool,
        is_binary: bool,
    },
    /// FETCH, or MOVE if `discards`. A `count` of `None` is all rows.
    Fetch {
        name: String,
        count: Option<u64>,
        discards: bool,
    },
    /// `None` closes every cursor.
    Close(Option<String>),
    /// `None` drops every prepared statement.
    Deallocate(Option<String>),
    DiscardAll,
    /// `None` shows every setting.
    Show(Option<String>),
    Control(Control),
    /// A statement that undoes something which Weir never has. It holds the tag of the reply.
    NoOp(&'static str),
}

/// A statement for the engine.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub sql: Arc<str>,
    /// One for each of `$1` to the highest parameter.
    pub placeholders: Vec<Placeholder>,
}

impl Command {
    /// Returns the query whose parameters are this command's.
    pub fn query(&self) -> Option<&Query> {
        match self {
            Self::Query(query) | Self::Copy { query, .. } | Self::Declare { query, .. } => Some(query),
            _ => None,
        }
    }

    pub fn may_follow_an_error(&self) -> bool {
        matches!(self, Self::Empty | Self::Control(Control::End { .. } | Control::RollbackTo(_)))
    }
}

/// Returns the statements of a text, leaving out empty ones. A refusal is raised only when its statement's turn comes.
pub fn parse(text: &str) -> Result<Vec<Result<Command>>> {
    if text.len() > MAX_TEXT_BYTES {
        refuse!(PROGRAM_LIMIT_EXCEEDED, "the SQL is over the limit of {MAX_TEXT_BYTES} bytes; shorten it");
    }
    let lexemes = tokens::tokenize(text)?;
    let statements = lexemes.split(Lexeme::is_semicolon).filter(|statement| !statement.is_empty());
    Ok(statements.map(|statement| command(Tokens::new(text, statement))).collect())
}

fn command(mut tokens: Tokens<'_>) -> Result<Command> {
    let whole = tokens.clone();
    let first = tokens.next_keyword().unwrap_or_default();
    let command = match first {
        "begin" | "start" | "commit" | "end" | "rollback" | "abort" | "savepoint" | "release" | "set"
        | "reset" => Command::Control(control::parse(first, &mut tokens)?),
        "show" if tokens.take(&["tables"]) => return query(whole).map(Command::Query),
        "show" => Command::Show(control::name_or_all(&mut tokens)?),
        "declare" => return cursor::declare(tokens),
        "fetch" | "move" => cursor::fetch(&mut tokens, first == "move")?,
        "close" => Command::Close(tokens.identifier_or_all()?),
        "deallocate" => {
            tokens.take(&["prepare"]);
            Command::Deallocate(tokens.identifier_or_all()?)
        }
        "discard" => match tokens.next_keyword() {
            Some("all") => Command::DiscardAll,
            Some("plans") => Command::NoOp("DISCARD PLANS"),
            Some("sequences") => Command::NoOp("DISCARD SEQUENCES"),
            Some("temp" | "temporary") => Command::NoOp("DISCARD TEMP"),
            _ => refuse!(SYNTAX_ERROR, "DISCARD takes ALL, PLANS, SEQUENCES or TEMP"),
        },
        "unlisten" => return Ok(Command::NoOp("UNLISTEN")),
        "select" if tokens.text().eq_ignore_ascii_case("pg_advisory_unlock_all()") => {
            // Pools send this with CLOSE ALL and UNLISTEN when they take a connection back.
            return Ok(Command::NoOp("SELECT 0"));
        }
        "copy" => copy::parse(&mut tokens)?,
        "listen" => {
            refuse!(FEATURE_NOT_SUPPORTED, "LISTEN is not supported; follow a continuous query instead")
        }
        "prepare" | "execute" => {
            refuse!(
                FEATURE_NOT_SUPPORTED,
                "PREPARE and EXECUTE are not supported; use the driver's prepared statements"
            )
        }
        _ => return query(whole).map(Command::Query),
    };
    tokens.expect_end()?;
    Ok(command)
}

/// Takes all the tokens as a query, and refuses one that would write.
fn query(tokens: Tokens<'_>) -> Result<Query> {
    if let Some(what) = find_write(tokens.rest()) {
        return Err(read_only(&what.to_uppercase()));
    }
    Ok(Query { sql: tokens.text().into(), placeholders: placeholders::find(tokens.rest())? })
}

/// Returns the words that make a statement write or lock rows, if it has any.
fn find_write(lexemes: &[Lexeme]) -> Option<&str> {
    let keyword = |index: usize| lexemes.get(index).and_then(Lexeme::keyword).unwrap_or_default();
    if WRITES.contains(&keyword(0)) {
        return Some(keyword(0));
    }
    // These may follow WITH or EXPLAIN. Their first words are not reserved, and may also name a device's columns.
    (1..lexemes.len()).find_map(|index| match (keyword(index), keyword(index + 1), keyword(index + 2)) {
        (word @ ("insert" | "merge"), "into", _) | (word @ "update", _, "set") => Some(word),
        ("delete", "from", _) if lexemes[index - 1].is_bracket() || keyword(index - 1) == "explain" => {
            Some("delete")
        }
        ("into", ..) if keyword(index - 1) != "as" => Some("select into"),
        ("for", "update" | "share", _) | ("for", "no", "key") | ("for", "key", "share") => {
            Some("a locking clause")
        }
        _ => None,
    })
}

fn read_only(what: &str) -> Diagnostic {
    let message = format!(
        "cannot execute {what}, because Weir's SQL is read-only; readings come from gateways and `weir ingest`"
    );
    Diagnostic::error(SqlState::READ_ONLY_SQL_TRANSACTION, message)
}

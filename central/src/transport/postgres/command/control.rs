//! Parses the statements that control transactions and settings.

use sqlparser::tokenizer::Token;

use super::tokens::Tokens;
use crate::transport::postgres::diagnostic::Result;

#[derive(Clone, Debug, PartialEq)]
pub enum Control {
    /// It holds the transaction's modes, as settings.
    Begin(Vec<Assignment>),
    /// COMMIT or ROLLBACK. With `chains`, another transaction begins at once.
    End {
        commits: bool,
        chains: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    Set {
        assignments: Vec<Assignment>,
        is_local: bool,
    },
    /// `None` resets every setting.
    Reset(Option<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    /// The setting's name in lower case.
    pub name: String,
    /// `None` is DEFAULT.
    pub value: Option<String>,
}

/// The settings that have a name of several words, or another name, in the SQL standard.
const STANDARD_NAMES: &[(&[&str], &str)] = &[
    (&["time", "zone"], "timezone"),
    (&["transaction", "isolation", "level"], "transaction_isolation"),
    (&["session", "authorization"], "session_authorization"),
    (&["authorization"], "session_authorization"),
    (&["names"], "client_encoding"),
    (&["schema"], "search_path"),
    (&["role"], "role"),
];

/// Each mode of a transaction, with the setting and the value that it stands for.
const MODES: &[(&[&str], &str, &str)] = &[
    (&["isolation", "level", "serializable"], "transaction_isolation", "serializable"),
    (&["isolation", "level", "repeatable", "read"], "transaction_isolation", "repeatable read"),
    (&["isolation", "level", "read", "committed"], "transaction_isolation", "read committed"),
    (&["isolation", "level", "read", "uncommitted"], "transaction_isolation", "read uncommitted"),
    (&["read", "only"], "transaction_read_only", "on"),
    (&["read", "write"], "transaction_read_only", "off"),
    (&["deferrable"], "transaction_deferrable", "on"),
    (&["not", "deferrable"], "transaction_deferrable", "off"),
];

/// Parses what follows a statement's first word.
pub fn parse(first: &str, tokens: &mut Tokens<'_>) -> Result<Control> {
    match first {
        "set" => return set(tokens),
        "reset" => return name_or_all(tokens).map(Control::Reset),
        "savepoint" => return tokens.identifier().map(Control::Savepoint),
        "release" => return savepoint_name(tokens).map(Control::Release),
        _ => {}
    }
    tokens.take_any(&["work", "transaction"]);
    match first {
        "begin" | "start" => Ok(Control::Begin(modes(tokens, ""))),
        "rollback" if tokens.take(&["to"]) => savepoint_name(tokens).map(Control::RollbackTo),
        _ => {
            let chains = !tokens.take(&["and", "no", "chain"]) && tokens.take(&["and", "chain"]);
            Ok(Control::End { commits: matches!(first, "commit" | "end"), chains })
        }
    }
}

fn savepoint_name(tokens: &mut Tokens<'_>) -> Result<String> {
    if tokens.rest().len() > 1 {
        tokens.take(&["savepoint"]);
    }
    tokens.identifier()
}

/// Takes a transaction's modes, and returns them as settings whose names begin with `prefix`.
fn modes(tokens: &mut Tokens<'_>, prefix: &str) -> Vec<Assignment> {
    let mut assignments = Vec::new();
    while let Some((_, name, value)) = MODES.iter().find(|(words, ..)| tokens.take(words)) {
        assignments.push(Assignment { name: format!("{prefix}{name}"), value: Some((*value).into()) });
        tokens.take_token(&Token::Comma);
    }
    assignments
}

fn set(tokens: &mut Tokens<'_>) -> Result<Control> {
    let is_local = tokens.take(&["local"]);
    tokens.take(&["session"]);
    if tokens.take(&["characteristics", "as", "transaction"]) {
        return Ok(Control::Set { assignments: modes(tokens, "default_"), is_local });
    }
    if tokens.take(&["transaction"]) {
        return Ok(Control::Set { assignments: modes(tokens, ""), is_local: true });
    }
    let standard_name = standard_name(tokens);
    let name = standard_name.clone().map_or_else(|| dotted_name(tokens), Ok)?;
    if !tokens.take(&["to"]) && !tokens.take_token(&Token::Eq) && standard_name.is_none() {
        return Err(tokens.expected("= or TO"));
    }
    let value = if tokens.take(&["default"]) || (name == "timezone" && tokens.take(&["local"])) {
        None
    } else if name == "timezone" && tokens.take(&["interval"]) {
        let offset = tokens.value()?;
        tokens.take(&["hour", "to", "minute"]);
        Some(offset)
    } else {
        let mut values = vec![tokens.value()?];
        while tokens.take_token(&Token::Comma) {
            values.push(tokens.value()?);
        }
        Some(values.join(", "))
    };
    Ok(Control::Set { assignments: vec![Assignment { name, value }], is_local })
}

/// Takes the name of a setting, and returns it in lower case. Returns `None` for ALL.
pub fn name_or_all(tokens: &mut Tokens<'_>) -> Result<Option<String>> {
    if tokens.take(&["all"]) {
        return Ok(None);
    }
    standard_name(tokens).map_or_else(|| dotted_name(tokens), Ok).map(Some)
}

fn standard_name(tokens: &mut Tokens<'_>) -> Option<String> {
    STANDARD_NAMES.iter().find(|(words, _)| tokens.take(words)).map(|(_, name)| (*name).into())
}

fn dotted_name(tokens: &mut Tokens<'_>) -> Result<String> {
    let mut parts = vec![tokens.identifier()?];
    while tokens.take_token(&Token::Period) {
        parts.push(tokens.identifier()?);
    }
    Ok(parts.join(".").to_lowercase())
}

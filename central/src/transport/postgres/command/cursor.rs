//! Parses DECLARE, FETCH and MOVE. A cursor only moves forward, because its rows are not kept.

use sqlparser::tokenizer::Token;

use super::tokens::Tokens;
use super::{Command, query};
use crate::transport::postgres::diagnostic::{Result, refuse};

/// Parses what follows DECLARE.
pub fn declare(mut tokens: Tokens<'_>) -> Result<Command> {
    let name = tokens.identifier()?;
    let mut is_binary = false;
    while !tokens.take(&["cursor"]) {
        if tokens.take(&["binary"]) {
            is_binary = true;
        } else if tokens.take(&["scroll"]) {
            refuse!(FEATURE_NOT_SUPPORTED, "a cursor can only move forward; declare it without SCROLL");
        } else if !tokens.take(&["no", "scroll"]) && !tokens.take_any(&["asensitive", "insensitive"]) {
            return Err(tokens.expected("CURSOR"));
        }
    }
    let is_held = !tokens.take(&["without", "hold"]) && tokens.take(&["with", "hold"]);
    tokens.expect("for")?;
    Ok(Command::Declare { name, query: query(tokens)?, is_held, is_binary })
}

/// Parses what follows FETCH or MOVE.
pub fn fetch(tokens: &mut Tokens<'_>, discards: bool) -> Result<Command> {
    // A single word is the cursor's name, whatever it is.
    let count = if tokens.rest().len() > 1 { count(tokens)? } else { Some(1) };
    tokens.take_any(&["from", "in"]);
    Ok(Command::Fetch { name: tokens.identifier()?, count, discards })
}

/// Takes the direction, and returns the number of rows, or `None` for all.
fn count(tokens: &mut Tokens<'_>) -> Result<Option<u64>> {
    if tokens.take_any(&["prior", "first", "last", "absolute", "relative", "backward"])
        || tokens.take_token(&Token::Minus)
    {
        refuse!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "a cursor can only move forward; write NEXT, ALL or a number of rows"
        );
    }
    tokens.take_any(&["next", "forward"]);
    if tokens.take(&["all"]) {
        return Ok(None);
    }
    let Some(Token::Number(digits, _)) = tokens.peek() else { return Ok(Some(1)) };
    let count = digits.parse().map_err(|_| tokens.expected("a whole number of rows"))?;
    tokens.split_off(1);
    Ok(Some(count))
}

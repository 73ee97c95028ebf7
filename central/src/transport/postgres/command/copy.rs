//! Parses `COPY ... TO STDOUT`, with its options in brackets or in the older form without them.

use sqlparser::tokenizer::Token;

use super::tokens::{Lexeme, Tokens};
use super::{Command, Query, query, read_only};
use crate::transport::postgres::copy::CopyFormat;
use crate::transport::postgres::diagnostic::{Result, refuse};

/// Parses what follows COPY.
pub fn parse(tokens: &mut Tokens<'_>) -> Result<Command> {
    let query = match bracketed(tokens)? {
        Some(inner) => query(inner)?,
        None => whole_table(tokens)?,
    };
    if tokens.take(&["from"]) {
        return Err(read_only("COPY FROM"));
    }
    tokens.expect("to")?;
    if !tokens.take(&["stdout"]) {
        refuse!(
            READ_ONLY_SQL_TRANSACTION,
            "COPY cannot write on the server; write TO STDOUT, or use psql's \\copy"
        );
    }
    tokens.take(&["with"]);
    let format = match bracketed(tokens)? {
        Some(mut options) => format(&mut options)?,
        None => format(tokens)?,
    };
    Ok(Command::Copy { query, format })
}

/// Takes a pair of brackets if one comes next, and returns what is between them.
fn bracketed<'a>(tokens: &mut Tokens<'a>) -> Result<Option<Tokens<'a>>> {
    if !tokens.take_token(&Token::LParen) {
        return Ok(None);
    }
    let mut depth = 1;
    let length = tokens.rest().iter().position(|lexeme| {
        match lexeme.token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
        depth == 0
    });
    let Some(length) = length else {
        refuse!(SYNTAX_ERROR, "the SQL cannot be read: a bracket is not closed")
    };
    let inner = tokens.split_off(length);
    tokens.split_off(1);
    Ok(Some(inner))
}

/// Takes a table's name and perhaps a list of its columns, and returns the query that lists them.
fn whole_table(tokens: &mut Tokens<'_>) -> Result<Query> {
    let is_in_name = |lexeme: &&Lexeme| {
        matches!(lexeme.token, Token::Word(_) | Token::Period)
            && !matches!(lexeme.keyword(), Some("to" | "from"))
    };
    let length = tokens.rest().iter().take_while(is_in_name).count();
    let table = tokens.split_off(length).text();
    let columns = bracketed(tokens)?.map_or("*", |columns| columns.text());
    Ok(Query { sql: format!("SELECT {columns} FROM {table}").into(), placeholders: Vec::new() })
}

/// Takes all the tokens as options.
fn format(tokens: &mut Tokens<'_>) -> Result<CopyFormat> {
    let (mut is_csv, mut has_header, mut delimiter, mut null) = (false, false, None, None);
    while tokens.peek().is_some() {
        let mut option = tokens.identifier()?;
        if option == "format" {
            option = tokens.value()?.to_lowercase();
        }
        tokens.take(&["as"]);
        match option.as_str() {
            "csv" | "text" => is_csv = option == "csv",
            "header" => has_header = switch(tokens),
            "delimiter" => delimiter = Some(tokens.value()?),
            "null" => null = Some(tokens.value()?),
            "encoding" if tokens.value()?.replace('-', "").eq_ignore_ascii_case("utf8") => {}
            _ => refuse!(
                FEATURE_NOT_SUPPORTED,
                "COPY's option {option} is not supported; the options are FORMAT csv or text, HEADER, DELIMITER and NULL"
            ),
        }
        tokens.take_token(&Token::Comma);
    }
    let delimiter = match delimiter.as_ref().map(String::as_bytes) {
        None if is_csv => ',',
        None => '\t',
        Some(&[byte]) if !byte.is_ascii_alphanumeric() && !b"\0\r\n\\\".".contains(&byte) => byte.into(),
        Some(_) => refuse!(
            INVALID_PARAMETER_VALUE,
            "COPY's delimiter must be one ASCII character, such as ';' or a tab"
        ),
    };
    let null = null.unwrap_or_else(|| if is_csv { String::new() } else { "\\N".into() });
    Ok(CopyFormat { is_csv, has_header, delimiter, null })
}

/// Takes the value of an option that is on unless it is followed by a word for off.
fn switch(tokens: &mut Tokens<'_>) -> bool {
    let is_on = match tokens.clone().value().map(|value| value.to_lowercase()).as_deref() {
        Ok("true" | "on" | "1") => true,
        Ok("false" | "off" | "0") => false,
        _ => return true,
    };
    tokens.split_off(1);
    is_on
}

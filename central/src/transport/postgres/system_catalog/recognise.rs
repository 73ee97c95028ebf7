//! Tells a statement about the server from one about readings. It looks only at tokens, so that it is quick, and
//! so that a catalog query that cannot be parsed still gets the catalog's error.

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::definitions::{self, BARE_FUNCTIONS};
use super::types;

/// Returns whether the statement is a query that reads a catalog table, or that reads no table and asks about the
/// server. As in PostgreSQL, a stream with the very name of a catalog table has to be written `public.pg_class`.
pub fn is_system_query(sql: &str) -> bool {
    let mut tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize().unwrap_or_default();
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    if !matches!(keyword(after_brackets(&tokens).first()), Keyword::SELECT | Keyword::WITH | Keyword::VALUES)
    {
        return false;
    }
    let defined: Vec<_> = (0..tokens.len()).filter_map(|index| defined_name(&tokens[index..])).collect();
    let mut reads_table = false;
    let mut asks_server = false;
    for (index, token) in tokens.iter().enumerate() {
        let previous = tokens[..index].last();
        let rest = &tokens[index + 1..];
        let starts_table = matches!(keyword(Some(token)), Keyword::FROM | Keyword::JOIN)
            && keyword(previous) != Keyword::DISTINCT;
        if starts_table {
            match source(after_brackets(rest), &defined) {
                Source::Catalog => return true,
                Source::Table => reads_table = true,
                Source::Other => {}
            }
        }
        asks_server |= is_about_server(previous, token, rest.first());
    }
    asks_server && !reads_table
}

/// What follows FROM or JOIN.
enum Source {
    Catalog,
    Table,
    /// A subquery, a function or a name that WITH defines.
    Other,
}

fn source(tokens: &[Token], defined: &[String]) -> Source {
    let Some(first) = tokens.first().and_then(name) else { return Source::Other };
    let is_call = |index: usize| tokens.get(index) == Some(&Token::LParen);
    if tokens.get(1) == Some(&Token::Period) {
        return match first.as_str() {
            "pg_catalog" | "information_schema" if is_call(3) => Source::Other,
            "pg_catalog" | "information_schema" => Source::Catalog,
            _ => Source::Table,
        };
    }
    let starts_query = matches!(
        keyword(tokens.first()),
        Keyword::SELECT | Keyword::WITH | Keyword::VALUES | Keyword::LATERAL
    );
    if is_call(1) && matches!(first.as_str(), "readings" | "items") {
        Source::Table
    } else if starts_query || is_call(1) || defined.contains(&first) {
        Source::Other
    } else if definitions::table("pg_catalog", &first).is_some() {
        Source::Catalog
    } else {
        Source::Table
    }
}

fn is_about_server(previous: Option<&Token>, token: &Token, next: Option<&Token>) -> bool {
    let Some(name) = name(token) else { return false };
    if next == Some(&Token::LParen) {
        return name.starts_with("pg_")
            || definitions::functions(&name).any(|function| function.about_server);
    }
    let is_quoted = matches!(token, Token::Word(word) if word.quote_style.is_some());
    let is_label = keyword(previous) == Keyword::AS || previous == Some(&Token::Period);
    let is_cast = name.starts_with("reg") && types::by_name(&name).is_some();
    is_cast || (BARE_FUNCTIONS.contains(&name.as_str()) && !is_quoted && !is_label)
}

/// Returns the name if the tokens begin as `name AS (`.
fn defined_name(tokens: &[Token]) -> Option<String> {
    match tokens {
        [first, second, Token::LParen, ..] if keyword(Some(second)) == Keyword::AS => name(first),
        _ => None,
    }
}

fn after_brackets(tokens: &[Token]) -> &[Token] {
    &tokens[tokens.iter().take_while(|token| **token == Token::LParen).count()..]
}

fn keyword(token: Option<&Token>) -> Keyword {
    if let Some(Token::Word(word)) = token { word.keyword } else { Keyword::NoKeyword }
}

fn name(token: &Token) -> Option<String> {
    let Token::Word(word) = token else { return None };
    Some(if word.quote_style.is_some() { word.value.clone() } else { word.value.to_ascii_lowercase() })
}

//! Parses a catalog query, within bounds on depth and time whatever the text.

use std::any::TypeId;
use std::cell::Cell;

use anyhow::{Result, bail, ensure};
use sqlparser::ast::{Expr, Query};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use weir_query::QueryError;

use super::check_limit;

/// The most names, keywords and operators. A chain of operators makes a tree as deep as the chain is long.
const MAX_WORDS: usize = 4000;
const MAX_NESTING: usize = 50;
/// The most nested occurrences of `((SELECT`. In FROM the parser may read each of them twice, without coming to
/// an expression.
const MAX_DOUBLE_BRACKETS: usize = 5;

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};

/// PostgreSQL's dialect, with a limit on attempts to parse an expression. The parser tries some forms twice at
/// each level of brackets, which would otherwise take exponential time.
#[derive(Debug)]
struct BudgetedDialect {
    attempts_left: Cell<usize>,
}

impl Dialect for BudgetedDialect {
    fn dialect(&self) -> TypeId {
        POSTGRES.dialect()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        POSTGRES.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        POSTGRES.is_identifier_part(character)
    }

    fn get_next_precedence(&self, parser: &Parser<'_>) -> Option<Result<u8, ParserError>> {
        POSTGRES.get_next_precedence(parser)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        POSTGRES.prec_value(precedence)
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_array_typedef_with_brackets(&self) -> bool {
        true
    }

    fn supports_notnull_operator(&self) -> bool {
        true
    }

    fn parse_prefix(&self, _: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        let left = self.attempts_left.replace(self.attempts_left.get().saturating_sub(1));
        (left == 0).then_some(Err(ParserError::RecursionLimitExceeded))
    }
}

/// Parses exactly one query, which may end in semicolons.
pub fn parse(sql: &str) -> Result<Box<Query>> {
    let mut tokens = Tokenizer::new(&POSTGRES, sql).tokenize_with_location()?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    check_size(&tokens)?;
    let tokens = unqualify_substring(tokens);
    let dialect = BudgetedDialect { attempts_left: Cell::new(1000 + 4 * tokens.len()) };
    let mut parser =
        Parser::new(&dialect).with_recursion_limit(2 * MAX_NESTING).with_tokens_with_locations(tokens);
    let query = parser.parse_query().and_then(|query| {
        while parser.consume_token(&Token::SemiColon) {}
        match parser.peek_token() {
            rest if rest.token == Token::EOF => Ok(query),
            rest => parser.expected("the end of the statement", rest),
        }
    });
    match query {
        Ok(query) => Ok(query),
        // The parser may have tried another reading after the budget ran out, and report that one's error.
        Err(_) if dialect.attempts_left.get() == 0 => bail!(too_deep()),
        Err(ParserError::RecursionLimitExceeded) => bail!(too_deep()),
        Err(ParserError::ParserError(cause) | ParserError::TokenizerError(cause)) => {
            bail!(QueryError::Syntax(cause))
        }
    }
}

pub fn too_deep() -> QueryError {
    let remedy = "write it with fewer brackets and operators";
    QueryError::Limit { limit: MAX_NESTING, unit: "levels of nesting", remedy }
}

/// Drops the schema from `pg_catalog.substring`, whose special syntax the parser knows only without one.
fn unqualify_substring(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut kept: Vec<TokenWithSpan> = Vec::new();
    for token in tokens {
        if matches!(&token.token, Token::Word(word) if matches!(word.keyword, Keyword::SUBSTR | Keyword::SUBSTRING))
            && let [.., schema, period] = kept.as_slice()
            && period.token == Token::Period
            && schema.to_string().eq_ignore_ascii_case("pg_catalog")
        {
            kept.truncate(kept.len() - 2);
        }
        kept.push(token);
    }
    kept
}

/// Refuses tokens on which the parser would recurse too deeply, or for too long.
fn check_size(tokens: &[TokenWithSpan]) -> Result<()> {
    let keyword = |index: usize| match tokens.get(index).map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => Keyword::NoKeyword,
    };
    // Each open bracket has an entry, which says whether it is the second of `((SELECT`.
    let mut brackets = Vec::new();
    let mut words = 0;
    let mut previous = &Token::EOF;
    for (index, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
        match token {
            // These add no depth, so a long list of literals does not count towards the limit.
            Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => {}
            Token::LParen | Token::LBracket | Token::LBrace => {
                let starts_query = matches!(keyword(index + 1), Keyword::SELECT | Keyword::WITH);
                brackets.push(starts_query && *previous == Token::LParen);
                let doubled = brackets.iter().filter(|doubled| **doubled).count();
                ensure!(brackets.len() <= MAX_NESTING && doubled <= MAX_DOUBLE_BRACKETS, too_deep());
                words += 1;
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                brackets.pop();
            }
            _ => words += 1,
        }
        // The parser recurses on these two without counting.
        let next = tokens.get(index + 1).map(|token| &token.token);
        match keyword(index) {
            Keyword::ARRAY if next == Some(&Token::Lt) => bail!("ARRAY<...> is not a type; write type[]"),
            Keyword::INTERVAL if keyword(index + 1) == Keyword::INTERVAL => bail!("INTERVAL stands twice"),
            _ => previous = token,
        }
    }
    check_limit(words, MAX_WORDS, "names, keywords and operators", "shorten it")?;
    Ok(())
}

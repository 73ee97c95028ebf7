//! Parses SQL into a syntax tree, within bounds on stack and time whatever the text.

use std::cell::Cell;

use sqlparser::ast::{Expr, ObjectName, Query};
use sqlparser::dialect::Dialect;
use sqlparser::keywords::{Keyword, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::tokens::{keyword_of, normalise};
use crate::error::{QueryError, Result, unsupported};
use crate::options::Limits;
use crate::parameter::Parameter;

pub enum Statement {
    Select(Box<Query>),
    Explain(Box<Query>),
    ShowTables,
    Describe(ObjectName),
}

/// The most names, keywords and operators in a statement. The parser makes a chain of operators into a tree
/// as deep as the chain is long, and drops and prints trees by recursion. Literals and commas add no depth
/// and are not counted, so an IN list may be long.
const MAX_WORDS: usize = 1000;
/// Likely aliases that the parser reserves for other dialects than PostgreSQL's.
const UNRESERVED: [Keyword; 5] =
    [Keyword::SAMPLE, Keyword::START, Keyword::TOP, Keyword::VALUE, Keyword::VIEW];
const STATEMENTS: &str = "write SELECT, WITH, EXPLAIN SELECT, SHOW TABLES or DESCRIBE and a table";

/// PostgreSQL's spelling, with a limit on attempts to parse an expression. The parser tries some forms twice
/// at each level of brackets, which would otherwise take exponential time.
#[derive(Debug)]
struct BudgetedDialect {
    attempts_left: Cell<usize>,
}

impl Dialect for BudgetedDialect {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_' || character == '$'
    }

    fn is_column_alias(&self, word: &Keyword, _: &mut Parser<'_>) -> bool {
        !RESERVED_FOR_COLUMN_ALIAS.contains(word) || UNRESERVED.contains(word)
    }

    fn is_table_alias(&self, word: &Keyword, _: &mut Parser<'_>) -> bool {
        !RESERVED_FOR_TABLE_ALIAS.contains(word) || UNRESERVED.contains(word)
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }

    fn supports_array_typedef_with_brackets(&self) -> bool {
        true
    }

    fn allow_extract_custom(&self) -> bool {
        true
    }

    fn allow_extract_single_quotes(&self) -> bool {
        true
    }

    fn get_next_precedence(&self, parser: &Parser<'_>) -> Option<Result<u8, ParserError>> {
        super::precedence::of_next_token(parser).map(Ok)
    }

    fn parse_infix(
        &self,
        parser: &mut Parser<'_>,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        super::precedence::parse_distinct_from(parser, left, precedence)
    }

    fn parse_prefix(&self, _: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        let left = self.attempts_left.replace(self.attempts_left.get().saturating_sub(1));
        (left == 0).then_some(Err(ParserError::RecursionLimitExceeded))
    }
}

/// Parses exactly one statement, which may end in semicolons. If `parameters` is `None`, it keeps its placeholders.
pub fn parse(sql: &str, parameters: Option<&[Parameter]>, limits: &Limits) -> Result<Statement> {
    if sql.len() > limits.sql_bytes {
        return Err(QueryError::Limit {
            limit: limits.sql_bytes,
            unit: "bytes of SQL",
            remedy: "shorten it",
        });
    }
    let nesting = limits.nesting.min(Limits::default().nesting);
    let dialect = BudgetedDialect { attempts_left: Cell::new(0) };
    let tokens = Tokenizer::new(&dialect, sql)
        .tokenize_with_location()
        .map_err(|error| QueryError::Syntax(error.to_string()))?;
    let tokens = normalise(tokens, parameters)?;
    dialect.attempts_left.set(1000 + 4 * sql.len().max(tokens.len()));
    check_size(&tokens, nesting)?;
    if let [first, second, ..] = &tokens[..]
        && keyword_of(&first.token) == Keyword::EXPLAIN
        && matches!(keyword_of(&second.token), Keyword::ANALYZE | Keyword::VERBOSE)
    {
        return unsupported(format!("EXPLAIN {second}"), "write EXPLAIN alone");
    }
    // The query, its first expression and a comparison are levels too.
    let mut parser =
        Parser::new(&dialect).with_recursion_limit(nesting + 6).with_tokens_with_locations(tokens);
    let explain = |error| match error {
        ParserError::RecursionLimitExceeded => too_deep(nesting),
        ParserError::ParserError(cause) | ParserError::TokenizerError(cause) => QueryError::Syntax(cause),
    };
    let Some(statement) = statement(&mut parser).map_err(explain)? else {
        return match parser.peek_token().token {
            Token::EOF => Err(QueryError::Syntax(format!("it is empty; {STATEMENTS}"))),
            token => unsupported(format!("a statement that starts with {token}"), STATEMENTS),
        };
    };
    let mut ended = false;
    while parser.consume_token(&Token::SemiColon) {
        ended = true;
    }
    match parser.peek_token() {
        rest if rest.token == Token::EOF => Ok(statement),
        _ if ended => unsupported("more than one statement", "send them one by one"),
        rest => parser.expected("the end of the statement", rest).map_err(explain),
    }
}

/// Returns whether the text has a call of one of these functions.
pub fn calls_any(sql: &str, functions: &[&str]) -> bool {
    let dialect = BudgetedDialect { attempts_left: Cell::new(0) };
    let mut tokens = Tokenizer::new(&dialect, sql).tokenize().unwrap_or_default();
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    tokens.windows(2).any(|pair| match pair {
        [Token::Word(word), Token::LParen] => {
            functions.iter().any(|name| word.value.eq_ignore_ascii_case(name))
        }
        _ => false,
    })
}

pub fn too_deep(limit: usize) -> QueryError {
    QueryError::Limit {
        limit,
        unit: "levels of nesting",
        remedy: "write it with fewer brackets and operators",
    }
}

/// Returns `None` if the text does not begin like a supported statement.
fn statement(parser: &mut Parser<'_>) -> Result<Option<Statement>, ParserError> {
    if parser.parse_keywords(&[Keyword::SHOW, Keyword::TABLES]) {
        return Ok(Some(Statement::ShowTables));
    }
    if parser.parse_one_of_keywords(&[Keyword::DESCRIBE, Keyword::DESC]).is_some() {
        let in_table_clause = false;
        return Ok(Some(Statement::Describe(parser.parse_object_name(in_table_clause)?)));
    }
    let explain = parser.parse_keyword(Keyword::EXPLAIN);
    let is_query =
        [Keyword::SELECT, Keyword::WITH, Keyword::VALUES].into_iter().any(|first| parser.peek_keyword(first));
    if !is_query && parser.peek_token().token != Token::LParen {
        return Ok(None);
    }
    let query = parser.parse_query()?;
    Ok(Some(if explain { Statement::Explain(query) } else { Statement::Select(query) }))
}

/// Refuses tokens on which the parser would recurse too deeply.
fn check_size(tokens: &[TokenWithSpan], nesting: usize) -> Result<()> {
    let mut depth = 0_usize;
    let mut words = 0;
    let mut previous = Keyword::NoKeyword;
    for TokenWithSpan { token, .. } in tokens {
        let keyword = keyword_of(token);
        match token {
            // These add no depth, so a long list of literals does not count towards the limit.
            Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) => {}
            Token::LParen | Token::LBracket | Token::LBrace => (depth, words) = (depth + 1, words + 1),
            Token::RParen | Token::RBracket | Token::RBrace => depth = depth.saturating_sub(1),
            _ => words += 1,
        }
        // The parser recurses on these two without counting.
        match (previous, keyword, token) {
            (Keyword::ARRAY, _, Token::Lt) => return unsupported("ARRAY", "use one column for each value"),
            (Keyword::INTERVAL, Keyword::INTERVAL, _) => {
                return Err(QueryError::Syntax("INTERVAL stands twice".into()));
            }
            _ => previous = keyword,
        }
        if depth > nesting {
            return Err(too_deep(nesting));
        }
    }
    if words > MAX_WORDS {
        let remedy = "shorten it, for example with IN in place of many ORs";
        return Err(QueryError::Limit { limit: MAX_WORDS, unit: "names, keywords and operators", remedy });
    }
    Ok(())
}

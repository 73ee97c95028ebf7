//! The tokens of a statement, with their places in its text, and the steps by which the parsers take them.

use std::ops::Range;

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Location, Token, Tokenizer};
use weir_service::catch_panic;

use crate::runtime::readers::Panicked;
use crate::transport::postgres::diagnostic::{Diagnostic, Result, SqlState, refuse};

/// The limit on the name of a cursor, a portal, a savepoint or a setting.
pub const MAX_NAME_BYTES: usize = 256;

/// A token other than white space or a comment. A word without quotes is in lower case.
pub struct Lexeme {
    pub token: Token,
    bytes: Range<usize>,
}

impl Lexeme {
    /// Returns the word, if it is one without quotes.
    pub fn keyword(&self) -> Option<&str> {
        match &self.token {
            Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
            _ => None,
        }
    }

    pub fn is_semicolon(&self) -> bool {
        self.token == Token::SemiColon
    }

    pub fn is_bracket(&self) -> bool {
        matches!(self.token, Token::LParen | Token::RParen)
    }
}

pub fn tokenize(text: &str) -> Result<Vec<Lexeme>> {
    let Some(tokens) = catch_panic(|| Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location())
    else {
        refuse!(INTERNAL_ERROR, "{Panicked}");
    };
    let tokens = tokens.map_err(|error| {
        Diagnostic::error(SqlState::SYNTAX_ERROR, format!("the SQL cannot be read: {error}"))
    })?;
    // The tokenizer counts lines and characters. Its places only rise, so one pass turns them into offsets.
    let (mut characters, mut place) = (text.chars(), Location::new(1, 1));
    let mut offset_of = |wanted: Location| {
        while place < wanted {
            place = match characters.next() {
                Some('\n') => Location::new(place.line + 1, 1),
                Some(_) => Location::new(place.line, place.column + 1),
                None => break,
            };
        }
        text.len() - characters.as_str().len()
    };
    let lexemes =
        tokens.into_iter().filter(|each| !matches!(each.token, Token::Whitespace(_))).map(|mut each| {
            if let Token::Word(word) = &mut each.token
                && word.quote_style.is_none()
            {
                word.value.make_ascii_lowercase();
            }
            Lexeme { token: each.token, bytes: offset_of(each.span.start)..offset_of(each.span.end) }
        });
    Ok(lexemes.collect())
}

/// The part of a statement that has not been parsed yet.
#[derive(Clone)]
pub struct Tokens<'a> {
    text: &'a str,
    rest: &'a [Lexeme],
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str, lexemes: &'a [Lexeme]) -> Self {
        Self { text, rest: lexemes }
    }

    pub fn rest(&self) -> &'a [Lexeme] {
        self.rest
    }

    /// Returns the remaining tokens as the client wrote them.
    pub fn text(&self) -> &'a str {
        match (self.rest.first(), self.rest.last()) {
            (Some(first), Some(last)) => &self.text[first.bytes.start..last.bytes.end],
            _ => "",
        }
    }

    pub fn peek(&self) -> Option<&'a Token> {
        self.rest.first().map(|lexeme| &lexeme.token)
    }

    /// Takes `count` tokens, which must exist, and returns them.
    pub fn split_off(&mut self, count: usize) -> Self {
        let (taken, rest) = self.rest.split_at(count);
        self.rest = rest;
        Self { text: self.text, rest: taken }
    }

    /// Takes the next token if it is a word without quotes.
    pub fn next_keyword(&mut self) -> Option<&'a str> {
        let keyword = self.rest.first()?.keyword()?;
        self.split_off(1);
        Some(keyword)
    }

    /// Takes these keywords if they all come next.
    pub fn take(&mut self, keywords: &[&str]) -> bool {
        let next = self.rest.iter().take(keywords.len()).map(Lexeme::keyword);
        let are_next = next.eq(keywords.iter().copied().map(Some));
        if are_next {
            self.split_off(keywords.len());
        }
        are_next
    }

    /// Takes the first of these keywords that comes next, if any does.
    pub fn take_any(&mut self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.take(&[keyword]))
    }

    pub fn take_token(&mut self, token: &Token) -> bool {
        let is_next = self.peek() == Some(token);
        if is_next {
            self.split_off(1);
        }
        is_next
    }

    pub fn identifier(&mut self) -> Result<String> {
        let Some(Token::Word(word)) = self.peek() else { return Err(self.expected("a name")) };
        if word.value.len() > MAX_NAME_BYTES {
            refuse!(NAME_TOO_LONG, "a name may have {MAX_NAME_BYTES} bytes");
        }
        self.split_off(1);
        Ok(word.value.clone())
    }

    /// Returns `None` for ALL.
    pub fn identifier_or_all(&mut self) -> Result<Option<String>> {
        if self.take(&["all"]) { Ok(None) } else { self.identifier().map(Some) }
    }

    /// Takes a word, a string or a number with its sign, and returns it without quotes.
    pub fn value(&mut self) -> Result<String> {
        let sign = if self.take_token(&Token::Minus) { "-" } else { "" };
        self.take_token(&Token::Plus);
        let text = match self.peek() {
            Some(Token::Word(word)) => &word.value,
            Some(Token::DollarQuotedString(string)) => &string.value,
            Some(
                Token::Number(text, _) | Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text),
            ) => text,
            _ => return Err(self.expected("a value")),
        };
        self.split_off(1);
        Ok(format!("{sign}{text}"))
    }

    pub fn expect(&mut self, keyword: &str) -> Result<()> {
        if self.take(&[keyword]) { Ok(()) } else { Err(self.expected(&keyword.to_uppercase())) }
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.expected("the end of the statement")) }
    }

    /// Returns the syntax error for what comes next.
    pub fn expected(&self, what: &str) -> Diagnostic {
        let found = self.rest.first().map_or("nothing", |lexeme| &self.text[lexeme.bytes.clone()]);
        Diagnostic::error(
            SqlState::SYNTAX_ERROR,
            format!("the SQL cannot be read: expected {what}, found {found}"),
        )
    }
}

//! Scans JSON, or a bare value such as `21.5` or `on`, into a [`Document`] in one pass.
//!
//! It accepts only those departures from JSON that have one meaning, such as an unquoted `nan`. A payload
//! that is truncated or otherwise malformed is rejected whole, since any number in it might be wrong.

use std::ops::Range;

use weir_cdm::decimal::{Decimal, DecimalError};

use super::document::{Document, NodeKind};
use super::text::{self, Raw};
use super::{MAX_DEPTH, too_deep};
use crate::Rejection;

/// How many times JSON may be wrapped in a string. Each level makes another copy of its text.
const MAX_EMBEDDING_LEVELS: usize = 2;

/// Replaces the document's contents. `source` has no padding at either end.
pub fn scan(source: &str, document: &mut Document) -> Result<(), Rejection> {
    document.clear();
    if source.starts_with(['{', '[', '"']) { append(source, document) } else { bare(source, document) }
}

/// Scans the objects and arrays that the document's strings hold, down to [`MAX_EMBEDDING_LEVELS`].
pub fn scan_embedded(document: &mut Document) {
    let mut level = 0..document.value_count();
    for _ in 0..MAX_EMBEDDING_LEVELS {
        for index in level.clone() {
            let node = document.node(index);
            if matches!(node.kind(), NodeKind::Text) && node.written().trim_start().starts_with(['{', '[']) {
                document.embed(index, append);
            }
        }
        level = level.end..document.value_count();
    }
}

/// Adds the one JSON value in `source` to the document.
fn append(source: &str, document: &mut Document) -> Result<(), Rejection> {
    let start = document.text.len();
    document.text.push_str(source);
    let mut scanner = Scanner { source, start, at: 0, document };
    scanner.value(0..0, 0)?;
    match scanner.peek() {
        None => Ok(()),
        Some(_) => Err(scanner.expected("the end of the payload")),
    }
}

/// Adds the whole payload as one text, which is later read as a number or a flag if it is one.
fn bare(source: &str, document: &mut Document) -> Result<(), Rejection> {
    if source.contains(|c: char| c.is_control() && !c.is_whitespace()) {
        return Err(text::not_text());
    }
    // Home Assistant's word for an entity that has no state yet.
    let kind = if source == "unknown" { NodeKind::Absent } else { NodeKind::Text };
    document.text.push_str(source);
    document.push(0..0, kind, 0..source.len()).map(drop)
}

/// A recursive-descent parser. The document's text has a copy of `source`, so most values need no copy of their own.
struct Scanner<'a> {
    source: &'a str,
    /// Where the copy of `source` begins in the document's text.
    start: usize,
    /// The offset of the next byte to read.
    at: usize,
    document: &'a mut Document,
}

impl Scanner<'_> {
    /// Skips white space, and returns the next byte without consuming it.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.source.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    /// Consumes `byte` if it comes next, and returns whether it did.
    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        if found {
            self.at += 1;
        }
        found
    }

    fn value(&mut self, key: Range<usize>, depth: usize) -> Result<(), Rejection> {
        let (kind, spelling) = match self.peek() {
            Some(b'{' | b'[') if depth == MAX_DEPTH => return Err(too_deep(MAX_DEPTH)),
            Some(b'{') => return self.container(key, NodeKind::Object, depth + 1),
            Some(b'[') => return self.container(key, NodeKind::Array, depth + 1),
            Some(b'"') => (NodeKind::Text, self.string()?),
            _ => self.token()?,
        };
        self.document.push(key, kind, spelling).map(drop)
    }

    /// Reads an object or an array, from its opening bracket.
    fn container(&mut self, key: Range<usize>, kind: NodeKind, depth: usize) -> Result<(), Rejection> {
        let keyed = matches!(kind, NodeKind::Object);
        let (closer, either) = if keyed { (b'}', "a comma or }") } else { (b']', "a comma or ]") };
        let index = self.document.push(key, kind, 0..0)?;
        self.at += 1;
        let mut closed = self.take(closer);
        while !closed {
            let key = if keyed { self.key()? } else { 0..0 };
            self.value(key, depth)?;
            closed = !self.take(b',');
            if closed && !self.take(closer) {
                return Err(self.expected(either));
            }
        }
        self.document.close(index);
        Ok(())
    }

    fn key(&mut self) -> Result<Range<usize>, Rejection> {
        match self.peek() {
            // A quoted key is read below.
            Some(b'"') => {}
            Some(b'0'..=b'9') => return Err(self.expected("a key in quotes (is this a decimal comma?)")),
            _ => return Err(self.expected("a key in quotes")),
        }
        let key = self.string()?;
        if self.take(b':') { Ok(key) } else { Err(self.expected("a colon")) }
    }

    /// Moves to the next quote or backslash, and returns whether it is a quote.
    fn skip_unescaped(&mut self) -> Result<bool, Rejection> {
        let rest = &self.source.as_bytes()[self.at..];
        let length = rest.iter().position(|&byte| byte == b'"' || byte == b'\\').ok_or_else(truncated)?;
        self.at += length;
        Ok(rest[length] == b'"')
    }

    /// Reads a string, and returns its range in the document's text. One without escapes is not copied.
    /// Any other is unescaped onto the end of that text.
    fn string(&mut self) -> Result<Range<usize>, Rejection> {
        self.at += 1;
        let mut run = self.at;
        if self.skip_unescaped()? {
            self.at += 1;
            return Ok(self.start + run..self.start + self.at - 1);
        }
        let start = self.document.text.len();
        loop {
            let closed = self.skip_unescaped()?;
            self.document.text.push_str(&self.source[run..self.at]);
            self.at += 1;
            if closed {
                return Ok(start..self.document.text.len());
            }
            let escaped = self.escape()?;
            self.document.text.push(escaped);
            run = self.at;
        }
    }

    /// Reads what follows a backslash.
    fn escape(&mut self) -> Result<char, Rejection> {
        let escaped = match self.source.as_bytes().get(self.at) {
            Some(&byte @ (b'"' | b'\\' | b'/')) => byte.into(),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            Some(b'u') => return self.unicode_escape(),
            _ => return Err(self.expected("an escape such as \\n or \\\\")),
        };
        self.at += 1;
        Ok(escaped)
    }

    /// Reads `uXXXX`, and a second such escape if the two are a surrogate pair. A lone surrogate becomes
    /// U+FFFD.
    fn unicode_escape(&mut self) -> Result<char, Rejection> {
        let source = self.source;
        let unit_at = |at: usize| {
            let digits = source.get(at..at + 4).filter(|digits| !digits.starts_with('+'))?;
            u16::from_str_radix(digits, 16).ok()
        };
        let first = unit_at(self.at + 1).ok_or_else(|| self.expected("four hexadecimal digits"))?;
        self.at += 5;
        let second = source[self.at..].starts_with("\\u").then(|| unit_at(self.at + 2)).flatten();
        let decoded = char::decode_utf16([first].into_iter().chain(second)).next().and_then(Result::ok);
        let decoded = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
        self.at += 6 * (decoded.len_utf16() - 1);
        Ok(decoded)
    }

    /// Reads a number or an unquoted word, and returns its kind and spelling.
    fn token(&mut self) -> Result<(NodeKind, Range<usize>), Rejection> {
        let rest = &self.source.as_bytes()[self.at..];
        let ends = |byte: &u8| matches!(byte, b',' | b'}' | b']' | b' ' | b'\t' | b'\n' | b'\r');
        let spelling = self.at..self.at + rest.iter().position(ends).ok_or_else(truncated)?;
        let token = &self.source[spelling.clone()];
        let kind = match Decimal::parse(token.as_bytes()) {
            Ok(number) => NodeKind::Number(number),
            Err(DecimalError::OutOfRange) => NodeKind::Refused,
            Err(DecimalError::NotANumber) => match text::keyword(token) {
                Some(Raw::Flag(flag)) => NodeKind::Flag(flag),
                Some(_) if !token.is_empty() => NodeKind::Absent,
                _ => return Err(self.expected("a value")),
            },
        };
        self.at = spelling.end;
        Ok((kind, self.start + spelling.start..self.start + spelling.end))
    }

    #[cold]
    fn expected(&self, what: &str) -> Rejection {
        if self.at >= self.source.len() {
            return truncated();
        }
        Rejection(format!("invalid JSON at byte {}: expected {what}", self.at + 1))
    }
}

#[cold]
fn truncated() -> Rejection {
    Rejection("truncated JSON: the payload ends in the middle; is the sender's buffer too small?".into())
}

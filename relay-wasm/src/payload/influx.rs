//! Reads InfluxDB's line protocol: `measurement,tag=value field=value time`. Each line is a row (one device's
//! readings at one time), and its measurement and tags are the row's dimensions, which identify the device.
//! Rows are written to the sink, which applies the stream's settings to them.

use std::borrow::Cow;

use weir_cdm::decimal::{Decimal, DecimalError};

use super::clock::RowTime;
use super::sink::Sink;
use super::text::{self, Raw};
use crate::Rejection;

/// Each tag's name is checked against the others, which takes quadratic time.
const MAX_TAGS: usize = 64;

/// Writes each line to `sink`. `chosen` holds the dimension name and the key of each tag to keep. If it
/// is empty, all tags are kept.
pub fn read(text: &str, chosen: &[(String, String)], sink: &mut Sink<'_>) -> Result<(), Rejection> {
    let mut cursor = Cursor(text);
    let outer = sink.dimensions().len();
    let mut pairs = Vec::new();
    loop {
        cursor.0 = cursor.0.trim_start();
        if cursor.0.is_empty() {
            return Ok(());
        }
        if cursor.0.starts_with('#') {
            cursor.line();
            continue;
        }
        let start = text.len() - cursor.0.len();
        let invalid = |cause| {
            let line = text[..start].matches('\n').count() + 1;
            Rejection(format!("invalid line protocol on line {line}: {cause}"))
        };
        let (measurement, mut tags) = cursor.series().map_err(invalid)?;
        sink.dimensions().push("measurement", &measurement);
        // The same tags in another order are the same series.
        tags.sort_unstable();
        for (name, key) in chosen {
            let tag = tags.iter().find(|(known, _)| known == key);
            sink.dimensions().push(name, tag.map_or("", |(_, value)| value));
        }
        if chosen.is_empty() {
            tags.iter().for_each(|(key, value)| sink.dimensions().push(key, value));
        }
        cursor.fields(&mut pairs).map_err(invalid)?;
        let stamp = match cursor.line().trim() {
            "" => RowTime::Missing,
            count => sink.stamp(Raw::Number(count.parse().map_err(|_| invalid("the time is not a number"))?)),
        };
        sink.begin(stamp);
        for (key, value) in pairs.drain(..) {
            match value {
                FieldValue::Quoted(text) => sink.field(&key, Raw::State(&text))?,
                FieldValue::Plain(raw) => sink.field(&key, raw)?,
            }
        }
        sink.end()?;
        sink.dimensions().truncate(outer);
    }
}

/// A field's value. A quoted one may own its text, since unescaping allocates.
enum FieldValue<'a> {
    Quoted(Cow<'a, str>),
    Plain(Raw<'static>),
}

type Tags<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    /// Consumes `expected` if it comes next, and returns whether it did.
    fn take(&mut self, expected: char) -> bool {
        let Some(rest) = self.0.strip_prefix(expected) else { return false };
        self.0 = rest;
        true
    }

    /// Consumes and returns the rest of the line.
    fn line(&mut self) -> &'a str {
        let (line, rest) = self.0.split_once('\n').unwrap_or((self.0, ""));
        self.0 = rest;
        line
    }

    /// Reads up to one of `ends`. A backslash is an escape only before one of `escapes`.
    fn until(&mut self, ends: &[u8], escapes: &[u8]) -> Cow<'a, str> {
        let bytes = self.0.as_bytes();
        let mut at = 0;
        // The start of the text that has not yet been copied to `unescaped`.
        let mut run = 0;
        let mut unescaped = String::new();
        while bytes.get(at).is_some_and(|byte| !ends.contains(byte)) {
            if bytes[at] == b'\\' && bytes.get(at + 1).is_some_and(|next| escapes.contains(next)) {
                unescaped.push_str(&self.0[run..at]);
                at += 1;
                run = at;
            }
            at += 1;
        }
        let last = &self.0[run..at];
        self.0 = &self.0[at..];
        if run == 0 { last.into() } else { (unescaped + last).into() }
    }

    /// Reads a key and the `=` after it.
    fn key(&mut self) -> Result<Cow<'a, str>, &'static str> {
        let key = self.until(b",= \n", b",= \\");
        if !key.is_empty() && self.take('=') { Ok(key) } else { Err("expected key=value") }
    }

    /// Reads the measurement and the tags.
    fn series(&mut self) -> Result<(Cow<'a, str>, Tags<'a>), &'static str> {
        let measurement = self.until(b", \n", b", \\");
        let mut tags = Vec::new();
        while self.take(',') {
            if tags.len() == MAX_TAGS {
                return Err("there are too many tags");
            }
            tags.push((self.key()?, self.until(b", \n", b",= \\")));
        }
        self.0 = self.0.trim_start_matches(' ');
        if measurement.is_empty() { Err("the measurement is missing") } else { Ok((measurement, tags)) }
    }

    /// Reads the line's fields, and appends them to `fields`.
    fn fields(&mut self, fields: &mut Vec<(Cow<'a, str>, FieldValue<'a>)>) -> Result<(), &'static str> {
        loop {
            if fields.len() == super::MAX_VALUES {
                return Err("there are too many fields");
            }
            let key = self.key()?;
            let value = if self.take('"') {
                let text = self.until(b"\"", b"\"\\");
                self.take('"').then_some(FieldValue::Quoted(text)).ok_or("a string has no closing quote")?
            } else {
                FieldValue::Plain(
                    unquoted_value(&self.until(b", \r\n", b""))
                        .ok_or("a value is not a number, a boolean or a string")?,
                )
            };
            fields.push((key, value));
            if !self.take(',') {
                return Ok(());
            }
        }
    }
}

/// Reads an unquoted value. An integer may end in `i` or `u`. Returns `None` if the token is invalid.
fn unquoted_value(token: &str) -> Option<Raw<'static>> {
    let integer = token.strip_suffix(['i', 'u']).filter(|digits| !digits.contains(['.', 'e', 'E']));
    match (token, Decimal::parse(integer.unwrap_or(token).as_bytes())) {
        (_, Ok(number)) => Some(Raw::Number(number)),
        (_, Err(DecimalError::OutOfRange)) => Some(Raw::Refused),
        ("", _) => None,
        ("t" | "T", _) => Some(Raw::Flag(true)),
        ("f" | "F", _) => Some(Raw::Flag(false)),
        (word, _) => text::keyword(word),
    }
}

//! Reads delimited text, such as `410,55,238.5`, into a [`Document`] as an array with an object for each line.
//!
//! Only its position says what a value is. So a line with too many or too few values is an error, and no value of
//! it is used.

use std::borrow::Cow;
use std::ops::Range;

use weir_cdm::policy::{DEFAULT_DELIMITER, is_skipped_column};

use super::document::{Document, NodeKind};
use crate::Rejection;

/// The delimiter that stands for any run of spaces and tabs.
const WHITE_SPACE: &str = " ";
const BLANKS: [char; 2] = [' ', '\t'];
const LINE_ENDS: [char; 2] = ['\n', '\r'];

/// The shape of a line.
pub struct DelimitedRecord {
    delimiter: String,
    columns: Vec<String>,
}

impl DelimitedRecord {
    pub fn new(delimiter: Option<&str>, columns: &[String]) -> Self {
        Self { delimiter: delimiter.unwrap_or(DEFAULT_DELIMITER).into(), columns: columns.to_vec() }
    }

    /// Adds the lines of `text` to the document, and returns the index of their array. Blank lines are skipped, and
    /// so is one that only repeats the columns' names.
    pub fn scan(&self, text: &str, document: &mut Document) -> Result<usize, Rejection> {
        let array = document.push(0..0, NodeKind::Array, 0..0)?;
        let mut cursor = Cursor { rest: text, delimiter: &self.delimiter };
        let mut keys: Vec<Range<usize>> = Vec::new();
        let mut cells = Vec::new();
        while cursor.skip_blank_lines() {
            let before = &text[..text.len() - cursor.rest.len()];
            let invalid =
                |cause: String| Rejection(format!("line {} {cause}", before.matches('\n').count() + 1));
            self.read_line(&mut cursor, &mut cells).map_err(invalid)?;
            if self.is_header(&cells) {
                continue;
            }
            if keys.is_empty() {
                keys.extend(self.columns.iter().map(|name| document.keep(name)));
            }
            let object = document.push(0..0, NodeKind::Object, 0..0)?;
            for ((name, key), cell) in self.columns.iter().zip(&keys).zip(&cells) {
                if !is_skipped_column(name) {
                    let spelling = document.keep(cell);
                    document.push(key.clone(), NodeKind::Text, spelling)?;
                }
            }
            document.close(object);
        }
        document.close(array);
        Ok(array)
    }

    /// Replaces `cells` with those of the next line, or returns what is wrong with it.
    fn read_line<'a>(
        &self,
        cursor: &mut Cursor<'a, '_>,
        cells: &mut Vec<Cow<'a, str>>,
    ) -> Result<(), String> {
        let expected = self.columns.len();
        let mut count = 0;
        cells.clear();
        loop {
            let cell = cursor.cell()?;
            let has_more = cursor.take_delimiter();
            // Many devices end each value with the delimiter, the last one included.
            if count == expected && !has_more && cell.is_empty() {
                return Ok(());
            }
            count += 1;
            if count <= expected {
                cells.push(cell);
            }
            match has_more {
                true => {}
                false if count == expected => return Ok(()),
                false => {
                    return Err(format!(
                        "has {count} values with the delimiter {:?}, but the policy has {expected} columns; name \
                         each, or write \"_\" for one to skip",
                        self.delimiter
                    ));
                }
            }
        }
    }

    fn is_header(&self, cells: &[Cow<'_, str>]) -> bool {
        self.columns.iter().zip(cells).all(|(name, cell)| {
            is_skipped_column(name) || (name.eq_ignore_ascii_case(cell) && name.contains(char::is_alphabetic))
        })
    }
}

/// The text that is still to be read.
struct Cursor<'a, 'd> {
    rest: &'a str,
    delimiter: &'d str,
}

impl<'a> Cursor<'a, '_> {
    /// Moves to the start of the next line that is not blank, and returns whether there is one.
    fn skip_blank_lines(&mut self) -> bool {
        let Some(first) = self.rest.find(|c: char| !c.is_whitespace()) else { return false };
        // Leading tabs may be delimiters, so they are kept.
        let start = self.rest[..first].rfind(LINE_ENDS).map_or(0, |end| end + 1);
        self.rest = &self.rest[start..];
        true
    }

    /// Returns whether `text` begins with what ends a cell.
    fn ends_cell(&self, text: &str) -> bool {
        text.is_empty()
            || text.starts_with(LINE_ENDS)
            || text.starts_with(self.delimiter)
            || (self.delimiter == WHITE_SPACE && text.starts_with(BLANKS))
    }

    /// Skips spaces and tabs that are not the delimiter.
    fn skip_padding(&mut self) {
        while self.rest.starts_with(BLANKS) && !self.ends_cell(self.rest) {
            self.rest = &self.rest[1..];
        }
    }

    /// Consumes the delimiter after a cell, and returns whether there is one.
    fn take_delimiter(&mut self) -> bool {
        if self.delimiter == WHITE_SPACE {
            self.rest = self.rest.trim_start_matches(BLANKS);
            return !self.ends_cell(self.rest);
        }
        let Some(rest) = self.rest.strip_prefix(self.delimiter) else { return false };
        self.rest = rest;
        true
    }

    /// Reads a cell, without its padding or its quotes.
    fn cell(&mut self) -> Result<Cow<'a, str>, &'static str> {
        if self.delimiter == WHITE_SPACE {
            self.rest = self.rest.trim_start_matches(BLANKS);
        }
        self.skip_padding();
        if let Some(quoted) = self.rest.strip_prefix('"') {
            return self.quoted_cell(quoted);
        }
        let mut offsets = self.rest.char_indices().map(|(at, _)| at);
        let end = offsets.find(|&at| self.ends_cell(&self.rest[at..])).unwrap_or(self.rest.len());
        let (cell, rest) = self.rest.split_at(end);
        self.rest = rest;
        Ok(cell.trim_end_matches(BLANKS).into())
    }

    /// Reads a cell from after its opening quote. As in CSV, two quotes stand for one.
    fn quoted_cell(&mut self, text: &'a str) -> Result<Cow<'a, str>, &'static str> {
        let mut end = 0;
        loop {
            end += text[end..].find('"').ok_or("has a quote that is never closed")?;
            if !text[end + 1..].starts_with('"') {
                break;
            }
            end += 2;
        }
        self.rest = &text[end + 1..];
        self.skip_padding();
        if !self.ends_cell(self.rest) {
            return Err("has text after a closing quote");
        }
        let cell = &text[..end];
        Ok(if cell.contains('"') { cell.replace("\"\"", "\"").into() } else { cell.into() })
    }
}

//! Splits a CSV file into rows of trimmed text cells, and tracks the line on which each row begins.

use std::borrow::Cow;
use std::io::Read;

use csv::{ByteRecord, ReaderBuilder, StringRecord};

use crate::files::notes::Notes;
use crate::files::source::{self, TextSource};
use crate::files::{FileError, excerpt};

#[derive(Clone, Debug, Default)]
pub struct CsvRow {
    /// The line on which the row begins, counted from 1.
    pub line: u64,
    pub cells: StringRecord,
    /// Whether a cell was not UTF-8, and was read as Windows-1252.
    pub is_legacy_text: bool,
}

impl CsvRow {
    /// Returns a cell's text, which is empty beyond the row's end.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default()
    }

    /// Returns the cells that are not empty.
    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().filter(|cell| !cell.is_empty())
    }

    /// Fails if the row has more cells that are not empty than `header` has columns.
    pub fn check_width(&self, header: &Self) -> Result<(), FileError> {
        let width = header.cells.len();
        let Some(extra) = self.cells.iter().skip(width).find(|cell| !cell.is_empty()) else { return Ok(()) };
        Err(FileError::at(
            self.line,
            format!(
                "{} is beyond the header's {width} columns; put quotes around cells that hold the delimiter",
                excerpt(extra)
            ),
        ))
    }

    /// Returns the number of cells, not counting empty ones at the end.
    pub fn filled_width(&self) -> usize {
        self.cells.len() - self.cells.iter().rev().take_while(|cell| cell.is_empty()).count()
    }
}

pub struct RowReader<R> {
    reader: csv::Reader<TextSource<R>>,
    record: ByteRecord,
}

impl<R: Read> RowReader<R> {
    pub fn new(source: TextSource<R>, delimiter: u8) -> Self {
        let reader =
            ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(source);
        Self { reader, record: ByteRecord::new() }
    }

    /// Reads the next row below the line `header_line` into `row`. Returns false at the end of the file.
    pub fn read_below(
        &mut self,
        header_line: u64,
        row: &mut CsvRow,
        notes: &mut Notes,
    ) -> Result<bool, FileError> {
        while self.read(row)? {
            if row.is_legacy_text {
                notes.assume("the file is not UTF-8 and was read as Windows-1252; if names look wrong, set csv.encoding");
            }
            if row.line > header_line {
                return Ok(true);
            }
            if row.line < header_line {
                notes.tally("lines skipped above the header", row.line);
            }
        }
        Ok(false)
    }

    /// Reads the next row that is not blank into `row`. Returns false at the end of the file.
    pub fn read(&mut self, row: &mut CsvRow) -> Result<bool, FileError> {
        loop {
            let start = self.reader.position().line();
            self.reader.get_mut().begin_line();
            if !self.reader.read_byte_record(&mut self.record).map_err(|error| FileError::at(start, error))? {
                return Ok(false);
            }
            // The row's line is counted back from its end, because the reader skips blank lines before a row.
            let breaks = self.record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
            let after = self.reader.position().line().saturating_sub(breaks);
            if self.reader.get_ref().has_ended() {
                return Err(FileError::at(after, "a quote opens here and never closes"));
            }
            row.line = after.saturating_sub(1);
            row.cells.clear();
            row.is_legacy_text = false;
            for bytes in &self.record {
                let text = source::decode(bytes);
                row.is_legacy_text |= matches!(text, Cow::Owned(_));
                row.cells.push_field(trimmed(&text));
            }
            if !row.cells.as_slice().is_empty() {
                return Ok(true);
            }
        }
    }
}

/// Returns the first rows of `head`. It stops quietly at an error, which may only be due to where `head` ends.
/// Reading the whole file reports a real one.
pub fn first_rows(head: &[u8], delimiter: u8, max_rows: usize) -> Result<Vec<CsvRow>, FileError> {
    let encoding = None;
    let mut table = RowReader::new(TextSource::open(head, encoding)?, delimiter);
    let mut rows = Vec::new();
    let mut row = CsvRow::default();
    while rows.len() < max_rows && table.read(&mut row) == Ok(true) {
        rows.push(row.clone());
    }
    Ok(rows)
}

/// Returns a cell without white space and stray control characters at its ends.
fn trimmed(cell: &str) -> &str {
    let text = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\u{1a}' | '\u{feff}'));
    // After a leading space, the parser takes quotes for part of the cell, so they are removed here.
    let unquoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    unquoted.filter(|_| cell.starts_with(' ')).map_or(text, str::trim)
}

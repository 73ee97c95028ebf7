//! Reads CSV as people and spreadsheets save it. Each row becomes one MQTT message with a JSON payload, shaped
//! to suit the stream's policy (its settings), so that a file is decoded as live traffic is.
//!
//! A `Sample` of the first rows determines the delimiter and header, the time columns, and what each other
//! column holds. Then the file is read again from its start.

mod cells;
mod guess;
mod headers;
mod message;
mod plain;
mod sample;
mod table;
mod times;

use std::io::Read;

use weir_cdm::policy::{Format, Policy};

pub use self::guess::guess_policy;
use self::message::MessagePlan;
pub use self::plain::read_table;
use self::sample::Sample;
use self::table::{CsvRow, RowReader};
use self::times::TimeColumns;
use super::notes::Notes;
use super::source::TextSource;
use super::{FileError, Record, excerpt};

/// Reads a CSV file's rows as the messages of one stream.
pub struct CsvReader<R> {
    table: RowReader<R>,
    header: CsvRow,
    times: TimeColumns,
    messages: MessagePlan,
    /// A buffer for the current row.
    row: CsvRow,
}

impl<R: Read> CsvReader<R> {
    pub fn open(source: TextSource<R>, policy: &Policy, notes: &mut Notes) -> Result<Self, FileError> {
        if policy.format.is_some_and(|format| format != Format::Json) {
            return Err(FileError::whole(
                "the rows of a CSV file are sent as JSON, and the policy's format is another; remove format, or use a capture",
            ));
        }
        let mut sample = Sample::take(source.head(), policy)?;
        let times = TimeColumns::find(&mut sample, policy, notes)?;
        let messages = MessagePlan::plan(&sample, &times, policy, notes)?;
        Ok(Self {
            table: RowReader::new(source, sample.delimiter),
            header: sample.header,
            times,
            messages,
            row: CsvRow::default(),
        })
    }

    /// Returns the message of the next row of data, or `None` at the end of the file.
    pub fn next(&mut self, notes: &mut Notes) -> Result<Option<Record>, FileError> {
        let Self { table, header, times, messages, row } = self;
        while table.read(row)? {
            if row.is_legacy_text {
                notes.assume("the file is not UTF-8 and was read as Windows-1252; if names look wrong, set encoding under [csv]");
            }
            if row.line <= header.line {
                if row.line < header.line {
                    notes.tally("lines skipped above the header", row.line);
                }
                continue;
            }
            if !times.is_data(row) || row.cells == header.cells {
                notes.tally("rows skipped because they have no time", row.line);
                continue;
            }
            if let Some(extra) = row.cells.iter().skip(header.cells.len()).find(|cell| !cell.is_empty()) {
                return Err(FileError::at(
                    row.line,
                    format!(
                        "{} is beyond the header's {} columns; put quotes around cells that hold the delimiter, or set delimiter or header_line under [csv]",
                        excerpt(extra),
                        header.cells.len()
                    ),
                ));
            }
            if row.cells.len() < header.filled_width() {
                notes.tally("rows with fewer cells than the header, which may have been cut short", row.line);
            }
            let time = times.read(row, notes).map_err(|cause| FileError::at(row.line, cause))?;
            return messages
                .write(row, time, notes)
                .map(Some)
                .map_err(|cause| FileError::at(row.line, cause));
        }
        Ok(None)
    }
}

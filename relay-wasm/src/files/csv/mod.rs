//! Reads CSV as people and spreadsheets save it. Each row becomes one MQTT message with a JSON payload, shaped
//! to suit the stream's policy (its settings), so that a file is decoded as live traffic is.
//!
//! The `Layout` of the first rows gives the delimiter and header, and a `Sample` of them determines the time columns
//! and what each other column holds. Then the file is read again from its start. A static table is read with the
//! same parts, but has no time column and becomes no messages.

mod cells;
mod dates;
mod devices;
mod fields;
mod guess;
mod headers;
mod layout;
mod message;
mod qualifiers;
mod remedies;
mod repeated_hour;
mod sample;
mod sections;
mod static_rows;
mod static_table;
mod table;
mod time_choice;
mod times;
mod totals;
mod units;
mod zones;

use std::io::Read;

use weir_cdm::policy::{PayloadFormat, Policy};

pub use self::guess::guess_policy;
use self::message::{MessagePlan, RowMessage};
use self::repeated_hour::PassFinder;
use self::sample::Sample;
use self::sections::{RowKind, Sections};
pub use self::static_table::{Table, read_static_table, read_table};
use self::table::{CsvRow, RowReader};
use self::times::TimeColumns;
use self::totals::TotalFinder;
use super::notes::Notes;
use super::source::TextSource;
use super::{FileError, Record, Remedy};

/// Reads a CSV file's rows as the messages of one stream.
pub struct CsvReader<R> {
    policy: Policy,
    table: RowReader<R>,
    header_line: u64,
    sections: Sections,
    times: TimeColumns,
    passes: PassFinder,
    messages: MessagePlan,
    totals: TotalFinder,
    /// The row that was read last.
    row: CsvRow,
    /// The outcome of reading that row, if it was read ahead to see whether the one before is a total.
    ahead: Option<Result<Option<RowMessage>, FileError>>,
}

impl<R: Read> CsvReader<R> {
    pub fn open(source: TextSource<R>, policy: &Policy, notes: &mut Notes) -> Result<Self, FileError> {
        check_format(policy)?;
        let mut sample = Sample::take(&source, policy, notes)?;
        let times = TimeColumns::find(&mut sample, policy, notes)?;
        let messages = MessagePlan::plan(&sample, &times, policy, notes)?;
        Ok(Self {
            policy: policy.clone(),
            table: RowReader::new(source, sample.delimiter),
            header_line: sample.header.line,
            passes: PassFinder::new(&sample, &times, &messages.devices, policy),
            sections: sample.sections,
            times,
            messages,
            totals: TotalFinder::new(policy.csv_totals()),
            row: CsvRow::default(),
            ahead: None,
        })
    }

    /// Returns the message of the next reading, or `None` at the end of the file.
    pub fn next(&mut self, notes: &mut Notes) -> Result<Option<Record>, FileError> {
        while let Some(message) = self.ahead.take().unwrap_or_else(|| self.next_row(notes))? {
            if let Some(suspect) = self.totals.suspect(&self.row, &message) {
                let next = self.next_row(notes);
                if let Ok(next) = self.ahead.insert(next)
                    && self.totals.skips(&suspect, next.as_ref(), notes)?
                {
                    continue;
                }
            }
            self.totals.add(&message);
            return Ok(Some(message.record));
        }
        Ok(None)
    }

    /// Returns the message of the next row that has a time.
    fn next_row(&mut self, notes: &mut Notes) -> Result<Option<RowMessage>, FileError> {
        let Self { policy, table, header_line, sections, times, passes, messages, row, .. } = self;
        while table.read_below(*header_line, row, notes)? {
            match sections.observe(row) {
                RowKind::Annotation => continue,
                RowKind::Header => {
                    notes.tally("further headers, whose columns were matched by name", row.line);
                    continue;
                }
                RowKind::Other => sections.check_time_columns(row, &times.columns)?,
            }
            let arranged = sections.arrange(row);
            let arranged = arranged.as_ref().unwrap_or(row);
            if !times.is_data(arranged) {
                notes.tally("rows skipped because they have no time", row.line);
                continue;
            }
            sections.check_cells(row, policy)?;
            if sections.is_short(row) {
                notes.tally("rows with fewer cells than the header, which may have been cut short", row.line);
            }
            let time = passes.time(arranged, times, &messages.devices, notes)?;
            return messages.write(arranged, time, notes).map(Some);
        }
        Ok(None)
    }
}

/// Fails unless the policy's stream reads JSON, in which a file's rows are sent.
fn check_format(policy: &Policy) -> Result<(), FileError> {
    let Some(format) = policy.payload_format().filter(|&format| format != PayloadFormat::Json) else {
        return Ok(());
    };
    let name = format!("{format:?}").to_lowercase();
    let problem = format!("the policy's format is \"{name}\", and the rows of a CSV file are sent as JSON");
    Err(match format {
        PayloadFormat::Verbatim => FileError::whole(format!(
            "{problem}; a verbatim stream carries whole payloads, so give it a capture from `weir record`"
        )),
        PayloadFormat::Delimited => FileError::whole(format!(
            "{problem}; use a capture from `weir record`, or a policy that has csv.delimiter and csv.columns in place of format, delimiter and columns"
        )),
        PayloadFormat::Binary => FileError::whole(format!(
            "{problem}; use a capture from `weir record`, or a policy without format and fields, and without scale and offset if the file's values are scaled already"
        )),
        _ => {
            FileError::whole(format!("{problem}; a capture from `weir record` needs no change to the policy"))
                .with_remedies([Remedy::new("This policy is for the file only.", "format = \"json\"")])
        }
    })
}

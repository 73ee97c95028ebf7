//! Reads saved data as the MQTT messages that a gateway would have received, so that it can be processed as
//! live traffic is. A file is either CSV or a [`capture`], a recording of messages. The policy (the settings
//! of the stream that the messages are for) says which topics and fields are expected.
//!
//! Files are read as streams. A file's layout is worked out from its first megabyte, and a later row that
//! does not fit is an error. So is a file that can be read in two ways, and [`FileError::remedies`] then has the
//! settings for each. Whatever is assumed or skipped is listed in [`Records::notes`].

pub mod capture;
mod csv;
mod error;
mod notes;
mod source;

use std::io::Read;

use weir_cdm::policy::{MESSAGE_ID_FIELD, Policy};
use weir_cdm::settings::quoted;
use weir_cdm::time::Time;
use weir_cdm::topic::check_name;

pub use self::csv::{Table, read_static_table, read_table};
pub use self::error::{FileError, Remedy};
use self::notes::Notes;
use self::source::TextSource;
use crate::json::json_string;
use crate::payload::document::Document;
use crate::payload::{json, text};

/// One message from a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The topic that was captured, or that was made from the policy's topic and the row's cells.
    pub topic: String,
    /// The payload that was captured, or the row as a JSON object.
    pub payload: Vec<u8>,
    /// A CSV row's time, or a captured message's arrival.
    pub time: Time,
    /// Whether the message was captured with the retain flag. A CSV row never has it.
    pub retain: bool,
    /// The line on which the message begins in the file, counted from 1.
    pub line: u64,
}

/// An iterator over a file's messages for one stream, in the file's order. It ends after the first error.
pub struct Records<R> {
    reader: FormatReader<R>,
    notes: Notes,
    failed: bool,
}

enum FormatReader<R> {
    Csv(Box<csv::CsvReader<R>>),
    Capture(Box<capture::CaptureReader<R>>),
}

impl<R: Read> Records<R> {
    /// Reads the start of the file, and works out whether it is a capture or CSV and how it is laid out.
    /// Fails if the file is empty or an archive, or if its columns do not suit the policy.
    pub fn open(reader: R, policy: &Policy) -> Result<Self, FileError> {
        let source = TextSource::open(reader, policy.csv.encoding.as_deref())?;
        let mut notes = Notes::default();
        let reader = if capture::is_capture(source.head()) {
            FormatReader::Capture(Box::new(capture::CaptureReader::new(source, policy)?))
        } else {
            FormatReader::Csv(Box::new(csv::CsvReader::open(source, policy, &mut notes)?))
        };
        Ok(Self { reader, notes, failed: false })
    }

    /// Returns a sentence for each assumption made and each kind of row skipped so far.
    pub fn notes(&self) -> Vec<String> {
        self.notes.lines()
    }

    /// Lets a capture go on after an error, with the line that follows it. A CSV file still ends there.
    pub fn resume(&mut self) {
        self.failed &= !self.is_capture();
    }

    /// Returns whether the file is a capture rather than CSV.
    pub fn is_capture(&self) -> bool {
        matches!(self.reader, FormatReader::Capture(_))
    }
}

impl<R: Read> Iterator for Records<R> {
    type Item = Result<Record, FileError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let record = match &mut self.reader {
            FormatReader::Csv(rows) => rows.next(&mut self.notes),
            FormatReader::Capture(stream) => stream.next(&mut self.notes),
        };
        self.failed = record.is_err();
        record.transpose()
    }
}

/// Returns a lossless policy in TOML for a file that has none, guessed from the file's first megabyte. If no
/// policy can be guessed without a choice by the user, each of the error's remedies is a whole policy.
pub fn guess_policy(reader: impl Read, stream_name: &str) -> Result<String, FileError> {
    check_name("a stream's name", stream_name).map_err(FileError::whole)?;
    let encoding = None;
    let source = TextSource::open(reader, encoding)?;
    if capture::is_capture(source.head()) {
        return Ok(format!("name = {}\ntopic = \"#\"\n", quoted(stream_name)));
    }
    csv::guess_policy(&source, stream_name)
}

/// Returns the payload with `id` added as its message id, or unchanged if it has one already.
/// Returns `None` if the payload is not a JSON object.
pub fn with_id(payload: &[u8], id: &str) -> Option<Vec<u8>> {
    let text = text::payload_text(payload).ok()?;
    let members = text.strip_prefix('{')?;
    let mut document = Document::default();
    json::scan(&text, &mut document).ok()?;
    if document.top().get(MESSAGE_ID_FIELD).is_some() {
        return Some(payload.to_vec());
    }
    let comma = if document.top().children().next().is_some() { "," } else { "" };
    Some(format!("{{\"{MESSAGE_ID_FIELD}\":{}{comma}{members}", json_string(id)).into_bytes())
}

/// Returns a file's own text for an error message: in quotes, on one line and not too long.
fn excerpt(text: &str) -> String {
    let end = text.floor_char_boundary(60);
    format!("{:?}{}", &text[..end], if end < text.len() { "..." } else { "" })
}

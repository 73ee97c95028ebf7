//! Saved data as the messages that a gateway would have received: CSV files and captures.
//!
//! Files stream. How one is laid out is settled from its first megabyte, and a later row that does
//! not fit is an error. Whatever is assumed or skipped is in [`Records::notes`].

pub mod capture;
mod csv;
mod notes;
mod source;

use std::io::Read;

use weir_cdm::policy::{MESSAGE_ID_FIELD, Policy};
use weir_cdm::settings::quoted;
use weir_cdm::time::Time;
use weir_cdm::topic::check_name;

pub use self::csv::read_table;
use self::notes::Notes;
use self::source::Source;
use crate::payload::document::Document;
use crate::payload::{json, text};

/// One message from a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub topic: String,
    pub payload: Vec<u8>,
    /// A CSV row's time, or a captured message's arrival.
    pub time: Time,
    pub retain: bool,
    /// Where it begins in the file, counted from 1.
    pub line: u64,
}

/// Why a file cannot be read, and what would settle it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct FileError {
    pub line: Option<u64>,
    pub cause: String,
}

impl FileError {
    fn whole(cause: impl ToString) -> Self {
        Self { line: None, cause: cause.to_string() }
    }

    fn at(line: u64, cause: impl ToString) -> Self {
        Self { line: Some(line), cause: cause.to_string() }
    }
}

/// A file's messages for one stream, in the file's order. Nothing follows an error.
pub struct Records<R> {
    reader: Reader<R>,
    notes: Notes,
    failed: bool,
}

enum Reader<R> {
    Csv(Box<csv::Rows<R>>),
    Capture(Box<capture::Stream<R>>),
}

impl<R: Read> Records<R> {
    pub fn open(reader: R, policy: &Policy) -> Result<Self, FileError> {
        let source = Source::open(reader, policy.csv.encoding.as_deref())?;
        let mut notes = Notes::default();
        let reader = if capture::is_capture(source.head()) {
            Reader::Capture(Box::new(capture::Stream::new(source, policy)?))
        } else {
            Reader::Csv(Box::new(csv::Rows::open(source, policy, &mut notes)?))
        };
        Ok(Self { reader, notes, failed: false })
    }

    /// Assumptions made and rows skipped so far.
    pub fn notes(&self) -> Vec<String> {
        self.notes.lines()
    }

    pub fn is_capture(&self) -> bool {
        matches!(self.reader, Reader::Capture(_))
    }
}

impl<R: Read> Iterator for Records<R> {
    type Item = Result<Record, FileError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let record = match &mut self.reader {
            Reader::Csv(rows) => rows.next(&mut self.notes),
            Reader::Capture(stream) => stream.next(&mut self.notes),
        };
        self.failed = record.is_err();
        record.transpose()
    }
}

/// A lossless policy in TOML for a file that has none, from the file's first megabyte.
pub fn guess_policy(reader: impl Read, stream_name: &str) -> Result<String, FileError> {
    check_name("a stream's name", stream_name).map_err(FileError::whole)?;
    let source = Source::open(reader, None)?;
    if capture::is_capture(source.head()) {
        return Ok(format!("name = {}\ntopic = \"#\"\n", quoted(stream_name)));
    }
    csv::guess_policy(source.head(), stream_name)
}

/// The payload with a message id, if it is a JSON object. One that has an id keeps it.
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

fn json_string(text: &str) -> String {
    serde_json::to_string(text).expect("any text is a JSON string")
}

/// A file's own text in an error: in quotes, on one line and not too long.
fn shown(text: &str) -> String {
    let end = text.floor_char_boundary(60);
    format!("{:?}{}", &text[..end], if end < text.len() { "..." } else { "" })
}

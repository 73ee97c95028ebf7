//! Reads and writes captures, which are files of recorded MQTT messages. Each line is a JSON object with
//! `topic`, with `payload` or `payload_hex`, and optionally with `arrival` and `retain`.

use std::io::{BufRead, BufReader, Read};

use serde::Deserialize;
use serde_json::value::RawValue;
use weir_cdm::policy::Policy;
use weir_cdm::time::{DAY, Time, rfc3339};
use weir_cdm::topic::TopicPattern;

use super::notes::Notes;
use super::source::{self, TextSource};
use super::{FileError, Record, excerpt};
use crate::json::json_string;
use crate::payload::BuiltIn;
use crate::payload::timestamp::TimeParser;
use crate::{Decoded, Decoder, Message};

/// One line of a capture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Captured {
    /// The topic on which the message was published.
    pub topic: String,
    /// The payload's bytes.
    pub payload: Vec<u8>,
    /// When the message was received, or `None` if the line does not say.
    pub arrival: Option<Time>,
    /// Whether the message had the retain flag.
    pub retain: bool,
}

/// A line's members, before they are checked.
#[derive(Deserialize)]
struct LineFields<'a> {
    topic: String,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
    payload_hex: Option<String>,
    #[serde(borrow)]
    arrival: Option<&'a RawValue>,
    #[serde(borrow)]
    retain: Option<&'a RawValue>,
}

/// Parses one line. If `payload` is not a JSON string, its JSON text is the payload. An error has no line
/// number.
pub fn parse_line(line: &str) -> Result<Captured, FileError> {
    const SHAPE: &str =
        "each line of a capture is one object, as in {\"topic\": \"a/b\", \"payload\": \"21.5\"}";
    if !line.trim_start().starts_with('{') {
        return Err(FileError::whole(format!("{} is not a message; {SHAPE}", excerpt(line.trim()))));
    }
    let fields: LineFields<'_> = serde_json::from_str(line).map_err(|error| {
        FileError::whole(format!("{}; {SHAPE}", error.to_string().replace(" at line 1 column", " at column")))
    })?;
    let text = |value: &RawValue| match value.get() {
        quoted if quoted.starts_with('"') => serde_json::from_str(quoted).map_err(FileError::whole),
        other => Ok(other.to_owned()),
    };
    let payload = match (fields.payload_hex, fields.payload) {
        (Some(digits), _) => hex::decode(digits.replace(char::is_whitespace, "")).map_err(|_| {
            FileError::whole(format!("payload_hex is {}, not pairs of hexadecimal digits", excerpt(&digits)))
        })?,
        (None, Some(payload)) => text(payload)?.into_bytes(),
        (None, None) => return Err(FileError::whole(format!("there is no payload or payload_hex; {SHAPE}"))),
    };
    let arrival = fields.arrival.map(text).transpose()?.map(|arrival: String| {
        TimeParser::default().instant(&arrival, 0).ok_or_else(|| {
            FileError::whole(format!(
                "arrival is {}; write it as in \"2026-03-10T09:00:00Z\"",
                excerpt(&arrival)
            ))
        })
    });
    let retain = match fields.retain.map(RawValue::get) {
        None | Some("false" | "0") => false,
        Some("true" | "1") => true,
        Some(other) => {
            return Err(FileError::whole(format!("retain is {}; write true or false", excerpt(other))));
        }
    };
    Ok(Captured { topic: fields.topic, payload, arrival: arrival.transpose()?, retain })
}

/// Returns the message as a line, without a line end. A payload that is not readable text goes in
/// `payload_hex`.
pub fn write_line(message: &Captured) -> String {
    let readable = |text: &&str| !text.contains(|c: char| c.is_control() && !c.is_ascii_whitespace());
    let payload = match str::from_utf8(&message.payload).ok().filter(readable) {
        Some(text) => format!("\"payload\":{}", json_string(text)),
        None => format!("\"payload_hex\":\"{}\"", hex::encode(&message.payload)),
    };
    let arrival =
        message.arrival.map(|time| format!(",\"arrival\":\"{}\"", rfc3339(time))).unwrap_or_default();
    let retain = if message.retain { ",\"retain\":true" } else { "" };
    format!("{{\"topic\":{},{payload}{arrival}{retain}}}", json_string(&message.topic))
}

/// An iterator over a capture's messages. It skips blank lines and comments, and continues after a line
/// that cannot be parsed. It ends after an error in reading.
pub struct Lines<R> {
    reader: BufReader<TextSource<R>>,
    bytes: Vec<u8>,
    line: u64,
    /// Whether reading has failed.
    broken: bool,
}

impl<R: Read> Lines<R> {
    /// Starts reading a capture. Fails if it cannot be read, or is empty or an archive.
    pub fn open(reader: R) -> Result<Self, FileError> {
        let encoding = None;
        TextSource::open(reader, encoding).map(Self::new)
    }

    fn new(source: TextSource<R>) -> Self {
        Self { reader: BufReader::new(source), bytes: Vec::new(), line: 0, broken: false }
    }

    /// Returns the number of the line that was read last, counted from 1.
    pub fn line(&self) -> u64 {
        self.line
    }
}

impl<R: Read> Iterator for Lines<R> {
    type Item = Result<Captured, FileError>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.broken {
            self.bytes.clear();
            self.reader.get_mut().begin_line();
            match self.reader.read_until(b'\n', &mut self.bytes) {
                Ok(0) => return None,
                Ok(_) => self.line += 1,
                Err(error) => {
                    self.broken = true;
                    return Some(Err(FileError::at(self.line + 1, error)));
                }
            }
            if !is_filler(&self.bytes) {
                let captured =
                    parse_line(source::decode(&self.bytes).trim_start_matches('\u{feff}').trim_end());
                return Some(captured.map_err(|error| FileError::at(self.line, error.cause)));
            }
        }
        None
    }
}

/// Returns whether a line is blank, a comment or a Markdown code fence.
fn is_filler(line: &[u8]) -> bool {
    matches!(line.trim_ascii(), [] | [b'#', ..] | [b'/', b'/', ..] | [b'`', b'`', b'`', ..])
}

/// Returns whether a file that starts with `head` is a capture. A JSON array counts too, so that it is
/// refused with advice about captures and not about CSV.
pub(super) fn is_capture(head: &[u8]) -> bool {
    let first = head.split(|&byte| byte == b'\n').find(|line| !is_filler(line)).unwrap_or_default();
    matches!(first.trim_ascii(), [b'{', ..] | [b'['] | [b'[', b'{', ..])
}

/// The messages of a capture that one stream would receive.
pub(super) struct CaptureReader<R> {
    lines: Lines<R>,
    topic: TopicPattern,
    /// Finds the times of messages that have no arrival.
    decoder: BuiltIn,
    /// The time of the previous message, for one that has neither an arrival nor a time of its own.
    previous: Option<Time>,
}

impl<R: Read> CaptureReader<R> {
    pub fn new(source: TextSource<R>, policy: &Policy) -> Result<Self, FileError> {
        let no_state = &[];
        let decoder = BuiltIn::open(policy, no_state).map_err(FileError::whole)?;
        Ok(Self { lines: Lines::new(source), topic: policy.topic.clone(), decoder, previous: None })
    }

    /// Returns the next message that matches the policy's topic, or `None` at the end of the file.
    pub fn next(&mut self, notes: &mut Notes) -> Result<Option<Record>, FileError> {
        while let Some(message) = self.lines.next().transpose()? {
            let line = self.lines.line();
            if !self.topic.matches(&message.topic) {
                notes.tally("messages skipped because the policy's topic does not match", line);
                continue;
            }
            if message.arrival.is_none() {
                notes.tally("messages with no arrival, given their own time or else the one before", line);
            }
            let time =
                message.arrival.or_else(|| self.own_time(&message)).or(self.previous).ok_or_else(|| {
                    FileError::at(
                        line,
                        "the message has no time; add one as in \"arrival\": \"2026-03-10T09:00:00Z\"",
                    )
                })?;
            self.previous = Some(time);
            let Captured { topic, payload, retain, .. } = message;
            return Ok(Some(Record { topic, payload, time, retain, line }));
        }
        Ok(None)
    }

    /// Returns the latest time that the payload itself gives. The message is decoded as if it arrived in the
    /// far future, so that the rows which take their time from the arrival can be told from the others.
    fn own_time(&mut self, captured: &Captured) -> Option<Time> {
        const CENTURY: i64 = 36_525 * DAY;
        let message = Message {
            topic: &captured.topic,
            payload: &captured.payload,
            arrival: 2 * CENTURY,
            retain: false,
        };
        let mut decoded = Decoded::default();
        self.decoder.decode(&message, &mut decoded).ok()?;
        decoded.rows().map(|row| row.time).filter(|&time| time < CENTURY).max()
    }
}

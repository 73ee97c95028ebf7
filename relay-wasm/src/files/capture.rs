//! Captures: one JSON object a line, with `topic`, `payload` or `payload_hex`, and perhaps `arrival` and `retain`.

use std::io::{BufRead, BufReader, Read};

use serde::Deserialize;
use serde_json::value::RawValue;
use weir_cdm::policy::Policy;
use weir_cdm::time::{DAY, Time, rfc3339};
use weir_cdm::topic::TopicPattern;

use super::notes::Notes;
use super::source::{self, Source};
use super::{FileError, Record, json_string, shown};
use crate::payload::BuiltIn;
use crate::payload::timestamp::Calendar;
use crate::{Decoded, Decoder, Message};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Captured {
    pub topic: String,
    pub payload: Vec<u8>,
    pub arrival: Option<Time>,
    pub retain: bool,
}

#[derive(Deserialize)]
struct Fields<'a> {
    topic: String,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
    payload_hex: Option<String>,
    #[serde(borrow)]
    arrival: Option<&'a RawValue>,
    #[serde(borrow)]
    retain: Option<&'a RawValue>,
}

/// A `payload` that is not a string stands for its own JSON.
pub fn parse_line(line: &str) -> Result<Captured, FileError> {
    const SHAPE: &str =
        "each line of a capture is one object, as in {\"topic\": \"a/b\", \"payload\": \"21.5\"}";
    if !line.trim_start().starts_with('{') {
        return Err(FileError::whole(format!("{} is not a message; {SHAPE}", shown(line.trim()))));
    }
    let fields: Fields<'_> = serde_json::from_str(line).map_err(|error| {
        FileError::whole(format!("{}; {SHAPE}", error.to_string().replace(" at line 1 column", " at column")))
    })?;
    let text = |value: &RawValue| match value.get() {
        quoted if quoted.starts_with('"') => serde_json::from_str(quoted).map_err(FileError::whole),
        other => Ok(other.to_owned()),
    };
    let payload = match (fields.payload_hex, fields.payload) {
        (Some(digits), _) => hex::decode(digits.replace(char::is_whitespace, "")).map_err(|_| {
            FileError::whole(format!("payload_hex is {}, not pairs of hexadecimal digits", shown(&digits)))
        })?,
        (None, Some(payload)) => text(payload)?.into_bytes(),
        (None, None) => return Err(FileError::whole(format!("there is no payload or payload_hex; {SHAPE}"))),
    };
    let arrival = fields.arrival.map(text).transpose()?.map(|arrival: String| {
        Calendar::default().instant(&arrival, 0).ok_or_else(|| {
            FileError::whole(format!(
                "arrival is {}; write it as in \"2026-03-10T09:00:00Z\"",
                shown(&arrival)
            ))
        })
    });
    let retain = match fields.retain.map(RawValue::get) {
        None | Some("false" | "0") => false,
        Some("true" | "1") => true,
        Some(other) => {
            return Err(FileError::whole(format!("retain is {}; write true or false", shown(other))));
        }
    };
    Ok(Captured { topic: fields.topic, payload, arrival: arrival.transpose()?, retain })
}

/// One line, without its end. The payload is text if that can be read, and otherwise hexadecimal.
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

/// A capture's messages. Blank lines and comments are passed over, and reading goes on after a bad line.
pub struct Lines<R> {
    reader: BufReader<Source<R>>,
    bytes: Vec<u8>,
    line: u64,
    broken: bool,
}

impl<R: Read> Lines<R> {
    pub fn open(reader: R) -> Result<Self, FileError> {
        Source::open(reader, None).map(Self::new)
    }

    fn new(source: Source<R>) -> Self {
        Self { reader: BufReader::new(source), bytes: Vec::new(), line: 0, broken: false }
    }

    /// The number of the line that was read last.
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

fn is_filler(line: &[u8]) -> bool {
    matches!(line.trim_ascii(), [] | [b'#', ..] | [b'/', b'/', ..] | [b'`', b'`', b'`', ..])
}

/// A JSON array counts too, so that it is refused as a capture and not as a CSV file.
pub(super) fn is_capture(head: &[u8]) -> bool {
    let first = head.split(|&byte| byte == b'\n').find(|line| !is_filler(line)).unwrap_or_default();
    matches!(first.trim_ascii(), [b'{', ..] | [b'['] | [b'[', b'{', ..])
}

/// The messages of a capture that one stream would receive.
pub(super) struct Stream<R> {
    lines: Lines<R>,
    topic: TopicPattern,
    /// Finds the times of messages that have no arrival.
    decoder: BuiltIn,
    previous: Option<Time>,
}

impl<R: Read> Stream<R> {
    pub fn new(source: Source<R>, policy: &Policy) -> Result<Self, FileError> {
        let decoder = BuiltIn::open(policy, &[]).map_err(FileError::whole)?;
        Ok(Self { lines: Lines::new(source), topic: policy.topic.clone(), decoder, previous: None })
    }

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

    /// Decoded as if it arrived in the far future, only a row with a time of its own lies well before that.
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

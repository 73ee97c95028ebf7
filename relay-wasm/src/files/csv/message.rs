//! Turns a CSV row into an MQTT message, so that a file can be processed as live traffic is. The policy (a
//! stream's settings) says where in a topic and a JSON payload the decoder looks for the time, the dimensions
//! (the values that identify a device) and the fields (its readings). This puts each column in that place, so
//! that decoding the message gives back the row.

use std::fmt::Write;

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{MESSAGE_ID_FIELD, Policy};
use weir_cdm::time::{Time, rfc3339};
use weir_cdm::topic::{Level, TopicPattern};

use super::devices::Devices;
use super::fields::{self, Field};
use super::qualifiers::Qualifier;
use super::sample::Sample;
use super::table::CsvRow;
use super::times::TimeColumns;
use super::{headers, remedies};
use crate::files::notes::Notes;
use crate::files::{FileError, Record, excerpt};
use crate::json::json_string;
use crate::payload::text::Raw;

/// The text for an unnamed wildcard in the policy's topic, if the file has no `topic` column.
const ANY_LEVEL: &str = "csv";

/// The plan of which column goes where in a message.
pub struct MessagePlan {
    policy: Policy,
    /// The columns that tell devices apart.
    pub devices: Devices,
    topic: Vec<Part>,
    /// The JSON key and the column index of each dimension, id and quality. They go at the top level, beside the time.
    envelope: Vec<(String, usize)>,
    /// The keys under which the policy's `rows` and `root` look for the fields.
    nesting: Vec<Part>,
    fields: Vec<Field>,
    /// The fields that hold a unit or a quality, and have drawn no note yet.
    qualifiers: Vec<Qualifier>,
    /// Columns with no name, which must stay empty.
    unnamed: Vec<usize>,
    header: CsvRow,
}

/// The source of a level of the topic, or of a key in the payload.
enum Part {
    Fixed(String),
    /// A column's index, and the dimension that it fills.
    Cell(usize, String),
    /// The index of a column that holds the whole topic.
    WholeTopic(usize),
}

/// A row as a message.
pub struct RowMessage {
    pub record: Record,
    /// The key that [`Devices::key`] gives the row.
    pub device: u64,
    /// The number in each field of the row, if it has one.
    pub numbers: Vec<Option<Decimal>>,
}

impl MessagePlan {
    /// Assigns the sample's columns. Fails if the policy needs a column that the file lacks.
    pub fn plan(
        sample: &Sample,
        times: &TimeColumns,
        policy: &Policy,
        notes: &mut Notes,
    ) -> Result<Self, FileError> {
        let mut claims = ClaimedColumns { sample, taken: [&times.columns[..], &times.repeats].concat() };
        let time_columns = claims.taken.len();
        let topic = topic_parts(&policy.topic, &mut claims)?;
        let mut nesting = Vec::new();
        for (key, dimension) in policy.row_steps() {
            nesting.push(dimension.map_or(Ok(Part::Fixed(key.into())), |name| claims.cell(name, "rows"))?);
        }
        let root = policy.root.iter().flat_map(|paths| &paths.0).next().filter(|path| !path.is_empty());
        nesting.extend(root.cloned().map(Part::Fixed));
        let mut envelope = Vec::new();
        for (name, path) in &policy.dimensions.0 {
            match claims.find(name)?.or(claims.find(path)?) {
                Some(index) => envelope.push((json_string(path), index)),
                // The decoder fills in the default, so the file needs no column for it.
                None if policy.defaults.get(name).is_some() => {}
                None => return Err(claims.missing(name, "dimensions")),
            }
        }
        let devices = Devices::new(claims.taken[time_columns..].to_vec());
        let qualities = policy.quality_fields().iter().map(String::as_str);
        for path in policy.dedupe.as_deref().into_iter().chain([MESSAGE_ID_FIELD]).chain(qualities) {
            envelope.extend(claims.find(path)?.map(|index| (json_string(path), index)));
        }

        let is_free = |index: &usize| !claims.taken.contains(index);
        let columns = (0..sample.header.cells.len()).filter(is_free);
        let (mut unnamed, named): (Vec<_>, Vec<_>) =
            columns.partition(|&index| sample.header.cell(index).is_empty());
        if unnamed.first() == Some(&0) && sample.column(0).next().is_some() {
            notes.assume("the first column has no name, and is left out");
            unnamed.remove(0);
        }
        let fields = fields::plan(sample, &named, &devices, policy, notes)?;
        Ok(Self {
            policy: policy.clone(),
            devices,
            topic,
            envelope,
            nesting,
            qualifiers: fields.iter().filter_map(|field| Qualifier::of(field, sample)).collect(),
            fields,
            unnamed,
            header: sample.header.clone(),
        })
    }

    /// Returns the message for one row, or what is wrong with the row.
    pub fn write(&mut self, row: &CsvRow, time: Time, notes: &mut Notes) -> Result<RowMessage, FileError> {
        if let Some(&index) = self.unnamed.iter().find(|&&index| !row.cell(index).is_empty()) {
            let cause = format!(
                "{} is in column {}, which has no name in the header",
                excerpt(row.cell(index)),
                index + 1
            );
            return Err(
                FileError::at(row.line, cause).with_remedies([remedies::named_columns(&self.header, row)])
            );
        }
        let time_field = self.policy.time_field.as_ref().and_then(|paths| paths.0.first());
        let time_key = json_string(time_field.map_or("time", String::as_str));
        let mut json = format!("{{{time_key}:\"{}\"", rfc3339(time));
        for (key, index) in self.envelope.iter().filter(|(_, index)| !row.cell(*index).is_empty()) {
            begin_member(&mut json, key);
            json.push_str(&json_string(row.cell(*index)));
        }
        for part in &self.nesting {
            begin_member(&mut json, &json_string(part.text(row)));
            json.push('{');
        }
        let device = self.devices.key(row);
        self.qualifiers.retain_mut(|qualifier| !qualifier.notes_row(row, device, &self.policy, notes));
        let mut numbers = vec![None; self.fields.len()];
        for (field, number) in self.fields.iter_mut().zip(&mut numbers) {
            if row.cell(field.index).is_empty() {
                continue;
            }
            let value = field.read(row, device, &self.policy, notes)?;
            if let Raw::Number(value) = value {
                *number = Some(value);
            }
            begin_member(&mut json, &field.key);
            match value {
                Raw::Number(number) => write!(json, "{number}"),
                Raw::Flag(flag) => write!(json, "{flag}"),
                Raw::Text(text) => json.write_str(&json_string(text)),
                _ => json.write_str("null"),
            }
            .expect("a String takes any text");
        }
        json.extend(std::iter::repeat_n('}', self.nesting.len() + 1));
        let topic = self.topic(row, notes)?;
        let record = Record { topic, payload: json.into_bytes(), time, retain: false, line: row.line };
        Ok(RowMessage { record, device, numbers })
    }

    /// Returns the row's topic, which must be valid and match the policy's.
    fn topic(&self, row: &CsvRow, notes: &mut Notes) -> Result<String, FileError> {
        for part in &self.topic {
            let Part::Cell(_, name) = part else { continue };
            let cell = part.text(row);
            if !fits_topic_level(cell) {
                let cause = format!(
                    "{} cannot fill the topic's level {{{name}}}, which may not hold /, +, # or a control character",
                    excerpt(cell)
                );
                let remedy = remedies::dimension_out_of_topic(&self.policy, name);
                return Err(FileError::at(row.line, cause).with_remedies([remedy]));
            }
            if cell.is_empty() {
                notes.tally(
                    "empty cells that fill a level of the topic, kept as a dimension with no text",
                    row.line,
                );
            }
        }
        let topic = self.topic.iter().map(|part| part.text(row)).collect::<Vec<_>>().join("/");
        let is_valid =
            (1..=usize::from(u16::MAX)).contains(&topic.len()) && topic.split('/').all(fits_topic_level);
        if is_valid && self.policy.topic.matches(&topic) {
            Ok(topic)
        } else {
            let cause = format!(
                "the row's topic would be {}, which the policy's stream cannot receive",
                excerpt(&topic)
            );
            Err(FileError::at(row.line, cause))
        }
    }
}

impl Part {
    fn text<'a>(&'a self, row: &'a CsvRow) -> &'a str {
        match self {
            Self::Fixed(text) => text,
            Self::Cell(index, _) | Self::WholeTopic(index) => row.cell(*index),
        }
    }
}

pub fn fits_topic_level(cell: &str) -> bool {
    !cell.contains(|c: char| c.is_control() || matches!(c, '/' | '+' | '#'))
}

/// Appends a JSON key and its colon, after a comma unless the object has just been opened.
fn begin_member(json: &mut String, key: &str) {
    json.extend([if json.ends_with('{') { "" } else { "," }, key, ":"]);
}

/// Keeps track of the columns that are something other than a field.
struct ClaimedColumns<'a> {
    sample: &'a Sample,
    taken: Vec<usize>,
}

impl ClaimedColumns<'_> {
    /// Returns the index of the column `name`, if there is one, and marks it as taken.
    fn find(&mut self, name: &str) -> Result<Option<usize>, FileError> {
        let index = headers::find(&self.sample.header, name)?;
        self.taken.extend(index);
        Ok(index)
    }

    /// Takes the column `name`, which the policy's setting `key` requires.
    fn cell(&mut self, name: &str, key: &str) -> Result<Part, FileError> {
        Ok(Part::Cell(self.find(name)?.ok_or_else(|| self.missing(name, key))?, name.into()))
    }

    fn missing(&self, name: &str, key: &str) -> FileError {
        let listed = self.sample.listed();
        let cause = format!(
            "the policy's {key} needs a column \"{name}\", but the columns are {listed}; change one or the other"
        );
        FileError::at(self.sample.header.line, cause)
    }
}

/// Returns the source of each level of the topic. A pattern with an unnamed wildcard takes the whole topic
/// from the file's `topic` column, if there is one.
fn topic_parts(pattern: &TopicPattern, claims: &mut ClaimedColumns<'_>) -> Result<Vec<Part>, FileError> {
    let has_wildcard = pattern.levels().iter().any(|level| matches!(level, Level::Any | Level::Rest));
    let mut parts = Vec::new();
    if has_wildcard
        && pattern.names().all(|name| name != "topic")
        && let Some(index) = claims.find("topic")?
    {
        for name in pattern.names() {
            claims.find(name)?;
        }
        return Ok(vec![Part::WholeTopic(index)]);
    }
    for level in pattern.levels() {
        parts.push(match level {
            Level::Literal(text) => Part::Fixed(text.clone()),
            Level::Named(name) => claims.cell(name, "topic")?,
            Level::Any | Level::Rest => Part::Fixed(ANY_LEVEL.into()),
        });
    }
    Ok(parts)
}

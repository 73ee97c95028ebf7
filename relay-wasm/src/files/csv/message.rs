//! Writes a row as the topic and JSON from which the same policy reads it back.

use std::fmt::Write;

use weir_cdm::policy::{Literal, MESSAGE_ID_FIELD, Policy};
use weir_cdm::time::{Time, rfc3339};
use weir_cdm::topic::{Level, TopicPattern};

use super::cells::{Column, Content};
use super::headers;
use super::sample::Sample;
use super::table::Row;
use super::times::Times;
use crate::files::notes::Notes;
use crate::files::{FileError, Record, json_string, shown};
use crate::payload::names::Rules;
use crate::payload::text::Raw;

/// Fills a wildcard for which the file has no column.
const ANY_LEVEL: &str = "csv";

pub struct Messages {
    pattern: TopicPattern,
    topic: Vec<Part>,
    /// Dimensions and ids, each with its key as JSON. They go beside the time.
    envelope: Vec<(String, usize)>,
    /// The keys under which the policy's `rows` and `root` look for the fields.
    nesting: Vec<Part>,
    fields: Vec<Field>,
    /// Columns with no name, which must stay empty.
    unnamed: Vec<usize>,
    delimiter: u8,
}

enum Part {
    Fixed(String),
    /// A column's index, and the dimension that it fills.
    Cell(usize, String),
    WholeTopic(usize),
}

struct Field {
    index: usize,
    name: String,
    key: String,
    column: Column,
    sentinels: Vec<String>,
}

impl Messages {
    pub fn plan(
        sample: &Sample,
        times: &Times,
        policy: &Policy,
        notes: &mut Notes,
    ) -> Result<Self, FileError> {
        let mut claims = Claims { sample, taken: [&times.columns[..], &times.repeats].concat() };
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
                None if policy.defaults.get(name).is_some() => {}
                None => return Err(claims.missing(name, "dimensions")),
            }
        }
        for id in policy.dedupe.as_deref().into_iter().chain([MESSAGE_ID_FIELD]) {
            envelope.extend(claims.find(id)?.map(|index| (json_string(id), index)));
        }

        let is_free = |index: &usize| !claims.taken.contains(index);
        let columns = (0..sample.header.cells.len()).filter(is_free);
        let (mut unnamed, named): (Vec<_>, Vec<_>) =
            columns.partition(|&index| sample.header.cell(index).is_empty());
        if unnamed.first() == Some(&0) && sample.column(0).next().is_some() {
            notes.assume("the first column has no name, and is left out");
            unnamed.remove(0);
        }
        let fields = fields(sample, &named, policy, notes)?;
        Ok(Self {
            pattern: policy.topic.clone(),
            topic,
            envelope,
            nesting,
            fields,
            unnamed,
            delimiter: sample.delimiter,
        })
    }

    pub fn write(&mut self, row: &Row, time: Time, notes: &mut Notes) -> Result<Record, String> {
        if let Some(&index) = self.unnamed.iter().find(|&&index| !row.cell(index).is_empty()) {
            return Err(format!(
                "{} is in column {}, which has no name in the header",
                shown(row.cell(index)),
                index + 1
            ));
        }
        let mut json = format!("{{\"time\":\"{}\"", rfc3339(time));
        for (key, index) in self.envelope.iter().filter(|(_, index)| !row.cell(*index).is_empty()) {
            begin_member(&mut json, key);
            json.push_str(&json_string(row.cell(*index)));
        }
        for part in &self.nesting {
            begin_member(&mut json, &json_string(part.text(row)));
            json.push('{');
        }
        for field in self.fields.iter_mut().filter(|field| !row.cell(field.index).is_empty()) {
            let cell = row.cell(field.index);
            let is_sentinel = field.sentinels.iter().any(|sentinel| sentinel == cell);
            let value = if is_sentinel {
                Raw::Absent
            } else {
                field.column.read(cell, &field.name, self.delimiter)?
            };
            if value == Raw::Refused {
                notes.tally("words in columns of numbers, taken as no reading", row.line);
            }
            begin_member(&mut json, &field.key);
            match value {
                Raw::Number(number) => write!(json, "{number}"),
                Raw::Flag(flag) => write!(json, "{flag}"),
                Raw::Text(text) => json.write_str(&json_string(text)),
                Raw::Absent | Raw::Refused => json.write_str("null"),
            }
            .expect("a String takes any text");
        }
        json.extend(std::iter::repeat_n('}', self.nesting.len() + 1));
        Ok(Record {
            topic: self.topic(row, notes)?,
            payload: json.into_bytes(),
            time,
            retain: false,
            line: row.line,
        })
    }

    fn topic(&self, row: &Row, notes: &mut Notes) -> Result<String, String> {
        for part in &self.topic {
            let (Part::Cell(_, name), cell) = (part, part.text(row)) else { continue };
            if !fits_topic_level(cell) {
                return Err(format!(
                    "{} cannot fill the topic's level {{{name}}}, which may not hold /, +, # or a control character; take that level out of the topic and set dimensions = [\"{name}\"]",
                    shown(cell)
                ));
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
        if is_valid && self.pattern.matches(&topic) {
            Ok(topic)
        } else {
            Err(format!(
                "the row's topic would be {}, which the policy's stream cannot receive",
                shown(&topic)
            ))
        }
    }
}

impl Part {
    fn text<'a>(&'a self, row: &'a Row) -> &'a str {
        match self {
            Self::Fixed(text) => text,
            Self::Cell(index, _) | Self::WholeTopic(index) => row.cell(*index),
        }
    }
}

pub fn fits_topic_level(cell: &str) -> bool {
    !cell.contains(|c: char| c.is_control() || matches!(c, '/' | '+' | '#'))
}

fn begin_member(json: &mut String, key: &str) {
    json.extend([if json.ends_with('{') { "" } else { "," }, key, ":"]);
}

/// Keeps track of the columns that are something other than a field.
struct Claims<'a> {
    sample: &'a Sample,
    taken: Vec<usize>,
}

impl Claims<'_> {
    fn find(&mut self, name: &str) -> Result<Option<usize>, FileError> {
        let index = headers::find(&self.sample.header, name)?;
        self.taken.extend(index);
        Ok(index)
    }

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

fn topic_parts(pattern: &TopicPattern, claims: &mut Claims<'_>) -> Result<Vec<Part>, FileError> {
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

fn fields(
    sample: &Sample,
    columns: &[usize],
    policy: &Policy,
    notes: &mut Notes,
) -> Result<Vec<Field>, FileError> {
    let mut names = headers::field_names(&sample.header, policy)?;
    // With `measure_name`, the policy's rules go by names that differ from row to row.
    let mut rules = Rules::new(policy).filter(|_| policy.measure_name.is_none());
    let (mut fields, mut measures) = (Vec::<Field>::new(), Vec::new());
    for &index in columns {
        let mut name = std::mem::take(&mut names[index]);
        // The decoder would take these for a second time.
        if ["time", "timestamp", "ts"].contains(&name.to_lowercase().as_str()) {
            name.push('_');
        }
        if fields.iter().any(|field| field.name == name) {
            return Err(FileError::at(
                sample.header.line,
                format!("two columns are named {}; rename one", shown(&name)),
            ));
        }
        let rule = match rules.as_mut().map(|rules| rules.get(&name)) {
            Some(None) => continue,
            rule => rule.flatten(),
        };
        let sentinels: Vec<String> = (rule.iter().flat_map(|rule| &rule.sentinels))
            .filter_map(|sentinel| if let Literal::Text(text) = sentinel { Some(text.clone()) } else { None })
            .collect();
        let mut column =
            Column::examine(sample.column(index).filter(|cell| sentinels.iter().all(|known| known != cell)));
        let measure = rule.map_or(&name, |rule| &rule.name);
        if rule.is_some_and(|rule| rule.is_state) {
            column.content = Content::Text;
        } else if policy
            .tolerance
            .entry(measure)
            .is_some_and(|(key, tolerance)| key == measure && !tolerance.is_lossless())
        {
            column.content = Content::Numbers;
        } else if column.content == Content::Text
            && sample.column(index).all(|cell| cell.starts_with(char::is_numeric))
        {
            notes.assume(&format!(
                "the column {} is kept as text, since its cells are not plain numbers",
                shown(&name)
            ));
        }
        measures.push(measure.clone());
        fields.push(Field { index, key: json_string(&name), name, column, sentinels });
    }
    settle_marks(&mut fields, policy);
    for (name, _) in policy.tolerance.iter().filter(|_| policy.measure_name.is_none()) {
        if !name.contains(['*', '?']) && measures.iter().all(|measure| measure != name) {
            notes.assume(&format!(
                "the policy has a tolerance for \"{name}\", and the file has no such column"
            ));
        }
    }
    Ok(fields)
}

/// A column that does not show its decimal mark has the one on which the others agree.
fn settle_marks(fields: &mut [Field], policy: &Policy) {
    let mut shown = fields.iter().filter_map(|field| field.column.mark);
    let agreed = shown.next().filter(|&first| shown.all(|mark| mark == first));
    for Field { column, .. } in fields {
        column.mark = policy.csv.decimal_mark.or(column.mark).or(agreed);
    }
}

//! Finds the delimiter and the header of a CSV file.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use weir_cdm::policy::Policy;

use super::headers::{self, HINTS_AT_TIME};
use super::table::{CsvRow, first_rows};
use super::{cells, remedies};
use crate::files::{FileError, Remedy};

/// How many rows are searched for the header.
const MAX_HEADER_SEARCH_ROWS: usize = 100;
/// How far below a header its first reading may be, since rows of units may come between.
const MAX_ROWS_TO_READING: usize = 3;
pub const MAX_COLUMNS: usize = 4_096;

/// What a file's rows are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// Readings, each with a time.
    Readings,
    /// The rows of a static table, which may be all text.
    Facts,
}

pub struct Layout {
    pub delimiter: u8,
    /// The names as the file or `csv.columns` has them. Its line is 0 if the file has no header.
    pub header: CsvRow,
}

/// How much a row looks like the header. Scores compare field by field, and the greatest wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct HeaderScore {
    /// Whether a cell has a usual name of a time column.
    names_time: bool,
    /// Whether at least half the rows below are no wider than this one.
    covers_rows: bool,
    /// In a static table, the number of rows below that have as many cells.
    equal_rows: usize,
    /// The number of cells that could be names.
    words: usize,
}

/// A row that could be the header, if the file has this delimiter.
struct Candidate {
    score: HeaderScore,
    /// The line of the first row with a time, if that follows closely.
    first_reading: Option<u64>,
    layout: Layout,
}

impl Layout {
    /// Tries each possible delimiter and header row in `head`, and takes the pair that scores best.
    pub fn find(head: &[u8], policy: &Policy, content: Content) -> Result<Self, FileError> {
        let delimiters = match (policy.csv.delimiter, head) {
            (Some(delimiter), _) => vec![delimiter as u8],
            (None, [b's', b'e', b'p', b'=', delimiter, b'\n', ..]) => vec![*delimiter],
            (None, _) => b",;\t|".to_vec(),
        };
        let layout = match policy.csv_columns() {
            Some(names) => Self::declared(head, &delimiters, names, policy)?,
            None => match best(candidates(head, &delimiters, policy, content)?) {
                Some(layout) => layout,
                // A table may have a single column, whose name is then the first row.
                None if content == Content::Facts && policy.csv.header_line.is_none() => {
                    let rows = first_rows(head, delimiters[0], MAX_HEADER_SEARCH_ROWS)?;
                    let header = rows.into_iter().find(|row| !is_code_fence(row));
                    let header = header.ok_or_else(|| FileError::whole("the file has no rows"))?;
                    Self { delimiter: delimiters[0], header }
                }
                None => return Err(no_header(head, &delimiters, policy)?),
            },
        };
        if layout.header.cells.len() > MAX_COLUMNS {
            return Err(FileError::at(
                layout.header.line,
                format!("there are more than {MAX_COLUMNS} columns"),
            ));
        }
        Ok(layout)
    }

    /// Returns the layout of a file whose columns the policy names, with the delimiter under which most rows fit.
    fn declared(
        head: &[u8],
        delimiters: &[u8],
        names: &[String],
        policy: &Policy,
    ) -> Result<Self, FileError> {
        if names.iter().all(String::is_empty) {
            return Err(FileError::whole("csv.columns names no column; list them in the file's order"));
        }
        let mut scores = Vec::new();
        for &delimiter in delimiters {
            let rows = first_rows(head, delimiter, MAX_HEADER_SEARCH_ROWS)?;
            let split = rows.iter().filter(|row| row.cells.len() > 1);
            let fitting =
                rows.iter().filter(|row| (row.filled_width()..=row.cells.len()).contains(&names.len()));
            let timed = fitting.clone().filter(|row| cells::has_time(row));
            scores.push(([timed.count(), fitting.count(), split.count()], delimiter));
        }
        let delimiter = scores.iter().max_by_key(|score| score.0).map_or(b',', |score| score.1);
        let line = policy.csv.header_line.unwrap_or(0);
        Ok(Self { delimiter, header: CsvRow { line, cells: names.iter().collect(), is_legacy_text: false } })
    }
}

/// Returns whether the row is what a table that was pasted from Markdown may begin or end with.
pub fn is_code_fence(row: &CsvRow) -> bool {
    row.cell(0).starts_with("```")
}

fn candidates(
    head: &[u8],
    delimiters: &[u8],
    policy: &Policy,
    content: Content,
) -> Result<Vec<Candidate>, FileError> {
    let mut candidates = Vec::new();
    let mut lines_with_times = BTreeSet::new();
    for &delimiter in delimiters {
        let max_rows = policy.csv.header_line.map_or(MAX_HEADER_SEARCH_ROWS, |_| usize::MAX);
        let rows = first_rows(head, delimiter, max_rows)?;
        for (index, row) in rows.iter().enumerate() {
            let (above, below) = (&rows[..index], &rows[index + 1..]);
            let score = match (policy.csv.header_line, content) {
                (Some(line), _) => (row.line == line)
                    .then(|| HeaderScore { words: row.filled().count(), ..Default::default() }),
                (None, Content::Readings) if cells::has_time(row) => {
                    lines_with_times.insert(row.line);
                    None
                }
                (None, Content::Readings) => readings_score(row, below, policy),
                (None, Content::Facts) => facts_score(row, above, below),
            };
            let mut near_rows =
                below.iter().take(MAX_ROWS_TO_READING).filter(|_| content == Content::Readings);
            candidates.extend(score.map(|score| Candidate {
                score,
                first_reading: near_rows.find(|next| cells::has_time(next)).map(|next| next.line),
                layout: Layout { delimiter, header: row.clone() },
            }));
        }
    }
    // A reading looks like words when it is split in the wrong places, such as at its decimal commas.
    candidates.retain(|it| it.score.names_time || !lines_with_times.contains(&it.layout.header.line));
    Ok(candidates)
}

/// Returns the candidate that scores best, unless an earlier one heads readings with the same time columns. The
/// best is then a later header of a file whose columns change.
fn best(mut candidates: Vec<Candidate>) -> Option<Layout> {
    let order = |it: &Candidate| (Reverse(it.score), it.layout.header.line, it.layout.delimiter == b',');
    let best = (0..candidates.len()).min_by_key(|&index| order(&candidates[index]))?;
    let Layout { delimiter, header } = &candidates[best].layout;
    let header = headers::distinct_names(header);
    let mut time_names: Vec<_> =
        header.filled().filter(|name| headers::usual_time_rank(name) <= HINTS_AT_TIME).collect();
    if time_names.is_empty() {
        time_names.push(header.cell(0));
    }
    let is_earlier_header = |other: &Candidate| {
        let names = headers::distinct_names(&other.layout.header);
        let has = |wanted: &&str| names.filled().any(|name| headers::is_same_column(name, wanted));
        other.first_reading.is_some_and(|line| line < header.line)
            && other.layout.delimiter == *delimiter
            && time_names.iter().all(has)
    };
    let first = candidates[..best].iter().position(is_earlier_header).unwrap_or(best);
    Some(candidates.swap_remove(first).layout)
}

/// Scores a row with no time as the header of readings, or returns `None` if it cannot be one. Rows of titles,
/// group names or units score lower, because they have fewer words or name no time.
fn readings_score(row: &CsvRow, below: &[CsvRow], policy: &Policy) -> Option<HeaderScore> {
    let words = row.filled().filter(|cell| !cells::is_number(cell)).count();
    if row.filled().count() < 2 || words == 0 {
        return None;
    }
    let names_time = row.filled().any(|cell| headers::time_rank(cell, policy) < HINTS_AT_TIME);
    Some(HeaderScore { names_time, covers_rows: covers(row, below), equal_rows: 0, words })
}

/// Scores a row as the header of a static table. A row of facts may be all words too, so only titles are passed
/// over: rows with one cell, with a label such as `Exported:`, or with fewer cells than a later row of words.
fn facts_score(row: &CsvRow, above: &[CsvRow], below: &[CsvRow]) -> Option<HeaderScore> {
    let is_title = |row: &CsvRow| row.filled().count() < 2 || row.cell(0).ends_with(':');
    let words = row.filled().filter(|cell| !cells::is_number(cell) && !cells::is_time(cell)).count();
    let mut earlier = above.iter().filter(|other| !is_title(other));
    let is_first = earlier.clone().next().is_none();
    let widens = words == row.filled_width() && earlier.all(|other| other.cells.len() < words);
    if is_title(row) || words == 0 || !(is_first || widens) {
        return None;
    }
    let equal_rows = below.iter().filter(|next| next.cells.len() == row.cells.len()).count();
    Some(HeaderScore {
        names_time: false,
        covers_rows: covers(row, below) && (is_first || equal_rows > 0),
        equal_rows,
        words,
    })
}

fn covers(row: &CsvRow, below: &[CsvRow]) -> bool {
    below.iter().filter(|next| next.filled_width() > row.cells.len()).count() * 2 <= below.len()
}

/// Returns the error for a file in which no header is found, with names for the cells of its first reading.
fn no_header(head: &[u8], delimiters: &[u8], policy: &Policy) -> Result<FileError, FileError> {
    if let Some(line) = policy.csv.header_line {
        return Ok(FileError::whole(format!("csv.header_line is {line}, and no row begins on that line")));
    }
    let mut readings = Vec::new();
    for &delimiter in delimiters {
        let rows = first_rows(head, delimiter, MAX_HEADER_SEARCH_ROWS)?;
        readings.extend(rows.into_iter().find(|row| row.filled().count() > 1 && cells::has_time(row)));
    }
    let remedy = if let Some(row) = readings.iter().max_by_key(|row| row.filled_width()) {
        let mut names: Vec<_> = (0..row.filled_width()).map(remedies::placeholder).collect();
        let first = row.cells.iter().position(cells::is_time_or_epoch).unwrap_or(0);
        names[first] = "time".into();
        let next = row.cell(first + 1);
        if cells::is_date(row.cell(first)) && cells::is_time(next) && !cells::is_date(next) {
            names[first] = "date".into();
            names[first + 1] = "time".into();
        }
        Some(remedies::columns("The file has no header. Put your own names in the list.", 0, &names))
    } else {
        let with_spaces = best(candidates(head, b" ", policy, Content::Readings)?);
        with_spaces.map(|_| Remedy::new("Spaces separate the cells.", "csv.delimiter = \" \""))
    };
    Ok(FileError::whole("no line names the columns, as time,device,flow would").with_remedies(remedy))
}

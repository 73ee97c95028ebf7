//! Finds the delimiter and the header of a CSV file, and keeps its first rows, from which the rest of its
//! layout is worked out.

use std::cmp::Reverse;

use weir_cdm::policy::Policy;

use super::table::{CsvRow, RowReader};
use super::{cells, headers};
use crate::files::source::TextSource;
use crate::files::{FileError, excerpt};

/// How many rows are searched for the header.
const MAX_HEADER_SEARCH_ROWS: usize = 100;
const MAX_COLUMNS: usize = 4_096;

pub struct Sample {
    pub delimiter: u8,
    pub header: CsvRow,
    /// The rows below the header.
    pub rows: Vec<CsvRow>,
}

/// How much a row looks like the header. Scores compare field by field, and the greatest wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HeaderScore {
    /// Whether a cell has a usual name of a time column.
    names_time: bool,
    /// Whether at least half the rows below are no wider than this one.
    covers_rows: bool,
    /// The number of cells that could be names.
    words: usize,
}

/// A row that could be the header, if the file has this delimiter.
struct Candidate {
    score: HeaderScore,
    delimiter: u8,
    header: CsvRow,
}

impl Sample {
    /// Tries each possible delimiter and header row in `head`, and takes the pair that scores best.
    pub fn take(head: &[u8], policy: &Policy) -> Result<Self, FileError> {
        let delimiters = match (policy.csv.delimiter, head) {
            (Some(delimiter), _) => vec![delimiter as u8],
            (None, [b's', b'e', b'p', b'=', delimiter, b'\n', ..]) => vec![*delimiter],
            (None, _) => b",;\t|".to_vec(),
        };
        let mut candidates = Vec::new();
        for delimiter in delimiters {
            let rows = read_rows(
                head,
                delimiter,
                policy.csv.header_line.map_or(MAX_HEADER_SEARCH_ROWS, |_| usize::MAX),
            )?;
            for (index, row) in rows.iter().enumerate() {
                let score = match policy.csv.header_line {
                    Some(line) => (row.line == line).then(|| HeaderScore {
                        names_time: false,
                        covers_rows: false,
                        words: row.filled().count(),
                    }),
                    None => header_score(row, &rows[index + 1..], policy),
                };
                candidates.extend(score.map(|score| Candidate { score, delimiter, header: row.clone() }));
            }
        }
        let best =
            candidates.into_iter().min_by_key(|candidate| (Reverse(candidate.score), candidate.header.line));
        let Candidate { delimiter, mut header, .. } = best.ok_or_else(|| {
            FileError::whole(
                "no line names the columns, as time,device,flow would; add one, or set delimiter or header_line under [csv]",
            )
        })?;
        if header.cells.len() > MAX_COLUMNS {
            return Err(FileError::at(header.line, format!("there are more than {MAX_COLUMNS} columns")));
        }
        // Some loggers write their header as a comment.
        if let Some(first) = header.cell(0).strip_prefix('#').filter(|rest| !rest.is_empty()) {
            header.cells = [first.trim_start()].into_iter().chain(header.cells.iter().skip(1)).collect();
        }
        let mut rows = read_rows(head, delimiter, usize::MAX)?;
        rows.retain(|row| row.line > header.line && row.cells != header.cells);
        if rows.is_empty() {
            // An unclosed quote in the first row is the likelier cause, and reading on reports it.
            let encoding = None;
            let mut table = RowReader::new(TextSource::open(head, encoding)?, delimiter);
            while table.read(&mut CsvRow::default())? {}
            return Err(FileError::at(header.line, "there are no rows below this header"));
        }
        Ok(Self { delimiter, header, rows })
    }

    /// Returns the cells of a column that are not empty.
    pub fn column(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().map(move |row| row.cell(column)).filter(|cell| !cell.is_empty())
    }

    /// Returns the header's first names as a list for an error message.
    pub fn listed(&self) -> String {
        self.header.filled().take(20).map(excerpt).collect::<Vec<_>>().join(", ")
    }
}

/// Returns the first rows. It stops quietly at an error, which may only be due to where the sample ends.
/// Reading the whole file reports a real one.
fn read_rows(head: &[u8], delimiter: u8, max_rows: usize) -> Result<Vec<CsvRow>, FileError> {
    let encoding = None;
    let mut table = RowReader::new(TextSource::open(head, encoding)?, delimiter);
    let mut rows = Vec::new();
    let mut row = CsvRow::default();
    while rows.len() < max_rows && table.read(&mut row) == Ok(true) {
        rows.push(row.clone());
    }
    Ok(rows)
}

/// Scores a row as a header, or returns `None` if it cannot be one. Rows of titles, group names or units
/// score lower, because they have fewer words or name no time.
fn header_score(row: &CsvRow, below: &[CsvRow], policy: &Policy) -> Option<HeaderScore> {
    let words = row.filled().filter(|cell| !cells::is_number(cell)).count();
    let is_epoch = |cell: &str| cell.len() >= 10 && cells::is_number(cell);
    if row.filled().count() < 2
        || words == 0
        || row.filled().any(|cell| cells::is_time(cell) || is_epoch(cell))
    {
        return None;
    }
    let overflows = below.iter().filter(|next| next.filled_width() > row.cells.len()).count();
    let names_time = row.filled().any(|cell| headers::time_rank(cell, policy) < headers::HINTS_AT_TIME);
    Some(HeaderScore { names_time, covers_rows: overflows * 2 <= below.len(), words })
}

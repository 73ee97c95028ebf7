//! The start of a file, from which its layout is worked out.

use std::cmp::Reverse;

use weir_cdm::policy::Policy;

use super::table::{Row, Table};
use super::{cells, headers, times};
use crate::files::source::Source;
use crate::files::{FileError, shown};

/// How far down a header is looked for.
const HEADER_ROWS: usize = 100;
const MOST_COLUMNS: usize = 4_096;

pub struct Sample {
    pub delimiter: u8,
    pub header: Row,
    /// The rows below the header.
    pub rows: Vec<Row>,
}

impl Sample {
    pub fn take(head: &[u8], policy: &Policy) -> Result<Self, FileError> {
        let delimiters = match (policy.csv.delimiter, head) {
            (Some(delimiter), _) => vec![delimiter as u8],
            (None, [b's', b'e', b'p', b'=', delimiter, b'\n', ..]) => vec![*delimiter],
            (None, _) => b",;\t|".to_vec(),
        };
        let mut candidates = Vec::new();
        for delimiter in delimiters {
            let rows =
                read_rows(head, delimiter, policy.csv.header_line.map_or(HEADER_ROWS, |_| usize::MAX))?;
            for (index, row) in rows.iter().enumerate() {
                let score = match policy.csv.header_line {
                    Some(line) => (row.line == line).then(|| (false, false, row.filled().count())),
                    None => header_score(row, &rows[index + 1..], policy),
                };
                candidates.extend(score.map(|score| ((Reverse(score), row.line), delimiter, row.clone())));
            }
        }
        let (_, delimiter, mut header) = candidates.into_iter().min_by_key(|(rank, ..)| *rank).ok_or_else(|| {
            FileError::whole(
                "no line names the columns, as time,device,flow would; add one, or set delimiter or header_line under [csv]",
            )
        })?;
        if header.cells.len() > MOST_COLUMNS {
            return Err(FileError::at(header.line, format!("there are more than {MOST_COLUMNS} columns")));
        }
        // Some loggers write their header as a comment.
        if let Some(first) = header.cell(0).strip_prefix('#').filter(|rest| !rest.is_empty()) {
            header.cells = [first.trim_start()].into_iter().chain(header.cells.iter().skip(1)).collect();
        }
        let mut rows = read_rows(head, delimiter, usize::MAX)?;
        rows.retain(|row| row.line > header.line && row.cells != header.cells);
        if rows.is_empty() {
            // An unclosed quote in the first row is the likelier cause.
            let mut table = Table::new(Source::open(head, None)?, delimiter);
            while table.read(&mut Row::default())? {}
            return Err(FileError::at(header.line, "there are no rows below this header"));
        }
        Ok(Self { delimiter, header, rows })
    }

    /// The cells of a column that have anything in them.
    pub fn column(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().map(move |row| row.cell(column)).filter(|cell| !cell.is_empty())
    }

    /// The header's names, for an error.
    pub fn listed(&self) -> String {
        self.header.filled().take(20).map(shown).collect::<Vec<_>>().join(", ")
    }
}

/// Stops at a fault, which may only be the sample's end. The full reading reports a real one.
fn read_rows(head: &[u8], delimiter: u8, most: usize) -> Result<Vec<Row>, FileError> {
    let mut table = Table::new(Source::open(head, None)?, delimiter);
    let (mut rows, mut row) = (Vec::new(), Row::default());
    while rows.len() < most && table.read(&mut row) == Ok(true) {
        rows.push(row.clone());
    }
    Ok(rows)
}

/// How much a row looks like the header. Titles, group names and units have fewer words or name no time.
fn header_score(row: &Row, below: &[Row], policy: &Policy) -> Option<(bool, bool, usize)> {
    let words = row.filled().filter(|cell| !cells::is_number(cell)).count();
    let is_epoch = |cell: &str| cell.len() >= 10 && cells::is_number(cell);
    if row.filled().count() < 2
        || words == 0
        || row.filled().any(|cell| times::is_time(cell) || is_epoch(cell))
    {
        return None;
    }
    let overflows = below.iter().filter(|next| next.filled_width() > row.cells.len()).count();
    let names_time = row.filled().any(|cell| headers::time_rank(cell, policy) < headers::HINTS_AT_TIME);
    Some((names_time, overflows * 2 <= below.len(), words))
}

//! Keeps the first rows of a CSV file, from which what its columns hold is worked out.

use std::io::Read;

use weir_cdm::policy::Policy;

use super::layout::{Content, Layout};
use super::sections::{RowKind, Sections};
use super::table::{CsvRow, RowReader, first_rows};
use super::{cells, headers};
use crate::files::notes::Notes;
use crate::files::source::TextSource;
use crate::files::{FileError, excerpt};

pub struct Sample {
    pub delimiter: u8,
    /// A distinct name for each column of the first header, and then for each that later headers add.
    pub header: CsvRow,
    /// The first header as it is written.
    pub written_header: CsvRow,
    /// The rows below the header, with their cells in its order.
    pub rows: Vec<CsvRow>,
    /// Whether the file has no further rows.
    pub is_whole: bool,
    /// The columns that, by InfluxDB's `#group` annotation, identify a series.
    pub group_key: Vec<usize>,
    /// The state in which reading the file begins.
    pub sections: Sections,
}

impl Sample {
    /// Returns a sample with no rows yet. `replaced` is the file's own header, if `csv.columns` replaces it.
    pub fn new(layout: Layout, replaced: Option<&CsvRow>, policy: &Policy, notes: &mut Notes) -> Self {
        let header = headers::distinct_names(&layout.header);
        for (name, written) in header.cells.iter().zip(&layout.header.cells).skip(1) {
            if name != written {
                let [name, written] = [name, written].map(excerpt);
                notes.assume(&format!(
                    "{written} names more than one column, so a later one is called {name}"
                ));
            }
        }
        Self {
            delimiter: layout.delimiter,
            sections: Sections::new(&header, replaced, policy),
            header,
            written_header: layout.header,
            rows: Vec::new(),
            is_whole: true,
            group_key: Vec::new(),
        }
    }

    /// Takes the rows of a file of readings that are in its first megabyte.
    pub fn take(
        source: &TextSource<impl Read>,
        policy: &Policy,
        notes: &mut Notes,
    ) -> Result<Self, FileError> {
        let head = source.head();
        let layout = Layout::find(head, policy, Content::Readings)?;
        let header_line = layout.header.line;
        let rows = first_rows(head, layout.delimiter, usize::MAX)?;
        let replaced = rows.iter().find(|row| row.line == header_line && policy.csv_columns().is_some());
        let mut sample = Self::new(layout, replaced, policy, notes);
        sample.is_whole = source.is_head_whole();
        sample.add_rows(rows);
        if sample.rows.is_empty() {
            // An unclosed quote in the first row is the likelier cause, and reading on reports it.
            let encoding = None;
            let mut table = RowReader::new(TextSource::open(head, encoding)?, sample.delimiter);
            while table.read(&mut CsvRow::default())? {}
            return Err(FileError::at(header_line, "there are no rows below this header"));
        }
        Ok(sample)
    }

    /// Adds the rows below the header, and the columns that later headers name.
    fn add_rows(&mut self, rows: Vec<CsvRow>) {
        let mut sections = self.sections.clone();
        let mut group = None;
        let mut is_new_section = true;
        for row in rows {
            if row.cell(0) == "#group" {
                group = Some(row.clone());
            }
            if row.line <= self.header.line {
                continue;
            }
            match sections.observe(&row) {
                RowKind::Annotation => {}
                RowKind::Header => is_new_section = true,
                RowKind::Other => {
                    if is_new_section && cells::has_time(&row) {
                        is_new_section = false;
                        sections.add_new_columns(&row);
                        if let Some(group) = group.take() {
                            self.extend_group_key(&sections.arrange(&group).unwrap_or(group));
                        }
                    }
                    self.rows.push(sections.arrange(&row).unwrap_or(row));
                }
            }
        }
        self.header.cells = sections.columns.iter().collect();
        self.sections.columns = sections.columns;
    }

    fn extend_group_key(&mut self, annotation: &CsvRow) {
        for (column, cell) in annotation.cells.iter().enumerate() {
            if cell == "true" && !self.group_key.contains(&column) {
                self.group_key.push(column);
            }
        }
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

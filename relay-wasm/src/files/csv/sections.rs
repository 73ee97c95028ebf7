//! Follows a file that has further headers below its first, as when a logger is set up again or InfluxDB exports
//! several tables. Each header begins a section. Columns are matched by name, so that the rest of the reader sees
//! one table with the columns of all sections.

use csv::StringRecord;
use weir_cdm::policy::Policy;

use super::headers::{self, HINTS_AT_TIME};
use super::layout::MAX_COLUMNS;
use super::table::CsvRow;
use super::{cells, remedies};
use crate::files::{FileError, Remedy, excerpt};

/// The first cells of the rows by which InfluxDB describes the columns of its next table.
const ANNOTATIONS: [&str; 3] = ["#group", "#datatype", "#default"];
/// How many lines below a header may still be part of it, such as a row of units.
const MAX_SUBHEADER_LINES: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowKind {
    Annotation,
    Header,
    Other,
}

#[derive(Clone)]
pub struct Sections {
    /// The columns of all sections, beginning with those of the first.
    pub columns: Vec<String>,
    first_header: CsvRow,
    /// The current section's header.
    header: CsvRow,
    /// The index in `columns` of each column of the current section, if it is there.
    places: Vec<Option<usize>>,
    /// Whether the current section has had a row of data.
    has_data: bool,
    /// Whether `csv.columns` names the first section's columns.
    is_declared: bool,
    /// The file's own header, if `csv.columns` replaces one.
    replaced: Option<StringRecord>,
}

impl Sections {
    /// Begins at the first header, whose names are distinct. `replaced` is the row on that header's line.
    pub fn new(header: &CsvRow, replaced: Option<&CsvRow>, policy: &Policy) -> Self {
        let mut sections = Self {
            columns: header.cells.iter().map(String::from).collect(),
            first_header: header.clone(),
            header: header.clone(),
            places: (0..header.cells.len()).map(Some).collect(),
            has_data: false,
            is_declared: policy.csv_columns().is_some(),
            replaced: replaced.map(|row| row.cells.clone()),
        };
        for name in policy.csv_later_columns() {
            if sections.position(name).is_none() {
                sections.columns.push(name.clone());
            }
        }
        sections
    }

    /// Returns what a row is, and begins a new section if it is a header. Rows must be given in the file's order.
    pub fn observe(&mut self, row: &CsvRow) -> RowKind {
        if ANNOTATIONS.contains(&row.cell(0)) {
            return RowKind::Annotation;
        }
        if row.filled().any(is_stamp) || cells::has_time(row) {
            self.has_data = true;
            return RowKind::Other;
        }
        let header = if self.replaced.as_ref() == Some(&row.cells) {
            CsvRow { line: row.line, ..self.first_header.clone() }
        } else if self.is_header(row) {
            headers::distinct_names(row)
        } else {
            if row.filled().any(cells::is_number) {
                self.has_data = true;
            } else if self.is_before_declared_data() && row.cells.len() == self.header.cells.len() {
                self.replaced.get_or_insert_with(|| row.cells.clone());
            }
            return RowKind::Other;
        };
        self.header = header;
        self.has_data = false;
        self.places = (0..self.header.cells.len()).map(|index| self.place(index)).collect();
        RowKind::Header
    }

    fn is_before_declared_data(&self) -> bool {
        self.is_declared && !self.has_data && self.header.line == self.first_header.line
    }

    /// Returns whether a row that has no time names columns, unlike a row of units, a total or a footer.
    fn is_header(&self, row: &CsvRow) -> bool {
        if row.filled().count() < 2 || row.cells.len() > MAX_COLUMNS || self.is_before_declared_data() {
            return false;
        }
        let row = headers::distinct_names(row);
        let is_known =
            |name: &str| !name.is_empty() && !cells::is_number(name) && self.position(name).is_some();
        let known: Vec<_> = row.cells.iter().enumerate().filter(|(_, name)| is_known(name)).collect();
        let is_close = row.line <= self.header.line + MAX_SUBHEADER_LINES;
        let is_subheader = !self.has_data && (is_close || known.is_empty());
        if is_subheader && known.iter().all(|&(index, name)| name == self.header.cell(index)) {
            return row.cells == self.header.cells;
        }
        let is_words = !row.filled().any(cells::is_number);
        let names_time = row.filled().any(|name| headers::usual_time_rank(name) < HINTS_AT_TIME);
        known.iter().any(|(_, name)| headers::usual_time_rank(name) <= HINTS_AT_TIME)
            || (is_words && (names_time || !known.is_empty()))
    }

    fn position(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|known| known == name);
        exact.or_else(|| self.columns.iter().position(|known| headers::is_same_column(known, name)))
    }

    /// Returns the index in `columns` of a column of the current section.
    fn place(&self, index: usize) -> Option<usize> {
        match self.header.cell(index) {
            "" => self.columns.get(index).is_some_and(String::is_empty).then_some(index),
            name => self.position(name).filter(|&place| {
                // Names that differ only in letter case are two columns if one header has both.
                let known = &self.columns[place];
                known == name || self.header.cells.iter().all(|other| other != known)
            }),
        }
    }

    /// Adds the current section's new columns to `columns`, given its first row of data. A column of times that takes
    /// the place of another is not added, since it is no field. [`Sections::check_time_columns`] reports it.
    pub fn add_new_columns(&mut self, row: &CsvRow) {
        let hints_at_time = |name: &str| headers::usual_time_rank(name) <= HINTS_AT_TIME;
        let lacks_time = (self.first_header.cells.iter().enumerate())
            .any(|(column, name)| hints_at_time(name) && !self.places.contains(&Some(column)));
        for (index, (name, place)) in self.header.cells.iter().zip(&mut self.places).enumerate() {
            let replaces_time = lacks_time && hints_at_time(name) && cells::is_time_or_epoch(row.cell(index));
            if place.is_none() && !name.is_empty() && !replaces_time && self.columns.len() < MAX_COLUMNS {
                *place = Some(self.columns.len());
                self.columns.push(name.into());
            }
        }
    }

    /// Returns the row with its cells in the order of `columns`, or `None` if they are in that order already.
    pub fn arrange(&self, row: &CsvRow) -> Option<CsvRow> {
        if self.places.iter().enumerate().all(|(index, &place)| place == Some(index)) {
            return None;
        }
        let mut cells = vec![""; self.columns.len()];
        for (cell, place) in row.cells.iter().zip(&self.places) {
            if let Some(place) = *place {
                cells[place] = cell;
            }
        }
        Some(CsvRow {
            line: row.line,
            cells: cells.into_iter().collect(),
            is_legacy_text: row.is_legacy_text,
        })
    }

    /// Returns whether a row, as the file has it, lacks cells for its section's last columns.
    pub fn is_short(&self, row: &CsvRow) -> bool {
        row.cells.len() < self.header.filled_width()
    }

    /// Fails if a row has a time, and its section lacks one of the file's time columns.
    pub fn check_time_columns(&self, row: &CsvRow, time_columns: &[usize]) -> Result<(), FileError> {
        match time_columns.iter().find(|&&column| !self.places.contains(&Some(column))) {
            Some(&column) if cells::has_time(row) => Err(FileError::at(
                self.header.line,
                format!(
                    "this header lacks {}, which holds the time in the rows above; split the file at this line",
                    excerpt(&self.columns[column])
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Fails if a row of data, as the file has it, has a cell that is in none of `columns`.
    pub fn check_cells(&self, row: &CsvRow, policy: &Policy) -> Result<(), FileError> {
        let naming = || {
            (self.header.line == self.first_header.line).then(|| remedies::named_columns(&self.header, row))
        };
        row.check_width(&self.header).map_err(|error| error.with_remedies(naming()))?;
        let mut unplaced = (0..self.places.len()).filter(|&index| self.places[index].is_none());
        let Some(index) = unplaced.clone().find(|&index| !row.cell(index).is_empty()) else { return Ok(()) };
        if self.header.cell(index).is_empty() {
            let cause = format!(
                "{} is in column {}, which has no name in the header on line {}; name it there",
                excerpt(row.cell(index)),
                index + 1,
                self.header.line
            );
            return Err(FileError::at(row.line, cause));
        }
        let new: Vec<_> =
            unplaced.by_ref().map(|index| self.header.cell(index)).filter(|name| !name.is_empty()).collect();
        let later = policy.csv_later_columns().iter().map(String::as_str).chain(new.iter().copied());
        let later = format!("csv.later_columns = {}", remedies::list(later));
        let as_dimensions = format!("{later}\n{}", remedies::dimensions_line(policy, &new));
        let cause = format!(
            "this header adds the column {}, which the start of the file does not have",
            excerpt(self.header.cell(index))
        );
        Err(FileError::at(self.header.line, cause).with_remedies([
            Remedy::new("The new columns hold readings.", later),
            Remedy::new("The new columns tell devices apart.", as_dimensions),
        ]))
    }
}

/// Returns whether a cell is a date or an epoch in digits. This is a quick test that nearly every row of data passes.
fn is_stamp(cell: &str) -> bool {
    cell.len() >= 8
        && cell.starts_with(|c: char| c.is_ascii_digit())
        && cell.bytes().all(|byte| byte.is_ascii_digit() || b"-/.:+ TZ".contains(&byte))
}

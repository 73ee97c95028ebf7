//! Formats an answer as CSV, and as a table for a terminal. Devices choose much of the text, so both forms
//! escape it.

use std::fmt::Display;

use unicode_width::UnicodeWidthStr;

use super::{Answer, Bounds, Cell, Report};
use crate::source::MissingState;

/// A table's cells are padded to at most this width, or one long payload would make every line as long.
const MAX_PADDED_WIDTH: usize = 160;

impl Report {
    /// Returns what [`Answer::to_csv`] does. If some rows were filled in, a last column `filled` tells which.
    pub fn to_csv(&self) -> String {
        self.answer.csv(&self.filled)
    }

    /// Returns what [`Answer::to_table`] does, with the filled rows marked and a line for each notice.
    pub fn to_table(&self) -> String {
        let notices = self.notices.iter().map(|notice| escape_controls(notice) + "\n");
        self.answer.table(&self.filled) + &notices.collect::<String>()
    }
}

impl Answer {
    /// Returns the answer as CSV. A column `x` with intervals is followed by `x_low` and `x_high`. If some
    /// rows are only possible, a last column `certain` tells which.
    pub fn to_csv(&self) -> String {
        self.csv(&[])
    }

    /// Returns the answer as an aligned table, followed by a line for each range of missing readings. An
    /// estimate that is not exact is followed by its interval.
    pub fn to_table(&self) -> String {
        self.table(&[])
    }

    fn csv(&self, filled: &[usize]) -> String {
        let has_bounds: Vec<_> = (0..self.columns.len())
            .map(|column| self.column(column).any(|cell| matches!(cell, Cell::Number(_) | Cell::Time(_))))
            .collect();
        let fields = |bounded: bool, all: [String; 3]| all.into_iter().take(if bounded { 3 } else { 1 });
        let header = (self.columns.iter().zip(&has_bounds)).flat_map(|(name, bounded)| {
            fields(*bounded, ["", "_low", "_high"].map(|end| escape_formulas(name) + end))
        });
        let marks = |certain: String, is_filled: String| {
            let certain = (!self.possible.is_empty()).then_some(certain);
            certain.into_iter().chain((!filled.is_empty()).then_some(is_filled))
        };
        let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
        let mut write = |record: Vec<String>| writer.write_record(record).expect("memory takes any record");
        write(header.chain(marks("certain".into(), "filled".into())).collect());
        for (index, row) in self.rows.iter().enumerate() {
            let cells =
                row.iter().zip(&has_bounds).flat_map(|(cell, bounded)| fields(*bounded, csv_fields(cell)));
            let is_filled = filled.binary_search(&index).is_ok();
            write(cells.chain(marks(self.is_certain(index).to_string(), is_filled.to_string())).collect());
        }
        String::from_utf8(writer.into_inner().expect("memory takes any record")).expect("every field is text")
    }

    fn table(&self, filled: &[usize]) -> String {
        let header: Vec<_> = self.columns.iter().map(|name| escape_controls(name)).collect();
        let body: Vec<Vec<_>> = self
            .rows
            .iter()
            .map(|row| row.iter().map(|cell| escape_controls(&display_text(cell))).collect())
            .collect();
        let layout: Vec<_> = (0..header.len())
            .map(|column| {
                let widths =
                    body.iter().chain([&header]).filter_map(|row| row.get(column)).map(|text| text.width());
                (
                    widths.max().unwrap_or(0).min(MAX_PADDED_WIDTH),
                    self.column(column).any(|cell| matches!(cell, Cell::Number(_))),
                )
            })
            .collect();
        let line = |texts: &[String], note: &str| {
            let cells = texts.iter().zip(&layout).map(|(text, (width, numeric))| {
                let padding = " ".repeat(width.saturating_sub(text.width()));
                if *numeric { padding + text } else { format!("{text}{padding}") }
            });
            format!("{}{note}", cells.collect::<Vec<_>>().join("  ")).trim_end().to_owned() + "\n"
        };
        let rule: Vec<_> = layout.iter().map(|(width, _)| "-".repeat(*width)).collect();
        let mut table = line(&header, "") + &line(&rule, "");
        for (index, row) in body.iter().enumerate() {
            let note = match (self.is_certain(index), filled.binary_search(&index).is_ok()) {
                (true, false) => "",
                (true, true) => "  (filled)",
                (false, false) => "  (possible)",
                (false, true) => "  (possible, filled)",
            };
            table += &line(row, note);
        }
        if body.is_empty() {
            table += "(no rows)\n";
        }
        for missing in &self.missing {
            let state = if missing.state == MissingState::Lost { "Lost" } else { "Outstanding" };
            let ends = [("from", &missing.from), ("to", &missing.to)];
            let times: String =
                ends.iter().filter_map(|(word, time)| Some(format!(" {word} {}", time.as_ref()?))).collect();
            table += &escape_controls(&format!(
                "{state}: {} of gateway {}{times}: {}",
                missing.stream, missing.gateway, missing.cause
            ));
            table.push('\n');
        }
        table
    }

    fn column(&self, column: usize) -> impl Iterator<Item = &Cell> {
        self.rows.iter().filter_map(move |row| row.get(column))
    }
}

impl Cell {
    /// Returns the cell's estimate alone, as a field of a CSV file.
    pub(crate) fn csv_field(&self) -> String {
        let [estimate, ..] = csv_fields(self);
        estimate
    }
}

/// Returns the cell's estimate, lower bound and upper bound.
fn csv_fields(cell: &Cell) -> [String; 3] {
    fn ends(bounds: &Bounds<impl Display>) -> [String; 3] {
        [Some(&bounds.value), bounds.low.as_ref(), bounds.high.as_ref()]
            .map(|end| end.map(ToString::to_string).unwrap_or_default())
    }
    match cell {
        Cell::Null => Default::default(),
        Cell::Number(bounds) => ends(bounds),
        Cell::Time(bounds) => ends(bounds).map(|time| escape_formulas(&time)),
        other => std::array::from_fn(|_| escape_formulas(&display_text(other))),
    }
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula. In many locales a spreadsheet
/// splits at semicolons, and so sees cells and rows begin inside a field.
fn escape_formulas(text: &str) -> String {
    let cells = text.split_inclusive([';', '\t', '\n', '\r']).map(|cell| {
        let content = cell.trim_start_matches(|start: char| start.is_whitespace() || start == '"');
        if content.starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell.into() }
    });
    let safe: String = cells.collect();
    if text.starts_with(['\t', '\r']) { format!("'{safe}") } else { safe }
}

fn display_text(cell: &Cell) -> String {
    fn with_interval(bounds: &Bounds<impl Display + PartialEq>) -> String {
        if bounds.is_exact() {
            return bounds.value.to_string();
        }
        let [low, high] = [(&bounds.low, "-inf"), (&bounds.high, "inf")]
            .map(|(end, open)| end.as_ref().map_or_else(|| open.into(), ToString::to_string));
        format!("{} [{low}, {high}]", bounds.value)
    }
    match cell {
        Cell::Null => "NULL".into(),
        Cell::Bool(holds) => holds.to_string(),
        Cell::Text(text) => text.clone(),
        Cell::Number(bounds) => with_interval(bounds),
        Cell::Time(bounds) => with_interval(bounds),
        Cell::OneOf(words) => format!("one of {}", words.join(" | ")),
    }
}

/// Escapes control characters, line separators and bidirectional overrides, so that a device's text cannot
/// move the terminal's cursor or reverse the line.
fn escape_controls(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

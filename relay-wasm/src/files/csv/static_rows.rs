//! Looks for rows of a static table that are not facts: a row of units, rows of totals, and a first row that was
//! taken for the header of a file that has none.

use weir_cdm::policy::{Policy, TotalRows};

use super::cells::{is_date, is_missing_value, is_number};
use super::remedies;
use super::sample::Sample;
use super::table::CsvRow;
use super::totals::{KEPT_LABELLED_TOTALS, SKIPPED_TOTALS, is_total_label};
use crate::files::excerpt;
use crate::files::notes::Notes;
use crate::quantity::is_known_unit;

/// Notes each such row. Removes a row of units, and the totals if the policy says so.
pub fn screen(sample: &mut Sample, policy: &Policy, notes: &mut Notes) {
    if policy.csv_columns().is_none() && policy.csv.header_line.is_none() {
        note_doubtful_header(sample, notes);
    }
    if sample.rows.split_first().is_some_and(|(first, below)| is_units(first, below)) {
        notes.tally("rows of units skipped", sample.rows.remove(0).line);
    }
    let rule = policy.csv_totals();
    sample.rows.retain(|row| {
        let is_total = row.filled().next().is_some_and(is_total_label) && row.filled().any(is_number);
        if !is_total || rule == Some(TotalRows::Keep) {
            return true;
        }
        let is_kept = rule != Some(TotalRows::Skip);
        notes.tally(if is_kept { KEPT_LABELLED_TOTALS } else { SKIPPED_TOTALS }, row.line);
        is_kept
    });
}

/// Notes a name that is a number or a date, or that recurs in its column. It may still be a name, as a year often is.
fn note_doubtful_header(sample: &Sample, notes: &mut Notes) {
    let is_like_a_cell = |&(index, name): &(usize, &str)| {
        is_number(name) || is_date(name) || sample.column(index).any(|cell| cell == name)
    };
    if let Some((_, name)) = sample.written_header.cells.iter().enumerate().find(is_like_a_cell) {
        notes.assume(&format!(
            "line {} is taken for the header, although {} looks like a value; if the file has no header, give your own names in csv.columns = {}",
            sample.header.line,
            excerpt(name),
            remedies::list((0..sample.header.cells.len()).map(remedies::placeholder))
        ));
    }
}

/// Returns whether a row has nothing but units, each above a column of numbers.
fn is_units(row: &CsvRow, below: &[CsvRow]) -> bool {
    let heads_numbers = |index: usize| {
        let mut cells = below.iter().map(|row| row.cell(index)).filter(|cell| !is_missing_value(cell));
        cells.next().is_some_and(is_number) && cells.all(is_number)
    };
    let mut cells = row.cells.iter().enumerate().filter(|(_, cell)| !is_missing_value(cell)).peekable();
    cells.peek().is_some()
        && cells.all(|(index, cell)| {
            is_known_unit(cell.trim_matches(['(', ')', '[', ']'])) && heads_numbers(index)
        })
}

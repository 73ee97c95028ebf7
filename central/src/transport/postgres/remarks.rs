//! The notices that follow a result, which say what its plain values cannot.

use weir_query::source::{Missing, MissingState};
use weir_query::{Cell, Column, ColumnType, Row};

use super::diagnostic::{Diagnostic, SqlState};

/// The most ranges of missing readings that one notice lists.
const MAX_LISTED_RANGES: usize = 5;

/// Counts what is uncertain in the rows that pass.
#[derive(Default)]
pub struct Remarks {
    rows: u64,
    possible_rows: u64,
    ambiguous_cells: u64,
    /// The indexes of the columns of whole numbers, which a reader would take for exact.
    whole_columns: Vec<usize>,
    inexact_whole_numbers: u64,
}

impl Remarks {
    pub fn new(columns: &[Column]) -> Self {
        let whole_columns = (0..columns.len()).filter(|index| columns[*index].kind == ColumnType::Integer);
        Self { whole_columns: whole_columns.collect(), ..Self::default() }
    }

    pub fn observe(&mut self, row: &Row) {
        self.rows += 1;
        self.possible_rows += u64::from(!row.certain);
        self.ambiguous_cells += row.cells.iter().filter(|cell| matches!(cell, Cell::OneOf(_))).count() as u64;
        for column in &self.whole_columns {
            let is_inexact = matches!(&row.cells[*column], Cell::Number(bounds) if !bounds.is_exact());
            self.inexact_whole_numbers += u64::from(is_inexact);
        }
    }

    /// Returns the notices for a result that has ended. The arguments are the fields of its [`weir_query::Summary`].
    pub fn notices(&self, is_complete: bool, missing: &[Missing], sentences: &[String]) -> Vec<Diagnostic> {
        let Self { rows, possible_rows, ambiguous_cells, inexact_whole_numbers, .. } = self;
        let (lost, outstanding): (Vec<_>, Vec<_>) =
            missing.iter().partition(|range| range.state == MissingState::Lost);
        let mut notices = Vec::new();
        if !is_complete {
            let message =
                format!("the answer is incomplete, because readings may still arrive{}", list(&outstanding));
            notices.push(Diagnostic::warning(SqlState::WARNING, message));
        }
        if !lost.is_empty() {
            notices.push(Diagnostic::notice(format!(
                "readings are lost from the time that was asked for{}",
                list(&lost)
            )));
        }
        if *possible_rows > 0 {
            notices.push(Diagnostic::notice(format!(
                "{possible_rows} of {rows} rows are only possible: within the tolerance, they may or may not belong to the answer"
            )));
        }
        if *ambiguous_cells > 0 {
            notices.push(Diagnostic::notice(format!(
                "in {ambiguous_cells} of the cells, the value is one of several, and the first of them is given"
            )));
        }
        if *inexact_whole_numbers > 0 {
            notices.push(Diagnostic::notice(format!(
                "in {inexact_whole_numbers} of the cells, a count or another whole number is an estimate; low() and high() give its bounds"
            )));
        }
        notices.extend(sentences.iter().map(Diagnostic::notice));
        notices
    }
}

/// Returns a line for each range, each with a line end before it.
fn list(ranges: &[&Missing]) -> String {
    let mut lines = String::new();
    for Missing { stream, gateway, from, to, cause, .. } in ranges.iter().take(MAX_LISTED_RANGES) {
        let ends = [("from", from), ("to", to)];
        let times: String =
            ends.iter().filter_map(|(word, time)| Some(format!(" {word} {}", time.as_ref()?))).collect();
        lines += &format!("\n{stream} of gateway {gateway}{times}: {cause}");
    }
    if ranges.len() > MAX_LISTED_RANGES {
        lines += &format!("\nand {} more, which `weir query` lists", ranges.len() - MAX_LISTED_RANGES);
    }
    lines
}

#[cfg(test)]
mod tests {
    use weir_query::source::MissingKind;

    use super::super::diagnostic::Severity;
    use super::*;

    #[test]
    fn an_exact_and_complete_answer_has_no_notice() {
        assert_eq!(Remarks { rows: 3, ..Remarks::default() }.notices(true, &[], &[]), []);
    }

    #[test]
    fn each_doubt_has_a_notice_and_long_lists_are_cut() {
        let range = |state| Missing {
            gateway: "site-1".into(),
            stream: "pump".into(),
            state,
            kind: MissingKind::Unobserved,
            from: Some("2024-05-01T00:00:00Z".into()),
            to: None,
            cause: "it is offline".into(),
        };
        let mut missing = vec![range(MissingState::Outstanding); 1_000];
        missing.push(range(MissingState::Lost));
        let remarks = Remarks {
            rows: 9,
            possible_rows: 2,
            ambiguous_cells: 1,
            inexact_whole_numbers: 4,
            ..Remarks::default()
        };
        let notices = remarks.notices(false, &missing, &["Rows were filled.".into()]);
        let severities: Vec<_> = notices.iter().map(|notice| notice.severity).collect();
        assert_eq!(severities, [&[Severity::Warning][..], &[Severity::Notice; 5]].concat());
        assert_eq!(notices[0].message.lines().count(), 1 + MAX_LISTED_RANGES + 1);
        assert!(notices[0].message.contains("and 995 more"));
        assert!(
            notices[1].message.ends_with("pump of gateway site-1 from 2024-05-01T00:00:00Z: it is offline")
        );
        assert!(notices[2].message.starts_with("2 of 9 rows"));
        assert!(notices[4].message.starts_with("in 4 of the cells, a count"));
    }
}

//! Asks one case of PostgreSQL and of each of Weir's stores, and judges the answers.

use crate::case::Case;
use crate::matching::Graph;
use crate::oracle::Oracle;
use crate::readings::{Pace, Utility};
use crate::rows::{Cell, Row, Value, spell};
use crate::weir::{Client, Detail, Weir};

/// Each store with the client that asks it. A case never lists a bare stream, so the clients must agree.
const STORES: [(Detail, Client); 4] = [
    (Detail::Lossless, Client::Postgres),
    (Detail::Fine, Client::Postgres),
    (Detail::Bounded, Client::CommandLine),
    (Detail::Totals, Client::CommandLine),
];
const MAX_SHOWN_ROWS: usize = 4;

pub struct Comparison {
    pace: Pace,
    oracle: Oracle,
    stores: [Weir; 4],
}

/// What some cases have shown.
#[derive(Default)]
pub struct Outcome {
    pub statements: usize,
    /// How many of the statements have no true rows.
    pub empty_answers: usize,
    true_rows: usize,
    /// A description for each statement that had a fault.
    pub faults: Vec<String>,
    /// For each column that has intervals, the share of its mean width that is left with a tenth of the tolerances.
    shares_left: Vec<f64>,
    possible_when_bounded: usize,
    possible_when_fine: usize,
}

impl Comparison {
    pub fn new(utility: &Utility) -> Self {
        let stores = STORES.map(|(detail, _)| Weir::new(utility, detail));
        Self { pace: utility.pace, oracle: Oracle::new(utility), stores }
    }

    pub fn run(&mut self, case: &Case) -> Outcome {
        let truth = self.oracle.answer(&case.postgres);
        let mut outcome = Outcome {
            statements: 1,
            empty_answers: truth.is_empty().into(),
            true_rows: truth.len(),
            ..Outcome::default()
        };
        let mut faults = String::new();
        let (mut fine, mut bounded) = (Vec::new(), Vec::new());
        for (weir, (detail, client)) in self.stores.iter().zip(STORES) {
            let verdict = weir.answer(&case.weir, client).and_then(|rows| {
                check_truth(case, &rows, &truth, detail)?;
                match (detail, case.max_width) {
                    (Detail::Lossless, _) => check_exactness(case, &rows, &truth)?,
                    (Detail::Bounded, Some(width)) if self.pace == Pace::Regular => {
                        check_width(&rows, width)?
                    }
                    _ => {}
                }
                Ok(rows)
            });
            match (verdict, detail) {
                (Err(fault), _) => faults += &format!("\n  {detail:?}: {fault}"),
                (Ok(rows), Detail::Fine) => fine = rows,
                (Ok(rows), Detail::Bounded) => bounded = rows,
                (Ok(_), _) => {}
            }
        }
        if faults.is_empty() {
            outcome.note_narrowing(&bounded, &fine);
        } else {
            outcome.faults.push(format!("{:?} readings: {}{faults}", self.pace, case.weir));
        }
        outcome
    }
}

/// Checks that each true row is held by a row of its own, and that each certain row holds a true row of its own.
fn check_truth(case: &Case, rows: &[Row], truth: &[Vec<Value>], detail: Detail) -> Result<(), String> {
    if let Some(row) = rows.iter().find(|row| !row.cells.iter().all(Cell::is_estimate_inside)) {
        return Err(format!("an estimate is outside its interval in {row:?}"));
    }
    // A cell cannot show that it may be NULL. Its row is then only possible, unless it is a group.
    let is_grouped = case.is_grouped();
    let graph = Graph::new(rows, truth, |row| detail != Detail::Lossless && (is_grouped || !row.certain));
    let counts = format!("{} rows for {} true ones", rows.len(), truth.len());
    if case.is_limited() {
        // The outermost LIMIT chooses by estimates, so it may leave out a true row for one that is only possible.
        if rows.len() < truth.len() {
            return Err(format!("LIMIT leaves {counts}"));
        }
    } else if let Some(index) = graph.missed_true_row() {
        let nearest = nearest(rows, |row| shared_cells(row, &truth[index]), Row::to_string);
        return Err(format!("no row holds {}; {counts}, the nearest being {nearest}", spell(&truth[index])));
    }
    if let Some(index) = graph.invented_row(rows) {
        let nearest = nearest(truth, |values| shared_cells(&rows[index], values), |values| spell(values));
        return Err(format!(
            "the certain row {} is not true; {counts}, the nearest being {nearest}",
            rows[index]
        ));
    }
    Ok(())
}

fn shared_cells(row: &Row, values: &[Value]) -> usize {
    row.cells.iter().zip(values).filter(|(cell, value)| cell.holds(value)).count()
}

/// Spells the few rows with the highest scores.
fn nearest<T>(rows: &[T], score: impl Fn(&T) -> usize, text: impl Fn(&T) -> String) -> String {
    let mut rows: Vec<_> = rows.iter().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(score(row)));
    rows.into_iter().take(MAX_SHOWN_ROWS).map(text).collect::<Vec<_>>().join(" ")
}

/// Checks that the rows are certain points, and in the true order if there is one.
fn check_exactness(case: &Case, rows: &[Row], truth: &[Vec<Value>]) -> Result<(), String> {
    if let Some(row) = rows.iter().find(|row| !row.certain || !row.cells.iter().all(Cell::is_point)) {
        return Err(format!("the row {row} is not exact"));
    }
    match rows.iter().zip(truth).find(|(row, values)| !row.holds(values, false)) {
        Some((row, values)) if case.is_ordered() => {
            Err(format!("the rows are in another order, with {row} in the place of {}", spell(values)))
        }
        _ => Ok(()),
    }
}

fn check_width(rows: &[Row], max_width: f64) -> Result<(), String> {
    let is_wide = |cell: &Cell| cell.width().map_or(!cell.is_point(), |width| width > max_width + 1e-6);
    match rows.iter().find(|row| !row.certain || row.cells.iter().any(is_wide)) {
        Some(row) => Err(format!("too wide: {row} is not certain and within {max_width}")),
        None => Ok(()),
    }
}

/// Returns `None` if the column has no bounded numbers.
fn mean_width(rows: &[Row], column: usize) -> Option<f64> {
    let widths: Vec<_> =
        rows.iter().filter_map(|row| row.cells[column].width()).filter(|width| width.is_finite()).collect();
    (!widths.is_empty()).then(|| widths.iter().sum::<f64>() / widths.len() as f64)
}

impl Outcome {
    pub fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    pub fn add(&mut self, other: Self) {
        self.statements += other.statements;
        self.empty_answers += other.empty_answers;
        self.true_rows += other.true_rows;
        self.faults.extend(other.faults);
        self.shares_left.extend(other.shares_left);
        self.possible_when_bounded += other.possible_when_bounded;
        self.possible_when_fine += other.possible_when_fine;
    }

    fn note_narrowing(&mut self, bounded: &[Row], fine: &[Row]) {
        for column in 0..bounded.first().map_or(0, |row| row.cells.len()) {
            let widths =
                mean_width(bounded, column).filter(|width| *width > 1e-6).zip(mean_width(fine, column));
            self.shares_left.extend(widths.map(|(bounded, fine)| (fine / bounded).min(1.0)));
        }
        [self.possible_when_bounded, self.possible_when_fine] =
            [bounded, fine].map(|rows| rows.iter().filter(|row| !row.certain).count());
    }

    fn mean_share_left(&self) -> f64 {
        self.shares_left.iter().sum::<f64>() / self.shares_left.len() as f64
    }

    fn narrowed_columns(&self) -> usize {
        self.shares_left.iter().filter(|share| **share < 1.0).count()
    }

    /// Prints what was checked, and fails if there was any fault.
    pub fn assert_sound(&self) {
        println!(
            "{} statements ({} without rows), {} true rows, {} with faults. A tenth of the tolerances narrowed {} of {} \
             columns, to {:.0}% on average, and left {} of {} possible rows.",
            self.statements,
            self.empty_answers,
            self.true_rows,
            self.faults.len(),
            self.narrowed_columns(),
            self.shares_left.len(),
            100.0 * self.mean_share_left(),
            self.possible_when_fine,
            self.possible_when_bounded,
        );
        assert!(!self.has_faults(), "\n{}", self.faults.join("\n\n"));
    }

    /// Needlessly wide intervals would hold the truth too, but would not shrink with the tolerances.
    pub fn assert_widths_shrink(&self) {
        assert!(
            self.narrowed_columns() * 10 >= self.shares_left.len() * 9,
            "nine columns in ten become narrower"
        );
        assert!(self.mean_share_left() <= 0.3, "columns keep at most 30% of their width on average");
        assert!(
            self.possible_when_fine * 2 <= self.possible_when_bounded,
            "half the possible rows are decided"
        );
    }
}

//! Recognises a closing row of totals that has a time, and so would be read as one more reading. Such a row holds the
//! sum of the rows above it: those of the whole file, or those of its device since another device's last row.

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::TotalRows;
use weir_cdm::time::Time;

use super::message::RowMessage;
use super::table::CsvRow;
use crate::files::notes::Notes;
use crate::files::{FileError, Remedy};

/// Words that label a row of totals.
const LABELS: [&str; 9] =
    ["total", "totals", "subtotal", "grand total", "sum", "summe", "gesamt", "totaal", "totale"];
/// A total may have been added up before its terms were rounded.
const MAX_RELATIVE_ERROR: f64 = 1e-3;
/// A number is too often the sum of just two others for that alone to be worth a note.
const MIN_TELLING_TERMS: u64 = 3;

pub struct TotalFinder {
    rule: Option<TotalRows>,
    file: Sums,
    /// The key of the latest row's device.
    device: u64,
    /// The sums of that device's rows since another's.
    block: Sums,
}

/// The sum of each field over some rows.
#[derive(Default)]
struct Sums {
    fields: Vec<Sum>,
    /// The earliest and the latest of the rows' times.
    span: Option<(Time, Time)>,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    total: f64,
    /// How many of the numbers were not zero.
    terms: u64,
}

/// A row that holds the sum of rows above it. Whether it is a total also depends on the row that follows.
pub struct Suspect {
    line: u64,
    device: u64,
    /// Whether it sums up its own device's rows rather than the whole file's.
    sums_block: bool,
    is_labelled: bool,
    /// Whether its time is the earliest or the latest of the rows that it sums up, rather than a time of its own.
    repeats_time: bool,
}

impl TotalFinder {
    pub fn new(rule: Option<TotalRows>) -> Self {
        Self { rule, file: Sums::default(), device: 0, block: Sums::default() }
    }

    /// Returns `Some` if a row's numbers are sums of those that have been added.
    pub fn suspect(&self, row: &CsvRow, message: &RowMessage) -> Option<Suspect> {
        if self.rule == Some(TotalRows::Keep) {
            return None;
        }
        let block_terms = self.block.terms_of(message).filter(|_| message.device == self.device);
        let terms = block_terms.or_else(|| self.file.terms_of(message))?;
        let sums_block = block_terms.is_some();
        let span = if sums_block { self.block.span } else { self.file.span };
        let is_label =
            |cell: &str| LABELS.iter().any(|label| label.eq_ignore_ascii_case(cell.trim_end_matches(':')));
        let is_labelled = row.filled().any(is_label);
        // The rows of several devices share their times as a matter of course.
        let repeats_time = (sums_block || terms >= MIN_TELLING_TERMS)
            && span.is_some_and(|(first, last)| [first, last].contains(&message.record.time));
        let suspect =
            Suspect { line: row.line, device: message.device, sums_block, is_labelled, repeats_time };
        (is_labelled || repeats_time || terms >= MIN_TELLING_TERMS).then_some(suspect)
    }

    /// Returns whether a suspect is left out, given the row after it. Fails if the policy has to say.
    pub fn skips(
        &self,
        suspect: &Suspect,
        next: Option<&RowMessage>,
        notes: &mut Notes,
    ) -> Result<bool, FileError> {
        let Suspect { line, device, sums_block, is_labelled, repeats_time } = *suspect;
        let closes = next.is_none_or(|next| sums_block && (is_labelled || next.device != device));
        if !closes {
            return Ok(false);
        }
        if self.rule == Some(TotalRows::Skip) {
            notes.tally("rows of totals skipped", line);
            return Ok(true);
        }
        if !is_labelled && !repeats_time {
            notes.tally(
                "closing rows that equal the sum of those above, kept unless csv.totals = \"skip\"",
                line,
            );
            return Ok(false);
        }
        Err(FileError::at(line, "this row holds the sum of the rows above it, so it may be a total")
            .with_remedies([
                Remedy::new("It is a total, and is left out.", "csv.totals = \"skip\""),
                Remedy::new("It is a reading.", "csv.totals = \"keep\""),
            ]))
    }

    /// Adds a row that is a reading.
    pub fn add(&mut self, message: &RowMessage) {
        if message.device != self.device {
            self.device = message.device;
            self.block.fields.clear();
            self.block.span = None;
        }
        self.block.add(message);
        self.file.add(message);
    }
}

impl Sums {
    fn add(&mut self, message: &RowMessage) {
        let time = message.record.time;
        self.span = Some(self.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        self.fields.resize(message.numbers.len(), Sum::default());
        for (sum, number) in self.fields.iter_mut().zip(&message.numbers) {
            if let Some(number) = number.filter(|number| !number.is_zero()) {
                sum.total += approximate(number);
                sum.terms += 1;
            }
        }
    }

    /// Returns the most terms of any sum that the row holds, or `None` if it holds no sum of two or more.
    fn terms_of(&self, message: &RowMessage) -> Option<u64> {
        let terms = self.fields.iter().zip(&message.numbers).filter_map(|(sum, number)| {
            let number = approximate((*number)?);
            ((number - sum.total).abs() < number.abs() * MAX_RELATIVE_ERROR).then_some(sum.terms)
        });
        terms.max().filter(|&terms| terms >= 2)
    }
}

/// Converts a number quickly. Unlike [`Decimal::to_f64`], it may be wrong in the last bits.
fn approximate(number: Decimal) -> f64 {
    number.mantissa() as f64 * 10_f64.powi(number.exponent())
}

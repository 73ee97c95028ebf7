//! Recognises a row of totals that has a time, and so would be read as one more reading. Such a row has a label, or
//! closes the rows whose sum it holds: those of the whole file, or those of its device since another device's last row.

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::TotalRows;
use weir_cdm::time::Time;

use super::message::RowMessage;
use super::table::CsvRow;
use crate::files::notes::Notes;
use crate::files::{FileError, Remedy};

/// Words that label a row of totals.
const TOTAL_WORDS: [&str; 8] = ["total", "totals", "subtotal", "sum", "summe", "gesamt", "totaal", "totale"];
/// Words that say only which rows a total covers.
const SCOPE_WORDS: [&str; 12] = [
    "grand", "sub", "hourly", "daily", "weekly", "monthly", "yearly", "hour", "day", "week", "month", "year",
];
const MAX_LABEL_BYTES: usize = 40;
/// A total may have been added up before its terms were rounded.
const MAX_RELATIVE_ERROR: f64 = 1e-3;
/// A number is too often the sum of just two others for that alone to be worth a note.
const MIN_TELLING_TERMS: u64 = 3;

pub const SKIPPED_TOTALS: &str = "rows of totals skipped";
pub const KEPT_LABELLED_TOTALS: &str = "rows labelled as totals, kept unless csv.totals = \"skip\"";
const KEPT_SUMS: &str = "closing rows that equal the sum of those above, kept unless csv.totals = \"skip\"";

#[derive(Default)]
pub struct TotalFinder {
    rule: Option<TotalRows>,
    file: Sums,
    /// The key of the latest row's device.
    device: u64,
    /// The sums of that device's rows since another's.
    block: Sums,
    /// The sums of the rows since the last one with a label.
    section: Sums,
    has_unlabelled_row: bool,
    /// Whether a row with a label has held no sum. Any later one may then hold a sum by chance.
    has_label_without_sum: bool,
    /// The latest label whose row held a sum.
    proven_label: String,
}

/// What speaks for a row being a total.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    Sum,
    /// A sum, at the earliest or the latest time of its terms rather than at a time of its own.
    SumAndTime,
    Label,
    LabelAndSum,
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

/// A row that may be a total. Whether it is also depends on the row that follows.
pub struct Suspect {
    line: u64,
    device: u64,
    evidence: Evidence,
    /// Whether it sums up its own device's rows.
    sums_block: bool,
    sums_file: bool,
}

impl TotalFinder {
    pub fn new(rule: Option<TotalRows>) -> Self {
        Self { rule, ..Self::default() }
    }

    /// Returns `Some` if a row is labelled as a total, or if its numbers are sums of those that have been added.
    /// Each row must be given once, in the file's order.
    pub fn suspect(&mut self, row: &CsvRow, message: &RowMessage) -> Option<Suspect> {
        if self.rule == Some(TotalRows::Keep) {
            return None;
        }
        let block_terms = self.block.terms_of(message).filter(|_| message.device == self.device);
        let file_terms = self.file.terms_of(message);
        let terms = block_terms.or(file_terms);
        let sums_block = block_terms.is_some();
        let evidence = self.weigh_label(row, message, terms.is_some()).or_else(|| {
            let is_telling = terms? >= MIN_TELLING_TERMS;
            let (first, last) = if sums_block { self.block.span } else { self.file.span }?;
            // The rows of several devices share their times as a matter of course.
            if (sums_block || is_telling) && [first, last].contains(&message.record.time) {
                return Some(Evidence::SumAndTime);
            }
            is_telling.then_some(Evidence::Sum)
        })?;
        let sums_file = file_terms.is_some();
        Some(Suspect { line: row.line, device: message.device, evidence, sums_block, sums_file })
    }

    /// Returns what a row's label shows, if anything. `holds_sum` says that it sums up its device or the file.
    fn weigh_label(&mut self, row: &CsvRow, message: &RowMessage, holds_sum: bool) -> Option<Evidence> {
        let Some(label) = row.filled().find(|cell| mentions_total(cell)) else {
            self.section.add(message);
            self.has_unlabelled_row = true;
            return None;
        };
        let section = std::mem::take(&mut self.section);
        let follows_readings = section.span.is_some();
        if !self.has_label_without_sum
            && follows_readings
            && (holds_sum || section.terms_of(message).is_some())
        {
            label.clone_into(&mut self.proven_label);
            return Some(Evidence::LabelAndSum);
        }
        self.has_label_without_sum = true;
        let has_number = message.numbers.iter().any(Option::is_some);
        let is_total = is_total_label(label) || label == self.proven_label;
        (is_total && has_number && self.has_unlabelled_row).then_some(Evidence::Label)
    }

    /// Returns whether a suspect is left out, given the row after it. Fails if the policy has to say.
    pub fn skips(
        &self,
        suspect: &Suspect,
        next: Option<&RowMessage>,
        notes: &mut Notes,
    ) -> Result<bool, FileError> {
        let Suspect { line, device, evidence, sums_block, sums_file } = *suspect;
        let closes = next.is_none_or(|next| sums_block && next.device != device);
        if !closes && matches!(evidence, Evidence::Sum | Evidence::SumAndTime) {
            return Ok(false);
        }
        if self.rule == Some(TotalRows::Skip) {
            notes.tally(SKIPPED_TOTALS, line);
            return Ok(true);
        }
        // Totals that recur under a device of their own spoil no other device's figures.
        let stops = evidence == Evidence::SumAndTime
            || (evidence == Evidence::LabelAndSum && (device == self.device || (closes && sums_file)));
        if stops {
            let cause = "this row holds the sum of the rows above it, so it may be a total";
            return Err(FileError::at(line, cause).with_remedies([
                Remedy::new("It is a total, and is left out.", "csv.totals = \"skip\""),
                Remedy::new("It is a reading.", "csv.totals = \"keep\""),
            ]));
        }
        notes.tally(if evidence == Evidence::Sum { KEPT_SUMS } else { KEPT_LABELLED_TOTALS }, line);
        Ok(false)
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

/// Returns whether a cell can only label a total, as `Daily total` does and `Total nitrogen` does not.
pub fn is_total_label(cell: &str) -> bool {
    mentions_total(cell)
        && words(cell).all(|word| is_among(word, &TOTAL_WORDS) || is_among(word, &SCOPE_WORDS))
}

fn mentions_total(cell: &str) -> bool {
    cell.len() <= MAX_LABEL_BYTES
        && cell.starts_with(char::is_alphabetic)
        && words(cell).any(|word| is_among(word, &TOTAL_WORDS))
}

fn words(cell: &str) -> impl Iterator<Item = &str> {
    cell.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// Converts a number quickly. Unlike [`Decimal::to_f64`], it may be wrong in the last bits.
fn approximate(number: Decimal) -> f64 {
    number.mantissa() as f64 * 10_f64.powi(number.exponent())
}

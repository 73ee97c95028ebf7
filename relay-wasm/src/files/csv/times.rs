//! Reads each row's time from the columns of a CSV file that hold it. Whatever is ambiguous is an error with
//! remedies. The policy, which is the user's settings for the stream, can name the column and give its format and
//! zone.

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{DecimalMark, Policy, TimeUnit};
use weir_cdm::time::{SECOND, Time, rfc3339};

use super::cells::{date_in_any_order, is_time};
use super::dates::DateParser;
use super::headers::{self, HINTS_AT_TIME};
use super::sample::Sample;
use super::table::CsvRow;
use super::time_choice::{Shape, TimeCandidates};
use super::zones::ColumnZone;
use crate::files::notes::Notes;
use crate::files::{FileError, Remedy, excerpt};
use crate::payload::text::local_number;
use crate::payload::timestamp::{self, TimeParser, WrittenTime};

/// From 1990 to 2100. Outside it, a number with no declared unit is more likely a count or an elapsed time.
const LIKELY_EPOCHS: std::ops::Range<Time> = 631_152_000 * SECOND..4_102_444_800 * SECOND;
/// How many cells of a column are examined to find its shape.
const SHAPE_CELLS: usize = 200;

/// The instants that a row's time may be. They differ only in an hour that the clocks repeat.
#[derive(Clone, Copy)]
pub struct Instants {
    pub earlier: Time,
    pub later: Time,
}

/// Reads the time of each row of one file.
pub struct TimeColumns {
    /// The indexes of the time's columns: the date or whole time first, and then any other parts.
    pub columns: Vec<usize>,
    /// Other columns that give the time again. They are left out, since each would be a new state in every
    /// row.
    pub repeats: Vec<usize>,
    parser: TimeParser,
    /// Whether the policy sets `time_unit`.
    has_unit: bool,
    pub zone: ColumnZone,
    dates: DateParser,
    /// Other choices of columns, if the chosen one does not look like a time.
    alternatives: Vec<Remedy>,
}

impl TimeColumns {
    /// Chooses the time columns, their zone and the order of dates. Also removes from `sample` the rows that are not
    /// data.
    pub fn find(sample: &mut Sample, policy: &Policy, notes: &mut Notes) -> Result<Self, FileError> {
        let mut times = Self {
            columns: Vec::new(),
            repeats: Vec::new(),
            parser: TimeParser::new(policy).map_err(FileError::whole)?,
            has_unit: policy.time_unit.is_some(),
            zone: ColumnZone::find([], policy),
            dates: DateParser::default(),
            alternatives: Vec::new(),
        };
        times.choose_columns(sample, policy, notes)?;
        let first = times.columns[0];
        sample.rows.retain(|row| times.is_data(row));
        if sample.rows.is_empty() {
            let cause = format!("no row has a time in the column {}", excerpt(sample.header.cell(first)));
            return Err(FileError::whole(cause).with_remedies(times.alternatives));
        }
        times.zone = ColumnZone::find(times.columns.iter().map(|&column| sample.header.cell(column)), policy);
        times.parser = times.zone.apply(times.parser);
        let clock_column = times.columns.get(1).copied();
        // Dates that `time_format` reads need no order.
        let is_unformatted = |row: &&CsvRow| times.parser.formatted(&times.text(row)).is_none();
        let cells: Vec<_> = (sample.rows.iter().filter(is_unformatted))
            .map(|row| (row.cell(first), clock_column.map_or("", |column| row.cell(column))))
            .collect();
        times.dates = DateParser::examine(&cells, policy.csv.date_order, notes);
        let is_hour = |cell: &str| cell.len() == 10 && digits_only(cell).is_some();
        if !times.has_unit && policy.time_format.is_none() && sample.column(first).all(is_hour) {
            let row = &sample.rows[0];
            let cause = format!("{} could be an epoch or a date and hour", excerpt(row.cell(first)));
            return Err(FileError::at(row.line, cause).with_remedies([
                Remedy::new("It is a year, a month, a day and an hour.", "time_format = \"%Y%m%d%H\""),
                Remedy::new("It counts seconds since 1970.", "time_unit = \"s\""),
            ]));
        }
        Ok(times)
    }

    fn choose_columns(
        &mut self,
        sample: &Sample,
        policy: &Policy,
        notes: &mut Notes,
    ) -> Result<(), FileError> {
        // A repeated name ranks as it is written, so that `time_2` is as good as `time`.
        let names = sample.header.cells.iter().zip(&sample.written_header.cells);
        let ranks: Vec<_> = names
            .map(|(name, written)| headers::time_rank(name, policy).min(headers::usual_time_rank(written)))
            .collect();
        let shapes = (0..ranks.len()).map(|column| self.shape(sample, column, ranks[column])).collect();
        let candidates = TimeCandidates { sample, ranks, shapes };
        self.columns = candidates.choose(policy)?;
        let TimeCandidates { ranks, shapes, .. } = &candidates;
        if shapes.get(self.columns[0]).copied().flatten() < Some(Shape::Date) {
            self.alternatives = candidates.choices();
        }
        for column in (0..ranks.len()).filter(|column| !self.columns.contains(column)) {
            if ranks[column] == 0 || (shapes[column].is_some() && ranks[column] < HINTS_AT_TIME) {
                notes.assume(&format!(
                    "the time is taken from {}, and {} is left out; to change that, set csv.time_column",
                    excerpt(sample.header.cell(self.columns[0])),
                    excerpt(sample.header.cell(column))
                ));
                self.repeats.push(column);
            }
        }
        Ok(())
    }

    /// Returns whether the row is meant to have a time, unlike a row of units, a total, a comment or a
    /// footer.
    pub fn is_data(&self, row: &CsvRow) -> bool {
        let cell = row.cell(self.columns[0]);
        let is_remark = cell.starts_with('#') || row.filled().nth(1).is_none();
        cell.contains(char::is_numeric) && (!is_remark || is_time(cell))
    }

    /// Returns the text of all the row's time columns.
    pub fn text(&self, row: &CsvRow) -> String {
        let cells = self.columns.iter().map(|&column| row.cell(column));
        cells.filter(|cell| !cell.is_empty()).collect::<Vec<_>>().join(" ")
    }

    /// Returns the row's time, or what is wrong with it.
    pub fn read(&self, row: &CsvRow, notes: &mut Notes) -> Result<Instants, FileError> {
        let cell = row.cell(self.columns[0]);
        let whole = self.text(row);
        let written = match self.parser.formatted(&whole) {
            Some(written) => written,
            None if self.columns.len() > 1 => {
                let date = self.date(cell, row.line)?.date;
                let clock = whole[cell.len()..].trim_start();
                timestamp::on_date(date, clock).ok_or_else(|| self.unreadable(&whole, row.line))?
            }
            None => match self.count(cell) {
                None => self.date(cell, row.line)?,
                Some(count) => match self.parser.local_count(count) {
                    Some(written) => written,
                    None => {
                        let time = self.epoch(cell, count, row.line)?;
                        return Ok(Instants { earlier: time, later: time });
                    }
                },
            },
        };
        if written.offset.is_none() {
            self.zone.confirm(written, row.line, notes)?;
        }
        if written.clock.is_none() {
            notes.assume("dates with no time of day were read as midnight");
        }
        if self.parser.is_skipped(written) {
            notes.tally(
                "times in an hour that the clocks skip, read as if they had not yet changed",
                row.line,
            );
        }
        let nearest =
            |near: Time| self.parser.resolve(written, near).ok_or_else(|| out_of_range(&whole, row.line));
        Ok(Instants { earlier: nearest(Time::MIN)?, later: nearest(Time::MAX)? })
    }

    /// Returns the cell's number, or `None` if it is not a count from an epoch.
    fn count(&self, cell: &str) -> Option<Decimal> {
        if cell.contains(':') || (!self.has_unit && cell.len() != 10 && digits_only(cell).is_some()) {
            return None;
        }
        cell.parse().ok().or_else(|| local_number(cell, DecimalMark::Comma).filter(|_| cell.contains(',')))
    }

    /// Converts the `count` in a cell to a time.
    fn epoch(&self, cell: &str, count: Decimal, line: u64) -> Result<Time, FileError> {
        // A spreadsheet saves a long number as in `1.71E+12`, which drops its last digits.
        if cell.find(['e', 'E']).is_some_and(|digits| digits <= 10) && count.magnitude() > Some(9) {
            let cause = format!(
                "the time {} has lost its last digits; save the file again with that column formatted as a whole number",
                excerpt(cell)
            );
            return Err(FileError::at(line, cause));
        }
        match self.parser.epoch(count, Time::MIN) {
            Some(time) if self.has_unit || LIKELY_EPOCHS.contains(&time) => Ok(time),
            None if self.has_unit => Err(out_of_range(cell, line)),
            _ => {
                let units = [
                    (TimeUnit::SpreadsheetDays, "spreadsheet", "days as a spreadsheet does"),
                    (TimeUnit::Seconds, "s", "seconds since 1970"),
                    (TimeUnit::Milliseconds, "ms", "milliseconds since 1970"),
                ];
                let remedies = units.into_iter().filter_map(|(unit, name, counted)| {
                    let time = rfc3339(self.parser.clone().with_unit(unit).epoch(count, Time::MIN)?);
                    Some(Remedy::new(
                        format!("It counts {counted}, and is {time}."),
                        format!("time_unit = \"{name}\""),
                    ))
                });
                let cause = format!("the time {} is a number that is not a recent epoch", excerpt(cell));
                Err(FileError::at(line, cause)
                    .with_remedies(self.alternatives.iter().cloned().chain(remedies)))
            }
        }
    }

    /// Reads a date, with any time after it.
    fn date(&self, cell: &str, line: u64) -> Result<WrittenTime, FileError> {
        self.dates.read(cell, line)?.or_else(|| digits_only(cell)).ok_or_else(|| self.unreadable(cell, line))
    }

    fn unreadable(&self, text: &str, line: u64) -> FileError {
        let cause = format!(
            "{} is not a date and time in a known spelling; write it as in 2026-03-10 09:00:00, or give its pattern in time_format",
            excerpt(text)
        );
        FileError::at(line, cause).with_remedies(self.alternatives.iter().cloned())
    }

    /// Returns the column's shape, or `None` unless at least half its cells are parts of a time. Numbers
    /// count only if the header's `rank` suggests a time.
    fn shape(&self, sample: &Sample, column: usize, rank: usize) -> Option<Shape> {
        let shape = |(row, cell): (&CsvRow, &str)| {
            let is_number = cell.parse::<Decimal>().is_ok();
            if is_number && rank > HINTS_AT_TIME {
                return None;
            }
            let written = self
                .parser
                .formatted(cell)
                .or_else(|| date_in_any_order(cell))
                .or_else(|| digits_only(cell).filter(|_| cell.len() != 10));
            match written {
                // A spreadsheet gives a date's own column a time of midnight.
                Some(WrittenTime { clock, offset: None, .. })
                    if clock.unwrap_or_default() == jiff::civil::Time::MIN =>
                {
                    Some(Shape::Date)
                }
                Some(_) => Some(Shape::Instant),
                None if timestamp::is_clock(cell) => Some(Shape::Clock),
                None => self
                    .epoch(cell, self.count(cell)?, row.line)
                    .ok()
                    .filter(|time| rank < HINTS_AT_TIME || LIKELY_EPOCHS.contains(time))
                    .map(|_| Shape::Instant),
            }
        };
        let cells =
            sample.rows.iter().map(|row| (row, row.cell(column))).filter(|(_, cell)| !cell.is_empty());
        let shapes: Vec<_> = cells.take(SHAPE_CELLS).map(shape).collect();
        let fitting = shapes.iter().flatten();
        fitting.clone().max().copied().filter(|_| fitting.count() * 2 >= shapes.len())
    }
}

/// Reads a date such as `20240131`, which the hour, the minute and the second may follow.
fn digits_only(cell: &str) -> Option<WrittenTime> {
    let is_recent = cell.starts_with("19") || cell.starts_with("20");
    let fits =
        is_recent && matches!(cell.len(), 8 | 10 | 12 | 14) && cell.bytes().all(|byte| byte.is_ascii_digit());
    let (date, clock) = fits.then(|| cell.split_at(8))?;
    timestamp::read(&format!("{date}T{clock:0<6}"), None)
}

fn out_of_range(text: &str, line: u64) -> FileError {
    let cause =
        format!("the time {} is not between 1678 and 2261; correct it, or check time_unit", excerpt(text));
    FileError::at(line, cause)
}

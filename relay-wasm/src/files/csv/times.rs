//! Finds the columns of a CSV file that hold the time, and reads each row's time from them. The time may be
//! in one column, or split into a date and a time of day. Whatever is ambiguous is an error with advice.
//! The policy, which is the user's settings for the stream, can name the column and give its format and zone.

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{DateOrder, DecimalMark, Policy};
use weir_cdm::time::{SECOND, Time};

use super::cells::{DATE_ORDERS, date_in_any_order, is_date, is_time};
use super::headers::{self, HINTS_AT_TIME};
use super::sample::Sample;
use super::table::CsvRow;
use crate::files::notes::Notes;
use crate::files::{FileError, excerpt};
use crate::payload::text::local_number;
use crate::payload::timestamp::{self, TimeParser, WrittenTime};

/// From 1990 to 2100. Outside it, a number with no declared unit is more likely a count or an elapsed time.
const LIKELY_EPOCHS: std::ops::Range<Time> = 631_152_000 * SECOND..4_102_444_800 * SECOND;
/// How many cells of a column are examined to find its shape.
const SHAPE_CELLS: usize = 200;

/// Which part of a time a column holds. A column with several shapes takes the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    /// A time of day.
    Clock,
    Date,
    /// A date with a time of day, or a count from the epoch.
    Instant,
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
    /// Whether the policy sets `time_zone`.
    has_zone: bool,
    /// The orders of day, month and year that fit every date in the sample.
    orders: Vec<DateOrder>,
    /// The previous row's time, which settles an hour that the clocks repeat.
    previous: Time,
}

impl TimeColumns {
    /// Chooses the time columns and the order of dates. Also removes from `sample` the rows that are not
    /// data.
    pub fn find(sample: &mut Sample, policy: &Policy, notes: &mut Notes) -> Result<Self, FileError> {
        let mut times = Self {
            columns: Vec::new(),
            repeats: Vec::new(),
            parser: TimeParser::new(policy).map_err(FileError::whole)?,
            has_unit: policy.time_unit.is_some(),
            has_zone: policy.time_zone.is_some(),
            orders: Vec::new(),
            previous: Time::MIN,
        };
        let ranks: Vec<_> = sample.header.cells.iter().map(|name| headers::time_rank(name, policy)).collect();
        let shapes: Vec<_> =
            (0..ranks.len()).map(|column| times.shape(sample, column, ranks[column])).collect();
        times.columns = match &policy.csv.time_column {
            Some(names) if !names.0.is_empty() => {
                names.0.iter().map(|name| named(sample, name)).collect::<Result<_, _>>()?
            }
            _ => choose(sample, &ranks, &shapes)?,
        };
        for column in (0..ranks.len()).filter(|column| !times.columns.contains(column)) {
            if ranks[column] == 0 || (shapes[column].is_some() && ranks[column] < HINTS_AT_TIME) {
                let used = sample.header.cell(times.columns[0]);
                let other = sample.header.cell(column);
                notes.assume(&format!(
                    "the time is taken from {}, and {} is left out; to change that, set time_column under [csv]",
                    excerpt(used),
                    excerpt(other)
                ));
                times.repeats.push(column);
            }
        }
        sample.rows.retain(|row| times.is_data(row));
        if sample.rows.is_empty() {
            let name = excerpt(sample.header.cell(times.columns[0]));
            return Err(FileError::whole(format!(
                "no row has a time in the column {name}; set time_column under [csv]"
            )));
        }
        times.orders = policy
            .csv
            .date_order
            .map_or_else(|| fitting_orders(sample.column(times.columns[0])), |order| vec![order]);
        let is_hour = |cell: &str| cell.len() == 10 && digits_only(cell).is_some();
        if !times.has_unit && policy.time_format.is_none() && sample.column(times.columns[0]).all(is_hour) {
            let row = &sample.rows[0];
            return Err(FileError::at(
                row.line,
                format!(
                    "{} could be an epoch or a date and hour; set time_unit = \"s\" or time_format = \"%Y%m%d%H\"",
                    excerpt(row.cell(times.columns[0]))
                ),
            ));
        }
        Ok(times)
    }

    /// Returns whether the row is meant to have a time, unlike a row of units, a total, a comment or a
    /// footer.
    pub fn is_data(&self, row: &CsvRow) -> bool {
        let cell = row.cell(self.columns[0]);
        let is_remark = cell.starts_with('#') || row.filled().nth(1).is_none();
        cell.contains(char::is_numeric) && (!is_remark || is_time(cell))
    }

    /// Returns the row's time, or what is wrong with it. Rows must be given in the file's order.
    pub fn read(&mut self, row: &CsvRow, notes: &mut Notes) -> Result<Time, String> {
        let cell = row.cell(self.columns[0]);
        let rest = self.columns[1..].iter().map(|&column| row.cell(column)).collect::<Vec<_>>().join(" ");
        let whole = if rest.is_empty() { cell.to_owned() } else { format!("{cell} {rest}") };
        let written = match self.parser.formatted(&whole) {
            Some(written) => written,
            None if self.columns.len() > 1 => {
                let clock =
                    timestamp::read(&format!("2000-01-01 {rest}"), None).filter(|it| it.clock.is_some());
                WrittenTime { date: self.written(cell)?.date, ..clock.ok_or_else(|| unreadable(&whole))? }
            }
            None => match self.epoch(cell) {
                Some(time) => return time.inspect(|&time| self.previous = time),
                None => self.written(cell)?,
            },
        };
        if written.offset.is_none() && !self.has_zone {
            notes.assume("times that name no zone were read as UTC; if they are local, set time_zone");
        }
        if written.clock.is_none() {
            notes.assume("dates with no time of day were read as midnight");
        }
        if self.parser.is_repeated(written) {
            notes.tally("times in an hour that the clocks repeat, placed nearest the row before", row.line);
        }
        self.previous = self.parser.resolve(written, self.previous).ok_or_else(|| out_of_range(&whole))?;
        Ok(self.previous)
    }

    /// Reads the cell as a count from the epoch. Returns `None` if it is not such a count.
    fn epoch(&self, cell: &str) -> Option<Result<Time, String>> {
        if cell.contains(':') || (!self.has_unit && cell.len() != 10 && digits_only(cell).is_some()) {
            return None;
        }
        let count = cell
            .parse()
            .ok()
            .or_else(|| local_number(cell, DecimalMark::Comma).filter(|_| cell.contains(',')))?;
        Some(match self.parser.epoch(count, self.previous) {
            // A spreadsheet saves a long number as in `1.71E+12`, which drops its last digits.
            _ if cell.find(['e', 'E']).is_some_and(|digits| digits <= 10) && count.magnitude() > Some(9) => {
                Err(format!(
                    "the time {} has lost its last digits; save the file again with that column formatted as a whole number",
                    excerpt(cell)
                ))
            }
            Some(time) if self.has_unit || LIKELY_EPOCHS.contains(&time) => Ok(time),
            None if self.has_unit => Err(out_of_range(cell)),
            _ => Err(format!(
                "the time {} is a number that is not a recent epoch; set time_unit to \"spreadsheet\" (days), \"s\", \"ms\", \"us\" or \"ns\", or set time_column under [csv]",
                excerpt(cell)
            )),
        })
    }

    /// Reads a date, with any time after it. All the orders that fit the sample and this cell must agree.
    fn written(&self, cell: &str) -> Result<WrittenTime, String> {
        let only_order = if let [order] = self.orders[..] { Some(order) } else { None };
        if let Some(written) = timestamp::read(cell, only_order).or_else(|| digits_only(cell)) {
            return Ok(written);
        }
        let mut parse_with_each_mark =
            self.orders.iter().filter_map(|&order| timestamp::read(cell, Some(order)));
        match parse_with_each_mark.next() {
            Some(first) if parse_with_each_mark.all(|other| other == first) => Ok(first),
            Some(_) => Err(format!(
                "in {} the day or the month could come first; set date_order to \"dmy\", \"mdy\" or \"ymd\" under [csv]",
                excerpt(cell)
            )),
            None if is_date(cell) => Err(format!(
                "{} does not have its day, month and year in the order of the other dates; correct it, or set date_order under [csv]",
                excerpt(cell)
            )),
            None => Err(unreadable(cell)),
        }
    }

    /// Returns the column's shape, or `None` unless at least half its cells are parts of a time. Numbers
    /// count only if the header's `rank` suggests a time.
    fn shape(&self, sample: &Sample, column: usize, rank: usize) -> Option<Shape> {
        let shape = |cell: &str| {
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
                None if timestamp::clock(cell).is_some() => Some(Shape::Clock),
                None => self
                    .epoch(cell)?
                    .ok()
                    .filter(|time| rank < HINTS_AT_TIME || LIKELY_EPOCHS.contains(time))
                    .map(|_| Shape::Instant),
            }
        };
        let shapes: Vec<_> = sample.column(column).take(SHAPE_CELLS).map(shape).collect();
        let fitting = shapes.iter().flatten();
        fitting.clone().max().copied().filter(|_| fitting.count() * 2 >= shapes.len())
    }
}

/// Returns the index of a column that the policy's `csv.time_column` names.
fn named(sample: &Sample, name: &str) -> Result<usize, FileError> {
    headers::find(&sample.header, name)?.ok_or_else(|| {
        FileError::at(
            sample.header.line,
            format!("csv.time_column is \"{name}\", but the columns are {}", sample.listed()),
        )
    })
}

/// Chooses the time columns by each column's shape and the rank of its header. Fails if two are equally good.
fn choose(sample: &Sample, ranks: &[usize], shapes: &[Option<Shape>]) -> Result<Vec<usize>, FileError> {
    let refusal =
        |cause: String| FileError::at(sample.header.line, format!("{cause}; set time_column under [csv]"));
    let best = |wanted: Shape| {
        (0..ranks.len()).filter(|&column| shapes[column] == Some(wanted)).min_by_key(|&column| ranks[column])
    };
    let is_named = |column: usize| ranks[column] < HINTS_AT_TIME;
    let columns = match (best(Shape::Instant), best(Shape::Date), best(Shape::Clock)) {
        (Some(instant), ..) if is_named(instant) => vec![instant],
        (_, Some(date), Some(clock)) => vec![date, clock],
        (Some(instant), Some(date), None) if is_named(date) && ranks[instant] > HINTS_AT_TIME => vec![date],
        (Some(column), ..) | (None, Some(column), None) => vec![column],
        // No column looks like a time. Reading the one that is named like one will show what is wrong.
        (None, None, _) => {
            let column =
                (0..ranks.len()).filter(|&column| is_named(column)).min_by_key(|&column| ranks[column]);
            vec![
                column
                    .ok_or_else(|| refusal(format!("none of the columns {} holds dates", sample.listed())))?,
            ]
        }
    };
    let is_unread =
        |&other: &usize| is_named(other) && shapes[other].is_none() && sample.column(other).next().is_some();
    if let [date] = columns[..]
        && shapes[date] == Some(Shape::Date)
        && let Some(other) = (0..ranks.len()).find(is_unread)
    {
        let [date, other] = [date, other].map(|column| excerpt(sample.header.cell(column)));
        return Err(FileError::at(
            sample.header.line,
            format!(
                "{date} has dates, but {other} has no times of day in a known spelling; set time_format, and list both in time_column under [csv]"
            ),
        ));
    }
    for &column in &columns {
        let is_rival = |&other: &usize| {
            other != column && (ranks[other], shapes[other]) == (ranks[column], shapes[column])
        };
        if let Some(rival) = (0..ranks.len()).find(is_rival) {
            let [first, second] = [column, rival].map(|column| excerpt(sample.header.cell(column)));
            return Err(refusal(format!("the time could be in {first} or in {second}")));
        }
    }
    Ok(columns)
}

/// Returns the orders of day, month and year that fit all the dates. If the dates contradict each other,
/// the earlier ones win, so that reading reports the first misfit.
fn fitting_orders<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> Vec<DateOrder> {
    let mut orders = DATE_ORDERS.to_vec();
    for cell in cells.clone() {
        let fits = |order: &DateOrder| timestamp::read(cell, Some(*order)).is_some();
        if orders.iter().any(fits) {
            orders.retain(fits);
        }
    }
    if orders.contains(&DateOrder::DayFirst) && cells.into_iter().all(timestamp::has_dotted_date) {
        return vec![DateOrder::DayFirst];
    }
    orders
}

/// Reads a date such as `20240131`, which the hour, the minute and the second may follow.
fn digits_only(cell: &str) -> Option<WrittenTime> {
    let is_recent = cell.starts_with("19") || cell.starts_with("20");
    let fits =
        is_recent && matches!(cell.len(), 8 | 10 | 12 | 14) && cell.bytes().all(|byte| byte.is_ascii_digit());
    let (date, clock) = fits.then(|| cell.split_at(8))?;
    timestamp::read(&format!("{date}T{clock:0<6}"), None)
}

fn unreadable(text: &str) -> String {
    format!(
        "{} is not a date and time in a known spelling; write it as in 2026-03-10 09:00:00, or set time_format, or time_column under [csv]",
        excerpt(text)
    )
}

fn out_of_range(text: &str) -> String {
    format!("the time {} is not between 1678 and 2261; correct it, or check time_unit", excerpt(text))
}

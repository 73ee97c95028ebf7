//! Chooses the columns of a CSV file that hold the time, by the shape of their cells and by their headers. The time
//! may be in one column, or split into a date and a time of day.

use std::collections::BTreeSet;

use weir_cdm::policy::Policy;
use weir_cdm::settings::quoted;

use super::headers::{self, HINTS_AT_TIME};
use super::remedies;
use super::sample::Sample;
use crate::files::{FileError, Remedy, excerpt};
use crate::payload::names::FieldRules;
use crate::payload::timestamp;

/// The most choices of time columns that an error offers.
const MAX_CHOICES: usize = 6;
/// The patterns that are offered for a date whose time of day has no colon.
const DATE_FORMATS: [&str; 7] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%Y", "%m/%d/%Y"];
/// The patterns for that time of day, each with the lengths that its text may have.
const CLOCK_FORMATS: [(&str, [usize; 2]); 6] = [
    ("%H", [1, 2]),
    ("%H%M", [4, 4]),
    ("%H%M%S", [6, 6]),
    ("%H.%M", [4, 5]),
    ("%H.%M.%S", [7, 8]),
    ("%Hh%M", [4, 5]),
];

/// Which part of a time a column holds. A column with several shapes takes the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    /// A time of day.
    Clock,
    Date,
    /// A date with a time of day, or a count from the epoch.
    Instant,
}

/// What is known about each column of the first header.
pub struct TimeCandidates<'a> {
    pub sample: &'a Sample,
    pub ranks: Vec<usize>,
    pub shapes: Vec<Option<Shape>>,
}

impl TimeCandidates<'_> {
    /// Returns the time's columns, the date or the whole time first. Fails if another choice is as good.
    pub fn choose(&self, policy: &Policy) -> Result<Vec<usize>, FileError> {
        let Some(names) = policy.csv.time_column.as_ref().filter(|names| !names.0.is_empty()) else {
            let columns = self.likeliest()?;
            self.check_unread_clock(&columns)?;
            self.check_rivals(&columns)?;
            return Ok(columns);
        };
        let columns = names.0.iter().map(|name| self.named(name)).collect::<Result<Vec<_>, _>>()?;
        self.check_omitted_clock(&columns, policy)?;
        Ok(columns)
    }

    /// Returns a remedy for each set of columns that could hold the time.
    pub fn choices(&self) -> Vec<Remedy> {
        let [instants, dates, clocks] =
            [Shape::Instant, Shape::Date, Shape::Clock].map(|it| self.with_shape(it));
        let mut choices: Vec<_> = instants.iter().map(|&instant| vec![instant]).collect();
        if clocks.is_empty() {
            choices.extend(dates.iter().map(|&date| vec![date]));
        } else if clocks.len() == dates.len() {
            choices.extend(dates.iter().zip(&clocks).map(|(&date, &clock)| vec![date, clock]));
        } else {
            let pairs = dates.iter().flat_map(|&date| clocks.iter().map(move |&clock| vec![date, clock]));
            choices.extend(pairs.take(MAX_CHOICES));
        }
        choices.sort_by_key(|columns| self.ranks[columns[0]]);
        choices.iter().take(MAX_CHOICES).map(|columns| self.remedy(columns)).collect()
    }

    fn remedy(&self, columns: &[usize]) -> Remedy {
        let names: Vec<_> = columns.iter().map(|&column| self.name(column)).collect();
        let quoted_names: Vec<_> = names.iter().map(|name| excerpt(name)).collect();
        let value = if let [name] = names[..] { quoted(name) } else { remedies::list(&names) };
        Remedy::new(
            format!("The time is in {}.", quoted_names.join(" and ")),
            format!("csv.time_column = {value}"),
        )
    }

    fn name(&self, column: usize) -> &str {
        self.sample.header.cell(column)
    }

    /// Returns the columns of this shape that have a name, by which a policy can choose them.
    fn with_shape(&self, shape: Shape) -> Vec<usize> {
        self.columns().filter(|&it| self.shapes[it] == Some(shape) && !self.name(it).is_empty()).collect()
    }

    fn columns(&self) -> std::ops::Range<usize> {
        0..self.ranks.len()
    }

    fn is_named_as_time(&self, column: usize) -> bool {
        self.ranks[column] < HINTS_AT_TIME
    }

    fn error(&self, cause: String) -> FileError {
        FileError::at(self.sample.header.line, cause)
    }

    /// Returns the index of a column that the policy's `csv.time_column` names.
    fn named(&self, name: &str) -> Result<usize, FileError> {
        headers::find(&self.sample.header, name)?.ok_or_else(|| {
            let cause =
                format!("csv.time_column is {}, but the columns are {}", excerpt(name), self.sample.listed());
            self.error(cause).with_remedies(self.choices())
        })
    }

    fn likeliest(&self) -> Result<Vec<usize>, FileError> {
        let rank = |column: &usize| self.ranks[*column];
        let best =
            |wanted| self.columns().filter(|&column| self.shapes[column] == Some(wanted)).min_by_key(rank);
        Ok(match (best(Shape::Instant), best(Shape::Date), best(Shape::Clock)) {
            (Some(instant), ..) if self.is_named_as_time(instant) => vec![instant],
            (_, Some(date), Some(clock)) => vec![date, clock],
            (Some(instant), Some(date), None)
                if self.is_named_as_time(date) && rank(&instant) > HINTS_AT_TIME =>
            {
                vec![date]
            }
            (Some(column), ..) | (None, Some(column), None) => vec![column],
            // No column looks like a time. Reading the one that is named like one will show what is wrong.
            (None, None, _) => {
                let column = self.columns().filter(|&column| self.is_named_as_time(column)).min_by_key(rank);
                vec![column.ok_or_else(|| {
                    self.error(format!(
                        "none of the columns {} holds dates; name the one that holds the time in csv.time_column",
                        self.sample.listed()
                    ))
                })?]
            }
        })
    }

    /// Returns the chosen column if it is the only one and has no times of day.
    fn lone_date(&self, columns: &[usize]) -> Option<usize> {
        let [date] = *columns else { return None };
        (self.shapes.get(date) == Some(&Some(Shape::Date))).then_some(date)
    }

    /// Fails if another column has other times than a chosen one, and is as good.
    fn check_rivals(&self, columns: &[usize]) -> Result<(), FileError> {
        for &column in columns {
            let is_rival = |&other: &usize| {
                (self.ranks[other], self.shapes[other]) == (self.ranks[column], self.shapes[column])
                    && self.sample.rows.iter().any(|row| row.cell(other) != row.cell(column))
            };
            if let Some(rival) = self.columns().find(is_rival) {
                let [first, second] = [column, rival].map(|column| excerpt(self.name(column)));
                let mut choices = self.choices();
                if self.shapes[column].is_none() {
                    choices = vec![self.remedy(&[column]), self.remedy(&[rival])];
                }
                return Err(self
                    .error(format!("the time could be in {first} or in {second}"))
                    .with_remedies(choices));
            }
        }
        Ok(())
    }

    /// Fails if only a date was found, beside a column that is named like a time and cannot be read as one.
    fn check_unread_clock(&self, columns: &[usize]) -> Result<(), FileError> {
        let is_unread = |&other: &usize| {
            self.is_named_as_time(other)
                && self.shapes[other].is_none()
                && self.sample.column(other).next().is_some()
        };
        let (Some(date), Some(other)) = (self.lone_date(columns), self.columns().find(is_unread)) else {
            return Ok(());
        };
        let cells = self.sample.rows.iter().map(|row| (row.cell(date), row.cell(other)));
        let cells: Vec<_> = cells.filter(|(date, _)| date.starts_with(char::is_numeric)).collect();
        let mut choices = Vec::new();
        for (clock_format, [shortest, longest]) in CLOCK_FORMATS {
            for format in DATE_FORMATS.map(|date_format| format!("{date_format} {clock_format}")) {
                let read = |(date, clock): &(&str, &str)| {
                    let has_length = (shortest..=longest).contains(&clock.len());
                    timestamp::read_formatted(&format, &format!("{date} {clock}")).filter(|_| has_length)
                };
                if let Some(first) = cells.first().and_then(read)
                    && cells.iter().all(|cell| read(cell).is_some())
                {
                    choices.push(Remedy::new(
                        format!(
                            "The first row is from {} at {}.",
                            first.date,
                            first.clock.unwrap_or_default()
                        ),
                        format!("time_format = \"{format}\"\n{}", self.remedy(&[date, other]).toml),
                    ));
                }
            }
        }
        choices.push(Remedy::new(
            "Each row is from the midnight that begins its date.",
            self.remedy(&[date]).toml,
        ));
        let [date, other] = [date, other].map(|column| excerpt(self.name(column)));
        let cause = format!(
            "{date} has dates, but {other} has no times of day that can be read without a time_format"
        );
        Err(self.error(cause).with_remedies(choices))
    }

    /// Fails if the policy names only a date, although a column that it keeps seems to have the times of day.
    fn check_omitted_clock(&self, columns: &[usize], policy: &Policy) -> Result<(), FileError> {
        let Some(date) = self.lone_date(columns) else { return Ok(()) };
        let fields = headers::field_names(&self.sample.header, policy)?;
        let mut rules = FieldRules::new(policy);
        let mut clocks = self.with_shape(Shape::Clock);
        clocks.retain(|&clock| rules.as_mut().is_none_or(|rules| rules.get(&fields[clock]).is_some()));
        let dimensions = policy.dimensions.0.iter().flat_map(|(name, path)| [name.as_str(), path.as_str()]);
        let row_keys = policy.row_steps().filter_map(|(_, dimension)| dimension);
        let device_names = policy.topic.names().chain(dimensions).chain(row_keys).chain(["topic"]);
        let devices: Vec<_> =
            device_names.filter_map(|name| headers::find(&self.sample.header, name).ok()?).collect();
        // The rows of several devices share a date even if each has only one a day.
        let distinct_rows = |times: &[usize]| {
            let rows = self.sample.rows.iter().filter(|row| !row.cell(date).is_empty());
            let keys = rows.map(|row| devices.iter().chain(times).map(|&column| row.cell(column)).collect());
            keys.collect::<BTreeSet<Vec<_>>>().len()
        };
        let daily_rows = distinct_rows(&[date]);
        let partner_name = self.name(date).to_lowercase().replace("date", "time");
        let is_partner = |clock: usize| self.name(clock).to_lowercase() == partner_name;
        let tells_rows_apart = |clock: usize| distinct_rows(&[date, clock]) > daily_rows;
        if !clocks.iter().any(|&clock| is_partner(clock) || tells_rows_apart(clock)) {
            return Ok(());
        }
        let names: Vec<_> = clocks.iter().map(|&clock| self.name(clock)).collect();
        let midnight = Remedy::new(
            "Each row is from the midnight that begins its date.",
            remedies::exclude_line(policy, &names),
        );
        clocks.sort_by_key(|&clock| (!is_partner(clock), clock < date, clock.abs_diff(date)));
        let offered = if is_partner(clocks[0]) { 1 } else { MAX_CHOICES };
        let pairs = clocks.iter().take(offered).map(|&clock| self.remedy(&[date, clock]));
        let [date, clock] = [date, clocks[0]].map(|column| excerpt(self.name(column)));
        let cause =
            format!("csv.time_column names only {date}, which has dates, and {clock} has times of day");
        Err(self.error(cause).with_remedies(pairs.chain([midnight])))
    }
}

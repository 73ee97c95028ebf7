//! A policy's `[csv]` table, for a file that could be read in more than one way. A gateway ignores it.

use serde::{Deserialize, Deserializer};

use super::{DecimalMark, Policy, Texts};

/// Overrides for reading a CSV file. Whatever is `None` is detected from the file.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CsvOptions {
    /// The ASCII character between fields.
    pub delimiter: Option<char>,
    /// A label from the WHATWG Encoding Standard, such as `windows-1251`.
    pub encoding: Option<String>,
    /// The line that names the columns, counted from 1.
    pub header_line: Option<u64>,
    /// The column that holds the time, or the columns that hold its parts.
    pub time_column: Option<Texts>,
    /// The order of a date's parts.
    pub date_order: Option<DateOrder>,
    /// The character before a number's fraction.
    pub decimal_mark: Option<DecimalMark>,
}

/// The `[csv]` table as it is typed. Programs may build a [`CsvOptions`] field by field, so that type cannot grow,
/// and the other keys are read through methods of [`Policy`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CsvTable {
    delimiter: Option<char>,
    encoding: Option<String>,
    header_line: Option<u64>,
    time_column: Option<Texts>,
    date_order: Option<DateOrder>,
    decimal_mark: Option<DecimalMark>,
    columns: Option<Texts>,
    later_columns: Option<Texts>,
    repeated_hour: Option<RepeatedHour>,
    totals: Option<TotalRows>,
}

/// Reads the `[csv]` table, and returns the keys that [`CsvOptions`] has.
pub(super) fn read_options<'de, D: Deserializer<'de>>(deserializer: D) -> Result<CsvOptions, D::Error> {
    let CsvTable { delimiter, encoding, header_line, time_column, date_order, decimal_mark, .. } =
        CsvTable::deserialize(deserializer)?;
    Ok(CsvOptions { delimiter, encoding, header_line, time_column, date_order, decimal_mark })
}

impl Policy {
    /// Returns `csv.columns`, the names of the columns of a file that has no header.
    pub fn csv_columns(&self) -> Option<&[String]> {
        self.csv_table.columns.as_ref().map(|columns| columns.0.as_slice())
    }

    /// Returns `csv.later_columns`, the columns that only headers far down a file name.
    pub fn csv_later_columns(&self) -> &[String] {
        self.csv_table.later_columns.as_ref().map_or(&[], |columns| columns.0.as_slice())
    }

    /// Returns `csv.repeated_hour`. With `None`, the order of the file's rows decides.
    pub fn csv_repeated_hour(&self) -> Option<RepeatedHour> {
        self.csv_table.repeated_hour
    }

    /// Returns `csv.totals`. With `None`, a row that looks like a total is an error.
    pub fn csv_totals(&self) -> Option<TotalRows> {
        self.csv_table.totals
    }
}

/// How a file's rows are placed in the hour that the clocks repeat when summer time ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RepeatedHour {
    /// Each device's rows run forward in time.
    OldestFirst,
    /// Each device's rows run backward in time.
    NewestFirst,
    /// Every such row is from before the clocks went back.
    Earlier,
    /// Every such row is from after the clocks went back.
    Later,
}

/// What becomes of a row that has a time, and holds the sum of the rows above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TotalRows {
    /// It is left out.
    Skip,
    /// It is a reading like any other.
    Keep,
}

/// The order of the day, month and year in a date such as `01/02/03`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum DateOrder {
    /// Day, month, year.
    #[serde(rename = "dmy", alias = "DMY", alias = "day-first")]
    DayFirst,
    /// Month, day, year.
    #[serde(rename = "mdy", alias = "MDY", alias = "month-first")]
    MonthFirst,
    /// Year, month, day.
    #[serde(rename = "ymd", alias = "YMD", alias = "year-first")]
    YearFirst,
}

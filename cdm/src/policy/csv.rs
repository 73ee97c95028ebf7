//! A policy's `[csv]` table, for a file that could be read in more than one way. A gateway ignores it.

use serde::Deserialize;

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
}

impl CsvTable {
    pub(super) fn options(&self) -> CsvOptions {
        let Self { delimiter, encoding, header_line, time_column, date_order, decimal_mark, .. } = self.clone();
        CsvOptions { delimiter, encoding, header_line, time_column, date_order, decimal_mark }
    }
}

impl Policy {
    /// Returns `csv.columns`, the names of the columns of a file that has no header.
    pub fn csv_columns(&self) -> Option<&[String]> {
        self.csv_table.columns.as_ref().map(|columns| columns.0.as_slice())
    }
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

//! A policy's `[csv]` table, for a file that could be read in more than one way. A gateway ignores it.

use serde::Deserialize;

use super::{DecimalMark, Texts};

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

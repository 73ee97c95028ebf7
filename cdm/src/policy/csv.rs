//! What settles a CSV file that could be read in more than one way. A gateway ignores it.

use serde::Deserialize;

use super::{DecimalMark, Texts};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CsvOptions {
    /// One ASCII character.
    pub delimiter: Option<char>,
    /// A label from the WHATWG Encoding Standard, such as `windows-1251`.
    pub encoding: Option<String>,
    /// The line that names the columns, counted from 1.
    pub header_line: Option<u64>,
    /// The column that holds the time, or the columns that hold its parts.
    pub time_column: Option<Texts>,
    pub date_order: Option<DateOrder>,
    pub decimal_mark: Option<DecimalMark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum DateOrder {
    #[serde(rename = "dmy", alias = "DMY", alias = "day-first")]
    DayFirst,
    #[serde(rename = "mdy", alias = "MDY", alias = "month-first")]
    MonthFirst,
    #[serde(rename = "ymd", alias = "YMD", alias = "year-first")]
    YearFirst,
}

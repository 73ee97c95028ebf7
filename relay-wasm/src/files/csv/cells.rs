//! Works out from a file's first rows what a CSV column holds, and reads its cells. The hard part is numbers,
//! which may have a point or a comma as their decimal mark, grouped thousands and a unit.

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::DateOrder;
use weir_cdm::policy::DecimalMark::{self, Comma, Point};

use crate::files::excerpt;
use crate::payload::text::{self, Raw, local_number};
use crate::payload::timestamp::{self, WrittenTime};

/// Every order in which a date's day, month and year may be written.
pub const DATE_ORDERS: [DateOrder; 3] = [DateOrder::DayFirst, DateOrder::MonthFirst, DateOrder::YearFirst];

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnContent {
    Numbers,
    Flags,
    Text,
    /// The sample had nothing in this column.
    Unknown,
}

/// Reads the cells of one column.
pub struct ColumnParser {
    pub content: ColumnContent,
    /// The decimal mark, or `None` until a cell has shown it.
    pub mark: Option<DecimalMark>,
    /// A unit that is typed after the numbers, as in `12.5 kg`.
    unit: Option<String>,
}

impl ColumnParser {
    /// Examines a sample of the cells. If at least half are numbers, the column is one of numbers, and has
    /// the decimal mark that more of them need.
    pub fn examine<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> Self {
        let cells = cells.filter(|cell| !is_missing_value(cell));
        let unit = cells.clone().next().filter(|cell| !is_number(cell)).and_then(typed_unit);
        let mut column = Self { content: ColumnContent::Unknown, mark: None, unit: unit.map(String::from) };
        let mut all = 0;
        let mut numbers = 0;
        let mut flags = 0;
        let mut commas = 0;
        let mut points = 0;
        for cell in cells {
            let (point, comma) = parse_with_each_mark(column.without_unit(cell));
            all += 1;
            if point.is_some() || comma.is_some() {
                numbers += 1;
            }
            if matches!(text::keyword(cell), Some(Raw::Flag(_))) {
                flags += 1;
            }
            match (point, comma) {
                (Some(_), None) => points += 1,
                (None, Some(_)) => commas += 1,
                // A cell that is a number with both marks, or with neither, favours neither.
                _ => {}
            }
        }
        column.content = match all {
            0 => ColumnContent::Unknown,
            _ if numbers * 2 >= all => ColumnContent::Numbers,
            _ if flags == all => ColumnContent::Flags,
            _ => ColumnContent::Text,
        };
        if column.content == ColumnContent::Numbers && points + commas > 0 {
            column.mark = Some(if commas > points { Comma } else { Point });
        }
        column
    }

    fn without_unit<'a>(&self, cell: &'a str) -> &'a str {
        self.unit.as_deref().and_then(|unit| cell.strip_suffix(unit)).map_or(cell, str::trim_end)
    }

    /// Returns a cell's value, and learns the decimal mark from it if that is not yet known. A word in a
    /// column of numbers is [`Raw::Refused`]. A cell that might be a number in another spelling is an error.
    pub fn read<'a>(&mut self, cell: &'a str, name: &str, delimiter: u8) -> Result<Raw<'a>, String> {
        if matches!(self.content, ColumnContent::Text | ColumnContent::Flags) {
            return Ok(if is_spreadsheet_error(cell) { Raw::Absent } else { Raw::Text(cell) });
        }
        let number = self.without_unit(cell);
        if let Some(number) = self.mark.and_then(|mark| local_number(number, mark)) {
            return Ok(Raw::Number(number));
        }
        let place = || format!("{} in the column {}", excerpt(cell), excerpt(name));
        let (number, mark) = match (self.mark, parse_with_each_mark(number)) {
            (None, (Some(point), Some(comma))) if point == comma => (point, None),
            // Files with decimal commas separate cells with semicolons, so in others a point is a decimal
            // point.
            (None, (Some(point), Some(_))) if delimiter != b';' && !cell.contains(',') => {
                (point, Some(Point))
            }
            (None, (Some(point), Some(comma))) => {
                return Err(format!(
                    "{} could be {point} or {comma}; set decimal_mark to \".\" or \",\" under [csv]",
                    place()
                ));
            }
            (None, (Some(point), None)) => (point, Some(Point)),
            (None, (None, Some(comma))) => (comma, Some(Comma)),
            (Some(_), (Some(_), _) | (_, Some(_))) => {
                return Err(format!(
                    "{} does not have the decimal mark of the other numbers; correct it, or set decimal_mark under [csv]",
                    place()
                ));
            }
            (_, (None, None)) => {
                return match text::keyword(cell) {
                    _ if is_missing_value(cell) => Ok(Raw::Absent),
                    Some(flag) => Ok(flag),
                    None if self.content == ColumnContent::Unknown => Ok(Raw::Text(cell)),
                    None if !cell.contains(char::is_numeric) => Ok(Raw::Refused),
                    None => Err(format!(
                        "{} is not a number; correct it, or list it in sentinels, or list the column in states",
                        place()
                    )),
                };
            }
        };
        self.mark = mark;
        Ok(Raw::Number(number))
    }
}

/// Returns the cell's value if the decimal mark is a point, and its value if the mark is a comma.
pub fn parse_with_each_mark(cell: &str) -> (Option<Decimal>, Option<Decimal>) {
    (local_number(cell, Point), local_number(cell, Comma))
}

pub fn is_number(cell: &str) -> bool {
    parse_with_each_mark(cell) != (None, None)
}

/// Returns the `kg` of `12.5 kg`. Letters that touch the number are not a unit, since `2B` is a label.
fn typed_unit(cell: &str) -> Option<&str> {
    let (number, unit) = cell.split_at(cell.find(|c: char| c.is_alphabetic() || "%°℃".contains(c))?);
    let stands_apart = number.ends_with(char::is_whitespace) || !unit.starts_with(char::is_alphabetic);
    (stands_apart && unit.len() <= 8 && !unit.contains(' ') && is_number(number.trim_end())).then_some(unit)
}

/// Returns whether the cell is something that people and programs write where a number is missing.
pub fn is_missing_value(cell: &str) -> bool {
    const GAPS: [&str; 11] = ["na", "n/a", "n.a.", "-", "--", "---", "–", "—", "?", "\\N", "missing"];
    GAPS.iter().any(|gap| gap.eq_ignore_ascii_case(cell))
        || is_spreadsheet_error(cell)
        || text::keyword(cell) == Some(Raw::Absent)
}

/// Reads a date, with any time after it, in the first order of day, month and year that fits.
pub fn date_in_any_order(cell: &str) -> Option<WrittenTime> {
    DATE_ORDERS.into_iter().find_map(|order| timestamp::read(cell, Some(order)))
}

pub fn is_date(cell: &str) -> bool {
    date_in_any_order(cell).is_some()
}

/// Returns whether the cell is a date or a time of day.
pub fn is_time(cell: &str) -> bool {
    is_date(cell) || timestamp::clock(cell).is_some()
}

/// Returns whether the cell is an error value such as `#N/A` or `#DIV/0!`.
fn is_spreadsheet_error(cell: &str) -> bool {
    cell == "#N/A" || (cell.starts_with('#') && cell.ends_with(['!', '?']))
}

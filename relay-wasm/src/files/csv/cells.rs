//! Works out from a file's first rows what a CSV column holds, and reads its cells. The hard part is numbers,
//! which may have a point or a comma as their decimal mark, grouped thousands and a unit.

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::DateOrder;
use weir_cdm::policy::DecimalMark::{self, Comma, Point};

use super::table::CsvRow;
use super::units::ColumnUnit;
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
    pub unit: Option<ColumnUnit>,
    /// Whether a number has been converted to the column's unit from one with another prefix.
    pub has_converted: bool,
}

/// Why a cell in a column of numbers cannot be read.
pub enum CellFault {
    /// It is one number if the decimal mark is a point, and another if it is a comma.
    EitherMark {
        point: Decimal,
        comma: Decimal,
    },
    /// It is a number only with the mark that the column does not have.
    OtherMark,
    /// It has no unit, and the other cells have units with several prefixes.
    NoUnit,
    NotNumber,
}

impl ColumnParser {
    /// Examines a sample of the cells. If at least half are numbers, the column is one of numbers, and has
    /// the decimal mark that more of them need. `stated_units` are the policy's and the header's unit, if any.
    pub fn examine<'a>(cells: impl Iterator<Item = &'a str> + Clone, stated_units: &[&str]) -> Self {
        let cells = cells.filter(|cell| !is_missing_value(cell));
        let unit = ColumnUnit::find(cells.clone(), stated_units);
        let mut column = Self { content: ColumnContent::Unknown, mark: None, unit, has_converted: false };
        let mut all = 0;
        let mut numbers = 0;
        let mut flags = 0;
        let mut commas = 0;
        let mut points = 0;
        for cell in cells {
            let (point, comma) = parse_with_each_mark(column.split_unit(cell).0);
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

    /// Returns a cell's number without its unit, and the power of ten from that unit to the column's.
    fn split_unit<'a>(&self, cell: &'a str) -> (&'a str, Option<i32>) {
        let split = self.unit.as_ref().and_then(|unit| unit.split(cell));
        split.map_or((cell, None), |(number, power)| (number, Some(power)))
    }

    /// Returns a cell's value, and learns the decimal mark from it if that is not yet known. A word in a column of
    /// numbers is [`Raw::Refused`], unless `allows_text` is set. A cell that might be a number in another
    /// spelling is an error.
    pub fn read<'a>(
        &mut self,
        cell: &'a str,
        delimiter: u8,
        allows_text: bool,
    ) -> Result<Raw<'a>, CellFault> {
        if matches!(self.content, ColumnContent::Text | ColumnContent::Flags) {
            return Ok(if is_spreadsheet_error(cell) { Raw::Absent } else { Raw::Text(cell) });
        }
        let (digits, power) = self.split_unit(cell);
        let Some(number) = self.number(digits, delimiter)? else {
            return match text::keyword(cell) {
                _ if is_missing_value(cell) => Ok(Raw::Absent),
                Some(flag) => Ok(flag),
                None if allows_text || self.content == ColumnContent::Unknown => Ok(Raw::Text(cell)),
                None if !cell.contains(char::is_numeric) => Ok(Raw::Refused),
                None => Err(CellFault::NotNumber),
            };
        };
        match power {
            None if !number.is_zero()
                && self.unit.as_ref().is_some_and(ColumnUnit::is_needed_in_each_cell) =>
            {
                Err(CellFault::NoUnit)
            }
            None | Some(0) => Ok(Raw::Number(number)),
            Some(power) => {
                self.has_converted = true;
                let converted = Decimal::new(number.mantissa(), number.exponent() + power);
                converted.is_valid().then_some(Raw::Number(converted)).ok_or(CellFault::NotNumber)
            }
        }
    }

    /// Returns `None` if the text is not a number with either decimal mark.
    fn number(&mut self, text: &str, delimiter: u8) -> Result<Option<Decimal>, CellFault> {
        if let Some(number) = self.mark.and_then(|mark| local_number(text, mark)) {
            return Ok(Some(number));
        }
        let (number, mark) = match (self.mark, parse_with_each_mark(text)) {
            (_, (None, None)) => return Ok(None),
            (Some(_), _) => return Err(CellFault::OtherMark),
            (None, (Some(point), Some(comma))) if point == comma => (point, None),
            // Files with decimal commas separate cells with semicolons, so in others a point is a decimal
            // point.
            (None, (Some(point), Some(_))) if delimiter != b';' && !text.contains(',') => {
                (point, Some(Point))
            }
            (None, (Some(point), Some(comma))) => return Err(CellFault::EitherMark { point, comma }),
            (None, (Some(point), None)) => (point, Some(Point)),
            (None, (None, Some(comma))) => (comma, Some(Comma)),
        };
        self.mark = mark;
        Ok(Some(number))
    }

    /// Returns whether the cell would be another number if the column had the other decimal mark.
    pub fn depends_on_mark(&self, cell: &str) -> bool {
        let readings = parse_with_each_mark(self.split_unit(cell).0);
        matches!(readings, (Some(point), Some(comma)) if point != comma)
    }
}

/// Returns the cell's value if the decimal mark is a point, and its value if the mark is a comma.
pub fn parse_with_each_mark(cell: &str) -> (Option<Decimal>, Option<Decimal>) {
    (local_number(cell, Point), local_number(cell, Comma))
}

pub fn is_number(cell: &str) -> bool {
    parse_with_each_mark(cell) != (None, None)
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
    is_date(cell) || timestamp::is_clock(cell)
}

/// Returns whether a cell of the row is a date, a time of day, or a number long enough to be an epoch.
pub fn has_time(row: &CsvRow) -> bool {
    row.filled().any(is_time_or_epoch)
}

pub fn is_time_or_epoch(cell: &str) -> bool {
    is_time(cell) || (cell.len() >= 10 && is_number(cell))
}

/// Returns whether the cell is an error value such as `#N/A` or `#DIV/0!`.
fn is_spreadsheet_error(cell: &str) -> bool {
    cell == "#N/A" || (cell.starts_with('#') && cell.ends_with(['!', '?']))
}

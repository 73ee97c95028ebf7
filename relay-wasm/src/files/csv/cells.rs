//! What a column holds, and the value of each of its cells.

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::DecimalMark::{self, Comma, Point};

use crate::files::shown;
use crate::payload::text::{self, Raw, local_number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Numbers,
    Flags,
    Text,
    /// The sample had nothing in this column.
    Unknown,
}

pub struct Column {
    pub content: Content,
    pub mark: Option<DecimalMark>,
    /// A unit that is typed after the numbers.
    unit: Option<String>,
}

impl Column {
    pub fn examine<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> Self {
        let cells = cells.filter(|cell| !is_gap(cell));
        let unit = cells.clone().next().filter(|cell| !is_number(cell)).and_then(typed_unit);
        let mut column = Self { content: Content::Unknown, mark: None, unit: unit.map(String::from) };
        let (mut all, mut numbers, mut flags, mut commas, mut points) = (0, 0, 0, 0, 0);
        for cell in cells {
            let (point, comma) = readings(column.without_unit(cell));
            all += 1;
            numbers += usize::from(point.or(comma).is_some());
            flags += usize::from(matches!(text::keyword(cell), Some(Raw::Flag(_))));
            points += usize::from(point.is_some() && comma.is_none());
            commas += usize::from(comma.is_some() && point.is_none());
        }
        column.content = match all {
            0 => Content::Unknown,
            _ if numbers * 2 >= all => Content::Numbers,
            _ if flags == all => Content::Flags,
            _ => Content::Text,
        };
        if column.content == Content::Numbers && points + commas > 0 {
            column.mark = Some(if commas > points { Comma } else { Point });
        }
        column
    }

    fn without_unit<'a>(&self, cell: &'a str) -> &'a str {
        self.unit.as_deref().and_then(|unit| cell.strip_suffix(unit)).map_or(cell, str::trim_end)
    }

    /// `Refused` is a word in a column of numbers. A cell that might be a number in another spelling is an error.
    pub fn read<'a>(&mut self, cell: &'a str, name: &str, delimiter: u8) -> Result<Raw<'a>, String> {
        if matches!(self.content, Content::Text | Content::Flags) {
            return Ok(if is_spreadsheet_error(cell) { Raw::Absent } else { Raw::Text(cell) });
        }
        let number = self.without_unit(cell);
        if let Some(number) = self.mark.and_then(|mark| local_number(number, mark)) {
            return Ok(Raw::Number(number));
        }
        let place = || format!("{} in the column {}", shown(cell), shown(name));
        let (number, mark) = match (self.mark, readings(number)) {
            (None, (Some(point), Some(comma))) if point == comma => (point, None),
            // Only those who write decimal commas separate cells with semicolons.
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
                    _ if is_gap(cell) => Ok(Raw::Absent),
                    Some(flag) => Ok(flag),
                    None if self.content == Content::Unknown => Ok(Raw::Text(cell)),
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

/// The cell's value with a decimal point, and with a decimal comma.
pub fn readings(cell: &str) -> (Option<Decimal>, Option<Decimal>) {
    (local_number(cell, Point), local_number(cell, Comma))
}

pub fn is_number(cell: &str) -> bool {
    readings(cell) != (None, None)
}

/// The `kg` of `12.5 kg`. Letters that touch the number are not taken for one, as `2B` is a label.
fn typed_unit(cell: &str) -> Option<&str> {
    let (number, unit) = cell.split_at(cell.find(|c: char| c.is_alphabetic() || "%°℃".contains(c))?);
    let stands_apart = number.ends_with(char::is_whitespace) || !unit.starts_with(char::is_alphabetic);
    (stands_apart && unit.len() <= 8 && !unit.contains(' ') && is_number(number.trim_end())).then_some(unit)
}

/// What people and programs write where a number is missing.
pub fn is_gap(cell: &str) -> bool {
    const GAPS: [&str; 11] = ["na", "n/a", "n.a.", "-", "--", "---", "–", "—", "?", "\\N", "missing"];
    GAPS.iter().any(|gap| gap.eq_ignore_ascii_case(cell))
        || is_spreadsheet_error(cell)
        || text::keyword(cell) == Some(Raw::Absent)
}

fn is_spreadsheet_error(cell: &str) -> bool {
    cell == "#N/A" || (cell.starts_with('#') && cell.ends_with(['!', '?']))
}

//! Reads a CSV file that has no time column, such as a list of sites or limits, as a table of text.

use std::io::Read;

use weir_cdm::policy::{DecimalMark, Policy};

use super::cells::{is_missing_value, is_number, parse_with_each_mark};
use super::sample::Sample;
use super::table::{CsvRow, RowReader};
use crate::files::source::TextSource;
use crate::files::{FileError, excerpt};

/// Returns the column names of a CSV file, and the rows below them, each with one cell for every name.
///
/// Numbers with a decimal comma or grouped thousands are rewritten plainly, and `n/a` and its like among
/// numbers become empty. If `mark` is `None`, each column's decimal mark is worked out from its cells.
/// Fails if that is ambiguous, or if a row is wider than the header.
pub fn read_table(
    reader: impl Read,
    mark: Option<DecimalMark>,
) -> Result<(Vec<String>, Vec<Vec<String>>), FileError> {
    let encoding = None;
    let source = TextSource::open(reader, encoding)?;
    let no_hints = Policy::from_toml("name = 'table'\ntopic = 'table'").map_err(FileError::whole)?;
    let delimiter = Sample::take(source.head(), &no_hints).map_or(b',', |sample| sample.delimiter);
    let mut table = RowReader::new(source, delimiter);
    let mut rows = Vec::new();
    let mut row = CsvRow::default();
    while table.read(&mut row)? {
        // A table pasted from Markdown may still have its code fences.
        if !row.cell(0).starts_with("```") {
            rows.push(row.clone());
        }
    }
    // A title above the header fills one cell.
    let titles = rows.iter().position(|row| row.filled().count() > 1).unwrap_or(0);
    let Some((header, rows)) = rows[titles..].split_first() else {
        return Err(FileError::whole("the file is empty"));
    };
    let width = header.filled_width();
    if let Some(row) = rows.iter().find(|row| row.filled_width() > width) {
        return Err(FileError::at(
            row.line,
            format!("the row has more cells than the {width} that line {} names", header.line),
        ));
    }
    let cells = |row: &CsvRow| (0..width).map(|column| row.cell(column).to_owned()).collect::<Vec<_>>();
    let mut texts: Vec<_> = rows.iter().map(cells).collect();
    for column in 0..width {
        let others = || {
            rows.iter().map(|row| row.cell(column)).filter(|cell| !cell.is_empty() && !is_missing_value(cell))
        };
        if others().next().is_some() && others().all(is_number) {
            texts.iter_mut().filter(|row| is_missing_value(&row[column])).for_each(|row| row[column].clear());
        }
        let mark = match mark {
            Some(mark) => Some(mark),
            None => mark_of(rows, column, delimiter)?,
        };
        for cell in texts
            .iter_mut()
            .map(|row| &mut row[column])
            .filter(|cell| cell.contains(',') || (cell.contains('.') && mark == Some(DecimalMark::Comma)))
        {
            let (point, comma) = parse_with_each_mark(cell);
            let number = mark.and_then(|mark| if mark == DecimalMark::Comma { comma } else { point });
            if let Some(number) = number {
                *cell = number.to_string();
            }
        }
    }
    Ok((cells(header), texts))
}

/// Returns the decimal mark of a column of numbers, or `None` for a column of text.
fn mark_of(rows: &[CsvRow], column: usize, delimiter: u8) -> Result<Option<DecimalMark>, FileError> {
    let filled = || {
        rows.iter()
            .map(|row| (row, row.cell(column)))
            .filter(|(_, cell)| !cell.is_empty() && !is_missing_value(cell))
    };
    let fits_point = filled().all(|(_, cell)| parse_with_each_mark(cell).0.is_some());
    let fits_comma = filled().all(|(_, cell)| parse_with_each_mark(cell).1.is_some());
    let doubtful = filled().find(|(_, cell)| {
        let (point, comma) = parse_with_each_mark(cell);
        point != comma && (cell.contains(',') || delimiter == b';')
    });
    match doubtful {
        Some((row, cell)) if fits_point && fits_comma => Err(FileError::at(
            row.line,
            format!(
                "{} may have a decimal or a thousands mark; say which with --decimal-mark",
                excerpt(cell)
            ),
        )),
        _ if fits_point => Ok(Some(DecimalMark::Point)),
        _ if fits_comma => Ok(Some(DecimalMark::Comma)),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_table_reads_as_the_clean_one_or_says_why_not() {
        let read = |text: &str| read_table(text.as_bytes(), None).map_err(|error| error.to_string());
        let clean = read("site,limit,note\n007,1.5,\"a, b\"\n008,12,\n").unwrap();
        assert_eq!(clean.1, [["007", "1.5", "a, b"], ["008", "12", ""]]);
        assert_eq!(read("\u{feff}Limits;;\r\n\r\nsite;limit;note\r\n007;1,5;a, b\r\n008;12\r\n"), Ok(clean));
        assert_eq!(read("site,limit\nNone,n/a\nb,2\n").unwrap().1, [["None", ""], ["b", "2"]]);
        assert!(read("site;limit\na;1,234\n").unwrap_err().contains("--decimal-mark"));
        assert!(read("site,limit\na,1\nb,1\nc,1,5\n").unwrap_err().starts_with("line 4"));
    }
}

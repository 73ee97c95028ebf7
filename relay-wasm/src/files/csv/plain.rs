//! A table of facts with no time column, such as sites or limits, as text.

use std::io::Read;

use weir_cdm::policy::{DecimalMark, Policy};

use super::cells::{is_gap, is_number, readings};
use super::sample::Sample;
use super::table::{Row, Table};
use crate::files::source::Source;
use crate::files::{FileError, shown};

/// The header and the rows below it. Numbers with a decimal comma are given a point, and
/// `n/a` and its like among numbers become empty.
pub fn read_table(
    reader: impl Read,
    mark: Option<DecimalMark>,
) -> Result<(Vec<String>, Vec<Vec<String>>), FileError> {
    let source = Source::open(reader, None)?;
    let no_hints = Policy::from_toml("name = 'table'\ntopic = 'table'").map_err(FileError::whole)?;
    let delimiter = Sample::take(source.head(), &no_hints).map_or(b',', |sample| sample.delimiter);
    let (mut table, mut rows, mut row) = (Table::new(source, delimiter), Vec::new(), Row::default());
    while table.read(&mut row)? {
        rows.extend((!row.cell(0).starts_with("```")).then(|| row.clone()));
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
    let cells = |row: &Row| (0..width).map(|column| row.cell(column).to_owned()).collect::<Vec<_>>();
    let mut texts: Vec<_> = rows.iter().map(cells).collect();
    for column in 0..width {
        let others =
            || rows.iter().map(|row| row.cell(column)).filter(|cell| !cell.is_empty() && !is_gap(cell));
        if others().next().is_some() && others().all(is_number) {
            texts.iter_mut().filter(|row| is_gap(&row[column])).for_each(|row| row[column].clear());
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
            let (point, comma) = readings(cell);
            let number = mark.and_then(|mark| if mark == DecimalMark::Comma { comma } else { point });
            number.into_iter().for_each(|number| *cell = number.to_string());
        }
    }
    Ok((cells(header), texts))
}

/// The decimal mark of a column of numbers, or nothing for a column of text.
fn mark_of(rows: &[Row], column: usize, delimiter: u8) -> Result<Option<DecimalMark>, FileError> {
    let filled = || {
        rows.iter().map(|row| (row, row.cell(column))).filter(|(_, cell)| !cell.is_empty() && !is_gap(cell))
    };
    let fits = (
        filled().all(|(_, cell)| readings(cell).0.is_some()),
        filled().all(|(_, cell)| readings(cell).1.is_some()),
    );
    let doubtful = filled()
        .find(|(_, cell)| readings(cell).0 != readings(cell).1 && (cell.contains(',') || delimiter == b';'));
    match (fits, doubtful) {
        ((true, true), Some((row, cell))) => Err(FileError::at(
            row.line,
            format!("{} may have a decimal or a thousands mark; say which with --decimal-mark", shown(cell)),
        )),
        ((true, _), _) => Ok(Some(DecimalMark::Point)),
        ((false, comma), _) => Ok(comma.then_some(DecimalMark::Comma)),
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

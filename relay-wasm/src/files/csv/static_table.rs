//! Reads a CSV file that has no time column, such as a list of sites or limits. It is read as a file of readings is,
//! and its numbers and dates are rewritten in the spellings that SQL takes.

use std::io::Read;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{DecimalMark, Policy};
use weir_cdm::time::{Time, rfc3339};

use super::cells::{ColumnContent, is_date, is_missing_value, is_number};
use super::dates::DateParser;
use super::fields::{self, Field};
use super::layout::{Content, Layout, is_code_fence};
use super::sample::Sample;
use super::table::{CsvRow, RowReader};
use super::zones::ColumnZone;
use super::{headers, remedies, static_rows};
use crate::files::notes::Notes;
use crate::files::source::TextSource;
use crate::files::{FileError, excerpt};
use crate::payload::names::FieldRules;
use crate::payload::text::Raw;
use crate::payload::timestamp::TimeParser;

/// The content of a static table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Table {
    /// The columns' names.
    pub columns: Vec<String>,
    /// The rows, each with one cell for every column. An empty cell has no value.
    pub rows: Vec<Vec<String>>,
    /// A sentence for each assumption made and each kind of row skipped.
    pub notes: Vec<String>,
}

/// Returns the columns and rows that [`read_static_table`] does, with `mark` as the only setting.
pub fn read_table(
    reader: impl Read,
    mark: Option<DecimalMark>,
) -> Result<(Vec<String>, Vec<Vec<String>>), FileError> {
    let settings = match mark {
        Some(DecimalMark::Point) => "csv.decimal_mark = '.'",
        Some(DecimalMark::Comma) => "csv.decimal_mark = ','",
        None => "",
    };
    read_static_table(reader, settings).map(|table| (table.columns, table.rows))
}

/// Reads a CSV file as a static table. `settings` are lines of a policy, such as an error's remedies.
///
/// Numbers with a decimal comma or grouped thousands are rewritten plainly, and dates as in ISO 8601. Among
/// either, `n/a` and its like become empty. Fails if a cell is ambiguous, or if a row is wider than the header.
pub fn read_static_table(reader: impl Read, settings: &str) -> Result<Table, FileError> {
    let policy = Policy::from_toml(&format!("name = 'table'\ntopic = 'table'\n{settings}"))
        .map_err(|error| FileError::whole(format!("in the settings: {error}")))?;
    let notes = &mut Notes::default();
    let mut sample = read_rows(reader, &policy, notes)?;
    static_rows::screen(&mut sample, &policy, notes);
    let names = headers::field_names(&sample.header, &policy)?.into_iter().enumerate();
    let mut rules = FieldRules::new(&policy);
    let mut fields: Vec<_> =
        names.filter_map(|(index, name)| Field::new(&sample, index, name, rules.as_mut(), &policy)).collect();
    fields::settle_marks(&mut fields, &sample, &policy, notes);
    let mut rows = vec![Vec::new(); sample.rows.len()];
    for field in &mut fields {
        let cells = read_column(field, &sample, &policy, notes)?;
        note_lost_spelling(&field.measure, &cells, notes);
        rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
    }
    Ok(Table { columns: fields.into_iter().map(|field| field.measure).collect(), rows, notes: notes.lines() })
}

/// Returns a sample that has every row of the file.
fn read_rows(reader: impl Read, policy: &Policy, notes: &mut Notes) -> Result<Sample, FileError> {
    let source = TextSource::open(reader, policy.csv.encoding.as_deref())?;
    let mut layout = Layout::find(source.head(), policy, Content::Facts)?;
    let written = layout.header.cells.clone();
    layout.header.cells.truncate(layout.header.filled_width());
    let mut sample = Sample::new(layout, None, policy, notes);
    // A table's first name may well begin with `#`, as in `# of pumps`.
    sample.header.cells = written.iter().take(1).chain(sample.header.cells.iter().skip(1)).collect();
    let mut table = RowReader::new(source, sample.delimiter);
    let mut row = CsvRow::default();
    while table.read_below(sample.header.line, &mut row, notes)? {
        if row.cells == written || is_code_fence(&row) {
            notes.tally("rows skipped because they repeat the header or are code fences", row.line);
            continue;
        }
        let naming = |error: FileError| error.with_remedies([remedies::named_columns(&sample.header, &row)]);
        row.check_width(&sample.header).map_err(naming)?;
        sample.rows.push(row.clone());
    }
    Ok(sample)
}

/// Returns a column's cell in each row.
fn read_column(
    field: &mut Field,
    sample: &Sample,
    policy: &Policy,
    notes: &mut Notes,
) -> Result<Vec<String>, FileError> {
    let index = field.index;
    let is_gap = |cell: &str| is_missing_value(cell) || field.is_sentinel(cell);
    let values: Vec<_> = sample.rows.iter().filter(|row| !is_gap(row.cell(index))).collect();
    let is_typed = !field.is_state && !values.is_empty();
    let not_number = values.iter().find(|row| !is_number(row.cell(index)));
    let parser = TimeParser::new(policy).map_err(FileError::whole)?;
    let is_written_date = |cell: &str| parser.formatted(cell).is_some() || looks_like_date(cell);
    let (dates, others): (Vec<&CsvRow>, Vec<_>) =
        values.iter().partition(|row| is_written_date(row.cell(index)));
    let is_dates = is_typed && dates.len() > others.len();
    // ISO dates are in order as text too, so a word such as `never` may stay among them.
    let not_date = others.first().filter(|_| is_dates && dates.iter().all(|row| is_iso(row.cell(index))));
    let rewritten = if is_dates && not_date.is_none() {
        read_dates(field, &values, parser, policy, notes)?
    } else if is_typed && not_number.is_none() {
        values.iter().map(|row| read_number(field, row, policy, notes)).collect::<Result<_, _>>()?
    } else {
        let not_number = not_number.filter(|_| field.parser.content == ColumnContent::Numbers);
        let misfit = not_date.map(|row| (row, "a date")).or(not_number.map(|row| (row, "a plain number")));
        if let Some((row, expected)) = misfit {
            notes.assume(&format!(
                "the column {} is kept as text, since {} on line {} is not {expected}; if that stands for no value, set {}",
                excerpt(&field.measure),
                excerpt(row.cell(index)),
                row.line,
                remedies::sentinel(policy, &field.measure, row.cell(index)).toml
            ));
        }
        let cells = sample.rows.iter().map(|row| row.cell(index));
        return Ok(cells.map(|cell| if field.is_sentinel(cell) { "" } else { cell }.to_owned()).collect());
    };
    let mut rewritten = values.iter().map(|row| row.line).zip(rewritten).peekable();
    let cells = sample.rows.iter().map(|row| rewritten.next_if(|(line, _)| *line == row.line));
    Ok(cells.map(|cell| cell.map(|(_, text)| text).unwrap_or_default()).collect())
}

/// Returns a number in its plain spelling. One that is plain already keeps its text, since `007` may be a code.
fn read_number(
    field: &mut Field,
    row: &CsvRow,
    policy: &Policy,
    notes: &mut Notes,
) -> Result<String, FileError> {
    let cell = row.cell(field.index);
    let any_device = 0;
    let value = field.read(row, any_device, policy, notes)?;
    Ok(match value {
        Raw::Number(number) if cell.contains(['.', ',', '−']) && cell.parse().ok() != Some(number) => {
            number.to_string()
        }
        _ => cell.into(),
    })
}

/// Notes a column that queries will take for numbers, if a cell may be a code whose spelling matters, as `1.10` may.
fn note_lost_spelling(name: &str, cells: &[String], notes: &mut Notes) {
    // Queries take a column with a code such as `007` for text.
    let is_padded = |cell: &str| matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let mut filled = cells.iter().filter(|cell| !cell.is_empty());
    let may_be_code =
        |cell: &&String| cell.contains(['e', 'E', '+']) || (cell.contains('.') && cell.ends_with('0'));
    if filled.clone().all(|cell| !is_padded(cell) && cell.parse::<Decimal>().is_ok())
        && let Some(cell) = filled.find(may_be_code)
        && let Ok(number) = cell.parse::<Decimal>()
    {
        notes.assume(&format!(
            "the column {} holds numbers, so {} is {number}; if they are codes, write \"{}\"::text in queries, which gives them as written",
            excerpt(name),
            excerpt(cell),
            name.replace('"', "\"\"")
        ));
    }
}

/// Returns whether a cell is a date rather than a number, or a code such as the version `1.2.10`.
fn looks_like_date(cell: &str) -> bool {
    let is_code = cell.len() < 8 && !cell.contains(|c: char| c == '/' || c.is_alphabetic());
    !is_code && !is_number(cell) && (is_date(cell) || is_iso(cell))
}

fn is_iso(cell: &str) -> bool {
    cell.parse::<DateTime>().is_ok() || cell.parse::<Timestamp>().is_ok()
}

/// Returns the cells of `rows` in a column of dates, as in ISO 8601.
fn read_dates(
    field: &Field,
    rows: &[&CsvRow],
    parser: TimeParser,
    policy: &Policy,
    notes: &mut Notes,
) -> Result<Vec<String>, FileError> {
    let zone = ColumnZone::find([field.measure.as_str()], policy);
    let parser = zone.apply(parser);
    let cells = rows.iter().map(|row| (row.cell(field.index), ""));
    let unformatted: Vec<_> = cells.filter(|cell| parser.formatted(cell.0).is_none()).collect();
    let dates = DateParser::examine(&unformatted, policy.csv.date_order, notes);
    let as_text = || remedies::state(policy, &field.measure);
    let mut read = |row: &CsvRow| {
        let cell = row.cell(field.index);
        let written = match parser.formatted(cell) {
            Some(written) => Some(written),
            // SQL reads a zone in brackets itself.
            None if is_iso(cell)
                && Pieces::parse(cell).is_ok_and(|it| it.time_zone_annotation().is_some()) =>
            {
                return Ok(cell.to_owned());
            }
            None => dates.read(cell, row.line).map_err(|error| {
                let choices = error.remedies();
                error.with_remedies(choices.into_iter().chain([as_text()]))
            })?,
        };
        let written = written.ok_or_else(|| {
            let cause = format!(
                "{} in the column {} is not a date, unlike the others",
                excerpt(cell),
                excerpt(&field.measure)
            );
            FileError::at(row.line, cause)
                .with_remedies([remedies::sentinel(policy, &field.measure, cell), as_text()])
        })?;
        // A header's zone is that of the times of day, and leaves a plain date as it is.
        let has_zone = policy.time_zone.is_some() || (zone.is_given() && written.clock.is_some());
        let is_local = written.offset.is_none() && has_zone;
        if is_local || (written.offset.is_none() && written.clock.is_some()) {
            zone.confirm(written, row.line, notes)?;
        }
        let instant = parser.resolve(written, Time::MIN).filter(|_| is_local || written.offset.is_some());
        if instant.is_some_and(|earlier| parser.resolve(written, Time::MAX) != Some(earlier)) {
            notes.tally("times in an hour that the clocks repeat, taken to be from its first pass", row.line);
        }
        Ok(match (instant, written.clock) {
            _ if !is_local && is_iso(cell) && parser.formatted(cell).is_none() => cell.to_owned(),
            (Some(instant), _) => rfc3339(instant),
            (None, Some(clock)) => format!("{}T{clock}", written.date),
            (None, None) => written.date.to_string(),
        })
    };
    rows.iter().map(|row| read(row)).collect()
}

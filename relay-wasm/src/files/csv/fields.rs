//! Reads the columns of a CSV file that hold values, under the names and rules that the policy gives them.

use std::collections::BTreeSet;

use weir_cdm::policy::{DecimalMark, Literal, Policy};
use weir_cdm::settings::{key, quoted};

use super::cells::{CellFault, ColumnContent, ColumnParser};
use super::devices::Devices;
use super::sample::Sample;
use super::table::CsvRow;
use super::{headers, remedies};
use crate::files::notes::Notes;
use crate::files::{FileError, Remedy, excerpt};
use crate::json::json_string;
use crate::payload::names::FieldRules;
use crate::payload::text::Raw;

/// A column that holds values.
pub struct Field {
    pub index: usize,
    pub name: String,
    /// The name as a JSON string.
    pub key: String,
    /// The name after any renaming.
    pub measure: String,
    /// Whether the policy keeps the column as text.
    pub is_state: bool,
    pub parser: ColumnParser,
    /// Texts that stand for no value.
    sentinels: Vec<String>,
    /// The devices that have numbers here, if others may have words.
    numeric_devices: Option<BTreeSet<u64>>,
    delimiter: u8,
}

/// Returns the plan for each of `columns` that the policy keeps, in a file of readings.
pub fn plan(
    sample: &Sample,
    columns: &[usize],
    devices: &Devices,
    policy: &Policy,
    notes: &mut Notes,
) -> Result<Vec<Field>, FileError> {
    let mut names = headers::field_names(&sample.header, policy)?;
    // With `measure_name`, the policy's rules go by names that differ from row to row.
    let mut rules = FieldRules::new(policy).filter(|_| policy.measure_name.is_none());
    let mut fields = Vec::<Field>::new();
    for &index in columns {
        let mut name = std::mem::take(&mut names[index]);
        // The decoder would take these for a second time.
        if ["time", "timestamp", "ts"].contains(&name.to_lowercase().as_str()) {
            if policy.exclude.as_ref().is_some_and(|globs| globs.0.contains(&name)) {
                continue;
            }
            name.push('_');
        }
        if fields.iter().any(|field| field.name == name) {
            let cause = format!("two columns would both be the field {}; rename one", excerpt(&name));
            return Err(FileError::at(sample.header.line, cause));
        }
        if let Some(mut field) = Field::new(sample, index, name, rules.as_mut(), policy) {
            field.settle_content(sample, devices, policy, notes);
            fields.push(field);
        }
    }
    settle_marks(&mut fields, sample, policy, notes);
    for (name, _) in policy.tolerance.iter().filter(|_| policy.measure_name.is_none()) {
        if !name.contains(['*', '?']) && fields.iter().all(|field| field.measure != name) {
            notes.assume(&format!(
                "the policy has a tolerance for \"{name}\", and the file has no such column"
            ));
        }
    }
    Ok(fields)
}

/// Sets each column's decimal mark: the policy's, or else its own, or else the one on which the others agree.
pub fn settle_marks(fields: &mut [Field], sample: &Sample, policy: &Policy, notes: &mut Notes) {
    let mut marks = fields.iter().filter_map(|field| field.parser.mark);
    let agreed = marks.next().filter(|&first| marks.all(|mark| mark == first));
    for Field { parser, index, name, .. } in fields {
        let own = policy.csv.decimal_mark.or(parser.mark);
        parser.mark = own.or(agreed);
        let is_plain = |cell: &str| agreed == Some(DecimalMark::Point) && !cell.contains(',');
        if own.is_none()
            && agreed.is_some()
            && parser.content == ColumnContent::Numbers
            && let Some(cell) =
                sample.column(*index).find(|cell| !is_plain(cell) && parser.depends_on_mark(cell))
        {
            notes.assume(&format!(
                "{} in the column {} was read with the decimal mark of the other columns; to change that, set csv.decimal_mark",
                excerpt(cell),
                excerpt(name)
            ));
        }
    }
}

impl Field {
    /// Examines a column that is the field `name`. Returns `None` if the policy leaves it out.
    pub fn new(
        sample: &Sample,
        index: usize,
        name: String,
        rules: Option<&mut FieldRules>,
        policy: &Policy,
    ) -> Option<Self> {
        let rule = match rules {
            Some(rules) => Some(rules.get(&name)?),
            None => None,
        };
        let sentinels: Vec<String> = (rule.iter().flat_map(|rule| &rule.sentinels))
            .filter_map(|sentinel| if let Literal::Text(text) = sentinel { Some(text.clone()) } else { None })
            .collect();
        let measure = rule.map_or(&name, |rule| &rule.name).clone();
        let is_state = rule.is_some_and(|rule| rule.is_state);
        let cells = sample.column(index).filter(|cell| sentinels.iter().all(|known| known != cell));
        let mut parser = ColumnParser::examine(cells, &stated_units(sample, index, &measure, policy));
        if is_state {
            parser.content = ColumnContent::Text;
        }
        let key = json_string(&name);
        let delimiter = sample.delimiter;
        Some(Self {
            index,
            name,
            key,
            measure,
            is_state,
            parser,
            sentinels,
            numeric_devices: None,
            delimiter,
        })
    }

    /// Corrects what the column holds by the policy's tolerance, and by what each device has in it.
    fn settle_content(&mut self, sample: &Sample, devices: &Devices, policy: &Policy, notes: &mut Notes) {
        if self.is_state {
            return;
        }
        let tolerance = policy.tolerance.entry(&self.measure);
        if tolerance.is_some_and(|(key, tolerance)| key == self.measure && !tolerance.is_lossless()) {
            self.parser.content = ColumnContent::Numbers;
        } else if let Some(numeric) = devices.with_numbers(sample, self.index) {
            let rows = sample.rows.iter().filter(|row| numeric.contains(&devices.key(row)));
            let cells = rows.map(|row| row.cell(self.index)).filter(|cell| !self.is_sentinel(cell));
            self.parser =
                ColumnParser::examine(cells, &stated_units(sample, self.index, &self.measure, policy));
            self.numeric_devices = Some(numeric);
        } else if self.parser.content == ColumnContent::Text
            && sample.column(self.index).all(|cell| cell.starts_with(char::is_numeric))
        {
            notes.assume(&format!(
                "the column {} is kept as text, since its cells are not plain numbers",
                excerpt(&self.name)
            ));
        }
    }

    /// Returns whether the policy lists the cell's text as standing for no value.
    pub fn is_sentinel(&self, cell: &str) -> bool {
        self.sentinels.iter().any(|sentinel| sentinel == cell)
    }

    /// Returns the column's value in a row of the device whose key is `device`.
    pub fn read<'a>(
        &mut self,
        row: &'a CsvRow,
        device: u64,
        policy: &Policy,
        notes: &mut Notes,
    ) -> Result<Raw<'a>, FileError> {
        let cell = row.cell(self.index);
        if self.is_sentinel(cell) {
            return Ok(Raw::Absent);
        }
        let allows_text = self.numeric_devices.as_ref().is_some_and(|numeric| !numeric.contains(&device));
        let had_converted = self.parser.has_converted;
        let value = self.parser.read(cell, self.delimiter, allows_text);
        let value = value.map_err(|fault| self.error(&fault, row, policy))?;
        if value == Raw::Refused {
            notes.tally("words in columns of numbers, taken as no reading", row.line);
        }
        if let Some(unit) = self.parser.unit.as_ref().filter(|_| self.parser.has_converted && !had_converted)
        {
            notes.assume(&format!(
                "the numbers in the column {} were converted to {}, such as {} on line {}",
                excerpt(&self.name),
                unit.name,
                excerpt(cell),
                row.line
            ));
        }
        Ok(value)
    }

    fn error(&self, fault: &CellFault, row: &CsvRow, policy: &Policy) -> FileError {
        let cell = row.cell(self.index);
        let not_numbers = || match policy.measure_name {
            None => {
                vec![remedies::sentinel(policy, &self.measure, cell), remedies::state(policy, &self.measure)]
            }
            Some(_) => Vec::new(),
        };
        let (problem, remedies) = match fault {
            CellFault::EitherMark { point, comma } => (
                format!("could be {point} or {comma}"),
                vec![
                    Remedy::new(format!("It is {point}."), "csv.decimal_mark = \".\""),
                    Remedy::new(format!("It is {comma}."), "csv.decimal_mark = \",\""),
                ],
            ),
            CellFault::OtherMark if policy.csv.decimal_mark.is_some() => (
                "does not have the decimal mark that csv.decimal_mark gives; correct either".into(),
                not_numbers(),
            ),
            CellFault::OtherMark => (
                "does not have the decimal mark of the other numbers; correct it if it is one".into(),
                not_numbers(),
            ),
            CellFault::NotNumber => ("is not a number; correct it if it should be".into(), not_numbers()),
            CellFault::NoUnit => {
                let units = self.parser.unit.iter().flat_map(|unit| &unit.variants);
                let remedy = |unit: &String| {
                    let line = format!("units.{} = {}", key(&self.measure), quoted(unit));
                    Remedy::new(format!("It is in {unit}, and so will the whole column be."), line)
                };
                ("has no unit, and the other numbers have several".into(), units.map(remedy).collect())
            }
        };
        let cause = format!("{} in the column {} {problem}", excerpt(cell), excerpt(&self.name));
        FileError::at(row.line, cause).with_remedies(remedies)
    }
}

/// Returns the units that the policy and the header give a column, in that order.
fn stated_units<'a>(sample: &'a Sample, index: usize, measure: &str, policy: &'a Policy) -> Vec<&'a str> {
    let in_header = headers::split_unit(sample.header.cell(index)).1;
    policy.units.get(measure).map(String::as_str).into_iter().chain(in_header).collect()
}
